"""What the blocking and the asyncio handle of a stored tensor share."""

import html
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, cast

from ._operations import Index
from ._options import CallOptions
from ._protocol.labels import Labels
from ._values import Array, TensorInfo
from ._view import View, Viewable

Result = TypeVar("Result")  # An array, or what is awaited for one.
Chunks = TypeVar("Chunks")  # A blocking or an asynchronous generator.


@dataclass(frozen=True, eq=False)
class Handle(Viewable, TensorInfo, Generic[Result, Chunks]):
    """One version of a stored tensor, with its labels."""

    _labels: Labels = field(repr=False)
    _client: Any = field(repr=False)

    def read(
        self, index: Index = ..., *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Result:
        return cast(Result, self._client.read(self, index, out=out, **options))

    def stack(
        self, indexes: Iterable[Index], *, out: Array | None = None, **options: Unpack[CallOptions]
    ) -> Result:
        """`numpy.stack([self[index] for index in indexes])`, in one call."""
        return cast(Result, self._client.stack(((self, i) for i in indexes), out=out, **options))

    def stream(self, index: Index = ..., **options: Unpack[CallOptions]) -> Chunks:
        return cast(Chunks, self._client.stream([(self, index)], **options))

    @property
    def dims(self) -> tuple[str | None, ...] | None:
        """The names of the axes, or None."""
        return self._labels.dims

    # xarray takes whatever has `chunks` for dask's kind of array, and asks with a runtime protocol.
    # From Python 3.12 on, such a check does not see what `__getattr__` gives.
    if TYPE_CHECKING or sys.version_info < (3, 12):

        @property
        def chunks(self) -> tuple[int, ...] | None:
            """The shape of a stored chunk, or None if the tensor is not stored in chunks."""
            return self._labels.chunks

    else:

        def __getattr__(self, name: str) -> Any:
            return self._labels.chunks if name == "chunks" else object.__getattribute__(self, name)

    @property
    def weak_version(self) -> bool:
        """Whether its elements can change while its version stays, as a Zarr array's can."""
        return self._labels.weak_version

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """A copy of the attributes. Large ones take a call, the first time."""
        attrs = dict(json.loads(self._all_labels().attributes or "{}"))
        if self._labels.netcdf_dims:
            attrs.pop("DIMENSION_LABELS", None)  # HDF5's labels of axes are in `dims`.
        return attrs

    @property
    def _join(self) -> bytes:
        return self._labels.join

    def _as_view(self) -> View:
        return View(self.dtype, self.shape, self, b"")

    def _all_labels(self) -> Labels:
        return self._fetch_labels() if self._labels.attributes is None else self._labels

    def _fetch_labels(self) -> Labels:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        """What a notebook shows, without a call."""
        axes = zip(self.dims or [None] * self.ndim, self.shape, strict=True)
        shape = ", ".join(f"{name}: {length}" if name else str(length) for name, length in axes)
        rows = {"type": self.dtype, "shape": f"({shape})", "bytes": f"{self.nbytes:,}"}
        rows |= {"chunks": self.chunks} if self.chunks else {}
        attributes = json.loads(self._labels.attributes or "{}")
        return html_table(self.name, [*rows.items(), *attributes.items()])


def html_table(title: str, rows: Sequence[tuple[object, object]]) -> str:
    def cell(value: object) -> str:
        return f'<td style="text-align: left">{html.escape(str(value))}</td>'

    body = "".join(f"<tr>{cell(key)}{cell(value)}</tr>" for key, value in rows)
    return f"<table><caption><b>{html.escape(title)}</b></caption>{body}</table>"
