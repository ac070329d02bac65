"""A state of nested tensors and plain values, as one upload of members.

A tensor's key is the way to it, with "/" between the steps. Unless the state is a flat dict of
tensors, the file's metadata has its *structure* as JSON. There a plain value stands as it is, and
all else as an object with one entry: "tensor" and a key, "list" or "tuple" and the items, or "dict"
and the pairs.
"""

import json
from collections.abc import Mapping
from typing import Any, Unpack, cast

import numpy as np
import torch

from .._client import Client
from .._errors import Error, InvalidArgumentError
from .._options import CallOptions
from .._values import Stored

STRUCTURE = "tensorslice.structure"


def save(
    client: Client,
    name: str,
    state: Mapping[Any, Any] | torch.nn.Module,
    *,
    replace: bool = False,
    if_version: str = "",
    metadata: Mapping[str, str] | None = None,
    **options: Unpack[CallOptions],
) -> Stored:
    """Stores `state` as one .safetensors file, whose tensors appear all at once as NAME/KEY.

    Dicts, lists and tuples may nest, and hold numbers, texts and None too. A module stands for its
    `state_dict()`. `replace` and `if_version` are those of `upload`.
    """
    tensors: dict[str, Any] = {}
    structure = _encode(state, (), tensors)
    attrs = {"format": "pt", **(metadata or {})}
    if structure != {"dict": [[key, {"tensor": key}] for key in tensors]}:
        attrs[STRUCTURE] = json.dumps(structure, separators=(",", ":"))
    stored = client.upload(
        name, tensors, replace=replace, if_version=if_version, attrs=attrs, **options
    )
    return cast(Stored, stored)


def _encode(value: Any, path: tuple[Any, ...], tensors: dict[str, Any]) -> Any:
    """Adds the tensors within `value` to `tensors`."""
    key = "/".join(map(str, path))
    match value:
        case None | int() | float() | str():
            return value
        case np.generic() if value.dtype.kind in "biuf":
            return value.item()
        case torch.nn.Module():
            return _encode(value.state_dict(), path, tensors)
        case torch.Tensor() if hasattr(value, "to_local"):
            text = f"{key!r} is a DTensor, of which this rank has a part: save its full_tensor()"
            raise InvalidArgumentError(text)
        case torch.Tensor() if value.is_meta or value.layout != torch.strided:
            raise InvalidArgumentError(
                f"{key!r} is a meta or a sparse tensor, which cannot be saved"
            )
        case torch.Tensor() | np.ndarray():
            if key in tensors:
                raise InvalidArgumentError(f"two tensors would have the key {key!r}")
            tensors[key] = value
            return {"tensor": key}
        case Mapping() if all(isinstance(each, str | int) for each in value):
            return {"dict": [[k, _encode(v, (*path, k), tensors)] for k, v in value.items()]}
        case list() | tuple():
            items = [_encode(item, (*path, i), tensors) for i, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
    raise InvalidArgumentError(
        f"cannot save the {type(value).__name__} at {key!r}: a state holds tensors, numbers, "
        "texts and None, in lists, tuples, and dicts whose keys are texts or integers"
    )


def restore(structure: str, tensors: Mapping[str, torch.Tensor], prefix: str) -> Any:
    """The state that `save` was given. Tensors whose keys lack `prefix` are None there."""

    def decode(node: dict[str, Any]) -> Any:
        ((kind, content),) = node.items()
        makers: dict[str, Any] = {"dict": dict, "list": list, "tuple": tuple}
        if kind != "tensor":
            return makers[kind](content)
        return tensors[content.removeprefix(prefix)] if content.startswith(prefix) else None

    try:
        return json.loads(structure, object_hook=decode)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        text = f"the checkpoint's {STRUCTURE} does not fit its tensors: {error!r}"
        raise Error(text, reason="DAMAGED_FILE") from None
