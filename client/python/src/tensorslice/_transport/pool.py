"""Memory that a local server writes results into.

Fresh pages cost more than filling them, so a result only leases its range, and the range is used
again once the last array on it has died.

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
from typing import NamedTuple

import numpy as np

from .._values import Array

# It guards every pool, and is held across a fork. The collector may retire a pool under it.
LOCK = threading.RLock()

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
# The builds of Python that conda installs lack os.memfd_create and these constants.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 1, 2, 1033, 2
_libc = ctypes.CDLL(None, use_errno=True)
_mmap = _libc.mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]


class Pool:
    """One sparse memfd. Only the pages that have been leased take memory."""

    is_retired = True  # Until it is complete.

    def __init__(self, size: int) -> None:
        size -= size % mmap.PAGESIZE
        descriptor = _libc.memfd_create(b"tensorslice", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, os.close, descriptor).atexit = False
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, size)
        self._address = np.frombuffer(self._memory, np.uint8).ctypes.data
        self._allocated = 0  # The pages before this exist.
        self._free = [(0, size)]  # Each range's start and end, in order.
        # Each range's start and end, by the id of the weak reference that watches its array.
        self._leases: dict[int, tuple[int, int, object]] = {}
        # The collector appends those references, with no lock. A callback in Python would swallow
        # a KeyboardInterrupt.
        self._returned: deque[object] = deque()
        # A second remapping would undo the caller's writes. An iterator remaps, and notes that it
        # has, in one step that no exception can part.
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE
        remapping = self._address, size, protection, flags, descriptor, 0
        self._remap_privately = itertools.starmap(_mmap, [remapping])
        self.is_retired = False

    def lease(self, size: int) -> "Target | None":
        """New bytes, if there is room. They share no page with any others."""
        length = size + -size % mmap.PAGESIZE
        with LOCK:
            self._take_back()
            at = next((i for i, (a, b) in enumerate(self._free) if b - a >= length), None)
            if at is None or self.is_retired:
                return None
            start, free_end = self._free[at]
            end = start + length
            if end > self._allocated:
                # Pages count against the container of whoever allocates them.
                os.posix_fallocate(self.descriptor, self._allocated, end - self._allocated)
                self._allocated = end
            self._free[at : at + 1] = [(end, free_end)] if end < free_end else []
            # NumPy makes this array the base of every view of it.
            block = np.frombuffer(self._memory, np.uint8, size, start)
            watch = weakref.ref(block, self._returned.append)
            self._leases[id(watch)] = start, end, watch
        return Target(self, start, block, is_callers=False)

    def locate(self, block: Array) -> "Target | None":
        """The caller's own contiguous bytes, if they lie in this pool."""
        offset = block.ctypes.data - self._address
        if self.is_retired or not 0 <= offset < len(self._memory):
            return None
        return Target(self, offset, block, is_callers=True)

    def retire(self) -> None:
        """Leases no more, and makes the results that are left private to this process, as
        ordinary arrays are: a write on one side of a fork does not show on the other.

        If it is interrupted, calling it again finishes the work.
        """
        with LOCK:
            if not self.is_retired:
                self.is_retired = True
                self._take_back()
                for start, end in self._free:
                    self._memory.madvise(mmap.MADV_REMOVE, start, end - start)
            next(self._remap_privately, None)

    def __del__(self) -> None:
        with contextlib.suppress(TypeError, AttributeError):  # The interpreter may be ending.
            self.retire()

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


class Target(NamedTuple):
    """Where one attempt's results are to be written."""

    pool: Pool
    offset: int
    block: Array
    is_callers: bool  # Whether it is the call's `out`.

    def collect(self) -> Array:
        """The bytes, once the server has said that they are there."""
        if self.is_callers and self.pool.is_retired:  # Some of its pages may have become private.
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
