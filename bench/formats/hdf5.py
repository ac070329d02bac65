"""HDF5 and netCDF files, beside h5py in the caller's own process."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import h5py
import netCDF4
import numpy as np
from common.timing import Figures, Ways, interleave, race, timed

from .chunked import CHUNKS, PATTERNS, through
from .rig import Rig, volume


def write_deflated(rig: Rig) -> Path:
    if not (path := rig.data / "deflated.h5").exists():
        with h5py.File(path, "w") as file:
            file.create_dataset("v", data=volume(), chunks=CHUNKS, compression="gzip", shuffle=True)
    return path


def with_h5py(dataset: Any, indexes: list[Any]) -> Callable[[], list[Any]]:
    """It reads into memory that it has used before."""
    outs = [np.ones_like(volume()[index]) for index in indexes]

    def read() -> list[Any]:
        for index, out in zip(indexes, outs, strict=True):
            dataset.read_direct(out, index)
        return outs

    return read


def deflated(rig: Rig, rounds: int) -> Figures:
    figures = {}
    with h5py.File(write_deflated(rig), rdcc_nbytes=0) as file:
        for pattern, indexes in PATTERNS.items():
            ours = through(rig.cold["deflated/v"], indexes)
            seconds = race(rounds // 2 + 1, {"ours": ours, "h5py": with_h5py(file["v"], indexes)})
            figures[f"{pattern}_ms"] = seconds["ours"] * 1e3
            figures[f"{pattern}_vs_h5py"] = seconds["h5py"] / seconds["ours"]
    ratios = [figures[f"{pattern}_vs_h5py"] for pattern in PATTERNS]
    return figures | {"geomean_vs_h5py": geometric_mean(ratios)}


def contiguous(rig: Rig, rounds: int) -> Figures:
    """Classic netCDF is big-endian, so each of its elements is swapped too."""
    with h5py.File(rig.data / "contiguous.h5", "w") as file:
        file["v"] = volume()
    with netCDF4.Dataset(rig.data / "classic.nc", "w", format="NETCDF3_64BIT_DATA") as file:
        axes = [file.createDimension(name, 512).name for name in "zyx"]
        file.createVariable("v", "u2", axes, fill_value=False)[:] = volume()
    figures = {}
    for pattern, indexes in PATTERNS.items():
        names = {"npy": "flat", "hdf5": "contiguous/v", "netcdf": "classic/v"}
        ways: Ways = {kind: through(rig.cold[name], indexes) for kind, name in names.items()}
        seconds = race(rounds, ways)
        for kind in ("hdf5", "netcdf"):
            figures[f"{kind}_{pattern}_vs_npy"] = seconds["npy"] / seconds[kind]
    return figures


def many_chunks(rig: Rig, rounds: int) -> Figures:
    """A first read opens a file under a new name. A later one reads another row."""
    sides = {"thousand": 32, "million": 1000}
    for name, side in sides.items():
        with h5py.File(rig.data / f"{name}.h5", "w") as file:
            dataset = file.create_dataset("v", (side, 16 * side), "u4", chunks=(1, 16))
            for row in range(side):
                dataset[row] = row
    for number in range(2000):
        os.link(rig.data / "million.h5", rig.data / f"link{number}.h5")
    time.sleep(0.1)
    serial = itertools.count()

    def with_ours() -> list[Any]:
        return [rig.cold.read(f"link{next(serial)}/v", np.s_[777, 5000:5016])]

    def with_theirs() -> list[Any]:
        with h5py.File(rig.data / "million.h5") as file:
            return [file["v"][777, 5000:5016]]

    def later(name: str) -> Callable[[], float]:
        tensor, chance = rig.cold[f"{name}/v"], np.random.default_rng(0)

        def read() -> None:
            row, column = chance.integers(tensor.shape).tolist()
            if tensor[row, column] != row:
                raise SystemExit("a value is wrong")

        return timed(read, calls=50)

    first = race(rounds // 2 + 1, {"ours": with_ours, "h5py": with_theirs})
    seconds = interleave(rounds, **{name: later(name) for name in sides})
    return {
        "first_ms": first["ours"] * 1e3,
        "first_vs_h5py": first["h5py"] / first["ours"],
        **{f"later_of_a_{name}_us": seconds[name] * 1e6 for name in sides},
    }
