"""What a stored tensor has beside its elements: names for its axes, and attributes."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from . import pb


@dataclass(frozen=True)
class Labels:
    dims: tuple[str | None, ...] | None = None
    chunks: tuple[int, ...] | None = None
    weak_version: bool = False
    attributes: str | None = ""  # JSON, or None if the reply left it out for its size.
    attribute_types: str = ""
    missing_value: bytes = b""
    # Random if the version is weak: dask tells objects apart by their pickles, and must not take
    # two handles of such a tensor for the same data.
    nonce: bytes = b""
    fields: tuple[str, ...] = ()  # Only a group that is an array of structures has these.
    netcdf_dims: tuple[str, ...] = ()  # Only where netCDF names the axes otherwise.
    decoded_type: int = 0  # A DataType, unless `decode` does nothing.
    has_restated_fractions: bool = False
    join: bytes = b""  # The Join message that defines the tensor's name, if one does.

    @staticmethod
    def of(info: pb.TensorInfo, join: bytes = b"") -> "Labels":
        return Labels(
            tuple(name or None for name in info.dimension_names) or None,
            tuple(info.chunk_shape) or None,
            info.weak_version,
            None if info.attributes_omitted else info.attributes,
            info.attribute_types,
            info.missing_value,
            os.urandom(16) if info.weak_version else b"",
            tuple(info.fields),
            tuple(info.netcdf_dimension_names),
            info.decoded_type,
            info.has_restated_fractions,
            join,
        )


def encode_labels(
    tensor: Any,
    rank: int,
    dims: Sequence[Any] | None,
    attrs: Mapping[Any, Any] | None,
    header: pb.UploadHeader,
) -> None:
    """By default the labels are the tensor's own, such as those of an xarray.DataArray."""
    if dims is None and isinstance(own_dims := getattr(tensor, "dims", None), tuple):
        dims = own_dims
    if attrs is None and isinstance(own_attrs := getattr(tensor, "attrs", None), Mapping):
        attrs = own_attrs
        own = getattr(tensor, "_labels", None)
        if (
            isinstance(own, Labels)
            and own.missing_value
            and own.decoded_type
            and (own.dims or not rank)
        ):
            attrs = {"_FillValue": np.frombuffer(own.missing_value, tensor.dtype)[0], **attrs}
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
