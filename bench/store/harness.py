"""Real servers, and the page cache under their files."""

import ctypes
import mmap
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MIB = 1 << 20
GIB = 1 << 30


@dataclass
class Server:
    programs: Path
    address: str
    pid: int

    def slice_command(self, name: str, index: str) -> list[str]:
        """Writes the slice to standard output, as a .npy file."""
        program = str(self.programs / "tensorslice")
        return [program, "--server", self.address, "slice", name, index, "-o", "-"]

    def anonymous_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0]) * 1024


@contextmanager
def serve(programs: Path, data: Path, mode: str = "map") -> Iterator[Server]:
    flags = ["--listen", "127.0.0.1:0", "--data", str(data), "--read-mode", mode]
    flags += ["--log-level=warning", "--shutdown-delay=0"]
    command = [str(programs / "tensorslice-server"), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield Server(programs, process.stdout.readline().split()[-1], process.pid)
        finally:
            process.terminate()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of what each contender returns. They take turns, so that drift hits all alike."""
    turns = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in contenders}


def cached_bytes(path: Path) -> int:
    """How much of the file is in the page cache."""
    view = np.memmap(path, np.uint8, "r")
    pages = np.zeros(-(-view.size // mmap.PAGESIZE), np.uint8)
    mincore = ctypes.CDLL(None).mincore
    mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    if mincore(view.ctypes.data, view.size, pages.ctypes.data) != 0:
        raise OSError(f"mincore failed on {path}")
    return int(np.count_nonzero(pages & 1)) * mmap.PAGESIZE


def evict(path: Path) -> None:
    """Drops the file, which nobody may have mapped, from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(path) > 0:
        raise OSError(f"{path} stays in memory: choose a --directory on a disk")
