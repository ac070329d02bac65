"""A client's connections to a local server, and the pool that they share."""

import contextlib
import itertools
import os
import socket
import weakref

from .._values import Array
from .local_link import Link
from .pool import LOCK, Pool, Target, prepare_for_fork

_MAX_IDLE_LINKS = 64


class Connections:
    """Thread-safe. After a fork, each side has its own connections and its own pool."""

    def __init__(self, path: str, pool_bytes: int) -> None:
        self._path = path
        self._pool_bytes = pool_bytes
        self._pool: list[Pool] = []  # None or one. The finalizer shares this list.
        weakref.finalize(self, _retire, self._pool).atexit = False
        self._idle: list[Link] = []
        # The ranges that the server may write, from before a call names them until it has ended.
        # Holding a range here keeps it leased, whatever becomes of the caller.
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
        with LOCK:  # So that no range is lent while a fork is being prepared.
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
                if not self._pool or self._pool[0].is_retired:
                    _retire(self._pool)
                    self._pool.append(Pool(self._pool_bytes))
                return self._pool[0].lease(size)
        except TimeoutError:  # Raised by a signal handler.
            raise
        except (OSError, ValueError):  # The system has no descriptor or memory to spare.
            return None

    def locate(self, block: Array) -> Target | None:
        return next((pool.locate(block) for pool in self._pool), None)

    def close(self) -> None:
        """Retires the pool, and ends the calls that are under way."""
        with LOCK:
            self._idle = []
            _retire(self._pool)
            for link in self._links:
                with contextlib.suppress(OSError):
                    link.socket.shutdown(socket.SHUT_RDWR)

    def forget_parent(self) -> None:
        self._idle, self.loans = [], {}
        for link in self._links:
            link.socket.close()


def _retire(pools: list[Pool]) -> None:
    for pool in pools:
        pool.retire()
    pools.clear()


_ALL: weakref.WeakSet[Connections] = weakref.WeakSet()


def _before_fork() -> None:
    LOCK.acquire()
    lent: list[Target] = []
    for connections in _ALL:
        connections._idle = []  # Through these the server would hold on to the retired pool.
        lent += itertools.chain(*connections.loans.copy().values())
    prepare_for_fork(lent)


def _in_child() -> None:
    LOCK.release()
    for connections in _ALL:
        connections.forget_parent()


os.register_at_fork(before=_before_fork, after_in_parent=LOCK.release, after_in_child=_in_child)
