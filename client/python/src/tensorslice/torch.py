"""PyTorch's tensors, checkpoints and datasets. A result is the memory that it arrived in."""

from typing import Any, Unpack

import numpy as np
import torch

from ._client import RemoteTensor
from ._foreign import to_torch
from ._integrations.torch_datasets import Views, Windows
from ._integrations.torch_load import Cut, load
from ._integrations.torch_save import save
from ._integrations.torch_shuffled import Shuffled
from ._integrations.torch_values import Unbuilt
from ._options import CallOptions
from ._view import View

__all__ = ["Cut", "Shuffled", "Unbuilt", "Views", "Windows", "load", "read", "save"]


def read(
    view: RemoteTensor | View, *, out: Any = None, **options: Unpack[CallOptions]
) -> torch.Tensor:
    """All of a tensor or a view, as a new tensor or in `out`."""
    result = view.read(out=out, **options)
    tensor: torch.Tensor = to_torch(result) if isinstance(result, np.ndarray) else result
    return tensor
