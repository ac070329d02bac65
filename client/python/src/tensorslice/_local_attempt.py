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
    """Yields what to wait for, and what to hand the caller. Raises LocalFailure as gRPC would.

    An exception, such as a KeyboardInterrupt, may arise between any two steps. So a link and its
    ranges are used again only after a step that says so, which follows the call's last frame.
    """
    if server.loans:
        server.write_off_loans()
    requests: Iterator[bytes] = _NO_MORE
    if conversation.style is Style.BOTH_WAYS:
        first = next(requests := _frames(call))
    else:
        first = HEADER.pack(len(request := call.begin()), LAST_MESSAGE) + request
    link, target = None, conversation.choose_target(server)
    unsent: bytes | memoryview = _call_frame(call, conversation, target) + first
    try:
        while True:
            idle = server.take_idle()
            try:
                link = idle or server.connect()
                if target:
                    server.lend(link, target)
                unsent = unsent[link.socket.send(unsent) :]
                break
            except OSError as error:
                if not idle or not isinstance(error, ConnectionError):
                    raise _broken(error) from None
                server.loans.pop(idle, None)  # The server had closed it, and has seen nothing.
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
                    unsent = _answer(server, link, target)
                elif kind != HEARTBEAT:
                    failure = parse_status(bytes(body)) if body else None
                    if server.loans:
                        server.loans.pop(link, None)
                    ended, link = link, None  # Once it is kept, another thread may take it.
                    if kind != CLOSING:
                        server.keep(ended)
                    if failure:
                        raise LocalFailure(failure)
                    if kind == PLACED and target:
                        call.on_placed(target.collect())
                    return
                heard = time.monotonic()
    finally:
        if link:
            link.is_given_up = True
            try:
                server.write_off_loans()
            finally:  # Once more, in case of an interruption: the caller may next write to `out`.
                server.write_off_loans()
                link.socket.close()


@functools.cache
def _header_of(method: str, may_ask: bool) -> bytes:
    """The start of a LocalCall, to which more fields can be appended."""
    return bytes(v1.LocalCall(method=method, may_ask=may_ask).SerializeToString())


def _range_of(target: Target) -> bytes:
    return bytes(v1.LocalRange(offset=target.offset, size=len(target.block)).SerializeToString())


def _broken(error: OSError) -> Exception:
    if isinstance(error, TimeoutError):  # A signal handler's, since these sockets never wait.
        return error
    return LocalFailure(Status(StatusCode.UNAVAILABLE, error.strerror or str(error)))


def _frames(call: "Call") -> Iterator[bytes]:
    request = call.begin()
    for following in call.data():
        yield HEADER.pack(len(request), MESSAGE) + request
        request = following
    yield HEADER.pack(len(request), LAST_MESSAGE) + request


def _call_frame(call: "Call", conversation: Conversation[Any], target: Target | None) -> bytes:
    body = _header_of(conversation.method, conversation.may_be_placed) + call.local_headers()
    if target:
        body += field(6, _range_of(target))
    return HEADER.pack(len(body), CALL) + body


def _answer(server: "LocalServer", link: Link, target: Target | None) -> bytes:
    if not target:
        return HEADER.pack(0, RANGE)
    try:
        server.lend(link, target)
    except OSError as error:
        raise _broken(error) from None
    body = _range_of(target)
    return HEADER.pack(len(body), RANGE) + body
