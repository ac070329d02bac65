import functools
from dataclasses import replace

import cases
import numpy as np
import onnx
import onnxruntime
from departures import (
    by_position,
    by_running_sum,
    count_in_double,
    keeps_a_running_sum,
    refuses_rank_0,
    takes_integers_as_doubles,
)
from harness import Framework, refused, same
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

NAME = f"ONNX Runtime {onnxruntime.__version__}"
REFUSALS = (Fail, InvalidArgument, RuntimeException)
RANGE_INPUTS = ("start", "limit", "delta")
SLICE_INPUTS = ("data", "starts", "ends", "axes", "steps")

onnxruntime.set_default_logger_severity(4)


def model(operator, inputs):
    """One node. `inputs` are (name, dtype) pairs, and an omitted one has an empty name."""

    def declare(name, dtype):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)

    graph = helper.make_graph(
        [helper.make_node(operator, [name for name, _ in inputs], ["out"])],
        operator,
        [declare(name, dtype) for name, dtype in inputs if name],
        [declare("out", inputs[0][1])],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


@functools.cache
def session(operator, inputs):
    serialized = model(operator, inputs).SerializeToString()
    return onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])


def run(operator, order, feed):
    inputs = tuple((name, feed[name].dtype) if name in feed else ("", None) for name in order)
    return session(operator, inputs).run(None, feed)[0]


def onnx_slice(case):
    feed = {name: np.array(values, np.int64) for name, values in case.arguments.items()}
    return run("Slice", SLICE_INPUTS, {"data": case.source, **feed})


def onnx_range(case):
    return run("Range", RANGE_INPUTS, dict(zip(RANGE_INPUTS, case.typed_arguments, strict=True)))


def inferred_count(case):
    """What ONNX's own shape inference says."""
    constant = model("Range", [(name, case.dtype) for name in RANGE_INPUTS])
    del constant.graph.input[:]
    constant.graph.initializer.extend(
        map(onnx.numpy_helper.from_array, case.typed_arguments, RANGE_INPUTS)
    )
    (output,) = onnx.shape_inference.infer_shapes(constant).graph.output
    return output.type.tensor_type.shape.dim[0].dim_value


def subtracts_in_double(case, ours, theirs):
    """Its count is then not the one that ONNX infers for the same model. The server's is."""
    return (
        not case.is_integer
        and not refused(ours)
        and same(ours, by_position(case, inferred_count(case)))
        and same(theirs, by_running_sum(case, count_in_double(case)))
    )


def test_slice(compare):
    def reverses_to_the_largest_end(case, ours, theirs):
        """Going backward, it reads an end of INT32_MAX or INT64_MAX as "through the first"."""
        ends = list(case.arguments["ends"])
        for entry, step in enumerate(case.arguments.get("steps", [])):
            if step < 0 and ends[entry] in (cases.INT32_MAX, cases.INT64_MAX):
                ends[entry] = -cases.INT64_MAX
        as_read = replace(case, arguments=case.arguments | {"ends": ends})
        return not refused(ours) and ours.size == 0 and same(theirs, compare.serve(as_read))

    departures = [refuses_rank_0, reverses_to_the_largest_end]
    compare("ONNX slice", cases.onnx_slice, Framework(NAME, onnx_slice, REFUSALS), departures)


def test_range(compare):
    generate = cases.ranges("onnx", ["int16", "int32", "int64", "float32", "float64"])
    departures = [takes_integers_as_doubles, keeps_a_running_sum, subtracts_in_double]
    compare("range", generate, Framework(NAME, onnx_range, REFUSALS), departures)
