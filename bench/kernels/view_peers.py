"""The peers' ways to do each view. Each writes into the shared output where it can."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import torch

from .cases import Array, ViewCase
from .workload import Workload

Methods = Iterator[tuple[str, Callable[[], object]]]


def numpy_methods(case: ViewCase, source: Array, out: Array) -> Methods:
    if case.pad:
        yield "pad", partial(np.pad, source, case.pad)
        yield "fill and copy", partial(pad_in_place, source, out, case.pad)
    elif case.lists:
        flat = np.ravel_multi_index(case.index, case.shape)
        yield "index", lambda: source[case.index]
        yield "take", partial(source.reshape(-1).take, flat, None, out, "clip")
    else:
        yield (
            "copyto",
            partial(np.copyto, out, source.transpose(case.order or range(source.ndim)), "unsafe"),
        )


def torch_methods(case: ViewCase, workload: Workload) -> Methods:
    source = torch.from_numpy(workload.source)
    out = torch.from_numpy(workload.out.view(np.uint8)).view(getattr(torch, case.result_type))
    if case.pad:
        yield "pad", partial(torch.nn.functional.pad, source, [case.pad] * 2 * source.ndim)
        yield "fill and copy", partial(pad_in_place, source, out, case.pad)
    elif case.lists:
        index = tuple(map(torch.from_numpy, case.index))
        flat = torch.from_numpy(np.ravel_multi_index(case.index, case.shape))
        yield "index", lambda: source[index]
        yield "take", partial(torch.take, source, flat, out=out)
        if case.lists == "outer":
            rows, columns = (each.reshape(-1) for each in index)
            yield "index_select", lambda: torch.index_select(source[rows], 1, columns, out=out)
    else:
        yield "copy_", partial(out.copy_, source.permute(case.order or tuple(range(source.ndim))))


def pad_in_place(source: Array | torch.Tensor, out: Array | torch.Tensor, width: int) -> None:
    inside = (slice(width, -width),) * out.ndim
    for axis in range(out.ndim):
        out[(*inside[:axis], slice(width))] = out[(*inside[:axis], slice(-width, None))] = 0
    out[inside] = source


def onnx_graph(case: ViewCase, source: Array) -> tuple[list[onnx.NodeProto], dict[str, Array]]:
    """The nodes that make `y`, and their inputs."""
    node, inputs = onnx.helper.make_node, {"x": source}
    if case.pad:
        inputs["pads"] = np.full(2 * source.ndim, case.pad)
        return [node("Pad", [*inputs], ["y"])], inputs
    if case.lists == "outer":
        inputs["rows"], inputs["columns"] = (each.reshape(-1) for each in case.index)
        first = node("Gather", ["x", "rows"], ["t"])
        return [first, node("Gather", ["t", "columns"], ["y"], axis=1)], inputs
    if case.lists:
        inputs = {"x": source.reshape(-1), "at": np.ravel_multi_index(case.index, case.shape)}
        return [node("GatherElements", [*inputs], ["y"])], inputs
    if not case.cast:
        return [node("Transpose", ["x"], ["y"], perm=case.order)], inputs
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(case.cast))
    if not case.order:
        return [node("Cast", ["x"], ["y"], to=to)], inputs
    return [
        node("Transpose", ["x"], ["t"], perm=case.order),
        node("Cast", ["t"], ["y"], to=to),
    ], inputs
