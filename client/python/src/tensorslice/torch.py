"""PyTorch's tensors, checkpoints and datasets. A result is the memory that it arrived in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike

from ._client import Client, RemoteTensor
from ._errors import NotFoundError
from ._foreign import to_torch
from ._options import CallOptions
from ._safe_open import tensors_of
from ._view import View

__all__ = ["Views", "Windows", "load", "read"]

# One call's results share their memory, which a local client's pool should be able to hold.
_MAX_CALL_BYTES, _MAX_CALL_TENSORS = 1 << 30, 4096

Cut = Callable[[str, RemoteTensor], Any] | Mapping[str, Any]


def read(
    view: RemoteTensor | View, *, out: Any = None, **options: Unpack[CallOptions]
) -> torch.Tensor:
    """All of a tensor or a view, as a new tensor or in `out`."""
    result = view.read(out=out, **options)
    tensor: torch.Tensor = to_torch(result) if isinstance(result, np.ndarray) else result
    return tensor


def load(
    client: Client, name: str, cut: Cut | None = None, **options: Unpack[CallOptions]
) -> dict[str, torch.Tensor]:
    """A checkpoint's state dict, in a call for each GiB.

    `cut(key, tensor)`, or `cut[key]`, gives a view or an index to take in place of all of a tensor.
    None, or a key that is left out, takes all.
    """
    tensors = tensors_of(client, name)
    if isinstance(cut, Mapping) and (unknown := cut.keys() - tensors.keys()):
        raise NotFoundError(f"the checkpoint has no tensor {min(unknown)!r}")

    def view_of(key: str) -> View:
        part = cut.get(key) if isinstance(cut, Mapping) else cut and cut(key, tensors[key])
        if isinstance(part, View | RemoteTensor):
            return _as_operation(part)
        if callable(cut) and isinstance(part, np.ndarray | np.generic):
            raise TypeError(f"cut has read from {key!r}; return a view, such as tensor.lazy[...]")
        return tensors[key].lazy[... if part is None else part]

    # Wider elements come first, so that every result is aligned where it arrives.
    views = sorted(((key, view_of(key)) for key in tensors), key=lambda item: -item[1].itemsize)
    loaded: dict[str, torch.Tensor] = {}
    for batch in _batches(views):
        loaded.update(zip(batch, map(to_torch, client.run(batch.values(), **options)), strict=True))
    return {key: loaded[key] for key in tensors}


def _as_operation(part: RemoteTensor | View) -> View:
    return part if isinstance(part, View) else part.lazy[...]


def _batches(views: Sequence[tuple[str, View]]) -> Iterator[dict[str, View]]:
    batch: dict[str, View] = {}
    size = 0
    for key, view in views:
        if batch and (size + view.nbytes > _MAX_CALL_BYTES or len(batch) == _MAX_CALL_TENSORS):
            yield batch
            batch, size = {}, 0
        batch[key], size = view, size + view.nbytes
    yield batch


class Views(torch.utils.data.Dataset[Any]):
    """A dataset whose samples are views, or tuples of them. A batch is one call a client.

    `samples` is any sequence, and may make each when it is asked. Other values in a tuple, such as
    a label, pass as they are.
    """

    def __init__(self, samples: Sequence[Any]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, position: int) -> Any:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        samples = [self._samples[position] for position in positions]
        parts = [part for one in samples for part in (one if isinstance(one, tuple) else [one])]
        calls: dict[Client, list[View]] = {}
        for view in (_as_operation(p) for p in parts if isinstance(p, View | RemoteTensor)):
            calls.setdefault(view.tensor._client, []).append(view)
        results = {client: map(to_torch, client.run(views)) for client, views in calls.items()}

        def fill(part: Any) -> Any:
            is_remote = isinstance(part, View | RemoteTensor)
            return next(results[part._as_view().tensor._client]) if is_remote else part

        return [tuple(map(fill, one)) if isinstance(one, tuple) else fill(one) for one in samples]


class Windows(torch.utils.data.Dataset[torch.Tensor]):
    """A dataset of the boxes that `source.windows(starts, shape)` stacks. A batch is one view."""

    def __init__(
        self, source: RemoteTensor | View, starts: ArrayLike, shape: int | Sequence[int]
    ) -> None:
        self._source, self._starts, self._shape = source, np.asarray(starts), shape

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, position: int) -> torch.Tensor:
        return self.__getitems__([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[torch.Tensor]:
        return list(read(self._source.windows(self._starts[list(positions)], self._shape)))
