"""A remote tensor among NumPy, dask, pickle, threads, tasks and processes."""

import asyncio
import copy
import gc
import os
import pickle
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
from harness import CUBE, LARGE, about_the_client_alone, assert_same, output_of, start_python
from peers import Relay

import tensorslice
from tensorslice import Range


def test_it_describes_itself_without_a_call(server, cube):
    with tensorslice.connect(server.address) as client:
        remote = client["cube"]
    for attribute in "shape", "dtype", "ndim", "size", "itemsize", "nbytes":
        assert getattr(remote, attribute) == getattr(CUBE, attribute)
    assert len(remote) == 4 and np.shape(remote) == (4, 5, 6)
    assert (remote.name, remote.version) == (cube.name, cube.version)
    assert "name='cube'" in repr(remote)
    with pytest.raises(ValueError, match="closed"):
        remote[0]


def test_numpy_takes_it(cube):
    assert_same(np.asarray(cube), CUBE)
    assert_same(np.array(cube, np.float64), CUBE.astype(np.float64))
    assert_same(np.sum(cube), CUBE.sum())
    assert_same(CUBE + cube, 2 * CUBE)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(cube, copy=False)
    with pytest.raises(TypeError):
        cube[0] = 1


def test_dlpack_takes_it(cube):
    assert_same(np.from_dlpack(cube), CUBE)


def test_iterating(blocking, large, name):
    assert_same(np.stack(list(large)), LARGE)
    assert [row.shape for row in blocking.upload(name + "/empty", np.empty((2, 0)))] == [(0,)] * 2
    scalar = blocking.upload(name + "/scalar", 2.5)
    assert_same(scalar[()], np.float64(2.5))
    for operation in len, iter:
        with pytest.raises(TypeError):
            operation(scalar)


@about_the_client_alone
def test_dask_takes_it(large, blocking):
    lazy = dask.array.from_array(large, chunks=(400, 300))
    assert_same(lazy[5:, ::-3].max(axis=0).compute(), LARGE[5:, ::-3].max(axis=0))
    assert_same(lazy[[1400, 3, 7], 10].compute(), LARGE[[1400, 3, 7], 10])
    assert dask.array.from_array(large).name == dask.array.from_array(blocking["large"]).name


def test_pickling(blocking, cube):
    for twin in pickle.loads(pickle.dumps(cube)), copy.deepcopy(cube):
        assert (twin.name, twin.version) == (cube.name, cube.version)
        assert_same(twin[1], CUBE[1])
    with pickle.loads(pickle.dumps(blocking)) as client:
        assert_same(client.read("cube"), CUBE)
    assert_same(cube[1], CUBE[1])


def test_unpickled_tensors_share_a_connection(blocking, large, cube):
    pickled = pickle.dumps(cube)
    pickle.loads(pickled)[0]
    before = len(os.listdir("/proc/self/fd"))
    twins = [pickle.loads(pickled) for _ in range(50)]
    assert [twin[0, 0, 1] for twin in twins] == [1] * 50
    assert len(os.listdir("/proc/self/fd")) < before + 10


def test_errors_cross_processes(blocking):
    for name in "missing", "../invalid":
        with pytest.raises(tensorslice.Error) as caught:
            blocking.open(name, request_id="mine")
        twin = pickle.loads(pickle.dumps(caught.value))
        assert (type(twin), str(twin), vars(twin)) == (
            caught.type,
            str(caught.value),
            vars(caught.value),
        )
        assert twin.request_id == "mine"
    assert str(pickle.loads(pickle.dumps(tensorslice.UnavailableError("text")))) == "text"


def test_threads_share_a_client(large):
    windows = [np.s_[row : row + 1 + row % 7 * 40] for row in range(100)]
    with ThreadPoolExecutor(8) as pool:
        for window, result in zip(windows, pool.map(large.read, windows), strict=True):
            assert_same(result, LARGE[window])


