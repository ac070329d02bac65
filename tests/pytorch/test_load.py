"""tensorslice.torch.load, against torch.load and safetensors' load_file."""

import argparse
import collections
import json
import os
import pathlib

import numpy as np
import pytest
import safetensors.torch
import torch
from saving import rezip
from test_checkpoints import TYPES, VIEWS, Makes, X

import tensorslice
from tensorslice.torch import Unbuilt, load


def bytes_of(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8).tolist()


def assert_equal(ours, theirs):
    """In every type, order, stride, attribute and bit."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        facts = [
            (t.dtype, t.shape, t.stride(), t.requires_grad, bytes_of(t)) for t in (ours, theirs)
        ]
        assert facts[0] == facts[1]
    elif isinstance(theirs, dict):
        assert_equal(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert repr(ours) == repr(theirs)
    if hasattr(theirs, "__dict__") and not isinstance(theirs, type):
        assert_equal(vars(ours), vars(theirs))


def training():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.Adam(model.parameters())
    return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])


def train(model, optimizer, schedule):
    optimizer.zero_grad()
    model(X.reshape(20, 3)).pow(3).sum().backward()
    optimizer.step()
    schedule.step()


def test_training_resumes_where_it_was_saved(serve, tmp_path, save):
    train(*(first := training()))
    save({"step": 1, "parts": [part.state_dict() for part in first]}, tmp_path / "run.pt")
    loaded = load(serve().client, "run")
    assert_equal(loaded, torch.load(tmp_path / "run.pt", weights_only=False))
    assert loaded["parts"][0]._metadata["1"] == {"version": 2}
    for part, state in zip(second := training(), loaded["parts"], strict=True):
        part.load_state_dict(state)
    train(*first), train(*second)
    assert_equal(second[0].state_dict(), first[0].state_dict())


def test_values_and_tensors_of_every_kind(serve, tmp_path, save):
    marked, parameter = X + 2, torch.nn.Parameter(X + 3, requires_grad=False)
    marked.note, parameter.scale = "kept", torch.ones(2)
    bits = (torch.arange(64, dtype=torch.uint8) % 2).reshape(2, 32)
    value = {
        "z": [1, -(2**70), 0.1, -0.0, float("nan"), 1j, True, None, "é" * 3000, b"\xff", b"", ()],
        7: ({3, 4}, frozenset("a"), bytearray(b"ab"), slice(1, None), collections.deque([1], 2)),
        (1, "key"): {None: {}, 2.5: X, False: []},
        "a/b": collections.defaultdict(list, k=[X]),
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1")],
        "numpy": [
            np.float32(0.1),
            np.str_("ab"),
            np.random.RandomState(0).get_state(),
            np.eye(3).T,
        ],
        "args": argparse.Namespace(lr=0.1, mean=X[0]),
        "views": VIEWS,
        "more": [marked, parameter, (X + 4).requires_grad_(), torch.ones(0, 3)],
        "types": [bits.clone().view(getattr(torch, name))[1:] for name in TYPES[:4] + TYPES[9:13]],
    }
    save(value, tmp_path / "c.pt")
    served = serve()
    for client in (served.client, served.local):
        assert_equal(load(client, "c"), torch.load(tmp_path / "c.pt", weights_only=False))


def test_every_type_and_either_byte_order(serve, tmp_path):
    bits = (torch.arange(96, dtype=torch.uint8) % 2).reshape(3, 32)
    tensors = {name: bits.clone().view(getattr(torch, name))[1:] for name in TYPES}
    torch.save(tensors, tmp_path / "types.pt")
    torch.save(X[:, 1], tmp_path / "big.pt")
    swapped = {"big/byteorder": b"big", "big/data/0": X.numpy().astype(">f4").tobytes()}
    rezip(tmp_path / "big.pt", swapped.get)
    torch.save({"step": 3}, tmp_path / "none.pt")
    client = serve().client
    for name in ("types", "big", "none"):
        assert_equal(load(client, name), torch.load(tmp_path / f"{name}.pt"))
    assert torch.equal(load(client, "big", lambda _, tensor: tensor.lazy[1]), X[1, 1])


def test_tied_tensors_stay_tied_and_move_once(serve, tmp_path, save):
    weight = torch.nn.Parameter(torch.rand(40, 50))
    inner = {"w": weight.detach()}
    value = {"a": weight, "b": weight, "turned": weight.detach().T, "row": weight.detach()[3]}
    value |= {"one": inner, "two": inner, "copy": weight.detach().clone()}
    value["self"] = value
    save(value, tmp_path / "c.pt")
    client, moved = serve().client, []
    loaded = load(client, "c", on_progress=lambda progress: moved.append(progress.to_receive))
    assert max(moved) == 2 * weight.nbytes
    assert (
        loaded["a"] is loaded["b"] and loaded["one"] is loaded["two"] and loaded["self"] is loaded
    )
    loaded["row"][5] = -1
    assert loaded["a"][3, 5] == loaded["turned"][5, 3] == loaded["one"]["w"][3, 5] == -1
    assert torch.equal(loaded["copy"], weight)

    cut = load(client, "c", {"a": np.s_[:8], "two/w": np.s_[:8], "b": np.s_[8:], "turned": 0})
    assert cut["a"].data_ptr() == cut["two"]["w"].data_ptr()
    assert_equal(cut["a"], torch.nn.Parameter(weight[:8]))
    assert torch.equal(cut["b"], weight[8:]) and torch.equal(cut["turned"], weight[:, 0])
    assert torch.equal(cut["one"]["w"], weight)


def test_a_cut_reaches_every_tensor_that_the_server_names(serve, tmp_path, save):
    odd = {2.5: X, True: X, 2**70: X, "a/b": X, np.int64(5): X, "_modules": {"m": X}}
    save([odd, (argparse.Namespace(x=X),), collections.deque([X])], tmp_path / "c.pt")
    loaded = load(serve().client, "c", lambda _, tensor: tensor.lazy[0].astype("int32"))
    for tensor in (*list(loaded[0].values())[:5], loaded[0]["_modules"]["m"], loaded[1][0].x):
        assert_equal(tensor, X[0].int())
    assert_equal(loaded[2][0], X[0].int())


def test_a_branch_of_a_checkpoint(serve, tmp_path):
    state = training()[0].state_dict()
    rest = {"sparse": X.to_sparse(), "path": tmp_path, "a/x": X, "a/y": X}
    torch.save({"run": {"model": state}, **rest}, tmp_path / "c.pt")
    client = serve().client
    for name in ("c/run/model", "c.pt/run/model"):
        assert_equal(load(client, name), state)
    assert_equal(load(client, "c/run", {"model/0.bias": 1})["model"]["0.bias"], state["0.bias"][1])
    assert_equal(load(client, "c/a"), {"x": X, "y": X})
    with pytest.raises(tensorslice.Error, match="sparse"):
        load(client, "c")


def test_what_only_code_could_make_is_named_and_never_run(serve, tmp_path, save):
    layer = torch.nn.Linear(2, 3)
    value = {"trap": Makes(tmp_path / "made"), "path": pathlib.PurePosixPath("a"), "w": X}
    value |= {"factory": collections.defaultdict(os.getpid, k=X), "objects": np.array([None])}
    save(value | {"layer": layer}, tmp_path / "c.pt")
    with pytest.warns(RuntimeWarning, match=r"mkdir at 'trap'.*PurePosixPath at 'path'"):
        loaded = load(serve().client, "c")
    assert not (tmp_path / "made").exists()
    assert [key for key in loaded if not isinstance(loaded[key], Unbuilt)] == ["w"]
    assert loaded["trap"].arguments == (str(tmp_path / "made"),)
    assert_equal(loaded["factory"].entries, {"k": X})
    assert_equal(loaded["layer"].state["_parameters"]["weight"], layer.weight)


class Marked(torch.Tensor):
    pass


def test_a_subclass_of_tensor_comes_plain_with_a_warning(serve, tmp_path):
    torch.save({"w": X.as_subclass(Marked)}, tmp_path / "c.pt")
    with pytest.warns(RuntimeWarning, match="Marked at 'w'"):
        assert_equal(load(serve().client, "c"), {"w": X})


def test_safetensors_come_as_load_file_gives_them(serve, tmp_path):
    tensors = {"a": X.to(torch.uint8), "z/y": X.double(), "m": X, "b": X.half()}
    safetensors.torch.save_file(tensors, tmp_path / "m.safetensors", {"format": "pt"})
    shards = {"z/y": "s-1.safetensors", "a": "s-2.safetensors"}
    for key, shard in shards.items():
        safetensors.torch.save_file({key: tensors[key]}, tmp_path / shard)
    (tmp_path / "s.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    client = serve().client
    assert_equal(load(client, "m"), safetensors.torch.load_file(tmp_path / "m.safetensors"))
    assert_equal(load(client, "s"), {key: tensors[key] for key in shards})


def test_a_file_that_is_named_is_never_taken_for_another(serve, tmp_path):
    for name in ("ema", "only"):
        safetensors.torch.save_file({"w": -X}, tmp_path / f"{name}.safetensors")
    files = {"ema.pt": {"w": X, "more": X}, "run.pt": {"a": X}, "run.ckpt": {"b": X}, "bare.pt": X}
    for name, value in files.items():
        torch.save(value, tmp_path / name)
    client = serve().client
    for name, value in (files | {"ema.safetensors": {"w": -X}, "ema": {"w": -X}}).items():
        assert_equal(load(client, name), value)
    assert torch.equal(tensorslice.safe_open(client, "ema.pt").get_tensor("w"), X)
    for opener in (load, tensorslice.safe_open):
        with pytest.raises(tensorslice.NotFoundError, match=r"only\.pt"):
            opener(client, "only.pt")
        with pytest.raises(tensorslice.Error, match=r"run\.pt.*run\.ckpt"):
            opener(client, "run")


def test_a_repository_gives_its_one_checkpoint_or_names_several(serve, tmp_path):
    def snapshot(name):
        repository = tmp_path / f"models--org--{name}"
        (folder := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
        (folder / "config.json").write_text("{}")
        torch.save(argparse.Namespace(lr=1), folder / "training_args.bin")
        np.savez(folder / "filters.npz", mel=np.ones(2))
        return folder

    state = {"params/w": X}
    safetensors.torch.save_file(state, snapshot("one") / "model.safetensors")
    (deep := snapshot("deep") / "unet").mkdir()
    torch.save({"z": X, "step": 2}, deep / "weights.bin")
    safetensors.torch.save_file(state, (two := snapshot("two")) / "model.safetensors")
    torch.save(state, two / "pytorch_model.bin")
    client = serve().client
    assert_equal(load(client, "org/one"), state)
    assert tensorslice.safe_open(client, "org/one/").keys() == ["params/w"]
    assert_equal(load(client, "org/two/pytorch_model.bin"), state)
    assert_equal(load(client, "org/deep"), {"z": X, "step": 2})
    assert_equal(load(client, "org/one/filters"), {"mel": torch.ones(2).double()})
    with pytest.raises(tensorslice.Error, match="'org/two/model', 'org/two/pytorch_model'"):
        load(client, "org/two")


def test_a_checkpoint_that_is_replaced_meanwhile_is_not_mixed(serve, tmp_path):
    torch.save({"a": X, "b": X + 1}, tmp_path / "c.pt")
    torch.save(new := {"a": -X, "b": -X - 1, "c": X[0]}, tmp_path / "new")

    def replace_once(key, tensor):
        if key == "b" and (tmp_path / "new").exists():
            os.replace(tmp_path / "new", tmp_path / "c.pt")

    assert_equal(load(serve().client, "c", cut=replace_once), new)
