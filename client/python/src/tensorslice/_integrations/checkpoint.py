"""Finds the checkpoint that a name means, by the parts that the server gives of its file."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from .._client import Client, RemoteTensor
from .._errors import Error, InvalidArgumentError, NotFoundError
from .._options import CallOptions
from .._values import Stored
from .pickled import read_pickle

_PARTS = "/.file/"
_KINDS_OF_PARTS = "header", "index", "pickle", "metadata"
_MAX_NAMED_CANDIDATES = 20


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, RemoteTensor]  # By their keys, which are their names below the checkpoint's.
    pickle: RemoteTensor | None = None  # Only a file of torch.save has a pickle.
    branch: str = ""  # The way from the pickle's root to the checkpoint, such as "/run/model".
    metadata: dict[str, Any] = field(default_factory=dict)  # Of .safetensors, or of `distributed`.
    distributed: RemoteTensor | None = None  # The .metadata of a distributed checkpoint.
    prefix: str = ""  # What the file's own keys start with, if this is a branch without a pickle.
    separator: str = "/"  # What stands between the keys of nested dicts in a tensor's key.

    def value_of(self, key: str) -> Stored:
        """What torch.save wrote for an entry of a distributed checkpoint that is no tensor."""
        assert self.distributed is not None
        return Stored(f"{self.distributed.name.removesuffix('metadata')}value/{key}")

    def storage_name(self, key: str) -> str:
        assert self.pickle is not None
        return f"{self.pickle.name.removesuffix('pickle')}storage/{key}"


def find_checkpoint(client: Client, name: str, options: CallOptions) -> Checkpoint:
    """`name` is that of a file, of a branch within one, or of a folder that holds one checkpoint.

    The tensors of any other folder make a checkpoint too. Raises if a tensor cannot be served, and
    VersionError if the checkpoint is replaced meanwhile.
    """
    with using_checkpoint(client, name, options) as checkpoint:
        return checkpoint


@contextmanager
def using_checkpoint(client: Client, name: str, options: CallOptions) -> Iterator[Checkpoint]:
    """Finds it likewise. A key that goes missing because it was replaced is a VersionError too."""
    search = _Search(client, options)
    try:
        checkpoint = search.find(name.removesuffix("/"))
        search.confirm(checkpoint.tensors.values())
        yield checkpoint
    except (NotFoundError, InvalidArgumentError):
        search.confirm()
        raise


def _raise_fault(_: str, error: Error) -> None:
    if error.reason != "UNSUPPORTED_FORMAT":
        raise error


class _Search:
    def __init__(self, client: Client, options: CallOptions) -> None:
        self._client, self._options = client, options
        self._parts: dict[str, RemoteTensor | None] = {}

    def find(self, name: str) -> Checkpoint:
        index, header = self._part(name, "index"), self._part(name, "header")
        if index is not None or header is not None:
            return self._of_headers(name, index, header)
        if (pickle := self._part(name, "pickle")) is not None:
            return self._of_pickle(name, pickle)
        if (distributed := self._part(name, "metadata")) is not None:
            return self._of_distributed(name, distributed)
        tensors = self._list(name)
        found = self._below(name, tensors) or self._above(name, tensors) or self._branch(name)
        if not (found or tensors):
            self._client.open(name, **self._options)  # The server's own error says most.
            raise NotFoundError(f"{name!r} is one tensor, and no checkpoint", reason="NOT_FOUND")
        return found or Checkpoint(tensors)

    def confirm(self, tensors: Iterable[RemoteTensor] = ()) -> None:
        """Raises VersionError if a file that the search has seen was replaced. If all tensors
        have a file's version, they fit it, and reading them will tell the rest."""
        versions = {tensor.version for tensor in tensors}
        for part in self._parts.values():
            if part is not None and versions != {part.version}:
                self._client.open(part.name, part.version, **self._options)

    def _of_headers(
        self, name: str, index: RemoteTensor | None, header: RemoteTensor | None
    ) -> Checkpoint:
        entries = {} if header is None else self._read_json(header)
        metadata = entries.pop("__metadata__", None) or {}
        shards = {} if index is None else self._read_json(index)["weight_map"]
        offsets: dict[str, Any] = {key: [] for key in shards}
        for key, entry in entries.items():
            offsets.setdefault(key, entry.get("data_offsets"))
        keys = sorted(offsets, key=offsets.__getitem__)
        return Checkpoint(self._pick(name, keys), metadata=metadata)

    def _of_distributed(self, name: str, part: RemoteTensor) -> Checkpoint:
        metadata = read_pickle(part.read(**self._options).tobytes(), part.name).state
        entries = metadata["state_dict_metadata"].items()
        keys = [key for key, entry in entries if not entry.name.endswith(".BytesStorageMetadata")]
        return Checkpoint(
            self._pick(name, keys), metadata=metadata, distributed=part, separator="."
        )

    def _pick(self, name: str, keys: list[str]) -> dict[str, RemoteTensor]:
        """Takes only these keys, since other files may have tensors under the name too. If the
        listing lacks one, the server's own error says why."""
        listing = self._list(name, on_problem=lambda *_: None)
        return {
            key: listing[key]
            if key in listing
            else self._client.open(f"{name}/{key}", **self._options)
            for key in keys
        }

    def _of_pickle(self, name: str, pickle: RemoteTensor) -> Checkpoint:
        if not (tensors := self._list(name)):
            with suppress(NotFoundError):
                tensors[""] = self._client.open(name, **self._options)  # One bare tensor.
        if any(tensor.version != pickle.version for tensor in tensors.values()):
            text = f"the tensors of {name!r} lie in several files"
            raise _conflict(f"{text}; name the checkpoint with its extension")
        return Checkpoint(tensors, pickle)

    def _below(self, name: str, tensors: dict[str, RemoteTensor]) -> Checkpoint | None:
        """The one checkpoint in a folder, if it has any."""
        found: dict[str, None] = {}
        other_files: set[str] = set()  # Their versions, so that each is looked into once.
        for key, tensor in tensors.items():
            if tensor.version in other_files:
                continue
            folders = (f"{name}/{folder}" for folder in _folders_of(key))
            if file := next(filter(self._is_checkpoint, folders), None):
                found[file] = None
            else:
                other_files.add(tensor.version)
        if len(found) > 1:
            names = ", ".join(map(repr, itertools.islice(found, _MAX_NAMED_CANDIDATES)))
            more = ", ..." if len(found) > _MAX_NAMED_CANDIDATES else ""
            raise _conflict(f"{name!r} holds {len(found)} checkpoints; name one of {names}{more}")
        return self.find(*found) if found else None

    def _above(self, name: str, tensors: dict[str, RemoteTensor]) -> Checkpoint | None:
        """The branch of a pickle that the name leads into, if it does."""
        versions = {tensor.version for tensor in tensors.values()}
        for file in _folders_of(name) if len(versions) == 1 else ():
            pickle = self._part(file, "pickle")
            if pickle is not None and pickle.version in versions:
                return Checkpoint(tensors, pickle, name.removeprefix(file))
        return None

    def _branch(self, name: str) -> Checkpoint | None:
        """The keys of one nested dict, if the name leads into a checkpoint that has flat keys."""
        for file in _folders_of(name):
            if self._is_checkpoint(file, ("header", "metadata")):
                whole = self.find(file)
                start = (name[len(file) + 1 :] + "/").replace("/", whole.separator)
                keys = [key for key in whole.tensors if key.startswith(start)]
                if tensors := {key.removeprefix(start): whole.tensors[key] for key in keys}:
                    return replace(whole, tensors=tensors, prefix=start)
        return None

    def _is_checkpoint(self, name: str, kinds: tuple[str, ...] = _KINDS_OF_PARTS) -> bool:
        return any(self._part(name, kind) is not None for kind in kinds)

    def _part(self, file: str, kind: str) -> RemoteTensor | None:
        name = file + _PARTS + kind
        if name not in self._parts:
            try:
                self._parts[name] = self._client.open(name, **self._options)
            except NotFoundError:
                self._parts[name] = None
        return self._parts[name]

    def _read_json(self, part: RemoteTensor) -> Any:
        return json.loads(part.read(**self._options).tobytes())

    def _list(
        self, name: str, on_problem: Callable[[str, Error], None] = _raise_fault
    ) -> dict[str, RemoteTensor]:
        listing = self._client._list(name + "/", on_problem, self._options)
        return {tensor.name.removeprefix(name + "/"): tensor for tensor in listing}


def _folders_of(path: str) -> Iterator[str]:
    """For "a/b/c", "a" and then "a/b"."""
    return itertools.accumulate(path.split("/")[:-1], "{}/{}".format)


def _conflict(text: str) -> Error:
    return InvalidArgumentError(text, reason="NAME_CONFLICT")
