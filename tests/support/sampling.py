"""A plugin, `pytest -p sampling`, that keeps every test function but only a few of its cases."""

from collections import defaultdict
from random import Random

import pytest

CASES = 3


def sample(function, cases):
    """The same ones in every run. Each brings as many new parameter values as any could, and the
    function's name breaks the ties, so functions with the same parameters take different cases."""
    if len(cases) <= CASES:
        return cases
    left, chosen, seen = Random(function).sample(cases, len(cases)), [], set()
    for _ in range(CASES):
        case = max(left, key=lambda each: len(values(each) - seen))
        left.remove(case)
        chosen.append(case)
        seen |= values(case)
    return chosen


def values(case):
    """By identity, since a value need not be hashable."""
    return {(name, id(value)) for name, value in case.callspec.params.items()}


@pytest.hookimpl(trylast=True)  # After the hooks that leave cases out.
def pytest_collection_modifyitems(config, items):
    functions = defaultdict(list)
    for item in items:
        functions[item.nodeid.partition("[")[0]].append(item)
    kept = {case for function, cases in functions.items() for case in sample(function, cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
