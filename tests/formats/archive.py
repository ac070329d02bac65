"""Small netCDF files, one for a few days, as an archive has them."""

import netCDF4
import numpy as np

LAT, LON = np.array([10.0, 20.0, 30.0]), np.array([0.0, 90.0, 180.0, 270.0])


def write_days(path, values, *, times=None, units="days since 2000-01-01", **options):
    """`values` are stored as they are, as "tas". Other options are its attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = np.arange(len(values), dtype="i4") if times is None else np.asarray(times)
    lat, calendar = options.pop("lat", LAT), options.pop("calendar", None)
    with netCDF4.Dataset(path, "w", format=options.pop("format", "NETCDF4")) as file:
        file.title = path.stem
        for name, length in ("time", None), ("lat", len(lat)), ("lon", len(LON)), ("two", 2):
            file.createDimension(name, length)
        for name, axis in ("time", times), ("lat", lat), ("lon", LON):
            file.createVariable(name, axis.dtype, name)[:] = axis
        file["time"].setncatts({"units": units, "bounds": "time_bnds"})
        if calendar:
            file["time"].calendar = calendar
        file.createVariable("time_bnds", times.dtype, ("time", "two"))[:] = times[:, None] + [0, 1]
        file.createVariable("land", "i1", ("lat", "lon"))[:] = 1
        fill = options.pop("_FillValue", None)
        tas = file.createVariable(
            "tas", values.dtype, ("time", "lat", "lon"), zlib=True, fill_value=fill
        )
        tas.set_auto_maskandscale(False)
        tas.setncatts(options)
        tas[:] = values


def days(count, first=0, dtype="i2"):
    return (first + np.arange(count * 12)).astype(dtype).reshape(count, 3, 4)
