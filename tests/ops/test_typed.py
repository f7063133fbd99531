"""The ops that work in a named dtype, against NumPy."""

import numpy as np
import pytest

import nbla as nn
from nbla._core import OpType

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
BINARY = {
    "Add2": np.add,
    "Sub2": np.subtract,
    "Mul2": np.multiply,
    "Maximum2": np.maximum,
    "Minimum2": np.minimum,
    "Equal": np.equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
}


@pytest.fixture(params=["off", "always"], autouse=True)
def plan_mode(request):
    nn.set_plan_mode(request.param)


def draw(dtype, *shape):
    rng = np.random.default_rng(sum(shape))
    if dtype == "float64":
        return rng.standard_normal(shape)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def run(op, inputs, *arguments):
    y = OpType(op).call(tuple(map(nn.Variable.from_numpy_array, inputs)), arguments)
    y.forward(clear_buffer=True)
    return y.d


def same(got, expected):
    assert got.dtype == expected.dtype
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-12, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", [*INTEGERS, "float64"])
def test_values(dtype):
    a, b = draw(dtype, 2, 3, 4), draw(dtype, 3, 1)
    for name, function in BINARY.items():
        same(run("TypedBinary", [a, b], dtype, name), function(a, b))
    same(run("TypedSelect", [a > b, a, b], dtype), np.maximum(a, b))
    same(run("TypedReduce", [a], dtype, "Add2", True), a.cumsum(1, dtype))
    same(run("TypedReduce", [a], dtype, "Mul2", False), a.prod(1, dtype, keepdims=True))
    same(run("TypedMatMul", [a, a.swapaxes(1, 2)], dtype), a @ a.swapaxes(1, 2))
    same(run("TypedArgSort", [a], dtype, False), a.argsort(kind="stable"))
    same(run("TypedTranspose", [a], dtype, (2, 0, 1)), a.transpose(2, 0, 1))
    same(run("TypedGather", [a, np.int64([2, 0])], dtype, 1, 0), a[:, [2, 0]])
    np.add.at(sums := a[0].copy(), [2, 0, 2], a[1])
    same(run("TypedScatter", [a[0], np.int64([2, 0, 2]), a[1]], dtype, "Add2"), sums)


def test_the_edges_of_integer_arithmetic():
    least = np.iinfo(np.int64).min
    same(
        run("TypedBinary", [np.int64([least, -7, 7]), np.int64([-1, 2, -2])], "int64", "Div2"),
        np.int64([least, -3, -3]),
    )
    same(
        run("TypedBinary", [np.int64([3, 2, -1]), np.int64([39, -1, -3])], "int64", "Pow2"),
        np.int64([3**39, 0, -1]),
    )
    same(
        run("TypedBinary", [np.int8([-8, -8, 8]), np.int8([1, 99, -1])], "int8", "ShiftRight"),
        np.int8([-4, -1, 0]),
    )


def test_sorting_keeps_ties_in_order_and_counts_nan_as_largest():
    x = np.float64([1, np.nan, 3, 1, 3])
    assert run("TypedArgSort", [x], "float64", False).tolist() == [0, 3, 2, 4, 1]
    assert run("TypedArgSort", [x], "float64", True).tolist() == [1, 2, 4, 0, 3]


def test_float64_has_gradients():
    a, b = (
        nn.Variable.from_numpy_array(draw("float64", *shape), need_grad=True) for shape in ((1, 2, 3), (3,))
    )
    product = OpType("TypedBinary").call((a, b), ("float64", "Mul2"))
    waves = OpType("TypedUnary").call((product,), ("Sin",))
    y = OpType("TypedReduce").call((waves,), ("float64", "Add2", False))
    a.grad.zero()
    b.grad.zero()
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    slope = np.cos(a.d * b.d)
    np.testing.assert_allclose(a.g, slope * b.d, atol=1e-6)
    np.testing.assert_allclose(b.g, (slope * a.d).sum((0, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("op", "inputs", "arguments", "message"),
    [
        ("TypedCast", [[1]], ["int7"], "name of a dtype"),
        ("TypedReinterpret", [[1]], ["int8", "int64"], "cannot be read as"),
        ("TypedBinary", [[1], [0]], ["int64", "Div2"], "divided by zero"),
        ("TypedBinary", [[1], [1]], ["float64", "BitAnd"], "takes integers"),
        ("TypedBinary", [[1, 2], [1, 2, 3]], ["int64", "Add2"], "do not broadcast"),
        ("TypedMatMul", [[[[1, 2]]], [[[1, 2]]]], ["int64"], "must have shapes"),
        ("TypedScatter", [[[1]], [1], [[2]]], ["int64", "Assign"], "positions must be from 0 to 0"),
    ],
)
def test_refusals(op, inputs, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        run(op, map(np.int64, inputs), *arguments)
