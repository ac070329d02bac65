"""What a call says and makes of the replies. No I/O happens here, so both clients share it."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from . import _wire
from ._errors import inconsistent_reply
from ._values import Array, Chunk, Progress
from ._wire import Message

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

    def __init__(self, method: str, style: Style, arrays: Sequence[Array] = ()) -> None:
        self.method = method
        self.style = style
        self.repeatable = True
        self.sent = self.received = self.to_receive = 0
        self.to_send = sum(array.nbytes for array in arrays)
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
                yield _wire.data_request(piece)

    @abstractmethod
    def on_reply(self, reply: bytes) -> Sequence[Chunk]:
        """Returns what the caller should be handed at once."""

    @abstractmethod
    def end(self) -> T:
        """The outcome, once an attempt has ended well."""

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

    def on_reply(self, reply: bytes) -> Sequence[Chunk]:
        self._reply = reply
        return ()

    def end(self) -> T:
        if self._reply is None:
            raise inconsistent_reply("it is missing")
        return self._answer(_wire.parse(self._reply_kind, self._reply))
