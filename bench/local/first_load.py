"""One rank of GPT-2 as the first load of a new process, which has no used memory to fill.

Run as a program, it does one way once, and prints its seconds and a checksum.
"""

import os
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from common.programs import Programs, read_line
from common.timing import Figures, interleave
from safetensors import safe_open

import tensorslice.torch

from .jobs import gpt2_cuts, store_gpt2

CUTS = gpt2_cuts(is_split=True)
State = dict[str, torch.Tensor]


def through_server(_: Path, address: str) -> State:
    state: State = tensorslice.torch.load(tensorslice.connect(address), "gpt2", CUTS)
    return state


def safe_open_pt(path: Path, _: str) -> State:
    """Without the copy, a slice is only a view of the mapped file."""
    file, dense = safe_open(path, "pt"), torch.contiguous_format
    return {key: file.get_slice(key)[cut].clone(memory_format=dense) for key, cut in CUTS.items()}


def safe_open_np(path: Path, _: str) -> State:
    file = safe_open(path, "np")
    return {key: torch.from_numpy(file.get_slice(key)[cut]) for key, cut in CUTS.items()}


WAYS = {"tensorslice": through_server, "safe_open_pt": safe_open_pt, "safe_open_np": safe_open_np}


def measure(programs: Programs, address: str, rounds: int) -> Figures:
    path, checksums = store_gpt2(programs), set()

    def in_new_process(way: str) -> Callable[[], float]:
        def once() -> float:
            os.utime(path)  # The server must then parse and map the file anew.
            process = programs.start(sys.executable, "-m", __name__, way, path, address)
            seconds, checksum = read_line(process).split()
            process.wait()
            checksums.add(checksum)
            return float(seconds)

        return once

    seconds = interleave(rounds, **{way: in_new_process(way) for way in WAYS})
    if len(checksums) > 1:
        raise SystemExit("the contenders disagree")
    ours = seconds["tensorslice"]
    ratios = {f"vs_{way}": each / ours for way, each in seconds.items() if way != "tensorslice"}
    return {f"{way}_ms": each * 1e3 for way, each in seconds.items()} | ratios


def main(way: str, path: str, address: str) -> None:
    # A virtual machine may give free memory back to its host, and then pays ten times as much for
    # a page. This gives every way free pages that the host has just supplied.
    np.ones(512 << 20, np.uint8)
    start = time.perf_counter()
    state = WAYS[way](Path(path), address)
    arrays = [state[key].numpy() for key in CUTS]
    for array in arrays:  # Pages that the server has filled must be mapped here too.
        array.reshape(-1)[::1024].max()
    seconds = time.perf_counter() - start
    print(seconds, hash(tuple(zlib.crc32(array) for array in arrays)))


if __name__ == "__main__":
    main(*sys.argv[1:])
