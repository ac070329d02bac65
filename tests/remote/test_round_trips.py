"""What takes many requests makes them together, makes each once, and can be cancelled."""

import os
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from random import Random

import grpc
import numpy as np
import pytest
import safetensors.numpy
import zarr
from proxy import Gate
from served import assert_same
from waiting import eventually

from tensorslice._protocol import pb

WAITERS = 32  # The server's threads that wait for a network.
NAMES = [f"{i:02}" for i in range(64)]
REMOTE = ["bucket", "nginx"]


def start(place, *flags):
    """A web server's young files would be asked for anew by each read."""
    for path in place.folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return place.serve("--lookup-ttl=600", *flags)


def hold(place, count, pattern):
    def matches(request):
        return re.search(pattern, f"{request.path} {request.headers['Range']}")

    place.proxy.answer = Gate(count, matches)
    return place.proxy.answer


def repeated(place):
    counts = Counter((request.path, request.headers["Range"]) for request in place.proxy.log)
    return {request for request, count in counts.items() if count > 1}


def page_of(channel, **request):
    call = channel.unary_unary("/tensorslice.v1.StoreService/ListTensors")
    return pb.ListTensorsResponse.FromString(
        call(pb.ListTensorsRequest(**request).SerializeToString())
    )


def write_arrays(path, count, **options):
    """Each array is larger than the blocks in which a remote file's headers are read."""
    group, chance = zarr.create_group(path, **options), np.random.default_rng(0)
    for name in NAMES[:count]:
        group.create_array(name, data=chance.random(3000), compressors=None)


@pytest.mark.parametrize("place", REMOTE, indirect=True)
def test_a_batch_opens_its_objects_together(place):
    (place.folder / "d").mkdir()
    for name in NAMES:
        np.save(place.folder / f"d/{name}.npy", np.full(4000, int(name)))
    served, gate = start(place), hold(place, WAITERS, r"/d/\d+\.npy bytes=0-")
    assert served.client.run([(f"d/{name}", -1) for name in NAMES]) == list(range(64))
    assert gate.was_filled and repeated(place) == set()


@pytest.mark.parametrize("place", ["bucket"], indirect=True)
def test_a_listing_asks_for_all_its_headers_at_once(place):
    for name in NAMES:
        np.save(place.folder / f"{name}.npy", 1)
    served, gate = start(place), hold(place, len(NAMES), r"\.npy")
    assert served.names() == NAMES and gate.was_filled and repeated(place) == set()


@pytest.mark.parametrize("place", ["bucket"], indirect=True)
@pytest.mark.parametrize("recursive", [True, False])
def test_a_listing_goes_into_its_folders_together(place, recursive):
    for name in NAMES:
        (place.folder / name).mkdir()
        for file in "mn":
            safetensors.numpy.save_file(
                {"w": np.ones(1)}, place.folder / name / f"{file}.safetensors"
            )
    # One, four and sixteen folders are listed first, in case those fill the page.
    served, gate = start(place), hold(place, 16, r"/(2[1-9]|[3-6]\d)/m\.safetensors")
    ends = ["/m/w", "/n/w"] if recursive else ["/"]
    listed = [entry.name for entry in served.client.list(recursive=recursive)]
    assert listed == [name + end for name in NAMES for end in ends]
    assert gate.was_filled and repeated(place) == set()
    assert recursive or not [request for request in place.proxy.log if "/n." in request.path]


@pytest.mark.parametrize("place", ["bucket"], indirect=True)
def test_a_page_that_one_folder_fills_lists_few_others(place):
    for name in NAMES[:20]:
        (place.folder / name).mkdir()
    for path in [f"00/{name}" for name in NAMES] + [f"{name}/a" for name in NAMES[1:20]]:
        np.save(place.folder / f"{path}.npy", 1)
    served = start(place)
    with grpc.insecure_channel(served.server.address) as channel:
        assert len(page_of(channel, page_size=30).tensors) == 30
    assert len([r for r in place.proxy.log if re.search(r"prefix=.*%2F\d\d%2F$", r.path)]) == 1


