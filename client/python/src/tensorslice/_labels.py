"""What a stored tensor has beside its elements: names for its axes, and attributes."""

import html
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ._errors import InvalidArgumentError
from ._values import TensorInfo
from ._wire import Message


@dataclass(frozen=True)
class Labels:
    dims: tuple[str | None, ...] | None = None
    chunks: tuple[int, ...] | None = None
    weak_version: bool = False
    attributes: str | None = ""  # JSON, or None if the reply left it out for its size.
    attribute_types: str = ""
    missing_value: bytes = b""
    # Random with a weak version. dask knows what holds a handle by its pickle, which must differ.
    opening: bytes = b""

    @staticmethod
    def of(info: Message) -> "Labels":
        if not (
            info.dimension_names
            or info.chunk_shape
            or info.attributes
            or info.attributes_omitted
            or info.weak_version
        ):
            return NO_LABELS
        return Labels(
            tuple(name or None for name in info.dimension_names) or None,
            tuple(info.chunk_shape) or None,
            info.weak_version,
            None if info.attributes_omitted else info.attributes,
            info.attribute_types,
            info.missing_value,
            os.urandom(16) if info.weak_version else b"",
        )


NO_LABELS = Labels()


@dataclass(frozen=True, eq=False)
class Labelled(TensorInfo):
    """The handle of a stored tensor."""

    _labels: Labels = field(default=NO_LABELS, repr=False, kw_only=True)

    @property
    def dims(self) -> tuple[str | None, ...] | None:
        """The names of the axes, if it has any."""
        return self._labels.dims

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of the chunks that it is stored in, if it is."""
        return self._labels.chunks

    @property
    def weak_version(self) -> bool:
        """Whether its elements can change while its version stays, as a Zarr array's can."""
        return self._labels.weak_version

    @cached_property
    def attrs(self) -> dict[str, Any]:
        """Changing them changes nothing on the server. Large ones take a call, the first time."""
        return dict(json.loads(self._all_labels().attributes or "{}"))

    def _all_labels(self) -> Labels:
        return self._fetch_labels() if self._labels.attributes is None else self._labels

    def _fetch_labels(self) -> Labels:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        """What a notebook shows. It makes no call."""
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


def encode_labels(
    tensor: Any,
    rank: int,
    dims: Sequence[Any] | None,
    attrs: Mapping[Any, Any] | None,
    header: Message,
) -> None:
    """By default they are the tensor's own, such as those of an xarray.DataArray."""
    if dims is None and isinstance(own_dims := getattr(tensor, "dims", None), tuple):
        dims = own_dims
    if attrs is None and isinstance(own_attrs := getattr(tensor, "attrs", None), Mapping):
        attrs = own_attrs
    if dims is not None:
        names = [dims] if isinstance(dims, str) else dims
        if len(names) != rank:
            raise InvalidArgumentError(f"dims has {len(names)} names, and the tensor {rank} axes")
        header.dimension_names.extend("" if name is None else str(name) for name in names)
    if attrs:
        header.attributes = json.dumps(_as_json(attrs), separators=(",", ":"))


def _as_json(value: Any) -> Any:
    """What JSON has no form for, such as a date, becomes its text."""
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str | bytes):
        has_no_form = value.dtype.kind in "cmM" or value.dtype == np.longdouble
        return _as_json((value.astype(str) if has_no_form else value).tolist())
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
