"""Damage that zipfile would notice in what has been read is noticed, wherever the archive lies."""

import shutil
import zipfile

import numpy as np
import pytest
import zarr
from served import assert_same, assert_says, counting

LARGE = counting((1100, 4096))  # It is too large to be checked for the sake of one row.


def flip_a_bit(archive, member):
    """Returns once zipfile agrees that the member is damaged."""
    with zipfile.ZipFile(archive) as file:
        info = file.getinfo(member)
    data = bytearray(archive.read_bytes())
    data[info.header_offset + 60 + info.compress_size * 3 // 4] ^= 1
    archive.write_bytes(data)
    with zipfile.ZipFile(archive) as file:
        assert file.testzip() == member


def spoil_the_checksum(archive):
    """Of the first member. A flipped bit in deflated data may break the stream instead."""
    data = bytearray(archive.read_bytes())
    data[data.rindex(b"PK\1\2") + 16] ^= 1
    archive.write_bytes(data)


def test_any_read_of_a_small_member_checks_all_of_it(place):
    small = counting((200, 1000))
    np.savez(place.folder / "stored.npz", bad=small, good=small)
    flip_a_bit(place.folder / "stored.npz", "bad.npy")
    np.savez_compressed(place.folder / "deflated.npz", bad=small)
    spoil_the_checksum(place.folder / "deflated.npz")
    served = place.serve()
    for name in ["stored/bad", "deflated/bad"] * 2:
        assert_says(served.refusal(name, 0), "DAMAGED_FILE", ".npz", "checksum")
    assert_same(served["stored/good"][...], small)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_whole_read_of_a_large_member_fails_and_then_every_part(place, save):
    save(place.folder / "p.npz", x=LARGE)
    spoil_the_checksum(place.folder / "p.npz")
    served = place.serve("--immutable")
    assert_same(served["p/x"][0], LARGE[0])
    assert served.metric("remote_bytes_total") < LARGE.nbytes / 4
    for index in np.s_[::-1], np.s_[0]:
        assert_says(served.refusal("p/x", index), "DAMAGED_FILE", "p.npz", "checksum")


def test_a_large_member_that_is_read_in_several_calls(place):
    np.savez(place.folder / "p.npz", bad=LARGE, good=LARGE)
    flip_a_bit(place.folder / "p.npz", "bad.npy")
    served = place.serve("--immutable")
    for start in 0, 1, 2:
        assert_same(served.local["p/good"][start::3], LARGE[start::3])
    served.local["p/bad"][550:]
    assert_says(served.refusal("p/bad", np.s_[:550]), "DAMAGED_FILE", "checksum")


@pytest.mark.parametrize("options", [{}, {"shards": (40, 100)}])
def test_a_chunk_in_a_zipped_store(place, tmp_path, options):
    array = counting((40, 100))
    zarr.create_array(tmp_path / "z", data=array, chunks=(20, 100), compressors=None, **options)
    with zipfile.ZipFile(place.folder / "z.zip", "w") as archive:
        for path in (tmp_path / "z").rglob("*"):
            archive.write(path, path.relative_to(tmp_path / "z"))
    shutil.copy(place.folder / "z.zip", place.folder / "sound.zip")
    flip_a_bit(place.folder / "z.zip", "c/0/0")
    served = place.serve()
    for index in np.s_[0, 0], np.s_[...]:
        assert_says(served.refusal("z", index), "DAMAGED_FILE", "z.zip", "checksum")
        assert_same(served["sound"][index], array[index])


def test_the_command_checks_a_local_member(serve, tmp_path):
    np.savez(tmp_path / "p.npz", x=counting((200, 1000)))
    flip_a_bit(tmp_path / "p.npz", "x.npy")
    assert "checksum" in serve().command("slice", f"@{tmp_path}/p.npz", "0").stderr
