"""Rebuilds what torch.save was given from the records of its pickle. Only plain data is made."""

import argparse
import collections
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .._errors import Error
from .pickled import STORAGE, Call, path_to
from .torch_tensors import PARAMETER, TENSOR, SavedTensor, dtype_of, parse_tensor


@dataclass(eq=False)
class Unbuilt:
    """Stands for an object that only running its code could make, and has what was saved of it."""

    name: str  # Of its class or function, such as "pathlib.PosixPath".
    arguments: tuple[Any, ...] = ()
    state: Any = None  # Usually a dict of its attributes.
    items: list[Any] = field(default_factory=list)  # If it is a kind of list.
    entries: dict[Any, Any] = field(default_factory=dict)  # If it is a kind of dict.


class NoSuchBranchError(LookupError):
    """No object of the pickle lies at that path."""


def _numpy_type(code: str, _align: bool, _copy: bool, state: tuple[Any, ...]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(code).newbyteorder(state[1])
    if dtype.kind not in "biufcSU":
        raise TypeError("its elements are not plain")
    return dtype


def _numpy_array(data: bytes, dtype: np.dtype[Any], shape: Any, order: Any) -> Any:
    if not isinstance(dtype, np.dtype):
        raise TypeError("its elements are not plain")
    return np.frombuffer(data, dtype).reshape(shape, order=order).copy("K")


def _numpy_array_of_state(kind: Any, _shape: Any, _code: Any, state: tuple[Any, ...]) -> Any:
    if kind is not np.ndarray:
        raise TypeError("it is of a subclass")
    _, shape, dtype, is_fortran, data = state
    return _numpy_array(data, dtype, shape, "F" if is_fortran else "C")


# The globals that may stand as values, such as the factory of a defaultdict.
_CLASSES: dict[str, type] = {
    **{f"builtins.{each.__name__}": each for each in (bool, int, float, str, list, dict, set)},
    "builtins.long": int,
    "builtins.unicode": str,
    "numpy.ndarray": np.ndarray,
}
# These make an empty object, which the pickle then fills.
_CONTAINERS: dict[str, Callable[..., Any]] = {
    "argparse.Namespace": argparse.Namespace,
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": collections.defaultdict,
    "collections.deque": collections.deque,
}
# These make a value from the arguments and then the state, if there is one.
_VALUES: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, encoding: text.encode({"latin1": "latin1"}[encoding]),
    "builtins.bytearray": lambda data=b"": bytearray(memoryview(data)),
    "builtins.bytes": lambda: b"",
    "builtins.complex": complex,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "builtins.slice": slice,
    "numpy.dtype": _numpy_type,
    "numpy.core.multiarray._reconstruct": _numpy_array_of_state,
    "numpy.core.multiarray.scalar": lambda dtype, data: _numpy_array(data, dtype, (), "C")[()],
    "numpy.core.numeric._frombuffer": _numpy_array,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
}
_RECORDS = Call, type, dict, list, tuple, set, frozenset  # All else is a scalar.
_MALFORMED = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def _new_container(name: str, arguments: tuple[Any, ...]) -> Any:
    """None if it is of no known kind, or is a defaultdict whose factory would have to be run."""
    with suppress(*_MALFORMED):
        return _CONTAINERS[name](*arguments)
    return None


