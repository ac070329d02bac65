"""The operations of a batch. docs/operations.md says what each computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._values import Array, Stored, TensorSpec, ViewSpec

Integers: TypeAlias = Sequence[SupportsIndex] | Array
Number: TypeAlias = int | float | np.integer[Any] | np.floating[Any]
Framework: TypeAlias = Literal["numpy", "onnx", "openvino", "tensorflow", "pytorch"]


@dataclass(frozen=True)
class StridedSlice:
    """TensorFlow's and MindSpore's operator. Bit i of a mask belongs to entry i of `begin`."""

    begin: Integers
    end: Integers
    strides: Integers = ()
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0


@dataclass(frozen=True)
class OnnxSlice:
    """ONNX's Slice-13, which is also OpenVINO's Slice-8."""

    starts: Integers
    ends: Integers
    axes: Integers = ()
    steps: Integers = ()


@dataclass(frozen=True)
class ArmSlice:
    """Arm Compute Library's CLSlice. Coordinate 0 is the innermost axis."""

    starts: Integers
    ends: Integers


@dataclass(frozen=True)
class Range:
    """The values from `start` up to but excluding `limit`, counted and computed as `like` does.

    Without `dtype`, the type is the one that framework would choose.
    """

    start: Number
    limit: Number
    delta: Number = 1
    dtype: DTypeLike | None = None
    like: Framework = "numpy"


Term: TypeAlias = SupportsIndex | slice | EllipsisType | ArrayLike | None
Dialect: TypeAlias = StridedSlice | OnnxSlice | ArmSlice

# What could stand between NumPy's brackets, the same as text, or another framework's operator.
Index: TypeAlias = Term | tuple[Term, ...] | str | Dialect

# A stored tensor or its name, a view, an array to send, or, for `validate`, a type and shape alone.
Source: TypeAlias = str | Stored | TensorSpec | ArrayLike

Operation: TypeAlias = tuple[Source, Index] | ViewSpec | Range
