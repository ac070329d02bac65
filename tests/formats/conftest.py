import tomllib

import hdf5plugin  # noqa: F401 - Once netCDF4 is imported, h5py would load its filters instead.
import pytest
import xarray

pytest.register_assert_rewrite("command", "programs", "served")

import programs  # noqa: E402
from served import serve  # noqa: E402, F401


@pytest.fixture
def entry_point(tmp_path_factory, monkeypatch):
    """Declares the xarray engine as installing the package would."""
    project = tomllib.loads((programs.ROOT / "client/python/pyproject.toml").read_text())["project"]
    (record := tmp_path_factory.mktemp("site") / "tensorslice-0.dist-info").mkdir()
    [(name, target)] = project["entry-points"]["xarray.backends"].items()
    (record / "METADATA").write_text("Name: tensorslice\n")
    (record / "entry_points.txt").write_text(f"[xarray.backends]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(record.parent)
    xarray.backends.refresh_engines()
