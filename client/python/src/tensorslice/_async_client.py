"""The asyncio client. Its methods mean what those of the blocking one do."""

import asyncio
import builtins
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self, TypeVar, Unpack

import grpc
import grpc.aio
from numpy.typing import ArrayLike, DTypeLike

from . import _questions, _sinks
from ._call import Call, after_spending
from ._conversation import Conversation, Style
from ._errors import Error
from ._fetch import Fetch
from ._index import as_numpy_returns, not_text
from ._labels import Labelled, Labels
from ._operations import Framework, Index, Number, Operation, Range, Source
from ._options import CallOptions, ClientOptions
from ._quick_read import quick_read
from ._route import Route, Settings
from ._status import status_of
from ._values import Array, Chunk, Manifest, ServerInfo, Stored, TensorInfo
from ._view import View, Viewable

T = TypeVar("T")


def connect_async(
    address: str = "localhost:50051", **options: Unpack[ClientOptions]
) -> "AsyncClient":
    """Like `connect`, for asyncio. Nothing is connected until the first call."""
    return AsyncClient(address, **options)


class AsyncClient:
    """`Client` for asyncio. Cancelling a task cancels its call."""

    def __init__(self, address: str = "localhost:50051", **options: Unpack[ClientOptions]) -> None:
        self._route = Route(Settings(address, **options))
        self._attempts: set[Any] = set()

    async def read(
        self,
        source: Source,
        index: Index = ...,
        *,
        out: Array | None = None,
        **options: Unpack[CallOptions],
    ) -> Array:
        quick = (
            out is None and "on_progress" not in options and quick_read(self._route, source, index)
        )
        read = quick or Fetch(self._route, [(source, index)], _sinks.OneArray(out))
        return await self._finish(read, options)

    async def arange(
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
        values = Range(start, limit, delta, dtype, like)
        return await self._finish(Fetch(self._route, [values], _sinks.OneArray(out)), options)

    async def run(
        self,
        operations: Iterable[Operation],
        *,
        out: Sequence[Array] | None = None,
        on_manifest: Callable[[Manifest], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> builtins.list[Array]:
        return await self._finish(
            Fetch(self._route, operations, _sinks.Arrays(out), on_manifest), options
        )

    async def stack(
        self,
        operations: Iterable[Operation],
        *,
        out: Array | None = None,
        **options: Unpack[CallOptions],
    ) -> Array:
        return await self._finish(Fetch(self._route, operations, _sinks.Stack(out)), options)

    async def stream(
        self,
        operations: Iterable[Operation],
        *,
        on_manifest: Callable[[Manifest], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Chunk, None]:
        fetch = Fetch(self._route, operations, _sinks.Chunks(), on_manifest)
        async with aclosing(self._converse(fetch, options)) as chunks:
            async for chunk in chunks:
                yield chunk
        fetch.end()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        return self._route.empty(shape, dtype)

    async def validate(
        self, operations: Iterable[Operation], **options: Unpack[CallOptions]
    ) -> Manifest:
        return await self._finish(_questions.Validate(operations), options)

    async def open(
        self, name: str, version: str = "", **options: Unpack[CallOptions]
    ) -> "AsyncRemoteTensor":
        return self._remote(await self._finish(_questions.info(name, version), options))

    async def upload(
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
    ) -> "AsyncRemoteTensor":
        question = _questions.upload(name, tensor, replace, if_version, upload_id, dims, attrs)
        return self._remote(await self._finish(question, options))

    async def list(
        self,
        prefix: str = "",
        *,
        on_problem: Callable[[str, Error], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncIterator["AsyncRemoteTensor"]:
        pages = _questions.matching(prefix, on_problem)
        while pages.more:
            for info in await self._finish(pages.next(), options):
                yield self._remote(info)

    async def skipped(self, prefix: str = "", **options: Unpack[CallOptions]) -> dict[str, Error]:
        reasons: dict[str, Error] = {}
        pages = _questions.matching(prefix, reasons.__setitem__, include_skipped=True)
        while pages.more:
            await self._finish(pages.next(), options)
        return reasons

    async def delete(
        self, tensor: str | Stored | TensorInfo, **options: Unpack[CallOptions]
    ) -> None:
        question, start = _questions.delete(tensor), time.monotonic()
        if len(self._route.addresses) > 1:  # Its one attempt should go to a server that answers.
            await self.server_info(**options)
        await self._finish(question, after_spending(self._route, options, start))

    async def server_info(self, **options: Unpack[CallOptions]) -> ServerInfo:
        return await self._finish(_questions.server_info(), options)

    async def check_health(self, **options: Unpack[CallOptions]) -> None:
        await self._finish(_questions.health(len(self._route.addresses) > 1), options)

    async def close(self) -> None:
        for channel in self._route.close(os.getpid()):
            channel.close()
        for attempt in self._attempts:  # Closing a channel of grpc.aio can leave streams running.
            attempt.cancel()
        for channel in self._route.close(asyncio.get_running_loop()):
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"AsyncClient({self._route.settings.address!r})"

    def _remote(self, info: _questions.Described) -> "AsyncRemoteTensor":
        return AsyncRemoteTensor(*info.fields, self, _labels=info.labels)

    async def _finish(self, conversation: Conversation[T], options: CallOptions) -> T:
        start = time.monotonic()
        await self._drain(conversation, options)
        if stripes := conversation.stripes():
            rest = after_spending(self._route, options, start)
            tasks = [asyncio.create_task(self._drain(stripe, rest)) for stripe in stripes]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
        return conversation.end()

    async def _drain(self, conversation: Conversation[Any], options: CallOptions) -> None:
        async for _ in self._converse(conversation, options):
            pass

    async def _converse(
        self, conversation: Conversation[Any], options: CallOptions
    ) -> AsyncGenerator[Chunk, None]:
        call = Call(self._route, conversation, options)
        while True:
            try:
                if local := self._route.local:
                    with closing(local.attempt(call, conversation)) as steps:
                        for step in steps:
                            if isinstance(step, Chunk):
                                yield step
                            else:
                                await _wait_for(step[0].socket.fileno(), step[1], step[2])
                    return
                async with aclosing(_attempt(call, conversation.style, self._attempts)) as replies:
                    async for reply in replies:
                        for chunk in call.on_reply(reply):
                            yield chunk
                return
            except grpc.RpcError as failure:
                pause = call.pause_after(status_of(failure))
            except asyncio.CancelledError:  # Also how an attempt ends that close() cancels.
                if (task := asyncio.current_task()) and not task.cancelling():
                    self._route.check_open()
                raise
            await asyncio.sleep(pause)


async def _wait_for(descriptor: int, also_to_write: bool, seconds: float) -> None:
    def stop_watching() -> None:
        """A watch that is left behind would deafen the next socket with this descriptor."""
        timer.cancel()
        loop.remove_reader(descriptor)
        if also_to_write:
            loop.remove_writer(descriptor)

    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    timer = loop.call_later(seconds, ready.set)
    try:
        loop.add_reader(descriptor, ready.set)
        if also_to_write:
            loop.add_writer(descriptor, ready.set)
        await ready.wait()
        stop_watching()
    except BaseException:  # It may have arisen in stop_watching.
        stop_watching()
        raise


async def _attempt(call: Call, style: Style, live: set[Any]) -> AsyncGenerator[bytes, None]:
    """Starts an attempt, and yields its replies. It is in `live` meanwhile.

    One that sends data uses a blocking channel and a thread. If a server refuses a call while
    grpc.aio is writing, that reports an internal error, and the server's is lost.
    """
    if style is Style.BOTH_WAYS:
        attempt = call.start(style, os.getpid(), grpc)
    else:
        attempt = call.start(style, asyncio.get_running_loop(), grpc.aio)
    live.add(attempt)
    try:
        if style is Style.UNARY:
            yield await attempt
        elif style is Style.DOWNLOAD:
            async for reply in attempt:
                yield reply
        else:
            while (reply := await asyncio.to_thread(next, attempt, None)) is not None:
                yield reply
    finally:
        live.discard(attempt)
        attempt.cancel()


@dataclass(frozen=True, eq=False)
class AsyncRemoteTensor(Viewable, Labelled):
    """`RemoteTensor` for asyncio: `await tensor[10:74, ::2]`."""

    _client: AsyncClient = field(repr=False, compare=False)

    async def __getitem__(self, index: Index) -> Any:
        return as_numpy_returns(await self._client.read(self, not_text(index)), index)

    async def read(
        self, index: Index = ..., *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Array:
        return await self._client.read(self, index, out=out, **options)

    async def stack(
        self, indexes: Iterable[Index], *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Array:
        return await self._client.stack(((self, index) for index in indexes), out=out, **options)

    def stream(
        self, index: Index = ..., **options: Unpack[CallOptions]
    ) -> AsyncGenerator[Chunk, None]:
        return self._client.stream([(self, index)], **options)

    async def load_attrs(self, **options: Unpack[CallOptions]) -> dict[str, Any]:
        """Returns `attrs`, which cannot be used before this if they take over 4 KiB."""
        if self._labels.attributes is None:
            question = _questions.info(self.name, self.version, large_attributes=True)
            vars(self)["_labels"] = (await self._client._finish(question, options)).labels
        return self.attrs

    def _fetch_labels(self) -> Labels:
        raise TypeError(f"the attributes of {self.name!r} are large: await its load_attrs()")

    def _as_view(self) -> View:
        return View(self.dtype, self.shape, self, b"")

    def __iter__(self) -> NoReturn:
        """Python would otherwise index it with 0, 1, 2, ... for ever, and await nothing."""
        raise TypeError("an AsyncRemoteTensor must be read with await")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("an AsyncRemoteTensor must be read with await")
