"""Text of fixed and variable length, from every format that has it."""

import csv
from random import Random

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from command import assert_fails, output_of
from served import assert_same, assert_says

import tensorslice

SITES = ["north", "Baía", ""]
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")


def random_texts(chance, shape):
    words = [
        "".join(chance.choices("ab í€😀\n'", k=chance.randrange(7))) for _ in np.ndindex(shape)
    ]
    return np.array(words).reshape(shape)


def write_hdf5(path, texts, **options):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file.create_dataset("t", data=texts.astype(h5py.string_dtype()), **options)


def write_zarr(path, texts, dtype, **options):
    zarr.create_array(path / "t", shape=texts.shape, dtype=dtype, **options)[...] = texts


WRITERS = {
    "npz": lambda path, t: np.savez_compressed(path, t=np.asfortranarray(t)),
    "hdf5": write_hdf5,
    "hdf5-deflate": lambda path, t: write_hdf5(path, t, chunks=(2, 3), compression=1),
    "hdf5-lzf": lambda path, t: write_hdf5(path, t, chunks=(4, 7), compression="lzf"),
    "zarr-2": lambda path, t: write_zarr(path, t, str, chunks=(2, 3), zarr_format=2),
    "zarr-3": lambda path, t: write_zarr(path, t, str, chunks=(2, 3)),
    "zarr-shards": lambda path, t: write_zarr(path, t, str, chunks=(2, 3), shards=(4, 6)),
    "zarr-2-fixed": lambda path, t: write_zarr(
        path, t, t.dtype, chunks=(2, 3), zarr_format=2, order="F"
    ),
    "zarr-3-fixed": lambda path, t: write_zarr(path, t, t.dtype, chunks=(2, 3)),
}


def test_text_takes_any_index(tmp_path, serve):
    texts = random_texts(Random(1), (5, 7))
    for name, write in WRITERS.items():
        write(tmp_path / name, texts)
    served = serve("--chunk-size=64")
    mask = np.random.default_rng(1).random(texts.shape) < 0.4
    for name in WRITERS:
        for client in served.client, served.local:
            t = client[f"{name}/t"]
            for index in ..., np.s_[::-2, 1::3], ([4, 0, 4], [6, 1, 0]), mask, np.s_[3, None, :0]:
                assert_same(t[index], texts[index])
            assert t[2, 3] == texts[2, 3]
            assert_same(
                t.T.reshape(-1).pad(2, "reflect").read(), np.pad(texts.T.ravel(), 2, "reflect")
            )
            assert_same(t.pad(1).read(), np.pad(texts, 1, constant_values=""))
            assert_same(np.concatenate([chunk.values for chunk in t.stream()]), texts.ravel())
    served.assert_at_rest()


def test_fixed_text_of_hdf5_is_what_h5py_reads(tmp_path, serve):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for name, padding in ("ended", 0), ("padded", 1), ("spaces", 2):
            (kind := h5py.h5t.C_S1.copy()).set_size(5)
            kind.set_strpad(padding)
            dataset = h5py.h5d.create(file.id, name.encode(), kind, h5py.h5s.create_simple((3,)))
            raw = np.array([b"ab\0xy", b"cd   ", b"whole"])
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, raw, mtype=kind)
        file.create_dataset("zstd", data=np.array([b"x" * 9] * 99), **hdf5plugin.Zstd())
        file["utf8"] = np.array(["Baía".encode(), b""], h5py.string_dtype("utf-8", 6))
        file["scalar"], file["stray"] = "one\ntwo", np.array([b"\xe9"], h5py.string_dtype("ascii"))
        file.create_dataset("unwritten", (2, 2), h5py.string_dtype(), chunks=(1, 2))[0] = "x"
        file.create_dataset("empty", (0, 2), h5py.string_dtype())
    served = serve()
    with h5py.File(tmp_path / "f.h5") as file:
        for name in "ended", "padded", "spaces", "zstd":
            assert_same(served[f"f/{name}"][:], file[name][:])
    assert_same(served["f/utf8"][:], ["Baía", ""])
    assert (served["f/scalar"][()], served["f/stray"][0]) == ("one\ntwo", "\ufffd")
    assert_same(served["f/unwritten"][:], [["x", "x"], ["", ""]])
    assert (served["f/unwritten"].chunks, served["f/scalar"].chunks) == ((1, 2), None)
    assert_same(served["f/empty"][:], np.empty((0, 2), "U1"))


