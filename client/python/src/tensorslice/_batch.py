"""Turns operations into a Batch message."""

import math
import operator
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _wire
from ._errors import Error, InvalidArgumentError, inconsistent_reply
from ._index import INT64_MAX, Encoded, Fold, Form, as_plain_text, clamped, encode_index
from ._operations import ArmSlice, Dialect, OnnxSlice, Operation, Range, StridedSlice
from ._steps import encode_number
from ._values import Array, Manifest, Stored, TensorInfo, TensorSpec
from ._view import View
from ._wire import Message

# Above this, copies through Protobuf cost more than a streaming call does.
MAX_INLINE_BYTES = 1 << 20

_DIALECT_FIELDS = {StridedSlice: "strided_slice", OnnxSlice: "onnx_slice", ArmSlice: "arm_slice"}


class Batch:
    """Fills a Batch message, and remembers what is needed to make sense of the reply.

    A source that several operations name is sent, and opened, once. Without `send_data`, arrays
    are only described.
    """

    def __init__(
        self,
        operations: Iterable[Operation],
        message: Message,
        send_data: bool,
        form: Form = Form.FOLDED_LIST,
    ) -> None:
        self._form = form
        self.message = message
        self.inline_bytes = 0
        self.streamed: list[Array] = []  # The arrays whose bytes must follow the message.
        self.byte_bound: int | None = 0  # What the results take, if it is known.
        self._send_data = send_data
        # Each entry keeps its source alive, since the key may be that object's id.
        self._known: dict[object, tuple[int, TensorSpec | None, object]] = {}
        self._source_of: list[int | None] = []
        self._folds: dict[int, Fold] = {}

        message.SetInParent()
        for operation in operations:
            try:
                self._add(operation, message.operations.add())
            except Error as error:
                error.operation = len(message.operations) - 1
                raise

    def __len__(self) -> int:
        return len(self._source_of)

    def first_operation_on(self, source: int) -> int | None:
        return self._source_of.index(source) if source in self._source_of else None

    def manifest(self, results: Iterable[Message], source_versions: list[str]) -> Manifest:
        specs = [_wire.spec_of(result) for result in results]
        if len(specs) != len(self) or len(source_versions) != len(self._known):
            raise inconsistent_reply("it does not match the batch")
        for position, fold in self._folds.items():
            specs[position] = replace(specs[position], shape=fold.apply(specs[position].shape))
        versions = ("" if at is None else source_versions[at] for at in self._source_of)
        return Manifest(tuple(specs), tuple(versions))

    def pin(self, manifest: Manifest) -> None:
        """Makes the batch fail on any versions but those of `manifest`."""
        for at, version in dict(zip(self._source_of, manifest.versions, strict=True)).items():
            if version:
                self.message.sources[at].stored.version = version

    def _add(self, operation: Operation, message: Message) -> None:
        if isinstance(operation, Range):
            _encode_range(operation, message.range)
            self._source_of.append(None)
            self.byte_bound = None
            return
        if isinstance(operation, View):
            operation = operation, ...
        if not isinstance(operation, tuple) or len(operation) != 2:
            raise TypeError("an operation is a view, a Range, or a tuple of a source and an index")
        source, index = operation
        encoded = Encoded()
        if isinstance(source, View):
            spec: TensorSpec | None = (view := source if index is ... else source.lazy[index])
            message.MergeFromString(view._operation)
            message.source, encoded = self._find_source(view.tensor)[0], Encoded(shape=view.shape)
        else:
            message.source, spec = self._find_source(source)
            if isinstance(index, str):
                message.index_text = index
            elif spec is not None and (plain := as_plain_text(index, spec.shape)):
                message.index_text, encoded = plain[0], Encoded(shape=plain[1])
            elif isinstance(index, Dialect):
                _encode_dialect(index, getattr(message, _DIALECT_FIELDS[type(index)]))
            else:
                shape = None if spec is None else spec.shape
                encoded = encode_index(index, shape, message.index, self._form)
        if encoded.fold:
            self._folds[len(self)] = encoded.fold
        self._source_of.append(message.source)
        if self.byte_bound is None or spec is None or encoded.shape is None:
            self.byte_bound = None
        else:
            self.byte_bound += math.prod(encoded.shape) * spec.itemsize

    def _find_source(self, source: Any) -> tuple[int, TensorSpec | None]:
        key: object
        if isinstance(source, TensorInfo):  # Handles of one version are one source.
            key = source.name, source.version, source.shape, source.dtype
        else:
            key = source if isinstance(source, str | Stored) else id(source)
        known = self._known.get(key)
        if known is None:
            spec = self._encode_source(source, self.message.sources.add())
            known = self._known[key] = len(self._known), spec, source
        return known[:2]

    def _encode_source(self, source: Any, message: Message) -> TensorSpec | None:
        if isinstance(source, str):
            source = Stored(source)
        if isinstance(source, Stored | TensorInfo):
            message.stored.name = source.name
            message.stored.version = source.version
            return source if isinstance(source, TensorInfo) else None
        if isinstance(source, TensorSpec):
            if self._send_data:
                raise InvalidArgumentError("a type and shape without data is only for validate()")
            return encode_spec(source.dtype, source.shape, message.spec)
        array = _wire.array_of(source)
        if self._send_data and self.inline_bytes + array.nbytes <= MAX_INLINE_BYTES:
            spec = encode_spec(array.dtype, array.shape, message.tensor)
            message.tensor.data = _wire.bytes_of(array).tobytes()
            self.inline_bytes += array.nbytes
            return spec
        self.streamed.append(array)
        return encode_spec(array.dtype, array.shape, message.spec)


def encode_spec(dtype: DTypeLike, shape: Iterable[int], message: Message) -> TensorSpec:
    message.data_type = _wire.data_type_of(dtype)
    message.shape.extend(shape)
    return _wire.spec_of(message)


def _encode_dialect(dialect: Dialect, message: Message) -> None:
    """The dataclasses' fields have the names of the messages'."""
    message.SetInParent()
    for name, value in vars(dialect).items():
        if name.endswith("_mask"):
            mask = operator.index(value)
            setattr(message, name, mask + 2**64 if mask < 0 else mask)  # TensorFlow's are signed.
        else:
            getattr(message, name).extend(map(clamped, value))


def _encode_range(values: Range, message: Message) -> None:
    if values.like not in _wire.FRAMEWORKS:
        choices = ", ".join(_wire.FRAMEWORKS)
        raise InvalidArgumentError(f"like must be one of {choices}, not {values.like!r}")
    numbers = [
        encode_number(values.start, message.start),
        encode_number(values.limit, message.limit),
        encode_number(values.delta, message.delta),
    ]
    dtype = _default_type(numbers, values.like) if values.dtype is None else values.dtype
    message.data_type = _wire.data_type_of(dtype)
    message.like = _wire.FRAMEWORKS[values.like]


def _default_type(numbers: list[int | float], like: str) -> DTypeLike:
    if any(isinstance(number, float) or number > INT64_MAX for number in numbers):
        return np.float64 if like == "numpy" else np.float32
    if like == "tensorflow" and all(-(2**31) <= number < 2**31 for number in numbers):
        return np.int32
    return np.int64
