"""Dialects, ranges, batches and where their results go, through both clients."""

import pickle
import time
import tracemalloc

import grpc
import numpy as np
import pytest
from harness import CUBE, LARGE, about_the_client_alone, assert_same
from peers import Relay

import tensorslice
from tensorslice import ArmSlice, OnnxSlice, Progress, Range, Stored, StridedSlice, TensorSpec

pytestmark = pytest.mark.usefixtures("cube", "large")


def test_dialects(client):
    masks = {"begin_mask": 0b100, "end_mask": -4, "new_axis_mask": 0b10, "shrink_axis_mask": 0b1}
    cases = [
        ("1:, ::-2, [5, 0]", CUBE[1:, ::-2, [5, 0]]),
        (StridedSlice([2, 0, 0], [3, 0, 0], [1, 1, -2], **masks), CUBE[2, None, ::-2]),
        (StridedSlice(np.array([0, 1]), (0, 3), ellipsis_mask=1), CUBE[..., 1:3]),
        (OnnxSlice([-1], [-(2**70)], axes=[1], steps=[-2]), CUBE[:, ::-2]),
        (ArmSlice([1, 0], [-1, 2]), CUBE[:, 0:2, 1:]),
        (ArmSlice([], []), CUBE),
    ]
    for index, expected in cases:
        assert_same(client.read("cube", index), expected)
        assert_same(client.read(CUBE, index), expected)


def test_ranges(client):
    assert_same(client.arange(3, 20), np.arange(3, 20))
    assert_same(client.arange(np.float32(0.5), 9, 0.7), np.arange(0.5, 9, 0.7))
    assert_same(client.arange(5, 0), np.arange(5, 0))
    assert_same(client.arange(0, 10**6, 1, "i4"), np.arange(10**6, dtype="i4"))
    top = 2**64 - 1
    assert client.arange(top - 2, top, dtype=np.uint64).tolist() == [top - 2, top - 1]
    assert_same(client.arange(0, 3, like="tensorflow"), np.arange(3, dtype=np.int32))
    assert_same(client.arange(0, 2, 0.5, like="pytorch"), np.float32([0, 0.5, 1, 1.5]))
    for arguments in (0, 1, 0), (0, np.inf), (5, 0, 1, None, "pytorch"), (0, 1, 1, None, "jax"):
        with pytest.raises(ValueError, match=r"\w"):
            client.arange(*arguments)
    with pytest.raises(TypeError, match="not str"):
        client.arange("0", 1)


def test_a_batch_mixes_sources_and_sizes(client, cube):
    described = []
    results = client.run(
        [("large", np.s_[::-1]), (cube, np.s_[:0]), Range(0, 3), (CUBE, 1), (cube, (0, 0, 1))],
        on_manifest=described.append,
    )
    expected = [LARGE[::-1], CUBE[:0], np.arange(3), CUBE[1], CUBE[0, 0, 1, ...]]
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)
        assert result.flags.writeable and result.flags.aligned and result.flags.c_contiguous
    [manifest] = described
    assert manifest.results == tuple(TensorSpec(each.dtype, each.shape) for each in expected)
    assert manifest.versions[1:] == (cube.version, "", "", cube.version)
    assert client.run([]) == []


@pytest.mark.parametrize(
    "array",
    [LARGE, LARGE.T, LARGE.astype(">u4")[::-1, ::2], LARGE.reshape(1, 2, -1)[..., ::-1]],
    ids=["dense", "transposed", "big-endian", "long-rows"],
)
def test_large_arrays_are_sent_in_any_layout(client, array):
    expected = array.astype(np.uint32)
    first, small, last = client.run([(array, np.s_[..., ::3]), (CUBE, 0), (array, -1)])
    assert_same(first, expected[..., ::3])
    assert_same(small, CUBE[0])
    assert_same(last, expected[-1])


