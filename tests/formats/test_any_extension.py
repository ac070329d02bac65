"""Files that are told by their first bytes."""

import h5py
import netCDF4
import numpy as np
import programs
import safetensors.numpy
from served import assert_same, assert_says

ARRAY = np.arange(6, dtype="f4")


def write_hdf5(path, array=ARRAY, **options):
    with h5py.File(path, "w", **options) as file:
        file["v"] = array


def test_any_extension_gives_the_name_without_it(tmp_path, serve):
    for name, version in ("a.cdf", "NETCDF3_CLASSIC"), ("b.b1.2019.NCF", "NETCDF4"):
        with netCDF4.Dataset(tmp_path / name, "w", format=version) as file:
            file.createVariable("v", "f4", file.createDimension("x", 6))[:] = ARRAY
    for name in "c.emd", "d", "e.bin", "run.001", "run.002":
        write_hdf5(tmp_path / name)
    write_hdf5(tmp_path / "f.ims", userblock_size=1024)
    safetensors.numpy.save_file({"v": ARRAY}, tmp_path / "g.weights")
    with (tmp_path / "h.arrays").open("wb") as archive, (tmp_path / "i.dat").open("wb") as plain:
        np.savez(archive, v=ARRAY)
        np.save(plain, ARRAY)
    served = serve()
    stems = ["a", "b.b1.2019", "c", "d", "e", "f", "g", "h", "run.001", "run.002"]
    assert served.names() == sorted(["i", *(f"{stem}/v" for stem in stems)])
    for name in [*served.names(), "a.cdf/v", "c.emd/v", "i.dat"]:
        assert_same(served[name][:], ARRAY)
    assert served.names("c.emd/") == ["c.emd/v"]
    assert served.reasons() == {}


def test_such_a_file_takes_no_name_from_another(tmp_path, serve):
    write_hdf5(tmp_path / "a.h5")
    for name in "a.bak", "a.h5.old", "b.one", "b.two":
        write_hdf5(tmp_path / name, -ARRAY)
    (tmp_path / "a.notes").write_text("words")
    served = serve()
    assert served.names() == ["a.h5.old/v", "a/v"]
    for name, array in ("a/v", ARRAY), ("a.h5/v", ARRAY), ("a.bak/v", -ARRAY), ("b.one/v", -ARRAY):
        assert_same(served[name][:], array)
    assert_says(served.refusal("b/v"), "NAME_CONFLICT", "b.one", "b.two")
    assert_says(served.reasons()["a.notes"], "UNSUPPORTED_FORMAT", "starts with 'words'")


def test_a_listing_does_not_open_what_is_named_like_another_format(tmp_path, serve):
    write_hdf5(tmp_path / "odd.txt")
    (tmp_path / "old.nexus").write_bytes(b"\x0e\x03\x13\x01" * 9)
    served = serve()
    assert served.names() == []
    assert_says(served.reasons()["odd.txt"], "is named like")
    assert_says(served.reasons()["old.nexus"], "HDF4")
    assert_same(served["odd.txt/v"][:], ARRAY)


def test_a_server_of_one_such_file(tmp_path, serve):
    write_hdf5(tmp_path / "a.nx5")
    (tmp_path / "b.nx5").write_text("words")
    assert serve(folder=tmp_path / "a.nx5").names() == ["a/v"]
    refused = programs.run("tensorslice-server", "--data", tmp_path / "b.nx5")
    assert refused.returncode != 0
    assert_says(refused.stderr, "b.nx5", "starts with 'words'")
