"""Objects on a real S3 server, and what is fetched of them."""

import io
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import programs
import pytest
import safetensors.numpy
import zarr
from samples import ARRAY, GAPPY, RAW_FLAG, write_every_format, write_zarr
from served import assert_same, assert_says, counting

import tensorslice


def test_every_format_is_listed(bucket):
    arrays = write_every_format(bucket.folder)
    served = bucket.serve(RAW_FLAG, direct=True)
    assert served.names() == sorted(arrays) and served.reasons() == {}
    assert served.client.folder("g").attrs == {"title": "all"}


def test_large_cuts_in_little_memory(bucket):
    array = counting((3000, 5000), "u4")
    np.save(bucket.folder / "a.npy", array)
    np.savez_compressed(bucket.folder / "z.npz", k=array[:300])
    served = bucket.serve("--memory-limit=128MiB", direct=True)
    rows = np.random.default_rng(0).integers(0, 3000, 700)
    for client in served.client, served.local:
        for index in np.s_[...], np.s_[::-1, 7], np.s_[rows, ::2], np.s_[::9, 100:4000]:
            assert_same(client["a"][index], array[index])
    before = served.metric("remote_bytes_total")
    assert_same(served["a"].T.read(), array.T)
    assert served.metric("remote_bytes_total") - before < 1.1 * array.nbytes
    before = served.metric("remote_requests_total")
    assert_same(served["z/k"][...], array[:300])
    assert served.metric("remote_requests_total") - before < 30
    assert programs.SANITIZED or served.server.status("RssAnon") < 160 << 10


def test_only_what_is_needed_is_fetched_and_near_ranges_are_joined(bucket):
    weights = {f"w{i}": counting((1024, 256), "f4") + i for i in range(8)}
    safetensors.numpy.save_file(weights, bucket.folder / "m.safetensors")
    served = bucket.serve("--lookup-ttl=600")
    tensors = list(served.local.list("m/"))
    served["m/w0"]
    bucket.proxy.log.clear()
    before = served.metric("remote_bytes_total")
    results = served.local.run([tensor.lazy[256:512] for tensor in tensors])
    assert served.metric("remote_bytes_total") - before == sum(result.nbytes for result in results)
    assert len(bucket.proxy.log) == 8
    assert_same(
        served.local.stack([tensors[3].lazy[i] for i in range(0, 99, 2)]), weights["w3"][:99:2]
    )
    assert len(bucket.proxy.log) == 9


def test_many_requests_are_under_way_without_a_thread_each(bucket):
    zarr.create_array(bucket.folder / "a", data=counting((100, 4)), chunks=(1, 4))
    served = bucket.serve()
    tensor, threads = served["a"], served.server.status("Threads")
    bucket.proxy.answer = lambda request: request.stall()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(tensor.read, timeout=3)
        while len(bucket.proxy.stalled) < 100:
            assert not reading.done()
        assert served.server.status("Threads") < threads + 10
        with pytest.raises(TimeoutError):
            reading.result()


@pytest.mark.parametrize("options", [{}, {"shards": (4, 10, 8)}])
def test_a_rewritten_chunk_is_never_stale(bucket, options):
    write_zarr(bucket.folder / "a.zarr", **options)
    served = bucket.serve()
    for _ in range(2):
        assert_same(served["a"][...], GAPPY)
    assert served.metric("chunk_cache_hits_total") == served.metric("chunks_decoded_total") == 12
    zarr.open_array(bucket.folder / "a.zarr")[...] = ARRAY + 1
    bucket.upload()
    assert_same(served["a"][...], ARRAY + 1)
    bucket.minio.s3.delete_object(Bucket=bucket.name, Key="pre fix/a.zarr/c/0/0/0")
    assert served["a"][0, 0, 0] == -7


def test_an_immutable_bucket_is_not_asked_again(bucket):
    write_zarr(bucket.folder / "a.zarr", shards=(4, 10, 8))
    tensor = bucket.serve("--immutable", "--lookup-ttl=600")["a"]
    assert_same(tensor[:4], GAPPY[:4])
    bucket.proxy.log.clear()
    assert_same(tensor[:4], GAPPY[:4])
    assert bucket.proxy.log == [] and not tensor.weak_version


