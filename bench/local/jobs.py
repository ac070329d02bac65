"""Real jobs, each done through the server and in every way that a local reader might do it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common.programs import Programs
from common.timing import Ways
from kernels.cases import Array, Source
from safetensors import safe_open
from safetensors.numpy import save_file

import tensorslice

WIDTH, VOCABULARY = 768, 50257
RANKS = 4


def mapped(programs: Programs, case: Source) -> Array:
    """A plain array on the mapped file, which is indexed faster than a numpy.memmap is."""
    programs.store(case)
    return np.asarray(np.load(programs.path_of(case), mmap_mode="r"))


def gpt2_tensors() -> Iterator[tuple[str, tuple[int, ...], int | None]]:
    """Each one's name, its shape, and the axis along which tensor-parallel ranks split it."""
    yield "wte.weight", (VOCABULARY, WIDTH), 0
    yield "wpe.weight", (1024, WIDTH), None
    layers = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    for block in range(12):
        for name, (inputs, outputs) in layers.items():
            yield f"h.{block}.{name}.weight", (inputs * WIDTH, outputs * WIDTH), int(outputs > 1)
            yield f"h.{block}.{name}.bias", (outputs * WIDTH,), 0 if outputs > 1 else None
    for norm in ["ln_f", *(f"h.{block}.ln_{i}" for block in range(12) for i in (1, 2))]:
        yield from ((f"{norm}.{part}", (WIDTH,), None) for part in ("weight", "bias"))


def store_gpt2(programs: Programs) -> Path:
    path, chance = programs.data / "gpt2.safetensors", np.random.default_rng(0)
    if not path.exists():
        save_file(
            {name: chance.random(shape, np.float32) for name, shape, _ in gpt2_tensors()}, path
        )
    return path


def gpt2_cuts(is_split: bool) -> dict[str, tuple[slice, ...]]:
    """The first rank's part of each tensor, or all of it."""
    return {
        name: (*[slice(None)] * axis, slice(0, shape[axis] // RANKS))
        if is_split and axis is not None
        else (slice(None),)
        for name, shape, axis in gpt2_tensors()
    }


def checkpoint(programs: Programs, client: tensorslice.Client, is_split: bool) -> Ways:
    """Every way ends with the tensors in memory of the caller's own."""
    path, cuts = store_gpt2(programs), gpt2_cuts(is_split)
    as_numpy, as_torch = safe_open(path, "np"), safe_open(path, "pt")
    operations = [(client[f"gpt2/{name}"], cut) for name, cut in cuts.items()]
    dense = torch.contiguous_format
    return {
        "tensorslice": lambda: client.run(operations),
        "safe_open_np": lambda: [as_numpy.get_slice(name)[cut] for name, cut in cuts.items()],
        "safe_open_pt": lambda: [
            as_torch.get_slice(name)[cut].clone(memory_format=dense) for name, cut in cuts.items()
        ],
    }


def rank(programs: Programs, client: tensorslice.Client) -> Ways:
    return checkpoint(programs, client, is_split=True)


def state_dict(programs: Programs, client: tensorslice.Client) -> Ways:
    return checkpoint(programs, client, is_split=False)


class Batches(torch.utils.data.Dataset):
    def __init__(self, fetch: Callable[[Array], Array], corners: Array) -> None:
        self._fetch, self._corners = fetch, corners

    def __len__(self) -> int:
        return len(self._corners)

    def __getitem__(self, batch: int) -> Any:
        return torch.from_numpy(self._fetch(self._corners[batch]))


def patches(programs: Programs, client: tensorslice.Client) -> Ways:
    """An epoch of 32 batches of 8 patches of 64 cubed, through a DataLoader with 2 workers."""
    volume = mapped(programs, Source("volume", "float32", (512, 512, 512)))
    tensor, shape = client["volume"], (64, 64, 64)
    corners = np.random.default_rng(0).integers(512 - 64, size=(32, 8, 3))

    def epoch(fetch: Callable[[Array], Array]) -> Callable[[], list[Any]]:
        loader = torch.utils.data.DataLoader(
            Batches(fetch, corners), batch_size=None, num_workers=2, persistent_workers=True
        )
        return lambda: [batch[:, 1, 2].clone() for batch in loader]

    return {
        "tensorslice": epoch(lambda starts: tensor.windows(starts, shape).read()),
        "memmap": epoch(
            lambda starts: np.stack(
                [volume[z : z + 64, y : y + 64, x : x + 64] for z, y, x in starts]
            )
        ),
    }


def embeddings(programs: Programs, client: tensorslice.Client) -> Ways:
    """4,096 rows of GPT-2's table."""
    table = mapped(programs, Source("table", "float32", (VOCABULARY, WIDTH)))
    tensor, ids = client["table"], np.random.default_rng(0).integers(VOCABULARY, size=4096)
    out = table[ids]
    return {
        "tensorslice": lambda: [tensor[ids]],
        "memmap": lambda: [table[ids]],
        "take": lambda: [table.take(ids, 0, out, "clip")],
    }


def tokens(programs: Programs, client: tensorslice.Client) -> Ways:
    """nanoGPT's batch of 64 inputs and targets of 1,024 tokens, as int64."""
    case = Source("tokens", "uint16", (1 << 27,))
    windows = np.lib.stride_tricks.sliding_window_view(mapped(programs, case), 1025)
    data, tensor = np.load(programs.path_of(case), mmap_mode="r"), client["tokens"]
    starts = np.random.default_rng(0).integers(len(windows), size=64)

    def inputs_and_targets(rows: Array) -> list[Array]:
        return [rows[:, :-1], rows[:, 1:]]

    def as_nanogpt_does() -> list[Any]:
        return [
            torch.stack(
                [torch.from_numpy(data[i : i + 1024].astype(np.int64)) for i in starts + shift]
            )
            for shift in (0, 1)
        ]

    return {
        "tensorslice": lambda: inputs_and_targets(
            tensor.windows(starts, 1025).astype(np.int64).read()
        ),
        "nanogpt": as_nanogpt_does,
        "strided_view": lambda: inputs_and_targets(windows[starts].astype(np.int64)),
    }


def row(programs: Programs, client: tensorslice.Client) -> Ways:
    table, tensor = mapped(programs, Source("rows", "float32", (VOCABULARY, WIDTH))), client["rows"]
    return {"tensorslice": lambda: [tensor[777]], "memmap": lambda: [table[777].copy()]}


JOBS = {job.__name__: job for job in (rank, state_dict, patches, embeddings, tokens, row)}
