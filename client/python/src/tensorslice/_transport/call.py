"""One call's attempts: where each goes, and whether and when another follows. No I/O."""

import math
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from .._errors import (
    DeadlineError,
    Error,
    InvalidArgumentError,
    InvalidIndexError,
    UnavailableError,
    make_error,
)
from .._options import CallOptions
from .._protocol.conversation import Conversation
from .._protocol.status import Status
from .._values import Array, Chunk, Progress
from .route import Route, header_value

T = TypeVar("T")

SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.5  # In seconds.
LONGEST_TIMEOUT = 1e9  # gRPC's clock overflows on much more.
PROOF_BYTES = 8 << 20  # gRPC takes a message or two even if it cannot connect, but not this much.

# Leaves the user's seeded sequence alone, and differs after a fork.
_JITTER = random.SystemRandom()


class Call(Generic[T]):
    """A conversation with its options. Its timeout runs from when it is made.

    A transport starts an attempt with `begin`, and passes the replies to `on_reply`. If the attempt
    fails, the transport sleeps for as long as `pause_after` says, and begins again.
    """

    _sending_failed: BaseException | None = None
    _moved = -1  # The bytes sent and received, as of the last failure.
    _failures = 0  # Since `_moved` grew.
    _failing_since = 0.0
    on_progress: Callable[[Progress], object] | None = None
    request_id = traceparent = ""

    def __init__(self, route: Route, conversation: Conversation[T], options: CallOptions) -> None:
        self._route, self._options = route, options
        self.conversation = conversation
        timeout = route.settings.timeout
        if options:
            if unknown := options.keys() - CallOptions.__optional_keys__:
                raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
            self.on_progress = options.get("on_progress")
            timeout = options.get("timeout", timeout)
            if request_id := options.get("request_id"):
                self.request_id = header_value("request_id", request_id)
            if traceparent := options.get("traceparent"):
                self.traceparent = header_value("traceparent", traceparent)
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgumentError("timeout cannot be nan")
        self.deadline = math.inf if timeout is None else time.monotonic() + timeout
        self.request_id = self.request_id or os.urandom(8).hex()
        # A call with only one attempt should not spend it on a server that is down.
        self.turn = route.next_turn() if conversation.repeatable else route.last_answered

    def sequel(self, conversation: Conversation[Any]) -> "Call[Any]":
        """A further call with the same options and deadline."""
        call = Call(self._route, conversation, self._options)
        call.deadline = self.deadline
        return call

    def begin(self) -> bytes:
        """Starts an attempt, and returns its first request."""
        self._route.check_open()
        first = self.conversation.begin()
        self.seconds_left = self.deadline - time.monotonic()
        if self.seconds_left <= 0:
            raise self.timeout_error()
        return first

    def timeout_error(self) -> Error:
        return self._with_request_id(DeadlineError("the timeout has passed"))

    def data(self) -> Iterator[bytes]:
        """The attempt's other requests."""
        for request in self.conversation.data():
            if self.on_progress:
                self.on_progress(self.conversation.progress())
            yield request

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        self._route.reached, self._route.last_answered = True, self.turn
        chunks = self.conversation.on_reply(reply)
        if self.on_progress and (self.conversation.received or self.conversation.summarized[1]):
            self.on_progress(self.conversation.progress())
        return chunks

    def on_placed(self, block: Array) -> None:
        self.conversation.on_placed(block)
        if self.on_progress:
            self.on_progress(self.conversation.progress())

    def pause_after(self, status: Status) -> float:
        """The seconds to wait before the next attempt. Raises if there should be none."""
        if self._sending_failed:
            raise self._sending_failed from None
        self._route.check_open()
        self._route.reached |= bool(status.reason) or self.conversation.sent > PROOF_BYTES
        pause = self._pause_for(status)
        if status.is_broken_connection:
            self._route.note_broken(self.turn)
        if pause is None:
            raise self._error_for(status) from None
        if time.monotonic() + pause >= self.deadline:
            text = f"the timeout leaves no time to try again: {self._error_for(status)}"
            raise self._with_request_id(DeadlineError(text)) from None
        self.turn += 1
        return pause

    def all_requests(self, first: bytes) -> Iterator[bytes]:
        """For gRPC's thread, which would only log an error. So an error ends the requests short,
        which the server refuses, and `pause_after` raises it."""
        try:
            yield first
            yield from self.data()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._sending_failed = error

    def _pause_for(self, status: Status) -> float | None:
        broken = status.is_broken_connection and self.conversation.repeatable
        window = self._route.settings.retry_window
        if not window or not (broken or status.retry_delay or status.reason == "OVERLOADED"):
            return None
        now = time.monotonic()
        moved = self.conversation.sent + self.conversation.received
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
            return self._with_request_id(UnavailableError(text, code=status.code))
        error = make_error(status.code, status.reason, status.text)
        error.operation = status.positions.get("operation")
        if error.operation is None and "source" in status.positions:
            error.operation = self.conversation.first_operation_on(status.positions["source"])
        if isinstance(error, InvalidIndexError):
            error.index, error.axis, error.entry = map(
                status.positions.get, ("index", "axis", "entry")
            )
        return self._with_request_id(error)

    def _with_request_id(self, error: Error) -> Error:
        error.request_id = self.request_id
        return error
