"""One call's attempts: where each goes, and whether and when another follows. No I/O."""

import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc

from ._conversation import Conversation, Style
from ._errors import DeadlineError, Error, InvalidArgumentError, UnavailableError, make_error
from ._options import CallOptions
from ._route import Route, header_value
from ._status import LocalFailure, Status
from ._values import Array, Chunk, Progress
from ._wire import field, v1

SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.5  # In seconds.
LONGEST_TIMEOUT = 1e9  # gRPC's clock overflows on much more.
PROOF_BYTES = 8 << 20  # gRPC takes a message or two even if it cannot connect, but not this much.

# Leaves the user's seeded sequence alone, and differs after a fork.
_JITTER = random.SystemRandom()


def after_spending(route: Route, options: CallOptions, since: float) -> CallOptions:
    """The options of a further call that `options` also covers, given when the first began."""
    timeout = options.get("timeout", route.settings.timeout)
    return options | {"timeout": None if timeout is None else timeout - time.monotonic() + since}


class Call:
    """A client starts an attempt and passes its replies to `on_reply`. If that raises an RpcError,
    it sleeps for as long as `pause_after` says, and starts again."""

    _sending_failed: BaseException | None = None
    _moved = -1  # Bytes, as of the last failure.
    _failures = 0  # Since `_moved` grew.
    _failing_since = 0.0
    _on_progress: Callable[[Progress], object] | None = None
    _request_id = _traceparent = ""

    def __init__(self, route: Route, conversation: Conversation[Any], options: CallOptions) -> None:
        self._route = route
        self._conversation = conversation
        timeout = route.settings.timeout
        if options:
            if unknown := options.keys() - CallOptions.__optional_keys__:
                raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
            self._on_progress = options.get("on_progress")
            timeout = options.get("timeout", timeout)
            if request_id := options.get("request_id"):
                self._request_id = header_value("request_id", request_id)
            if traceparent := options.get("traceparent"):
                self._traceparent = header_value("traceparent", traceparent)
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgumentError("timeout cannot be nan")
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._request_id = self._request_id or os.urandom(8).hex()
        # A call with only one attempt should not spend it on a server that is down.
        self._turn = route.next_turn() if conversation.repeatable else route.last_answered

    def begin(self) -> bytes:
        """Starts an attempt, and returns its first request."""
        self._route.check_open()
        first = self._conversation.begin()
        self._seconds_left = self._deadline - time.monotonic()
        if self._seconds_left <= 0:
            raise self._marked(DeadlineError("the timeout has passed"))
        return first

    def data(self) -> Iterator[bytes]:
        """The attempt's other requests."""
        for request in self._conversation.data():
            if self._on_progress:
                self._on_progress(self._conversation.progress())
            yield request

    def start(self, style: Style, owner: object, api: Any) -> Any:
        """Starts an attempt over gRPC, and returns what that does. Route.links says the rest."""
        route, conversation = self._route, self._conversation
        first = self.begin()
        count = len(route.addresses)
        link = route.links(owner, api)[conversation.lane * count + self._turn % count]
        metadata = [("x-request-id", self._request_id)]
        if self._traceparent:
            metadata.append(("traceparent", self._traceparent))
        if authorization := route.authorization():
            metadata.append(("authorization", authorization))
        try:
            return link.stub(conversation.method, style)(
                self._requests(first) if style is Style.BOTH_WAYS else first,
                timeout=self._seconds_left if self._seconds_left < LONGEST_TIMEOUT else None,
                metadata=tuple(metadata),
            )
        except ValueError:  # So gRPC says that another thread has just closed the channel.
            route.check_open()
            raise

    def local_headers(self) -> bytes:
        """What gRPC would send as headers, as fields of a LocalCall."""
        fields = field(3, self._request_id.encode())
        if authorization := self._route.authorization():
            fields += field(2, authorization.encode())
        if self._traceparent:
            fields += field(4, self._traceparent.encode())
        if self._seconds_left < LONGEST_TIMEOUT:
            fields += v1.LocalCall(
                timeout_micros=math.ceil(self._seconds_left * 1e6)
            ).SerializeToString()
        return fields

    def patience(self, last_heard: float) -> float:
        """The most seconds to wait for a local server, which sends something each second."""
        now = time.monotonic()
        if now >= self._deadline:
            raise self._marked(DeadlineError("the timeout has passed"))
        silent_at = last_heard + (8 if self._route.settings.retry_window else 50)
        if now >= silent_at:
            raise LocalFailure(Status(grpc.StatusCode.UNAVAILABLE, "the server is silent"))
        return min(self._deadline, silent_at) - now

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        self._route.reached, self._route.last_answered = True, self._turn
        chunks = self._conversation.on_reply(reply)
        if self._on_progress and self._conversation.received:
            self._on_progress(self._conversation.progress())
        return chunks

    def on_placed(self, block: Array) -> None:
        self._conversation.on_placed(block)
        if self._on_progress:
            self._on_progress(self._conversation.progress())

    def pause_after(self, status: Status) -> float:
        """The seconds to wait before the next attempt. Raises if there should be none."""
        if self._sending_failed:
            raise self._sending_failed from None
        self._route.check_open()
        if self._conversation.adapt_to(status.reason):
            return 0
        self._route.reached |= bool(status.reason) or self._conversation.sent > PROOF_BYTES
        pause = self._pause_for(status)
        if status.is_broken_connection:
            self._route.note_broken(self._turn)
        if pause is None:
            raise self._error_for(status) from None
        if time.monotonic() + pause >= self._deadline:
            text = f"the timeout leaves no time to try again: {self._error_for(status)}"
            raise self._marked(DeadlineError(text)) from None
        self._turn += 1
        return pause

    def _requests(self, first: bytes) -> Iterator[bytes]:
        """gRPC would only log an error raised here. Ending short makes the server refuse."""
        try:
            yield first
            yield from self.data()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._sending_failed = error

    def _pause_for(self, status: Status) -> float | None:
        broken = status.is_broken_connection and self._conversation.repeatable
        window = self._route.settings.retry_window
        if not window or not (broken or status.retry_delay or status.reason == "OVERLOADED"):
            return None
        now = time.monotonic()
        moved = self._conversation.sent + self._conversation.received
        if moved > self._moved and (self._route.reached or self._moved < 0):
            self._moved, self._failures, self._failing_since = moved, 0, now
        self._failures += 1
        rounds, tried = divmod(self._failures, len(self._route.addresses))
        if broken and tried:  # Another address has not had its turn in this round.
            return 0
        if not self._route.reached or now + status.retry_delay - self._failing_since >= window:
            return None
        backoff = min(SHORTEST_PAUSE * 2.0 ** min(rounds, 16), LONGEST_PAUSE)
        return status.retry_delay + backoff * _JITTER.uniform(0.5, 1)

    def _error_for(self, status: Status) -> Error:
        if status.is_broken_connection:
            text = f"no answer from {self._route.describe()}: {status.text}"
            return self._marked(UnavailableError(text, code=status.code))
        error = make_error(status.code, status.reason, status.text)
        error.operation = status.positions.get("operation")
        if error.operation is None and "source" in status.positions:
            error.operation = self._conversation.first_operation_on(status.positions["source"])
        return self._marked(error)

    def _marked(self, error: Error) -> Error:
        error.request_id = self._request_id
        return error
