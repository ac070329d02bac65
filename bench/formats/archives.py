"""NumPy's archives and PyTorch's checkpoints."""

import itertools
import os
from typing import Any

import numpy as np
import torch
from common.timing import Figures, race

from .rig import Rig, volume


def members(rig: Rig, rounds: int) -> Figures:
    """The same slice from a .npy, from a stored member, and from a tensor of a checkpoint."""
    np.savez(rig.data / "stored.npz", v=volume())
    torch.save({"v": torch.from_numpy(volume())}, rig.data / "saved.pt")
    tensors = {name: rig.cold[name] for name in ("flat", "stored/v", "saved/v")}
    ratios = {}
    for label, index in {"patch": np.s_[100:228, 50:306, 200:456], "row": np.s_[7, 9]}.items():
        seconds = race(rounds, {n: lambda t=t, i=index: [t[i]] for n, t in tensors.items()})  # type: ignore[misc]
        ratios[f"npz_{label}_vs_npy"] = seconds["flat"] / seconds["stored/v"]
        ratios[f"pt_{label}_vs_npy"] = seconds["flat"] / seconds["saved/v"]
    return ratios


def checkpoint(rig: Rig, rounds: int) -> Figures:
    """A handle for each of 1,000 tensors. The file is parsed each time, since its name is new."""
    (rig.data / "many").mkdir()
    path, serial = rig.data / "many.pt", itertools.count()
    torch.save({f"h.{i:04}.weight": torch.zeros(64, 1 + i % 9) for i in range(1000)}, path)
    links = [rig.data / f"many/{number}.pt" for number in range(2000)]
    for link in links:
        os.link(path, link)

    def listed() -> list[Any]:
        return [[tensor.shape for tensor in rig.cold.list(f"many/{next(serial)}/")]]

    def loaded() -> list[Any]:
        return [[tuple(tensor.shape) for tensor in torch.load(path, mmap=True).values()]]

    seconds = race(rounds, {"tensorslice": listed, "torch": loaded})
    return {
        "ms": seconds["tensorslice"] * 1e3,
        "vs_torch_load": seconds["torch"] / seconds["tensorslice"],
    }


def compressed(rig: Rig, rounds: int) -> Figures:
    np.savez_compressed(path := rig.data / "packed.npz", v=volume()[:128])
    tensor = rig.cold["packed/v"]
    seconds = race(
        rounds, {"tensorslice": lambda: [tensor.read()], "numpy": lambda: [np.load(path)["v"]]}
    )
    return {
        "ms": seconds["tensorslice"] * 1e3,
        "vs_numpy_load": seconds["numpy"] / seconds["tensorslice"],
    }
