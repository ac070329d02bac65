"""What the command prints, tabulates and draws for people."""

import json
import re

import netCDF4
import numpy as np
import pytest
from archive import days, write_days
from command import output_of
from PIL import Image

PIXEL = re.compile(r"\x1b\[38;2;(\d+);\d+;\d+m")


def fields_of(text):
    return dict(re.findall(r"^([A-Za-z]+) +(.*)$", text, re.MULTILINE))


@pytest.fixture(params=["stored", "local"])
def run(request, serve, tmp_path):
    """Runs a command on a variable of a classic netCDF file."""
    with netCDF4.Dataset(tmp_path / "f.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("y", 1), file.createDimension("x", 3)
        file.createVariable("gap", "f4", ("x",), fill_value=1e20)[:] = [270, 290, 1e20]
        packed = file.createVariable("packed", "i2", ("y", "x"))
        packed[:] = [[0, 10, 20]]
        packed.setncatts({"scale_factor": -0.5, "add_offset": 280.0, "units": "K"})
    served = serve()

    def run(command, name, *more):
        source = ["@f.nc", "--key", name] if request.param == "local" else [f"f/{name}"]
        return output_of(served.command(command, *source, *more, cwd=tmp_path))

    return run


def test_people_get_decoded_values_and_programs_stored_ones(run, tmp_path):
    assert run("slice", "packed") == "[[280. 275. 270.]]\n"
    assert run("slice", "packed", "--as-stored") == "[[ 0 10 20]]\n"
    assert run("slice", "packed", ".max('x')") == "[280.]\n"
    assert run("slice", "gap", ".nanmean()") == "280.0\n"
    for name in "t.csv", "t.png", "t.npy":
        run("slice", "packed", "-o", name)
    assert np.loadtxt(tmp_path / "t.csv", delimiter=",").tolist() == [280, 275, 270]
    assert np.asarray(Image.open(tmp_path / "t.png")).tolist() == [[255, 128, 0]]
    assert np.load(tmp_path / "t.npy").tolist() == [[0, 10, 20]]
    run("slice", "packed", ".decode()", "-o", "t.npy")
    assert np.load(tmp_path / "t.npy").tolist() == [[280, 275, 270]]


def test_a_local_file_is_not_decoded_sooner_than_its_steps_say(serve, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 2)
        packed = file.createVariable("t", "i2", ("x",))
        packed[:] = [1, 2]
        packed.add_offset = 100.0
    served = serve()

    def save(steps):
        return served.command("slice", "@f.nc", "--key", "t", steps, "-o", "t.npy", cwd=tmp_path)

    for steps in ".pad(1).decode()", ".astype('f4').decode()", ".max().decode()":
        done = save(steps)
        assert done.returncode != 0 and "decode must come before" in done.stderr
    output_of(save(".decode().pad(1)"))
    assert np.load(tmp_path / "t.npy").tolist() == [0, 101, 102, 0]
    output_of(save(".pad(1, 'edge').decode()"))
    assert np.load(tmp_path / "t.npy").tolist() == [101, 101, 102, 102]


def test_show_sums_up_decoded_values(run):
    fields = fields_of(run("show", "gap"))
    assert [fields[key] for key in ("min", "max", "mean", "NaN")] == ["270.0", "290.0", "280", "1"]
    assert fields_of(run("show", "gap", "--as-stored"))["mean"] == "3.33333e+19"
    shown = run("show", "packed", "--draw", "--colormap", "gray")
    assert fields_of(shown)["result"] == "float64 (1, 3)"
    assert list(dict.fromkeys(PIXEL.findall(shown))) == ["255", "128", "0"]
    assert fields_of(run("show", "packed", ".sum('y')"))["mean"] == "275"


def test_show_is_exact_for_more_than_it_fetches(serve, tmp_path):
    values = np.zeros((3000, 3000), "f4")
    values[1234, 567] = 9e6
    np.save(tmp_path / "t.npy", values)
    served = serve()
    fields = fields_of(output_of(served.command("show", "t")))
    assert (fields["summary"], fields["mean"]) == ("of all 9000000 elements", "1")
    assert served.metric("sent_bytes_total") < values.nbytes / 20
    assert "sample" in fields_of(output_of(served.command("show", "t", ".coarsen(2)")))["summary"]


def microscopy(dtype):
    y, x = np.ogrid[:48, :80]
    return (100 + 400 * (np.sin(y / 5) * np.cos(x / 7)) ** 2).astype(dtype)


def with_gaps():
    frame = microscopy("u4")
    frame[20:26], frame[:, 40:44] = 2**32 - 1, 2**32 - 1
    return frame


def with_hot_pixels():
    frame = microscopy("u2")
    frame[::13, ::29] = 60_000
    return frame


@pytest.mark.parametrize("make", [with_gaps, with_hot_pixels])
def test_gaps_and_hot_pixels_leave_the_rest_its_shades(serve, tmp_path, make):
    np.save(tmp_path / "t.npy", frame := make())
    served = serve()
    output_of(served.command("slice", "t", "--range", "auto", "-o", tmp_path / "t.png"))
    ordinary = frame <= 500
    picture = np.asarray(Image.open(tmp_path / "t.png"))
    assert np.abs(picture[ordinary] - (frame[ordinary] - 100) / 400 * 255).max() < 6
    assert (picture[~ordinary] == 255).all()
    drawn = output_of(served.command("show", "t", "--draw", "--colormap", "gray"))
    assert len(set(PIXEL.findall(drawn))) > 150


def test_a_few_counts_on_nothing_can_be_seen(serve, tmp_path):
    frame = np.zeros((400, 400), "i4")
    frame[5, :300], frame[9, 9] = np.arange(300) % 3 + 1, 10**6
    np.save(tmp_path / "t.npy", frame)
    output_of(serve().command("slice", "t", "-o", tmp_path / "t.png"))
    assert np.unique(Image.open(tmp_path / "t.png")).tolist() == [0, 85, 170, 255]


def test_a_dark_picture_of_16_bits_says_how_to_scale_it(serve, tmp_path):
    np.save(tmp_path / "t.npy", microscopy("u2"))
    done = serve().command("slice", "t", "-o", tmp_path / "t.png")
    assert done.returncode == 0 and "--range auto" in done.stderr
    assert np.array_equal(Image.open(tmp_path / "t.png"), microscopy("u2"))


def test_two_channels_are_magenta_and_green(serve, tmp_path):
    np.save(tmp_path / "floats.npy", np.array([[[0, 7000], [0.5, 5000]]]))
    np.save(tmp_path / "bytes.npy", np.array([[[1, 2], [3, 4]]], "u1"))
    served = serve()

    def picture(*arguments):
        output_of(served.command("slice", *arguments, "-o", tmp_path / "t.png"))
        return np.asarray(Image.open(tmp_path / "t.png")).tolist()

    assert picture("floats") == [[[0, 255, 0], [255, 0, 255]]]
    assert picture("bytes") == [[[1, 2, 1], [3, 4, 3]]]
    assert picture("bytes", "--as-stored") == [[[1, 2], [3, 4]]]


def test_the_load_tester_checks_summaries_of_a_join(serve, tmp_path):
    for i in range(3):
        write_days(
            tmp_path / f"d{i}.nc", days(2, 30 * i), times=[2 * i, 2 * i + 1], scale_factor=0.5
        )
    mix = [
        {"source": "d*/tas", "concat": "time", "index": ".nanmean('time')"},
        {"source": "d0/tas", "window": [2, 2], "view": ".decode().coarsen(2, 'max')", "batch": 3},
    ]
    (tmp_path / "mix.json").write_text(json.dumps(mix))
    done = serve().command("load", "--mix", tmp_path / "mix.json", "--duration", "1", "--json")
    report = json.loads(output_of(done))
    assert (report["result"], report["errors"], report["wrong"]) == ("passed", 0, 0)
    assert report["checked"] > 0
