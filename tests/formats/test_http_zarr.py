"""Every tensor, group and join is a store of Zarr, to the clients that people have."""

import os
from random import Random

import h5py
import ml_dtypes
import netCDF4
import numpy as np
import pytest
import rasterio
import safetensors.numpy
import tensorstore
import tifffile
import web
import xarray as xr
import zarr
from served import assert_same, assert_says, counting

both_versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def url_of(served, version, name):
    return f"{served.web.url}/zarr/v{version}/{name}"


def open_in_tensorstore(url, version):
    spec = {"driver": "zarr" if version == 2 else "zarr3", "kvstore": f"{url}/"}
    return tensorstore.open(spec, read=True).result()


@both_versions
def test_every_type_and_any_shape(serve, tmp_path, version):
    chance, arrays = Random(version), {}
    types = ["?", "i1", "u2", ">i4", "u8", "f2", "f4", "f8", "c8", "c16", "M8[ns]", "m8[s]", "S3"]
    shapes = [(), (0, 3), (1,), (300_001,), (3, 701, 301), (5, 1, 3, 2), (333, 555, 3)]
    for number, dtype in enumerate([*types, "U4"] * 2):
        shape = shapes[number] if number < len(shapes) else chance.choice(shapes)
        arrays[f"a{number}"] = np.asarray(counting(shape) % 251).astype(dtype)
        np.save(tmp_path / f"a{number}.npy", arrays[f"a{number}"])
    served = serve(*web.FLAGS)
    group = zarr.open_group(url_of(served, version, ""), mode="r")
    assert sorted(group) == sorted(arrays)
    for name, array in arrays.items():
        url = url_of(served, version, name)
        if array.shape or array.dtype.kind not in "SU":  # zarr-python gives a scalar unpadded.
            assert_same(group[name][...], array)
            assert_same(zarr.open_array(url, mode="r")[...], array)
        if array.dtype.kind in "biufc":
            assert_same(open_in_tensorstore(url, version).read().result(), array)


@both_versions
def test_chunks_are_the_sources_and_floats_that_zarr_lacks_are_widened(serve, tmp_path, version):
    values = counting((9, 10, 11), "f4")
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("g/c", data=values, chunks=(2, 5, 4), compression=1)
    small = values.astype(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"w": small}, tmp_path / "m.safetensors")
    served = serve(*web.FLAGS)
    array = zarr.open_group(url_of(served, version, "f"), mode="r")["g/c"]
    assert array.chunks == (2, 5, 4)
    assert_same(array[...], values)
    assert_same(zarr.open_array(url_of(served, version, "m/w"), mode="r")[...], small.astype("f4"))


def weather(first_day=0):
    heat = counting((4, 3, 5), "f4") + first_day
    heat[0, 1, 2] = np.nan
    data = {
        "heat": (("time", "site", "x"), heat, {"units": "K", "valid_range": [1, 99]}),
        "packed": (("time", "site", "x"), heat.astype("f8") / 4),
        "calm": (("time",), [True, False, True, True]),
        "wind": (("time",), np.arange(4, dtype="i2")),
        "crs": ((), 7, {"note": "<b>é</b> " * 1000}),
    }
    days = xr.date_range("2024-01-01", periods=99)[first_day : first_day + 4]
    dataset = xr.Dataset(data, {"time": days, "site": ["north", "Baía", ""]}, {"title": "all"})
    dataset["packed"].encoding = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -9}
    dataset["heat"].encoding = {"_FillValue": 1e20}
    return dataset


@both_versions
@pytest.mark.parametrize("source", ["NETCDF4", "NETCDF3_CLASSIC", 2, 3])
def test_xarray_gets_what_the_file_gives(serve, tmp_path, version, source):
    if isinstance(source, str):
        weather().to_netcdf(path := tmp_path / "w.nc", format=source)
    else:
        weather().to_zarr(path := tmp_path / "w.zarr", zarr_format=source)
    served = serve(*web.FLAGS)
    with xr.open_dataset(path) as theirs:
        ours = xr.open_dataset(url_of(served, version, "w"), engine="zarr")
        xr.testing.assert_identical(ours, theirs)


@both_versions
def test_unusual_marks_of_missing_values(serve, tmp_path, version):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("n", 2)
        file.createVariable("flags", "S1", "n", fill_value=b" ")[:] = [b"a", b"b"]
        file.createVariable("word", str, "n", fill_value="none")[:] = np.array(["a", "none"], "O")
        file.createVariable("v", "f4", "n")[:] = [1, np.inf]
        file["v"].missing_value = np.float32(np.inf)
    ours = xr.open_dataset(url_of(serve(*web.FLAGS), version, "f"), engine="zarr")
    with xr.open_dataset(tmp_path / "f.nc") as theirs:
        xr.testing.assert_equal(ours[["v", "word"]], theirs[["v", "word"]])


@both_versions
def test_a_member_whose_name_clients_would_not_escape_is_left_out(serve, tmp_path, version):
    for number, name in enumerate(["a b", "a%20b", "run#1", "ok?"]):
        np.save(tmp_path / f"{name}.npy", [number])
    served = serve(*web.FLAGS)
    group = zarr.open_group(url_of(served, version, ""), mode="r")
    assert list(group) == ["a b"] and len(group.attrs["tensorslice_left_out"]) == 3
    assert zarr.open_array(url_of(served, version, "run%231"), mode="r")[0] == 2


