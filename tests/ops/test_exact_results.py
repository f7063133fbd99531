"""What is exact in NumPy or in integers is exact here."""

import math
from fractions import Fraction

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nearest_elements import SIZES, TIE_RULES, nearest_elements
from shortcuts import value, var


def batch_mean(x):
    parameters = [var(np.ones((1, x.shape[1], 1, 1))) for _ in range(4)]
    return F.batch_normalization(x, *parameters, output_stat=True)[1]


MEANS = {
    "average_pooling": lambda x: F.average_pooling(x, x.shape[2:]),
    "without-padding": lambda x: F.average_pooling(x, x.shape[2:], (1, 1), pad=(0, 3), including_pad=False),
    "global_average_pooling": F.global_average_pooling,
    "mean": F.mean,
    "mean-over-an-axis": lambda x: F.mean(x, 3),
    "mean-within-a-chain": lambda x: F.abs(F.mean(F.relu(x), (0, 3))),
    "batch_normalization": batch_mean,
    "layer_normalization": lambda x: F.layer_normalization(x, None, None, output_stat=True)[1],
    "roi_align": lambda x: F.roi_align(x, var([[0, 0, 0, x.shape[3], 1]]), (1, 1), (1, 1)),
}


@pytest.mark.parametrize("name", MEANS)
@pytest.mark.parametrize("mode", ["off", "always"])
def test_the_mean_of_a_constant_is_that_constant(name, mode, backend):
    nn.set_plan_mode(mode)
    for height, width in [(11, 11), (1, 41), (1, 47), (5, 11), (1, 97), (7, 7)]:
        for constant in (1, 3, 255):
            assert (value(MEANS[name](var(np.full((1, 3, height, width), constant)))) == constant).all()


def test_a_large_window_loses_no_digits():
    white = var(np.full((1, 1, 700, 700), 255))
    assert value(F.average_pooling(white, (700, 700))).item() == 255
    np.testing.assert_allclose(value(F.sum_pooling(white, (700, 700))), 255 * 700**2, rtol=2e-5)


@pytest.mark.parametrize("including_pad", [False, True])
def test_large_windows_with_padding_and_strides(including_pad):
    x = np.random.default_rng(0).random((1, 90, 100, 2))
    padded = np.pad(x, [(0, 0), (3, 3), (5, 5), (0, 0)], constant_values=0 if including_pad else np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (70, 80), (1, 2))[:, ::13, ::15]
    y = F.average_pooling(var(x), (70, 80), (13, 15), True, (3, 5), True, including_pad)
    np.testing.assert_allclose(value(y), np.nanmean(windows, (4, 5)), rtol=1e-5)


@pytest.mark.parametrize("mode", ["off", "always"])
def test_whole_quotients_are_exact(mode, backend):
    nn.set_plan_mode(mode)
    quotients = np.arange(-300, 301)
    for divisor in [*range(1, 130), -7, 255, 1000]:
        np.testing.assert_array_equal(value(var(quotients * divisor) / divisor), quotients)


def test_a_quotient_of_a_convolution_is_exact_in_a_plan():
    nn.set_plan_mode("always")
    y = F.convolution(var(np.ones((1, 41, 4, 4))), var(np.ones((8, 41, 1, 1)))) / 41
    y.forward(clear_buffer=True)
    assert (y.d == 1).all()


def test_the_gradient_of_an_average_divides(backend):
    x = nn.Variable.from_numpy_array(np.ones((1, 1, 11, 11)), need_grad=True)
    y = F.average_pooling(x, (11, 11))
    x.grad.zero()
    y.forward()
    y.backward(121)
    assert (x.g == 1).all()


@pytest.mark.parametrize("rule", [rule for rule in TIE_RULES if rule != "half_pixel_symmetric"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_onnx_resize_decides_ties_in_integers(rule, rounding):
    for size, resized in SIZES:
        arguments = {"sizes": [resized], "coordinate_transformation_mode": rule, "nearest_mode": rounding}
        found = value(F.onnx_resize(var(np.arange(size)), **arguments))
        assert found.tolist() == nearest_elements(size, resized, rule, rounding)


def test_a_rounded_scale_has_the_ties_of_its_ratio():
    found = value(F.onnx_resize(var(np.arange(20)), scales=[0.3], nearest_mode="round_prefer_ceil"))
    assert found.tolist() == [math.floor(Fraction(20 * (2 * o + 1), 12)) for o in range(6)]


@pytest.mark.parametrize(
    ("option", "rule"),
    [
        ({}, "asymmetric"),
        ({"align_corners": True}, "align_corners"),
        ({"half_pixel": True}, "half_pixel"),
        ({"half_pixel_for_nn": True}, "tf_half_pixel_for_nn"),
    ],
)
def test_interpolate_decides_ties_in_integers(option, rule):
    for size, resized in SIZES:
        found = value(F.interpolate(var(np.arange(size)[None]), None, [resized], "nearest", **option))
        assert found[0].tolist() == nearest_elements(size, resized, rule, "floor")
