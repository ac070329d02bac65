"""Stored tensors as xarray's lazy indexing takes them."""

from collections import Counter
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from .._client import RemoteTensor
from .._values import Array


class TensorArray(BackendArray):
    """The server does all three of xarray's kinds of indexing.

    If it `decodes_bytes`, texts of several bytes become str, as netCDF has those of HDF5.
    """

    def __init__(self, tensor: RemoteTensor, decodes_bytes: bool) -> None:
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype
        if decodes_bytes and tensor.dtype.kind == "S" and tensor.itemsize > 1:
            self.dtype = np.dtype(f"U{tensor.itemsize}")

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        values = self._read(key)
        if values.dtype == self.dtype:
            return values
        return np.asarray(np.char.decode(values, errors="replace"), self.dtype)

    def _read(self, key: indexing.ExplicitIndexer) -> Any:
        if isinstance(key, indexing.VectorizedIndexer):
            return _read_points(self.tensor, key.tuple)
        lazy = self.tensor.lazy
        return (lazy.oindex if isinstance(key, indexing.OuterIndexer) else lazy)[key.tuple].read()


class SecondsArray(BackendArray):
    """Fractions of a longer unit of time, as seconds, which are whole again after rounding.

    xarray would otherwise take 23/144 of a day for 03:49:59.999999999.
    """

    def __init__(self, fractions: TensorArray, seconds_in_a_unit: int) -> None:
        self._fractions, self._factor = fractions, seconds_in_a_unit
        self.shape, self.dtype = fractions.shape, fractions.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        seconds = self._fractions[key] * self._factor
        whole = np.rint(seconds)
        return np.where(abs(seconds - whole) <= 2 * np.spacing(abs(whole)), whole, seconds)


class StructureArray(BackendArray):
    """An array of structures, from the tensors of its fields, which have its `rank` axes first."""

    def __init__(self, fields: dict[str, RemoteTensor], rank: int) -> None:
        self._fields, self.shape = fields, next(iter(fields.values())).shape[:rank]
        self.dtype = _structure_of(
            {k: np.dtype((t.dtype, t.shape[rank:])) for k, t in fields.items()}
        )

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, index: tuple[Any, ...]) -> Array:
        views = [tensor.lazy.oindex[index] for tensor in self._fields.values()]
        first = next(iter(self._fields.values()))
        rank = views[0].ndim - (first.ndim - len(self.shape))
        structures = np.empty(views[0].shape[:rank], self.dtype)
        for path, values in zip(self._fields, first._client.run(views), strict=True):
            field: Any = structures
            for name in path.split("/"):
                field = field[name]
            field[...] = values
        return structures


def _structure_of(fields: dict[str, np.dtype[Any]]) -> np.dtype[Any]:
    """The keys are the paths of the fields."""
    members: dict[str, dict[str, np.dtype[Any]]] = {}
    for path, dtype in fields.items():
        name, _, rest = path.partition("/")
        members.setdefault(name, {})[rest] = dtype
    return np.dtype([(k, m[""] if "" in m else _structure_of(m)) for k, m in members.items()])


def _read_points(tensor: RemoteTensor, arrays: tuple[Array, ...]) -> Array:
    """xarray spells out a coordinate on every axis for every element, also for what was a slice.

    An array that is alone in varying along one axis of the result is sent as a list or a slice,
    so that only the others count as points.
    """
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if 0 in shape:
        return np.empty(shape, tensor.dtype)
    arrays = tuple(map(_without_repeats, arrays))
    spans = [[axis for axis, length in enumerate(array.shape) if length > 1] for array in arrays]
    users = Counter(axis for span in spans for axis in span)
    own_axes = [span[0] if len(span) == 1 and users[span[0]] == 1 else None for span in spans]
    point_axes = sorted(users.keys() - own_axes)

    lists: list[Array | slice] = []
    points: list[Array | slice] = []
    for array, own_axis in zip(arrays, own_axes, strict=True):
        if own_axis is None:
            lists.append(slice(None))
            points.append(array.reshape([array.shape[axis] for axis in point_axes]))
        else:
            lists.append(_as_slice_if_even(array.ravel()))
            points.append(slice(None))
    axes = point_axes + [axis for axis in own_axes if axis is not None]
    view = tensor.lazy.oindex[tuple(lists)].lazy.vindex[tuple(points)]
    values: Array = view.transpose(np.argsort(axes).tolist()).read()
    values = values.reshape([length if axis in users else 1 for axis, length in enumerate(shape)])
    return values if values.shape == shape else np.broadcast_to(values, shape).copy()


def _without_repeats(array: Array) -> Array:
    """The least array of the same rank that broadcasts to `array`."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if (array == first).all():
            array = first
    return array


def _as_slice_if_even(positions: Array) -> Array | slice:
    first, last = int(positions[0]), int(positions[-1])
    step = int(positions[1]) - first
    if min(first, last) < 0 or (np.diff(positions) != step).any():
        return positions
    return (
        slice(first, last + 1, step) if step > 0 else slice(first, last - 1 if last else None, step)
    )
