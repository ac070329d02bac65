"""A conversation is what one call says, and what it makes of the replies."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from .._errors import inconsistent_reply
from .._values import Array, Chunk, Progress
from . import wire

T = TypeVar("T")

COMPUTE = "/tensorslice.v1.ComputeService/"
STORE = "/tensorslice.v1.StoreService/"


# The styles of a call, as a gRPC channel names its methods.
UNARY, DOWNLOAD, BOTH_WAYS = "unary_unary", "unary_stream", "stream_stream"

# The memory that a conversation wants a local server to write its results into:
# - the bytes to lease, or 0;
# - the caller's `out` as bytes, if the results belong there just as they arrive;
# - whether the results are known to have the type and shape of `out`.
Room = tuple[int, Array | None, bool]


class Conversation(ABC, Generic[T]):
    """Each attempt sends `begin()` and then `data()`, and passes its replies to `on_reply`."""

    repeatable = True  # Whether a broken attempt may be followed by another.
    fills_arrays = False  # Whether its download goes into arrays, and not to the caller in pieces.
    lane = 0  # Conversations in different lanes do not share a connection.
    sent = received = to_receive = 0
    summarized = 0, 0  # How many elements are done, and are to do.

    def __init__(self, method: str, style: str, arrays: Sequence[Array] = ()) -> None:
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
            for piece in wire.pieces(array):
                sent += len(piece)
                self.sent = max(self.sent, sent)
                yield wire.field(2, piece.data)  # The data of an upload or an exchange.

    @abstractmethod
    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        """Returns the chunks to hand the caller at once."""

    @abstractmethod
    def end(self) -> T:
        """The outcome, once an attempt has ended well."""

    def room(self) -> Room | None:
        """The local transport asks after `begin`, and perhaps again after the manifest."""
        return None

    def on_placed(self, block: Array) -> None:
        """Takes the bytes of that room, which now start with all of the results."""
        raise inconsistent_reply("it was not asked to place results")

    def sequels(self) -> "Sequence[Conversation[Any]]":
        """The conversations to run, all at once, between an attempt that ended well and `end`."""
        return ()

    def first_operation_on(self, source: int) -> int | None:
        return None

    def progress(self) -> Progress:
        return Progress(self.sent, self.to_send, self.received, self.to_receive, *self.summarized)
