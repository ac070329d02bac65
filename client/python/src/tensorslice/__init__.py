"""The client of tensorslice, which is NumPy indexing as a network service.

client = tensorslice.connect("localhost:50051")
scan = client["scans/a"]      # Pins the version, and fetches no data.
patch = scan[10:74, ::2, -1]  # A numpy.ndarray.
"""

import importlib
import pkgutil
from types import ModuleType

from ._async_client import AsyncClient, AsyncRemoteTensor, connect_async
from ._client import Client, RemoteTensor, connect
from ._errors import (
    AlreadyExistsError,
    ClosedError,
    DeadlineError,
    Error,
    InvalidArgumentError,
    InvalidIndexError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
    VersionError,
)
from ._folder import Folder
from ._integrations.progress import ProgressBar
from ._integrations.safe_open import safe_open
from ._operations import ArmSlice, Index, OnnxSlice, Operation, Range, Source, StridedSlice
from ._options import CallOptions, ClientOptions, Tls
from ._private import open as open  # Not in __all__, where it would hide the built-in one.
from ._types import float4_e2m1fn_x2, unpack_float4
from ._values import Chunk, Manifest, Progress, ServerInfo, Stored, TensorInfo, TensorSpec
from ._view import View

__version__ = "0.2.0"

# Code that a user generates from the .proto files is called tensorslice.v1. Let it be found.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "AlreadyExistsError",
    "ArmSlice",
    "AsyncClient",
    "AsyncRemoteTensor",
    "CallOptions",
    "Chunk",
    "Client",
    "ClientOptions",
    "ClosedError",
    "DeadlineError",
    "Error",
    "Folder",
    "Index",
    "InvalidArgumentError",
    "InvalidIndexError",
    "Manifest",
    "NotFoundError",
    "OnnxSlice",
    "Operation",
    "PermissionDeniedError",
    "Progress",
    "ProgressBar",
    "Range",
    "RemoteTensor",
    "ServerInfo",
    "Source",
    "Stored",
    "StridedSlice",
    "TensorInfo",
    "TensorSpec",
    "Tls",
    "UnavailableError",
    "VersionError",
    "View",
    "connect",
    "connect_async",
    "float4_e2m1fn_x2",
    "safe_open",
    "unpack_float4",
]


def __getattr__(name: str) -> ModuleType:
    """PyTorch is imported only when tensorslice.torch is first used."""
    if name == "torch":
        return importlib.import_module(f"{__name__}.torch")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
