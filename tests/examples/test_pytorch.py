"""The Python client under PyTorch itself, through the example dataset."""

import gc
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from programs import ROOT
from torch.utils.data import DataLoader
from volume_patches import VolumePatches

import tensorslice


@pytest.fixture(autouse=True)
def no_leftover_loaders():
    """A forked worker must not inherit an earlier test's loader as garbage. On Python 3.11, a
    finalizer that runs during an import can fail that import, and the worker then loses a batch."""
    gc.collect()


@pytest.fixture(params=["address", "local_address"])
def client(server, request):
    address = getattr(server, request.param)
    with tensorslice.connect(address, timeout=60, retry_window=0) as connected:
        yield connected


@pytest.mark.parametrize("side", [4, 48], ids=["unary", "streamed"])
@pytest.mark.parametrize(
    ("start", "persistent"),
    [("fork", False), ("fork", True), ("spawn", True), ("forkserver", True)],
)
def test_workers_load_the_right_patches(client, volumes, start, persistent, side):
    patches = VolumePatches(client, "scans/", side, count=24)
    places = [patches.locate(i) for i in range(24)]
    expected = np.stack([volumes[volume.name][window] for volume, window in places])
    loader = DataLoader(
        patches, 4, num_workers=2, multiprocessing_context=start, persistent_workers=persistent
    )
    for _ in range(3):
        batches = []
        for batch in loader:
            batches.append(batch)
            assert np.array_equal(patches[5], expected[5])  # The parent's connection lives on.
        assert np.array_equal(torch.cat(batches), expected)


def test_a_workers_error_keeps_its_class(client):
    client.upload("replaced", np.zeros((4, 4, 4)), replace=True)
    patches = VolumePatches(client, "replaced", 2, count=1)
    client.upload("replaced", np.ones((4, 4, 4)), replace=True)
    with pytest.raises(tensorslice.VersionError):
        list(DataLoader(patches, num_workers=1))


def test_a_remote_tensor_is_a_dataset(client, volumes):
    loader = DataLoader(client["scans/b"], 16, num_workers=2)
    assert np.array_equal(torch.cat(list(loader)), volumes["scans/b"])


def test_tensors_serve_as_indexes_and_sources(client, volumes):
    remote, local = client["scans/b"], volumes["scans/b"]
    assert np.array_equal(remote[torch.tensor(3), torch.tensor([7])], local[3, [7]])
    assert np.array_equal(remote[torch.arange(48) % 5 == 0], local[::5])
    assert client.read(torch.arange(6).reshape(2, 3).T, 1).tolist() == [1, 4]


def test_a_remote_tensor_becomes_a_tensor_in_one_call(client, volumes):
    remote = client["scans/a"]
    with mock.patch.object(client, "read", wraps=client.read) as read:
        assert np.array_equal(torch.tensor(remote), volumes["scans/a"])
    assert read.call_count == 1


def test_the_example_runs(server):
    script = ROOT / "examples/pytorch/volume_patches.py"
    env = os.environ | {"PYTHONPATH": str(ROOT / "client/python/src")}
    command = [sys.executable, script, server.address, "scans/"]
    output = subprocess.check_output(command, env=env, text=True, timeout=300)
    assert output.splitlines() == ["torch.float32 (8, 32, 32, 32)"] * 4
