"""More than the server can take: it stays within its limits, says so quickly, and recovers."""

import json
import resource
import time
from contextlib import ExitStack

import command
import grpc
import numpy as np
import pytest
from programs import SANITIZED
from stock import arange, assert_same, batch, compute_pb, index, inline, refusal, stored
from watched import (
    ENDLESS,
    FIXED_WINDOW,
    LONG,
    MIB,
    code_of,
    connect_socket,
    eventually,
    health_of,
)

HUNDRED_GIB = [arange(0, 100 << 27, 1, np.int64)]


def fill_memory(server, count=30):
    """Stalls streams until some must queue. They last as long as the returned list."""
    client = server.client(FIXED_WINDOW)
    streams = [client.open_stream([], ENDLESS) for _ in range(count)]
    eventually(lambda: server.metric("tensorslice_live_calls") == count)
    eventually(lambda: server.metric("tensorslice_reserved_memory_bytes") > 48 * MIB)
    eventually(lambda: server.metric("tensorslice_queued_calls") > 0)
    return streams


def test_200_clients_ask_for_100_gib_and_stop_reading(watch):
    limit = 128 * MIB
    server = watch("--memory-limit", limit, "--stall-timeout", 10 if LONG else 1)
    streams = [server.client(FIXED_WINDOW).open_stream([], HUNDRED_GIB) for _ in range(200)]
    small = server.client()
    peak = most_reserved = 0
    while server.metric("tensorslice_calls_total", method="Stream") < 200:
        peak = max(peak, server.status("RssAnon") * 1024)
        most_reserved = max(most_reserved, server.metric("tensorslice_reserved_memory_bytes"))
        assert_same(small.run([], [arange(0, 9, 1, np.int8)])[0], np.arange(9, dtype=np.int8))

    assert limit * 3 // 4 < most_reserved <= limit
    assert SANITIZED or peak < limit + 32 * MIB
    stalled, refused = (server.metric(f"tensorslice_{n}_total") for n in ("stalled", "overloaded"))
    assert stalled >= 35 and stalled + refused == 200
    assert {code_of(one) for one in streams} <= {"CANCELLED", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}


def test_overload_is_told_apart_from_what_can_never_fit(watch):
    server = watch("--memory-limit", "64MiB")
    client = server.client()
    many = [index("0")] * 100_000
    never = refusal(client.stream, [inline(np.arange(3))], many)
    assert (never.code, never.reason) == ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")
    assert never.retry_seconds is None and "--memory-limit" in never.text

    held = fill_memory(server)
    now = refusal(list, client.open_stream([], ENDLESS, timeout=3))
    assert (now.code, now.reason) == ("RESOURCE_EXHAUSTED", "OVERLOADED")
    assert 0 < now.retry_seconds < 1
    del held


@pytest.mark.parametrize("mode", ["map", "pread"])
def test_the_least_memory_holds_the_costliest_stream(watch, tmp_path, mode):
    array = np.arange(5 << 20, dtype="u4").reshape(2048, -1)
    np.save(tmp_path / "a.npy", np.asfortranarray(array))
    flags = ["--read-mode", mode, "--memory-limit", "64MiB", "--chunk-size", "3MiB"]
    client = watch("--data", tmp_path, *flags).client()
    assert_same(client.stream([stored("a")], [index("...")])[0], array)


def test_a_queued_call_runs_once_there_is_room(watch):
    server = watch("--memory-limit", "64MiB")
    client = server.client(FIXED_WINDOW)
    held = []
    while server.metric("tensorslice_queued_calls") == 0:
        held.append(client.open_stream([], ENDLESS))
        eventually(lambda: server.metric("tensorslice_live_calls") == len(held))
    held[0].cancel()
    assert next(held[-1]).chunk.data[:16] == np.arange(2).tobytes()
    assert server.metric("tensorslice_queue_wait_seconds_sum") > 0


def test_the_command_waits_out_an_overload(watch, tmp_path):
    server = watch("--memory-limit", "64MiB")
    array = np.arange(1 << 20)
    np.save(tmp_path / "a.npy", array)
    held = fill_memory(server)
    upload = command.start(server, "put", "a", tmp_path / "a.npy")
    eventually(lambda: server.metric("tensorslice_calls_total", method="Upload") >= 2)
    for stream in held:
        stream.cancel()
    command.output_of(command.finish(upload))
    assert_same(server.client().stream([stored("a")], [index("...")])[0], array)


