"""A folder of files, and a real server on it."""

import json
import re
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import programs
import pytest
from waiting import eventually
from web import Web

import tensorslice

HELD = [
    "live_calls",
    "queued_calls",
    "tasks",
    "reserved_memory_bytes",
    "reserved_spool_bytes",
    "live_remote_requests",
]


class Served:
    """`client` calls over gRPC, and `local` over the local transport."""

    def __init__(self, stack, folder, flags, env=None):
        time.sleep(0.06)  # A server keeps nothing of a file that has only just changed.
        flags = ["--data", folder, "--metrics-listen", "127.0.0.1:0", *flags]
        self.server = stack.enter_context(programs.Server(*flags, local=True, env=env))
        self._metrics = self.server.process.stdout.readline().removeprefix("metrics on ").strip()
        self.web = Web(self.server) if "--http-listen" in flags else None
        self.client, self.local = (
            stack.enter_context(tensorslice.connect(address, timeout=120))
            for address in (self.server.address, self.server.local_address)
        )
        self.command = self.server.command

    def __getitem__(self, name):
        return self.client[name]

    def names(self, prefix=""):
        return [tensor.name for tensor in self.client.list(prefix, on_problem=lambda *_: None)]

    def reasons(self):
        """The reason and the text for all that is not served."""
        return {name: f"{e.reason} {e}" for name, e in self.client.skipped().items()}

    def refusal(self, name, index=...):
        with pytest.raises(tensorslice.Error) as caught:
            self.client.read(name, index)
        return f"{caught.value.reason} {caught.value}"

    def info(self, name):
        return json.loads(self.command("info", name, "--json").stdout)

    def metric(self, name):
        """The sum of its series."""
        return sum(map(float, eventually(lambda: _series(self._scrape(), name))))

    def held(self):
        """The gauges of what calls hold, unless they are zero."""
        text = self._scrape()
        return {name: value for name in HELD if (value := float(_series(text, name)[0]))}

    def assert_at_rest(self):
        try:
            eventually(lambda: not self.held(), seconds=20)
        except AssertionError:
            raise AssertionError(f"the server still holds {self.held()}") from None

    def _scrape(self):
        with closing(HTTPConnection(self._metrics, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()


def _series(text, name):
    return re.findall(rf"^tensorslice_{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)


@pytest.fixture
def serve(tmp_path):
    """Starts a server on tmp_path, with those flags."""
    with ExitStack() as stack:
        yield lambda *flags, folder=tmp_path, env=None: Served(stack, folder, flags, env)


def assert_same(actual, expected):
    """Equal in type, shape and every bit, except for the order of the expected bytes."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if not expected.dtype.isnative:
        expected = expected.astype(expected.dtype.newbyteorder())
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_says(text, *words):
    assert all(word in text for word in words), text


def counting(shape, dtype="int32"):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
