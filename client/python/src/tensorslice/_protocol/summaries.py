"""The steps that sum up. Each fills in a message, and returns the result's type and shape."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._errors import InvalidArgumentError, InvalidIndexError
from .._values import TensorSpec, ViewSpec
from . import pb, wire

Axes: TypeAlias = SupportsIndex | str | Sequence[SupportsIndex | str] | None
Factors: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | Mapping[Any, SupportsIndex]
Names: TypeAlias = list[str | None]

_STATISTICS = pb.values_of("Statistic", "STATISTIC_")
_COARSENINGS = ("mean", "min", "max", "mode", "nanmean", "nanmin", "nanmax")


def is_summary(operation: pb.Operation) -> bool:
    return any(step.WhichOneof("kind") in ("reduce", "coarsen") for step in operation.steps)


def reduce(
    view: ViewSpec,
    function: str,
    axis: Axes,
    dtype: DTypeLike | None,
    ddof: float,
    keepdims: bool,
    message: pb.Reduce,
) -> TensorSpec:
    if dtype is not None:
        message.data_type = wire.data_type_of(dtype)
        if view.dtype.kind == "c" and np.dtype(dtype).kind != "c":
            text = f"cannot cast {view.dtype} to {dtype}, which would drop the imaginary parts"
            raise InvalidArgumentError(text, reason="UNSUPPORTED_TYPE")
        if function.endswith(("std", "var")) and np.dtype(dtype).kind not in "fV":
            text = f"{function} takes only a float as its dtype"
            raise InvalidArgumentError(text, reason="UNSUPPORTED_TYPE")
    statistic = _encode_statistic(view, function, message)
    axes = list(range(view.ndim)) if axis is None else _positions(view, axis)
    if statistic in ("min", "max") and (empty := [at for at in axes if view.shape[at] == 0]):
        text = f"axis {empty[0]} is empty, so it has no {function}"
        raise InvalidArgumentError(text, reason="INVALID_SHAPE")
    message.axes.SetInParent()
    message.axes.positions.extend(axes)
    message.keepdims, message.ddof = bool(keepdims), ddof
    lengths = [1 if at in axes else length for at, length in enumerate(view.shape)]
    shape = [length for at, length in enumerate(lengths) if keepdims or at not in axes]
    if dtype is not None:
        return TensorSpec(wire.dtype_of(message.data_type), tuple(shape))
    return TensorSpec(_result_type(statistic, view.dtype), tuple(shape))


def coarsen(view: ViewSpec, factors: Factors, method: str, message: pb.Coarsen) -> TensorSpec:
    if method not in _COARSENINGS:
        raise InvalidArgumentError(
            f"method must be one of {', '.join(_COARSENINGS)}, not {method!r}"
        )
    _encode_statistic(view, method, message)
    if isinstance(factors, Mapping):
        by_axis = dict(zip(_positions(view, list(factors)), factors.values(), strict=True))
        factors = [by_axis.get(axis, 1) for axis in range(view.ndim)]
    given = list(factors) if isinstance(factors, Iterable) else [factors]
    sides = [operator.index(each) for each in (given * view.ndim if len(given) == 1 else given)]
    if len(sides) != view.ndim or min(sides, default=1) < 1:
        text = f"coarsen takes a factor of at least 1 for each of {view.ndim} axes, not {factors}"
        raise InvalidArgumentError(text, reason="INVALID_SHAPE")
    message.factors.extend(sides)
    return TensorSpec(view.dtype, tuple(-(-n // f) for n, f in zip(view.shape, sides, strict=True)))


def _encode_statistic(view: ViewSpec, function: str, message: pb.Reduce | pb.Coarsen) -> str:
    """Returns the function's name without "nan"."""
    if is_summary(pb.Operation.FromString(view._operation)):
        text = "a chain may have only one summary; read the first, and sum that up with NumPy"
        raise InvalidIndexError(text, reason="INVALID_INDEX")
    statistic, dtype = function.removeprefix("nan"), view.dtype
    if dtype.kind in "mMc":
        is_known = statistic in (("sum", "mean") if dtype.kind == "c" else ("min", "max"))
        is_known |= statistic == "count"
    else:
        is_known = dtype.kind not in "SU" and dtype.names is None and dtype.itemsize <= 8
    if not is_known:
        raise InvalidArgumentError(f"{dtype} has no {function}", reason="UNSUPPORTED_TYPE")
    message.statistic, message.skip_nan = _STATISTICS[statistic], statistic != function
    return statistic


def _result_type(statistic: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if statistic == "count":
        return np.dtype(np.int64)
    if dtype.kind not in "biu" or statistic in ("min", "max"):
        return dtype
    return np.dtype("f8" if statistic != "sum" else "u8" if dtype.kind == "u" else "i8")


def _positions(view: ViewSpec, axis: Any) -> list[int]:
    positions = []
    for each in axis if isinstance(axis, tuple | list) else (axis,):
        position = _position_of_name(view, each) if isinstance(each, str) else operator.index(each)
        if not -view.ndim <= position < view.ndim:
            text = f"axis {position} is out of range for rank {view.ndim}"
            raise InvalidIndexError(text, reason="INVALID_INDEX")
        positions.append(position % view.ndim)
    if len(set(positions)) < len(positions):
        raise InvalidIndexError(f"{axis} has an axis twice", reason="INVALID_INDEX")
    return positions


def _position_of_name(view: ViewSpec, name: str) -> int:
    operation = pb.Operation.FromString(view._operation)
    names = _after_index(operation.index, list(view.tensor.dims or ()))
    for step in operation.steps:
        names = _after_step(step, names) if names else names
    if names.count(name) == 1:
        return names.index(name)
    if name in names:
        text = f"several axes are named {name!r}; give the axis's position"
    elif known := ", ".join(repr(each) for each in names if each):
        text = f"no axis is named {name!r}; the names are {known}"
    else:
        text = f"no axis is named {name!r}; give the axis's position"
    raise InvalidIndexError(text, reason="INVALID_INDEX")


def _after_step(step: pb.Step, names: Names) -> Names:
    """The names of the axes after a step, or none if they are lost."""
    match step.WhichOneof("kind"):
        case "index":
            return _after_index(step.index, names)
        case "transpose":
            return [names[axis] for axis in step.transpose.axes] or names[::-1]
        case "windows":
            return [None, *names]
        case "reshape":
            return []
    return names


def _after_index(index: pb.Index, names: Names) -> Names:
    kinds = [term.WhichOneof("kind") for term in index.terms]
    arrays = [term.array for term in index.terms if term.HasField("array")]
    is_outer = index.mode == pb.values_of("IndexMode", "INDEX_MODE_")["outer"]
    is_lone = not index.mode and len(arrays) + kinds.count("position") == 1
    if not names or (arrays and not (is_outer or is_lone)):
        return []
    if any(len(array.shape) != 1 for array in arrays):
        return []
    untouched = len(names) - len(arrays) - kinds.count("position") - kinds.count("slice")
    after: Names = []
    for kind in kinds:
        count = {"new_axis": 0, "ellipsis": untouched}.get(kind or "", 1)
        taken, names = names[:count], names[count:]
        after += [None] if kind == "new_axis" else [] if kind == "position" else taken
    return after + names
