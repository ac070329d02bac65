"""`decode` beside xarray's own masking and scaling."""

import itertools
import random
import warnings

import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from chains import random_chain
from served import assert_same, assert_says

import tensorslice

F4, F8 = np.float32, np.float64
PACKINGS = [
    {},
    {"scale_factor": F4(0.1)},
    {"scale_factor": F8(-0.1)},
    {"add_offset": F4(260.3)},
    {"scale_factor": F4(0.01), "add_offset": F4(273.15)},
    {"scale_factor": F8(0.01), "add_offset": F8(273.15)},
    {"scale_factor": F4(0.01), "add_offset": F8(273.15)},
]


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def write(path, variables, **options):
    with netCDF4.Dataset(path, "w", **options) as file:
        for name, (values, attributes) in variables.items():
            dims = [f"{name}_{axis}" for axis in range(values.ndim)]
            list(map(file.createDimension, dims, values.shape))
            fill = attributes.get("_FillValue")
            variable = file.createVariable(name, values.dtype, dims, fill_value=fill)
            variable.set_auto_maskandscale(False)
            variable.setncatts({k: v for k, v in attributes.items() if k != "_FillValue"})
            variable[...] = values


def decoded_by_xarray(path):
    with (
        warnings.catch_warnings(action="ignore"),
        xarray.open_dataset(path, engine="netcdf4") as data,
    ):
        return {name: variable.values for name, variable in data.items()}


@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_64BIT_DATA"])
def test_every_type_and_packing(tmp_path, serve, version):
    chance, variables = np.random.default_rng(0), {}
    types = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4", "f8"]
    for dtype, packing, mark_count in itertools.product(types, PACKINGS, range(4)):
        # xarray compares with a mark only after rounding, and so misses one near 2**32.
        values = chance.integers(0 if dtype == "u4" else -120, 120, (5, 37)).astype(dtype)
        marks = {"_FillValue": values[0, 0]} if mark_count else {}
        if mark_count > 1:
            marks["missing_value"] = values[1, 1:mark_count]
        variables[f"v{len(variables)}"] = values, packing | marks
    for dtype, sign in ("i1", "true"), ("i2", "true"), ("i4", "true"), ("u1", "false"):
        values = chance.integers(-120, 120, (5, 37)).astype(dtype)
        for more in {}, {"_FillValue": values[0, 0]}, PACKINGS[4] | {"_FillValue": values[0, 0]}:
            variables[f"v{len(variables)}"] = values, more | {"_Unsigned": sign}
    write(tmp_path / "f.nc", variables, format=version)
    served = serve()
    for name, expected in decoded_by_xarray(tmp_path / "f.nc").items():
        tensor = served[f"f/{name}"]
        assert_same(tensor[...], variables[name][0])
        assert tensor.decode().dtype == expected.dtype, variables[name][1]
        assert_equal(tensor.decode().read(), expected)
        assert_equal(tensor.T.decode()[::-1, 1:3], expected.T[::-1, 1:3])


def test_steps_after_decoding(tmp_path, serve):
    values = np.random.default_rng(0).integers(-9, 9, (6, 40, 50)).astype("i2")
    write(tmp_path / "f.nc", {"v": (values, {"scale_factor": F4(0.5), "add_offset": F4(3)})})
    served, chance, expected = serve(), random.Random(0), values * F4(0.5) + F4(3)
    tensor = served.local["f/v"]
    for _ in range(150):
        view, text, result = random_chain(chance, tensor.decode(), expected)
        assert_same(view.read(), result)
        assert_same(served.client.read("f/v", ".decode()" + text), result)
    assert_same(tensor.pad(1).decode().read(), np.pad(expected, 1, constant_values=3))
    assert_same(tensor.decode().astype("i2").decode().read(), expected.astype("i2"))
    assert_says(served.refusal("f/v", ".astype('f8').decode()"), "before any cast")
    with pytest.raises(tensorslice.InvalidArgumentError, match="before any cast"):
        tensor.astype("f8").decode()


def test_marks_as_writers_really_give_them(tmp_path, serve):
    values = np.array([270, 0, -0.0, 1e20, -9999], "f4")
    marks = {"wide": F8(1e20), "text": "-9999", "zero": F4(0), "words": "none"}
    write(tmp_path / "f.nc", {k: (values, {"missing_value": v}) for k, v in marks.items()})
    write(tmp_path / "bad.nc", {"v": (values, {"scale_factor": "large"})})
    served = serve()
    masked = {
        name: np.isnan(served[f"f/{name}"].decode().read()).nonzero()[0].tolist() for name in marks
    }
    assert masked == {"wide": [3], "text": [4], "zero": [1, 2], "words": []}
    assert_says(served.refusal("bad/v", ".decode()"), "scale_factor is not one number")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, serve, version):
    data = xarray.Dataset({name: ("x", [1.5, np.nan, 3.0] * 9) for name in ("packed", "floats")})
    encoding = {"packed": {"dtype": ">i2", "scale_factor": 0.5, "_FillValue": -7}}
    encoding["floats"] = {"dtype": "f4", "_FillValue": -999.0}
    data.to_zarr(tmp_path / "g.zarr", zarr_format=version, encoding=encoding, consolidated=False)
    zarr.create_array(tmp_path / "image", data=np.arange(3, dtype="u2"), zarr_format=version)
    served = serve()
    for name, expected in xarray.open_zarr(tmp_path / "g.zarr", consolidated=False).items():
        assert_equal(served[f"g/{name}"].decode().read(), expected.values)
    assert_same(served["image"].decode().read(), np.arange(3, dtype="u2"))


def test_a_scalar_and_an_upload_keep_their_marks(tmp_path, serve):
    data = xarray.Dataset({"scalar": ((), np.nan), "line": ("x", [1.5, np.nan])})
    encoding = {name: {"dtype": "i8", "scale_factor": 0.5, "_FillValue": -99} for name in data}
    data.to_zarr(tmp_path / "g.zarr", zarr_format=2, encoding=encoding, consolidated=False)
    client = serve("--writable").client
    for name, expected in data.items():
        for tensor in client[f"g/{name}"], client.upload(name, client[f"g/{name}"]):
            assert_equal(tensor.decode().read(), expected.values)
    nested = client.upload("nested", [1, 2], attrs={"_FillValue": [[2]], "scale_factor": [[0.5]]})
    assert_equal(nested.decode().read(), np.array([0.5, np.nan]))
