"""examples/checkpoint_shard loads what NumPy says its shard is."""

import numpy as np
import pytest
import safetensors.numpy
from programs import run
from stock import random_array

# For each key, its shape and the axis that replicas share out.
WEIGHTS = {
    "embed.weight": ((50, 16), 0),
    "layer.0.down_proj.weight": ((16, 41), 1),
    "layer.0.norm.weight": ((16,), None),
    "layer.0.up_proj.weight": ((41, 16), 0),
}


@pytest.fixture
def checkpoint(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {key: random_array(rng, np.float16, shape) for key, (shape, _) in WEIGHTS.items()}
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors")
    return arrays


def test_each_replica_gets_its_part(start_server, tmp_path, checkpoint):
    server = start_server("--data", tmp_path)
    for rank in range(3):
        expected = []
        for key, (shape, axis) in WEIGHTS.items():
            part = checkpoint[key]
            if axis is not None:
                part = np.split(part, [shape[axis] // 3, shape[axis] * 2 // 3], axis)[rank]
            expected.append(f"model/{key}: float16 {part.shape}, byte sum {sum(part.tobytes())}")
        done = run("checkpoint-shard", server.address, "model/", rank, 3)
        assert (done.returncode, done.stdout.splitlines()) == (0, expected), done.stderr


def test_a_wrong_prefix_is_named(server):
    done = run("checkpoint-shard", server.address, "nothing/", 0, 1)
    assert done.returncode == 1 and "starts with nothing/" in done.stderr
