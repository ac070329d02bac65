"""What reading costs: pages touched, time by axis order, and memory for a file that exceeds it."""

import io
import mmap
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from .harness import GIB, MIB, cached_bytes, evict, medians, seconds, serve

MODES = ["map", "pread"]


def patch(programs: Path, scratch: Path) -> None:
    path, shape = scratch / "volume.npy", (2560, 2048, 1024)  # 20 GiB of float32.
    where, index = np.s_[1500:1532, 700:732, 500:532], "1500:1532, 700:732, 500:532"
    expected = np.arange(32**3, dtype=np.float32).reshape(32, 32, 32)
    print("| order | needed | map | pread | numpy.memmap |\n|---|--:|--:|--:|--:|")
    for order in "CF":
        volume = np.lib.format.open_memmap(path, "w+", np.float32, shape, order == "F")
        volume[where] = expected
        grid = np.ogrid[where]
        offsets = volume.offset + sum(g * s for g, s in zip(grid, volume.strides, strict=True))
        touched = [np.unique(offsets // mmap.PAGESIZE).size * mmap.PAGESIZE]
        del volume
        for mode in MODES:
            evict(path)
            with serve(programs, scratch, mode) as server:
                result = subprocess.check_output(server.slice_command(path.stem, index))
            assert np.array_equal(np.load(io.BytesIO(result)), expected)
            touched.append(cached_bytes(path))
        evict(path)
        assert np.array_equal(np.load(path, "r")[where], expected)
        touched.append(cached_bytes(path))
        print(f"| {order} | {' | '.join(f'{size / MIB:.1f} MiB' for size in touched)} |")
        path.unlink()


def time_stream(programs: Path, path: Path, mode: str, cold: bool) -> float:
    if cold:
        evict(path)
    with serve(programs, path.parent, mode) as server:
        command = server.slice_command(path.stem, "...")
        return seconds(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))


def time_numpy(path: Path, cold: bool) -> float:
    if cold:
        evict(path)
    return seconds(lambda: np.ascontiguousarray(np.load(path)))


def orders(programs: Path, scratch: Path) -> None:
    path = scratch / "tensor.npy"
    print("| tensor | cache | map | pread | NumPy, in-process |\n|---|---|--:|--:|--:|")
    for shape, order in [((8192, 8192), "C"), ((8192, 8192), "F"), ((256, 512, 512), "F")]:
        array = np.arange(1 << 26, dtype=np.int32).reshape(shape)
        np.save(path, np.asfortranarray(array) if order == "F" else array)
        for mode in MODES:
            evict(path)
            with serve(programs, scratch, mode) as server:
                result = subprocess.check_output(server.slice_command(path.stem, "..."))
            assert np.array_equal(np.load(io.BytesIO(result)), array)
        for cold in (True, False):
            contenders = {mode: partial(time_stream, programs, path, mode, cold) for mode in MODES}
            times = medians(contenders | {"numpy": partial(time_numpy, path, cold)}, 3)
            cells = " | ".join(f"{time:.2f} s" for time in times.values())
            print(f"| {shape}, {order} | {'cold' if cold else 'warm'} | {cells} |")


def huge(programs: Path, scratch: Path) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    path, rows = scratch / "huge.npy", memory * 5 // 4 // GIB
    tensor = np.lib.format.open_memmap(path, "w+", np.uint8, (rows, GIB))
    tensor[:, -1] = np.arange(rows) % 255 + 1
    header_bytes = tensor.offset
    del tensor
    print(f"A sparse file of {rows} GiB, with {memory / GIB:.1f} GiB of memory:\n")
    print("| mode | time | server's anonymous memory, at most |\n|---|--:|--:|")
    for mode in MODES:
        evict(path)
        with serve(programs, scratch, mode) as server:
            command = server.slice_command(path.stem, "...")
            with subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=MIB) as client:
                assert isinstance(client.stdout, io.BufferedReader)
                client.stdout.read(header_bytes)
                block, elapsed, peak = np.empty(4 * MIB, np.uint8), 0.0, 0
                for row in range(rows):
                    for _ in range(GIB // block.size):
                        elapsed += seconds(partial(client.stdout.readinto, block.data))
                        peak = max(peak, server.anonymous_bytes())
                    assert block[-1] == row % 255 + 1
                assert client.stdout.read() == b"" and client.wait() == 0
        print(f"| {mode} | {elapsed:.0f} s | {peak / MIB:.0f} MiB |")
