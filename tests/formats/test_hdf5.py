"""What h5py and hdf5plugin write, read back through random views."""

import ctypes
import math
import zlib
from random import Random

import h5py
import hdf5plugin
import numpy as np
import pytest
from chains import random_chain
from served import assert_same, assert_says, counting

DTYPES = ["?", "i1", "u1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"]
FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "lzf"},
    {"compression": "szip", "compression_opts": ("nn", 2)},
    hdf5plugin.Blosc(),
    hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    hdf5plugin.Zstd(),
    hdf5plugin.LZ4(),
    hdf5plugin.LZ4(nbytes=64),
    *(hdf5plugin.Bitshuffle(n, name) for n in (0, 16) for name in ("none", "lz4", "zstd")),
]
# Debian's libhdf5 reads no later version.
VERSIONS = [("earliest", "v110"), ("v108", "v110"), ("v110", "v110")]


def write_random_dataset(chance, file, name):
    """Leaves gaps. Returns what it should hold."""
    shape = tuple(chance.randint(1, 9) for _ in range(chance.choice([0, 1, 2, 2, 3, 3, 4])))
    dtype = np.dtype(chance.choice(DTYPES)).newbyteorder(chance.choice("<>"))
    options = {"fillvalue": np.array(chance.choice([0, 3]), dtype)} if dtype.kind != "c" else {}
    if shape and chance.random() < 0.8:
        chunks = tuple(chance.randint(1 + n // 3, n) for n in shape)
        filters = dict(chance.choice(FILTERS))
        if filters.get("compression") == "szip" and (dtype.kind not in "iuf" or chunks[-1] < 2):
            filters = {}
        growth = tuple(chance.choice([n, n, None]) for n in shape)  # It decides the kind of index.
        flags = {flag: chance.random() < 0.4 for flag in ("shuffle", "fletcher32")}
        options |= {"chunks": chunks, "maxshape": growth, **flags, **filters}
    elif math.prod(shape) < 1000 and chance.random() < 0.5:
        options["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options["dcpl"].set_layout(h5py.h5d.COMPACT)
    dataset = file.create_dataset(name, shape, dtype, **options)
    expected = np.full(shape, options.get("fillvalue", 0), dtype)
    if chance.random() < 0.9:
        box = tuple(slice(chance.choice([0, 0, n // 2]), None) for n in shape)
        dataset[box] = expected[box] = (counting(shape, "i8") * 7 % 101).astype(dtype)[box]
    return expected.astype(dtype.newbyteorder("="))


@pytest.mark.parametrize("seed", range(9))
def test_random_datasets_through_random_views(serve, tmp_path, seed):
    chance = Random(seed)
    block = chance.choice([None, 512, 4096])
    with h5py.File(tmp_path / "f.h5", "w", libver=VERSIONS[seed % 3], userblock_size=block) as file:
        arrays = {f"f/g/a{i}": write_random_dataset(chance, file, f"g/a{i}") for i in range(40)}
    served = serve(*[[], ["--cache-size=0"], ["--chunk-size=64", "--read-mode=pread"]][seed // 3])
    assert served.names() == sorted(arrays) and served.reasons() == {}
    for name, array in arrays.items():
        tensor = chance.choice([served.client, served.local])[name]
        assert_same(tensor.read(), array)
        for view, text, expected in [random_chain(chance, tensor, array) for _ in range(5)]:
            assert view.read().tobytes() == expected.tobytes(), (name, text)


def test_large_chunks_in_every_filter(serve, tmp_path):
    """Noise makes a filter give up on some chunks and blocks, which are then stored as they are."""
    array = counting((4, 30011), "i4") // 7
    array[1] = np.random.default_rng(0).integers(-(2**31), 2**31, 30011)
    array[2, :9000] = array[1, :9000]
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for i, filters in enumerate(FILTERS):
            file.create_dataset(str(i), data=array, chunks=(1, 30011), **filters)
        assert file["2"].id.get_chunk_info(1).filter_mask == 1
    served = serve("--cache-size=0")
    for i in range(len(FILTERS)):
        assert_same(served[f"f/{i}"][...], array)
        assert_same(served[f"f/{i}"][:, 20000:20003], array[:, 20000:20003])


def test_bitshuffle_of_every_width_and_remainder(serve, tmp_path):
    chance = np.random.default_rng(0)
    types = ["u1", "u2", "S3", "u4", "u8", "S11", "c16"]
    arrays = [
        chance.integers(1, 256, count * np.dtype(dtype).itemsize, "u1").view(dtype)
        for dtype in types
        for count in (7, 8, 127, 136, 9001)
    ]
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for i, array in enumerate(arrays):
            file.create_dataset(str(i), data=array, chunks=array.shape, **hdf5plugin.Bitshuffle())
    served = serve("--cache-size=0")
    for i, array in enumerate(arrays):
        for index in np.s_[:], np.s_[-3:], np.s_[len(array) // 2 :: 5]:
            assert_same(served[f"f/{i}"][index], array[index])


def test_a_region_of_a_frame_decodes_only_its_blocks(serve, tmp_path):
    frame = counting((1024, 1024), "u2")
    with h5py.File(tmp_path / "f.h5", "w") as file:
        x = file.create_dataset("x", data=frame, chunks=frame.shape, **hdf5plugin.Bitshuffle())
        stored = bytearray(x.id.read_direct_chunk((0, 0))[1])
        stored[16:24] = bytes(8)  # The first block is then no LZ4.
        x.id.write_direct_chunk((0, 0), stored)
    served = serve()
    assert_same(served["f/x"][500:600, 3:90], frame[500:600, 3:90])
    assert_says(served.refusal("f/x", np.s_[:2]), "DAMAGED_FILE", "bitshuffle")


def test_each_chunk_may_skip_any_of_its_filters(serve, tmp_path):
    array = counting((4, 6), "u2")
    with h5py.File(tmp_path / "f.h5", "w") as file:
        x = file.create_dataset("x", array.shape, "u2", chunks=(1, 6), shuffle=True, compression=1)
        for mask, row in enumerate(array):
            data = row.tobytes() if mask & 1 else row.view("u1").reshape(6, 2).T.tobytes()
            x.id.write_direct_chunk((mask, 0), data if mask & 2 else zlib.compress(data), mask)
    assert_same(serve()["f/x"][...], array)


def test_edge_chunks_that_were_left_unfiltered(serve, tmp_path):
    array, properties = counting((5, 5)), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((2, 2))
    properties.set_deflate(1)
    library = ctypes.CDLL(h5py.h5p.__file__)  # h5py has no call for this.
    assert library.H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) >= 0
    with h5py.File(tmp_path / "f.h5", "w", libver=VERSIONS[-1]) as file:
        space = h5py.h5s.create_simple((5, 5))
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_INT32, space, properties)
        file["x"][...] = array
    assert_same(serve()["f/x"][...], array)


def test_a_user_block_before_a_contiguous_and_a_chunked_dataset(serve, tmp_path):
    array = counting((5, 7), "f8")
    with h5py.File(tmp_path / "f.h5", "w", userblock_size=2048) as file:
        file["flat"] = array
        file.create_dataset("never", (2, 3), "i2", fillvalue=258)
        options = {"shuffle": True, "compression": "gzip", "fletcher32": True}
        file.create_dataset("chunked", data=array, chunks=(2, 4), **options)
    served = serve()
    assert_same(served["f/flat"][...], array)
    assert_same(served["f/chunked"][...], array)
    assert_same(served["f/never"][...], np.full((2, 3), 258, "i2"))
    assert (served["f/flat"].chunks, served["f/chunked"].chunks) == (None, (2, 4))
    assert not served["f/chunked"].weak_version


@pytest.mark.parametrize("name", ["f.H5", "f.hdf5", "f.he5", "f.nxs", "f.h5ad", "f.nc"])
def test_every_extension(serve, tmp_path, name):
    with h5py.File(tmp_path / name, "w") as file:
        file["a b/é.x"] = [1, 2]
    served = serve()
    assert served.names() == ["f/a b/é.x"] and list(served["f/a b/é.x"]) == [1, 2]
    if name.islower():
        assert_says(served.refusal("f"), "has names such as 'f/a b/é.x'")


def test_matlab(serve, tmp_path):
    values = counting((2, 3), "f8") * (1 + 2j)
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["z"] = values.view([("real", "f8"), ("imag", "f8")])
        file["z"].attrs["MATLAB_class"] = np.bytes_("double")
    with open(tmp_path / "new.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    (tmp_path / "old.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(200))
    served = serve()
    assert_same(served["new/z"][...], values)
    assert served["new/z"].attrs == {"MATLAB_class": "double"}
    assert_says(served.reasons()["old/"], "UNSUPPORTED_FORMAT", "-v7.3")


def test_links_and_cycles(serve, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["g/x"] = [1, 2]
        file["g/up"], file["g/self"] = file["/"], h5py.SoftLink("/g")
        file["hard"], file["soft"] = file["g/x"], h5py.SoftLink("g")
        file["a"], file["b"] = h5py.SoftLink("/b"), h5py.SoftLink("/a")
        file["type"] = np.dtype("f4")
    served = serve()
    assert served.names() == ["f/g/x", "f/hard", "f/soft/x"]
    assert all(list(served[name]) == [1, 2] for name in served.names())
    assert list(served.reasons()) == ["f/a", "f/b"]


def test_attributes_and_dimension_names(serve, tmp_path):
    attributes = {"text": 'é\n"', "bytes": np.bytes_("ab"), "texts": ["a", "bc"], "flag": True}
    attributes |= {"scale_factor": np.float32(0.1), "grid": counting((2, 2), ">u2"), "one": [7]}
    attributes |= {"big": np.uint64(2**64 - 1), "odd": [np.inf, -np.inf], "none": np.zeros(0)}
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["x"], file["time"] = np.zeros((2, 3, 4)), [5, 6]
        file["x"].attrs.update(attributes | {"_FillValue": np.nan, "link": file["time"].ref})
        file["time"].make_scale()
        file["x"].dims[0].attach_scale(file["time"])
        file["x"].dims[2].label = "band"
        file.attrs["title"], file.create_group("g/h").attrs["n"] = "all", 3
    served = serve()
    x = served["f/x"]
    assert (x.dims, served["f/time"].dims) == (("time", None, "band"), ("time",))
    assert math.isnan(x.attrs.pop("_FillValue")) and served["f/time"].attrs == {}
    plain = {key: np.asarray(value).tolist() for key, value in attributes.items()}
    assert x.attrs == plain | {"bytes": "ab", "link": None}
    assert served.client.folder("f").attrs == {"title": "all"}
    assert served.client.folder("f/g/h").attrs == {"n": 3}


def test_what_is_not_read_is_skipped_beside_its_siblings(serve, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["good"], file["opaque"], file["null"] = [1], np.void(b"a"), h5py.Empty("f4")
        file.create_dataset("lists", (2,), h5py.vlen_dtype("i4"))
        file.create_dataset("texts", data=["a"] * 99, **hdf5plugin.BZip2())
        file.create_dataset("other", data=np.arange(99), **hdf5plugin.BZip2())
        file.create_dataset("colour", data=[2], dtype=h5py.enum_dtype({"a": 1, "b": 2}, "u1"))
    served = serve()
    assert [tensor.name for tensor in served.client.list()] == ["f/colour", "f/good"]
    causes = {"opaque": "opaque", "null": "shape", "lists": "differ in length"}
    causes |= {"texts": "filter 307", "other": "filter 307"}
    assert served.reasons().keys() == {f"f/{name}" for name in causes}
    for name, cause in causes.items():
        assert_says(served.refusal(f"f/{name}"), "UNSUPPORTED_FORMAT", "'f.h5'", cause)


def test_the_newest_file_version_is_read_or_says_what_it_needs(serve, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w", libver="latest") as file:
        file.create_dataset("x", data=counting((4, 4)), chunks=(2, 2), compression="gzip")
    served = serve()
    if served.names():
        assert_same(served["f/x"][...], counting((4, 4)))
    else:
        assert_says(served.refusal("f/x"), "libhdf5 1.", "needs a newer libhdf5")


def test_only_the_chunks_that_are_needed_are_decoded(serve, tmp_path):
    array = counting((100, 100), "u2")
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("x", data=array, chunks=(1, 1), compression="gzip")
        file.create_dataset("y", data=array + 1, chunks=(1, 1))
    served = serve()
    for _ in range(2):
        assert_same(served["f/x"][3, 10:15], array[3, 10:15])
    assert served.metric("chunks_decoded_total") == served.metric("chunk_cache_hits_total") == 5
    assert_same(served["f/y"][3, 10:15], array[3, 10:15] + 1)
    assert_same(served.local["f/x"].T.read(), array.T)
    assert served.metric("chunks_decoded_total") == 10_005
