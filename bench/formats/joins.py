"""A point series through a daily archive, beside h5py, xarray, and VirtualiZarr with Icechunk."""

import io
import shutil
import time
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import icechunk
import netCDF4
import numpy as np
import virtualizarr
import xarray
import zarr
from common.timing import Figures, interleave, race, timed
from obspec_utils.registry import ObjectStoreRegistry
from obstore.store import LocalStore
from virtualizarr.parsers import HDFParser

import tensorslice

from .bucket import NAME, bucket_of
from .hdf5 import first_reads
from .rig import Rig

DAYS, POINT = 1000, np.s_[:, 60, 10]

# xarray's advice for files that are known to line up, which spares it comparing their coordinates.
TUNED: dict[str, Any] = {
    "combine": "nested",
    "concat_dim": "time",
    "data_vars": "minimal",
    "coords": "minimal",
    "compat": "override",
    "join": "override",
}


@cache
def write_archive(rig: Rig) -> list[Path]:
    """All files are packed alike, since VirtualiZarr would be wrong otherwise."""
    (folder := rig.data / "daily").mkdir()
    chance, latitudes = np.random.default_rng(0), np.arange(-89.5, 90)
    for day in range(DAYS):
        with netCDF4.Dataset(folder / f"d{day}.nc", "w") as file:
            axes = {"time": np.array([float(day)]), "lat": latitudes, "lon": np.arange(0.5, 360)}
            units = {"time": "days since 2000-01-01", "lat": "degrees_north", "lon": "degrees_east"}
            for name, values in axes.items():
                file.createDimension(name, None if name == "time" else len(values))
                file.createVariable(name, "f8", (name,)).units = units[name]
                file[name][:] = values
            tas = file.createVariable("tas", "i2", tuple(axes), zlib=True, fill_value=-32767)
            tas.setncatts({"scale_factor": 0.01, "add_offset": 270.0, "units": "K"})
            tas[0] = 300 - np.abs(latitudes)[:, None] / 2 + chance.standard_normal((180, 360))
    return [folder / f"d{day}.nc" for day in range(DAYS)]


def by_h5py(paths: list[Path]) -> list[Any]:
    series = []
    for path in paths:
        with h5py.File(path) as file:
            tas = file["tas"]
            series.append(tas[POINT] * tas.attrs["scale_factor"] + tas.attrs["add_offset"])
    return [np.concatenate(series)]


def by_xarray(files: list[Any], engine: str) -> list[Any]:
    with xarray.open_mfdataset(files, engine=engine, **TUNED) as data:
        return [data["tas"][POINT].values]


def in_icechunk(rig: Rig, paths: list[Path]) -> Any:
    """Returns the stored numbers of "tas", as an array of Zarr whose chunks are the files'."""
    prefix = f"file://{paths[0].parent}/"
    registry = ObjectStoreRegistry({prefix: LocalStore(paths[0].parent)})
    urls = [f"file://{path}" for path in paths]
    warnings.filterwarnings("ignore", "Numcodecs codecs")
    whole = virtualizarr.open_virtual_mfdataset(
        urls, registry=registry, parser=HDFParser(), **TUNED
    )
    icechunk.set_logs_filter("error")
    config = icechunk.RepositoryConfig.default()
    files = icechunk.local_filesystem_store(str(paths[0].parent))
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, files))
    shutil.rmtree(folder := rig.data / ".icechunk", ignore_errors=True)
    storage = icechunk.local_filesystem_storage(str(folder))
    repository = icechunk.Repository.create(
        storage, config, authorize_virtual_chunk_access={prefix: None}
    )
    session = repository.writable_session("main")
    whole.vz.to_icechunk(session.store)
    session.commit("the archive")
    return zarr.open_array(repository.readonly_session("main").store, path="tas", mode="r")