@pytest.mark.skipif(SANITIZED, reason="measures memory")
@pytest.mark.parametrize(
    ("part", "copies"),
    [
        (batch([], [index("::-1, 1")]), 200_000),
        (batch([], [index((slice(None, None, -1), 1))]), 200_000),
        (batch([], [index(([1] * 100_000,))]), 60),
        (batch([], [index(f"[{'1,' * 100_000}1], 0, 0, 0")]), 60),
        (batch([inline(np.zeros(2, "i1"))], []), 65_000),
    ],
    ids=["texts", "terms", "lists", "text lists", "sources"],
)
def test_a_request_takes_no_more_than_is_reserved_for_it(watch, part, copies):
    server = watch()
    before = server.status("VmHWM")
    first, last = batch([inline(np.zeros((2,) * 4, "i1"))], []), batch([], ENDLESS)
    # Messages that follow each other are merged.
    pieces = [compute_pb.StreamRequest(batch=b).SerializeToString() for b in (first, part, last)]
    call = server.client(FIXED_WINDOW).channel.unary_stream("/tensorslice.v1.ComputeService/Stream")
    stream = call(pieces[0] + pieces[1] * copies + pieces[2])
    next(stream)
    grown = (server.status("VmHWM") - before) * 1024
    assert grown < server.metric("tensorslice_reserved_memory_bytes") + 24 * MIB < 4 * grown


def test_ten_times_the_capacity(watch, tmp_path):
    """Each call gathers a byte from every cache line, so it costs the server far more than the
    tester. The short form checks behaviour, and the long one rates too."""
    np.save(tmp_path / "a.npy", np.ones((1 << (22 if LONG else 18), 64), np.uint8))
    server = watch("--data", tmp_path, "--threads", 1)

    def load(*pace):
        flags = ["--source", "a", "--index", "::2, 0", "--duration", 20 if LONG else 1.5]
        flags += ["--warm-up", 2 if LONG else 0, "--check", 0, "--json", *pace]
        return command.start(server, "--timeout", 1, "load", *flags)

    peak = json.loads(command.finish(load("--concurrency", 4)).stdout)["requests_per_second"]
    flood = load("--rate", min(10 * peak, 20_000))
    channel, slowest = server.client().channel, 0
    while flood.poll() is None:
        start = time.monotonic()
        assert health_of(channel) == "SERVING"
        slowest = max(slowest, time.monotonic() - start)
        time.sleep(0.1)
    useful = json.loads(command.finish(flood).stdout)["requests_per_second"]
    print(f"peak {peak:.0f}/s, under overload {useful:.0f}/s, slowest health {slowest:.3f} s")

    assert server.metric("tensorslice_calls_total", method="Stream") > (peak + useful)
    if LONG:
        assert server.metric("tensorslice_overloaded_total") > 100 * peak
        assert useful >= 0.8 * peak and slowest < 1


def test_more_connections_than_descriptors(watch, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(5))
    limit = 1024 if LONG else 128
    server = watch("--data", tmp_path, limit=f"--nofile={limit}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    early = server.client()
    assert health_of(early.channel) == "SERVING"
    with ExitStack() as flood:
        for _ in range(2 * limit):
            flood.enter_context(connect_socket(server.address))
        eventually(lambda: server.metric("tensorslice_refused_connections_total") >= limit)
        assert_same(early.run([stored("a")], [index("1:")])[0], np.arange(1, 5))
    eventually(lambda: server.metric("process_open_fds") < limit / 2)


def test_oversized_and_compressed_messages_and_headers(watch):
    server = watch("--memory-limit", "64MiB")
    client = server.client()
    run = client.channel.unary_unary("/tensorslice.v1.ComputeService/GetServerInfo")

    assert "larger than max" in refusal(run, bytes(65 * MIB)).text
    bomb = bytes(200 * MIB if LONG else MIB)
    assert refusal(lambda: run(bomb, compression=grpc.Compression.Gzip)).code == "UNIMPLEMENTED"
    run(b"", metadata=[("x-request-id", "x" * 12_000)])
    too_long = refusal(lambda: run(b"", metadata=[("x-request-id", "x" * 20_000)]))
    assert too_long.code in ("RESOURCE_EXHAUSTED", "INTERNAL")
    # gRPC buffers a message before it looks at the size, so only its quota ends this one.
    assert refusal(run, bytes((1024 if LONG else 256) * MIB)).code == "RESOURCE_EXHAUSTED"
    assert SANITIZED or server.status("VmHWM") * 1024 < 192 * MIB


@pytest.mark.skipif(SANITIZED, reason="the sanitizer needs all the address space")
def test_a_failed_allocation_ends_one_call(watch):
    server = watch()
    client = server.client()
    sources, many = [inline(np.arange(3))], [index("::-1")] * 150_000
    client.stream(sources, many[:5000])
    allowed = resource.prlimit(server.process.pid, resource.RLIMIT_DATA)
    tight = server.status("VmData") * 1024 + 32 * MIB
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (tight, allowed[1]))
    assert refusal(client.stream, sources, many).reason == "OUT_OF_RESOURCES"
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, allowed)
