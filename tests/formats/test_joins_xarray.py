"""Joined archives beside xarray.open_mfdataset."""

import random

import cftime
import numpy as np
import pytest
import xarray
from archive import days, write_days
from served import assert_same, assert_says

import tensorslice

pytestmark = pytest.mark.usefixtures("entry_point")

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]


def open_joined(served, glob, dimension="time", **options):
    url = f"tensorslice://{served.server.address}/{glob}"
    return xarray.open_dataset(url, engine="tensorslice", concat_dim=dimension, **options)


def open_many(paths, dimension="time", **options):
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override"} | options
    with xarray.open_mfdataset(
        paths, combine="nested", concat_dim=dimension, join="exact", engine="netcdf4", **options
    ) as data:
        return data.load()


def test_each_member_is_unpacked_by_its_own_numbers(tmp_path, serve):
    write_days(
        tmp_path / "a.nc",
        days(1),
        scale_factor=0.5,
        add_offset=260.0,
        _FillValue=1,
        units="days since 2000-01-01",
    )
    write_days(tmp_path / "b.nc", days(2), scale_factor=0.25, add_offset=300.0, long_name="air")
    client = serve().client
    joined = client.concat("*/tas", "time")
    np.testing.assert_array_equal(joined[:, 0, :2], [[260, np.nan], [300, 300.25], [303, 303.25]])
    np.testing.assert_array_equal(joined.decode()[...], joined[...], strict=True)
    assert (joined.attrs, joined.dims, joined.chunks) == ({}, ("time", "lat", "lon"), (1, 3, 4))
    assert client.concat(["b/tas"])[0, 0, 1] == 300.25


def test_members_stay_as_stored_only_while_their_marks_agree(tmp_path, serve):
    for name, fill in ("a", 1), ("b", 1), ("c", 2):
        write_days(tmp_path / f"{name}.nc", days(1), _FillValue=fill)
    client = serve().client
    alike, mixed = client.concat("[ab]/tas"), client.concat("*/tas")
    assert_same(alike[...], np.concatenate([days(1)] * 2))
    assert alike.attrs == {"_FillValue": 1} and np.isnan(alike.decode()[:, 0, 1]).all()
    assert np.isnan(mixed[:, 0, :3]).tolist() == [[False, True, False]] * 2 + [[False, False, True]]


@pytest.mark.parametrize("seed", range(6))
def test_random_archives(tmp_path, serve, seed):
    chance, calendar, paths = random.Random(seed), CALENDARS[seed], []
    for number in range(8, 13):
        count, real = chance.randint(1, 3), chance.choice([np.float32, np.float64])
        options = {"scale_factor": real(chance.random()), "add_offset": real(chance.random())}
        options |= {"_FillValue": chance.randint(0, 9), "calendar": calendar}
        options["format"] = chance.choice(["NETCDF4", "NETCDF3_CLASSIC"])
        unit, hour = chance.choice(["days", "hours"]), chance.choice(["00", "06"])
        units = f"{unit} since {1990 + number}-03-01 {hour}:00"
        paths.append(tmp_path / f"daily/d{number}.nc")
        write_days(
            paths[-1],
            days(count),
            units=units if number > 8 else "hours since 1996-01-01",
            **options,
        )
    ours, expected = open_joined(serve(), "daily/*.nc"), open_many(paths)
    for _ in range(20):
        picks = {
            dim: chance.choice([slice(None, None, -2), chance.randrange(3), [2, 0, 2]])
            for dim in ("time", "lat")
        }
        xarray.testing.assert_identical(ours.isel(picks), expected.isel(picks))
    xarray.testing.assert_identical(ours, expected)
    assert ours.tas.dtype == expected.tas.dtype


