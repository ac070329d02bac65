"""Nothing cached, and no metadata, outlives the bytes that it came from, wherever those lie."""

import json
import os
import shutil
import time

import h5py
import numpy as np
import pytest
import zarr
from proxy import Reply
from served import assert_same, assert_says, counting

import tensorslice

WITHOUT_VALIDATORS = ["nginx without ETag", "nginx without ETag Last-Modified"]
EVERYWHERE = ["folder", "bucket", "nginx", *WITHOUT_VALIDATORS]
OLD = np.array([1, 2, 3, 4], "i4")
# Some chunks of each new array have the old one's names and sizes.
REWRITES = {
    "type": (OLD.astype("f4"), (2,)),
    "chunks": (np.array([5, 6, 7, 8], "i4"), (4,)),
    "shape": (np.array([[5, 6], [7, 8]], "i4"), (1, 2)),
}


def set_times(folder, when):
    for path in folder.rglob("*"):
        os.utime(path, (when, when))


def assert_new_or_changed(served, name, expected):
    """After SOURCE_CHANGED, the next call must find the new array."""
    try:
        assert_same(served.client.read(name), expected)
    except tensorslice.VersionError as error:
        assert error.reason == "SOURCE_CHANGED"
        assert_same(served.client.read(name), expected)


@pytest.mark.parametrize("place", EVERYWHERE, indirect=True)
@pytest.mark.parametrize("version", [2, 3])
def test_a_rewritten_zarr_array_is_never_read_with_its_old_metadata(place, version):
    options = {"zarr_format": version, "compressors": None, "overwrite": True}
    for name in REWRITES:
        zarr.create_array(place.folder / name, data=OLD, chunks=(2,), **options)
    set_times(place.folder, time.time() - 60)
    served = place.serve("--lookup-ttl=600")
    for name, (new, chunks) in REWRITES.items():
        handle = served[name]
        assert_same(handle[...], OLD)
        zarr.create_array(place.folder / name, data=new, chunks=chunks, **options)
        place.publish()
        assert_new_or_changed(served, name, new)
        with pytest.raises(tensorslice.VersionError):
            handle[...]


@pytest.mark.parametrize("place", EVERYWHERE, indirect=True)
@pytest.mark.parametrize("change", ["deleted", "retyped"])
def test_a_zarr_array_that_changes_in_mid_stream_fails_the_stream(place, change):
    """The stream is several times what the server computes ahead and the connection buffers."""
    ones = np.ones((32, 1 << 19), "i4")
    zarr.create_array(place.folder / "a", data=ones, chunks=(1, 1 << 19))
    set_times(place.folder, time.time() - 60)
    stream = place.serve("--lookup-ttl=600", "--memory-limit=64MiB")["a"].stream()
    next(stream)
    shutil.rmtree(place.folder / "a")
    if change == "retyped":
        zarr.create_array(place.folder / "a", data=ones.astype("f4"), chunks=(1, 1 << 19))
    place.publish()
    with pytest.raises(tensorslice.VersionError) as caught:
        list(stream)
    assert caught.value.reason == "SOURCE_CHANGED"


def write_each_kind(folder, values):
    """The sizes do not depend on the values, and those of a file differ only far from its start."""
    np.save(folder / "flat.npy", values)
    with open(folder / "zipped.npz", "wb") as file:
        np.savez(file, x=values)
    with h5py.File(folder / "h.h5", "w") as file:
        file["first"] = np.zeros(4000)
        file.create_dataset("x", data=values, chunks=(2,), shuffle=True)
    zarr.create_array(folder / "z", data=values, chunks=(2,), compressors=None, overwrite=True)
    return ["flat", "zipped/x", "h/x", "z"]


@pytest.mark.parametrize("place", EVERYWHERE, indirect=True)
def test_a_rewrite_that_keeps_sizes_and_falls_within_the_second(place):
    """The files' time lies ahead, so that they stay young however slow this test is."""
    moment = int(time.time()) + 600
    names = write_each_kind(place.folder, OLD)
    set_times(place.folder, moment)
    served = place.serve("--lookup-ttl=600")
    for new in OLD, OLD + 4, OLD.astype("f4"):
        write_each_kind(place.folder, new)
        set_times(place.folder, moment)
        place.publish()
        for name in names:
            assert_new_or_changed(served, name, new)


