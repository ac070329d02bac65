"""Indexes give what NumPy gives, or raise what it raises."""

import numpy as np
import pytest
from harness import CUBE, DTYPES, assert_same, noise
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import tensorslice

SHAPES = npst.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=5)
FULL_SHAPES = npst.array_shapes(min_dims=1, max_dims=5, max_side=5)
INTEGER_TYPES = npst.integer_dtypes() | npst.unsigned_integer_dtypes()


@pytest.fixture(scope="module")
def stored(blocking):
    """Gives an array of that shape, and its remote twin."""
    known = {}

    def twins(shape):
        if shape not in known:
            array = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
            known[shape] = array, blocking.upload(f"indexing/{len(known)}", array)
        return known[shape]

    return twins


def basic_indices(shape):
    return npst.basic_indices(shape, allow_newaxis=True, allow_ellipsis=True)


@st.composite
def indices_with_an_array(draw, shape):
    """Integers, slices, new axes and an ellipsis, around one array, list or mask."""
    terms = [draw(st.slices(length) | st.integers(-length, length - 1)) for length in shape]
    axis = draw(st.integers(0, len(shape) - 1))
    positions = npst.integer_array_indices(
        (shape[axis],), result_shape=npst.array_shapes(min_dims=0, min_side=0, max_side=3)
    ).map(lambda index: index[0])
    arrays = positions | npst.arrays(bool, shape[axis])
    terms[axis] = draw(arrays | arrays.map(np.ndarray.tolist))
    start = draw(st.integers(0, len(shape)))
    stop = draw(st.integers(start, len(shape)))
    if not start <= axis < stop and draw(st.booleans()):
        terms[start:stop] = [...]
    for _ in range(draw(st.integers(0, 2))):
        terms.insert(draw(st.integers(0, len(terms))), None)
    return tuple(terms)


@given(st.data(), SHAPES)
def test_basic_indices(stored, data, shape):
    array, remote = stored(shape)
    index = data.draw(basic_indices(shape))
    assert_same(remote[index], array[index])


@given(st.data(), FULL_SHAPES)
def test_indices_with_an_array(stored, data, shape):
    array, remote = stored(shape)
    index = data.draw(indices_with_an_array(shape))
    assert_same(remote[index], array[index])


@given(st.data(), SHAPES, st.sampled_from(DTYPES), st.sampled_from("CF"), st.booleans())
def test_arrays_of_any_type_and_layout_are_sent(blocking, data, shape, dtype, order, swap):
    array = noise(shape, dtype).copy(order)[..., *[slice(None, None, -1)] * min(len(shape), 1)]
    index = data.draw(basic_indices(shape))
    sent = array.byteswap().view(dtype.newbyteorder()) if swap and dtype.isbuiltin == 1 else array
    assert_same(blocking.read(sent, index), np.asarray(array[index]))


WILD_NUMBERS = st.integers(-7, 7) | st.sampled_from([-(2**70), -(2**63), 2**63 - 1, 2**70])
WILD_BOUNDS = st.none() | WILD_NUMBERS
WILD_TERMS = (
    st.integers(-7, 7)
    | st.builds(slice, WILD_BOUNDS, WILD_BOUNDS, WILD_BOUNDS)
    | st.sampled_from([None, ...])
)


@given(SHAPES, st.lists(WILD_TERMS, max_size=5).map(tuple))
def test_wild_indices_fail_only_where_numpy_does(stored, shape, index):
    array, remote = stored(shape)
    try:
        expected = array[index]
    except (IndexError, ValueError):
        with pytest.raises((tensorslice.InvalidIndexError, tensorslice.InvalidArgumentError)):
            remote[index]
    else:
        assert_same(remote[index], expected)


@given(INTEGER_TYPES)
def test_numpy_integers_are_indices(cube, dtype):
    one, three = dtype.type(1), dtype.type(3)
    index = one, slice(one, None, three), np.array([3, 0, 3], dtype)
    assert_same(cube[index], CUBE[index])


class Two:
    def __index__(self):
        return 2


@pytest.mark.parametrize(
    "index",
    [
        (),
        [],
        [[]],
        (1, 2, 3),
        (1, 2, 3, ...),
        (np.array(1), np.array(2), np.array(3)),
        (slice(None), (1, 2)),
        (0, slice(None), [[1, 2], [3, 4]]),
        (slice(None), 0, ..., [[1, 2], [3, 4]]),
        (..., 0, [[1], [3]], None),
        range(3, 0, -1),
        Two(),
        slice(Two(), None),
        slice(True, None),
        [True, False, True, True],
        [False] * 4,
        np.array([], bool),
        [True, 2],
        np.arange(8)[::-2] // 2,
    ],
    ids=repr,
)
def test_odd_indices(cube, index):
    assert_same(cube[index], CUBE[index])


@pytest.mark.parametrize(
    "index",
    [
        4,
        -5,
        2**70,
        (0, 0, 0, 0),
        (..., ...),
        [0, 4],
        [2**70],
        [True, False],
        1.0,
        [1.0],
        np.array([], float),
        [None],
        [slice(None)],
        [[0], [0, 1]],
        "0",
        b"0",
        {0},
        slice(None, None, 0),
        slice(1.0, None),
    ],
    ids=repr,
)
def test_bad_indices_raise_what_numpy_raises(cube, index):
    with pytest.raises((IndexError, ValueError, TypeError)) as expected:
        CUBE[index]
    with pytest.raises(expected.type):
        cube[index]


def test_an_index_past_64_bits_does_not_wrap_around(cube):
    with pytest.raises(IndexError, match="64 bits"):
        cube[np.array([2**64 - 1], np.uint64)]


def test_a_name_alone_takes_index_arrays_and_masks(blocking, cube):
    index = ..., [[0, 1], [2, 3]], slice(2)
    assert_same(blocking.read("cube", index), CUBE[index])
    with pytest.raises(IndexError, match="a mask of shape"):
        blocking.read("cube", [True, False])


def test_errors_name_the_axis_the_value_and_the_bound(cube):
    with pytest.raises(IndexError, match="index 5 is out of range for axis 1 of length 5") as error:
        cube[:, 5]
    assert error.value.reason == "INDEX_OUT_OF_RANGE"


def test_numbers_of_every_width_arrive(blocking):
    """A number takes 1 to 10 bytes on the wire, and the length of a result shows which came."""
    length = 2**63 - 1
    edges = [sign * (2**bits + d) for bits in range(63) for d in (-1, 0) for sign in (1, -1)]
    cuts = [cut for n in edges for cut in (slice(n, None), slice(n), slice(0, None, n or 1))]
    cuts.append(slice(-(2**62) - 1, -(2**63), -(2**62) - 1))
    source = tensorslice.TensorSpec("u1", (length,))
    for cut in cuts:
        assert blocking.validate([(source, cut)]).results[0].shape == (len(range(length)[cut]),)
    assert len(blocking.validate((source, n) for n in edges).results) == len(edges)
