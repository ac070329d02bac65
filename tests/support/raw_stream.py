"""One Stream call on either transport, with none of the clients' code, and so with no retry."""

import subprocess
import sys
from contextlib import closing
from functools import cache

import frames
import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.rpc import status_pb2
from programs import ROOT

METHOD = "/tensorslice.v1.ComputeService/Stream"


class StreamError(Exception):
    pass


@cache
def _classes():
    """They have a pool of their own, so the Python client may be loaded beside them."""
    line = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT / 'proto'}"]
    line += ["--descriptor_set_out=/dev/stdout", *ROOT.glob("proto/tensorslice/v1/*.proto")]
    described = subprocess.run(line, check=True, capture_output=True).stdout
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(described).file)


def _over_grpc(address, request):
    with grpc.insecure_channel(address) as channel:
        try:
            yield from channel.unary_stream(METHOD)(request, timeout=120)
        except grpc.RpcError as error:
            raise StreamError(error.details()) from None


def _over_local(address, request):
    call = _classes()["tensorslice.v1.LocalCall"](method=METHOD).SerializeToString()
    with closing(frames.connect(address)) as connection:
        connection.sendall(
            frames.frame(frames.CALL, call) + frames.frame(frames.LAST_MESSAGE, request)
        )
        for kind, body in iter(lambda: frames.read_frame(connection), None):
            if kind == frames.MESSAGE:
                yield body
            elif kind == frames.END and not body:
                return
            elif kind != frames.HEARTBEAT:
                raise StreamError(status_pb2.Status.FromString(body).message)
    raise StreamError("the connection ended")


def stream_messages(address, name, version, index_text, offset=0, end=0):
    """Returns the data of each message."""
    sources = [{"stored": {"name": name, "version": version}}]
    batch = {"sources": sources, "operations": [{"index_text": index_text}]}
    request = _classes()["tensorslice.v1.StreamRequest"](batch=batch, offset=offset, end=end)
    send = _over_local if address.startswith("local:") else _over_grpc
    messages = []
    for reply in send(address, request.SerializeToString()):
        if (chunk := _classes()["tensorslice.v1.StreamResponse"].FromString(reply).chunk).data:
            assert chunk.offset == offset
            offset += len(chunk.data)
            messages.append(chunk.data)
    return messages
