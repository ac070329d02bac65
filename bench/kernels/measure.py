"""Times contenders in turns, so that a noisy machine slows them all alike."""

import contextlib
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .workload import Workload

CPUS = sorted(os.sched_getaffinity(0))

# Lets the last contender's threads stop spinning.
PAUSE_SECONDS = 0.015
WARM_UP_SECONDS = 0.005
SAMPLE_SECONDS = 0.010

# A way that is this much slower than its contender's best in the heats is not timed further.
HOPELESS = 1.3


@dataclass(frozen=True)
class Way:
    """One way for a contender to do a workload: a method and a thread count."""

    contender: str
    method: str
    run: Callable[[], object]
    prepare: Callable[[], object] = lambda: None
    returns_result: bool = False  # It cannot write to the workload's buffer.
    checked: bool = True


@dataclass(frozen=True)
class Timing:
    seconds: float
    method: str


def check(way: Way, workload: Workload) -> None:
    workload.out.view(np.uint8).fill(0xFF)
    way.prepare()
    returned = way.run()
    result = np.asarray(returned) if way.returns_result else workload.out
    if not result.flags.c_contiguous or not np.array_equal(
        result.reshape(-1).view(np.uint8), workload.expected.reshape(-1).view(np.uint8)
    ):
        raise RuntimeError(f"{way.contender} ({way.method}) is wrong on {workload.case.name}")


def mean_seconds(run: Callable[[], object], at_least: float) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < at_least or not calls:
        run()
        calls += 1
    return elapsed / calls


@contextlib.contextmanager
def threads_spread() -> Iterator[None]:
    """Keeps the calling thread and every pool's workers on different cores.

    A virtual machine's scheduler may otherwise leave both on one core for a whole sample.
    """
    caller = threading.get_native_id()
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, CPUS[:1] if thread == caller else CPUS[1:] or CPUS)
    try:
        yield
    finally:
        os.sched_setaffinity(0, CPUS)  # Pools made later take their size from this.


def sample(way: Way) -> float:
    way.prepare()
    time.sleep(PAUSE_SECONDS)
    with threads_spread():
        cold = mean_seconds(way.run, WARM_UP_SECONDS)
        # Waking threads and filling caches is no noticeable part of a long call.
        return cold if cold > 3 * SAMPLE_SECONDS else mean_seconds(way.run, SAMPLE_SECONDS)


def interleave(ways: Sequence[Way], rounds: int) -> list[float]:
    """The median time of each way."""
    samples = [[sample(way) for way in ways] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def race(ways: Sequence[Way], workload: Workload, rounds: int) -> dict[str, Timing]:
    """Checks every way's output, and gives each contender's time by its best way."""
    for way in ways:
        if way.checked:
            check(way, workload)
    return best_of_each(ways, rounds)


def best_of_each(ways: Sequence[Way], rounds: int) -> dict[str, Timing]:
    heats = list(zip(ways, map(min, interleave(ways, 1), interleave(ways, 1)), strict=True))
    finalists = [
        way
        for way, seconds in heats
        if all(seconds <= HOPELESS * s for other, s in heats if other.contender == way.contender)
    ]
    best: dict[str, Timing] = {}
    for way, seconds in zip(finalists, interleave(finalists, rounds), strict=True):
        if way.contender not in best or seconds < best[way.contender].seconds:
            best[way.contender] = Timing(seconds, way.method)
    return best
