"""Turns what stands between NumPy's brackets into an Index message.

The server checks positions against the tensor. This checks what the message cannot express, and
works out the result's shape.
"""

import functools
import operator
import struct
from typing import Any, Literal

import numpy as np

from .._errors import InvalidIndexError
from .._values import Array, Shape
from . import pb, wire

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

Mode = Literal["numpy", "outer", "vectorized"]  # How the arrays of an index combine.
_MODES = pb.values_of("IndexMode", "INDEX_MODE_")

# Protobuf merges messages that follow each other, so an Index is its terms' Indexes in a row.
_NEW_AXIS = pb.Index(terms=[pb.IndexTerm(new_axis={})]).SerializeToString()
_ELLIPSIS = pb.Index(terms=[pb.IndexTerm(ellipsis={})]).SerializeToString()
_POSITION, _START, _STOP, _STEP = 1 << 3, 1 << 3, 2 << 3, 3 << 3  # Tags in IndexTerm and Slice.
_three_bytes = struct.Struct("BBB").pack
# What precedes the fields of a term, or of its slice, by their size.
_TERM_HEADERS = [wire.field(1, bytes(size))[:2] for size in range(12)]
_SLICE_HEADERS = [wire.field(1, wire.field(2, bytes(size)))[:4] for size in range(34)]


def encode_index(
    index: Any, shape: Shape | None, mode: Mode = "numpy"
) -> tuple[bytes, Shape | None]:
    """Returns the message, and the result's shape if the source's `shape` is known.

    Slices and positions are written by hand: Protobuf's objects would slow a small call by a tenth.
    """
    encoded, terms, has_arrays = b"", [], False
    for term in index if isinstance(index, tuple) else (index,):
        if type(term) is slice:
            fields = b"" if (start := term.start) is None else _signed(_START, start)
            if (stop := term.stop) is not None:
                fields += _signed(_STOP, stop)
            if term.step is not None:
                fields += _signed(_STEP, term.step)
            encoded += _SLICE_HEADERS[len(fields)] + fields
        elif term is None or term is Ellipsis:
            encoded += _NEW_AXIS if term is None else _ELLIPSIS
        elif type(term := _position_or_array(term)) is int:
            fields = _signed(_POSITION, term)
            encoded += _TERM_HEADERS[len(fields)] + fields
        else:
            has_arrays = True
            # Positions lose a mask's shape, which only this side could then check.
            as_positions = _is_sparse_mask(term) and shape is not None and mode != "outer"
            message = pb.Index(mode=_MODES.get(mode))
            for array in np.nonzero(term) if as_positions else (term,):
                encode_array(array, message.terms.add().array)
            encoded += message.SerializeToString()
        terms.append(term)
    if shape is None:
        return encoded, None
    if not has_arrays:
        try:  # NumPy is several times quicker, but would visit every position of an array.
            return encoded, _stand_in(shape)[tuple(terms)].shape
        except (IndexError, ValueError):
            pass
    return encoded, _result_shape(terms, shape, mode)


def _signed(tag: int, number: Any) -> bytes:
    """A field of type sint64."""
    if type(number) is not int:
        number = operator.index(number)
    if 0 <= number < 0x2000:  # Two bytes, even where one would do.
        return _three_bytes(tag, number << 1 & 0x7F | 0x80, number >> 6)
    number = clamped(number)
    return wire.tagged_varint(tag, number << 1 ^ number >> 63)


@functools.lru_cache(maxsize=1024)
def _stand_in(shape: Shape) -> Array:
    """An array of that shape which takes no memory."""
    return np.broadcast_to(np.uint8(0), shape)


def encode_array(array: Array, message: pb.Tensor) -> None:
    """Takes positions or a mask. Many positions travel in 32 bits, if they fit."""
    is_large = array.nbytes > 1 << 20 and array.itemsize == 8
    fits = is_large and -(2**31) <= array.min() <= array.max() < 2**31
    wire.encode_tensor(array.astype(np.int32) if fits else array, message)


def _refusal(text: str) -> InvalidIndexError:
    return InvalidIndexError(text, reason="INVALID_INDEX")


def _position_or_array(term: Any) -> Any:
    """Returns an int, a mask, or positions of rank 1 or more."""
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


def _is_sparse_mask(array: Array) -> bool:
    return _is_mask(array) and 64 * int(np.count_nonzero(array)) * array.ndim < array.size - 1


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


def _result_shape(terms: list[Any], source_shape: Shape, mode: Mode) -> Shape:
    spans = _spans(terms, source_shape)
    shape: list[int] = []
    picked, place = [], 0
    for term, span in zip(terms, spans, strict=False):
        if type(term) is slice:  # The server refuses a step of 0, as it does in every dialect.
            shape.append(0 if term.step == 0 else len(range(*term.indices(span[0]))))
        elif term is None or term is Ellipsis:
            shape += span if term is Ellipsis else (1,)
        elif type(term) is not int:
            own = (int(np.count_nonzero(term)),) if term.dtype == bool else term.shape
            if mode == "outer":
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
        picks = [at for at, term in enumerate(terms) if isinstance(term, int | np.ndarray)]
        are_apart = picks[-1] - picks[0] >= len(picks)
        place = 0 if mode == "vectorized" or are_apart else place
        shape[place:place] = common
    return (*shape, *spans[-1])


def clamped(number: Any) -> int:
    """No axis is longer than 64 bits can say, so a clamped bound or step selects the same."""
    value = operator.index(number)
    return value if INT64_MIN <= value <= INT64_MAX else INT64_MAX if value > 0 else INT64_MIN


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
