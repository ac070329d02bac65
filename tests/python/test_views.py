"""Chains of steps against NumPy, on files of each layout, as objects and as text."""

import pickle
import random

import ml_dtypes
import numpy as np
import pytest
from chains import cast, random_chain
from harness import CUBE, DTYPES, LARGE, assert_same, noise
from programs import SANITIZED

import tensorslice

SHAPES = [(), (7,), (0, 3), (5, 1, 4), (3, 4, 5), (2, 3, 2, 4), (37, 70), (20, 18, 3), (3, 33, 17)]
LAYOUTS = {
    "c": lambda array: array,
    "fortran": lambda array: np.array(array, order="F"),
    "big": lambda array: array.astype(array.dtype.newbyteorder(">")),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The folder, and the array that each name holds."""
    folder, arrays = tmp_path_factory.mktemp("views"), {}
    for number, shape in enumerate(SHAPES):
        for dtype in "u1", "i2", "f4", "f8", "c8":
            array = noise(shape, "i1").astype(dtype)
            for layout, convert in LAYOUTS.items():
                np.save(folder / f"{layout}-{number}-{dtype}.npy", convert(array))
                arrays[f"{layout}-{number}-{dtype}"] = array
    return folder, arrays


@pytest.mark.parametrize(
    "flags",
    [[], ["--chunk-size=48"], ["--read-mode=pread", "--chunk-size=1000"]],
    ids=["whole", "chunked", "pread"],
)
def test_random_chains_are_numpys(serve, files, transport, flags):
    folder, arrays = files
    chance = random.Random(f"{transport} {flags}")
    with tensorslice.connect(serve("--data", folder, *flags).address, timeout=60) as client:
        tensors = {tensor.name: tensor for tensor in client.list()}
        for _ in range(60 if SANITIZED else 400):
            name = chance.choice(sorted(arrays))
            view, text, expected = random_chain(chance, tensors[name], arrays[name])
            try:
                assert (view.dtype, view.shape) == (expected.dtype, expected.shape)
                assert_same(view.read(), expected)
                assert_same(client.read(name, text), expected)
            except (AssertionError, tensorslice.Error) as error:
                raise AssertionError(f"{name} {arrays[name].shape} {text}") from error


def test_the_indexes_that_lists_alone_could_not_say(client, cube):
    x = client.open("cube")
    for index in [
        ([2, 0, 1], [1, 3, 1]),
        CUBE[..., 0] % 3 == 0,
        (1, slice(None), [4, 0]),
        ([[1], [3]], slice(None), [0, 5, 2]),
        (..., CUBE[0] == 7),
        (True, 1),
        (slice(None), False),
    ]:
        assert_same(x[index], CUBE[index])
        assert_same(client.read("cube", index), CUBE[index])
        assert_same(client.read(CUBE, index), CUBE[index])


def test_oindex_and_vindex(cube):
    rows, mask = [3, 0], np.arange(6) % 2 == 0
    assert_same(cube.oindex[rows, :, mask], CUBE[rows][:, :, mask])
    assert_same(cube.oindex[1, [4, 4], [0, 2, 5]], CUBE[1][np.ix_([4, 4], [0, 2, 5])])
    assert_same(cube.vindex[:, rows, [1, 2]], CUBE[:, rows, [1, 2]].T.copy())
    assert_same(cube.vindex[CUBE > 100], CUBE[CUBE > 100])
    assert_same(cube.oindex[1, 2, 3], CUBE[1, 2, 3])


def test_a_view_defers_and_its_brackets_read(client, cube):
    view = client.open("cube").lazy[1:, ::2].pad(1, mode="reflect").transpose(2, 0, 1)
    expected = np.pad(CUBE[1:, ::2], 1, mode="reflect").transpose(2, 0, 1)
    assert isinstance(view.lazy[0], tensorslice.View) and len(view) == 8
    assert_same(client.read(view, np.s_[::-1, 0]), expected[::-1, 0].copy())
    assert client.validate([view]).results == (tensorslice.TensorSpec(np.int32, expected.shape),)
    assert_same(np.concatenate([c.values for c in client.stream([view])]), expected.reshape(-1))


def test_a_view_is_like_an_array_and_numpy_still_gets_arrays(cube):
    view = pickle.loads(pickle.dumps(cube.T.astype("bfloat16")))
    expected = CUBE.T.astype(ml_dtypes.bfloat16)
    assert_same(np.asarray(view), expected.copy("C"))
    assert_same(view[1, 2, 3], expected[1, 2, 3])
    assert (view == expected).all() and len(list(view)) == 6
    assert_same(np.transpose(cube), CUBE.T.copy())
    assert_same(np.moveaxis(cube, 0, -1), np.moveaxis(CUBE, 0, -1).copy())
    assert_same(np.reshape(cube, -1), CUBE.reshape(-1))


def test_patches_that_hang_over_an_edge_stack_once_padded(blocking, large):
    padded, corners = large.pad(100, constant_values=7), [(0, 0), (1500, 1000), (700, 30)]
    expected = np.pad(LARGE, 100, constant_values=7)
    expected = np.stack([expected[y : y + 200, x : x + 200] for y, x in corners])
    assert_same(
        blocking.stack([padded.lazy[y : y + 200, x : x + 200] for y, x in corners]), expected
    )
    assert_same(padded.windows(corners, (200, 200)).read(), expected)


def values_of(dtype):
    """Every value of a narrow type. Of a wide one, noise and the neighbours of ties and limits."""
    if dtype.itemsize <= 2:
        return (
            np.arange(2 if dtype.kind == "b" else 256**dtype.itemsize)
            .astype(f"u{dtype.itemsize}")
            .view(dtype)
        )
    with np.errstate(all="ignore"):
        ties = np.ldexp(
            1 + np.ldexp([[1.0], [3.0]], [-3, -4, -8, -11, -24]),
            np.arange(-150, 130)[:, None, None],
        )
        marks = np.concatenate(
            [ties.ravel(), np.ldexp(1.0, np.arange(-150, 130)), [np.inf, 448, 464, 65520]]
        )
        marks = cast(np.concatenate([marks, -marks]), dtype)
    bits = marks.view(f"u{min(dtype.itemsize, 8)}")
    return np.concatenate(
        [noise(3000, dtype), marks, (bits + 1).view(dtype), (bits - 1).view(dtype)]
    )


@pytest.mark.grpc_only
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_give_numpys_bits(blocking, name, source):
    values = values_of(source)
    tensor = blocking.upload(name, values)
    for dtype in DTYPES:
        if source.kind != "c" or dtype.kind == "c":
            expected = cast(values, dtype)
            wrong = np.flatnonzero(
                tensor.astype(dtype).read().view("V" + str(dtype.itemsize))
                != expected.view("V" + str(dtype.itemsize))
            )
            assert not len(wrong), f"to {dtype}: {values[wrong[:5]]} at {wrong[:5]}"
            # Short rows take another path.
            rows = (
                tensor.lazy[: len(values) // 4 * 4]
                .reshape(-1, 4)
                .lazy[:, :3]
                .astype(dtype)
                .pad(((0, 0), (0, 1)))
            )
            assert (
                rows[:, :3].tobytes()
                == expected[: len(values) // 4 * 4].reshape(-1, 4)[:, :3].tobytes()
            )


@pytest.mark.parametrize(
    ("text", "reason", "cause"),
    [
        ("[0, 1], [0, 1, 2]", "INVALID_INDEX", "(2,) and (3,) cannot be broadcast"),
        ("[0, 4], [0, 1]", "INDEX_OUT_OF_RANGE", "index 4 is out of range for axis 0"),
        ("[[[True, False]]]", "INVALID_INDEX", "mask of shape (1, 2)"),
        ("[[[0], [1, 2]]]", "INDEX_SYNTAX", "differ in length"),
        (".transpose(0, 0, 1)", "INVALID_INDEX", "axis 0 twice"),
        (".transpose(0, 1)", "INVALID_INDEX", "2 axes for a tensor of rank 3"),
        (".T.reshape(7, -1)", "INVALID_SHAPE", "step 1: cannot reshape (6, 5, 4)"),
        (".pad(-1)", "INVALID_SHAPE", "negative"),
        (".pad(((1, 1), (2, 2)))", "INVALID_SHAPE", "widths for 2 axes"),
        ("[:0].pad(1, 'edge')", "INVALID_SHAPE", "axis 0 is empty"),
        (".pad(1, mode='mean')", "INDEX_SYNTAX", "'reflect'"),
        (".pad(9223372036854775807)", "LIMIT_EXCEEDED", "longer than"),
        (".astype('complex64').astype(float)", "UNSUPPORTED_TYPE", "imaginary"),
        (".astype('str')", "UNSUPPORTED_TYPE", "str"),
        (".windows([3], 2)", "INDEX_OUT_OF_RANGE", "window 0"),
        (".sort()", "INDEX_SYNTAX", "expected T, transpose"),
        (".T" * 65, "LIMIT_EXCEEDED", "64 steps"),
        (".pad(1000).reshape(-1)[::2]", "LIMIT_EXCEEDED", "end the chain at"),
    ],
    ids=range(18),
)
def test_a_faulty_chain_is_named(blocking, cube, text, reason, cause):
    with pytest.raises(tensorslice.Error) as caught:
        blocking.read("cube", text)
    assert caught.value.reason == reason and cause in str(caught.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.transpose(0, 0, 1),
        lambda x: x.reshape(-1, -1),
        lambda x: x.pad([1, 2, 3]),
        lambda x: x.pad(1, "edge", constant_values=3),
        lambda x: x.windows([[0, 0]], 2),
        lambda x: x.astype("c8").astype("f4"),
        lambda x: x.lazy[[0, 1], [0, 1, 2]],
    ],
)
def test_a_faulty_step_raises_before_any_call(cube, make):
    with pytest.raises((ValueError, IndexError)):
        make(cube)


def test_tables_stay_small_or_are_refused_before_they_are_built(serve):
    client = tensorslice.connect(serve("--memory-limit=64MiB").address)
    huge, many = tensorslice.TensorSpec("u1", (2**20,) * 3), np.arange(5000)
    [outer] = client.validate([(huge, np.ix_(many, many, many))]).results
    assert outer.shape == (5000, 5000, 5000)
    assert client.validate([(huge, ".reshape(-1)[5:].pad(3, 'wrap')[::-7]")]).results
    for side, cause in (200, "--memory-limit"), (300, "table of 27000000 positions"):
        square = np.zeros((side, side), np.uint8)
        with pytest.raises(tensorslice.Error, match=cause):
            client.validate([(huge, (square[:, :, None], square))])
