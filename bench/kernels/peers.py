"""NumPy, PyTorch and ONNX Runtime, in every way that might be their fastest.

Views, sessions and bindings are made beforehand, as tensorslice's plan is.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime
import torch

from . import view_peers
from .cases import Array, ListCase, RangeCase, ViewCase
from .measure import Way
from .native import THREAD_COUNTS
from .workload import Workload

COPY = "plain copy"
ALLOCATING = ("flip", "pad", "index")  # These methods take no output.


def versions() -> dict[str, str]:
    return {
        "NumPy": np.__version__,
        "PyTorch": str(torch.__version__),
        "ONNX Runtime": onnxruntime.__version__,
    }


def numpy_ways(workload: Workload) -> Iterator[Way]:
    case, source, out = workload.case, workload.source, workload.out
    if isinstance(case, RangeCase):
        run = partial(np.arange, case.count, dtype=case.dtype)
        yield Way("NumPy", "arange", run, returns_result=True)
    elif isinstance(case, ViewCase):
        for method, view in view_peers.numpy_methods(case, source, out):
            yield Way("NumPy", method, view, returns_result=method in ALLOCATING)
    elif isinstance(case, ListCase):
        # The default mode would copy the output twice.
        yield Way("NumPy", "take", partial(source.take, case.rows, 0, out, "clip"))
    else:
        yield Way("NumPy", "copyto", partial(np.copyto, out, source[case.terms]))


def torch_methods(workload: Workload) -> Iterator[tuple[str, Callable[[], object]]]:
    case = workload.case
    if isinstance(case, ViewCase):
        yield from view_peers.torch_methods(case, workload)
        return
    source, out = torch.from_numpy(workload.source), torch.from_numpy(workload.out)
    if isinstance(case, RangeCase):
        yield "arange", partial(torch.arange, case.count, out=out)
    elif isinstance(case, ListCase):
        rows = torch.from_numpy(case.rows)
        yield "index_select", partial(torch.index_select, source, 0, rows, out=out)
    else:
        # PyTorch has no negative steps.
        backward = [axis for axis, kept in enumerate(case.positions) if kept.step < 0]
        forward = [kept[::-1] if kept.step < 0 else kept for kept in case.positions]
        view = source[tuple(slice(kept.start, kept.stop, kept.step) for kept in forward)]
        out = out.view(view.shape)
        if not backward:
            yield "copy_", partial(out.copy_, view)
            return
        yield "flip", partial(torch.flip, view, backward)
        if len(backward) == 1:
            order = torch.arange(view.shape[backward[0]] - 1, -1, -1)
            yield "index_select", partial(torch.index_select, view, backward[0], order, out=out)


def torch_ways(workload: Workload) -> Iterator[Way]:
    for method, run in torch_methods(workload):
        for threads in THREAD_COUNTS:
            prepare = partial(torch.set_num_threads, threads)
            yield Way("PyTorch", f"{method}, {threads} threads", run, prepare, method in ALLOCATING)


def onnx_graph(workload: Workload) -> tuple[list[onnx.NodeProto], dict[str, Array], list[int]]:
    """The nodes, their inputs, and the shape of their output `y`."""
    case, source, node = workload.case, workload.source, onnx.helper.make_node
    inputs: dict[str, Array]
    if isinstance(case, RangeCase):
        arguments = {"start": 0, "limit": case.count, "delta": 1}
        inputs = {name: np.array(value, case.dtype) for name, value in arguments.items()}
        return [node("Range", [*inputs], ["y"])], inputs, [case.count]
    if isinstance(case, ViewCase):
        return *view_peers.onnx_graph(case, source), [*workload.out.shape]
    if isinstance(case, ListCase):
        inputs = {"x": source, "rows": case.rows}
        return [node("Gather", [*inputs], ["y"])], inputs, [*workload.out.shape]

    shape = [len(kept) for kept in case.positions]
    if case.column_major and source.size == workload.out.size:
        return [node("Transpose", ["x"], ["y"])], {"x": source.T}, shape
    positions = case.positions[::-1] if case.column_major else case.positions
    stored = source.T if case.column_major else source
    # Naming a whole axis would keep Slice from merging it with its neighbours.
    axes = [axis for axis, kept in enumerate(positions) if kept != range(stored.shape[axis])]
    cut = [positions[axis] for axis in axes]
    inputs = {
        "x": stored,
        "starts": np.array([kept.start for kept in cut]),
        "ends": np.array([kept.stop if kept.stop >= 0 else -(2**62) for kept in cut]),
        "axes": np.array(axes),
        "steps": np.array([kept.step for kept in cut]),
    }
    if case.column_major:
        return [node("Slice", [*inputs], ["t"]), node("Transpose", ["t"], ["y"])], inputs, shape
    return [node("Slice", [*inputs], ["y"])], inputs, shape


def onnx_ways(workload: Workload) -> Iterator[Way]:
    def describe(name: str, array: Array) -> onnx.ValueInfoProto:
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, element, array.shape)

    nodes, inputs, shape = onnx_graph(workload)
    out = workload.out.reshape(shape)
    graph = onnx.helper.make_graph(
        nodes, "case", [describe(*item) for item in inputs.items()], [describe("y", out)]
    )
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 13)]
    )
    for threads in THREAD_COUNTS:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Idle workers would otherwise spin through the next contender's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        element = onnx.helper.np_dtype_to_tensor_dtype(out.dtype)
        binding.bind_output("y", "cpu", 0, element, shape, out.ctypes.data)
        # The binding only borrows the inputs, so the call keeps them alive.
        run = partial(run_bound, session, binding, inputs)
        yield Way("ONNX Runtime", f"{nodes[-1].op_type}, {threads} threads", run)


def plain_copies(workload: Workload) -> Iterator[Way]:
    """As many bytes from the source's start, for a transposition to be compared with."""
    out = workload.out.reshape(-1)
    source = workload.source.reshape(-1, order="A")[: out.size]
    yield Way(COPY, "copyto", partial(np.copyto, out, source), checked=False)
    for threads in THREAD_COUNTS:
        run = partial(torch.from_numpy(out).copy_, torch.from_numpy(source))
        yield Way(
            COPY, f"{threads} threads", run, partial(torch.set_num_threads, threads), checked=False
        )


def run_bound(
    session: onnxruntime.InferenceSession, binding: onnxruntime.IOBinding, _inputs: object
) -> None:
    session.run_with_iobinding(binding)
