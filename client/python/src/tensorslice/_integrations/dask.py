"""Remote tensors as dask arrays."""

from numbers import Integral
from typing import Any

import dask.array
import numpy as np

from .._summaries import NUMPY_REDUCTIONS, view_of_numpy_call
from .._view import View
from .dask_reductions import reduce_by_chunks

_dask: Any = dask.array


class _ViewArray(_dask.Array):
    """A dask array whose slices are views, and whose reductions the server starts.

    dask's own fusion of slices varies with its release.
    """

    view_of_tensor: View
    name_when_made: str  # An assignment changes the name, and makes the view out of date.

    def __getitem__(self, index: Any) -> Any:
        sliced = super().__getitem__(index)
        if self.name != self.name_when_made or sliced is self or not _means_the_same(index):
            return sliced
        view = self.view_of_tensor.lazy[index]
        # dask miscounts a backward slice that starts before the first element.
        return from_view(view, sliced.chunks if view.shape == sliced.shape else -1)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        reduced = self._reduced(function, arguments, options)
        if reduced is not None:
            return reduced
        plain = tuple(_dask.Array if issubclass(each, _ViewArray) else each for each in types)
        return super().__array_function__(function, plain, arguments, options)

    def _reduced(self, function: Any, arguments: Any, options: Any) -> Any:
        """None if the chunks must be read."""
        if function not in NUMPY_REDUCTIONS or not arguments or arguments[0] is not self:
            return None
        options = dict(options)
        split_every = options.pop("split_every", None)
        whole = view_of_numpy_call(self.view_of_tensor, function, arguments, options)
        is_intact = self.name == self.name_when_made and all(map(all, self.chunks))
        if whole is None or not is_intact or self.dtype.kind not in "biuf":
            return None
        return reduce_by_chunks(self.view_of_tensor, self.chunks, whole, split_every)

    def __reduce__(self) -> tuple[Any, ...]:
        return _dask.Array, (self.dask, self.name, self.chunks, self.dtype, self._meta)


def _reduction_method(name: str) -> Any:
    def method(self: _ViewArray, *arguments: Any, **options: Any) -> Any:
        # After the axis, dask's positions are not NumPy's.
        if len(arguments) < 2:
            reduced = self._reduced(getattr(np, name), (self, *arguments), options)
            if reduced is not None:
                return reduced
        return getattr(_dask.Array, name)(self, *arguments, **options)

    return method


for _name in "sum", "mean", "min", "max", "std", "var":
    setattr(_ViewArray, _name, _reduction_method(_name))


def _means_the_same(index: Any) -> bool:
    """dask puts a list's axis elsewhere than NumPy does if an integer comes with it."""
    terms = index if isinstance(index, tuple) else (index,)
    lists = [term for term in terms if isinstance(term, list | np.ndarray) and np.ndim(term) == 1]
    integers = [term for term in terms if isinstance(term, Integral) and not isinstance(term, bool)]
    plain = [term for term in terms if term is None or term is ... or isinstance(term, slice)]
    return len(plain) + (min(len(lists), 1) or len(integers)) == len(terms)


def from_view(view: View, chunks: Any) -> Any:
    meta = np.empty((0,) * view.ndim, view.dtype)
    plain = _dask.from_array(view, chunks, meta=meta, asarray=True, fancy=False)
    array = _ViewArray(plain.dask, plain.name, plain.chunks, meta=meta)
    array.view_of_tensor, array.name_when_made = view, plain.name
    return array


def to_dask(whole: View, chunks: Any) -> Any:
    """`whole` is the view of all of a tensor."""
    tensor = whole.tensor
    wanted = (tensor.chunks or "auto") if chunks is None else chunks
    lengths = _dask.core.normalize_chunks(
        wanted, tensor.shape, dtype=tensor.dtype, previous_chunks=tensor.chunks
    )
    return from_view(whole, lengths)
