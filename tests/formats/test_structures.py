"""Each field of an array of structures is a tensor."""

from random import Random

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from served import assert_same, assert_says

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")


def random_type(chance, depth=0):
    """Fields have gaps, byte orders, shapes, and perhaps fields of their own."""
    names = chance.sample(["a", "b", "é", "x y", "it's"], chance.randint(1, 4))
    formats, offsets, end = [], [], 0
    for _ in names:
        plain = chance.choice(["u1", "<i2", ">i4", ">f8", "<f4", ">c8", "S3", "?"])
        base = random_type(chance, depth + 1) if chance.random() < 0.3 - depth / 5 else plain
        formats.append(np.dtype((base, chance.choice([(), (), (2,), (3, 2)]))))
        offsets.append(end := end + chance.randrange(3))
        end += formats[-1].itemsize
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": end + 1})


def fields_of(array, name):
    if array.dtype.names is None:
        return {name: array}
    return {
        k: v for key in array.dtype.names for k, v in fields_of(array[key], f"{name}/{key}").items()
    }


def test_random_structures(tmp_path, serve):
    expected = {}
    for seed in range(12):
        chance = Random(seed)
        array = np.zeros(chance.choice([(), (0, 2), (7,), (5, 4)]), random_type(chance))
        for field in fields_of(array, "").values():
            field[...] = np.random.default_rng(seed).integers(0, 100, field.shape)
        np.save(tmp_path / f"{seed}-npy.npy", array.copy(order="F"))
        np.savez_compressed(tmp_path / f"{seed}-npz", t=array)
        with h5py.File(tmp_path / f"{seed}-h.h5", "w") as file:
            file["flat"] = array
            chunks = (2,) * array.ndim if array.size > 1 else None
            file.create_dataset("chunked", data=array, chunks=chunks, shuffle=bool(chunks))
        for name in "npy", "npz/t", "h/flat", "h/chunked":
            expected |= fields_of(array, f"{seed}-{name}")
    served = serve()
    assert served.names() == sorted(expected, key=str.encode)
    for name, field in expected.items():
        index = tuple(slice(None, None, -2 if axis % 2 else 1) for axis in range(field.ndim))
        assert_same(served[name][...], field)
        assert_same(served.local[name].lazy[index].T.read(), field[(*index, ...)].T)


@pytest.mark.parametrize("version", [2, 3])
def test_structures_of_zarr_and_their_fill(tmp_path, serve, version):
    dtype = np.dtype([("n", "i2"), ("p", [("x", "f8"), ("s", "U2")])])
    fill = np.array((7, (1.5, "no")), dtype)[()]
    options = {"dtype": dtype, "fill_value": fill, "zarr_format": version}
    array = zarr.create_array(tmp_path / "g.zarr/t", shape=(5, 3), chunks=(2, 2), **options)
    array[:2] = np.array((1, (2, "é")), dtype)
    served, expected = serve(), fields_of(array[:], "g/t")
    assert served.names() == sorted(expected)
    for name, field in expected.items():
        assert_same(served[name][::-1], field[::-1])
    assert_says(served.refusal("g/t"), "NOT_FOUND", "structures", "'n'")


def test_structures_that_libhdf5_converts(tmp_path, serve):
    text, ragged = h5py.string_dtype(), h5py.vlen_dtype("i4")
    dtype = np.dtype(
        [("id", ">i2"), ("name", text), ("tags", text, (2,)), ("at", [("x", "f4", (2,))])]
    )
    rows = np.array([(i, "n" * i, ("é", str(i)), ((i, -i),)) for i in range(9)], dtype)
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("t", data=rows, chunks=(4,), compression="lzf")
        file["mixed"] = np.array([(np.arange(2), 5)], [("list", ragged), ("n", "i1")])
        file.create_dataset("vectors", (2,), np.dtype(("i2", (3,))))[...] = [[1, 2, 3], [4, 5, 6]]
        file.create_dataset("unwritten", (2,), [("a", "u1"), ("b", "f4", (2,))])
    served = serve()
    for name, field in fields_of(rows, "f/t").items():
        assert served[name][:].tolist() == field.tolist()
    assert (served["f/t/at/x"].chunks, served["f/mixed/n"][0]) == ((4, 2), 5)
    assert_says(served.refusal("f/mixed/list"), "lists that differ in length")
    assert_same(served["f/vectors"][:], np.array([[1, 2, 3], [4, 5, 6]], "i2"))
    assert_same(served["f/unwritten/b"][:], np.zeros((2, 2), "f4"))


def test_a_field_that_is_not_served_hides_no_other(tmp_path, serve):
    np.save(tmp_path / "t.npy", np.ones(2, [("v", "V3"), (("title", "n"), "i2"), ("日", "U1")]))
    served = serve()
    assert (served["t/n"][:].tolist(), served["t/日"].dtype) == ([1, 1], "U1")
    assert_says(served.refusal("t/v"), "UNSUPPORTED_TYPE", "untyped")
    assert_says(served.refusal("t"), "NOT_FOUND", "'t/n'")
    assert served.names("t/") == ["t/n", "t/日"]


@pytest.mark.usefixtures("entry_point")
def test_xarray_has_structures_whole(tmp_path, serve):
    dtype = np.dtype([("z", "i2"), ("a", "f8", (2,))])
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        kind, x = file.createCompoundType(dtype, "pair"), file.createDimension("x", 3)
        (variable := file.createVariable("v", kind, x)).units = "m"
        variable[:] = np.array([(i, (i, -i)) for i in range(3)], dtype)
    ours = xarray.open_dataset(serve().client.folder("f"), engine="tensorslice")
    theirs = xarray.load_dataset(tmp_path / "f.nc", engine="netcdf4")
    assert ours.v.isel(x=[2, 0]).values["a"].tolist() == [[2, -2], [0, 0]]
    xarray.testing.assert_identical(ours, theirs)
