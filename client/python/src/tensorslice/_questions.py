"""The conversations that have one reply."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from . import _wire
from ._batch import Batch, encode_spec
from ._conversation import COMPUTE, STORE, Question
from ._errors import Error, InvalidArgumentError, UnavailableError, VersionError, make_error
from ._labels import Labels, encode_labels
from ._operations import Operation
from ._pattern import Pattern
from ._status import code_of
from ._values import Manifest, ServerInfo, Stored, TensorInfo
from ._wire import Message, standard, v1


class Described(NamedTuple):
    """What a handle is made of."""

    fields: tuple[Any, tuple[int, ...], str, str]  # Those of a TensorInfo.
    labels: Labels


def _info_of(message: Message) -> Described:
    spec = _wire.spec_of(message.spec)
    return Described((spec.dtype, spec.shape, message.name, message.version), Labels.of(message))


def _check_name(name: str) -> str:
    """Protobuf would take None for "", and bytes for text."""
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {type(name).__name__}")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{name!r} is not UTF-8", reason="INVALID_NAME") from None
    return name


class Validate(Question[Manifest]):
    def __init__(self, operations: Iterable[Operation]) -> None:
        request = v1.ValidateRequest()
        self._batch = Batch(operations, request.batch, send_data=False)
        super().__init__(COMPUTE + "Validate", request, v1.ValidateResponse, self._manifest_of)

    def first_operation_on(self, source: int) -> int | None:
        return self._batch.first_operation_on(source)

    def _manifest_of(self, reply: Message) -> Manifest:
        return self._batch.manifest(reply.manifest.results, reply.manifest.source_versions[:])


def info(name: str, version: str, large_attributes: bool = False) -> Question[Described]:
    def answer(reply: Message) -> Described:
        if version not in ("", reply.tensor.version):
            text = f"{name!r} has version {reply.tensor.version!r}, not {version!r}"
            text += "; open it without a version to read it as it is now"
            raise VersionError(text, reason="VERSION_MISMATCH")
        return _info_of(reply.tensor)

    request = v1.GetTensorInfoRequest(name=_check_name(name), large_attributes=large_attributes)
    return Question(STORE + "GetTensorInfo", request, v1.GetTensorInfoResponse, answer)


def group(name: str) -> Question[Labels]:
    request = v1.GetTensorInfoRequest(name=_check_name(name), group=True)
    return Question(
        STORE + "GetTensorInfo", request, v1.GetTensorInfoResponse, lambda r: Labels.of(r.tensor)
    )


def upload(
    name: str,
    tensor: ArrayLike,
    replace: bool,
    if_version: str,
    upload_id: str,
    dims: Sequence[Any] | None,
    attrs: Mapping[Any, Any] | None,
) -> Question[Described]:
    array = _wire.array_of(tensor)
    header = v1.UploadHeader(name=_check_name(name), replace=replace, if_version=if_version)
    header.id = upload_id or os.urandom(16).hex()
    encode_spec(array.dtype, array.shape, header.spec)
    encode_labels(tensor, array.ndim, dims, attrs, header)
    return Question(
        STORE + "Upload",
        v1.UploadRequest(header=header),
        v1.UploadResponse,
        lambda reply: _info_of(reply.tensor),
        arrays=[array],
    )


def delete(tensor: str | Stored | TensorInfo) -> Question[None]:
    """Not repeatable: had the first attempt got through, a second could remove a new upload."""
    if not isinstance(tensor, Stored | TensorInfo):
        tensor = Stored(_check_name(tensor))
    request = v1.DeleteTensorRequest(name=tensor.name, if_version=tensor.version)
    return Question(
        STORE + "DeleteTensor", request, v1.DeleteTensorResponse, lambda _: None, repeatable=False
    )


class Pages:
    """Asks for a listing's pages in turn, until `more` is false. Each sets `folders`."""

    def __init__(
        self,
        prefix: str,
        on_problem: Callable[[str, Error], object] | None,
        include_skipped: bool = False,
        shallow: bool = False,
    ) -> None:
        self.more = True
        self.folders: list[str] = []
        self._request = v1.ListTensorsRequest(
            prefix=_check_name(prefix), include_skipped=include_skipped, shallow=shallow
        )
        self._on_problem = on_problem or _warn

    def next(self) -> Question[list[Described]]:
        return Question(STORE + "ListTensors", self._request, v1.ListTensorsResponse, self._read)

    def _read(self, page: Message) -> list[Described]:
        self.folders = []
        if page.has_newer_types and not self._request.last_known_type:
            # An older server would have refused the field, so the page is asked for again.
            self._request.last_known_type = _wire.LAST_DATA_TYPE
            return []
        self.folders = list(page.folders)
        self.more = bool(page.next_page_token)
        self._request.page_token = page.next_page_token
        for each in page.problems:
            self._on_problem(each.name, make_error(code_of(each.code), each.reason, each.message))
        tensors = []
        for tensor in page.tensors:
            try:
                tensors.append(_info_of(tensor))
            except Error as error:  # A type from a newer release must not hide the other tensors.
                self._on_problem(tensor.name, error)
        return tensors


class _GlobPages(Pages):
    """The server knows only prefixes, so this lists all below the glob's, and picks."""

    def __init__(
        self,
        pattern: Pattern,
        on_problem: Callable[[str, Error], object] | None,
        include_skipped: bool,
        shallow: bool,
    ) -> None:
        def report(name: str, error: Error) -> None:
            if pattern.concerns(name):
                (on_problem or _warn)(name, error)

        super().__init__(pattern.prefix, report, include_skipped)
        self._pattern, self._shallow, self._last_folder = pattern, shallow, ""

    def _read(self, page: Message) -> list[Described]:
        tensors = []
        for tensor in super()._read(page):
            if not (entry := self._pattern.entry_for(name := tensor.fields[2])):
                continue
            if entry == name or not self._shallow:
                tensors.append(tensor)
            elif entry != self._last_folder:
                self.folders.append(entry)
                self._last_folder = entry
        return tensors


def matching(
    text: str,
    on_problem: Callable[[str, Error], object] | None,
    include_skipped: bool = False,
    shallow: bool = False,
) -> Pages:
    """The pages for a user's prefix or glob. `Pages` itself takes every character as it is."""
    if (pattern := Pattern(_check_name(text))).is_glob:
        return _GlobPages(pattern, on_problem, include_skipped, shallow)
    return Pages(pattern.prefix, on_problem, include_skipped, shallow)


def _warn(name: str, error: Error) -> None:
    warnings.warn(f"{name!r} cannot be served: {error}", RuntimeWarning, stacklevel=1)


def server_info() -> Question[ServerInfo]:
    def answer(reply: Message) -> ServerInfo:
        limits = {field.name: value for field, value in reply.limits.ListFields()}
        return ServerInfo(reply.version, reply.device, reply.threads, limits, tuple(reply.features))

    request = v1.GetServerInfoRequest()
    return Question(COMPUTE + "GetServerInfo", request, v1.GetServerInfoResponse, answer)


def health(repeatable: bool) -> Question[None]:
    """One server's silence is an answer. Of several, another may answer."""

    def answer(reply: Message) -> None:
        if reply.status != standard.HealthReply.SERVING:
            raise UnavailableError("the server is not serving")

    method = "/grpc.health.v1.Health/Check"
    return Question(
        method, standard.HealthRequest(), standard.HealthReply, answer, repeatable=repeatable
    )
