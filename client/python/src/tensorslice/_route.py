"""The way to the servers: their addresses, the credentials, and the channels."""

import codecs
import itertools
import os
import random
import re
import time
from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc
import numpy as np
from numpy.typing import DTypeLike

from ._address import Address, parse_addresses
from ._conversation import Style
from ._errors import ClosedError, InvalidArgumentError, UnavailableError
from ._options import FilePath, Tls
from ._values import Array

if TYPE_CHECKING:
    from ._local_server import LocalServer

_LOOPBACK = re.compile(r"(dns:/*)?(localhost\b|127\.|\[::1])")
_PRINTABLE = re.compile(r"[ -~]{1,4096}")

# How long connecting may take if there is another address to try, in seconds.
_CONNECT_TIMEOUT = 4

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


@dataclass(frozen=True)
class Settings:
    """An address and ClientOptions."""

    address: str
    tls: Tls | bool | None = None
    token: str | None = field(default=None, repr=False)
    token_file: FilePath | None = None
    timeout: float | None = None
    retry_window: float = 10.0
    stripes: int = 1
    shared_memory: int = 2 << 30

    def with_absolute_paths(self) -> "Settings":
        """The files are read again later, perhaps from another directory."""
        tls = self.tls
        if isinstance(tls, Tls):
            tls = replace(
                tls, ca=_absolute(tls.ca), cert=_absolute(tls.cert), key=_absolute(tls.key)
            )
        return replace(self, tls=tls, token_file=_absolute(self.token_file))


def _absolute(path: FilePath | None) -> str | None:
    return None if path is None else os.path.abspath(path)


def header_value(what: str, text: str) -> str:
    """Keeps the text out of the error, since it may be a secret."""
    if not _PRINTABLE.fullmatch(text):
        raise InvalidArgumentError(f"{what} must be 1 to 4096 printable ASCII characters")
    return text


def _read_token(path: FilePath) -> str:
    """The first word of the first line that is no comment, so a server's own file will do."""
    for line in Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).splitlines():
        if (words := line.split()) and not words[0].startswith(b"#"):
            return words[0].decode("latin-1")
    raise InvalidArgumentError(f"{os.fspath(path)!r} holds no token")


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


class Link:
    """A channel to one address."""

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self._stubs: dict[tuple[str, bool], Callable[..., Any]] = {}

    def stub(self, method: str, style: Style) -> Callable[..., Any]:
        """It takes and returns bytes."""
        key = method, style is Style.BOTH_WAYS  # An enum is slow to hash.
        if key not in self._stubs:
            self._stubs[key] = getattr(self.channel, style.value)(method, _registered_method=True)
        return self._stubs[key]


def _check_that_grpc_survives_fork() -> None:
    """A grpcio on a shared libgrpc restarts no thread in the child, and its calls would hang."""
    maps = Path("/proc/self/maps")
    if maps.exists() and b"/libgrpc.so" in maps.read_bytes():
        raise UnavailableError(
            "this build of grpcio, like conda's, cannot call after a fork: install pip's grpcio, "
            "spawn the workers, or connect to local:PATH"
        )


