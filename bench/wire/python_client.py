"""The Python client, and a bare grpcio stream from the same server."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import grpc
import numpy as np
from kernels.cases import Array, SliceCase

import tensorslice

ONE_THREAD = [("SingleThreadedUnaryStream", 1)]
FIXED_WINDOW = [
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 8 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
]
TUNINGS = {"bare": [], "bare_one_thread": ONE_THREAD, "bare_tuned": ONE_THREAD + FIXED_WINDOW}


def reader(client: tensorslice.Client, case: SliceCase, out: Array) -> Callable[[], Any]:
    tensor = client[case.name]
    [result] = client.validate([(tensor, case.terms)]).results
    target = np.ndarray(result.shape, result.dtype, out)
    return lambda: tensor.read(case.terms, out=target)


def field(number: int, content: bytes) -> bytes:
    """A Protobuf field of less than 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


class BareStream:
    """The least that grpcio can do: a request made beforehand, and replies that nothing parses.

    A reply ends with its chunk's bytes, and every chunk but the last has the server's default size.
    """

    CHUNK_BYTES = 1 << 20

    def __init__(
        self, stack: ExitStack, address: str, name: str, tuning: list[tuple[str, int]]
    ) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        channel = stack.enter_context(grpc.insecure_channel(address, options + tuning))
        self.stream: Any = channel.unary_stream("/tensorslice.v1.ComputeService/Stream")
        source, operation = field(2, field(1, name.encode())), field(3, b"...")
        self.request = field(1, field(1, source) + field(2, operation))

    def read(self, out: Array) -> None:
        at = 0
        for reply in self.stream(self.request):
            size = min(self.CHUNK_BYTES, len(out) - at)
            if len(reply) > size:
                out[at : at + size] = np.frombuffer(reply, np.uint8, offset=len(reply) - size)
                at += size
