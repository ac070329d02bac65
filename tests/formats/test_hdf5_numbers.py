"""The numbers that only libhdf5 can read, and attributes of every type. h5py is the oracle."""

import math

import h5py
import numpy as np
import pytest
from command import output_of
from h5py import h5a, h5d, h5p, h5s, h5t, h5z
from served import assert_same, assert_says

VALUES = np.random.default_rng(3).integers(-100, 100, (700, 900))


def integer(base, bytes_, precision, offset):
    (kind := base.copy()).set_precision(precision)
    kind.set_offset(offset)
    kind.set_size(bytes_)
    return kind


def real(base, bytes_, exponent_bits, mantissa_bits):
    sign = exponent_bits + mantissa_bits
    (kind := base.copy()).set_fields(sign, mantissa_bits, exponent_bits, 0, mantissa_bits)
    kind.set_precision(sign + 1)
    kind.set_size(bytes_)
    kind.set_ebias(2 ** (exponent_bits - 1) - 1)
    return kind


KINDS = {
    "i12": (integer(h5t.STD_I16LE, 2, 12, 3), "i2"),
    "u20": (integer(h5t.STD_U32BE, 4, 20, 0), "u4"),
    "i24": (integer(h5t.STD_I32BE, 3, 24, 0), "i4"),
    "f8": (real(h5t.IEEE_F32LE, 1, 4, 3), "f2"),
    "f20": (real(h5t.IEEE_F32BE, 4, 6, 13), "f4"),
    "f48": (real(h5t.IEEE_F64LE, 6, 10, 37), "f8"),
}


def test_unusual_numbers_and_their_filters(tmp_path, serve):
    expected = {}
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for name, (kind, dtype) in KINDS.items():
            (packed := h5p.create(h5p.DATASET_CREATE)).set_chunk((30, 40))
            packed.set_filter(h5z.FILTER_NBIT)
            for key, properties in (name, None), (f"{name}-nbit", packed):
                dataset = h5d.create(
                    file.id, key.encode(), kind, h5s.create_simple((70, 90)), properties
                )
                dataset.write(h5s.ALL, h5s.ALL, VALUES[:70, :90].copy())
                expected[key] = dtype
        for key, dtype, digits in ("whole", ">i4", 0), ("rounded", "f8", 1):
            options = {"chunks": (300, 400), "scaleoffset": digits, "compression": "lzf"}
            file.create_dataset(key, (1000, 900), dtype, fillvalue=9, **options)[:700] = VALUES / 3
            expected[key] = dtype.lstrip(">")
    served = serve()
    with h5py.File(tmp_path / "f.h5") as file:
        for key, dtype in expected.items():
            file[key].id.read(h5s.ALL, h5s.ALL, values := np.empty(file[key].shape, dtype))
            assert values.any()
            assert_same(served[f"f/{key}"][:], values)
            assert_same(served.local[f"f/{key}"][::-3, 5::7], values[::-3, 5::7])
    decoded = served.metric("chunks_decoded_total")
    served["f/whole"][:]
    assert served.metric("chunks_decoded_total") == decoded
    served.assert_at_rest()


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="needs the long double of x86")
def test_long_doubles_keep_every_bit(tmp_path, serve):
    values = np.array([1, -np.inf, np.nan, 0], np.longdouble) / 3
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["little"], file["big"] = values, values.astype(values.dtype.newbyteorder())
    served = serve()
    for name in "f/little", "f/big":
        np.testing.assert_array_equal(served[name][::-1], values[::-1], strict=True)
    printed = output_of(served.command("slice", "f/little", ":")).strip("[]\n").split()
    np.testing.assert_array_equal(np.array(printed, np.longdouble), values)
    assert_says(served.refusal("f/big", ".astype('float64')"), "UNSUPPORTED_TYPE", "only copied")


def test_attributes_of_every_type_arrive(tmp_path, serve):
    text = h5py.string_dtype()
    with h5py.File(tmp_path / "f.h5", "w") as file:
        attrs = (dataset := file.create_dataset("d", data=[1])).attrs
        attrs["complex"], attrs["long"] = np.array([1 + 2j], "c8"), np.longdouble(0.5)
        attrs["row"] = np.array((1, "é", (2, np.inf)), [("n", "u1"), ("s", text), ("v", ">f4", 2)])
        attrs.create("ragged", [np.arange(2), np.arange(1)], dtype=h5py.vlen_dtype("i2"))
        attrs["reference"], attrs["opaque"] = dataset.ref, np.void(b"ab")
        odd = h5a.create(dataset.id, b"odd", KINDS["i12"][0], h5s.create_simple((1,)))
        odd.write(np.array([-5]))
    assert serve()["f/d"].attrs == {
        "complex": [[1, 2]],
        "long": 0.5,
        "row": {"n": 1, "s": "é", "v": [2, math.inf]},
        "ragged": [[0, 1], [0]],
        "reference": None,
        "opaque": None,
        "odd": [-5],
    }
