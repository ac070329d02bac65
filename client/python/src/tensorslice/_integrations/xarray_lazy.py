"""Variables that stay views, so that xarray's selections and reductions run on the server.

xarray hands such an array to NumPy's functions. Those that a view can do give a view, a reduction
gives its result at once, and all others read.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import numpy as np
import xarray
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from xarray.core import indexing

from .._errors import InvalidArgumentError, InvalidIndexError
from .._protocol import pb
from .._summaries import reduction_of_numpy, view_of_numpy_call
from .._values import Array, Shape
from .._view import View

_MAX_STEPS = 56  # That leaves room for a summary among a chain's 64.
_CHANGING_THEIR_FIRST = {
    np.copyto,
    np.fill_diagonal,
    np.place,
    np.put,
    np.put_along_axis,
    np.putmask,
}

# xarray's `sum` and `count` pass through these functions of the values, which no view has.
Form = Literal["values", "isnan", "notnan", "nan_as_zero"]
_OF_VALUES: dict[Form, Callable[[Array], Array]] = {
    "values": lambda values: values,
    "isnan": np.isnan,
    "notnan": lambda values: ~np.isnan(values),
    "nan_as_zero": lambda values: np.where(np.isnan(values), 0, values),
}


class _Unread(NDArrayOperatorsMixin):
    """Makes its elements only if they are needed, and keeps them once they may be changed."""

    shape: Shape
    dtype: np.dtype[Any]
    _kept: Array | None = None

    def _read(self) -> Array:
        raise NotImplementedError

    def _without_reading(self, function: Any, arguments: Any, options: Any) -> Any:
        """What the call of a function or a ufunc gives, or None if that takes the elements."""
        raise NotImplementedError

    def _elements(self) -> Array:
        return self._read() if self._kept is None else self._kept

    def _keep(self) -> Array:
        self._kept = self._elements()
        return self._kept

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._elements() if copy else self._keep(), dtype, copy=copy)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function in (np.result_type, np.shape, np.ndim, np.size):
            return function(*map(_stand_in, arguments), **options)
        if arguments and arguments[0] is self and self._kept is None:
            if (constant := self._constant_like(function, arguments, options)) is not None:
                return constant
            # NumPy says what is wrong with a call that a view refuses.
            with contextlib.suppress(InvalidArgumentError, InvalidIndexError, TypeError):
                if (result := self._without_reading(function, arguments, options)) is not None:
                    return result
        for target in (options.get("out"), *arguments[: function in _CHANGING_THEIR_FIRST]):
            if isinstance(target, _Unread):
                target._keep()
        return _call_on_elements(function, arguments, options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(
            isinstance(each, xarray.Variable | xarray.DataArray | xarray.Dataset) for each in inputs
        ):
            return NotImplemented
        is_plain = method == "__call__" and len(inputs) == 1 and not options and self._kept is None
        if is_plain and (result := self._without_reading(ufunc, inputs, options)) is not None:
            return result
        for target in (*options.get("out", ()), *inputs[: method == "at"]):
            if isinstance(target, _Unread):
                target._keep()
        return _call_on_elements(getattr(ufunc, method), inputs, options)

    def _constant_like(self, function: Any, arguments: Any, options: Any) -> "_Constant | None":
        if (
            function not in (np.zeros_like, np.full_like)
            or "shape" in options
            or len(arguments) > 2
        ):
            return None
        value = function(np.empty((), self.dtype), *arguments[1:], **options)
        return _Constant(value, self.shape)

    def __getitem__(self, index: Any) -> Any:
        return self._elements()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._keep()[index] = value

    def __getattr__(self, name: str) -> Any:
        """The other methods of an array."""
        if name.startswith("_") or not callable(getattr(np.ndarray, name, None)):
            raise AttributeError(name)
        return lambda *arguments, **options: getattr(self._keep(), name)(*arguments, **options)

    def astype(self, dtype: DTypeLike, **options: Any) -> Any:
        if np.dtype(dtype) == self.dtype and self._kept is None:
            return self.__deepcopy__({})
        return self._elements().astype(dtype, **options)

    def copy(self) -> Self:
        return self.__deepcopy__({})

    def __deepcopy__(self, _: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _kept=None if self._kept is None else self._kept.copy())
        return copy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=np.int64))

    @property
    def real(self) -> Array:
        return self._elements().real

    @property
    def imag(self) -> Array:
        return self._elements().imag

    def __len__(self) -> int:
        return len(_stand_in(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._elements())

    def __bool__(self) -> bool:
        return bool(self._elements())

    def __repr__(self) -> str:
        if self._kept is not None:
            return repr(self._kept)
        return f"tensorslice<{self.dtype}, shape={self.shape}>"

    def _repr_inline_(self, _: int) -> str:
        return "..."


class _Constant(_Unread):
    def __init__(self, value: Array, shape: Shape) -> None:
        self.value, self.shape, self.dtype = value, shape, value.dtype

    def _read(self) -> Array:
        return np.full(self.shape, self.value)

    def _without_reading(self, function: Any, arguments: Any, options: Any) -> Any:
        if function is np.logical_not:
            return _Constant(np.asarray(np.logical_not(self.value)), self.shape)
        if function is np.where and len(arguments) == 3 and not self.value:
            _, unused, kept = arguments
            is_alike = all(
                isinstance(each, _Unread) and each.shape == self.shape for each in arguments
            )
            return kept.__deepcopy__({}) if is_alike and unused.dtype == kept.dtype else None
        if (
            function is np.sum
            and self.dtype == bool
            and reduction_of_numpy(function, arguments, options)
        ):
            return _count_along(self.shape, arguments, options) * int(self.value)
        return None


class LazyArray(_Unread):
    """A view, or one of the forms of it."""

    def __init__(self, view: View, form: Form = "values") -> None:
        self.view, self.form, self.shape = view, form, view.shape
        self.dtype = np.dtype(bool) if form in ("isnan", "notnan") else view.dtype

    @property
    def is_view(self) -> bool:
        return self.form == "values" and self._kept is None

    def _read(self) -> Array:
        return _OF_VALUES[self.form](np.asarray(self.view))

    def _then(self, step: Callable[[Any], Any], on_elements: Callable[[Array], Any]) -> Any:
        if self.is_view and len(pb.Operation.FromString(self.view._operation).steps) < _MAX_STEPS:
            with contextlib.suppress(InvalidArgumentError, InvalidIndexError, TypeError):
                return LazyArray(step(self.view))
        return on_elements(self._elements())

    def __getitem__(self, index: Any) -> Any:
        _check_positions(index, self.shape)
        return self._then(lambda view: view.lazy[index], lambda values: values[index])

    def transpose(self, *axes: Any) -> Any:
        return self._then(
            lambda view: view.transpose(*axes), lambda values: values.transpose(*axes)
        )

    def reshape(self, *shape: Any) -> Any:
        return self._then(lambda view: view.reshape(*shape), lambda values: values.reshape(*shape))

    def astype(self, dtype: DTypeLike, **options: Any) -> Any:
        wanted = np.dtype(dtype)
        if (
            wanted == self.dtype
            or wanted.char not in "efd"
            or not wanted.isnative
            or "casting" in options
        ):
            return super().astype(dtype, **options)
        return self._then(lambda view: view.astype(dtype), lambda values: values.astype(dtype))

    def _without_reading(self, function: Any, arguments: Any, options: Any) -> Any:
        if not self.is_view:
            return self._from_form(function, arguments, options)
        if (summary := view_of_numpy_call(self.view, function, arguments, options)) is not None:
            return np.asarray(summary)[()]
        if function is np.isnan:
            return LazyArray(self.view, "isnan")
        if function is np.moveaxis:
            # Lengths tell the axes of a stand-in apart.
            numbered = np.empty(range(self.ndim))
            return self.transpose(np.moveaxis(numbered, *arguments[1:], **options).shape)
        if function in (np.transpose, np.reshape) and not options and len(arguments) <= 2:
            return getattr(self, function.__name__)(*arguments[1:])
        if function is np.pad:
            return LazyArray(self.view.pad(*arguments[1:], **options))
        return None

    def _from_form(self, function: Any, arguments: Any, options: Any) -> Any:
        if function is np.logical_not and self.form == "isnan":
            return LazyArray(self.view, "notnan")
        if function is np.where and self.form == "isnan" and len(arguments) == 3:
            _, zeros, values = arguments
            if (
                isinstance(zeros, _Constant)
                and isinstance(values, LazyArray)
                and (values.is_view and values.view is self.view and zeros._kept is None)
                and (not zeros.value and zeros.dtype == values.dtype and zeros.shape == self.shape)
            ):
                return LazyArray(self.view, "nan_as_zero")
        if function is not np.sum or not (call := reduction_of_numpy(function, arguments, options)):
            return None
        if self.form == "nan_as_zero":
            return np.asarray(self.view.nansum(**call[1]))[()]
        if call[1].pop("dtype", None) is not None:
            return None
        present = np.asarray(self.view.count(**call[1]))[()]
        return (
            present
            if self.form == "notnan"
            else _count_along(self.shape, arguments, options) - present
        )


class LazyVariable(xarray.Variable):
    """Keeps its array as xarray finishes opening, and knows how to load and to chunk it."""

    __slots__ = ()

    @property
    def data(self) -> Any:
        return super().data

    @data.setter
    def data(self, data: Any) -> None:
        wrapped = data
        while isinstance(wrapped, indexing.MemoryCachedArray | indexing.CopyOnWriteArray):
            wrapped = wrapped.array
        if wrapped is data or getattr(wrapped, "array", None) is not self._data:
            vars(xarray.Variable)["data"].fset(self, data)

    def load(self, **options: Any) -> Any:
        if isinstance(self._data, _Unread):
            self.data = np.asarray(self._data)
        return super().load(**options)

    def chunk(self, *arguments: Any, **options: Any) -> Any:
        if not isinstance(lazy := self._data, LazyArray) or not lazy.is_view:
            source = self.compute() if isinstance(lazy, _Unread) else self
            return xarray.Variable.chunk(source, *arguments, **options)
        from .dask import from_view  # Only now, since dask is optional.

        chunks = super().chunk(*arguments, **options).chunks
        return self._replace(data=from_view(lazy.view, chunks))


def _stand_in(value: Any) -> Any:
    if not isinstance(value, _Unread):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _check_positions(index: Any, shape: Shape) -> None:
    """A server would find a position that is out of range only when the view is read."""
    terms = index if isinstance(index, tuple) else (index,)
    for term, length in zip(terms, shape, strict=False):
        if isinstance(term, slice):
            continue
        if (positions := np.asarray(term)).dtype.kind not in "iu":
            return
        if (outside := positions[(positions < -length) | (positions >= length)]).size:
            raise IndexError(f"index {outside[0]} is out of bounds for an axis of length {length}")


def _count_along(shape: Shape, arguments: Any, options: Any) -> Any:
    """What a call of `numpy.sum` gives for ones of that shape."""
    axis = arguments[1] if len(arguments) > 1 else options.get("axis")
    axes = np.arange(len(shape))[slice(None) if axis is None else np.atleast_1d(axis).astype(int)]
    flat = [1 if at in axes else length for at, length in enumerate(shape)]
    ones = np.sum(np.broadcast_to(True, flat), *arguments[1:], **options)
    return ones * int(np.prod([shape[at] for at in axes], dtype=np.int64))


def _call_on_elements(function: Any, arguments: Any, options: Any) -> Any:
    read: dict[int, Array] = {}

    def elements(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(elements, value))
        if isinstance(value, _Unread) and id(value) not in read:
            read[id(value)] = value._elements()
        return read.get(id(value), value)

    return function(*elements(arguments), **{k: elements(v) for k, v in options.items()})
