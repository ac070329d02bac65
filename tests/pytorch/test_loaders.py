"""Shuffled, and the batches of Windows and Views."""

import copy
import itertools
import json
import multiprocessing
import os
import threading
import tracemalloc
import zlib

import numpy as np
import pytest
import torch
import torch.distributed
from served import assert_same, counting
from torch.utils.data import DataLoader
from waiting import eventually

import tensorslice
from tensorslice.torch import Shuffled, Views, Windows


def save_zarr(path, array, chunks):
    path.mkdir(parents=True)
    layout = {"shape": array.shape, "chunks": chunks, "dtype": array.dtype.str, "order": "C"}
    rest = {"zarr_format": 2, "compressor": {"id": "zlib"}, "fill_value": 0, "filters": None}
    (path / ".zarray").write_text(json.dumps(layout | rest))
    padded = np.pad(array, [(0, -n % c) for n, c in zip(array.shape, chunks, strict=True)])
    for at in np.ndindex(*np.floor_divide(padded.shape, chunks)):
        chunk = padded[tuple(slice(i * c, i * c + c) for i, c in zip(at, chunks, strict=True))]
        (path / ".".join(map(str, at))).write_bytes(zlib.compress(chunk.tobytes(), 1))


ROWS = counting((4000, 30))  # A row takes 128 bytes of a buffer.


def buffer_for(rows):
    return 2 * 128 * rows


