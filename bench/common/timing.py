"""Times contenders in turns, so that a noisy machine slows them all alike."""

import time
from collections.abc import Callable, Iterable
from statistics import median
from typing import Any

import numpy as np

Figures = dict[str, float]
Measure = Callable[[], float]

# Each way returns a job's arrays. The one called "tensorslice" is the subject.
Ways = dict[str, Callable[[], list[Any]]]

SAMPLE_SECONDS = 0.1
PAUSE_SECONDS = 0.02  # Lets the idle threads of the last contender stop spinning.


def timed(work: Callable[[], object], calls: int = 1) -> Measure:
    """The median of that many calls."""

    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return lambda: median(once() for _ in range(calls))


def interleave(rounds: int, **contenders: Measure) -> Figures:
    """Each contender's median. They take turns, and each round another goes first."""
    names = list(contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in np.roll(names, turn):
            time.sleep(PAUSE_SECONDS)
            samples[name].append(contenders[name]())
    return {name: median(values) for name, values in samples.items()}


def overview(ratios: Iterable[float], peer: str) -> Figures:
    """The median of several cases' ratios, and the worst."""
    values = list(ratios)
    return {f"median_vs_{peer}": median(values), f"worst_vs_{peer}": min(values)}


def race(rounds: int, ways: Ways) -> Figures:
    """Checks that all ways agree, and gives each one's seconds."""
    time.sleep(0.1)  # The server trusts what it knows of a file once that has stopped changing.
    results = ([np.asarray(each).tobytes() for each in way()] for way in ways.values())
    if any(result != expected for expected in [next(results)] for result in results):
        raise SystemExit("the contenders disagree")

    def measure(way: Callable[[], Any]) -> Measure:
        return timed(way, calls=max(int(SAMPLE_SECONDS / timed(way)()), 1))

    return interleave(rounds, **{name: measure(way) for name, way in ways.items()})
