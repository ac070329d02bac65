"""Checkpoints of torch.distributed.checkpoint, against the state that was saved."""

import dataclasses
import os
import pickle
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack

import distributed_ranks
import pytest
import torch
import torch.distributed.checkpoint
from served import Served, assert_says
from test_load import bytes_of, train, training

from tensorslice.torch import load, read

STATE = distributed_ranks.state()
TENSORS = {f"model.{key}": value for key, value in STATE["model"].items()} | {
    "turned": STATE["turned"],
    "layers.0.scale": STATE["layers"][0]["scale"],
    "layers.1.none": STATE["layers"][1]["none"],
}


def facts(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, bytes_of(value)
    if isinstance(value, dict):
        return {key: facts(item) for key, item in value.items()}
    return [facts(item) for item in value] if isinstance(value, list) else value


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Three processes save it, and then each loads its part of another layout."""
    folder = tmp_path_factory.mktemp("distributed")
    with ExitStack() as stack:
        served = Served(stack, folder, ())
        path = os.pathsep.join(sys.path)
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path}
        command = [sys.executable, distributed_ranks.__file__]
        ranks = [
            subprocess.Popen(
                [*command, str(i), "3", folder, served.server.address], env=environment
            )
            for i in range(3)
        ]
        for rank in ranks:
            stack.callback(rank.kill)
        assert [rank.wait(200) for rank in ranks] == [0, 0, 0]
        assert len(list(folder.glob("step9/*.distcp"))) == 3
        served.folder = folder / "step9"
        yield served


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved.folder, tmp_path / "step9")


def test_each_tensor_is_listed_and_takes_any_cut(saved):
    assert saved.names() == sorted(f"step9/{key}" for key in TENSORS)
    chance = random.Random(0)
    for key, whole in TENSORS.items():
        tensor = saved[f"step9/{key}"]
        for _ in range(20):
            index = tuple(
                slice(chance.randint(0, n), chance.randint(0, n + 4), chance.randint(1, 3))
                for n in whole.shape
            )
            assert facts(read(tensor.lazy[index])) == facts(whole[index]), (key, index)


def test_load_gives_the_state_with_its_nesting_and_values(saved):
    assert facts(load(saved.client, "step9")) == facts(STATE)
    assert facts(load(saved.local, "step9/model")) == facts(STATE["model"])
    part = load(saved.client, "step9", {"model.w": (slice(3, 9), 2)}, keys=["model.w"])
    assert facts(part) == facts({"model.w": STATE["model"]["w"][3:9, 2]})


def test_the_folder_may_be_the_data_directory(saved, serve):
    served = serve(folder=saved.folder)
    assert served.names() == sorted(TENSORS)
    assert facts(read(served["model.w"])) == facts(TENSORS["model.w"])


def test_a_lost_or_short_file_is_an_error_and_never_a_gap(copy, serve):
    served = serve()
    os.truncate(copy / "__2_0.distcp", 100)
    assert_says(served.refusal("step9/model.w"), "DAMAGED_FILE", "__2_0.distcp", "cut short")
    (copy / "__2_0.distcp").unlink()
    assert_says(served.refusal("step9/model.w"), "DAMAGED_FILE", "__2_0.distcp", "missing")
    (copy / ".metadata").write_bytes((copy / ".metadata").read_bytes()[:500])
    assert_says(served.refusal("step9/model.w"), "DAMAGED_FILE", ".metadata")
    assert_says(served.reasons()["step9/.metadata"], "DAMAGED_FILE")


def test_metadata_that_does_not_fit_its_boxes_is_an_error(copy, serve):
    metadata = pickle.loads((copy / ".metadata").read_bytes())
    tensors = metadata.state_dict_metadata
    del tensors["model.w"].chunks[1]
    tensors["turned"].properties = dataclasses.replace(
        tensors["turned"].properties, dtype=torch.int32
    )
    tensors["model.columns"].size = torch.Size([5, 7, 3])
    (copy / ".metadata").write_bytes(pickle.dumps(metadata))
    served = serve()
    assert_says(served.refusal("step9/model.w"), "DAMAGED_FILE", "do not cover")
    assert_says(served.refusal("step9/turned"), "DAMAGED_FILE", "float32", "int32")
    assert_says(served.refusal("step9/model.columns"), "DAMAGED_FILE", "malformed")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_saving_again_in_place_ends_the_old_version(copy, serve):
    served = serve()
    old = served["step9/model.w"]
    old.read()
    torch.distributed.checkpoint.save({"model": {"w": torch.ones(10, 7)}}, checkpoint_id=copy)
    assert_says(served.refusal(old), "VERSION_MISMATCH")
    assert served["step9/model.w"].read().sum() == 70


def test_another_programs_metadata_is_no_checkpoint(serve, tmp_path):
    (tmp_path / ".metadata").write_text("version = 1")
    torch.save({"w": torch.ones(2)}, tmp_path / "m.pt")
    assert serve().names() == ["m/w"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_optimizer_resumes_beside_other_files(serve, tmp_path):
    train(*(first := training()))
    torch.distributed.checkpoint.save({"adam": first[1].state_dict()}, checkpoint_id=tmp_path / "s")
    torch.save({"sparse": torch.eye(2).to_sparse()}, tmp_path / "s/extra.pt")
    client = serve().client
    for state in load(client, "s")["adam"], load(client, "s/adam"):
        (optimizer := training()[1]).load_state_dict(state)
        assert facts(optimizer.state_dict()) == facts(first[1].state_dict())
        assert all(optimizer.state[each] for each in optimizer.param_groups[0]["params"])
