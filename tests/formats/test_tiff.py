"""TIFF files have the shape and the values that tifffile gives."""

import struct
from random import Random

import numpy as np
import pytest
import rasterio
import tifffile
import xarray
from served import assert_same, assert_says, counting

import tensorslice

COMPRESSIONS = [None, "zlib", "lzw", "packbits", "zstd"]
GREY = {"photometric": "minisblack"}


def noise(seed, shape, dtype):
    """Has runs and repeats, so that compressors use all their codes."""
    chance = np.random.default_rng(seed)
    values = chance.integers(0, 120, shape) * (chance.random(shape) < 0.6)
    return (values / 7 if np.dtype(dtype).kind in "fc" else values).astype(dtype)


def random_file(chance, path):
    dtype = np.dtype(chance.choice(["u1", "i1", "u2", "i2", "u4", "i8", "f2", "f4", "f8", "c8"]))
    options = {"compression": chance.choice(COMPRESSIONS), "byteorder": chance.choice("<>")}
    options |= {"bigtiff": chance.random() < 0.3, "metadata": chance.choice([None, {}]), **GREY}
    if options["compression"] and dtype.kind != "c" and dtype != "i8":
        options["predictor"] = chance.random() < 0.5
    if chance.random() < 0.5:
        options["tile"] = (16 * chance.randint(1, 2), 16 * chance.randint(1, 3))
    else:
        options["rowsperstrip"] = chance.randint(1, 40)
    shape = [chance.randint(2, 50), chance.randint(2, 70)]
    if layout := chance.choice([None, "contig", "separate"]):
        options["planarconfig"] = layout
        shape.insert(0 if layout == "separate" else 2, chance.randint(2, 5))
    shape = [chance.randint(1, 3) for _ in range(chance.randint(0, 2))] + shape
    tifffile.imwrite(path, noise(chance.getrandbits(32), shape, dtype), **options)


def random_slices(chance, shape):
    return tuple(slice(chance.randrange(n), None, chance.choice([1, 2, -1, -3])) for n in shape)


def test_any_layout(serve, tmp_path):
    chance = Random(0)
    for number in range(300):
        random_file(chance, tmp_path / f"{number}.tif")
    served = serve()
    assert len(served.names()) == 300
    for number in range(300):
        expected = tifffile.imread(tmp_path / f"{number}.tif")
        index = random_slices(chance, expected.shape)
        assert_same(served[str(number)][index], expected[index])
        assert_same(served.local[str(number)].read(), expected)


@pytest.mark.parametrize("layout", ["separate", "contig"])
def test_tiles_of_floats_with_their_predictor(serve, tmp_path, layout):
    values = noise(1, (3, 20, 37), "f4")
    values = values if layout == "separate" else np.moveaxis(values, 0, -1)
    options = {"tile": (16, 16), "compression": "zlib", "predictor": 3, "planarconfig": layout}
    tifffile.imwrite(tmp_path / "s.tif", values, photometric="rgb", **options)
    tensor = serve()["s"]
    assert_same(tensor.read(), values)
    assert tensor.dims == (("sample", "y", "x") if layout == "separate" else ("y", "x", "sample"))


def test_long_strips_of_lzw(serve, tmp_path):
    """The table fills up many times, and some strings are long."""
    values = np.concatenate([noise(2, (300, 1000), "u1"), np.zeros((300, 1000), "u1")])
    tifffile.imwrite(tmp_path / "s.tif", values, compression="lzw", rowsperstrip=600)
    assert_same(serve()["s"].read(), values)


def test_samples_of_any_width(serve, tmp_path):
    arrays = {"1": noise(3, (9, 21), "?")}
    tifffile.imwrite(tmp_path / "1.tif", arrays["1"], compression="packbits", rowsperstrip=4)
    for bits, dtype in (4, "u1"), (12, "u2"):
        arrays[str(bits)] = counting((9, 21), dtype) * 21 % (1 << bits)
        tifffile.imwrite(tmp_path / f"{bits}.tif", arrays[str(bits)], bitspersample=bits)
    served = serve()
    for name, values in arrays.items():
        assert_same(served[name].read(), values)


def test_jpeg(serve, tmp_path):
    picture = noise(4, (50, 70, 3), "u1")
    files = {
        "tiles": (picture, {"tile": (32, 32)}),
        "strips": (picture, {"rowsperstrip": 16}),
        "rgb": (picture, {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}),
        "grey": (picture[..., 0], {"rowsperstrip": 8}),
    }
    for name, (values, options) in files.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", values, compression="jpeg", **options)
    served = serve()
    for name in files:
        assert_same(served[name].read(), tifffile.imread(tmp_path / f"{name}.tif"))


