"""The steps of a view, against ONNX Runtime's operators."""

import ctypes
import functools

import numpy as np
import onnxruntime
import pytest
import step_cases
from harness import Framework
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

NAME = f"ONNX Runtime {onnxruntime.__version__}"
REFUSALS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.RuntimeException)

onnxruntime.set_default_logger_severity(4)


@functools.cache
def session(operator, inputs, attributes):
    """`inputs` are pairs of a name and ONNX's type, and `attributes` of a name and a value."""
    attributes = dict(attributes)
    graph = helper.make_graph(
        [helper.make_node(operator, [name for name, _ in inputs], ["out"], **attributes)],
        operator,
        [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs],
        [helper.make_tensor_value_info("out", attributes.get("to", inputs[0][1]), None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Thousands of sessions are kept.
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(operator, case):
    """It passes values by their bytes, since the runtime's NumPy interface lacks bfloat16."""
    arrays = {"data": case.source, **case.inputs}
    kinds = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in arrays.items()}
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    feed = {name: wrap(array, kinds[name]) for name, array in arrays.items()}
    ready = session(operator, tuple(kinds.items()), tuple(case.attributes.items()))
    (result,) = ready.run_with_ort_values(None, feed)
    data = ctypes.string_at(result.data_ptr(), result.tensor_size_in_bytes())
    dtype = helper.tensor_dtype_to_np_dtype(result.element_type())
    return np.frombuffer(data, dtype).reshape(result.shape())


@pytest.mark.parametrize("operator", ["Transpose", "Gather", "Pad", "Cast"])
def test_step(compare, operator):
    framework = Framework(NAME, functools.partial(run, operator), REFUSALS)
    compare(operator, getattr(step_cases, operator.lower()), framework)


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"])
def test_reduction(compare, operator):
    framework = Framework(NAME, functools.partial(run, operator), REFUSALS)
    compare(operator, functools.partial(step_cases.reduce, operator), framework)
