"""Iterables of batches, and how ranks and workers divide an epoch."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import torch
import torch.distributed

from .._errors import InvalidArgumentError
from .fetch_ahead import Fetch, fetch_ahead


class EpochOptions(TypedDict, total=False):
    seed: int  # The same on every rank: 0.
    drop_last: bool  # Whether to leave out the rows that would not make a full batch on every rank.
    rank: int | None  # These two are by default those of torch.distributed, or else 0 and 1.
    world_size: int | None


def at_least(least: int, name: str, value: int) -> int:
    if (value := operator.index(value)) < least:
        raise InvalidArgumentError(f"{name} must be at least {least}, not {value}")
    return value


@dataclass(frozen=True)
class Share:
    """One rank's part of an epoch: positions `first` to `end` of the order that all ranks know."""

    first: int
    end: int
    batch_size: int
    batch_count: int

    def start_of(self, batch: int) -> int:
        """Batches are full as long as that leaves a row for each one that follows."""
        return min(self.first + batch * self.batch_size, self.end - (self.batch_count - batch))

    def positions_of(self, batches: range) -> slice:
        return slice(self.start_of(batches.start), self.start_of(batches.stop))

    def cuts_of(self, batches: range, origin: int) -> Iterator[slice]:
        """Each batch's positions, counted from `origin`."""
        start = self.start_of(batches.start) - origin
        for batch in batches:
            yield slice(start, start := self.start_of(batch + 1) - origin)


class Batches(torch.utils.data.IterableDataset[Any], ABC):
    """An epoch's batches, which are fetched ahead. Use it bare, or in DataLoader(batch_size=None).

    Each row comes once among all ranks and workers, and every rank gets `len(self)` batches.
    """

    def __init__(
        self,
        rows: int,
        batch_size: int,
        *,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._rows, self._batch_size = rows, at_least(1, "batch_size", batch_size)
        self._seed, self._drop_last = at_least(0, "seed", seed), drop_last
        self._place: tuple[int, int] | None = None
        if rank is not None and world_size is not None:
            self._place = at_least(0, "rank", rank), at_least(rank + 1, "world_size", world_size)
        elif rank is not None or world_size is not None:
            raise InvalidArgumentError("rank and world_size must be given together")
        self._inherited_place = 0, 1
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu")
        self._put_epoch_in_shared_memory()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the iterations that follow, also in workers that are running."""
        self._epoch.fill_(at_least(0, "epoch", epoch))

    def __len__(self) -> int:
        _, ranks = self._rank_and_world_size()
        full, rest = divmod(self._rows, self._batch_size * ranks)
        return full + bool(rest and not self._drop_last)

    def __iter__(self) -> Iterator[Any]:
        share, worker = self._share(), torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        batches = part_of(range(share.batch_count), number, workers)
        seeds = np.random.SeedSequence(self._seed, spawn_key=[int(self._epoch)])
        return fetch_ahead(self._fetches(share, batches, seeds) if batches else ())

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group to ask."""
        return vars(self) | {"_inherited_place": self._rank_and_world_size()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._put_epoch_in_shared_memory()

    @abstractmethod
    def _fetches(
        self, share: Share, batches: range, seeds: np.random.SeedSequence
    ) -> Iterator[Fetch[Any]]:
        """What gives those batches of the share. All ranks and workers have the same `seeds`."""

    def _put_epoch_in_shared_memory(self) -> None:
        self._epoch.share_memory_()

    def _rank_and_world_size(self) -> tuple[int, int]:
        group = torch.distributed
        if self._place is None and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size()
        return self._place or self._inherited_place

    def _share(self) -> Share:
        (rank, ranks), count = self._rank_and_world_size(), len(self)
        rows = min(self._rows, count * self._batch_size * ranks)
        if rows < count * ranks:
            raise InvalidArgumentError(
                f"{rows} rows cannot give each of {ranks} ranks the same number of batches of at "
                f"most {self._batch_size}: pass drop_last=True"
            )
        own = part_of(range(rows), rank, ranks)
        return Share(own.start, own.stop, self._batch_size, count)


def part_of(whole: range, number: int, parts: int) -> range:
    """One of so many parts, whose lengths differ by one at most. The longer come first."""
    length, longer = divmod(len(whole), parts)
    start = number * length + min(number, longer)
    return whole[start : start + length + (number < longer)]
