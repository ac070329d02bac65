"""What the netCDF library writes, in every version, beside what it reads back."""

from random import Random

import netCDF4
import numpy as np
import pytest
from chains import random_chain
from served import assert_same, assert_says, counting

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
TYPES = ["i1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"]


def add_random_variable(chance, file, name):
    is_hdf5, is_wide = "NETCDF4" in file.data_model, "CLASSIC" not in file.data_model
    dtype = np.dtype(
        chance.choice(TYPES if is_wide and "OFFSET" not in file.data_model else TYPES[:5])
    )
    dims = chance.choice([[], ["time"]]) + chance.sample("xyz", chance.randrange(3))
    options = {"fill_value": chance.choice([None, 9, False if is_hdf5 else None])}
    if is_hdf5 and dims:
        options |= {flag: chance.random() < 0.5 for flag in ("zlib", "shuffle", "fletcher32")}
        options["chunksizes"] = [chance.randint(1, 3) for _ in dims]
    variable = file.createVariable(name, dtype, dims, **options)
    variable.setncatts(
        {"units": "m s⁻¹", "scale_factor": np.float32(0.1), "range": dtype.type([1, 2])}
    )
    variable.set_auto_maskandscale(False)
    shape = [chance.randint(1, 7) if dim == "time" else len(file.dimensions[dim]) for dim in dims]
    variable[tuple(map(slice, shape))] = counting(shape, dtype)


@pytest.mark.parametrize("version", [*CLASSIC, "NETCDF4_CLASSIC", "NETCDF4"])
def test_random_files_through_random_views(serve, tmp_path, version):
    chance = Random(version)
    for i in range(6):
        with netCDF4.Dataset(tmp_path / f"f{i}.nc", "w", format=version) as file:
            file.title = f"file {i}"
            for name, length in {"time": None, "x": 3, "y": 4, "z": 5}.items():
                file.createDimension(name, length)
            for name in "abcdefgh"[: chance.choice([1, 2, 8])]:
                add_random_variable(chance, file, name)
    served = serve()
    assert served.reasons() == {}
    for i in range(6):
        with netCDF4.Dataset(tmp_path / f"f{i}.nc") as file:
            file.set_auto_maskandscale(False)
            assert served.names(f"f{i}/") == [f"f{i}/{name}" for name in file.variables]
            assert served.client.folder(f"f{i}").attrs == {"title": f"file {i}"}
            for name, variable in file.variables.items():
                tensor, array = served[f"f{i}/{name}"], np.asarray(variable[...])
                assert_same(tensor.read(), array)
                assert (tensor.dims or ()) == variable.dimensions
                assert tensor.attrs == {
                    k: np.asarray(v).tolist() for k, v in vars(variable).items()
                }
                view, text, expected = random_chain(chance, tensor, array)
                assert view.read().tobytes() == expected.tobytes(), (name, text)


def test_the_checksum_comes_before_the_shuffle(serve, tmp_path):
    array = counting((5, 7), "f8")
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        dims = file.createDimension("y", 5), file.createDimension("x", 7)
        options = {"zlib": True, "shuffle": True, "fletcher32": True, "chunksizes": (2, 4)}
        file.createVariable("v", "f8", dims, **options)[:] = array
    assert_same(serve()["f/v"][...], array)


@pytest.mark.parametrize(("fill", "value"), [(-5, -5), (None, -32767), (False, -32767)])
def test_a_variable_with_two_of_five_records(serve, tmp_path, fill, value):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        time, x = file.createDimension("time", None), file.createDimension("x", 2)
        file.createVariable("long", "i2", [time])[:] = range(5)
        options = {"fill_value": fill, "chunksizes": (3, 2), "endian": "big"}
        file.createVariable("short", ">i2", [time, x], **options)[:2] = [[1, 2], [3, 4]]
    assert serve()["f/short"][...].tolist() == [[1, 2], [3, 4]] + [[value] * 2] * 3


def test_coordinates_groups_and_a_variable_with_a_dimensions_name(serve, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        for name, length in {"x": 2, "y": 3, "z": 4}.items():
            file.createDimension(name, length)
        file.createVariable("x", "i4", ["x"])[:] = [7, 8]
        file.createVariable("y", "i4", ["z"])[:] = range(4)
        file.createVariable("z", "i4", ["z", "y"])[:] = counting((4, 3))
        file.createGroup("g").createVariable("v", "i4", ["y", "x"])[:] = counting((3, 2))
    served = serve()
    dims = {tensor.name: tensor.dims for tensor in served.client.list()}
    assert dims == {"f/g/v": ("y", "x"), "f/x": ("x",), "f/y": ("z",), "f/z": ("z", "y")}
    assert served.reasons() == {} and all(served[name].attrs == {} for name in dims)
    assert_same(served["f/y"][...], counting(4))


def test_classic_files_that_are_streamed_cut_short_or_hold_text(serve, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w", format=CLASSIC[0]) as file:
        time, x = file.createDimension("time", None), file.createDimension("x", 3)
        file.createVariable("text", "S1", [x])[:] = [b"a", b"", b"c"]
        file.createVariable("fixed", "i4", [x])[:] = range(3)
        file.createVariable("v", "i2", [time, x])[:] = counting((4, 3))
    whole = (tmp_path / "f.nc").read_bytes()
    (tmp_path / "streamed.nc").write_bytes(whole[:4] + b"\xff" * 4 + whole[8:])
    (tmp_path / "short.nc").write_bytes(whole[:-3])
    (tmp_path / "header.nc").write_bytes(whole[:50])
    served = serve()
    assert_same(served["streamed/v"][...], counting((4, 3), "i2"))
    assert_same(served["short/fixed"][...], counting(3))
    assert_same(served["f/text"][...], [b"a", b"", b"c"])
    for name in "short", "header":
        assert_says(served.refusal(f"{name}/v"), "DAMAGED_FILE", f"'{name}.nc'", "cut short")
