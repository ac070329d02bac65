"""Which chunks are read and how often, what the cache keeps, and what becomes of bad ones."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numcodecs
import numpy as np
import programs
import pytest
import zarr
from peers import Relay
from served import assert_same, assert_says, counting
from zarr import codecs

import tensorslice

DATA = counting((64, 96, 128))  # It takes 3 MiB, in 48 chunks.


@pytest.fixture(params=[None, (32, 64, 64)], ids=["plain", "sharded"])
def array(tmp_path, request):
    return zarr.create_array(
        tmp_path / "a.zarr", data=DATA, chunks=(16, 32, 32), shards=request.param
    )


def decoded_by(served, work):
    before = served.metric("chunks_decoded_total")
    work()
    return served.metric("chunks_decoded_total") - before


@pytest.mark.parametrize("transport", ["client", "local"])
def test_each_chunk_that_a_request_touches_is_decoded_once(serve, array, transport):
    served = serve("--cache-size=0", "--chunk-size=64KiB")
    client = getattr(served, transport)
    tensor, rows = client["a"], np.random.default_rng(0).permutation(64)
    boxes = [np.s_[at : at + 8, :64] for at in (0, 40, 4, 12)]
    for read, expected, chunks in [
        (tensor.read, DATA, 48),
        (tensor.T.read, DATA.T, 48),
        (lambda: tensor[:, 40], DATA[:, 40], 16),
        (lambda: tensor[:, 3, 100], DATA[:, 3, 100], 4),
        (lambda: tensor[rows, :33], DATA[rows, :33], 32),
        (
            lambda: tensor[[0, 63, 1], [0, 95, 1], [0, 5, 1]],
            DATA[[0, 63, 1], [0, 95, 1], [0, 5, 1]],
            2,
        ),
        (tensor.pad(3, "reflect").read, np.pad(DATA, 3, "reflect"), 48),
        (lambda: tensor.stack(boxes), np.stack([DATA[box] for box in boxes]), 24),
        (tensor.windows([0, 40, 4, 12], 8).read, np.stack([DATA[box[0]] for box in boxes]), 36),
    ]:
        assert decoded_by(served, lambda: assert_same(read(), expected)) == chunks  # noqa: B023
    assert served.metric("chunks_read_total") == served.metric("chunks_decoded_total")
    assert served.metric("chunk_cache_hits_total") == 0


def test_workers_share_the_cache_and_a_scan_passes_it_by(serve, array):
    served = serve("--cache-size=1MiB")
    tensor = served["a"]
    with ThreadPoolExecutor(8) as workers:
        for result in workers.map(lambda _: tensor[:4, :4, :4], range(8)):
            assert_same(result, DATA[:4, :4, :4])
    assert (served.metric("chunks_decoded_total"), served.metric("chunk_cache_hits_total")) == (
        1,
        7,
    )
    assert decoded_by(served, tensor.read) == 47
    assert decoded_by(served, lambda: tensor[0, 0, 0]) == 0


def test_a_rewritten_chunk_is_never_stale(serve, array):
    tensor = serve()["a"]
    for value in [1, 2, 0, 3]:  # A chunk of zeros is removed.
        array[:16, :32, :32] = value
        assert tensor[0, 0, 0] == value
        time.sleep(0.06)
        assert tensor[0, 0, 0] == tensor[1, 1, 1] == value


def test_nor_is_one_that_is_rewritten_in_place(serve, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.uint8([1, 2]), compressors=None)
    tensor, chunk = serve()["a"], tmp_path / "a.zarr/c/0"
    assert tensor[0] == 1
    times = chunk.stat()
    chunk.write_bytes(b"\7\7")
    os.utime(chunk, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert tensor[0] == 7


def test_nor_is_one_that_is_written_through_a_mapping(serve, tmp_path):
    """Only the first write to a page moves the file's times."""
    zarr.create_array(tmp_path / "z", data=counting(4), compressors=None)
    with h5py.File(tmp_path / "h.h5", "w") as file:
        offset = file.create_dataset("x", data=counting(4), chunks=(4,)).id.get_chunk_info(0)[2]
    mappings = {
        "z": np.memmap(tmp_path / "z/c/0", "i4"),
        "h/x": np.memmap(tmp_path / "h.h5", "i4", offset=offset, shape=4),
    }
    served = serve()
    for value in 7, 8, 9:
        for name, mapping in mappings.items():
            mapping[0] = value
            time.sleep(0.06)  # A server keeps nothing of a file that has only just changed.
            assert served.client.read(name, 0) == value


