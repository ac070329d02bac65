"""Whatever the server holds for its callers fits --memory-limit, and one call holds up no other."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import programs
import pytest
import safetensors.numpy
from stock import assert_same, described, index, refusal, spec, store_pb, stored
from watched import MIB, code_of, eventually

measures_memory = pytest.mark.skipif(
    programs.SANITIZED, reason="too slow, and resident size is meaningless"
)
ROW = np.arange(4, dtype=np.uint8)


def growth_mib(server, before):
    return (server.status("VmHWM") - before) // 1024


def bytes_read(server):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{server.process.pid}/io").read_text())[1])


def write_checkpoint(folder, name, keys):
    """Returns the size of an index with that many keys, of which only "w" is in its shard."""
    shard = f"{name}-00001-of-00001.safetensors"
    safetensors.numpy.save_file({"w": ROW}, folder / shard)
    names = ["w", *(f"model.layers.{i}.weight" for i in range(keys - 1))]
    text = json.dumps({"weight_map": dict.fromkeys(names, shard)})
    size = (folder / f"{name}.safetensors.index.json").write_text(text)
    time.sleep(0.1)  # What was read of a file that has only just changed is not kept for long.
    return size


def read_row(client, name):
    assert_same(client.run([stored(name)], [index(":")])[0], ROW)


@measures_memory
@pytest.mark.parametrize("checkpoints", [[1_100_000], [550_000, 550_000]], ids=["one", "two"])
def test_large_indexes_are_parsed_once_and_within_the_limit(tmp_path, watch, checkpoints):
    size = sum(write_checkpoint(tmp_path, f"m{i}", keys) for i, keys in enumerate(checkpoints))
    server = watch("--data", tmp_path, "--memory-limit", "256MiB")
    before, client = server.status("VmHWM"), server.client()
    names = [f"m{turn % len(checkpoints)}/w" for turn in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read_row, [client] * 8, names))
    for name in names:
        read_row(client, name)
    assert size <= bytes_read(server) < 1.2 * size
    assert (
        30
        < growth_mib(server, before)
        <= server.metric("tensorslice_cached_memory_bytes") / MIB + 8
    )


@measures_memory
def test_an_index_that_cannot_fit_is_refused_and_hides_nothing(tmp_path, watch):
    write_checkpoint(tmp_path, "m", 1_300_000)
    np.save(tmp_path / "a.npy", ROW)
    server = watch("--data", tmp_path, "--memory-limit", "64MiB")
    before, client = server.status("VmHWM"), server.client()
    found = refusal(read_row, client, "m/w")
    assert (
        found.reason == "LIMIT_EXCEEDED"
        and "index.json" in found.text
        and "--memory-limit" in found.text
    )
    read_row(client, "a")
    assert growth_mib(server, before) < 64


@measures_memory
@pytest.mark.parametrize("callers", [1, 5])
def test_fortran_order_with_pread_stays_within_the_limit(tmp_path, watch, callers):
    """Each stream's bands are its own, so each reads the file once."""
    array = np.arange(1 << 20, dtype=np.uint32).reshape(1024, 1024)
    np.save(tmp_path / "f.npy", np.asfortranarray(array))
    server = watch("--data", tmp_path, "--read-mode=pread", "--memory-limit=64MiB")
    before, client = server.status("VmHWM"), server.client()
    with ThreadPoolExecutor(callers) as pool:
        for [result] in pool.map(
            lambda _: client.stream([stored("f")], [index("...")]), range(150)
        ):
            assert_same(result, array)
    assert growth_mib(server, before) < 64
    assert bytes_read(server) < 1.1 * 150 * array.nbytes


@measures_memory
def test_planning_is_admitted_by_what_it_takes(watch):
    """The request is small, and each plan and result has 32 axes."""
    server = watch("--memory-limit", "256MiB")
    before, client = server.status("VmHWM"), server.client()
    sources = [described("u1", [2] * 32)]
    assert refusal(client.validate, sources, [index("")] * 150_000).reason == "LIMIT_EXCEEDED"
    assert len(client.validate(sources, [index("")] * 50_000).results) == 50_000
    assert growth_mib(server, before) < 256


def test_a_batch_over_more_files_than_descriptors(tmp_path, watch):
    count = 2_000 if programs.SANITIZED else 20_000
    for i in range(count):
        np.save(tmp_path / f"{i}.npy", np.int32(i))
    server = watch("--data", tmp_path, limit="--nofile=1024:1024")
    sources = [stored(str(i)) for i in range(count)]
    results = server.client().stream(sources, [index("", i) for i in range(count)])
    assert_same(np.stack(results), np.arange(count, dtype=np.int32))


def upload(client, name, size):
    header = store_pb.UploadRequest(header={"name": name, "spec": spec("u1", [size])})
    halves = [store_pb.UploadRequest(data=bytes(size // 2))] * 2
    return client.store.Upload.future(iter([header, *halves]), timeout=60)


def test_a_miss_after_an_upload_does_not_read_the_folder_again(tmp_path, watch, disk):
    client = watch("--data", tmp_path, "--writable", env=disk.env).client()

    def miss():
        assert refusal(read_row, client, "missing").reason == "NOT_FOUND"

    upload(client, "first", 2).result()
    miss()
    for name in "a", "b", "new/c":
        upload(client, name, 2).result()
        scans = disk.folder_scans()  # An upload itself looks for leftovers.
        miss()
        assert disk.folder_scans() == scans
    time.sleep(0.05)
    np.save(tmp_path / "other.npy", ROW)
    (tmp_path / "other.npy").rename(tmp_path / "other.Npy")
    read_row(client, "other")
    assert disk.folder_scans() > scans


def test_uploads_that_wait_for_the_disk_hold_up_no_read(tmp_path, watch, disk):
    np.save(tmp_path / "a.npy", ROW)
    server = watch("--data", tmp_path, "--writable", "--read-mode=pread", env=disk.env)
    client = server.client()
    with disk.holding_up("writes"):
        uploads = [upload(client, f"u{i}", 16384) for i in range(70)]
        eventually(lambda: server.metric("tensorslice_tasks") >= 70)
        read_row(client, "a")
    assert len({each.result().tensor.name for each in uploads}) == 70


def test_reads_that_are_stuck_hold_up_no_other_and_stop_once_cancelled(tmp_path, watch, disk):
    np.save(tmp_path / "a.npy", ROW)
    np.save(tmp_path / "slow.npy", np.zeros((2048, 8192), np.uint8))
    server = watch("--data", tmp_path, "--read-mode=pread", env=disk.env)
    client = server.client()
    with disk.holding_up("reads"):
        stuck = [client.open_stream([stored("slow")], [index("1:, :512")]) for _ in range(12)]
        eventually(lambda: server.metric("tensorslice_tasks") == 12)
        read_row(client, "a")
        before = bytes_read(server)
        for call in stuck:
            call.cancel()
        assert {code_of(call) for call in stuck} == {"CANCELLED"}
        read_row(client, "a")  # The server has now seen the cancellations.
        time.sleep(0.2)
    eventually(lambda: server.metric("tensorslice_live_calls") == 0)
    assert bytes_read(server) - before < MIB, "a cancelled call went on reading"
