"""What NumPy gives for a summary when it computes in float64, or in Python's integers."""

import warnings
from fractions import Fraction

import numpy as np

REDUCTIONS = ["sum", "mean", "min", "max", "std", "var"]
REDUCTIONS += ["nan" + name for name in REDUCTIONS] + ["count"]


def is_whole(dtype):
    return dtype.kind in "biu"


def reduced(values, name, axis=None, keepdims=False, **options):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        if name == "count":
            return np.asarray(np.sum(values == values, axis, keepdims=keepdims), np.int64)
        function = getattr(np, name)
        if values.dtype.kind in "mM" or (
            is_whole(values.dtype) and name.endswith(("sum", "min", "max"))
        ):
            return np.asarray(function(values, axis, keepdims=keepdims))
        wide = values.astype("c16" if values.dtype.kind == "c" else "f8")
        if is_whole(values.dtype):
            function = getattr(np, name.removeprefix("nan"))
        result = np.asarray(function(wide, axis, keepdims=keepdims, **options))
        return result if is_whole(values.dtype) else result.astype(values.dtype)


def coarsened(values, factors, method):
    result = np.empty(
        [-(-n // f) for n, f in zip(values.shape, factors, strict=True)], values.dtype
    )
    for at in np.ndindex(result.shape):
        box = values[(*(slice(i * f, i * f + f) for i, f in zip(at, factors, strict=True)), ...)]
        if method == "mode":
            kinds, counts = np.unique(
                box.astype("f8") if box.dtype.kind == "V" else box, return_counts=True
            )
            result[at] = kinds[counts.argmax()]
        elif method.endswith("mean") and is_whole(values.dtype):
            result[at] = round(Fraction(sum(map(int, box.flat)), box.size))
        else:
            result[at] = reduced(box, method)
    return result


def assert_close(actual, expected, scale=1.0):
    """Floats may differ by their last place, or by what float64 loses on values of `scale`."""
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype.newbyteorder("="), expected.shape)
    if expected.dtype.kind in "biumM":
        np.testing.assert_array_equal(actual, expected)
        return
    width = expected.itemsize // (2 if expected.dtype.kind == "c" else 1)
    last_place = {1: 2**-2, 2: 2**-7, 4: 2**-22, 8: 1e-11}[width]
    wide = "c16" if expected.dtype.kind == "c" else "f8"
    np.testing.assert_allclose(
        actual.astype(wide), expected.astype(wide), last_place, 1e-11 * scale
    )
