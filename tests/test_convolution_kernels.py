"""Every convolution algorithm, forward and both gradients, on each instruction set, against float64."""

import math
import random
from functools import cache

import numpy as np
import pytest

from convolution_layers import Layer, exact_results
from kernel_checks import check, run

TOLERANCE = 3e-5  # Winograd's transforms cancel terms some twenty times the size of the result


@cache
def reference(layer):
    return exact_results(layer, *layer.arrays())


def check_layer(layer):
    x, w, dy = layer.arrays()
    return check(layer.convolution, [x, w], dy, reference(layer), TOLERANCE)


# A layer, and the algorithms of its forward pass, data gradient and weight gradient.
DIRECT, POINTWISE, DEPTHWISE = ("direct",) * 3, ("pointwise",) * 3, ("depthwise",) * 3
WINOGRAD, PAIRS = ("winograd_4x4",) * 3, ("winograd_4x4_by_2",) * 3
CASES = {
    "direct-blocks-of-channels": (Layer(2, 270, 150, (9, 11), stride=2), DIRECT),
    "direct-chunks-of-pixels": (Layer(3, 20, 37, (41, 30), kernel=(5, 1), pad=(3, 1)), DIRECT),
    "direct-prefetching": (Layer(4, 40, 17, (130, 121), stride=2), DIRECT),
    "direct-phases-without-taps": (Layer(2, 33, 70, (14, 9), kernel=1, stride=(2, 3), pad=0), DIRECT),
    "direct-dilated-phases": (Layer(2, 17, 18, (23, 19), kernel=4, stride=(2, 4), dilation=(3, 2)), DIRECT),
    "direct-groups": (Layer(2, 19, 21, (12, 13), kernel=2, stride=(1, 2), group=3), DIRECT),
    "direct-1d": (Layer(2, 18, 20, (5000,), kernel=5, stride=5, dilation=41, pad=7), DIRECT),
    "direct-3d": (Layer(2, 17, 19, (7, 8, 9), stride=2), DIRECT),
    "direct-mostly-padding": (Layer(2, 17, 19, (1, 2), kernel=5, stride=(1, 5), pad=6), DIRECT),
    "pointwise": (Layer(3, 70, 131, (17, 19), kernel=1, pad=0), POINTWISE),
    "pointwise-partial-sums": (Layer(3, 24, 16, (50, 51), kernel=1, pad=0), POINTWISE),
    "first-layer": (Layer(2, 3, 11, (45, 61), kernel=7, stride=2, pad=3), ("few_inputs", "direct", "direct")),
    "one-input": (Layer(3, 1, 37, (28, 27), kernel=5, pad=2), ("few_inputs", "direct", "direct")),
    "one-output": (Layer(3, 70, 1, (9, 7), kernel=(2, 4)), ("direct", "few_inputs", "direct")),
    "one-input-groups": (Layer(2, 1, 18, (9, 30), kernel=4, group=3), ("few_inputs", "direct", "direct")),
    "depthwise": (Layer(2, 1, 1, (21, 75), group=37), DEPTHWISE),
    "depthwise-strided": (Layer(2, 1, 1, (150, 131), stride=2, group=70), DEPTHWISE),
    "depthwise-long-rows": (Layer(2, 1, 1, (3, 1100), kernel=5, stride=2, pad=2, group=21), DEPTHWISE),
    "depthwise-prefetching": (Layer(2, 1, 1, (150, 131), stride=2, dilation=3, group=70), DEPTHWISE),
    "depthwise-many-taps": (Layer(2, 1, 1, (17, 15), kernel=7, pad=3, group=20), DEPTHWISE),
    "depthwise-far-taps": (Layer(1, 1, 1, (900,), dilation=300, pad=300, group=20), DEPTHWISE),
    "depthwise-3d": (Layer(2, 1, 1, (5, 9, 10), stride=(2, 1, 3), group=18), DEPTHWISE),
    "depthwise-multiplier": (Layer(2, 1, 2, (13, 14), dilation=2, group=19), DEPTHWISE),
    "small-groups": (Layer(2, 2, 2, (13, 14), stride=2, group=19), DEPTHWISE),
    "winograd-blocks-of-tiles": (Layer(5, 32, 32, (45, 50)), WINOGRAD),
    "winograd-odd-channels": (Layer(2, 70, 83, (23, 26), pad=(0, 2)), WINOGRAD),
    "winograd-few-tiles": (Layer(2, 150, 140, (16, 15)), WINOGRAD),
    "winograd-slabs": (Layer(2, 270, 200, (31, 32)), WINOGRAD),
    "winograd-prefetching": (Layer(4, 64, 64, (70, 72)), WINOGRAD),
    "winograd-dilated": (Layer(2, 48, 48, (31, 35), dilation=(2, 3), pad=2), WINOGRAD),
    "winograd-groups": (Layer(2, 40, 48, (20, 23), group=3), WINOGRAD),
    "winograd-3d": (Layer(2, 21, 30, (5, 15, 16)), WINOGRAD),
    "winograd-small-images": (Layer(40, 130, 70, (2, 5)), ("winograd_2x2",) * 3),
    "winograd-1d": (Layer(3, 70, 96, (501,), dilation=2), ("winograd_1x4",) * 3),
    "winograd-along-width": (Layer(2, 64, 96, (9, 39), kernel=(2, 3)), ("winograd_1x4",) * 3),
    "winograd-wide-window": (Layer(3, 40, 48, (20, 23), kernel=(5, 6), pad=(2, 1)), WINOGRAD),
    "winograd-wide-dilated": (Layer(3, 48, 48, (31, 36), kernel=5, dilation=(2, 3), pad=4), WINOGRAD),
    "winograd-strided": (Layer(8, 64, 64, (31, 32), kernel=5, stride=2, pad=2), WINOGRAD),
    "winograd-pairs": (Layer(8, 48, 64, (31, 32), kernel=4, stride=2), PAIRS),
    "winograd-pairs-mixed-strides": (Layer(6, 48, 64, (23, 48), kernel=(2, 6), stride=(1, 3)), PAIRS),
    "winograd-pairs-dilated": (Layer(6, 64, 64, (49, 50), kernel=4, stride=2, dilation=3, pad=4), PAIRS),
    "winograd-1d-long-window": (
        Layer(3, 96, 128, (800,), kernel=9, pad=4),
        ("winograd_1x4_by_5", "winograd_1x4_by_5", "winograd_1x4"),
    ),
    "winograd-1d-pairs": (Layer(4, 128, 128, (999,), kernel=2, dilation=4), ("winograd_1x4_by_2",) * 3),
}


