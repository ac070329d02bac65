"""The local transport, spoken by hand: nothing that a client does harms the server or another."""

import fcntl
import json
import os
import socket
import stat
import struct
import time
from contextlib import ExitStack

import frames
import grpc
import numpy as np
import programs
import pytest
import stock
from frames import ASK, CALL, CLOSING, END, HEARTBEAT, LAST_MESSAGE, MEMORY, MESSAGE, PLACED, frame
from google.rpc import error_details_pb2, status_pb2
from stock import compute_pb, index, local_pb, stored
from watched import ENDLESS, MIB, eventually

STREAM = "/tensorslice.v1.ComputeService/Stream"
ARRAY = np.arange(2 * MIB, dtype=np.uint32).reshape(2048, 1024)


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def serve(watch, tmp_path):
    np.save(tmp_path / "a.npy", ARRAY)
    return lambda *flags, **options: watch("--data", tmp_path, *flags, local=True, **options)


def call(text="...", operations=None, **header):
    batch = {"sources": [stored("a")], "operations": operations or [index(text)]}
    request = compute_pb.StreamRequest(batch=batch).SerializeToString()
    start = local_pb.LocalCall(**{"method": STREAM} | header).SerializeToString()
    return frame(CALL, start) + frame(LAST_MESSAGE, request)


def connect_with(server, descriptor):
    connection = frames.connect(server.local_address)
    socket.send_fds(connection, [frame(MEMORY)], [descriptor])
    return connection


def memory(stack, size, **options):
    stack.callback(os.close, descriptor := frames.memfd(size, **options))
    return descriptor


def outcome(connection):
    """The final frame's kind, its reason or else its code, its text, and the chunks' bytes."""
    data = []
    while (reply := frames.read_frame(connection))[0] in (MESSAGE, HEARTBEAT):
        data.append(compute_pb.StreamResponse.FromString(reply[1]).chunk.data)
    status = status_pb2.Status.FromString(reply[1])
    cause = next(code.name for code in grpc.StatusCode if code.value[0] == status.code)
    if status.details:
        cause = error_details_pb2.ErrorInfo.FromString(status.details[0].value).reason
    return reply[0], cause, status.message, b"".join(data)


def assert_refused(connection, reason, text):
    kind, cause, message, _ = outcome(connection)
    assert (kind, cause) == (CLOSING, reason) and text in message
    assert frames.read_frame(connection) is None


def test_results_land_in_the_range_and_nowhere_else(serve, stack):
    server, descriptor = serve(), memory(stack, 9 * MIB)
    with connect_with(server, descriptor) as connection:
        connection.sendall(call("::-1, 1:", range={"offset": 3, "size": 9 * MIB - 3}))
        assert outcome(connection) == (PLACED, "OK", "", b"")
        expected = ARRAY[::-1, 1:].tobytes()
        assert os.pread(descriptor, 9 * MIB, 0) == (bytes(3) + expected).ljust(9 * MIB, b"\0")
        assert server.metric("tensorslice_placed_bytes_total") == len(expected)
        assert server.metric("tensorslice_shared_memory_bytes") == len(expected) + 3

        connection.sendall(call("0", range={"size": 4095}))
        assert outcome(connection) == (END, "OK", "", ARRAY[0].tobytes())


@pytest.mark.parametrize("size", [0, 8 * MIB])
def test_the_server_asks_once_the_results_are_described(serve, stack, size):
    descriptor = memory(stack, 8 * MIB)
    with frames.connect(serve().local_address) as connection:
        connection.sendall(call(may_ask=True))
        manifest = compute_pb.StreamResponse.FromString(frames.read_frame(connection)[1]).manifest
        assert manifest.results[0].shape == [2048, 1024]
        assert frames.read_frame(connection) == (ASK, b"")
        socket.send_fds(connection, [frame(MEMORY)], [descriptor])
        connection.sendall(frame(frames.RANGE, local_pb.LocalRange(size=size).SerializeToString()))
        kind, _, _, data = outcome(connection)
        assert kind == (PLACED if size else END)
        assert data + os.pread(descriptor, size, 0) == ARRAY.tobytes()


def test_past_the_limit_results_are_sent_and_one_memory_counts_once(serve, stack):
    server = serve("--shared-memory-limit", "12MiB")
    first, second = memory(stack, 16 << 30), memory(stack, 8 * MIB)
    for descriptor, kind in (first, PLACED), (first, PLACED), (second, END):
        connection = stack.enter_context(connect_with(server, descriptor))
        connection.sendall(call(range={"size": 8 * MIB}))
        assert outcome(connection)[0] == kind
    assert server.metric("tensorslice_shared_memory_bytes") == 8 * MIB
    assert os.fstat(second).st_blocks == 0
    stack.close()


