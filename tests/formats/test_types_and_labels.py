import asyncio
import datetime
import json
import math
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
import xarray
from command import assert_fails, output_of
from safetensors import safe_open
from safetensors.numpy import save_file
from served import assert_same, assert_says, counting

import tensorslice

UNITS = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"]
TIMES = [f"{kind}8[{unit}]" for kind in "Mm" for unit in UNITS] + ["m8"]
COUNTS = np.array([[0, -1, 20_000], [-(2**63), 1_234_567, -987_654]])


def test_times_keep_their_unit_and_nat(serve, tmp_path):
    for number, dtype in enumerate(TIMES):
        np.save(tmp_path / f"{number}.npy", COUNTS.view(dtype).astype("<>"[number % 2] + dtype))
    served = serve("--writable")
    assert (
        len(served.names())
        == len(json.loads(served.command("ls", "--json").stdout)["tensors"])
        == len(TIMES)
    )
    for number, dtype in enumerate(TIMES):
        times = COUNTS.view(dtype)
        assert_same(served.local[f"{number}"][::-1, 1:], times[::-1, 1:])
        assert_same(served.client.upload(f"up/{number}", times).T.read(), times.T)
        assert_same(served.client.read(times, 1), times[1])
        assert output_of(served.command("slice", number, "")) == f"{times}\n"
        assert output_of(served.command("slice", number, "0, 2")) == f"{times[0, 2]}\n"
    output_of(served.command("slice", "up/3", "", "-o", tmp_path / "out.npy"))
    assert_same(np.load(tmp_path / "out.npy"), COUNTS.view(TIMES[3]))


def test_times_pad_and_cast_only_to_counts(serve, tmp_path):
    np.save(tmp_path / "t.npy", times := COUNTS.view("M8[s]"))
    np.save(tmp_path / "odd.npy", COUNTS.view("M8[15m]"))
    served, nat = serve(), np.datetime64("NaT")
    assert_same(
        served["t"].pad(1, constant_values=nat).read(), np.pad(times, 1, constant_values=nat)
    )
    assert_same(served["t"].astype("int64").read(), COUNTS)
    assert_same(served.client.read(COUNTS, ".astype('timedelta64[ms]').T"), COUNTS.view("m8[ms]").T)
    assert_says(served.refusal("t", ".astype('datetime64[D]')"), "UNSUPPORTED_TYPE", "int64")
    assert_says(served.refusal("odd"), "UNSUPPORTED_TYPE", "multiples")


def write_safetensors(path, entries, data):
    header = json.dumps(
        {
            key: dict(zip(["dtype", "shape", "data_offsets"], entry, strict=True))
            for key, entry in entries.items()
        }
    )
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + data)


def test_four_bit_floats_are_cut_on_whole_bytes(serve, tmp_path):
    data = bytes([0x21, 0x43, 0x65, 0xF7, 0x00, 0x9A])
    write_safetensors(
        tmp_path / "m.safetensors",
        {"w": ("F4", [2, 6], [0, 6]), "odd": ("F4", [4, 3], [0, 6])},
        data,
    )
    served = serve("--writable")
    pairs = served["m/w"]
    assert (pairs.dtype, pairs.shape) == (tensorslice.float4_e2m1fn_x2, (2, 3))
    values = tensorslice.unpack_float4(pairs[::-1, :2])
    assert values.dtype == ml_dtypes.float4_e2m1fn
    assert values.astype(float).tolist() == [[6, -6, 0, 0], [0.5, 1, 1.5, 2]]
    assert served.client.upload("copy", pairs.read()).read().tobytes() == data
    assert output_of(served.command("slice", "m/w", "1, ::2")) == "[(6, -6) (-1, -0.5)]\n"
    assert_says(served.refusal("m/odd"), "UNSUPPORTED_TYPE", "whole bytes")
    assert_says(served.refusal("m/w", ".astype('float32')"), "UNSUPPORTED_TYPE", "pairs")


