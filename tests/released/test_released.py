"""The last release's programs, sources and files with today's. scripts/test-released builds it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import programs
import pytest
import safetensors.numpy
import stock
from command import output_of

RELEASED = Path(os.environ["TENSORSLICE_TEST_RELEASED"])
OLD_BIN = RELEASED / "build/bin"
CLIENTS = {"released": RELEASED / "client/python/src", "today": programs.ROOT / "client/python/src"}


def succeed(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
    return done.stdout


@pytest.fixture(scope="module")
def old_command_new_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    (folder / "tensorslice").symlink_to(OLD_BIN / "tensorslice")
    (folder / "tensorslice-server").symlink_to(programs.BIN / "tensorslice-server")
    return folder


def run_released_tests(programs_folder, *arguments):
    env = os.environ | {"TENSORSLICE_TEST_BIN": str(programs_folder)}
    succeed(sys.executable, "-m", "pytest", "--tb=short", *arguments, cwd=RELEASED, env=env)


@pytest.mark.parametrize("client", CLIENTS)
def test_the_released_python_tests_pass(old_command_new_server, client):
    """They run the manual's examples too."""
    arguments = ["tests/python", "-o", f"pythonpath=. ../support {CLIENTS[client]}"]
    # These want refused what is now taken: several arrays, and by today's client URLs and masks.
    refusals = ["what_only_numpy_can_do and index0"]
    if client == "today":
        refusals = ["bad_options_are_reported", "what_only_numpy_can_do", "arrays_but_no_mask"]
        refusals += ["describes_itself", "test_pickling"]  # These compare handles with ==.
    run_released_tests(old_command_new_server, *arguments, "-k", f"not ({' or '.join(refusals)})")


def test_the_released_command_and_stock_client_pass_their_tests(old_command_new_server):
    names = ["cli_arguments", "cli_store", "against_numpy", "refusals", "store_files"]
    files = [f"tests/e2e/test_{name}.py" for name in names]
    # These want two lists in one index refused, and dates. The server now takes both.
    refusals = "(bad_operation and INVALID_INDEX-one) or bad_files_name_their_cause"
    run_released_tests(old_command_new_server, *files, "-k", f"not ({refusals})")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Builds a CMake project of the release against today's installed headers and libraries."""
    prefix = tmp_path_factory.mktemp("prefix")
    succeed("cmake", "--install", programs.BIN.parent, "--prefix", prefix)

    def build(project):
        folder = tmp_path_factory.mktemp("project")
        flags = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
        flags[1] += " -Wno-missing-field-initializers -Wno-unused-parameter"
        succeed("cmake", "-GNinja", "-S", RELEASED / project, "-B", folder, *flags)
        succeed("cmake", "--build", folder)
        return folder

    return build


def test_the_released_cpp_example(built, tmp_path):
    safetensors.numpy.save_file({"embed.weight": np.ones((4, 3), "u1")}, tmp_path / "m.safetensors")
    program = built("examples/checkpoint_shard") / "checkpoint-shard"
    with programs.Server("--data", tmp_path) as server:
        shard = succeed(program, server.address, "m/", "1", "2")
    assert shard == "m/embed.weight: uint8 (2, 3), byte sum 6\n"


def test_the_released_users_of_each_library(built):
    folder = built("tests/install/consumer")
    assert succeed(folder / "use_core") == succeed(folder / "use_opencl") == "OK 3 5 0 2"
    with programs.Server() as server:
        assert succeed(folder / "use_client", server.address).endswith(" 3 5 0 2")


def test_a_store_that_the_release_wrote(tmp_path):
    rng = np.random.default_rng(0)
    dtypes = stock.DTYPES[: stock.tensor_pb.DATA_TYPE_FLOAT8_E5M2]  # It knows no later ones.
    arrays = {f"d/{dtype.name}": stock.random_array(rng, dtype, (3, 5)) for dtype in dtypes}
    arrays |= {"scalar": np.float32(2), "empty": np.zeros((0, 2))}
    arrays["rank 32"] = stock.random_array(rng, np.complex128, (2,) + (1,) * 31)
    np.save(tmp_path / "plain.npy", np.arange(4))

    def listing(server):
        return stock.Client(server.address).store.ListTensors(stock.store_pb.ListTensorsRequest())

    with programs.Server(
        "--data", tmp_path, "--writable", program=OLD_BIN / "tensorslice-server"
    ) as old:
        for name, array in arrays.items():
            header = {"name": name, "spec": stock.spec(array.dtype, array.shape)}
            messages = [{"header": header}, {"data": array.tobytes()}]
            stock.Client(old.address).store.Upload(
                stock.store_pb.UploadRequest(**m) for m in messages
            )
        before = listing(old)
        assert "plain" in output_of(old.command("ls"))  # Today's command asks for more.

    with programs.Server("--data", tmp_path, "--writable") as new:
        after = listing(new)
        [plain] = [i for i, info in enumerate(before.tensors) if info.name == "plain"]
        before.tensors[plain].version = after.tensors[plain].version  # See CHANGELOG.md.
        assert after == before and len(before.tensors) == len(arrays) + 1
        for info in before.tensors:
            source = stock.stored(info.name, info.version)
            [result] = stock.Client(new.address).stream([source], [stock.index("...")])
            stock.assert_same(result, arrays.get(info.name, np.arange(4)))
            if info.name in arrays:
                output_of(new.command("rm", info.name, "--if-version", info.version))


@pytest.mark.parametrize("program", ["tensorslice", "tensorslice-server"])
def test_every_released_flag_remains(program):
    def flags(folder, *command):
        return set(re.findall(r"--[\w-]+", succeed(folder / program, *command, "--help")))

    commands = succeed(OLD_BIN / program, "--help").partition("Commands:")[2].partition("\n\n")[0]
    for command in [[], *([word] for word in re.findall(r"^  ([a-z-]+) ", commands, re.M))]:
        assert flags(OLD_BIN, *command) <= flags(programs.BIN, *command)
