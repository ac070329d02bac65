from dataclasses import replace

import cases
import mindspore
from harness import Framework, refused, same


def strided_slice(case):
    operator = mindspore.ops.StridedSlice(*(case.arguments[name] for name in cases.MASKS))
    vectors = (tuple(case.arguments[name]) for name in ("begin", "end", "strides"))
    return operator(mindspore.Tensor(case.source), *vectors).asnumpy()


def entries_with(case, mask):
    return {i for i in range(case.arguments[mask].bit_length()) if case.arguments[mask] >> i & 1}


def is_safe(case):
    """Outside these bounds MindSpore may crash, or read past its input."""
    begin, strides = case.arguments["begin"], case.arguments["strides"]
    ellipsis, new, shrunk = (entries_with(case, mask) for mask in cases.MASKS[2:])
    special = [*ellipsis, *new, *shrunk]
    if 0 in case.shape or not 0 < len(begin) <= len(case.shape):
        return False
    if len(set(special)) < len(special) or max(special, default=0) >= len(begin):
        return False
    slicing = [entry for entry in range(len(begin)) if entry not in ellipsis | new]
    for i, entry in enumerate(slicing):
        length = case.shape[i - len(slicing) if entry > min(ellipsis, default=entry) else i]
        if strides[entry] < 0 and begin[entry] >= length:
            return False
    return max(map(abs, strides)) < cases.INT32_MAX


def safe_slice(rng):
    while not is_safe(case := cases.strided_slice(rng)):
        pass
    return case


def as_numpy_index(case):
    ellipsis, new, shrunk = (entries_with(case, mask) for mask in cases.MASKS[2:])

    def term(entry):
        begin, end, stride = (case.arguments[name][entry] for name in ("begin", "end", "strides"))
        if entry in ellipsis | new:
            return ... if entry in ellipsis else None
        if entry in shrunk:
            return begin
        start = None if entry in entries_with(case, "begin_mask") else begin
        return slice(start, None if entry in entries_with(case, "end_mask") else end, stride)

    return tuple(map(term, range(len(case.arguments["begin"]))))


def picks_wrong_elements(case, ours, theirs):
    """After a new axis or an ellipsis it may slice the wrong axis, and it may lose a reversal."""
    shifts_axes = case.arguments["new_axis_mask"] or case.arguments["ellipsis_mask"]
    at_risk = shifts_axes or min(case.arguments["strides"]) < 0
    if not at_risk or refused(ours) or refused(theirs) or ours.shape != theirs.shape:
        return False
    return same(ours, case.source[as_numpy_index(case)])


def test_strided_slice(compare):
    def masks_the_begin_of_a_shrunk_axis(case, ours, theirs):
        both = entries_with(case, "begin_mask") & entries_with(case, "shrink_axis_mask")
        begin = [0 if entry in both else at for entry, at in enumerate(case.arguments["begin"])]
        as_read = replace(case, arguments=case.arguments | {"begin": begin})
        served = compare.serve(as_read)
        return same(theirs, served) or (both and picks_wrong_elements(as_read, served, theirs))

    def refuses_an_unused_zero_stride(case, ours, theirs):
        return refused(theirs) and 0 in case.arguments["strides"]

    refusals = (IndexError, RuntimeError, ValueError)
    framework = Framework(f"MindSpore {mindspore.__version__}", strided_slice, refusals)
    departures = [
        masks_the_begin_of_a_shrunk_axis,
        refuses_an_unused_zero_stride,
        picks_wrong_elements,
    ]
    compare("strided slice", safe_slice, framework, departures)