def test_a_new_mode_or_link_changes_no_version(serve, tmp_path):
    np.save(tmp_path / "a.npy", counting(4))
    zarr.create_array(tmp_path / "z", data=counting(4))
    served = serve()
    for handle, path in (served["a"], tmp_path / "a.npy"), (served["z"], tmp_path / "z/zarr.json"):
        path.chmod(0o600)
        path.with_suffix(".backup").hardlink_to(path)
        assert_same(handle[...], counting(4))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0xFF
    path.write_bytes(data)


def dangle(path):
    path.unlink()
    path.symlink_to("gone")


def lead_outside(path):
    path.unlink()
    path.symlink_to(__file__)


@pytest.mark.parametrize(
    "compressor",
    [None, codecs.BloscCodec(), codecs.ZstdCodec(), codecs.GzipCodec(), codecs.Crc32cCodec()],
    ids=lambda c: type(c).__name__,
)
def test_a_bad_chunk_is_an_error_that_names_it(serve, tmp_path, compressor):
    data = counting((6, 500))
    zarr.create_array(tmp_path / "a.zarr", data=data, chunks=(1, 500), compressors=compressor)
    zarr.create_array(tmp_path / "b.zarr", data=data, chunks=(1, 400), compressors=compressor)
    spoilers = [
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes((tmp_path / "b.zarr/c/0/0").read_bytes()),
        dangle,
        lead_outside,
    ]
    for row, spoil in enumerate(spoilers):
        spoil(tmp_path / f"a.zarr/c/{row}/0")
    for served in (serve(), serve("--cache-size=0")):
        for row in range(len(spoilers)):
            assert_says(
                served.refusal("a", (row, 3)),
                f"'a.zarr/c/{row}/0'",
                "LINK_OUTSIDE" if row == 4 else "DAMAGED_FILE",
            )
        assert_same(served["a"][5], data[5])


def test_a_bad_shard_is_an_error_that_names_it(serve, tmp_path):
    zarr.create_array(
        tmp_path / "a.zarr",
        data=counting((4, 8)) + 1,
        chunks=(1, 4),
        shards=(1, 8),
        compressors=codecs.Crc32cCodec(),
    )
    flip(tmp_path / "a.zarr/c/0/0", -9)
    flip(tmp_path / "a.zarr/c/1/0", 22)
    (tmp_path / "a.zarr/c/2/0").write_bytes(b"short")
    (tmp_path / "a.zarr/c/3/0").write_bytes((tmp_path / "a.zarr/c/3/0").read_bytes()[20:])
    served = serve()
    assert_says(served.refusal("a", 0), "a.zarr/c/0/0", "checksum of the shard's index")
    assert_says(served.refusal("a", 1), "the chunk (1, 1) in the shard 'a.zarr/c/1/0'", "checksum")
    assert_says(served.refusal("a", 2), "a.zarr/c/2/0", "5 bytes")
    assert_says(served.refusal("a", 3), "a.zarr/c/3/0", "DAMAGED_FILE")
    assert served["a"][1, :4].tolist() == [9, 10, 11, 12]


def test_part_of_a_blosc_chunk(serve, tmp_path):
    blosc = codecs.BloscCodec(cname="zstd", blocksize=4096)
    zarr.create_array(tmp_path / "a.zarr", data=DATA, chunks=(64, 32, 64), compressors=blosc)
    tensor = serve("--cache-size=0")["a"]
    for index in np.s_[0], np.s_[63, ::-1], np.s_[[30, 21], 31:33, 7], np.s_[5, 5, 5]:
        assert_same(tensor[index], DATA[index])


def test_a_chunk_too_large_for_the_memory_limit_is_refused(serve, tmp_path):
    zarr.create_array(
        tmp_path / "a.zarr", shape=(10_000, 10_000), chunks=(10_000, 10_000), dtype="u1"
    )
    assert_says(
        serve("--memory-limit=64MiB").refusal("a", (0, 0)), "LIMIT_EXCEEDED", "--memory-limit"
    )


