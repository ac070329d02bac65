import cases
import numpy as np
from departures import takes_integers_as_doubles
from harness import Framework

NAME = f"NumPy {np.__version__}"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def test_index(compare):
    index = Framework(NAME, lambda case: case.source[case.arguments], (IndexError, ValueError))
    compare("index", cases.numpy_index, index)


def test_range(compare):
    arange = Framework(
        NAME, lambda case: np.arange(*case.arguments, dtype=case.dtype), (ZeroDivisionError,)
    )
    generate = cases.ranges("numpy", [*INTEGERS, "float16", "float32", "float64"])
    compare("range", generate, arange, [takes_integers_as_doubles])


def arm_rules(case):
    """Arm Compute Library has no wheel, so this states its rules with NumPy's slices."""
    starts, ends = case.arguments["starts"], case.arguments["ends"]
    result = case.source.T  # Innermost axis first.
    for axis, end in enumerate(ends):
        result = result[(slice(None),) * axis + (slice(None if end < 0 else end),)]
    for axis, start in enumerate(starts):
        if start < 0 or 0 < case.shape[-1 - axis] <= start:
            raise IndexError(start)
        result = result[(slice(None),) * axis + (slice(start, None),)]
    return result.T


def test_arm_slice(compare):
    compare("Arm slice", cases.arm_slice, Framework("its rules in NumPy", arm_rules, (IndexError,)))
