import cases
import tensorflow as tf
from harness import Framework

NAME = f"TensorFlow {tf.__version__}"
REFUSALS = (tf.errors.InvalidArgumentError,)


def strided_slice(case):
    arguments = {
        name: value if name in cases.MASKS else tf.constant(value, tf.int64)
        for name, value in case.arguments.items()
    }
    return tf.raw_ops.StridedSlice(input=tf.constant(case.source), **arguments)


def tf_range(case):
    start, limit, delta = map(tf.constant, case.typed_arguments)
    return tf.raw_ops.Range(start=start, limit=limit, delta=delta)


def test_strided_slice(compare):
    compare("strided slice", cases.strided_slice, Framework(NAME, strided_slice, REFUSALS))


def test_range(compare):
    generate = cases.ranges(
        "tensorflow", ["int32", "int64", "float16", "bfloat16", "float32", "float64"]
    )
    compare("range", generate, Framework(NAME, tf_range, REFUSALS))
