"""One of several processes that save a distributed checkpoint, or load it in another layout."""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import tensorslice.torch


def state():
    torch.manual_seed(0)
    model = {
        "w": torch.randn(10, 7),
        "columns": torch.randn(5, 8, 3).bfloat16(),
        "few_rows": torch.arange(8).reshape(2, 4),
        "same": torch.randn(4) > 0,
    }
    return {
        "model": model,
        "turned": torch.randn(3, 5).T,
        "layers": [{"scale": torch.tensor(2.5)}, {"none": torch.empty(0, 3)}],
        "step": 9,
        "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}],
    }


def main(rank, ranks, folder, address):
    dist.init_process_group("gloo", f"file://{folder}/.meeting", rank=rank, world_size=ranks)
    mesh, whole = init_device_mesh("cpu", (ranks,)), state()

    def spread(tensors, *places):
        pairs = zip(tensors.items(), places, strict=True)
        return {key: distribute_tensor(value, mesh, [place]) for (key, value), place in pairs}

    model = spread(whole["model"], Shard(0), Shard(1), Shard(0), Replicate())
    dcp.save(whole | {"model": model}, checkpoint_id=f"{folder}/step9")
    dist.barrier()
    zeros = {key: torch.zeros_like(value) for key, value in whole["model"].items()}
    other = spread(zeros, Shard(1), Shard(2), Shard(0), Replicate())
    tensorslice.torch.load(tensorslice.connect(address), "step9", into={"model": other})
    for key, value in whole["model"].items():
        assert torch.equal(other[key].full_tensor(), value), key
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
