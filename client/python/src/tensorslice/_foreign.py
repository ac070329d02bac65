"""Other libraries' tensors as NumPy's arrays, and back, over the same memory."""

import functools
import sys
from typing import Any

import numpy as np

from ._errors import InvalidArgumentError
from ._types import dtype_named, name_of
from ._values import Array

# NumPy and PyTorch share no small float, so those cross as integers of their width.
_CARRIERS = {1: "uint8", 2: "int16"}
_SMALL_FLOATS = ("bfloat16", "float8_", "float4_")


def _is_torch(tensor: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(tensor, torch.Tensor)


def _from_torch(tensor: Any) -> Array:
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(_SMALL_FLOATS):
        tensor = tensor.view(getattr(sys.modules["torch"], _CARRIERS[tensor.itemsize]))
        return np.asarray(tensor.numpy().view(dtype_named(name)))
    return np.asarray(tensor.numpy())


def to_read(tensor: Any) -> Array:
    """`numpy.asarray`, which refuses to drop a mask. Copies a tensor only if it is lazy or lies on
    a device."""
    if _is_torch(tensor):
        return _from_torch(tensor.detach().cpu().resolve_conj().resolve_neg())
    if hasattr(tensor, "__dlpack__") and not hasattr(tensor, "__array__"):
        return np.from_dlpack(tensor)
    array = np.asanyarray(tensor)
    if is_masked(array) or (isinstance(tensor, list | tuple) and _holds_masked(tensor, array.ndim)):
        raise InvalidArgumentError(
            "the array has masked elements, and a tensor has no mask: pass array.filled(value), "
            "and numpy.ma.getmaskarray(array) as a tensor of its own if you need it"
        )
    return np.asarray(array)


def is_masked(array: Any) -> bool:
    """Spares a plain array the import of numpy.ma."""
    return type(array) is not np.ndarray and bool(np.ma.is_masked(array))


def _holds_masked(rows: Any, rank: int) -> bool:
    if isinstance(rows, list | tuple):
        return rank > 1 and any(_holds_masked(row, rank - 1) for row in rows)
    return is_masked(rows)


def to_write(out: Any) -> Array:
    if isinstance(out, np.ndarray):
        return out
    if _is_torch(out):
        if out.device.type != "cpu" or out.is_conj() or out.is_neg():
            raise InvalidArgumentError("out must be a plain tensor in the CPU's memory")
        return _from_torch(out.detach())
    # A remote tensor exports a copy, and the result would be lost in that.
    if hasattr(out, "__dlpack__") and not hasattr(out, "_as_view"):
        return np.from_dlpack(out)
    raise TypeError(
        f"out must be a numpy.ndarray or a tensor with DLPack, not {type(out).__name__}"
    )


@functools.cache  # NumPy takes longer to name a type than PyTorch does to wrap an array.
def _name_in_torch(dtype: np.dtype[Any]) -> str:
    name = name_of(dtype)
    if dtype.kind in "SU" or not hasattr(sys.modules["torch"], name):
        raise InvalidArgumentError(f"PyTorch has no type {name}", reason="UNSUPPORTED_TYPE")
    return name


def to_torch(array: Array) -> Any:
    """PyTorch must have been imported."""
    torch, name = sys.modules["torch"], _name_in_torch(array.dtype)
    if name.startswith(_SMALL_FLOATS):
        return torch.from_numpy(array.view(_CARRIERS[array.itemsize])).view(getattr(torch, name))
    return torch.from_numpy(array)


def exporter_of(array: Array) -> Any:
    """NumPy gives no small float to DLPack, but PyTorch does."""
    is_small = name_of(array.dtype).startswith(_SMALL_FLOATS)
    return to_torch(array) if is_small and "torch" in sys.modules else array
