"""A relay on loopback that holds each request for 20 ms: python relay.py UPSTREAM_PORT.

It prints its port. For each line of input, it prints the requests and replies' bytes so far.
"""

import contextlib
import fcntl
import os
import socket
import sys
import threading
import time

DELAY_SECONDS = 0.02
PIPE_BYTES = 1 << 20

requests = reply_bytes = 0


def pass_requests(caller: socket.socket, upstream: socket.socket) -> None:
    global requests
    with contextlib.suppress(OSError):
        while request := caller.recv(1 << 16):
            requests += 1
            time.sleep(DELAY_SECONDS)
            upstream.sendall(request)
        upstream.shutdown(socket.SHUT_RDWR)


def pass_replies(caller: socket.socket) -> None:
    """Replies are spliced, since the relay shares its cores with what it measures."""
    global reply_bytes
    outlet, inlet = os.pipe()
    fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    upstream = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    with caller, upstream, contextlib.suppress(OSError):
        for end in (caller, upstream):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=pass_requests, args=(caller, upstream), daemon=True).start()
        while left := os.splice(upstream.fileno(), inlet, PIPE_BYTES):
            reply_bytes += left
            while left:
                left -= os.splice(outlet, caller.fileno(), left)
        caller.shutdown(socket.SHUT_RDWR)
    os.close(outlet)
    os.close(inlet)


def accept(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=pass_replies, args=(listener.accept()[0],), daemon=True).start()


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    threading.Thread(target=accept, args=(listener,), daemon=True).start()
    for _ in sys.stdin:
        print(requests, reply_bytes, flush=True)


main()
