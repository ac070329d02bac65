"""NIfTI files have the axes, the stored values and the affine that nibabel gives."""

import gzip
import itertools
from random import Random

import nibabel
import numpy as np
import pytest
from served import assert_same, assert_says, counting

import tensorslice

AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, -3, 30], [0, 0, 0, 1]])
KINDS = [nibabel.Nifti1Image, nibabel.Nifti2Image]


def image_of(values, kind=nibabel.Nifti1Image, byte_order="<"):
    header = kind.header_class(endianness=byte_order)
    header.set_data_dtype(values.dtype)
    return kind(values, AFFINE, header)


def test_every_version_type_and_byte_order(serve, tmp_path):
    types = ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]
    cases = list(itertools.product(KINDS, types, "<>", [".nii", ".nii.gz"]))
    shapes = [(7,), (3, 4), (3, 4, 5), (2, 3, 4, 5), (2, 1, 2, 1, 2, 1, 2)]
    for number, (kind, dtype, byte_order, suffix) in enumerate(cases):
        image = image_of(counting(shapes[number % 5], dtype), kind, byte_order)
        if number % 3 == 0:
            image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"x" * 99))
        nibabel.save(image, tmp_path / f"{number}{suffix}")
    served = serve()
    assert len(served.names()) == len(cases)
    for number, (_, dtype, *_) in enumerate(cases):
        tensor, values = served[str(number)], counting(shapes[number % 5], dtype)
        assert_same(tensor.read(), values)
        assert_same(tensor[1:, ...][..., ::-2], values[1:][..., ::-2])
        assert tensor.dims == tuple("xyztuvw"[: values.ndim])


@pytest.mark.parametrize("kind", KINDS)
def test_the_affine_of_rows_of_a_quaternion_and_of_neither(serve, tmp_path, kind):
    for name, (rows, quaternion) in {"rows": (2, 1), "quaternion": (0, 1), "none": (0, 0)}.items():
        image = image_of(counting((3, 4, 5)), kind)
        image.set_sform(AFFINE * [[2], [2], [2], [1]], rows)
        image.set_qform(AFFINE, quaternion)
        image.header.set_xyzt_units("mm", "sec")
        nibabel.save(image, tmp_path / f"{name}.nii")
    served = serve()
    for name in "rows", "quaternion", "none":
        attrs = served[name].attrs
        expected = nibabel.load(tmp_path / f"{name}.nii").affine
        np.testing.assert_allclose(attrs["affine"], expected, atol=1e-6)
        assert (attrs["pixel_size_x"], attrs["pixel_unit_x"]) == (1.5, "mm")


@pytest.mark.parametrize("slope", [0.5, -2, 0, np.nan])
def test_decoding_scales(serve, tmp_path, slope):
    values = counting((3, 4, 5), "i2")
    data = bytearray(image_of(values).to_bytes())
    data[112:120] = np.array([slope, -1024], "f4").tobytes()
    (tmp_path / "v.nii.gz").write_bytes(gzip.compress(data))
    tensor = serve()["v"]
    assert_same(tensor.read(), values)
    expected = nibabel.load(tmp_path / "v.nii.gz").get_fdata()
    np.testing.assert_array_equal(tensor.decode().read(), expected)


def test_colours_are_fields(serve, tmp_path):
    values = counting((3, 4, 5, 3), "u1").view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.save(image_of(values), tmp_path / "v.nii.gz")
    served = serve()
    for name in "RGB":
        assert_same(served[f"v/{name}"].read(), values[name])


@pytest.mark.parametrize("cache", ["0", "256MiB"])
def test_a_large_file_in_one_gzip_member_or_many(serve, tmp_path, cache):
    values = np.random.default_rng(0).integers(0, 999, (100, 90, 80), "i2")
    data = image_of(values).to_bytes()
    with gzip.open(tmp_path / "one.nii.gz", "wb", 1) as file:  # Its header has a name.
        file.write(data)
    parts = [data[:100], b"", *(data[at : at + 65280] for at in range(100, len(data), 65280)), b""]
    (tmp_path / "many.nii.gz").write_bytes(b"".join(gzip.compress(part, 1) for part in parts))
    served = serve("--cache-size", cache)
    for name, index in itertools.product(
        ["one", "many"], [np.s_[5:9, ::7, 60:], np.s_[..., 3], ...]
    ):
        assert_same(served[name][index], values[index])
    assert_same(served.client.concat(["one", "many"], new_axis=True)[1], values)


def test_damage_is_named(serve, tmp_path):
    data = image_of(np.random.default_rng(0).integers(0, 999, (20, 20, 20), "i2")).to_bytes()
    stored = bytearray(gzip.compress(data, 0))
    stored[5000] ^= 1
    files = {
        "cut.nii": (data[:-1], "cut short"),
        "torn.nii.gz": (gzip.compress(data)[:-100], "cut short"),
        "short.nii.gz": (gzip.compress(data[:-2]), "cut short"),
        "flipped.nii.gz": (stored, "checksum"),
        "pair.nii": (data.replace(b"n+1", b"ni1", 1), "pair of files"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    served = serve()
    for name, (_, cause) in files.items():
        assert_says(served.refusal(name.partition(".")[0], np.s_[0, 0, 0]), "DAMAGED_FILE", cause)


def test_a_thousand_files_with_flipped_bytes_harm_nothing(serve, tmp_path):
    chance, values = Random(0), counting((4, 5, 6), "i2")
    for number in range(1000):
        data = bytearray(image_of(values, KINDS[number % 2]).to_bytes())
        data = bytearray(gzip.compress(data)) if number % 3 == 0 else data
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(min(len(data), 180))] ^= 1 << chance.randrange(8)
        suffix = ".nii" if number % 3 == 1 else ".nii.gz"
        (tmp_path / f"{number}{suffix}").write_bytes(
            gzip.compress(data) if number % 3 == 2 else data
        )
    served, reasons = serve("--memory-limit=256MiB"), []
    for number in range(1000):
        try:
            read = served[str(number)].read()
        except tensorslice.Error as error:
            reasons.append(error.reason)
        else:
            assert number % 3 != 0 or np.array_equal(read, values), "gzip has a checksum"
    assert 100 < len(reasons) < 900
    assert set(reasons) <= {"DAMAGED_FILE", "UNSUPPORTED_TYPE", "INVALID_SHAPE", "LIMIT_EXCEEDED"}
    served.assert_at_rest()
