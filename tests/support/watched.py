"""A server that is watched through its metrics, for tests that mistreat it."""

import os
import socket
from contextlib import closing
from http.client import HTTPConnection

import grpc
import numpy as np
import programs
import stock
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families
from waiting import eventually

# scripts/stress sets it.
LONG = bool(os.environ.get("TENSORSLICE_TEST_LONG"))

MIB = 1 << 20
ENDLESS = [stock.arange(0, 2**55, 1, np.int64)]

# By default grpcio keeps widening its window, and buffers gigabytes that nobody reads.
FIXED_WINDOW = [("grpc.http2.bdp_probe", 0)]

GAUGES = [
    "tensorslice_live_calls",
    "tensorslice_queued_calls",
    "tensorslice_tasks",
    "tensorslice_reserved_memory_bytes",
    "tensorslice_reserved_spool_bytes",
    "tensorslice_local_connections",
    "tensorslice_shared_memory_bytes",
    "process_open_fds",
]


def health_of(channel, **options):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), **options)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def code_of(call):
    """Reads a streaming call to its end, and names its status."""
    try:
        for _ in call:
            pass
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def connect_socket(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


class WatchedServer(programs.Server):
    """Leaving the context checks that it has recovered, unless it was stopped."""

    def __init__(self, *flags, credentials=None, token=None, **options):
        super().__init__("--metrics-listen", "127.0.0.1:0", *flags, **options)
        self.metrics_address = self.process.stdout.readline().removeprefix("metrics on ").strip()
        self._access = {"credentials": credentials, "token": token}
        self._clients = []
        self._at_rest = self._gauges()

    def __exit__(self, failure, *rest):
        try:
            if failure is None and self.process.poll() is None:
                self.assert_recovered()
        finally:
            super().__exit__(failure, *rest)

    def client(self, options=(), **access):
        """A stock client on a connection of its own, which assert_recovered closes."""
        options = [("grpc.use_local_subchannel_pool", 1), *options]
        self._clients.append(stock.Client(self.address, options, **(self._access | access)))
        return self._clients[-1]

    def get(self, path):
        """The status and the text."""
        with closing(HTTPConnection(self.metrics_address, timeout=30)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have those labels."""
        wanted = labels.items()
        return sum(s.value for s in self.samples() if s.name == name and wanted <= s.labels.items())

    def assert_recovered(self):
        """A new connection gets a right answer, and every gauge is back where it began."""
        [result] = self.client().stream([], [stock.arange(0, 300_000, 1, np.int64)])
        stock.assert_same(result, np.arange(300_000))
        while self._clients:
            self._clients.pop().channel.close()
        try:
            eventually(self._is_at_rest)
        except AssertionError:
            raise AssertionError(f"{self._gauges()} began as {self._at_rest}") from None

    def _is_at_rest(self):
        """A starting thread opens files for a moment, so the first count can be too high."""
        now, name = self._gauges(), "process_open_fds"
        return now[name] <= self._at_rest[name] and now | {name: 0} == self._at_rest | {name: 0}

    def _gauges(self):
        return {s.name: s.value for s in self.samples() if s.name in GAUGES}
