"""Views: chains of steps that the server does in one pass, once they are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _steps, _wire
from ._duck import DuckArray
from ._errors import InvalidArgumentError
from ._index import Form, Mode, Shape, as_numpy_returns, encode_index, not_text
from ._options import CallOptions
from ._values import Array, TensorSpec
from ._wire import Message, v1


class Brackets:
    """What `lazy`, `oindex` and `vindex` return: something to put an index on."""

    def __init__(self, apply: Callable[[Any], Any]) -> None:
        self._apply = apply

    def __getitem__(self, index: Any) -> Any:
        return self._apply(index)


class Lazy:
    """Its indexes give views, and read nothing."""

    def __init__(self, view: "View") -> None:
        self._view = view

    def __getitem__(self, index: Any) -> "View":
        return self._view._index(index, Mode.NUMPY)

    @property
    def oindex(self) -> Brackets:
        return Brackets(lambda index: self._view._index(index, Mode.OUTER))

    @property
    def vindex(self) -> Brackets:
        return Brackets(lambda index: self._view._index(index, Mode.VECTORIZED))


class Viewable(DuckArray):
    """What tensors and views share. Brackets read, except those of `lazy`, and the rest defer."""

    def _as_view(self) -> "View":
        raise NotImplementedError

    @property
    def lazy(self) -> Lazy:
        return Lazy(self._as_view())

    @property
    def oindex(self) -> Brackets:
        """Each array picks along its own axis, so `t.oindex[rows, columns]` is a block."""
        return Brackets(lambda index: self.lazy.oindex[index]._read_as_numpy(index))

    @property
    def vindex(self) -> Brackets:
        """The arrays broadcast to points, whose axes come first."""
        return Brackets(lambda index: self.lazy.vindex[index]._read_as_numpy(index))

    @property
    def T(self) -> "View":
        return self.transpose()

    def transpose(self, *axes: SupportsIndex | Sequence[SupportsIndex] | None) -> "View":
        order = [] if len(axes) == 1 and axes[0] is None else _steps.integers(axes)
        view, step = self._as_view(), (operation := v1.Operation()).steps.add()
        return view._then(operation, _steps.transpose(view.shape, order, step.transpose))

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> "View":
        view, step = self._as_view(), (operation := v1.Operation()).steps.add()
        return view._then(
            operation, _steps.reshape(view.shape, _steps.integers(shape), step.reshape)
        )

    def pad(self, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> "View":
        """As `numpy.pad`, with the mode "constant", "edge", "reflect" or "wrap"."""
        view, step = self._as_view(), (operation := v1.Operation()).steps.add()
        return view._then(operation, _steps.pad(view, pad_width, mode, constant_values, step.pad))

    def astype(self, dtype: DTypeLike) -> "View":
        view, step = self._as_view(), (operation := v1.Operation()).steps.add()
        step.cast.data_type = _wire.data_type_of(dtype)
        result = _wire.dtype_of(step.cast.data_type)
        if view.dtype.kind == "c" and result.kind != "c":
            text = f"cannot cast {view.dtype} to {result}, which would drop the imaginary parts"
            raise InvalidArgumentError(text, reason="UNSUPPORTED_TYPE")
        return view._then(operation, view.shape, result)

    def windows(self, starts: ArrayLike, shape: SupportsIndex | Sequence[SupportsIndex]) -> "View":
        """Boxes of `shape` on the first axes, stacked. `starts` has a corner for each."""
        view, step = self._as_view(), (operation := v1.Operation()).steps.add()
        return view._then(
            operation, _steps.windows(view.shape, starts, _steps.integers((shape,)), step.windows)
        )


@dataclass(frozen=True, eq=False, init=False)
class View(Viewable, TensorSpec):
    """Steps on one version of a stored tensor. With an asyncio client, what reads is awaited."""

    tensor: Any
    _operation: bytes = field(repr=False)  # An Operation, less its source.

    def __init__(self, dtype: np.dtype[Any], shape: Shape, tensor: Any, operation: bytes) -> None:
        vars(self).update(dtype=dtype, shape=shape, tensor=tensor, _operation=operation)

    def read(self, *, out: Array | None = None, **options: Unpack[CallOptions]) -> Any:
        return self.tensor._client.read(self, out=out, **options)

    def stream(self, **options: Unpack[CallOptions]) -> Any:
        return self.tensor._client.stream([self], **options)

    def __getitem__(self, index: Any) -> Any:
        return self._index(index, Mode.NUMPY)._read_as_numpy(index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a view of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgumentError("a view cannot become an array without a copy")
        if hasattr(type(self.tensor._client), "__aenter__"):
            raise TypeError("a view of an AsyncRemoteTensor must be read with await")
        return np.asarray(self.read(), dtype)

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return *self.tensor.__dask_tokenize__(), self._operation

    def _as_view(self) -> "View":
        return self

    def _then(self, more: Message, shape: Shape, dtype: np.dtype[Any] | None = None) -> "View":
        """Protobuf appends the steps of a message that follows another."""
        operation = self._operation + more.SerializeToString()
        return View(self.dtype if dtype is None else dtype, shape, self.tensor, operation)

    def _index(self, index: Any, mode: Mode) -> "View":
        operation = v1.Operation()
        message = operation.steps.add().index if self._operation else operation.index
        form = Form.ARRAY if self._operation or self.tensor._client._route.local else Form.LIST
        shape = encode_index(not_text(index), self.shape, message, form, mode).shape
        return self._then(operation, shape or ())

    def _read_as_numpy(self, index: Any) -> Any:
        if isinstance(result := self.read(), np.ndarray):
            return as_numpy_returns(result, index)

        async def once_read() -> Any:
            return as_numpy_returns(await result, index)

        return once_read()
