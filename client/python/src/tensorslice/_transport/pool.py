"""Memory that a local server writes results into.

Fresh pages cost more than filling them, so a result only leases its range, and the range is used
again once the last array on it has died. Huge pages cost a tenth as much as small ones to make, to
map and to free, so the pool asks for those.

Once another process may touch the pool unasked, after a fork or a call that was given up, the pool
is retired: it leases no more, and each of its ranges goes back to the system when its arrays die.

A signal handler may raise between any two steps here. Their order is such that a range can then be
lost to the pool, but never leased twice.
"""

import bisect
import contextlib
import ctypes
import fcntl
import itertools
import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._values import Array

# Guards every pool, and is held across a fork. Re-entrant, since the collector may retire a pool.
LOCK = threading.RLock()

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
# The builds of Python that conda installs lack os.memfd_create and these constants.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2
_PUNCH_HOLE_AND_KEEP_SIZE, _MADV_POPULATE_WRITE, _MADV_COLLAPSE = 3, 23, 25
_HUGE_PAGE = 2 << 20
_COPY_STEP = 64 << 20  # What a copy may take twice for a moment.
_libc = ctypes.CDLL(None, use_errno=True)
_mmap = _libc.mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]


class Pool:
    """One sparse memfd. Only the pages that have been leased take memory."""

    is_retired = False
    has_met_fork = False  # If so, its results no longer show what the server writes to the file.
    _is_retirement_done = False

    def __init__(self, size: int) -> None:
        size -= size % mmap.PAGESIZE
        descriptor = _libc.memfd_create(b"tensorslice", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, descriptor).atexit = False
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
        self.descriptor = descriptor
        self._size = size
        # A huge page needs an aligned address, so the file is mapped into some spare room.
        self._room = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        room_address = np.frombuffer(self._room, np.uint8).ctypes.data
        self._margin = -room_address % _HUGE_PAGE
        self._address = room_address + self._margin
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_SHARED | _MAP_FIXED
        if _mmap(self._address, size, protection, flags, descriptor, 0) != self._address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._allocated = 0  # The pages before this exist.
        self._free = [(0, size)]  # Each range's start and end, in order.
        # Each range's start and end, by the id of the weak reference that watches its array.
        self._leases: dict[int, tuple[int, int, weakref.ref[Array]]] = {}
        # The collector appends those references, with no lock. A callback in Python would swallow
        # a KeyboardInterrupt.
        self._returned: deque[object] = deque()
        # A second remapping would undo the caller's writes. An iterator remaps, and notes that it
        # has, in one step that no exception can part.
        flags = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
        remapping = self._address, size, protection, flags, descriptor, 0
        self._remap_privately = itertools.starmap(_mmap, [remapping])
        # The process that may free the file's pages. None while another's results may need them.
        self._owner: int | None = os.getpid()
        with LOCK:
            _POOLS.add(self)

    def lease(self, size: int) -> "Target | None":
        """New bytes that share no page with other leases, if there is room."""
        length = size + -size % mmap.PAGESIZE
        with LOCK:
            self._take_back()
            at = next((i for i, (a, b) in enumerate(self._free) if b - a >= length), None)
            if at is None or self.is_retired:
                return None
            start, free_end = self._free[at]
            end = start + length
            if end > self._allocated:
                self._allocate_up_to(end)
            self._free[at : at + 1] = [(end, free_end)] if end < free_end else []
            # NumPy makes this array the base of every view of it.
            block = np.frombuffer(self._room, np.uint8, size, self._margin + start)
            watch = weakref.ref(block, self._returned.append)
            self._leases[id(watch)] = start, end, watch
        return Target(self, start, block, is_callers=False)

    def locate(self, block: Array) -> "Target | None":
        """The caller's own contiguous bytes, if they lie in this pool."""
        offset = block.ctypes.data - self._address
        if self.is_retired or not 0 <= offset < self._size:
            return None
        return Target(self, offset, block, is_callers=True)

    def retire(self) -> None:
        """Leases no more, and makes the results that are left private to this process, as
        ordinary arrays are: a write on one side of a fork does not show on the other.

        After an interruption, calling this again finishes the work.
        """
        with LOCK:
            if self._is_retirement_done:
                return
            self.is_retired = True
            next(self._remap_privately, None)
            for start, end in self._free:
                self._release(start, end)
            for start, end, watch in self._leases.values():
                if (block := watch()) is None:
                    self._release(start, end)
                else:
                    weakref.finalize(block, self._release, start, end).atexit = False
            self._is_retirement_done = True

    def _allocate_up_to(self, end: int) -> None:
        """Pages count against the container of whoever allocates them, so the client does."""
        start, end = self._allocated, min(end + -end % _HUGE_PAGE, self._size)
        # Shared memory gets no huge page unasked, but from 6.1 on Linux makes one around a small
        # page. ctypes lets other threads run while it is cleared. A failure only costs time.
        for offset in range(start, end, _HUGE_PAGE):
            _libc.fallocate(self.descriptor, 0, offset, 1)
            _libc.madvise(self._address + offset, min(_HUGE_PAGE, end - offset), _MADV_COLLAPSE)
        os.posix_fallocate(self.descriptor, start, end - start)
        self._allocated = end

    def _advise(self, advice: int, offset: int, size: int) -> None:
        self._room.madvise(advice, self._margin + offset, size)

    def _copy_results(self, lent: Sequence["Target"]) -> None:
        """Copies the live results from the file to private pages, which the kernel counts for
        each side of a fork. The file keeps the ranges that the server may still be writing."""
        busy = [target.offset for target in lent if target.pool is self]
        self.has_met_fork = True
        for start, end in self._free:
            self._punch(start, end - start)
        for key, (start, end, watch) in self._leases.copy().items():
            block, is_busy = watch(), any(start <= offset < end for offset in busy)
            for at in range(start, end, _COPY_STEP):
                size = min(_COPY_STEP, end - at)
                if block is not None:
                    self._advise(_MADV_POPULATE_WRITE, at, size)
                if not is_busy:
                    self._punch(at, size)
            del self._leases[key]

    def _release(self, start: int, end: int) -> None:
        """Frees a range of a retired pool that no array of this process is on."""
        self._advise(mmap.MADV_DONTNEED, start, end - start)
        if self._owner == os.getpid():
            self._punch(start, end - start)

    def _punch(self, offset: int, size: int) -> None:
        """Frees pages of the file. Private copies of them stay."""
        _libc.fallocate(self.descriptor, _PUNCH_HOLE_AND_KEEP_SIZE, offset, size)

    def _take_back(self) -> None:
        free = self._free
        while self._returned:
            if not (lease := self._leases.pop(id(self._returned.pop()), None)):
                continue  # The leasing was interrupted.
            start, end, _ = lease
            first = last = bisect.bisect(free, (start, end))
            if first > 0 and free[first - 1][1] == start:
                first -= 1
                start = free[first][0]
            if last < len(free) and free[last][0] == end:
                end = free[last][1]
                last += 1
            free[first:last] = [(start, end)]