def first(rig: Rig, rounds: int) -> Figures:
    """From a new server to the first series. Only the server compares the files' coordinates."""
    paths = write_archive(rig)
    expected = by_h5py(paths)
    ours = first_reads(rig, lambda client: [client.concat("daily/*/tas", "time")[POINT]], expected)
    seconds = interleave(rounds, ours=ours, h5py=timed(lambda: by_h5py(paths)))
    start = time.perf_counter()
    if not np.array_equal(by_xarray(paths, "netcdf4"), expected):
        raise SystemExit("xarray disagrees")
    return {
        "ms": seconds["ours"] * 1e3,
        "vs_h5py": seconds["h5py"] / seconds["ours"],
        "vs_xarray": (time.perf_counter() - start) / seconds["ours"],
    }


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def again(rig: Rig, rounds: int) -> Figures:
    """The same series once more. Bytes are gRPC's on loopback, both ways, with TCP's headers."""
    paths = write_archive(rig)
    warm, cold = (client.concat("daily/*/tas", "time") for client in (rig.warm, rig.cold))
    stored = in_icechunk(rig, paths)
    seconds = race(
        rounds,
        {
            "ours": lambda: [warm[POINT]],
            "uncached": lambda: [cold[POINT]],
            "h5py": lambda: by_h5py(paths),
            "icechunk": lambda: [stored[POINT] * 0.01 + 270.0],
        },
    )
    with tensorslice.connect(rig.serve_tensors("127.0.0.1:0")) as client:
        joined = client.concat("daily/*/tas", "time")
        before = loopback_bytes()
        answer_bytes = sum(joined[POINT].nbytes for _ in range(10))
        wire_bytes = loopback_bytes() - before
    return {
        "ms": seconds["ours"] * 1e3,
        "vs_h5py": seconds["h5py"] / seconds["ours"],
        "vs_icechunk": seconds["icechunk"] / seconds["ours"],
        "uncached_vs_h5py": seconds["h5py"] / seconds["uncached"],
        "wire_bytes_per_byte": wire_bytes / answer_bytes,
    }


def many(rig: Rig, _rounds: int) -> Figures:
    """A member's share of joining small .npy files, and of reading them all, with 256 MiB."""
    figures = {}
    for count in 10_000, 100_000:
        (folder := rig.data / f"rows{count}").mkdir()
        for row in range(count):
            np.save(folder / f"{row}.npy", np.array([row]))
        with rig.new_server("--memory-limit=256MiB") as client:
            start = time.perf_counter()
            joined = client.concat(f"{folder.name}/*")
            middle = time.perf_counter()
            if not np.array_equal(joined[:], np.arange(count)):
                raise SystemExit("a value is wrong")
            figures[f"join_us_of_{count}"] = (middle - start) / count * 1e6
            figures[f"read_us_of_{count}"] = (time.perf_counter() - middle) / count * 1e6
            status = Path(f"/proc/{rig.last_started}/status").read_text()
            figures[f"peak_MiB_of_{count}"] = int(status.split("VmHWM:")[1].split()[0]) / 1024
        shutil.rmtree(folder)
    return figures


def in_bucket(rig: Rig, _rounds: int) -> Figures:
    """From nothing to the first series. s3fs fetches the files whole, 128 at once."""
    paths, bucket = write_archive(rig), bucket_of(rig)
    expected, key = by_h5py(paths), bucket.put(paths[0].parent)

    def ours(client: tensorslice.Client) -> list[Any]:
        return [client.concat("b/daily/*/tas", "time")[POINT]]

    before = bucket.traffic()[0]
    seconds = first_reads(rig, ours, expected, f"--mount=b=s3://{NAME}")()
    requests = bucket.traffic()[0] - before
    start = time.perf_counter()
    fetched = bucket.files.cat([f"{key}/{path.name}" for path in paths], batch_size=128)
    files = [io.BytesIO(fetched[f"{key}/{path.name}"]) for path in paths]
    if not np.array_equal(by_xarray(files, "h5netcdf"), expected):
        raise SystemExit("xarray disagrees")
    ratio = (time.perf_counter() - start) / seconds
    return {"ms": seconds * 1e3, "requests": requests, "vs_xarray_over_s3fs": ratio}
