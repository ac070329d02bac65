"""A store, a folder at a time."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Protocol

from ._errors import NotFoundError, is_served
from ._handle import html_table
from ._options import CallOptions
from ._protocol.labels import Labels
from ._protocol.questions import OnProblem
from ._transport.route import Route


class _Client(Protocol):
    """What a folder needs of the client that made it."""

    _route: Route

    def _item(self, name: str, join: bytes) -> Any: ...
    def _labels_of_group(self, name: str, join: bytes) -> Labels | None: ...
    def _list(
        self,
        text: str,
        on_problem: OnProblem | None,
        options: CallOptions,
        join: bytes,
        **kind: bool,
    ) -> Iterator[Any]: ...


class Folder(Mapping[str, Any]):
    """The tensors and the folders just below a name. The keys of folders end in "/".

    Each use asks the server anew, and none looks further down than it must.
    """

    def __init__(self, client: _Client, name: str, join: bytes = b"") -> None:
        self._client = client
        self._join = join  # The Join message that defines the name, if one does.
        self.name = name if name.endswith("/") or not name else name + "/"

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """The attributes of a Zarr or HDF5 group, or of a file. A plain folder has none."""
        labels = self._labels() or Labels()
        return dict(json.loads(labels.attributes or "{}"))

    def __getitem__(self, key: str) -> Any:
        try:
            return self._client._item(self.name + key, self._join)
        except NotFoundError:
            if (folder := self._below(key))._exists():
                return folder
            raise

    def __contains__(self, key: object) -> bool:
        return is_served(self.__getitem__, key)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._entries())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return next(self._entries(on_problem=lambda *_: None), None) is not None

    def items(self) -> Any:
        """From one listing, where a Mapping would make a call for each."""
        return dict(self._entries()).items()

    def values(self) -> Any:
        return dict(self._entries()).values()

    def __eq__(self, other: object) -> bool:
        """The same name at the same address. A Mapping would read and compare the tensors."""
        return isinstance(other, Folder) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __dask_tokenize__(self) -> str:
        """A folder's contents may change at any time, so dask must reuse no earlier result."""
        return os.urandom(16).hex()

    def __repr__(self) -> str:
        return f"Folder({self.name!r})"

    def _repr_html_(self) -> str:
        entries = list(itertools.islice(self._entries(), 51))
        rows = [
            (key, "" if isinstance(entry, Folder) else f"{entry.dtype} {entry.shape}")
            for key, entry in entries[:50]
        ]
        return html_table(self.name, rows + [("...", "")] * (len(entries) - len(rows)))

    def _ipython_key_completions_(self) -> list[str]:
        return list(itertools.islice(self, 1000))

    def _identity(self) -> tuple[str, str, bytes]:
        return self._client._route.settings.address, self.name, self._join

    def _below(self, key: str) -> "Folder":
        return Folder(self._client, self.name + key, self._join)

    def _labels(self) -> Labels | None:
        """None for a plain folder."""
        return self._client._labels_of_group(self.name, self._join)

    def _entries(
        self, on_problem: OnProblem | None = None, shallow: bool = True, **kind: bool
    ) -> Iterator[tuple[str, Any]]:
        for entry in self._client._list(
            self.name, on_problem, {}, self._join, shallow=shallow, **kind
        ):
            yield entry.name.removeprefix(self.name), entry

    def _exists(self) -> bool:
        """A group exists even if it has no tensors."""
        return bool(self) or self._labels() is not None
