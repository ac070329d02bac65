"""The steps of a view. Each function fills in a message, and returns the shape that results."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .._values import Shape, TensorSpec
from . import pb
from .index import INT64_MAX, INT64_MIN, checked_positions, encode_array

PAD_MODES = pb.values_of("PadMode", "PAD_MODE_")


def integers(arguments: tuple[Any, ...]) -> list[int]:
    """Takes `f(2, 3)` and `f((2, 3))` alike."""
    if len(arguments) == 1 and isinstance(arguments[0], Iterable):
        arguments = tuple(arguments[0])
    return [operator.index(each) for each in arguments]


def transpose(shape: Shape, axes: list[int], message: pb.Transpose) -> Shape:
    rank = len(shape)
    if axes and sorted(axis + rank * (axis < 0) for axis in axes) != list(range(rank)):
        raise InvalidArgumentError(
            f"{tuple(axes)} is no order of the axes of a tensor of rank {rank}"
        )
    message.SetInParent()
    message.axes.extend(axes)
    return tuple(shape[axis] for axis in axes) if axes else shape[::-1]


def reshape(shape: Shape, lengths: list[int], message: pb.Reshape) -> Shape:
    size, known = math.prod(shape), math.prod(length for length in lengths if length != -1)
    result = [size // known if length == -1 and known else length for length in lengths]
    if lengths.count(-1) > 1 or min(result, default=0) < 0 or math.prod(result) != size:
        raise InvalidArgumentError(
            f"cannot reshape {shape}, which has {size} elements, to {tuple(lengths)}"
        )
    message.SetInParent()
    message.shape.extend(result)
    return tuple(result)


def pad(spec: TensorSpec, widths: Any, mode: str, values: Any, message: pb.Pad) -> Shape:
    shape = spec.shape
    if mode not in PAD_MODES:
        raise InvalidArgumentError(f"mode must be one of {', '.join(PAD_MODES)}, not {mode!r}")
    if isinstance(widths, dict):
        pairs: list[Any] = [(0, 0)] * len(shape)
        for axis, width in widths.items():
            pairs[axis] = width if isinstance(width, Iterable) else (width, width)
        widths = pairs
    flat = [operator.index(width) for width in _pairs("pad_width", widths, len(shape))]
    if min(flat, default=0) < 0:
        raise InvalidArgumentError("pad_width cannot be negative")
    message.mode = PAD_MODES[mode]
    message.widths.extend(flat)
    if values is not None:
        if mode != "constant":
            raise InvalidArgumentError("only the mode 'constant' takes constant_values")
        if spec.dtype.kind in "SU":
            text = "text is padded only with empty texts"
            raise InvalidArgumentError(text, reason="UNSUPPORTED_TYPE")
        if spec.dtype.kind in "mM":
            values = np.asarray(values).astype(spec.dtype).astype(np.int64)
        for value in _pairs("constant_values", values, len(shape)):
            encode_number(value, message.values.add())
    return tuple(length + flat[2 * axis] + flat[2 * axis + 1] for axis, length in enumerate(shape))


def _pairs(name: str, given: Any, rank: int) -> list[Any]:
    """Two entries for each axis, for before and after it, from any of numpy.pad's forms."""
    array = np.asarray(given)
    if array.shape != (rank, 2):
        try:
            array = np.broadcast_to(array, (rank, 2))
        except ValueError:
            raise InvalidArgumentError(
                f"{name} must be a number, a pair, or a pair for each of the {rank} axes"
            ) from None
    flat: list[Any] = array.reshape(-1).tolist()
    return flat


def windows(shape: Shape, starts: Any, lengths: list[int], message: pb.Windows) -> Shape:
    corners = np.asarray(starts)
    corners = checked_positions(corners) if corners.size else np.empty((0, len(lengths)), np.int64)
    if corners.shape[1:] != (len(lengths),) and (corners.ndim, len(lengths)) != (1, 1):
        raise InvalidArgumentError(
            f"starts of shape {corners.shape} do not give a corner for windows of shape "
            f"{tuple(lengths)}"
        )
    if not 0 < len(lengths) <= len(shape) or min(lengths) < 0:
        raise InvalidArgumentError(
            f"windows of shape {tuple(lengths)} do not suit the shape {shape}"
        )
    encode_array(corners, message.starts)
    message.shape.extend(lengths)
    return (len(corners), *lengths, *shape[len(lengths) :])


def encode_number(number: Any, message: pb.Scalar) -> int | float:
    """Returns the number as it travels. Integers stay exact as far as 64 bits go."""
    try:
        whole = operator.index(number)
    except TypeError:
        if isinstance(number, complex) or not hasattr(number, "__float__"):
            raise TypeError(f"expected real numbers, not {type(number).__name__}") from None
    else:
        if INT64_MIN <= whole <= INT64_MAX:
            message.int_value = whole
            return whole
        if 0 <= whole < 2**64:
            message.uint_value = whole
            return whole
    message.float_value = float(number)
    return float(number)
