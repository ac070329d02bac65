"""Reductions whose first stage, one task for each chunk, runs on a server."""

from functools import partial
from typing import Any

import dask.array
import numpy as np

from .._protocol import pb
from .._values import Array
from .._view import View

_dask: Any = dask.array
_NAMES = {number: name for name, number in pb.values_of("Statistic", "STATISTIC_").items()}

# For a mean, `total` is the sum. For a variance it is the mean, and `squares` sums the squared
# distances from it.
_PARTS = np.dtype([("count", "i8"), ("total", "f8"), ("squares", "f8")])


class _HeldView:
    """What dask takes for an array, and whose chunks are more of its kind."""

    def __init__(self, view: View) -> None:
        self.view, self.shape, self.dtype, self.ndim = view, view.shape, view.dtype, view.ndim

    def __getitem__(self, index: Any) -> "_HeldView":
        return _HeldView(self.view.lazy[index])

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return "unread", *self.view.__dask_tokenize__()


def reduce_by_chunks(view: View, chunks: Any, whole: View, split_every: Any) -> Any:
    """The dask array of `whole`, which is a reduction of `view`. None if there is no way."""
    step = pb.Operation.FromString(whole._operation).steps[-1].reduce
    statistic, skips_nan = _NAMES[step.statistic], step.skip_nan and view.dtype.kind == "f"
    if step.data_type and whole.dtype != "f8":
        return None
    meta = np.empty((0,) * view.ndim, view.dtype)
    unread = _dask.from_array(_HeldView(view), chunks, meta=meta, asarray=False, fancy=False)
    is_wide = whole.dtype.kind == "f" and statistic not in ("min", "max")
    return _dask.reduction(
        unread,
        partial(_of_chunk, statistic=statistic, skips_nan=skips_nan, is_wide=is_wide),
        partial(
            _result, statistic=statistic, skips_nan=skips_nan, ddof=step.ddof, type=whole.dtype
        ),
        combine=partial(_combined, statistic=statistic, skips_nan=skips_nan),
        axis=tuple(step.axes.positions),
        keepdims=step.keepdims,
        dtype=whole.dtype,
        split_every=split_every,
        name=statistic,
        meta=np.empty((0,) * whole.ndim, whole.dtype),
    )


def _of_chunk(
    chunk: _HeldView | Array,
    axis: Any,
    keepdims: bool,
    statistic: str,
    skips_nan: bool,
    is_wide: bool,
) -> Array:
    if isinstance(chunk, np.ndarray):  # dask is asking for the type.
        return chunk
    view = chunk.view

    def asked(name: str) -> View:
        reduce = getattr(view, "nan" + name if skips_nan else name)
        summary: View = reduce(axis, "f8" if is_wide else None, keepdims=keepdims)
        return summary

    if statistic in ("sum", "min", "max"):
        return np.asarray(asked(statistic))
    views = [asked("sum")] if statistic == "mean" else [asked("mean"), asked("var")]
    views += [view.count(axis, keepdims=keepdims)] if skips_nan else []
    answers = view.tensor._client.run(views)
    parts = np.zeros(views[0].shape, _PARTS)
    parts["count"] = answers[-1] if skips_nan else view.size // views[0].size
    parts["total"] = np.where(parts["count"], answers[0], 0)
    if statistic != "mean":
        parts["squares"] = np.where(parts["count"], answers[1] * parts["count"], 0)
    return parts


def _combined(parts: Array, axis: Any, keepdims: bool, statistic: str, skips_nan: bool) -> Any:
    if statistic in ("min", "max"):
        of_two = getattr(np, "f" + statistic if skips_nan else statistic + "imum")
        return of_two.reduce(parts, axis, keepdims=keepdims)
    if parts.dtype != _PARTS:
        return parts.sum(axis, keepdims=keepdims)
    counts = parts["count"]
    both = np.zeros(counts.sum(axis, keepdims=True).shape, _PARTS)
    both["count"] = counts.sum(axis, keepdims=True)
    with np.errstate(invalid="ignore"):
        if statistic == "mean":
            both["total"] = parts["total"].sum(axis, keepdims=True)
        else:
            total = (parts["total"] * counts).sum(axis, keepdims=True)
            both["total"] = total / np.maximum(both["count"], 1)
            between = counts * np.where(counts, parts["total"] - both["total"], 0) ** 2
            both["squares"] = (parts["squares"] + between).sum(axis, keepdims=True)
    return both if keepdims else both.squeeze(axis)


def _result(
    parts: Array, axis: Any, keepdims: bool, statistic: str, skips_nan: bool, ddof: float, type: Any
) -> Any:
    result = _combined(parts, axis, keepdims, statistic, skips_nan)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        if result.dtype == _PARTS and statistic == "mean":
            result = result["total"] / result["count"]
        elif result.dtype == _PARTS:
            freedom = np.maximum(result["count"] - ddof, 0)
            result = np.where(skips_nan & (freedom == 0), np.nan, result["squares"] / freedom)
            result = np.sqrt(result) if statistic == "std" else result
        return np.asarray(result).astype(type)[()]
