"""A client's connections to a local server, and the pool that they share."""

import contextlib
import os
import socket
import weakref

from .._values import Array
from .local_link import Link
from .pool import LOCK, Pool, Target

_MAX_IDLE_LINKS = 64


class Connections:
    """Thread-safe. After a fork, each side has its own connections and its own pool."""

    def __init__(self, path: str, pool_bytes: int) -> None:
        self._path = path
        self._pool_bytes = pool_bytes
        self._pool: Pool | None = None
        self._idle: list[Link] = []
        # The ranges that the server may write, from before a call names them until it has ended.
        # Holding them keeps them leased, whatever becomes of the caller.
        self.loans: dict[Link, tuple[Target, ...]] = {}
        self._links: weakref.WeakSet[Link] = weakref.WeakSet()
        with LOCK:
            _ALL.add(self)

    def take_idle(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def connect(self) -> Link:
        with LOCK:
            self._links.add(link := Link(self._path))
        return link

    def keep(self, link: Link) -> None:
        if len(self._idle) < _MAX_IDLE_LINKS:
            self._idle.append(link)

    def lend(self, link: Link, target: Target) -> None:
        """Must come before the link's call names the target."""
        self.loans[link] = (*self.loans.get(link, ()), target)
        link.share(target.pool)

    def write_off_loans(self) -> None:
        """Puts the ranges of calls that were given up out of the server's reach. A loan is
        forgotten last, so the next call finishes what an interruption leaves undone."""
        for link in self.loans.copy():
            if link.is_given_up:
                with LOCK:
                    link.socket.close()
                    for target in self.loans.get(link, ()):
                        target.abandon()
                    self.loans.pop(link, None)

    def lease(self, size: int) -> Target | None:
        """None means that the result should be streamed."""
        if not 0 < size <= self._pool_bytes:
            return None
        try:
            with LOCK:
                if self._pool is None or self._pool.is_retired:
                    self._pool = Pool(self._pool_bytes)
                return self._pool.lease(size)
        except TimeoutError:  # Raised by a signal handler.
            raise
        except (OSError, ValueError):  # The system has no descriptor or memory to spare.
            return None

    def locate(self, block: Array) -> Target | None:
        return pool.locate(block) if (pool := self._pool) else None

    def let_go(self) -> None:
        """Retires the pool, and closes the idle connections, through which the server holds it."""
        with LOCK:
            pool, self._pool, self._idle = self._pool, None, []
            if pool:
                pool.retire()

    def close(self) -> None:
        """Also ends the calls that are under way."""
        with LOCK:
            self.let_go()
            for link in self._links:
                with contextlib.suppress(OSError):
                    link.socket.shutdown(socket.SHUT_RDWR)

    def forget_parent(self) -> None:
        self._idle, self.loans = [], {}
        for link in self._links:
            link.socket.close()


_ALL: weakref.WeakSet[Connections] = weakref.WeakSet()


def _before_fork() -> None:
    LOCK.acquire()
    for connections in _ALL:
        connections.let_go()


def _in_child() -> None:
    LOCK.release()
    for connections in _ALL:
        connections.forget_parent()


os.register_at_fork(before=_before_fork, after_in_parent=LOCK.release, after_in_child=_in_child)