@pytest.mark.parametrize("name", CASES)
def test_algorithm(name, backend):
    layer, (forward, data, weight) = CASES[name]
    assert check_layer(layer) == ({f"conv_{forward}"}, {f"conv_{data}", f"conv_weight_{weight}"})


@pytest.mark.parametrize("taps, dilation, piece", [(5, 6, 5), (7, 3, 4)])
def test_long_windows_of_one_row(taps, dilation, piece, backend):
    forward, backward = check_layer(Layer(2, 93, 128, (803,), kernel=taps, dilation=dilation, pad=4))
    assert forward == {f"conv_winograd_1x4_by_{piece}"} and forward < backward


@pytest.mark.parametrize("pad", [0, 1])
def test_only_the_larger_phases_of_a_strided_gradient_are_tiled(pad, backend):
    layer = Layer(4, 64, 64, (47, 48), stride=2, pad=pad)
    assert "conv_winograd_4x4_by_2" in check_layer(layer)[1]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("width", range(1, 9))
def test_depthwise_windows_of_every_width(width, stride, backend):
    layer = Layer(2, 1, 1, (6, 21), kernel=(3, width), stride=stride, pad=(1, width // 2), group=35)
    assert check_layer(layer) == ({"conv_depthwise"}, {"conv_depthwise", "conv_weight_depthwise"})


def test_random_layers(backend):
    rng = random.Random(2)
    checked = 0
    while checked < 60:
        rank, group = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 1, 2, 5, 18])
        channels = rng.choices([1, 2, 3, 8, 16, 20, 33, 70] if group < 5 else [1, 1, 2, 3, 4, 8], k=2)
        choices = ([1, 4, 7, 9, 14, 23], [1, 2, 3, 3, 3, 5], [1, 1, 1, 2, 3], [0, 1, 1, 4], [1, 1, 1, 2, 3])
        axes = [tuple(rng.choices(values, k=rank)) for values in choices]
        layer = Layer(rng.choice([1, 3]), *channels, *axes, group)
        if min(layer.reach()) >= 0 and math.prod(layer.size) < 1500:
            check_layer(layer)
            checked += 1


@pytest.mark.parametrize(
    "layer, algorithm",
    [
        (Layer(2, 19, 40, (12, 14), kernel=4, stride=2), "conv_direct"),
        (Layer(2, 3, 64, (12, 14), kernel=4, stride=2), "conv_direct"),
        (Layer(2, 48, 64, (20, 23)), "conv_winograd_4x4"),
        (Layer(2, 1, 1, (13, 15), stride=2, group=21), "conv_depthwise"),
    ],
)
def test_deconvolution_is_the_data_gradient(layer, algorithm, backend):
    x, w, dy = layer.arrays()
    y, dx, dw = reference(layer)
    forward, _ = check(layer.deconvolution, [dy, w], x, [dx, y, dw], TOLERANCE)
    assert forward == {algorithm}


@pytest.mark.parametrize(
    "name", ["direct-groups", "one-input-groups", "depthwise", "small-groups", "winograd-groups"]
)
def test_nan_stays_in_its_sample_and_group(name, backend):
    layer, _ = CASES[name]
    x, w, dy = layer.arrays()
    inputs, outputs = slice(layer.inputs, 2 * layer.inputs), slice(layer.outputs, 2 * layer.outputs)
    x[1, inputs] = dy[1, outputs] = np.nan
    results, _, _ = run(layer.convolution, [x, w], dy)
    for result, place in zip(results, [(1, outputs), (1, inputs), outputs], strict=True):
        spoilt = np.zeros(result.shape, bool)
        spoilt[place] = True
        np.testing.assert_array_equal(np.isnan(result), spoilt)


@pytest.mark.parametrize("group", [1, 2])
def test_weight_gradient_over_millions_of_pixels(group, backend):
    layer = Layer(2, 1, 1, (1002, 1002), pad=0, group=group)
    x, w, dy = (np.full_like(array, 0.1) for array in layer.arrays())
    (_, _, dw), _, _ = run(layer.convolution, [x, w], dy)
    np.testing.assert_allclose(dw, 0.01 * 2_000_000, rtol=2e-5)


@pytest.mark.parametrize("channels", [2, 3])
def test_a_few_planes_are_woven_into_pixels(channels):
    assert check_layer(Layer(2, channels, 16, (67, 45), kernel=1, pad=0))[0] == {"conv_pointwise"}
