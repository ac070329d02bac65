"""The engine "tensorslice" of open_dataset and open_datatree, which an entry point names."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast
from urllib.parse import unquote

import xarray
from xarray.backends import BackendEntrypoint, StoreBackendEntrypoint

from .._client import Client
from .._errors import InvalidIndexError, NotFoundError
from .._folder import Folder
from .._protocol.labels import Labels
from .xarray_lazy import LazyArray, LazyVariable
from .xarray_variables import GroupStore, PhonyDimensions

_SCHEME = "tensorslice://"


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
            is_named_by_xarray = not isinstance(variable, LazyVariable)
            if (
                is_named_by_xarray
                and variable.chunks is not None
                and hasattr(variable.data, "dask")
            ):
                from dask.graph_manipulation import clone

                variable.data = clone(variable.data)


class _VariableOfTree(xarray.Variable):
    """Does the same in a tree, whose data sets xarray makes anew."""

    __slots__ = ()

    def chunk(self, *arguments: Any, **options: Any) -> Any:
        if "name" in (more := options.get("from_array_kwargs") or {}):
            options["from_array_kwargs"] = more | {"name": f"{more['name']}-{os.urandom(8).hex()}"}
        plain = xarray.Variable(self.dims, self._data, self._attrs, self._encoding)
        return plain.chunk(*arguments, **options)


class Engine(BackendEntrypoint):
    description = "Open a folder, a file or a group of a tensorslice server"
    supports_groups = True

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
        concat_dim: str | None = None,
        lazy: bool = False,
        client_options: Mapping[str, Any] | None = None,
    ) -> xarray.Dataset:
        """Takes tensorslice://HOST:PORT/PREFIX, a Client or a Folder. `group` leads further.

        With `concat_dim`, the prefix is a glob of groups or files, which the server joins. With
        `lazy`, variables stay views, and the server computes their reductions.
        """
        folder = _group_of(filename_or_obj, group, concat_dim, client_options)
        folder = folder if folder.name else _dataset_of_server(folder)
        store = GroupStore(folder, folder._labels(), _names_in(drop_variables), PhonyDimensions())
        store.take_own_tensor()
        store.check(needs_variables=True)
        return _decode(
            store,
            lazy=lazy,
            drop_variables=drop_variables,
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
            decode_timedelta=decode_timedelta,
        )

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        group: str = "",
        concat_dim: str | None = None,
        client_options: Mapping[str, Any] | None = None,
        **decoding: Any,
    ) -> dict[str, xarray.Dataset]:
        """Every folder, file and group below the name, by its path from there."""
        top = _group_of(filename_or_obj, group, concat_dim, client_options)
        dropped = _names_in(decoding.get("drop_variables"))
        stores = dict(_walk(top, top._labels(), dropped, PhonyDimensions()))
        stores[top.name].check(needs_variables=False)
        return {
            "/" + name.removeprefix(top.name).removesuffix("/"): _decode(store, **decoding)
            for name, store in stores.items()
        }

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xarray.DataTree:
        groups = self.open_groups_as_dict(filename_or_obj, **options)
        for dataset in groups.values():
            dataset.__class__ = xarray.Dataset
            for variable in dataset.variables.values():
                if type(variable) is xarray.Variable:
                    variable.__class__ = _VariableOfTree
        return xarray.DataTree.from_dict(groups)


def _decode(store: GroupStore, lazy: bool = False, **decoding: Any) -> xarray.Dataset:
    store.decodes_times = decoding.get("decode_times", True) is not False
    dataset = StoreBackendEntrypoint().open_dataset(store, **decoding)
    if lazy:
        _make_lazy(dataset, store, decoding.get("mask_and_scale", True))
    dataset.__class__ = _DatasetBeingOpened
    return dataset


def _make_lazy(dataset: xarray.Dataset, store: GroupStore, mask_and_scale: Any) -> None:
    """A variable that xarray has made another type of, such as a time, stays as it is."""
    for name, tensor in store.plain_numbers().items():
        variable = dataset.variables.get(name)
        if variable is None or type(variable) is not xarray.Variable or name in variable.dims:
            continue
        decodes = (
            mask_and_scale.get(name, True)
            if isinstance(mask_and_scale, Mapping)
            else mask_and_scale
        )
        view = tensor.decode() if decodes else tensor._as_view()
        if (view.dtype, view.shape) == (variable.dtype, variable.shape):
            variable.data = LazyArray(view)
            variable.__class__ = LazyVariable


def _walk(
    folder: Folder, labels: Labels | None, dropped: set[str], phony: PhonyDimensions
) -> Iterator[tuple[str, GroupStore]]:
    yield folder.name, (store := GroupStore(folder, labels, dropped, phony))
    for key, inner in store.groups.items():
        yield from _walk(folder._below(key), inner, dropped, phony)


def _names_in(names: str | Iterable[str] | None) -> set[str]:
    return {names} if isinstance(names, str) else set(names or ())


def _group_of(
    source: Any, group: str, concat_dim: str | None, options: Mapping[str, Any] | None
) -> Folder:
    top = _folder_of(source, options or {})
    return (top if concat_dim is None else _joined(top, concat_dim))._below(group.strip("/"))


def _joined(glob: Folder, dimension: str) -> Folder:
    """As in xarray.concat, a dimension that no variable has is a new one."""
    client = cast(Client, glob._client)
    try:
        joined: Any = client.concat(glob.name, dimension)
    except InvalidIndexError:
        joined = client.concat(glob.name, new_axis=dimension)
    if isinstance(joined, Folder):
        return joined
    raise NotFoundError(f"{joined.name!r} matches tensors; give a glob of their files or groups")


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
    address, _, path = source.removeprefix(_SCHEME).partition("/")
    return Client(address, **options).folder(unquote(path).strip("/"))
