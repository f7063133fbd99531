"""Usage: use_extension.py MODULE. Checks a module of examples/cpp/custom_op, which it imports before nbla."""

import importlib
import inspect
import sys

extension = importlib.import_module(sys.argv[1])

import numpy as np  # noqa: E402
import pytest  # noqa: E402

import nbla as nn  # noqa: E402
import nbla.functions as F  # noqa: E402
from nbla import _core  # noqa: E402
from shortcuts import arr, leaf, noise, same, value, var  # noqa: E402

squash = extension.squash
X = noise(3, 4, 5, 6)


def y_of(x, alpha):
    return x / np.sqrt(alpha + x * x)


def slope_of(x, alpha):
    return alpha * (alpha + x * x) ** -1.5


def check_calls():
    assert str(inspect.signature(squash)) == "(x, alpha=1.0)"
    y = squash(var(X), alpha=2)
    assert (y.parent.name, y.parent.arguments) == ("squash", {"alpha": 2.0})
    same(value(y), y_of(X, 2))
    same(squash(arr(X)).data, y_of(X, 1))
    with pytest.raises(TypeError, match="squash: x must be a Variable"):
        squash(X)
    with pytest.raises(TypeError, match=r"squash: .*'beta'"):
        squash(var(X), beta=1)


def check_backward(mode):
    nn.set_plan_mode(mode)
    plans = _core.plans_made()
    x = leaf(X)
    # The convolution leaves its result channels-last, and the two calls differ only in their argument.
    h = F.convolution(x, var(2 * np.eye(4).reshape(4, 4, 1, 1)))
    loss = F.sum(squash(h, 0.5) + squash(h, 3.0))
    for _ in range(3):
        x.grad.zero()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        same(loss.d, np.sum(y_of(2 * X, 0.5) + y_of(2 * X, 3)), atol=1e-4)
        same(x.g, 2 * (slope_of(2 * X, 0.5) + slope_of(2 * X, 3)))
    assert (_core.plans_made() > plans) == (mode == "always")
    assert loss.parent.inputs[0].parent.inputs[0].parent.grad_depends_input_data(0, 0)


def check_auto_forward():
    x = leaf(X)
    with nn.auto_forward():
        y = squash(x * 1)
        y.backward()
    same(x.g, slope_of(X, 1))
    with nn.auto_forward(), nn.context_scope(nn.Context(["cpu:half"])):
        built_in_cpp = extension.gated(var([2, 4]), var([0, 0]))
    same(built_in_cpp.d, [1, 2])
    assert built_in_cpp.d.dtype == np.float16


def check_higher_orders():
    x = leaf(X)
    [slope] = nn.grad(squash(x, 2.0), [x])
    [curvature] = nn.grad(slope, [x])
    same(value(slope), slope_of(X, 2))
    same(value(curvature), -6 * X * (2 + X * X) ** -2.5)


def check_nothing_is_copied():
    array = arr([-3, 0.5, 3])
    view = array.data
    result = extension.clip_in_place(array, 1)
    same(view, [-1, 0.5, 1])
    assert isinstance(result, nn.NdArray) and np.shares_memory(result.data, view)

    x = leaf([2, 4])
    y = extension.gated(x, var([0, 0]))
    assert isinstance(y, nn.Variable) and y.parent.inputs[0] == x
    y.forward()
    y.backward()
    same(x.g, [0.5, 0.5])


def check_running_without_the_gil():
    x = noise(200, 300)
    y = squash(var(x) * 2)
    for _ in range(2):
        extension.infer(y)
        same(y.d, y_of(2 * x, 1))


def check_errors():
    with pytest.raises(ValueError, match="limit must not be negative, got -1"):
        extension.clip_in_place(arr([1]), -1)
    with pytest.raises(RuntimeError, match="mul2: "):
        extension.gated(var([1, 2]), var([1, 2, 3]))
    for wrong in (None, X, arr([1])):
        with pytest.raises(TypeError, match=r"nbla\.Variable"):
            extension.gated(wrong, var([1]))


check_calls()
check_backward("off")
check_backward("always")
check_auto_forward()
check_higher_orders()
check_nothing_is_copied()
check_running_without_the_gil()
check_errors()
print(nn.__path__[0], "done")