@both_versions
def test_a_named_join_and_a_tree(serve, tmp_path, version):
    (tmp_path / "daily").mkdir()
    for day in 0, 4, 8:
        weather(day).to_netcdf(tmp_path / f"daily/d{day}.nc")
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"a": 1}), "/in/deep": weather()})
    tree.to_netcdf(tmp_path / "tree.nc")
    served = serve(*web.FLAGS, "--join", "all=daily/*:time")
    joined = xr.concat(map(weather, (0, 4, 8)), "time", data_vars="minimal")
    xr.testing.assert_equal(xr.open_dataset(url_of(served, version, "all"), engine="zarr"), joined)
    with xr.open_datatree(tmp_path / "tree.nc") as theirs:
        ours = xr.open_datatree(url_of(served, version, "tree"), engine="zarr")
        xr.testing.assert_identical(ours, theirs)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_gdal(serve, tmp_path):
    values = counting((700, 900), "f4")
    np.save(tmp_path / "a.npy", values)
    weather().to_netcdf(tmp_path / "w.nc")
    served = serve(*web.FLAGS)
    with rasterio.open(f'ZARR:"/vsicurl/{url_of(served, 2, "a")}"') as file:
        assert_same(file.read(1), values)
    with rasterio.open(f'ZARR:"/vsicurl/{url_of(served, 2, "w")}":/packed:1') as file:
        assert (file.nodata, file.scales) == (-9, (0.25,))
        assert_same(file.read(1), counting((4, 3, 5), "i2")[1])


@both_versions
def test_what_is_left_out_of_a_group_is_named(serve, tmp_path, version):
    (tmp_path / "g").mkdir()
    (tmp_path / "g/cut.npy").write_bytes(b"\x93NUMPY")
    with tifffile.TiffWriter(tmp_path / "g/s.tif") as file:
        file.write(counting((8, 8), "u1"), metadata=None)
        file.write(counting((4, 4), "u1"), metadata=None)
    served = serve(*web.FLAGS)
    group = zarr.open_group(url_of(served, version, "g"), mode="r")
    assert list(group) == ["s"] and list(group.attrs["tensorslice_left_out"]) == ["g/cut"]
    assert zarr.open_array(url_of(served, version, "g/s/level1"), mode="r").shape == (4, 4)


def test_probes_get_404_and_no_chunk_ever_does(serve, tmp_path):
    np.save(tmp_path / "a.npy", counting((4, 5)))
    zarr.create_array(tmp_path / "bad", data=counting((4, 5)), chunks=(2, 5), zarr_format=2)
    (tmp_path / "bad/1.0").write_bytes(b"junk")
    os.symlink("/dev/null", tmp_path / "outside.npy")
    served = serve(*web.FLAGS)
    get = served.web.get
    for probe in (
        "a/.zgroup",
        "a/zarr.json",
        "a.aux.xml",
        "a/pam.aux.xml",
        "no/.zarray",
        "no/.zgroup",
    ):
        assert get(f"/zarr/v2/{probe}").status == 404, probe
    assert_says(get("/zarr/v2/bad/1.0").refusal, "500 DAMAGED_FILE", "1.0")
    assert_says(get("/zarr/v2/a/1.0").refusal, "400 INDEX_OUT_OF_RANGE")
    assert_says(get("/zarr/v3/a/c.0").refusal, "400 INDEX_OUT_OF_RANGE")
    assert_says(get("/zarr/v2/outside/0").refusal, "409 LINK_OUTSIDE_STORE")
    arrays = [zarr.open_array(url_of(served, v, "a"), mode="r") for v in (2, 3)]
    stored = open_in_tensorstore(url_of(served, 3, "a"), 3)
    (tmp_path / "a.npy").unlink()
    for read in *(lambda a=array: a[...] for array in arrays), lambda: stored.read().result():
        with pytest.raises(Exception, match="409"):
            read()


def test_tags_ranges_and_a_pinned_version(serve, tmp_path):
    np.save(tmp_path / "a.npy", values := counting((4, 5)))
    zarr.create_array(tmp_path / "weak", data=values, zarr_format=2)
    served = serve(*web.FLAGS)
    get, pinned = served.web.get, f"/zarr/v2@{served['a'].version}/a"
    tags = {file: get(f"/zarr/v2/a/{file}").headers["ETag"] for file in ("0.0", ".zarray")}
    for file, tag in tags.items():
        assert get(f"/zarr/v2/a/{file}", {"If-None-Match": tag}).status == 304
    assert "ETag" not in get("/zarr/v2/weak/0.0").headers
    head = get("/zarr/v2/a/0.0", method="HEAD")
    assert (head.status, head.headers["Content-Length"], head.body) == (200, "80", b"")
    for asked, part in {"4-11": slice(4, 12), "70-": slice(70, 80), "-3": slice(77, 80)}.items():
        reply = get("/zarr/v2/a/0.0", {"Range": f"bytes={asked}", "If-Range": tags["0.0"]})
        assert (reply.status, reply.body) == (206, values.tobytes()[part])
        assert reply.headers["Content-Range"] == f"bytes {part.start}-{part.stop - 1}/80"
    assert get("/zarr/v2/a/0.0", {"Range": "bytes=80-"}).status == 416
    assert "immutable" in get(f"{pinned}/0.0").headers["Cache-Control"]
    assert_same(zarr.open_array(served.web.url + pinned, mode="r")[...], values)

    np.save(tmp_path / "new.npy", values.astype("f4"))
    os.replace(tmp_path / "new.npy", tmp_path / "a.npy")
    for file, tag in tags.items():
        assert get(f"/zarr/v2/a/{file}", {"If-None-Match": tag}).status == 200
        assert_says(get(f"{pinned}/{file}").refusal, "409 VERSION_MISMATCH")
    assert get("/zarr/v2/a/0.0", {"Range": "bytes=4-", "If-Range": tags["0.0"]}).status == 200
    assert_says(get("/zarr/v3@any/zarr.json").refusal, "400 INVALID_NAME", "only a tensor")
