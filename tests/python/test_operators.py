"""Tensors and views in Python's operators and NumPy's functions, beside NumPy's arrays."""

import asyncio
import itertools
import math
import operator as op
from fractions import Fraction

import numpy as np
import programs
import pytest
from harness import about_the_client_alone, assert_same

import tensorslice

pytestmark = [about_the_client_alone, pytest.mark.filterwarnings("ignore")]

ARRAYS = {
    "a": np.array([1, 2, 3, 4]),
    "b": np.array([1, 2, 3, 9]),
    "matrix": np.arange(-4, 12, dtype="f4").reshape(4, 4),
    "flags": np.array([True, False, True, True]),
    "complex": np.array([1j, 2, np.nan, 4]),
    "days": np.array([1, 2, 3, 4], "M8[D]"),
    "two": np.array(2, "u1"),
    "zero": np.array(0.0),
    "false": np.array(False),
    "single": np.array([3]),
    "empty": np.empty((0, 4), int),
}
OTHERS = [
    *(2, 300, 2.5, 1j, True, Fraction(1, 2), None, "text", np.int8(3), np.float32(2)),
    *([1, 2, 3, 9], (1, 0, 3, 0), range(4), [1, 2], np.array([[9], [2]])),
    *(np.datetime64(2, "D"), np.ma.masked_equal([1, 2, 0, 4], 2)),
]
BINARY = [
    *(op.eq, op.ne, op.lt, op.le, op.gt, op.ge, op.add, op.sub, op.mul, op.matmul, op.truediv),
    *(op.floordiv, op.mod, divmod, op.pow, op.and_, op.or_, op.xor, op.lshift, op.rshift),
    *(op.contains, np.equal, np.maximum, np.subtract.outer),
]
UNARY = {
    **{f.__name__: f for f in (op.neg, op.pos, abs, op.invert, op.not_, op.index, len, list)},
    **{f.__name__: f for f in (bool, int, float, complex, math.floor, sum, max, any)},
    **{f.__name__: f for f in (np.sqrt, np.modf, np.add.reduce, np.mean, np.sort, np.cumsum)},
    **{f.__name__: f for f in (np.transpose, np.ravel, np.squeeze, np.flip, np.real, np.round)},
    **{f.__name__: f for f in (np.shape, np.result_type, np.zeros_like, np.nonzero, np.unique)},
    "reversed": lambda x: list(reversed(x)),
    "as an index": lambda x: np.arange(10, 20)[x],
    "as an index of a list": lambda x: [5, 6, 7][x],
    "in place": lambda x: op.iadd(np.ones(4), x),
    "where": lambda x: np.add(1, np.ones(4), out=np.zeros(4), where=x != 2),
    "moveaxis": lambda x: np.moveaxis(x, 0, -1),
    "rollaxis": lambda x: np.rollaxis(x, -1),
    "reshape": lambda x: np.reshape(x, (-1, 1)),
    "astype": lambda x: np.astype(x, "c16"),
    "concatenate": lambda x: np.concatenate([x, x]),
    "split": lambda x: np.split(x, 2),
}
KINDS = {"tensor": lambda tensor: tensor, "view": lambda tensor: tensor.lazy[...]}


@pytest.fixture(scope="module")
def address():
    with programs.Server(local=True) as running:
        yield running.local_address


@pytest.fixture(scope="module")
def tensors(address):
    with tensorslice.connect(address, timeout=60) as client:
        yield {name: client.upload(name, array) for name, array in ARRAYS.items()}


def describe(value):
    if isinstance(value, tuple | list):
        return type(value), [describe(each) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, repr(value.tolist())
    return type(value), repr(value)


def outcome(function, *operands):
    try:
        return describe(function(*operands))
    except (TypeError, ValueError, IndexError, ArithmeticError) as error:
        return next(k for k in type(error).__mro__ if k.__module__ == "builtins")


@pytest.mark.parametrize("function", BINARY, ids=lambda function: function.__name__)
def test_two_operands(tensors, function):
    pairs = [(tensors[name], ARRAYS[name]) for name in ARRAYS]
    pairs += [(tensors[name].T, ARRAYS[name].T) for name in ("matrix", "b", "two")]
    for (ours, array), (other, plain) in itertools.product(pairs, pairs + [(x, x) for x in OTHERS]):
        assert outcome(function, ours, other) == outcome(function, array, plain), (array, plain)
        assert outcome(function, other, ours) == outcome(function, plain, array), (plain, array)


@pytest.mark.parametrize("kind", KINDS)
def test_one_operand(tensors, kind):
    for (label, function), (name, array) in itertools.product(UNARY.items(), ARRAYS.items()):
        ours = KINDS[kind](tensors[name])
        assert outcome(function, ours) == outcome(function, array), (label, name)


def test_two_tensors_are_compared_by_their_elements(tensors):
    assert np.mean(tensors["a"] == tensors["b"]) == 0.75


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_written_into_a_copy(tensors, kind):
    remote = KINDS[kind](tensors["a"])
    for write in (
        lambda: np.add(1, ARRAYS["a"], out=remote),
        lambda: np.add.at(remote, [0], 1),
        lambda: np.cumsum(ARRAYS["a"], 0, None, remote),
        lambda: np.copyto(remote, 0),
        lambda: np.put(remote, [0], 1),
    ):
        with pytest.raises(TypeError):
            write()


def test_hashes_steps_and_shapes_read_nothing(address, tensors):
    with tensorslice.connect(address) as client:
        first, second, folder = client["matrix"], client["matrix"], client.folder()
    keys = [first, second, first.T, first.T]
    places = {key: place for place, key in enumerate(keys)}
    assert [places[key] for key in keys] == [0, 1, 2, 3]
    assert np.shape(first.T) == (4, 4) and folder == client.folder() != client.folder("other")
    with pytest.raises(ValueError, match="ambiguous"):
        bool(first)


@pytest.mark.parametrize("module", ["numpy.mine", "xarray.mine", "mine"])
def test_the_callers_module_makes_no_difference(tensors, module):
    scope = {"__name__": module, "t": tensors["matrix"], "np": np}
    turned, cast, chunks = eval("t.transpose(np.array([1, 0])), t.astype('i2'), t.chunks", scope)
    assert (type(turned), type(cast), chunks) == (tensorslice.View, tensorslice.View, None)
    assert_same(turned.read(), ARRAYS["matrix"].T.copy())


@pytest.mark.parametrize("kind", KINDS)
def test_asyncio_handles_refuse_every_operator(address, tensors, kind):
    async def main():
        async with tensorslice.connect_async(address) as client:
            return [KINDS[kind](await client.open("two")) for _ in range(2)]

    first, second = asyncio.run(main())
    assert len({first, second, first}) == 2
    for function, other in itertools.product(BINARY, [second, 1, None]):
        with pytest.raises(TypeError, match="await"):
            function(first, other)
    for function in bool, int, float, abs, iter, np.transpose:
        with pytest.raises(TypeError, match="await"):
            function(first)
