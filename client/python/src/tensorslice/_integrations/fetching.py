"""Many reads in few calls of bounded size."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from .._client import Client
from .._operations import Operation
from .._options import CallOptions
from .._values import Array
from .._view import View

K = TypeVar("K")
T = TypeVar("T")

# One call's results share their memory, which a local client's pool should be able to hold.
_MAX_CALL_BYTES, _MAX_CALL_TENSORS = 1 << 30, 4096


class Read(NamedTuple):
    operation: Operation
    itemsize: int
    nbytes: int

    @staticmethod
    def of(view: View) -> "Read":
        return Read(view, view.itemsize, view.nbytes)


def fetch(
    client: Client, reads: Mapping[K, Read], convert: Callable[[Array], T], options: CallOptions
) -> dict[K, T]:
    """The converted result of each read under its key, in order."""
    results: dict[K, Any] = dict.fromkeys(reads)
    for batch in batches(reads):
        arrays = client.run(batch.values(), **options)
        results.update(zip(batch, map(convert, arrays), strict=True))
        del arrays  # If `convert` copies, the next call can use this memory.
    return results


def batches(reads: Mapping[K, Read]) -> Iterator[dict[K, Operation]]:
    """Wider elements come first, so that every result is aligned where it arrives."""
    batch: dict[K, Operation] = {}
    size = 0
    for key, read in sorted(reads.items(), key=lambda item: -item[1].itemsize):
        if batch and (size + read.nbytes > _MAX_CALL_BYTES or len(batch) == _MAX_CALL_TENSORS):
            yield batch
            batch, size = {}, 0
        batch[key], size = read.operation, size + read.nbytes
    if batch:
        yield batch