def test_sources_that_die_as_the_batch_is_built_stay_apart(client):
    assert client.stack((np.full(2, i), 0) for i in range(50)).tolist() == list(range(50))


def test_a_batch_of_many_operations(blocking):
    count, rank = 5000, 32
    source = np.empty((0,) * (rank - 1) + (1,), np.uint8)
    results = blocking.run([(source, "...")] * count)
    assert [result.shape for result in results] == [source.shape] * count


def test_stacking(client):
    windows = [np.s_[row : row + 100, 7:507] for row in range(0, 1400, 70)]
    expected = np.stack([LARGE[window] for window in windows])
    assert_same(client.open("large").stack(windows), expected)
    assert_same(client.stack([("cube", "0, 0, 1"), (CUBE, (0, 0, 2))]), np.int32([1, 2]))
    with pytest.raises(ValueError, match=r"result 1, which is int32 \(6,\)") as error:
        client.stack([("cube", 0), ("cube", (0, 0))])
    assert error.value.operation == 1
    with pytest.raises(ValueError, match="nothing to stack"):
        client.stack([])


@pytest.mark.grpc_only
def test_stacking_and_sending_make_no_whole_copy(blocking, large):
    def peak_of(work):
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    size = 4 * LARGE.nbytes
    assert size < peak_of(lambda: large.stack([...] * 4)) < 1.4 * size
    assert peak_of(lambda: blocking.read(np.broadcast_to(LARGE, (4, 1500, 1000)), "0,0")) < size / 2


def test_out(client):
    expected = LARGE[:400]
    dense = np.zeros_like(expected)
    for out in dense, np.zeros((1000, 400), np.uint32).T, np.zeros((400, 1000), ">u4"):
        assert client.read("large", np.s_[:400], out=out) is out
        assert np.array_equal(out, expected)

    frame = np.full((4, 5, 6), -1, np.int32)
    client.stack([("cube", 3), ("cube", 2)], out=frame[1:3])
    assert_same(frame, np.stack([np.full_like(CUBE[0], -1), CUBE[3], CUBE[2], frame[0]]))
    client.run([("cube", 0), ("cube", 1)], out=frame[:2])
    assert_same(frame[:2], CUBE[:2])
    outs = [np.zeros((), np.int32), np.zeros(3, np.int64)]
    client.run([("cube", (1, 1, 1)), Range(0, 3)], out=outs)
    assert [out.tolist() for out in outs] == [37, [0, 1, 2]]


def test_an_unfit_out_is_left_alone(client):
    for out in np.zeros((5, 6), np.float32), np.zeros(30, np.int32):
        with pytest.raises(ValueError, match=r"but the result is int32 \(5, 6\)"):
            client.read("cube", 1, out=out)
        assert not out.any()
    with pytest.raises(ValueError, match="read-only"):
        client.read("cube", 1, out=np.broadcast_to(np.int32(0), (5, 6)))
    with pytest.raises(TypeError, match="not bytearray"):
        client.read("cube", 1, out=bytearray(120))
    with pytest.raises(ValueError, match="out has 0 arrays, not 1"):
        client.run([("cube", 1)], out=[])


def test_chunks_cover_the_results_in_order(client):
    expected = [CUBE[0, 0, :3].astype("i1"), LARGE, CUBE[:0], np.arange(5.0)]
    parts = [[np.empty(0, each.dtype)] for each in expected]
    chunks = list(client.stream([(expected[0], ...), ("large", ...), (CUBE, ":0"), Range(0.0, 5)]))
    for chunk in chunks:
        assert chunk.offset == sum(map(len, parts[chunk.result]))
        assert chunk.values.flags.aligned and 0 < chunk.values.nbytes <= 4 << 20
        parts[chunk.result].append(chunk.values)
    for pieces, wanted in zip(parts, expected, strict=True):
        assert_same(np.concatenate(pieces), wanted.reshape(-1))


