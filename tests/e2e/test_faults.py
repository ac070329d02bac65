"""Clients that cancel, stall, freeze and die, and a server that is killed or told to stop."""

import os
import random
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import command
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from stock import (
    arange,
    assert_same,
    batch,
    compute_pb,
    described,
    index,
    inline,
    refusal,
    spec,
    store_pb,
    stored,
)
from watched import ENDLESS, FIXED_WINDOW, LONG, MIB, code_of, eventually, health_of


def upload_messages(name, size, data, **header):
    yield store_pb.UploadRequest(header={"name": name, "spec": spec("u1", [size]), **header})
    for at in range(0, len(data), MIB):
        yield store_pb.UploadRequest(data=data[at : at + MIB])


def then_stall(messages, released):
    yield from messages
    released.wait(120)


@contextmanager
def endless_download(server):
    """The command, in the middle of a stream."""
    sent = server.metric("tensorslice_sent_bytes_total")
    with command.start(server, "range", 0, 2**55, "-o", "/dev/null") as process:
        try:
            eventually(lambda: server.metric("tensorslice_sent_bytes_total") > sent + 32 * MIB)
            yield process
        finally:
            process.kill()


def every_kind_of_call(client):
    """Functions that each start a call, given its options: streaming ones, and others."""
    compute, store = client.compute, client.store
    small = batch([stored("a")], [index("5:9")])
    large = batch([stored("a")], [index("::-1")])
    sent = batch([inline(np.zeros(100_000, "u1"))], [index("::2")])
    spooled = batch([described("u1", [17 * MIB])], [index("::2")])
    data = bytes(2 * MIB)

    def exchange(first, count):
        yield compute_pb.ExchangeRequest(batch=first)
        yield from [compute_pb.ExchangeRequest(data=data[:MIB])] * count

    in_memory = batch([described("u1", [2 * MIB])], [index("::-1")])
    return [
        lambda **o: compute.Stream(compute_pb.StreamRequest(batch=large), **o),
        lambda **o: client.open_stream([], ENDLESS, **o),
        lambda **o: compute.Exchange(exchange(in_memory, 2), **o),
        lambda **o: compute.Exchange(exchange(spooled, 17), **o),
    ], [
        lambda **o: compute.Run.future(compute_pb.RunRequest(batch=small), **o),
        lambda **o: compute.Run.future(compute_pb.RunRequest(batch=large), **o),
        lambda **o: compute.Run.future(compute_pb.RunRequest(batch=sent), **o),
        lambda **o: compute.Validate.future(compute_pb.ValidateRequest(batch=large), **o),
        lambda **o: compute.GetServerInfo.future(compute_pb.GetServerInfoRequest(), **o),
        lambda **o: store.Upload.future(upload_messages("u", 2 * MIB, data, replace=True), **o),
        lambda **o: store.GetTensorInfo.future(store_pb.GetTensorInfoRequest(name="a"), **o),
        lambda **o: store.ListTensors.future(store_pb.ListTensorsRequest(), **o),
        lambda **o: store.DeleteTensor.future(store_pb.DeleteTensorRequest(name="u"), **o),
    ]


def test_cancellations_and_deadlines_at_every_stage_of_every_call(watch, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(3 * MIB, "u1"))
    server = watch("--data", tmp_path, "--writable", "--memory-limit", "64MiB")
    streams, others = every_kind_of_call(server.client())

    def interrupt(seed):
        rng = random.Random(seed)
        start, delay = rng.choice(streams + others), 10 ** rng.uniform(-4, -1.2)
        by_deadline = rng.random() < 0.5
        call = start(timeout=delay if by_deadline else 60)
        canceller = threading.Timer(60 if by_deadline else delay, call.cancel)
        canceller.start()
        if start in streams and rng.random() < 0.5:
            code_of(call)
        code = call.code().name
        canceller.cancel()
        return code

    def cut_short():
        """By the server's count, since the client gives up on some before they are sent."""
        names = ("CANCELLED", "DEADLINE_EXCEEDED")
        return sum(server.metric("tensorslice_calls_total", code=name) for name in names)

    codes = []
    with ThreadPoolExecutor(8) as pool:
        while cut_short() < (10_000 if LONG else 150):
            assert len(codes) < 200_000
            codes += pool.map(interrupt, range(len(codes), len(codes) + 200))
            # Giving up takes a client no time. Unchecked, it can outrun a slow server, whose calls
            # then all end at their first stage.
            eventually(lambda: server.metric("tensorslice_live_calls") < 8)
    print(f"the server saw {cut_short():.0f} cut short, of {Counter(codes)}")
    assert set(codes) <= {"OK", "CANCELLED", "DEADLINE_EXCEEDED", "NOT_FOUND", "RESOURCE_EXHAUSTED"}
    server.assert_recovered()
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/socket"])
def test_a_client_is_killed_or_frozen_in_mid_stream(tmp_path, watch, fate, listen):
    server = watch("--stall-timeout", 1, listen=listen.format(tmp_path))
    for _ in range(10 if LONG else 1):
        with endless_download(server) as process:
            process.send_signal(fate)
            eventually(lambda: server.metric("tensorslice_reserved_memory_bytes") == 0)


