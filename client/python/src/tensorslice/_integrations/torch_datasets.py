"""PyTorch's map-style datasets of views and of windows."""

import copy
import operator
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .._client import Client, RemoteTensor
from .._foreign import to_torch
from .._view import View


def _replace_views(sample: Any, replace: Callable[[View], Any]) -> Any:
    """A copy of the containers that hold views, at any depth. All else stays the same object."""
    if isinstance(sample, View | RemoteTensor):
        return replace(sample if isinstance(sample, View) else sample.lazy[...])
    if isinstance(sample, str | bytes | bytearray | range) or not isinstance(
        sample, Mapping | Sequence
    ):
        return sample
    old = list(sample.values() if isinstance(sample, Mapping) else sample)
    new = [_replace_views(part, replace) for part in old]
    if all(map(operator.is_, old, new)):
        return sample
    if isinstance(sample, dict | UserDict):  # A copy keeps what else it has, such as a factory.
        clone = copy.copy(sample)
        clone.update(zip(sample, new, strict=True))
        return clone
    if isinstance(sample, tuple) and hasattr(sample, "_make"):
        return sample._make(new)
    parts = dict(zip(sample, new, strict=True)) if isinstance(sample, Mapping) else new
    kind: Any = type(sample)
    try:
        return kind(parts)
    except TypeError:  # As default_collate does with a class that takes other arguments.
        return parts


class Views(torch.utils.data.Dataset[Any]):
    """A dataset whose samples are views, or hold them. A batch is one call a client.

    `samples` is any sequence, and may make each when it is asked. Views may lie at any depth of
    tuples, lists and dicts. Other values, such as a label, pass as they are.
    """

    def __init__(self, samples: Sequence[Any]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, position: int) -> Any:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        samples = [self._samples[position] for position in positions]
        calls: dict[Client, list[View]] = {}

        def note(view: View) -> View:
            calls.setdefault(view.tensor._client, []).append(view)
            return view

        samples = _replace_views(samples, note)
        results = {client: map(to_torch, client.run(views)) for client, views in calls.items()}
        return list(_replace_views(samples, lambda view: next(results[view.tensor._client])))


class Windows(torch.utils.data.Dataset[torch.Tensor]):
    """A dataset of the boxes that `source.windows(starts, shape)` stacks. A batch is one view."""

    def __init__(
        self, source: RemoteTensor | View, starts: ArrayLike, shape: int | Sequence[int]
    ) -> None:
        self._source, self._starts, self._shape = source, np.asarray(starts), shape

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, position: int) -> torch.Tensor:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[torch.Tensor]:
        return list(
            to_torch(self._source.windows(self._starts[list(positions)], self._shape).read())
        )
