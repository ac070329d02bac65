"""Reads that need much of --memory-limit are served, and do their work about once."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import programs
import pytest
import zarr
from served import Served, assert_same, counting

import tensorslice

SQUARE = counting((4096, 4096))
ROWS = np.broadcast_to(
    counting((6000, 1)), (6000, 2048)
)  # Three times the cache of a 64 MiB limit.
BLOCKS = ROWS.nbytes // (256 << 10) + 1
SHUFFLED = np.random.default_rng(0).permutation(len(ROWS))

pytestmark = pytest.mark.skipif(programs.SANITIZED, reason="millions of pieces take minutes there")

both_transports = pytest.mark.parametrize("transport", ["client", "local"])


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("little")
    zarr.create_array(folder / "square", data=SQUARE, chunks=(512, 512))
    np.savez_compressed(folder / "p.npz", rows=ROWS)
    with ExitStack() as stack:
        yield {limit: Served(stack, folder, [f"--memory-limit={limit}MiB"]) for limit in (64, 256)}


@both_transports
@pytest.mark.parametrize(
    ("limit", "chain"),
    [
        (256, "[:2000].reshape(-1, 4000).T"),
        (64, "[:2000].reshape(-1, 4000).T"),
        (64, "[:1750].reshape(-1, 7).T"),
        (64, "[:2000].reshape(-1, 125, 32).transpose(2, 0, 1)"),
        (64, "[:400, :4000].reshape(-1, 512).T"),
    ],
)
def test_a_lone_reshape_across_rows_is_served(servers, transport, limit, chain):
    served = servers[limit]
    served.assert_at_rest()
    refusals = served.metric("overloaded_total")
    assert_same(getattr(served, transport).read("square", chain), eval("SQUARE" + chain))
    assert served.metric("overloaded_total") == refusals


def test_a_lone_call_that_outgrows_the_limit_is_not_told_of_other_calls(servers):
    """The lists grow in steps smaller than what the member's bookmarks hold of the cache."""
    served = servers[64]
    with tensorslice.connect(served.server.local_address, retry_window=0) as client:
        tensor = client["p/rows"]
        with pytest.raises(tensorslice.Error) as caught:
            for count in itertools.count(600_000, 50_000):
                served.assert_at_rest()
                rows = np.arange(count) % 3
                assert_same(tensor[rows, rows], ROWS[rows, rows])
    assert caught.value.reason == "LIMIT_EXCEEDED" and count > 600_000


def test_callers_of_one_large_chunk_never_wait_for_each_other(serve, tmp_path):
    data = np.broadcast_to(counting(5120), (5120, 5120))
    zarr.create_array(tmp_path / "a", data=data, chunks=data.shape)
    served = serve("--memory-limit=512MiB")
    points = tuple(np.random.default_rng(0).integers(0, 5120, (2, 1_500_000)))
    with ExitStack() as stack, ThreadPoolExecutor(4) as callers:
        addresses = [served.server.address, served.server.local_address] * 2
        clients = [stack.enter_context(tensorslice.connect(a, retry_window=120)) for a in addresses]
        calls = [callers.submit(client.read, "a", points) for client in clients]
        idle_samples = 0
        while not all(call.done() for call in calls):
            held = served.held()
            all_wait = "tasks" not in held and held.get("queued_calls", -1) == held.get(
                "live_calls"
            )
            idle_samples = idle_samples + 1 if all_wait else 0
            assert idle_samples < 40, held  # The gauges are not read at one instant.
            time.sleep(0.05)
    for call in calls:
        assert_same(call.result(), data[points])


@both_transports
@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (lambda t: t.lazy[SHUFFLED], lambda x: x[SHUFFLED]),
        (lambda t: t.lazy[SHUFFLED].pad(1), lambda x: np.pad(x[SHUFFLED], 1)),
        (lambda t: t.pad(1).lazy[SHUFFLED], lambda x: np.pad(x, 1)[SHUFFLED]),
        (lambda t: t.windows(SHUFFLED // 2, 1), lambda x: x[SHUFFLED // 2, None]),
        (lambda t: t.lazy[::-1], lambda x: x[::-1]),
        (lambda t: t.T, lambda x: x.T),
    ],
    ids=["rows", "rows-padded", "padded-rows", "windows", "reversed", "transposed"],
)
def test_a_compressed_member_is_inflated_about_once_in_any_order(servers, transport, cut, expected):
    served = servers[64]
    before = served.metric("chunks_decoded_total")
    assert_same(cut(getattr(served, transport)["p/rows"]).read(), expected(ROWS))
    assert 0 < served.metric("chunks_decoded_total") - before < 1.5 * BLOCKS


@pytest.mark.parametrize("name", ["square", "p/rows"])
def test_summaries_of_more_than_the_limit(servers, name):
    served, values = servers[64], SQUARE if name == "square" else ROWS
    for axis in 0, 1, None:
        np.testing.assert_allclose(served[name].var(axis).read(), values.var(axis), 1e-9)
    assert_same(served[name].coarsen(2, "max").read(), values[1::2, 1::2])
    served.assert_at_rest()
