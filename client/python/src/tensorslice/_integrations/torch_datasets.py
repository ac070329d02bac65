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
from .._protocol import pb
from .._values import Array
from .._view import View
from .chunk_rows import row_bytes
from .fetch_ahead import Fetch
from .torch_epochs import Batches, EpochOptions, Share

# Small batches of windows share a call, and with it the opening of a join's members. Picking a
# batch out costs a copy, which for a larger one would outweigh that.
SHARED_CALL_BYTES, MAX_SHARING_BYTES = 16 << 20, 1 << 20
PLANNING_BYTES = 512  # About what the server holds for each window.
MAX_DECODED_BYTES = 1 << 30  # Of a shared call whose windows each lie in another chunk.

MOVING_STEPS = {"index", "transpose", "reshape", "pad", "windows"}  # These keep the type.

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
        count = 1  # Fetches grow, so that the first batch comes soon.
        while some := batches[:count]:
            batches, count = batches[count:], min(4 * count, self._batches_of_a_fetch)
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
        view = self._source.windows(self._starts[list(positions)], self._shape)
        return list(to_torch(view.read()).unbind())

    def batches(
        self, batch_size: int, *, shuffle: bool = False, **options: Unpack[EpochOptions]
    ) -> Batches:
        """What a DataLoader would give, but the next batches are fetched while this one is used."""
        stored = _before_widening(self._source._as_view())
        window_bytes = _cost_of_a_window(stored.windows(self._starts[:0], self._shape))
        if window_bytes * batch_size > MAX_SHARING_BYTES:
            return _SampleBatches(len(self), batch_size, shuffle, self._prepare_one, 1, options)
        prepare = functools.partial(self._prepare_many, stored)
        sharing = SHARED_CALL_BYTES // window_bytes
        return _SampleBatches(len(self), batch_size, shuffle, prepare, sharing, options)

    def _prepare_one(self, positions: Array, _: Iterator[slice]) -> Fetch[torch.Tensor]:
        view = self._source.windows(self._starts[positions], self._shape)
        return lambda _: iter([to_torch(view.read())])

    def _prepare_many(
        self, stored: View, positions: Array, cuts: Iterator[slice]
    ) -> Fetch[torch.Tensor]:
        """The windows of several batches travel in their stored order, so that the server does all
        those of one file or chunk in one step. Each batch is then picked out and widened."""

        def fetch(_: threading.Event) -> Iterator[torch.Tensor]:
            starts, dtype = self._starts[positions], self._source.dtype
            order = starts.reshape(len(starts), -1)[:, 0].argsort()
            windows, rows = stored.windows(starts[order], self._shape).read(), order.argsort()
            picked = (windows.take(rows[cut], axis=0) for cut in cuts)
            return (to_torch(batch.astype(dtype, copy=False)) for batch in picked)

        return fetch


def _cost_of_a_window(windows: View) -> int:
    """The bytes of a shared call that one window counts for."""
    tensor = windows.tensor
    decoded = math.prod(tensor.chunks) * tensor.itemsize if tensor.chunks else 0
    return max(row_bytes(windows), PLANNING_BYTES, decoded * SHARED_CALL_BYTES // MAX_DECODED_BYTES)


def _before_widening(view: View) -> View:
    """The view without its last step, if that only casts the stored integers to wider ones."""
    operation, stored = pb.Operation.FromString(view._operation), view.tensor.dtype
    kinds = [step.WhichOneof("kind") for step in operation.steps]
    widens = {stored.kind, view.dtype.kind} <= {"i", "u"} and stored.itemsize < view.itemsize
    if not widens or kinds[-1:] != ["cast"] or not MOVING_STEPS.issuperset(kinds[:-1]):
        return view
    del operation.steps[-1]
    return View(stored, view.shape, view.tensor, operation.SerializeToString())