def test_tasks_share_a_client_and_event_loops_may_change(server, large):
    client = tensorslice.connect_async(server.address)
    windows = [np.s_[row : row + 1 + row % 7 * 40] for row in range(30)]

    async def read_all():
        remote = await client.open("large")
        with pytest.raises(TypeError, match="await"):
            np.asarray(remote)
        return await asyncio.gather(*(remote[window] for window in windows))

    for _ in range(2):
        for window, result in zip(windows, asyncio.run(read_all()), strict=True):
            assert_same(result, LARGE[window])


def test_closing_ends_calls_on_other_threads(server):
    client = tensorslice.connect(server.address)
    chunks = client.stream([Range(0, 2**50)])
    next(chunks)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(lambda: sum(1 for _ in chunks))
        client.close()
        assert isinstance(reading.exception(60), tensorslice.ClosedError)
    client.close()


def test_closing_ends_a_read_that_waits(stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    client = tensorslice.connect(f"127.0.0.1:{listener.getsockname()[1]}")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(client.read, "x")
        stack.enter_context(listener.accept()[0])
        client.close()
        assert isinstance(reading.exception(60), tensorslice.ClosedError)


@pytest.mark.parametrize("closing", [False, True], ids=["cancelled", "closed"])
@pytest.mark.parametrize("sent", [[], [(LARGE, 0)]], ids=["stream", "exchange"])
def test_a_task_can_be_ended(server, closing, sent):
    async def read(client, started):
        async for _ in client.stream([*sent, Range(0, 2**50)]):
            started.set()

    async def main():
        async with tensorslice.connect_async(server.address) as client:
            started = asyncio.Event()
            task = asyncio.create_task(read(client, started))
            await started.wait()
            await client.close() if closing else task.cancel()
            with pytest.raises(tensorslice.ClosedError if closing else asyncio.CancelledError):
                await asyncio.wait_for(task, 60)

    asyncio.run(main())


def test_dropping_a_client_ends_its_connection(server, cube):
    with Relay(server.address, []) as relay:
        assert tensorslice.connect(relay.address)["cube"][0, 0, 1] == 1
        assert relay.disconnected.wait(60)
    with Relay(server.address, []) as relay:  # A stream that was left holds on to nothing.
        next(tensorslice.connect(relay.address).stream([Range(0, 2**50)]))
        gc.collect()
        assert relay.disconnected.wait(60)


@about_the_client_alone
def test_forked_and_spawned_workers(server, large):
    script = """
        import multiprocessing, operator, sys, tensorslice
        remote = tensorslice.connect(sys.argv[1], timeout=60, retry_window=0)["large"]
        windows = [slice(0, 1), slice(0, 1000)] * 2

        def inherited(window):
            return remote[window]

        expected = [remote[window].tobytes() for window in windows]
        for _ in range(2):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                print([each.tobytes() for each in pool.map(inherited, windows)] == expected)
            print(remote[windows[1]].tobytes() == expected[1])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(operator.getitem, (remote, windows[1])).tobytes() == expected[1])
    """
    assert output_of(start_python(script, server.address)).split() == ["True"] * 5


@about_the_client_alone
def test_ctrl_c_ends_a_call_and_not_the_client(server, cube):
    script = """
        import signal, socket, sys, numpy, tensorslice
        signal.alarm(100)
        client = tensorslice.connect(sys.argv[1])
        endless = numpy.broadcast_to(numpy.int8(0), 2**40)
        listener = socket.create_server(("127.0.0.1", 0))
        silent = tensorslice.connect(f"127.0.0.1:{listener.getsockname()[1]}")
        for call in (
            lambda: sum(1 for _ in client.stream([tensorslice.Range(0, 2**50)])),
            lambda: silent.open("cube"),
            lambda: silent.read("cube"),
            lambda: silent.upload("endless", endless),
        ):
            try:
                print("calling", flush=True)
                call()
            except KeyboardInterrupt:
                pass
        silent.close()
        print(client["cube"][0, 0, 1])
    """
    with start_python(script, server.address) as process:
        for _ in range(4):
            assert process.stdout.readline() == "calling\n"
            time.sleep(0.1)  # Any moment must do, but one inside the call tests most.
            process.send_signal(signal.SIGINT)
        assert output_of(process) == "1"
