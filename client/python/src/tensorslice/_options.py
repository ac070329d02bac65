"""What can be set for a client, and for a call."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypedDict

from ._values import Progress

FilePath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """The files are in PEM form, and are read once, when the client is made or unpickled."""

    ca: FilePath | None = None  # Who may vouch for the server; by default, public authorities.
    cert: FilePath | None = None  # With `key`, this client's identity for mutual TLS.
    key: FilePath | None = None
    server_name: str = ""  # What the server's certificate must name, if not the address's host.


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of `connect` and `connect_async`."""

    tls: Tls | bool | None  # True is Tls().
    token: str | None
    token_file: FilePath | None  # Read for each call, so that the token can be rotated.
    timeout: float | None  # In seconds, for each call that names none. By default there is none.
    retry_window: float  # Seconds to keep trying, counted from a call's last progress: 10.
    stripes: int  # How many connections share a read of over 4 MiB into arrays: 1, and at most 64.
    shared_memory: int  # The most bytes that results over local:PATH may take: 2 GiB.


class CallOptions(TypedDict, total=False):
    """The keyword arguments of every call."""

    timeout: float | None  # In seconds, for all attempts together.
    request_id: str  # For the server's log; random by default.
    traceparent: str  # The W3C trace context to pass on.
    # Called for each message of tensor data or of a summary's progress; while sending, on a thread
    # of gRPC's. An exception from it ends the call, and an upload then stores nothing.
    on_progress: Callable[[Progress], object] | None
