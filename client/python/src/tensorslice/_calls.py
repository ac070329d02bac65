"""What the blocking and the asyncio client share: each method that makes one call.

Each function here prepares a call. `blocking` or `awaited` makes a client's method of it, which
runs the call and returns its outcome.
"""

import functools
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._errors import InvalidArgumentError
from ._foreign import to_read
from ._operations import Framework, Index, Number, Operation, Range, Source
from ._options import CallOptions, ClientOptions
from ._protocol import pb, questions, sinks, wire
from ._protocol.fetch import Fetch
from ._protocol.labels import Labels, encode_labels
from ._protocol.quick_read import plain_read
from ._protocol.sources import checked_name
from ._transport.base import Transport
from ._transport.call import Call
from ._transport.grpc import GrpcTransport
from ._transport.route import Route, Settings
from ._values import Array, Manifest, ServerInfo, Stored, TensorInfo

T = TypeVar("T")
H = TypeVar("H")  # The class of a client's handles.
C = TypeVar("C", bound="BaseClient[Any]")
P = ParamSpec("P")

OnManifest = Callable[[Manifest], object]


class BaseClient(Generic[H]):
    def __init__(self, address: str = "localhost:50051", **options: Unpack[ClientOptions]) -> None:
        self._route = Route(Settings(address, **options))
        if self._route.is_local:
            from ._transport.local import LocalTransport  # Only now, since it needs Linux.

            self._transport: Transport = LocalTransport(self._route)
        else:
            self._transport = GrpcTransport(self._route)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        """`numpy.empty`, in memory that a local server can write directly when it is an `out`."""
        array = np.empty(shape, dtype)
        shared = None if array.dtype.hasobject else self._transport.shared_bytes(array.nbytes)
        return array if shared is None else np.ndarray(array.shape, array.dtype, shared)

    def _handle_class(self) -> Callable[..., H]:
        raise NotImplementedError

    def _handle(self, info: pb.TensorInfo, join: bytes = b"") -> H:
        spec = wire.spec_of(info.spec)
        return self._handle_class()(
            spec.dtype, spec.shape, info.name, info.version, Labels.of(info, join), self
        )

    def _fetch(
        self,
        operations: Iterable[Operation],
        sink: sinks.Sink[T],
        options: CallOptions,
        on_manifest: OnManifest | None = None,
    ) -> Call[T]:
        route = self._route
        return Call(
            route, Fetch(operations, sink, on_manifest, route.is_local, route.stripes), options
        )


