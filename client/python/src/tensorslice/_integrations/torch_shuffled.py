"""Shuffling by chunk: runs of rows are read in random order, and mixed in a buffer."""

import functools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from .._client import RemoteTensor
from .._errors import InvalidArgumentError
from .._foreign import to_torch
from .._values import Array
from .._view import View
from .chunk_rows import Blocks, chunk_rows, row_bytes
from .fetch_ahead import Fetch
from .torch_epochs import Batches, EpochOptions, Share, at_least, part_of

# A fill of the buffer mixes so many runs. Chunks that are too long for the fewest are split.
FEWEST_RUNS, MOST_RUNS = 4, 1024
MOST_RUNS_OF_AN_EPOCH = 1 << 22  # Every worker holds their order.
TOLERABLE_DECODING = 1.5  # The bytes that are decoded for each that is wanted.
CALL_BYTES = 32 << 20  # An iteration that is left early ends after its current call.
ORDER_BYTES = 8  # What a row takes of the buffer for its place in the order.


class Shuffled(Batches):
    """The rows of a tensor or a view in random order, or those of a tuple of them side by side.

    Half of `buffer_bytes` is filled with chunks from all over the source while the rows of the
    other half are given out. Each half holds at least a batch. A batch has memory of its own.
    """

    def __init__(
        self,
        source: RemoteTensor | View | Sequence[RemoteTensor | View],
        batch_size: int,
        *,
        buffer_bytes: int = 256 << 20,
        **options: Unpack[EpochOptions],
    ) -> None:
        self._is_tuple = isinstance(source, tuple | list)
        self._views = list(map(_checked, source if isinstance(source, tuple | list) else [source]))
        lengths = [len(view) for view in self._views]
        if len(set(lengths)) != 1:
            raise InvalidArgumentError(f"the sources must have one length, and have {lengths}")
        super().__init__(lengths[0], batch_size, **options)
        row_cost = sum(map(row_bytes, self._views)) + ORDER_BYTES
        self._rows_of_a_fill = max(at_least(1, "buffer_bytes", buffer_bytes) // 2 // row_cost, 1)

    def _fetches(
        self, share: Share, batches: range, seeds: np.random.SeedSequence
    ) -> Iterator[Fetch[Any]]:
        """Fills do not depend on the workers, so neither do batches. Two may read the same fill."""
        runs = _Runs(self._choose_runs().bounds(self._rows), np.random.default_rng(seeds))
        fills = math.ceil(share.batch_count / max(self._rows_of_a_fill // share.batch_size, 1))
        for number in range(fills):
            fill = part_of(range(share.batch_count), number, fills)
            if own := range(max(fill.start, batches.start), min(fill.stop, batches.stop)):
                positions = share.positions_of(fill)
                key = [*seeds.spawn_key, positions.start]
                yield functools.partial(
                    self._fill,
                    *runs.at(positions),
                    np.random.default_rng(np.random.SeedSequence(seeds.entropy, spawn_key=key)),
                    share.cuts_of(own, positions.start),
                )

    def _choose_runs(self) -> Blocks:
        """The shortest runs that waste little decoding. They are the same on every rank."""
        fill = max(min(self._rows_of_a_fill, self._rows // self._rank_and_world_size()[1]), 1)
        shortest = max(fill // MOST_RUNS, self._rows // MOST_RUNS_OF_AN_EPOCH, 1)
        longest = max(fill // FEWEST_RUNS, shortest)
        chunks = [chunk_rows(view) for view in self._views]

        def decoding(runs: Blocks) -> float:
            def times(own: Blocks | None) -> float:
                if own is None or own.merged_to(shortest) == runs:
                    return 1
                return min(1 + (own.rows - 1) / runs.rows, self._rows / fill)

            weights = [row_bytes(view) + 1 for view in self._views]
            return float(np.average(list(map(times, chunks)), weights=weights))

        whole = [own.merged_to(shortest) for own in chunks if own]
        choices = [runs if runs.rows <= longest else Blocks(longest) for runs in whole]
        return min(
            [Blocks(shortest), *choices],
            key=lambda runs: (max(decoding(runs), TOLERABLE_DECODING), runs.rows),
        )

    def _fill(
        self,
        starts: Array,
        lengths: Array,
        chance: np.random.Generator,
        cuts: Iterator[slice],
        is_unwanted: threading.Event,
    ) -> Iterator[Any]:
        buffers = [_read_runs(view, starts, lengths, is_unwanted) for view in self._views]
        order = chance.permutation(len(buffers[0]))

        def batch(rows: Array) -> Any:
            parts = tuple(to_torch(buffer.take(rows, axis=0)) for buffer in buffers)
            return parts if self._is_tuple else parts[0]

        return (batch(order[cut]) for cut in cuts)


class _Runs:
    """The runs between `bounds` in random order, as one sequence of positions."""

    def __init__(self, bounds: Array, chance: np.random.Generator) -> None:
        order = chance.permutation(len(bounds) - 1)
        self._rows = bounds[order]
        self._positions = np.concatenate([[0], np.cumsum(np.diff(bounds)[order])])

    def at(self, positions: slice) -> tuple[Array, Array]:
        """The first row and the length of each run there, in the order of the rows."""
        first = self._positions.searchsorted(positions.start, "right") - 1
        end = self._positions.searchsorted(positions.stop)
        whole = self._positions[first : end + 1]
        kept = whole.clip(positions.start, positions.stop)
        starts = self._rows[first:end] + (kept - whole)[:-1]
        order = starts.argsort()
        return starts[order], np.diff(kept)[order]


def _read_runs(view: View, starts: Array, lengths: Array, is_unwanted: threading.Event) -> Array:
    """The runs' rows, by the length of their run. Those of one length are windows of one view."""
    buffer: Array = view.tensor._client.empty((int(lengths.sum()), *view.shape[1:]), view.dtype)
    free = buffer
    for length in np.unique(lengths).tolist():
        alike = starts[lengths == length]
        count = max(CALL_BYTES // max(length * row_bytes(view), 1), FEWEST_RUNS)
        for at in range(0, len(alike), count):
            if is_unwanted.is_set():
                return buffer
            windows = view.windows(alike[at : at + count], length)
            out, free = np.split(free, [len(windows) * length])
            windows.read(out=out.reshape(windows.shape))
    return buffer


def _checked(source: object) -> View:
    view = source._as_view() if isinstance(source, RemoteTensor | View) else None
    if view is None or not isinstance(view.tensor, RemoteTensor):
        kind = type(source if view is None else view.tensor).__name__
        raise TypeError(f"a source is a RemoteTensor or a view of one, and no {kind}")
    to_torch(np.empty(0, view.dtype))  # Refuses a type that PyTorch lacks.
    return view
