"""The local files that the command reads and writes."""

import io
import os
import pty
import signal
import subprocess
import time

import ml_dtypes
import numpy as np
import programs
import pytest
import safetensors.numpy
from command import assert_fails, finish, output_of, start
from stock import DTYPES, assert_same, random_array
from watched import eventually

RNG = np.random.default_rng(0)
X = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
ENDLESS = ("range", 0, 2**40)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def handwritten_npy(header):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + X.tobytes()


def sliced(server, *arguments, **options):
    output = output_of(server.command("slice", *arguments, "-o", "-", text=False, **options))
    return np.load(io.BytesIO(output))


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.isbuiltin == 1], ids=str)
def test_npy_in_either_order_of_axes_and_of_bytes(server, dtype):
    array = random_array(RNG, dtype, (3, 4, 5))
    swapped = array.byteswap().view(dtype.newbyteorder())
    for form in (array, np.asfortranarray(array), swapped, np.asfortranarray(swapped)):
        np.save("in.npy", form)
        assert_same(sliced(server, "@in.npy", "1:, ::-1, 3"), array[1:, ::-1, 3])


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (npy(X, (2, 0)), X),
        (npy(X, (3, 0)), X),
        (npy(np.array(2.5)), np.array(2.5)),
        (npy(X[:, :0]), X[:, :0]),
        (handwritten_npy("{'shape': (2L, 3L, 4L), 'descr': '<i4', 'fortran_order': False}\n"), X),
        # A length of 123 puts a "{" where a .safetensors file has one, and the data out of line.
        (
            handwritten_npy("{'descr':'<i4','fortran_order':False,'shape':(24,)}".ljust(123)),
            X.ravel(),
        ),
        (safetensors.numpy.save({"only": X}), X),
    ],
    ids=["version 2", "version 3", "rank 0", "empty", "python 2", "unaligned", "safetensors"],
)
def test_every_form_from_a_file_or_a_pipe(server, tmp_path, contents, expected):
    (tmp_path / "a tensor").write_bytes(contents)
    assert_same(sliced(server, "@a tensor", "..."), expected)
    assert_same(sliced(server, "@-", "...", input=contents, env={"TMPDIR": "."}), expected)
    assert os.listdir() == ["a tensor"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("dtype", "order"), [("<i4", "C"), (">i4", "F"), (">c8", "C")])
def test_parts_of_a_large_member_need_no_temporary_file(start_server, save, dtype, order):
    server = start_server()
    array = np.arange(90 * 100 * 110).reshape(90, 100, 110).astype(dtype, order)
    native = array.astype(array.dtype.newbyteorder("<"))
    with open("archive", "wb") as file:
        save(file, x=array)
    no_room = {"TMPDIR": "absent"}
    for chain in ("[...]", "[77]", "[::-3, 5:, ::2].T", "[[80, 1, 80], :, [0, 9, 2]]", "[:0]"):
        assert_same(sliced(server, "@archive", chain, env=no_room), eval("native" + chain))
    output_of(server.command("put", "a", "archive", env=no_room))
    assert_same(sliced(server, "a"), native)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_damaged_member_is_not_stored(start_server, tmp_path, save):
    server = start_server()
    save("in.npz", x=np.zeros(17 << 20, np.uint8))
    contents = bytearray((tmp_path / "in.npz").read_bytes())
    contents[contents.rindex(b"PK\1\2") + 16] ^= 1  # The checksum in the directory.
    (tmp_path / "in.npz").write_bytes(contents)
    assert_fails(server.command("put", "a", "in.npz"), "in.npz", "checksum")
    assert output_of(server.command("ls")) == ""


@pytest.mark.parametrize("contents", [b"", b"12345678{ and so on"])
def test_a_file_without_a_header_is_raw_data(server, tmp_path, contents):
    (tmp_path / "data").write_bytes(contents)
    assert_same(sliced(server, "@data", "--raw", "uint8"), np.frombuffer(contents, np.uint8))
    assert_fails(server.command("slice", "@data"), "'data'", "--raw" if contents else "empty")


def test_a_key_chooses_among_tensors(server):
    safetensors.numpy.save_file({"a": X, "b.c": X + 1}, "in.safetensors")
    assert_same(sliced(server, "@in.safetensors", "0", "--key", "b.c"), X[0] + 1)
    assert_fails(server.command("slice", "@in.safetensors", "0"), "--key", "'a', 'b.c'")
    assert_fails(server.command("slice", "@in.safetensors", "0", "--key", "z"), "no key 'z'")


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("a.npy", b"", "empty"),
        ("a.npy", npy(X)[:-1], "cut short"),
        ("a.npy", npy(np.array([None])), "object"),
        ("a.npy", b"1,2,3\n4,5,6\n", "not a .npy file"),
        ("a.safetensors", b"1,2,3\n4,5,6\n", "not a .safetensors file"),
        ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(server, tmp_path, name, contents, words):
    (tmp_path / name).write_bytes(contents)
    assert_fails(server.command("slice", f"@{name}", "0"), name, words)


def test_what_is_not_a_file(server):
    assert_fails(server.command("slice", "@absent.npy", "0"), "'absent.npy': No such file")
    assert_fails(server.command("slice", "@.", "0"), "neither a file nor a pipe")
    assert_fails(server.command("range", 0, 3, "-o", "."), "Is a directory")
    assert_fails(server.command("range", 0, 3, "-o", "no/a.npy"), "'no/a.npy': No such file")


