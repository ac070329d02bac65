"""What the Python client's tests share."""

import asyncio
import inspect
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from programs import ROOT, SANITIZED, Server

import tensorslice

SOURCE = ROOT / "client/python/src"

about_the_client_alone = pytest.mark.skipif(SANITIZED, reason="the plain server has shown this")

DTYPES = [
    *map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]),
    *map(np.dtype, ["c8", "c16", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]),
    *map(np.dtype, [ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu]),
    *map(np.dtype, [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]),
]


def server_on(transport, *flags):
    server = Server(*flags, local=transport == "local")
    server.address = getattr(server, "local_address", server.address)
    return server


def noise(shape, dtype):
    """Random bits."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(size).integers(
        2 if dtype.kind == "b" else 256, size=size, dtype="u1"
    )
    return data.view(dtype).reshape(shape)


CUBE = np.arange(4 * 5 * 6, dtype=np.int32).reshape(4, 5, 6)
LARGE = noise((1500, 1000), np.uint32)  # Several messages, and more than one reply can hold.


def assert_same(actual, expected):
    """The same kind of object, type, shape and bits."""
    assert type(actual) is type(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    same_bits = actual.tobytes() == expected.tobytes()
    assert same_bits, f"{actual!r} is not {expected!r}"


def start_python(script, *arguments, env=None, **options):
    """Starts a new interpreter that can import the client."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(SOURCE)} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def output_of(process):
    """The standard output of a process that must succeed."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


class Awaiting:
    """Gives an asyncio client or tensor the blocking one's face, so that one test serves both."""

    def __init__(self, runner, subject):
        self._runner, self._subject = runner, subject

    def __getattr__(self, name):
        found = getattr(self._subject, name)
        if not inspect.ismethod(found):
            return found
        return lambda *args, **options: self._settle(found(*args, **options))

    def __getitem__(self, index):
        return self._settle(self._subject[index])

    def _settle(self, value):
        if inspect.isasyncgen(value):
            return self._iterate(value)
        if inspect.isawaitable(value):
            value = self._runner.get_loop().run_until_complete(value)
        if isinstance(value, tensorslice.AsyncRemoteTensor):
            return Awaiting(self._runner, value)
        return value

    def _iterate(self, generator):
        try:
            while True:
                yield self._settle(anext(generator))
        except StopAsyncIteration:
            return
        finally:
            self._settle(generator.aclose())


@contextmanager
def connect_and_await(address, **options):
    with asyncio.Runner() as runner:
        client = Awaiting(runner, tensorslice.connect_async(address, **options))
        try:
            yield client
        finally:
            client.close()
