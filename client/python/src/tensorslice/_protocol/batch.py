"""Turns operations into a Batch message."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._errors import Error, InvalidArgumentError, inconsistent_reply
from .._foreign import to_read
from .._operations import ArmSlice, Dialect, OnnxSlice, Operation, Range, StridedSlice
from .._values import Array, Manifest, Shape, Stored, TensorInfo, TensorSpec, ViewSpec
from . import pb, wire
from .index import INT64_MAX, clamped, encode_index, not_text
from .sources import encode_stored
from .steps import encode_number
from .summaries import is_summary

# Above this, copies through Protobuf cost more than a streaming call does.
MAX_INLINE_BYTES = 1 << 20

_DIALECT_FIELDS = {StridedSlice: "strided_slice", OnnxSlice: "onnx_slice", ArmSlice: "arm_slice"}
_FRAMEWORKS = pb.values_of("Framework", "FRAMEWORK_")


class Batch:
    """Fills a Batch message, and remembers what is needed to make sense of the reply.

    A source that several operations name is sent, and opened, once. Without `send_data`, arrays
    are only described.
    """

    def __init__(self, operations: Iterable[Operation], message: pb.Batch, send_data: bool) -> None:
        self.message = message
        self.inline_bytes = 0
        self.streamed: list[Array] = []  # The arrays whose bytes must follow the message.
        self.byte_bound: int | None = 0  # The size of all results, if that is known.
        self.has_summary = False  # Whether a view has one, whose progress only a stream tells.
        self._send_data = send_data
        # Each entry keeps its source alive, since the key may be that object's id.
        self._known: dict[object, tuple[int, TensorSpec | None, object]] = {}
        self._source_of: list[int | None] = []

        message.SetInParent()
        add = message.operations.add
        for operation in operations:
            try:
                self._add(operation, add())
            except Error as error:
                error.operation = len(message.operations) - 1
                raise

    def __len__(self) -> int:
        return len(self._source_of)

    def first_operation_on(self, source: int) -> int | None:
        return self._source_of.index(source) if source in self._source_of else None

    def manifest(self, reply: pb.Manifest | pb.RunResponse) -> Manifest:
        specs, source_versions = tuple(map(wire.spec_of, reply.results)), reply.source_versions[:]
        if len(specs) != len(self) or len(source_versions) != len(self._known):
            raise inconsistent_reply("it does not match the batch")
        versions = ("" if at is None else source_versions[at] for at in self._source_of)
        return Manifest(specs, tuple(versions))

    def pin(self, manifest: Manifest) -> None:
        """Makes the batch fail on any versions but those of `manifest`."""
        for at, version in dict(zip(self._source_of, manifest.versions, strict=True)).items():
            if version and at is not None:
                self.message.sources[at].stored.version = version

    def _add(self, operation: Operation, message: pb.Operation) -> None:
        if isinstance(operation, Range):
            _encode_range(operation, message.range)
            self._source_of.append(None)
            self.byte_bound = None
            return
        if isinstance(operation, ViewSpec):
            operation = operation, ...
        if not isinstance(operation, tuple) or len(operation) != 2:
            raise TypeError("an operation is a view, a Range, or a tuple of a source and an index")
        source, index = operation
        spec: TensorSpec | None
        shape: Shape | None = None  # The result's.
        if isinstance(source, ViewSpec):
            message.MergeFromString(source._operation)
            self.has_summary = self.has_summary or is_summary(message)
            position, spec, shape = self._find_source(source.tensor)[0], source, source.shape
            if index is not ...:
                encoded, shape = encode_index(not_text(index), shape)
                message.steps.add().index.MergeFromString(encoded)
        else:
            position, spec, _ = self._find_source(source)
            if isinstance(index, str):
                message.index_text = index
            elif type(index) is not tuple and isinstance(index, Dialect):
                _encode_dialect(index, message)
            else:
                encoded, shape = encode_index(index, None if spec is None else spec.shape)
                message.index.MergeFromString(encoded)
        if position:
            message.source = position
        self._source_of.append(position)
        if self.byte_bound is None or spec is None or shape is None:
            self.byte_bound = None
        else:
            self.byte_bound += math.prod(shape) * spec.dtype.itemsize

    def _find_source(self, source: Any) -> tuple[int, TensorSpec | None, object]:
        """The source's position in the message, its type and shape if known, and the source."""
        key: object
        if isinstance(source, TensorInfo):  # Handles of one version are one source.
            key = source.name, source.version, source.shape, source.dtype, source._join
        else:
            key = source if isinstance(source, str | Stored) else id(source)
        known = self._known.get(key)
        if known is None:
            spec = self._encode_source(source, self.message.sources.add())
            known = self._known[key] = len(self._known), spec, source
        return known

    def _encode_source(self, source: Any, message: pb.Source) -> TensorSpec | None:
        if isinstance(source, str | Stored | TensorInfo):
            encode_stored(source, message.stored)
            return source if isinstance(source, TensorInfo) else None
        if isinstance(source, TensorSpec):
            if self._send_data:
                raise InvalidArgumentError("a type and shape without data is only for validate()")
            wire.encode_spec(source.dtype, source.shape, message.spec)
            return source
        array = to_read(source)
        if self._send_data and self.inline_bytes + array.nbytes <= MAX_INLINE_BYTES:
            wire.encode_tensor(array, message.tensor)
            self.inline_bytes += array.nbytes
        else:
            wire.encode_spec(array.dtype, array.shape, message.spec)
            self.streamed.append(array)
        return TensorSpec(array.dtype, array.shape)


def _encode_dialect(dialect: Dialect, operation: pb.Operation) -> None:
    """The dataclasses' fields have the names of the messages' fields."""
    message = getattr(operation, _DIALECT_FIELDS[type(dialect)])
    message.SetInParent()
    for name, value in vars(dialect).items():
        if name.endswith("_mask"):
            mask = operator.index(value)
            setattr(message, name, mask + 2**64 if mask < 0 else mask)  # TensorFlow's are signed.
        else:
            getattr(message, name).extend(map(clamped, value))


def _encode_range(values: Range, message: pb.Range) -> None:
    if values.like not in _FRAMEWORKS:
        choices = ", ".join(_FRAMEWORKS)
        raise InvalidArgumentError(f"like must be one of {choices}, not {values.like!r}")
    numbers = [
        encode_number(values.start, message.start),
        encode_number(values.limit, message.limit),
        encode_number(values.delta, message.delta),
    ]
    dtype = _default_type(numbers, values.like) if values.dtype is None else values.dtype
    message.data_type = wire.data_type_of(dtype)
    message.like = _FRAMEWORKS[values.like]


def _default_type(numbers: list[int | float], like: str) -> DTypeLike:
    if any(isinstance(number, float) or number > INT64_MAX for number in numbers):
        return np.float64 if like == "numpy" else np.float32
    if like == "tensorflow" and all(-(2**31) <= number < 2**31 for number in numbers):
        return np.int32
    return np.int64
