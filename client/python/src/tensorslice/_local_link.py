"""A connection to a local server, and its frames. docs/local.md describes them."""

import select
import socket
import struct
import weakref
from collections.abc import Iterator

from ._errors import inconsistent_reply
from ._pool import Pool

HEADER = struct.Struct("<II")  # A frame's size and kind.
MESSAGE, CALL, LAST_MESSAGE, MEMORY, RANGE, ASK, HEARTBEAT, END, PLACED, CLOSING = range(1, 11)

_MAX_REPLY_BYTES = 4 << 20


class Link:
    """One connection. It carries one call at a time, and only `wait` waits."""

    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        weakref.finalize(self, self.socket.close)
        self.socket.connect(path)
        self._passed: weakref.ref[Pool] | None = None
        self._inbox = memoryview(bytearray(128 << 10))
        self._held = 0  # This much of the inbox is the start of a frame.
        self._polls = select.poll(), select.poll()
        self._polls[False].register(self.socket, select.POLLIN)
        self._polls[True].register(self.socket, select.POLLIN | select.POLLOUT)

    def wait(self, also_to_write: bool, seconds: float) -> None:
        self._polls[also_to_write].poll(seconds * 1000)

    def share(self, pool: Pool) -> None:
        """Passes the pool, unless the server has it. Nothing may be waiting to be sent."""
        if self._passed is None or self._passed() is not pool:
            socket.send_fds(self.socket, [HEADER.pack(0, MEMORY)], [pool.descriptor])
            self._passed = weakref.ref(pool)

    def receive(self) -> Iterator[tuple[int, memoryview]]:
        """Yields the frames that have arrived, each valid until the next, or raises OSError."""
        inbox = self._inbox
        received = self.socket.recv_into(inbox[self._held :])
        if not received:
            raise ConnectionResetError("the connection was closed")
        at, end, self._held = 0, self._held + received, 0
        while end - at >= HEADER.size:
            size, kind = HEADER.unpack_from(inbox, at)
            if size > _MAX_REPLY_BYTES or kind > CLOSING:
                raise inconsistent_reply("it is no frame; is the socket a --local-listen?")
            if (after := at + HEADER.size + size) > end:
                if after - at > len(inbox):
                    self._inbox = memoryview(bytearray(after - at + 64))
                break
            yield kind, inbox[at + HEADER.size : after]
            at = after
        self._held = end - at
        if self._held and (at or self._inbox is not inbox):
            self._inbox[: self._held] = inbox[at:end]
