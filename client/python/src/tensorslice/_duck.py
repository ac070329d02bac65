"""What makes tensors and views act as arrays in Python's operators and NumPy's functions."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _foreign
from ._values import Array


def _unary(apply: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda self: apply(np.asarray(self))


def _binary(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: apply(np.asarray(self), other)


def _both_ways(apply: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    return _binary(apply), lambda self, other: apply(other, np.asarray(self))


def _to_scalar(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Only one element converts. For any other size NumPy raises its error on a stand-in."""

    def method(self: Any) -> Any:
        if self.size == 1:
            return convert(np.asarray(self))
        return convert(np.broadcast_to(np.zeros((), self.dtype), self.shape))

    return method


class DuckArray:
    """Whatever computes reads all of the elements, and gives NumPy's result.

    NumPy's ufuncs read through `__array__`. There is no `__array_ufunc__`, since xarray takes what
    has both that and `chunks` for dask's kind of array.
    """

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        """Without this method, xarray would read all of a tensor that it is given."""
        if function.__name__ == "astype":  # numpy.astype takes only NumPy's own arrays.
            arguments = np.asarray(self), *arguments[1:]
        # Functions that make an array take this path for `like=`, and have no such attribute.
        result = getattr(function, "_implementation", function)(*arguments, **options)
        # Those that call a method, such as `transpose`, have made a view.
        return np.asarray(result) if isinstance(result, DuckArray) else result

    def __dlpack__(self, **options: Any) -> Any:
        """Reads all elements in one call. Without this, PyTorch would ask a row at a time."""
        return _foreign.exporter_of(np.asarray(self)).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        return np.asarray(self).round(decimals, out)

    @property
    def real(self) -> Array:
        return np.asarray(self).real

    @property
    def imag(self) -> Array:
        return np.asarray(self).imag

    __hash__ = object.__hash__
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __contains__ = _binary(operator.contains)

    __bool__, __index__ = _to_scalar(bool), _to_scalar(operator.index)
    __int__, __float__, __complex__ = _to_scalar(int), _to_scalar(float), _to_scalar(complex)

    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(operator.abs), _unary(operator.invert)
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
