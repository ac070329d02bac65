"""Files that NumPy and the safetensors library wrote, served as they are, while they change."""

import json
import os

import grpc
import numpy as np
import pytest
import safetensors.numpy
from stock import (
    DTYPES,
    Client,
    assert_same,
    collect,
    dtype_of,
    index,
    random_array,
    refusal,
    store_pb,
    stored,
)

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype.type.__module__ == "numpy"]
INDEXES = [np.s_[...,], np.s_[::-1, 1:4], np.s_[2, :, ::3], np.s_[[4, 0, 4], None, -1]]
LARGE = 64 << 20  # Bytes: more than the buffers between a server and its client hold.


@pytest.fixture(params=["map", "pread"])
def served(request, start_server, tmp_path):
    """A client of a server of tmp_path."""
    client = Client(start_server("--data", tmp_path, "--read-mode", request.param).address)
    with client.channel:
        yield client


def fetch(client, name, version=""):
    return client.stream([stored(name, version)], [index("...")])[0]


def check_slices(client, name, array):
    results = client.run([stored(name)], [index(terms) for terms in INDEXES])
    for result, terms in zip(results, INDEXES, strict=True):
        assert_same(result, array[terms])


def listing(client):
    return client.store.ListTensors(store_pb.ListTensorsRequest())


def test_files_from_numpy(served, tmp_path):
    rng = np.random.default_rng(1)
    for dtype in NUMPY_DTYPES:
        array = random_array(rng, dtype, (5, 6, 7))
        swapped = array.byteswap().view(dtype.newbyteorder(">"))
        forms = [array, np.asfortranarray(array), swapped, np.asfortranarray(swapped)]
        for number, form in enumerate(forms):
            name = f"{dtype} é.{number}"
            with open(tmp_path / f"{name}.{'NPY' if number == 0 else 'npy'}", "wb") as file:
                np.lib.format.write_array(file, form, version=(1 + number % 3, 0))
            check_slices(served, name, array)
    for shape in [(), (0, 3)]:
        np.save(tmp_path / f"{shape}.npy", np.full(shape, 2.5))
        assert_same(fetch(served, f"{shape}"), np.full(shape, 2.5))


def test_files_from_safetensors(served, tmp_path):
    rng = np.random.default_rng(2)
    arrays = {d.name: random_array(rng, d, (5, 6, 7)) for d in DTYPES if d != np.complex128}
    assert {"bfloat16", "float8_e4m3fn", "float8_e5m2"} <= arrays.keys()
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors", {"format": "np"})
    for key, array in arrays.items():
        check_slices(served, f"model/{key}", array)
    listed = [(t.name, dtype_of(t.spec.data_type), t.spec.shape) for t in listing(served).tensors]
    assert listed == [(f"model/{key}", arrays[key].dtype, [5, 6, 7]) for key in sorted(arrays)]


