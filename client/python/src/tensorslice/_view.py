"""Views: chains of steps that the server does in one pass, once they are read."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._duck import DuckArray
from ._errors import InvalidArgumentError
from ._options import CallOptions
from ._protocol import pb, steps, wire
from ._protocol.index import Mode, as_numpy_returns, encode_index, not_text
from ._summaries import NUMPY_REDUCTIONS, Summaries, view_of_numpy_call
from ._values import Array, Shape, ViewSpec

_CHANGING_VALUES = {"cast", "reduce", "coarsen"}


class Brackets:
    """What `oindex` and `vindex` return: something to put an index on."""

    def __init__(self, apply: Callable[[Any], Any]) -> None:
        self._apply = apply

    def __getitem__(self, index: Any) -> Any:
        return self._apply(index)


class Lazy:
    """What `lazy` returns. Its indexes give views, and read nothing."""

    def __init__(self, view: "View") -> None:
        self._view = view

    def __getitem__(self, index: Any) -> "View":
        return self._view._index(index, "numpy")

    @property
    def oindex(self) -> Brackets:
        return Brackets(lambda index: self._view._index(index, "outer"))

    @property
    def vindex(self) -> Brackets:
        return Brackets(lambda index: self._view._index(index, "vectorized"))


class Viewable(DuckArray, Summaries["View"]):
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
        order = [] if len(axes) == 1 and axes[0] is None else steps.integers(axes)
        view, step = self._as_view(), pb.Step()
        return view._then(step, steps.transpose(view.shape, order, step.transpose))

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> "View":
        view, step = self._as_view(), pb.Step()
        return view._then(step, steps.reshape(view.shape, steps.integers(shape), step.reshape))

    def pad(self, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> "View":
        """As `numpy.pad`, with the mode "constant", "edge", "reflect" or "wrap"."""
        view, step = self._as_view(), pb.Step()
        return view._then(step, steps.pad(view, pad_width, mode, constant_values, step.pad))

    def astype(self, dtype: DTypeLike) -> "View":
        view, step = self._as_view(), pb.Step()
        step.cast.data_type = wire.data_type_of(dtype)
        result = wire.dtype_of(step.cast.data_type)
        if view.dtype.kind in "SU" or result.kind in "SU":
            text = f"cannot cast {view.dtype} to {dtype}: text takes no cast"
            raise InvalidArgumentError(text, reason="UNSUPPORTED_TYPE")
        if view.dtype.kind == "c" and result.kind != "c":
            text = f"cannot cast {view.dtype} to {result}, which would drop the imaginary parts"
            raise InvalidArgumentError(text, reason="UNSUPPORTED_TYPE")
        return view._then(step, view.shape, result)

    def decode(self) -> "View":
        """The values that the elements stand for, as xarray masks and scales them."""
        view = self._as_view()
        done = {step.WhichOneof("kind") for step in pb.Operation.FromString(view._operation).steps}
        if "decode" in done:
            return view
        if (decoded_type := view.tensor._labels.decoded_type) and done & _CHANGING_VALUES:
            step = "cast" if "cast" in done else "summary"
            text = f"decode must come before any {step}, since it needs the stored numbers"
            raise InvalidArgumentError(text, reason="UNSUPPORTED_TYPE")
        dtype = wire.dtype_of(decoded_type) if decoded_type else None
        return view._then(pb.Step(decode=pb.Decode()), view.shape, dtype)

    def windows(self, starts: ArrayLike, shape: SupportsIndex | Sequence[SupportsIndex]) -> "View":
        """Boxes of `shape` on the first axes, stacked. `starts` has a corner for each."""
        view, step, lengths = self._as_view(), pb.Step(), steps.integers((shape,))
        return view._then(step, steps.windows(view.shape, starts, lengths, step.windows))

    def __len__(self) -> int:
        if not (shape := self._as_view().shape):
            raise TypeError("a tensor of rank 0 has no length")
        return shape[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """The server computes NumPy's reductions, unless it lacks the type or an argument."""
        if function not in NUMPY_REDUCTIONS:
            return super().__array_function__(function, types, arguments, options)
        if arguments and arguments[0] is self:
            view = view_of_numpy_call(self, function, arguments, options)
            if view is not None:
                return np.asarray(view)[()]

        def read(value: Any) -> Any:
            return np.asarray(value) if isinstance(value, Viewable) else value

        return function(*map(read, arguments), **{k: read(v) for k, v in options.items()})

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if hasattr((view := self._as_view()).tensor._client, "__aenter__"):
            raise TypeError("an AsyncRemoteTensor, or a view of one, must be read with await")
        if copy is False:
            raise InvalidArgumentError("a remote tensor cannot become an array without a copy")
        return np.asarray((view if view._operation else view.tensor).read(), dtype)


class View(Viewable, ViewSpec):
    """Steps on one version of a stored tensor. With an asyncio client, what reads is awaited."""

    def read(self, *, out: Array | None = None, **options: Unpack[CallOptions]) -> Any:
        return self.tensor._client.read(self, out=out, **options)

    def stream(self, **options: Unpack[CallOptions]) -> Any:
        return self.tensor._client.stream([self], **options)

    def __getitem__(self, index: Any) -> Any:
        return self._index(index, "numpy")._read_as_numpy(index)

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return *self.tensor.__dask_tokenize__(), self._operation

    def _as_view(self) -> "View":
        return self

    def _then(self, step: pb.Step, shape: Shape, dtype: np.dtype[Any] | None = None) -> "View":
        operation = self._operation + wire.field(
            pb.Operation.STEPS_FIELD_NUMBER, step.SerializeToString()
        )
        return View(self.dtype if dtype is None else dtype, shape, self.tensor, operation)

    def _index(self, index: Any, mode: Mode) -> "View":
        """An index that comes first is the operation's own, and takes none of its 64 steps."""
        encoded, shape = encode_index(not_text(index), self.shape, mode)
        if self._operation:
            more = wire.field(
                pb.Operation.STEPS_FIELD_NUMBER, wire.field(pb.Step.INDEX_FIELD_NUMBER, encoded)
            )
        else:
            more = wire.field(pb.Operation.INDEX_FIELD_NUMBER, encoded)
        return View(self.dtype, shape or (), self.tensor, self._operation + more)

    def _read_as_numpy(self, index: Any) -> Any:
        if isinstance(result := self.read(), np.ndarray):
            return as_numpy_returns(result, index)

        async def once_read() -> Any:
            return as_numpy_returns(await result, index)

        return once_read()
