"""The servers, their clients and their data, all on loopback and in memory."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from kernels.cases import Array, SliceCase

from . import flight_peer, socket_peer

BULK = SliceCase("bulk", "float32", (131072, 512), "...")


class Rig:
    """Everything that it starts is ended when `stack` closes."""

    def __init__(self, stack: ExitStack, programs: Path, unix: bool) -> None:
        self.stack = stack
        self.data = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self.bulk = self.store(BULK)
        # Every contender delivers into this same memory.
        self.out: Array = np.memmap(self.data / "out", np.uint8, "w+", shape=BULK.source_bytes)

        listen = f"unix:{self.data}/socket" if unix else "127.0.0.1:0"
        server = self.serve(
            programs / "tensorslice-server", "--listen", listen, "--data", self.data, "--writable"
        )
        self.address = server
        idle = self.serve(programs / "wire-driver", "idle")
        self.driver = self.start(programs / "wire-driver", server, idle, self.data / "out")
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

    def order(self, *words: str | int) -> list[float]:
        """Gives the C++ driver an order: see driver.cc."""
        print(*words, file=self.driver.stdin, flush=True)
        return [float(number) for number in read_line(self.driver).split()]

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
