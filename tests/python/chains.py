"""Random chains of steps, each as a view, as text, and as what NumPy makes of it."""

import math
import warnings

import numpy as np
from harness import DTYPES

MAX_ELEMENTS = 20_000


def cast(array, dtype):
    """NumPy's cast, and where that is undefined, saturation."""
    dtype = np.dtype(dtype)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if dtype.kind in "iu" and array.dtype.kind not in "biu":
            limits, wide = np.iinfo(dtype), np.nan_to_num(array.astype(np.float64))
            inside = np.where((wide > limits.min) & (wide < limits.max), wide, 0).astype(dtype)
            low, high = dtype.type(limits.min), dtype.type(limits.max)
            return np.where(wide >= limits.max, high, np.where(wide <= limits.min, low, inside))
        return array.astype(dtype)


def _text(term):
    if isinstance(term, slice):
        return ":".join(
            "" if part is None else str(part) for part in (term.start, term.stop, term.step)
        )
    return (
        "..." if term is Ellipsis else repr(term.tolist() if isinstance(term, np.ndarray) else term)
    )


def _positions(chance, length, shape):
    return np.array([chance.randrange(-length, length) for _ in range(math.prod(shape))]).reshape(
        shape
    )


def _slice(chance, length):
    start, stop = (
        chance.choice([None, None, chance.randint(-length - 1, length + 1)]) for _ in "ab"
    )
    return slice(start, stop, chance.choice([None, None, 1, 2, -1, -3]))


def _index(chance, x):
    common = [chance.randint(1, 4) for _ in range(chance.randint(1, 3))]
    terms, axis, has_mask, wants_arrays = [], 0, False, chance.random() < 0.6
    while axis < x.ndim and chance.random() < 0.9:
        kind, length = (
            chance.choice(["slice", "slice", "int", "new", "...", "array", "array", "mask"]),
            x.shape[axis],
        )
        if kind == "new":
            terms.append(chance.choice([None, None, None, True]))
            continue
        if kind == "..." and not any(term is Ellipsis for term in terms):
            terms.append(...)
            axis += chance.randint(0, x.ndim - axis)
            terms += [
                _slice(chance, rest)
                if chance.random() < 0.5 or not rest
                else _positions(chance, rest, [1])
                for rest in x.shape[axis:]
            ]
            break
        if kind == "int" and length:
            terms.append(chance.randrange(-length, length))
        elif kind == "array" and length and wants_arrays and not has_mask:
            shape = [chance.choice([1, n, n]) for n in common[chance.randrange(len(common)) :]]
            terms.append(_positions(chance, length, shape))
        elif kind == "mask" and x.size and not any(isinstance(term, np.ndarray) for term in terms):
            shape, share = x.shape[axis : axis + chance.randint(1, 3)], chance.choice([0.005, 0.5])
            terms.append(
                np.reshape([chance.random() < share for _ in range(math.prod(shape))], shape)
            )
            axis, has_mask = axis + len(shape) - 1, True
        else:
            terms.append(_slice(chance, length))
        axis += 1
    index = tuple(terms)
    return (
        lambda v: v.lazy[index],
        f"[{', '.join(map(_text, terms)) or '()'}{',' * bool(terms)}]",
        x[index],
    )


def _outer(chance, x):
    terms = [
        _positions(chance, n, [chance.randint(1, 5)])
        if n and chance.random() < 0.6
        else _slice(chance, n)
        for n in x.shape
    ]
    for axis, term in enumerate(terms):
        x = x[(slice(None),) * axis + (term,)]
    return (
        lambda v: v.lazy.oindex[tuple(terms)],
        f".oindex[{', '.join(map(_text, terms))}{',' * bool(terms)}]",
        x,
    )


def _transpose(chance, x):
    if chance.random() < 0.3:
        return lambda v: v.T, ".T", x.T
    axes = [axis - chance.choice([0, x.ndim]) for axis in chance.sample(range(x.ndim), x.ndim)]
    return lambda v: v.transpose(*axes), f".transpose({tuple(axes)})", x.transpose(axes)


def _reshape(chance, x):
    shape, left = [], x.size
    for _ in range(chance.randint(0, 3)):
        shape.append(chance.choice([n for n in range(1, 40) if left % n == 0]))
        left //= shape[-1]
    shape.insert(chance.randint(0, len(shape)), chance.choice([left, -1]))
    return lambda v: v.reshape(shape), f".reshape({', '.join(map(str, shape))})", x.reshape(shape)


def _pad(chance, x):
    def pairs(pick):
        each = tuple((pick(), pick()) for _ in range(x.ndim))
        return chance.choice([pick(), (pick(), pick()), each, each])

    if not x.ndim:
        return _reshape(chance, x)
    mode = (
        chance.choice(["constant", "constant", "edge", "reflect", "wrap"]) if x.size else "constant"
    )
    widths = pairs(lambda: chance.choice([0, 0, 1, 2, 5, 40 if x.ndim < 3 else 1]))
    options = {"mode": mode}
    if mode == "constant" and x.dtype.kind not in "SU" and chance.random() < 0.7:
        options["constant_values"] = pairs(lambda: chance.randint(0, 9))
    text = ", ".join(f"{key}={value!r}" for key, value in options.items())
    empty = {"constant_values": ""} if mode == "constant" and x.dtype.kind in "SU" else {}
    return (
        lambda v: v.pad(widths, **options),
        f".pad({widths}, {text})",
        np.pad(x, widths, **(options | empty)),
    )


def _cast(chance, x):
    if x.dtype.kind in "SU":
        return _transpose(chance, x)
    dtype = chance.choice([each for each in DTYPES if each.kind == "c" or x.dtype.kind != "c"])
    return lambda v: v.astype(dtype), f".astype('{dtype}')", cast(x, dtype)


def _windows(chance, x):
    if not x.ndim:
        return _reshape(chance, x)
    shape = [chance.randint(min(n, 1), n) for n in x.shape[: chance.randint(1, x.ndim)]]
    starts = [
        [chance.randint(0, n - w) for n, w in zip(x.shape, shape, strict=False)]
        for _ in range(chance.randint(1, 4))
    ]
    boxes = [
        x[tuple(slice(at, at + w) for at, w in zip(corner, shape, strict=True))]
        for corner in starts
    ]
    return lambda v: v.windows(starts, shape), f".windows({starts}, {shape})", np.stack(boxes)


def random_chain(chance, view, array):
    text = ""
    for _ in range(chance.randint(1, 5)):
        step = chance.choice(
            [_index, _index, _outer, _transpose, _reshape, _pad, _pad, _cast, _windows]
        )
        apply, more, result = step(chance, array)
        if np.size(result) <= MAX_ELEMENTS and np.ndim(result) <= 6:
            view, text, array = apply(view), text + more, np.array(result, order="C")
    return (view, text, array) if text else random_chain(chance, view, array)
