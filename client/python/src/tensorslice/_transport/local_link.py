"""A connection to a local server, and its frames. docs/local.md describes them."""

import asyncio
import os
import select
import socket
import struct
import time
import weakref

from .._errors import inconsistent_reply
from .pool import Pool

HEADER = struct.Struct("<II")  # A frame's size and kind.
MESSAGE, CALL, LAST_MESSAGE, MEMORY, RANGE, ASK, HEARTBEAT, END, PLACED, CLOSING = range(1, 11)

_MAX_REPLY_BYTES = 4 << 20
_MOMENT = 100e-6  # In seconds.


class Link:
    """One connection, which carries one call at a time. Only `wait` and `wait_async` wait."""

    is_given_up = False  # Its call was left before the server had ended it.

    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        weakref.finalize(self, self.socket.close)
        self.socket.connect(path)
        self._passed: weakref.ref[Pool] | None = None
        self._inbox = memoryview(bytearray(128 << 10))
        # An incomplete frame lies from `_begin` to `_end`, and will take `_wanted` bytes in all.
        self._begin = self._end = self._wanted = 0
        self._was_quick = False
        self._polls = select.poll(), select.poll()
        self._polls[False].register(self.socket, select.POLLIN)
        self._polls[True].register(self.socket, select.POLLIN | select.POLLOUT)

    def wait(self, also_to_write: bool, seconds: float) -> None:
        """Waking an idle core takes longer than a small call does. So while answers come at
        once, this polls for a moment before it sleeps."""
        poll, end = self._polls[also_to_write].poll, time.monotonic() + _MOMENT
        while self._was_quick and time.monotonic() < end:
            if poll(0):
                return
            os.sched_yield()
        poll(seconds * 1000)
        self._was_quick = time.monotonic() < end + _MOMENT

    async def wait_async(self, also_to_write: bool, seconds: float) -> None:
        def stop_watching() -> None:
            """A watch that is left behind would deafen the next socket with this descriptor."""
            timer.cancel()
            loop.remove_reader(descriptor)
            if also_to_write:
                loop.remove_writer(descriptor)

        descriptor = self.socket.fileno()
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        timer = loop.call_later(seconds, ready.set)
        try:
            loop.add_reader(descriptor, ready.set)
            if also_to_write:
                loop.add_writer(descriptor, ready.set)
            await ready.wait()
            stop_watching()
        except BaseException:  # The exception may have arisen in stop_watching.
            stop_watching()
            raise

    def share(self, pool: Pool) -> None:
        """Passes the pool, unless the server has it. Nothing may be waiting to be sent."""
        if self._passed is None or self._passed() is not pool:
            socket.send_fds(self.socket, [HEADER.pack(0, MEMORY)], [pool.descriptor])
            self._passed = weakref.ref(pool)

    def receive(self) -> list[tuple[int, memoryview]]:
        """The frames that have arrived, which are valid until the next call. Raises OSError."""
        inbox, at, end = self._inbox, self._begin, self._end
        if at == end:
            at = end = 0
        elif at + self._wanted > len(inbox):  # The frame that has begun would not fit.
            if self._wanted > len(inbox):
                self._inbox = memoryview(bytearray(self._wanted))
            self._inbox[: end - at] = inbox[at:end]
            inbox, at, end = self._inbox, 0, end - at
        try:
            if not (received := self.socket.recv_into(inbox[end:] if end else inbox)):
                raise ConnectionResetError("the connection was closed")
            end += received
        except BlockingIOError:
            pass
        frames, wanted = [], 8
        while end - at >= 8:
            size, kind = HEADER.unpack_from(inbox, at)
            if size > _MAX_REPLY_BYTES or kind > CLOSING:
                raise inconsistent_reply("it is no frame; is the socket a --local-listen?")
            if at + 8 + size > end:
                wanted += size
                break
            at += 8 + size
            frames.append((kind, inbox[at - size : at]))
        self._begin, self._end, self._wanted = at, end, wanted
        return frames
