import cases
import ml_dtypes
import numpy as np
import torch
from departures import is_exact
from harness import Framework, refused, same

TYPES = ["int8", "int16", "int32", "int64", "uint8", "float16", "bfloat16", "float32", "float64"]


def arange(case):
    result = torch.arange(*case.arguments, dtype=getattr(torch, case.dtype.name))
    return result.view(torch.uint8).numpy().view(case.dtype)


def rounds_per_vector(case, ours, theirs):
    """Its SIMD kernel rounds each vector's first element and steps on from that, perhaps fused.

    The server is held to the bits of its scalar kernel.
    """
    if case.is_integer or refused(ours) or refused(theirs) or ours.shape != theirs.shape:
        return False
    wide = np.float32 if case.dtype.itemsize == 2 else np.float64
    scalar = wide(case.start) + np.arange(len(ours), dtype=wide) * wide(case.delta)
    bound = max(abs(case.start), abs(case.limit))
    last_place = float(ml_dtypes.finfo(case.dtype).eps) * 2.0 ** np.floor(np.log2(bound))
    error = np.abs(ours.astype(np.float64) - theirs.astype(np.float64)).max()
    return same(ours, scalar.astype(case.dtype)) and error <= 2 * last_place


def overflows_its_count(case, ours, theirs):
    """It adds delta to the distance in int64, in order to round the count up."""
    distance = case.limit - case.start
    overflows = max(abs(distance), abs(distance + case.delta)) > cases.INT64_MAX
    return overflows and is_exact(case, ours)


def checks_direction_in_double(case, ours, theirs):
    points_away = (case.limit - case.start) * case.delta < 0
    return points_away and refused(ours) and float(case.start) == float(case.limit)


def test_range(compare):
    pytorch = Framework(f"PyTorch {torch.__version__}", arange, (RuntimeError,))
    departures = [rounds_per_vector, overflows_its_count, checks_direction_in_double]
    compare("range", cases.ranges("pytorch", TYPES), pytorch, departures)