@pytest.mark.parametrize(
    ("chain", "spool", "metric"),
    [(".T", "1GB", None), ("[:]", "1GB", "spooled"), ("[::-1]", "0", "multi_pass")],
)
def test_a_large_stream_goes_by_bands_then_the_spool_then_passes(
    serve, tmp_path, chain, spool, metric
):
    data = np.broadcast_to(counting((48, 1, 256)), (48, 2048, 256))  # 96 MiB
    zarr.create_array(tmp_path / "a.zarr", data=data, chunks=(16, 512, 8))
    served = serve("--memory-limit=64MiB", "--spool-limit", spool)
    expected = eval("data" + chain).reshape(-1)
    for chunk in served.client.stream([("a", chain)]):
        assert np.array_equal(chunk.values, expected[chunk.offset :][: len(chunk.values)])
    assert chunk.offset + len(chunk.values) == data.size
    for kind in ("spooled", "multi_pass"):
        assert served.metric(f"{kind}_results_total") == (kind == metric)
    assert served.metric("chunks_decoded_total") == 384 * (4 if metric == "multi_pass" else 1)
    assert programs.SANITIZED or served.server.status("RssAnon") < 64 << 10


@pytest.mark.parametrize("flags", [[], ["--immutable"]])
def test_a_weak_version_is_read_in_one_stripe_and_never_resumed(serve, tmp_path, flags):
    data = counting((12, 512, 512))
    zarr.create_array(tmp_path / "a.zarr", data=data, chunks=(1, 512, 512))
    served = serve(*flags)
    with tensorslice.connect(served.server.address, stripes=4) as client:
        assert_same(client["a"].read(), data)
    calls = served.metric('calls_total{code="OK",method="Stream"}')
    assert (calls, served["a"].weak_version) == ((3, False) if flags else (1, True))

    with Relay(served.server.address, cuts := [data.nbytes * 2 // 3]) as relay:
        read = tensorslice.connect(relay.address)["a"].read
        if flags:
            assert_same(read(), data)
        else:
            with pytest.raises(tensorslice.InvalidArgumentError, match="--immutable"):
                read()
    assert cuts == []


def test_a_listing_never_visits_chunks(serve, tmp_path):
    """A file among them would be served or counted as skipped."""
    for version, name in [(2, "a.zarr"), (3, "b")]:
        zarr.create_array(tmp_path / name, data=DATA, chunks=(32, 96, 128), zarr_format=version)
        np.save(tmp_path / name / "stray.npy", np.arange(2))
    served = serve()
    assert served.names() == ["a", "b"] and served.reasons() == {}
    assert_says(serve(folder=tmp_path / "b").reasons()["./"], "folder above")


def test_a_folder_of_chunks_that_is_a_link(serve, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=DATA, chunks=(32, 96, 128))
    (tmp_path / "a.zarr/c").rename(tmp_path / "moved")
    (tmp_path / "a.zarr/c").symlink_to("../moved")
    served = serve()
    assert_same(served["a"].read(), DATA)
    (tmp_path / "moved").rename(tmp_path / "elsewhere")
    assert_says(served.refusal("a", 0), "DAMAGED_FILE", "'a.zarr/c'", "link")


def test_callers_of_one_shuffled_chunk_and_of_many_do_not_block_each_other(serve, tmp_path):
    filters = [numcodecs.Shuffle(4)]
    array = zarr.create_array(
        tmp_path / "a.zarr", data=DATA, chunks=(32, 96, 128), filters=filters, zarr_format=2
    )
    tensor = serve("--threads=2")["a"]
    indexes = [np.s_[40, 0], np.s_[:, 0], np.s_[:, 1], np.s_[:, 2]]
    with ThreadPoolExecutor(len(indexes)) as callers:
        for _ in range(20):
            array[32:] = DATA[32:]
            for index, result in zip(
                indexes, callers.map(tensor.__getitem__, indexes), strict=True
            ):
                assert_same(result, DATA[index])


def test_a_stripe_decodes_only_what_it_sends(serve, tmp_path):
    data, rows = counting((32, 512, 512)), np.random.default_rng(0).permutation(32)
    zarr.create_array(tmp_path / "a.zarr", data=data, chunks=(1, 512, 512))
    served = serve("--immutable", "--cache-size=0")
    with tensorslice.connect(served.server.address, stripes=7) as client:
        assert_same(client["a"][rows], data[rows])
    assert served.metric("chunks_decoded_total") <= 32 + 7


def test_an_array_that_a_batch_names_twice_is_decoded_once(serve, array):
    served = serve("--cache-size=0")
    served.client.run([(served["a"], 0), ("a", 1)])
    assert served.metric("chunks_decoded_total") == 12
