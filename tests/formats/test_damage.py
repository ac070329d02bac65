"""A chunk that its own library takes for damaged is never served."""

import gzip
import json
from random import Random

import h5py
import hdf5plugin
import numcodecs
import numpy as np
from served import assert_says

import tensorslice

DATA = (np.arange(96) // 3 * 1001).astype("i4")


def spoil(chance, chunk, spared=()):
    """Flips a bit in the first and last bytes and in some others, and then changes the length."""
    places = {*range(24), *range(len(chunk) - 12, len(chunk)), *chance.choices(range(999), k=40)}
    for at in sorted({place % len(chunk) for place in places} - set(spared)):
        yield chunk[:at] + bytes([chunk[at] ^ 1 << chance.randrange(8)]) + chunk[at + 1 :]
    yield from (chunk[:-cut] for cut in (1, 4, 8))
    yield from (chunk + tail for tail in (b"", b"\0", b"x", b"x" * 40, chunk))


def read_or_none(client, name, index):
    try:
        return client.read(name, index).tobytes()
    except tensorslice.Error as error:
        assert error.reason == "DAMAGED_FILE", error
        return None


def write_rows(path, dtype, length, codec, chunks):
    path.mkdir()
    metadata = {"zarr_format": 2, "shape": [len(chunks), length], "chunks": [1, length]}
    metadata |= {"dtype": dtype.str, "fill_value": 0, "compressor": codec.get_config()}
    (path / ".zarray").write_text(json.dumps(metadata))
    for row, chunk in enumerate(chunks):
        (path / f"{row}.0").write_bytes(chunk)


def decode_or_none(codec, chunk, size):
    try:
        decoded = bytes(codec.decode(chunk))
    except Exception:
        return None
    return decoded if len(decoded) == size else None


# The spared bytes are sizes, which the library would allocate or trust.
CODECS = [
    (numcodecs.GZip(), ()),
    (numcodecs.Zlib(), ()),
    (numcodecs.Zstd(checksum=True), range(4, 7)),
    (numcodecs.LZ4(), range(2, 4)),
    (numcodecs.Blosc("zlib"), range(4, 16)),
    (numcodecs.CRC32(), ()),
    (numcodecs.CRC32C(), ()),
    (numcodecs.Adler32(), ()),
    (numcodecs.Fletcher32(), ()),
    (numcodecs.PackBits(), ()),
]


def test_zarr(serve, tmp_path):
    expected = {}
    for codec, spared in CODECS:
        data = DATA[:93] % 2 == 0 if codec.codec_id == "packbits" else DATA
        chunks = list(spoil(Random(0), bytes(codec.encode(data)), spared))
        if codec.codec_id == "blosc":  # numcodecs would read past the end of these.
            chunks = [chunk for chunk in chunks if len(chunk) >= len(chunks[0])]
        chunks += [bytes(codec.encode(other)) for other in (data[:-1], np.tile(data, 2))]
        write_rows(tmp_path / codec.codec_id, data.dtype, len(data), codec, chunks)
        expected[codec.codec_id] = [decode_or_none(codec, chunk, data.nbytes) for chunk in chunks]
    client = serve().client
    for name, rows in expected.items():
        actual = [read_or_none(client, name, row) for row in range(len(rows))]
        assert [row for row, ours in enumerate(actual) if ours not in (None, rows[row])] == [], name
        assert None in actual and any(actual)


def test_gzip_in_several_members_and_padded(serve, tmp_path):
    members = [gzip.compress(part.tobytes()) for part in (DATA[:9], DATA[9:], DATA[:0])]
    chunk = members[0] + b"\0\0" + members[1] + members[2] + b"\0"
    write_rows(tmp_path / "a", DATA.dtype, len(DATA), numcodecs.GZip(), [chunk])
    assert serve()["a"][0].tobytes() == numcodecs.GZip().decode(chunk)


def test_part_of_a_blosc_chunk_is_right_or_refused(serve, tmp_path):
    data, codec = np.arange(1 << 16, dtype="i4"), numcodecs.Blosc("zlib", blocksize=1 << 12)
    chunk = codec.encode(data)
    assert len(data) * 4 >= 4 * int.from_bytes(chunk[8:12], "little"), "it has several blocks"
    places = range(100, len(chunk), len(chunk) // 30)
    chunks = [chunk[:at] + bytes([chunk[at] ^ 4]) + chunk[at + 1 :] for at in places]
    write_rows(tmp_path / "a", data.dtype, len(data), codec, chunks)
    client = serve("--cache-size=0").client
    parts = {read_or_none(client, "a", np.s_[row, -9:]) for row in range(len(chunks))}
    assert parts == {None, data[-9:].tobytes()}


def test_hdf5(serve, tmp_path):
    options = {
        "deflate": {"compression": "gzip"},
        "lzf": {"compression": "lzf"},
        "fletcher32": {"fletcher32": True},
        "both": {"compression": "gzip", "shuffle": True, "fletcher32": True},
        "zstd": {**hdf5plugin.Zstd(), "fletcher32": True},
    }
    with h5py.File(tmp_path / "f.h5", "w") as file:
        for name, filters in options.items():
            shape = {"maxshape": (None, len(DATA)), "chunks": (1, len(DATA))}
            dataset = file.create_dataset(name, data=[DATA], **shape, **filters)
            mask, chunk = dataset.id.read_direct_chunk((0, 0))
            for row, spoilt in enumerate(spoil(Random(0), chunk), 1):
                dataset.resize(row + 1, 0)
                dataset.id.write_direct_chunk((row, 0), spoilt, mask)
    served = serve()
    with h5py.File(tmp_path / "f.h5") as file:
        for name, dataset in file.items():
            actual = [read_or_none(served.client, f"f/{name}", row) for row in range(len(dataset))]
            assert actual[0] == DATA.tobytes() and None in actual
            for row, ours in enumerate(actual):
                assert ours is None or ours == dataset[row].tobytes(), (name, row)
    assert_says(served.refusal("f/fletcher32", 1), "checksum")
