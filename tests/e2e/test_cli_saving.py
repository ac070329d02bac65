"""The files that -o writes, read back by their usual libraries."""

import re
import zipfile

import ml_dtypes
import numpy as np
import programs
import pytest
import safetensors.numpy
import stock
from command import assert_fails, output_of
from PIL import Image

RANDOM = np.random.default_rng(0)
MODEL = {
    "a.bias": np.arange(3, dtype="u1"),
    "a.weight": RANDOM.random((3, 5)),
    "b.bias": np.arange(5, dtype="f2"),
    "empty": np.zeros((0, 2), "i4"),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    safetensors.numpy.save_file(MODEL, folder / "m.safetensors")
    with programs.Server("--data", folder, "--chunk-size", "64KiB") as running:
        yield running


@pytest.fixture
def attempt(store, tmp_path):
    def attempt(array, name, *more):
        np.save(tmp_path / "source.npy", array)
        return store.command("slice", "@source.npy", *more, "-o", name, cwd=tmp_path)

    return attempt


@pytest.fixture
def save(attempt, tmp_path):
    def save(array, name, *more):
        output_of(attempt(array, name, *more))
        return tmp_path / name

    return save


def pixels_of(path):
    with Image.open(path) as image:
        assert image.format == "PNG"
        return np.asarray(image)


@pytest.mark.parametrize(
    ("dtype", "channels"), [("u1", ()), ("u1", (3,)), ("u1", (4,)), ("u2", ())]
)
def test_png_keeps_unsigned_pixels(save, dtype, channels):
    array = stock.random_array(RANDOM, dtype, (301, 257, *channels))
    assert np.array_equal(pixels_of(save(array, "x.PNG")), array)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u4"])
def test_png_scales_other_types(save, dtype):
    array = RANDOM.integers(3, 120, (40, 50)).astype(dtype)
    exact = array.astype(float)
    expected = (exact - exact.min()) / np.ptp(exact) * 255
    assert np.abs(pixels_of(save(array, "x.png")) - expected).max() <= 0.501


def test_png_with_a_range_a_colormap_and_no_numbers(save):
    array = np.array([[-5, -1, 0, 1, 9, np.nan, np.inf]])
    grey = pixels_of(save(array, "x.png", "--range", "-1,1"))
    assert grey.tolist() == [[0, 0, 128, 255, 255, 0, 255]]
    assert pixels_of(save(array, "x.png")).tolist() == [[0, 73, 91, 109, 255, 0, 255]]
    coloured = pixels_of(save(array, "x.png", "--colormap", "viridis")).astype(int)
    assert np.abs(coloured[0, [0, 4]] - [[68, 1, 84], [253, 231, 37]]).max() <= 2
    assert pixels_of(save(np.array([[True, True]]), "x.png")).tolist() == [[255, 255]]


@pytest.mark.parametrize("dtype", ["i1", "u8", "i8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize(("name", "separator"), [("x.csv", ","), ("x.tsv", "\t")])
def test_a_table_reads_back_exactly(save, dtype, name, separator):
    array = stock.random_array(RANDOM, dtype, (700, 31))
    wide = {"f": "f8", "c": "c16"}.get(array.dtype.kind, dtype)
    with np.errstate(invalid="ignore"):
        read, array = np.loadtxt(save(array, name), wide, delimiter=separator), array.astype(wide)
    assert np.array_equal(read, array, equal_nan=True)


def test_tables_of_other_shapes_and_types(save):
    assert save(np.array([True, False]), "x.csv").read_text() == "1\n0\n"
    assert save(np.float32(0.5), "x.csv").read_text() == "0.5\n"
    days = np.array([["2024-02-29", "NaT"]], "M8[D]")
    assert save(days, "x.csv").read_text() == "2024-02-29,NaT\n"
    thirds = save(np.array([1 / 3]), "x.csv", ".astype('bfloat16')").read_text()
    assert float(thirds) == float(ml_dtypes.bfloat16(1 / 3))


def test_npz_of_one_result(save):
    array = RANDOM.random((300, 200))
    path = save(array, "x.npz", "--output-key", "é")
    assert zipfile.ZipFile(path).testzip() is None
    with np.load(path) as archive:
        assert list(archive) == ["é"] and np.array_equal(archive["é"], array)


@pytest.mark.parametrize(
    ("name", "load"), [("x.npz", np.load), ("x.safetensors", safetensors.numpy.load_file)]
)
def test_several_tensors_in_one_file(store, tmp_path, name, load):
    def saved(*words):
        output_of(store.command("slice", *words, "-o", tmp_path / name))
        return {key: (v.dtype, v.shape, v.tobytes()) for key, v in load(tmp_path / name).items()}

    assert saved("m/") == {key: (v.dtype, v.shape, v.tobytes()) for key, v in MODEL.items()}
    biases = {key: MODEL[key][1:3] for key in ("a.bias", "b.bias")}
    assert saved("m/*.bias", "1:3") == {k: (v.dtype, (2,), v.tobytes()) for k, v in biases.items()}
    assert_fails(store.command("slice", "m/*.bias", "4", "-o", tmp_path / name), "'m/a.bias'")
    assert_fails(store.command("slice", "m/*.bias", "-o", tmp_path / "x.npy"), ".npz")


@pytest.mark.parametrize(
    ("shape", "index", "name"),
    [
        ((5, 6, 7), [], "x.png"),
        ((3, 6, 7), [], "x.png"),
        ((2, 5, 6, 3), ["::-1"], "x.png"),
        ((9,), [".T"], "x.png"),
        ((2, 1_000_001), [], "x.png"),
        ((5, 6, 7), ["[1:, 2:]"], "x.csv"),
        ((2, 3, 4, 5), ["[1, 0], :"], "x.tsv"),
    ],
)
def test_a_refusal_gives_an_index_that_fits(attempt, save, tmp_path, shape, index, name):
    array = np.zeros(shape, "u1")
    assert_fails(done := attempt(array, name, *index), "cannot hold")
    assert not (tmp_path / name).exists()
    assert save(array, name, re.search("the index '(.*)' would fit", done.stderr)[1]).exists()


@pytest.mark.parametrize("name", ["x", "x.NPY", "x.out", "x.tmp", "run.12", "tmp.Xq3bZ81kLm"])
def test_a_name_that_promises_no_format_gets_npy(attempt, tmp_path, name):
    assert attempt(np.arange(3), name).stderr == ""
    assert np.load(tmp_path / name).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.nc", "a.H5", "a.pt", "a.npy.gz", "a.fits", "a.parquet"])
def test_a_name_that_promises_another_format_is_refused_at_once(store, tmp_path, name):
    for command in (["slice", "absent"], ["slice", "m/*"], ["range", "0", "3"]):
        done = store.command(*command, "-o", name, cwd=tmp_path)
        assert_fails(done, name[name.rfind(".") :].lower(), "not written", ".npz", status=2)
    assert not list(tmp_path.iterdir())
