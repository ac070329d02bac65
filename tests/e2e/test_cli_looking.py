"""Looking at a tensor with the command, which moves only what it must."""

import io
import os
import pty
import re
import subprocess

import h5py
import netCDF4
import numpy as np
import programs
import pytest
from command import assert_fails, finish, output_of, start

PIXEL = re.compile(r"\x1b\[38;2;(\d+);\d+;\d+m\x1b\[48;2;(\d+);\d+;\d+m▀")
UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
CUBE = np.random.default_rng(0).standard_normal((40, 150, 120)).astype(np.float32)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    np.save(folder / "cube.npy", CUBE)
    np.save(folder / "turned.npy", np.asfortranarray(CUBE.astype(">f4")))
    np.save(folder / "ramp.npy", np.arange(48 * 100, dtype=np.uint16).reshape(48, 100))
    # 100 GB, which is all holes but for its first and last elements.
    huge = np.lib.format.open_memmap(folder / "huge.npy", "w+", np.float32, (125_000, 200_000))
    huge[0, 0], huge[-1, -1] = 7, 9
    with h5py.File(folder / "f.h5", "w") as file:
        sparse = file.create_dataset("v", (40_000, 40_000), "f4", chunks=(1000, 1000))
        sparse[:20, :20] = np.arange(400).reshape(20, 20)
    return folder


@pytest.fixture(scope="module")
def store(data):
    with programs.Server("--data", data) as running:
        yield running


def fields_of(text):
    return dict(re.findall(r"^([A-Za-z]+) +(.*)$", text, re.MULTILINE))


def moved(done):
    """The bytes sent and received, by --verbose."""
    assert done.returncode == 0, done.stderr
    return [float(n) * UNITS[unit] for n, unit in re.findall(r"([\d.]+) (bytes|.iB)", done.stderr)]


@pytest.mark.parametrize("index", ["...", "3", "::-3, [4, 1]", "[2].T.astype('f8')"])
def test_show_sums_up_a_small_result_exactly(store, index):
    part = eval("CUBE" + (index if index.startswith("[") else f"[{index}]"))
    shown = output_of(store.command("show", "cube", index))
    fields = fields_of(shown)
    assert (fields["dtype"], fields["shape"]) == ("float32", "(40, 150, 120)")
    assert f"\n{part}\n" in shown and "\x1b" not in shown
    assert (fields["summary"], fields["NaN"]) == (f"of all {part.size} elements", "0")
    assert [float(fields[key]) for key in ("min", "max", "mean")] == pytest.approx(
        [part.min(), part.max(), part.mean(dtype="f8")], rel=1e-5
    )


def test_the_histogram_and_the_count_of_nan(store, tmp_path):
    np.save(tmp_path / "a.npy", np.array([0] * 8 + [16] * 4 + [32, np.nan, np.nan, np.inf]))
    fields = fields_of(output_of(store.command("show", f"@{tmp_path}/a.npy")))
    assert (fields["NaN"], fields["max"]) == ("2", "inf")
    assert fields["spread"] == f"0 |█{' ' * 15}▄{' ' * 14}▁| 32"


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([2**63 - 1, 2**63 - 2]), {"min": str(2**63 - 2), "max": str(2**63 - 1)}),
        (np.array([True, False, True, True]), {"mean": "0.75"}),
        (np.array(["2024-02-01", "NaT"], "M8[D]"), {"NaT": "1", "min": "2024-02-01"}),
        (np.array([3 + 4j, 1j]), {"mean": "(1.5+2.5j)"}),
        (np.full(3, np.nan), {"NaN": "3"}),
        (np.array([np.inf, -np.inf]), {"mean": "nan"}),
        (np.float32(2), {"mean": "2"}),
        (np.zeros((0, 3)), {"shape": "(0, 3)"}),
    ],
    ids=str,
)
def test_show_takes_every_kind_of_tensor(store, tmp_path, array, expected):
    np.save(tmp_path / "a.npy", array)
    fields = fields_of(output_of(store.command("show", f"@{tmp_path}/a.npy", "--draw")))
    assert expected.items() <= fields.items()


