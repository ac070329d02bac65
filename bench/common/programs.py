"""Servers and C++ drivers, and their data in memory."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from kernels.cases import Array, Source

# Gives a C++ driver an order, and returns its answer: see wire/driver.cc.
Order = Callable[..., list[float]]


class Programs:
    """Everything that it starts is ended when `stack` closes."""

    def __init__(self, stack: ExitStack, folder: Path, out_bytes: int) -> None:
        self.stack, self.folder = stack, folder
        self.data = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        # Every driver delivers into this same memory.
        self.out: Array = np.memmap(self.data / "out", np.uint8, "w+", shape=out_bytes)
        self.idle = self.serve(folder / "wire-driver", "idle")

    def start(self, *command: str | Path) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        # The allocator is tuned only for the peers in this process.
        environment = {name: text for name, text in os.environ.items() if name != "GLIBC_TUNABLES"}
        process = self.stack.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        )
        self.stack.callback(process.terminate)
        self.last_started = process.pid
        return process

    def serve(self, *command: str | Path) -> str:
        """Starts a server, and returns its address."""
        return read_line(self.start(*command)).removeprefix("listening on ")

    def serve_tensors(self, listen: str, *flags: str | Path, within: Sequence[str] = ()) -> str:
        addresses = ("--listen", listen, "--metrics-listen", "127.0.0.1:0")
        settings = ("--data", self.data, "--writable", "--log-level=error", "--shutdown-delay=0")
        return self.serve(
            *within, self.folder / "tensorslice-server", *addresses, *settings, *flags
        )

    def drive(self, server: str, *access: str, within: Sequence[str] = ()) -> Order:
        driver = self.start(
            *within, self.folder / "wire-driver", server, self.idle, self.data / "out", *access
        )

        def order(*words: str | int) -> list[float]:
            print(*words, file=driver.stdin, flush=True)
            return [float(number) for number in read_line(driver).split()]

        return order

    def path_of(self, case: Source) -> Path:
        return self.data / f"{case.name}.npy"

    def store(self, case: Source) -> Array:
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
