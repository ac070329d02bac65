"""Turns what stands between NumPy's brackets into an Index message.

The server checks positions against the tensor. This checks what the message cannot express, and
works out the result's shape.
"""

import enum
import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from . import _wire
from ._errors import InvalidIndexError
from ._values import Array
from ._wire import Message

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

Shape = tuple[int, ...]


class Mode(enum.IntEnum):
    """How arrays combine. The values are those of the wire."""

    NUMPY = 0
    OUTER = 1
    VECTORIZED = 2


class Form(enum.Enum):
    """How an index's only array travels. Every server knows a list, and an array is cheaper."""

    FOLDED_LIST = enum.auto()  # Whatever its rank.
    LIST = enum.auto()  # If its rank is 1.
    ARRAY = enum.auto()


class Fold(NamedTuple):
    """An index array travels flat. This gives its axis of the result the array's shape back."""

    axis: int  # From the end if negative.
    shape: Shape

    def apply(self, flat: Shape) -> Shape:
        axis = self.axis % len(flat)
        return flat[:axis] + self.shape + flat[axis + 1 :]


class Encoded(NamedTuple):
    fold: Fold | None = None
    shape: Shape | None = None  # The result's, if the source's is known.


_BOUNDS = frozenset([int, type(None), np.int64, np.int32, np.uint32, np.uint64])


def as_plain_text(index: Any, shape: Shape) -> tuple[str, Shape] | None:
    """A sound index without arrays as text, and its result's shape. Both are far cheaper to make
    than a message is. None means that the index should go to `encode_index`."""
    try:
        text = ",".join(map(_text_of, index)) if type(index) is tuple else _text_of(index)
        return text, _stand_in(shape)[index].shape
    except (TypeError, ValueError, IndexError, OverflowError):
        return None


@functools.lru_cache(maxsize=1024)
def _stand_in(shape: Shape) -> Array:
    return np.broadcast_to(np.uint8(0), shape)  # It takes no memory.


def _text_of(term: Any) -> str:
    """The server reads a number past 64 bits as Python would, so only types need checking."""
    if type(term) is slice:
        start, stop, step = term.start, term.stop, term.step
        if type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS:
            return f"{start}:{stop}" if step is None else f"{start}:{stop}:{step}"
    elif type(term) in _BOUNDS or term is Ellipsis:
        return str(term)
    raise TypeError


def encode_index(
    index: Any, shape: Shape | None, message: Message, form: Form, mode: Mode = Mode.NUMPY
) -> Encoded:
    """Fills `message`. `shape` is the source's, if it is known."""
    terms = [_classify(term) for term in (index if isinstance(index, tuple) else (index,))]
    spans = None if shape is None else _spans(terms, shape)
    arrays = [term for term in terms if type(term) is np.ndarray]
    is_list = len(arrays) == 1 and mode is Mode.NUMPY and _travels_as_list(arrays[0], form, spans)
    message.SetInParent()
    if arrays:
        message.mode = mode
    add = message.terms.add
    fold = None
    for at, term in enumerate(terms):
        if type(term) is slice:
            _encode_slice(term, add().slice)
        elif type(term) is int:
            add().position = term
        elif term is None:
            add().new_axis.SetInParent()
        elif term is Ellipsis:
            add().ellipsis.SetInParent()
        elif is_list:
            positions = np.flatnonzero(term) if term.dtype == bool else term
            entries = add().list
            entries.SetInParent()
            entries.positions.extend(positions.reshape(-1).tolist())
            if positions.ndim > 1:
                fold = Fold(_list_axis(terms, at), positions.shape)
        else:
            is_sparse = term.dtype == bool and 64 * np.count_nonzero(term) * term.ndim < term.size
            as_positions = is_sparse and term.ndim and spans and mode is not Mode.OUTER
            for array in np.nonzero(term) if as_positions else (term,):
                encode_array(array, add().array)
    return Encoded(fold, None if spans is None else _result_shape(terms, spans, mode))


def encode_array(array: Array, message: Message) -> None:
    """Fills a Tensor message with integers or booleans."""
    if (
        array.nbytes > 1 << 20
        and array.itemsize == 8
        and -(2**31) <= array.min() <= array.max() < 2**31
    ):
        array = array.astype(np.int32)
    message.data_type = _wire.data_type_of(array.dtype)
    message.shape.extend(array.shape)
    message.data = array.tobytes() if array.dtype.isnative else _wire.bytes_of(array).tobytes()


def _travels_as_list(array: Array, form: Form, spans: list[Shape] | None) -> bool:
    if form is Form.ARRAY or array.size > 1 << 22:
        return False
    if array.dtype == bool:
        return array.ndim == 1 and spans is not None
    return array.ndim == 1 or form is Form.FOLDED_LIST


