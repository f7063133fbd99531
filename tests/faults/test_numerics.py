"""NaN, extreme values, long sums and gradients at special points."""

import numpy as np

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from shortcuts import INF, NAN, count, leaf, noise, same, value, value_and_grad, var


def standardised(a, axes):
    a = a.astype(np.float64)
    return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + 1e-5)


# NaN must stay visible


def test_nan_is_not_hidden_by_relu():
    same(value(F.relu(var([NAN, 2, -2] * 11))), [NAN, 2, 0] * 11)


def test_nan_is_not_hidden_by_max():
    a = count(3, 3)
    np.fill_diagonal(a, NAN)
    same(value(F.max(var(a), axis=1)), [NAN] * 3)


def test_nan_is_not_hidden_by_max_pooling_in_any_position():
    a = count(4, 4)
    np.fill_diagonal(a, NAN)
    same(value(F.max_pooling(var(a.reshape(4, 1, 2, 2)), (2, 2))).ravel(), [NAN] * 4)


def test_nan_is_not_hidden_by_maximum2_in_either_order():
    same(value(F.maximum2(var([NAN, 1, 3]), var([1, NAN, 2]))), [NAN, NAN, 3])


def test_nan_does_not_upset_the_order_of_other_values_in_sort():
    a = noise(300)
    a[::3] = NAN
    y = value(F.sort(var(a)))
    same(y[~np.isnan(y)], np.sort(a[~np.isnan(a)]))


# Very large and very small values


def test_extreme_values_in_max():
    y, g = value_and_grad(lambda x: F.max(x, axis=1), [[-3e9, -2e9, -4e9]])
    same(y, [-2e9])
    same(g, [[0, 1, 0]])


def test_extreme_values_in_argmin():
    same(value(F.min(var([[5e8, 2e8, 7e8]]), axis=1, only_index=True)), [1])


def test_extreme_values_in_softmax():
    same(value(F.softmax(var([[1e4, 0, -1e4], [-INF, 3, 3]]))), [[1, 0, 0], [0, 0.5, 0.5]])
    same(value(F.log_softmax(var([[1e4, 0, -1e4]]))), [[0, -1e4, -2e4]])


def test_extreme_values_in_sigmoid_log_sigmoid_and_softplus():
    a = [-1e4, -100, 100, 1e4]
    same(value_and_grad(F.sigmoid, a), [[0, 0, 1, 1], [0, 0, 0, 0]])
    same(value_and_grad(F.log_sigmoid, a), [[-1e4, -100, 0, 0], [1, 1, 0, 0]])
    same(value_and_grad(F.softplus, a), [[0, 0, 100, 1e4], [0, 0, 1, 1]])


def test_extreme_values_in_mish_gradient():
    same(value_and_grad(F.mish, [-100, 25, 100]), [[0, 25, 100], [0, 1, 1]])


# Rounding that grows into a wrong answer


def test_precision_of_sum_of_twenty_million_values():
    same(value(F.sum(var(np.full(20_000_000, 0.1, np.float32)))), 2e6, rtol=1e-4)


def test_precision_of_global_average_pooling():
    x = var(np.full((1, 1, 2048, 2048), 0.7, np.float32))
    same(value(F.global_average_pooling(x)).ravel(), [0.7], rtol=1e-3)


def test_precision_of_batch_normalization_of_offset_data():
    a = noise(4096, 2) + np.float32(1000)
    same(value(PF.batch_normalization(var(a), batch_stat=True)), standardised(a, 0), atol=1e-2)


def test_precision_of_batch_normalization_of_constant_channel():
    x = var(np.full((64, 1, 16, 16), 0.9))
    same(value(PF.batch_normalization(x, batch_stat=True)), np.zeros(x.shape), atol=1e-2)


def test_precision_of_layer_normalization_of_offset_data():
    a = noise(2, 4096) + np.float32(1000)
    same(value(PF.layer_normalization(var(a))), standardised(a, 1), atol=1e-2)


# Gradients at special points


def test_gradient_of_prod_with_a_zero_factor():
    g = value_and_grad(lambda x: F.prod(x, axis=1), [[2, 0, 3], [1, 2, 3], [0, 0, 5]])[1]
    same(g, [[0, 6, 0], [6, 3, 2], [0, 0, 0]])


def test_gradient_of_second_order_with_an_unused_branch():
    x, other = leaf([1, 2]), leaf([3])
    first = nn.grad([F.concatenate(x, other, axis=0) ** 3], [x])[0]
    same(value(nn.grad([first], [x])[0]), [6, 12])
