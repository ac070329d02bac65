"""The conversation that runs a batch."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from . import _wire
from ._batch import Batch
from ._conversation import COMPUTE, Conversation, Style
from ._errors import inconsistent_reply
from ._operations import Operation
from ._sinks import Sink
from ._values import Chunk, Manifest
from ._wire import Message, v1

T = TypeVar("T")

# Above these, copies through Protobuf cost more than a streaming call does.
MAX_RUN_BYTES = 256 << 10
MAX_RUN_OPERATIONS = 16


class Fetch(Conversation[T]):
    """Picks the call that suits the sizes, and delivers each byte of the results exactly once.

    Once the results are described, later attempts ask for the same versions. `Stream` then resumes
    at an offset. `Exchange` cannot, so it starts over, and what is known already is dropped.
    """

    def __init__(
        self,
        operations: Iterable[Operation],
        sink: Sink[T],
        on_manifest: Callable[[Manifest], object] | None = None,
    ) -> None:
        # Without an offset, this is a RunRequest and an ExchangeRequest too.
        self._request = v1.StreamRequest()
        batch = self._batch = Batch(operations, self._request.batch, send_data=True)
        small = batch.byte_bound is not None and batch.byte_bound <= MAX_RUN_BYTES
        if batch.streamed:
            # A later attempt must send the same bytes.
            arrays = [each.copy() if sink.overwrites(each) else each for each in batch.streamed]
            super().__init__(COMPUTE + "Exchange", Style.BOTH_WAYS, arrays)
        elif small and len(batch) <= MAX_RUN_OPERATIONS:
            super().__init__(COMPUTE + "Run", Style.UNARY)
        else:
            super().__init__(COMPUTE + "Stream", Style.DOWNLOAD)
        self.sent = batch.inline_bytes
        self.to_send += batch.inline_bytes
        self._sink = sink
        self._on_manifest = on_manifest
        self._manifest: Manifest | None = None

    def begin(self) -> bytes:
        if self._manifest:
            self._batch.pin(self._manifest)
        self._offset = self._request.offset = self.received if self.style is Style.DOWNLOAD else 0
        self._arriving = v1.Manifest()
        self._described = False
        request: bytes = self._request.SerializeToString()
        return request

    def on_reply(self, reply: bytes) -> Sequence[Chunk]:
        if self.style is Style.UNARY:
            whole = _wire.parse(v1.RunResponse, reply)
            self._describe(whole)
            return self._deliver(0, memoryview(b"".join([each.data for each in whole.results])))
        part, offset, data = _wire.parse_stream_reply(reply)
        if part is not None and not self._described:
            self._arriving.MergeFrom(part)
            counts = len(self._arriving.results), len(self._arriving.source_versions)
            if counts == (len(self._batch), len(self._batch.message.sources)):
                self._describe(self._arriving)
        return self._deliver(offset, data) if data else ()

    def end(self) -> T:
        if not self._described or self.received != self.to_receive:
            raise inconsistent_reply("it ended early")
        return self._sink.close()

    def first_operation_on(self, source: int) -> int | None:
        return self._batch.first_operation_on(source)

    def _describe(self, message: Message) -> None:
        manifest = self._batch.manifest(message.results, message.source_versions[:])
        self._described = True
        if self._manifest:
            if manifest != self._manifest:
                raise inconsistent_reply("it changed on resuming")
            return
        self._manifest = manifest
        self.to_receive = sum([spec.nbytes for spec in manifest.results])
        if self._on_manifest:
            self._on_manifest(manifest)
        self._sink.open(manifest.results)

    def _deliver(self, offset: int, data: memoryview) -> Sequence[Chunk]:
        if not self._described or offset != self._offset:
            raise inconsistent_reply("a chunk is out of order")
        self._offset += len(data)
        if self._offset > self.to_receive:
            raise inconsistent_reply("it has more bytes than its results take")
        fresh = data[self.received - offset :]
        self.received += len(fresh)
        return self._sink.take(fresh)
