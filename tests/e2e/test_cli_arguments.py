"""From the words on a command line to the operation that they mean."""

import re
import shlex
import socket

import numpy as np
import programs
import pytest
from command import assert_fails, output_of

X = np.arange(120).reshape(4, 5, 6)
COMMANDS = ["slice", "strided-slice", "onnx-slice", "arm-slice", "range"]
COMMANDS += ["put", "ls", "info", "rm", "health", "server-info"]


@pytest.fixture
def run(server, tmp_path):
    np.save(tmp_path / "x.npy", X)
    return lambda line, **options: server.command(*shlex.split(line), cwd=tmp_path, **options)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("slice @x.npy '[1:3, ::-1, 3]'", X[1:3, ::-1, 3]),
        ("slice @x.npy -1", X[-1]),
        ("slice @x.npy -3:,-1", X[-3:, -1]),
        ("slice @x.npy ''", X),
        ("slice @x.npy '[[3, 0]]'", X[[3, 0]]),
        ("slice @x.npy '[[00]]'", X[[0]]),
        ("slice -- @x.npy '0, :, [1, 2]'", X[0, :, [1, 2]]),
        ("slice @x.npy '[2, 0, 1], [1, 3, 1]'", X[[2, 0, 1], [1, 3, 1]]),
        ("slice @x.npy '[True, False, True, False], 0'", X[::2, 0]),
        ("slice @x.npy .T", X.T),
        ("slice @x.npy '.oindex[[3, 0], 1, [5, 2]]'", X[[3, 0], 1][:, [5, 2]]),
        (
            """slice @x.npy "[1:3, ::2].pad(1, mode='edge').T.astype('float16')" """,
            np.pad(X[1:3, ::2], 1, mode="edge").T.astype("float16"),
        ),
        ("slice @x.npy '[0].reshape(-1).windows([3, 9], 2)'", np.array([[3, 4], [9, 10]])),
        ("strided-slice @x.npy --begin -1,0 --end=-4,3 --strides -1,2", X[-1:-4:-1, 0:3:2]),
        ("strided-slice --begin 1,1 --end 2,2 --begin-mask 1 --end-mask 0b10 @x.npy", X[:2, 1:]),
        ("strided-slice @x.npy --begin 1,1 --end 2,2 --end-mask -1", X[1:, 1:]),
        ("strided-slice @x.npy --begin= --end=", X),
        (
            "strided-slice @x.npy --begin 0,0,-2 --end 0,0,0"
            " --new-axis-mask 1 --ellipsis-mask 0x2 --shrink-axis-mask 4",
            X[None, ..., -2],
        ),
        ("onnx-slice @x.npy --starts '[1, 2]' --ends 2,9223372036854775807", X[1:2, 2:]),
        ("onnx-slice @x.npy --starts -1 --ends -9 --axes -1 --steps -2", X[..., ::-2]),
        ("arm-slice @x.npy --starts 1,0 --ends -2,2", X[:, :2, 1:]),
        ("range 3 7", np.arange(3, 7)),
        ("range -.5 -1e1 -2.25", np.arange(-0.5, -1e1, -2.25)),
        ("range 010 +12", np.arange(10, 12)),
        ("range 9007199254740993 9007199254740995", np.arange(2**53 + 1, 2**53 + 3)),
        ("range 18446744073709551614 18446744073709551615 --dtype uint64", [2**64 - 2]),
        ("range 0 0.3 0.1 --like onnx", np.float32([0, 0.1, 0.2, 0.3])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_operations(run, line, expected):
    assert output_of(run(line)) == f"{expected}\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("slice @x.npy 'None, 0, ::2'", "int64 (1, 3, 6)"),
        ("range 0 1000000000000", "int64 (1000000000000,)"),
        ("range 0 2.0", "float64 (2,)"),
        ("range 0 9223372036854775808 4611686018427387904", "float64 (2,)"),
        ("range 0 2 --like pytorch", "int64 (2,)"),
        ("range 0 2 .5 --like pytorch", "float32 (4,)"),
        ("range 0 2 --like tensorflow", "int32 (2,)"),
        ("range 0 2147483648 --like tensorflow", "int64 (2147483648,)"),
        ("range 0 2 .5 --like openvino --dtype bfloat16", "bfloat16 (4,)"),
        ("range 0 2 -o never.npy", "int64 (2,)"),
    ],
)
def test_dry_run_gives_the_type_and_shape(run, tmp_path, line, expected):
    assert output_of(run(line + " --dry-run")) == expected + "\n"
    assert not (tmp_path / "never.npy").exists()