def test_show_and_printing_fetch_little_of_100_gb(store):
    shown = store.command("show", "huge", "--draw", "-v")
    assert moved(shown)[1] < 2 << 20
    assert fields_of(shown.stdout)["summary"].startswith("of a sample")
    printed = store.command("slice", "huge", "-v")
    assert moved(printed)[1] == 6 * 6 * 4
    assert printed.stdout.startswith("[[7. 0. 0. ...") and printed.stdout.endswith("0. 9.]]\n")
    assert printed.stdout in shown.stdout


@pytest.mark.parametrize(
    ("index", "summary"),
    [
        ("[:20, :20].T", "of all 400 elements"),
        ("[:20, :20].reshape(-1)[::-1]", "of all 400 elements"),
        (f":20, {list(range(40))}", "of all 800 elements"),
        ("...", "of a sample: 132000 of the 1600000000 elements, from 33 places"),
        (".T.astype('f8')", "of a sample: 132000 of the 1600000000 elements, from 33 places"),
    ],
    ids=lambda text: text[:20],
)
def test_a_sample_of_chunks_is_as_large_as_their_decoding_allows(store, index, summary):
    assert fields_of(output_of(store.command("show", "f/v", index)))["summary"] == summary


def test_local_classic_netcdf_is_read_and_hdf5_says_what_to_do(store, data, tmp_path):
    with netCDF4.Dataset(tmp_path / "c.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("time", None)
        for name, values in {"a": [1, 2, 3], "b": [4, 5, 6]}.items():
            file.createVariable(name, "i2", "time")[:] = values
    assert output_of(store.command("slice", f"@{tmp_path}/c.nc", "--key", "b")) == "[4 5 6]\n"
    assert_fails(store.command("show", f"@{data}/f.h5"), "HDF5", "--data")


def test_the_picture_has_the_matrixs_values(store):
    flags = ["--draw", "--colormap", "gray", "--range", "0,4799"]
    lines = output_of(store.command("show", "ramp", ":, :80", *flags)).splitlines()
    pairs = np.array([found for line in lines if (found := PIXEL.findall(line))], int)
    drawn = pairs.transpose(0, 2, 1).reshape(48, 80)
    assert np.abs(drawn - np.arange(4800).reshape(48, 100)[:, :80] * 255 / 4799).max() < 1


def test_a_terminal_gets_the_picture_unasked(store):
    screen, terminal = pty.openpty()
    process = start(store, "show", "ramp", ":2, :2", stdout=terminal, stderr=subprocess.PIPE)
    assert finish(process).returncode == 0
    os.close(terminal)
    assert PIXEL.search(os.read(screen, 1 << 16).decode())
    os.close(screen)


@pytest.mark.parametrize("name", ["cube", "turned"])
@pytest.mark.parametrize(
    ("chain", "needed"),
    [
        ("[3]", CUBE[3]),
        ("[::-7, 5:9, ::2]", CUBE[::-7, 5:9, ::2]),
        ("[[4, 1, 4], :, [0, 9, 2]]", CUBE[[4, 1, 4], :, [0, 9, 2]]),
        ("[:2].T.astype('f2')[::3]", CUBE[:2].T[::3]),
        ("[5:5]", CUBE[5:5]),
        ("[::-1]", CUBE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_large_local_file_sends_only_what_is_needed(store, data, tmp_path, name, chain, needed):
    done = store.command("slice", f"@{data}/{name}.npy", chain, "-v", "-o", tmp_path / "out.npy")
    assert moved(done)[0] == pytest.approx(needed.nbytes, rel=0.05)
    assert np.array_equal(np.load(tmp_path / "out.npy"), eval("CUBE" + chain))


def test_a_local_part_is_padded_by_the_server(store, data):
    chain = "[7, :9].pad(2, mode='reflect')[::2]"
    done = store.command("slice", f"@{data}/cube.npy", chain, "-o", "-", text=False)
    assert np.array_equal(np.load(io.BytesIO(done.stdout)), np.pad(CUBE[7, :9], 2, "reflect")[::2])
