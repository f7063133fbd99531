"""Depthwise convolutions that run row by row with their neighbours give the interpreter's values."""

import random

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F


def noise(*shape, scale=1.0):
    return nn.Variable.from_numpy_array(scale * np.random.RandomState(sum(shape)).randn(*shape))


def convolve(x, maps, kernel=(1, 1), group=1, **window):
    inputs = x.shape[1] // group
    weight = noise(maps, inputs, *kernel, scale=(inputs * np.prod(kernel)) ** -0.5)
    return F.convolution(x, weight, noise(maps), group=group, **window)


def depthwise(x, kernel=(3, 3), **window):
    window.setdefault("pad", (kernel[0] // 2, kernel[1] // 2))
    return convolve(x, x.shape[1], kernel, x.shape[1], **window)


def fused_layers(y):
    """How many convolutions each fused step has, once the results have been checked."""
    nn.set_plan_mode("off")
    y.forward(clear_buffer=True)
    want = y.d.copy()
    nn.set_plan_mode("always")
    results = []
    for threads in (1, 2, 7):
        nn.set_num_threads(threads)
        with nn._core.AlgorithmLog() as log:
            y.forward(clear_buffer=True)
        results.append(y.d.copy())
        np.testing.assert_array_equal(results[-1], results[0])
    np.testing.assert_allclose(results[0], want, rtol=1e-4, atol=2e-5 * np.nanmax(np.abs(want)))
    steps = [step for step in nn.explain(y).steps if "conv_separable" in step.kernels]
    assert log.names.count("conv_separable") == len(steps)
    return [step.ops[0].count("ConvForward") for step in steps]


@pytest.mark.parametrize("activation", [F.relu6, F.swish])
@pytest.mark.parametrize("kernel", [3, 5])
def test_inverted_residual_blocks(backend, kernel, activation):
    def block(x, stride):
        wide = depthwise(activation(convolve(x, 70)), (kernel, kernel), stride=(stride, stride))
        return convolve(activation(wide), 19)

    h = block(noise(8, 11, 53, 50), stride=2)
    assert fused_layers(h + block(h, stride=1)) == [3, 3]


@pytest.mark.parametrize("channels", [3, 20])
def test_a_strided_first_layer_and_a_stack_of_pairs(backend, channels):
    h = F.relu(convolve(noise(3, channels, 131, 120), 40, (3, 3), pad=(1, 1), stride=(2, 2)))
    for _ in range(2):
        h = F.relu(convolve(F.relu(depthwise(h)), 40))
    assert fused_layers(h) == [3, 2]


def test_each_layer_takes_an_addend(backend):
    def plus_noise(h):
        return h + F.sin(noise(*h.shape))

    h = plus_noise(depthwise(plus_noise(convolve(noise(4, 9, 61, 47), 37))))
    assert fused_layers(F.tanh(plus_noise(convolve(h, 5)))) == [3]


def test_an_image_that_something_else_reads_is_stored(backend):
    h = F.swish(depthwise(convolve(noise(4, 8, 60, 60), 48)))
    gate = F.sigmoid(F.mean(h, axis=(2, 3), keepdims=True))
    assert fused_layers(convolve(h * gate, 8)) == [2]


def test_small_images_are_left_alone():
    assert fused_layers(convolve(depthwise(convolve(noise(1, 8, 6, 6), 48)), 8)) == []


def test_nan_stays_in_its_window(backend):
    x = noise(4, 8, 60, 60)
    x.d[1, 0, -1, -1] = np.nan
    y = convolve(F.relu6(depthwise(convolve(x, 48))), 8)
    assert fused_layers(y) == [3]
    assert np.isnan(y.d).sum() == 8 * 2 * 2


def test_random_windows(backend):
    rng = random.Random(1)
    for _ in range(12):
        window = {
            "kernel": (rng.randint(1, 5), rng.randint(2, 7)),
            "stride": (rng.randint(1, 3), rng.randint(1, 2)),
            "dilation": (rng.randint(1, 2), 1),
            "pad": (rng.choice([0, 1, 2, 9]), rng.choice([0, 1, 3, 9])),
        }
        x = noise(6, 5, rng.randint(50, 60), rng.randint(40, 70))
        assert fused_layers(convolve(depthwise(convolve(x, rng.randint(33, 50)), **window), 7)) == [3], window
