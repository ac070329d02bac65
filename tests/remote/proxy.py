"""An HTTP proxy before a real server. It logs each request, and can spoil it."""

import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict | None = None
    cut_at: int | None = None  # The connection ends after this much of the body.


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def is_listing(self):
        return "list-type" in self.path

    def forward(self, without=None):
        """The real server's reply. The Host header stays, since a signature covers it."""
        upstream = HTTPConnection("127.0.0.1", self.server.upstream, timeout=60)
        headers = {name: value for name, value in self.headers.items() if name != without}
        upstream.request(self.command, self.path, self.body, headers)
        with upstream.getresponse() as reply:
            shown = {k: v for k, v in reply.getheaders() if k not in self.server.hidden_headers}
            return Reply(reply.status, reply.read(), shown)

    def cut_short(self):
        reply = self.forward()
        return replace(reply, cut_at=len(reply.body) // 2)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def stall(self):
        """Until the caller hangs up."""
        self.server.stalled.append(self)
        self.connection.recv(1)
        self.server.stalled.remove(self)

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        self.server.log.append(self)
        reply = self.server.answer(self)
        self.close_connection = True
        if reply is None:
            return
        self.send_response_only(reply.status)
        for name, value in (reply.headers or {}).items():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply.body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(reply.body[: reply.cut_at])

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Gate:
    """An `answer` that holds the requests that `matches` picks until `count` of them wait at once.

    If so many never do, it lets them go after a while, and `was_filled` stays false.
    """

    def __init__(self, count, matches):
        self._barrier, self._matches = threading.Barrier(count, self._open, timeout=20), matches
        self._lock, self._room, self.was_filled = threading.Lock(), count, False

    def _open(self):
        self.was_filled = True

    def __call__(self, request):
        with self._lock:
            is_held = self._room > 0 and bool(self._matches(request))
            self._room -= is_held
        if is_held:
            with suppress(threading.BrokenBarrierError):
                self._barrier.wait()
        return request.forward()


class Proxy(ThreadingHTTPServer):
    """`answer` takes a Request, and returns a Reply, or None to hang up."""

    request_queue_size = 1024

    def __init__(self, upstream, port=0):
        super().__init__(("127.0.0.1", port), Request)
        self.upstream, self.answer = upstream, Request.forward
        self.log, self.stalled, self.hidden_headers = [], [], []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A caller may hang up at any time."""