def test_steps_that_end_in_any_order_give_sorted_pages(bucket):
    chance, names = Random(0), set()
    for i in range(60):
        stem = "/".join(chance.choices(["a", "a-", "b", "b.c"], k=chance.randint(1, 3)))
        (bucket.folder / stem).parent.mkdir(parents=True, exist_ok=True)
        if i % 3:
            np.save(bucket.folder / f"{stem}.npy", 1)
        else:
            np.savez(bucket.folder / f"{stem}.npz", **{"k": 1, "l/m": 2})
        names |= {stem} if i % 3 else {f"{stem}/k", f"{stem}/l/m"}
    channel = grpc.insecure_channel(bucket.serve(direct=True).server.address)
    for prefix, size, shallow in product(["", "a", "b/"], [2, 9], [False, True]):
        found, token = [], None
        while token != b"":
            page = page_of(
                channel, prefix=prefix, page_size=size, shallow=shallow, page_token=token
            )
            found += sorted([*(tensor.name for tensor in page.tensors), *page.folders])
            token = page.next_page_token
        under = [name for name in names if name.startswith(prefix)]
        tops = {name[: name.find("/", len(prefix)) + 1 or None] for name in under}
        assert found == sorted(tops if shallow else under)


@pytest.mark.parametrize(
    ("place", "version", "metadata"),
    [("bucket", 2, ".zarray"), ("bucket", 3, "zarr.json"), ("nginx", 3, "zarr.json")],
    indirect=["place"],
)
def test_a_listing_reads_its_arrays_together(place, version, metadata):
    write_arrays(place.folder, 40, zarr_format=version)
    zarr.consolidate_metadata(place.folder)
    served = start(place)
    gate = hold(place, WAITERS, rf"/\d\d/{metadata}")
    assert served.names() == NAMES[:40]
    assert gate.was_filled and repeated(place) == set()


@pytest.mark.parametrize("place", ["bucket"], indirect=True)
def test_a_zipped_store_is_listed_and_read_together(place, tmp_path):
    write_arrays(tmp_path / "g", 40)
    values = np.random.default_rng(1).random((40, 6000))
    zarr.create_array(tmp_path / "a", data=values, chunks=(1, 6000), compressors=None)
    for name in "ga":
        shutil.make_archive(place.folder / name, "zip", tmp_path / name)
    # The pattern is for ranges that start between 100,000 and 799,999, away from the directory.
    served, gate = start(place), hold(place, 16, r"g\.zip bytes=[1-7]\d{5}-")
    assert served.names("g/") == [f"g/{name}" for name in NAMES[:40]] and gate.was_filled
    tensor, gate = served["a"], hold(place, 20, r"a\.zip bytes=(?!0-0)")
    assert_same(tensor[::2], values[::2])
    assert gate.was_filled


@pytest.mark.parametrize(
    ("place", "stalled"),
    [("bucket", "list-type"), ("bucket", "a.npy"), ("nginx", "a.npy")],
    indirect=["place"],
)
def test_a_call_that_waits_for_anothers_request_can_be_cancelled(place, stalled):
    np.save(place.folder / "a.npy", 7)
    served, proxy = start(place, "--remote-timeout=600"), place.proxy
    proxy.answer = lambda request: request.stall() if stalled in request.path else request.forward()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(served.client.read, "a")
        eventually(lambda: proxy.stalled)
        with pytest.raises(TimeoutError):
            served.local.read("a", timeout=0.5)
        eventually(lambda: served.metric("live_calls") == 1)
        [request] = proxy.stalled
        assert [each for each in proxy.log if stalled in each.path] == [request]
        proxy.answer = type(request).forward
        request.connection.shutdown(2)
        assert first.result() == 7
