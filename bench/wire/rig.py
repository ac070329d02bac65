"""The servers, their clients and their data, all on loopback and in memory."""

import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from kernels.cases import Array, SliceCase

from . import flight_peer, socket_peer

BULK = SliceCase("bulk", "float32", (131072, 512), "...")

# Gives a C++ driver an order, and returns its answer: see driver.cc.
Order = Callable[..., list[float]]


class Rig:
    """Everything that it starts is ended when `stack` closes."""

    def __init__(self, stack: ExitStack, programs: Path, unix: bool) -> None:
        self.stack = stack
        self.data = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self.bulk = self.store(BULK)
        # Every contender delivers into this same memory.
        self.out: Array = np.memmap(self.data / "out", np.uint8, "w+", shape=BULK.source_bytes)

        listen = f"unix:{self.data}/socket" if unix else "127.0.0.1:0"
        self.programs = programs
        self.address = self.serve_tensors(listen)
        self.idle = self.serve(programs / "wire-driver", "idle")
        self.order = self.drive(self.address)
        python = (sys.executable, "-m")
        self.flight = flight_peer.Client(self.serve(*python, flight_peer.__name__, self.data))
        self.socket = socket_peer.Client(
            self.serve(*python, socket_peer.__name__, self.path_of(BULK))
        )

    def start(self, *command: str | Path) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        process = self.stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        )
        self.stack.callback(process.terminate)
        return process

    def serve(self, *command: str | Path) -> str:
        """Starts a server, and returns its address."""
        return read_line(self.start(*command)).removeprefix("listening on ")

    def serve_tensors(self, listen: str, *flags: str | Path) -> str:
        addresses = ("--listen", listen, "--metrics-listen", "127.0.0.1:0")
        settings = ("--data", self.data, "--writable", "--log-level=warning", "--shutdown-delay=0")
        return self.serve(self.programs / "tensorslice-server", *addresses, *settings, *flags)

    def drive(self, server: str, *access: str) -> Order:
        driver = self.start(
            self.programs / "wire-driver", server, self.idle, self.data / "out", *access
        )

        def order(*words: str | int) -> list[float]:
            print(*words, file=driver.stdin, flush=True)
            return [float(number) for number in read_line(driver).split()]

        return order

    def drive_secured(self) -> Order:
        """Starts a second server, with TLS and a token, and a driver for it."""
        certificate, key, tokens = (self.data / name for name in ("crt", "key", "tokens"))
        make = ["openssl", "req", "-x509", "-noenc", "-subj", "/CN=bench"]
        make += ["-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(
            [*make, "-out", certificate, "-keyout", key], check=True, capture_output=True
        )
        token = secrets.token_hex()
        tokens.write_text(f"{token} read-only")
        flags = ("--tls-cert", certificate, "--tls-key", key, "--token-file", tokens)
        return self.drive(self.serve_tensors("127.0.0.1:0", *flags), certificate.read_text(), token)

    def path_of(self, case: SliceCase) -> Path:
        return self.data / f"{case.name}.npy"

    def store(self, case: SliceCase) -> Array:
        """Writes random data for `case` where the servers find it."""
        words = np.random.default_rng(0).bit_generator.random_raw(case.source_bytes // 8)
        array: Array = np.asarray(words).view(case.dtype).reshape(case.shape)
        np.save(self.path_of(case), array)
        return array


def read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    if line := process.stdout.readline().strip():
        return line
    raise RuntimeError(f"{process.args!r} ended")
