"""tensorslice.torch.save, and the options of load, against PyTorch and safetensors."""

import threading

import pytest
import safetensors.torch
import torch
from test_load import assert_equal, train, training

import tensorslice
from tensorslice.torch import load, save


@pytest.fixture
def served(serve):
    return serve("--writable")


def test_a_module_is_one_safetensors_file(served, tmp_path):
    model = training()[0]
    model.register_buffer("odd", torch.ones(3, dtype=torch.bfloat16))
    save(served.client, "m", model, metadata={"run": "é"})
    file = tmp_path / "m.tensor.safetensors"
    assert_equal(load(served.client, "m"), safetensors.torch.load_file(file))
    torch.testing.assert_close(safetensors.torch.load_file(file), dict(model.state_dict()))
    ours, theirs = tensorslice.safe_open(served.local, "m"), safetensors.safe_open(file, "pt")
    assert ours.metadata() == {"format": "pt", "run": "é"}
    assert (ours.keys(), ours.offset_keys()) == (theirs.keys(), theirs.offset_keys())
    assert_equal(ours.get_tensors(), {key: theirs.get_tensor(key) for key in theirs.offset_keys()})
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))


def test_a_nested_state_comes_back(served):
    model, optimizer, _ = parts = training()
    train(*parts)
    state = {"model": dict(model.state_dict()), "optimizer": optimizer.state_dict(), "e": [{}, ()]}
    state["loss"] = float("inf")
    save(served.client, "run", state)
    assert_equal(load(served.client, "run"), state)
    for branch in "model", "optimizer":
        assert_equal(load(served.client, f"run/{branch}"), state[branch])
    assert served["run/model/0.bias"].attrs == {"format": "pt"}
    with pytest.raises(ValueError, match="cannot fill the Adam at 'optimizer'"):
        load(served.client, "run", into={"model": model, "optimizer": optimizer})
    with pytest.raises(ValueError, match="the object at 'a/1'"):
        save(served.client, "other", {"a": [torch.ones(1), object()]})
    with pytest.raises(ValueError, match="two tensors would have the key 'a/b'"):
        save(served.client, "other", {"a": {"b": torch.ones(1)}, "a/b": torch.ones(1)})


@pytest.mark.parametrize("name", ["w", "w/model"])
def test_a_load_is_one_whole_version_while_others_are_published(served, name):
    def publish(step):
        keys = range(20 + step % 3)
        model = {f"t{key}": torch.full((64,), step) for key in keys}
        save(served.client, "w", {"model": model}, replace=True)

    def keep_publishing():
        for step in range(1, 60):
            publish(step)

    publish(0)
    publisher, seen = threading.Thread(target=keep_publishing), set()
    publisher.start()
    while publisher.is_alive():
        state = load(served.local, name)
        model = state.get("model", state)
        (step,) = torch.cat(list(model.values())).unique().tolist()
        assert len(model) == 20 + step % 3
        seen.add(step)
    assert len(seen) > 1


def test_a_load_starts_again_if_it_is_replaced(served):
    def replace_once(key, tensor):
        if tensor.version == first.version and key == "a":
            save(served.client, "w", {"a": torch.ones(2), "c": torch.ones(1)}, replace=True)

    first = save(served.client, "w", {"a": torch.zeros(2), "b": torch.zeros(2)})
    assert_equal(load(served.client, "w", replace_once), {"a": torch.ones(2), "c": torch.ones(1)})


def test_keys_and_device(served, tmp_path):
    state = {"model": {"a": torch.ones(2), "b": torch.zeros(3)}, "step": 1}
    torch.save(state, tmp_path / "m.pt")
    assert_equal(load(served.client, "m", keys=["model/b"]), {"model/b": torch.zeros(3)})
    assert_equal(load(served.client, "m/model", keys=lambda key: key < "b"), {"a": torch.ones(2)})
    with pytest.raises(KeyError, match="no tensor 'b'"):
        load(served.client, "m", keys=["b"])
    moved = load(served.client, "m", device="meta")
    assert moved["step"] == 1 and all(tensor.is_meta for tensor in moved["model"].values())


def test_a_models_own_tensors_are_filled(served):
    def tied():
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4, bias=False))
        model[1].weight = model[0].weight
        return model

    source, model = tied(), tied().bfloat16()
    save(served.client, "m", {"0.weight": source[0].weight, "0.bias": source[0].bias})
    address = model[0].weight.data_ptr()
    assert load(served.local, "m", into=model) is model and model[0].weight.data_ptr() == address
    assert_equal(dict(model.state_dict()), dict(source.bfloat16().state_dict()))

    row = {"0.weight": torch.zeros(4, dtype=torch.bfloat16)}
    load(served.client, "m", {"0.weight": 2}, into=row)
    assert torch.equal(row["0.weight"], model[0].weight[2])

    bias = torch.zeros(4)
    for other, error, text in [
        ({"0.weight": torch.zeros(2, 4, 4)}, ValueError, "has the shape"),
        ({"0.weight": torch.empty(4, 4, device="meta")}, ValueError, "to_empty"),
        ({"absent": torch.zeros(1)}, KeyError, "no tensor 'absent'"),
    ]:
        with pytest.raises(error, match=text):
            load(served.client, "m", into={"0.bias": bias} | other)
    assert not bias.any()


def test_a_module_whose_state_is_a_copy_is_filled(served):
    def as_doubles(_module, state, *_):
        state.update({key: tensor.double() for key, tensor in state.items()})

    source, model = torch.nn.Linear(2, 3), torch.nn.Linear(2, 3)
    model.register_state_dict_post_hook(as_doubles)
    save(served.client, "m", source)
    load(served.client, "m", into=model)
    assert torch.equal(model.weight, source.weight)
