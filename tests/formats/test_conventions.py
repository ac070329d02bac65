"""What other writers mean by their metadata, beside what their own readers give."""

import itertools
import json
import math
import struct

import h5py
import hdf5storage
import netCDF4
import numcodecs
import numpy as np
import pytest
import zarr
from served import assert_same, assert_says, counting

NUMBERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


def write_zarr2(path, stored=(), **metadata):
    """Writes a vector by hand, with the stored bytes of its first chunks."""
    path.mkdir()
    plain = {"zarr_format": 2, "shape": [3], "chunks": [3], "order": "C"}
    plain |= {"fill_value": None, "compressor": None, "filters": None}
    (path / ".zarray").write_text(json.dumps(plain | metadata))
    for i, chunk in enumerate(stored):
        (path / str(i)).write_bytes(chunk)


def test_zarr_from_netcdf(serve, tmp_path):
    options = [{"zlib": True}, {"zlib": True, "fletcher32": True}, {"compression": "zstd"}, {}]
    url = f"file://{tmp_path}/f.zarr#mode=nczarr,file"
    with netCDF4.Dataset(url, "w") as file:
        file.title = "t"
        dims = file.createDimension("y", 5), file.createDimension("x", 7)
        for dtype, (i, more) in itertools.product(NUMBERS, enumerate(options)):
            variable = file.createVariable(f"{dtype}_{i}", dtype, dims, chunksizes=(2, 4), **more)
            variable[:4] = counting((4, 7), dtype)
        file.createGroup("g").createVariable("v", "i2", dims)[:] = counting((5, 7))
    served = serve()
    with netCDF4.Dataset(url) as file:
        file.set_auto_mask(False)
        for name in [*file.variables, "g/v"]:
            assert_same(served[f"f/{name}"].read(), file[name][...])
            assert served[f"f/{name}"].dims == ("y", "x")


@pytest.mark.parametrize(("setting", "width"), [("0", 8), ("2", 2), (1, 1), (None, 4)])
def test_the_width_of_a_shuffle(serve, tmp_path, setting, width):
    data = counting(3, "f8") + 0.1
    shuffle = {"id": "shuffle"} | ({} if setting is None else {"elementsize": setting})
    chunk = numcodecs.Shuffle(width).encode(data).tobytes()
    write_zarr2(tmp_path / "a.zarr", [chunk], dtype="<f8", filters=[shuffle])
    assert_same(serve()["a"].read(), data)


def test_fill_values_are_what_zarr_makes_of_them(serve, tmp_path):
    spellings = [None, "100", "-7", "+5", "1000", "1e2", "0.1", "nan", "-inf", "NaN", "NaT", "many"]
    spellings += [7.0, 7.5, -1, 300, 2**63, 10**36, 2**60 + 2**36 + 1, math.nan]
    cases = list(itertools.product(["|u1", "<i2", "<u8", "<f2", ">f4", "<f8"], spellings))
    cases += itertools.product(["<M8[s]", ">m8[D]"], [None, "NaT", 5, -(2**63)])
    for i, (dtype, spelling) in enumerate(cases):
        write_zarr2(tmp_path / f"{i}.zarr", dtype=dtype, fill_value=spelling)
    served = serve()
    for i, (dtype, spelling) in enumerate(cases):
        try:
            with np.errstate(over="ignore"):
                expected = zarr.open_array(tmp_path / f"{i}.zarr", mode="r")[...]
        except (TypeError, OverflowError):
            if spelling == "1e2":  # zarr takes the number, and not its text, for an integer.
                assert served[str(i)][0] == 100
            else:
                assert_says(served.refusal(str(i)), "DAMAGED_FILE", "fill value")
        else:
            actual = served[str(i)].read()
            assert actual.tobytes() == expected.astype(actual.dtype).tobytes(), (dtype, spelling)


def random_numbers(random, dtype, count):
    """Floats stay so small and positive that each cast of them, or of their sum, is defined."""
    if dtype.kind == "f":
        return (random.random(count) / 8).astype(dtype)
    if dtype.kind == "b":
        return random.random(count) < 0.5
    return np.frombuffer(random.bytes(count * dtype.itemsize), dtype)


