"""The variables and attributes of one folder, file or group, as xarray's own engines give them."""

import base64
import itertools
import json
import re
import struct
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray
from xarray.backends import AbstractDataStore
from xarray.core import indexing

from .._client import RemoteTensor
from .._errors import Error, NotFoundError
from .._folder import Folder
from .._protocol.labels import Labels
from .._types import dtype_named
from .xarray_array import SecondsArray, StructureArray, TensorArray

_OF_NCZARR = ("_nczarr_", "_NCZARR_", "_NCProperties")
_HIDDEN_BY_NETCDF = {"CLASS", "NAME", "_ARRAY_DIMENSIONS"}
_PART_OF_AN_IMAGE = re.compile(r"(level|series)\d+")
_SECONDS = {"d": 86400, "day": 86400, "h": 3600, "hr": 3600, "hour": 3600, "min": 60, "minute": 60}


class PhonyDimensions:
    """Names the axes that have no name as netCDF does: tensors share those of one length."""

    def __init__(self) -> None:
        self.taken: set[str | None] = set()
        self._by_length: dict[int, list[str]] = {}

    def complete(self, names: Sequence[str | None], shape: Sequence[int]) -> list[str]:
        dims: list[str] = []
        for name, length in zip(names, shape, strict=True):
            dims.append(name or self._match(length, dims))
        return dims

    def _match(self, length: int, used: list[str]) -> str:
        names = self._by_length.setdefault(length, [])
        if set(names) <= set(used):
            numbered = (f"phony_dim_{i}" for i in itertools.count())
            names.append(next(name for name in numbered if name not in self.taken))
            self.taken.add(names[-1])
        return next(name for name in names if name not in used)


class GroupStore(AbstractDataStore):
    """The stores of one tree share `phony`. `labels` are None for a plain folder."""

    def __init__(
        self, folder: Folder, labels: Labels | None, dropped: set[str], phony: PhonyDimensions
    ) -> None:
        self._folder, self._labels, self._dropped, self._phony = folder, labels, dropped, phony
        self.decodes_times = False
        self._has_left_out = False
        self._arrays: dict[str, tuple[TensorArray | StructureArray, Labels]] = {}
        is_hdf5 = labels is not None and bool(labels.attribute_types)
        self.groups: dict[str, Labels | None] = {}
        for key, entry in folder._entries(self._report, include_skipped=True):
            if isinstance(entry, RemoteTensor):
                self._arrays[key] = TensorArray(entry, decodes_bytes=is_hdf5), entry._all_labels()
            elif (inner := entry._labels()) and inner.fields:
                self._add_structures(key[:-1], inner)
            else:
                self.groups[key[:-1]] = inner
        for _, own in self._arrays.values():
            phony.taken.update(own.netcdf_dims or own.dims or ())

    def get_attrs(self) -> dict[str, Any]:
        return _attributes_of(self._labels or Labels())

    def get_variables(self) -> dict[str, xarray.Variable]:
        shapes = {name: array.shape for name, (array, _) in self._arrays.items()}
        of_levels = _dimensions_of_levels(self.get_attrs(), shapes)
        variables = {}
        for name, (array, labels) in self._arrays.items():
            own = of_levels.get(name) or labels.netcdf_dims or labels.dims
            names: Sequence[str | None] = own or [None] * len(array.shape)
            variables[name] = _variable_of(array, labels, self._phony.complete(names, array.shape))
        if self.decodes_times:
            self._count_restated_times_in_seconds(variables)
        return variables

    def plain_numbers(self) -> dict[str, RemoteTensor]:
        """The tensors of real numbers that their variables take as they are."""
        return {
            name: array.tensor
            for name, (array, labels) in self._arrays.items()
            if isinstance(array, TensorArray)
            and array.dtype.kind in "biuf"
            and not labels.has_restated_fractions
        }

    def _count_restated_times_in_seconds(self, variables: dict[str, xarray.Variable]) -> None:
        """Bounds without units have those of their time."""
        units = {name: variable.attrs.get("units") for name, variable in variables.items()}
        for name, variable in variables.items():
            for key in "bounds", "climatology":
                if isinstance(bounds := variable.attrs.get(key), str) and not units.get(bounds):
                    units[bounds] = units[name]
        for name, (array, labels) in self._arrays.items():
            unit, since, date = str(units[name]).lower().partition(" since ")
            factor = _SECONDS.get(unit.strip().removesuffix("s"))
            if (
                labels.has_restated_fractions
                and since
                and factor
                and isinstance(array, TensorArray)
            ):
                variable = variables[name]
                variable.data = indexing.LazilyIndexedArray(SecondsArray(array, factor))
                if "units" in variable.attrs:
                    variable.attrs["units"] = "seconds since " + str(units[name])[-len(date) :]

    def take_own_tensor(self) -> None:
        """Makes the tensor of the folder's own name its one variable, unless it has others."""
        name = self._folder.name.removesuffix("/")
        if not name or not all(map(_PART_OF_AN_IMAGE.fullmatch, [*self._arrays, *self.groups])):
            return
        with suppress(NotFoundError):
            tensor = self._folder._client._item(name, self._folder._join)
            array = TensorArray(tensor, decodes_bytes=False)
            self._arrays = {name.rpartition("/")[2]: (array, tensor._all_labels())}

    def check(self, needs_variables: bool) -> None:
        """Raises unless the folder is a group or has variables, or perhaps groups."""
        if self._labels is not None or self._arrays or (self.groups and not needs_variables):
            return
        name, folders = self._folder.name.removesuffix("/"), [f"{key}/" for key in self.groups]
        if folders:
            held = ", ".join(map(repr, folders[:3])) + ", ..." * (len(folders) > 3)
            raise NotFoundError(
                f"{name!r} is no data set: it holds only files, groups or folders ({held});"
                f" open one, such as {self._folder.name + folders[0][:-1]!r},"
                f" or all as {self._folder.name + '*'!r} with concat_dim="
            )
        if self._has_left_out:
            raise NotFoundError(f"{name!r} holds nothing that is served: see the warnings")
        self._folder._client._item(name, self._folder._join)  # The server's own error says most.

    def _add_structures(self, key: str, labels: Labels) -> None:
        listed = self._folder._below(key)._entries(
            self._report, shallow=False, include_skipped=True
        )
        tensors = dict(listed)
        if fields := {path: tensors[path] for path in labels.fields if path in tensors}:
            self._arrays[key] = StructureArray(fields, len(labels.dims or ())), labels

    def _report(self, name: str, error: Error) -> None:
        if name == self._folder.name:
            if self._labels is not None and error.reason == "UNSUPPORTED_FORMAT":
                return  # The file is sound, and has no tensors.
            raise error
        self._has_left_out = True
        if name.removeprefix(self._folder.name) not in self._dropped:
            warnings.warn(f"{name!r} is left out: {error}", RuntimeWarning, stacklevel=1)


