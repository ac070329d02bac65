"""One attempt at a call over the local transport. It never waits, so both clients share it."""

import functools
import time
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from grpc import StatusCode

from ._conversation import Conversation, Style
from ._local_link import (
    ASK,
    CALL,
    CLOSING,
    HEADER,
    HEARTBEAT,
    LAST_MESSAGE,
    MESSAGE,
    PLACED,
    RANGE,
    Link,
)
from ._pool import Target
from ._status import LocalFailure, Status, parse_status
from ._values import Chunk
from ._wire import field, v1

if TYPE_CHECKING:
    from ._call import Call
    from ._local_server import LocalServer

# The link, whether to wait for room to write as well as for input, and the most seconds to wait.
Wait = tuple[Link, bool, float]

_NO_MORE: Iterator[bytes] = iter(())


def attempt(
    server: "LocalServer", call: "Call", conversation: Conversation[Any]
) -> Generator[Wait | Chunk, None, None]:
    """Yields what to wait for, and what to hand the caller. Raises LocalFailure as gRPC would."""
    requests: Iterator[bytes] = _NO_MORE
    if conversation.style is Style.BOTH_WAYS:
        first = next(requests := _frames(call))
    else:
        first = HEADER.pack(len(request := call.begin()), LAST_MESSAGE) + request
    link, target = None, conversation.choose_target(server)
    try:
        link, unsent = _send_first(server, call, conversation, first, target)
        heard = time.monotonic()
        while True:
            if unsent or (unsent := next(requests, b"")):
                try:
                    unsent = memoryview(unsent)[link.socket.send(unsent) :] or next(requests, b"")
                    heard = time.monotonic()
                except BlockingIOError:
                    pass
                except ConnectionError:  # The server has said why, or else reading will fail too.
                    unsent, requests = b"", _NO_MORE
            yield link, bool(unsent), call.patience(heard)
            try:
                frames = link.receive()
            except OSError as error:
                raise _broken(error) from None
            for kind, body in frames:
                if kind == MESSAGE:
                    yield from call.on_reply(body)
                elif kind == ASK:
                    target = conversation.choose_target(server)
                    unsent = _answer(link, target)
                elif kind != HEARTBEAT:
                    written, target = target, None
                    failure = parse_status(bytes(body)) if body else None
                    if kind != CLOSING:
                        server.keep(link)
                    link = None
                    if failure:
                        raise LocalFailure(failure)
                    if kind == PLACED and written:
                        call.on_placed(written.collect())
                    return
                heard = time.monotonic()
    finally:
        if link:
            link.socket.close()
            if target:
                target.abandon()


@functools.cache
def _header_of(method: str, may_ask: bool) -> bytes:
    """The start of a LocalCall, to which more fields can be appended."""
    return bytes(v1.LocalCall(method=method, may_ask=may_ask).SerializeToString())


def _range_of(target: Target) -> bytes:
    return bytes(v1.LocalRange(offset=target.offset, size=len(target.block)).SerializeToString())


def _broken(error: OSError) -> LocalFailure:
    return LocalFailure(Status(StatusCode.UNAVAILABLE, error.strerror or str(error)))


def _frames(call: "Call") -> Iterator[bytes]:
    request = call.begin()
    for following in call.data():
        yield HEADER.pack(len(request), MESSAGE) + request
        request = following
    yield HEADER.pack(len(request), LAST_MESSAGE) + request


def _send_first(
    server: "LocalServer",
    call: "Call",
    conversation: Conversation[Any],
    first: bytes,
    target: Target | None,
) -> tuple[Link, bytes | memoryview]:
    """Returns the link, and what it has not taken yet."""
    body = _header_of(conversation.method, conversation.may_be_placed) + call.local_headers()
    if target:
        body += field(6, _range_of(target))
    frames = b"".join((HEADER.pack(len(body), CALL), body, first))
    while True:
        idle = server.take_idle()
        try:
            link = idle or server.connect()
            if target:
                link.share(target.pool)
            return link, frames[link.socket.send(frames) :]
        except OSError as error:
            if not idle:  # A server that has closed an idle link has seen nothing of this call.
                raise _broken(error) from None


def _answer(link: Link, target: Target | None) -> bytes:
    if not target:
        return HEADER.pack(0, RANGE)
    try:
        link.share(target.pool)
    except OSError as error:
        raise _broken(error) from None
    body = _range_of(target)
    return HEADER.pack(len(body), RANGE) + body