def filters_to_compare(random):
    """Yields a filter, its decoded type, and what it might have stored."""
    count = 600  # This is more than the decoder takes at a time.
    for names in itertools.product([*NUMBERS, "f2", "?"], repeat=2):
        decoded, encoded = (np.dtype(n).newbyteorder(random.choice(["<", ">"])) for n in names)
        stored = random_numbers(random, encoded, count)
        small = (random.random(count) * 100).astype(encoded)
        yield numcodecs.AsType(encoded, decoded), decoded, stored
        if decoded.kind == encoded.kind == "f":
            yield numcodecs.Quantize(2, decoded, encoded), decoded, stored
        if "f2" in names or "?" in names:
            continue
        sums_in_floats = np.result_type(decoded, encoded).kind == "f" and decoded.kind != "f"
        if sums_in_floats and encoded.kind != "f":
            stored = (small // 99 * (1 if decoded.itemsize < 8 else 100)).astype(encoded)
        yield numcodecs.Delta(decoded, encoded), decoded, stored
        for offset, scale in (3, 7), (0.1, 0.9):
            inputs = small if decoded.kind != "f" else random_numbers(random, encoded, count)
            yield numcodecs.FixedScaleOffset(offset, scale, decoded, encoded), decoded, inputs
    lags = np.array([5, -2, "NaT", 1], "m8[s]")
    yield numcodecs.Delta(lags.dtype), lags.dtype, lags
    yield numcodecs.Delta("f4"), np.dtype("f4"), np.float32([-0.0, -0.0, 1])
    yield numcodecs.AsType("i4", "M8[s]"), np.dtype("M8[s]"), np.int32([-1, 7])


def test_filters_give_the_bits_of_numcodecs_for_every_pair_of_types(serve, tmp_path):
    cases = list(filters_to_compare(np.random.default_rng(0)))
    for i, (codec, dtype, stored) in enumerate(cases):
        lengths = {"shape": [len(stored)], "chunks": [len(stored)]}
        path, chunks = tmp_path / f"{i}.zarr", [stored.tobytes()]
        write_zarr2(path, chunks, dtype=dtype.str, filters=[codec.get_config()], **lengths)
    client = serve().client
    for i, (codec, dtype, stored) in enumerate(cases):
        with np.errstate(over="ignore"):
            expected = codec.decode(stored).astype(dtype.newbyteorder("="))
        assert client.read(str(i)).tobytes() == expected.tobytes(), codec


def test_what_would_be_misread_is_refused(serve, tmp_path):
    units = numcodecs.AsType("M8[s]", "M8[ms]").get_config()
    write_zarr2(tmp_path / "units.zarr", dtype="<M8[ms]", filters=[units])
    lists = {
        "bits": [{"name": "packbits", "configuration": {"padding_encoding": "first_byte"}}],
        "order": [{"name": "bytes", "configuration": {"endian": "BIG"}}],
    }
    for name, codecs in lists.items():
        zarr.create_array(path := tmp_path / f"{name}.zarr", shape=(8,), dtype=bool)
        metadata = json.loads((path / "zarr.json").read_text())
        (path / "zarr.json").write_text(json.dumps(metadata | {"codecs": codecs}))
    served = serve()
    assert_says(served.reasons()["units"], "UNSUPPORTED_FORMAT", "datetime64[ms] to datetime64[s]")
    assert_says(served.reasons()["bits"], "UNSUPPORTED_FORMAT", "own codec 'packbits'")
    assert_says(served.refusal("order"), "DAMAGED_FILE", "BIG")


def test_the_filters_of_numcodecs_in_version_3(serve, tmp_path):
    named, flags, data = zarr.codecs.numcodecs, counting(21) % 3 == 0, counting(21) * 999
    zarr.create_array(tmp_path / "a.zarr", data=flags, filters=[named.PackBits()])
    zarr.create_array(tmp_path / "b.zarr", data=data, compressors=[named.Shuffle(elementsize=0)])
    served = serve()
    assert_same(served["a"].read(), flags)
    assert_same(served["b"].read(), data)


ODD = {
    "lone": "caf\udcc3",
    "\ud800": ["\udc00\ud800", "\ud800\U0001f600"],
    "like marks": ["\0NaN", "\0<NaN\0>", "\0udcc3", "\\udcc3", "\\u0000u", "\\\udcc3"],
    "seeds": [2**127 + 1, -(2**63) - 1, 2**64 - 1],
}


def test_attributes_that_only_python_calls_json(serve, tmp_path):
    for version in 2, 3:
        group = zarr.create_group(
            tmp_path / f"g{version}.zarr", zarr_format=version, attributes=ODD
        )
        group.create_array("a", data=counting(3), attributes=ODD)
    served = serve("--writable")
    served.client.upload("upload", counting(3), attrs=ODD)
    for name in "g2/a", "g3/a", "upload":
        assert_same(served[name].read(), counting(3))
        assert served[name].attrs == ODD and served.info(name)["attrs"]["lone"] == "caf\ufffd"
    assert served.client.folder("g2").attrs == served.client.folder("g3").attrs == ODD


def test_lone_surrogates_in_safetensors_wherever_a_block_of_the_header_ends(serve, tmp_path):
    text = "\udcc3\U0001f600\\udcc3" * 700  # Each repeat takes 25 bytes as JSON.
    for shift in range(25):
        entry = {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}
        header = json.dumps({"__metadata__": {"a": " " * shift + text}, "w": entry}).encode()
        content = struct.pack("<Q", len(header)) + header + b"\7"
        (tmp_path / f"{shift}.safetensors").write_bytes(content)
    served = serve()
    for shift in range(25):
        assert served[f"{shift}/w"].attrs == {"a": " " * shift + text.replace("\udcc3", "\ufffd")}


def test_hdf5_attributes_that_are_not_utf8_or_hold_a_nul(serve, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["x"] = [1]
        file["x"].attrs.update({"fixed": np.bytes_(b"\xb0C"), "nul": np.bytes_(b"a\0b")})
        file["x"].attrs.create(b"\xb5", b"caf\xc3", dtype=h5py.string_dtype())
    assert serve()["f/x"].attrs == {"fixed": "\ufffdC", "nul": "a\0b", "\ufffd": "caf\ufffd"}


@pytest.mark.parametrize("marks", ["MATLAB", "Python", "both"])
def test_what_hdf5storage_writes(serve, tmp_path, marks):
    arrays = {"flags": counting((2, 3)) % 2 == 0, "numbers": counting((2, 3), "f4") * 1j}
    arrays |= {f"no_{t}": np.zeros((0, 3, 2), t) for t in ("bool", "int16", "float32", "float64")}
    texts = {"text": "abc", "no_text": "", "wide": "\U0001f600"}
    options = hdf5storage.Options(
        matlab_compatible=marks != "Python",
        store_python_metadata=marks != "MATLAB",
        store_shape_for_empty=True,
        convert_bools_to_uint8=True,
    )
    values = arrays | texts | {"cell": [np.array([[True]])]}
    hdf5storage.writes(values, filename=str(tmp_path / "f.mat"), options=options)
    served = serve()
    for name, array in arrays.items():
        assert_same(served[f"f/{name}"].read(), array if marks == "Python" else array.T)
    for name in texts:
        assert_says(served.refusal(f"f/{name}"), "UNSUPPORTED_FORMAT", "stored as numbers")
    assert_says(served.refusal("f/cell"), "UNSUPPORTED_FORMAT", "references")
    assert [True] in [served[name].read().ravel().tolist() for name in served.names("f/#refs#/")]


def test_matlabs_objects_and_false_marks(serve, tmp_path):
    handle = np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])
    cases = {
        "date": (handle, {"MATLAB_class": "datetime", "MATLAB_object_decode": 3}, "'datetime'"),
        "struct": (np.uint64([0, 0]), {"MATLAB_class": "struct", "MATLAB_empty": 1}, "'struct'"),
        "full": (np.uint64([2, 3]), {"MATLAB_class": "double", "MATLAB_empty": 1}, "as empty"),
    }
    with h5py.File(tmp_path / "f.mat", "w") as file:
        for name, (data, marks, _) in cases.items():
            file.create_dataset(name, data=data).attrs.update(marks)
    served = serve()
    for name, (_, _, cause) in cases.items():
        assert_says(served.refusal(f"f/{name}"), cause)
