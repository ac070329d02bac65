"""Errors. Each is also the built-in exception that NumPy, a dict or a socket would raise."""

from collections.abc import Callable
from typing import ClassVar

from grpc import StatusCode


class Error(Exception):
    """A failed call. Programs branch on the class and on `reason`; the text is for people.

    `reason` is the server's stable name for the cause, such as "DAMAGED_FILE", and is empty if gRPC
    raised the error. `operation` is the position in its batch of the operation at fault, or of the
    first one on the source at fault. `request_id` finds the call in the server's log.
    """

    _usual_code: ClassVar[StatusCode] = StatusCode.INTERNAL

    # PyTorch re-raises a worker's error by calling its class with the text alone.
    def __init__(self, text: str, *, code: StatusCode | None = None, reason: str = "") -> None:
        super().__init__(text)
        self.code = code or self._usual_code
        self.reason = reason
        self.operation: int | None = None
        self.request_id = ""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes.


class InvalidArgumentError(Error, ValueError):
    """A name, type, shape, step, range, option or `out` is not acceptable."""

    _usual_code = StatusCode.INVALID_ARGUMENT


class InvalidIndexError(Error, IndexError):
    """An index is malformed, or does not fit its tensor.

    With the reason "INDEX_OUT_OF_RANGE", `index` is the one at fault and `axis` its axis. `entry`
    is its flat position in its list, array or starts of windows, and None if it stands alone.
    """

    _usual_code = StatusCode.INVALID_ARGUMENT
    index: int | None = None
    axis: int | None = None
    entry: int | None = None


class NotFoundError(Error, KeyError):
    """The server has no tensor of that name."""

    _usual_code = StatusCode.NOT_FOUND


class NoFolderError(NotFoundError, InvalidArgumentError):
    """A name that ends in "/" is no tensor's, and nothing lies below it."""


class AlreadyExistsError(Error, FileExistsError):
    """An upload's name is taken."""

    _usual_code = StatusCode.ALREADY_EXISTS


class VersionError(Error):
    """The tensor is not, or is no longer, the version that the call needs."""

    _usual_code = StatusCode.FAILED_PRECONDITION


class PermissionDeniedError(Error, PermissionError):
    """The token is missing or wrong, or the server does not allow this."""

    _usual_code = StatusCode.PERMISSION_DENIED


class UnavailableError(Error, ConnectionError):
    """No server could be reached, or took the call, for as long as it was tried."""

    _usual_code = StatusCode.UNAVAILABLE


class DeadlineError(Error, TimeoutError):
    """The call's timeout passed, or the server gave up waiting for its data."""

    _usual_code = StatusCode.DEADLINE_EXCEEDED


class ClosedError(Error, ValueError):
    """The client was closed before or during the call."""

    _usual_code = StatusCode.CANCELLED


_BY_REASON: dict[str, type[Error]] = {
    "INDEX_SYNTAX": InvalidIndexError,
    "INVALID_INDEX": InvalidIndexError,
    "INDEX_OUT_OF_RANGE": InvalidIndexError,
    "VERSION_MISMATCH": VersionError,
    "SOURCE_CHANGED": VersionError,
    "OVERLOADED": UnavailableError,
}
_BY_CODE: dict[StatusCode, type[Error]] = {
    StatusCode.INVALID_ARGUMENT: InvalidArgumentError,
    StatusCode.NOT_FOUND: NotFoundError,
    StatusCode.ALREADY_EXISTS: AlreadyExistsError,
    StatusCode.PERMISSION_DENIED: PermissionDeniedError,
    StatusCode.UNAUTHENTICATED: PermissionDeniedError,
    StatusCode.UNAVAILABLE: UnavailableError,
    StatusCode.DEADLINE_EXCEEDED: DeadlineError,
}


# These say that the name or its file is at fault, and not the call, the server or its storage.
_NOT_SERVED = frozenset(
    {"NOT_FOUND", "INVALID_NAME", "NAME_CONFLICT", "LINK_OUTSIDE_STORE", "ACCESS_DENIED"}
    | {"UNSUPPORTED_FORMAT", "UNSUPPORTED_TYPE", "INVALID_SHAPE", "LIMIT_EXCEEDED"}
    | {"DAMAGED_FILE", "SOURCE_CHANGED"}
)


def is_served(look_up: Callable[[str], object], name: object) -> bool:
    """The rule of `in`: whether `look_up(name)` succeeds. Raises if the server could not say."""
    if not isinstance(name, str):
        return False
    try:
        look_up(name)
    except Error as error:
        if error.reason in _NOT_SERVED:
            return False
        raise
    return True


def make_error(code: StatusCode, reason: str, text: str) -> Error:
    kind = _BY_REASON.get(reason) or _BY_CODE.get(code, Error)
    return kind(text, code=code, reason=reason)


def inconsistent_reply(what: str) -> Error:
    return Error(f"the server's reply is inconsistent: {what}", reason="MALFORMED_MESSAGE")
