"""Remote tensors as dask arrays."""

from numbers import Integral
from typing import Any

import dask.array
import numpy as np

from .._view import View

_dask: Any = dask.array


class _ViewArray(_dask.Array):
    """A dask array whose slices are views. dask's own fusion of slices varies with its release."""

    view_of_tensor: View
    name_when_made: str  # An assignment changes the name, and makes the view out of date.

    def __getitem__(self, index: Any) -> Any:
        sliced = super().__getitem__(index)
        if self.name != self.name_when_made or sliced is self or not _means_the_same(index):
            return sliced
        return _from_view(self.view_of_tensor.lazy[index], sliced.chunks)

    def __reduce__(self) -> tuple[Any, ...]:
        return _dask.Array, (self.dask, self.name, self.chunks, self.dtype, self._meta)


def _means_the_same(index: Any) -> bool:
    """dask puts a list's axis elsewhere than NumPy does if an integer comes with it."""
    terms = index if isinstance(index, tuple) else (index,)
    lists = [term for term in terms if isinstance(term, list | np.ndarray) and np.ndim(term) == 1]
    integers = [term for term in terms if isinstance(term, Integral)]
    plain = [term for term in terms if term is None or term is ... or isinstance(term, slice)]
    return len(plain) + (min(len(lists), 1) or len(integers)) == len(terms)


def _from_view(view: View, chunks: Any) -> Any:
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
    return _from_view(whole, lengths)
