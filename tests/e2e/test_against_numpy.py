"""A stock generated client gets what NumPy itself computes."""

import numpy as np
import pytest
from stock import (
    DTYPES,
    Client,
    arange,
    assert_same,
    described,
    index,
    inline,
    operation_pb,
    random_array,
    refusal,
)

EXTREMES = [-(2**63), -(2**31), 2**31 - 1, 2**32, 2**63 - 1]


def random_index(rng, shape):
    """Mostly valid for `shape`."""

    def pick(values):
        return values[rng.integers(len(values))]

    def bound(length):
        near = int(rng.integers(-length - 2, length + 3))
        return pick([None, None, near, near, near, pick(EXTREMES)])

    def position(length):
        return int(rng.integers(-length, length)) if length and rng.random() < 0.97 else length

    terms, has_list = [], False
    for length in shape:
        kind = rng.random()
        if kind < 0.2:
            terms.append(position(length))
        elif kind < 0.35 and not has_list:
            terms.append([position(length) for _ in range(rng.integers(1, 6))])
            has_list = True
        else:
            step = pick([None, None, 1, -1, -1, 2, -2, 3, 4, 7, pick(EXTREMES)])
            terms.append(slice(bound(length), bound(length), step))
    first, last = sorted(rng.integers(len(terms) + 1, size=2))
    terms = pick([terms, terms[:last], [*terms[:first], ..., *terms[last:]]])
    for _ in range(pick([0, 0, 1, 2])):
        terms.insert(rng.integers(len(terms) + 1), None)
    return tuple(terms)


def as_text(terms):
    def spell(term):
        if isinstance(term, slice):
            return ":".join("" if n is None else str(n) for n in (term.start, term.stop, term.step))
        return "..." if term is ... else repr(term)

    return "[" + ", ".join(map(spell, terms)) + "]"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_indexes_through_every_call(client, dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    compared = 0
    for _ in range(12):
        shape = [int(n) for n in rng.choice([0, *[1, 2, 3, 5, 8, 17] * 4], rng.integers(5))]
        array = random_array(rng, dtype, shape)
        operations, expected = [], []
        for _ in range(10):
            terms = random_index(rng, shape)
            try:
                expected += [array[terms]] * 2
            except IndexError:
                assert refusal(client.run, [inline(array)], [index(terms)]).code == "OUT_OF_RANGE"
            else:
                operations += [index(terms), index(as_text(terms))]

        outline = [described(dtype, shape)]
        for results in (
            client.run([inline(array)], operations),
            client.stream([inline(array)], operations),
            client.exchange(outline, operations, array.tobytes(), array.nbytes // 3 + 1),
        ):
            for result, wanted in zip(results, expected, strict=True):
                assert_same(result, wanted)
        shapes = [tuple(spec.shape) for spec in client.validate(outline, operations).results]
        assert shapes == [np.shape(wanted) for wanted in expected]
        compared += len(expected)
    assert compared > 150


def test_rank_32(client):
    array = np.arange(64, dtype=np.int16).reshape([2] * 6 + [1] * 26)
    [result] = client.run([inline(array)], [index("::-1, :, ::-1, ..., ::-1")])
    assert_same(result, array[::-1, :, ::-1, ..., ::-1])


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d.kind in "iu"], ids=str)
def test_integer_ranges(client, dtype):
    rng, info = np.random.default_rng(1), np.iinfo(dtype)
    cases = [(info.min, info.max, (info.max - info.min) // 7), (info.max, info.min, -info.max // 5)]
    for _ in range(100):
        start, limit = rng.integers(max(info.min, -5000), min(info.max, 5000), 2).tolist()
        cases.append((start, limit, int(rng.choice([-7, -1, 1, 2, 300]))))
    results = client.stream([], [arange(*case, dtype) for case in cases])
    for result, case in zip(results, cases, strict=True):
        assert_same(result, np.array(range(*case), dtype))


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d.name.startswith(("float", "bfloat"))])
def test_float_ranges_have_numpys_bits(client, dtype):
    if dtype.itemsize == 1:
        assert refusal(client.run, [], [arange(0, 1, 1, dtype)]).reason == "UNSUPPORTED_TYPE"
        return
    rng = np.random.default_rng(2)
    cases = [(0, 0.3, 0.1), (1, 1.6, 0.1), (-0.0, 3, 1), (5, 0, 1)]
    for _ in range(300):
        start, delta = rng.normal(0, 100), rng.normal(0, 2)
        cases.append((start, start + delta * rng.uniform(-5, 500), delta))
    results = client.stream([], [arange(*case, dtype) for case in cases])
    for result, case in zip(results, cases, strict=True):
        assert_same(result, np.arange(*case, dtype=dtype))


def test_each_dialect_on_the_wire(client):
    array = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    masked = {"begin": [9, 1, 9, 4], "end": [9, 0, 9, 0], "strides": [0, 1, 0, -2]}
    masked |= {"new_axis_mask": 1, "shrink_axis_mask": 2, "ellipsis_mask": 4, "end_mask": 8}
    cases = [
        ({"strided_slice": masked}, array[None, 1, ..., 4::-2]),
        ({"strided_slice": {"begin": [2], "end": [3], "begin_mask": 1}}, array[:3]),
        (
            {
                "onnx_slice": {
                    "starts": [-9, 1],
                    "ends": [-99, 3],
                    "axes": [-1, 0],
                    "steps": [-1, 1],
                }
            },
            array[1:3, :, :1],
        ),
        ({"arm_slice": {"starts": [2, 1], "ends": [-2, 3]}}, array[:, 1:3, 2:]),
    ]
    results = client.run([inline(array)], [operation_pb.Operation(**case) for case, _ in cases])
    for result, (_, wanted) in zip(results, cases, strict=True):
        assert_same(result, wanted)


def test_results_do_not_depend_on_threads_or_chunk_size(client, start_server):
    array = random_array(np.random.default_rng(3), np.complex128, (9, 11))
    likes = ["numpy", "onnx", "openvino", "tensorflow", "pytorch"]
    operations = [index("::-1, ::-1"), arange(0, 5, 1, np.int8), index("3:3"), index("[[8, 0]]")]
    operations += [arange(0.1, 70.0, 0.03, np.float32, like) for like in likes]
    expected = client.stream([inline(array)], operations)
    assert_same(expected[0], array[::-1, ::-1])
    for threads, chunk_size in [(1, 16), (3, 101), (8, 4096)]:
        other = Client(start_server("--threads", threads, "--chunk-size", chunk_size).address)
        for call in (other.run, other.stream):
            for result, wanted in zip(call([inline(array)], operations), expected, strict=True):
                assert_same(result, wanted)