@pytest.mark.parametrize("calendar", CALENDARS)
def test_times_are_restated_as_cftime_does(tmp_path, serve, calendar):
    spellings = [
        "days since 1500-02-28",
        "Days since 1900-3-1",
        "hours since 1582-10-15 12:00:00",
        "minutes since 2000-02-28T23:30:00Z",
        "seconds since 2024-12-30 06:00:00.5 -06:00",
        "d since 0001-01-01 00:00:00 UTC",
    ]
    for number, units in enumerate(spellings):
        write_days(
            tmp_path / f"{number}.nc", days(2), times=[0.0, 400.0], units=units, calendar=calendar
        )
    joined = serve().client.concat("*/time", "time")
    dates = np.concatenate([cftime.num2date([0, 400], units, calendar) for units in spellings])
    expected = cftime.date2num(dates, spellings[0], calendar)
    np.testing.assert_allclose(joined[:], expected, rtol=1e-15)
    assert joined.attrs["units"] == spellings[0]


def test_whole_counts_stay_exact_and_other_times_are_refused(tmp_path, serve):
    files = {
        "ns1": ("nanoseconds since 1970-01-01", None),
        "ns2": ("nanoseconds since 2020-01-01", "proleptic_gregorian"),
        "noleap": ("nanoseconds since 1970-01-01", "noleap"),
        "month1": ("months since 2000-01-01", None),
        "month2": ("months since 2001-01-01", None),
    }
    for name, (units, calendar) in files.items():
        write_days(tmp_path / f"{name}.nc", days(1), times=[1], units=units, calendar=calendar)
    client = serve().client
    assert_same(client.concat("ns*/time")[:], np.array([1, 1_577_836_800_000_000_001]))
    for members, text in (["ns1", "noleap"], "calendars"), (["month1", "month2"], "units"):
        with pytest.raises(tensorslice.InvalidArgumentError, match=f"their {text} are"):
            client.concat([f"{name}/time" for name in members])


@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("coordinate", ["station", "name"])
def test_stations_in_another_order_are_refused(tmp_path, serve, version, coordinate):
    for day, stations in enumerate([["Oslo", "Lima"], ["Oslo", "Lima"], ["Lima", "Oslo"]]):
        coords = {coordinate: ("station", stations), "time": [day]}
        data = xarray.Dataset({"t": (("time", "station"), [[1.0, 2.0]])}, coords)
        data.to_netcdf(tmp_path / f"d{day}.nc", format=version, engine="netcdf4")
    served = serve()
    assert open_joined(served, "d[01]").t.shape == (2, 2)
    with pytest.raises(tensorslice.InvalidArgumentError) as caught:
        open_joined(served, "d?")
    assert_says(str(caught.value), "'d0/t' and 'd2/t'", f"coordinate '{coordinate}'")
    assert version != "NETCDF4" or "'Oslo' and 'Lima'" in str(caught.value)


def test_a_new_dimension_and_dask(tmp_path, serve):
    paths = [tmp_path / f"run{number}.nc" for number in range(3)]
    for number, path in enumerate(paths):
        xarray.Dataset({"v": ("x", [number, 1.0])}, {"x": [5, 6], "run": number}).to_netcdf(path)
    ours = open_joined(serve(), "run*", "run", chunks={})
    xarray.testing.assert_equal(ours.compute(), open_many(paths, "run", data_vars="all"))


def test_a_variable_that_one_file_lacks_is_an_error(tmp_path, serve):
    for day, names in enumerate(["uv", "u"]):
        xarray.Dataset({name: ("time", [1.0]) for name in names}).to_netcdf(tmp_path / f"d{day}.nc")
    with pytest.raises(tensorslice.NotFoundError, match="d1/v"):
        open_joined(serve(), "*")


def test_ten_minute_steps_and_missing_times_as_xarray_writes_them(tmp_path, serve):
    start, paths = np.datetime64("2024-01-01", "ns"), []
    for number, minutes in enumerate([[0], range(10, 9000, 10), range(400_000, 409_000, 10)]):
        times = start + np.array(minutes) * np.timedelta64(1, "m")
        seen = np.where(np.array(minutes) % 70 == 10, np.datetime64("NaT"), times)
        paths.append(tmp_path / f"d{number}.nc")
        xarray.Dataset({"seen": ("time", seen)}, {"time": times}).to_netcdf(paths[-1])
    served = serve()
    xarray.testing.assert_identical(open_joined(served, "*"), open_many(paths))
    assert open_joined(served, "*", decode_times=False).time.units.startswith("days since")
