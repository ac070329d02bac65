"""The xarray engine beside the netcdf4 engine, on random files of h5py and of netCDF4."""

from random import Random

import numpy as np
import programs
import pytest
import xarray as xr
from random_hdf5 import write_by_h5py, write_by_netcdf4

pytestmark = [
    pytest.mark.usefixtures("entry_point"),
    pytest.mark.filterwarnings(
        "ignore:.* is left out", "ignore:WARNING", "ignore::xarray.SerializationWarning"
    ),
]

FILES = 5 if programs.SANITIZED else 16


def types_of(owner):
    return {key: (type(value), np.asarray(value).dtype) for key, value in owner.attrs.items()}


def assert_same_dataset(ours, theirs):
    xr.testing.assert_identical(ours, theirs)
    assert types_of(ours) == types_of(theirs)
    for name, variable in ours.variables.items():
        if variable.dtype.kind not in "OUV":
            assert variable.dtype == theirs[name].dtype.newbyteorder("="), name
        assert types_of(variable) == types_of(theirs[name]), name


@pytest.mark.parametrize("write", [write_by_h5py, write_by_netcdf4])
def test_every_group_is_identical(serve, tmp_path, write):
    groups = {seed: write(Random(seed), tmp_path / f"{seed}.nc") for seed in range(FILES)}
    served, compared = serve(), 0
    refused = served.reasons()
    assert all("UNSUPPORTED_FORMAT" in reason for reason in refused.values()), refused
    for seed, paths in groups.items():
        for path in paths:
            print("seed", seed, "group", path)
            folder = served.client.folder(f"{seed}{path}")
            dropped = [name.removeprefix(folder.name) for name in refused]
            options = {"group": path, "engine": "netcdf4", "drop_variables": dropped}
            for decodes in False, True:
                with xr.open_dataset(
                    tmp_path / f"{seed}.nc", decode_cf=decodes, **options
                ) as theirs:
                    ours = xr.open_dataset(folder, engine="tensorslice", decode_cf=decodes)
                    # netCDF has no arrays as elements, and passes such datasets over.
                    unknown = [k for k in ours if k not in theirs and ours[k].shape[-1] == 2]
                    assert_same_dataset(ours.drop_vars(unknown), theirs.load())
            compared += len(ours.variables)
    assert compared > FILES
