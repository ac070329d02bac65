"""Uploads through real servers: what they leave on disk, and what survives what."""

import itertools
import queue
import signal
import threading
import time

import grpc
import numpy as np
import pytest
import safetensors
from programs import SANITIZED
from stock import (
    DTYPES,
    Client,
    assert_same,
    index,
    pieces,
    random_array,
    refusal,
    spec,
    store_pb,
    stored,
)
from watched import eventually

MIB = 1 << 20


@pytest.fixture
def start_replica(start_server, tmp_path):
    """Starts a writable server of tmp_path, and returns it with a client."""

    def start(*flags, **options):
        server = start_server("--data", tmp_path, "--writable", *flags, **options)
        return server, Client(server.address)

    return start


def header(name, dtype, shape, **options):
    return store_pb.UploadRequest(header={"name": name, "spec": spec(dtype, shape), **options})


def messages(name, array, **options):
    data = [store_pb.UploadRequest(data=piece) for piece in pieces(array.tobytes(), MIB - 1)]
    return [header(name, array.dtype, array.shape, **options), *data]


def put(client, name, array, **options):
    return client.store.Upload(iter(messages(name, array, **options))).tensor


def fetch(client, name, version=""):
    return client.stream([stored(name, version)], [index("...")])[0]


def delete(client, name, if_version=""):
    client.store.DeleteTensor(store_pb.DeleteTensorRequest(name=name, if_version=if_version))


def names(client):
    page = client.store.ListTensors(store_pb.ListTensorsRequest())
    return [item.name for item in [*page.tensors, *page.problems]]


def staged(directory):
    return set(directory.glob(".tensorslice/*.partial"))


class PausedUpload:
    """An upload whose last message is held back."""

    def __init__(self, client, directory, name, array, **options):
        before = staged(directory)
        *first, self._last = messages(name, array, **options)
        self._queue = queue.Queue()
        for message in first:
            self._queue.put(message)
        self.future = client.store.Upload.future(iter(self._queue.get, None))
        eventually(lambda: staged(directory) - before)
        (self.file,) = staged(directory) - before

    def finish(self):
        self._queue.put(self._last)
        self._queue.put(None)
        return self.future.result(60).tensor


def test_the_safetensors_library_opens_uploads(start_replica, tmp_path):
    _, client = start_replica()
    rng = np.random.default_rng(3)
    for dtype, shape in itertools.product(DTYPES, [(), (0, 2), (3, 5)]):
        array = random_array(rng, dtype, shape)
        version = put(client, "all/t", array, replace=True).version
        assert_same(fetch(client, "all/t", version), array)

        path = tmp_path / "all/t.tensor.safetensors"
        ((key, raw),) = safetensors.deserialize(path.read_bytes())
        assert bytes(raw["data"]) == array.tobytes()
        with safetensors.safe_open(path, "numpy") as file:
            assert file.metadata()["tensorslice.id"] == version
            if dtype == np.complex128:
                assert_same(file.get_tensor(key).view(dtype)[..., 0], array)
            elif dtype.type.__module__ == "numpy":
                assert_same(file.get_tensor(key), array)


def test_a_large_upload_takes_little_memory(start_replica):
    server, client = start_replica()
    before = server.status("VmHWM")
    rows = (store_pb.UploadRequest(data=bytes([row]) * 2 * MIB) for row in range(256))
    client.store.Upload(itertools.chain([header("a", np.uint8, (256, 2 * MIB))], rows))
    assert SANITIZED or server.status("VmHWM") - before < 128 * 1024
    assert_same(client.run([stored("a")], [index(":, -1")])[0], np.arange(256, dtype=np.uint8))


def test_a_disk_that_pauses_holds_the_sender_back(start_replica, disk):
    """A busy machine answers pings late, and gRPC would widen its window for that."""
    server, client = start_replica("--memory-limit", "1GiB", env=disk.env)
    taken, go_on = [], threading.Event()

    def rows():
        yield header("a", np.uint8, (160, MIB))
        for row in range(160):
            if row < 96:
                server.process.send_signal(signal.SIGSTOP)
                threading.Timer(0.01, server.process.send_signal, [signal.SIGCONT]).start()
            elif row == 96:
                go_on.wait(60)
            taken.append(row)
            yield store_pb.UploadRequest(data=bytes(MIB))

    upload = client.store.Upload.future(rows())
    eventually(lambda: len(taken) == 96)
    with disk.holding_up("writes"):
        go_on.set()
        disk.await_waiter()
        time.sleep(1)
        assert len(taken) - 96 <= 8
    upload.result()