def _dimensions_of_levels(
    attrs: dict[str, Any], shapes: dict[str, tuple[int, ...]]
) -> dict[str, list[str]]:
    """The axes of an OME-Zarr's images. One that a later level has shortened gets its path too."""
    dims: dict[str, list[str]] = {}
    lengths: dict[str, int] = {}
    for path, names in _levels_of(attrs):
        if path in shapes and len(names) == len(shapes[path]):
            dims[path] = [
                name if lengths.setdefault(name, length) == length else f"{name}_{path}"
                for name, length in zip(names, shapes[path], strict=True)
            ]
    return dims


def _levels_of(attrs: dict[str, Any]) -> Iterable[tuple[str, list[str]]]:
    """Each level's path and axes. Before version 0.3 of OME-Zarr, the axes were always five."""
    try:
        for image in attrs.get("ome", attrs).get("multiscales", ()):
            axes = [a if isinstance(a, str) else a["name"] for a in image.get("axes", "tczyx")]
            yield from ((str(level["path"]), axes) for level in image["datasets"])
    except (AttributeError, KeyError, TypeError):
        return  # The attribute only shares its name with OME's.


def _variable_of(
    array: TensorArray | StructureArray, labels: Labels, dims: list[str]
) -> xarray.Variable:
    attrs, dtype = _attributes_of(labels), array.dtype
    if labels.missing_value:
        padded = labels.missing_value.ljust(dtype.itemsize, b"\0")
        attrs["_FillValue"] = np.frombuffer(padded, dtype)[0]
    elif "_FillValue" in attrs and dtype.kind in "fc" and not labels.attribute_types:
        attrs["_FillValue"] = _decode_fill(attrs["_FillValue"])
    elif dtype.kind == "S" and isinstance(attrs.get("_FillValue"), str):
        attrs["_FillValue"] = np.bytes_(attrs["_FillValue"].encode())
    encoding: dict[str, Any] = {"dtype": dtype}
    if labels.chunks:
        encoding["preferred_chunks"] = dict(zip(dims, labels.chunks, strict=True))
    if "least_significant_digit" in attrs:
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    return xarray.Variable(dims, indexing.LazilyIndexedArray(array), attrs, encoding)


def _attributes_of(labels: Labels) -> dict[str, Any]:
    """Attributes with a type are HDF5's or netCDF's arrays, and become what netCDF4 gives."""
    attrs = dict(json.loads(labels.attributes or "{}"))
    for key, name in json.loads(labels.attribute_types or "{}").items():
        if name in ("reference", "opaque") or (name == "str" and key in _HIDDEN_BY_NETCDF):
            del attrs[key]
        elif name == "str":
            texts = [text.replace("\0", "") for text in np.array(attrs[key], object).flat]
            attrs[key] = texts[0] if len(texts) == 1 else texts
        elif name not in ("structure", "list"):
            values = _numbers_of(attrs[key], dtype_named(name))
            attrs[key] = values.flat[0] if values.size == 1 else values
    # netCDF-C keeps its own records among the attributes of Zarr.
    return {k: v for k, v in attrs.items() if not k.startswith(_OF_NCZARR)}


def _numbers_of(value: Any, dtype: np.dtype[Any]) -> Any:
    """JSON has a complex number as its two parts."""
    if dtype.kind != "c" or not value:
        return np.array(value, dtype)
    return np.array(value, np.float64).view(np.complex128)[..., 0].astype(dtype)


def _decode_fill(value: Any) -> Any:
    """In Zarr 3, xarray keeps a float's fill value as a double in base64, a complex's as two."""
    if isinstance(value, list):
        return complex(*map(_decode_fill, value))
    return struct.unpack("<d", base64.b64decode(value))[0] if isinstance(value, str) else value