def test_memory_that_is_not_safe_to_write_is_refused(serve, stack, tmp_path):
    server = serve()
    sealed = memory(stack, MIB)
    read_only = stack.enter_context(open(f"/proc/self/fd/{sealed}", "rb"))  # noqa: SIM115
    file = stack.enter_context(open(tmp_path / "a.npy", "r+b"))  # noqa: SIM115
    for descriptor, reason, text in [
        (memory(stack, MIB, seals=0), "MALFORMED_MESSAGE", "F_SEAL_SHRINK"),
        (
            memory(stack, MIB, seals=fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE),
            "MALFORMED_MESSAGE",
            "not writable",
        ),
        (read_only.fileno(), "MALFORMED_MESSAGE", "not writable"),
        (file.fileno(), "MALFORMED_MESSAGE", "the memory that was passed is no"),
        (stack.enter_context(socket.socket()).fileno(), "MALFORMED_MESSAGE", "no memfd"),
        (memory(stack, (16 << 30) + 1), "LIMIT_EXCEEDED", "16.0 GiB"),
    ]:
        with connect_with(server, descriptor) as connection:
            assert_refused(connection, reason, text)


@pytest.mark.parametrize(
    ("offset", "size"), [(1, MIB), (-1, 8), (0, -1), (MIB + 1, 0), (2**63 - 1, 2**63 - 1)]
)
def test_a_range_out_of_bounds_is_refused(serve, stack, offset, size):
    server, descriptor = serve(), memory(stack, MIB)
    bad = local_pb.LocalRange(offset=offset, size=size)
    with connect_with(server, descriptor) as connection:
        connection.sendall(call("0", range=bad))
        assert_refused(connection, "MALFORMED_MESSAGE", "not within")
    with connect_with(server, descriptor) as connection:
        connection.sendall(call(may_ask=True) + frame(frames.RANGE, bad.SerializeToString()))
        assert [frames.read_frame(connection)[0] for _ in range(2)] == [MESSAGE, ASK]
        assert_refused(connection, "MALFORMED_MESSAGE", "not within")
    assert os.fstat(descriptor).st_blocks == 0


def test_floods_of_descriptors_are_refused_and_none_is_kept(serve, stack):
    server, descriptor = serve(), memory(stack, MIB)
    for data, count, times in (frame(MEMORY), 250, 1), (frame(MEMORY), 1, 2), (b"\0", 1, 2):
        with frames.connect(server.local_address) as connection:
            for _ in range(times):
                socket.send_fds(connection, [data], [descriptor] * count)
            assert_refused(connection, "MALFORMED_MESSAGE", "one descriptor")


START = frame(CALL, local_pb.LocalCall(method=STREAM).SerializeToString())


@pytest.mark.parametrize(
    ("data", "reason", "text"),
    [
        (struct.pack("<II", 2**32 - 1, CALL), "LIMIT_EXCEEDED", "16.0 KiB"),
        (START + struct.pack("<II", 64 * MIB + 1, LAST_MESSAGE), "LIMIT_EXCEEDED", "64.0 MiB"),
        (START + struct.pack("<II", 60 * MIB, LAST_MESSAGE), "LIMIT_EXCEEDED", "--memory-limit"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "MALFORMED_MESSAGE", "local:PATH"),
        (frame(MEMORY), "MALFORMED_MESSAGE", "without its descriptor"),
        (frame(CALL, b"\xff"), "MALFORMED_MESSAGE", "not parse"),
        (frame(CALL, b"\x78\x01"), "MALFORMED_MESSAGE", "unknown field 15"),
        (START + START, "MALFORMED_MESSAGE", "out of place"),
        (START, "STALLED", "--stall-timeout"),
    ],
    ids=range(9),
)
def test_a_bad_frame_is_refused(serve, data, reason, text):
    server = serve("--memory-limit=64MiB", "--stall-timeout=0.2")
    with frames.connect(server.local_address) as connection:
        connection.sendall(data)
        assert_refused(connection, reason, text)


def test_tokens_logs_and_metrics_are_those_of_grpc(serve, stack, tmp_path):
    (tokens := tmp_path / "tokens").write_text("a-secret-of-some-length read-only")
    flags = "--token-file", tokens, "--log-level=debug", "--log-format=json"
    server, descriptor = serve(*flags, token="a-secret-of-some-length"), memory(stack, MIB)
    bearer = {"authorization": "Bearer a-secret-of-some-length"}
    with connect_with(server, descriptor) as connection:
        for header, cause in [
            ({"range": {"size": MIB}}, "UNAUTHENTICATED"),
            (bearer | {"method": "/tensorslice.v1.StoreService/DeleteTensor"}, "READ_ONLY_TOKEN"),
            (bearer | {"method": "/no\nsuch"}, "UNIMPLEMENTED"),
            (bearer | {"request_id": "mine"}, "OK"),
        ]:
            connection.sendall(call("0", **header))
            assert outcome(connection)[:2] == (END, cause)
    assert os.fstat(descriptor).st_blocks == 0
    eventually(lambda: '"mine"' in server.log())
    [line] = [json.loads(line) for line in server.log().splitlines() if '"mine"' in line]
    assert (line["method"], line["code"]) == ("Stream", "OK")
    assert line["peer"] == f"local:uid={os.getuid()},pid={os.getpid()}"
    assert server.metric("tensorslice_calls_total", method="Stream") == 2


