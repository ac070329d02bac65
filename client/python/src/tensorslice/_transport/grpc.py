"""The gRPC transport."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import grpc.aio

from .._errors import InvalidArgumentError, UnavailableError
from .._options import FilePath, Tls
from .._protocol.conversation import BOTH_WAYS, DOWNLOAD, UNARY
from .._values import Chunk
from .address import Address
from .base import Transport
from .call import LONGEST_TIMEOUT, Call
from .route import CONNECT_TIMEOUT, Route

_LOOPBACK = re.compile(r"(dns:/*)?(localhost\b|127\.|\[::1])")

_CHANNEL_OPTIONS = (
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_channelz", 0),
    # Each client has connections of its own, so that a bulk read need not delay small calls, and a
    # forked child never meets its parent's.
    ("grpc.use_local_subchannel_pool", 1),
    # A restarted server should be found well within the retry window.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.http2.max_pings_without_data", 0),
    # Left to size its own window, gRPC buffers ever more of what the caller is slow to take.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 6 << 20),  # It holds up to twice this, and a message.
    ("grpc.http2.max_frame_size", 4 << 20),
    # A download is read on the caller's thread, and not through one started for it.
    ("SingleThreadedUnaryStream", 1),
)


def _read_pem(path: FilePath | None, label: str) -> bytes | None:
    if path is None:
        return None
    text = Path(path).read_bytes()
    if f"{label}-----".encode() not in text:  # gRPC would only fail to connect.
        raise InvalidArgumentError(f"{os.fspath(path)!r} holds no {label.lower()} in PEM form")
    return text


def _credentials(tls: Tls | bool | None) -> grpc.ChannelCredentials:
    if tls is None or isinstance(tls, bool):
        return grpc.ssl_channel_credentials()
    if not isinstance(tls, Tls):
        raise TypeError(f"tls must be a Tls or a bool, not {type(tls).__name__}")
    if (tls.cert is None) != (tls.key is None):
        raise InvalidArgumentError("a TLS certificate and its key must be given together")
    return grpc.ssl_channel_credentials(
        _read_pem(tls.ca, "CERTIFICATE"),
        _read_pem(tls.key, "PRIVATE KEY"),
        _read_pem(tls.cert, "CERTIFICATE"),
    )


def _check_that_grpc_survives_fork() -> None:
    """A grpcio on a shared libgrpc restarts no thread in the child, and its calls would hang."""
    maps = Path("/proc/self/maps")
    if maps.exists() and b"/libgrpc.so" in maps.read_bytes():
        raise UnavailableError(
            "this build of grpcio, like conda's, cannot call after a fork: install pip's grpcio, "
            "spawn the workers, or connect to local:PATH"
        )


async def _awaited(replies: Any, style: str) -> AsyncIterator[bytes]:
    """The reply of a unary call of grpc.aio, or those of a blocking stream."""
    if style == UNARY:
        yield await replies
        return
    while (reply := await asyncio.to_thread(next, replies, None)) is not None:
        yield reply


class _Channel(dict[tuple[str, str], Callable[..., Any]]):
    """A channel to one address. Its stubs, by method and style, take and return bytes."""

    def __init__(self, channel: Any) -> None:
        self.close, self._channel = channel.close, channel

    def __missing__(self, key: tuple[str, str]) -> Callable[..., Any]:
        method, style = key
        self[key] = getattr(self._channel, style)(method, _registered_method=True)
        return self[key]


class GrpcTransport(Transport):
    """Thread-safe, and without locks, which a fork could orphan."""

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        uses_tls = any(address.uses_tls for address in route.addresses)
        self._credentials = _credentials(route.settings.tls) if uses_tls else None
        # By the process id, or the event loop, that made them. A forked child holds on to its
        # parent's channels, but never touches them.
        self._channels: dict[object, list[_Channel]] = {}
        self._async_attempts: set[Any] = set()

    def attempt(self, call: Call[Any]) -> Iterator[Chunk]:
        style = call.conversation.style
        # grpcio frees a cancelled single-threaded download only when its channel is closed, so one
        # that the caller may leave early takes the other style, which is the same on the wire.
        if style == DOWNLOAD and (call.on_progress or not call.conversation.fills_arrays):
            style = BOTH_WAYS
        replies = self._start(call, style, os.getpid())
        if style == UNARY:
            yield from call.on_reply(replies)
            return
        try:
            for reply in replies:
                yield from call.on_reply(reply)
        finally:
            replies.cancel()

    async def attempt_async(self, call: Call[Any]) -> AsyncGenerator[Chunk, None]:
        """An attempt that sends data uses a blocking channel and a thread. If a server refuses a
        call while grpc.aio is writing, that reports an internal error, and the server's is lost."""
        style = call.conversation.style
        owner = os.getpid() if style == BOTH_WAYS else asyncio.get_running_loop()
        self._async_attempts.add(replies := self._start(call, style, owner))
        try:
            async for reply in replies if style == DOWNLOAD else _awaited(replies, style):
                for chunk in call.on_reply(reply):
                    yield chunk
        finally:
            self._async_attempts.discard(replies)
            replies.cancel()

    def close(self) -> None:
        super().close()
        for channel in self._channels.pop(os.getpid(), ()):
            channel.close()

    async def close_async(self) -> None:
        self.close()
        for attempt in self._async_attempts:  # Closing a channel can leave its streams running.
            attempt.cancel()
        for channel in self._channels.pop(asyncio.get_running_loop(), ()):
            await channel.close()

    def _start(self, call: Call[Any], style: str, owner: object) -> Any:
        """Starts an attempt on a channel of `owner`, and returns what grpcio's stub does."""
        first, count = call.begin(), len(self.route.addresses)
        channels = self._channels.get(owner) or self._open_channels(owner)
        channel = channels[call.conversation.lane * count + call.turn % count]
        metadata = [("x-request-id", call.request_id)]
        if call.traceparent:
            metadata.append(("traceparent", call.traceparent))
        if authorization := self.route.authorization():
            metadata.append(("authorization", authorization))
        try:
            return channel[call.conversation.method, style](
                call.all_requests(first) if style == BOTH_WAYS else first,
                timeout=call.seconds_left if call.seconds_left < LONGEST_TIMEOUT else None,
                metadata=tuple(metadata),
            )
        except ValueError:  # So gRPC says that another thread has just closed the channel.
            self.route.check_open()
            raise

    def _open_channels(self, owner: object) -> list[_Channel]:
        """One for each lane and address."""
        for other in list(self._channels):
            if isinstance(other, asyncio.AbstractEventLoop) and other.is_closed():
                self._channels.pop(other, None)
            elif isinstance(other, int) and other != os.getpid():
                _check_that_grpc_survives_fork()
        api = grpc if isinstance(owner, int) else grpc.aio
        addresses = self.route.addresses * self.route.stripes
        channels = [_Channel(self._connect(address, api)) for address in addresses]
        return self._channels.setdefault(owner, channels)

    def _connect(self, address: Address, api: Any) -> Any:
        options: list[tuple[str, str | int]] = [*_CHANNEL_OPTIONS, *self._keepalive_options()]
        if _LOOPBACK.match(address.target):  # gRPC would send even this to the proxy in http_proxy.
            options.append(("grpc.enable_http_proxy", 0))
        if isinstance(tls := self.route.settings.tls, Tls) and tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        if address.uses_tls:
            return api.secure_channel(address.target, self._credentials, options)
        return api.insecure_channel(address.target, options)

    def _keepalive_options(self) -> Iterator[tuple[str, int]]:
        """A server that is frozen, or whose machine has died, closes no socket. A client that may
        try again gives up on such a server within 9 s, and others wait longer."""
        # The server takes a ping every 5 s at most.
        silence, answer = (5_250, 3_000) if self.route.settings.retry_window else (30_000, 20_000)
        yield "grpc.keepalive_time_ms", silence
        yield "grpc.keepalive_timeout_ms", answer
        yield "grpc.http2.ping_timeout_ms", answer
        if len(self.route.addresses) > 1:  # Despite its name, this is how long connecting may take.
            yield "grpc.min_reconnect_backoff_ms", CONNECT_TIMEOUT * 1000
