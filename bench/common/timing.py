"""Times contenders in turns, so that a noisy machine slows them all alike."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np

Figures = dict[str, float]
Measure = Callable[[], float]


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
            samples[name].append(contenders[name]())
    return {name: median(values) for name, values in samples.items()}
