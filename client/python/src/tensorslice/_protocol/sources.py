"""Names of stored tensors, and definitions of joins, as messages."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

from .._errors import InvalidArgumentError
from .._values import Stored, TensorInfo
from . import pb
from .index import clamped

Members = str | Iterable[str | Stored | TensorInfo]


def checked_name(name: str) -> str:
    """Protobuf would take None for "", and bytes for text."""
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {type(name).__name__}")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{name!r} is not UTF-8", reason="INVALID_NAME") from None
    return name


def join_of(encoded: bytes) -> pb.Join | None:
    return pb.Join.FromString(encoded) if encoded else None


def encode_stored(tensor: str | Stored | TensorInfo, message: pb.StoredTensor) -> None:
    if isinstance(tensor, str):
        message.name = tensor
        return
    message.name, message.version = tensor.name, tensor.version
    if isinstance(tensor, TensorInfo) and tensor._join:
        message.join.MergeFromString(tensor._join)


def encode_join(members: Members, axis: SupportsIndex | str, new_axis: bool | str) -> pb.Join:
    join = pb.Join(new_axis=bool(new_axis))
    if isinstance(axis, str):
        join.dimension = checked_name(axis)
    else:
        join.axis = clamped(operator.index(axis))
    if isinstance(new_axis, str) and new_axis:
        if join.dimension:
            raise InvalidArgumentError("with a name in new_axis, axis is the new axis's position")
        join.dimension = checked_name(new_axis)
    if isinstance(members, str):
        join.name = checked_name(members).rstrip("/")
        return join
    if isinstance(members, TensorInfo):
        raise TypeError("the members are a glob or a list, and not one tensor")
    for member in members:
        if not isinstance(member, str | Stored | TensorInfo):
            kind = type(member).__name__
            raise TypeError(f"a member is a name or a whole stored tensor, and no {kind}")
        named = checked_name(member).removesuffix("/") if isinstance(member, str) else member
        encode_stored(named, join.members.add())
    if not join.members:
        raise InvalidArgumentError("a join needs a member")
    join.name = f"join of {len(join.members)}"
    return join
