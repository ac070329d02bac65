"""Every file is also served under its whole name, wherever it lies."""

import shutil

import h5py
import numpy as np
import pytest
import safetensors.numpy
from samples import ARRAY, GAPPY, RAW_FLAG, write_every_format
from served import assert_same, assert_says

WHOLE = [
    "deep/er/plain.npy",
    "bare.raw",
    "stored.npz/k",
    "packed.npz/k",
    "model.safetensors.index.json/a",
    "model-b.safetensors/b",
    "f.h5/g/chunked",
    "classic.nc/u",
]


def test_every_format(place):
    write_every_format(place.folder)
    shutil.make_archive(place.folder / "group", "zip", place.folder / "g.zarr")
    served = place.serve(RAW_FLAG)
    for name in WHOLE:
        assert_same(served[name][...], ARRAY)
    for name in "g.zarr/three", "zipped.zarr.zip", "group.zip/sharded":
        assert_same(served[name][...], GAPPY)
    assert served.client.folder("group.zip").attrs == {"title": "all"}
    assert_says(served.refusal("f.h5"), "NOT_FOUND", "'f.h5/flat'")
    assert "NOT_FOUND" in served.refusal("stored.pt/k")


@pytest.mark.parametrize("place", ["folder", "bucket"], indirect=True)
def test_files_of_one_stem(place):
    safetensors.numpy.save_file({"w": np.zeros(2)}, place.folder / "m.safetensors", {"of": "st"})
    np.savez(place.folder / "m.npz", w=np.ones(2), **{"x/y": np.ones(1)})
    with h5py.File(place.folder / "m.h5", "w") as file:
        file["w"], file.attrs["of"] = np.full(2, 2.0), "h5"
    served = place.serve()
    assert [served[f"m{end}/w"][0] for end in ("", ".safetensors", ".npz", ".h5")] == [0, 0, 1, 2]
    assert served.names() == ["m/w", "m/x/y"]
    assert served.names("m.npz/") == ["m.npz/w", "m.npz/x/y"]
    assert list(served.client["m.npz/"]) == ["w", "x/"]
    assert [served.client.folder(f).attrs["of"] for f in ("m.h5", "m.safetensors")] == ["h5", "st"]


def test_any_other_claim_wins_and_no_file_is_deleted(serve, tmp_path):
    np.save(tmp_path / "a.npy", [1])
    np.save(tmp_path / "b.npy", [2])
    np.save(tmp_path / "b.npy.npy", [3])
    served = serve("--writable")
    assert (served["a.npy"][0], served["b.npy"][0]) == (1, 3)
    assert "no upload" in served.command("rm", "a.npy").stderr
    served.client.upload("a.npy", np.array([4]))
    assert (served["a.npy"][0], served["a"][0]) == (4, 1)