def numbers(batches):
    return [(batch[:, 0] // 30).tolist() for batch in batches]


def flat(lists):
    return list(itertools.chain(*lists))


def fetchers():
    return [thread for thread in threading.enumerate() if thread.name == "tensorslice-fetch"]


@pytest.fixture
def served(serve, tmp_path):
    """Has ROWS in chunks of 50 rows, and decodes a chunk whenever it is read."""
    save_zarr(tmp_path / "rows.zarr", ROWS, (50, 30))
    np.save(tmp_path / "flat.npy", ROWS)
    return serve("--cache-size=0")


CUTS = [np.s_[...], np.s_[17:], np.s_[13:3900:3, 5:], np.s_[::-7], np.s_[::120], np.s_[:0]]


def test_every_row_comes_once_with_its_label(served, tmp_path):
    chance = np.random.default_rng(0)
    save_zarr(tmp_path / "labels.zarr", labels := np.arange(4000), (1500,))
    save_zarr(tmp_path / "parts/0.zarr", ROWS[:1234], (100, 7))
    np.save(tmp_path / "parts/1.npy", ROWS[1234:])
    picks, starts = chance.integers(4000, size=300), np.arange(0, 3990, 9)
    for client in (served.client, served.local):
        for t in (client["rows"], client["flat"], client.concat("parts/*")):
            cases = [(t.lazy[cut], ROWS[cut]) for cut in CUTS]
            cases += [
                (t.lazy[picks], ROWS[picks]),
                (t.T.astype("float64"), ROWS.T.astype("f8")),
                (t.lazy[9:].pad(3, mode="reflect"), np.pad(ROWS[9:], 3, mode="reflect")),
                (t.lazy[9:].pad(2), np.pad(ROWS[9:], 2)),
                (t.reshape(-1, 48), ROWS.reshape(-1, 48)),
                (t.windows(starts, 4), np.stack([ROWS[i : i + 4] for i in starts])),
                (t.max(axis=1), ROWS.max(axis=1)),
            ]
            for view, expected in cases:
                size, rows = int(chance.integers(20, 200)), int(chance.integers(1, 3000))
                source = view, client["labels"].lazy[: len(view)]
                batches = list(Shuffled(source, size, buffer_bytes=buffer_for(rows)))
                assert [len(x) for x, _ in batches[:-1]] == [size] * (len(batches) - 1)
                assert all(np.array_equal(x, expected[y.numpy()]) for x, y in batches)
                assert sorted(flat(y.tolist() for _, y in batches)) == list(labels[: len(expected)])


def test_a_chunk_is_decoded_about_once(served):
    t = served.local["rows"]
    views = [t, t.lazy[17:], t.lazy[13::3], t.lazy[::-7].astype("int64"), t.T.lazy[..., 21:].T]
    views += [t.lazy[31:].lazy[::-1].lazy[9::2, ...], t.pad(25, mode="edge").lazy[:, 25:-25]]
    views += [t.lazy[25:].reshape(-1, 5, 6), (served.local["flat"].lazy[7:, 0], t.lazy[7:])]
    for view in views:
        before, rows = served.metric("chunks_decoded_total"), len(Shuffled(view, 1))
        list(Shuffled(view, 10, buffer_bytes=buffer_for(rows // 4)))
        # A chunk at the edge of a fill is decoded for both sides.
        assert 80 <= served.metric("chunks_decoded_total") - before <= 90


def test_batches_mix_many_chunks_from_all_over(served):
    batches = Shuffled(served.local["rows"], 100, buffer_bytes=buffer_for(1000))
    epochs = []
    for epoch in range(20):
        batches.set_epoch(epoch)
        epochs.append(numbers(batches))
    order = np.reshape(epochs, (20, 4000))
    assert min(len({row // 50 for row in batch}) for batch in flat(epochs)) >= 17  # Of 20.
    assert np.mean(np.abs(np.diff(order)) == 1) < 0.004  # Chance gives 2 in 1,000.
    assert abs(np.corrcoef(order.mean(axis=0), np.arange(4000))[0, 1]) < 0.5
    places = order.argsort(axis=1)
    assert abs(np.mean([np.corrcoef(each, np.arange(4000))[0, 1] for each in places])) < 0.08
    assert len({frozenset(row // 50 for row in flat(each[:10])) for each in epochs}) == 20


def test_a_flat_array_is_mixed_by_the_row(served):
    order = np.array(flat(numbers(Shuffled(served["flat"], 100, buffer_bytes=buffer_for(500)))))
    assert np.histogram(order[:500], 10, (0, 4000))[0].min() > 25


def test_the_seed_and_the_epoch_give_the_order(served):
    def order(epoch, seed):
        batches = Shuffled(served["rows"], 64, seed=seed, buffer_bytes=buffer_for(700))
        batches.set_epoch(epoch)
        return tuple(flat(numbers(copy.deepcopy(batches))))

    assert order(3, 1) == order(3, 1)
    assert len({order(epoch, seed) for epoch in (0, 1) for seed in (0, 1)}) == 4


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equal_numbers_of_batches(served, drop_last):
    t = served.local["rows"]
    for rows, size, ranks in [(4000, 64, 3), (257, 64, 4), (129, 2, 2), (5, 8, 5), (300, 1, 3)]:
        options = {"world_size": ranks, "drop_last": drop_last}
        view, starts = t.lazy[:rows], np.arange(rows)
        for make in (
            lambda **o: Shuffled(view, size, buffer_bytes=buffer_for(400), **o),  # noqa: B023
            lambda **o: Windows(view.reshape(-1), starts * 30, 2).batches(size, shuffle=True, **o),  # noqa: B023
        ):
            shares = [numbers(make(rank=rank, **options)) for rank in range(ranks)]
            assert {len(share) for share in shares} == {len(make(rank=0, **options))}
            seen, sizes = flat(flat(shares)), set(map(len, flat(shares)))
            assert len(set(seen)) == len(seen) == rows - drop_last * (rows % (size * ranks))
            assert sizes <= ({size} if drop_last else set(range(1, size + 1)))


def test_persistent_workers_divide_each_epoch(served):
    batches = Shuffled(served.local["rows"], 64, buffer_bytes=buffer_for(900))
    loader = DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)
    epochs = []
    for epoch in range(2):
        batches.set_epoch(epoch)
        epochs.append(numbers(loader))
        assert sorted(epochs[-1]) == sorted(numbers(batches))
        assert len(epochs[-1]) == len(loader)
    assert epochs[0] != epochs[1]


def train(batches, rank, folder):
    """The dataset is older than the process group. The last rank spawns its worker."""
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/group", rank=rank, world_size=2
    )
    start = ["fork", "spawn"][rank]
    loader = DataLoader(
        batches, None, num_workers=1, multiprocessing_context=start, persistent_workers=True
    )
    epochs = [[], []]
    for epoch, seen in enumerate(epochs):
        batches.set_epoch(epoch)
        for batch in loader:
            torch.distributed.all_reduce(torch.ones(1))
            seen += numbers([batch])
    (folder / f"{rank}.json").write_text(json.dumps(epochs))


def test_real_ranks_stay_in_step(served, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    batches = Shuffled(served.local["rows"].lazy[:3841], 64, buffer_bytes=buffer_for(600))
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=train, args=(copy.deepcopy(batches), rank, tmp_path)) for rank in (0, 1)
    ]
    try:
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(120)
            assert rank.exitcode == 0
    finally:
        for rank in ranks:
            rank.kill()
    shares = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    for first, second in zip(*shares, strict=True):
        assert sorted(flat(first + second)) == list(range(3841))
    assert all(set(flat(earlier)) != set(flat(later)) for earlier, later in shares)


def test_memory_stays_within_the_buffer(serve, tmp_path):
    """Also where a chunk is larger than that."""
    save_zarr(tmp_path / "wide.zarr", np.zeros((4096, 8192), "u1"), (4096, 1024))
    batches = Shuffled(serve()["wide"], 8, buffer_bytes=16 << 20)
    tracemalloc.start()
    try:
        assert sum(map(len, batches)) == 4096
        assert tracemalloc.get_traced_memory()[1] < 21 << 20  # Messages come on top.
    finally:
        tracemalloc.stop()


def test_rows_may_be_larger_than_the_buffer(served):
    batches = numbers(Shuffled(served["rows"].lazy[:50], 4, buffer_bytes=1))
    assert flat(batches) != sorted(flat(batches)) == list(range(50))


def test_an_iteration_that_is_left_ends_its_fetch(served):
    for _ in Shuffled(served["rows"], 10, buffer_bytes=buffer_for(500)):
        break
    eventually(lambda: not fetchers())
    served.assert_at_rest()


def test_a_fork_waits_for_the_fetch_and_both_sides_go_on(served):
    t = served.local["rows"]
    batches = Views([t.lazy[i::80] for i in range(40)]).batches(10)
    expected, left = list(batches), iter(batches)
    next(left)
    child = os.fork()
    is_right = False
    try:
        is_right = not fetchers() and torch.equal(torch.cat(list(left)), torch.cat(expected[1:]))
    finally:
        if not child:
            os._exit(not is_right)
    assert is_right and os.waitpid(child, 0)[1] == 0


def test_an_error_is_raised_after_the_batches_before_it(served, tmp_path):
    t = served["rows"]
    (tmp_path / "rows.zarr/2.0").write_bytes(b"damaged")
    with pytest.raises(tensorslice.Error, match=r"2\.0"):
        list(Shuffled(t, 10, buffer_bytes=buffer_for(500)))

    class Samples(list):
        def __getitem__(self, position):
            return t.lazy[position // (position - 2)]

    damaged = Views([t.lazy[row] for row in (0, 50, 100)])
    for dataset, error in (damaged, tensorslice.Error), (Views(Samples("abc")), ZeroDivisionError):
        batches = iter(dataset.batches(1))
        assert len([next(batches), next(batches)]) == 2
        with pytest.raises(error):
            next(batches)


def test_bad_arguments_are_named(served):
    t = served["rows"]
    for arguments, options, words in [
        ((t, 0), {}, "batch_size"),
        ((t, 1), {"seed": -1}, "seed"),
        ((t, 1), {"buffer_bytes": 0}, "buffer_bytes"),
        ((t, 1), {"rank": 1}, "together"),
        ((t, 1), {"rank": 2, "world_size": 2}, "world_size"),
        ((t, 1), {"rank": 0, "world_size": 3}, "drop_last"),
        (((t, t.lazy[1:]), 1), {}, "3999"),
        ((ROWS, 1), {}, "ndarray"),
        ((t.lazy[0, 0], 1), {}, "rank 0"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            iter(Shuffled(*arguments, **options))


def test_shuffled_windows_of_a_join_keep_their_values(serve, tmp_path):
    chance = np.random.default_rng(0)
    tokens = chance.integers(-(2**15), 2**15, size=6000, dtype="i2")
    for number, shard in enumerate(np.split(tokens, 20)):
        np.save(tmp_path / f"{number}.npy", shard)
    served, starts = serve(), chance.integers(5900, size=300)
    for t in (served.client.concat("*"), served.local.concat("*")):
        for view, values in [
            (t, tokens),
            (t.astype("int64"), tokens.astype("i8")),
            (t.lazy[9:].astype("uint32"), tokens[9:].astype("u4")),
            (t.astype("uint8").astype("int32"), tokens.astype("u1").astype("i4")),
            (t.astype("int64").lazy[::-1], tokens[::-1].astype("i8")),
        ]:
            batches = Windows(view, starts, 70).batches(32, shuffle=True)
            orders = Views(range(300)).batches(32, shuffle=True)
            for batch, order in zip(batches, orders, strict=True):
                expected = values[starts[order.numpy(), None] + np.arange(70)]
                assert_same(batch, expected)


def test_batches_are_a_loaders_and_are_fetched_ahead(served):
    t = served["flat"]
    views = Views([{"x": t.lazy[i : i + 3], "y": i} for i in range(50)])
    windows = Windows(t, np.arange(50) * 3, 3), Windows(t, np.zeros((50, 2), int), (3000, 30))
    for dataset in (views, *windows):
        for ours, theirs in zip(dataset.batches(8), DataLoader(dataset, 8), strict=True):
            torch.testing.assert_close(ours, theirs)
    for dataset in (views, windows[1]):
        served.assert_at_rest()
        calls, batches = served.metric("calls_total"), iter(dataset.batches(8))
        next(batches)
        eventually(lambda calls=calls: served.metric("calls_total") == calls + 2)
    shuffled = torch.cat([batch["y"] for batch in views.batches(8, shuffle=True)]).tolist()
    assert shuffled != sorted(shuffled) == list(range(50))
