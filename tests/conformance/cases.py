"""Random operations, weighted towards the edges. Each depends on its `rng` alone."""

import math
from dataclasses import dataclass
from random import Random

import ml_dtypes
import numpy as np

INT32_MAX, INT64_MAX = 2**31 - 1, 2**63 - 1
EXTREMES = [
    sign * magnitude + nudge
    for magnitude in (2**31, 2**32, 2**53, 2**63)
    for sign in (1, -1)
    for nudge in (-1, 0, 1)
    if -INT64_MAX - 1 <= sign * magnitude + nudge <= INT64_MAX
]
MAX_RANK = 8
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@dataclass(frozen=True)
class Slice:
    """`kind` is a field of the wire's Operation, and `arguments` are that field's."""

    kind: str
    shape: tuple[int, ...]
    arguments: dict | tuple

    @property
    def source(self):
        return np.arange(math.prod(self.shape), dtype=np.int32).reshape(self.shape)


@dataclass(frozen=True)
class Step:
    """One of ONNX's operators on `source`, and the wire's Step that says the same."""

    source: np.ndarray
    step: dict
    inputs: dict
    attributes: dict


@dataclass(frozen=True)
class Range:
    like: str
    dtype: np.dtype
    start: int | float
    limit: int | float
    delta: int | float

    @property
    def arguments(self):
        return self.start, self.limit, self.delta

    @property
    def is_integer(self):
        return self.dtype.kind in "iu"

    @property
    def typed_arguments(self):
        return [np.array(argument, self.dtype) for argument in self.arguments]


def shape(rng: Random):
    rank = rng.randint(0, MAX_RANK)
    longest = [1, 40, 12, 8, 6, 5, 4, 3, 3][rank]
    return tuple(0 if rng.random() < 0.03 else rng.randint(1, longest) for _ in range(rank))


def bound(rng: Random, length):
    return rng.choice(EXTREMES) if rng.random() < 0.1 else rng.randint(-length - 2, length + 2)


def step(rng: Random):
    roll = rng.random()
    if roll < 0.01:
        return 0
    return rng.choice(EXTREMES if roll < 0.1 else [1, 1, 1, -1, -1, 2, -2, 3, -3])


def position(rng: Random, length):
    return rng.randrange(-length, length) if length and rng.random() < 0.95 else bound(rng, length)


def span(rng: Random, length):
    """A start, a stop and a step. Most select something, or high ranks would always be empty."""
    stride = step(rng)
    for _ in range(6):
        start, stop = bound(rng, length), bound(rng, length)
        if range(length)[start : stop : stride or 1]:
            break
    return start, stop, stride


def transposed(spans):
    return [[entry[i] for entry in spans] for i in range(3)]


def numpy_index(rng: Random):
    dimensions = shape(rng)
    terms = []
    for length in dimensions + (2,) * (rng.random() < 0.02):
        roll = rng.random()
        if roll < 0.2:
            terms.append(position(rng, length))
        elif roll < 0.35 and not any(isinstance(term, list) for term in terms):
            terms.append([position(rng, length) for _ in range(rng.randint(0, 4))])
        else:
            terms.append(slice(*(rng.choice([part, part, None]) for part in span(rng, length))))
    first = rng.randint(0, len(terms))
    if (roll := rng.random()) < 0.4:
        terms[first : rng.randint(first, len(terms))] = [...] * (2 if roll < 0.01 else 1)
    elif roll < 0.6:
        del terms[first:]
    while rng.random() < 0.25:
        terms.insert(rng.randint(0, len(terms)), None)
    return Slice(rng.choice(["index", "index_text"]), dimensions, tuple(terms))