def test_a_300_mib_file(server):
    array = np.arange(75 << 20, dtype=np.uint32).reshape(300, 512, 512)
    np.save("big.npy", array)
    done = server.command("slice", "@big.npy", "::-3, 1:", "-o", "out.npy", "--verbose")
    assert (done.returncode, done.stderr) == (0, "sent 99.8 MiB, received 99.8 MiB\n")
    assert_same(np.load("out.npy"), array[::-3, 1:])
    done = server.command("slice", "@big.npy", "::-1", "-o", "out.npy", "--verbose")
    assert (done.returncode, done.stderr) == (0, "sent 300.0 MiB, received 300.0 MiB\n")
    assert_same(np.load("out.npy"), array[::-1])


@pytest.mark.skipif(programs.SANITIZED, reason="measures memory")
@pytest.mark.parametrize("output", [[], ["-o", "/dev/null"]])
def test_a_gibibyte_passes_through_little_memory(server, output):
    process = start(server, "range", 0, 2**27, *output)
    peak_kib = 0
    while process.poll() is None:
        with open(f"/proc/{process.pid}/status") as status:
            peak_kib = next((int(x.split()[1]) for x in status if x.startswith("VmHWM")), peak_kib)
        time.sleep(0.005)
    assert output_of(finish(process)).endswith("" if output else f" {2**27 - 1}]\n")
    assert 0 < peak_kib < 200 << 10


@pytest.mark.parametrize(
    "line", [("put", "a", "in.npy"), ("slice", "@in.npy", "-1", "-o", "o.npy")]
)
@pytest.mark.parametrize("lost_bytes", [1, 32 << 20])
def test_a_file_that_shrinks_while_it_is_sent(start_server, line, lost_bytes):
    server = start_server()
    np.save("in.npy", np.ones(64 << 20, np.uint8))
    server.process.send_signal(signal.SIGSTOP)
    try:
        process = start(server, *line)
        with open(f"/proc/{process.pid}/maps") as maps:
            eventually(lambda: maps.seek(0) or "in.npy" in maps.read())
        os.truncate("in.npy", os.path.getsize("in.npy") - lost_bytes)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert_fails(finish(process), "'in.npy' was truncated while it was being read")
    assert os.listdir() == ["in.npy"]
    assert output_of(server.command("ls")) == ""


def test_each_format_takes_its_types_and_names_the_other(server):
    line = ("range", 0, 4, "--dtype", "bfloat16", "-o")
    assert_fails(server.command(*line, "a.npy"), "bfloat16", "use .safetensors")
    output_of(server.command(*line, "a.SAFETENSORS", "--output-key", "steps"))
    written = safetensors.numpy.load_file("a.SAFETENSORS")
    assert_same(written["steps"], np.arange(4).astype(ml_dtypes.bfloat16))

    np.save("in.npy", np.ones(2, np.complex128))
    assert_fails(server.command("slice", "@in.npy", ":", "-o", "b.safetensors"), "use .npy")
    assert sorted(os.listdir()) == ["a.SAFETENSORS", "in.npy"]


def test_replacing_keeps_the_mode_and_links_even_of_the_source(server):
    np.save("a.npy", X)
    os.chmod("a.npy", 0o640)
    os.symlink("a.npy", "link.npy")
    output_of(server.command("slice", "@a.npy", "::-1", "-o", "link.npy"))
    assert_same(np.load("a.npy"), X[::-1])
    assert os.path.islink("link.npy") and os.stat("a.npy").st_mode & 0o777 == 0o640


class TestAFailureLeavesOnlyTheOldFile:
    @pytest.fixture(autouse=True)
    def old_file(self, tmp_path):
        (tmp_path / "out.npy").write_text("old")
        yield
        assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
            ("out.npy", "old")
        ]

    @staticmethod
    def start_download(server):
        process = start(server, *ENDLESS, "-o", "out.npy")
        eventually(lambda: any(entry.stat().st_size > 1000 for entry in os.scandir()))
        return process

    def test_refusal(self, server):
        assert_fails(server.command("range", 0, 1, 0, "-o", "out.npy"), "zero")

    def test_timeout(self, server):
        assert_fails(server.command(*ENDLESS, "-o", "out.npy", "--timeout", "100ms"), "timed out")

    def test_no_room(self, server):
        done = server.command(*ENDLESS, "-o", "out.npy", limit="--fsize=4096")
        assert_fails(done, "cannot write 'out.npy': File too large")

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=signal.strsignal)
    def test_signal(self, server, number):
        process = self.start_download(server)
        process.send_signal(number)
        assert finish(process).returncode == -number

    def test_server_dies(self, start_server):
        server = start_server()
        process = self.start_download(server)
        server.kill()
        assert_fails(finish(process), server.address)


def test_a_failure_to_print_is_a_failure(server):
    with open("/dev/full", "w") as full:
        done = finish(start(server, "range", 0, 3, stdout=full))
    assert (done.returncode, done.stderr) == (1, "tensorslice: cannot write to standard output\n")


def test_on_a_terminal(server):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as attached:
        done = finish(start(server, "range", 0, 3, "-o", "-", stdout=attached))
        assert done.returncode == 1 and "terminal" in done.stderr

        process = start(
            server, *ENDLESS, "-o", "-", stdout=subprocess.PIPE, stderr=attached, text=False
        )
        process.stdout.read(1)
        time.sleep(1)  # The bar waits to see whether a transfer is long.
        process.stdout.read(16 << 20)
        process.stdout.close()
        assert process.wait(60) == -signal.SIGPIPE
        attached.write(b"\n")
        attached.flush()
        bar = shown.readline().decode()
    assert bar.startswith("\rreceiving [") and "of 8.0 TiB" in bar
