"""The API's messages, and the framing of those that carry tensor data.

The message classes are made at import from api.binpb, in a descriptor pool of their own. So they
work with any release of Protobuf, and beside any code generated from the same .proto files.
"""

import functools
from collections.abc import Iterator
from importlib import resources
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import DTypeLike

from ._errors import Error, InvalidArgumentError, inconsistent_reply
from ._foreign import to_read
from ._types import dtype_named, name_of, numpy_name
from ._values import Array, TensorSpec

Message: TypeAlias = Any  # Its fields are known only at run time.

DATA_MESSAGE_BYTES = 1 << 20


def _load_pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    files = resources.files("tensorslice").joinpath("api.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(files).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _load_pool()


class _Package:
    """A Protobuf package, with its message classes as attributes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{self._name}.{name}"))
        setattr(self, name, found)
        return found


v1 = _Package("tensorslice.v1")
standard = _Package("tensorslice.wire")


def _enum(name: str, prefix: str) -> dict[str, int]:
    values = _POOL.FindEnumTypeByName(f"tensorslice.v1.{name}").values
    return {each.name.removeprefix(prefix).lower(): each.number for each in values if each.number}


FRAMEWORKS = _enum("Framework", "FRAMEWORK_")
PAD_MODES = _enum("PadMode", "PAD_MODE_")
_DATA_TYPES = {numpy_name(name): number for name, number in _enum("DataType", "DATA_TYPE_").items()}
LAST_DATA_TYPE = max(_DATA_TYPES.values())


def data_type_of(dtype: DTypeLike) -> int:
    """The wire's number for a type, whatever its byte order."""
    if isinstance(dtype, str) and dtype in _DATA_TYPES:
        return _DATA_TYPES[dtype]
    if type(dtype).__module__ == "torch":
        return data_type_of(str(dtype).removeprefix("torch."))
    return _number_of(np.dtype(dtype))


@functools.cache  # NumPy takes microseconds to work out a name.
def _number_of(dtype: np.dtype[Any]) -> int:
    name = name_of(dtype)
    if name not in _DATA_TYPES:
        raise InvalidArgumentError(f"tensorslice has no type {dtype}", reason="UNSUPPORTED_TYPE")
    return _DATA_TYPES[name]


@functools.cache
def dtype_of(data_type: int) -> np.dtype[Any]:
    name = next((name for name, number in _DATA_TYPES.items() if number == data_type), None)
    if name is None:
        text = f"the server's type number {data_type} needs a newer client"
        raise Error(text, reason="UNSUPPORTED_TYPE")
    return dtype_named(name)


def spec_of(message: Message) -> TensorSpec:
    """Of a TensorSpec or a Tensor message."""
    return _spec_for(message.data_type, *message.shape)


@functools.lru_cache(maxsize=1024)  # The results of a batch are mostly alike.
def _spec_for(data_type: int, *shape: int) -> TensorSpec:
    return TensorSpec(dtype_of(data_type), shape)


def parse(kind: Any, reply: bytes | memoryview) -> Message:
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


def parse_stream_reply(reply: bytes | memoryview) -> tuple[Message | None, int, memoryview]:
    """A StreamResponse's manifest, offset and data. Protobuf would copy the data twice."""
    try:
        fields = _fields(memoryview(reply))
        chunk = _fields(fields.get(2, _NOTHING))
        manifest = parse(v1.Manifest, fields[1]) if 1 in fields else None
        return manifest, int(chunk.get(1, 0)), memoryview(chunk.get(2, _NOTHING))
    except (LookupError, TypeError, ValueError):
        raise inconsistent_reply("it does not parse") from None


def field(number: int, value: bytes | memoryview) -> bytes:
    """A field with a length, whose number is below 16."""
    size = len(value)
    if size < 0x80:
        return b"%c%c%b" % (number << 3 | 2, size, value)  # type: ignore[str-format]
    header = [number << 3 | 2]
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header) + value


def array_of(tensor: Any) -> Array:
    """`numpy.asarray`, except that it does not drop a mask."""
    array = np.asanyarray(to_read(tensor))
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


def bytes_of(array: Array) -> Array:
    """The dense, row-major, little-endian bytes; a view if the array is laid out like that."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def pieces(array: Array) -> Iterator[Array]:
    """`bytes_of(array)` a message at a time, so that no layout needs a whole copy."""
    if array.nbytes <= DATA_MESSAGE_BYTES:
        if array.size:
            yield bytes_of(array)
    elif rows := DATA_MESSAGE_BYTES // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield bytes_of(array[start : start + rows])
    else:
        for row in array:
            yield from pieces(row)
