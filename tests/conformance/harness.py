"""Runs the same cases on the server and on a framework, and accounts for every difference."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import grpc
import numpy as np
import stock
from cases import Range, Step

CASES = 10_000
SEED = os.environ.get("CONFORMANCE_SEED", "0")


@dataclass(frozen=True)
class Refusal:
    message: str


def refused(outcome):
    return isinstance(outcome, Refusal)


def same(a, b):
    """Both are refusals, or they have the same type, shape and bits."""
    if refused(a) or refused(b):
        return refused(a) and refused(b)
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def term_text(term):
    if not isinstance(term, slice):
        return "..." if term is ... else str(term)
    return ":".join(
        "" if part is None else str(part) for part in (term.start, term.stop, term.step)
    )


def request(case):
    """The sources and operations of a batch."""
    if isinstance(case, Range):
        return [], [stock.arange(*case.arguments, case.dtype, case.like)]
    if isinstance(case, Step):
        operation = stock.operation_pb.Operation(steps=[case.step])
    elif case.kind == "index":
        operation = stock.index(case.arguments)
    elif case.kind == "index_text":
        operation = stock.index(f"[{', '.join(map(term_text, case.arguments))}]")
    else:
        operation = stock.operation_pb.Operation(**{case.kind: case.arguments})
    return [stock.inline(case.source)], [operation]


@dataclass(frozen=True)
class Framework:
    name: str
    run: Callable
    refusals: tuple[type[Exception], ...]

    def __call__(self, case):
        try:
            return np.asarray(self.run(case))
        except self.refusals as error:
            return Refusal(str(error))


class Comparison:
    """The `compare` fixture. `summaries` gains a line for each comparison."""

    def __init__(self, client, summaries):
        self._client = client
        self._summaries = summaries

    def serve(self, case):
        try:
            return self._client.run(*request(case))[0]
        except grpc.RpcError as error:
            assert error.code().name in ("INVALID_ARGUMENT", "OUT_OF_RANGE"), case
            return Refusal(error.details())

    def __call__(self, title, generate, framework, departures=()):
        """Each departure takes (case, ours, theirs), and recognises one traced difference."""
        rng = Random(f"{title} {SEED}")
        tally = Counter()
        unexplained = []
        for _ in range(CASES):
            case = generate(rng)
            ours, theirs = self.serve(case), framework(case)
            if same(ours, theirs):
                tally[
                    "refused by both" if refused(ours) else "equal" if ours.size else "empty"
                ] += 1
            elif known := next((d for d in departures if d(case, ours, theirs)), None):
                tally[known.__name__] += 1
            else:
                unexplained.append(f"{case}\n  ours:   {ours!r}\n  theirs: {theirs!r}")
        tally["unexplained"] = len(unexplained)
        counts = ", ".join(f"{count} {name}" for name, count in tally.most_common())
        self._summaries.append(f"{framework.name}, {title}: {counts}")

        if unexplained:
            raise AssertionError("\n".join(sorted(unexplained, key=len)[:10]))
        assert tally["equal"] > CASES / 4, "the cases hardly reach the operator"
