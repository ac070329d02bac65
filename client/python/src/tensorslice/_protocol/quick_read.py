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
from .._values import Array, Chunk, Shape, TensorInfo, ViewSpec
from . import pb, wire
from .conversation import COMPUTE, DOWNLOAD, UNARY, Conversation, Room
from .fetch import MAX_RUN_BYTES, MIN_PLACED_BYTES, Fetch
from .index import encode_index
from .sinks import OneArray
from .sources import join_of

_RUN, _STREAM = COMPUTE + "Run", COMPUTE + "Stream"

# Beyond this the short cut gains little, and a call that breaks should resume.
_MAX_PLACED_BYTES = 16 << 20


class QuickRun(Conversation[Array]):
    """The result comes in one message."""

    method, style, to_send = _RUN, UNARY, 0

    def __init__(self, request: bytes, dtype: np.dtype[Any], shape: Shape, size: int) -> None:
        self._request, self._dtype, self._shape, self._size = request, dtype, shape, size

    def begin(self) -> bytes:
        self._replies: list[bytes] = []
        return self._request

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        self._replies.append(bytes(reply))
        return ()

    def end(self) -> Array:
        results = wire.parse(pb.RunResponse, b"".join(self._replies)).results
        if len(results) != 1:
            raise inconsistent_reply("it does not match the batch")
        return self._array_on(results[0].data).copy()

    def _array_on(self, data: bytes | Array) -> Array:
        if len(data) != self._size:
            raise inconsistent_reply("it does not match the batch")
        return np.ndarray(self._shape, self._dtype, data)

    def first_operation_on(self, source: int) -> int | None:
        return 0


class QuickPlacement(QuickRun):
    """A local server writes the result into the pool, or sends it if there is no room."""

    method, style = _STREAM, DOWNLOAD
    _block: Array | None = None

    def room(self) -> Room:
        return self._size, None, False

    def on_placed(self, block: Array) -> None:
        self._block = block

    def end(self) -> Array:
        if self._block is not None:
            return self._array_on(self._block)
        pieces = (wire.parse_stream_reply(reply)[2] for reply in self._replies)
        return self._array_on(b"".join(pieces)).copy()


def plain_read(source: Any, index: Any, is_local: bool, max_stripes: int) -> Conversation[Array]:
    """A read into a new array, without progress reports. It takes the short cut where it can."""
    if isinstance(source, TensorInfo) and (
        type(index) is tuple or not isinstance(index, str | Dialect)
    ):
        try:
            encoded, known = encode_index(index, source.shape)
        except Error as error:
            error.operation = 0
            raise
        tensor, shape, operation = source, known or (), wire.field(2, encoded)
    elif isinstance(source, ViewSpec) and index is ...:
        tensor, shape, operation = source.tensor, source.shape, source._operation
    else:
        return Fetch([(source, index)], OneArray(None), None, is_local, max_stripes)
    dtype = source.dtype
    size = math.prod(shape) * dtype.itemsize
    if size > (_MAX_PLACED_BYTES if is_local else MAX_RUN_BYTES):
        view = ViewSpec(dtype, shape, tensor, operation)
        return Fetch([view], OneArray(None), None, is_local, max_stripes)
    # Protobuf merges the two occurrences of the batch.
    request = _request_without_operation(tensor.name, tensor.version, tensor._join)
    request += wire.field(1, wire.field(2, operation))
    kind = QuickPlacement if is_local and size > MIN_PLACED_BYTES else QuickRun
    return kind(request, dtype, shape, size)


@functools.lru_cache(maxsize=1024)
def _request_without_operation(name: str, version: str, join: bytes) -> bytes:
    source = pb.Source(stored=pb.StoredTensor(name=name, version=version, join=join_of(join)))
    return pb.RunRequest(batch=pb.Batch(sources=[source])).SerializeToString()