def test_an_object_that_is_replaced_in_mid_read_fails_the_read(bucket):
    np.save(bucket.folder / "a.npy", np.zeros(3 << 20))
    served = bucket.serve("--lookup-ttl=600")
    version = served["a"].version
    np.save(bucket.folder / "a.npy", np.ones(3 << 20))

    def replace_before_the_last(request):
        if request.headers.get("Range", "").endswith(f"-{(24 << 20) + 127}"):
            bucket.proxy.answer = type(request).forward
            bucket.upload()
        return request.forward()

    bucket.proxy.answer = replace_before_the_last
    assert_says(served.refusal("a"), "SOURCE_CHANGED", "a.npy", "replaced")
    assert served["a"].version != version and served["a"][...].all()


def test_new_objects_are_found_at_once_and_replicas_agree(bucket):
    served, other = bucket.serve("--lookup-ttl=600"), bucket.serve()
    assert served.names() == [] and "a/b" not in served.client
    (bucket.folder / "a").mkdir()
    np.save(bucket.folder / "a/b.npy", ARRAY)
    (bucket.folder / "a/b.npy").rename(bucket.folder / "a/b.Npy")
    bucket.upload()
    assert served["a/b"].version == other["a/b"].version and served.names() == ["a/b"]


def test_odd_keys(bucket):
    names = ["a b", "a+b", "a%20b", "100%", "é/日本", "q?x=1&y#z", "a b/c+d", "it's (1)*,=@$;:~"]
    for i, name in enumerate(names):
        (bucket.folder / name).parent.mkdir(exist_ok=True)
        np.save(bucket.folder / f"{name}.npy", i)
    bucket.minio.s3.put_object(Bucket=bucket.name, Key="pre fix/marker/")
    bucket.minio.s3.put_object(Bucket=bucket.name, Key="pre fix/empty.npy")
    np.save(secret := io.BytesIO(), 0)
    bucket.minio.s3.put_object(Bucket=bucket.name, Key="secret.npy", Body=secret.getvalue())
    served = bucket.serve()
    assert [served[name][()] for name in names] == list(range(len(names)))
    assert served.names() == sorted(names, key=str.encode)
    assert_says(served.refusal("empty"), "DAMAGED_FILE", "is empty")
    for name in "../secret", "%2E%2E/secret", "/secret", "a b/../../secret":
        assert name not in served.client
    assert not [r.path for r in bucket.proxy.log if "pre%20fix" not in r.path or ".." in r.path]


def test_a_listing_of_several_pages(bucket):
    """Both the bucket's pages and the server's have 1,000 names."""
    count = 2100
    np.save(file := io.BytesIO(), np.arange(3))
    names = [f"{i:05}" for i in range(count)]
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name in names:
            (member := tarfile.TarInfo(f"pre fix/{name}.npy")).size = file.tell()
            tar.addfile(member, io.BytesIO(file.getvalue()))
    unpacked = {"snowball-auto-extract": "true"}  # MinIO then stores each member as an object.
    bucket.minio.s3.put_object(
        Bucket=bucket.name, Key="all.tar", Body=archive.getvalue(), Metadata=unpacked
    )
    served = bucket.serve(direct=True)
    assert list(served["00999"]) == [0, 1, 2] and served.metric("remote_requests_total") < 5
    assert served.names() == names
    assert served.metric("remote_requests_total") < 1.1 * count


def test_one_file_or_one_store(bucket):
    write_every_format(bucket.folder)
    for where, names in {
        "model.safetensors.index.json": ["model/a", "model/b"],
        "g.zarr": ["g/sharded", "g/three"],
        "deep/": ["er/plain"],
    }.items():
        served = bucket.serve(where=f"{bucket.url}/{where}")
        assert served.names() == names and served[names[0]][0, 0, 1] == 1
        assert "model-a/a" not in served.client and "fortran" not in served.client


def test_mounts_side_by_side_with_uploads_in_a_folder(bucket, tmp_path):
    np.save(bucket.folder / "a.npy", ARRAY)
    (uploads := tmp_path / "uploads").mkdir()
    served = bucket.serve("--mount", f"up={uploads}", "--mount", f"b={bucket.url}", "--writable")
    assert served.client.upload("up/x", [1, 2]).name == "up/x"
    assert served.names() == ["a", "b/a", "up/x"] and list(served["up/x"]) == [1, 2]
    for refused in lambda: served.client.upload("x", 1), lambda: served.client.delete("b/a"):
        with pytest.raises(tensorslice.PermissionDeniedError, match="read-only"):
            refused()
    del served.client["up/x"]
    assert served.names() == ["a", "b/a"]