def test_a_busy_or_idle_client_keeps_its_unix_socket(tmp_path, watch):
    server = watch("--stall-timeout", 0.5, listen=f"unix:{tmp_path}/socket")
    idle, states = server.client(), []
    assert health_of(idle.channel) == "SERVING"
    idle.channel.subscribe(states.append)
    with endless_download(server):
        time.sleep(2)
        assert server.metric("tensorslice_calls_total") == 0
    assert [state.name for state in states] == ["READY"]


def test_inputs_share_the_spool_limit_and_claim_no_disk_unsent(watch, tmp_path):
    def exchange(mebibytes):
        sources = [described("u1", [mebibytes * MIB])]
        return client.exchange(sources, [index("-1")], bytes(mebibytes * MIB))

    server = watch("--temp-dir", tmp_path, "--spool-limit", "100MiB")
    client, released = server.client(), threading.Event()
    found = refusal(exchange, 101)
    assert found.reason == "LIMIT_EXCEEDED" and "--spool-limit" in found.text

    first = compute_pb.ExchangeRequest(batch=batch([described("u1", [90 * MIB])], [index("0")]))
    silent = client.compute.Exchange(then_stall([first], released))
    eventually(lambda: server.metric("tensorslice_reserved_spool_bytes") == 90 * MIB)
    descriptors = Path(f"/proc/{server.process.pid}/fd").iterdir()
    spools = [each for each in descriptors if os.path.realpath(each).startswith(str(tmp_path))]
    assert [spool.stat().st_blocks for spool in spools] == [0]
    assert refusal(exchange, 20).reason == "OVERLOADED"
    silent.cancel()
    released.set()
    eventually(lambda: server.metric("tensorslice_reserved_spool_bytes") == 0)
    assert exchange(20) == [0]


def test_by_default_the_spool_leaves_half_the_disk(watch, tmp_path):
    limit = watch("--temp-dir", tmp_path).metric("tensorslice_spool_limit_bytes")
    assert limit == pytest.approx(shutil.disk_usage(tmp_path).free / 2, rel=0.2)


def test_a_slow_call_sends_its_headers_ahead(watch):
    client, released = watch().client(), threading.Event()
    messages = then_stall(upload_messages("a", 1, b"a"), released)
    upload = client.store.Upload.future(messages, timeout=60)
    upload.initial_metadata()
    assert not upload.done()
    released.set()
    assert upload.result().tensor.name == "a"


def test_a_client_that_the_server_gave_up_on_resumes(watch):
    server = watch("--stall-timeout", 0.3)
    count = 8 * MIB
    process = command.start(server, "range", 0, count, "-o", "-", text=False)
    eventually(lambda: server.metric("tensorslice_stalled_total") > 0)
    assert command.output_of(command.finish(process)).endswith(np.arange(count).tobytes())


def test_uploads_that_stall_end_early_or_send_too_much(watch, tmp_path):
    server = watch("--data", tmp_path, "--writable", "--stall-timeout", 1)
    client, released = server.client(), threading.Event()
    first = compute_pb.ExchangeRequest(batch=batch([described("u1", [32 * MIB])], [index("0")]))
    stalled = [
        client.store.Upload.future(then_stall([], released)),
        client.store.Upload.future(then_stall(upload_messages("a", 9, b"part"), released)),
        client.store.Upload.future(then_stall(upload_messages("a", 3, b"all"), released)),
        client.compute.Exchange(then_stall([first], released)),
    ]
    for data in (bytes(2 * MIB), bytes(4 * MIB)):
        found = refusal(client.store.Upload, upload_messages("a", 3 * MIB, data))
        assert found.reason == "SIZE_MISMATCH"
    for call in stalled:
        found = refusal(call.result)
        assert (found.code, found.reason) == ("DEADLINE_EXCEEDED", "STALLED")
    released.set()
    server.assert_recovered()
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["lock"]


