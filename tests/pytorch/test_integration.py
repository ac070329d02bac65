"""PyTorch's tensors, checkpoints and datasets through the Python client."""

import collections
import json
import types
from unittest import mock

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from torch.utils.data import DataLoader

import tensorslice

TYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "bfloat16", "float32", "complex64"]
TYPES += ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu"]


def assert_same(actual, expected):
    assert isinstance(actual, torch.Tensor)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert torch.equal(*(t.contiguous().flatten().view(torch.uint8) for t in (actual, expected)))


def test_every_type_goes_in_and_out(serve):
    served = serve("--writable")
    for name in TYPES:
        tensor = torch.arange(1.0, 25).reshape(4, 6).to(getattr(torch, name))
        for client in (served.client, served.local):
            remote = client.upload(name, tensor.T, replace=True)
            assert_same(tensorslice.torch.read(remote.lazy[1:]), tensor.T[1:])
            assert_same(torch.from_dlpack(remote.T), tensor)
            out = torch.zeros(4, 6).to(tensor.dtype)
            assert remote.T.read(out=out) is out
            assert_same(out, tensor)


def test_nothing_is_copied_on_the_way(serve):
    client = serve("--writable").local
    remote = client.upload("w", torch.ones(300, 300, dtype=torch.bfloat16, requires_grad=True))
    array = remote.read()
    with mock.patch.object(client, "read", return_value=array):
        assert tensorslice.torch.read(remote).data_ptr() == array.ctypes.data
    tensor = torch.ones(5, dtype=torch.bfloat16)
    assert tensorslice._foreign.to_read(tensor).ctypes.data == tensor.data_ptr()


def test_an_out_that_does_not_fit_is_refused(serve):
    remote = serve("--writable").client.upload("w", torch.ones(3))
    for out in (torch.ones(4), torch.ones(3, dtype=torch.int32), torch.ones(3, device="meta")):
        with pytest.raises(tensorslice.InvalidArgumentError):
            remote.read(out=out)


def small_model():
    layers = torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 4)
    return torch.nn.Sequential(*layers).to(torch.bfloat16).eval()


@pytest.fixture(params=["m.safetensors", "m.safetensors.index.json", "m.pt"])
def checkpoint(request, serve, tmp_path):
    """A server, the file's name, and the model that it holds."""
    model, name = small_model(), request.param
    state = dict(model.state_dict())
    if name.endswith(".pt"):
        torch.save(state, tmp_path / name)
    elif name.endswith(".json"):
        places = {key: f"m-0000{1 + key.startswith('2')}-of-00002.safetensors" for key in state}
        for shard in set(places.values()):
            part = {key: state[key] for key in state if places[key] == shard}
            safetensors.torch.save_file(part, tmp_path / shard)
        (tmp_path / name).write_text(json.dumps({"weight_map": places}))
    else:
        safetensors.torch.save_file(state, tmp_path / name)
    return serve(), name, model


def test_safe_open_is_safetensors_own(checkpoint, tmp_path_factory):
    served, name, model = checkpoint
    safetensors.torch.save_file(model.state_dict(), path := tmp_path_factory.mktemp("own") / "m")
    with (
        tensorslice.safe_open(served.local, name, framework="pt") as ours,
        safetensors.safe_open(path, framework="pt") as theirs,
    ):
        keys = ours.keys()
        assert keys == theirs.keys()
        for key in keys:
            assert_same(ours.get_tensor(key), theirs.get_tensor(key))
            mine, other = ours.get_slice(key), theirs.get_slice(key)
            assert (mine.get_shape(), mine.get_dtype()) == (other.get_shape(), other.get_dtype())
        assert_same(*(each.get_slice("0.weight")[4:8, :3] for each in (ours, theirs)))
        with pytest.raises(tensorslice.NotFoundError, match="absent"):
            ours.get_tensor("absent")


@pytest.mark.parametrize("metadata", [None, {"format": "pt", "step": "12"}])
def test_safe_open_gives_the_metadata(serve, tmp_path, metadata):
    safetensors.torch.save_file({"w": torch.ones(2)}, tmp_path / "m.safetensors", metadata)
    assert tensorslice.safe_open(serve().client, "m").metadata() == metadata


