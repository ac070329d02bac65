"""TIFF files beside tifffile and GDAL, and NIfTI files beside nibabel."""

import os
from collections.abc import Callable
from typing import Any

import nibabel
import numpy as np
import rasterio
import rasterio.windows
import tifffile
import torch
import zarr
from common.timing import Figures, race
from kernels.cases import Array

from .bucket import bucket_of
from .rig import Rig, volume

COMPRESSIONS: dict[str, dict[str, Any]] = {
    "deflate": {"compression": "zlib", "predictor": True},
    "lzw": {"compression": "lzw"},
    "zstd": {"compression": "zstd"},
}


def stacks(rig: Rig, rounds: int) -> Figures:
    """256 planes, read whole. tifffile has every core, and writes into memory that it has used."""
    figures, out = {}, volume()[:256].copy()
    for name, options in COMPRESSIONS.items():
        tifffile.imwrite(path := rig.data / f"stack_{name}.tif", volume()[:256], **options)
        tensor = rig.cold[path.stem]
        with tifffile.TiffFile(path) as file:
            ways: Any = {
                "ours": lambda tensor=tensor: [tensor.read()],
                "tifffile": lambda file=file: [file.asarray(out=out, maxworkers=os.cpu_count())],
            }
            seconds = race(rounds, ways)
        figures[f"{name}_ms"] = seconds["ours"] * 1e3
        figures[f"{name}_vs_tifffile"] = seconds["tifffile"] / seconds["ours"]
    return figures


def mosaic() -> Array:
    """8,192 pixels square, of 256 planes."""
    return volume()[:256].reshape(16, 16, 512, 512).transpose(0, 2, 1, 3).reshape(8192, 8192)


def patches(rig: Rig, rounds: int) -> Figures:
    """64 patches of 224 pixels square, one after another and in a batch, from tiles of 256."""
    figures, corners = {}, np.random.default_rng(0).integers(0, 8192 - 224, (64, 2))
    boxes = [np.s_[y : y + 224, x : x + 224] for y, x in corners]
    for name, options in COMPRESSIONS.items():
        path = rig.data / f"tiled_{name}.tif"
        tifffile.imwrite(path, mosaic(), tile=(256, 256), **options)
        tensor = rig.cold[path.stem]
        with tifffile.imread(path, aszarr=True, maxworkers=os.cpu_count()) as store:
            array = zarr.open(store, mode="r")
            ways: Any = {
                "single": lambda tensor=tensor: [tensor[box] for box in boxes],
                "batch": lambda tensor=tensor: list(tensor.windows(corners, (224, 224)).read()),
                "zarr": lambda array=array: [array[box] for box in boxes],
            }
            seconds = race(rounds, ways)
        for way in "single", "batch":
            figures[f"{name}_{way}_vs_zarr"] = seconds["zarr"] / seconds[way]
    return figures


def plain(rig: Rig, rounds: int) -> Figures:
    tifffile.imwrite(rig.data / "plain.tif", volume())
    tensors, figures = {name: rig.cold[name] for name in ("flat", "plain")}, {}
    for label, index in {"patch": np.s_[100:228, 50:306, 200:456], "row": np.s_[7, 9]}.items():
        ways: Any = {name: lambda t=t, i=index: [t[i]] for name, t in tensors.items()}
        seconds = race(rounds, ways)
        figures[f"{label}_vs_npy"] = seconds["flat"] / seconds["plain"]
    return figures


def in_bucket(rig: Rig, _rounds: int) -> Figures:
    """The requests to open a cloud-optimised file and read a window. GDAL lists no folder."""
    bucket, path = bucket_of(rig), rig.data / "cog.tif"
    profile = {"driver": "COG", "compress": "deflate", "width": 8192, "height": 8192, "count": 1}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    with rasterio.open(path, "w", dtype="uint16", **profile, **place) as file:
        file.write(mosaic(), 1)
    key, box = bucket.put(path), np.s_[3000:4000, 5000:6000]
    os.environ.update(
        AWS_S3_ENDPOINT=bucket.endpoint.removeprefix("http://"),
        AWS_HTTPS="NO",
        AWS_VIRTUAL_HOSTING="FALSE",
        GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR",
    )

    figures: Figures = {}

    def counted(label: str, work: Callable[[], Any]) -> Any:
        before, result, after = bucket.traffic(), work(), bucket.traffic()
        figures[f"{label}_requests"] = after[0] - before[0]
        return result

    tensor = counted("open", lambda: bucket.client["b/cog"])
    ours = counted("window", lambda: tensor[box])
    with counted("gdal_open", lambda: rasterio.open(f"/vsis3/{key}")) as file:
        window = rasterio.windows.Window.from_slices(*box)
        theirs = counted("gdal_window", lambda: file.read(1, window=window))
    if not (np.array_equal(ours, theirs) and np.array_equal(ours, mosaic()[box])):
        raise SystemExit("the contenders disagree")
    return figures


class Patches(torch.utils.data.Dataset):
    """A patch of 64 cubed from each volume."""

    def __init__(self, volumes: list[Any]) -> None:
        self._volumes = volumes
        self._corners = np.random.default_rng(0).integers(0, 65, (len(volumes), 3)).tolist()

    def __len__(self) -> int:
        return len(self._volumes)

    def __getitem__(self, number: int) -> Any:
        box = tuple(slice(at, at + 64) for at in self._corners[number])
        return torch.from_numpy(np.array(self._volumes[number][box], order="C"))


def scans(rig: Rig, rounds: int) -> Figures:
    """An epoch over 200 gzipped volumes of 160 x 160 x 128, through a DataLoader with 2 workers."""
    (folder := rig.data / "scans").mkdir()
    for number in range(200):
        values = volume()[number : number + 128, :160, number : number + 160].T.astype("i2")
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), folder / f"{number}.nii.gz")

    def epoch(volumes: list[Any]) -> Callable[[], list[Any]]:
        options: Any = {"batch_size": 4, "num_workers": 2, "persistent_workers": True}
        loader = torch.utils.data.DataLoader(Patches(volumes), **options)
        return lambda: [batch[:, 1, 2].clone() for batch in loader]

    ways = {
        "uncached": epoch([rig.cold[f"scans/{number}"] for number in range(200)]),
        "cached": epoch([rig.warm[f"scans/{number}"] for number in range(200)]),
        "nibabel": epoch([nibabel.load(folder / f"{n}.nii.gz").dataobj for n in range(200)]),
    }
    seconds = race(rounds, ways)
    return {
        "uncached_ms": seconds["uncached"] * 1e3,
        "uncached_vs_nibabel": seconds["nibabel"] / seconds["uncached"],
        "cached_vs_nibabel": seconds["nibabel"] / seconds["cached"],
    }
