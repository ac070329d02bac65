"""Stand-ins for an unreliable network, a name server and a misbehaving server, all on loopback."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


@contextmanager
def dead_address(host="127.0.0.1", port=0):
    """Refuses connections, and keeps others from taking its port."""
    with socket.socket() as held:
        held.bind((host, port))
        yield f"{host}:{held.getsockname()[1]}"


class Relay:
    """Forwards connections to a server, and breaks them.

    `cuts` holds, for each connection in turn, how many bytes pass towards `side` before it breaks.
    Relays may share the list. `on_cut` is called with the relay just before a break.
    """

    def __init__(self, target, cuts, side="client", on_cut=lambda relay: None):
        host, port = target.rsplit(":", 1)
        self._target, self._cuts, self._side, self._on_cut = (host, int(port)), cuts, side, on_cut
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.passed = 0  # Bytes towards `side`.
        self.disconnected = threading.Event()
        _in_background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.refuse()
        self._listener.close()

    def refuse(self):
        _shut(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            for each in client, server:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            source, sink = (server, client) if self._side == "client" else (client, server)
            _in_background(self._pass_back, sink, source)
            try:
                self._pass_until_cut(source, sink)
            finally:
                _shut(client, server)
                self.disconnected.set()

    def _pass_until_cut(self, source, sink):
        passed = 0
        while data := source.recv(1 << 16):
            passed += len(data)
            if self._cuts and passed > self._cuts[0]:
                del self._cuts[0]
                self._on_cut(self)
                return
            self.passed += len(data)
            sink.sendall(data)

    @staticmethod
    def _pass_back(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        _shut(source, sink)


@contextmanager
def name_server(hosts):
    """Answers each question for IPv4 addresses with what `hosts` then holds."""

    def serve():
        while (received := udp.recvfrom(512))[0]:
            query, sender = received
            question = query[12 : query.index(0, 12) + 5]
            found = list(hosts) if question[-4:-2] == b"\0\1" else []
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4)
            answers = b"".join(record + socket.inet_aton(host) for host in found)
            udp.sendto(header + question + answers, sender)

    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"127.0.0.1:{udp.getsockname()[1]}"
        finally:
            udp.sendto(b"", udp.getsockname())
            thread.join()


def message_field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


# A reply of Stream for one source, and one result that is uint8 (4,).
MANIFEST = message_field(1, message_field(1, b"v") + message_field(2, b"\x08\x06\x12\x01\x04"))


def chunk(offset, data):
    return message_field(2, bytes([8, offset]) + message_field(2, data))


def refusal(code, reason, delay=None):
    """A status as the server makes them, from Google's own messages."""
    details = [error_details_pb2.ErrorInfo(reason=reason, domain="tensorslice")]
    if delay is not None:
        details.append(error_details_pb2.RetryInfo())
        details[-1].retry_delay.FromMilliseconds(round(delay * 1000))
    packed = [any_pb2.Any() for _ in details]
    for envelope, detail in zip(packed, details, strict=True):
        envelope.Pack(detail)
    status = status_pb2.Status(code=code.value[0], message="refused", details=packed)
    return rpc_status.to_status(status)


class Scripted(grpc.GenericRpcHandler):
    """Answers each call with the next of `answers`, and with the last one from then on.

    An answer is a reply's bytes, a `refusal`, a bare status code, or a list of those.
    """

    def __init__(self, *answers):
        self._answers = answers
        self.calls = []  # Each one's method, metadata and first request.
        self._server = grpc.server(ThreadPoolExecutor(2), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def service(self, call):
        def answer(requests, context):
            first, *_ = requests
            script = self._answers[min(len(self.calls), len(self._answers) - 1)]
            method = call.method.rpartition("/")[2]
            self.calls.append((method, dict(call.invocation_metadata), first))
            for step in script if isinstance(script, list) else [script]:
                if isinstance(step, grpc.StatusCode):
                    context.abort(step, "broken")
                if isinstance(step, grpc.Status):
                    context.abort_with_status(step)
                yield step

        return grpc.stream_stream_rpc_method_handler(answer)
