"""Builds, installs and packages a copy of the tree, and slices through each result.

scripts/test-install starts this.
"""

import os
import re
import shutil
import subprocess
import venv
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
VERSION = re.search(r"project\(tensorslice VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
SLICE = "3 5 0 2"  # What the consumer's programs compute: arange(6).reshape(2, 3)[::-1, ::2].
CCACHE = "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"


def without(*packages):
    return [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in packages]


NO_KERNEL_LIBRARIES = without("TBB", "hwy", "OpenCL")
NO_SERVER_LIBRARIES = without("spdlog", "prometheus-cpp")


def attempt(*command, cwd=None):
    """With the base directory at `cwd`, ccache reuses what was compiled in the checkout."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("TENSORSLICE_")}
    env |= {"CCACHE_BASEDIR": str(cwd or "/"), "CCACHE_NOHASHDIR": "1"}
    return subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)


def output(*command, cwd=None):
    done = attempt(*command, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """A repository of the working tree as it is now."""
    copy = tmp_path_factory.mktemp("repository")
    for name in output("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    output("git", "init", "--initial-branch=main", cwd=copy)
    output("git", "add", "--all", cwd=copy)
    output("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy", cwd=copy)
    return copy.as_uri()


def build(url, folder, *options):
    """Returns the build directory. The preset is scripts/test's, for the sake of ccache."""
    output("git", "clone", url, folder / "source")
    configure = ["cmake", "--preset=test", CCACHE, "-DTENSORSLICE_BUILD_TESTS=OFF", *options]
    output(*configure, cwd=folder / "source")
    output("cmake", "--build", "build/test", cwd=folder / "source")
    return folder / "source/build/test"


def install(url, folder, *options, before_removal=None):
    """Returns the prefix. It has been moved, and the source and the build are gone."""
    built = build(url, folder, *options)
    output("cmake", "--install", built, "--prefix", folder / "first")
    if before_removal:
        before_removal(built)
    shutil.rmtree(folder / "source")
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture(scope="module")
def prefix(url, tmp_path_factory):
    """A whole installation. The Debian packages lie beside it."""
    folder = tmp_path_factory.mktemp("whole")
    return install(
        url, folder, before_removal=lambda built: output("cpack", "-B", folder, cwd=built)
    )


def write_grids(data):
    np.save(data / "grid.npy", grid := np.arange(6, dtype=np.int32).reshape(2, 3))
    with h5py.File(data / "file.h5", "w") as file:
        file.create_dataset("grid", data=grid, compression="gzip")


@contextmanager
def serving(prefix, data):
    write_grids(data)
    command = [prefix / "bin/tensorslice-server", "--listen=127.0.0.1:0", "--data", data]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().removeprefix("listening on ").strip()
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def address(prefix, tmp_path_factory):
    with serving(prefix, tmp_path_factory.mktemp("data")) as running:
        yield running


def check_command(prefix, address, folder):
    for name in ("grid", "file/grid"):
        slicing = ["--server", address, "slice", name, "::-1, ::2", "-o", folder / "out.npy"]
        output(prefix / "bin/tensorslice", *slicing)
        assert np.load(folder / "out.npy").tolist() == [[3, 5], [0, 2]]


def configure(folder, *options, project="tests/install/consumer"):
    shutil.copytree(ROOT / project, folder, dirs_exist_ok=True)
    return attempt("cmake", "-GNinja", "-Bbuild", CCACHE, *options, cwd=folder)


def consume(folder, *options, project="tests/install/consumer"):
    """Builds a user's project, and returns its build directory."""
    done = configure(folder, *options, project=project)
    assert done.returncode == 0, done.stdout + done.stderr
    output("cmake", "--build", "build", cwd=folder)
    return folder / "build"


def check_every_library(built, address):
    assert output(built / "use_client", address) == f"{VERSION} {SLICE}"
    assert output(built / "use_core") == f"OK {SLICE}"
    assert output(built / "use_opencl") == f"OK {SLICE}"


def test_the_programs_slice_and_give_the_version(prefix, address, tmp_path):
    check_command(prefix, address, tmp_path)
    for program in ("tensorslice", "tensorslice-server"):
        assert output(prefix / "bin" / program, "--version").split()[-1] == VERSION


def test_find_package_gives_every_library(prefix, address, tmp_path):
    check_every_library(consume(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"), address)


def test_find_package_gives_the_version_and_the_protos(prefix, tmp_path):
    done = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DVERSION={VERSION}")
    protos = Path(re.search(rf"tensorslice {VERSION}, protos in (.*)", done.stdout)[1])
    names = sorted(path.relative_to(protos) for path in protos.rglob("*.proto"))
    assert names == sorted(p.relative_to(ROOT / "proto") for p in ROOT.glob("proto/t*/*/*.proto"))
    output("protoc", "--proto_path=.", "-o", tmp_path / "descriptors", *names, cwd=protos)
    assert configure(tmp_path, "-DVERSION=99").returncode != 0


def test_the_headers_are_all_that_they_include(prefix, tmp_path):
    headers = [path.relative_to(prefix / "include") for path in prefix.glob("include/**/*.h")]
    assert {path.parts[0] for path in headers} == {"tensorslice"}
    (tmp_path / "all.cc").write_text("".join(f"#include <{path}>\n" for path in headers))
    output("g++", "-std=c++20", "-fsyntax-only", "-I", prefix / "include", tmp_path / "all.cc")


@pytest.mark.parametrize(
    ("component", "absent"), [("client", NO_KERNEL_LIBRARIES), ("core", without("gRPC", "OpenCL"))]
)
def test_a_component_needs_only_its_own_dependencies(prefix, tmp_path, component, absent):
    built = consume(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCOMPONENTS={component}", *absent)
    assert [path.name for path in built.glob("use_*")] == [f"use_{component}"]


@pytest.mark.parametrize(
    ("component", "reason"), [("core", "needs TBB::tbb"), ("cuda", "does not exist")]
)
def test_a_component_that_cannot_be_had_says_why(prefix, tmp_path, component, reason):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCOMPONENTS={component}", *without("TBB")]
    done = configure(tmp_path, *options)
    assert done.returncode != 0 and f"{component} {reason}" in done.stderr


def test_the_example_builds_on_the_installation(prefix, address, tmp_path):
    built = consume(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", project="examples/checkpoint_shard")
    loaded = output(built / "checkpoint-shard", address, "grid", 1, 2)
    assert loaded == "grid: int32 (1, 3), byte sum 12\n"


def test_a_client_only_build(url, address, tmp_path):
    options = ["-DTENSORSLICE_CLIENT_ONLY=ON", *NO_KERNEL_LIBRARIES, *NO_SERVER_LIBRARIES]

    def check_includes(built):
        included = output("ninja", "-t", "deps", cwd=built)
        assert "/grpcpp/" in included and not re.search("/(tbb|hwy|CL)/", included)

    small = install(url, tmp_path, *options, before_removal=check_includes)
    assert [path.name for path in (small / "bin").iterdir()] == ["tensorslice"]
    check_command(small, address, tmp_path)
    built = consume(tmp_path / "user", f"-DCMAKE_PREFIX_PATH={small}")
    assert output(built / "use_client", address) == f"{VERSION} {SLICE}"
    assert "core was left out" in configure(tmp_path / "user", "-DCOMPONENTS=core").stderr


def test_a_build_without_opencl(url, tmp_path):
    plain = install(url, tmp_path, *without("OpenCL"))
    assert "OpenCL" not in output("ldd", plain / "bin/tensorslice-server")
    with serving(plain, tmp_path) as running:
        check_command(plain, running, tmp_path)
    done = attempt(plain / "bin/tensorslice-server", "--listen=127.0.0.1:0", "--device=opencl")
    assert done.returncode == 1 and "built without OpenCL" in done.stderr


def test_fetch_content_builds_no_tests_and_installs_nothing(url, tmp_path):
    done = configure(tmp_path, f"-DGIT_URL={url}", *without("GTest"))
    assert done.returncode == 0, done.stderr
    targets = output("ninja", "-t", "targets", "all", cwd=tmp_path / "build")
    assert "tensorslice-server" in targets and not re.search("/(tests|examples|bench)/", targets)
    assert "Total Tests: 0" in output("ctest", "--show-only", cwd=tmp_path / "build")
    output("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_fetch_content_gives_every_library(url, address, tmp_path):
    absent = [*without("CLI11", "nlohmann_json"), *NO_SERVER_LIBRARIES]
    options = ["-DTENSORSLICE_BUILD_PROGRAMS=OFF", "-DCMAKE_UNITY_BUILD=ON", *absent]
    check_every_library(consume(tmp_path, f"-DGIT_URL={url}", *options), address)


def pip_install(url, folder, *options):
    """Installs both packages in folder/env. pip clones under `folder`, and the flags are those of
    scripts/test, for the sake of ccache."""
    venv.create(folder / "env", with_pip=True, symlinks=True)
    options = " ".join([CCACHE, "-DTENSORSLICE_WARNINGS_AS_ERRORS=ON", *options])
    pip = ["env", f"TMPDIR={folder}", f"CMAKE_ARGS={options}", folder / "env/bin/pip"]
    packages = [f"git+{url}#subdirectory={path}" for path in ("deploy/wheel", "client/python")]
    return attempt(*pip, "install", "--no-compile", *packages, cwd=folder)


USE_FROM_PYTHON = """
import importlib.metadata, os, tensorslice, tensorslice_server
assert tensorslice_server.environment() == dict(os.environ)
print(importlib.metadata.version("tensorslice-server"))
with tensorslice.open("data") as client:
    for name in "grid", "file/grid":
        print(*client[name][::-1, ::2].flat)
"""


def test_pip_builds_the_server_from_a_git_url(url, tmp_path):
    done = pip_install(url, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    (tmp_path / "data").mkdir()
    write_grids(tmp_path / "data")
    printed = output(tmp_path / "env/bin/python", "-I", "-c", USE_FROM_PYTHON, cwd=tmp_path)
    assert printed.splitlines() == [VERSION, SLICE, SLICE]
    assert output(tmp_path / "env/bin/tensorslice", "--version").split()[-1] == VERSION


def test_pip_names_a_missing_library(url, tmp_path):
    done = pip_install(url, tmp_path, "-DCMAKE_IGNORE_PREFIX_PATH='/;/usr;/usr/local'")
    assert done.returncode != 0
    assert '"absl"' in done.stderr and "docs/installing.md lists" in done.stderr


def package(prefix, name):
    [path] = prefix.parent.glob(f"{name}_{VERSION}_*.deb")
    return path


def test_the_debian_packages_hold_working_programs_and_libraries(prefix, tmp_path):
    packages = [package(prefix, name) for name in ("tensorslice", "libtensorslice-dev")]
    output("apt-get", "install", "--simulate", *packages)
    for path in packages:
        output("dpkg-deb", "--extract", path, tmp_path / "root")
    usr = tmp_path / "root/usr"
    with serving(usr, tmp_path) as running:
        check_command(usr, running, tmp_path)
        check_every_library(consume(tmp_path / "user", f"-DCMAKE_PREFIX_PATH={usr}"), running)


def test_the_programs_package_depends_on_just_what_they_load(prefix):
    field = output("dpkg-deb", "--field", package(prefix, "tensorslice"), "Depends")
    depends = {entry.split()[0] for entry in field.split(",")}
    needed = set()
    for program in (prefix / "bin").iterdir():
        needed |= set(re.findall(r"NEEDED +(\S+)", output("objdump", "-p", program)))
    owners = output("dpkg-query", "--search", *(f"*-linux-gnu/{name}" for name in needed))
    # A package may be depended on under a name that it provides.
    query = ["dpkg-query", "--show", "--showformat=${Package},${Provides}\\n"]
    listing = output(*query, *(line.split(":")[0] for line in owners.splitlines()))
    aliases = [set(re.findall(r"(?:^|, ?)([^\s,]+)", line)) for line in listing.splitlines()]
    assert [names for names in aliases if not names & depends] == []
    assert depends <= set().union(*aliases)
