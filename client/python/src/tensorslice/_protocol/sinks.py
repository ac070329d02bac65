"""Where the bytes of a batch's results go."""

import bisect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from .._errors import InvalidArgumentError
from .._foreign import is_masked, to_write
from .._values import Array, Chunk, TensorSpec

T = TypeVar("T")


class Sink(ABC, Generic[T]):
    is_random_access = False  # Whether several threads may call `take` at once, in any order.

    def overwrites(self, array: Array) -> bool:
        return False

    def out_bytes(self) -> Array | None:
        """The caller's memory, if all of the results belong there just as they arrive."""
        return None

    def open(self, results: Sequence[TensorSpec]) -> None:
        """Called once, before any bytes."""
        self._results = results
        self._starts = [0, *itertools.accumulate([spec.nbytes for spec in results])]

    @abstractmethod
    def take(self, offset: int, data: memoryview) -> Sequence[Chunk]:
        """Takes bytes, which may span results. Returns what to hand the caller at once."""

    def adopt(self, block: Array) -> None:
        """Takes all the bytes at once. The results may be views of `block`."""
        self.take(0, block.data)

    @abstractmethod
    def close(self) -> T:
        """Called once all bytes are there."""

    def _cut(self, offset: int, data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        """Each piece's result, its offset there, and its bytes."""
        while data:
            result = bisect.bisect(self._starts, offset) - 1
            room = self._starts[result + 1] - offset
            yield result, offset - self._starts[result], data[:room]
            offset, data = offset + room, data[room:]


class _Filling(Sink[T]):
    """Fills new arrays, or the caller's. An `out` that is laid out unlike the wire is written at
    the end, from a copy."""

    is_random_access = True

    def __init__(self, out: Sequence[Array] | None) -> None:
        self._given = None if out is None else list(out)
        self._out = None if self._given is None else list(map(to_write, self._given))
        self._arrays: list[Array] | None = None
        self._bytes: list[Array] = []
        for array in self._out or ():
            if not array.flags.writeable:
                raise InvalidArgumentError("out is read-only")
            if is_masked(array):
                raise InvalidArgumentError("out has masked elements, which would hide the result")

    def overwrites(self, array: Array) -> bool:
        return any(np.may_share_memory(array, out) for out in self._out or ())

    def out_bytes(self) -> Array | None:
        if self._out and len(self._out) == 1 and _is_dense(self._out[0]):
            return _bytes_in(self._out[0])
        return None

    def open(self, results: Sequence[TensorSpec]) -> None:
        super().open(results)
        if self._out is None:
            return
        if len(self._out) != len(results):
            raise InvalidArgumentError(f"out has {len(self._out)} arrays, not {len(results)}")
        self._arrays = list(map(_landing, self._out, results))

    def take(self, offset: int, data: memoryview) -> Sequence[Chunk]:
        self._bytes = self._bytes or list(map(_bytes_in, self._landings()))
        for result, at, piece in self._cut(offset, data):
            # Unlike a memoryview, NumPy lets other threads run while it copies.
            self._bytes[result][at : at + len(piece)] = np.frombuffer(piece, np.uint8)
        return ()

    def adopt(self, block: Array) -> None:
        if self._out is None:
            places = zip(self._results, self._starts, strict=False)
            arrays = [np.ndarray(spec.shape, spec.dtype, block, start) for spec, start in places]
            self._arrays = [each if each.flags.aligned else each.copy() for each in arrays]
        elif (out := self.out_bytes()) is None or not np.may_share_memory(out, block):
            super().adopt(block)

    def _landings(self) -> list[Array]:
        if self._arrays is None:
            self._arrays = [np.empty(spec.shape, spec.dtype) for spec in self._results]
        return self._arrays

    def _filled(self) -> list[Array]:
        if self._out is None or self._given is None:
            return self._landings()
        for out, array in zip(self._out, self._landings(), strict=True):
            if out is not array:
                out[...] = array
        return self._given


def _is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative


def _bytes_in(array: Array) -> Array:
    return np.asarray(array).reshape(-1).view(np.uint8)


def _landing(out: Array, spec: TensorSpec) -> Array:
    dtype = out.dtype if out.dtype.isnative else out.dtype.newbyteorder()
    if (dtype, out.shape) != (spec.dtype, spec.shape):
        raise InvalidArgumentError(
            f"out is {out.dtype} {out.shape}, but the result is {spec.dtype} {spec.shape}"
        )
    return out if _is_dense(out) else np.empty(spec.shape, dtype)


class Arrays(_Filling[list[Array]]):
    """An array for each result."""

    def close(self) -> list[Array]:
        return self._filled()


class OneArray(_Filling[Array]):
    """The only result."""

    def __init__(self, out: Array | None) -> None:
        super().__init__(None if out is None else [out])

    def close(self) -> Array:
        return self._filled()[0]


class Stack(OneArray):
    """Results of one type and shape, along a new first axis, which is how they arrive."""

    def open(self, results: Sequence[TensorSpec]) -> None:
        if not results:
            raise InvalidArgumentError("there is nothing to stack")
        first = results[0]
        for position, spec in enumerate(results):
            if spec != first:
                error = InvalidArgumentError(
                    f"cannot stack result {position}, which is {spec.dtype} {spec.shape}, on "
                    f"result 0, which is {first.dtype} {first.shape}"
                )
                error.operation = position
                raise error
        super().open([TensorSpec(first.dtype, (len(results), *first.shape))])


class Chunks(Sink[None]):
    """Hands each piece on as it comes, and keeps only the start of a text that goes on."""

    def __init__(self) -> None:
        self._begun = bytearray()

    def take(self, offset: int, data: memoryview) -> Sequence[Chunk]:
        chunks = []
        for result, at, piece in self._cut(offset, data):
            dtype = self._results[result].dtype
            first = (at - len(self._begun)) // dtype.itemsize
            self._begun += piece  # Within its message a piece is neither aligned nor writable.
            if whole := len(self._begun) // dtype.itemsize:
                values, self._begun = self._begun, self._begun[whole * dtype.itemsize :]
                chunks.append(Chunk(result, first, np.frombuffer(values, dtype, whole)))
        return chunks

    def close(self) -> None:
        pass
