"""Reads a checkpoint into tensors that exist, such as a model's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._client import Client
from .._errors import InvalidArgumentError, NotFoundError
from .._foreign import to_torch
from .._options import CallOptions
from .._view import View
from .fetching import Read, batches


class Targets:
    """The tensors within a module, or within nested dicts and lists, by their keys."""

    def __init__(self, into: Any, separator: str) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._separator = separator
        self._copies: list[tuple[torch.nn.Module, dict[str, Any]]] = []
        self._add(into, "")

    def finish(self) -> None:
        """Hands their states back to the modules that gave copies, as hooks may."""
        for module, state in self._copies:
            module.load_state_dict(state)

    def _add(self, value: Any, key: str) -> None:
        if isinstance(value, torch.Tensor):
            self.tensors[key] = value.detach()
        elif isinstance(value, torch.nn.Module):
            self._add(state := value.state_dict(keep_vars=True), key)
            own = {id(tensor) for tensor in (*value.parameters(), *value.buffers())}
            if not own.issuperset(map(id, state.values())):
                self._copies.append((value, state))
        elif isinstance(value, Mapping | list | tuple):
            for step, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                self._add(item, f"{key}{self._separator}{step}" if key else str(step))
        elif hasattr(value, "state_dict") or isinstance(value, np.ndarray):
            raise InvalidArgumentError(
                f"into cannot fill the {type(value).__name__} at {key!r}, only modules and "
                "tensors: load that branch by itself, as for load_state_dict"
            )


def fill(
    client: Client,
    targets: Mapping[str, torch.Tensor],
    views: Mapping[str, View],
    options: CallOptions,
) -> None:
    """Writes nothing unless every target has a view of its shape, or is tied to one that has."""
    if not targets:
        raise InvalidArgumentError("into has no tensors")
    found = {_identity_of(target) for key, target in targets.items() if key in views}
    for key, target in targets.items():
        if key not in views and _identity_of(target) not in found:
            example = f"; it has keys such as {next(iter(views))!r}" if views else ""
            raise NotFoundError(
                f"the checkpoint has no tensor {key!r}{example}", reason="NOT_FOUND"
            )
    parts = {key: _part_for(key, views[key], targets[key]) for key in targets if key in views}
    for batch in batches({key: Read.of(view) for key, (view, _) in parts.items()}):
        arrays = client.run(batch.values(), **options)
        with torch.no_grad():
            for key in reversed(batch):
                parts[key][1].copy_(to_torch(arrays.pop()))


def _local(target: Any) -> torch.Tensor:
    """A DTensor's part on this rank, or else the tensor itself."""
    local: torch.Tensor = target.to_local() if hasattr(target, "to_local") else target
    return local


def _identity_of(target: torch.Tensor) -> tuple[Any, ...]:
    local = _local(target)
    return local.device, local.data_ptr() or id(target), local.shape, local.stride(), local.dtype


def _check_is_one_box(key: str, placements: Any) -> None:
    """A strided shard is a box only once later shards of its axis have cut it as often."""
    for position, placement in enumerate(placements):
        if getattr(placement, "split_factor", 1) > 1 and not any(
            getattr(later, "dim", None) == placement.dim for later in placements[position + 1 :]
        ):
            raise InvalidArgumentError(
                f"this rank's part of {key!r} is no box: load it without into"
            )


def _part_for(key: str, view: View, target: Any) -> tuple[View, torch.Tensor]:
    if target.is_meta:
        raise InvalidArgumentError(f"{key!r} is a meta tensor: give it memory with to_empty()")
    if view.shape != target.shape:
        text = f"{key!r} has the shape {view.shape}, but is to fill {tuple(target.shape)}"
        raise InvalidArgumentError(text, reason="INVALID_SHAPE")
    if hasattr(target, "to_local"):
        _check_is_one_box(key, target.placements)
        (box,) = target.__create_chunk_list__()
        view = view.lazy[
            tuple(slice(a, a + n) for a, n in zip(box.offsets, box.sizes, strict=True))
        ]
    return view, _local(target)
