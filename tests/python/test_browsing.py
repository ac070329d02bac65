"""Patterns, `in` and folders, over real files."""

import glob

import h5py
import numpy as np
import programs
import pytest
import safetensors.numpy
import zarr
from harness import about_the_client_alone

import tensorslice

pytestmark = about_the_client_alone

NAMES = ["a/1/b", "a/1/b/c", "a/1/bb", "a/2/3/b", "a/x/c", "a/y", "r1/t", "r[1]/t", "s*/t", "s?"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browsing")
    for name in NAMES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", np.arange(2))
    (folder / "t").mkdir()
    np.save(folder / "t/objects.npy", np.array([{}]))
    for damaged in "t/cut.npy", "t/torn.safetensors":
        (folder / damaged).write_bytes(b"not an array")
    (folder / "t/c.gif").touch()
    (folder / "t/outside.npy").symlink_to(__file__)
    safetensors.numpy.save_file({"w": np.ones(1), "v": np.ones(1)}, folder / "t/m.safetensors")
    (folder / "t/m").mkdir()
    np.save(folder / "t/m/w.npy", np.ones(1))
    with h5py.File(folder / "t/h.h5", "w") as file:
        file["s"], file["n"] = file.ref, 1
        file.create_group("about").attrs["run"] = 3
    with h5py.File(folder / "bare.h5", "w") as file:
        file.attrs["run"] = 3
    for version in 2, 3:
        options = {"zarr_format": version, "attributes": {"run": 3}}
        zarr.create_group(folder / f"z{version}.zarr", **options).create_group(
            "about", attributes={"run": 3}
        )
    with programs.Server("--data", folder) as running:
        yield running


@pytest.fixture
def browser(store):
    with tensorslice.connect(store.address, timeout=60) as client:
        yield client


def names_in(client, pattern, **options):
    return [entry.name for entry in client.list(pattern, on_problem=lambda *_: None, **options)]


def test_a_pattern_finds_what_ls_does(connect, store):
    client = connect(store.address)
    assert names_in(client, "a/*/b") == ["a/1/b", "a/1/b/c", "a/2/3/b"]
    for pattern in (
        *("a/*/b", "a/1/b", "*", "*/t", "a/?", "a/?/", "*b", "./a/*/c", ".", "./", "x*", "A*"),
        *("r[1]", "r[1]/", "r[[]1]", "r[", "s*/", "s?", "s[*]", "a/[!1]/*", "a/[^1x]", "a/[1-2]"),
        *("a/[[:digit:]]/b", "a/[]x]", "a/[![:alpha:]]", "a/\\*"),
    ):
        listed = store.command("ls", "--names", pattern).stdout.split()
        # Bare names include those whose files are faulty.
        expected = [name for name in listed if name in NAMES]
        assert [name for name in names_in(client, pattern) if name in NAMES] == expected, pattern


def test_a_name_with_a_wildcard_stays_reachable(browser):
    assert names_in(browser, glob.escape("r[1]/")) == ["r[1]/t"]
    assert list(browser["r[1]/"]) == list(browser["s*/"]) == ["t"]
    assert "a/*/" not in browser and not browser.folder("a/?")


def test_a_shallow_glob_gives_the_folders_that_match(browser):
    assert names_in(browser, "a/*", recursive=False) == ["a/1/", "a/2/", "a/x/", "a/y"]
    assert names_in(browser, "a/*/b", recursive=False) == ["a/1/b", "a/1/b/", "a/2/3/b"]
    assert names_in(browser, "a/[12]/", recursive=False) == ["a/1/b", "a/1/b/", "a/1/bb", "a/2/3/"]


def test_a_glob_reports_the_problems_that_may_hide_a_match(connect, store):
    client = connect(store.address)
    assert list(client.skipped("t/c*")) == ["t/c.gif", "t/cut"]
    assert list(client.skipped("t/t*/weight")) == list(client.skipped("t/t?rn/w")) == ["t/torn/"]
    assert client.skipped("t/?/weight") == {}


def test_in_is_false_for_all_that_is_not_served(browser):
    folder = browser["t/"]
    unserved = ["objects", "cut", "torn/", "torn/w", "c", "c.gif", "outside", "m/w", "h/s", "h/n/x"]
    invalid = ["cut/x", "m/x/", "h/x/", "../a/y", "/", "\0", "\udcc3", "x" * 300, "x" * 2000]
    for key in unserved + invalid:
        assert "t/" + key not in browser and key not in folder, key
        with pytest.raises(tensorslice.Error):
            folder[key]
    assert not any(key in browser or key in folder for key in (None, 5, b"a/y"))
    assert all("t/" + key in browser and key in folder for key in ("m/v", "m/", "h/n"))


def test_in_raises_if_the_server_cannot_say(start_server, tmp_path):
    (tmp_path / "tokens").write_text("a-long-enough-secret-token read-only\n")
    server = start_server("--token-file", tmp_path / "tokens")
    with tensorslice.connect(server.address, retry_window=0) as client:
        for error in tensorslice.PermissionDeniedError, tensorslice.UnavailableError:
            for mapping in client, client.folder("a"):
                with pytest.raises(error):
                    assert "x" not in mapping
            server.stop()


@pytest.mark.parametrize("name", ["t/h/about", "bare", "z2", "z2/about", "z3", "z3/about"])
def test_a_group_with_only_attributes_opens(browser, name):
    for group in browser[name + "/"], browser.folder(name), browser.folder()[name]:
        assert group.attrs == {"run": 3}
        assert list(group) == (["about/"] if name in ("z2", "z3") else [])
    assert name + "/" in browser and name + "/other/" not in browser