class Rebuilder:
    """Each value is given a path, as `path_to` has them.

    `elements(tensor, path)` gives a tensor's elements. An object that is reached in several ways is
    built once, but anew on the way to each of `own_paths`. Only what lies at `branch` is built.
    """

    def __init__(
        self,
        elements: Callable[[SavedTensor, str | None], torch.Tensor],
        branch: str,
        own_paths: Iterable[str],
    ) -> None:
        self.unbuilt: dict[str, str | None] = {}  # For each class, the path where it first is.
        self._elements, self._branch = elements, branch
        self._to_branch = _with_ancestors([branch])
        self._own_paths = _with_ancestors([branch, *own_paths])
        self._shared: dict[int, Any] = {}  # Finished values, by the id of their record.
        self._under_way: dict[int, Any] = {}  # Values that are being filled, likewise.
        self._at_branch: list[Any] = []

    def rebuild(self, root: Any) -> Any:
        """Returns what lies at the branch."""
        if not (self._branch or isinstance(root, _RECORDS)):
            return root
        try:
            self._build(root, "")
        except _MALFORMED as error:
            text = f"the checkpoint's pickle is malformed: {error}"
            raise Error(text, reason="DAMAGED_FILE") from error
        if not self._at_branch:
            raise NoSuchBranchError(self._branch)
        return self._at_branch[-1]  # An object shares its path with its state, and ends later.

    def warn_of_unbuilt(self) -> None:
        if self.unbuilt:
            places = (f"{n} at {p[1:]!r}" if p else n for n, p in self.unbuilt.items())
            text = f"nothing in a checkpoint is run, so these are not rebuilt: {', '.join(places)}"
            warnings.warn(f"{text}; see tensorslice.torch.Unbuilt", RuntimeWarning, stacklevel=6)

    def _build(self, record: Any, path: str | None) -> Any:
        if not isinstance(record, _RECORDS):
            return record
        if not (self._is_wanted(path) or path in self._to_branch):
            return None
        is_shared = path not in self._own_paths
        if id(record) in self._under_way:
            return self._under_way[id(record)]
        if is_shared and id(record) in self._shared:
            return self._shared[id(record)]
        value = self._make(record, path)
        self._under_way.pop(id(record), None)
        if is_shared:
            self._shared[id(record)] = value
        if path == self._branch:
            self._at_branch.append(value)
        return value

    def _is_wanted(self, path: str | None) -> bool:
        return path is None or (path + "/").startswith(self._branch + "/")

    def _make(self, record: Any, path: str | None) -> Any:
        if isinstance(record, Call):
            return self._make_call(record, path)
        if isinstance(record, dict):
            entries = self._begin(record, {})
            entries.update(self._build_pairs(record.items(), path))
            return entries
        if isinstance(record, list):
            items = self._begin(record, [])
            items.extend(self._build_items(record, path))
            return items
        if isinstance(record, type) and issubclass(record, Call):
            known = _CLASSES.get(record.name) or dtype_of(record)
            return known or self._give_up(record.name, path)
        # A set has lost the order that the server names its items by.
        return type(record)(self._build_items(record, path if type(record) is tuple else None))

    def _make_call(self, call: Call, path: str | None) -> Any:
        saved = None
        with suppress(*_MALFORMED):
            saved = parse_tensor(call)
        if saved:
            return self._make_tensor(call, saved, path)
        name, arguments, pairs = call.name, call.arguments, call.pairs
        if name == "collections.OrderedDict" and arguments:  # Python 2 passed a list of pairs.
            pairs, arguments = call.arguments[0], ()
        if name == "copy_reg._reconstructor" and call.arguments[1].name == "builtins.object":
            name, arguments = call.arguments[0].name, ()  # So protocol 1 makes a plain object.
        rest = None if pairs or name == STORAGE else path  # The server names no more than entries.
        arguments = tuple(self._build_items(arguments, rest))
        if make := _VALUES.get(name.replace("numpy._core.", "numpy.core.")):
            states = [] if call.state is None else [self._build(call.state, rest)]
            with suppress(*_MALFORMED):
                return make(*arguments, *states)
        if (value := _new_container(name, arguments)) is None:
            unbuilt = self._begin(call, self._give_up(name, path))
            unbuilt.arguments, unbuilt.items = arguments, self._build_items(call.items, path)
            unbuilt.entries = dict(self._build_pairs(pairs, path))
            unbuilt.state = self._build(call.state, rest)
            return unbuilt
        self._begin(call, value)
        for item in self._build_items(call.items, path):
            value.append(item)
        for key, item in self._build_pairs(pairs, path):
            value[key] = item
        if state := self._build(call.state, rest):
            vars(value).update(state)
        return value

    def _make_tensor(self, call: Call, saved: SavedTensor, path: str | None) -> torch.Tensor:
        tensor = self._elements(saved, path).detach()
        # A cut may have cast it.
        wants_grad = bool(saved.requires_grad) and (
            tensor.is_floating_point() or tensor.is_complex()
        )
        if saved.class_name == PARAMETER:
            tensor = torch.nn.Parameter(tensor, wants_grad)
        elif saved.class_name != TENSOR:
            self._give_up(saved.class_name, path)
        self._begin(call, tensor.requires_grad_(wants_grad))
        state = self._build(saved.state, None)
        for attributes in state if isinstance(state, tuple) else [state]:  # And those in slots.
            if isinstance(attributes, dict):
                vars(tensor).update(attributes)
        return tensor

    def _begin(self, record: Any, value: Any) -> Any:
        """Notes `value` before it is filled, so that its contents can refer back to it."""
        self._under_way[id(record)] = value
        return value

    def _build_items(self, items: Iterable[Any], path: str | None) -> list[Any]:
        return [self._build(item, path_to(path, i, i)) for i, item in enumerate(items)]

    def _build_pairs(self, pairs: Iterable[Any], path: str | None) -> list[tuple[Any, Any]]:
        return [
            (self._build(key, None), self._build(item, path_to(path, key, i)))
            for i, (key, item) in enumerate(pairs)
        ]

    def _give_up(self, name: str, path: str | None) -> Unbuilt:
        if self._is_wanted(path):
            self.unbuilt.setdefault(name, path)
        return Unbuilt(name)


def _with_ancestors(paths: Iterable[str]) -> set[str]:
    every = {""}
    for path in paths:
        while path not in every:
            every.add(path)
            path = path.rpartition("/")[0]
    return every
