"""The blocking client."""

import builtins
import functools
import heapq
import operator
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, Unpack, cast

import grpc
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _questions, _sinks
from ._call import Call, after_spending
from ._conversation import Conversation, Style
from ._errors import Error, InvalidArgumentError, NoFolderError, NotFoundError, is_served
from ._fetch import Fetch
from ._folder import Folder
from ._index import as_numpy_returns, not_text
from ._labels import NO_LABELS, Labelled, Labels
from ._operations import Framework, Index, Number, Operation, Range, Source
from ._options import CallOptions, ClientOptions
from ._quick_read import quick_read
from ._route import Route, Settings
from ._status import status_of
from ._values import Array, Chunk, Manifest, Progress, ServerInfo, Stored, TensorInfo
from ._view import View, Viewable

T = TypeVar("T")

ITERATION_BYTES = 4 << 20

_NAME = operator.attrgetter("name")


def connect(address: str = "localhost:50051", **options: Unpack[ClientOptions]) -> "Client":
    """A client of the server at HOST:PORT, a URL, unix:PATH or local:PATH, or of several.

    Nothing is connected until the first call.
    """
    return Client(address, **options)


class Client:
    """Thread-safe. It can be pickled, and used on both sides of a fork."""

    def __init__(self, address: str = "localhost:50051", **options: Unpack[ClientOptions]) -> None:
        self._route = Route(Settings(address, **options))

    def read(
        self,
        source: Source,
        index: Index = ...,
        *,
        out: Array | None = None,
        **options: Unpack[CallOptions],
    ) -> Array:
        """`source[index]`, as a new array, or in `out`, which must have its type and shape."""
        quick = (
            out is None and "on_progress" not in options and quick_read(self._route, source, index)
        )
        if not quick:
            return self._finish(
                Fetch(self._route, [(source, index)], _sinks.OneArray(out)), options
            )
        for _ in self._converse(quick, options, may_be_left=False):
            pass
        return quick.end()

    def arange(
        self,
        start: Number,
        limit: Number,
        delta: Number = 1,
        dtype: DTypeLike | None = None,
        like: Framework = "numpy",
        *,
        out: Array | None = None,
        **options: Unpack[CallOptions],
    ) -> Array:
        """The values of that `Range`."""
        values = Range(start, limit, delta, dtype, like)
        return self._finish(Fetch(self._route, [values], _sinks.OneArray(out)), options)

    def run(
        self,
        operations: Iterable[Operation],
        *,
        out: Sequence[Array] | None = None,
        on_manifest: Callable[[Manifest], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> builtins.list[Array]:
        """A batch in one call, all or nothing. `on_manifest` is called before any data arrives."""
        return self._finish(
            Fetch(self._route, operations, _sinks.Arrays(out), on_manifest), options
        )

    def stack(
        self,
        operations: Iterable[Operation],
        *,
        out: Array | None = None,
        **options: Unpack[CallOptions],
    ) -> Array:
        """`numpy.stack(self.run(operations))`, but each result arrives in its place."""
        return self._finish(Fetch(self._route, operations, _sinks.Stack(out)), options)

    def stream(
        self,
        operations: Iterable[Operation],
        *,
        on_manifest: Callable[[Manifest], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Generator[Chunk, None, None]:
        """A batch's results in order and in bounded memory. Closing the generator cancels it."""
        fetch = Fetch(self._route, operations, _sinks.Chunks(), on_manifest)
        yield from self._converse(fetch, options, may_be_left=True)
        fetch.end()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        """`numpy.empty`, in memory that a local server can write directly when it is an `out`."""
        return self._route.empty(shape, dtype)

    def validate(self, operations: Iterable[Operation], **options: Unpack[CallOptions]) -> Manifest:
        """What running the batch would describe, or raises what it would. Moves no data."""
        return self._finish(_questions.Validate(operations), options)

    def open(self, name: str, version: str = "", **options: Unpack[CallOptions]) -> "RemoteTensor":
        """The tensor as it is now, which must be `version` unless that is empty."""
        return self._remote(self._finish(_questions.info(name, version), options))

    def upload(
        self,
        name: str,
        tensor: ArrayLike,
        *,
        replace: bool = False,
        if_version: str = "",
        upload_id: str = "",
        dims: Sequence[str | None] | None = None,
        attrs: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> "RemoteTensor":
        """Stores a tensor durably.

        The name must be free, unless `replace` is set or `if_version` is the version to replace.
        `upload_id` becomes the version, and is random by default. Never use one for two contents.
        `dims` and `attrs` are kept with it, and are by default its own, as xarray's arrays have.
        """
        question = _questions.upload(name, tensor, replace, if_version, upload_id, dims, attrs)
        return self._remote(self._finish(question, options))

    def list(
        self,
        prefix: str = "",
        *,
        on_problem: Callable[[str, Error], object] | None = None,
        recursive: bool = True,
        **options: Unpack[CallOptions],
    ) -> Iterator["RemoteTensor"]:
        """The tensors whose names start with `prefix`, in order, fetched a page at a time.

        The prefix may also be a glob, in which "*" also matches "/". A name that cannot be served
        goes to `on_problem`, or else into a warning. Unless it is `recursive`, names with a "/"
        after what matches come as a `Folder` each.
        """
        return self._list(_questions.matching(prefix, on_problem, shallow=not recursive), options)

    def folder(self, name: str = "") -> Folder:
        """A folder, a file's tensors or a group, as a mapping. It makes no call."""
        return Folder(self, name)

    def skipped(self, prefix: str = "", **options: Unpack[CallOptions]) -> dict[str, Error]:
        """For each name or file that `list` would meet and cannot serve, the reason."""
        reasons: dict[str, Error] = {}
        pages = _questions.matching(prefix, reasons.__setitem__, include_skipped=True)
        while pages.more:
            self._finish(pages.next(), options)
        return reasons

    def delete(self, tensor: str | Stored | TensorInfo, **options: Unpack[CallOptions]) -> None:
        """Removes an upload. If `tensor` has a version, only that version."""
        question, start = _questions.delete(tensor), time.monotonic()
        if len(self._route.addresses) > 1:  # Its one attempt should go to a server that answers.
            self.server_info(**options)
        self._finish(question, after_spending(self._route, options, start))

    def server_info(self, **options: Unpack[CallOptions]) -> ServerInfo:
        return self._finish(_questions.server_info(), options)

    def check_health(self, **options: Unpack[CallOptions]) -> None:
        """Raises unless the standard health service says that the server is serving."""
        self._finish(_questions.health(len(self._route.addresses) > 1), options)

    def close(self) -> None:
        """Ends this process's calls and connections. So does dropping the last reference."""
        for channel in self._route.close(os.getpid()):
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> "RemoteTensor":
        """`open(name)`, or `folder(name)` if that ends in "/" and holds tensors or is a group."""
        try:
            return self.open(name)
        except (NotFoundError, InvalidArgumentError):
            if not name.endswith("/"):
                raise
        if (folder := self.folder(name))._exists():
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

    def _list(self, pages: _questions.Pages, options: CallOptions) -> Iterator[Any]:
        while pages.more:
            tensors = map(self._remote, self._finish(pages.next(), options))
            yield from heapq.merge(tensors, map(self.folder, pages.folders), key=_NAME)

    def _remote(self, info: _questions.Described) -> "RemoteTensor":
        return RemoteTensor(*info.fields, self, _labels=info.labels)

    def _finish(self, conversation: Conversation[T], options: CallOptions) -> T:
        start = time.monotonic()
        for _ in self._converse(conversation, options, may_be_left="on_progress" in options):
            pass
        if stripes := conversation.stripes():
            self._fetch_stripes(stripes, after_spending(self._route, options, start))
        return conversation.end()

    def _fetch_stripes(self, stripes: Sequence[Conversation[Any]], options: CallOptions) -> None:
        """The first runs on this thread, and reports progress. An error ends them all."""
        failures: builtins.list[BaseException] = []

        def fetch(stripe: Conversation[Any]) -> None:
            def on_progress(progress: Progress) -> None:
                if failures:
                    raise CancelledError
                if report and not stripe.lane:
                    report(progress)

            try:
                for _ in self._converse(stripe, options | {"on_progress": on_progress}, True):
                    pass
            except BaseException as failure:
                failures.append(failure)

        def fetch_once_all_have_started(stripe: Conversation[Any]) -> None:
            """Nobody waits for a thread whose start was interrupted, so it must write nothing."""
            with starting:
                if not others:
                    return
            fetch(stripe)

        report, starting = options.get("on_progress"), threading.Lock()
        others: builtins.list[Future[None]] = []
        with ThreadPoolExecutor(len(stripes)) as threads:
            with starting:
                others += [threads.submit(fetch_once_all_have_started, s) for s in stripes[1:]]
            fetch(stripes[0])
            try:
                wait(others)
            except BaseException as interruption:
                failures.append(interruption)
        if failures:
            raise failures[0]
        if report:
            report(stripes[0].progress())

    def _converse(
        self, conversation: Conversation[Any], options: CallOptions, may_be_left: bool
    ) -> Iterator[Chunk]:
        call = Call(self._route, conversation, options)
        style = conversation.style
        # grpcio frees a cancelled single-threaded download only when its channel is closed. On the
        # wire the two styles are the same.
        if may_be_left and style is Style.DOWNLOAD:
            style = Style.BOTH_WAYS
        while True:
            try:
                if local := self._route.local:
                    steps = local.attempt(call, conversation)
                    try:
                        for step in steps:
                            if isinstance(step, Chunk):
                                yield step
                            else:
                                step[0].wait(step[1], step[2])
                        return
                    finally:
                        steps.close()
                attempt = call.start(style, os.getpid(), grpc)
                if style is Style.UNARY:
                    yield from call.on_reply(attempt)
                    return
                try:
                    for reply in attempt:
                        yield from call.on_reply(reply)
                    return
                finally:
                    attempt.cancel()
            except grpc.RpcError as failure:
                status = status_of(failure)
            # Out here, an error lacks gRPC's own as its context, which dask could not pickle.
            time.sleep(call.pause_after(status))


@dataclass(frozen=True, eq=False)
class RemoteTensor(Viewable, Labelled):
    """One version of a stored tensor, which is indexed like a read-only array.

    Once the tensor is replaced, reading raises VersionError: data is never a mix of two versions.
    """

    _client: Client = field(repr=False, compare=False)

    def __getitem__(self, index: Index) -> Any:
        """A new array, or a scalar where NumPy gives one."""
        return as_numpy_returns(self._client.read(self, not_text(index)), index)

    def read(
        self, index: Index = ..., *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Array:
        return self._client.read(self, index, out=out, **options)

    def stack(
        self, indexes: Iterable[Index], *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Array:
        """`numpy.stack([self[index] for index in indexes])`, in one call."""
        return self._client.stack(((self, index) for index in indexes), out=out, **options)

    def stream(
        self, index: Index = ..., **options: Unpack[CallOptions]
    ) -> Generator[Chunk, None, None]:
        return self._client.stream([(self, index)], **options)

    def to_dask(self, chunks: Any = None) -> Any:
        """A dask array, by default in its stored chunks. The server does that array's slices."""
        from ._dask import to_dask  # Only now, since dask is optional.

        return to_dask(self, chunks)

    def _fetch_labels(self) -> Labels:
        question = _questions.info(self.name, self.version, large_attributes=True)
        return self._client._finish(question, {}).labels

    def _as_view(self) -> View:
        return View(self.dtype, self.shape, self, b"")

    def __iter__(self) -> Iterator[Any]:
        """Along the first axis, fetching several entries a call."""
        length = len(self)
        step = max(ITERATION_BYTES * length // max(self.nbytes, 1), 1)
        return (row for start in range(0, length, step) for row in self[start : start + step])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgumentError("a remote tensor cannot become an array without a copy")
        return np.asarray(self.read(), dtype)

    def __dask_tokenize__(self) -> tuple[str, ...]:
        """A weak version does not tell the elements, so dask must then reuse no earlier result."""
        version = os.urandom(16).hex() if self.weak_version else self.version
        address = self._client._route.settings.address
        return "tensorslice", address, self.name, version, str(self.dtype), str(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.dtype, self.shape, self.name, self.version
        return _restore_tensor, (self._client._route.settings, *fields, self._labels)


@functools.lru_cache(maxsize=16)
def _shared_client(settings: Settings) -> Client:
    """A worker may unpickle a tensor for each task, and should not connect for each."""
    client = Client(**vars(settings))
    client._route.reached = True  # A server described the tensor.
    return client


def _restore_tensor(
    settings: Settings,
    dtype: Any,
    shape: tuple[int, ...],
    name: str,
    version: str,
    labels: Labels = NO_LABELS,
) -> RemoteTensor:
    return RemoteTensor(dtype, shape, name, version, _shared_client(settings), _labels=labels)