def test_lossless_jpeg_is_not_called_damaged(serve, tmp_path):
    options = {"compression": "jpeg", "compressionargs": {"lossless": True, "bitspersample": 8}}
    tifffile.imwrite(tmp_path / "a.tif", values := noise(4, (20, 30), "u1"), **options)
    try:
        assert_same(serve()["a"].read(), values)  # libjpeg-turbo reads it from release 3 on.
    except tensorslice.Error as error:
        assert_says(f"{error.reason} {error}", "UNSUPPORTED_TYPE", "lossless")


def test_an_ome_bigtiff_with_a_level_and_another_series(serve, tmp_path):
    values, label = noise(5, (2, 4, 64, 96), "u2"), noise(6, (10, 12), "u1")
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.25, "Channel": {"Name": list("abcé")}}
    options = {"tile": (32, 32), "compression": "zlib", **GREY}
    with tifffile.TiffWriter(tmp_path / "s.ome.tif", bigtiff=True) as file:
        file.write(values, subifds=1, metadata=metadata, **options)
        file.write(values[..., ::2, ::2], subfiletype=1, **options)
        file.write(label, metadata={"Name": "label"})
    served = serve()
    assert served.names() == ["s", "s/level1", "s/series1"]
    assert_same(served["s"].read(), values)
    assert_same(served["s/level1"].read(), values[..., ::2, ::2])
    assert_same(served["s/series1"].read(), label)
    assert served["s"].dims == served["s/level1"].dims == ("z", "c", "y", "x")
    attrs = served["s"].attrs
    assert (attrs["pixel_size_x"], attrs["pixel_unit_x"]) == (0.25, "µm")
    assert attrs["channel_names"] == list("abcé")
    assert served["s/level1"].attrs["pixel_size_x"] == 0.5
    assert served["s/series1"].attrs["name"] == "label"


def test_the_name_of_a_single_channel_is_in_a_list(serve, tmp_path):
    metadata = {"axes": "YX", "Channel": {"Name": ["DAPI"]}}
    tifffile.imwrite(tmp_path / "s.ome.tif", noise(5, (6, 9), "u2"), metadata=metadata)
    assert serve()["s"].attrs["channel_names"] == ["DAPI"]


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"compression": "zlib"}], ids=str)
def test_a_hyperstack_of_imagej(serve, tmp_path, options):
    values = noise(7, (2, 5, 3, 10, 12), "u2")
    metadata = {"axes": "TZCYX", "spacing": 2.5, "unit": "um"}
    options = {"imagej": True, "resolution": (4, 8), "metadata": metadata, **options}
    tifffile.imwrite(tmp_path / "s.tif", values, **options)
    tensor = serve()["s"]
    assert_same(tensor.read(), values)
    assert tensor.dims == ("t", "z", "c", "y", "x")
    assert [tensor.attrs[f"pixel_size_{axis}"] for axis in "xyz"] == [0.25, 0.125, 2.5]
    assert tensor.attrs["pixel_unit_z"] == "um"


@pytest.mark.parametrize("shape", [(2, 10, 12), (3, 2, 4)], ids=str)
def test_a_stack_of_imagej_with_each_directory_after_its_plane(serve, tmp_path, shape):
    values = noise(7, shape, "u2")
    text = f"ImageJ=1.54\nimages={len(values)}\nslices={len(values)}\n\0".encode().ljust(40)
    file, link = bytearray(b"II*\0" + bytes(4) + text), 4
    for plane in values:
        numbers = {256: shape[2], 257: shape[1], 258: 16, 262: 1, 273: len(file), 279: plane.nbytes}
        entries = [(270, 2, len(text), 8), *((tag, 4, 1, n) for tag, n in numbers.items())]
        file += plane.tobytes()
        struct.pack_into("<I", file, link, len(file))
        file += struct.pack("<H", len(entries))
        file += b"".join(struct.pack("<HHII", *entry) for entry in sorted(entries))
        link = len(file)
        file += bytes(4)
    (tmp_path / "s.tif").write_bytes(file)
    tensor = serve()["s"]
    assert_same(tensor.read(), values)
    assert tensor.dims == ("z", "y", "x")


def test_pages_that_were_appended_make_a_stack(serve, tmp_path):
    values = noise(8, (5, 10, 12), "u2")
    for plane in values:
        tifffile.imwrite(tmp_path / "s.tif", plane, append=True, metadata=None)
    tensor = serve()["s"]
    assert_same(tensor[::-2, 3:], values[::-2, 3:])
    assert tensor.dims == ("page", "y", "x")