_POOLS: weakref.WeakSet[Pool] = weakref.WeakSet()


def prepare_for_fork(lent: Sequence["Target"]) -> None:
    """Retires every pool, and makes sure that the child's results will need no pool's file.

    A pool for which that fails, as it does before Linux 5.14, keeps its file's pages to its end.
    """
    own = [pool for pool in _POOLS if pool._owner == os.getpid()]
    for pool in own:
        pool._owner = None
    for pool in own:
        pool.retire()
        with contextlib.suppress(OSError):
            pool._copy_results(lent)
            pool._owner = os.getpid()


class Target(NamedTuple):
    """Where one attempt's results are to be written."""

    pool: Pool
    offset: int
    block: Array
    is_callers: bool  # Whether `block` is the call's `out`.

    def collect(self) -> Array:
        """The bytes, once the server has said that they are there. They must still be lent."""
        # In these cases some of the block's pages may be private, and miss the server's writes.
        if self.pool.has_met_fork or (self.is_callers and self.pool.is_retired):
            for at in range(0, len(self.block), 1 << 30):
                part = self.block[at : at + (1 << 30)].data
                os.preadv(self.pool.descriptor, [part], self.offset + at)
        return self.block

    def abandon(self) -> None:
        """Makes sure that a server which is still writing changes nothing that the caller sees."""
        self.pool.retire()
        if self.is_callers:  # A write gives this process its own copy of a page.
            self.block[-1:] |= 0
            self.block[:: mmap.PAGESIZE] |= 0
