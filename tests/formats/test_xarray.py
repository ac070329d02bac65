"""The xarray engine, beside xarray's own engines on the same files."""

import io
import pickle

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from served import assert_same, assert_says, counting

import tensorslice

pytestmark = [
    pytest.mark.usefixtures("entry_point"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]

WRITERS = {
    "classic": lambda data, path: data.to_netcdf(path / "d.nc", format="NETCDF3_64BIT"),
    "netcdf4": lambda data, path: data.to_netcdf(path / "d.nc", unlimited_dims=["time"]),
    "zarr2": lambda data, path: data.to_zarr(path / "d.zarr", zarr_format=2),
    "zarr3": lambda data, path: data.to_zarr(path / "d.zarr", zarr_format=3),
}


def weather():
    random, grid = np.random.default_rng(0), ("time", "y", "x")
    heat = random.normal(280, 9, (90, 40, 50))
    heat[heat > 295] = np.nan
    data = xr.Dataset(
        {
            "packed": (grid, heat, {"units": "K", "valid_range": np.float32([200, 350])}),
            "plain": (grid, heat.astype("f4"), {"long_name": "température"}),
            "count": ("time", np.arange(90, dtype="i4")),
            "land": (("y", "x"), heat[0] > 280),
            "lag": ("x", pd.to_timedelta(np.arange(50), "h")),
            "level": ((), 2.5),
        },
        {
            "time": pd.date_range("2024-01-01", periods=90),
            "y": np.linspace(-5, 5, 40),
            "height": (("y", "x"), random.random((40, 50))),
        },
        {"title": "a test", "run": 3},
    )
    packing = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}
    data.packed.encoding = {"dtype": "i2", "_FillValue": -32768, **packing}
    return data


@pytest.fixture(params=WRITERS)
def opened(request, serve, tmp_path):
    """The server, the dataset through it, and the same through xarray's own engine."""
    data = weather()
    if request.param.startswith("zarr"):  # JSON takes no float32.
        data.packed.encoding |= {"scale_factor": 0.01, "add_offset": 280.0}
    WRITERS[request.param](data, tmp_path)
    served = serve()
    with xr.open_dataset(next(tmp_path.glob("d.*"))) as theirs:
        url = f"tensorslice://{served.server.address}/d"
        yield served, xr.open_dataset(url, engine="tensorslice"), theirs


def test_it_is_identical(opened):
    served, ours, theirs = opened
    xr.testing.assert_identical(ours, theirs)
    assert {k: v.dtype for k, v in ours.items()} == {k: v.dtype for k, v in theirs.items()}
    for source, options in [(served.local, {"group": "d"}), (served.client["d/"], {"chunks": {}})]:
        again = xr.open_dataset(source, engine="tensorslice", **options)
        xr.testing.assert_identical(pickle.loads(pickle.dumps(again)), theirs)


@pytest.mark.parametrize(
    "select",
    [
        lambda data: data.sel(time="2024-02").isel(x=3),
        lambda data: data.isel(time=[80, 2, 2], x=[49, 0], y=slice(None, None, -3)),
        lambda data: data.isel(y=xr.Variable("p", [0, 39, 5]), x=xr.Variable("p", [49, 0, 7])),
        lambda data: data.transpose("x", "time", "y").isel(time=-1, y=xr.Variable("p", [0, 9])),
    ],
    ids=["month", "outer", "points", "transposed"],
)
def test_the_server_does_the_indexing(opened, select):
    served, ours, theirs = opened
    before = served.metric("sent_bytes_total")
    xr.testing.assert_identical(select(ours.plain).load(), expected := select(theirs.plain))
    moved = served.metric("sent_bytes_total") - before
    assert before < 10_000 and 0 < moved <= expected.nbytes + expected.height.nbytes + 1000


def test_a_server_of_one_file_and_a_group_with_only_attributes(serve, tmp_path):
    weather().to_netcdf(path := tmp_path / "w.nc")
    xr.Dataset(attrs={"run": 3}).to_netcdf(path, "a", group="about")
    client = serve(folder=path).client
    with xr.open_dataset(path) as theirs:
        xr.testing.assert_identical(xr.open_dataset(client, engine="tensorslice"), theirs)
    assert xr.open_dataset(client, engine="tensorslice", group="w/about").attrs == {"run": 3}
    weather().to_netcdf(tmp_path / "x.nc")
    with pytest.raises(tensorslice.NotFoundError, match="group='w/'"):
        xr.open_dataset(serve().client, engine="tensorslice")


