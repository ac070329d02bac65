"""HDF5's links to other files."""

import h5py
import numpy as np
import pytest
from served import assert_says

import tensorslice

External = h5py.ExternalLink


def write(path, **members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, member in members.items():
            file[name.replace("_", "/")] = member


def test_links_lead_through_several_files(tmp_path, serve):
    write(tmp_path / "raw/deep/c.dat", g_d=[1, 2, 3], g_s="text")
    write(
        tmp_path / "raw/b.h5", next=External("deep/c.dat", "g"), root=External("./deep/c.dat", "/")
    )
    write(
        tmp_path / "top/a.nxs",
        group=External("../raw/b.h5", "/next"),
        one=External("../raw/b.h5", "root/g/d"),
        in_soft=h5py.SoftLink("/group/d"),
        whole=External(str(tmp_path / "raw/deep/c.dat"), "/g/d"),
    )
    with h5py.File(tmp_path / "raw/deep/c.dat", "a") as file:
        file["g"].attrs["title"] = "far"
    served, keys = serve(), ["group/d", "group/s", "in/soft", "one", "whole"]
    assert served.names("top") == [f"top/a/{key}" for key in keys]
    with h5py.File(tmp_path / "top/a.nxs") as file:
        for key in {*keys} - {"group/s"}:
            assert served[f"top/a/{key}"][:].tolist() == file[key][:].tolist()
    assert served["top/a/group/s"][()] == "text"
    assert served.client.folder("top/a/group").attrs == {"title": "far"}
    assert list(served.client.folder("top/a")) == ["group/", "in/", "one", "whole"]
    assert_says(served.refusal("top/a/group/none"), "NOT_FOUND")


def test_a_listing_cuts_circles_and_pages_through_links(tmp_path, serve):
    write(tmp_path / "a.h5", x=[1], b=External("b.h5", "/"), own=External("a.h5", "."))
    write(tmp_path / "b.h5", a=External("a.h5", "/"), **{f"y{i:04}": [i] for i in range(1100)})
    write(tmp_path / "loop.h5", p=External("loop.h5", "q"), q=External("loop.h5", "p"))
    served = serve()
    assert served.names("a/") == [*(f"a/b/y{i:04}" for i in range(1100)), "a/x"]
    assert served["a/b/a/b/y0007"][0] == 7
    assert_says(served.refusal("loop/p"), "DAMAGED_FILE", "circle")


def test_a_link_that_leaves_or_leads_nowhere_says_so(tmp_path, serve):
    write(tmp_path / "secret.h5", d=[1])
    write(tmp_path / "data/b.h5", d=[2])
    (tmp_path / "data/alias.h5").symlink_to(tmp_path / "secret.h5")
    (tmp_path / "data/note.txt").write_text("no arrays")
    causes = {
        "up": ("../secret.h5", "d", "LINK_OUTSIDE_STORE", "leaves the data directory"),
        "absolute": (str(tmp_path / "secret.h5"), "d", "LINK_OUTSIDE_STORE", "leaves"),
        "aliased": ("alias.h5", "d", "LINK_OUTSIDE_STORE", "leaves"),
        "file": ("gone.h5", "d", "DAMAGED_FILE", "leads nowhere", "'gone.h5' is missing"),
        "key": ("b.h5", "gone", "DAMAGED_FILE", "leads nowhere", "no such key"),
        "other": ("note.txt", "d", "UNSUPPORTED_FORMAT", "'note.txt'"),
    }
    write(tmp_path / "data/a.h5", fine=[3], **{k: External(*v[:2]) for k, v in causes.items()})
    served = serve(folder=tmp_path / "data")
    reasons = served.reasons()
    for key, (_, _, *words) in causes.items():
        assert_says(served.refusal(f"a/{key}"), f"'{key}' of 'a.h5'", *words)
        assert_says(reasons[f"a/{key}"], *words)
    assert served.names("a/") == ["a/fine"]


def test_two_dots_lead_where_the_system_has_them(tmp_path, serve):
    write(tmp_path / "x/y/a.h5", d=External("../b.h5", "d"))
    write(tmp_path / "x/b.h5", d=[1])
    write(tmp_path / "b.h5", d=[2])
    (tmp_path / "short").symlink_to("x/y")
    assert serve()["short/a/d"][0] == 1


def test_a_handle_sees_either_file_change(tmp_path, serve):
    write(tmp_path / "b.h5", one=np.arange(3), two=-np.arange(3))
    write(tmp_path / "a.h5", d=External("b.h5", "one"))
    served = serve()
    for change in {"a": {"d": External("b.h5", "two")}}, {"b": {"two": np.arange(3) + 5}}:
        (handle := served["a/d"])[:]
        [(stem, members)] = change.items()
        write(tmp_path / "new", **members)
        (tmp_path / "new").replace(tmp_path / f"{stem}.h5")
        with pytest.raises(tensorslice.VersionError):
            handle[:]
    assert served["a/d"][:].tolist() == [5, 6, 7]
