"""Function objects, hooks and PythonFunction."""

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.function import PythonFunction
from nnabla.parameter import get_parameter
from shortcuts import arr, leaf, same, trace, train, value, var


def test_function_introspection():
    x = var(np.ones((1, 1, 4, 4))).apply(name="image")
    y = PF.convolution(x, 2, (3, 3), with_bias=False)
    f = y.parent
    assert f.name == f.info.type_name == "Convolution" and f.need_grad
    assert (
        f.arguments
        == f.info.args
        == {
            "base_axis": 1,
            "pad": [0, 0],
            "stride": [1, 1],
            "dilation": [1, 1],
            "group": 1,
            "channel_last": False,
        }
    )
    assert f.inputs == [x, get_parameter("conv/W")] and f.outputs == [y]
    assert [v.name for v in f.inputs] == ["image", "W"]
    assert f == y.parent and len({f, y.parent}) == 1 and f not in [None]
    assert F.sum(x).parent.arguments == {"axes": [0, 1, 2, 3], "keep_dims": False}


def test_operator_function_names():
    x = var([1])
    built = [x + x, x - x, x * x, x / x, x**x, x + 1, x - 1, 1 - x, -x, x / 2, 2 / x, x**2, 2**x]
    assert [y.parent.name for y in built] == [
        "Add2",
        "Sub2",
        "Mul2",
        "Div2",
        "Pow2",
        "AddScalar",
        "AddScalar",
        "RSubScalar",
        "MulScalar",
        "MulScalar",
        "RDivScalar",
        "PowScalar",
        "RPowScalar",
    ]


def test_calling_a_function_object_on_other_variables():
    f = F.mul_scalar(var([0]), 2).parent
    x, y = leaf([1, 2]), nn.Variable()
    f.setup([x], [y])
    f.forward([x], [y])
    same(y.d, [2, 4])
    x.g, y.g = 10, 1
    f.backward([x], [y])
    same(x.g, [12, 12])
    x.g = np.float32("nan")
    f.backward([x], [y], accum=[False])
    same(x.g, [2, 2])
    x.need_grad = False
    f.backward([x], [y])
    same(x.g, [2, 2])


def test_inactive_inputs_are_not_computed():
    x = var([1])
    y = F.add_n(x * 2, F.exp(x))
    y.parent.set_active_input_mask([True, False])
    assert trace(y.forward) == ["MulScalar", "AddN"]
    same(y.d, [2])


def test_hooks():
    events = []
    y = leaf([1]) * 2
    nn.set_function_pre_hook("check", lambda f: events.append("global pre"))
    nn.set_function_post_hook("check", lambda f: events.append("global post"))
    try:
        y.forward(
            function_pre_hook=lambda f: events.append("pre"),
            function_post_hook=lambda f: events.append(float(f.outputs[0].d[0])),
        )
        y.backward()
    finally:
        nn.unset_function_pre_hook("check")
        nn.unset_function_post_hook("check")
    y.forward()
    assert events == ["global pre", "pre", 2.0, "global post", "global pre", "global post"]


class Square(PythonFunction):
    """Always adds to the input gradient, as many user functions do."""

    def __init__(self):  # deliberately does not call the base constructor
        self.calls = []

    @property
    def name(self):
        return "Square"

    def min_outputs(self):
        return 1

    def grad_depends_input_data(self, i, j):
        return True

    def grad_depends_output_data(self, i, o):
        return False

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        outputs[0].data.copy_from(inputs[0].data ** 2)

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        self.calls.append((list(propagate_down), list(accum)))
        inputs[0].g += 2 * inputs[0].d * outputs[0].g


def test_python_function():
    x, square = leaf([3]), Square()
    y = square(x * 1) * 1
    for _ in range(2):
        y.forward(clear_no_need_grad=True)
        y.backward()
    same(y.d, [9])
    same(x.g, [12])
    assert square.calls == [([True], [False])] * 2
    assert y.parent.inputs[0].parent.info.type_name == "Square"
    same(Square()(arr([4])).data, [16])
    with nn.auto_forward():
        same(Square()(x).d, [9])


def test_python_function_needs_a_registered_backward_for_nn_grad():
    import nnabla.backward_functions as registry

    class Registered(Square):
        name = "RegisteredSquare"

    registry.register(
        "RegisteredSquare",
        lambda grads, inputs, input_shapes, outputs, output_shapes: 2 * inputs[0] * grads[0],
    )
    x = leaf([3])
    same(value(nn.grad([Registered()(x)], [x])[0]), [6])