def write_geotiff(path, values):
    """Its last tile is never written."""
    tags = [
        (33550, "d", 3, (30, 20, 0)),
        (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
        (42113, "s", 0, "-9999"),
    ]
    tiles = [values[:16, :16], values[:16, 16:], values[16:, :16], None]
    options = {"tile": (16, 16), "compression": "lzw", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        file.write(iter(tiles), shape=values.shape, dtype=values.dtype, extratags=tags, **options)
        file.write(values[::2, ::2], subfiletype=1, **options)


def test_a_geotiff(serve, tmp_path, entry_point):
    values = noise(9, (32, 32), "i2")
    values[16:, 16:] = values[2, 2] = -9999
    write_geotiff(tmp_path / "dem.tif", values)
    served = serve()
    tensor, level = served["dem"], served["dem/level1"]
    assert_same(tensor.read(), values)
    assert tensor.attrs["crs"] == "EPSG:32633"
    assert list(tensor.attrs["transform"]) == [30, 0, 500_000, 0, -20, 4_000_000]
    assert list(level.attrs["transform"]) == [60, 0, 500_000, 0, -40, 4_000_000]
    masked = np.where(values == -9999, np.nan, values)
    np.testing.assert_array_equal(tensor.decode().read(), masked)
    np.testing.assert_array_equal(level.decode().read(), masked[::2, ::2])
    url = f"tensorslice://{served.server.address}/dem"
    with xarray.open_dataarray(url, engine="tensorslice") as array:
        assert array.dims == ("y", "x")
        np.testing.assert_array_equal(array, masked)


def write_with_gdal(path, values, scale, west=0, levels=(), **options):
    size = {"width": values.shape[1], "height": len(values), "count": 1, "dtype": values.dtype}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(2, 0, west, 0, -2, 9)}
    with rasterio.open(path, "w", driver="GTiff", **size, **place, **options) as file:
        file.write(values, 1)
        file.scales = [scale]
    for factors in levels:
        with rasterio.open(path, "r+") as file:
            file.build_overviews(factors)


@pytest.mark.parametrize("levels", [[[8, 16]], [[4], [2]], [[2, 3, 4]], [[5, 50]]], ids=str)
def test_gdals_levels_of_any_factors(serve, tmp_path, levels):
    write_with_gdal(tmp_path / "s.tif", np.full((400, 333), 100, "i2"), 0.25, levels=levels)
    served, factors = serve(), sorted(np.concatenate(levels))
    assert served.names() == ["s", *(f"s/level{n + 1}" for n in range(len(factors)))]
    for number, factor in enumerate(factors, 1):
        level = served[f"s/level{number}"]
        assert len(level) == -(-400 // factor) and level.decode()[0, 0] == 25


def test_pages_do_not_take_the_first_ones_marks_if_they_have_others(serve, tmp_path):
    values, path = np.full((4, 4), -1, "i2"), tmp_path / "s.tif"
    write_with_gdal(path, values, 1, nodata=-1)
    write_with_gdal(path, values, 0.01, west=50, nodata=-9, APPEND_SUBDATASET="YES")
    tensor = serve()["s"]
    assert_same(tensor.read(), tifffile.imread(path))
    assert not {"transform", "_FillValue"} & set(tensor.attrs)
    with pytest.raises(tensorslice.Error, match="scale_factor") as caught:
        tensor.decode().read()
    assert caught.value.reason == "UNSUPPORTED_TYPE"


def test_a_folder_of_planes_is_one_array(serve, tmp_path):
    values = noise(10, (12, 10, 12), "u2")
    (tmp_path / "stack").mkdir()
    for z, plane in enumerate(values):
        tifffile.imwrite(tmp_path / f"stack/z{z}.tif", plane, compression=COMPRESSIONS[z % 5])
    joined = serve().client.concat("stack/*", new_axis="z")
    assert_same(joined.read(), values)
    assert joined.dims == ("z", "y", "x")


def test_an_ome_set_that_spans_files_is_one_array(serve, tmp_path):
    """Each file has one time, and the description of all."""
    values = noise(11, (3, 2, 10, 12), "u1")
    planes = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="2">'
        f'<UUID FileName="t{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(3)
    )
    for t in range(3):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{t}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            'DimensionOrder="XYZCT" SizeX="12" SizeY="10" SizeZ="2" SizeC="1" SizeT="3">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"t{t}.ome.tif", values[t], description=xml, metadata=None)
    joined = serve().client.concat("t*", new_axis="t")
    assert_same(joined.read(), tifffile.imread(tmp_path / "t0.ome.tif"))
    assert_same(joined.read(), values)
    assert joined.dims == ("t", "z", "y", "x")


def test_names(serve, tmp_path):
    """A picture that lies beside an array takes nothing from it."""
    picture = noise(12, (4, 5), "u1")
    for name in "a.TIF", "b.tiff", "c.tif", "d.gtif", "e.tif":
        tifffile.imwrite(tmp_path / name, picture)
    np.save(tmp_path / "c.npy", [1])
    np.savez(tmp_path / "e.npz", k=[2])
    served = serve()
    for name in "a", "b", "c.tif", "d", "e.tif":
        assert_same(served[name].read(), picture)
    assert (served["c"][0], served["e/k"][0]) == (1, 2)


def test_the_command_reads_a_file(serve, tmp_path):
    values = noise(13, (3, 20, 37), "u2")
    tifffile.imwrite(tmp_path / "s.tif", values, compression="lzw", **GREY)
    serve().command("slice", f"@{tmp_path}/s.tif", "1:, ::2", "-o", tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), values[1:, ::2])


