"""Shapes and arguments that do not fit, and arrays that are empty or unusual."""

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from shortcuts import count, noise, ones, refuses, same, value, var

# Shapes, axes and arguments that do not fit


def test_shape_mismatch_in_addition():
    refuses(lambda n: value(ones(2, 3) + ones(2, n)), 3, 417, naming=417)


def test_shape_mismatch_in_affine():
    refuses(lambda n: value(F.affine(ones(2, 3), ones(n, 5))), 3, 417, naming=417)


def test_shape_mismatch_in_convolution_channels():
    refuses(lambda c: value(F.convolution(ones(1, c, 5, 5), ones(2, 4, 3, 3))), 4, 417, naming=417)


def test_shape_mismatch_in_reshape():
    refuses(lambda s: value(F.reshape(ones(2, 3), s)), (3, -1), (4, -1))


def test_shape_mismatch_pooling_window_larger_than_input():
    refuses(lambda k: value(F.max_pooling(ones(1, 1, 2, 2), (k, k), stride=(1, 1))), 2, 5)


def test_bad_axis_in_sum():
    refuses(lambda a: value(F.sum(ones(2, 3), axis=a)), -2, 417, naming=417)


def test_negative_axis_counts_from_the_end():
    a = count(2, 3)
    same(value(F.sum(var(a), axis=-1)), a.sum(-1))
    same(value(F.concatenate(var(a), var(a), axis=-2)), np.concatenate([a, a]))
    same(value(F.cumsum(var(a), axis=-1)), a.cumsum(-1))


def test_zero_argument_stride_in_convolution():
    refuses(lambda s: value(F.convolution(ones(1, 1, 5, 5), ones(1, 1, 3, 3), stride=(s, s))), 1, 0)


def test_zero_argument_group_in_convolution():
    refuses(lambda g: value(F.convolution(ones(1, 1, 5, 5), ones(1, 1, 3, 3), group=g)), 1, 0)


def test_zero_argument_stride_in_max_pooling():
    refuses(lambda s: value(F.max_pooling(ones(1, 1, 4, 4), (2, 2), stride=(s, s))), 2, 0)


def test_zero_argument_beside_inferred_dimension_in_reshape():
    refuses(lambda n: value(F.reshape(ones(2, 3), (n, -1))), 3, 0)


def test_zero_argument_stride_in_stft():
    refuses(lambda s: value(F.stft(ones(1, 64), 16, s, 16)[0]), 4, 0)


def test_wrong_type_none_as_input():
    refuses(lambda w: value(F.affine(ones(2, 3), w)), ones(3, 2), None)


# Arrays with no elements


def test_empty_array_sums_to_zero():
    same(value(F.sum(ones(0, 3), axis=0)), np.zeros(3))


def test_empty_array_has_no_maximum():
    same(value(F.max(ones(1, 3), axis=0)), np.ones(3))
    with pytest.raises(RuntimeError, match="max"):
        value(F.max(ones(0, 3), axis=0))


def test_empty_array_in_concatenate():
    same(value(F.concatenate(ones(0, 3), var(count(2, 3)), axis=0)), count(2, 3))


def test_empty_batch_through_affine_and_softmax():
    same(value(F.softmax(F.affine(ones(0, 3), ones(3, 2)))), np.zeros((0, 2)))


def test_empty_selection_in_bool_gather():
    with nn.auto_forward():
        same(F.bool_gather(var(count(2, 3)), var([0, 1])).d, count(2, 3)[1:])
        same(F.bool_gather(var(count(2, 3)), var([0, 0])).d, np.zeros((0, 3)))


# What NumPy hands over


def test_numpy_input_that_is_not_contiguous():
    a = count(3, 4).T[::-1, ::2]
    same(value(nn.Variable.from_numpy_array(a) * 2), a * 2)


def test_numpy_input_of_other_dtypes():
    for dtype in (bool, np.uint8, np.int64, np.float16, np.float64):
        x = nn.Variable.from_numpy_array(np.array([1, 0, 1], dtype=dtype))
        same(value(x * 2.5), [2.5, 0, 2.5])


# Layers that must also work on a CPU


def test_channel_last_convolution():
    x, w = noise(2, 3, 6, 5), noise(4, 3, 3, 2, seed=1)
    want = value(F.convolution(var(x), var(w), pad=(1, 0))).transpose(0, 2, 3, 1)
    x, w = var(x.transpose(0, 2, 3, 1)), var(w.transpose(0, 2, 3, 1))
    same(value(F.convolution(x, w, pad=(1, 0), channel_last=True)), want, atol=1e-4)


def test_lstm_with_dropout_at_inference():
    x, state = var(noise(5, 2, 3)), ones(2, 2, 2, 4)
    plain, dropped = (
        value(PF.lstm(x, state, state, num_layers=2, bidirectional=True, dropout=p, training=False)[0])
        for p in (0.0, 0.4)
    )
    same(dropped, plain)
