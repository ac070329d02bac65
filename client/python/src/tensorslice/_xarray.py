"""The engine "tensorslice" of xarray.open_dataset, which finds it by an entry point."""

import base64
import itertools
import struct
import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import xarray
from xarray.backends import (
    AbstractDataStore,
    BackendArray,
    BackendEntrypoint,
    StoreBackendEntrypoint,
)
from xarray.core import indexing

from . import _questions
from ._client import Client, RemoteTensor
from ._errors import Error, NotFoundError
from ._folder import Folder

_SCHEME = "tensorslice://"


class _Array(BackendArray):
    """The server does all three of xarray's kinds of indexing."""

    def __init__(self, tensor: RemoteTensor) -> None:
        self._tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        lazy = self._tensor.lazy
        if isinstance(key, indexing.VectorizedIndexer):
            return lazy.vindex[key.tuple].read()
        return (lazy.oindex if isinstance(key, indexing.OuterIndexer) else lazy)[key.tuple].read()


class _Store(AbstractDataStore):
    def __init__(self, folder: Folder, dropped: set[str]) -> None:
        self._folder, self._dropped = folder, dropped

    def get_attrs(self) -> dict[str, Any]:
        return self._folder._labels().typed_attributes()

    def get_variables(self) -> dict[str, xarray.Variable]:
        client, prefix = self._folder._client, self._folder.name
        pages = _questions.Pages(prefix, self._report, include_skipped=True, shallow=True)
        entries = list(client._list(pages, {}))
        if not entries and not self.get_attrs():
            client.open(prefix.removesuffix("/"))  # The server's own error says most.
            raise NotFoundError(f"{prefix[:-1]!r} is one tensor; open the folder that it is in")
        tensors = {e.name.removeprefix(prefix): e for e in entries if isinstance(e, RemoteTensor)}
        return {name: _variable_of(name, tensor) for name, tensor in tensors.items()}

    def _report(self, name: str, error: Error) -> None:
        if name == self._folder.name:
            raise error
        if name.removeprefix(self._folder.name) not in self._dropped:
            warnings.warn(f"{name!r} is left out: {error}", RuntimeWarning, stacklevel=1)


def _variable_of(name: str, tensor: RemoteTensor) -> xarray.Variable:
    labels = tensor._all_labels()
    attrs = labels.typed_attributes()
    if labels.missing_value:
        attrs["_FillValue"] = np.frombuffer(labels.missing_value, tensor.dtype)[0]
    elif "_FillValue" in attrs and tensor.dtype.kind in "fc":
        attrs["_FillValue"] = _decode_fill(attrs["_FillValue"])
    named = enumerate(tensor.dims or [None] * tensor.ndim)
    dims = [dim or f"{name}_dim_{axis}" for axis, dim in named]
    encoding: dict[str, Any] = {"dtype": tensor.dtype}
    if tensor.chunks:
        encoding["preferred_chunks"] = dict(zip(dims, tensor.chunks, strict=True))
    if "least_significant_digit" in attrs:
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    return xarray.Variable(dims, indexing.LazilyIndexedArray(_Array(tensor)), attrs, encoding)


def _decode_fill(value: Any) -> Any:
    """In Zarr 3, xarray keeps a float's as a double in base64, and a complex one's as two."""
    if isinstance(value, list):
        return complex(*map(_decode_fill, value))
    return struct.unpack("<d", base64.b64decode(value))[0] if isinstance(value, str) else value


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
        store = _Store(folder if folder.name else _dataset_of_server(top._client), dropped)
        return StoreBackendEntrypoint().open_dataset(
            store,
            drop_variables=dropped,
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
            decode_timedelta=decode_timedelta,
        )


def _dataset_of_server(client: Client) -> Folder:
    """A server of one file has its variables under that file's name."""
    first = list(itertools.islice(client.list(on_problem=lambda *_: None, recursive=False), 1000))
    if not first or not all(isinstance(entry, Folder) for entry in first):
        return client.folder()
    if len(first) > 1:
        raise NotFoundError(f"the server has only folders; choose one, as group={first[0].name!r}")
    return client.folder(first[0].name)


def _folder_of(source: Any, options: Mapping[str, Any]) -> Folder:
    if isinstance(source, Client | Folder):
        return source if isinstance(source, Folder) else source.folder()
    if not isinstance(source, str) or not source.startswith(_SCHEME):
        raise ValueError(f"give {_SCHEME}HOST:PORT/PREFIX, a Client or a Folder, not {source!r}")
    url = urlsplit(source, allow_fragments=False)
    return Client(url.netloc, **options).folder(unquote(url.path).strip("/"))