@pytest.mark.parametrize("change", ["delete", "replace"])
def test_a_tensor_changes_while_it_is_read(watch, change):
    server = watch()
    client = server.client(FIXED_WINDOW)
    data = np.random.default_rng(0).bytes(24 * MIB)
    client.store.Upload(upload_messages("a", len(data), data))
    replies = client.open_stream([stored("a")], [index("...")])
    received = next(replies).chunk.data
    other = server.client()
    if change == "delete":
        other.store.DeleteTensor(store_pb.DeleteTensorRequest(name="a"))
    else:
        other.store.Upload(upload_messages("a", 3, b"new", replace=True))
    assert received + b"".join(reply.chunk.data for reply in replies) == data


@pytest.mark.parametrize("source", ["stored", "sent"])
def test_the_server_is_killed_in_mid_download_and_restarted(watch, tmp_path, source):
    array = np.random.default_rng(0).integers(0, 2**62, 8 * MIB)
    np.save(tmp_path / "a.npy", array)
    server = watch("--data", tmp_path)
    name = "a" if source == "stored" else f"@{tmp_path}/a.npy"
    process = command.start(server, "slice", name, "::-1", "-o", "-", text=False, bufsize=0)
    received = b""
    for _ in range(3 if LONG else 1):
        for _ in range(32):
            received += process.stdout.read(MIB)
        server.kill()
        server = watch("--data", tmp_path, listen=server.address)
    received += command.output_of(command.finish(process))
    assert received[128:] == array[::-1].tobytes()
    assert server.metric("tensorslice_sent_bytes_total") > 0


def test_the_server_is_killed_in_mid_upload_and_restarted(watch, tmp_path):
    array = np.random.default_rng(0).integers(0, 2**62, 8 * MIB)
    np.save(tmp_path / "sent.npy", array)
    server = watch("--data", tmp_path, "--writable")
    process = command.start(server, "put", "a", tmp_path / "sent.npy")
    while not list(tmp_path.glob(".tensorslice/*.partial")):
        assert process.poll() is None
    server.kill()
    server = watch("--data", tmp_path, "--writable", listen=server.address)
    command.output_of(command.finish(process))
    assert_same(server.client().stream([stored("a")], [index("::999")])[0], array[::999])


def test_sigterm_with_running_queued_and_stalled_calls_and_a_watch(watch):
    flags = ["--memory-limit", "64MiB", "--shutdown-delay", 600, "--shutdown-grace", 0.5]
    server = watch(*flags)
    client, released = server.client(FIXED_WINDOW), threading.Event()
    with endless_download(server) as frozen, endless_download(server):
        frozen.send_signal(signal.SIGSTOP)
        upload = client.store.Upload.future(then_stall(upload_messages("a", 9, b"a"), released))
        eventually(lambda: server.metric("tensorslice_live_calls") == 3)
        health = health_pb2_grpc.HealthStub(client.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING

        server.process.terminate()
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert (server.get("/readyz")[0], server.get("/livez")[0]) == (503, 200)
        newcomer = server.client()
        assert health_of(newcomer.channel) == "NOT_SERVING"
        assert_same(newcomer.run([], [arange(0, 3, 1, "i8")])[0], np.arange(3))

        streams = [client.open_stream([], ENDLESS) for _ in range(40)]
        eventually(lambda: server.metric("tensorslice_queued_calls") > 0)
        assert server.stop() == 0  # The second signal ends the delay. The watchdog would give 1.
    released.set()
    assert "OK" not in {upload.code().name, code_of(health), *map(code_of, streams)}


def test_sigterm_ends_the_delay_by_itself_and_waits_for_no_idle_client(watch):
    server = watch("--shutdown-delay", 0.3, "--shutdown-grace", 600)
    client = server.client()
    watching = health_pb2_grpc.HealthStub(client.channel).Watch(health_pb2.HealthCheckRequest())
    next(watching)
    start = time.monotonic()
    assert server.stop() == 0
    assert time.monotonic() - start >= 0.3
