"""The plain values that calls take and return."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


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

    @property
    def _join(self) -> bytes:
        """The Join message that defines the name, or nothing."""
        return b""


@dataclass(frozen=True, eq=False, init=False)
class ViewSpec(TensorSpec):
    """What a call needs of a `View`: the result's type and shape, the tensor, and the steps."""

    tensor: Any
    _operation: bytes = field(repr=False)  # An Operation message, less its source.

    def __init__(self, dtype: np.dtype[Any], shape: Shape, tensor: Any, operation: bytes) -> None:
        vars(self).update(dtype=dtype, shape=shape, tensor=tensor, _operation=operation)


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
    values: Array  # Flat, writable, and the caller's to keep.


@dataclass(frozen=True)
class Progress:
    """Bytes of tensor data moved so far. `to_receive` is 0 until the results are described."""

    sent: int
    to_send: int
    received: int
    to_receive: int
    # Elements of the input of summaries. Both are 0 until one has taken a quarter of a second.
    summarized: int = 0
    to_summarize: int = 0


@dataclass(frozen=True)
class ServerInfo:
    version: str
    device: str
    threads: int
    limits: Mapping[str, int]  # Such as "max_operations": the fields of tensorslice.v1.Limits.
    features: tuple[str, ...] = ()  # Such as "views"; docs/api.md lists them.
