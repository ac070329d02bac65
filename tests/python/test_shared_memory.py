"""Results that a local server writes into the client's pool behave as any other arrays do."""

import asyncio
import gc
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import programs
import pytest
from harness import LARGE, about_the_client_alone, assert_same, output_of, start_python
from slow_disk import SlowDisk

import tensorslice

MIB = 1 << 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("shared")
    np.save(path / "large.npy", LARGE)
    return path


@pytest.fixture(scope="module")
def address(folder):
    with programs.Server("--data", folder, local=True) as running:
        yield running.local_address


def is_shared(array):
    start = array.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(text, 16) for text in line.split()[0].split("-"))
        if low <= start < high:
            return "memfd:tensorslice" in line and line.split()[1] == "rw-s"
    return False


def test_a_range_is_used_again_only_when_its_last_view_has_died(connect, address):
    tensor = connect(address).open("large")
    first = tensor[...]
    assert is_shared(first) and first.flags.writeable and first.flags.aligned
    assert_same(pickle.loads(pickle.dumps(first)), LARGE)
    start, view = first.ctypes.data, memoryview(first.T[3:].view(np.int32))
    del first
    assert tensor[::-1].ctypes.data != start
    assert view.tobytes() == LARGE.T[3:].tobytes()
    del view
    gc.collect()
    assert tensor[::-1].ctypes.data == start


def test_results_that_are_held_never_change(address):
    """Threads take, scribble on and drop results of many sizes in a pool that is often full."""

    def churn(seed):
        chance, held = random.Random(seed), []
        for _ in range(120):
            rows = slice(start := chance.randrange(1000), start + chance.randrange(1, 500))
            held.append((client.read(chance.choice([tensor, "large"]), rows), rows))
            held[-1][0][0] = 7
            while len(held) > chance.randrange(6):
                result, rows = held.pop(chance.randrange(len(held)))
                assert (result[0] == 7).all() and np.array_equal(result[1:], LARGE[rows][1:])

    with tensorslice.connect(address, shared_memory=8 * MIB) as client:
        tensor = client["large"]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(churn, range(4)))
        assert is_shared(tensor[...])  # The pool is in one piece again.


def test_a_result_larger_than_the_pool_is_streamed(connect, address):
    tensor = connect(address, shared_memory=MIB).open("large")
    assert is_shared(tensor[:200]) and not is_shared(tensor[...])
    assert_same(tensor[...], LARGE)


def test_out_is_written_directly_or_by_a_copy(connect, address):
    client = connect(address, shared_memory=13 * MIB)
    tensor, own = client.open("large"), client.empty((2, *LARGE.shape), LARGE.dtype)
    assert is_shared(own)
    own[:] = 0
    assert tensor.read(out=(second := own[1])) is second  # The pool has no room for a copy.
    assert not own[0].any() and np.array_equal(own[1], LARGE)
    with pytest.raises(ValueError, match="out is"):
        tensor.read(np.s_[1:], out=own[0])
    assert not own[0].any()
    for out in np.empty_like(LARGE[:90]), own[0, :180:2], np.empty((90, 1000), ">u4"):
        assert tensor.read(np.s_[:90], out=out) is out and np.array_equal(out, LARGE[:90])


def test_a_batch_of_mixed_widths_is_aligned(connect, address):
    odd = tensorslice.Range(0, 3, dtype=np.uint8)
    results = connect(address).run([("large", ...), odd, ("large", 0)])
    assert all(result.flags.aligned for result in results)
    assert_same(results[2], LARGE[0])


def test_results_outlive_their_client(address):
    with tensorslice.connect(address) as client:
        closed = client.read("large")
    dropped = tensorslice.connect(address).read("large")
    gc.collect()
    for result in closed, dropped:
        assert_same(result, LARGE)
        assert not is_shared(result)


@pytest.mark.parametrize("ending", ["timeout", "cancellation"])
def test_memory_is_not_written_after_a_call_was_given_up(folder, start_server, tmp_path, ending):
    disk = SlowDisk(tmp_path)
    server = start_server("--data", folder, "--read-mode=pread", local=True, env=disk.env)

    async def main():
        client = tensorslice.connect_async(server.local_address)
        out = client.empty(LARGE[2:].shape, LARGE.dtype)
        with disk.holding_up("reads"):
            timeout = 0.5 if ending == "timeout" else None
            task = asyncio.create_task(client.read("large", np.s_[2:], out=out, timeout=timeout))
            await asyncio.to_thread(disk.await_waiter)
            if ending == "cancellation":
                task.cancel()
            with pytest.raises((tensorslice.DeadlineError, asyncio.CancelledError)):
                await task
            fresh = client.empty(LARGE.shape, LARGE.dtype)
        assert_same(await client.read("large"), LARGE)
        assert server.stop() == 0
        assert not out.any() and not fresh.any()

    asyncio.run(main())