def strided_slice(rng: Random):
    """Masks are drawn apart from each other, so they overlap, and reach past the last entry."""
    dimensions = shape(rng)
    entries = rng.randint(0, len(dimensions) + 1)
    odds = dict(zip(MASKS, (0.3, 0.3, 0.01, 0.15, 0.15), strict=True))
    masks = {
        name: sum((rng.random() < chance) << bit for bit in range(entries + 2))
        for name, chance in odds.items()
    }
    if rng.random() < 0.3:
        masks["ellipsis_mask"] |= 1 << rng.randint(0, entries)
    spans = []
    for entry in range(entries):
        length = dimensions[entry] if entry < len(dimensions) else 2
        start, stop, stride = span(rng, length)
        if masks["shrink_axis_mask"] >> entry & 1 and rng.random() < 0.8:
            start, stride = position(rng, length), 1
        spans.append((start, stop, stride))
    begin, end, strides = transposed(spans)
    if rng.random() < 0.005:
        end.append(1)
    return Slice("strided_slice", dimensions, dict(begin=begin, end=end, strides=strides, **masks))


def onnx_slice(rng: Random):
    dimensions = shape(rng)
    rank = len(dimensions)
    count = rng.randint(min(rank, 1), rank)
    named = rng.random() < 0.8
    axes = rng.sample(range(rank), count) if named else range(count)
    starts, ends, steps = transposed([span(rng, dimensions[axis]) for axis in axes])
    arguments = {"starts": starts, "ends": ends}
    if named:
        arguments["axes"] = [axis - rank * rng.randint(0, 1) for axis in axes]
        if axes and rng.random() < 0.04:  # Perhaps repeated, perhaps not an axis.
            arguments["axes"][-1] = rng.randint(-rank - 1, rank)
    if rng.random() < 0.85:
        arguments["steps"] = steps
    if rng.random() < 0.005:
        ends.append(1)
    return Slice("onnx_slice", dimensions, arguments)


def arm_slice(rng: Random):
    dimensions = shape(rng)
    lengths = dimensions[::-1] + (2,) * (rng.random() < 0.05)
    starts = [rng.randrange(n) if n and rng.random() < 0.95 else bound(rng, n) for n in lengths]
    ends = [bound(rng, length) for length in lengths]
    del starts[rng.randint(0, MAX_RANK) :], ends[rng.randint(0, MAX_RANK) :]
    return Slice("arm_slice", dimensions, {"starts": starts, "ends": ends})


def integer_arguments(rng: Random, dtype):
    """All three fit the type, since most frameworks take them as tensors of it."""
    info = np.iinfo(dtype)

    def clamp(value):
        return max(info.min, min(info.max, value))

    if rng.random() < 0.8:
        start, delta = rng.randint(-100, 100), rng.randint(-9, 9)
    else:
        start = rng.choice([info.min, info.max, rng.randint(info.min, info.max)])
        delta = rng.randint(info.min, info.max) >> rng.randint(0, info.bits)
    start, delta = clamp(start), clamp(delta)
    return start, clamp(start + delta * rng.randint(-3, 40) + rng.randint(-2, 2)), delta


def float_arguments(rng: Random, dtype):
    """Mostly short decimals with the limit a whole number of steps away, where rounding decides."""
    count = rng.randint(-10, 3000 if rng.random() < 0.05 else 200)
    if rng.random() < 0.7:
        scale = rng.choice([1, 10, 100, 1000])
        start, delta = rng.randint(-300, 300), rng.randint(-40, 40)
        arguments = [start / scale, (start + count * delta) / scale, delta / scale]
    else:
        scale = 10 ** (rng.uniform(-20, 20) if ml_dtypes.finfo(dtype).maxexp > 16 else 1)
        start, delta = rng.uniform(-100, 100) * scale, rng.uniform(-1, 1) * scale
        arguments = [start, start + (count + rng.choice([0, rng.random()])) * delta, delta]
    largest = float(ml_dtypes.finfo(dtype).max) / 2
    return tuple(max(-largest, min(largest, argument)) for argument in arguments)


def ranges(like, dtypes):
    def generate(rng: Random):
        dtype = np.dtype(rng.choice(dtypes))
        draw = integer_arguments if dtype.kind in "iu" else float_arguments
        return Range(like, dtype, *draw(rng, dtype))

    return generate
