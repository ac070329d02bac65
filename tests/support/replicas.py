"""Real servers on one directory, and what must hold when they come and go."""

import io
import json
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager

import numpy as np
import programs
from watched import eventually

_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# The tester skips checks while it is behind with them, as it may be when flat out.
FLAT_OUT = ["--concurrency", 6]
AT_THE_CHECKERS_PACE = [*FLAT_OUT, "--await-checks"]


def fetch(url):
    with _HTTP.open(url, timeout=30) as reply:
        return reply.read().decode()


def free_ports(host, count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((host, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


class Replica:
    """A server that keeps its ports when restarted. Clients draw theirs on 127.0.0.1, so a host of
    its own keeps them free."""

    def __init__(self, number, data, *flags, ports=None, env=None):
        self.host = f"127.0.1.{number}"
        port, metrics_port = ports or free_ports(self.host, 2)
        self.address = f"{self.host}:{port}"
        self._metrics = f"{self.host}:{metrics_port}"
        self._flags = ["--data", data, "--metrics-listen", self._metrics, *flags]
        self._env = env
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.kill()

    def start(self):
        self.server = programs.Server(*self._flags, listen=self.address, env=self._env)

    def restart(self):
        assert self.server.stop() == 0, self.server.log()
        self.start()

    def metric(self, prefix):
        """The sum of the series whose lines start with `prefix`."""
        lines = fetch(f"http://{self._metrics}/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    def await_calls(self, count=10):
        """Waits until it has finished that many more calls."""
        target = self.metric("tensorslice_calls_total") + count
        eventually(lambda: self.metric("tensorslice_calls_total") >= target)


def addresses(replicas):
    return ",".join(replica.address for replica in replicas)


def run(address, *arguments, **options):
    """The output of a `tensorslice` command that must succeed."""
    done = programs.run("tensorslice", "--server", address, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def download(address, name, *flags):
    return np.load(io.BytesIO(run(address, *flags, "slice", name, "...", "-o", "-", text=False)))


@contextmanager
def running(address, *arguments):
    """A `tensorslice` command in the background."""
    line = [programs.BIN / "tensorslice", "--server", address, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(line, env=programs.environment(), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def under_load(address, replicas, presets="shards,patches,inline", failover=True, pace=FLAT_OUT):
    """Enters once every replica is taking calls. The dictionary is the report, on leaving."""
    report = {}
    flags = ["--preset", presets, *pace, "--check", 1]
    flags += ["--duration", "10m", "--warm-up", 0, "--json", *(["--failover"] * failover)]
    with running(address, "load", *flags) as load:
        for replica in replicas:
            replica.await_calls()
        yield report
        load.send_signal(signal.SIGINT)
        output, errors = load.communicate(timeout=120)
    assert output, errors
    report |= json.loads(output)


def assert_unharmed(report):
    print({key: report[key] for key in ("requests", "checked", "latency_ms")})
    assert (report["errors_by_code"], report["wrong"], report["failures"]) == ({}, 0, []), report
    assert report["checked"] > 0
    # A call that hung would be interrupted with the run, and so not count as an error.
    assert report["latency_ms"]["max"] < 20_000


def kill_with_calls_under_way(replica):
    eventually(lambda: replica.metric("tensorslice_live_calls") > 0)
    replica.server.process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)  # More calls reach it meanwhile.
    replica.server.kill()


def check_restarts_and_a_kill_go_unnoticed(address, replicas, **load):
    with under_load(address, replicas, **load) as report:
        for replica in replicas:
            replica.restart()
            replica.await_calls()
        victim, *others = replicas
        kill_with_calls_under_way(victim)
        for replica in others:
            replica.await_calls()
    assert_unharmed(report)
    return report


def check_every_byte_through_restarts_and_a_kill(address, replicas):
    load = {"presets": "shards,patches", "pace": AT_THE_CHECKERS_PACE}
    report = check_restarts_and_a_kill_go_unnoticed(address, replicas, **load)
    assert report["checked"] == report["requests"]


def check_a_download_resumes_on_another(address, replicas, data):
    np.save(data / "long.npy", expected := long_array())
    check_long_survives_its_replica(address, replicas, expected)


def long_array():
    return np.arange(16 << 20, dtype=np.uint32)  # More than every buffer on the way holds.


def check_long_survives_its_replica(address, replicas, expected):
    with running(address, "slice", "long", "::-1", "-o", "-") as command:
        start = b""
        while len(start) < 2 << 20:
            piece = command.stdout.read(1 << 20)
            assert piece, command.stderr.read()
            start += piece
        (carrier,) = (one for one in replicas if one.metric("tensorslice_live_calls") > 0)
        carrier.server.kill()
        rest, errors = command.communicate(timeout=120)
    assert command.returncode == 0, errors
    assert np.array_equal(np.load(io.BytesIO(start + rest)), expected[::-1])
    others = [one for one in replicas if one is not carrier]
    assert 0 < sum(one.metric("tensorslice_sent_bytes_total") for one in others) < expected.nbytes


def check_a_frozen_replica_delays_no_call_for_long(address, replicas):
    """Without a remedy, calls wait for 20 s or for ever."""
    frozen, *others = replicas
    with under_load(address, replicas) as report:
        frozen.server.process.send_signal(signal.SIGSTOP)
        time.sleep(22)
        for replica in others:
            replica.await_calls()
    assert_unharmed(report)
    assert report["latency_ms"]["max"] > 3000, "no call met the frozen replica"
