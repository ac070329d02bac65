"""Joins beside numpy.concatenate, and the rules for their members and names."""

import asyncio
import json
import pickle
import random
import shutil

import h5py
import numpy as np
import programs
import pytest
import safetensors.numpy
import zarr
from archive import LAT, days, write_days
from chains import random_chain
from served import assert_same, assert_says, counting

import tensorslice


def write_member(chance, stem, array):
    """Writes the tensor STEM/v."""
    chunks = tuple(chance.randint(1, max(length, 1)) for length in array.shape)
    stored = array.astype(array.dtype.newbyteorder(chance.choice("<>")))
    kind = chance.choice(["npz", "deflated", "zarr", "chunked", "contiguous"])
    if kind in ("npz", "deflated"):
        save = np.savez if kind == "npz" else np.savez_compressed
        save(f"{stem}.npz", v=np.array(stored, order=chance.choice("CF")))
    elif kind == "zarr":
        zarr.create_group(f"{stem}.zarr", zarr_format=2).create_array(
            "v", data=stored, chunks=chunks
        )
    else:
        with h5py.File(f"{stem}.h5", "w") as file:
            options = (
                {"chunks": chunks, "compression": 1}
                if kind == "chunked" and array.size and array.ndim
                else {}
            )
            file.create_dataset("v", data=stored, **options)


def refusal(client, *arguments, **options):
    with pytest.raises(tensorslice.Error) as caught:
        client.concat(*arguments, **options)
    return f"{caught.value.reason} {caught.value}"