def _refusal(text: str) -> InvalidIndexError:
    return InvalidIndexError(text, reason="INVALID_INDEX")


def _classify(term: Any) -> Any:
    """Returns a slice, None, Ellipsis, an int, a mask, or positions of rank 1 or more."""
    if term is None or term is Ellipsis or type(term) is slice:
        return term
    if type(term) is not int:
        array = np.asarray(term)
        if array.size == 0 and not hasattr(term, "dtype"):  # NumPy would call [] floats.
            return array.astype(np.int64)
        if array.dtype == bool:
            return array
        if array.ndim:
            return checked_positions(array)
        try:
            term = operator.index(term)
        except TypeError:
            raise _refusal(
                "an index is made of integers, slices, ..., None and arrays of integers or "
                f"booleans, not {type(term).__name__}"
            ) from None
    if not INT64_MIN <= term <= INT64_MAX:
        raise _refusal(f"index {term} does not fit 64 bits")
    return term


def checked_positions(array: Array) -> Array:
    if array.dtype.kind not in "iu":
        raise _refusal(f"an index array must hold integers or booleans, not {array.dtype}")
    if array.dtype.kind == "u" and int(array.max(initial=0)) > INT64_MAX:
        raise _refusal(f"index {array.max()} does not fit 64 bits")
    return array


def _is_mask(term: Any) -> bool:
    return type(term) is np.ndarray and term.dtype == bool


def _spans(terms: list[Any], shape: Shape) -> list[Shape]:
    """The lengths of the axes that each term spans, and lastly those of the rest."""
    ranks = [
        0 if term is None or term is Ellipsis else term.ndim if _is_mask(term) else 1
        for term in terms
    ]
    spare = len(shape) - sum(ranks)
    if spare < 0:
        raise _refusal(f"too many indexes for rank {len(shape)}: {len(shape) - spare}")
    spans = []
    for term, rank in zip(terms, ranks, strict=True):
        taken, spare = (spare, 0) if term is Ellipsis else (rank, spare)
        span, shape = shape[:taken], shape[taken:]
        spans.append(span)
        # NumPy lets an empty axis of a mask pass.
        if _is_mask(term) and any(a not in (b, 0) for a, b in zip(term.shape, span, strict=True)):
            own, its = (f"length {s[0]}" if rank == 1 else f"shape {s}" for s in (term.shape, span))
            raise _refusal(
                f"a boolean index of {own} is on {'an axis' if rank == 1 else 'axes'} of {its}"
            )
    return [*spans, shape]


def _result_shape(terms: list[Any], spans: list[Shape], mode: Mode) -> Shape:
    shape: list[int] = []
    picked, place = [], 0
    for term, span in zip(terms, spans, strict=False):
        if type(term) is slice:  # The server refuses a step of 0, as it does in every dialect.
            shape.append(0 if term.step == 0 else len(range(*term.indices(span[0]))))
        elif term is None or term is Ellipsis:
            shape += span if term is Ellipsis else (1,)
        elif type(term) is not int:
            own = (int(np.count_nonzero(term)),) if term.dtype == bool else term.shape
            if mode is Mode.OUTER:
                shape += own
            else:
                picked.append(own)
                place = len(shape)
    if picked:
        try:
            common = picked[0] if len(picked) == 1 else np.broadcast_shapes(*picked)
        except ValueError:
            shapes = " and ".join(map(str, picked))
            raise _refusal(
                f"index arrays of shapes {shapes} cannot be broadcast together"
            ) from None
        place = 0 if mode is Mode.VECTORIZED or _are_apart(_picks(terms)) else place
        shape[place:place] = common
    return (*shape, *spans[-1])


def clamped(number: Any) -> int:
    """No axis is longer than 64 bits can say, so a clamped bound or step selects the same."""
    value = operator.index(number)
    return value if INT64_MIN <= value <= INT64_MAX else INT64_MAX if value > 0 else INT64_MIN


def _encode_slice(term: slice, message: Message) -> None:
    message.SetInParent()
    if term.start is not None:
        message.start = clamped(term.start)
    if term.stop is not None:
        message.stop = clamped(term.stop)
    if term.step is not None:
        message.step = clamped(term.step)


def _picks(terms: list[Any]) -> list[int]:
    return [i for i, term in enumerate(terms) if isinstance(term, int | np.ndarray)]


def _are_apart(picks: list[int]) -> bool:
    return picks[-1] - picks[0] >= len(picks)


def _list_axis(terms: list[Any], at: int) -> int:
    """Where NumPy puts the axis of the list `terms[at]`. This does not depend on the rank."""
    if _are_apart(picks := _picks(terms)):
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
