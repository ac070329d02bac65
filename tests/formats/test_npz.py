import io
import struct
import zipfile

import numpy as np
import programs
import pytest
from command import assert_fails, output_of
from served import assert_same, assert_says, counting

A = counting((4, 5, 6))
SAVERS = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])


@SAVERS
def test_members_are_served_by_their_keys(serve, tmp_path, save):
    members = {"k": np.asfortranarray(A), "a/b": A.astype(">f8"), "one": np.uint8(7), "no": A[:0]}
    save(tmp_path / "p.npz", A, text=np.array(["x"], object), **members)
    served = serve()
    assert served.names() == ["p/a/b", "p/arr_0", "p/k", "p/no", "p/one"]
    assert_says(served.reasons()["p/text"], "UNSUPPORTED_TYPE", "p.npz", "object")
    for key, array in (members | {"arr_0": A}).items():
        assert_same(served[f"p/{key}"].read(), array)


@pytest.mark.parametrize("comment_bytes", [5, 300])
def test_zip64_a_comment_and_any_case(serve, tmp_path, monkeypatch, comment_bytes):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    with open(tmp_path / "p.NPZ", "wb") as file:
        np.savez_compressed(file, a=A, b=A + 1)
    with zipfile.ZipFile(tmp_path / "p.NPZ", "a") as archive:
        archive.writestr("notes.txt", "no array")
        archive.comment = b"x" * comment_bytes
    data = bytearray((tmp_path / "p.NPZ").read_bytes())
    data[-comment_bytes - 10 : -comment_bytes - 2] = b"\xff" * 8  # As in an archive above 4 GiB.
    (tmp_path / "p.NPZ").write_bytes(data)
    assert b"PK\6\6" in (tmp_path / "p.NPZ").read_bytes()
    served = serve()
    assert served.names() == ["p/a", "p/b"]
    assert_same(served["p/b"].read(), A + 1)


def test_a_member_larger_than_memory_is_inflated_once_and_read_in_any_order(serve, tmp_path):
    rows = np.repeat(counting((4000, 1), "int64"), 3000, axis=1)
    np.savez_compressed(tmp_path / "p.npz", rows=rows)
    served, blocks = serve("--memory-limit=64MiB"), rows.nbytes // (256 << 10) + 1
    for chunk in served["p/rows"].stream():
        assert np.array_equal(chunk.values, rows.reshape(-1)[chunk.offset :][: len(chunk.values)])
    assert served.metric("chunks_decoded_total") == blocks
    for start in range(0, 4000, 250):
        assert_same(served.local["p/rows"][start : start + 250], rows[start : start + 250])
    assert served.metric("chunks_decoded_total") <= 2 * blocks
    assert programs.SANITIZED or served.server.status("RssAnon") < 64 << 10
    assert_same(served["p/rows"][::-1, 5], rows[::-1, 5])
    assert served.metric("chunks_decoded_total") < 4 * blocks
    assert_same(served["p/rows"][[3000, 7, 2999], :2], rows[[3000, 7, 2999], :2])


@pytest.mark.skipif(programs.SANITIZED, reason="freed memory is held back")
def test_a_batch_over_many_small_members_keeps_none(serve, tmp_path):
    np.savez_compressed(tmp_path / "p.npz", *[np.full(25_000, i) for i in range(400)])
    served = serve("--memory-limit=64MiB")
    assert served.client.stack((f"p/arr_{i}", 0) for i in range(400)).tolist() == list(range(400))
    assert served.server.status("VmHWM") < 80 << 10


def with_field(data, offset, value):
    """Changes a field of the directory's first entry."""
    at = data.index(b"PK\1\2") + offset
    return data[:at] + struct.pack("<I", value) + data[at + 4 :]


def with_members_that_overlap(data):
    entry = data[data.index(b"PK\1\2") : data.index(b"PK\5\6")]
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 9, 9, 9 * len(entry), data.index(entry), 0)
    return data[: data.index(entry)] + entry * 9 + end


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: with_field(data, 24, 4_000_000_000), "cannot hold"),
        (lambda data: with_field(data, 16, 0), "checksum"),
        (lambda data: with_field(data, 42, 9), "not where"),
        (lambda data: data[:400] + bytes(50) + data[450:], "DAMAGED_FILE"),
        (with_members_that_overlap, "overlap"),
    ],
)
def test_a_bad_archive_is_refused_and_hides_nothing(serve, tmp_path, spoil, cause):
    np.savez_compressed(file := io.BytesIO(), a=counting((3000,)))
    (tmp_path / "bad.npz").write_bytes(spoil(file.getvalue()))
    np.savez(tmp_path / "good.npz", a=A)
    served = serve()
    assert_says(served.refusal("bad/a"), "DAMAGED_FILE", "bad.npz", cause)
    assert "good/a" in served.names()


def test_another_compression_is_named(serve, tmp_path):
    with zipfile.ZipFile(tmp_path / "p.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.npy", bytes(10_000_000))
    assert_says(serve().refusal("p/a"), "p.npz", "method 12")


@SAVERS
def test_the_command_reads_a_member(serve, tmp_path, save):
    save(tmp_path / "p.npz", A, k=np.asfortranarray(A))
    run = serve().command
    assert output_of(run("slice", f"@{tmp_path}/p.npz", "--key", "k", "1, ::2")) == f"{A[1, ::2]}\n"
    assert_fails(run("slice", f"@{tmp_path}/p.npz", "0"), "--key", "'arr_0', 'k'")


def test_the_first_formats_win_a_name_and_the_listing_says_so(serve, tmp_path):
    (tmp_path / "p").mkdir()
    np.save(tmp_path / "p/a.npy", A)
    np.savez(tmp_path / "p.npz", a=A + 1, b=A + 2)
    served = serve("--writable")
    assert [tensor.name for tensor in served.client.list()] == ["p/a", "p/b"]
    assert_same(served["p/a"].read(), A)
    assert list(served.reasons()) == ["p/a"]
    assert_says(served.reasons()["p/a"], "NAME_CONFLICT", "'p.npz'", "gives way to 'p/a.npy'")
    assert "gives way" in served.command("ls").stderr
    assert_fails(served.command("rm", "p/b"), "p.npz", "no upload")