class Route:
    """What a client's calls share. Thread-safe, and without locks, which a fork could orphan."""

    def __init__(self, settings: Settings, reached: bool = False) -> None:
        self.settings = settings.with_absolute_paths()
        self.addresses = parse_addresses(settings.address, bool(settings.tls))
        if settings.token is not None and settings.token_file is not None:
            raise InvalidArgumentError("give a token or a token_file, not both")
        if not settings.retry_window >= 0:
            raise InvalidArgumentError(f"retry_window cannot be {settings.retry_window}")
        if settings.stripes not in range(1, 65):
            raise InvalidArgumentError(f"stripes must be from 1 to 64, not {settings.stripes}")
        if not 0 <= settings.shared_memory <= 16 << 30:
            raise InvalidArgumentError("shared_memory must be from 0 to 16 GiB, in bytes")
        self.local: LocalServer | None = None
        if self.addresses[0].is_local:
            from . import _local_server  # Only now, since it needs Linux.

            path = self.addresses[0].target
            self.local = _local_server.LocalServer(path, int(settings.shared_memory))
        self.stripes = 1 if self.local else settings.stripes
        self.authorization()  # A bad token is reported now.
        self.reached = reached  # Whether any server has ever answered, or taken data.
        self.closed = False
        # Clients that start together should not all start at the same server.
        self._turns = itertools.count(random.SystemRandom().randrange(len(self.addresses)))
        self._avoided_until = [0.0] * len(self.addresses)
        self.last_answered = 0  # The turn of the latest reply.
        uses_tls = any(address.uses_tls for address in self.addresses)
        self._credentials = _credentials(settings.tls) if uses_tls else None
        self._links: dict[object, list[Link]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Route, (self.settings, self.reached)

    def describe(self) -> str:
        """The address as an error should name it."""
        return repr(self.settings.address) + "".join(
            f" (no port was given, so {address.target} was tried)"
            for address in self.addresses
            if address.port_is_assumed
        )

    def next_turn(self) -> int:
        """Addresses take turns, but those whose connection broke just now are passed over."""
        if (count := len(self.addresses)) == 1:
            return 0
        now = time.monotonic()
        for _ in range(count):
            if self._avoided_until[(turn := next(self._turns)) % count] <= now:
                return turn
        return next(self._turns)

    def note_broken(self, turn: int) -> None:
        """Avoids an address while gRPC connects again, which a frozen server makes slow."""
        position, now = turn % len(self.addresses), time.monotonic()
        self._avoided_until[position] = now + _CONNECT_TIMEOUT + 1

    def authorization(self) -> str:
        """The value of that header, which is empty if there is no token."""
        file = self.settings.token_file
        token = self.settings.token if file is None else _read_token(file)
        return "" if token is None else "Bearer " + header_value("a token", token)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Array:
        array = np.empty(shape, dtype)
        target = self.local and not array.dtype.hasobject and self.local.lease(array.nbytes)
        return np.ndarray(array.shape, array.dtype, target.block) if target else array

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("the client is closed")

    def links(self, owner: object, api: Any) -> list[Link]:
        """A link for each lane and address, made with `grpc` or `grpc.aio` when `owner` first asks.

        A channel belongs to the process, or the event loop, that made it. A forked child holds on
        to its parent's, but never touches them.
        """
        if links := self._links.get(owner):
            return links
        for other in list(self._links):
            if isinstance(other, AbstractEventLoop) and other.is_closed():
                self._links.pop(other, None)
            elif isinstance(other, int) and other != os.getpid():
                _check_that_grpc_survives_fork()
        links = [Link(self._connect(address, api)) for address in self.addresses * self.stripes]
        return self._links.setdefault(owner, links)

    def close(self, owner: object) -> list[Any]:
        """Refuses further calls. Returns the channels that `owner` should close."""
        self.closed = True
        if self.local:
            self.local.close()
        return [link.channel for link in self._links.pop(owner, ())]

    def _connect(self, address: Address, api: Any) -> Any:
        options: list[tuple[str, str | int]] = [*_CHANNEL_OPTIONS, *self._patience()]
        if _LOOPBACK.match(address.target):  # gRPC would send even this to the proxy in http_proxy.
            options.append(("grpc.enable_http_proxy", 0))
        if isinstance(tls := self.settings.tls, Tls) and tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        if address.uses_tls:
            return api.secure_channel(address.target, self._credentials, options)
        return api.insecure_channel(address.target, options)

    def _patience(self) -> Iterator[tuple[str, int]]:
        """A server that is frozen, or whose machine has died, closes no socket. A client that may
        try again gives up on it within 9 s, and one that may not is more patient."""
        # The server takes a ping every 5 s at most.
        silence, answer = (5_250, 3_000) if self.settings.retry_window else (30_000, 20_000)
        yield "grpc.keepalive_time_ms", silence
        yield "grpc.keepalive_timeout_ms", answer
        yield "grpc.http2.ping_timeout_ms", answer
        if len(self.addresses) > 1:  # Despite its name, this is how long connecting may take.
            yield "grpc.min_reconnect_backoff_ms", _CONNECT_TIMEOUT * 1000
