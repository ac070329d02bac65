"""The conversation that runs a batch."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from .._errors import inconsistent_reply
from .._operations import Operation
from .._values import Array, Chunk, Manifest, Progress
from . import pb, wire
from .batch import Batch
from .conversation import BOTH_WAYS, COMPUTE, DOWNLOAD, UNARY, Conversation, Room
from .sinks import Sink

T = TypeVar("T")

# Above these, copies through Protobuf cost more than a streaming call does.
MAX_RUN_BYTES = 256 << 10
MAX_RUN_OPERATIONS = 16

MIN_PLACED_BYTES = 64 << 10  # A local server sends less than this sooner than it is leased.
MIN_STRIPE_BYTES = 4 << 20


class Fetch(Conversation[T]):
    """Picks the call that suits the sizes, and delivers each byte of the results exactly once.

    Once the results are described, later attempts ask for the same versions. `Stream` then resumes
    at an offset. `Exchange` cannot, so it starts over, and what is known already is dropped.

    A striped read fetches its start, and then each of its sequels fetches a part of the rest.
    """

    def __init__(
        self,
        operations: Iterable[Operation],
        sink: Sink[T],
        on_manifest: Callable[[Manifest], object] | None,
        is_local: bool,
        max_stripes: int,
    ) -> None:
        # Without an offset, this is a RunRequest and an ExchangeRequest too.
        self._request = pb.StreamRequest()
        batch = self._batch = Batch(operations, self._request.batch, send_data=True)
        small = batch.byte_bound is not None and batch.byte_bound <= MAX_RUN_BYTES
        self._max_stripes = max_stripes
        self._end = 0  # The bytes from here on are not wanted, unless it is 0.
        self._stripes: list[Fetch[T]] = []
        if batch.streamed:
            # A later attempt must send the same bytes.
            arrays = [each.copy() if sink.overwrites(each) else each for each in batch.streamed]
            super().__init__(COMPUTE + "Exchange", BOTH_WAYS, arrays)
        elif small and len(batch) <= MAX_RUN_OPERATIONS and not (is_local or batch.has_summary):
            super().__init__(COMPUTE + "Run", UNARY)
        else:
            super().__init__(COMPUTE + "Stream", DOWNLOAD)
            self.fills_arrays = sink.is_random_access
            if sink.is_random_access and max_stripes > 1:
                self._end = MIN_STRIPE_BYTES
        self.sent = batch.inline_bytes
        self.to_send += batch.inline_bytes
        self._sink = sink
        self._on_manifest = on_manifest
        self._manifest: Manifest | None = None

    def begin(self) -> bytes:
        if self._manifest:
            self._batch.pin(self._manifest)
        self._offset = self.received if self.style == DOWNLOAD else 0
        self._arriving = pb.Manifest()
        self._described = False
        request = self._request.SerializeToString()
        if self._offset or self._end:
            request += pb.StreamRequest(offset=self._offset, end=self._end).SerializeToString()
        return request

    def room(self) -> Room | None:
        if not self.fills_arrays or self.received:
            return None
        size = self.to_receive if self._manifest else self._batch.byte_bound or 0
        return size if size > MIN_PLACED_BYTES else 0, self._sink.out_bytes(), bool(self._manifest)

    def on_placed(self, block: Array) -> None:
        if not self._described or self.received or len(block) < self.to_receive:
            raise inconsistent_reply("its results are not where it says")
        self._sink.adopt(block[: self.to_receive])
        self.received = self.to_receive

    def sequels(self) -> Sequence[Conversation[Any]]:
        if self._end and self._end == self.received < self.to_receive:
            left = self.to_receive - self.received
            count = min(max(left // MIN_STRIPE_BYTES, 1), self._max_stripes)
            bounds = [self.received + left * lane // count for lane in range(count + 1)]
            for lane, (begin, end) in enumerate(itertools.pairwise(bounds)):
                self._stripes.append(stripe := copy.copy(self))
                stripe.lane, stripe.received, stripe._end = lane, begin, end
        return self._stripes

    def progress(self) -> Progress:
        missing = sum([stripe._end - stripe.received for stripe in self._stripes])
        received = self.to_receive - missing if self._stripes else self.received
        return Progress(self.sent, self.to_send, received, self.to_receive, *self.summarized)

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        if self.style == UNARY:
            whole = wire.parse(pb.RunResponse, reply)
            self._describe(whole)
            return self._deliver(0, memoryview(b"".join([each.data for each in whole.results])))
        part, offset, data = wire.parse_stream_reply(reply)
        if part is None and not data:
            self.summarized = wire.parse_progress(reply)
        if part is not None and not self._described:
            self._arriving.MergeFrom(part)
            counts = len(self._arriving.results), len(self._arriving.source_versions)
            if counts == (len(self._batch), len(self._batch.message.sources)):
                self._describe(self._arriving)
        return self._deliver(offset, data) if data else ()

    def end(self) -> T:
        received = self.progress().received if self._stripes else self.received
        if not self._described or received != self.to_receive:
            raise inconsistent_reply("it ended early")
        return self._sink.close()

    def first_operation_on(self, source: int) -> int | None:
        return self._batch.first_operation_on(source)

    def _describe(self, reply: pb.Manifest | pb.RunResponse) -> None:
        manifest = self._batch.manifest(reply)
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
        chunks = self._sink.take(self.received, fresh)
        self.received += len(fresh)
        return chunks