@pytest.mark.parametrize("place", EVERYWHERE, indirect=True)
@pytest.mark.parametrize("new", [OLD.astype("f4"), OLD.reshape(2, 2), OLD + 1], ids=repr)
def test_a_handle_fails_after_a_rewrite_whose_time_is_restored(place, new):
    np.save(place.folder / "a.npy", OLD)
    set_times(place.folder, 1e9)
    served = place.serve("--lookup-ttl=0")
    handles = [served.client["a"], served.local["a"]]
    assert_same(handles[0][...], OLD)
    np.save(place.folder / "a.npy", new)
    set_times(place.folder, 1e9)
    place.publish()
    for handle in handles:
        with pytest.raises(tensorslice.VersionError) as caught:
            handle.astype("f8").read()
        assert "immutable" not in str(caught.value)
    assert_same(served["a"][...], new)


@pytest.mark.parametrize("place", ["folder", "bucket", "nginx"], indirect=True)
def test_arrays_whose_metadata_is_one_file_share_no_chunks(place):
    """A model hub's cache keeps equal files once. Mounts may do so between them."""
    for name, value in {"a": 1, "b": 2, "c": 3}.items():
        zarr.create_array(place.folder / name / "x", data=np.full(4, value), chunks=(2,))
    (place.folder / "b/x/zarr.json").unlink()
    (place.folder / "b/x/zarr.json").symlink_to("../../a/x/zarr.json")
    (place.folder / "c/x/zarr.json").unlink()
    (place.folder / "c/x/zarr.json").hardlink_to(place.folder / "a/x/zarr.json")
    mounts = [f"--mount=m{name}={place.folder / name}" for name in "ac"]
    served = place.serve("--immutable", *mounts)
    firsts = [served[f"{name}/x"][0] for name in ["a", "b", "c", "ma", "mc"] * 2]
    assert firsts == [1, 2, 3, 1, 3] * 2


@pytest.mark.parametrize("flags", [[], ["--immutable"]])
def test_chunks_in_nested_folders_that_the_metadata_does_not_mention(place, flags):
    expected = counting((5, 6, 4))
    expected[:2] = -7
    for name, separator in {"nested": "/", "flat": "."}.items():
        keys = {"name": "v2", "separator": separator}
        options = {"chunks": (2, 4, 4), "fill_value": -7, "chunk_key_encoding": keys}
        zarr.create_array(place.folder / name, data=expected, zarr_format=2, **options)
        metadata = json.loads((path := place.folder / name / ".zarray").read_text())
        del metadata["dimension_separator"]
        path.write_text(json.dumps(metadata))
    shutil.make_archive(place.folder / "zipped", "zip", place.folder / "nested")
    served = place.serve(*flags)
    for name in "nested", "flat", "zipped":
        for index in np.s_[0], np.s_[...], np.s_[3:, ::-1]:
            assert_same(served[name][index], expected[index])


@pytest.mark.parametrize("place", ["bucket", "nginx"], indirect=True)
@pytest.mark.parametrize("denied", ["zarr.json", ".zattrs"])
def test_a_denial_of_a_groups_metadata_is_no_empty_attributes(place, denied):
    version = 3 if denied == "zarr.json" else 2
    zarr.create_group(place.folder / "g", attributes={"title": "t"}, zarr_format=version)
    served = place.serve("--lookup-ttl=0")
    refusal = Reply(403, b"<Error><Code>AccessDenied</Code></Error>")
    place.proxy.answer = lambda r: refusal if r.path.endswith(f"/g/{denied}") else r.forward()
    with pytest.raises(tensorslice.PermissionDeniedError) as caught:
        served.client.folder("g").attrs  # noqa: B018
    assert_says(str(caught.value), denied, "403")
