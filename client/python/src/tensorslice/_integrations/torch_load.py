"""A checkpoint as torch.load gives it, with some tensors cut on the server."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Unpack

import numpy as np
import torch

from .._client import Client, RemoteTensor
from .._errors import InvalidArgumentError, NotFoundError, VersionError
from .._foreign import to_torch
from .._options import CallOptions
from .._values import Array
from .._view import View
from .checkpoint import Checkpoint, using_checkpoint
from .fetching import Read, fetch
from .pickled import read_pickle
from .torch_distributed import restore_distributed
from .torch_fill import Targets, fill
from .torch_save import STRUCTURE, restore
from .torch_tensors import SavedTensor, Spans
from .torch_values import NoSuchBranchError, Rebuilder

Cut = Callable[[str, RemoteTensor], Any] | Mapping[str, Any]
Keys = Callable[[str], object] | Iterable[str]

_MAX_ATTEMPTS = 100


def load(
    client: Client,
    name: str,
    cut: Cut | None = None,
    *,
    keys: Keys | None = None,
    device: torch.device | str | int | None = None,
    into: Any = None,
    **options: Unpack[CallOptions],
) -> Any:
    """What `torch.load` or safetensors' `load_file` gives, in a call for each GiB.

    `cut(key, tensor)`, or `cut[key]`, gives a view or an index to take in place of all of a tensor.
    None, or a key that is left out, takes all. A key is a tensor's name below the checkpoint's.
    `keys`, a list or a test, picks tensors, which then come as a flat dict.

    `into` is a module, or nested dicts of tensors, which are filled and returned. A DTensor gets
    this rank's part. Without `into`, the tensors are new, and lie on `device` or else on the CPU.

    If the checkpoint is replaced meanwhile, the load starts again. Nothing in a pickle is run: an
    object that would need that is an `Unbuilt`, with a warning.
    """
    if not (cut is None or callable(cut) or isinstance(cut, Mapping)):
        raise TypeError(f"cut must be a function or a dict, not {type(cut).__name__}")
    if into is not None and device is not None:
        raise TypeError("device is for new tensors, and those of into have their own")
    if not (keys is None or callable(keys)):
        keys = [keys] if isinstance(keys, str) else list(keys)

    def attempt() -> Any:
        with using_checkpoint(client, name, options) as checkpoint:
            return _load_once(client, checkpoint, cut, keys, device, into, options)

    for _ in range(_MAX_ATTEMPTS - 1):
        with suppress(VersionError):
            return attempt()
    return attempt()


def _load_once(
    client: Client,
    checkpoint: Checkpoint,
    cut: Cut | None,
    keys: Keys | None,
    device: torch.device | str | int | None,
    into: Any,
    options: CallOptions,
) -> Any:
    def convert(array: Array) -> torch.Tensor:
        tensor: torch.Tensor = to_torch(array)
        return tensor if device is None else tensor.to(device)

    if isinstance(cut, Mapping):
        _pick(checkpoint.tensors, cut.keys())
    tensors = _pick(checkpoint.tensors, keys)
    cuts = {} if cut is None else _views_of(cut, tensors)
    if checkpoint.pickle is not None and keys is None and into is None:
        root = read_pickle(checkpoint.pickle.read(**options).tobytes(), checkpoint.pickle.name)
        # A key such as "a/b" gives the server a folder "a/" that is no object of the pickle.
        with suppress(NoSuchBranchError):
            return _load_pickled(client, checkpoint, root, cuts, convert, options)
    views = {key: cuts[key] if key in cuts else each.lazy[...] for key, each in tensors.items()}
    if into is not None:
        targets = Targets(into, checkpoint.separator)
        fill(client, _pick(targets.tensors, keys, "into"), views, options)
        targets.finish()
        return into
    loaded = fetch(client, {key: Read.of(view) for key, view in views.items()}, convert, options)
    if keys is None and checkpoint.distributed is not None:
        state = restore_distributed(client, checkpoint, loaded, options)
    elif keys is None and STRUCTURE in checkpoint.metadata:
        state = restore(checkpoint.metadata[STRUCTURE], loaded, checkpoint.prefix)
    else:
        return loaded
    return next(_branches(state, checkpoint.prefix, checkpoint.separator), loaded)


def _branches(state: Any, prefix: str, separator: str) -> Iterator[Any]:
    """What the keys in `prefix` lead to. One that ends within a key leads to nothing."""
    if not prefix:
        yield state
    elif isinstance(state, dict | list | tuple):
        for key, item in state.items() if isinstance(state, dict) else enumerate(state):
            if prefix.startswith(step := f"{key}{separator}"):
                yield from _branches(item, prefix.removeprefix(step), separator)


def _pick(
    tensors: dict[str, Any], keys: Keys | None, owner: str = "the checkpoint"
) -> dict[str, Any]:
    if keys is None:
        return tensors
    try:
        return {key: tensors[key] for key in (filter(keys, tensors) if callable(keys) else keys)}
    except KeyError as missing:
        raise NotFoundError(f"{owner} has no tensor {missing}") from None


def _views_of(cut: Cut, tensors: Mapping[str, RemoteTensor]) -> dict[str, View]:
    """For the keys of the tensors that are not taken as they are."""
    views = {}
    for key, tensor in tensors.items():
        part = cut.get(key) if isinstance(cut, Mapping) else cut(key, tensor)
        if part is None or part is tensor:
            continue
        if isinstance(part, View | RemoteTensor):
            views[key] = part if isinstance(part, View) else part.lazy[...]
        elif _is_truth_value(part):  # As an index it would add an axis.
            text = f"cut gives {bool(part)} for {key!r}, but it picks no tensors"
            raise TypeError(f"{text}: give an index, a view, or None for all of one")
        elif callable(cut) and isinstance(part, np.ndarray | np.generic):
            raise TypeError(f"cut has read from {key!r}; return a view, such as tensor.lazy[...]")
        else:
            views[key] = tensor.lazy[part]
    return views


def _is_truth_value(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic | torch.Tensor) and value.ndim == 0:
        value = value.item()
    return isinstance(value, bool)


def _uses_of_tensors(
    root: Any, branch: str, cuts: Mapping[str, View]
) -> list[tuple[SavedTensor, str | None]]:
    uses = []

    def note(tensor: SavedTensor, path: str | None) -> torch.Tensor:
        uses.append((tensor, path))
        return torch.empty(0)

    Rebuilder(note, branch, cuts).rebuild(root)
    return uses


def _load_pickled(
    client: Client,
    checkpoint: Checkpoint,
    root: Any,
    cuts_by_key: Mapping[str, View],
    convert: Callable[[Array], torch.Tensor],
    options: CallOptions,
) -> Any:
    """Goes through the pickle twice: to learn what to fetch, and to put that in its places."""
    branch = checkpoint.branch
    cuts = {f"{branch}/{key}" if key else branch: view for key, view in cuts_by_key.items()}
    uses = _uses_of_tensors(root, branch, cuts)
    if unplaced := cuts.keys() - {path for _, path in uses}:
        raise InvalidArgumentError(
            f"cannot cut {min(unplaced)[1:]!r}, which has no place of its own"
        )

    def identity_of(tensor: SavedTensor, path: str) -> Hashable:
        """Equal cuts of tied tensors are tied. A cut may also be a view of some other tensor."""
        view, own = cuts[path], checkpoint.tensors[path[len(branch) + 1 :]]
        return (tensor, view._operation) if view.tensor is own else path

    spans = Spans(tensor for tensor, path in uses if path not in cuts)
    reads = dict(spans.reads(checkpoint))
    reads |= {identity_of(t, path): Read.of(cuts[path]) for t, path in uses if path in cuts}
    results = fetch(client, reads, convert, options)

    def elements(tensor: SavedTensor, path: str | None) -> torch.Tensor:
        return results[identity_of(tensor, path)] if path in cuts else spans.view(tensor, results)

    rebuilder = Rebuilder(elements, branch, cuts)
    value = rebuilder.rebuild(root)
    rebuilder.warn_of_unbuilt()
    return value
