"""/slice gives what NumPy computes and the command saves, and /browse what a listing has."""

import csv
import io
import subprocess
from random import Random

import numpy as np
import pytest
import web
import xarray as xr
from PIL import Image
from served import assert_same, assert_says, counting

NAME = "a b/<i>\"é%41+&#,'"


@pytest.fixture
def served(serve, tmp_path):
    np.save(tmp_path / "cube.npy", counting((40, 300, 200), "f4") / 7)
    return serve(*web.FLAGS, "--chunk-size=100KiB")


def test_views_as_npy(served):
    cube, chance = counting((40, 300, 200), "f4") / 7, Random(0)
    views = [
        "[...]",
        "[3, 4, 5]",
        "[:0]",
        "[[3, 1], ::-7].T",
        ".max(axis=1)",
        "[7].astype('int32')",
    ]
    views += [f"[{chance.randrange(40)}:, ::{chance.randint(-9, -1)}]" for _ in range(10)]
    for view in views:
        assert_same(served.web.get("/slice/cube", view=view).array, eval(f"cube{view}"))
    assert_same(served.web.get("/slice/cube").array, cube)
    assert_same(served.web.get("/slice/cube", view="1:3, 5").array, cube[1:3, 5])
    served.assert_at_rest()


@pytest.mark.parametrize("form", ["npy", "csv", "png"])
def test_curl_gets_the_commands_file(served, tmp_path, form):
    view, path = "[:9].reshape(-1, 600)", tmp_path / f".saved.{form}"
    served.command("slice", "cube", view, "-o", path, check=True)
    line = [
        "curl",
        "--noproxy",
        "*",
        "-fsSG",
        f"{served.web.url}/slice/cube",
        "-d",
        f"format={form}",
    ]
    for protocol in "--http1.1", "--http1.0":
        got = subprocess.check_output([*line, protocol, "--data-urlencode", f"view={view}"])
        assert got == path.read_bytes()


def test_json(served, tmp_path):
    cases = [
        (np.array([[np.nan, np.inf], [-np.inf, 0.1]]), [[None, "Infinity"], ["-Infinity", 0.1]]),
        (np.array([2**64 - 1], "u8"), [2**64 - 1]),
        (np.array([[[True]], [[False]]]), [[[True]], [[False]]]),
        (np.array(1 - 2j), [1, -2]),
        (np.array(["2024-02-29", "NaT"], "M8[D]"), ["2024-02-29", None]),
        (np.array(['"é\n', "nan", ""]), ['"é\n', "nan", ""]),
        (np.zeros((5, 0)), []),
    ]
    for number, (array, data) in enumerate(cases):
        np.save(tmp_path / f"{number}.npy", array)
        answer = served.web.get(f"/slice/{number}", format="json").json
        assert (np.dtype(answer["dtype"]), tuple(answer["shape"])) == (array.dtype, array.shape)
        assert answer["data"] == data
    many = served.web.get("/slice/cube", view=":5", format="json").json["data"]
    assert_same(np.array(many, "f4"), counting((5, 300, 200), "f4") / 7)


def test_people_get_decoded_values(served, tmp_path):
    field = xr.Dataset({"t": (("y", "x"), [[1.0, np.nan], [2.0, 3.0]])})
    packing = {"dtype": "i2", "scale_factor": -0.5, "_FillValue": 99}
    field.to_netcdf(tmp_path / "f.nc", encoding={"t": packing})
    get, stored = served.web.get, [[-2, 99], [-4, -6]]
    assert get("/slice/f/t", format="csv").body == b"1.0,nan\n2.0,3.0\n"
    assert get("/slice/f/t", format="CSV", as_stored="").body == b"-2,99\n-4,-6\n"
    assert (
        get("/slice/f/t").array.tolist() == get("/slice/f/t", format="json").json["data"] == stored
    )
    picture = Image.open(io.BytesIO(get("/slice/f/t", format="png", range="0,3").body))
    assert np.array(picture).tolist() == [[85, 0], [170, 255]]


def test_a_glob_is_joined(served, tmp_path):
    for day in 9, 10:
        np.save(tmp_path / f"d{day}.npy", [day, -day])
    assert served.web.get("/slice/d*", concat="new", view=":, 1").array.tolist() == [-9, -10]


def test_names_and_texts_stay_text(served, tmp_path):
    (tmp_path / "a b").mkdir()
    np.save(tmp_path / f"{NAME}.npy", ["=1+A1", 'x,"y"\n'])
    reply = served.web.get(f"/slice/{NAME}", format="csv")
    assert list(csv.reader(io.StringIO(reply.body.decode()))) == [["'=1+A1"], ['x,"y"\n']]
    assert reply.headers.get_filename() == NAME.partition("/")[2] + ".csv"
    assert not set(reply.headers["Content-Disposition"]) & set('<"é,')
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    missing = served.web.get("/slice/x\r\nSet-Cookie: y")
    assert missing.status in (400, 404) and "Set-Cookie" not in missing.headers


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("none", {}, ["404 NOT_FOUND", "'none'"]),
        ("../cube", {}, ["400 INVALID_NAME"]),
        ("cube", {"view": "40"}, ["400 INDEX_OUT_OF_RANGE", "40"]),
        ("cube", {"view": "[1"}, ["400 INDEX_SYNTAX"]),
        ("cube", {"format": "csv"}, ["400 INVALID_SHAPE", "two axes"]),
        ("cube", {"format": "xls"}, ["400 MALFORMED_MESSAGE", "npy, csv"]),
        ("cube", {"index": "0"}, ["400 MALFORMED_MESSAGE", "'index'", "view"]),
        ("cube", {"format": "png", "range": "1"}, ["400 MALFORMED_MESSAGE", "two different"]),
        ("cube", {"colormap": "magma"}, ["400 MALFORMED_MESSAGE", "format=png"]),
        ("cube", {"version": "old"}, ["409 VERSION_MISMATCH"]),
    ],
)
def test_errors(served, name, parameters, words):
    assert_says(served.web.get(f"/slice/{name}", **parameters).refusal, *words)


def test_an_error_names_the_index_at_fault(served):
    error = served.web.get("/slice/cube", view=":, [0, 1, -999]").json
    assert (error["index"], error["axis"], error["entry"]) == (-999, 1, 2)
    assert served.web.get("/slice/none").json.keys() == {"code", "reason", "message"}


def test_browsing(served, tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(450):
        np.save(tmp_path / f"many/{number:03}.npy", number)
    xr.Dataset({"t": ("x", [1.0], {"top": np.inf})}, attrs={"a": "b"}).to_netcdf(tmp_path / "f.nc")
    get = served.web.get
    assert get("/browse/").json["folders"] == ["f/", "many/"]
    assert get("/browse/f/").json["attrs"] == {"a": "b"}
    tensor = get("/browse/f/t").json
    assert (tensor["shape"], tensor["dims"], tensor["attrs"]["top"]) == ([1], ["x"], "Infinity")
    pages = [get("/browse/many/").json]
    while pages[-1]["next_page"]:
        pages.append(get("/browse/many/", page=pages[-1]["next_page"]).json)
    assert [each["name"] for page in pages for each in page["tensors"]] == served.names("many/")
