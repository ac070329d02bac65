"""One call over many files or objects, beside a call for each."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from common.timing import Figures, interleave, race

from tensorslice import Client

from .bucket import NAME, bucket_of
from .hdf5 import first_reads
from .rig import Rig

VALUES = np.random.default_rng(0).random((64, 100, 100), np.float32)
KEYS = [f"{i:02}" for i in range(len(VALUES))]
WINDOW = np.s_[40:72, 50:82]
THREADS = 32

Read = Callable[[Client], list[Any]]


@cache
def write(rig: Rig, kind: str) -> Path:
    """Each of VALUES as one of "files", of "arrays" of Zarr, or of those in "archive.zip"."""
    path = rig.data / kind
    if kind == "archive.zip":
        shutil.make_archive(str(path.with_suffix("")), "zip", write(rig, "arrays"))
    elif kind == "arrays":
        group = zarr.create_group(path)
        for key, values in zip(KEYS, VALUES, strict=True):
            group.create_array(key, data=values, chunks=values.shape)
    else:
        path.mkdir()
        for key, values in zip(KEYS, VALUES, strict=True):
            np.save(path / f"{key}.npy", values)
    return path


def windows(rig: Rig, rounds: int) -> Figures:
    """A batch of 64 windows over 64 local files, beside the same windows over 16."""
    (folder := rig.data / "copies").mkdir()
    for key in KEYS:
        np.save(folder / f"{key}.npy", VALUES[0])

    def over(count: int) -> Callable[[], list[Any]]:
        parts = [(f"copies/{KEYS[i % count]}", np.s_[i : i + 32, 50:82]) for i in range(64)]
        return lambda: rig.cold.run(parts)

    seconds = race(rounds, {"64": over(64), "16": over(16)})
    return {"us": seconds["64"] * 1e6, "vs_16_files": seconds["16"] / seconds["64"]}


def beside_calls(
    rig: Rig, rounds: int, whole: Read, each: Callable[[Client, str], Any], expected: list[Any]
) -> Figures:
    """`whole` is one call, and `each` is called for every key, on threads. Every server is new."""

    def calls(client: Client) -> list[Any]:
        with ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(each, [client] * len(KEYS), KEYS))

    ways = {
        name: first_reads(rig, read, expected, f"--mount=b=s3://{NAME}")
        for name, read in {"whole": whole, "calls": calls}.items()
    }
    before = bucket_of(rig).traffic()[0]
    ways["whole"]()
    requests = bucket_of(rig).traffic()[0] - before
    seconds = interleave(rounds, **ways)
    ratio = seconds["calls"] / seconds["whole"]
    return {"ms": seconds["whole"] * 1e3, "requests": requests, "vs_calls": ratio}


def folder_in_bucket(rig: Rig, kind: str) -> str:
    bucket_of(rig).put(path := write(rig, kind))
    return f"b/{path.stem}/"


def batch(rig: Rig, rounds: int, kind: str = "files") -> Figures:
    """A window of each of 64 objects."""
    folder = folder_in_bucket(rig, kind)
    return beside_calls(
        rig,
        rounds,
        lambda client: client.run([(folder + key, WINDOW) for key in KEYS]),
        lambda client, key: client.read(folder + key, WINDOW),
        [values[WINDOW] for values in VALUES],
    )


def shapes(rig: Rig, rounds: int, kind: str) -> Figures:
    folder = folder_in_bucket(rig, kind)
    return beside_calls(
        rig,
        rounds,
        lambda client: [tensor.shape for tensor in client.list(folder)],
        lambda client, key: client[folder + key].shape,
        [values.shape for values in VALUES],
    )


def labelled(**parts: Figures) -> Figures:
    return {f"{name}_{label}": value for name in parts for label, value in parts[name].items()}


def listing(rig: Rig, rounds: int) -> Figures:
    """The shapes of 64 files, and of 64 Zarr arrays."""
    return labelled(**{kind: shapes(rig, rounds, kind) for kind in ("files", "arrays")})


def zipped(rig: Rig, rounds: int) -> Figures:
    """The shapes, and a window each, of the 64 arrays of one zipped Zarr store."""
    kind = "archive.zip"
    return labelled(listing=shapes(rig, rounds, kind), batch=batch(rig, rounds, kind))
