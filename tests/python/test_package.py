"""The package agrees with the rest of the repository, and with its users' own generated code."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2
from harness import SOURCE, about_the_client_alone, output_of, start_python
from programs import ROOT

import tensorslice

API = "client/python/src/tensorslice/_protocol/api.binpb"
PROTOS = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("proto/tensorslice/v1/*.proto"))


def protoc(*arguments):
    command = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", *arguments]
    subprocess.run(command, cwd=ROOT, check=True)


def test_the_version_is_the_projects():
    project = re.search(
        r"project\(tensorslice\s+VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text()
    )
    assert tensorslice.__version__ == project[1]


def test_the_messages_are_those_of_the_proto_files(tmp_path):
    def public_files(path):
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        return {file.name: file for file in files if file.package == "tensorslice.v1"}

    protoc(f"-o{tmp_path}/api", *PROTOS)
    assert public_files(ROOT / API) == public_files(tmp_path / "api"), (
        f"run: protoc -Iproto -o{API} proto/tensorslice/v1/*.proto proto/codec/standard.proto"
    )


@about_the_client_alone
@pytest.mark.parametrize("order", [1, -1], ids=["generated-first", "generated-last"])
def test_it_lives_beside_generated_code(server, cube, tmp_path, order):
    protoc(f"--python_out={tmp_path}", *PROTOS)
    script = """
        import sys, tensorslice
        from tensorslice.v1 import compute_pb2
        shape = tensorslice.connect(sys.argv[1])["cube"][0].shape
        print(compute_pb2.Source(spec={"shape": shape}).spec.shape)
    """
    env = {"PYTHONPATH": ":".join([str(tmp_path), str(SOURCE)][::order])}
    assert output_of(start_python(script, server.address, env=env)) == "[5, 6]"


@about_the_client_alone
def test_ml_dtypes_is_imported_only_when_needed(server, cube):
    script = """
        import sys, tensorslice
        client = tensorslice.connect(sys.argv[1])
        client["cube"][0]
        print("ml_dtypes" in sys.modules, client.arange(0, 2, dtype="bfloat16").dtype)
    """
    assert output_of(start_python(script, server.address)) == "False bfloat16"


@about_the_client_alone
def test_no_optional_library_is_imported():
    script = """
        import sys, tensorslice
        print({"dask", "pandas", "torch", "tqdm", "xarray"} & sys.modules.keys())
    """
    assert output_of(start_python(script)) == "set()"


def imports_of_each_module():
    """All of them, also those within functions and those for type checkers."""
    package = SOURCE / "tensorslice"
    files = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        home = ".".join(path.parent.relative_to(SOURCE).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), home)
                members = (f"{base}.{alias.name}" for alias in node.names)
                graph[name] |= {member if member in files else base for member in members}
    return {name: imported & files.keys() for name, imported in graph.items()}


def test_modules_import_in_one_direction():
    graph = imports_of_each_module()
    assert "tensorslice._integrations.dask" in graph["tensorslice._client"]  # In a function.
    graphlib.TopologicalSorter(graph).prepare()  # Raises if there is a circle, and names it.

    def floor_of(module):
        part = f"{module}.".split(".")[1]
        is_value = part in ("_errors", "_foreign", "_operations", "_options", "_types", "_values")
        return 0 if is_value else {"_protocol": 1, "_transport": 2}.get(part, 3)

    upward = [(a, b) for a in graph for b in graph[a] if floor_of(b) > floor_of(a)]
    assert upward == []
