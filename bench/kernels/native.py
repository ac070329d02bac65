"""The contenders that are written in C++: tensorslice, the floor and Eigen."""

import ctypes
import enum
import math
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint8, c_void_p
from functools import partial
from pathlib import Path

from .cases import Array, Case, ListCase, RangeCase, SliceCase, ViewCase
from .measure import CPUS, Way
from .workload import Workload

SUBJECT = "tensorslice"
FLOOR = "floor"
CORES = len(CPUS)
THREAD_COUNTS = sorted({1, CORES, *(2**i for i in range(CORES.bit_length()))})


class SliceArguments(ctypes.Structure):
    _fields_ = (
        ("type", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int64),
        ("column_major", c_int64),
        ("index", c_char_p),
    )


class EigenCall(ctypes.Structure):
    _fields_ = (
        ("source", c_void_p),
        ("out", c_void_p),
        ("axes", POINTER(c_int64)),
        ("rank", c_int64),
        ("element_bytes", c_int64),
        ("threads", c_int),
        ("method", c_uint8),
    )


class EigenMethod(enum.IntEnum):
    STRIDED_SLICE = 0
    SLICE = 1
    REVERSE = 2
    CHIP = 3
    SHUFFLE = 4


def int64s(*values: int) -> ctypes.Array[c_int64]:
    return (c_int64 * len(values))(*values)


def slice_arguments(case: SliceCase | ListCase | ViewCase) -> SliceArguments:
    if isinstance(case, ViewCase):
        index = case.text()
    else:
        index = case.index if isinstance(case, SliceCase) else f"{case.rows.tolist()},"
    column_major = isinstance(case, SliceCase) and case.column_major
    return SliceArguments(
        case.dtype.encode(), int64s(*case.shape), len(case.shape), column_major, index.encode()
    )


def eigen_forms(case: SliceCase) -> Iterator[tuple[EigenMethod, list[tuple[int, range]]]]:
    """The methods that can express the case, each with its axes' lengths and positions."""
    axes = list(zip(case.shape, case.positions, strict=True))
    whole = [len(kept) == length for length, kept in axes]
    steps = {kept.step for _, kept in axes}
    if case.column_major:
        if len(axes) == 2 and all(whole) and steps == {1}:
            yield EigenMethod.SHUFFLE, axes
        return
    yield EigenMethod.STRIDED_SLICE, axes
    if steps == {1}:
        yield EigenMethod.SLICE, axes
    if all(whole):
        yield EigenMethod.REVERSE, axes
    if steps == {1} and all(whole[:-1]) and len(case.positions[-1]) == 1:
        rows = math.prod(case.shape[:-1])
        yield EigenMethod.CHIP, [(rows, range(rows)), axes[-1]]


class Library:
    def __init__(self, path: Path) -> None:
        self._c = ctypes.CDLL(str(path.resolve()))
        self._c.PlanSlice.restype = self._c.PlanRange.restype = c_void_p
        self._c.MakeFloor.restype = c_void_p
        self._c.RunPlan.restype = self._c.RunEigen.restype = c_bool
        self._c.PlanningSeconds.restype = c_double
        self._c.DescribeBackend.restype = c_char_p

    def backend(self) -> str:
        return str(self._c.DescribeBackend().decode())

    def planning_seconds(self, case: SliceCase) -> float:
        seconds = self._c.PlanningSeconds(ctypes.byref(slice_arguments(case)), c_int64(200_000))
        if seconds < 0:
            raise RuntimeError(f"cannot plan {case}")
        return float(seconds)

    def subject(self, workload: Workload) -> Way:
        """tensorslice has one way: its defaults."""
        source, out = workload.source, workload.out
        run = partial(
            self._c.RunPlan,
            self._plan(workload.case),
            *(c_void_p(source.ctypes.data), c_size_t(source.nbytes)),
            *(c_void_p(out.ctypes.data), c_size_t(out.nbytes)),
        )
        return Way(SUBJECT, "defaults", run)

    def summary(self, source: Array, text: str, out: Array) -> Way:
        """A chain that decodes takes the packing of summaries.py."""
        shape = int64s(*source.shape)
        arguments = SliceArguments(source.dtype.name.encode(), shape, source.ndim, 0, text.encode())
        plan = self._own(self._c.PlanSlice(ctypes.byref(arguments)), "FreePlan")
        buffers = [x for a in (source, out) for x in (c_void_p(a.ctypes.data), c_size_t(a.nbytes))]

        def run() -> Array:
            if not self._c.RunPlan(plan, *buffers):
                raise RuntimeError(f"cannot run {text}")
            return out

        return Way(SUBJECT, "defaults", run)

    def reading(self, source: Array) -> Iterator[Way]:
        """The floor of a summary."""
        buffer = c_void_p(source.ctypes.data), c_int64(source.nbytes)
        for streams in 1, 4:
            run = partial(self._c.RunReadingFloor, *buffer, c_int64(8 * CORES), c_int64(streams))
            yield Way(FLOOR, f"{streams} streams", run, checked=False)

    def floors(self, workload: Workload) -> Iterator[Way]:
        floor = self._own(self._c.MakeFloor(self._plan(workload.case)), "FreeFloor")
        buffers = c_void_p(workload.source.ctypes.data), c_void_p(workload.out.ctypes.data)
        for parts, threads in (1, 1), (8 * CORES, CORES):
            for stores in "cached", "streaming":
                streaming = c_bool(stores == "streaming")
                run = partial(self._c.RunFloor, floor, *buffers, c_int64(parts), streaming)
                yield Way(FLOOR, f"{stores} stores, {threads} threads", run, checked=False)

    def eigen(self, workload: Workload) -> Iterator[Way]:
        """Eigen has neither a gather nor a range."""
        if not isinstance(workload.case, SliceCase):
            return
        buffers = workload.source.ctypes.data, workload.out.ctypes.data
        for method, axes in eigen_forms(workload.case):
            fields = int64s(*(x for n, r in axes for x in (n, r.start, r.stop, r.step, len(r))))
            for threads in THREAD_COUNTS:
                call = EigenCall(
                    *buffers, fields, len(axes), workload.out.itemsize, threads, method
                )
                run = partial(self._c.RunEigen, ctypes.byref(call))
                yield Way("Eigen", f"{method.name.lower()}, {threads} threads", run)

    def _plan(self, case: Case) -> c_void_p:
        if isinstance(case, RangeCase):
            plan = self._c.PlanRange(case.dtype.encode(), *map(c_double, (0, case.count, 1)))
        else:
            plan = self._c.PlanSlice(ctypes.byref(slice_arguments(case)))
        if not plan:
            raise RuntimeError(f"cannot plan {case}")
        return self._own(plan, "FreePlan")

    def _own(self, address: int, free: str) -> c_void_p:
        pointer = c_void_p(address)
        weakref.finalize(pointer, self._c[free], c_void_p(address))
        return pointer
