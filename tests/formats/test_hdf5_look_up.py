"""A name that is described alone is just what the description of its whole file has."""

import shutil
from random import Random

import h5py
import netCDF4
import numpy as np
import programs
import pytest
from random_hdf5 import write_by_h5py, write_by_netcdf4
from served import assert_same, counting

import tensorslice

FILES = 4 if programs.SANITIZED else 12


def write_by_h5py_as_netcdf(chance, path):
    """Scales, phony dimensions and links, in a file that says that it is netCDF."""
    groups = write_by_h5py(chance, path)
    with h5py.File(path, "r+", libver=("earliest", "v110")) as file:
        marked = file[chance.choice(["/", "/", *groups])]
        marked.attrs["_NCProperties"] = np.bytes_("version=2")
    return groups


def write_oddities(_, path):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in ("t", None), ("x", 2), ("y", 3):
            file.createDimension(name, length)
        file.createVariable("short", "i2", ("t", "x"))[:2] = counting((2, 2))
        file.createVariable("y", "i2", ("y", "x"))[:] = counting((3, 2))
        inner = file.createGroup("g")
        inner.createVariable("long", "i2", "t")[:5] = counting(5)
        inner.createVariable("two axes", "i2", ("y", "t"), chunksizes=(2, 2))[:, :3] = 7
        other = file.createGroup("h")
        other.createDimension("z", 2)
        other.createVariable("z", "i2", "x")[:] = counting(2)
    with h5py.File(path, "r+", libver=("earliest", "v110")) as file:
        file["g/up"], file["g/alias of x"], file["g/type"] = file["/"], file["x"], np.dtype("i4")
        file["g/twin"] = file["short"]
        file["g"][b"caf\xe9"] = file["g/caf\ufffd"] = file["short"]
    return ["/", "/g", "/h"]


def all_names(path):
    """Also what is not served, and names that lead through a link to a group."""
    with h5py.File(path) as file:

        def below(group, depth):
            for name in group:
                if isinstance(name, str):
                    yield name.removeprefix("_nc4_non_coord_")
                    if depth < 2 and isinstance(group.get(name), h5py.Group):
                        yield from (f"{name}/{inner}" for inner in below(group[name], depth + 1))

        return sorted({*below(file, 0), "missing"})


def all_about(client, stem, key):
    try:
        if key.endswith("/"):
            return repr(client.folder(stem + key).attrs)
        tensor = client[f"{stem}/{key}"]
        return tensor.dtype, tensor.shape, tensor.dims, repr(tensor.attrs), tensor.read().tobytes()
    except tensorslice.Error as error:
        return error.reason


@pytest.mark.parametrize(
    "write", [write_by_netcdf4, write_by_h5py_as_netcdf, write_by_h5py, write_oddities]
)
def test_one_name_beside_the_whole_file(serve, tmp_path, write):
    """Each name is asked of a copy of its own, of which the server knows nothing yet."""
    cases = []
    for seed in range({write_oddities: 1, write_by_h5py: 4}.get(write, FILES)):
        groups = write(Random(seed), path := tmp_path / f"whole{seed}.nc")
        if h5py.is_hdf5(path):
            for key in [*all_names(path), *(group.rstrip("/") + "/" for group in groups)]:
                shutil.copy(path, tmp_path / f"alone{len(cases)}.nc")
                cases.append((f"whole{seed}", key))
    served = serve()
    served.names("whole")
    for i, (whole, key) in enumerate(cases):
        expected = all_about(served.client, whole, key)
        assert all_about(served.client, f"alone{i}", key) == expected, (whole, key)
    assert len(cases) > 10


def test_a_look_up_reads_no_other_variable(serve, tmp_path):
    """Only describing the whole file would need more memory than libhdf5 may have."""
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("v", "i4", "t")[:] = counting(3)
        for i in range(8):
            file.createVariable(f"other{i}", "i4", "t").numbers = counting(400_000, "u1")
    served = serve("--memory-limit=64MiB")
    assert_same(served["f/v"][...], counting(3))
    assert served["f/v"].dims == ("t",)
    if not programs.SANITIZED:
        assert "--memory-limit" in "".join(served.reasons().values())
