"""A store, a folder at a time."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _questions
from ._errors import Error, NotFoundError, is_served
from ._labels import NO_LABELS, Labels, html_table

if TYPE_CHECKING:
    from ._client import Client


class Folder(Mapping[str, Any]):
    """The tensors and the folders just below a name. The keys of folders end in "/".

    Each use asks the server anew, and none looks further down than it must.
    """

    def __init__(self, client: "Client", name: str) -> None:
        self._client = client
        self.name = name if name.endswith("/") or not name else name + "/"

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """Those of a Zarr or HDF5 group, or of a file. A plain folder has none."""
        return dict(json.loads(self._labels().attributes or "{}"))

    def __getitem__(self, key: str) -> Any:
        try:
            return self._client[self.name + key]
        except NotFoundError:
            if (folder := Folder(self._client, self.name + key))._exists():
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
        return isinstance(other, Folder) and self._place() == other._place()

    def __hash__(self) -> int:
        return hash(self._place())

    def __dask_tokenize__(self) -> str:
        """What it holds may change at any time, so dask must reuse no earlier result."""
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

    def _place(self) -> tuple[str, str]:
        return self._client._route.settings.address, self.name

    def _entries(
        self, on_problem: Callable[[str, Error], object] | None = None
    ) -> Iterator[tuple[str, Any]]:
        for entry in self._client._list(_questions.Pages(self.name, on_problem, shallow=True), {}):
            yield entry.name.removeprefix(self.name), entry

    def _exists(self) -> bool:
        """A group exists even if it has no tensors."""
        return bool(self) or self._labels_of_group() is not None

    def _labels(self) -> Labels:
        return self._labels_of_group() or NO_LABELS

    def _labels_of_group(self) -> Labels | None:
        try:
            return self._client._finish(_questions.group(self.name), {})
        except NotFoundError:
            return None
