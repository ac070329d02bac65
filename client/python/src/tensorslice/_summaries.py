"""The steps of a view that sum up, under NumPy's names."""

from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from ._errors import InvalidArgumentError
from ._protocol import pb, summaries
from ._protocol.summaries import Axes, Factors

V_co = TypeVar("V_co", covariant=True)  # The class of views.
V = TypeVar("V")

_NAMES = [nan + name for nan in ("", "nan") for name in ("sum", "mean", "min", "max", "std", "var")]
NUMPY_REDUCTIONS: dict[Any, str] = {getattr(np, name): name for name in _NAMES}
NUMPY_REDUCTIONS |= {np.amin: "min", np.amax: "max"}


class _Reduction(Protocol[V_co]):
    def __call__(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> V_co: ...


def _reduction(function: str) -> Any:
    statistic = function.removeprefix("nan")

    def reduce(
        self: "Summaries[V]",
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> V:
        if ddof and statistic not in ("std", "var"):
            raise TypeError(f"{function} takes no ddof")
        if dtype is not None and statistic in ("min", "max", "count"):
            raise TypeError(f"{function} takes no dtype")
        view, step = self._as_view(), pb.Step()
        result = summaries.reduce(view, function, axis, dtype, ddof, keepdims, step.reduce)
        return cast(V, view._then(step, result.shape, result.dtype))

    reduce.__name__ = reduce.__qualname__ = function
    reduce.__doc__ = f"The {function} along axes or named dimensions, as a view."
    return reduce


class Summaries(Generic[V]):
    """A chain may have one of these steps. The server computes it, and sends only the result."""

    def _as_view(self) -> Any:
        raise NotImplementedError

    sum: _Reduction[V]
    mean: _Reduction[V]
    min: _Reduction[V]
    max: _Reduction[V]
    std: _Reduction[V]
    var: _Reduction[V]
    nansum: _Reduction[V]
    nanmean: _Reduction[V]
    nanmin: _Reduction[V]
    nanmax: _Reduction[V]
    nanstd: _Reduction[V]
    nanvar: _Reduction[V]
    count: _Reduction[V]  # Of the elements that are not NaN.

    def coarsen(self, factors: Factors, method: str = "mean") -> V:
        """The "mean", "min", "max" or "mode" of each box of `factors`, in the tensor's type."""
        view, step = self._as_view(), pb.Step()
        return cast(
            V, view._then(step, summaries.coarsen(view, factors, method, step.coarsen).shape)
        )


for _name in (*_NAMES, "count"):
    setattr(Summaries, _name, _reduction(_name))


def reduction_of_numpy(
    function: Any, arguments: Any, options: Any
) -> tuple[str, dict[str, Any]] | None:
    """The method and its arguments that do what the call of a NumPy function does, if any do."""
    if (name := NUMPY_REDUCTIONS.get(function)) is None or not arguments:
        return None
    order = ["axis", "dtype", "out", "ddof", "keepdims"]
    if name.endswith(("min", "max")):
        order.remove("dtype")
    if not name.endswith(("std", "var")):
        order.remove("ddof")
    given = dict(zip(order, arguments[1:], strict=False)) | options
    given = {key: value for key, value in given.items() if value is not vars(np)["_NoValue"]}
    if "correction" in given and "ddof" in order and "ddof" not in given:
        given["ddof"] = given.pop("correction")
    if (
        given.pop("out", None) is not None
        or len(arguments) > len(order) + 1
        or given.keys() - order
    ):
        return None
    return name, given


def view_of_numpy_call(
    source: Summaries[V], function: Any, arguments: Any, options: Any
) -> V | None:
    """`source` stands for the first argument. Without a view, NumPy should read and do the work."""
    reduction, whole = reduction_of_numpy(function, arguments, options), source._as_view()
    if reduction is None or summaries.is_summary(pb.Operation.FromString(whole._operation)):
        return None
    try:
        return cast(V, getattr(whole, reduction[0])(**reduction[1])) if whole.ndim else None
    except InvalidArgumentError as error:
        if error.reason == "INVALID_SHAPE":
            raise
        return None