def test_a_long_index_comes_from_a_file(run, tmp_path):
    rows = np.random.default_rng(0).integers(-4, 4, 200_000).tolist()
    (tmp_path / "rows.txt").write_text(f"{rows},\n1, 2\n")
    output_of(run("slice @x.npy @rows.txt -o out.npy"))
    assert np.array_equal(np.load(tmp_path / "out.npy"), X[rows, 1, 2])
    assert output_of(run("slice @x.npy @-", input="0, 0")) == f"{X[0, 0]}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "a command is required"),
        ("slise a 0", "unknown command 'slise'"),
        ("take @x.npy", "IDS is required (see 'tensorslice take --help')"),
        ("slice @x.npy 0 -1", "unexpected argument '-1'"),
        ("slice @x.npy 0 --outptu y", "unexpected argument '--outptu'"),
        ("slice @x.npy '1;\n2'", r"'1;\x0a2': expected a comma"),
        ("slice @x.npy @absent.txt", "cannot open 'absent.txt'"),
        ("slice @x.npy 0 --if-version 1", "stored"),
        ("slice a 0 --key k", "@FILE"),
        ("rm a --if-version ''", "--if-version: cannot be empty"),
        ("onnx-slice a --starts 1,,2 --ends 1", "--starts: '' is not a 64-bit integer"),
        ("arm-slice a --starts 0 --ends 9223372036854775808", "not a 64-bit integer"),
        ("strided-slice a --begin 0 --end 0 --end-mask 0b2", "--end-mask: '0b2'"),
        ("range 0 ten", "LIMIT: 'ten' is not a number"),
        ("range 0 18446744073709551616", "not a 64-bit integer"),
        ("range 0 1 --dtype float", "float32"),
        ("range 0 1 --like jax", "pytorch"),
        ("health --timeout 0", "--timeout: '0' is not a positive time"),
    ],
)
def test_mistakes_in_the_command_line(run, line, words):
    assert_fails(run(line), words, status=2)


@pytest.mark.parametrize("option", ["", " --dry-run"])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("slice @x.npy :,5", "index 5 is out of range for axis 1"),
        ("slice absent 0", "absent"),
        ("slice x.npy 0", "to send the local file, write '@x.npy'"),
        ("range -inf 0", "finite"),
        ("range 3 0 --like pytorch", "points away"),
    ],
)
def test_refusals(run, line, words, option):
    assert_fails(run(line + option), words)


def test_the_server_is_named_anywhere_or_by_the_environment(server):
    assert output_of(programs.run("tensorslice", "health", "--server", server.address))
    assert output_of(
        programs.run("tensorslice", "health", env={"TENSORSLICE_SERVER": server.address})
    )
    assert output_of(server.command("health", env={"TENSORSLICE_SERVER": "unix:/dev/null"}))


def test_a_server_that_is_absent_or_silent_is_named():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        line = ["tensorslice", "--server", address, "range", 0, 3]
        assert_fails(programs.run(*line), address)
        silent.listen()
        assert_fails(programs.run(*line, "--timeout", 0.2), "timed out after 200ms", address)


def test_version(run):
    version = re.fullmatch(r"tensorslice (\d+\.\d+\.\d+)\n", output_of(run("--version")))[1]
    assert f"version  {version}\n" in output_of(run("server-info"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(run, name):
    assert re.search(rf"^ +{name} ", output_of(run("--help")), re.MULTILINE)
    assert re.search(
        rf"^Examples?:\n  tensorslice {name} ", output_of(run(f"{name} -h")), re.MULTILINE
    )
