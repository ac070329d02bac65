"""What Zarr's writers produce, read back through random views."""

import json
import math
import shutil
from random import Random

import numcodecs
import numpy as np
import pytest
import tensorstore
import xarray
import zarr
from chains import random_chain
from served import assert_same, assert_says, counting
from zarr import codecs

DTYPES = ["bool", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16", "M8[ns]", "m8[D]"]


def random_options(chance, dtype, chunks):
    if chance.random() < 0.5:
        blosc = numcodecs.Blosc(
            chance.choice(["lz4", "zstd", "blosclz", "zlib"]), 3, chance.randrange(3)
        )
        compressors = [
            None,
            blosc,
            numcodecs.Zstd(),
            numcodecs.GZip(),
            numcodecs.Zlib(),
            numcodecs.LZ4(),
        ]
        filters = [
            numcodecs.Shuffle(dtype.itemsize),
            numcodecs.CRC32(),
            numcodecs.Adler32(),
            numcodecs.CRC32C(),
        ]
        return {
            "zarr_format": 2,
            "dtype": dtype.newbyteorder(chance.choice("<>")),
            "order": chance.choice("CF"),
            "compressors": chance.choice(compressors),
            "filters": chance.sample(filters, chance.randrange(3)),
            "chunk_key_encoding": {"name": "v2", "separator": chance.choice("./")},
        }
    compressors = [
        codecs.BloscCodec(),
        codecs.ZstdCodec(checksum=True),
        codecs.GzipCodec(),
        codecs.Crc32cCodec(),
    ]
    order = chance.sample(range(len(chunks)), len(chunks))
    shards = {
        "shape": tuple(n * chance.randint(1, 3) for n in chunks),
        "index_location": chance.choice(["start", "end"]),
    }
    return {
        "dtype": dtype,
        "serializer": codecs.BytesCodec(endian=chance.choice(["little", "big"])),
        "compressors": chance.sample(compressors, chance.randrange(3)),
        "filters": chance.choice([[], [codecs.TransposeCodec(order=order)]]),
        "shards": chance.choice([None, shards]) if chunks else None,
        "chunk_key_encoding": {
            "name": chance.choice(["default", "v2"]),
            "separator": chance.choice("./"),
        },
    }


def write_random_array(chance, path):
    """Leaves gaps. Returns what it should hold."""
    shape = tuple(chance.randint(1, 9) for _ in range(chance.choice([0, 1, 2, 2, 3, 3, 4])))
    chunks, dtype = (
        tuple(chance.randint(1 + n // 3, n + 2) for n in shape),
        np.dtype(chance.choice(DTYPES)),
    )
    values = (counting(shape, "i8") * 7 % 101).astype(dtype)
    expected = np.full(shape, chance.choice([0, 3])).astype(dtype)
    array = zarr.create_array(
        path,
        shape=shape,
        chunks=chunks,
        fill_value=expected.flat[0],
        **random_options(chance, dtype, chunks),
    )
    box = tuple(slice(chance.choice([0, 0, n // 2]), None) for n in shape)
    array[box] = expected[box] = values[box]
    return expected


@pytest.mark.parametrize("seed", range(6))
def test_random_arrays_through_random_views(serve, tmp_path, seed):
    chance = Random(seed)
    arrays = {f"a{i}": write_random_array(chance, tmp_path / f"a{i}.zarr") for i in range(25)}
    served = serve(*[[], ["--cache-size=0"], ["--chunk-size=64"]][seed % 3])
    assert served.names() == sorted(arrays) and served.reasons() == {}
    for name, array in arrays.items():
        tensor = chance.choice([served.client, served.local])[name]
        assert_same(tensor.read(), array)
        if array.dtype.kind in "mM":
            tensor, array = tensor.astype("int64"), array.astype("int64")
        views = [random_chain(chance, tensor, array) for _ in range(12)]
        for view, text, expected in views:
            assert view.read().tobytes() == expected.tobytes(), (name, text)
        results = served.client.stream([view for view, _, _ in views])
        assert b"".join(chunk.values.tobytes() for chunk in results) == b"".join(
            e.tobytes() for _, _, e in views
        )


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("dtype", "spelling", "fill"),
    [
        ("f4", None, 0),
        ("f4", "NaN", np.nan),
        ("f8", math.nan, np.nan),
        ("f2", "-Infinity", -np.inf),
        ("f4", "0x3fc00000", 1.5),
        (">f4", "P8AAAA==", 1.5),
        ("c8", ["NaN", 2], complex(np.nan, 2)),
        (">i2", 258, 258),
        ("u8", 2**64 - 1, 2**64 - 1),
        ("i4", 7.0, 7),
        ("bool", True, True),
        ("M8[s]", "NaT", "NaT"),
    ],
)
def test_missing_chunks_are_the_fill_value(serve, tmp_path, dtype, spelling, fill):
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(5,), chunks=(2,), dtype=dtype, zarr_format=2
    )
    expected = np.full(5, fill, dtype)
    array[2:4] = expected[2:4] = np.array([1, 0]).astype(dtype)
    edit(tmp_path / "a.zarr/.zarray", fill_value=spelling)
    assert_same(serve()["a"].read(), expected)


def test_order_f_with_chunks_that_overhang_every_edge(serve, tmp_path):
    data = counting((3, 5, 7))
    zarr.create_array(tmp_path / "a.zarr", data=data, chunks=(2, 3, 4), order="F", zarr_format=2)
    tensor = serve()["a"]
    assert tensor.chunks == (2, 3, 4) and tensor.weak_version
    assert_same(tensor.read(), data)
    assert_same(tensor[::-1, [4, 0], 3:5], data[::-1, [4, 0], 3:5])


def test_shards_with_the_index_first_and_gaps_at_both_levels(serve, tmp_path):
    shards = {"shape": (4, 4), "index_location": "start"}
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(8, 7), chunks=(2, 2), shards=shards, dtype="i2", fill_value=-7
    )
    expected = np.full((8, 7), -7, "i2")
    array[1:6, 2:4] = expected[1:6, 2:4] = counting((5, 2), "i2")
    served = serve()
    assert_same(served["a"].read(), expected)
    assert served.metric("chunks_decoded_total") == 3


@pytest.mark.parametrize(
    ("dtype", "filters"),
    [
        ("i4", [numcodecs.Delta("i4", "i1")]),
        (">i2", [numcodecs.Delta(">i2"), numcodecs.Shuffle(2)]),
        ("f8", [numcodecs.Delta("f8")]),
        ("f8", [numcodecs.FixedScaleOffset(1000, 10, "f8", "i2"), numcodecs.Delta("i2")]),
        ("f4", [numcodecs.FixedScaleOffset(0.1, 3, "f4", "u1")]),
        ("f4", [numcodecs.BitRound(3)]),
        ("f8", [numcodecs.Quantize(1, "f8", "f4")]),
        ("i8", [numcodecs.AsType("u1", "i8"), numcodecs.Fletcher32()]),
        ("bool", [numcodecs.PackBits()]),
    ],
    ids=str,
)
def test_filters_give_what_numcodecs_does(serve, tmp_path, dtype, filters):
    data = (counting((5, 9)) % 7 * 1.37).astype(dtype)
    array = zarr.create_array(
        tmp_path / "a.zarr", data=data, chunks=(3, 7), filters=filters, zarr_format=2
    )
    assert_same(serve()["a"].read(), array[...])


def test_numcodecs_within_version_3(serve, tmp_path):
    data, named = counting((6, 5), "i4"), codecs.numcodecs
    zarr.create_array(
        tmp_path / "a.zarr",
        data=data,
        chunks=(4, 4),
        filters=[named.Delta(dtype="i4")],
        compressors=[named.Shuffle(), named.LZ4(), named.Zlib()],
    )
    assert_same(serve()["a"].read(), data)


def sharding(shape, *inner, **more):
    return {
        "name": "sharding_indexed",
        "configuration": {"chunk_shape": shape, "codecs": list(inner), **more},
    }


TURN = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
BIG = {"name": "bytes", "configuration": {"endian": "big"}}


@pytest.mark.parametrize(
    ("driver", "dtype", "metadata"),
    [
        ("zarr", "bfloat16", {"chunks": [4, 6, 8], "order": "F"}),
        ("zarr3", "bfloat16", {"codecs": [TURN, TURN, BIG, {"name": "blosc"}]}),
        ("zarr3", "int32", {"codecs": [TURN, sharding([2, 1, 3], TURN, BIG, index_codecs=[BIG])]}),
        (
            "zarr3",
            "float32",
            {"codecs": [sharding([2, 6, 4], sharding([1, 3, 2], BIG, {"name": "zstd"}))]},
        ),
    ],
)
def test_what_tensorstore_writes(serve, tmp_path, driver, dtype, metadata):
    grid = {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4, 6, 8]}}}
    spec = {
        "driver": driver,
        "kvstore": f"file://{tmp_path}/a/",
        "metadata": metadata | (grid if driver == "zarr3" else {}),
    }
    array = tensorstore.open(
        spec, create=True, dtype=tensorstore.dtype(dtype), shape=(7, 9, 11)
    ).result()
    array[1:, :, 3:] = counting((6, 9, 8), array.dtype.numpy_dtype)
    assert_same(serve()["a"].read(), array.read().result())


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "form", ["g.zarr", "g", "g.ZARR", "g.zarr.zip", "g.zip", "a zipped folder"]
)
def test_what_xarray_writes(serve, tmp_path, tmp_path_factory, version, form):
    attrs = {"units": "K", "range": [math.inf, -math.inf], "note": 'a "NaN"'}
    data = xarray.Dataset(
        {"t": (("time", "y"), counting((4, 3), "f4"), attrs), "label": ("y", ["a", "b", "c"])},
        {"time": np.arange(4)},
        {"missing": math.nan, "top": math.inf},
    )
    store = tmp_path_factory.mktemp("made") / "g.zarr"
    data.to_zarr(store, zarr_format=version, consolidated=True)
    data[["t"]].to_zarr(store, group="sub", zarr_format=version, consolidated=True, mode="a")
    if form == "a zipped folder":
        shutil.make_archive(tmp_path / "g.zarr", "zip", store.parent, "g.zarr")
    elif form.endswith(".zip"):
        shutil.make_archive(tmp_path / form.removesuffix(".zip"), "zip", store)
    else:
        shutil.copytree(store, tmp_path / form)
    served = serve()
    assert served.names() == ["g/label", "g/sub/t", "g/sub/time", "g/t", "g/time"]
    assert not served.reasons() and served["g/label"][...].tolist() == data.label.values.tolist()
    tensor = served["g/sub/t"]
    assert tensor.dims == ("time", "y") and attrs.items() <= tensor.attrs.items()
    assert "_ARRAY_DIMENSIONS" not in tensor.attrs and tensor.weak_version == ("zip" not in form)
    assert served.info("g/t")["chunks"] == [4, 3]
    assert_same(tensor[1:, ::-1], data.t.values[1:, ::-1])
    assert served.names("g/t") == ["g/t", "g/time"]


