"""The tensors that a checkpoint's pickle describes, and the fewest bytes that make them."""

import bisect
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from .._values import Stored
from .checkpoint import Checkpoint
from .fetching import Read
from .pickled import STORAGE, Call

TENSOR, PARAMETER = "torch.Tensor", "torch.nn.parameter.Parameter"

_STORAGE_TYPES = {
    "BoolStorage": torch.bool,
    "CharStorage": torch.int8,
    "ShortStorage": torch.int16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ByteStorage": torch.uint8,
    "UntypedStorage": torch.uint8,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
}


class Storage(NamedTuple):
    """One of the file's storages, as tensors of one type see it."""

    key: str
    dtype: torch.dtype
    scale: int  # How many of the elements that the server gives make one of that type.


@dataclass(frozen=True)
class SavedTensor:
    """Equal SavedTensors have the same elements, in the same memory."""

    storage: Storage
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_conjugated: bool
    is_negated: bool
    requires_grad: bool = field(compare=False)
    class_name: str = field(default=TENSOR, compare=False)
    state: Any = field(default=None, compare=False)  # Its attributes, as the pickle has them.

    @property
    def stop(self) -> int:
        """Where its elements end in the storage."""
        reach = sum(
            (length - 1) * step for length, step in zip(self.shape, self.strides, strict=True)
        )
        return self.start if 0 in self.shape else self.start + reach + 1

    def within(self, stretch: torch.Tensor | None, first: int) -> torch.Tensor:
        """The tensor as a view of its storage from element `first` on. An empty one needs none."""
        if stretch is None or self.start == self.stop:
            return torch.empty_strided(self.shape, self.strides, dtype=self.storage.dtype)
        elements = stretch.view(self.storage.dtype)
        view = elements.as_strided(self.shape, self.strides, self.start - first)
        view = view.conj() if self.is_conjugated else view
        return torch._neg_view(view) if self.is_negated else view


def parse_tensor(call: Call) -> SavedTensor | None:
    """None unless the call makes a plain tensor, or wraps one."""
    return _parse(call.name, call.arguments) if call.name.startswith("torch.") else None


def _parse(function: str, arguments: tuple[Any, ...]) -> SavedTensor | None:
    match function.rpartition(".")[2], arguments:
        case "_rebuild_tensor" | "_rebuild_tensor_v2", (Call() as storage, *rest):
            return _parse_plain(storage, None, *rest)
        case "_rebuild_tensor_v3", (Call() as storage, start, shape, steps, grad, _, type_, *flags):
            return _parse_plain(storage, dtype_of(type_), start, shape, steps, grad, None, *flags)
        case "_rebuild_from_type" | "_rebuild_from_type_v2", (maker, kind, inner, state):
            plain = _parse(maker.name, inner)
            return plain and replace(plain, class_name=kind.name, state=state)
        case "_rebuild_device_tensor_from_cpu_tensor", (Call() as inner, _, _, grad):
            plain = parse_tensor(inner)
            return plain and replace(plain, requires_grad=grad)
        case "_rebuild_parameter" | "_rebuild_parameter_with_state" | "Parameter", (
            Call() as inner,
            grad,
            *rest,
        ):
            plain, state = parse_tensor(inner), rest[1] if len(rest) > 1 else None
            return plain and replace(plain, requires_grad=grad, class_name=PARAMETER, state=state)
    return None


def _parse_plain(
    storage: Call,
    dtype: torch.dtype | None,
    start: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    _hooks: Any = None,
    flags: Mapping[str, bool] | None = None,
) -> SavedTensor | None:
    """The id is "storage", a class, a key, a device, a length and, in the legacy layout, a part."""
    if storage.name != STORAGE:
        return None
    _, kind, key, _, _, *part = storage.arguments
    if (stored := _STORAGE_TYPES.get(kind.name.rpartition(".")[2])) is None:
        return None
    dtype, flags = dtype or stored, flags or {}
    return SavedTensor(
        Storage(key, dtype, dtype.itemsize // stored.itemsize),
        start + (part[0][1] if part and part[0] else 0),
        _counts_of(shape),
        _counts_of(strides),
        is_conjugated=flags.get("conj", False),
        is_negated=flags.get("neg", False),
        requires_grad=requires_grad,
    )


def _counts_of(counts: Any) -> tuple[int, ...]:
    """A torch.Size is a call with one tuple."""
    return tuple(counts.arguments[0] if isinstance(counts, Call) else counts)


def dtype_of(named: type[Call]) -> torch.dtype | None:
    """The type that a global such as torch.float32 means."""
    module, _, name = named.name.rpartition(".")
    value = vars(torch).get(name) if module == "torch" else None
    return value if isinstance(value, torch.dtype) else None


class Spans:
    """The stretches of storages that some tensors lie in. Tensors that touch share a stretch."""

    def __init__(self, tensors: Iterable[SavedTensor]) -> None:
        self._spans: dict[Storage, list[range]] = {}
        for tensor in sorted(tensors, key=lambda tensor: tensor.start):
            spans = self._spans.setdefault(tensor.storage, [])
            if spans and tensor.start <= spans[-1].stop:
                spans[-1] = range(spans[-1].start, max(spans[-1].stop, tensor.stop))
            else:
                spans.append(range(tensor.start, tensor.stop))

    def reads(self, checkpoint: Checkpoint) -> Iterator[tuple[Hashable, Read]]:
        assert checkpoint.pickle is not None
        for storage, spans in self._spans.items():
            source = Stored(checkpoint.storage_name(storage.key), checkpoint.pickle.version)
            width = storage.dtype.itemsize
            for span in filter(None, spans):
                index = slice(span.start * storage.scale, span.stop * storage.scale)
                yield (storage, span.start), Read((source, index), width, len(span) * width)

    def view(self, tensor: SavedTensor, results: Mapping[Hashable, torch.Tensor]) -> torch.Tensor:
        """One of the tensors, within the results of `reads`."""
        storage, spans = tensor.storage, self._spans[tensor.storage]
        span = spans[bisect.bisect(spans, tensor.start, key=lambda span: span.start) - 1]
        return tensor.within(results.get((storage, span.start)), span.start)
