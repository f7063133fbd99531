"""Each result of a convolution depends on its own window alone, whichever algorithm computes it."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from convolution_layers import Layer, exact_results
from deployed_models import compiled
from kernel_checks import run
from nbla import _core
from shortcuts import var

WINOGRAD = {
    "3x3": Layer(2, 32, 35, (18, 19)),
    "blocks-of-channels": Layer(1, 150, 140, (16, 15)),
    "small-images": Layer(12, 70, 70, (2, 5)),
    "groups": Layer(2, 40, 48, (12, 15), group=2),
    "dilated": Layer(2, 48, 48, (16, 24), dilation=(2, 3), pad=2),
    "5x6": Layer(3, 40, 48, (20, 23), kernel=(5, 6), pad=(2, 1)),
    "strided": Layer(8, 64, 64, (31, 32), kernel=5, stride=2, pad=2),
    "pairs": Layer(8, 48, 64, (31, 32), kernel=4, stride=2),
    "3d": Layer(2, 21, 30, (5, 15, 16)),
    "1d": Layer(3, 96, 128, (400,), kernel=9, pad=0),
    "1d-pairs": Layer(2, 128, 128, (499,), kernel=2, dilation=4),
}
OTHERS = {
    "direct-weight-gradient": Layer(2, 64, 64, (400,), kernel=7, dilation=2, pad=0),
    "some-phases-direct": Layer(3, 64, 64, (39, 40), stride=2),
    "direct": Layer(2, 19, 21, (12, 13), kernel=2, stride=(1, 2), group=3),
    "first-layer": Layer(2, 3, 11, (15, 21), kernel=7, stride=2, pad=3),
    "one-output": Layer(3, 70, 1, (9, 7), kernel=(2, 4)),
    "depthwise": Layer(2, 1, 1, (11, 21), stride=2, group=21),
    "depthwise-dilated": Layer(2, 1, 2, (13, 14), dilation=2, group=19),
    "small-groups": Layer(2, 3, 2, (13, 14), stride=2, group=7),
}
LAYERS = WINOGRAD | OTHERS
OUTLIERS = [np.nan, np.inf, -1e20, 1e6, 1e4]


def assert_as_its_terms_allow(layer, x, w, dy, results=range(3)):
    """Each error is small beside what that very window could give, so a window of zeros gives zero."""
    found, _, _ = run(layer.convolution, [x, w], dy)
    with np.errstate(invalid="ignore"):
        expected = exact_results(layer, x, w, dy)
        sizes = exact_results(layer, abs(x), abs(w) + 0.5, abs(dy))
    for index in results:
        finite = np.isfinite(expected[index])
        np.testing.assert_array_equal(found[index][~finite], expected[index][~finite])
        errors = abs(found[index][finite] - expected[index][finite])
        # A weight's terms may all be small by chance, so it is allowed the error of an ordinary one.
        allowed = 1e-4 * (sizes[index][finite] + (index == 2) * 10)
        assert (errors <= allowed).all(), f"result {index}"


def scattered(array, value, count=3):
    array.flat[np.random.default_rng(1).integers(array.size, size=count)] = value


def middle(image):
    """An index of the middle third along each spatial axis, or of its first pixel."""
    return (..., *(slice(size // 3, max(2 * size // 3, 1)) for size in image.shape[2:]))


@pytest.mark.parametrize("name", WINOGRAD)
def test_ordinary_data_stays_with_winograd(name):
    layer = WINOGRAD[name]
    x, w, dy = layer.arrays()
    sparse = dy * (np.random.default_rng(0).random(dy.shape) < 0.25)
    _, forward, backward = run(layer.convolution, [np.maximum(x, 0), w], sparse)
    assert all("winograd" in algorithm for algorithm in forward | backward)


def test_black_regions_stay_with_winograd(backend):
    layer = WINOGRAD["3x3"]
    x, w, dy = layer.arrays()
    x[middle(x)] = dy[middle(dy)] = 0
    _, forward, backward = run(layer.convolution, [x, w], dy)
    assert forward | backward == {"conv_winograd_4x4", "conv_weight_winograd_4x4"}


@pytest.mark.parametrize("name", LAYERS)
def test_values_that_are_not_finite(name, backend):
    x, w, dy = LAYERS[name].arrays()
    scattered(x, np.nan)
    scattered(dy[-1], -np.inf, 2)
    x[0, 0].flat[0] = np.inf
    assert_as_its_terms_allow(LAYERS[name], x, w, dy)


@pytest.mark.parametrize("name", WINOGRAD)
@pytest.mark.parametrize("outlier", [-1e20, 1e4])
def test_outliers_in_images(name, outlier):
    x, w, dy = WINOGRAD[name].arrays()
    scattered(x, outlier)
    scattered(dy, outlier)
    assert_as_its_terms_allow(WINOGRAD[name], x, w, dy, results=[0, 1])


@pytest.mark.parametrize("name", ["3x3", "5x6", "pairs", "1d"])
@pytest.mark.parametrize("outlier", [1e20, 1e6])
@pytest.mark.parametrize("operand", [0, 2])
def test_an_outlier_that_meets_zeros_leaves_the_weight_gradient_alone(name, outlier, operand):
    arrays = WINOGRAD[name].arrays()
    scattered(arrays[operand], outlier, 1)
    np.maximum(arrays[2 - operand], 0, out=arrays[2 - operand])
    assert_as_its_terms_allow(WINOGRAD[name], *arrays, results=[2])


@pytest.mark.parametrize("name", ["3x3", "5x6", "1d"])
@pytest.mark.parametrize("outliers", [(1e20, 1e10), (1e12, 1e9)])
@pytest.mark.parametrize("operand", [0, 2])
def test_one_outlier_hides_no_other_from_the_weight_gradient(name, outliers, operand, backend):
    """The larger one reaches every tap of its channel. The one in the corner does not."""
    arrays = WINOGRAD[name].arrays()
    image = arrays[operand]
    image[(0, 0, *(size // 2 for size in image.shape[2:]))], image[0, 1].flat[0] = outliers
    assert_as_its_terms_allow(WINOGRAD[name], *arrays, results=[2])


@pytest.mark.parametrize("padding", [1e30, -1e9, 1e4])
def test_padding_that_the_loss_masks_out(padding, backend):
    layer = WINOGRAD["1d"]
    x, w, dy = layer.arrays()
    x[..., 102:], dy[..., 94:] = padding, 0
    assert_as_its_terms_allow(layer, x, w, dy)


@pytest.mark.parametrize("name", ["3x3", "groups", "1d"])
@pytest.mark.parametrize("outlier", OUTLIERS)
def test_outliers_in_the_weights(name, outlier):
    x, w, dy = WINOGRAD[name].arrays()
    scattered(w, outlier)
    results = [0, 1] if np.isfinite(outlier) else [0]
    assert_as_its_terms_allow(WINOGRAD[name], np.maximum(x, 0), w, np.maximum(dy, 0), results)


@pytest.mark.parametrize("name", WINOGRAD)
def test_whole_numbers_are_summed_exactly(name):
    layer = WINOGRAD[name]
    mask, w, dy = (np.rint(abs(array)) for array in layer.arrays())
    found, _, _ = run(layer.convolution, [mask, w], dy)
    for result, expected in zip(found, exact_results(layer, mask, w, dy), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_one_filter_of_ones_counts_exactly(backend):
    layer = WINOGRAD["groups"]
    x, w, dy = layer.arrays()
    mask, w[50] = np.float32(x > 0), 1
    (y, _, _), _, _ = run(layer.convolution, [mask, w], dy)
    np.testing.assert_array_equal(y[:, 50], exact_results(layer, mask, w, dy)[0][:, 50])


@pytest.mark.parametrize("name", ["3x3", "5x6", "pairs", "1d"])
def test_a_window_of_zeros_gives_zero_with_any_filter(name, backend):
    x, w, dy = WINOGRAD[name].arrays()
    x[middle(x)] = dy[middle(dy)] = 0
    assert_as_its_terms_allow(WINOGRAD[name], x, np.full_like(w, 1 / 9), dy, results=[0, 1])


def troubled(layer):
    """x, w and dy, with every kind of tile in the first sample of x."""
    x, w, dy = layer.arrays()
    x[middle(x)] = 0
    scattered(x[0], 1e6, 9)
    x[0, 1].flat[5] = np.nan
    return x, w, dy


@pytest.mark.parametrize("name", ["3x3", "blocks-of-channels", "strided"])
def test_the_threads_change_no_bit(name):
    x, w, dy = troubled(WINOGRAD[name])
    scattered(dy, 1e6, 40)
    runs = []
    for threads in (1, 2, 5):
        nn.set_num_threads(threads)
        runs.append(run(WINOGRAD[name].convolution, [x, w], dy)[0])
    for others in runs[1:]:
        np.testing.assert_equal(others, runs[0])


def test_other_samples_change_no_bit(backend):
    layer = WINOGRAD["3x3"]
    x, w, dy = troubled(layer)
    beside_trouble = run(layer.convolution, [x, w], dy)[0][0][1]
    x[0] = 1
    np.testing.assert_array_equal(run(layer.convolution, [x, w], dy)[0][0][1], beside_trouble)


@pytest.mark.parametrize("name", ["3x3", "blocks-of-channels"])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_packed_weights_and_epilogues(name, whole, activation, backend):
    """Bias, residual and activation each apply once, also where the result overwrites the residual."""
    layer = WINOGRAD[name]
    x, w, skip = troubled(layer)
    w, bias = np.rint(w) if whole else w / 16, np.linspace(-1, 1, len(w), dtype=np.float32)
    residual = F.convolution(var(skip), var(2 * np.eye(len(w))[..., None, None]))
    y = getattr(F, activation)(F.convolution(var(x), var(w), var(bias), **layer.arguments()) + residual)
    nn.set_plan_mode("always")
    with _core.AlgorithmLog() as log:
        y.forward(clear_buffer=True)
    assert {"conv_winograd_4x4", "conv_direct"} <= set(log.names)
    total = exact_results(layer, x, w, skip)[0] + bias[:, None, None] + 2 * skip
    expected = np.maximum(total, 0) if activation == "relu" else np.tanh(total)
    allowed = 1e-4 + 1e-5 * exact_results(layer, abs(x), abs(w) + 0.5, skip)[0]
    np.testing.assert_array_equal(np.isnan(y.d), np.isnan(expected))
    assert not (abs(y.d - expected) > allowed).any()


def test_a_compiled_deconvolution(tmp_path):
    layer = WINOGRAD["3x3"]
    x, w, dy = layer.arrays()
    scattered(dy, np.nan)
    model = compiled(tmp_path, lambda image: layer.deconvolution(image, var(w)), dy.shape, batch_size=2)
    np.testing.assert_allclose(model(dy), exact_results(layer, x, w, dy)[1], atol=1e-3)
