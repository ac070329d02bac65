"""Element types and tensor data on the wire, and the framing of messages that carry data."""

import functools
import struct
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import DTypeLike

from .._errors import Error, InvalidArgumentError, inconsistent_reply
from .._types import dtype_named, name_of, numpy_name
from .._values import Array, TensorSpec
from . import pb

M = TypeVar("M", bound=Message)

DATA_MESSAGE_BYTES = 1 << 20

_DATA_TYPES: dict[str, pb.DataType] = {
    numpy_name(name): number for name, number in pb.values_of("DataType", "DATA_TYPE_").items()
}


_TEXT_CODES = {"bytes": "S", "unicode": "U"}


def data_type_of(dtype: DTypeLike) -> pb.DataType:
    """The wire's number for a type, whatever its byte order."""
    if isinstance(dtype, str) and dtype in _DATA_TYPES:
        return _DATA_TYPES[dtype]
    if type(dtype).__module__ == "torch":
        return data_type_of(str(dtype).removeprefix("torch."))
    return _number_of(np.dtype(dtype))


@functools.cache  # NumPy takes microseconds to work out a name.
def _number_of(dtype: np.dtype[Any]) -> pb.DataType:
    name = name_of(dtype)
    if name not in _DATA_TYPES:
        raise InvalidArgumentError(f"tensorslice has no type {dtype}", reason="UNSUPPORTED_TYPE")
    return _DATA_TYPES[name]


@functools.cache
def dtype_of(data_type: int, text_length: int = 0) -> np.dtype[Any]:
    name = next((name for name, number in _DATA_TYPES.items() if number == data_type), None)
    if name is None:
        text = f"the server's type number {data_type} needs a newer client"
        raise Error(text, reason="UNSUPPORTED_TYPE")
    if name in _TEXT_CODES:
        return np.dtype(f"{_TEXT_CODES[name]}{text_length}")
    return dtype_named(name)


def encode_spec(
    dtype: np.dtype[Any], shape: Iterable[int], message: pb.TensorSpec | pb.Tensor
) -> None:
    message.data_type = data_type_of(dtype)
    message.shape.extend(shape)
    if dtype.kind in "SU":
        message.text_length = dtype.itemsize // (4 if dtype.kind == "U" else 1)


def encode_tensor(array: Array, message: pb.Tensor) -> None:
    encode_spec(array.dtype, array.shape, message)
    message.data = array.tobytes() if array.dtype.isnative else _bytes_of(array).tobytes()


def spec_of(message: pb.TensorSpec | pb.Tensor) -> TensorSpec:
    # A slice is quicker than iterating.
    return _spec_for(message.data_type, message.text_length, *message.shape[:])


@functools.lru_cache(maxsize=1024)  # The results of a batch are mostly alike.
def _spec_for(data_type: int, text_length: int, *shape: int) -> TensorSpec:
    return TensorSpec(dtype_of(data_type, text_length), shape)


def parse(kind: type[M], reply: bytes | memoryview) -> M:
    try:
        return kind.FromString(bytes(reply))
    except DecodeError:
        raise inconsistent_reply("it does not parse") from None


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        shift += 7
        at += 1
    return value | data[at] << shift, at + 1


def _fields(data: memoryview) -> dict[int, Any]:
    """A message's fields by number: an int for a varint, and otherwise a view of the bytes."""
    fields: dict[int, Any] = {}
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        if tag & 7 == 0:
            fields[tag >> 3], at = _read_varint(data, at)
            continue
        size, at = _read_varint(data, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
        fields[tag >> 3] = data[at : at + size]
        at += size
    if at > len(data):
        raise IndexError(at)
    return fields


_NOTHING = memoryview(b"")


def parse_progress(reply: bytes | memoryview) -> tuple[int, int]:
    """What a StreamResponse that has no data says is done, and is to do."""
    progress = parse(pb.StreamResponse, reply).progress
    return progress.done, progress.total


def parse_stream_reply(reply: bytes | memoryview) -> tuple[pb.Manifest | None, int, memoryview]:
    """A StreamResponse's manifest, offset and data. Protobuf would copy the data twice."""
    try:
        fields = _fields(memoryview(reply))
        chunk = _fields(fields.get(2, _NOTHING))
        manifest = parse(pb.Manifest, fields[1]) if 1 in fields else None
        return manifest, int(chunk.get(1, 0)), memoryview(chunk.get(2, _NOTHING))
    except (LookupError, TypeError, ValueError):
        raise inconsistent_reply("it does not parse") from None


_two_bytes = struct.Struct("BB").pack


def field(number: int, value: bytes | memoryview) -> bytes:
    """Encodes a field of bytes, text or a message. `number` must be below 16."""
    size = len(value)
    if size < 0x80:
        return _two_bytes(number << 3 | 2, size) + value
    return tagged_varint(number << 3 | 2, size) + value


def tagged_varint(tag: int, value: int) -> bytes:
    encoded = [tag]
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _bytes_of(array: Array) -> Array:
    """The dense, row-major, little-endian bytes; a view if the array is laid out like that."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def pieces(array: Array) -> Iterator[Array]:
    """`_bytes_of(array)` a message at a time, so that no layout needs a whole copy."""
    if array.nbytes <= DATA_MESSAGE_BYTES:
        if array.size:
            yield _bytes_of(array)
    elif array.size == 1:  # One long text.
        yield from pieces(_bytes_of(array))
    elif rows := DATA_MESSAGE_BYTES // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield _bytes_of(array[start : start + rows])
    else:
        for row in range(len(array)):
            yield from pieces(array[row, ...])