class Delegating(PythonFunction):
    """Runs a built-in function, as libraries that choose between layers do."""

    def __init__(self, function):
        self.function = function

    def setup_impl(self, inputs, outputs):
        self.function.setup(inputs, outputs)

    def forward_impl(self, inputs, outputs):
        self.function.forward(inputs, outputs)

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        self.function.backward(inputs, outputs, accum)


def test_a_delegated_function_keeps_what_its_gradient_needs():
    x = leaf([[[1, 2], [4, 3]]])
    train(Delegating(F.max_pooling(x, (2, 2)).parent)(x))
    same(x.g, [[[0, 0], [1, 0]]])


@pytest.mark.parametrize("seed", [-1, 7])
def test_a_delegated_dropout_draws_anew_and_remembers_its_mask(seed):
    x = leaf(np.ones(200))
    y = Delegating(F.dropout(x, 0.5, seed).parent)(x)
    first = value(y)
    train(y)
    assert not np.array_equal(first, y.d)
    same(x.g, y.d)


def test_one_function_object_serves_two_sets_of_variables_in_turn():
    first, second = leaf([[[1, 2], [4, 3]]]), leaf([[[9, 2], [4, 3]]])
    f = F.max_pooling(nn.Variable(first.shape), (2, 2)).parent
    pairs = [([x], [nn.Variable()]) for x in (first, second)]
    for inputs, outputs in pairs:
        f.forward(inputs, outputs)
    for inputs, outputs in pairs:
        outputs[0].g = 1
        f.backward(inputs, outputs)
    same(first.g, [[[0, 0], [1, 0]]])
    same(second.g, [[[1, 0], [0, 0]]])


def test_a_function_from_a_factory_becomes_the_node_that_it_makes():
    f, x = nn.function.ReLU(nn.get_current_context(), False), var([-1, 2])
    f.tags["mine"], before = 1, hash(f)
    y = f(x)
    assert f == y.parent and f.inputs == [x] and y.parent.tags == {"mine": 1} and hash(f) == before
    same(value(y), [0, 2])


def test_only_a_sharing_reshape_is_in_place():
    x = var([1, 2])
    shared, copied = x.reshape((2, 1)).parent, F.reshape(x, (2, 1), inplace=False).parent
    assert (shared.inplace_data(0), shared.inplace_data_with(0), copied.inplace_data(0)) == (1, 0, 0)


def test_an_exception_in_a_hook_or_a_python_function_comes_out_as_it_is():
    class Failing(Square):
        def forward_impl(self, inputs, outputs):
            raise KeyError("mine")

    x = leaf([3])
    y = F.exp(x * 0)
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        y.forward(function_post_hook=lambda f: 1 / 0)
    with pytest.raises(KeyError, match="mine"):
        Failing()(x).forward()
    same(value(y), [1])


def normalization_without_bias():
    x = leaf([[1, 2], [3, 6]])
    y = F.batch_normalization(x, None, leaf([[2, 3]]), var([[0, 0]]), var([[1, 1]]), eps=0)
    return y, [[-2, -3], [2, 3]]


def convolution_with_only_a_residual():
    return F.fused_convolution(leaf([[[1, 2]]]), leaf([[[3]]]), z=leaf([[[10, 20]]])), [[[13, 26]]]


@pytest.mark.parametrize("build", [normalization_without_bias, convolution_with_only_a_residual])
@pytest.mark.parametrize("connected", [True, False])
def test_only_the_optional_inputs_that_are_present(build, connected):
    y, expected = build()
    function = y.parent
    inputs, result = [leaf(x.d) for x in function.inputs], nn.Variable()
    if not connected:
        function = getattr(nn.function, function.name)(nn.Context(), **function.arguments)
    function.setup(inputs, [result])
    function.forward(inputs, [result])
    same(result.d, expected)
    seed = np.arange(1, y.size + 1).reshape(y.shape)
    result.g, inputs[0].g, inputs[1].g = seed, 0, 100
    function.backward(inputs, [result], accum=[True] + [False] * (len(inputs) - 1))
    y.forward()
    y.backward(seed)
    for given, original in zip(inputs[:2], y.parent.inputs, strict=False):
        same(given.g, original.g)
    same(value(function(*inputs)), expected)