def test_a_state_dict_takes_a_few_calls(checkpoint):
    served, name, model = checkpoint
    copy, inputs = small_model(), torch.rand(5, 8, dtype=torch.bfloat16)
    copy.load_state_dict(tensorslice.torch.load(served.client, name))
    assert torch.equal(copy(inputs), model(inputs))
    assert served.metric("calls_total") <= 6  # All but one find the file and its keys.


def test_a_rank_takes_its_part(checkpoint):
    served, name, model = checkpoint
    state = model.state_dict()
    parts = {"0.weight": np.s_[8:], "2.weight": np.s_[:, 8:]}
    for cut in (parts, lambda key, tensor: tensor.lazy[parts[key]] if key in parts else tensor):
        loaded = tensorslice.torch.load(served.local, name, cut)
        assert loaded.keys() == state.keys()
        for key, tensor in loaded.items():
            assert_same(tensor, state[key][parts.get(key, ...)])
    with pytest.raises(tensorslice.NotFoundError, match="wieght"):
        tensorslice.torch.load(served.local, name, {"0.wieght": 0})
    with pytest.raises(TypeError, match="lazy"):
        tensorslice.torch.load(served.local, name, lambda _, tensor: tensor[...])
    for truth in (True, False, np.True_, np.array(False), torch.tensor(True)):
        for cut in (truth, {"0.bias": truth}, lambda *_, truth=truth: truth):
            with pytest.raises(TypeError, match="cut"):
                tensorslice.torch.load(served.local, name, cut)


Pair = collections.namedtuple("Pair", ["image", "label"])


def test_views_are_read_at_any_depth_of_a_sample(serve, tmp_path):
    np.save(tmp_path / "a.npy", array := np.arange(40).reshape(8, 5))
    served = serve()

    def samples(rows):
        return [
            {
                "pair": Pair(rows[i], i),
                "crops": [rows[i, :2], (rows[i, 2:], "text")],
                "ordered": collections.OrderedDict(deep={"er": [rows[i, 0:1]]}),
                "default": collections.defaultdict(list, row=rows[i]),
                "user": collections.UserDict(row=rows[i]),
                "fixed": types.MappingProxyType({"row": rows[i]}),
                "queue": collections.deque([rows[i]]),
                "plain": range(2),
            }
            for i in range(8)
        ]

    lazy = samples(served["a"].lazy)
    ours = DataLoader(tensorslice.torch.Views(lazy), 4)
    for mine, theirs in zip(ours, DataLoader(samples(torch.from_numpy(array)), 4), strict=True):
        assert repr(mine) == repr(theirs)
    assert served.metric("calls_total") <= 3  # The first described the tensor.
    assert isinstance(lazy[0]["user"]["row"], tensorslice.View)


def test_a_sample_may_have_whole_tensors_of_several_servers(serve, tmp_path_factory):
    clients = [serve("--writable", folder=tmp_path_factory.mktemp("data")).client for _ in "ab"]
    sample = tuple(client.upload("a", np.full(2, i)) for i, client in enumerate(clients))
    assert [part.tolist() for part in tensorslice.torch.Views([sample])[0]] == [[0, 0], [1, 1]]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_is_one_call(serve, tmp_path, workers):
    np.save(tmp_path / "a.npy", array := np.arange(400, dtype="f4").reshape(20, 20))
    served = serve()
    remote = served.local["a"]
    samples = [(remote.pad(2).lazy[i : i + 5, :5], i) for i in range(12)]
    starts = np.arange(12) * 30
    patches = DataLoader(tensorslice.torch.Views(samples), 4, num_workers=workers)
    windows = tensorslice.torch.Windows(remote.reshape(-1), starts, 7)
    images, labels = map(torch.cat, zip(*patches, strict=True))
    assert np.array_equal(images, [np.pad(array, 2)[i : i + 5, :5] for i in range(12)])
    assert labels.tolist() == list(range(12))
    tokens = torch.cat(list(DataLoader(windows, 4, num_workers=workers)))
    assert np.array_equal(tokens, starts[:, None] + np.arange(7))
    assert served.metric("calls_total") <= 7  # The first described the tensor.


def test_a_grpcio_that_cannot_fork_says_so_and_does_not_hang(serve):
    """This environment has conda's."""
    tensor = serve("--writable").client.upload("a", np.arange(4))
    with pytest.raises(tensorslice.UnavailableError, match="after a fork"):
        list(DataLoader(tensor, num_workers=1, multiprocessing_context="fork", timeout=60))
