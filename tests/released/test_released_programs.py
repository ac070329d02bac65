"""What was written against the last release works with today's code. Its sources come from git."""

import re
import subprocess
import sys

import numpy as np
import programs
import pytest
import safetensors.numpy

RELEASE = "2853bc3"


def succeed(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
    return done.stdout


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The release's tree. A shallow clone needs `git fetch --unshallow` first."""
    folder = tmp_path_factory.mktemp("released")
    succeed("git", "archive", "-o", folder / "tree.tar", RELEASE, cwd=programs.ROOT)
    succeed("tar", "-xf", "tree.tar", cwd=folder)
    return folder


@pytest.mark.parametrize("page", ["python", "views", "formats"])
@pytest.mark.parametrize("client", ["released", "today"])
def test_the_python_of_the_released_manual(released, client, page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (released / f"docs/{page}.md").read_text(), re.S)
    code = "\n".join(block for block in blocks if not re.search(r"\btorch\b|xarray", block))
    assert "assert" in code
    package = (released if client == "released" else programs.ROOT) / "client/python/src"
    env = programs.environment({"PYTHONPATH": str(package)})
    env["PATH"] = f"{programs.BIN}:{env['PATH']}"
    (tmp_path / "data").mkdir()
    with programs.Server("--data", tmp_path / "data", "--writable") as server:
        code = code.replace("localhost:50051", server.address)
        succeed(sys.executable, "-c", code, cwd=tmp_path, env=env)


def test_every_flag_of_the_released_manual_remains(released):
    def flags_in(text):
        return set(re.findall(r"(?<![\w-])--[a-z][\w-]+", text))

    def help_of(program, *command):
        return succeed(programs.BIN / program, *command, "--help")

    overview = help_of("tensorslice")
    commands = re.findall(r"^  ([a-z-]+) ", overview.partition("Commands:")[2], re.M)
    helps = [overview, help_of("tensorslice-server")]
    helps += [help_of("tensorslice", command) for command in commands]
    pages = [released / f"docs/{page}.md" for page in ["command", "load-testing", "running"]]
    documented = flags_in("".join(page.read_text() for page in pages))
    documented.remove("--install")  # That one is CMake's.
    assert len(documented) > 70 and documented - flags_in("".join(helps)) == set()


@pytest.fixture(scope="module")
def build(released, tmp_path_factory):
    """Builds a CMake project of the release against today's installed headers and libraries."""
    prefix = tmp_path_factory.mktemp("prefix")
    succeed("cmake", "--install", programs.BIN.parent, "--prefix", prefix)

    def build_project(project):
        folder = tmp_path_factory.mktemp("project")
        flags = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
        flags[1] += " -Wno-missing-field-initializers -Wno-unused-parameter"
        succeed("cmake", "-GNinja", "-S", released / project, "-B", folder, *flags)
        succeed("cmake", "--build", folder)
        return folder

    return build_project


def test_the_released_cpp_example(build, tmp_path):
    safetensors.numpy.save_file({"embed.weight": np.ones((4, 3), "u1")}, tmp_path / "m.safetensors")
    program = build("examples/checkpoint_shard") / "checkpoint-shard"
    with programs.Server("--data", tmp_path) as server:
        shard = succeed(program, server.address, "m/", "1", "2")
    assert shard == "m/embed.weight: uint8 (2, 3), byte sum 6\n"


def test_the_released_users_of_each_library(build):
    folder = build("tests/install/consumer")
    assert succeed(folder / "use_core") == succeed(folder / "use_opencl") == "OK 3 5 0 2"
    with programs.Server() as server:
        assert succeed(folder / "use_client", server.address).endswith(" 3 5 0 2")
