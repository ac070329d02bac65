"""Tiled, with the array at the path in ARRAY, in the blocks that we serve. uvicorn runs it."""

import os
from typing import Any

import numpy as np
from tiled.adapters.array import ArrayAdapter
from tiled.adapters.mapping import MapAdapter
from tiled.config import Authentication
from tiled.server.app import build_app


def make() -> Any:
    array = np.load(os.environ["ARRAY"], mmap_mode="r")
    chunks = ((1,) * len(array), *((length,) for length in array.shape[1:]))
    tree = MapAdapter({"planes": ArrayAdapter.from_array(array, chunks=chunks)})
    return build_app(tree, Authentication(allow_anonymous_access=True))
