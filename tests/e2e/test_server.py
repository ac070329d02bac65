"""The server as a process: starting, describing itself, bounding its work, and stopping."""

import os
import socket
import threading
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from programs import SANITIZED, run
from stock import Client, arange, assert_same, batch, compute_pb, described, index, refusal
from watched import ENDLESS, FIXED_WINDOW, code_of


def info_of(server):
    return Client(server.address).compute.GetServerInfo(compute_pb.GetServerInfoRequest())


def wait_until_idle(server):
    for _ in range(100):
        before = server.cpu_seconds()
        time.sleep(0.3)
        if server.cpu_seconds() - before < 0.015:
            return
    raise AssertionError("the server is still working")


def has_cpu_quota():
    groups = Path("/sys/fs/cgroup")
    files = [*groups.rglob("cpu.max"), *groups.rglob("cpu.cfs_quota_us")]
    return any(file.read_text().split()[0] not in ("max", "-1") for file in files)


def test_server_info(server):
    info = info_of(server)
    assert run("tensorslice-server", "--version").stdout == f"tensorslice-server {info.version}\n"
    cores = len(os.sched_getaffinity(0))
    assert info.threads == cores or (1 <= info.threads < cores and has_cpu_quota())
    assert info.device.startswith("cpu")
    assert (info.limits.max_rank, info.limits.max_reply_bytes) == (32, 4 << 20)


def test_health_and_reflection(client):
    services = ["tensorslice.v1.ComputeService", "tensorslice.v1.StoreService"]
    health = health_pb2_grpc.HealthStub(client.channel)
    for service in ["", *services]:
        reply = health.Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING

    reflection = ProtoReflectionDescriptorDatabase(client.channel)
    assert set(services) <= set(reflection.get_services())
    [service] = reflection.FindFileContainingSymbol(services[0]).service
    assert "Exchange" in [method.name for method in service.method]


def test_reflection_describes_the_details_of_errors(client):
    sent = status_pb2.Status(code=8, message="busy")
    sent.details.add().Pack(
        error_details_pb2.ErrorInfo(reason="R", domain="d", metadata={"a": "1"})
    )
    sent.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 1, "nanos": 5}))
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(client.channel))
    reflected = message_factory.GetMessageClass(pool.FindMessageTypeByName("google.rpc.Status"))
    read = reflected.FromString(sent.SerializeToString())
    assert json_format.MessageToDict(read, descriptor_pool=pool) == json_format.MessageToDict(sent)


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_many_reflection_streams_stay_open(watch, version):
    client, done = watch().client(), threading.Event()
    ask = client.channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )

    def questions():
        yield reflection_pb2.ServerReflectionRequest(file_containing_symbol="no.Such")
        yield reflection_pb2.ServerReflectionRequest(file_containing_symbol="tensorslice.v1.Batch")
        done.wait(60)

    streams = [ask(questions()) for _ in range(40)]
    for stream in streams:
        assert next(stream).error_response.error_code == 5
        assert len(next(stream).file_descriptor_response.file_descriptor_proto) == 3
    done.set()
    assert {code_of(stream) for stream in streams} == {"OK"}
    assert refusal(client.channel.unary_unary("/no.Such/Method"), b"").code == "UNIMPLEMENTED"


def test_listens_on_loopback_by_default():
    assert "127.0.0.1:50051" in run("tensorslice-server", "--help").stdout.split("--listen")[1]


def test_an_address_in_use_is_an_error(server, start_server, tmp_path):
    by_name = server.address.replace("127.0.0.1", "localhost")
    unix = start_server(listen=f"unix:{tmp_path}/socket")
    for address in (server.address, by_name, unix.address):
        second = run("tensorslice-server", "--listen", address, "--data", tmp_path)
        assert (second.returncode, second.stdout) == (1, "")
        assert second.stderr.count("\n") == 1 and "Address already in use" in second.stderr
    assert info_of(unix).version


