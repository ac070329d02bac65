"""The server on an OpenCL device. It needs a driver: scripts/test installs PoCL."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from programs import BIN, ROOT, Server, run
from stock import (
    DTYPES,
    Client,
    arange,
    assert_same,
    batch,
    collect,
    compute_pb,
    described,
    index,
    inline,
    random_array,
    refusal,
    store_pb,
    stored,
)
from watched import eventually, health_of

# Under the sanitizers: PoCL's compiler replaces the signal stack, and does not free its state.
DRIVER = {
    "ASAN_OPTIONS": "use_sigaltstack=0:verify_asan_link_order=0",
    "LSAN_OPTIONS": f"print_suppressions=0:suppressions={ROOT}/tests/core/opencl/leaks.txt",
}
INDEXES = [np.s_[...,], np.s_[::-1, 1:4], np.s_[2, :, ::3], np.s_[[4, 0, 4], None, -1]]
LARGE = 64 << 20  # Bytes: more than the buffers between a server and its client hold.


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def device_server(data, tmp_path_factory):
    """With an empty cache the driver compiles, which is when it takes over signals.

    Leaving checks that SIGTERM ends it cleanly.
    """
    env = DRIVER | {"POCL_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}
    with Server("--device", "opencl", "--data", data, env=env) as running:
        running.cache = Path(env["POCL_CACHE_DIR"])
        running.compiled_at_start = set(running.cache.rglob("*.so"))
        yield running


@pytest.fixture
def device(device_server):
    client = Client(device_server.address)
    with client.channel:
        yield client


@pytest.fixture
def faulty(watch, tmp_path):
    """A server whose driver obeys files in tmp_path; see tests/core/opencl/faulty_driver.cc."""
    env = {"LD_PRELOAD": str(BIN / "libfaulty_driver.so"), "FAULTY_DRIVER_ORDERS": str(tmp_path)}
    return watch("--device=opencl", "--threads=1", env=DRIVER | env)


@pytest.fixture
def no_driver(tmp_path):
    return {"OCL_ICD_VENDORS": str(tmp_path)}


def device_of(client):
    return client.compute.GetServerInfo(compute_pb.GetServerInfoRequest()).device


def test_the_device_in_use_is_the_first_that_is_listed(device):
    done = run("tensorslice-server", "--list-devices", env=DRIVER)
    assert done.returncode == 0, done.stderr
    listed = dict(line.split(maxsplit=1) for line in done.stdout.splitlines())
    assert list(listed)[:2] == ["cpu", "opencl:0"]
    assert device_of(device) == f"opencl ({listed['opencl:0']})"


def test_the_default_is_the_cpu_and_loads_no_driver(server, client):
    assert device_of(client).startswith("cpu")
    assert "pocl" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_without_a_driver_only_opencl_fails(start_server, no_driver):
    client = Client(start_server(env=no_driver).address)
    assert_same(client.run([], [arange(0, 3, 1, np.int64)])[0], np.arange(3))

    listing = run("tensorslice-server", "--list-devices", env=no_driver)
    assert listing.returncode == 0 and listing.stdout.startswith("cpu")
    assert "opencl:0" not in listing.stdout and "install" in listing.stdout

    done = run("tensorslice-server", "--listen=127.0.0.1:0", "--device=opencl", env=no_driver)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no OpenCL device was found; install" in done.stderr and "pocl-opencl-icd" in done.stderr


def test_a_device_that_is_not_there_is_named():
    done = run("tensorslice-server", "--listen=127.0.0.1:0", "--device=opencl:99", env=DRIVER)
    assert done.returncode == 1 and "there is no opencl:99" in done.stderr


@pytest.mark.parametrize("name", ["gpu", "opencl:", "opencl:-1", "opencl:0x", "opencl0", "cpu:0"])
def test_a_malformed_name_is_refused(name):
    done = run("tensorslice-server", "--listen=127.0.0.1:0", "--device", name)
    assert done.returncode == 2 and f"'{name}' is not cpu, opencl or opencl:N" in done.stderr


def test_slices_of_every_type_are_numpys(device):
    for dtype in DTYPES:
        array = random_array(np.random.default_rng(0), dtype, (5, 7, 11))
        results = device.run([inline(array)], [index(terms) for terms in INDEXES])
        for result, terms in zip(results, INDEXES, strict=True):
            assert_same(result, array[terms])


def test_summaries_run_on_the_cpu(device, data):
    array = random_array(np.random.default_rng(2), np.int16, (50, 300, 400))
    np.save(data / "stack.npy", array)
    chains = [".sum(axis=1).T", "[:2, :5].max()", "[3]"]
    results = device.stream([stored("stack")], [index(chain) for chain in chains])
    for result, chain in zip(results, chains, strict=True):
        assert_same(result, np.asarray(eval("array" + chain)))


def test_big_endian_and_fortran_files(device, data):
    array = random_array(np.random.default_rng(1), np.complex64, (50, 70, 110))
    np.save(data / "turned.npy", np.asfortranarray(array.byteswap().view(">c8")))
    results = device.stream([stored("turned")], [index(terms) for terms in INDEXES])
    for result, terms in zip(results, INDEXES, strict=True):
        assert_same(result, array[terms])


def test_a_spooled_input(device):
    array = random_array(np.random.default_rng(2), np.int16, (4000, 3001))
    source = described(array.dtype, array.shape)
    [result] = device.exchange([source], [index("::-1, 1::7")], array.tobytes())
    assert_same(result, array[::-1, 1::7])


def test_ranges_are_numpys_and_nothing_is_compiled_once_it_is_ready(device_server, device):
    for dtype, delta in [("i4", 3), ("f2", 0.7), ("f4", 0.01), ("f8", 0.01)]:
        [result] = device.stream([], [arange(1, 9000, delta, dtype)])
        assert_same(result, np.arange(1, 9000, delta, dtype))
    assert_same(device.run([inline(np.arange(9))], [index("::-1")])[0], np.arange(9)[::-1])
    assert set(device_server.cache.rglob("*.so")) == device_server.compiled_at_start


def test_concurrent_calls_on_one_tensor(device, data):
    array = random_array(np.random.default_rng(3), np.uint8, (3000, 4000))
    np.save(data / "shared.npy", array)

    def check(step):
        terms = np.s_[::-1, step::step]  # The larger steps read more for a chunk than a buffer has.
        assert_same(device.stream([stored("shared")], [index(terms)])[0], array[terms])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(1, 17)))


def test_a_truncated_file_fails_its_call_only(device_server, device, data):
    np.save(data / "shrinking.npy", np.ones(LARGE, np.uint8))
    replies = device.open_stream([stored("shrinking")], [index("::-1")])
    received = [next(replies)]
    device_server.process.send_signal(signal.SIGXFSZ)  # As an upload past `ulimit -f` would.
    os.truncate(data / "shrinking.npy", 4096)
    with pytest.raises(grpc.RpcError) as failure:
        for reply in replies:
            received.append(reply)
    assert failure.value.code() == grpc.StatusCode.ABORTED
    assert not any(b"\0" in reply.chunk.data for reply in received)
    assert_same(device.run([inline(np.arange(3))], [index("1:")])[0], np.arange(1, 3))


def test_a_device_error_fails_its_call_only(faulty, tmp_path):
    client = faulty.client()
    call = [inline(np.arange(3))], [index("1:")]
    (tmp_path / "fail").touch()
    found = refusal(client.stream, *call)
    assert (found.code, found.reason) == ("INTERNAL", "DEVICE_ERROR")
    assert "CL_OUT_OF_RESOURCES" in found.text
    (tmp_path / "fail").unlink()
    assert_same(client.stream(*call)[0], np.arange(1, 3))


def test_a_range_that_needs_doubles_runs_on_the_cpu_and_is_counted(faulty):
    client = faulty.client()
    for dtype, count in [("f4", 0), ("f8", 1)]:
        assert_same(client.run([], [arange(0, 9, 0.1, dtype)])[0], np.arange(0, 9, 0.1, dtype))
        assert faulty.metric("tensorslice_device_fallbacks_total") == count


def test_waiting_for_the_device_holds_up_nothing_else(faulty, tmp_path):
    client = faulty.client()
    (tmp_path / "stall").touch()
    try:
        # More calls than there are threads of any kind.
        waiting = [client.open_stream([], [arange(0, 1000, 1, np.int64)]) for _ in range(20)]
        eventually((tmp_path / "stalled").exists)
        eventually(lambda: faulty.metric("tensorslice_live_calls") == len(waiting))

        assert health_of(client.channel, timeout=60) == "SERVING"
        assert not client.store.ListTensors(store_pb.ListTensorsRequest(), timeout=60).tensors
        # A request of this size is parsed on the one compute thread.
        large = batch([described("f4", [9])], [index("1:")] * 2000)
        reply = client.compute.Validate(compute_pb.ValidateRequest(batch=large), timeout=60)
        assert len(reply.manifest.results) == 2000
    finally:
        (tmp_path / "stall").unlink()
    for replies in waiting:
        assert_same(collect(replies)[0], np.arange(1000))


def test_the_driver_keeps_no_signal_handlers(device_server):
    status = Path(f"/proc/{device_server.process.pid}/status").read_text()
    caught = int(status.partition("SigCgt:")[2].split()[0], 16)
    assert not [s for s in (signal.SIGTERM, signal.SIGXFSZ, signal.SIGHUP) if caught >> (s - 1) & 1]


def test_sigterm_ends_a_server_whose_device_is_busy(start_server):
    server = start_server("--device", "opencl:0", "--shutdown-grace", 0.2, env=DRIVER)
    replies = Client(server.address).open_stream([], [arange(0, 1 << 50, 1, np.int64)])
    next(replies)
    server.process.terminate()
    with pytest.raises(grpc.RpcError):
        for _ in replies:
            pass
    assert server.process.wait(60) == 0
