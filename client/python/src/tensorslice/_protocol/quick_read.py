"""A short cut for the commonest call: a modest cut or view of one stored tensor.

Building its batch and its manifest as objects would take longer than the server does to answer.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import Error, inconsistent_reply
from .._operations import Dialect
from .._values import Array, Chunk, TensorInfo, ViewSpec
from . import pb, wire
from .conversation import COMPUTE, Conversation, Room, Style
from .fetch import MAX_RUN_BYTES, MIN_PLACED_BYTES, Fetch
from .index import encode_index
from .sinks import OneArray

_RUN, _STREAM = COMPUTE + "Run", COMPUTE + "Stream"

# Beyond this the short cut gains little, and a call that breaks should resume.
_MAX_PLACED_BYTES = 4 << 20


class QuickRun(Conversation[Array]):
    """The result comes in one message."""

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
            (result,) = wire.parse(pb.RunResponse, *self._replies).results
            values = np.ndarray(result.shape[:], wire.dtype_of(result.data_type), result.data)
            return values.copy()
        except (ValueError, TypeError):
            raise inconsistent_reply("it does not match the batch") from None

    def first_operation_on(self, source: int) -> int | None:
        return 0


class QuickPlacement(QuickRun):
    """A local server writes the result into the pool, or sends it if there is no room."""

    method, style = _STREAM, Style.DOWNLOAD

    def __init__(self, request: bytes, size: int) -> None:
        self._request, self._size = request, size
        self._block: Array | None = None

    def room(self) -> Room:
        return Room(self._size)

    def on_placed(self, block: Array) -> None:
        self._block = block

    def end(self) -> Array:
        try:
            replies = [wire.parse(pb.StreamResponse, reply) for reply in self._replies]
            (result,) = replies[0].manifest.results
            if (block := self._block) is None:
                block = np.concatenate(
                    [np.frombuffer(each.chunk.data, np.uint8) for each in replies]
                )
            return np.ndarray(result.shape[:], wire.dtype_of(result.data_type), block)
        except (ValueError, TypeError, IndexError):
            raise inconsistent_reply("it does not match the batch") from None


def plain_read(source: Any, index: Any, is_local: bool, max_stripes: int) -> Conversation[Array]:
    """A read into a new array, without progress reports. It takes the short cut where it can."""
    if isinstance(source, TensorInfo) and (
        type(index) is tuple or not isinstance(index, str | Dialect)
    ):
        tensor, message = source, pb.Operation()
        try:
            shape = encode_index(index, source.shape, message.index) or ()
        except Error as error:
            error.operation = 0
            raise
        operation = message.SerializeToString()
    elif isinstance(source, ViewSpec) and index is ...:
        tensor, shape, operation = source.tensor, source.shape, source._operation
    else:
        return Fetch([(source, index)], OneArray(None), None, is_local, max_stripes)
    size = math.prod(shape) * source.dtype.itemsize
    if size > (_MAX_PLACED_BYTES if is_local else MAX_RUN_BYTES):
        view = ViewSpec(source.dtype, shape, tensor, operation)
        return Fetch([view], OneArray(None), None, is_local, max_stripes)
    # Protobuf merges the two occurrences of the batch.
    request = _request_without_operation(tensor.name, tensor.version)
    request += wire.field(1, wire.field(2, operation))
    return (
        QuickPlacement(request, size) if is_local and size > MIN_PLACED_BYTES else QuickRun(request)
    )


@functools.lru_cache(maxsize=1024)
def _request_without_operation(name: str, version: str) -> bytes:
    source = pb.Source(stored=pb.StoredTensor(name=name, version=version))
    return pb.RunRequest(batch=pb.Batch(sources=[source])).SerializeToString()