@pytest.mark.parametrize("writer", ["netcdf4", "zarr3"])
def test_dask_does_not_take_a_new_file_for_the_old(serve, tmp_path, tmp_path_factory, writer):
    served, opened = serve(), []
    url = f"tensorslice://{served.server.address}/d"
    for value in (1, 2):
        WRITERS[writer](
            xr.Dataset({"v": ("time", [value] * 2)}), new := tmp_path_factory.mktemp("new")
        )
        if writer == "zarr3" and value == 2:  # The metadata stays, and so does the version.
            (new / "d.zarr/v/c/0").replace(tmp_path / "d.zarr/v/c/0")
        else:
            (made := next(new.iterdir())).replace(tmp_path / made.name)
        ways = [
            xr.open_dataset(url, chunks={}, engine="tensorslice"),
            xr.open_dataset(url, chunks=1, inline_array=True, engine="tensorslice"),
            xr.open_dataset(url, engine="tensorslice").chunk(),
            xr.open_mfdataset([url], engine="tensorslice"),
            xr.open_dataset(served.client["d/"], chunks={}),
        ]
        assert all(type(way) is xr.Dataset and way.v.chunks for way in ways)
        opened.append(ways if opened else [way.persist() for way in ways])
    for old, new in zip(*opened, strict=True):
        assert (new - old).v.values.tolist() == [1, 1]


def test_dask_leaves_a_slice_of_a_chunk_to_the_server(opened):
    served, _, theirs = opened
    ours = xr.open_dataset(served.client["d/"], chunks=-1)
    before = served.metric("sent_bytes_total")
    assert_same(ours.plain.isel(time=7).values, expected := theirs.plain.isel(time=7).values)
    assert served.metric("sent_bytes_total") - before < 2 * expected.nbytes


def test_a_folder_of_files_says_what_it_holds(serve, tmp_path):
    (tmp_path / "daily").mkdir()
    for day in range(5):
        xr.Dataset({"v": ("x", [day])}).to_netcdf(tmp_path / f"daily/{day}.nc")
    with pytest.raises(tensorslice.NotFoundError) as caught:
        xr.open_dataset(serve().client["daily/"])
    assert_says(str(caught.value), "'daily' is no data set", "'0/', '1/'", "such as 'daily/0'")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_groups_without_arrays(serve, tmp_path, version):
    group = zarr.create_group(tmp_path / "g.zarr", zarr_format=version, attributes={"run": [3]})
    group.create_group("about", attributes={"n": 1})
    client = serve().client
    for name, attrs in {"g": {"run": [3]}, "g/about": {"n": 1}}.items():
        xr.testing.assert_identical(xr.open_dataset(client, group=name), xr.Dataset(attrs=attrs))


def test_zarr_from_netcdf_is_what_the_zarr_engine_gives(serve, tmp_path):
    with netCDF4.Dataset(f"file://{tmp_path}/d.zarr#mode=nczarr,file", "w") as file:
        file.title = "a test"
        variable = file.createVariable("v", "f4", [file.createDimension("x", 3)], fill_value=np.nan)
        variable[:2], variable.units = [1, 2], "K"
    theirs = xr.open_dataset(tmp_path / "d.zarr", engine="zarr", consolidated=False)
    xr.testing.assert_identical(xr.open_dataset(serve().client["d/"]), theirs)


def test_axes_without_names_share_dimensions_by_length(serve, tmp_path):
    np.savez(tmp_path / "p", a=np.ones(4), b=np.ones(4), c=np.ones((4, 2, 4)))
    data = xr.open_dataset(serve().client["p/"])
    assert (data.a + data.b).dims == ("phony_dim_0",)
    assert data.c.dims == ("phony_dim_0", "phony_dim_1", "phony_dim_2")


def test_a_matrix_of_times_is_sent_as_it_is(serve, tmp_path):
    cube = np.random.default_rng(0).integers(0, 255, (3, 1100, 1500), "u1")
    (data := xr.Dataset({"v": (("t", "y", "x"), cube)})).to_netcdf(tmp_path / "d.nc")
    served, times = serve(), xr.DataArray([[0, 2], [1, 0]], dims=("a", "b"))
    xr.testing.assert_identical(
        xr.open_dataset(served.client["d/"]).isel(t=times), data.isel(t=times)
    )
    assert served.metric("received_bytes_total") < 1000


