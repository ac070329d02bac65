"""The state that torch.distributed.checkpoint was given, from its tensors and its .metadata."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._client import Client
from .._errors import Error
from .._options import CallOptions
from .checkpoint import Checkpoint
from .fetching import Read, fetch
from .pickled import read_pickle
from .torch_tensors import SavedTensor
from .torch_values import Rebuilder


def restore_distributed(
    client: Client,
    checkpoint: Checkpoint,
    tensors: Mapping[str, torch.Tensor],
    options: CallOptions,
) -> Any:
    """Fetches the other values that have the checkpoint's prefix, and nests all as they were."""
    part, metadata = checkpoint.distributed, checkpoint.metadata
    assert part is not None
    tensors = {checkpoint.prefix + key: tensor for key, tensor in tensors.items()}
    entries = [key for key in metadata["state_dict_metadata"] if key.startswith(checkpoint.prefix)]
    paths = metadata.get("planner_data") or {}
    reads = {k: Read((checkpoint.value_of(k), ...), 1, 0) for k in entries if k not in tensors}
    archives = fetch(client, reads, bytes, options)
    client.open(part.name, part.version, **options)  # The values were read without versions.
    root = _Level()
    for key in entries:
        *steps, last = paths.get(key) or [key]
        parent = root
        for step in steps:
            parent = parent.setdefault(step, _Level())
        parent[last] = tensors[key] if key in tensors else _load_value(archives[key], key)
    return _with_lists(root)


class _Level(dict[Any, Any]):
    """A dict or a list of the state. The planner turns a dict's keys into texts."""


def _with_lists(value: Any) -> Any:
    if not isinstance(value, _Level):
        return value
    if value and all(isinstance(key, int) for key in value):
        return [_with_lists(value.get(i)) for i in range(max(value) + 1)]
    entries = {key: _with_lists(item) for key, item in value.items()}
    # An optimizer numbers its parameters, and would take states under texts for those of none.
    states = entries.get("state") if "param_groups" in entries else None
    if isinstance(states, dict) and all(key.isdecimal() for key in states):
        entries["state"] = {int(key): state for key, state in states.items()}
    return entries


def _load_value(data: bytes, key: str) -> Any:
    def elements(tensor: SavedTensor, _: str | None) -> torch.Tensor:
        stored = np.frombuffer(members[f"data/{tensor.storage.key}"], np.uint8)
        return tensor.within(torch.tensor(stored), 0)

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        root = read_pickle(members["data.pkl"], key)
    except (zipfile.BadZipFile, KeyError) as error:
        raise Error(f"the value {key!r} is damaged: {error}", reason="DAMAGED_FILE") from None
    rebuilder = Rebuilder(elements, "", ())
    value = rebuilder.rebuild(root)
    rebuilder.warn_of_unbuilt()
    return value
