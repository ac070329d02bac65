"""What makes xarray keep a remote tensor as it is, and index it, where it would read it all."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ._values import Array


def _unary(apply: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda self: apply(np.asarray(self))


def _binary(apply: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    return (
        lambda self, other: apply(np.asarray(self), other),
        lambda self, other: apply(other, np.asarray(self)),
    )


class DuckArray:
    """Whatever computes reads the whole tensor, and gives NumPy's result."""

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        # Functions that make an array take this path for `like=`, and have no such attribute.
        return getattr(function, "_implementation", function)(*arguments, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, DuckArray) for out in options.get("out", ())):
            return NotImplemented

        def read(value: Any) -> Any:
            return np.asarray(value) if isinstance(value, DuckArray) else value

        return getattr(ufunc, method)(*map(read, inputs), **{k: read(options[k]) for k in options})

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        return np.asarray(self).round(decimals, out)

    @property
    def real(self) -> Array:
        return np.asarray(self).real

    @property
    def imag(self) -> Array:
        return np.asarray(self).imag

    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(operator.abs), _unary(operator.invert)
    __add__, __radd__ = _binary(operator.add)
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(operator.mul)
    __matmul__, __rmatmul__ = _binary(operator.matmul)
    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv)
    __mod__, __rmod__ = _binary(operator.mod)
    __pow__, __rpow__ = _binary(operator.pow)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
