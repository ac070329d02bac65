"""The xarray engine, beside xarray's own engines on the same files."""

import io
import pickle
import tomllib

import numpy as np
import pandas as pd
import programs
import pytest
import xarray as xr

import tensorslice

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

WRITERS = {
    "classic": lambda data, path: data.to_netcdf(path / "d.nc", format="NETCDF3_64BIT"),
    "netcdf4": lambda data, path: data.to_netcdf(path / "d.nc", unlimited_dims=["time"]),
    "zarr2": lambda data, path: data.to_zarr(path / "d.zarr", zarr_format=2),
    "zarr3": lambda data, path: data.to_zarr(path / "d.zarr", zarr_format=3),
}


@pytest.fixture(autouse=True)
def entry_point(tmp_path_factory, monkeypatch):
    """Declares the engine as installing the package would."""
    project = tomllib.loads((programs.ROOT / "client/python/pyproject.toml").read_text())["project"]
    (record := tmp_path_factory.mktemp("site") / "tensorslice-0.dist-info").mkdir()
    [(name, target)] = project["entry-points"]["xarray.backends"].items()
    (record / "METADATA").write_text("Name: tensorslice\n")
    (record / "entry_points.txt").write_text(f"[xarray.backends]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(record.parent)
    xr.backends.refresh_engines()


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


def test_dask_does_not_take_a_new_file_for_the_old(serve, tmp_path):
    client, opened = serve().client, []
    for value in (1, 2):
        xr.Dataset({"v": ("x", [value])}).to_netcdf(tmp_path / "new")
        (tmp_path / "new").replace(tmp_path / "d.nc")
        opened.append(xr.open_dataset(client["d/"], engine="tensorslice", chunks={}).persist())
    assert (opened[1] - opened[0]).v.values.tolist() == [1]


def test_a_wrong_name_is_an_error(serve, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(3))
    address = serve().server.address
    for name, words in [("absent", "absent"), ("a", "one tensor")]:
        with pytest.raises(tensorslice.NotFoundError, match=words):
            xr.open_dataset(f"tensorslice://{address}/{name}", engine="tensorslice")


def test_a_data_array_around_a_tensor_moves_one_row(serve, tmp_path):
    np.save(tmp_path / "t.npy", array := np.random.default_rng(0).random((300, 200)))
    served = serve()
    ours, theirs = (xr.DataArray(data, dims=("t", "y"), name="a") for data in (served["t"], array))
    xr.testing.assert_identical(ours.isel(t=7), theirs.isel(t=7))
    assert array[7].nbytes <= served.metric("sent_bytes_total") < 2 * array[7].nbytes
    for compute in (
        lambda a: a.mean("t"),
        lambda a: a.compute().round(1),
        lambda a: a.copy(data=a.to_numpy()).assign_attrs(chunks=len(a.chunksizes)),
        lambda a: 2 * a + a,
        lambda a: np.sqrt(a).T,
        lambda a: a.where(a > 0.5).astype("f4"),
        lambda a: a.isel(t=[3, 1], y=[0, 9]),
        lambda a: a.rolling(t=3).max(),
        lambda a: a.transpose().stack(z=("t", "y")),
        lambda a: xr.concat([a, a.copy()], "t"),
    ):
        xr.testing.assert_identical(compute(ours), compute(theirs))


def test_a_notebook_shows_a_tensor_as_text_and_a_transfer_as_a_bar(serve):
    client, screen = serve("--writable").client, io.StringIO()
    bar = tensorslice.ProgressBar(file=screen)
    tensor = client.upload("a<b>", np.zeros((1000, 1000)), dims=["<t>", "y"], on_progress=bar)
    page = tensor._repr_html_() + client.folder()._repr_html_()
    assert all(word in page for word in ("a&lt;b&gt;", "float64", "1000", "&lt;t&gt;"))
    assert "a<b>" not in page and "<t>" not in page
    tensor.read(on_progress=bar)
    assert screen.getvalue().count("\n") == 2 and screen.getvalue().count("8.00M/8.00M") >= 2
