"""Summaries from Python: of a plain file, of compressed ones, and of a daily archive."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray
from common.timing import Figures, interleave, race, timed

import tensorslice

from . import chunked, joins
from .rig import Rig, volume


def plain(rig: Rig, rounds: int) -> Figures:
    """A maximum projection and a mean of each plane, beside NumPy on the mapped file."""
    mapped, figures = np.load(rig.data / "flat.npy", mmap_mode="r"), {}
    jobs: dict[str, Callable[[Any], Any]] = {
        "max": lambda array: np.max(array, 0),
        "mean": lambda array: np.mean(array, (1, 2)),
    }
    with tensorslice.connect(rig.serve_tensors("127.0.0.1:0")) as far:
        arrays = {"local": rig.cold["flat"], "grpc": far["flat"], "numpy": mapped}
        for name, job in jobs.items():
            ways: Any = {key: lambda a=a, job=job: [job(a)] for key, a in arrays.items()}
            seconds = race(rounds, ways)
            for key in "local", "grpc":
                figures[f"{name}_{key}_ms"] = seconds[key] * 1e3
                figures[f"{name}_{key}_vs_numpy"] = seconds["numpy"] / seconds[key]
    return figures


def compressed(rig: Rig, rounds: int) -> Figures:
    """The time of a mean over that of decoding, which is reading two elements of every chunk."""
    figures, expected = {}, volume().mean(0)
    for store in "blosc", "zstd":
        chunked.write(rig.data / f"{store}.zarr", store, volume())
        time.sleep(0.1)
        tensor = rig.cold[store]
        if not np.array_equal(tensor.mean(0).read(), expected):
            raise SystemExit("the mean is wrong")
        ends = np.sort(np.r_[0:512:64, 63:512:64])
        decode = timed(tensor.lazy.oindex[ends, ends, ends].read)
        seconds = interleave(rounds, mean=timed(tensor.mean(0).read), decode=decode)
        figures[f"{store}_ms"] = seconds["mean"] * 1e3
        figures[f"{store}_over_decoding"] = seconds["mean"] / seconds["decode"]
    return figures


def daily(rig: Rig, rounds: int) -> Figures:
    """The mean over time, once both have opened the files. dask has a thread for each core."""
    paths = joins.write_archive(rig)
    cold, warm = (c.concat("daily/*/tas", "time").nanmean("time") for c in (rig.cold, rig.warm))
    with (
        xarray.set_options(file_cache_maxsize=len(paths)),
        xarray.open_mfdataset(paths, engine="netcdf4", **joins.TUNED) as data,
    ):
        mean = data["tas"].mean("time")
        if not all(np.allclose(view.read(), mean.values, 1e-12) for view in (cold, warm)):
            raise SystemExit("xarray disagrees")
        seconds = interleave(
            rounds, cold=timed(cold.read), warm=timed(warm.read), xarray=timed(mean.compute)
        )
    return {
        "uncached_ms": seconds["cold"] * 1e3,
        "uncached_vs_xarray": seconds["xarray"] / seconds["cold"],
        "cached_vs_xarray": seconds["xarray"] / seconds["warm"],
    }