def test_kill_keeps_what_was_acknowledged_and_only_that(start_replica, tmp_path):
    old, new = np.arange(MIB), -np.arange(MIB)
    (doomed, client), (_, other) = start_replica(), start_replica()
    version = put(client, "a", old).version
    lost = PausedUpload(client, tmp_path, "a", new, replace=True)
    live = PausedUpload(other, tmp_path, "b", new)
    assert names(other) == ["a"]
    doomed.kill()
    with pytest.raises(grpc.RpcError):
        lost.finish()
    assert staged(tmp_path) == {lost.file, live.file}

    _, restarted = start_replica()
    assert staged(tmp_path) == {live.file}
    assert_same(fetch(restarted, "a", version), old)
    assert_same(fetch(restarted, "b", live.finish().version), new)


def test_broken_uploads_leave_nothing(start_replica, tmp_path):
    _, client = start_replica()
    array = np.arange(MIB)
    whole = messages("a", array)
    for wrong in (whole[:-1], whole + whole[-1:]):
        assert refusal(client.store.Upload, iter(wrong)).reason == "SIZE_MISMATCH"
    eventually(lambda: not staged(tmp_path))
    cancelled = PausedUpload(client, tmp_path, "a", array)
    cancelled.future.cancel()
    with pytest.raises(grpc.FutureCancelledError):
        cancelled.finish()
    eventually(lambda: not staged(tmp_path))
    assert names(client) == []


def test_two_replicas_act_as_one(start_replica, tmp_path):
    (_, one), (_, two) = start_replica(), start_replica()
    loser = PausedUpload(one, tmp_path, "a", np.zeros(3))
    assert put(two, "a", np.ones(3), id="first").version == "first"
    assert refusal(loser.finish).code == "ALREADY_EXISTS"
    assert put(one, "a", np.ones(3), id="first").version == "first"

    second = put(one, "a", np.arange(2), if_version="first").version
    assert refusal(lambda: put(two, "a", np.ones(3), if_version="first")).reason == (
        "VERSION_MISMATCH"
    )
    assert refusal(delete, two, "a", "first").code == "FAILED_PRECONDITION"
    assert_same(fetch(two, "a", second), np.arange(2))
    delete(two, "a", second)
    assert refusal(fetch, one, "a").code == "NOT_FOUND"


@pytest.mark.parametrize(
    ("flags", "options", "reason"),
    [
        (["--quota", "3MiB"], {}, "QUOTA_EXCEEDED"),
        ([], {"limit": f"--fsize={3 * MIB}"}, "DISK_FULL"),
    ],
)
def test_running_out_of_room_loses_nothing(start_replica, tmp_path, flags, options, reason):
    _, client = start_replica(*flags, **options)
    kept = np.ones(MIB, np.uint8)
    put(client, "a", kept)
    error = refusal(lambda: put(client, "a", np.zeros(4 * MIB, np.uint8), replace=True))
    assert (error.code, error.reason) == ("RESOURCE_EXHAUSTED", reason)
    assert not staged(tmp_path)
    assert_same(fetch(client, "a"), kept)
    assert_same(fetch(client, put(client, "b", kept).name), kept)


def test_other_files_are_never_touched(start_server, start_replica, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    reader = Client(start_server("--data", tmp_path).address)
    for error in (refusal(put, reader, "b", np.ones(1)), refusal(delete, reader, "a")):
        assert error.code == "PERMISSION_DENIED" and "--writable" in error.text
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]

    _, writer = start_replica()
    assert refusal(lambda: put(writer, "a", np.ones(1), replace=True)).reason == "NOT_AN_UPLOAD"
    assert refusal(delete, writer, "a").reason == "NOT_AN_UPLOAD"
    assert_same(np.load(tmp_path / "a.npy"), np.arange(3))


def test_without_data_uploads_are_private_and_temporary(start_server, tmp_path):
    server = start_server("--temp-dir", tmp_path)
    client = Client(server.address)
    assert_same(fetch(client, put(client, "a", np.arange(3)).name), np.arange(3))
    (scratch,) = tmp_path.iterdir()
    assert scratch.stat().st_mode & 0o077 == 0
    assert "temporary" in server.log()
    assert server.stop() == 0
    assert not scratch.exists()
