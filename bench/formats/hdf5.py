"""HDF5 and netCDF files, beside h5py and hidefix in the caller's own process."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import hidefix
import netCDF4
import numpy as np
from common.timing import Figures, Measure, Ways, interleave, overview, race, timed

import tensorslice

from .chunked import CHUNKS, PATTERNS, through
from .rig import Rig, volume


def write_deflated(rig: Rig) -> Path:
    if not (path := rig.data / "deflated.h5").exists():
        with h5py.File(path, "w") as file:
            file.create_dataset("v", data=volume(), chunks=CHUNKS, compression="gzip", shuffle=True)
    return path


def with_h5py(dataset: Any, indexes: list[Any]) -> Callable[[], list[Any]]:
    """It reads into memory that it has used before."""
    outs = [np.ones_like(np.broadcast_to(dataset.dtype.type(), dataset.shape)[i]) for i in indexes]

    def read() -> list[Any]:
        for index, out in zip(indexes, outs, strict=True):
            dataset.read_direct(out, index)
        return outs

    return read


def with_hidefix(path: Path, indexes: list[Any]) -> Callable[[], list[Any]]:
    """It has its index ready and all cores, and takes only slices."""
    dataset = hidefix.Index(path).dataset("v")

    def box_of(index: Any) -> tuple[slice, ...]:
        terms = [*(() if index is ... else index), *[slice(None)] * 3][:3]
        spans = (slice(term, term + 1) if isinstance(term, int) else term for term in terms)
        return tuple(slice(*span.indices(512)[:2]) for span in spans)

    boxes = list(map(box_of, indexes))
    return lambda: [dataset[box] for box in boxes]


def deflated(rig: Rig, rounds: int) -> Figures:
    figures = {}
    with h5py.File(path := write_deflated(rig), rdcc_nbytes=0) as file:
        for pattern, indexes in PATTERNS.items():
            peers = {"h5py": with_h5py(file["v"], indexes), "hidefix": with_hidefix(path, indexes)}
            seconds = race(
                rounds // 2 + 1, {"ours": through(rig.cold["deflated/v"], indexes)} | peers
            )
            figures[f"{pattern}_ms"] = seconds["ours"] * 1e3
            figures |= {f"{pattern}_vs_{peer}": seconds[peer] / seconds["ours"] for peer in peers}
    for peer in peers:
        figures |= overview((figures[f"{pattern}_vs_{peer}"] for pattern in PATTERNS), peer)
    return figures


def detector(rig: Rig, rounds: int) -> Figures:
    """Frames of photon counts in bitshuffle with LZ4, a chunk each, as X-ray detectors write."""
    y, x = np.ogrid[-1083:1084, -1035:1035]
    rate = 0.2 + 20 * np.exp(-np.hypot(y, x) / 200) * (1 + np.cos(np.hypot(y, x) / 9))
    chance = np.random.default_rng(0)
    with h5py.File(path := rig.data / "detector.h5", "w") as file:
        options = {"chunks": (1, *rate.shape), **hdf5plugin.Bitshuffle(cname="lz4")}
        frames = file.create_dataset("v", (16, *rate.shape), "u2", **options)
        for frame in range(len(frames)):
            frames[frame] = chance.poisson(rate)
    figures = {}
    patterns = {"whole": np.s_[...], "frame": np.s_[7], "region": np.s_[:, 900:1156, 900:1156]}
    with h5py.File(path, rdcc_nbytes=0) as file:
        for pattern, index in patterns.items():
            ways = {"ours": through(rig.cold["detector/v"], [index])}
            seconds = race(rounds, ways | {"h5py": with_h5py(file["v"], [index])})
            figures[f"{pattern}_ms"] = seconds["ours"] * 1e3
            figures[f"{pattern}_vs_h5py"] = seconds["h5py"] / seconds["ours"]
    return figures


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


def first_reads(
    rig: Rig, read: Callable[[tensorslice.Client], list[Any]], expected: list[Any], *flags: str
) -> Measure:
    """Each measurement meets a new server, which has not started its HDF5 helper either."""

    def once() -> float:
        with rig.new_server(*flags) as client:
            start = time.perf_counter()
            results = read(client)
            seconds = time.perf_counter() - start
        if not np.array_equal(results, expected):
            raise SystemExit("a value is wrong")
        return seconds

    return once


def copies_of(path: Path, count: int) -> list[Path]:
    """They are real copies, since the server knows a hard link for the file that it has read."""
    (folder := path.with_name(f"copies of {path.stem}")).mkdir()
    copies = [Path(shutil.copy(path, folder / f"{i}{path.suffix}")) for i in range(count)]
    time.sleep(0.1)  # The server trusts what it knows of a file once that has stopped changing.
    return copies


def first_beside_h5py(
    rig: Rig, rounds: int, paths: list[Path], key: str, index: Any
) -> dict[str, float]:
    """The seconds to read `index` of each file, in one call, in a call for each, and by h5py."""
    names = [f"{path.relative_to(rig.data).with_suffix('')}/{key}" for path in paths]

    def by_h5py() -> list[Any]:
        results = []
        for path in paths:
            with h5py.File(path) as file:
                results.append(file[key][index])
        return results

    expected = by_h5py()
    return interleave(
        rounds,
        batch=first_reads(rig, lambda client: client.run([(n, index) for n in names]), expected),
        calls=first_reads(rig, lambda client: [client.read(n, index) for n in names], expected),
        h5py=timed(by_h5py),
    )


def many_files(rig: Rig, rounds: int) -> Figures:
    """One point from each of 300 daily netCDF-4 files, of four compressed variables."""
    chance = np.random.default_rng(0)
    with netCDF4.Dataset(path := rig.data / "day.nc", "w") as file:
        file.setncatts({"title": "a day's weather", "Conventions": "CF-1.8"})
        for name, length in ("time", None), ("lat", 90), ("lon", 180):
            file.createDimension(name, length)
            axis = file.createVariable(name, "f8", (name,))
            axis.setncatts({"units": "1", "long_name": name})
            axis[:] = np.arange(length or 1)
        for name in "tas", "pr", "u", "v":
            field = file.createVariable(name, "f4", ("time", "lat", "lon"), zlib=True)
            field.setncatts({"units": "1", "long_name": name, "standard_name": name})
            field[0] = chance.random((90, 180))
    seconds = first_beside_h5py(rig, rounds // 2 + 1, copies_of(path, 300), "tas", (0, 60, 10))
    return {
        "batch_ms": seconds["batch"] * 1e3,
        "batch_vs_h5py": seconds["h5py"] / seconds["batch"],
        "calls_ms": seconds["calls"] * 1e3,
        "calls_vs_h5py": seconds["h5py"] / seconds["calls"],
    }


def many_chunks(rig: Rig, rounds: int) -> Figures:
    """A first read is a call on one of 8 files that are new. A later one reads another row."""
    sides, copies = {"thousand": 32, "million": 1000}, 8
    for name, side in sides.items():
        with h5py.File(rig.data / f"{name}.h5", "w") as file:
            dataset = file.create_dataset("v", (side, 16 * side), "u4", chunks=(1, 16))
            for row in range(side):
                dataset[row] = row

    def later(name: str) -> Callable[[], float]:
        tensor, chance = rig.cold[f"{name}/v"], np.random.default_rng(0)

        def read() -> None:
            row, column = chance.integers(tensor.shape).tolist()
            if tensor[row, column] != row:
                raise SystemExit("a value is wrong")

        return timed(read, calls=50)

    paths = copies_of(rig.data / "million.h5", copies)
    first = first_beside_h5py(rig, rounds // 2 + 1, paths, "v", np.s_[777, 5000:5016])
    shutil.rmtree(paths[0].parent)
    seconds = interleave(rounds, **{name: later(name) for name in sides})
    return {
        "first_ms": first["calls"] / copies * 1e3,
        "first_vs_h5py": first["h5py"] / first["calls"],
        **{f"later_of_a_{name}_us": seconds[name] * 1e6 for name in sides},
    }
