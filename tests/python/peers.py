"""Stand-ins for an unreliable network, a name server and a misbehaving server, all on loopback."""

import os
import socket
import struct
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import frames
import grpc
from google.protobuf import any_pb2, empty_pb2, unknown_fields
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _listen_locally():
    """The folder, which must be kept, the listener, and its address."""
    folder = tempfile.TemporaryDirectory()
    listener = socket.create_server(f"{folder.name}/s", family=socket.AF_UNIX)
    return folder, listener, f"local:{folder.name}/s"


def _pass_on(source, sink, may_pass=lambda data: True):
    """Forwards bytes, and the descriptors that come with them."""
    while (received := socket.recv_fds(source, 1 << 16, 1))[0] and may_pass(received[0]):
        data, descriptors = received[:2]
        if descriptors:
            data = data[socket.send_fds(sink, [data], descriptors) :]
            os.close(descriptors[0])
        sink.sendall(data)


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
        self._target, self._cuts, self._side, self._on_cut = target, cuts, side, on_cut
        if target.startswith("local:"):
            self._folder, self._listener, self.address = _listen_locally()
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.passed = 0  # Bytes towards `side`.
        self.connections = 0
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

    def _connect(self, client):
        if self._target.startswith("local:"):
            return frames.connect(self._target)
        server = socket.create_connection(tuple(self._target.rsplit(":", 1)))
        for each in client, server:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return server

    def _serve(self, client):
        self.connections += 1
        with client, suppress(OSError), self._connect(client) as server:
            source, sink = (server, client) if self._side == "client" else (client, server)
            _in_background(self._pass_back, sink, source)
            try:
                self._pass_until_cut(source, sink)
            finally:
                _shut(client, server)
                self.disconnected.set()

    def _pass_until_cut(self, source, sink):
        passed = 0

        def may_pass(data):
            nonlocal passed
            passed += len(data)
            if self._cuts and passed > self._cuts[0]:
                del self._cuts[0]
                self._on_cut(self)
                return False
            self.passed += len(data)
            return True

        _pass_on(source, sink, may_pass)

    @staticmethod
    def _pass_back(source, sink):
        with suppress(OSError):
            _pass_on(source, sink)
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


def refusal(code, reason, delay=None, text="refused"):
    """A status as the server makes them, from Google's own messages."""
    details = [error_details_pb2.ErrorInfo(reason=reason, domain="tensorslice")]
    if delay is not None:
        details.append(error_details_pb2.RetryInfo())
        details[-1].retry_delay.FromMilliseconds(round(delay * 1000))
    packed = [any_pb2.Any() for _ in details]
    for envelope, detail in zip(packed, details, strict=True):
        envelope.Pack(detail)
    status = status_pb2.Status(code=code.value[0], message=text, details=packed)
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


class ScriptedLocally:
    """Scripted on the local transport, where a bare status code is a broken connection."""

    def __init__(self, *answers):
        self._answers = answers
        self.calls = []
        self._folder, self._listener, self.address = _listen_locally()

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, connection):
        with connection, suppress(OSError):
            while self._answer(connection):
                pass

    def _answer(self, connection):
        bodies = []
        while (received := frames.read_frame(connection)) and received[0] != frames.LAST_MESSAGE:
            bodies += [received[1]] if received[0] != frames.MEMORY else []
        if not received:
            return False
        start, first, *_ = *bodies, received[1]
        names = dict(enumerate(["method", "authorization", "x-request-id", "traceparent"], 1))
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(start))
        headers = {
            names[f.field_number]: f.data.decode() for f in fields if f.field_number in names
        }
        script = self._answers[min(len(self.calls), len(self._answers) - 1)]
        self.calls.append((headers.pop("method").rpartition("/")[2], headers, first))
        status = b""
        for step in script if isinstance(script, list) else [script]:
            if isinstance(step, grpc.StatusCode):
                return False
            if isinstance(step, grpc.Status):
                status = step.trailing_metadata[0][1]
                break
            connection.sendall(frames.frame(frames.MESSAGE, step))
        connection.sendall(frames.frame(frames.END, status))
        return True
