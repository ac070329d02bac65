"""Where the rows of a view pass from one stored chunk to the next."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._protocol import pb
from .._values import Array, Shape
from .._view import View


@dataclass(frozen=True)
class Blocks:
    """Row `i` lies in block `(phase + i * step) // length`."""

    length: int
    step: int = 1
    phase: int = 0

    @property
    def rows(self) -> float:
        """In a block, on average."""
        return max(self.length / self.step, 1)

    def merged_to(self, rows: int) -> "Blocks":
        """Blocks of whole ones of these, with at least so many rows."""
        return replace(self, length=self.length * math.ceil(rows * self.step / self.length))

    def bounds(self, rows: int) -> Array:
        """The first row of each block, and then `rows`. No block may be shorter than a step."""
        edges = np.arange(self.length - self.phase % self.length, rows * self.step, self.length)
        inner = -(-edges // self.step)
        return np.concatenate([[0], inner[inner < rows], [rows]])


@dataclass(frozen=True)
class _Axis:
    """Position `i` is the tensor's `start + i * step`, on an axis with chunks of `chunk`."""

    length: int
    chunk: int
    start: int = 0
    step: int = 1

    def cut(self, term: pb.Slice) -> "_Axis":
        start = term.start if term.HasField("start") else None
        stop = term.stop if term.HasField("stop") else None
        kept = range(self.length)[start : stop : term.step or 1]
        return _Axis(
            len(kept), self.chunk, self.start + kept.start * self.step, kept.step * self.step
        )


def row_bytes(view: View) -> int:
    return math.prod(view.shape[1:]) * view.itemsize


def chunk_rows(view: View) -> Blocks | None:
    """None if the tensor has no chunks. This guides the order of reads, and never what they give,
    so where the steps are too intricate to follow, it guesses from the sizes."""
    tensor = view.tensor
    if not tensor.chunks or not view.size or not tensor.size:
        return None
    if axis := _first_axis(view):
        phase = axis.start if axis.step > 0 else -1 - axis.start
        return Blocks(axis.chunk, min(abs(axis.step), axis.chunk), phase % axis.chunk)
    return Blocks(max(min(tensor.chunks[0], len(tensor)) * len(view) // len(tensor), 1))


def _first_axis(view: View) -> _Axis | None:
    operation = pb.Operation.FromString(view._operation)
    axes = list(map(_Axis, view.tensor.shape, view.tensor.chunks))
    for step in [pb.Step(index=operation.index), *operation.steps]:
        kind = step.WhichOneof("kind")
        if kind == "index":
            axes = _indexed(axes, step.index)
        elif kind == "transpose":
            order = step.transpose.axes or range(len(axes))[::-1]
            axes = [axes[i] for i in order] if len(order) == len(axes) else []
        elif kind == "pad":
            sides = zip(axes, step.pad.widths[::2], step.pad.widths[1::2], strict=False)
            axes = [
                replace(a, length=before + a.length + after, start=a.start - before * a.step)
                for a, before, after in sides
            ]
        elif kind == "reshape":
            axes = _kept_by(tuple(step.reshape.shape), axes)
        elif kind not in ("cast", "decode"):
            return None
    return axes[0] if axes and axes[0].length == len(view) else None


def _indexed(axes: list[_Axis], index: pb.Index) -> list[_Axis]:
    """The result's first axes, as far as they are slices of `axes`."""
    result, rest = [], iter(axes)
    for at, term in enumerate(index.terms):
        kind = term.WhichOneof("kind")
        if kind == "ellipsis":
            later = sum(not each.HasField("new_axis") for each in index.terms[at + 1 :])
            result += [axis for _, axis in zip(range(len(axes) - at - later), rest, strict=False)]
        elif kind not in ("slice", "position") or (axis := next(rest, None)) is None:
            return result
        elif kind == "slice":
            result.append(axis.cut(term.slice))
    return [*result, *rest]


def _kept_by(shape: Shape, axes: list[_Axis]) -> list[_Axis]:
    return axes[:1] if shape and axes and shape[0] == axes[0].length else []
