"""Uploads, versions, listings and deletion."""

from functools import partial

import numpy as np
import pytest
from harness import CUBE, DTYPES, LARGE, assert_same, noise

import tensorslice
from tensorslice import Stored


def test_every_type_comes_back(client, name):
    for dtype in DTYPES:
        array = noise((3, 4), dtype)
        assert_same(client.upload(f"{name}/{dtype}", array)[...], array)


def test_uploads_take_any_layout(client, name):
    for array in np.float32(7), np.empty((0, 3)), [[1, 2]], LARGE.astype(">u4").T[::-1]:
        expected = np.asarray(array, np.asarray(array).dtype.newbyteorder("="))
        tensor = client.upload(name, array, replace=True)
        assert (tensor.name, tensor.dtype, tensor.shape) == (name, expected.dtype, expected.shape)
        assert_same(tensor.read(), expected)


def test_a_tensor_is_one_version(client, name):
    first = client.upload(name, CUBE, upload_id="first")
    assert client.open(name).version == first.version == "first"
    with pytest.raises(FileExistsError):
        client.upload(name, LARGE)
    with pytest.raises(tensorslice.VersionError):
        client.upload(name, LARGE, if_version="other")
    second = client.upload(name, -CUBE, if_version="first")
    for stale in first.read, lambda: client.open(name, "first"):
        with pytest.raises(tensorslice.VersionError):
            stale()
    with pytest.raises(tensorslice.VersionError):
        client.delete(Stored(name, "first"))
    assert_same(second[1], -CUBE[1])

    client.delete(name)
    for gone in second.read, lambda: client.open(name), lambda: client.delete(name):
        with pytest.raises(KeyError):
            gone()


def test_the_advice_on_a_changed_file_leads_to_its_new_values(client, data, name):
    np.save(data / f"{name}.npy", CUBE[:2])
    version = client.open(name).version
    np.save(data / f"{name}.npy", CUBE)
    with pytest.raises(tensorslice.VersionError, match="open it without a version") as caught:
        client.open(name, version)
    assert "--immutable" not in str(caught.value)
    assert_same(client.open(name).read(), CUBE)


def test_an_upload_that_its_callback_stops_stores_nothing(client, name):
    def stop_at_the_end(progress):
        if progress.sent == progress.to_send:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        client.upload(name, LARGE, on_progress=stop_at_the_end)
    assert list(client.list(name)) == []


def test_listing_crosses_pages_and_reports_problems(client, data, name):
    folder = data / name
    folder.mkdir()
    np.save(folder / "0000.npy", CUBE)
    for number in range(1, 1005):
        (folder / f"{number:04}.npy").hardlink_to(folder / "0000.npy")
    (folder / "bad.npy").write_bytes(b"not an array")

    problems = {}
    tensors = list(client.list(name + "/", on_problem=problems.__setitem__))
    assert [tensor.name for tensor in tensors] == [f"{name}/{i:04}" for i in range(1005)]
    assert_same(tensors[-1][2], CUBE[2])
    assert {key: error.reason for key, error in problems.items()} == {f"{name}/bad": "DAMAGED_FILE"}
    with pytest.warns(RuntimeWarning, match="/bad' cannot be served"):
        assert list(client.list(name + "/b")) == []
    with pytest.raises(PermissionError):
        client.delete(f"{name}/0000")


def test_server_info_and_health(client):
    info = client.server_info()
    assert info.version == tensorslice.__version__
    assert info.threads > 0 and info.device and info.limits["max_rank"] == 32
    client.check_health()


def test_a_client_is_like_a_dict(start_server):
    with tensorslice.connect(start_server().address) as client:
        client.upload("b", CUBE)
        client.upload("a/é", CUBE)
        assert list(client) == ["a/é", "b"]
        assert "b" in client and "c" not in client and "../b" not in client
        del client["b"]
        with pytest.raises(KeyError) as error:
            client["b"]
        assert str(error.value) == error.value.args[0]
        with pytest.raises(TypeError, match="not NoneType"):
            client[None]


def test_a_mask_is_never_dropped(client, name):
    masked = np.ma.masked_equal([[1, 2], [3, 4]], 3)
    for array in masked, list(masked), [masked, masked], np.ma.masked:
        for call in partial(client.upload, name, array), partial(client.read, array):
            with pytest.raises(ValueError, match=r"masked.*filled"):
                call()
    with pytest.raises(ValueError, match="out has masked"):
        client.read(masked.data, out=masked)
    assert client.upload(name, masked[:1])[...].tolist() == [[1, 2]]


def test_what_is_skipped_has_a_reason(connect, start_server, tmp_path):
    (tmp_path / "c.gif").touch()
    (tmp_path / "cut.npy").touch()
    client = connect(start_server("--data", tmp_path).address)
    reasons = {name: error.reason for name, error in client.skipped().items()}
    assert reasons == {"c.gif": "UNSUPPORTED_FORMAT", "cut": "DAMAGED_FILE"}
    with pytest.raises(KeyError, match=r"c\.gif. is named like a file in another format"):
        client.open("c")


def test_a_dict_is_one_upload(client, name):
    members = {"odd": np.arange(3, dtype="u1"), "a/b": LARGE.T, "none": np.empty((0, 2)), "é": CUBE}
    first = client.upload(name, members, attrs={"by": "me"}, upload_id="first")
    assert first == Stored(name, "first") == client.upload(name, members, upload_id="first")
    listing = list(client.list(name))
    assert [tensor.name for tensor in listing] == sorted(f"{name}/{key}" for key in members)
    for tensor in listing:
        assert (tensor.version, tensor.attrs) == ("first", {"by": "me"})
        assert_same(tensor.read(), members[tensor.name.removeprefix(f"{name}/")])
    for taken in members, CUBE:
        with pytest.raises(FileExistsError):
            client.upload(name, taken)
    with pytest.raises(FileExistsError, match="already used"):
        client.upload(name, {"odd": CUBE}, upload_id="first")
    for alone in client.delete, partial(client.upload, tensor=CUBE, replace=True):
        with pytest.raises(PermissionError, match="as a whole"):
            alone(f"{name}/odd")

    single = client.upload(name, CUBE, if_version="first")
    assert [tensor.name for tensor in client.list(name)] == [name]
    last = client.upload(name, {"w": CUBE}, if_version=single.version)
    assert [tensor.name for tensor in client.list(name)] == [f"{name}/w"]
    with pytest.raises(tensorslice.VersionError):
        client.delete(first)
    client.delete(last)
    assert not list(client.list(name))


def test_a_dict_is_refused_whole(client, name):
    client.upload(f"{name}/taken", CUBE)
    for members, attrs, text in [
        ({"taken": CUBE}, None, "already has names"),
        ({"": CUBE}, None, "empty or reserved"),
        ({".file/header": CUBE}, None, "empty or reserved"),
        ({"__metadata__": CUBE}, None, "reserves"),
        ({"k" * 1024: CUBE}, None, "longer than"),
        ({"w": np.zeros(2, "c16")}, None, "'w'.*complex128"),
        ({}, {"step": 1}, "only texts"),
        ({}, {"tensorslice.id": "x"}, "reserved"),
    ]:
        with pytest.raises(tensorslice.Error, match=text):
            client.upload(name, {"fine": CUBE} | members, attrs=attrs, replace=True)
    with pytest.raises(ValueError, match="no tensor"):
        client.upload(name, {})
    assert [tensor.name for tensor in client.list(name)] == [f"{name}/taken"]
