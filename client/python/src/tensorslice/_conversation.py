"""What a call says and makes of the replies. No I/O happens here, so both clients share it."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _wire
from ._errors import inconsistent_reply
from ._values import Array, Chunk, Progress
from ._wire import Message

if TYPE_CHECKING:
    from ._local_server import LocalServer
    from ._pool import Target

T = TypeVar("T")

COMPUTE = "/tensorslice.v1.ComputeService/"
STORE = "/tensorslice.v1.StoreService/"


class Style(enum.Enum):
    """The values name the methods of a gRPC channel."""

    UNARY = "unary_unary"
    DOWNLOAD = "unary_stream"
    BOTH_WAYS = "stream_stream"


class Conversation(ABC, Generic[T]):
    """Each attempt sends `begin()` and then `data()`, and passes its replies to `on_reply`."""

    repeatable = True
    may_be_placed = False  # Whether a local server should ask where to write large results.
    lane = 0  # Conversations in different lanes do not share a connection.
    sent = received = to_receive = 0

    def __init__(self, method: str, style: Style, arrays: Sequence[Array] = ()) -> None:
        self.method = method
        self.style = style
        self.to_send = sum([array.nbytes for array in arrays]) if arrays else 0
        self._arrays = arrays

    @abstractmethod
    def begin(self) -> bytes:
        """Starts an attempt, and returns its first request."""

    def data(self) -> Iterator[bytes]:
        """The other requests. `sent` is the furthest that any attempt has come."""
        sent = self.to_send - sum(array.nbytes for array in self._arrays)
        for array in self._arrays:
            for piece in _wire.pieces(array):
                sent += len(piece)
                self.sent = max(self.sent, sent)
                yield _wire.field(2, piece.data)  # The data of an upload or an exchange.

    @abstractmethod
    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        """Returns what the caller should be handed at once."""

    @abstractmethod
    def end(self) -> T:
        """The outcome, once an attempt has ended well."""

    def choose_target(self, server: "LocalServer") -> "Target | None":
        """Where a local server should write the results. It is asked after `begin`, and perhaps
        again once the results are described."""
        return None

    def on_placed(self, block: Array) -> None:
        """Takes the bytes of that target, which now start with all of the results."""
        raise inconsistent_reply("it was not asked to place results")

    def adapt_to(self, reason: str) -> bool:
        """Whether `begin` will now make another kind of attempt, which avoids this refusal."""
        return False

    def stripes(self) -> "Sequence[Conversation[Any]]":
        """What must also be run, all at once, between an attempt that ended well and `end`."""
        return ()

    def first_operation_on(self, source: int) -> int | None:
        return None

    def progress(self) -> Progress:
        return Progress(self.sent, self.to_send, self.received, self.to_receive)


class Question(Conversation[T]):
    """A call with one reply, of the class `reply_kind`, from which `answer` makes the outcome."""

    def __init__(
        self,
        method: str,
        request: Message,
        reply_kind: Any,
        answer: Callable[[Message], T],
        *,
        arrays: Sequence[Array] = (),
        repeatable: bool = True,
    ) -> None:
        super().__init__(method, Style.BOTH_WAYS if arrays else Style.UNARY, arrays)
        self.repeatable = repeatable
        self._request: bytes = request.SerializeToString()
        self._reply_kind = reply_kind
        self._answer = answer
        self._reply: bytes | None = None

    def begin(self) -> bytes:
        return self._request

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        self._reply = bytes(reply)
        return ()

    def end(self) -> T:
        if self._reply is None:
            raise inconsistent_reply("it is missing")
        return self._answer(_wire.parse(self._reply_kind, self._reply))