@pytest.mark.parametrize("ending", ["cancels", "times out", "dies"])
def test_the_final_reply_comes_only_after_the_last_write(serve, stack, disk, ending):
    """The disk holds the server up in the middle of its writing."""
    server, descriptor = serve("--read-mode=pread", env=disk.env), memory(stack, 8 * MIB)
    with connect_with(server, descriptor) as connection:
        with disk.holding_up("reads"):
            timeout = 300_000 if ending == "times out" else 0
            connection.sendall(call("2:", range={"size": 8 * MIB}, timeout_micros=timeout))
            disk.await_waiter()
            if ending != "times out":
                connection.shutdown(socket.SHUT_WR if ending == "cancels" else socket.SHUT_RDWR)
            time.sleep(0.45)
            assert server.metric("tensorslice_live_calls") == 1
        if ending != "dies":
            code = "CANCELLED" if ending == "cancels" else "DEADLINE_EXCEEDED"
            assert outcome(connection)[:2] == (CLOSING, code)
        else:
            eventually(lambda: server.metric("tensorslice_live_calls") == 0)
        os.pwrite(descriptor, bytes(8 * MIB), 0)
        eventually(lambda: server.metric("tensorslice_tasks") == 0)
        assert os.pread(descriptor, 8 * MIB, 0) == bytes(8 * MIB)


def test_a_slow_call_sends_heartbeats(serve, disk):
    server = serve("--read-mode=pread", env=disk.env)
    with frames.connect(server.local_address) as connection:
        with disk.holding_up("reads"):
            connection.sendall(call("9"))
            assert frames.read_frame(connection) == (HEARTBEAT, b"")
        assert outcome(connection) == (END, "OK", "", ARRAY[9].tobytes())


def test_frozen_clients_hold_up_nobody_and_are_dropped(serve, stack):
    server = serve("--stall-timeout=1", "--threads=1")
    frozen = [stack.enter_context(frames.connect(server.local_address)) for _ in range(8)]
    for connection, data in zip(
        frozen, [call(operations=ENDLESS), call(may_ask=True)] * 4, strict=True
    ):
        connection.sendall(data)
    with frames.connect(server.local_address) as connection:
        connection.sendall(call("1") * 50)
        for _ in range(50):
            assert outcome(connection) == (END, "OK", "", ARRAY[1].tobytes())
    eventually(lambda: server.metric("tensorslice_stalled_total") == 8)
    eventually(lambda: server.metric("tensorslice_local_connections") == 0)


def test_an_idle_server_sleeps(serve):
    server = serve()
    with frames.connect(server.local_address) as connection:
        connection.sendall(call() + b"\0")
        assert outcome(connection)[3] == ARRAY.tobytes()
        before = server.cpu_seconds()
        time.sleep(0.5)
        assert server.cpu_seconds() - before < 0.1


def test_the_socket_is_for_its_owner_and_group_and_a_stale_one_is_replaced(start_server, tmp_path):
    path = tmp_path / "s"
    first = start_server("--local-listen", path, umask=0)
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    rival = programs.run("tensorslice-server", "--listen=127.0.0.1:0", "--local-listen", path)
    assert rival.returncode == 1 and "in use" in rival.stderr
    first.kill()
    second = start_server("--local-listen", path, umask=0o77)
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert programs.run("tensorslice", "--server", f"local:{path}", "ls").returncode == 0
    assert second.stop() == 0 and not path.exists()


def test_shutting_down_lets_a_call_finish_and_cancels_one_that_will_not(serve):
    # On one thread, all connections hear of the shutdown together.
    server = serve("--shutdown-grace=1", "--threads=1")
    with ExitStack() as stack:
        idle, busy, endless = (
            stack.enter_context(frames.connect(server.local_address)) for _ in range(3)
        )
        busy.sendall(call())
        endless.sendall(call(operations=ENDLESS))
        eventually(lambda: server.metric("tensorslice_live_calls") == 2)
        server.process.terminate()
        assert frames.read_frame(idle) is None
        assert outcome(busy) == (CLOSING, "OK", "", ARRAY.tobytes())
        assert frames.read_frame(busy) is None
        assert server.process.wait(30) == 0


def test_the_command_and_the_load_tester_speak_it(serve, tmp_path_factory):
    server, out = serve("--writable"), tmp_path_factory.mktemp("out") / "x.npy"

    def command(*words):
        done = programs.run("tensorslice", "--server", server.local_address, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    command("slice", "a", "::-1", "-o", out)
    command("put", "b", out)
    command("slice", f"@{out}", "::-1, ::2", "-o", out)
    stock.assert_same(np.load(out), ARRAY[:, ::2])
    assert "b" in command("ls").split()
    command("rm", "b")
    before = server.metric("tensorslice_calls_total", code="OK")
    command("load", "--preset=patches,inline", "--duration=0.3s", "--warm-up=0s", "--check=1")
    assert server.metric("tensorslice_calls_total", code="OK") > before + 10
