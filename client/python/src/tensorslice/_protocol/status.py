"""Reads what a failed call's trailers say."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError
from grpc import RpcError, StatusCode

from . import pb
from .wire import parse

_CODES = {code.value[0]: code for code in StatusCode}
_TRANSPORT_CODES = (
    StatusCode.UNAVAILABLE,
    StatusCode.CANCELLED,
    StatusCode.UNKNOWN,
    StatusCode.INTERNAL,
)


def code_of(number: int) -> StatusCode:
    return _CODES.get(number, StatusCode.UNKNOWN)


@dataclass
class Status:
    code: StatusCode
    text: str
    reason: str = ""
    positions: dict[str, int] = field(default_factory=dict)  # ErrorInfo's metadata.
    retry_delay: float = 0  # In seconds.

    @property
    def is_broken_connection(self) -> bool:
        """gRPC reports a break under several codes, but never with a reason of the server's."""
        return not self.reason and self.code in _TRANSPORT_CODES


class LocalFailure(RpcError):
    """How an attempt over the local transport fails. Its one argument is the Status."""


def parse_status(body: bytes) -> Status:
    """Takes a google.rpc.Status."""
    message = parse(pb.RpcStatus, body)
    status = Status(code_of(message.code), message.message or code_of(message.code).name)
    with suppress(DecodeError):
        _read_details(message, status)
    return status


def status_of(failure: Any) -> Status:
    """Takes the grpc.RpcError of a blocking or an asyncio call."""
    if isinstance(failure, LocalFailure):
        known: Status = failure.args[0]
        return known
    status = Status(failure.code(), failure.details() or failure.code().name)
    for key, value in failure.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            with suppress(DecodeError):  # A proxy may have written anything there.
                _read_details(pb.RpcStatus.FromString(value), status)
    return status


def _read_details(message: pb.RpcStatus, status: Status) -> None:
    for detail in message.details:
        if detail.type_url == "type.googleapis.com/google.rpc.ErrorInfo":
            info = pb.RpcErrorInfo.FromString(detail.value)
            if info.domain == "tensorslice":
                status.reason = info.reason
                status.positions = {
                    entry.key: int(entry.value)
                    for entry in info.metadata
                    if entry.value.removeprefix("-").isdecimal()
                }
        elif detail.type_url == "type.googleapis.com/google.rpc.RetryInfo":
            delay = pb.RpcRetryInfo.FromString(detail.value).retry_delay
            status.retry_delay = max(delay.seconds + delay.nanos / 1e9, 0)
