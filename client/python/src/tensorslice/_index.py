"""Turns what stands between NumPy's brackets into an Index message.

The server checks positions against the tensor. This checks what the message cannot express.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ._errors import InvalidIndexError
from ._values import Array
from ._wire import Message

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


class Fold(NamedTuple):
    """An index array travels flat. This gives its axis of the result the array's shape back."""

    axis: int  # From the end if negative.
    shape: tuple[int, ...]

    def apply(self, flat: tuple[int, ...]) -> tuple[int, ...]:
        axis = self.axis % len(flat)
        return flat[:axis] + self.shape + flat[axis + 1 :]


class Encoded(NamedTuple):
    fold: Fold | None = None
    size_bound: int | None = None  # The result has no more elements than this.


def encode_index(index: Any, shape: tuple[int, ...] | None, message: Message) -> Encoded:
    """Fills `message`. `shape` is the source's, if it is known."""
    terms = [_classify(term) for term in (index if isinstance(index, tuple) else (index,))]
    lengths = _axis_lengths(terms, shape)
    message.SetInParent()
    add = message.terms.add
    fold, size = None, 1
    for at, (term, length) in enumerate(zip(terms, lengths, strict=False)):
        if isinstance(term, slice):
            size *= _encode_slice(term, length or 0, add().slice)
        elif isinstance(term, int):
            add().position = term
        elif term is None:
            add().new_axis.SetInParent()
        elif term is Ellipsis:
            add().ellipsis.SetInParent()
            size *= length or 0
        else:
            positions = _positions_of_mask(term, length) if term.dtype == bool else term
            entries = add().list
            entries.SetInParent()
            entries.positions.extend(positions.reshape(-1).tolist())
            size *= positions.size
            if positions.ndim > 1:
                fold = Fold(_list_axis(terms, at), positions.shape)
    return Encoded(fold, None if lengths[-1] is None else size * lengths[-1])


def _refusal(text: str) -> InvalidIndexError:
    return InvalidIndexError(text, reason="INVALID_INDEX")


def _classify(term: Any) -> Any:
    """Returns a slice, None, Ellipsis, an int, or an array of rank 1 or more."""
    if term is None or term is Ellipsis or isinstance(term, slice):
        return term
    if type(term) is not int:
        array = np.asarray(term)
        if array.size == 0 and not hasattr(term, "dtype"):  # NumPy would call [] floats.
            return array.astype(np.int64)
        if array.dtype == bool:
            if array.ndim == 1:
                return array
            raise _refusal(f"a boolean index must have 1 axis, not {array.ndim}")
        if array.ndim:
            return _checked_positions(array)
        try:
            term = operator.index(term)
        except TypeError:
            raise _refusal(
                "an index is made of integers, slices, ..., None and an array of integers or "
                f"booleans, not {type(term).__name__}"
            ) from None
    if not INT64_MIN <= term <= INT64_MAX:
        raise _refusal(f"index {term} does not fit 64 bits")
    return term


def _checked_positions(array: Array) -> Array:
    if array.dtype.kind not in "iu":
        raise _refusal(f"an index array must hold integers or booleans, not {array.dtype}")
    if array.dtype.kind == "u" and int(array.max(initial=0)) > INT64_MAX:
        raise _refusal(f"index {array.max()} does not fit 64 bits")
    return array


def _axis_lengths(terms: list[Any], shape: tuple[int, ...] | None) -> list[int | None]:
    """How many of the source's elements each term spans, and lastly how many the rest does.

    All are None if the shape is unknown.
    """
    if shape is None:
        return [None] * (len(terms) + 1)
    spare = len(shape) - sum(term is not None and term is not Ellipsis for term in terms)
    if spare < 0:
        raise _refusal(f"too many indexes for rank {len(shape)}: {len(shape) - spare}")
    lengths: list[int | None] = []
    axis = 0
    for term in terms:
        if term is Ellipsis:
            lengths.append(math.prod(shape[axis : axis + spare]))
            axis, spare = axis + spare, 0
        elif term is None:
            lengths.append(1)
        else:
            lengths.append(shape[axis])
            axis += 1
    return [*lengths, math.prod(shape[axis:])]


def clamped(number: Any) -> int:
    """No axis is longer than 64 bits can say, so a clamped bound or step selects the same."""
    value = operator.index(number)
    return value if INT64_MIN <= value <= INT64_MAX else INT64_MAX if value > 0 else INT64_MIN


def _encode_slice(term: slice, length: int, message: Message) -> int:
    """Returns how many of `length` positions the slice selects."""
    message.SetInParent()
    if term.start is not None:
        message.start = clamped(term.start)
    if term.stop is not None:
        message.stop = clamped(term.stop)
    if term.step is not None:
        message.step = clamped(term.step)
        if message.step == 0:
            return 0  # The server refuses it, as it does in every dialect.
    return len(range(*term.indices(length)))


def _positions_of_mask(mask: Array, length: int | None) -> Array:
    if length is None:
        raise _refusal("a boolean index needs the tensor's shape: use the tensor, not its name")
    if len(mask) not in (length, 0):  # NumPy lets an empty one pass.
        raise _refusal(f"a boolean index of length {len(mask)} is on an axis of length {length}")
    return np.flatnonzero(mask)


def _list_axis(terms: list[Any], at: int) -> int:
    """Where NumPy puts the axis of the list `terms[at]`. This does not depend on the rank."""
    picks = [i for i, term in enumerate(terms) if isinstance(term, int | np.ndarray)]
    if picks[-1] - picks[0] >= len(picks):  # Something stands between them.
        return 0
    if any(term is Ellipsis for term in terms[:at]):
        return picks[-1] - len(terms)
    return picks[0]


def not_text(index: Any) -> Any:
    """Between brackets a string is a mistake, as it is in NumPy."""
    if isinstance(index, str):
        raise _refusal("a str is no index: pass index text to read()")
    return index


def as_numpy_returns(result: Array, index: Any) -> Any:
    """In NumPy, an index that picks one element gives a scalar, unless it has an ellipsis."""
    if result.ndim:
        return result
    terms = index if isinstance(index, tuple) else (index,)
    return result if any(term is Ellipsis for term in terms) else result[()]
