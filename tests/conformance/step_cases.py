"""Random cases of ONNX's Transpose, Gather, Pad, Cast and Reduce operators, from their `rng`."""

import math
from random import Random

import ml_dtypes
import numpy as np
import stock
from cases import Step, position, shape
from onnx import helper

CAST_TYPES = ["bool", "float16", "float32", "float64", ml_dtypes.bfloat16]
CAST_TYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def counting(rng: Random):
    dimensions = shape(rng) or (3,)
    return np.arange(math.prod(dimensions), dtype=np.int32).reshape(dimensions)


def transpose(rng: Random):
    source = counting(rng)
    if rng.random() < 0.1:
        return Step(source, {"transpose": {}}, {}, {})
    order = rng.sample(range(source.ndim), source.ndim)
    if rng.random() < 0.05:
        order[0] = rng.randint(0, source.ndim)
    return Step(source, {"transpose": {"axes": order}}, {}, {"perm": tuple(order)})


def gather(rng: Random):
    source = counting(rng)
    axis = rng.randrange(source.ndim)
    dimensions = [rng.randint(1, 3) for _ in range(rng.randint(0, 3))]
    positions = [position(rng, source.shape[axis]) for _ in range(math.prod(dimensions))]
    indices = np.array(positions, np.int64).reshape(dimensions)
    terms = [{"slice": {}}] * axis + [{"array": stock.inline(indices).tensor}]
    axis -= rng.choice([0, source.ndim])
    return Step(source, {"index": {"terms": terms}}, {"indices": indices}, {"axis": axis})


def pad(rng: Random):
    """ONNX's negative widths crop, which an index does. It reflects and wraps at most once."""
    source = counting(rng)
    while source.ndim > 5 or source.size == 0:
        source = counting(rng)
    mode = rng.choice(["constant", "edge", "reflect", "wrap"])
    widest = [{"reflect": length - 1, "wrap": length}.get(mode, 3) for length in source.shape]
    widths = [[rng.randint(0, min(most, 3)) for _ in range(2)] for most in widest]
    step = {"widths": np.ravel(widths), "mode": f"PAD_MODE_{mode.upper()}"}
    inputs = {"pads": np.transpose(widths).ravel()}
    if mode == "constant":
        value = rng.randint(-9, 9)
        step["values"] = [{"int_value": value}] * 2
        inputs["constant_value"] = np.array(value, np.int32)
    return Step(source, {"pad": step}, inputs, {"mode": mode})


def cast(rng: Random):
    """ONNX leaves open what a float outside an integer's range becomes, and the bits of a NaN."""
    source_type, target = (np.dtype(rng.choice(CAST_TYPES)) for _ in range(2))
    source = stock.random_array(np.random.default_rng(rng.getrandbits(32)), source_type, (64,))
    if source_type.kind not in "biu":
        with np.errstate(all="ignore"):
            ordinary = np.array([rng.gauss(0, 10 ** rng.randint(0, 4)) for _ in range(64)])
            source = np.concatenate([source, ordinary.astype(source_type)])
            values = source.astype(np.float64)
        if target.kind in "iu":
            source = source[(values >= np.iinfo(target).min) & (values < np.iinfo(target).max)]
        else:
            source = source[~np.isnan(values)]
    step = {"cast": {"data_type": stock.data_type_of(target)}}
    return Step(source, step, {}, {"to": helper.np_dtype_to_tensor_dtype(target)})


def reduce(operator: str, rng: Random):
    """The values are small and whole, so that no order of adding rounds.

    ONNX keeps an integer's type, which is NumPy's `dtype`. It leaves an empty mean open, and gives
    an empty minimum or maximum a value, where NumPy refuses.
    """
    statistic = operator.removeprefix("Reduce").upper()
    source = counting(rng)
    while source.size == 0 and statistic != "SUM":
        source = counting(rng)
    values = np.random.default_rng(rng.getrandbits(32)).integers(-99, 100, source.shape)
    source = values.astype(rng.choice(["float32", "float64", "int32", "int64"]))
    axes = rng.sample(range(source.ndim), rng.randint(0, source.ndim))
    axes = [axis - rng.choice([0, source.ndim]) for axis in axes]
    if axes and source.size and rng.random() < 0.03:
        axes[0] = source.ndim
    keepdims, means_none = rng.randint(0, 1), rng.randint(0, 1)
    step = {"statistic": f"STATISTIC_{statistic}", "keepdims": bool(keepdims)}
    if axes or means_none:
        step["axes"] = {"positions": axes}
    if statistic in ("SUM", "MEAN"):
        step["data_type"] = stock.data_type_of(source.dtype)
    attributes = {"keepdims": keepdims, "noop_with_empty_axes": means_none}
    return Step(source, {"reduce": step}, {"axes": np.array(axes, np.int64)}, attributes)