def blocking(prepare: Callable[Concatenate[C, P], Call[T]]) -> Callable[Concatenate[C, P], T]:
    @functools.wraps(prepare)
    def method(self: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._transport.finish(prepare(self, *args, **kwargs))

    return method


def awaited(
    prepare: Callable[Concatenate[C, P], Call[T]],
) -> Callable[Concatenate[C, P], Coroutine[Any, Any, T]]:
    @functools.wraps(prepare)
    async def method(self: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._transport.finish_async(prepare(self, *args, **kwargs))

    return method


def read(
    self: BaseClient[Any],
    source: Source,
    index: Index = ...,
    *,
    out: Array | None = None,
    **options: Unpack[CallOptions],
) -> Call[Array]:
    """`source[index]`, as a new array, or in `out`, which must have its type and shape."""
    if out is not None or "on_progress" in options:
        return self._fetch([(source, index)], sinks.OneArray(out), options)
    route = self._route
    return Call(route, plain_read(source, index, route.is_local, route.stripes), options)


def arange(
    self: BaseClient[Any],
    start: Number,
    limit: Number,
    delta: Number = 1,
    dtype: DTypeLike | None = None,
    like: Framework = "numpy",
    *,
    out: Array | None = None,
    **options: Unpack[CallOptions],
) -> Call[Array]:
    """The values of that `Range`."""
    return self._fetch([Range(start, limit, delta, dtype, like)], sinks.OneArray(out), options)


def run(
    self: BaseClient[Any],
    operations: Iterable[Operation],
    *,
    out: Sequence[Array] | None = None,
    on_manifest: OnManifest | None = None,
    **options: Unpack[CallOptions],
) -> Call[list[Array]]:
    """A batch in one call, all or nothing. `on_manifest` is called before any data arrives."""
    return self._fetch(operations, sinks.Arrays(out), options, on_manifest)


def stack(
    self: BaseClient[Any],
    operations: Iterable[Operation],
    *,
    out: Array | None = None,
    **options: Unpack[CallOptions],
) -> Call[Array]:
    """`numpy.stack(self.run(operations))`, but each result arrives in its place."""
    return self._fetch(operations, sinks.Stack(out), options)


def validate(
    self: BaseClient[Any], operations: Iterable[Operation], **options: Unpack[CallOptions]
) -> Call[Manifest]:
    """What running the batch would describe, or raises what it would. Moves no data."""
    return Call(self._route, questions.Validate(operations), options)


def open(
    self: BaseClient[H], name: str, version: str = "", **options: Unpack[CallOptions]
) -> Call[H]:
    """The tensor as it is now, which must be `version` unless that is empty."""
    return Call(self._route, questions.info(name, version, self._handle), options)


def open_within(self: BaseClient[H], name: str, join: bytes, options: CallOptions) -> Call[H]:
    """Does what `open` does for a name that `join` defines, unless that is empty."""
    convert = functools.partial(self._handle, join=join)
    return Call(self._route, questions.info(name, "", convert, join=join), options)


def group_labels(
    self: BaseClient[Any], name: str, join: bytes, options: CallOptions
) -> Call[Labels]:
    return Call(self._route, questions.info(name, "", Labels.of, group=True, join=join), options)


def upload(
    self: BaseClient[H],
    name: str,
    tensor: ArrayLike | Mapping[str, ArrayLike],
    *,
    replace: bool = False,
    if_version: str = "",
    upload_id: str = "",
    dims: Sequence[str | None] | None = None,
    attrs: Mapping[str, Any] | None = None,
    **options: Unpack[CallOptions],
) -> Call[H]:
    """Stores a tensor durably. A dict of them appears all at once as NAME/KEY, and gives a Stored.

    The name must be free, unless `replace` is set or `if_version` is the version to replace.
    `upload_id` becomes the version, and is random by default. Never use one for two contents.
    `dims` and `attrs` are stored too. By default they are the tensor's own, as in xarray.
    """
    header = pb.UploadHeader(name=checked_name(name), replace=replace)
    header.if_version, header.id = if_version or "", upload_id or os.urandom(16).hex()
    if isinstance(tensor, Mapping):
        if dims is not None:
            raise InvalidArgumentError("dims is for one tensor, not for a dict")
        encode_labels(None, 0, None, attrs, header)
        members = {key: to_read(member) for key, member in tensor.items()}
        return cast(Call[H], Call(self._route, questions.upload_members(header, members), options))
    array = to_read(tensor)
    encode_labels(tensor, array.ndim, dims, attrs, header)
    return Call(self._route, questions.upload(header, array, self._handle), options)


def delete(
    self: BaseClient[Any], tensor: str | Stored | TensorInfo, **options: Unpack[CallOptions]
) -> Call[None]:
    """Removes an upload. If `tensor` has a version, only that version."""
    return Call(self._route, questions.delete(tensor, len(self._route.addresses) > 1), options)


def server_info(self: BaseClient[Any], **options: Unpack[CallOptions]) -> Call[ServerInfo]:
    return Call(self._route, questions.server_info(), options)


def check_health(self: BaseClient[Any], **options: Unpack[CallOptions]) -> Call[None]:
    """Raises unless the standard health service says that the server is serving."""
    return Call(self._route, questions.health(len(self._route.addresses) > 1), options)


def all_labels(tensor: Any) -> Call[Labels]:
    """A handle's labels, with attributes of any size."""
    convert = functools.partial(Labels.of, join=tensor._join)
    question = questions.info(
        tensor.name, tensor.version, convert, large_attributes=True, join=tensor._join
    )
    return Call(tensor._client._route, question, {})
