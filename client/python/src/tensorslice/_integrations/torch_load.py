"""A checkpoint as torch.load gives it, with some tensors cut on the server."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, Unpack

import numpy as np
import torch

from .._client import Client, RemoteTensor
from .._errors import InvalidArgumentError, NotFoundError
from .._options import CallOptions
from .._view import View
from .checkpoint import Checkpoint, find_checkpoint
from .pickled import read_pickle
from .torch_tensors import Read, SavedTensor, Spans, fetch
from .torch_values import NoSuchBranchError, Rebuilder

Cut = Callable[[str, RemoteTensor], Any] | Mapping[str, Any]


def load(client: Client, name: str, cut: Cut | None = None, **options: Unpack[CallOptions]) -> Any:
    """What `torch.load` or safetensors' `load_file` gives for the CPU, in a call for each GiB.

    `cut(key, tensor)`, or `cut[key]`, gives a view or an index to take in place of all of a tensor.
    None, or a key that is left out, takes all. A key is a tensor's name below the checkpoint's.

    Nothing in a pickle is run. An object that would need that is an `Unbuilt`, with a warning.
    """
    if not (cut is None or callable(cut) or isinstance(cut, Mapping)):
        raise TypeError(f"cut must be a function or a dict, not {type(cut).__name__}")
    checkpoint = find_checkpoint(client, name, options)
    tensors = checkpoint.tensors
    cuts = {} if cut is None else _views_of(cut, tensors)
    if checkpoint.pickle is not None:
        root = read_pickle(checkpoint.pickle.read(**options).tobytes(), checkpoint.pickle.name)
        # A key such as "a/b" gives the server a folder "a/" that is no object of the pickle.
        with suppress(NoSuchBranchError):
            return _load_pickled(client, checkpoint, root, cuts, options)
    views = {key: tensor.lazy[...] for key, tensor in tensors.items()} | cuts
    return fetch(client, {key: Read.of(view) for key, view in views.items()}, options)


def _views_of(cut: Cut, tensors: Mapping[str, RemoteTensor]) -> dict[str, View]:
    """For the keys of the tensors that are not taken as they are."""
    if isinstance(cut, Mapping) and (unknown := cut.keys() - tensors.keys()):
        raise NotFoundError(f"the checkpoint has no tensor {min(unknown, key=str)!r}")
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
    results = fetch(client, reads, options)

    def elements(tensor: SavedTensor, path: str | None) -> torch.Tensor:
        return results[identity_of(tensor, path)] if path in cuts else spans.view(tensor, results)

    rebuilder = Rebuilder(elements, branch, cuts)
    value = rebuilder.rebuild(root)
    if rebuilder.unbuilt:
        places = (f"{n} at {p[1:]!r}" if p else n for n, p in rebuilder.unbuilt.items())
        text = f"nothing in a checkpoint is run, so these are not rebuilt: {', '.join(places)}"
        warnings.warn(f"{text}; see tensorslice.torch.Unbuilt", RuntimeWarning, stacklevel=3)
    return value
