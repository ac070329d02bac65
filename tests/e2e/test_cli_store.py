"""The commands on stored tensors and on the server itself."""

import json

import h5py
import numpy as np
import pytest
import safetensors.numpy
from command import assert_fails, output_of

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/scans").mkdir(parents=True)
    return tmp_path / "data"


@pytest.fixture
def run(start_server, data, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X.astype(">f4")))
    server = start_server("--data", data, "--writable")
    return lambda *arguments: server.command(*arguments, cwd=tmp_path)


def as_json(done):
    return json.loads(output_of(done))


def test_the_life_of_an_upload(run):
    stored = as_json(run("put", "a/b", "x.npy", "--json"))
    version = stored["version"]
    assert stored == {
        "name": "a/b",
        "dtype": "float32",
        "shape": [3, 4],
        "bytes": 48,
        "version": version,
    }
    assert as_json(run("info", "a/b", "--json")) == stored
    assert output_of(run("info", "a/b")).splitlines() == [
        "name     a/b",
        "dtype    float32",
        "shape    (3, 4)",
        "size     48 bytes",
        f"version  {version}",
    ]
    done = run("slice", "a/b", "-1", "--verbose", "--if-version", version)
    assert done.stdout == f"{X[-1]}\n"
    assert done.stderr == f"sent 0 bytes, received 16 bytes, version {version}\n"
    assert as_json(run("rm", "a/b", "--json")) == {"removed": "a/b"}
    assert_fails(run("info", "a/b"), "a/b")


def test_nothing_is_replaced_or_removed_unless_asked(run):
    first = as_json(run("put", "a", "x.npy", "--json"))["version"]
    assert_fails(run("put", "a", "x.npy"), "exists")
    second = as_json(run("put", "a", "x.npy", "--replace", "--json"))["version"]
    for line in (("put", "a", "x.npy"), ("rm", "a"), ("slice", "a", "0")):
        assert_fails(run(*line, "--if-version", first), first, second)
    third = as_json(run("put", "a", "x.npy", "--if-version", second, "--json"))["version"]
    assert output_of(run("rm", "a", "--if-version", third)) == ""
    assert output_of(run("ls")) == ""


@pytest.mark.parametrize("name", ["ls", "-1", "[[aa]]", ' café "x"'])
def test_a_name_is_taken_as_typed(run, name):
    output_of(run("put", name, "x.npy"))
    assert [tensor["name"] for tensor in as_json(run("ls", name, "--json"))["tensors"]] == [name]


def test_a_listing_shows_problems_apart(run, data):
    np.save(data / "scans/a.npy", X)
    np.save(data / "scans/b c.npy", np.zeros(2048, np.int8))
    np.save(data / "other.npy", X)
    (data / "scans/broken.npy").write_bytes(b"")
    done = run("ls", "scans/")
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "float32  (3, 4)     48 bytes  scans/a",
        "int8     (2048,)     2.0 KiB  scans/b c",
    ]
    assert "'scans/broken' cannot be served" in done.stderr and "empty" in done.stderr
    listing = as_json(run("ls", "--json"))
    assert [tensor["name"] for tensor in listing["tensors"]] == ["other", "scans/a", "scans/b c"]
    assert [(p["name"], p["reason"]) for p in listing["problems"]] == [
        ("scans/broken", "DAMAGED_FILE")
    ]


def test_no_file_vanishes(run, data):
    np.save(data / "scans/a.npy", X)
    (data / "g.zarr/t").mkdir(parents=True)
    for name in "scans/c.gif", "README", "cut.npy", "g.zarr/t/0.0", ".hidden":
        (data / name).touch()
    done = run("ls")
    assert (done.returncode, done.stdout.split()[-1]) == (0, "scans/a")
    assert done.stderr.endswith("skipped 4 that cannot be served; see 'ls --skipped'\n")
    assert as_json(run("ls", "--json"))["skipped"] == 4
    reasons = dict(line.split(": ", 1) for line in output_of(run("ls", "--skipped")).splitlines())
    assert list(reasons) == ["README", "cut", "g.zarr/", "scans/c.gif"]
    assert "another format" in reasons["scans/c.gif"] and "zarr.json" in reasons["g.zarr/"]
    for asked in "scans/c", "scans/c.gif", "scans/c/weight":
        assert_fails(run("info", asked), reasons["scans/c.gif"])
    for asked, file in ("g/t", "g.zarr/"), ("README", "README"), ("cut", "cut"):
        assert_fails(run("slice", asked, "0"), reasons[file])
    [problem] = as_json(run("ls", "scans/", "--skipped", "--json"))["problems"]
    assert (problem["name"], problem["reason"]) == ("scans/c.gif", "UNSUPPORTED_FORMAT")


def test_a_listing_has_every_page(run, data):
    keys = [f"{i:04}" for i in range(2500)]
    safetensors.numpy.save_file(dict.fromkeys(keys, X), data / "m.safetensors")
    names = [line.split()[-1] for line in output_of(run("ls")).splitlines()]
    assert names == [f"m/{key}" for key in keys]


def test_health_and_server_info(start_server):
    server = start_server("--threads", 3)
    assert output_of(server.command("health")) == "serving\n"
    info = as_json(server.command("server-info", "--json"))
    assert (info["threads"], info["limits"]["max_rank"]) == (3, 32)
    assert f"device   {info['device']}\n" in output_of(server.command("server-info"))
    server.kill()
    assert_fails(server.command("health"), server.address)


def test_info_shows_the_attributes_of_a_group_or_a_file(start_server, tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.attrs["title"] = "run"
        file.create_group("only").attrs["rate"] = 2.5
    (tmp_path / "z.zarr").mkdir()
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"tags": ["a"]}}
    (tmp_path / "z.zarr/zarr.json").write_text(json.dumps(group))
    safetensors.numpy.save_file({"w": np.ones(2)}, tmp_path / "m.safetensors", {"step": "3"})
    server = start_server("--data", tmp_path)
    groups = {
        "f": {"title": "run"},
        "f/only": {"rate": 2.5},
        "z": {"tags": ["a"]},
        "m": {"step": "3"},
    }
    for name, attrs in groups.items():
        for typed in (name, name + "/"):
            shown = json.loads(output_of(server.command("info", typed, "--json")))
            assert shown == {"name": name + "/", "attrs": attrs}
    assert output_of(server.command("info", "f/only")) == "name     f/only/\nattrs    rate = 2.5\n"
    assert_fails(server.command("info", "f/absent"), "f/absent")
