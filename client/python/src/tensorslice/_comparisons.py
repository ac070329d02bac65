"""How the handle of a stored tensor compares."""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ._values import TensorInfo


def _elementwise(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if isinstance(other, TensorInfo) and compare in (operator.eq, operator.ne):
            same = TensorInfo.__eq__(self, other)
            return same if compare is operator.eq or same is NotImplemented else not same
        if isinstance(other, numbers.Number | list | tuple | range) or hasattr(other, "__array__"):
            return compare(np.asarray(self), other)
        return NotImplemented

    return method


class Comparable(TensorInfo):
    """A comparison with a number or an array reads the tensor, and gives NumPy's result.

    Two handles are equal if they are of the same version of the same tensor. That reads nothing,
    and lets them be the keys of a dict.
    """

    __eq__ = _elementwise(operator.eq)
    __ne__ = _elementwise(operator.ne)
    __lt__ = _elementwise(operator.lt)
    __le__ = _elementwise(operator.le)
    __gt__ = _elementwise(operator.gt)
    __ge__ = _elementwise(operator.ge)
    __hash__ = TensorInfo.__hash__

    def __contains__(self, value: object) -> bool:
        return value in np.asarray(self)
