"""How long a newcomer waits: for a listing, for `show`, and for the first slice from Python."""

import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tensorslice

from .harness import evict, medians, seconds, serve
from .names import fill

COUNT = 100_000


def time_lines(command: list[str], lines: int) -> float:
    start = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    elapsed = time.perf_counter() - start
    if output.count(b"\n") < lines:
        raise SystemExit(f"{command} printed too little")
    return elapsed


def look(programs: Path, scratch: Path) -> None:
    many, huge = fill(scratch / "many", COUNT), scratch / "huge.npy"
    np.lib.format.open_memmap(huge, "w+", np.float32, (125_000, 200_000)).flush()
    os.environ["PATH"] = f"{programs.resolve()}:{os.environ['PATH']}"

    def with_new_server(lines: int, *words: str) -> float:
        evict(huge)
        with serve(programs, scratch) as server:
            return time_lines(["tensorslice", "--server", server.address, *words], lines)

    def first_slice() -> float:
        start = time.perf_counter()
        with tensorslice.open(scratch) as client:
            return time.perf_counter() - start + seconds(lambda: client["many/t7"][1:])

    jobs: dict[str, Callable[[], float]] = {
        "`find`": partial(time_lines, ["find", str(many)], COUNT),
        "`ls --names`": partial(with_new_server, COUNT, "ls", "--names", "many/"),
        "`ls`": partial(with_new_server, COUNT, "ls", "many/"),
        "`show --draw` of 100 GB": partial(with_new_server, 30, "show", "huge", "--draw"),
        "`tensorslice.open` and a slice": first_slice,
    }
    print("| job | time |\n|---|--:|")
    for job, median in medians(jobs, 7).items():
        print(f"| {job} | {median * 1e3:.0f} ms |")
