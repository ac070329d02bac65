"""The blocking, the asyncio and the C++ client behind one face, for test_scenarios.py.

Tensors are bytes. A call that fails raises Failure.
"""

import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import harness
import numpy as np
import programs

import tensorslice


@dataclass
class Failure(Exception):
    code: str
    reason: str
    text: str


class _Client:
    def __getattr__(self, verb):
        return lambda name="", data=b"", on_data=lambda: None: self.call(verb, name, data, on_data)


class _Python(_Client):
    def __init__(self, connect):
        self._connect, self._client = connect, None

    def call(self, verb, name, data, on_data):
        try:
            self._client = self._client or self._connect()
            options = {"on_progress": lambda now: now.received and on_data()}
            return self._perform(verb, name, np.frombuffer(data, np.uint8).copy(), options)
        except tensorslice.Error as error:
            raise Failure(error.code.name, error.reason, str(error)) from None

    def _perform(self, verb, name, array, options):
        client = self._client
        if verb == "read":
            return client.read(name, **options).tobytes()
        if verb == "reverse_in_place":
            return client.read(array, np.s_[::-1], out=array, **options).tobytes()
        if verb == "names":
            return b"".join(f"{t.name} ".encode() for t in client.list(name, on_problem=print))
        getattr(client, verb)(*{"delete": [name], "upload": [name, array]}.get(verb, []))
        return None


class _Cpp(_Client):
    def __init__(self, process, file):
        self._process, self._file = process, file

    def call(self, verb, name, data, on_data):
        self._file.write_bytes(data)
        print(verb, name, self._file, sep="\t", file=self._process.stdin, flush=True)
        while (line := self._process.stdout.readline()) == "progress\n":
            on_data()
        code, reason, text = line.removesuffix("\n").split("\t")
        if code != "OK":
            raise Failure(code, reason, text)
        return self._file.read_bytes()


@contextmanager
def python_client(connect, address, ca=None, **options):
    """It connects with its first call, so that bad options fail that, as they do in C++."""
    options["tls"] = ca and tensorslice.Tls(ca)
    with ExitStack() as stack:
        yield _Python(lambda: stack.enter_context(connect(address, **options)))


@contextmanager
def cpp_client(address, **options):
    line = [programs.BIN / "scenario-client", address, *(f"{k}={v}" for k, v in options.items())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pipes["env"] = programs.environment(programs.FOR_CLIENTS)
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(line, **pipes) as process:
        yield _Cpp(process, Path(folder) / "tensor")
    assert process.returncode == 0


KINDS = {
    "blocking": lambda *args, **options: python_client(tensorslice.connect, *args, **options),
    "asyncio": lambda *args, **options: python_client(harness.connect_and_await, *args, **options),
    "c++": cpp_client,
}
