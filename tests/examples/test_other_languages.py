"""The examples that use no client library."""

import base64
import json
import subprocess

from programs import ROOT


def run(*command, **options):
    return subprocess.run(command, capture_output=True, timeout=120, **options)


def test_grpcurl(server, volumes):
    done = run(ROOT / "examples/grpcurl/slice", server.address, "scans/a", "0, :2, ::-1", text=True)
    assert done.returncode == 0, done.stderr
    info, end = json.JSONDecoder().raw_decode(done.stdout)
    [result] = json.loads(done.stdout[end:])["results"]
    assert info["tensor"]["spec"]["shape"] == ["128", "100", "110"]
    assert result["shape"] == ["2", "110"]
    assert base64.b64decode(result["data"]) == volumes["scans/a"][0, :2, ::-1].tobytes()


def test_ruby(server, volumes, tmp_path):
    plugin = "--plugin=protoc-gen-grpc=/usr/bin/grpc_ruby_plugin"
    outputs = f"--ruby_out={tmp_path}", f"--grpc_out={tmp_path}"
    protos = ROOT.glob("proto/tensorslice/v1/*.proto")
    run("/usr/bin/protoc", f"-I{ROOT}/proto", plugin, *outputs, *protos, check=True)
    example = "ruby", "-I", tmp_path, ROOT / "examples/ruby/slice.rb", server.address, "scans/a"

    done = run(*example, "1:, ::-1")
    assert (done.returncode, done.stderr) == (0, b"DATA_TYPE_FLOAT32 [127, 100, 110]\n")
    assert done.stdout == volumes["scans/a"][1:, ::-1].tobytes()
    done = run(*example, "128")
    assert done.returncode == 1 and b"out of range" in done.stderr
