"""What the command prints is what NumPy prints."""

import numpy as np
import pytest
import safetensors.numpy
from stock import DTYPES, random_array

SHAPES = [(), (), (3,), (40,), (4, 5), (2, 2, 9), (1001,), (11, 2, 50), (2,) + (1,) * 29 + (3,)]
SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-4, 1e3, 1e6, 1e8, 1e16]


@pytest.fixture
def assert_prints(server, tmp_path):
    def check(array):
        with open(path := tmp_path / "tensor", "wb") as file:
            if array.dtype.isbuiltin == 1:
                np.save(file, array)
            else:
                file.write(safetensors.numpy.save({"tensor": array}))
        done = server.command("slice", f"@{path}", "...")
        assert (done.stdout, done.stderr) == (f"{array!s}\n", "")

    return check


def everyday_array(rng, dtype, shape):
    """Numbers of one size with few digits, as people have them, and sometimes special ones."""

    def draw():
        values = rng.uniform(-10, 10, shape).round(rng.integers(10)) * 10.0 ** rng.integers(-5, 9)
        special = rng.random(shape) < rng.choice([0, 0.2])
        return np.where(special, rng.choice(SPECIAL, shape), values)

    with np.errstate(all="ignore"):
        array = draw().astype(dtype)
        if dtype.kind == "c":
            array.imag = draw()
    return array


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_arrays(assert_prints, dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for shape in SHAPES if dtype.kind in "fc" else SHAPES[1::2]:
        assert_prints(everyday_array(rng, dtype, shape))
    assert_prints(random_array(rng, dtype, (256,)))


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((2, 0, 3)),
        np.array([True, True]),
        np.arange(1000),
        np.arange(7 * 6 * 24).reshape(7, 6, 24),
        np.where(np.arange(2000) == 1000, 1e30, 0.5),  # What is left out does not set the style.
        np.array([1.0, 1000.0]),
        np.array([1.0, 1000.5]),
        np.array([1e-4, 1e-3], np.float32),
        np.array([5e-324, 1.0]),
        np.array([0.999999999, 0.5]),
        np.array([np.nan, -np.inf]),
        np.array([2.0**-6, 2.0**-14], np.float16),
        np.array(2.0**-6, np.float16),  # Its shortest digits are not its nearest.
        np.array(1e15),
        np.array(1e16),
        np.array(2j),
        np.array(complex(-0.0, np.nan)),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_edges(assert_prints, array):
    assert_prints(array)


def test_edges_that_lie_in_different_chunks(assert_prints):
    assert_prints(np.arange(7 * 300_000, dtype=np.int32).reshape(7, -1))


@pytest.mark.parametrize("count", [1000, 1001, 2**18 + 1, 2**20 + 2])
def test_the_ends_of_a_range(server, count):
    done = server.command("range", 0, count, "--dtype", "int32")
    assert (done.returncode, done.stdout) == (0, f"{np.arange(count)}\n")


def test_a_summary_too_long_to_hold_is_refused(server, tmp_path):
    np.save(tmp_path / "cube.npy", np.zeros((6,) * 9, np.bool_))
    done = server.command("slice", f"@{tmp_path}/cube.npy", "...")
    assert (done.returncode, done.stdout) == (1, "")
    assert "10077696 elements" in done.stderr and "-o" in done.stderr