def test_an_endless_stream_can_be_left(client):
    chunks = client.stream([Range(0, 2**50)])
    assert next(chunks).values[:3].tolist() == [0, 1, 2]
    chunks.close()
    assert_same(client.read("cube"), CUBE)


@about_the_client_alone
def test_a_stream_that_is_not_read_is_not_buffered(server):
    with Relay(server.address, []) as relay, tensorslice.connect(relay.address) as client:
        chunks = client.stream([Range(0, 2**50)])
        taken = sum(next(chunks).values.nbytes for _ in range(20))
        passed = 0
        while passed < (passed := relay.passed):
            assert passed < taken + (16 << 20)
            time.sleep(0.3)


def test_validating_moves_no_data(client):
    huge = np.broadcast_to(np.float32(0), (2**20, 2**20))
    manifest = client.validate([(huge, np.s_[::2, 0]), (TensorSpec("u1", (9, 9)), [[0], [1]])])
    assert manifest.results == (TensorSpec(huge.dtype, (2**19,)), TensorSpec("u1", (2, 1, 9)))
    with pytest.raises(IndexError):
        client.validate([(huge, 2**20)])
    with pytest.raises(ValueError, match="only for validate"):
        client.read(TensorSpec("u1", (9,)), 0)


def test_errors_name_the_operation_at_fault(client):
    good = [("cube", 0), ("cube", 1)]
    for bad, kind, reason in [
        (("cube", 9), IndexError, "INDEX_OUT_OF_RANGE"),
        (("cube", "1:2:3:4"), IndexError, "INDEX_SYNTAX"),
        (("cube", 0.5), IndexError, "INVALID_INDEX"),
        (("missing", 0), KeyError, "NOT_FOUND"),
        ((Stored("cube", "old"), 0), tensorslice.VersionError, "VERSION_MISMATCH"),
        ((np.array([None]), 0), ValueError, "UNSUPPORTED_TYPE"),
    ]:
        for call in client.run, client.validate:
            with pytest.raises(kind) as error:
                call([*good, bad])
            assert (error.value.reason, error.value.operation) == (reason, 2)
    with pytest.raises(TypeError, match="a tuple of a source and an index"):
        client.run(["cube"])


@pytest.mark.parametrize(
    ("read", "stray"),
    [
        (lambda cube: cube[0, -6], (-6, 1, None)),
        (lambda cube: cube[[0, 3, 4, 9]], (4, 0, 2)),
        (lambda cube: cube[..., np.array([[0, 1], [2, -7]])], (-7, 2, 3)),
        (lambda cube: cube.windows([0, 3], (2,))[...], (3, 0, 1)),
        (lambda cube: cube.windows([[0, 0], [2, 4]], (2, 2))[...], (4, 1, 3)),
    ],
)
def test_an_error_names_the_index_out_of_range(blocking, read, stray):
    with pytest.raises(tensorslice.InvalidIndexError) as caught:
        read(blocking["cube"])
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (error.reason, error.index, error.axis, error.entry) == (
            "INDEX_OUT_OF_RANGE",
            *stray,
        )


def test_progress(client):
    seen = []
    client.read(LARGE, np.s_[:1000], on_progress=seen.append)
    sent, received = LARGE.nbytes, LARGE[:1000].nbytes
    assert 0 < seen[0].sent < sent and seen[0].to_receive == 0
    assert seen[-1] == Progress(sent, sent, received, received)
    moved = [each.sent + each.received for each in seen]
    assert moved == sorted(set(moved))


def test_a_timeout_covers_the_whole_call(client):
    with pytest.raises(TimeoutError) as error:
        for _ in client.stream([Range(0, 2**50)], timeout=0.05):
            pass
    assert error.value.code == grpc.StatusCode.DEADLINE_EXCEEDED
    with pytest.raises(TimeoutError):
        client.read("cube", timeout=0)
    assert_same(client.read("cube", timeout=float("inf")), CUBE)
    with pytest.raises(TypeError, match="'timout'"):
        client.read("cube", timout=1)
