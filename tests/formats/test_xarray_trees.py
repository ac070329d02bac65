"""Groups within groups, through xarray."""

import numpy as np
import pytest
import xarray
import zarr

pytestmark = pytest.mark.usefixtures("entry_point")
OURS = {"engine": "tensorslice"}


def tree_of(value):
    return xarray.DataTree.from_dict(
        {
            "/": xarray.Dataset(coords={"site": ["Oslo", "Lima"]}, attrs={"title": "all"}),
            "/a": xarray.Dataset({"v": ("site", [value, 2.0])}),
            "/a/b": xarray.Dataset({"w": (("site", "k"), np.eye(2, 3))}, attrs={"n": 1}),
            "/empty": xarray.Dataset(),
        }
    )


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_trees_and_groups_are_those_of_the_files(tmp_path, serve):
    tree_of(1).to_netcdf(tmp_path / "f.nc", engine="netcdf4")
    tree_of(1).to_zarr(tmp_path / "z.zarr")
    top = f"tensorslice://{serve().server.address}"
    for name, path, engine in ("f", "f.nc", "netcdf4"), ("z", "z.zarr", "zarr"):
        xarray.testing.assert_identical(xarray.open_datatree(f"{top}/{name}", **OURS), tree_of(1))
        ours = xarray.open_groups(f"{top}/{name}", drop_variables="w", **OURS)
        theirs = xarray.open_groups(tmp_path / path, engine=engine, drop_variables="w")
        assert sorted(ours) == sorted(theirs)
        for key, group in theirs.items():
            xarray.testing.assert_identical(ours[key], group)
    assert set(xarray.open_datatree(top, **OURS).children) == {"f", "z"}
    assert xarray.open_datatree(f"{top}/f", group="a", **OURS).groups == ("/", "/b")


def test_dask_does_not_take_a_replaced_tree_for_the_old_one(tmp_path, serve):
    url, names = f"tensorslice://{serve().server.address}/f", set()
    for value in 1, 5:
        tree_of(value).to_netcdf(tmp_path / "new", engine="netcdf4")
        (tmp_path / "new").replace(tmp_path / "f.nc")
        variable = xarray.open_datatree(url, chunks={}, **OURS)["a/v"]
        assert variable.values[0] == value
        names.add(variable.data.name)
    assert len(names) == 2


@pytest.mark.parametrize("version", [2, 3])
def test_the_axes_of_ome_zarr_are_dimensions(tmp_path, serve, version):
    axes = [{"name": name} for name in "cyx"]
    image = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}, {"path": "1"}]}]}
    attributes = image if version == 2 else {"ome": image}
    group = zarr.create_group(tmp_path / "i.ome.zarr", zarr_format=version, attributes=attributes)
    for path, side in ("0", 4), ("1", 2):
        group.create_array(path, data=np.ones((2, side, side), "u1"))
    data = xarray.open_dataset(serve().client.folder("i.ome"), engine="tensorslice")
    assert (data["0"].dims, data["1"].dims) == (("c", "y", "x"), ("c", "y_1", "x_1"))
