"""Epochs of training data, with the CPU seconds that the client and the server take together."""

import time
from collections.abc import Callable, Iterable
from statistics import median
from typing import Any

import numpy as np
import torch
import zarr
from common.programs import Programs
from common.timing import Figures, interleave
from kernels.cases import Array
from torch.utils.data import DataLoader, Dataset

import tensorslice
from tensorslice.torch import Shuffled, Windows

Epochs = dict[str, Callable[[], Iterable[Any]]]

SHARDS, SHARD_TOKENS = 100, 1 << 21
WINDOW, BATCH, BATCHES = 1025, 64, 2000
ROWS, COLUMNS, CHUNK_ROWS = 1 << 18, 768, 1024


def cpu_seconds(server: int) -> float:
    """Of this process and that one. The clock's id is the one that clock_getcpuclockid gives."""
    return time.process_time() + time.clock_gettime(~server << 3 | 2)


def serve(programs: Programs, name: str) -> tuple[tensorslice.Client, int]:
    """A local client and its server's process. That keeps no decoded chunks, as it could not for a
    data set of real size."""
    time.sleep(0.1)  # The server trusts what it knows of a file once that has stopped changing.
    socket = programs.data / f"{name}.socket"
    programs.serve_tensors("127.0.0.1:0", "--local-listen", socket, "--cache-size=0")
    client = programs.stack.enter_context(tensorslice.connect(f"local:{socket}"))
    return client, programs.last_started


def race_epochs(rounds: int, server: int, items: int, unit: str, epochs: Epochs) -> Figures:
    """Each way's rate, and its CPU seconds for an epoch of so many items."""
    spent: dict[str, list[float]] = {name: [] for name in epochs}

    def measure(name: str) -> float:
        time.sleep(0.05)  # PyTorch's idle threads spin for a while.
        cpu, start = cpu_seconds(server), time.perf_counter()
        for _ in epochs[name]():
            pass
        seconds = time.perf_counter() - start
        spent[name].append(cpu_seconds(server) - cpu)
        return seconds

    seconds = interleave(rounds, **{name: lambda n=name: measure(n) for name in epochs})
    figures = {}
    for name in epochs:
        figures[f"{name}_{unit}_per_s"] = items / seconds[name]
        figures[f"{name}_cpu_s"] = median(spent[name])
    return figures


class MappedWindows(Dataset[torch.Tensor]):
    """Windows of plain arrays on mapped files, which are cut faster than a numpy.memmap is."""

    def __init__(self, shards: list[Array], starts: Array) -> None:
        self._shards = shards
        self._places = np.stack(np.divmod(starts, SHARD_TOKENS), axis=1).tolist()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, position: int) -> torch.Tensor:
        shard, at = self._places[position]
        return torch.from_numpy(self._shards[shard][at : at + WINDOW].astype(np.int64))

    def loop(self) -> Iterable[torch.Tensor]:
        """Each window is cast straight into its batch."""
        for first in range(0, len(self), BATCH):
            batch = np.empty((BATCH, WINDOW), np.int64)
            for row, (shard, at) in enumerate(self._places[first : first + BATCH]):
                batch[row] = self._shards[shard][at : at + WINDOW]
            yield torch.from_numpy(batch)


def shards(programs: Programs, rounds: int) -> Figures:
    """Batches of 64 random windows of 1,025 tokens as int64, from 100 files of uint16."""
    chance = np.random.default_rng(0)
    (folder := programs.data / "shards").mkdir()
    paths = [folder / f"{number}.npy" for number in range(SHARDS)]
    for path in paths:
        np.save(path, chance.integers(50257, size=SHARD_TOKENS, dtype=np.uint16))
    client, server = serve(programs, "shards")
    starts = chance.integers(SHARD_TOKENS - WINDOW, size=BATCHES * BATCH)
    starts += chance.integers(SHARDS, size=len(starts)) * SHARD_TOKENS
    mapped = MappedWindows([np.asarray(np.load(path, mmap_mode="r")) for path in paths], starts)
    tokens = client.concat("shards/*").astype(np.int64)
    windows = Windows(tokens, starts, WINDOW)
    epochs: Epochs = {
        "memmap_loop": mapped.loop,
        "batches": lambda: windows.batches(BATCH),
        "calls": lambda: (tokens.windows(s, WINDOW).read() for s in starts.reshape(-1, BATCH)),
        "memmap_loader": lambda: DataLoader(mapped, BATCH),
        "loader": lambda: DataLoader(windows, BATCH),
    }
    for expected, *others in zip(*(epoch() for epoch in epochs.values()), strict=True):
        if not all(np.array_equal(expected, other) for other in others):
            raise SystemExit("the contenders disagree")
    figures = race_epochs(rounds // 2 + 1, server, BATCHES, "batches", epochs)
    pairs = ("batches", "memmap_loop"), ("calls", "memmap_loop"), ("loader", "memmap_loader")
    return figures | {
        f"{ours}_vs_{peer}": figures[f"{ours}_batches_per_s"] / figures[f"{peer}_batches_per_s"]
        for ours, peer in pairs
    }


def shuffled(programs: Programs, rounds: int) -> Figures:
    """Batches of 256 rows from 768 MiB of Zarr, in chunks of 3 MiB with zarr-python's codec."""
    chance, shape = np.random.default_rng(0), (ROWS, COLUMNS)
    array = zarr.create_array(
        programs.data / "features.zarr", shape=shape, chunks=(CHUNK_ROWS, COLUMNS), dtype="f4"
    )
    step = 32 * CHUNK_ROWS
    for first in range(0, ROWS, step):
        rows = chance.standard_normal((step, COLUMNS), np.float32).round(2)
        rows[:, 0] = np.arange(first, first + step)
        array[first : first + step] = rows
    client, server = serve(programs, "shuffled")
    batches = Shuffled(client["features"], 256)

    def sums(rows: Any) -> Array:
        """Each row's number, and a checksum of it."""
        rows = np.asarray(rows)
        return np.stack([rows[:, 0].astype(np.int64), rows.view(np.int32).sum(axis=1)], axis=1)

    def ordered(rows: int) -> Iterable[Any]:
        return (array[first : first + rows] for first in range(0, ROWS, rows))

    ours, theirs = (np.concatenate(list(map(sums, each))) for each in (batches, ordered(step)))
    if not np.array_equal(ours[ours[:, 0].argsort()], theirs):
        raise SystemExit("the contenders disagree")
    epochs: Epochs = {
        "shuffled": lambda: batches,
        "zarr_by_8_chunks": lambda: ordered(8 * CHUNK_ROWS),
        "zarr_by_32_chunks": lambda: ordered(step),
    }
    figures = race_epochs(rounds // 2 + 1, server, ROWS, "rows", epochs)
    ours_rate, *rates = (figures[f"{name}_rows_per_s"] for name in epochs)
    return figures | {"vs_ordered_zarr": ours_rate / max(rates)}


LOADERS = {loader.__name__: loader for loader in (shards, shuffled)}
