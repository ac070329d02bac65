"""A checkpoint behind the methods of safetensors' own safe_open."""

import importlib
import re
from collections.abc import Callable
from typing import Any, Self

from . import _foreign, _questions
from ._client import Client, RemoteTensor
from ._errors import Error, InvalidArgumentError, NotFoundError
from ._types import name_of
from ._values import Array

_EXTENSION = re.compile(r"\.(safetensors|pt|pth|pth\.tar|ckpt|bin|npz)(\.index\.json)?$", re.I)
_LETTERS = {"bool": "BOOL", "int": "I", "uint": "U", "float": "F", "bfloat": "BF", "complex": "C"}
_SMALL_FLOATS = {"float8_e4m3fn": "F8_E4M3", "float8_e8m0fnu": "F8_E8M0", "float4_e2m1fn_x2": "F4"}


def tensors_of(client: Client, name: str) -> dict[str, RemoteTensor]:
    """By their keys. One that cannot be served raises.

    `name` may keep its file's extension. Other files with its stem must then not show through.
    """

    def refuse(_: str, error: Error) -> None:
        is_hidden = error.reason == "NAME_CONFLICT" and "gives way" in str(error)
        is_ours = name.rpartition("/")[2] + "' has this name" in str(error)
        if is_ours if is_hidden else error.reason != "UNSUPPORTED_FORMAT":
            raise error

    for stem in dict.fromkeys([name.removesuffix("/"), _EXTENSION.sub("", name)]):
        pages = _questions.Pages(stem + "/", refuse, include_skipped=True)
        if not (tensors := list(client._list(pages, {}))):
            continue
        names_one_file = stem != name.removesuffix("/") and not name.endswith(".index.json")
        if names_one_file and len({tensor.version for tensor in tensors}) > 1:
            text = f"the tensors under {stem + '/'!r} lie in several files; name {stem!r} for all"
            raise InvalidArgumentError(f"{text}, or rename {name!r}", reason="NAME_CONFLICT")
        return {tensor.name.removeprefix(stem + "/"): tensor for tensor in tensors}
    client.open(stem)  # The server's own error says most.
    raise NotFoundError(f"{stem!r} is one tensor, and no checkpoint")


class Slice:
    """What `get_slice` returns. Its index reads."""

    def __init__(self, tensor: RemoteTensor, convert: Callable[[Array], Any]) -> None:
        self._tensor, self._convert = tensor, convert

    def __getitem__(self, index: Any) -> Any:
        return self._convert(self._tensor.lazy[index].read())

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        """As safetensors spells it, such as "BF16"."""
        name = name_of(self._tensor.dtype)
        return _SMALL_FLOATS.get(name) or re.sub("^[a-z]+", _letters_of, name).upper()


def _letters_of(word: re.Match[str]) -> str:
    return _LETTERS.get(word[0], word[0])


class safe_open:
    """The tensors of a .safetensors file, a sharded checkpoint or a .pt, as they are now."""

    def __init__(
        self, client: Client, name: str, framework: str = "pt", device: Any = "cpu"
    ) -> None:
        self._wants_torch = framework in ("pt", "torch", "pytorch")
        if self._wants_torch:
            importlib.import_module("torch")
        elif framework not in ("np", "numpy"):
            raise InvalidArgumentError(f"framework must be 'pt' or 'np', not {framework!r}")
        self._device = device
        self._tensors = tensors_of(client, name)

    def keys(self) -> list[str]:
        return list(self._tensors)

    def metadata(self) -> dict[str, str] | None:
        return dict(next(iter(self._tensors.values())).attrs) or None

    def get_tensor(self, key: str) -> Any:
        return self.get_slice(key)[...]

    def get_slice(self, key: str) -> Slice:
        if key not in self._tensors:
            raise NotFoundError(f"the checkpoint has no tensor {key!r}")
        return Slice(self._tensors[key], self._convert)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def _convert(self, array: Array) -> Any:
        return _foreign.to_torch(array).to(self._device) if self._wants_torch else array
