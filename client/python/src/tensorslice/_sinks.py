"""Where the bytes of a batch's results go."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from ._errors import InvalidArgumentError
from ._values import Array, Chunk, TensorSpec
from ._wire import is_masked

T = TypeVar("T")


class Sink(ABC, Generic[T]):
    def overwrites(self, array: Array) -> bool:
        return False

    @abstractmethod
    def open(self, results: Sequence[TensorSpec]) -> None:
        """Called once, before any bytes."""

    @abstractmethod
    def take(self, data: memoryview) -> Sequence[Chunk]:
        """Takes the next bytes, which may span results. Returns what to hand the caller at once."""

    @abstractmethod
    def close(self) -> T:
        """Called once all bytes are there."""


class _Cursor:
    """Cuts consecutive bytes at the ends of parts with the given sizes."""

    def __init__(self, sizes: list[int]) -> None:
        self._sizes = sizes
        self._part = self._offset = 0

    def cut(self, data: memoryview) -> list[tuple[int, int, memoryview]]:
        """Each piece's part, its offset there, and its bytes."""
        pieces = []
        while data:
            room = self._sizes[self._part] - self._offset
            if room == 0:
                self._part, self._offset = self._part + 1, 0
                continue
            piece, data = data[:room], data[room:]
            pieces.append((self._part, self._offset, piece))
            self._offset += len(piece)
        return pieces


class _Filling(Sink[T]):
    """Fills new arrays, or the caller's. One of those that is laid out unlike the wire is written
    at the end, from a copy."""

    def __init__(self, out: Sequence[Array] | None) -> None:
        self._out = None if out is None else list(out)
        for array in self._out or ():
            if not isinstance(array, np.ndarray):
                raise TypeError(f"out must be a numpy.ndarray, not {type(array).__name__}")
            if not array.flags.writeable:
                raise InvalidArgumentError("out is read-only")
            if is_masked(array):
                raise InvalidArgumentError("out has masked elements, which would hide the result")

    def overwrites(self, array: Array) -> bool:
        return any(np.may_share_memory(array, out) for out in self._out or ())

    def open(self, results: Sequence[TensorSpec]) -> None:
        if self._out is None:
            self._arrays = [np.empty(spec.shape, spec.dtype) for spec in results]
        elif len(self._out) == len(results):
            self._arrays = list(map(_landing, self._out, results))
        else:
            raise InvalidArgumentError(f"out has {len(self._out)} arrays, not {len(results)}")
        self._bytes = [np.asarray(array).reshape(-1).view(np.uint8) for array in self._arrays]
        self._cursor = _Cursor([len(each) for each in self._bytes])

    def take(self, data: memoryview) -> Sequence[Chunk]:
        for part, offset, piece in self._cursor.cut(data):
            # Unlike a memoryview, NumPy lets other threads run while it copies.
            self._bytes[part][offset : offset + len(piece)] = np.frombuffer(piece, np.uint8)
        return ()

    def _filled(self) -> list[Array]:
        if self._out is None:
            return self._arrays
        for out, array in zip(self._out, self._arrays, strict=True):
            if out is not array:
                out[...] = array
        return self._out


def _landing(out: Array, spec: TensorSpec) -> Array:
    dtype = out.dtype if out.dtype.isnative else out.dtype.newbyteorder()
    if (dtype, out.shape) != (spec.dtype, spec.shape):
        raise InvalidArgumentError(
            f"out is {out.dtype} {out.shape}, but the result is {spec.dtype} {spec.shape}"
        )
    return out if out.flags.c_contiguous and out.dtype.isnative else np.empty(spec.shape, dtype)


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
    """Results that are alike, along a new first axis. That is the order they arrive in."""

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
    """Keeps nothing: hands each piece on as it comes."""

    def open(self, results: Sequence[TensorSpec]) -> None:
        self._results = results
        self._cursor = _Cursor([spec.nbytes for spec in results])

    def take(self, data: memoryview) -> Sequence[Chunk]:
        chunks = []
        for result, offset, piece in self._cursor.cut(data):
            dtype = self._results[result].dtype
            # Within its message a piece is neither aligned nor writable.
            values = np.frombuffer(piece, np.uint8).copy().view(dtype)
            chunks.append(Chunk(result, offset // dtype.itemsize, values))
        return chunks

    def close(self) -> None:
        pass
