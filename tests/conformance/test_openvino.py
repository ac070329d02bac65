"""OpenVINO has each operator twice: in its core, which folds constants, and in each plugin."""

import dataclasses
import functools

import cases
import numpy as np
import openvino as ov
from departures import (
    by_position,
    by_running_sum,
    count_in_double,
    keeps_a_running_sum,
    refuses_rank_0,
    takes_integers_as_doubles,
)
from harness import Framework, same
from openvino import opset13, passes

CORE = f"OpenVINO {ov.__version__.split('-')[0]} core"
PLUGIN = CORE.replace("core", "CPU plugin")
REFUSALS = (RuntimeError,)


def fold(operator, *inputs):
    model = ov.Model([operator(*map(opset13.constant, inputs))], [])
    passes.ConstantFolding().run_on_model(model)
    return model.get_result().input_value(0).get_node().get_data().copy()


@functools.cache
def compile_for_cpu(operator, signature):
    parameters = [opset13.parameter(list(shape), dtype) for shape, dtype in signature]
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return ov.Core().compile_model(ov.Model([operator(*parameters)], parameters), "CPU", options)


def infer(operator, first, *others):
    signature = [((-1,) * first.ndim, first.dtype), *((x.shape, x.dtype) for x in others)]
    return compile_for_cpu(operator, tuple(signature))([first, *others])[0]


def slice_inputs(case, dtype):
    arguments = {"steps": [1] * len(case.arguments["starts"]), **case.arguments}
    names = [name for name in ("starts", "ends", "steps", "axes") if name in arguments]
    return case.source, *(np.array(arguments[name], dtype) for name in names)


def range_node(start, limit, delta):
    return opset13.range(start, limit, delta, start.get_element_type())


def slices_safe_for_the_plugin(rng):
    """It keeps only the low 32 bits of an input, and overflows on a step near 2^31.

    It checks neither axes nor steps, and with bad ones it reads past its input or hangs.
    """
    while True:
        case = cases.onnx_slice(rng)
        rank = len(case.shape)
        axes, steps = case.arguments.get("axes", []), case.arguments.get("steps", [])
        distinct_axes = {axis % rank for axis in axes if -rank <= axis < rank}
        if len(distinct_axes) == len(axes) and all(0 < abs(step) < 2**16 for step in steps):
            break
    clipped = {
        name: [max(-cases.INT32_MAX - 1, min(cases.INT32_MAX, value)) for value in values]
        for name, values in case.arguments.items()
    }
    return dataclasses.replace(case, arguments=clipped)


def ranges_safe_for_the_plugin(rng):
    """An integer delta of 0 kills the process, and a distance past int32 can fill its memory."""
    while True:
        case = cases.ranges("openvino", ["int32", "float32"])(rng)
        reach = abs(case.limit - case.start) + abs(case.delta)
        if case.delta != 0 and not (case.is_integer and reach > cases.INT32_MAX):
            return case


def counts_without_signs(case, ours, theirs):
    """It divides two magnitudes in the range's type, so it also counts a range that points away."""
    start, limit, delta = case.typed_arguments
    count = int(np.ceil(abs(limit - start) / abs(delta)))
    return same(ours, by_position(case, count_in_double(case))) and same(
        theirs, by_running_sum(case, count)
    )


def test_slice_in_the_core(compare):
    core = Framework(CORE, lambda case: fold(opset13.slice, *slice_inputs(case, "int64")), REFUSALS)
    compare("ONNX slice", cases.onnx_slice, core, [refuses_rank_0])


def test_slice_in_the_plugin(compare):
    plugin = Framework(
        PLUGIN, lambda case: infer(opset13.slice, *slice_inputs(case, "int32")), REFUSALS
    )
    compare("ONNX slice", slices_safe_for_the_plugin, plugin, [refuses_rank_0])


def test_range_in_the_core(compare):
    types = ["int8", "int16", "int32", "int64", "uint8", "uint32", "float16", "float32", "float64"]
    core = Framework(CORE, lambda case: fold(range_node, *case.typed_arguments), REFUSALS)
    compare("range", cases.ranges("openvino", types), core, [takes_integers_as_doubles])


def test_range_in_the_plugin(compare):
    plugin = Framework(PLUGIN, lambda case: infer(range_node, *case.typed_arguments), REFUSALS)
    compare(
        "range", ranges_safe_for_the_plugin, plugin, [keeps_a_running_sum, counts_without_signs]
    )
