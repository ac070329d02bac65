"""xarray's variables as views, and dask's reductions, beside the same file opened by netCDF4."""

import copy
import pickle

import numpy as np
import pytest
import xarray as xr

pytestmark = pytest.mark.usefixtures("entry_point")


@pytest.fixture
def both(serve, tmp_path):
    rng = np.random.default_rng(0)
    tas = rng.normal(280, 9, (120, 30, 40))
    tas[rng.random(tas.shape) < 0.1] = tas[:, 3, 4] = np.nan
    dims = "time", "lat", "lon"
    data = xr.Dataset(
        {"tas": (dims, tas, {"units": "K"}), "rain": (dims, rng.integers(0, 9, tas.shape, "i2"))},
        {
            "time": np.datetime64("2001-01-01", "ns") + np.arange(120).astype("m8[D]"),
            "lat": np.arange(30.0),
            "lon": np.arange(40.0),
        },
    )
    packing = {"dtype": "i2", "scale_factor": -0.01, "add_offset": 280.0, "_FillValue": -32767}
    data.to_netcdf(tmp_path / "a.nc", encoding={"tas": packing | {"chunksizes": (50, 30, 16)}})
    served = serve()

    def opened(**options):
        return xr.open_dataset(served.client["a/"], engine="tensorslice", lazy=True, **options)

    return served, opened, xr.load_dataset(tmp_path / "a.nc", engine="netcdf4")


def assert_alike(actual, expected):
    xr.testing.assert_allclose(actual, expected, rtol=1e-9)
    assert getattr(actual, "dtype", None) == getattr(expected, "dtype", None)


ON_THE_SERVER = [
    "v.sel(lat=slice(3, 9), lon=[1, 5, 4])",
    "v.isel(lat=[2, 0], lon=[1, 5, 4]).T",
    "v.isel(lat=xr.DataArray([1, 2], dims='p'), lon=xr.DataArray([7, 3], dims='p'))",
    "v.mean('time')",
    "v.mean('time', skipna=False)",
    "v.sum('time')",
    "v.sum(['lat', 'lon'])",
    "v.sum('time', min_count=100)",
    "v.max('lon')",
    "v.sel(time=slice('2001-02', None)).min('time')",
    "v.std('time', ddof=1)",
    "v.count('time')",
    "v.coarsen(lat=3, lon=4).mean()",
    "v.coarsen(time=7, lon=9, boundary='pad').max()",
    "v.coarsen(time=7, boundary='trim').sum()",
    "v.resample(time='MS').mean()",
    "v.groupby('time.month').std()",
    "v.groupby('time.dayofweek').sum()",
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_selections_and_reductions_move_at_most_twice_their_answer(both):
    served, opened, plain = both
    lazy = opened()
    assert "tensorslice" in repr(lazy["tas"]) and "tas" in repr(lazy) + lazy._repr_html_()
    for text in ON_THE_SERVER:
        for name in "tas", "rain":
            before = served.metric("sent_bytes_total")
            actual = eval(text, {"v": lazy[name], "xr": xr})
            assert_alike(actual.copy(data=actual.values), eval(text, {"v": plain[name], "xr": xr}))
            assert served.metric("sent_bytes_total") - before < 2 * actual.nbytes + 500, text


ON_THE_CLIENT = [
    "v + 1",
    "np.sqrt(abs(v)) * v.lat",
    "v.where(v > 5).median('time')",
    "v.cumsum('lat')",
    "v.rolling(time=3).mean()",
    "v.fillna(0).astype('i4')",
    "v.isnull()",
    "v.notnull().any('lat')",
    "v.shift(time=2).diff('lon')",
    "v.weighted(v.lat).mean('lat')",
    "v.stack(z=('lat', 'lon')).unstack()",
    "v.quantile(0.3, 'time')",
    "v.round(1).clip(0, 4)",
    "v.expand_dims(e=2).squeeze()",
    "v.pad(lat=2, mode='symmetric')",
    "v.reindex(lat=[1.0, 77.0])",
    "v.groupby('time.month') - v.groupby('time.month').mean()",
    "xr.concat([v, v[:3]], 'time')",
    "xr.zeros_like(v) + xr.full_like(v, 3).sum()",
    "xr.dot(v, v, dim='lon')",
    "v[0].to_pandas().stack().to_xarray().sum()",
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_all_else_reads_and_is_right(both):
    _, opened, plain = both
    lazy = opened()
    for text in ON_THE_CLIENT:
        for name in "tas", "rain":
            actual, expected = (
                eval(text, {"v": d[name], "xr": xr, "np": np}) for d in (lazy, plain)
            )
            assert_alike(actual.copy(data=actual.values), expected)
    assert_alike(lazy.mean(), plain.mean())
    with pytest.raises(IndexError):
        lazy["tas"].variable[120]


def test_it_loads_copies_changes_and_saves(both, tmp_path):
    _, opened, plain = both
    for same in opened(), pickle.loads(pickle.dumps(opened())), copy.deepcopy(opened()):
        xr.testing.assert_identical(same, plain)
    loaded = opened().isel(time=slice(3)).load()
    assert {type(variable.data) for variable in loaded.values()} == {np.ndarray}

    changed = opened()
    untouched = changed.copy(deep=True)
    changed["rain"][0] = 100
    changed["rain"] += 1
    changed["tas"].loc["2001-01-02"] *= 2
    assert changed["rain"].max() == 101 and untouched["rain"].max() == 8
    assert_alike(changed["tas"][1], 2 * plain["tas"][1])

    for write in (
        "v.values[0] = 1",
        "v.data.fill(1)",
        "np.copyto(v.data, 1)",
        "np.sign(1, out=v.data)",
    ):
        for v in opened()["rain"], opened()["rain"].astype("f4").load():
            exec(write)
            assert (v[0] == 1).all(), write

    opened().to_netcdf(tmp_path / "again.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "again.nc", engine="netcdf4"), plain)
    assert opened(mask_and_scale=False)["tas"].min() == -32767


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_chunks_and_trees_are_lazy_too(both):
    served, opened, plain = both
    tree = xr.open_datatree(served.client["a/"], engine="tensorslice", lazy=True)
    assert_alike(tree["tas"].mean("time"), plain["tas"].mean("time"))
    assert_alike(opened(chunks={})["tas"].std("time").compute(), plain["tas"].std("time"))
    assert served.metric("sent_bytes_total") < plain["tas"].nbytes / 8
    assert_alike((opened(chunks={})["tas"] * 2).compute(), plain["tas"] * 2)
