"""The Python client installs with pip, and slices from outside the checkout."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile

import programs
import pytest

PACKAGE = programs.ROOT / "client/python"

USE = """
import asyncio, importlib.metadata, json, sys
import ml_dtypes, numpy as np, tensorslice

client = tensorslice.connect(sys.argv[1], timeout=60)
array = np.arange(3_000_000, dtype=np.float32).reshape(-1, 1000)
remote = client.upload("pip", array, replace=True)
assert remote[7, 1:3].tolist() == [7001, 7002]
assert np.array_equal(remote[::-1], array[::-1])
assert client.read(np.array([1, 2], ml_dtypes.bfloat16), "::-1").tolist() == [2, 1]
assert "missing" not in client

async def read():
    async with tensorslice.connect_async(sys.argv[1], timeout=60) as client:
        return await client.read("pip", np.s_[:, 5])

assert np.array_equal(asyncio.run(read()), array[:, 5])
names = "tensorslice", "grpcio", "ml_dtypes", "numpy", "protobuf"
versions = {name: importlib.metadata.version(name) for name in names}
print(json.dumps([tensorslice.__file__, client.server_info().version, versions]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def pip_server():
    with programs.Server() as running:
        yield running


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, PACKAGE)
    [built] = folder.glob("tensorslice-*-py3-none-any.whl")
    return built


@pytest.fixture
def install_and_use(tmp_path, pip_server):
    """Installs into a new environment, slices there, and returns the versions that it holds."""

    def install_and_use(*requirements):
        python = tmp_path / "environment/bin/python"
        run(sys.executable, "-m", "venv", python.parents[1])
        run(python, "-m", "pip", "install", "--no-compile", *requirements)
        output = run(python, "-I", "-c", USE, pip_server.address, cwd=tmp_path)
        location, server_version, versions = json.loads(output)
        assert location.startswith(str(tmp_path))
        assert versions["tensorslice"] == server_version
        return versions

    return install_and_use


def test_the_wheel_is_typed(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert "tensorslice/py.typed" in archive.namelist()


def test_the_wheel_with_current_dependencies(wheel, install_and_use):
    assert int(install_and_use(wheel)["protobuf"].split(".")[0]) >= 7


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the oldest releases predate this Python")
def test_the_wheel_with_the_oldest_dependencies(wheel, install_and_use):
    declared = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = dict(each.split(">=") for each in declared)
    versions = install_and_use(wheel, *map("==".join, oldest.items()))
    assert {name: versions[name] for name in oldest} == oldest


def test_a_git_url(tmp_path, install_and_use):
    """The repository is made here, so that what is not yet committed is tested too."""
    repository = tmp_path / "repository"
    shutil.copytree(PACKAGE, repository / "client/python")
    shutil.copy(programs.ROOT / ".gitignore", repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Test"]:
        run(*git, *command)
    install_and_use(f"git+{repository.as_uri()}#subdirectory=client/python")