def test_what_is_not_read_is_skipped_with_its_reason(serve, tmp_path):
    values = noise(14, (4, 40, 50), "u1")
    tifffile.imwrite(tmp_path / "lzma.tif", values, compression="lzma", **GREY)
    tifffile.imwrite(tmp_path / "lsm.tif", values, extratags=[(34412, "B", 9, bytes(9))], **GREY)
    tifffile.imwrite(tmp_path / "cut.tif", values[0])
    (tmp_path / "cut.tif").write_bytes((tmp_path / "cut.tif").read_bytes()[:-5])
    (tmp_path / "page.tif").write_text("<html>Not found</html>")
    served = serve()
    assert served.names() == []
    reasons = served.reasons()
    assert_says(reasons["lzma"], "UNSUPPORTED_TYPE", "compression 34925")
    assert_says(reasons["lsm.tif"], "Zeiss LSM")
    assert_says(reasons["cut/"], "DAMAGED_FILE", "cut short")
    assert_says(reasons["page.tif"], "<html>")


def test_a_chain_of_directories_in_a_circle_ends(serve, tmp_path):
    values = noise(15, (4, 5), "u1")
    tifffile.imwrite(tmp_path / "s.tif", values, metadata=None)
    data = bytearray((tmp_path / "s.tif").read_bytes())
    struct.pack_into("<I", data, 10 + 12 * data[8], 8)
    (tmp_path / "s.tif").write_bytes(data)
    assert_same(serve()["s"].read(), values)


def test_a_thousand_files_with_flipped_bytes_harm_nothing(serve, tmp_path):
    chance, sound = Random(1), tmp_path / "sound.tif"
    writers = [
        *[lambda: random_file(chance, sound)] * 6,
        lambda: write_geotiff(sound, noise(0, (32, 32), "f4")),
        lambda: tifffile.imwrite(sound, noise(0, (30, 30, 3), "u1"), compression="jpeg"),
        lambda: tifffile.imwrite(sound, noise(0, (2, 2, 9, 9), "u2"), imagej=True),
        lambda: tifffile.imwrite(sound, noise(0, (2, 2, 9, 9), "u2"), ome=True, **GREY),
    ]
    for number in range(1000):
        if number % 10 == 0:
            writers[number // 10 % len(writers)]()
        data = bytearray(sound.read_bytes())
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(min(len(data), chance.choice([200, 600, len(data)])))
            data[at] = chance.choice([0, 255, data[at] ^ 1 << chance.randrange(8)])
        (tmp_path / f"{number}.tif").write_bytes(data)
    served, reasons = serve("--memory-limit=256MiB"), []
    for number in range(1000):
        try:
            tensor = served[str(number)]
            assert tensor[(slice(-80, None),) * tensor.ndim].ndim == tensor.ndim
        except tensorslice.Error as error:
            reasons.append(error.reason)
    assert 100 < len(reasons) < 900
    known = {"DAMAGED_FILE", "UNSUPPORTED_TYPE", "UNSUPPORTED_FORMAT", "LIMIT_EXCEEDED"}
    assert set(reasons) <= {*known, "NOT_FOUND"}  # The last is for what is no TIFF any more.
    assert_same(served["sound"].read(), tifffile.imread(sound))
    served.assert_at_rest()