def test_bad_files_name_their_cause_and_hide_nothing(served, tmp_path):
    np.save(tmp_path / "good.npy", np.arange(3))
    np.save(tmp_path / "object.npy", np.array([None]))
    np.save(tmp_path / "date.npy", np.array(["2020-01-01"], "datetime64[2D]"))
    (tmp_path / "cut short.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:-1])
    (tmp_path / "LFS.npy").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    np.save(tmp_path / "claim.npy", np.arange(3))
    safetensors.numpy.save_file({"x": np.arange(3)}, tmp_path / "claim.tensor.safetensors")
    codes = dict.fromkeys(["object", "date"], "INVALID_ARGUMENT")
    codes |= {"cut short": "DATA_LOSS", "LFS": "DATA_LOSS", "claim": "FAILED_PRECONDITION"}

    page = listing(served)
    assert [tensor.name for tensor in page.tensors] == ["good"]
    assert [problem.name for problem in page.problems] == sorted(codes)
    for problem in page.problems:
        error = refusal(fetch, served, problem.name)
        assert (error.code, error.reason) == (codes[problem.name], problem.reason)
        # Each file is named after its cause, which the text must give apart from that name.
        assert problem.name in error.text.replace(f"'{problem.name}", "")


def test_a_sharded_checkpoint_in_a_model_cache(start_server, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    weights = {"embed.weight": np.arange(6.0), "head.weight": np.arange(4, dtype=np.int8)}
    weight_map = {key: f"model-{n}-of-2.safetensors" for n, key in enumerate(weights, 1)}
    for key, shard in weight_map.items():
        safetensors.numpy.save_file({key: weights[key]}, tmp_path / f"blob of {key}")
        (snapshot / shard).symlink_to(f"../blob of {key}")
    (snapshot / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    confined = Client(start_server("--data", snapshot).address)
    error = refusal(fetch, confined, "model/head.weight")
    assert error.code == "PERMISSION_DENIED" and "--follow-outside-links" in error.text

    client = Client(start_server("--data", snapshot, "--follow-outside-links").address)
    assert [tensor.name for tensor in listing(client).tensors] == [f"model/{k}" for k in weights]
    for key, array in weights.items():
        assert_same(fetch(client, f"model/{key}"), array)
    np.save(tmp_path / "secret.npy", np.arange(3))
    for name in ["../secret", str(tmp_path / "secret")]:
        assert refusal(fetch, client, name).reason == "INVALID_NAME"


def test_replicas_agree_on_versions_and_notice_changes(served, start_server, tmp_path):
    other = Client(start_server("--data", tmp_path).address)
    assert refusal(fetch, served, "a").code == "NOT_FOUND"
    np.save(tmp_path / "a.npy", np.arange(3))
    (version,) = served.validate([stored("a")], [index("...")]).source_versions
    assert_same(fetch(other, "a", version), np.arange(3))

    np.save(tmp_path / "next.npy", np.arange(1, 4))
    os.replace(tmp_path / "next.npy", tmp_path / "a.npy")
    for client in (served, other):
        assert refusal(fetch, client, "a", version).code == "FAILED_PRECONDITION"
        assert_same(fetch(client, "a"), np.arange(1, 4))
    os.remove(tmp_path / "a.npy")
    assert refusal(fetch, served, "a").code == "NOT_FOUND"


def truncate(path):
    os.truncate(path, 4096)


def rewrite(path):
    with open(path, "r+b") as file:
        file.seek(-LARGE, os.SEEK_END)
        file.write(bytes(LARGE))


def replace(path):
    np.save(path.with_name("next.npy"), np.zeros(LARGE, np.uint8))
    os.replace(path.with_name("next.npy"), path)


def start_download(client, path):
    """Saves a large array of ones at `path`, and returns its stream with the first reply."""
    np.save(path, np.ones(LARGE, np.uint8))
    replies = client.open_stream([stored(path.stem)], [index("::-1")])
    return replies, [next(replies)]


@pytest.mark.parametrize("change", [truncate, rewrite])
def test_a_change_in_place_fails_the_stream_before_any_wrong_byte(served, tmp_path, change):
    replies, received = start_download(served, tmp_path / "a.npy")
    change(tmp_path / "a.npy")
    with pytest.raises(grpc.RpcError) as failure:
        for reply in replies:
            received.append(reply)
    assert failure.value.code() == grpc.StatusCode.ABORTED
    assert "'a.npy'" in failure.value.details()
    assert not any(b"\0" in reply.chunk.data for reply in received)

    np.save(tmp_path / "a.npy", np.arange(3))
    assert_same(fetch(served, "a"), np.arange(3))


@pytest.mark.parametrize("change", [replace, os.remove])
def test_a_stream_finishes_on_the_old_bytes(served, tmp_path, change):
    replies, received = start_download(served, tmp_path / "a.npy")
    change(tmp_path / "a.npy")
    assert_same(collect([*received, *replies])[0], np.ones(LARGE, np.uint8))


def test_a_patch_of_a_file_larger_than_memory(served, tmp_path):
    huge = np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.float32, (1 << 19, 1 << 19))
    patch = np.s_[-40:-8, 300_000:300_032]
    huge[patch] = np.arange(1024).reshape(32, 32)
    huge.flush()
    assert_same(served.run([stored("huge")], [index(patch)])[0], np.array(huge[patch]))