def test_each_side_of_a_fork_keeps_its_own_results(address):
    script = """
        import os, sys, numpy as np, tensorslice
        tensor = tensorslice.connect(sys.argv[1])["large"]
        kept, dropped = tensor[...], tensor[...]
        expected = kept.copy()
        ready, go = os.pipe()
        if (child := os.fork()) == 0:
            os.read(ready, 1)
            same = (kept == expected).all() and (dropped == expected).all()
            kept[:] = 2
            os._exit(0 if same and (tensor[::-1] == expected[::-1]).all() else 1)
        kept[:] = 1
        del dropped
        others = [tensor[::-1], tensor[:, ::-1]]
        os.write(go, b"!")
        print(os.waitpid(child, 0)[1], (kept == 1).all(), (others[0] == expected[::-1]).all())
    """
    assert output_of(start_python(script, address)) == "0 True True"


HELD = """
    import os, sys, numpy as np, tensorslice

    def held_mib():
        # What this process's pools take: their files' pages, and their private copies.
        files = {}
        for entry in os.scandir("/proc/self/fd"):
            if "memfd:tensorslice" in os.path.realpath(entry):
                files[entry.stat().st_ino] = entry.stat().st_blocks * 512
        copies, is_pool = 0, False
        for line in open("/proc/self/smaps"):
            name, value, *_ = line.split()
            is_pool = is_pool if name.endswith(":") else "memfd:tensorslice" in line
            copies += 1024 * int(value) if is_pool and name == "Anonymous:" else 0
        return (sum(files.values()) + copies) >> 20

    client = tensorslice.connect(sys.argv[1])
    tensor = client["large"]
    expected = tensor[:263].copy()  # Just over 1 MiB.
    results = [tensor[:263] for _ in range(40)]
"""
RETIREMENTS = {
    "fork": "os.waitpid(os.fork() or os._exit(0), 0)",
    "given up": "try: client.run([(tensor, ...)], on_manifest=lambda _: 1 / 0)\n"
    "    except ZeroDivisionError: pass",
    "close": "client.close()",
    "drop": "del client, tensor",
    "close and fork": "client.close(); os.waitpid(os.fork() or os._exit(0), 0)",
}


@about_the_client_alone
@pytest.mark.parametrize("retirement", RETIREMENTS)
def test_a_retired_pool_holds_only_its_live_results(address, retirement):
    script = f"""{HELD}
    {RETIREMENTS[retirement]}
    with_all = held_mib()
    kept = results[17]
    del results
    print(with_all, held_mib(), (kept == expected).all())
    del kept
    print(held_mib())
    """
    with_all, with_one, is_intact, with_none = output_of(start_python(script, address)).split()
    assert 40 <= int(with_all) < 50 and is_intact == "True"
    # A server may write a little more of a result that was given up, whose size is 6 MB.
    assert int(with_one) <= (7 if retirement == "given up" else 1)
    assert int(with_none) < int(with_one)


@about_the_client_alone
@pytest.mark.parametrize("before", ["pass", "client.close()"])
def test_results_that_one_side_of_a_fork_drops_stay_whole_on_the_other(address, before):
    script = f"""{HELD}
    {before}
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    child = os.fork()
    del results[bool(child) :: 2]
    os.write(to_child if child else to_parent, b"!")
    os.read(from_child if child else from_parent, 1)
    is_intact = all((result == expected).all() for result in results)
    print(is_intact, os.waitpid(child, 0)[1] if child else os._exit(not is_intact))
    """
    assert output_of(start_python(script, address)) == "True 0"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("into", ["a new array", "out"])
def test_a_fork_in_the_middle_of_a_call_leaves_its_result_whole(address, into):
    def fork(_):
        os.waitpid(os.fork() or os._exit(0), 0)

    def fork_once_written(progress):
        if progress.received:
            fork(None)

    with tensorslice.connect(address) as client:
        tensor = client["large"]
        for hooks in {"on_manifest": fork}, {"on_progress": fork_once_written}:
            out = [client.empty(LARGE.shape, LARGE.dtype)] if into == "out" else None
            assert_same(client.run([(tensor, ...)], out=out, **hooks)[0], LARGE)
