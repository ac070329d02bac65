"""Summaries in-process, beside NumPy, PyTorch, bottleneck, numbagg and TensorStore."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import bottleneck
import numba
import numbagg
import numpy as np
import tensorstore
import torch

from .cases import Array
from .measure import Timing, Way, best_of_each
from .native import FLOOR, SUBJECT, THREAD_COUNTS, Library
from .results import milliseconds, table_row
from .workload import allocate

PEERS = ("NumPy", "PyTorch", "bottleneck", "numbagg", "TensorStore")
SCALE, OFFSET, MISSING = np.float32(0.01), np.float32(270), -32767


@dataclass(frozen=True)
class SummaryCase:
    name: str
    dtype: str
    shape: tuple[int, ...]
    function: str
    axes: tuple[int, ...] = ()
    factors: tuple[int, ...] = ()  # Only for coarsening.
    is_packed: bool = False

    def text(self) -> str:
        if self.factors:
            return f".coarsen({self.factors}, '{self.function}')"
        return ".decode()" * self.is_packed + f".{self.function}({self.axes})"

    def source(self) -> Array:
        size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        values = allocate(size).view(self.dtype).reshape(self.shape)
        chance = np.random.default_rng(0)
        pattern = chance.uniform(0, 250, 1_000_003)
        if self.function.startswith("nan"):
            pattern[chance.random(pattern.size) < 0.01] = MISSING if self.is_packed else np.nan
        values[...] = np.resize(pattern.astype(self.dtype), self.shape)
        return values

    def expected(self, source: Array) -> Array:
        values = decoded(source) if self.is_packed else source
        boxes, axes = self.boxes(values.astype(np.float64))
        return np.asarray(getattr(np, self.function)(boxes, axes))

    def boxes(self, values: Any) -> tuple[Any, tuple[int, ...]]:
        """The values in a shape that makes the summary a reduction, and its axes."""
        if not self.factors:
            return values, self.axes
        pairs = zip(self.shape, self.factors, strict=True)
        shape = [length for n, factor in pairs for length in (n // factor, factor)]
        return values.reshape(shape), tuple(range(1, len(shape), 2))


YEAR, STACK = (365, 360, 720), (256, 512, 512)
CASES = [
    SummaryCase("mean_outer", "float32", YEAR, "mean", (0,)),
    SummaryCase("mean_middle", "float32", YEAR, "mean", (1,)),
    SummaryCase("mean_inner", "float32", YEAR, "mean", (2,)),
    SummaryCase("nanmean_outer", "float32", YEAR, "nanmean", (0,)),
    SummaryCase("nanmean_inner", "float32", YEAR, "nanmean", (1, 2)),
    SummaryCase("nanmax_middle", "float32", YEAR, "nanmax", (1,)),
    SummaryCase("nanstd_outer", "float32", YEAR, "nanstd", (0,)),
    SummaryCase("var_inner", "float32", YEAR, "var", (2,)),
    SummaryCase("packed_nanmean", "int16", YEAR, "nanmean", (0,), is_packed=True),
    SummaryCase("sum_all", "float64", (128, 512, 512), "sum", (0, 1, 2)),
    SummaryCase("projection", "uint16", STACK, "max", (0,)),
    SummaryCase("channel_means", "uint8", (64, 1024, 1024, 3), "mean", (0, 1, 2)),
    SummaryCase("halve", "uint16", STACK, "mean", factors=(1, 2, 2)),
    SummaryCase("block_means", "float32", STACK, "mean", factors=(4, 4, 4)),
]


def decoded(packed: Array) -> Array:
    values = packed.astype(np.float32)
    values[packed == MISSING] = np.nan
    values *= SCALE
    values += OFFSET
    return values


def torch_methods(case: SummaryCase, values: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    """PyTorch computes nothing in uint16, and the same bits as int16 are the same numbers here."""
    tensor = torch.from_numpy(values.view(np.int16) if values.dtype == np.uint16 else values)
    boxes, axes = case.boxes(tensor)
    wide = {} if tensor.is_floating_point() else {"dtype": torch.float32}
    if case.is_packed:

        def unpacked() -> Any:
            floats = tensor.float().masked_fill_(tensor == MISSING, math.nan)
            return floats.nanmean(axes) * float(SCALE) + float(OFFSET)

        yield "nanmean", unpacked
    elif case.function in ("sum", "mean", "nanmean"):
        yield case.function, partial(getattr(torch, case.function), boxes, axes, **wide)
    elif case.function in ("max", "var"):
        function = torch.amax if case.function == "max" else partial(torch.var, correction=0)
        yield case.function, partial(function, boxes, axes)
    if case.factors:
        yield "pool", lambda: torch.nn.functional.avg_pool3d(tensor[None].float(), case.factors)[0]


def peer_ways(case: SummaryCase, source: Array) -> Iterator[Way]:
    """The nan functions of bottleneck and numbagg also stand in for the plain ones."""
    boxes, axes = case.boxes(source)
    unpack = decoded if case.is_packed else np.asarray
    nan_name = "nan" + case.function.removeprefix("nan")
    options = {"ddof": 0} if nan_name in ("nanstd", "nanvar") else {}

    def by(module: Any, name: str, values: Array, axis: Any) -> Callable[[], Any]:
        return lambda: getattr(module, name)(unpack(values), axis=axis, **options)

    yield Way("NumPy", case.function, by(np, case.function, boxes, axes))
    if axes == tuple(range(axes[0], axes[-1] + 1)):
        merged = boxes.reshape(*boxes.shape[: axes[0]], -1, *boxes.shape[axes[-1] + 1 :])
        yield Way("bottleneck", nan_name, by(bottleneck, nan_name, merged, axes[0]))
    factors = case.factors or [n if at in axes else 1 for at, n in enumerate(case.shape)]
    if case.function in ("mean", "max"):
        small = tensorstore.downsample(
            tensorstore.array(source, copy=False), factors, case.function
        )
        yield Way("TensorStore", "downsample", lambda: small.read().result())
    for threads in THREAD_COUNTS:
        run = by(numbagg, nan_name, boxes, axes)
        yield Way("numbagg", f"{threads} threads", run, partial(numba.set_num_threads, threads))
        for method, run in torch_methods(case, source):
            yield Way(
                "PyTorch",
                f"{method}, {threads} threads",
                run,
                partial(torch.set_num_threads, threads),
            )


def is_right(way: Way, expected: Array, tolerance: float) -> bool:
    """An integer may be half off, since it is rounded."""
    way.prepare()
    result = np.asarray(way.run()).reshape(expected.shape)
    return bool(np.allclose(result, expected, tolerance, 0.5 * (result.dtype.kind in "iu")))


def compare(library: Library, case: SummaryCase, rounds: int) -> dict[str, Timing]:
    """A peer may be 0.1% off, as sums in float32 are. One that is further off is left out."""
    source = case.source()
    expected = case.expected(source)
    is_cast = case.function.endswith("max") or case.factors or source.dtype.kind == "f"
    dtype = "float32" if case.is_packed else case.dtype if is_cast else "float64"
    subject = library.summary(source, case.text(), np.empty(expected.shape, dtype))
    if not is_right(subject, expected, 1e-6):
        raise RuntimeError(f"{SUBJECT} is wrong on {case.name}")
    peers = [way for way in peer_ways(case, source) if is_right(way, expected, 1e-3)]
    return best_of_each([subject, *library.reading(source), *peers], rounds)


def run(library: Library, cases: list[SummaryCase], rounds: int) -> dict[str, float]:
    """Prints a table, and returns the headline figures."""
    titles = [SUBJECT, FLOOR, *PEERS, "vs best peer"]
    print("\n" + table_row("summaries, ms", titles))
    print(table_row("-" * 16, ["-" * 11 + ":"] * len(titles)))
    gains, losses = [], []
    for case in cases:
        seconds = {name: each.seconds for name, each in compare(library, case, rounds).items()}
        gains.append(min(seconds[peer] for peer in PEERS if peer in seconds) / seconds[SUBJECT])
        losses.append(seconds[SUBJECT] / seconds[FLOOR])
        cells = [milliseconds(seconds[name]) if name in seconds else "-" for name in titles[:-1]]
        print(table_row(case.name, [*cells, f"{gains[-1]:.2f}"]), flush=True)
    return {
        "summaries_median_vs_best_peer": statistics.median(gains),
        "summaries_worst_vs_best_peer": min(gains),
        "summaries_median_time_over_floor": statistics.median(losses),
    }
