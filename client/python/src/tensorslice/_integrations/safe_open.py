"""A checkpoint behind the methods of safetensors' own safe_open."""

import importlib
import re
from collections.abc import Callable
from typing import Any, Self

from .. import _foreign
from .._client import Client, RemoteTensor
from .._errors import InvalidArgumentError, NotFoundError
from .._types import name_of
from .._values import Array
from .checkpoint import find_checkpoint
from .fetching import Read, fetch

_LETTERS = {"bool": "BOOL", "int": "I", "uint": "U", "float": "F", "bfloat": "BF", "complex": "C"}
_SMALL_FLOATS = {"float8_e4m3fn": "F8_E4M3", "float8_e8m0fnu": "F8_E8M0", "float4_e2m1fn_x2": "F4"}


class Slice:
    """What `get_slice` returns. Indexing it reads."""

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
        self,
        client: Client,
        name: str,
        framework: str = "pt",
        device: Any = "cpu",
        *,
        backend: str = "mmap",
    ) -> None:
        """`backend` has no effect, since the server reads the file."""
        self._wants_torch = framework in ("pt", "torch", "pytorch")
        if self._wants_torch:
            importlib.import_module("torch")
        elif framework not in ("np", "numpy"):
            raise InvalidArgumentError(f"framework must be 'pt' or 'np', not {framework!r}")
        self._client, self._device = client, device
        checkpoint = find_checkpoint(client, name, {})
        self._tensors = checkpoint.tensors
        if checkpoint.pickle is not None and "" in self._tensors:
            raise NotFoundError(f"{name!r} is one tensor, and no checkpoint", reason="NOT_FOUND")

    def keys(self) -> list[str]:
        return sorted(self._tensors)

    def offset_keys(self) -> list[str]:
        """For a .safetensors file, in the order in which the tensors lie there."""
        return list(self._tensors)

    def metadata(self) -> dict[str, str] | None:
        first = next(iter(self._tensors.values()), None)
        return None if first is None else dict(first.attrs) or None

    def get_tensor(self, key: str) -> Any:
        return self.get_slice(key)[...]

    def get_tensors(self) -> dict[str, Any]:
        """All tensors, in a call for each GiB."""
        reads = {key: Read.of(tensor.lazy[...]) for key, tensor in self._tensors.items()}
        return fetch(self._client, reads, self._convert, {})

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
