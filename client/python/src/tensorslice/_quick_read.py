"""A short cut for the commonest call: a modest cut or view of one stored tensor.

Building its batch and its manifest as objects would take longer than the server does to answer.
"""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _wire
from ._conversation import COMPUTE, Conversation, Style
from ._errors import inconsistent_reply
from ._fetch import MAX_RUN_BYTES, MIN_PLACED_BYTES
from ._index import as_plain_text
from ._route import Route
from ._values import Array, Chunk, TensorInfo
from ._view import View
from ._wire import v1

if TYPE_CHECKING:
    from ._local_server import LocalServer
    from ._pool import Target

_RUN, _STREAM = COMPUTE + "Run", COMPUTE + "Stream"

# Beyond this the short cut gains little, and a call that breaks should resume.
_MAX_PLACED_BYTES = 4 << 20


class QuickRun(Conversation[Array]):
    """Its result comes in one message."""

    method, style, to_send = _RUN, Style.UNARY, 0

    def __init__(self, request: bytes) -> None:
        self._request = request

    def begin(self) -> bytes:
        self._replies: list[bytes] = []
        return self._request

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        self._replies.append(bytes(reply))
        return ()

    def end(self) -> Array:
        try:
            (result,) = _wire.parse(v1.RunResponse, *self._replies).results
            values = np.ndarray(result.shape[:], _wire.dtype_of(result.data_type), result.data)
            return values.copy()
        except (ValueError, TypeError):
            raise inconsistent_reply("it does not match the batch") from None

    def first_operation_on(self, source: int) -> int | None:
        return 0


class QuickPlacement(QuickRun):
    """A local server writes its result into the pool, or sends it if there is no room."""

    method, style = _STREAM, Style.DOWNLOAD

    def __init__(self, request: bytes, size: int) -> None:
        self._request, self._size = request, size
        self._block: Array | None = None

    def choose_target(self, server: "LocalServer") -> "Target | None":
        return server.lease(self._size)

    def on_placed(self, block: Array) -> None:
        self._block = block

    def end(self) -> Array:
        try:
            replies = [_wire.parse(v1.StreamResponse, reply) for reply in self._replies]
            (result,) = replies[0].manifest.results
            if (block := self._block) is None:
                block = np.concatenate(
                    [np.frombuffer(each.chunk.data, np.uint8) for each in replies]
                )
            return np.ndarray(result.shape[:], _wire.dtype_of(result.data_type), block)
        except (ValueError, TypeError, IndexError):
            raise inconsistent_reply("it does not match the batch") from None


def quick_read(route: Route, source: Any, index: Any) -> QuickRun | None:
    """None means that the read is of another kind, or faulty, and should go the usual way."""
    if isinstance(source, TensorInfo) and (plain := as_plain_text(index, source.shape)):
        sources = _sources_for(source.name, source.version)
        size, operation = (
            math.prod(plain[1]) * source.dtype.itemsize,
            _wire.field(3, plain[0].encode()),
        )
    elif isinstance(source, View) and index is ...:
        sources = _sources_for(source.tensor.name, source.tensor.version)
        size, operation = source.nbytes, source._operation
    else:
        return None
    # Protobuf merges the two occurrences of the batch.
    request = sources + _wire.field(1, _wire.field(2, operation))
    if route.local and MIN_PLACED_BYTES < size <= _MAX_PLACED_BYTES:
        return QuickPlacement(request, size)
    return QuickRun(request) if size <= MAX_RUN_BYTES else None


@functools.lru_cache(maxsize=1024)
def _sources_for(name: str, version: str) -> bytes:
    """The request without its operation."""
    request = v1.RunRequest()
    request.batch.sources.add(stored={"name": name, "version": version})
    return bytes(request.SerializeToString())
