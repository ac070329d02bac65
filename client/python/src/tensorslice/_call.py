"""One call's attempts: where each goes, and whether and when another follows. No I/O."""

import math
import os
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

import grpc

from ._conversation import Conversation, Style
from ._errors import DeadlineError, Error, InvalidArgumentError, UnavailableError, make_error
from ._options import CallOptions
from ._route import Route, header_value
from ._status import Status, status_of
from ._values import Chunk

SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.5  # In seconds.
LONGEST_TIMEOUT = 1e9  # gRPC's clock overflows on much more.
PROOF_BYTES = 8 << 20  # gRPC takes a message or two even if it cannot connect, but not this much.

# Leaves the user's seeded sequence alone, and differs after a fork.
_JITTER = random.SystemRandom()


def share_timeout(route: Route, options: CallOptions) -> Iterator[CallOptions]:
    """The options of each of several calls that `options` covers together."""
    timeout, start = options.get("timeout", route.settings.timeout), time.monotonic()
    while True:
        spent = time.monotonic() - start
        yield options | {"timeout": None if timeout is None else timeout - spent}


class Call:
    """A client starts an attempt and passes its replies to `on_reply`. If gRPC raises an error, it
    sleeps for as long as `pause_after` says, and starts again."""

    def __init__(self, route: Route, conversation: Conversation[Any], options: CallOptions) -> None:
        if unknown := options.keys() - CallOptions.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        self._route = route
        self._conversation = conversation
        self._on_progress = options.get("on_progress")
        timeout = options.get("timeout", route.settings.timeout)
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgumentError("timeout cannot be nan")
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._request_id = options.get("request_id") or os.urandom(8).hex()
        self._metadata = [("x-request-id", header_value("request_id", self._request_id))]
        if traceparent := options.get("traceparent"):
            self._metadata.append(("traceparent", header_value("traceparent", traceparent)))
        # A call with only one attempt should not spend it on a server that is down.
        self._turn = route.next_turn() if conversation.repeatable else route.last_answered
        self._sending_failed: BaseException | None = None
        self._moved = -1  # Bytes, as of the last failure.
        self._failures = 0  # Since `_moved` grew.
        self._failing_since = 0.0

    def start(self, style: Style, owner: object, api: Any) -> Any:
        """Starts an attempt, and returns what gRPC does. Route.links explains the rest."""
        self._route.check_open()
        links = self._route.links(owner, api)
        conversation = self._conversation
        first = conversation.begin()
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise self._marked(DeadlineError("the timeout has passed"))
        metadata = (*self._metadata, *self._route.authorization())
        try:
            return links[self._turn % len(links)].stub(conversation.method, style)(
                self._requests(first) if style is Style.BOTH_WAYS else first,
                timeout=left if left < LONGEST_TIMEOUT else None,
                metadata=metadata,
            )
        except ValueError:  # So gRPC says that another thread has just closed the channel.
            self._route.check_open()
            raise

    def on_reply(self, reply: bytes) -> Sequence[Chunk]:
        self._route.reached, self._route.last_answered = True, self._turn
        chunks = self._conversation.on_reply(reply)
        if self._on_progress and self._conversation.received:
            self._on_progress(self._conversation.progress())
        return chunks

    def pause_after(self, failure: grpc.RpcError) -> float:
        """The seconds to wait before the next attempt. Raises if there should be none."""
        if self._sending_failed:
            raise self._sending_failed from None
        self._route.check_open()
        status = status_of(failure)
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
            for request in self._conversation.data():
                if self._on_progress:
                    self._on_progress(self._conversation.progress())
                yield request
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