def save_rows(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        np.save(folder / f"d{number}.npy", [number])


@pytest.mark.parametrize("seed", range(4))
def test_random_views_of_random_joins(tmp_path, serve, seed):
    chance, cases = random.Random(seed), []
    for case in range(15):
        (folder := tmp_path / str(case)).mkdir()
        is_new = chance.random() < 0.3
        shape = [chance.randint(1, 7) for _ in range(chance.randint(not is_new, 4))]
        axis = chance.randrange(-len(shape) - is_new, len(shape) + is_new)
        dtype, members = chance.choice(["u1", "i2", "f4", "i8", "c16"]), []
        for number in range(chance.randint(1, 12)):
            if not is_new:
                shape[axis] = chance.choice([0, 1, 1, 2, 5, 9])
            members.append(np.asarray(np.random.default_rng(number).integers(0, 200, shape), dtype))
            write_member(chance, folder / f"m{number}", members[-1])
        cases.append((axis, is_new, (np.stack if is_new else np.concatenate)(members, axis)))
    served = serve("--chunk-size=4KiB", *["--read-mode=pread", "--cache-size=0"][: seed % 3])
    for case, (axis, is_new, expected) in enumerate(cases):
        joined = chance.choice([served.client, served.local]).concat(
            f"{case}/*/v", axis, new_axis=is_new
        )
        assert_same(joined[...], expected)
        chains = [random_chain(chance, joined, expected) for _ in range(25)]
        for view, _, result in chains:
            assert_same(view.read(), result)
        for actual, (_, _, result) in zip(
            served.client.run(c[0] for c in chains), chains, strict=True
        ):
            assert_same(actual, result)
    served.assert_at_rest()


def test_globs(tmp_path, serve):
    save_rows(tmp_path / "a", [10, 9, 100, 1])
    save_rows(tmp_path / "a/old", [7])
    np.save(tmp_path / "a/.hidden.npy", [-1])
    (tmp_path / "a/README.txt").write_text("days")
    (tmp_path / "a/d1.npy.md5").write_text("0" * 32)
    (tmp_path / "links").mkdir()
    for number in 9, 10:
        (tmp_path / f"links/d{number}.npy").symlink_to(f"../a/d{number}.npy")
    safetensors.numpy.save_file(
        {f"layer.{n}.w": np.array([n]) for n in (2, 11)}, tmp_path / "m.safetensors"
    )
    with h5py.File(tmp_path / "scan.001", "w") as file:
        file["z2"], file["z10"], file["y"] = [2], [10], [0]
    client = serve(f"--mount=more={tmp_path}/a/old").client
    expected = {
        "a/*": [1, 9, 10, 100],
        "./a/d*.npy": [1, 9, 10, 100],
        "a/d?": [1, 9],
        "a/d1[0-9]*": [10, 100],
        "a/d9": [9],
        "a/**/d*": [1, 9, 10, 100, 7],
        "*/d[79]": [9, 9, 7],
        "links/*": [9, 10],
        "m/layer.*.w": [2, 11],
        "scan*/z*": [2, 10],
    }
    assert {glob: client.concat(glob)[:].tolist() for glob in expected} == expected
    assert_says(refusal(client, "a/e*"), "NOT_FOUND", "no tensor matches 'a/e*'")
    assert_says(refusal(client, "b/*/v"), "NOT_FOUND", "no tensor matches")


def test_lists_keep_their_order_and_may_hold_joins(tmp_path, serve):
    save_rows(tmp_path, range(4))
    client = serve().client
    listed = client.concat(["d3", client["d0"], tensorslice.Stored("d3")])
    assert listed[:].tolist() == [3, 0, 3]
    nested = client.concat([listed, client.concat("d[0-2]")], 1, new_axis=True)
    assert_same(nested[...], [[3, 0], [0, 1], [3, 2]])
    assert_same(pickle.loads(pickle.dumps(nested)).to_dask(2).compute(), nested[...])
    other = client.concat(["d1", "d2", "d1"])
    assert [each.tolist() for each in client.run([listed.T, other.T])] == [[3, 0, 3], [1, 2, 1]]
    assert_says(refusal(client, ["d0", "d9"]), "NOT_FOUND", "'d9'")
    with pytest.raises(TypeError, match="no View"):
        client.concat([client["d0"].T])
    with pytest.raises(tensorslice.InvalidArgumentError, match="needs a member"):
        client.concat([])
    for _ in range(6):
        nested = client.concat([nested])
    assert_says(refusal(client, [nested]), "LIMIT_EXCEEDED", "8 deep")


def test_texts_are_padded_to_the_longest(tmp_path, serve):
    parts = [
        np.array([["a", "b"]]),
        np.array([["Baía", ""], ["xy", "z"]]),
        np.array([["abc", "d"]]),
    ]
    np.save(tmp_path / "t0.npy", parts[0])
    np.save(tmp_path / "t1.npy", np.asfortranarray(parts[1].astype(">U4")))
    zarr.create_array(tmp_path / "t2", shape=(1, 2), dtype=str)[:] = parts[2]
    joined, expected = serve().client.concat("t*"), np.concatenate(parts)
    for index in np.s_[...], np.s_[::-1, 0], np.s_[[3, 1, 0], ::-1]:
        assert_same(joined[index], expected[index])


def test_members_that_differ_are_refused(tmp_path, serve):
    differences = {
        "type": ({"values": days(1, dtype="i4")}, "types are int16 and int32"),
        "shape": ({"values": days(1)[:, :2], "lat": LAT[:2]}, "shapes are (1, 3, 4) and (1, 2, 4)"),
        "flipped": ({"lat": LAT[::-1]}, "coordinate 'lat' is 10.0 and 30.0 at position 0"),
    }
    for name, (options, _) in differences.items():
        write_days(tmp_path / name / "a.nc", days(1))
        write_days(tmp_path / name / "b.nc", **{"values": days(1)} | options)
    write_days(tmp_path / "same/a.nc", days(1))
    write_days(tmp_path / "same/b.nc", days(1), lat=LAT.astype("f4"), format="NETCDF3_CLASSIC")
    client = serve("--writable").client
    for name, (_, text) in differences.items():
        both = f"'{name}/a/tas' and '{name}/b/tas'"
        assert_says(refusal(client, f"{name}/*/tas", "time"), "MEMBERS_DIFFER", both, text)
    assert client.concat("same/*/tas", "time").shape == (2, 3, 4)
    assert_says(refusal(client, "same/*/tas", "day"), "no dimension 'day'", "(time, lat, lon)")
    assert_says(refusal(client, "same/*/tas", 3), "axis 3 is out of range")
    client.upload("k", np.eye(2), dims=["y", "x"], attrs={"units": "K"})
    client.upload("c", np.eye(2), attrs={"units": "degC"})
    client.upload("t", np.eye(2), dims=["x", "y"], attrs={"units": "K"})
    assert_says(refusal(client, ["k", "c"]), "units are 'K' and 'degC'")
    assert_says(refusal(client, ["k", "t"]), "dimensions are (y, x) and (x, y)")


def test_a_damaged_or_lost_member_is_never_a_gap(tmp_path, serve):
    harms = {
        "cut": lambda path: path.write_bytes(path.read_bytes()[:3000]),
        "empty": lambda path: path.write_bytes(b""),
        "page": lambda path: path.write_text("<html>Not Found</html>"),
        "dangling": lambda path: (path.unlink(), path.symlink_to("nowhere")),
    }
    for name, harm in harms.items():
        for day in range(3):
            write_days(tmp_path / name / f"d{day}.nc", days(1))
        harm(tmp_path / name / "d1.nc")
    client = serve().client
    for name in harms:
        assert_says(refusal(client, f"{name}/*/tas"), f"{name}/d1")
        with pytest.raises(tensorslice.Error, match=f"{name}/d1"):
            client.concat(f"{name}/*", "time")["tas"]


def test_what_is_numbered_like_the_members_must_be_one(tmp_path, serve):
    harms = {
        "zipped": lambda folder: (folder / "d1.npy.gz").write_bytes(b"\x1f\x8b"),
        "keys": lambda folder: np.savez(folder / "d1.npz", x=[1]),
        "bare": lambda folder: (folder / "d1.zarr").mkdir(),
    }
    for name, harm in harms.items():
        save_rows(tmp_path / name, [0, 2])
        harm(tmp_path / name)
    for day in range(3):
        write_days(tmp_path / f"sniffed/d{day}.cdf", days(1))
        write_days(tmp_path / f"years/202{day}/d.nc", days(1))
        zarr.create_group(tmp_path / f"stores/{'abc'[day]}.zarr").create_array("tas", data=days(1))
    (tmp_path / "sniffed/d1.cdf").write_bytes(b"")
    (tmp_path / "years/2021").rename(tmp_path / "moved")
    (tmp_path / "years/2021").symlink_to("unmounted")
    (tmp_path / "stores/b.zarr/tas/zarr.json").unlink()
    client = serve().client
    causes = {f"{name}/*": f"{name}/d1" for name in harms}
    causes |= {"sniffed/*/tas": "d1.cdf", "stores/*/tas": "b.zarr/tas"}
    causes |= dict.fromkeys(["years/*/*/tas", "years/*/d/tas", "years/**/*.nc"], "2021")
    for glob, cause in causes.items():
        assert_says(refusal(client, glob, "time" if glob.endswith("nc") else 0), cause)


def test_globs_of_files_in_folders(tmp_path, serve):
    for day in range(3):
        write_days(path := tmp_path / f"years/202{day}/tas_{day}.nc", days(1, day))
        zarr.create_group(tmp_path / f"stores/d{day}.zarr").create_array("v", data=np.array([day]))
    shutil.copy(path, f"{path}.bak")
    client = serve().client
    for joined in client.concat("years/**/tas"), client.concat("years/**", "time")["tas"]:
        assert joined[:, 0, 0].tolist() == [0, 1, 2]
    assert [t[:].tolist() for t in client.concat("stores/*.zarr").values()] == [[0, 1, 2]]
    assert client.concat(["stores/d2/", "stores/d0/"])["v"][:].tolist() == [2, 0]
    np.savez(tmp_path / "years/2021/pr_1.npz", pr=[0])
    assert len(client.concat("years/*/*/tas")) == 3
    assert_says(refusal(client, "years/*/tas_*", "Time"), "no variable", "dimension 'Time'")
    assert_says(serve("--join=e=years/*/tas_*:Time").refusal("e/tas"), "dimension 'Time'")
    zarr.create_group(tmp_path / "stores/d3.zarr")
    with pytest.raises(tensorslice.NotFoundError, match="d3/v"):
        client.concat("stores/*")["v"]


def test_a_join_is_never_its_own_member(tmp_path, serve):
    for name in "all", "all_0", "all_1":
        write_days(tmp_path / f"{name}.nc", days(1))
    served = serve("--join=all=all*:time", "--join=each=*/tas:time")
    assert len(served["all/tas"]) == len(served["each"]) == 2


def test_members_agree_even_where_the_first_says_nothing(tmp_path, serve):
    np.savez(tmp_path / "a.npz", tas=days(1))
    write_days(tmp_path / "b.nc", days(1))
    write_days(tmp_path / "c.nc", days(1), lat=LAT[::-1])
    client = serve().client
    assert len(client.concat(["a/tas", "b/tas"])) == len(client.concat(["b/tas", "a/tas"])) == 2
    assert_says(refusal(client, "*/tas"), "'b/tas'", "'c/tas'", "coordinate 'lat'")


@pytest.mark.parametrize("change", ["rewrite", "replace", "remove", "move its folder"])
def test_a_member_that_is_kept_open_shows_a_change_at_once(tmp_path, serve, change):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        save_rows(tmp_path / folder, range(10))
    joined, path = serve().local.concat("*/d*"), tmp_path / "b/d7.npy"
    for _ in range(3):
        assert joined[...].tolist() == [*range(10)] * 2
    if change == "rewrite":
        np.save(path, [-1])
    elif change == "replace":
        np.save(tmp_path / "new.npy", [-1])
        (tmp_path / "new.npy").replace(path)
    elif change == "remove":
        path.unlink()
    else:
        path.parent.rename(tmp_path / "c")
    with pytest.raises(tensorslice.Error, match="the member 'b/d"):
        joined[...]
    assert joined[:10].tolist() == [*range(10)]


@pytest.mark.parametrize("count", [3, 200])
def test_a_member_that_changes_fails_only_the_reads_that_touch_it(tmp_path, serve, count):
    save_rows(tmp_path, range(count))
    served = serve()
    joined = served.client.concat("d*")
    np.save(tmp_path / "d1.npy", [-1])
    (tmp_path / "d2.npy").unlink()
    (tmp_path / "d0.npy").chmod(0o400)
    assert joined[0] == 0
    for position in 1, 2:
        with pytest.raises(tensorslice.Error, match=f"the member 'd{position}'"):
            joined[position]
    assert served.client.concat("d*")[:2].tolist() == [0, -1]
    with pytest.raises(tensorslice.VersionError, match="has changed, is damaged or is gone"):
        serve().client.read(joined)


@pytest.mark.parametrize("added", [[40, 50], [1, 2], [1, 50], [15], [1, 15, 25, 26, 50]])
def test_a_handle_keeps_its_members_on_any_replica(tmp_path, serve, added):
    save_rows(tmp_path / "a", [10, 20, 30])
    served = serve("--join=all=a/*:0")
    handles = served.client.concat("a/*"), served["all"]
    save_rows(tmp_path / "a", added)
    now = sorted([10, 20, 30, *added])
    assert served.client.concat("a/*")[:].tolist() == served.client.read("all").tolist() == now
    (tmp_path / "a/d21.npy").write_bytes(b"\x93NUMPY")
    for client in served.client, serve("--join=all=a/*:0").client:
        assert [client.read(handle).tolist() for handle in handles] == [[10, 20, 30]] * 2
        assert client.open("all", handles[1].version).shape == (3,)


def test_a_read_opens_only_the_members_that_it_touches(tmp_path, serve):
    for day in range(20):
        write_days(tmp_path / f"d{day}.nc", days(1, day))
    served = serve("--cache-size=0")
    joined = served.client.concat("*/tas", "time")
    before = served.metric("chunks_read_total")
    for day in range(2, 20):
        (tmp_path / f"d{day}.nc").unlink()
    assert_same(joined[:2, 0, 0], np.array([0, 1], "i2"))
    assert served.metric("chunks_read_total") - before == 2


def test_many_members_within_the_limits(tmp_path):
    count = 1500 if programs.SANITIZED else 6000
    save_rows(tmp_path, range(count))
    with (
        programs.Server(
            "--data", tmp_path, "--memory-limit=64MiB", limit="--nofile=256:256"
        ) as server,
        tensorslice.connect(server.address) as client,
    ):
        assert_same(client.concat("d*")[::-1], np.arange(count)[::-1])


def test_a_long_stream_in_stripes(tmp_path, serve):
    parts = [counting((rows, 3000), "u4") + rows for rows in (700, 1, 1200, 300)]
    np.save(tmp_path / "p0.npy", parts[0])
    np.save(tmp_path / "p1.npy", parts[1])
    np.save(tmp_path / "p2.npy", np.asfortranarray(parts[2]))
    zarr.create_array(tmp_path / "p3", data=parts[3], chunks=(128, 500))
    served, whole = serve("--immutable", "--memory-limit=128MiB"), np.concatenate(parts)
    with tensorslice.connect(served.server.address, stripes=3) as client:
        joined = client.concat("p*")
        assert_same(joined[...], whole)
        assert_same(np.concatenate([c.values for c in joined.T.stream()]), whole.T.ravel())
    assert not joined.weak_version and serve().client.concat("p*").weak_version


def test_declared_joins_are_listed_and_hide_their_names(tmp_path, serve):
    for day in range(3):
        write_days(tmp_path / f"daily/d{day}.nc", days(1, day), times=[day])
    save_rows(tmp_path / "era5", [1])
    np.save(tmp_path / "f.npy", [0])
    joins = ["era5=daily/*:time", "e=daily/*/land:new=day", "void=none/*:0"]
    served = serve("--writable", env={"TENSORSLICE_JOIN": ";".join(joins)})
    variables = [f"era5/{name}" for name in ("land", "lat", "lon", "tas", "time", "time_bnds")]
    assert served.names("e") == ["e", *variables]
    assert list(served.client.folder("era5")) == [name[5:] for name in variables]
    with pytest.warns(RuntimeWarning, match="no tensor matches"):
        assert list(served.client.folder()) == ["daily/", "e", "era5/", "f"]
    assert served["era5/tas"][:, 0, 0].tolist() == [0, 1, 2] and served["era5/lat"].shape == (3,)
    assert served["e"].dims == ("day", "lat", "lon")
    assert served.client.folder("era5").attrs == {"title": "d0"}
    assert "era5/d1" not in served.client
    assert served.command("ls", "--names", "era5/t").stdout.split() == variables[3:]
    with pytest.raises(tensorslice.Error, match="belongs to a join"):
        served.client.upload("era5/x", [1])


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--join=a=b/*"], "NAME=GLOB:AXIS"),
        (["--join=a=b/*:"], "an axis is a name"),
        (["--join=a/b=c/*:0"], "cannot be a join's name"),
        (["--join=a=b/*:0", "--join=a=c/*:0"], "used once"),
        (["--join=a=./a/*:0"], "would be hidden"),
    ],
)
def test_a_bad_declaration_is_refused(tmp_path, flags, text):
    outcome = programs.run("tensorslice-server", "--data", tmp_path, "--listen=127.0.0.1:0", *flags)
    assert outcome.returncode != 0 and text in outcome.stderr


def test_groups_and_asyncio(tmp_path, serve):
    for run in 1, 2:
        np.savez(tmp_path / f"run{run}.npz", x=np.full((run, 2), run), seed=run)
    served = serve()
    runs = served.client.concat("run*")
    assert {key: tensor.shape for key, tensor in runs.items()} == {"seed": (), "x": (3, 2)}
    assert served.client.concat(["run2", "run1"])["x"][:, 0].tolist() == [2, 2, 1]

    async def read():
        async with tensorslice.connect_async(served.server.address) as client:
            joined, group = await client.concat("run*/x"), await client.concat("run*")
            with pytest.raises(tensorslice.NotFoundError, match="no tensor matches"):
                await client.concat("walk*")
            return await joined[:, 0], await group["seed"][()]

    column, seed = asyncio.run(read())
    assert (column.tolist(), seed) == ([1, 2, 2], 1)
    first = runs["seed"]
    np.savez(tmp_path / "run0.npz", x=np.zeros((1, 2), int), seed=0)
    assert (first[()], runs["seed"][()]) == (1, 0)


def test_the_command_and_the_load_tester(tmp_path, serve):
    for day in range(8, 12):
        write_days(tmp_path / f"daily/d{day}.nc", days(1, day), scale_factor=0.5)
    served = serve()
    glob = ["daily/*/tas", "--concat", "time"]
    served.command("slice", *glob, ":, 0, 0", "-o", tmp_path / "series.csv")
    assert np.loadtxt(tmp_path / "series.csv").tolist() == [4, 4.5, 5, 5.5]
    assert json.loads(served.command("info", *glob, "--json").stdout)["shape"] == [4, 3, 4]
    assert "(4, 1, 3, 4)" in served.command("show", "daily/*/tas", "--concat", "new").stdout
    assert "no tensor matches" in served.command("slice", "x/*", "--concat", "0").stderr
    pace = ["--duration=200ms", "--warm-up=0s", "--check=1"]
    for source in (
        ["--source", *glob, "--window=2,2"],
        ["--source=daily/d8/tas", "--index=.decode()"],
    ):
        outcome = served.command("load", *source, *pace)
        assert outcome.returncode == 0, outcome.stderr
