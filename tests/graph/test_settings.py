"""Contexts, seeds, and the spellings that older programs use."""

import importlib
import logging

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nnabla.ext_utils import get_extension_context, import_extension_module
from nnabla.parameter import get_parameter, get_parameter_or_create
from shortcuts import leaf, same, train, value, var


def test_context_objects():
    cpu = get_extension_context("cpu", device_id=0, dtype="float")
    assert cpu.backend == nn.Context().backend == ["cpu:float"] and isinstance(cpu.device_id, str)
    other = nn.Context(backend=["cpu:float"], array_class="CpuCachedArray", device_id="1")
    with nn.context_scope(other):
        y = F.relu(var([1]))
    assert str(y.parent.context) == str(other) != str(nn.get_current_context())
    other.device_id = "2"
    assert "'2'" in str(other)
    assert callable(import_extension_module("cpu").synchronize)


def test_half_is_fixed_when_a_function_is_built():
    half = get_extension_context("cpu", type_config="half")
    assert half.backend == ["cpu:half", "cpu:float"]
    x = var([1 / 3])
    with nn.context_scope(half):
        h = x * 1
        PF.affine(var([[1]]), 1)
    y = h * 1
    y.forward()
    assert (x.d.dtype, h.d.dtype, y.d.dtype) == (np.float32, np.float16, np.float32)
    assert get_parameter("affine/W").d.dtype == np.float32 and y.d[0] == np.float16(1 / 3)


def test_initializers_draw_from_numpy_random_state():
    nn.seed(5)
    PF.affine(var([[1, 2]]), 3)
    reference, limit = np.random.RandomState(5), np.sqrt(6 / 5)
    same(get_parameter("affine/W").d, reference.uniform(-limit, limit, (2, 3)))
    same(I.NormalInitializer(2)((3,)), 2 * reference.randn(3))
    same(nn.random.prng.rand(2), reference.rand(2))
    PF.affine(var([[1, 2]]), 3, rng=np.random.RandomState(8), name="own")
    same(get_parameter("own/affine/W").d, np.random.RandomState(8).uniform(-limit, limit, (2, 3)))


def test_nn_seed_restarts_existing_random_functions_and_spares_numpy():
    y = F.randn(shape=(8,))
    numpy_state = np.random.get_state()
    nn.seed(3)
    first, second = value(y), value(y)
    nn.seed(3)
    same(value(y), first)
    assert not np.array_equal(first, second)
    assert (
        np.array_equal(numpy_state[1], np.random.get_state()[1])
        and numpy_state[2] == np.random.get_state()[2]
    )


def test_an_explicit_seed_gives_each_function_its_own_advancing_stream():
    a, b = F.rand(shape=(8,), seed=1), F.rand(shape=(8,), seed=1)
    first, second = value(a), value(a)
    assert not np.array_equal(first, second)
    same(value(b), first)


def test_dropout_backward_uses_the_mask_of_the_last_forward():
    x = leaf(np.ones(200))
    y = F.dropout(x, 0.5)
    first = value(y)
    y.forward(clear_buffer=True)
    y.backward()
    assert set(y.d) == {0, 2} and not np.array_equal(first, y.d)
    same(x.g, y.d)


def test_import_spellings():
    import nnabla.logger as by_import
    import nnabla.solver as singular
    from nnabla import logger as by_name
    from nnabla.logger import logger

    assert by_import is by_name is logger and isinstance(logger, logging.Logger)
    assert singular.Adam is S.Adam is S.__dict__["Adam"] and isinstance(S.Adam(), singular.Solver)
    assert nn._variable.Variable is nn.Variable and nn.parameter.get_parameter is get_parameter
    assert PF.get_parameter_or_create is get_parameter_or_create and I.random.prng is nn.random.prng
    assert callable(nn.grad) and callable(nn.auto_forward) and callable(nn.recompute)
    assert importlib.import_module("nnabla_ext.cpu").context().backend == ["cpu:float"]


def test_floats_where_integers_belong():
    image, row = var(np.ones((1, 4, 2, 2))), var(np.ones((1, 4)))
    for _ in range(2):  # the second time, the weights exist
        assert PF.convolution(image, 4 / 2, kernel=(1, 1), with_bias=False).shape == (1, 2, 2, 2)
    assert PF.affine(row, 4 / 2).shape == (1, 2)
    assert F.reshape(row, (2, 4 / 2)).shape == (2, 2)
    assert F.tile(row, (4 / 2, 1)).shape == F.broadcast(row, (2.0, 4)).shape == (2, 4)
    assert F.constant(1, (2.0,)).shape == (2,) and F.tile(row, 3).shape == (1, 12)


def test_extension_context():
    from nnabla.contrib.context import extension_context

    assert extension_context("cpu", device_id=0).backend == ["cpu:float"]


def test_inplace_is_accepted_and_changes_nothing():
    x = leaf([-1, 2])
    h = x * 1
    y = (
        F.relu(h, True)
        + F.leaky_relu(h, 0.5, inplace=True)
        + F.add2(h, h, inplace=True)
        + F.mul_scalar(h, 2, inplace=True)
        + F.pow_scalar(h, 2, inplace=False)
    )
    train(y)
    same(h.d, [-1, 2])
    same(x.g, [2.5, 10])


def test_positional_order_of_the_random_augmentations():
    x = var(np.ones((2, 3, 4)))
    assert F.random_shift(x, (1, 1), "nearest", 0, 1, 313).parent.arguments == {
        "shifts": [1, 1],
        "border_mode": "nearest",
        "constant_value": 0,
        "base_axis": 1,
        "seed": 313,
    }
    assert F.random_crop(x, (2, 2, 2), 0, 313).parent.arguments == {
        "shape": [2, 2, 2],
        "base_axis": 0,
        "seed": 313,
    }
    assert F.random_flip(x, (1,), 0, 313).parent.arguments == {"axes": [1], "base_axis": 0, "seed": 313}


def test_gather_nd_takes_numpy_and_list_indices():
    x = var([[0, 1], [2, 3], [4, 5]])
    same(value(F.gather_nd(x, np.array([[2, 0]]))), [[4, 5], [0, 1]])
    same(value(F.gather_nd(x, [[0], [1]])), [1])


def test_clip_by_value_bounds():
    x = var([0, 5])
    same(value(F.clip_by_value(x, 1, np.inf)), [1, 5])
    same(value(F.clip_by_value(x, min=var([3, 3]), max=2)), [2, 2])
    with pytest.raises(TypeError, match="min must be a number"):
        F.clip_by_value(x, np.zeros(2), np.ones(2))


def test_recompute_marks_every_variable_made_inside():
    x = leaf([[1, 2]])
    y = F.tanh(x)
    with nn.recompute():
        layer = PF.affine(x, 2)
        (gradient,) = nn.grad(y, x)
        made = [nn.Variable((1,)), var([1]), x.get_unlinked_variable(), layer, gradient]
        assert not y.parent.outputs[0].recompute
    assert all(v.recompute for v in [*made, *layer.parent.inputs[1:], *nn.get_parameters().values()])
    assert not any(v.recompute for v in (x, y, nn.Variable(), made[0].get_unlinked_variable()))
    same(value(gradient), 1 - np.tanh(x.d) ** 2)
