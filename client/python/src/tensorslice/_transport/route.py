"""The way to the servers: a client's settings, its addresses with their turns, and its token."""

import codecs
import itertools
import os
import random
import re
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._errors import ClosedError, InvalidArgumentError
from .._options import FilePath, Tls
from .address import parse_addresses

_PRINTABLE = re.compile(r"[ -~]{1,4096}")

# How long connecting may take if there is another address to try, in seconds.
CONNECT_TIMEOUT = 4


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
        self.is_local = self.addresses[0].is_local
        self.stripes = 1 if self.is_local else settings.stripes
        self.authorization()  # A bad token is reported now.
        self.reached = reached  # Whether any server has ever answered, or taken data.
        self.closed = False
        # Clients that start together should not all start at the same server.
        self._turns = itertools.count(random.SystemRandom().randrange(len(self.addresses)))
        self._avoided_until = [0.0] * len(self.addresses)
        self.last_answered = 0  # The turn of the latest reply.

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
        self._avoided_until[position] = now + CONNECT_TIMEOUT + 1

    def authorization(self) -> str:
        """The value of the authorization header, which is empty if there is no token."""
        file = self.settings.token_file
        token = self.settings.token if file is None else _read_token(file)
        return "" if token is None else "Bearer " + header_value("a token", token)

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("the client is closed")
