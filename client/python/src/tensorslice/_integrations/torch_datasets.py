"""PyTorch's map-style datasets of views and of windows."""

import copy
import functools
import math
import operator
import threading
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike

from .._client import Client, RemoteTensor
from .._foreign import to_torch
from .._values import Array
from .._view import View
from .fetch_ahead import Fetch
from .torch_epochs import Batches, EpochOptions, Share

# Batches of windows share a call up to this size, and with it the opening of a join's members.
CALL_BYTES = 4 << 20

# Given the samples' positions and each batch's cut of those, prepares their fetch.
Prepare = Callable[[Array, Iterator[slice]], Fetch[Any]]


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


def _read_views(samples: list[Any]) -> list[Any]:
    """The samples with tensors in place of their views. It takes one call a client."""
    calls: dict[Client, list[View]] = {}

    def note(view: View) -> View:
        calls.setdefault(view.tensor._client, []).append(view)
        return view

    samples = _replace_views(samples, note)
    results = {client: map(to_torch, client.run(views)) for client, views in calls.items()}
    return list(_replace_views(samples, lambda view: next(results[view.tensor._client])))


class _SampleBatches(Batches):
    """The batches of a map-style dataset. Unlike the dataset, this knows which come next."""

    def __init__(
        self,
        samples: int,
        batch_size: int,
        shuffle: bool,
        prepare: Prepare,
        samples_of_a_fetch: int,
        options: EpochOptions,
    ) -> None:
        super().__init__(samples, batch_size, **options)
        self._shuffle, self._prepare = shuffle, prepare
        self._batches_of_a_fetch = max(samples_of_a_fetch // self._batch_size, 1)

    def _fetches(
        self, share: Share, batches: range, seeds: np.random.SeedSequence
    ) -> Iterator[Fetch[Any]]:
        order = np.arange(self._rows)
        if self._shuffle:
            np.random.default_rng(seeds).shuffle(order)
        for at in range(0, len(batches), self._batches_of_a_fetch):
            some = batches[at : at + self._batches_of_a_fetch]
            positions = share.positions_of(some)
            yield self._prepare(order[positions], share.cuts_of(some, positions.start))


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
        return _read_views([self._samples[position] for position in positions])

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = False,
        collate_fn: Callable[[list[Any]], Any] = torch.utils.data.default_collate,
        **options: Unpack[EpochOptions],
    ) -> Batches:
        """What a DataLoader would give, but the next batch is fetched while this one is used."""
        prepare = functools.partial(self._prepare, collate_fn)
        return _SampleBatches(len(self), batch_size, shuffle, prepare, 1, options)

    def _prepare(
        self, collate: Callable[[list[Any]], Any], positions: Array, cuts: Iterator[slice]
    ) -> Fetch[Any]:
        """The user's code, which makes samples and collates them, stays on the user's thread."""
        samples = [self._samples[position] for position in positions.tolist()]

        def fetch(_: threading.Event) -> Iterator[Any]:
            results = _read_views(samples)
            return (collate(results[cut]) for cut in cuts)

        return fetch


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
        return list(to_torch(self._stacked(list(positions)).read()).unbind())

    def batches(
        self, batch_size: int, *, shuffle: bool = False, **options: Unpack[EpochOptions]
    ) -> Batches:
        """What a DataLoader would give, but the next batches are fetched while this one is used.

        Small batches share a call and its block of memory, so clone one that is to be kept.
        """
        none = self._stacked([])
        fitting = CALL_BYTES // max(math.prod(none.shape[1:]) * none.itemsize, 1)
        return _SampleBatches(len(self), batch_size, shuffle, self._prepare, fitting, options)

    def _stacked(self, positions: Array | list[int]) -> View:
        return self._source.windows(self._starts[positions], self._shape)

    def _prepare(self, positions: Array, cuts: Iterator[slice]) -> Fetch[torch.Tensor]:
        view = self._stacked(positions)

        def fetch(_: threading.Event) -> Iterator[torch.Tensor]:
            windows = view.read()
            return (to_torch(windows[cut]) for cut in cuts)

        return fetch
