"""The blocking client."""

import builtins
import functools
import os
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Self, Unpack, cast

from . import _calls
from ._calls import BaseClient, OnManifest, blocking
from ._errors import Error, InvalidArgumentError, NoFolderError, NotFoundError, is_served
from ._folder import Folder
from ._handle import Handle
from ._operations import Index, Operation
from ._options import CallOptions, ClientOptions
from ._protocol import sinks
from ._protocol.index import as_numpy_returns, not_text
from ._protocol.labels import Labels
from ._protocol.questions import Listing, OnProblem
from ._protocol.quick_read import plain_read
from ._protocol.sources import Members, encode_join
from ._transport.call import Call
from ._transport.route import Settings
from ._values import Array, Chunk

ITERATION_BYTES = 4 << 20


def connect(address: str = "localhost:50051", **options: Unpack[ClientOptions]) -> "Client":
    """A client of the server at HOST:PORT, a URL, unix:PATH or local:PATH, or of several.

    Nothing is connected until the first call.
    """
    return Client(address, **options)


class Client(BaseClient["RemoteTensor"]):
    """Thread-safe. It can be pickled, and used on both sides of a fork."""

    read = blocking(_calls.read)
    arange = blocking(_calls.arange)
    run = blocking(_calls.run)
    stack = blocking(_calls.stack)
    validate = blocking(_calls.validate)
    open = blocking(_calls.open)
    upload = blocking(_calls.upload)
    delete = blocking(_calls.delete)
    server_info = blocking(_calls.server_info)
    check_health = blocking(_calls.check_health)

    def stream(
        self,
        operations: Iterable[Operation],
        *,
        on_manifest: OnManifest | None = None,
        **options: Unpack[CallOptions],
    ) -> Generator[Chunk, None, None]:
        """A batch's results in order and in bounded memory. Closing the generator cancels it."""
        call = self._fetch(operations, sinks.Chunks(), options, on_manifest)
        yield from self._transport.chunks(call)
        call.conversation.end()

    def list(
        self,
        prefix: str = "",
        *,
        on_problem: OnProblem | None = None,
        recursive: bool = True,
        **options: Unpack[CallOptions],
    ) -> Iterator["RemoteTensor"]:
        """The tensors whose names start with `prefix`, in order, fetched a page at a time.

        The prefix may also be a glob, in which "*" also matches "/". A name that cannot be served
        goes to `on_problem`, or else into a warning. Unless the listing is `recursive`, names with
        a "/" after what matches come as a `Folder` each.
        """
        return self._list(prefix, on_problem, options, is_pattern=True, shallow=not recursive)

    def folder(self, name: str = "") -> Folder:
        """A folder, a file's tensors or a group, as a mapping. It makes no call."""
        return Folder(self, name)

    def concat(
        self,
        members: Members,
        axis: int | str = 0,
        *,
        new_axis: bool | str = False,
        **options: Unpack[CallOptions],
    ) -> "RemoteTensor":
        """Many tensors as one: the matches of a glob in natural order, or those in a list.

        `axis` is a number or a dimension's name. With `new_axis`, which may be a name, the members
        are stacked. The handle keeps the members that it has seen. Groups give a `Folder`, whose
        variables are joined if they have the axis, and are otherwise the first member's.
        """
        definition = encode_join(members, axis, new_axis)
        name, join = definition.name, definition.SerializeToString()
        try:
            return self._transport.finish(_calls.open_within(self, name, join, options))
        except NotFoundError:
            if self._labels_of_group(name, join, options) is None:
                raise
        return cast(RemoteTensor, Folder(self, name, join))

    def skipped(self, prefix: str = "", **options: Unpack[CallOptions]) -> dict[str, Error]:
        """For each name or file that `list` would meet and cannot serve, the reason."""
        reasons: dict[str, Error] = {}
        for _ in self._list(
            prefix, reasons.__setitem__, options, is_pattern=True, include_skipped=True
        ):
            pass
        return reasons

    def close(self) -> None:
        """Ends this process's calls and connections. So does dropping the last reference."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> "RemoteTensor":
        """`open(name)`, or `folder(name)` if that ends in "/" and holds tensors or is a group."""
        return self._item(name, b"")

    def _item(self, name: str, join: bytes) -> "RemoteTensor":
        try:
            return self._transport.finish(_calls.open_within(self, name, join, {}))
        except (NotFoundError, InvalidArgumentError):
            if not name.endswith("/"):
                raise
        if (folder := Folder(self, name, join))._exists():
            return cast(RemoteTensor, folder)
        raise NoFolderError(f"no tensor's name starts with {name!r}", reason="NOT_FOUND")

    def __dask_tokenize__(self) -> str:
        return self.folder().__dask_tokenize__()

    def _ipython_key_completions_(self) -> builtins.list[str]:
        return self.folder()._ipython_key_completions_()

    def __delitem__(self, name: str) -> None:
        self.delete(name)

    def __contains__(self, name: object) -> bool:
        """Whether `self[name]` gives anything. `skipped` says why a name is not served."""
        return is_served(self.__getitem__, name)

    def __iter__(self) -> Iterator[str]:
        return (tensor.name for tensor in self.list())

    def __repr__(self) -> str:
        return f"Client({self._route.settings.address!r})"

    def _handle_class(self) -> type["RemoteTensor"]:
        return RemoteTensor

    def _list(
        self,
        text: str,
        on_problem: OnProblem | None,
        options: CallOptions,
        join: bytes = b"",
        **kind: bool,
    ) -> Iterator[Any]:
        """Tensors and folders. `kind` has the keywords of Listing."""
        convert = functools.partial(self._handle, join=join)
        listing = Listing(text, convert, on_problem, join=join, **kind)
        while listing.has_more:
            for entry in self._transport.finish(Call(self._route, listing.next_page(), options)):
                yield Folder(self, entry, join) if isinstance(entry, str) else entry

    def _labels_of_group(
        self, name: str, join: bytes = b"", options: CallOptions | None = None
    ) -> Labels | None:
        """None unless the name is that of a Zarr or HDF5 group, or of a file."""
        try:
            return self._transport.finish(_calls.group_labels(self, name, join, options or {}))
        except NotFoundError:
            return None


class RemoteTensor(Handle[Array, Generator[Chunk, None, None]]):
    """One version of a stored tensor, which is indexed like a read-only array.

    Once the tensor is replaced, reading raises VersionError: data is never a mix of two versions.
    """

    _client: Client

    def __getitem__(self, index: Index) -> Any:
        """A new array, or a scalar where NumPy gives one."""
        route = self._client._route  # Going through `read` would slow a small call.
        conversation = plain_read(self, not_text(index), route.is_local, route.stripes)
        return as_numpy_returns(
            self._client._transport.finish(Call(route, conversation, {})), index
        )

    def to_dask(self, chunks: Any = None) -> Any:
        """A dask array, by default in its stored chunks. The server does that array's slices."""
        from ._integrations.dask import to_dask  # Only now, since dask is optional.

        return to_dask(self._as_view(), chunks)

    def _fetch_labels(self) -> Labels:
        return self._client._transport.finish(_calls.all_labels(self))

    def __iter__(self) -> Iterator[Any]:
        """Along the first axis, fetching several entries a call."""
        length = len(self)
        step = max(ITERATION_BYTES * length // max(self.nbytes, 1), 1)
        return (row for start in range(0, length, step) for row in self[start : start + step])

    def __dask_tokenize__(self) -> tuple[str, ...]:
        """A weak version does not tell the elements, so dask must then reuse no earlier result."""
        version = os.urandom(16).hex() if self.weak_version else self.version
        address = self._client._route.settings.address
        spec = str(self.dtype), str(self.shape)
        return "tensorslice", address, self.name, version, *spec, self._join.hex()

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.dtype, self.shape, self.name, self.version, self._labels
        return _restore_tensor, (self._client._route.settings, *fields)


@functools.lru_cache(maxsize=16)
def _shared_client(settings: Settings) -> Client:
    """A worker may unpickle a tensor for each task, and should not connect for each."""
    client = Client(**vars(settings))
    client._route.reached = True  # A server described the tensor.
    return client


def _restore_tensor(settings: Settings, *fields: Any) -> RemoteTensor:
    dtype, shape, name, version, labels = fields
    return RemoteTensor(dtype, shape, name, version, labels, _shared_client(settings))
