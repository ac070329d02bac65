"""A short cut for the commonest call: a small cut or view of one stored tensor.

Building its batch and its manifest as objects would take longer than the server does to answer.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _wire
from ._conversation import COMPUTE, Conversation, Style
from ._errors import inconsistent_reply
from ._fetch import MAX_RUN_BYTES
from ._values import Array, Chunk, TensorInfo
from ._view import View
from ._wire import v1

_RUN = COMPUTE + "Run"


class QuickRead(Conversation[Array]):
    def __init__(self, sources: bytes, operation: bytes) -> None:
        """Takes a RunRequest with only its sources, and an Operation."""
        super().__init__(_RUN, Style.UNARY)
        # Protobuf merges the two occurrences of the batch.
        self._request = sources + _wire.field(1, _wire.field(2, operation))
        self._reply = b""

    def begin(self) -> bytes:
        return self._request

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        self._reply = bytes(reply)
        return ()

    def end(self) -> Array:
        try:
            (result,) = _wire.parse(v1.RunResponse, self._reply).results
            values = np.frombuffer(result.data, _wire.dtype_of(result.data_type))
            return values.reshape(result.shape[:]).copy()
        except ValueError:
            raise inconsistent_reply("it does not match the batch") from None

    def first_operation_on(self, source: int) -> int | None:
        return 0


def quick_read(source: Any, index: Any) -> QuickRead | None:
    """None means that the read is of another kind, or faulty, and should go the usual way."""
    if isinstance(source, View) and index is ... and source.nbytes <= MAX_RUN_BYTES:
        tensor = source.tensor
        return QuickRead(_describe(tensor.name, tensor.version, tensor.shape)[0], source._operation)
    if not isinstance(source, TensorInfo):
        return None
    try:
        text = ",".join(map(_text_of, index)) if type(index) is tuple else _text_of(index)
        sources, stand_in = _describe(source.name, source.version, source.shape)
        if stand_in[index].size * source.dtype.itemsize > MAX_RUN_BYTES or not text:
            return None
    except (TypeError, ValueError, IndexError, OverflowError):
        return None
    return QuickRead(sources, _wire.field(3, text.encode()))


@functools.lru_cache(maxsize=1024)
def _describe(name: str, version: str, shape: tuple[int, ...]) -> tuple[bytes, Array]:
    """The request without its operation, and an array of that shape which takes no memory."""
    request = v1.RunRequest()
    request.batch.sources.add(stored={"name": name, "version": version})
    return request.SerializeToString(), np.broadcast_to(np.uint8(0), shape)


def _text_of(term: Any) -> str:
    if type(term) is slice:
        start, stop, step = term.start, term.stop, term.step
        text = f"{'' if start is None else _number(start)}:{'' if stop is None else _number(stop)}"
        return text if step is None else f"{text}:{_number(step)}"
    return "None" if term is None else "..." if term is Ellipsis else str(_number(term))


def _number(value: Any) -> int:
    if type(value) is not int:
        if not isinstance(value, np.integer):
            raise TypeError
        value = int(value)
    if not -(2**63) < value < 2**63:
        raise OverflowError
    return value