def test_the_newer_8_bit_floats_have_the_names_of_safetensors(serve, tmp_path):
    names = {"float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ"}
    served = serve("--writable")
    for dtype, name in names.items():
        values = np.arange(256, dtype="u1").view(getattr(ml_dtypes, dtype))
        assert_same(served.client.upload(dtype, values)[::-1], values[::-1])
        with safe_open(tmp_path / f"{dtype}.tensor.safetensors", "np") as file:
            assert file.get_slice("tensor").get_dtype() == name


def test_safetensors_metadata_is_the_attrs_of_each_tensor(serve, tmp_path):
    small, large = {"format": "pt", "é": 'a "b"\n'}, {"tags": "x" * 100_000}
    for name, metadata in {
        "none": None,
        "small": small,
        "large": large,
        "huge": {"x": "y" * 4_000_000},
    }.items():
        save_file({"w": COUNTS}, tmp_path / f"{name}.safetensors", metadata)
    served = serve()
    listed = {tensor.name: tensor for tensor in served.client.list()}
    for name, expected in {"none/w": {}, "small/w": small, "large/w": large}.items():
        assert (
            listed[name].attrs
            == served[name].attrs
            == served.info(name).get("attrs", {})
            == expected
        )
        assert (
            pickle.loads(pickle.dumps(served[name])).attrs == expected and served[name].dims is None
        )
    assert 'attrs    format = "pt"\n' in output_of(served.command("info", "small/w"))
    assert_same(served["huge/w"].read(), COUNTS)
    with pytest.raises(tensorslice.Error, match="limit of 3"):
        _ = served["huge/w"].attrs

    async def large_attrs():
        async with tensorslice.connect_async(served.server.address) as client:
            assert (await client.open("small/w")).attrs == small
            return await (await client.open("large/w")).load_attrs()

    assert asyncio.run(large_attrs()) == large


def test_an_upload_keeps_the_labels_of_a_data_array(serve, tmp_path):
    attrs = {
        "units": "K",
        "range": np.float32([0, 1.5]),
        "missing": np.nan,
        "day": datetime.date(2024, 2, 1),
        "n": np.int8(3),
    }
    array = xarray.DataArray(counting((2, 3)), dims=("time", "y"), attrs=attrs)
    first = serve("--writable")
    uploaded = first.client.upload("t", array)
    first.local.upload("copy", uploaded)
    second = serve()
    for tensor in (uploaded, second["t"], second["copy"]):
        assert tensor.dims == ("time", "y") and math.isnan(tensor.attrs.pop("missing"))
        assert tensor.attrs == {"units": "K", "range": [0, 1.5], "day": "2024-02-01", "n": 3}
    assert (second.info("t")["dims"], second.info("t")["attrs"]["missing"]) == (
        ["time", "y"],
        "NaN",
    )
    assert first.client.upload("plain", array.values).attrs == {}
    for name, version in {"t": "2", "plain": "1"}.items():
        with safe_open(tmp_path / f"{name}.tensor.safetensors", "np") as file:
            assert file.metadata()["tensorslice.format"] == version
            assert_same(file.get_tensor("tensor"), array.values)


def test_the_command_uploads_labels_and_bad_ones_are_refused(serve, tmp_path):
    save_file({"w": COUNTS}, path := tmp_path / "m.safetensors", {"a": "b"})
    served = serve("--writable")
    output_of(served.command("put", "kept", path, "--dims", "y, x"))
    output_of(served.command("put", "given", path, "--attrs", '{"n": [1, NaN]}'))
    assert (served["kept"].dims, served["kept"].attrs) == (("y", "x"), {"a": "b"})
    assert served.info("given")["attrs"] == {"n": [1, "NaN"]}
    assert_fails(served.command("put", "bad", path, "--dims", "x"), "1 dimension names for 2 axes")
    for text in ("[1]", "{'a': 1}", '{"a":' * 200):
        assert_fails(served.command("put", "bad", path, "--attrs", text), "no JSON object")
    with pytest.raises(tensorslice.Error, match="limit"):
        served.client.upload("bad", COUNTS, attrs={"x": "y" * 4_000_000})
    assert "bad" not in served.client
