"""A folder with a file of every format."""

import json
import shutil
import zipfile

import h5py
import netCDF4
import numpy as np
import safetensors.numpy
import zarr
from served import counting

ARRAY = counting((9, 10, 11), "f4")
GAPPY = np.where(np.arange(9)[:, None, None] < 4, ARRAY, -7).astype("f4")
RAW_FLAG = "--raw=*.raw=float32:9,10,11"


def write_zarr(path, **options):
    zarr.create_array(
        path, shape=(9, 10, 11), dtype="f4", chunks=(2, 5, 4), fill_value=-7, **options
    )[:4] = ARRAY[:4]


def write_every_format(folder):
    """Returns what each name should hold."""
    (folder / "deep/er").mkdir(parents=True)
    np.save(folder / "deep/er/plain.npy", ARRAY)
    np.save(folder / "fortran.npy", np.asfortranarray(ARRAY.astype(">f4")))
    ARRAY.tofile(folder / "bare.raw")
    np.savez(folder / "stored.npz", k=ARRAY)
    np.savez_compressed(folder / "packed.npz", k=ARRAY)
    shards = {key: f"model-{key}.safetensors" for key in "ab"}
    for key, shard in shards.items():
        safetensors.numpy.save_file({key: ARRAY}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with h5py.File(folder / "f.h5", "w") as file:
        file["flat"] = ARRAY
        file.create_dataset("g/chunked", data=ARRAY, chunks=(2, 5, 4), compression=1, shuffle=True)
    with netCDF4.Dataset(folder / "classic.nc", "w", format="NETCDF3_CLASSIC") as file:
        dims = [file.createDimension(*dim) for dim in [("t", None), ("y", 10), ("x", 11)]]
        for name in "uv":
            file.createVariable(name, "f4", dims)[:] = ARRAY
    zarr.create_group(folder / "g.zarr", attributes={"title": "all"})
    write_zarr(folder / "g.zarr/three")
    write_zarr(folder / "g.zarr/sharded", shards=(2, 10, 8))
    write_zarr(folder / "two", zarr_format=2)
    shutil.make_archive(folder / "zipped.zarr", "zip", folder / "g.zarr/three")
    assert zipfile.is_zipfile(folder / "zipped.zarr.zip")
    whole = "deep/er/plain fortran bare stored/k packed/k model/a model/b f/flat f/g/chunked"
    gappy = dict.fromkeys(["g/three", "g/sharded", "two", "zipped"], GAPPY)
    return dict.fromkeys([*whole.split(), "classic/u", "classic/v"], ARRAY) | gappy