@pytest.mark.parametrize("version", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.usefixtures("entry_point")
def test_xarray_selects_and_aligns_by_text(tmp_path, serve, version):
    for name, order in ("a", [0, 1, 2]), ("b", [2, 0, 1]):
        data = xarray.Dataset(
            {"v": ("site", np.array(order, "f4"))}, {"site": np.array(SITES)[order]}
        )
        data["crs"] = (), b"", {"grid_mapping_name": "latitude_longitude"}
        data.to_netcdf(tmp_path / f"{name}.nc", format=version, engine="netcdf4")
    client = serve().client
    a, b = (xarray.open_dataset(client.folder(name), engine="tensorslice") for name in "ab")
    assert (a.site.values.tolist(), a.v.sel(site="Baía")) == (SITES, 1)
    assert (a.v - b.v).values.tolist() == [0, 0, 0]
    xarray.testing.assert_identical(a, xarray.load_dataset(tmp_path / "a.nc", engine="netcdf4"))


def test_missing_records_of_netcdf_are_the_fill(tmp_path, serve):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("long", "i4", "t")[:2000] = 1
        file.createVariable("plain", str, "t")[1] = "b"
        file.createVariable("filled", str, "t", fill_value="none")[1] = "b"
        file.createVariable("letter", "S1", "t", fill_value=b"?")[1] = b"b"
    served = serve()
    for name, fill, b in ("plain", "", "b"), ("filled", "none", "b"), ("letter", b"?", b"b"):
        assert served[f"f/{name}"][:].tolist() == [fill, b, *[fill] * 1998]


def test_absent_chunks_of_zarr_are_the_fill(tmp_path, serve):
    kinds = {
        "str": (str, "n/á!"),
        "U": (">U4", "n/á"),
        "S": ("S4", b"no"),
        "bytes": (zarr.dtype.VariableLengthBytes(), b"no"),
    }
    for version in 2, 3:
        for name, (dtype, fill) in kinds.items():
            options = {"dtype": dtype, "fill_value": fill, "zarr_format": version}
            array = zarr.create_array(
                tmp_path / f"{name}{version}", shape=5, chunks=(2,), **options
            )
            array[:1] = np.array([fill[:1]], object if name == "bytes" else None)
    served = serve()
    for version in 2, 3:
        for name, (_, fill) in kinds.items():
            assert served[f"{name}{version}"][:].tolist() == [fill[:1], *[fill] * 4]


def test_a_longer_text_is_never_cut_short(tmp_path, serve):
    (array := zarr.create_array(tmp_path / "z", shape=(4,), chunks=(2,), dtype=str))[:] = "ab"
    served, replica = serve(), serve()
    old = served["z"]
    assert_same(replica.client.read(old), ["ab"] * 4)
    array[3] = "a longer one"
    assert_same(served.client.read("z"), ["ab", "ab", "ab", "a longer one"])
    with pytest.raises(tensorslice.Error, match="over 2 characters") as caught:
        old[:]
    assert caught.value.reason == "SOURCE_CHANGED"


def test_a_text_longer_than_a_message(tmp_path, serve):
    texts = np.array(["é" * 1_500_000, "b"])
    write_hdf5(tmp_path / "f", texts)
    zarr.create_array(tmp_path / "z", shape=(2,), dtype=str)[:] = texts
    served = serve("--writable")
    assert_same(served.client.upload("u", texts)[:], texts)
    for name in "f/t", "z":
        assert_same(served[name][:], texts)
        assert [(c.offset, c.values.tolist()) for c in served[name].stream()] == [
            (0, [texts[0]]),
            (1, ["b"]),
        ]
    output_of(served.command("slice", "z", ":", "-o", tmp_path / "out.csv"))
    assert (tmp_path / "out.csv").read_text() == f'"{texts[0]}"\n"b"\n'


def test_what_text_refuses(tmp_path, serve):
    np.save(tmp_path / "t.npy", SITES)
    np.save(tmp_path / "n.npy", [1])
    zarr.create_array(tmp_path / "nul", shape=(1,), dtype="variable_length_bytes")[:] = np.array(
        [b"a\0"], object
    )
    wide = zarr.create_array(tmp_path / "wide", shape=(1 << 16,), chunks=(1 << 16,), dtype=str)
    wide[0] = "x" * 5000
    served = serve()
    for name, chain in ("t", ".astype('int8')"), ("t", ".astype('str')"), ("n", ".astype('str')"):
        assert_says(served.refusal(name, chain), "UNSUPPORTED_TYPE", "text takes no cast")
    with pytest.raises(tensorslice.InvalidArgumentError, match="text takes no cast"):
        served["t"].astype("U9")
    assert_says(served.refusal("t", ".pad(1, constant_values=3)"), "only with zeros")
    assert_says(served.refusal("nul"), "ends in a NUL")
    assert_says(served.refusal("wide"), "LIMIT_EXCEEDED", "5000 characters", "limit of")
    assert_fails(served.command("slice", "t", "None", "-o", tmp_path / "t.png"), "no shade")


def test_the_command_prints_and_saves_text(tmp_path, serve):
    texts = np.array([[*SITES, "it's", '"a,b"\n', "\x1b[0m\\"] * 4] * 2)
    arrays = {"u": texts, "s": np.strings.encode(texts), "one": np.array("Baía")}
    np.savez(tmp_path / "f", **arrays, risky=["=1+1", "-3", "@x"])
    served = serve()
    for key, array in arrays.items():
        assert output_of(served.command("slice", f"f/{key}", "...")) == f"{array}\n"
        output_of(served.command("slice", f"f/{key}", "...", "-o", tmp_path / "out.npy"))
        assert_same(np.load(tmp_path / "out.npy"), array)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(texts))
    output_of(served.command("slice", f"@{tmp_path}/fortran.npy", ":", "-o", tmp_path / "out.csv"))
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == texts.tolist()
    output_of(served.command("slice", "f/risky", ":", "-o", tmp_path / "out.csv"))
    assert (tmp_path / "out.csv").read_text().split() == ['"\'=1+1"', '"-3"', '"\'@x"']
    assert served.info("f/u")["dtype"] == "U6"
    assert_says(output_of(served.command("show", "f/u")), "U6", "'Baía'")
