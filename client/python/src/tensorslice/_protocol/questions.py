"""The conversations that have one reply."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from .._errors import (
    Error,
    InvalidArgumentError,
    UnavailableError,
    inconsistent_reply,
    make_error,
)
from .._operations import Operation
from .._values import Array, Chunk, Manifest, ServerInfo, Stored, TensorInfo
from . import pb, wire
from .batch import Batch
from .conversation import BOTH_WAYS, COMPUTE, STORE, UNARY, Conversation
from .pattern import Pattern
from .sources import checked_name, join_of
from .status import code_of

T = TypeVar("T")

OnProblem = Callable[[str, Error], object]


class Question(Conversation[T]):
    """A call with one reply, of the class `reply_kind`, from which `answer` makes the outcome."""

    sequel: Conversation[Any] | None = None

    def __init__(
        self,
        method: str,
        request: Message,
        reply_kind: type[wire.M],
        answer: Callable[[wire.M], T],
        arrays: Sequence[Array] = (),
    ) -> None:
        super().__init__(method, BOTH_WAYS if arrays else UNARY, arrays)
        self._request = request.SerializeToString()
        self._answer: Callable[[bytes], T] = lambda reply: answer(wire.parse(reply_kind, reply))
        self._reply: bytes | None = None

    def begin(self) -> bytes:
        return self._request

    def on_reply(self, reply: bytes | memoryview) -> Sequence[Chunk]:
        self._reply = bytes(reply)
        return ()

    def sequels(self) -> Sequence[Conversation[Any]]:
        return [self.sequel] if self.sequel else ()

    def end(self) -> T:
        if self._reply is None:
            raise inconsistent_reply("it is missing")
        return self._answer(self._reply)


class Validate(Question[Manifest]):
    def __init__(self, operations: Iterable[Operation]) -> None:
        request = pb.ValidateRequest()
        self._batch = Batch(operations, request.batch, send_data=False)
        batch = self._batch
        super().__init__(
            COMPUTE + "Validate",
            request,
            pb.ValidateResponse,
            lambda reply: batch.manifest(reply.manifest),
        )

    def first_operation_on(self, source: int) -> int | None:
        return self._batch.first_operation_on(source)


def info(
    name: str,
    version: str,
    convert: Callable[[pb.TensorInfo], T],
    large_attributes: bool = False,
    group: bool = False,
    join: bytes = b"",
) -> Question[T]:
    """Describes a tensor, or a `group`, which must have `version` unless that is empty."""
    request = pb.GetTensorInfoRequest(name=checked_name(name), version=version, join=join_of(join))
    request.large_attributes, request.group = large_attributes, group
    return Question(
        STORE + "GetTensorInfo",
        request,
        pb.GetTensorInfoResponse,
        lambda reply: convert(reply.tensor),
    )


def upload(
    header: pb.UploadHeader, array: Array, convert: Callable[[pb.TensorInfo], T]
) -> Question[T]:
    wire.encode_spec(array.dtype, array.shape, header.spec)
    request = pb.UploadRequest(header=header)
    return Question(
        STORE + "Upload", request, pb.UploadResponse, lambda reply: convert(reply.tensor), [array]
    )


def upload_members(header: pb.UploadHeader, members: Mapping[str, Array]) -> Question[Stored]:
    if not members:
        raise InvalidArgumentError("there is no tensor to upload")
    # Wider elements come first, so that each member is aligned in the file, as safetensors needs.
    keys = sorted(members, key=lambda key: -members[key].itemsize)
    for key in keys:
        member = header.members.add(key=checked_name(key))
        wire.encode_spec(members[key].dtype, members[key].shape, member.spec)
    return Question(
        STORE + "Upload",
        pb.UploadRequest(header=header),
        pb.UploadResponse,
        lambda reply: Stored(reply.tensor.name, reply.tensor.version),
        [members[key] for key in keys],
    )


def delete(tensor: str | Stored | TensorInfo, has_several_servers: bool) -> Question[None]:
    """Not repeatable: had the first attempt got through, a second could remove a new upload."""
    if isinstance(tensor, TensorInfo) and tensor._join:
        raise InvalidArgumentError("a join cannot be removed", reason="READ_ONLY")
    if not isinstance(tensor, Stored | TensorInfo):
        tensor = Stored(checked_name(tensor))
    request = pb.DeleteTensorRequest(name=tensor.name, if_version=tensor.version)
    deletion = Question(STORE + "DeleteTensor", request, pb.DeleteTensorResponse, lambda _: None)
    deletion.repeatable = False
    if not has_several_servers:
        return deletion
    probe = _ask_server(lambda _: None)  # The one attempt should go to a server that answers.
    probe.sequel = deletion
    return probe


class Listing(Generic[T]):
    """Asks for the pages of a listing in turn, while `has_more`.

    A page is a list, in the order of the names, of each tensor as `convert` gives it and, if the
    listing is `shallow`, each folder's name. `text` is a prefix or, if `is_pattern`, perhaps a
    glob. The server knows only prefixes, so all below a glob's prefix is listed and picked here.
    """

    def __init__(
        self,
        text: str,
        convert: Callable[[pb.TensorInfo], T],
        on_problem: OnProblem | None,
        *,
        is_pattern: bool = False,
        include_skipped: bool = False,
        shallow: bool = False,
        join: bytes = b"",
    ) -> None:
        self.has_more = True
        self._convert, self._on_problem, self._shallow = convert, on_problem or _warn, shallow
        self._last_folder = ""
        checked_name(text)
        pattern = Pattern(text) if is_pattern else None
        self._glob = pattern if pattern and pattern.is_glob else None
        self._request = pb.ListTensorsRequest(
            prefix=pattern.prefix if pattern else text,
            include_skipped=include_skipped,
            shallow=shallow and not self._glob,
            join=join_of(join),
        )

    def next_page(self) -> Question[list[T | str]]:
        return Question(STORE + "ListTensors", self._request, pb.ListTensorsResponse, self._read)

    def _read(self, page: pb.ListTensorsResponse) -> list[T | str]:
        self.has_more = bool(page.next_page_token)
        self._request.page_token = page.next_page_token
        for each in page.problems:
            self._report(each.name, make_error(code_of(each.code), each.reason, each.message))
        entries: dict[str, T | str] = {name: name for name in page.folders}
        for tensor in page.tensors:
            name = self._glob.entry_for(tensor.name) if self._glob else tensor.name
            if name and name != tensor.name and self._shallow:
                if name != self._last_folder:
                    entries[name] = self._last_folder = name
            elif name:
                try:
                    entries[tensor.name] = self._convert(tensor)
                except Error as error:  # A newer release's type must not hide the other tensors.
                    self._report(tensor.name, error)
        return [entries[name] for name in sorted(entries)]

    def _report(self, name: str, error: Error) -> None:
        if not self._glob or self._glob.concerns(name):
            self._on_problem(name, error)


def _warn(name: str, error: Error) -> None:
    warnings.warn(f"{name!r} cannot be served: {error}", RuntimeWarning, stacklevel=1)


def _ask_server(answer: Callable[[pb.GetServerInfoResponse], T]) -> Question[T]:
    request = pb.GetServerInfoRequest()
    return Question(COMPUTE + "GetServerInfo", request, pb.GetServerInfoResponse, answer)


def server_info() -> Question[ServerInfo]:
    def answer(reply: pb.GetServerInfoResponse) -> ServerInfo:
        limits = {field.name: value for field, value in reply.limits.ListFields()}
        return ServerInfo(reply.version, reply.device, reply.threads, limits, tuple(reply.features))

    return _ask_server(answer)


def health(has_several_servers: bool) -> Question[None]:
    def answer(reply: pb.HealthReply) -> None:
        if reply.status != pb.HealthReply.SERVING:
            raise UnavailableError("the server is not serving")

    check = Question("/grpc.health.v1.Health/Check", pb.HealthRequest(), pb.HealthReply, answer)
    check.repeatable = has_several_servers  # A lone server's silence is the answer.
    return check
