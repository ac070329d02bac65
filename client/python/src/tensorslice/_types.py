"""The element types that NumPy names otherwise than the wire does, or lacks."""

from typing import Any

import numpy as np

from ._errors import Error
from ._values import Array

# As in PyTorch, an element is a byte with two 4-bit floats. NumPy can only hold it as a record.
float4_e2m1fn_x2 = np.dtype([("float4_e2m1fn_x2", np.uint8)])

_UNITS = {"years": "Y", "months": "M", "weeks": "W", "days": "D", "hours": "h"}
_UNITS |= {"minutes": "m", "seconds": "s"}


def numpy_name(wire_name: str) -> str:
    """Gives "datetime64[D]" for "datetime64_days"."""
    kind, _, unit = wire_name.partition("_")
    is_time = unit and kind in ("datetime64", "timedelta64")
    return f"{kind}[{_UNITS.get(unit, unit)}]" if is_time else wire_name


def _has_float128() -> bool:
    """The wire's float128 is that of x86, and other machines' is another."""
    return bool(np.finfo(np.longdouble).nmant == 63)


def name_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "SU":
        return "bytes" if dtype.kind == "S" else "unicode"
    if dtype.name == "float128" and not _has_float128():
        return "longdouble"
    return "float4_e2m1fn_x2" if dtype == float4_e2m1fn_x2 else dtype.name


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "float128" and not _has_float128():
        raise Error("NumPy on this machine lacks the float128 of x86", reason="UNSUPPORTED_TYPE")
    if name.partition("[")[0] in np.sctypeDict:
        return np.dtype(name)
    if name == "float4_e2m1fn_x2":
        return float4_e2m1fn_x2
    import ml_dtypes  # Only now, since that can take over a second.

    scalar_type: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar_type)


def unpack_float4(pairs: Array) -> Array:
    """An array of `float4_e2m1fn_x2` as ml_dtypes' float4_e2m1fn, with twice its last axis."""
    import ml_dtypes

    codes = np.atleast_1d(pairs["float4_e2m1fn_x2"])
    halves = np.stack([codes & 0xF, codes >> 4], axis=-1).view(ml_dtypes.float4_e2m1fn)
    return np.asarray(halves).reshape(*codes.shape[:-1], 2 * codes.shape[-1])