def test_zarrs_own_zip_store(serve, tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zarr.zip", mode="w") as store:
        array = zarr.create_array(store, data=counting((9, 9)), chunks=(2, 2), shards=(4, 4))
        array.attrs["later"] = True
    tensor = serve()["a"]
    assert tensor.attrs == {"later": True}
    assert_same(tensor[3:, ::2], counting((9, 9))[3:, ::2])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"codecs": ["bytes", "numcodecs.bz2"]}, ["UNSUPPORTED_FORMAT", "'bz2'"]),
        ({"chunk_grid": {"name": "rectilinear"}}, ["UNSUPPORTED_FORMAT", "rectilinear"]),
        ({"storage_transformers": [{"name": "x"}]}, ["UNSUPPORTED_FORMAT", "storage_transformers"]),
        ({"data_type": "r24"}, ["UNSUPPORTED_TYPE", "r24"]),
        ({"data_type": "string"}, ["DAMAGED_FILE", "string"]),
        ({"shape": [4, -1]}, ["DAMAGED_FILE", "shape"]),
        ({"shape": [4]}, ["DAMAGED_FILE", "do not fit"]),
        ({"fill_value": "many"}, ["DAMAGED_FILE", "fill value"]),
        ({"chunk_key_encoding": 3}, ["DAMAGED_FILE", "malformed"]),
        (
            {"codecs": [sharding([3, 3], "bytes", index_codecs=["bytes"])]},
            ["DAMAGED_FILE", "inner chunk"],
        ),
        (
            {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2**20] * 2}}},
            ["LIMIT_EXCEEDED", "2.0 GiB"],
        ),
    ],
    ids=lambda value: next(iter(value)),
)
def test_what_is_not_read_is_skipped_with_its_reason(serve, tmp_path, change, words):
    group = zarr.create_group(tmp_path / "g.zarr")
    for name in ("bad", "good"):
        group.create_array(name, data=counting((4, 4)), chunks=(2, 2))
    edit(tmp_path / "g.zarr/bad/zarr.json", **change)
    served = serve()
    assert served.names() == ["g/good"] and list(served.reasons()) == ["g/bad"]
    assert_says(served.reasons()["g/bad"], "g.zarr/bad/zarr.json", *words)
    assert_says(served.refusal("g/bad"), *words[1:])
    assert_says(served.refusal("g"), "NOT_FOUND", "Zarr group")


def test_a_damaged_group_hides_none_of_its_arrays(serve, tmp_path):
    zarr.create_group(tmp_path / "g.zarr").create_array("t", data=counting((4,)))
    (tmp_path / "g.zarr/zarr.json").write_text('{"node_type": "gro')
    served = serve()
    assert served.names() == ["g/t"] and list(served.reasons()) == ["g"]


def test_an_archive_of_several_stores(serve, tmp_path, tmp_path_factory):
    made = tmp_path_factory.mktemp("made")
    for name in ("test", "train"):
        zarr.create_array(made / f"{name}.zarr", data=counting((4,)))
    shutil.make_archive(tmp_path / "d", "zip", made)
    served = serve()
    assert served.names() == ["d/test.zarr", "d/train.zarr"]
    assert_same(served["d/train.zarr"].read(), counting((4,)))
