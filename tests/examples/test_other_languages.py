"""The examples that use no client library."""

import base64
import json
import os
import socket
import subprocess

import pytest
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


def test_grpcurl_shows_an_errors_details_as_text(server):
    done = run(ROOT / "examples/grpcurl/slice", server.address, "scans/a", "0, [1, 100]", text=True)
    details, _ = json.JSONDecoder().raw_decode(done.stderr, done.stderr.index("{"))
    assert details == {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": "INDEX_OUT_OF_RANGE",
        "domain": "tensorslice",
        "metadata": {"operation": "0", "index": "100", "axis": "1", "entry": "1"},
    }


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


@pytest.fixture(scope="module")
def go_example(tmp_path_factory):
    """Built on Debian's packages, which are a GOPATH and no modules."""
    folder = tmp_path_factory.mktemp("go")
    (folder / "src").mkdir()
    outputs = f"--go_out={folder}/src", f"--go-grpc_out={folder}/src"
    protos = ROOT.glob("proto/tensorslice/v1/*.proto")
    subprocess.run(["/usr/bin/protoc", f"-I{ROOT}/proto", *outputs, *protos], check=True)
    env = os.environ | {"GO111MODULE": "off", "GOPATH": f"{folder}:/usr/share/gocode"}
    build = "go", "build", "-o", folder / "example", ROOT / "examples/go/main.go"
    subprocess.run(build, env=env, check=True)
    return folder / "example"


def test_go_looks_up_rows(go_example, server, volumes):
    done = run(go_example, server.address, "rows", "scans/a", "7", "-1", "7")
    assert (done.returncode, done.stderr) == (0, b"DATA_TYPE_FLOAT32 [3 100 110]\n")
    assert done.stdout == volumes["scans/a"][[7, -1, 7]].tobytes()
    done = run(go_example, server.address, "rows", "scans/a", "7", "3", "128")
    assert (done.returncode, done.stderr) == (1, b"entry 2 has the unknown id 128\n")


def test_go_gives_up_at_its_deadline(go_example):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        done = run(go_example, f"127.0.0.1:{silent.getsockname()[1]}", "rows", "scans/a", "7")
    assert done.returncode == 1 and b"DeadlineExceeded" in done.stderr


def test_go_streams_a_slice(go_example, server, volumes):
    done = run(go_example, server.address, "slice", "scans/a", "1:, ::-1")
    assert (done.returncode, done.stderr) == (0, b"DATA_TYPE_FLOAT32 [127 100 110]\n")
    assert done.stdout == volumes["scans/a"][1:, ::-1].tobytes()
    done = run(go_example, server.address, "slice", "absent", "0")
    assert done.returncode == 1 and b"NotFound" in done.stderr