@pytest.mark.parametrize(
    ("flags", "env", "text"),
    [
        (["--listen", "50051"], {}, "HOST:PORT"),
        (["--listen", "127.0.0.1:99999"], {}, "65535"),
        (["--threads", "-1"], {}, "--threads"),
        (["--chunk-size", "5MiB"], {}, "3.0 MiB"),
        (["--quota", "-5"], {}, "--quota"),
        (["--memory-limit", "1MiB"], {}, "at least 64"),
        (["--stall-timeout", "nan"], {}, "--stall-timeout"),
        (["--metrics-listen", "9464"], {}, "HOST:PORT"),
        (["--no-such-flag"], {}, "--no-such-flag"),
        ([], {"TENSORSLICE_THREADS": "many"}, "TENSORSLICE_THREADS"),
        ([], {"TENSORSLICE_READ_MODE": "mmap"}, "TENSORSLICE_READ_MODE"),
        ([], {"TENSORSLICE_WRITABLE": "perhaps"}, "TENSORSLICE_WRITABLE"),
    ],
)
def test_bad_settings_stop_it_with_one_line(flags, env, text, tmp_path):
    env = {"TENSORSLICE_LISTEN": "127.0.0.1:0"} | env
    result = run("tensorslice-server", "--data", tmp_path, *flags, env=env, timeout=20)
    assert result.returncode != 0
    assert result.stderr.count("\n") == 1 and text in result.stderr


def test_variables_stand_in_for_flags_and_flags_win(start_server):
    env = {"TENSORSLICE_LISTEN": "127.0.0.1:0", "TENSORSLICE_THREADS": "3"}
    # Kubernetes sets this one beside a Service of the same name.
    env["TENSORSLICE_PORT"] = "tcp://127.0.0.1:1"
    assert info_of(start_server(listen=None, env=env)).threads == 3
    assert info_of(start_server("--threads", 5, env=env)).threads == 5


def test_slow_readers_hold_a_few_chunks_and_no_thread(start_server):
    server = start_server("--threads", 1)
    client = Client(server.address, FIXED_WINDOW)
    stalled = [client.open_stream([], ENDLESS) for _ in range(20)]
    for replies in stalled:
        next(replies)
    wait_until_idle(server)

    [result] = Client(server.address).run([], [arange(0, 3, 1, np.int8)])
    assert_same(result, np.arange(3, dtype=np.int8))
    if not SANITIZED:
        assert server.status("VmHWM") < (20 * 4 + 40) * 1024
    assert next(stalled[0]).chunk.offset == 1 << 20
    client.channel.close()


def test_cancellation_and_deadlines_stop_the_work(start_server):
    server = start_server("--shutdown-grace", 600)
    client = Client(server.address)
    for replies_read in [0, 0, 1, 2, 5] * 10:
        replies = client.open_stream([], ENDLESS)
        for _ in range(replies_read):
            next(replies)
        replies.cancel()
    for timeout in (0.001, 0.01, 0.3):
        replies = client.open_stream([], ENDLESS, timeout=timeout)
        assert refusal(lambda r: sum(1 for _ in r), replies).code == "DEADLINE_EXCEEDED"
    wait_until_idle(server)
    # A call that lived on would hold the shutdown for the whole grace period.
    assert server.stop() == 0


def test_sigterm_lets_a_running_call_finish(start_server):
    server = start_server("--shutdown-grace", 600)
    count = 8 << 20
    replies = Client(server.address, FIXED_WINDOW).open_stream([], [arange(0, count, 1, np.int64)])
    data = bytearray(next(replies).chunk.data)
    server.process.terminate()
    host, port = server.address.split(":")
    with pytest.raises(ConnectionError):
        for _ in range(600):
            socket.create_connection((host, int(port))).close()
            time.sleep(0.05)

    for reply in replies:
        data += reply.chunk.data
    assert_same(np.frombuffer(data, np.int64), np.arange(count))
    assert server.process.wait(60) == 0


def test_sigterm_ends_calls_that_would_never_finish(start_server):
    server = start_server("--shutdown-grace", 0.2)
    client = Client(server.address, FIXED_WINDOW)
    released = threading.Event()

    def stalled_input():
        yield compute_pb.ExchangeRequest(batch=batch([described("i1", [1 << 25])], [index("0")]))
        released.wait(60)

    exchange = client.compute.Exchange(stalled_input())
    stream = client.open_stream([], ENDLESS)
    watch = health_pb2_grpc.HealthStub(client.channel).Watch(health_pb2.HealthCheckRequest())
    next(stream), next(watch)

    assert server.stop() == 0
    released.set()
    for call in (exchange, stream):
        with pytest.raises(grpc.RpcError):
            list(call)
