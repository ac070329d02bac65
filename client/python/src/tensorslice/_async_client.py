"""The asyncio client. Its methods mean what those of the blocking one do."""

from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterable
from contextlib import aclosing
from functools import partial
from typing import Any, NoReturn, Self, Unpack, cast

from . import _calls
from ._calls import BaseClient, OnManifest, awaited
from ._errors import Error, NotFoundError
from ._handle import Handle
from ._operations import Index, Operation
from ._options import CallOptions, ClientOptions
from ._protocol import sinks
from ._protocol.index import as_numpy_returns, not_text
from ._protocol.labels import Labels
from ._protocol.questions import Listing, OnProblem
from ._protocol.sources import Members, encode_join
from ._transport.call import Call
from ._values import Array, Chunk


def connect_async(
    address: str = "localhost:50051", **options: Unpack[ClientOptions]
) -> "AsyncClient":
    """Like `connect`, for asyncio. Nothing is connected until the first call."""
    return AsyncClient(address, **options)


class AsyncClient(BaseClient["AsyncRemoteTensor"]):
    """`Client` for asyncio. Cancelling a task cancels its call."""

    read = awaited(_calls.read)
    arange = awaited(_calls.arange)
    run = awaited(_calls.run)
    stack = awaited(_calls.stack)
    validate = awaited(_calls.validate)
    open = awaited(_calls.open)
    upload = awaited(_calls.upload)
    delete = awaited(_calls.delete)
    server_info = awaited(_calls.server_info)
    check_health = awaited(_calls.check_health)

    async def stream(
        self,
        operations: Iterable[Operation],
        *,
        on_manifest: OnManifest | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Chunk, None]:
        call = self._fetch(operations, sinks.Chunks(), options, on_manifest)
        async with aclosing(self._transport.chunks_async(call)) as chunks:
            async for chunk in chunks:
                yield chunk
        call.conversation.end()

    def list(
        self,
        prefix: str = "",
        *,
        on_problem: OnProblem | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncIterator["AsyncRemoteTensor"]:
        return self._list(Listing(prefix, self._handle, on_problem, is_pattern=True), options)

    async def concat(
        self,
        members: Members,
        axis: int | str = 0,
        *,
        new_axis: bool | str = False,
        **options: Unpack[CallOptions],
    ) -> "AsyncRemoteTensor":
        """Groups give a dict of their variables, by their names within a group."""
        definition = encode_join(members, axis, new_axis)
        name, join = definition.name, definition.SerializeToString()
        finish = self._transport.finish_async
        try:
            return await finish(_calls.open_within(self, name, join, options))
        except NotFoundError as no_tensor:
            try:
                await finish(_calls.group_labels(self, name, join, options))
            except NotFoundError:
                raise no_tensor from None
        listing = Listing(name + "/", partial(self._handle, join=join), None, join=join)
        variables = {t.name[len(name) + 1 :]: t async for t in self._list(listing, options)}
        return cast(AsyncRemoteTensor, variables)

    async def skipped(self, prefix: str = "", **options: Unpack[CallOptions]) -> dict[str, Error]:
        reasons: dict[str, Error] = {}
        listing = Listing(
            prefix, self._handle, reasons.__setitem__, is_pattern=True, include_skipped=True
        )
        async for _ in self._list(listing, options):
            pass
        return reasons

    async def close(self) -> None:
        await self._transport.close_async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"AsyncClient({self._route.settings.address!r})"

    def _handle_class(self) -> type["AsyncRemoteTensor"]:
        return AsyncRemoteTensor

    async def _list(self, listing: Listing[Any], options: CallOptions) -> AsyncIterator[Any]:
        while listing.has_more:
            call = Call(self._route, listing.next_page(), options)
            for tensor in await self._transport.finish_async(call):
                yield tensor


class AsyncRemoteTensor(Handle[Coroutine[Any, Any, Array], AsyncGenerator[Chunk, None]]):
    """`RemoteTensor` for asyncio: `await tensor[10:74, ::2]`."""

    _client: AsyncClient

    async def __getitem__(self, index: Index) -> Any:
        return as_numpy_returns(await self._client.read(self, not_text(index)), index)

    async def load_attrs(self, **options: Unpack[CallOptions]) -> dict[str, Any]:
        """Returns `attrs`, which cannot be used before this if they take over 4 KiB."""
        if self._labels.attributes is None:
            labels = await self._client._transport.finish_async(_calls.all_labels(self))
            vars(self)["_labels"] = labels
        return self.attrs

    def _fetch_labels(self) -> Labels:
        raise TypeError(f"the attributes of {self.name!r} are large: await its load_attrs()")

    def __iter__(self) -> NoReturn:
        """Python would otherwise index the tensor with 0, 1, 2, ... for ever, and await nothing."""
        raise TypeError("an AsyncRemoteTensor must be read with await")
