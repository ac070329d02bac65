"""The local transport: calls as frames on a Unix socket, and results in shared memory."""

import functools
import math
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import closing
from typing import Any

from grpc import StatusCode

from .._protocol import pb
from .._protocol.conversation import BOTH_WAYS
from .._protocol.status import LocalFailure, Status, parse_status
from .._protocol.wire import field
from .._values import Array, Chunk
from . import local_link as frame
from .base import Transport
from .call import LONGEST_TIMEOUT, Call
from .local_connections import Connections
from .local_link import HEADER, Link
from .pool import Target
from .route import Route

_NO_MORE: Iterator[bytes] = iter(())


class LocalTransport(Transport):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._connections = Connections(
            route.addresses[0].target, int(route.settings.shared_memory)
        )
        # The seconds of silence that mean a frozen server. A sound one sends a frame each second.
        self._max_silence = 8 if route.settings.retry_window else 50

    def shared_bytes(self, size: int) -> Array | None:
        return target.block if (target := self._connections.lease(size)) else None

    def close(self) -> None:
        super().close()
        self._connections.close()

    async def attempt_async(self, call: Call[Any]) -> AsyncGenerator[Chunk, None]:
        with closing(self.attempt(call, blocking=False)) as steps:
            for step in steps:
                if isinstance(step, Chunk):
                    yield step
                else:
                    await Link.wait_async(*step)

    def attempt(self, call: Call[Any], blocking: bool = True) -> Generator[Any, None, None]:
        """Unless it is `blocking`, it also yields the arguments of each `Link.wait` in its place.

        An exception, such as a KeyboardInterrupt, may arise between any two steps. So a link and
        its ranges are used again only after a step that says so, after the call's last frame.
        """
        connections = self._connections
        if connections.loans:
            connections.write_off_loans()
        requests = _NO_MORE
        if call.conversation.style == BOTH_WAYS:
            first = next(requests := _request_frames(call))
        else:
            first = HEADER.pack(len(request := call.begin()), frame.LAST_MESSAGE) + request
        link, target = None, self._choose_target(call)
        unsent: bytes | memoryview = self._call_frame(call, target) + first
        try:
            while True:
                idle = connections.take_idle()
                try:
                    link = idle or connections.connect()
                    if target:
                        connections.lend(link, target)
                    unsent = unsent[link.socket.send(unsent) :]
                    break
                except OSError as error:
                    if not idle or not isinstance(error, ConnectionError):
                        raise _broken(error) from None
                    connections.loans.pop(idle, None)  # The server had closed it, and saw nothing.
            heard = time.monotonic()
            while True:
                if unsent or (unsent := next(requests, b"")):
                    try:
                        unsent = memoryview(unsent)[link.socket.send(unsent) :] or next(
                            requests, b""
                        )
                        heard = time.monotonic()
                    except BlockingIOError:
                        pass
                    except ConnectionError:  # The server has said why, or reading will fail too.
                        unsent, requests = b"", _NO_MORE
                if (now := time.monotonic()) >= call.deadline:
                    raise call.timeout_error()
                if (seconds := min(call.deadline, heard + self._max_silence) - now) <= 0:
                    raise LocalFailure(Status(StatusCode.UNAVAILABLE, "the server is silent"))
                if blocking:
                    link.wait(bool(unsent), seconds)
                else:
                    yield link, bool(unsent), seconds
                try:
                    frames = link.receive()
                except OSError as error:
                    raise _broken(error) from None
                for kind, body in frames:
                    if kind == frame.MESSAGE:
                        yield from call.on_reply(body)
                    elif kind == frame.ASK:
                        target = self._choose_target(call)
                        unsent = self._range_frame(link, target)
                    elif kind != frame.HEARTBEAT:
                        failure = parse_status(bytes(body)) if body else None
                        placed = target.collect() if target and kind == frame.PLACED else None
                        if connections.loans:
                            connections.loans.pop(link, None)
                        ended, link = link, None  # Once it is kept, another thread may take it.
                        if kind != frame.CLOSING:
                            connections.keep(ended)
                        if failure:
                            raise LocalFailure(failure)
                        if placed is not None:
                            call.on_placed(placed)
                        return
                    heard = time.monotonic()
        finally:
            if link:
                link.is_given_up = True
                try:
                    connections.write_off_loans()
                finally:  # Again, in case of an interruption: the caller may next write to `out`.
                    connections.write_off_loans()
                    link.socket.close()

    def _choose_target(self, call: Call[Any]) -> Target | None:
        """None means that the results come through the socket."""
        if (room := call.conversation.room()) is None:
            return None
        size, out, out_fits = room
        if out is not None and (direct := self._connections.locate(out)):
            return direct if out_fits else None
        return self._connections.lease(size)

    def _call_frame(self, call: Call[Any], target: Target | None) -> bytes:
        """Protobuf merges messages that follow each other, so the LocalCall is made in parts."""
        body = _start_of_call(call.conversation.method, call.conversation.fills_arrays)
        body += field(pb.LocalCall.REQUEST_ID_FIELD_NUMBER, call.request_id.encode())
        if (authorization := self.route.authorization()) or call.traceparent:
            headers = pb.LocalCall(authorization=authorization, traceparent=call.traceparent)
            body += headers.SerializeToString()
        if call.seconds_left < LONGEST_TIMEOUT:
            body += pb.LocalCall(
                timeout_micros=math.ceil(call.seconds_left * 1e6)
            ).SerializeToString()
        if target:
            body += field(pb.LocalCall.RANGE_FIELD_NUMBER, _range_of(target))
        return HEADER.pack(len(body), frame.CALL) + body

    def _range_frame(self, link: Link, target: Target | None) -> bytes:
        body = b""
        if target:
            try:
                self._connections.lend(link, target)
            except OSError as error:
                raise _broken(error) from None
            body = _range_of(target)
        return HEADER.pack(len(body), frame.RANGE) + body


@functools.cache
def _start_of_call(method: str, may_ask: bool) -> bytes:
    return pb.LocalCall(method=method, may_ask=may_ask).SerializeToString()


def _range_of(target: Target) -> bytes:
    return pb.LocalRange(offset=target.offset, size=len(target.block)).SerializeToString()


def _request_frames(call: Call[Any]) -> Iterator[bytes]:
    request = call.begin()
    for following in call.data():
        yield HEADER.pack(len(request), frame.MESSAGE) + request
        request = following
    yield HEADER.pack(len(request), frame.LAST_MESSAGE) + request


def _broken(error: OSError) -> Exception:
    if isinstance(error, TimeoutError):  # Raised by a signal handler: these sockets never wait.
        return error
    return LocalFailure(Status(StatusCode.UNAVAILABLE, error.strerror or str(error)))
