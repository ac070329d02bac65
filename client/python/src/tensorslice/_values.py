"""The plain values that calls take and return."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's type and shape, without its elements."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class TensorInfo(TensorSpec):
    """One version of a stored tensor. Versions are opaque: compare them only for equality."""

    name: str
    version: str

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        """Always true, like other handles: the elements are not here to be asked."""
        return True


@dataclass(frozen=True)
class Stored:
    """Names a stored tensor. Unless `version` is empty, calls fail on any other version."""

    name: str
    version: str = ""


@dataclass(frozen=True)
class Manifest:
    """What a batch yields, and what it reads."""

    results: tuple[TensorSpec, ...]  # One for each operation.
    versions: tuple[str, ...]  # Of each operation's source; empty unless that is stored.


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive elements of one result, in row-major order."""

    result: int  # The operation's position in the batch.
    offset: int  # In elements, from the start of that result.
    values: Array  # Flat and writable. They are yours to keep.


@dataclass(frozen=True)
class Progress:
    """Bytes of tensor data moved so far. `to_receive` is 0 until the results are described."""

    sent: int
    to_send: int
    received: int
    to_receive: int


@dataclass(frozen=True)
class ServerInfo:
    version: str
    device: str
    threads: int
    limits: Mapping[str, int]  # Such as "max_operations": the fields of tensorslice.v1.Limits.
    features: tuple[str, ...] = ()  # What it can do beyond the first release, such as "views".
