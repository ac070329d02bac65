"""A pickle as data. Where Python would call something, a record says what and with which values."""

import functools
import io
import pickle
from typing import Any, ClassVar, Self

from .._errors import Error

STORAGE = "persistent id"  # The name of the call that stands for one. No global has a space.


class Call:
    """What a call would have returned. Each global is a subclass that does nothing but record."""

    name: ClassVar[str]  # Such as "collections.OrderedDict".
    arguments: tuple[Any, ...]
    items: list[Any]  # What was then appended to it,
    pairs: list[tuple[Any, Any]]  # stored in it under keys,
    state: Any  # and set as its state.

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self.arguments = (*arguments, keywords) if keywords else arguments
        self.items, self.pairs, self.state = [], [], None
        return self

    def __call__(self, *arguments: Any) -> Self:
        return type(self)(*self.arguments, *arguments)

    def append(self, item: Any) -> None:
        self.items.append(item)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def __setstate__(self, state: Any) -> None:
        self.state = state


@functools.lru_cache(maxsize=1024)
def _global(name: str) -> type[Call]:
    return type("Global", (Call,), {"name": name})


class _Recorder(pickle.Unpickler):
    """Imports nothing, and hands the pickle nothing to call but subclasses of Call."""

    def find_class(self, module: str, name: str) -> type[Call]:
        return _global(f"{'builtins' if module == '__builtin__' else module}.{name}")

    def persistent_load(self, pid: Any) -> Any:
        """The legacy layout gives a module's class as an id too, together with its source."""
        return pid[1] if pid[0] == "module" else _global(STORAGE)(*pid)


def read_pickle(data: bytes, name: str) -> Any:
    """Python's own containers and scalars, with Calls and their classes for all else."""
    try:
        return _Recorder(io.BytesIO(data), encoding="utf-8", errors="surrogateescape").load()
    except Exception as error:  # Its documentation gives no list of what unpickling raises.
        raise Error(f"{name!r} is damaged: {error}", reason="DAMAGED_FILE") from None


def path_to(path: str | None, key: Any, position: int) -> str | None:
    """The way to an entry of what lies at `path`, as the server's TensorNamer spells it.

    The root's is empty, any other starts with "/", and None is for what the server does not name.
    """
    if isinstance(key, bytes):
        key = key.decode(errors="replace")
    if path is None or (isinstance(key, str) and key in ("_modules", "_parameters", "_buffers")):
        return path
    if isinstance(key, int) and -(2**63) <= key < 2**63:
        return f"{path}/{key:d}"
    return f"{path}/{key}" if isinstance(key, str) else f"{path}/#{position}"
