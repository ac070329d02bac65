"""A case's buffers, which every contender shares."""

import mmap
from dataclasses import dataclass
from functools import cache

import numpy as np

from .cases import Array, Case, ListCase, RangeCase, SliceCase, ViewCase

HUGE_PAGE = 2 << 20


def allocate(size: int) -> Array:
    """Bytes that start at a huge page, and are backed by huge pages where the system allows."""
    pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, np.uint8)
    return memory[-memory.ctypes.data % HUGE_PAGE :][:size]


@cache
def noise() -> Array:
    """A prime number of random bytes that make no NaN, which a peer might not copy exactly."""
    return np.random.default_rng(0).integers(0, 0x7C, 4_000_037, np.uint8)


def make_source(case: SliceCase | ListCase | ViewCase) -> Array:
    memory = allocate(case.source_bytes)
    for start in range(0, memory.size, noise().size):
        part = memory[start : start + noise().size]
        part[:] = noise()[: part.size]
    if isinstance(case, SliceCase) and case.column_major:
        return memory.view(case.dtype).reshape(case.shape, order="F")
    return memory.view(case.dtype).reshape(case.shape)


@dataclass(frozen=True)
class Workload:
    case: Case
    source: Array
    expected: Array
    out: Array

    @staticmethod
    def of(case: Case) -> "Workload":
        expected: Array
        if isinstance(case, RangeCase):
            source, expected = allocate(0), np.arange(case.count, dtype=case.dtype)
        elif isinstance(case, ViewCase):
            expected = np.ascontiguousarray(case.of(source := make_source(case)))
        else:
            source = make_source(case)
            index = case.terms if isinstance(case, SliceCase) else case.rows
            expected = np.ascontiguousarray(source[index])
        out = allocate(expected.nbytes).view(expected.dtype).reshape(expected.shape)
        return Workload(case, source, expected, out)