def random_selection(random, array):
    terms = {}
    for dim, length in array.sizes.items():
        dims = random.choice(["p", "q", "r"], random.integers(1, 3), replace=False).tolist()
        shape = [{"p": 2, "q": 3, "r": 1}[name] for name in dims]
        choices = [
            slice(None, None, random.choice([1, 2, -1, -3])),
            slice(1, random.integers(1, 9)),
            random.integers(-length, length),
            random.integers(-length, length, 3),
            xr.Variable(dims, random.integers(-length, length, shape)),
            xr.Variable(dims, np.ones(shape, int)),
        ]
        terms[dim] = choices[random.integers(len(choices))]
    return terms


def test_random_points_lists_and_transpositions(serve, tmp_path):
    data = xr.DataArray(counting((4, 5, 6, 3)), dims=tuple("tzyx"), name="v")
    data.to_netcdf(tmp_path / "d.nc")
    ours, random = xr.open_dataset(serve().client["d/"], cache=False).v, np.random.default_rng(0)
    for _ in range(150):
        terms, order = random_selection(random, data), random.permutation(data.dims).tolist()
        for select in (
            lambda a: a.isel(terms),  # noqa: B023
            lambda a: a.transpose(*order).isel(terms).T,  # noqa: B023
        ):
            if (
                expected := select(data)
            ).size > 0:  # xarray's lazy arrays fail on some of the rest.
                xr.testing.assert_identical(select(ours), expected)


def test_a_tensor_is_a_data_set_and_a_wrong_name_is_an_error(serve, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    url = f"tensorslice://{serve().server.address}"
    assert xr.open_dataset(f"{url}/a", engine="tensorslice")["a"].values.tolist() == [0, 1, 2]
    with pytest.raises(tensorslice.NotFoundError, match="absent"):
        xr.open_dataset(f"{url}/absent", engine="tensorslice")


def test_a_data_array_around_a_tensor_moves_one_row(serve, tmp_path):
    np.save(tmp_path / "t.npy", array := np.random.default_rng(0).random((300, 200)))
    served = serve()
    ours, theirs = (xr.DataArray(data, dims=("t", "y"), name="a") for data in (served["t"], array))
    xr.testing.assert_identical(ours.isel(t=7), theirs.isel(t=7))
    assert array[7].nbytes <= served.metric("sent_bytes_total") < 2 * array[7].nbytes
    for compute in (
        lambda a: a.mean("t"),
        lambda a: a.compute().round(1),
        lambda a: a.copy(data=a.to_numpy()).assign_attrs(chunked=bool(a.chunks)),
        lambda a: 2 * a + a,
        lambda a: np.sqrt(a).T,
        lambda a: a.where(a > 0.5).astype("f4"),
        lambda a: a.isel(t=[3, 1], y=[0, 9]),
        lambda a: a.rolling(t=3).max(),
        lambda a: a.transpose().stack(z=("t", "y")),
        lambda a: xr.concat([a, a.copy()], "t"),
    ):
        xr.testing.assert_identical(compute(ours), compute(theirs))


def test_xarray_takes_no_view_for_a_dask_array(serve, tmp_path):
    np.save(tmp_path / "flat.npy", array := counting((6, 4)))
    zarr.create_array(tmp_path / "chunked.zarr", data=array, chunks=(2, 4))
    served, labels = serve(), {"kind": ("t", [0, 1, 0, 1, 2, 2])}
    assert (served["flat"].chunks, served["chunked"].chunks) == (None, (2, 4))

    def anomalies(data):
        groups = xr.Dataset({"a": (("t", "y"), data)}, labels).groupby("kind")
        return groups - groups.mean()

    for tensor in served["flat"].lazy[...], served["chunked"].lazy[...]:
        wrapped = xr.DataArray(tensor, dims=("t", "y"), name="a")
        assert wrapped.chunksizes == wrapped.variable.chunksizes == {} and wrapped.chunks is None
        assert wrapped.to_dataset().chunks == {}
        xr.testing.assert_identical(anomalies(tensor), anomalies(array))


def test_a_notebook_shows_a_tensor_as_text_and_a_transfer_as_a_bar(serve):
    client, screen = serve("--writable").client, io.StringIO()
    bar = tensorslice.ProgressBar(file=screen)
    tensor = client.upload("a<b>", np.zeros((1000, 1000)), dims=["<t>", "y"], on_progress=bar)
    page = tensor._repr_html_() + client.folder()._repr_html_()
    assert all(word in page for word in ("a&lt;b&gt;", "float64", "1000", "&lt;t&gt;"))
    assert "a<b>" not in page and "<t>" not in page
    tensor.read(on_progress=bar)
    assert screen.getvalue().count("\n") == 2 and screen.getvalue().count("8.00M/8.00M") >= 2
