"""Several folders at once, one file alone, and listings a folder at a time."""

import shutil
from random import Random

import grpc
import h5py
import numpy as np
import pytest
import safetensors.numpy
import zarr
from served import counting

import tensorslice
from tensorslice._protocol import pb


def write_names(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", len(name))


def pages(channel, **request):
    call = channel.unary_unary("/tensorslice.v1.StoreService/ListTensors")
    token, found = b"", []
    while True:
        page = pb.ListTensorsResponse.FromString(
            call(pb.ListTensorsRequest(page_token=token, **request).SerializeToString())
        )
        found += sorted([*(tensor.name for tensor in page.tensors), *page.folders, *page.names])
        if not (token := page.next_page_token):
            return found


@pytest.mark.parametrize("seed", range(3))
def test_random_listings_across_mounts(serve, tmp_path, seed):
    chance = Random(seed)

    def random_names():
        parts = ["a", "a-", "b", "b0", "c", "é"]
        return {"/".join(chance.choices(parts, k=chance.randint(1, 3))) for _ in range(25)}

    places = {prefix: random_names() for prefix in ("", "b/", "b0/", "é/")}
    for prefix, names in places.items():
        write_names(tmp_path / f"_{prefix}", names)
    safetensors.numpy.save_file({k: np.ones(1) for k in ("x", "y/z")}, tmp_path / "_/m.safetensors")
    zarr.create_array(tmp_path / "_/z.zarr", name="g/t", data=counting(2))
    names = {name for name in places.pop("") if name[: name.find("/") + 1] not in places}
    names |= {prefix + name for prefix in places for name in places[prefix]}
    names |= {"m/x", "m/y/z", "z/g/t"}
    mounts = [f"--mount={prefix[:-1]}={tmp_path}/_{prefix}" for prefix in places]
    served = serve(*mounts, folder=tmp_path / "_")
    channel = grpc.insecure_channel(served.server.address)
    for prefix in "", "a", "a/", "b", "b/", "b/a", "b0/c/", "m/", "z/", "z/g/", "é":
        under = sorted(name for name in names if name.startswith(prefix))
        tops = sorted({name[: name.find("/", len(prefix)) + 1 or None] for name in under})
        for size in 1, 3, 0:
            names_only = chance.random() < 0.5
            assert pages(channel, prefix=prefix, page_size=size, names_only=names_only) == under
            assert pages(channel, prefix=prefix, page_size=size, shallow=True) == tops
    assert all(name in served.client for name in names)


def test_a_folder_is_a_mapping(serve, tmp_path):
    write_names(tmp_path, ["a", "s/<b>", "s/t/c"])
    zarr.create_group(tmp_path / "g.zarr", zarr_format=2, attributes={"n": 1}).create_array(
        "t", data=counting(2)
    )
    client = serve().client
    top = client.folder()
    assert list(top) == ["a", "g/", "s/"] and len(top) == 3 and "s" in top and "x" not in top
    assert [entry.name for entry in client.list("s/", recursive=False)] == ["s/<b>", "s/t/"]
    assert top["s"]["t/"]["c"][()] == client["s/"]["t/c"][()] == 5
    assert [type(entry) for entry in top["s"].values()] == [
        tensorslice.RemoteTensor,
        tensorslice.Folder,
    ]
    assert (top["g"].attrs, top["s"].attrs) == ({"n": 1}, {})
    assert "&lt;b&gt;" in top["s"]._repr_html_() and "<b></td>" not in top["s"]._repr_html_()
    assert "s/" in client and "nothing/" not in client and top.get("nothing/") is None
    with pytest.raises(KeyError, match="starts with 'nothing/'"):
        client["nothing/"]


def test_one_file_or_store_shows_none_of_its_neighbours(serve, tmp_path):
    write_names(tmp_path / "data", ["a", "b", "a/c"])
    zarr.create_array(tmp_path / "data/z.zarr", data=counting(2))
    (tmp_path / "link.npy").symlink_to("data/b.npy")
    for where, name in {"data/a.npy": "a", "data/z.zarr/": "z", "link.npy": "link"}.items():
        served = serve(folder=f"{tmp_path}/{where}")
        assert served.names() == [name] and served[name].read().size > 0
        assert not any(other in served.client for other in ("b", "a/c", "data/b"))


@pytest.mark.parametrize("file", ["g.zarr", "g", "g.zip", "g.h5"])
def test_an_empty_group_is_in_its_parents_listing(serve, tmp_path, tmp_path_factory, file):
    made = tmp_path_factory.mktemp("made") if file == "g.zip" else tmp_path / file
    top = h5py.File(made, "w") if file == "g.h5" else zarr.create_group(made)
    top["t"] = np.ones(1)
    top.create_group("empty").create_group("inner")
    if file == "g.h5":
        top.close()
    elif file == "g.zip":
        shutil.make_archive(tmp_path / "g", "zip", made)
    (tmp_path / "no group").mkdir()
    served = serve()
    children = {name: list(served.client.folder(name)) for name in ("", "g", "g/empty")}
    assert children == {"": ["g/"], "g": ["empty/", "t"], "g/empty": ["inner/"]}
    assert list(served.client.folder("g/empty/inner")) == [] and served.names() == ["g/t"]
