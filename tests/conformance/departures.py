"""Differences that more than one framework shows. docs/operations.md describes each.

A departure says what the server must have returned, so that it cannot excuse a fault of ours.
"""

import numpy as np
from harness import refused, same


def refuses_rank_0(case, ours, theirs):
    return case.shape == () and refused(theirs) and same(ours, case.source)


def is_exact(case, ours):
    """Whether an integer range is what Python's own gives."""
    return case.is_integer and not refused(ours) and ours.tolist() == list(range(*case.arguments))


def takes_integers_as_doubles(case, ours, theirs):
    largest = max(abs(case.start), abs(case.limit), abs(case.limit - case.start))
    return largest > 2**53 and is_exact(case, ours)


def by_position(case, count):
    start, _, delta = case.typed_arguments
    return start + np.arange(count).astype(case.dtype) * delta


def by_running_sum(case, count):
    start, _, delta = case.typed_arguments
    return np.add.accumulate(np.array([start] + [delta] * count, case.dtype), dtype=case.dtype)[
        :count
    ]


def keeps_a_running_sum(case, ours, theirs):
    if case.is_integer or refused(ours):
        return False
    return same(ours, by_position(case, len(ours))) and same(
        theirs, by_running_sum(case, len(ours))
    )


def count_in_double(case):
    start, limit, delta = map(float, case.typed_arguments)
    return max(0, int(np.ceil((limit - start) / delta)))
