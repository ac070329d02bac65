"""The engine "tensorslice" of xarray.open_dataset, which finds it by an entry point."""

import base64
import itertools
import json
import struct
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import xarray
from xarray.backends import AbstractDataStore, BackendEntrypoint, StoreBackendEntrypoint
from xarray.core import indexing

from .._client import Client, RemoteTensor
from .._errors import Error, NotFoundError
from .._folder import Folder
from .._protocol.labels import Labels
from .._types import dtype_named
from .xarray_array import TensorArray

_SCHEME = "tensorslice://"
_OF_NCZARR = ("_nczarr_", "_NCZARR_", "_NCProperties")
_HIDDEN_BY_NETCDF = {"CLASS", "NAME", "_ARRAY_DIMENSIONS"}


class _Store(AbstractDataStore):
    def __init__(self, folder: Folder, dropped: set[str]) -> None:
        self._folder, self._dropped = folder, dropped
        self._labels = folder._client._labels_of_group(folder.name)  # None for a plain folder.
        self._has_left_out = False
        entries = dict(folder._entries(self._report, include_skipped=True))
        self._tensors = {key: e for key, e in entries.items() if isinstance(e, RemoteTensor)}
        if self._labels is None and not self._tensors:
            raise self._explain_no_dataset(list(entries))

    def get_attrs(self) -> dict[str, Any]:
        return _attributes_of(self._labels or Labels())

    def get_variables(self) -> dict[str, xarray.Variable]:
        phony = _PhonyDimensions(self._tensors.values())
        return {name: _variable_of(t, phony.complete(t)) for name, t in self._tensors.items()}

    def _report(self, name: str, error: Error) -> None:
        if name == self._folder.name:
            if self._labels is not None and error.reason == "UNSUPPORTED_FORMAT":
                return  # The file is sound, and has no tensors.
            raise error
        self._has_left_out = True
        if name.removeprefix(self._folder.name) not in self._dropped:
            warnings.warn(f"{name!r} is left out: {error}", RuntimeWarning, stacklevel=1)

    def _explain_no_dataset(self, folders: list[str]) -> Error:
        name = self._folder.name.removesuffix("/")
        if folders:
            held = ", ".join(map(repr, folders[:3])) + ", ..." * (len(folders) > 3)
            return NotFoundError(
                f"{name!r} is no data set: it holds only files, groups or folders ({held});"
                f" open one, such as {self._folder.name + folders[0][:-1]!r},"
                " or several with xarray.open_mfdataset"
            )
        if self._has_left_out:
            return NotFoundError(f"{name!r} holds nothing that is served: see the warnings")
        self._folder._client[name]  # The server's own error says most.
        return NotFoundError(f"{name!r} is one tensor; open the folder that it is in")


class _PhonyDimensions:
    """Names the axes that have no name as netCDF does: tensors share those of one length."""

    def __init__(self, tensors: Iterable[RemoteTensor]) -> None:
        taken = {name for tensor in tensors for name in tensor.dims or ()}
        self._unused = (name for i in itertools.count() if (name := f"phony_dim_{i}") not in taken)
        self._by_length: dict[int, list[str]] = {}

    def complete(self, tensor: RemoteTensor) -> list[str]:
        dims: list[str] = []
        for name, length in zip(tensor.dims or [None] * tensor.ndim, tensor.shape, strict=True):
            dims.append(name or self._match(length, dims))
        return dims

    def _match(self, length: int, used: list[str]) -> str:
        names = self._by_length.setdefault(length, [])
        if set(names) <= set(used):
            names.append(next(self._unused))
        return next(name for name in names if name not in used)


def _variable_of(tensor: RemoteTensor, dims: list[str]) -> xarray.Variable:
    labels = tensor._all_labels()
    attrs = _attributes_of(labels)
    if labels.missing_value:
        attrs["_FillValue"] = np.frombuffer(labels.missing_value, tensor.dtype)[0]
    elif "_FillValue" in attrs and tensor.dtype.kind in "fc" and not labels.attribute_types:
        attrs["_FillValue"] = _decode_fill(attrs["_FillValue"])
    encoding: dict[str, Any] = {"dtype": tensor.dtype}
    if tensor.chunks:
        encoding["preferred_chunks"] = dict(zip(dims, tensor.chunks, strict=True))
    if "least_significant_digit" in attrs:
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    return xarray.Variable(dims, indexing.LazilyIndexedArray(TensorArray(tensor)), attrs, encoding)


def _attributes_of(labels: Labels) -> dict[str, Any]:
    """Attributes with a type are HDF5's or netCDF's arrays, and become what netCDF4 gives."""
    attrs = dict(json.loads(labels.attributes or "{}"))
    for key, name in json.loads(labels.attribute_types or "{}").items():
        values = np.array(attrs[key], object if name == "str" else dtype_named(name))
        if name != "str":
            attrs[key] = values.flat[0] if values.size == 1 else values
        elif key in _HIDDEN_BY_NETCDF:
            del attrs[key]
        else:
            texts = [text.replace("\0", "") for text in values.flat]
            attrs[key] = texts[0] if len(texts) == 1 else texts
    # netCDF-C keeps its own records among the attributes of Zarr.
    return {k: v for k, v in attrs.items() if not k.startswith(_OF_NCZARR)}


def _decode_fill(value: Any) -> Any:
    """In Zarr 3, xarray keeps a float's fill value as a double in base64, a complex's as two."""
    if isinstance(value, list):
        return complex(*map(_decode_fill, value))
    return struct.unpack("<d", base64.b64decode(value))[0] if isinstance(value, str) else value


class _DatasetBeingOpened(xarray.Dataset):
    """Gives the dask arrays of `chunks=` names of their own.

    xarray names them by the arguments of open_dataset and a local file's time, and asks no engine,
    so dask would take a replaced file for the old one. xarray's last step in opening is to call
    `set_close`, which leaves a plain Dataset.
    """

    __slots__ = ()

    def set_close(self, close: Callable[[], None] | None) -> None:
        self.__class__ = xarray.Dataset
        self.set_close(close)
        for variable in self.variables.values():
            if variable.chunks is not None and hasattr(variable.data, "dask"):
                from dask.graph_manipulation import clone

                variable.data = clone(variable.data)


class Engine(BackendEntrypoint):
    description = "Open a folder, a file or a group of a tensorslice server"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_url = isinstance(filename_or_obj, str) and filename_or_obj.startswith(_SCHEME)
        return is_url or isinstance(filename_or_obj, Client | Folder)

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        concat_characters: Any = True,
        decode_coords: Any = True,
        use_cftime: Any = None,
        decode_timedelta: Any = None,
        group: str = "",
        client_options: Mapping[str, Any] | None = None,
    ) -> xarray.Dataset:
        """Takes tensorslice://HOST:PORT/PREFIX, a Client or a Folder. `group` leads further."""
        top = _folder_of(filename_or_obj, client_options or {})
        dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
        folder = Folder(top._client, top.name + group.strip("/"))
        store = _Store(folder if folder.name else _dataset_of_server(folder), dropped)
        dataset = StoreBackendEntrypoint().open_dataset(
            store,
            drop_variables=dropped,
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
            decode_timedelta=decode_timedelta,
        )
        dataset.__class__ = _DatasetBeingOpened
        return dataset


def _dataset_of_server(root: Folder) -> Folder:
    """A server of one file has its variables under that file's name."""
    first = [entry for _, entry in itertools.islice(root._entries(lambda *_: None), 1000)]
    folders = [entry for entry in first if isinstance(entry, Folder)]
    if not first or len(folders) < len(first):
        return root
    if len(folders) > 1:
        raise NotFoundError(f"the server has only folders; choose one, as group={first[0].name!r}")
    return folders[0]


def _folder_of(source: Any, options: Mapping[str, Any]) -> Folder:
    if isinstance(source, Client | Folder):
        return source if isinstance(source, Folder) else source.folder()
    if not isinstance(source, str) or not source.startswith(_SCHEME):
        raise ValueError(f"give {_SCHEME}HOST:PORT/PREFIX, a Client or a Folder, not {source!r}")
    url = urlsplit(source, allow_fragments=False)
    return Client(url.netloc, **options).folder(unquote(url.path).strip("/"))
