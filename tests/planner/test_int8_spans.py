"""Products in integers with long sums, which need a dot-product instruction."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core
from nbla.onnx._import.tensor import call

variable = nn.Variable.from_numpy_array


def weights(levels, axis=0, scales=1):
    """These levels times the scales of their groups."""
    shape = list(levels.shape)
    shape[axis] = -(-shape[axis] // 32)
    bits = np.uint16(np.full(shape, scales, np.float32).view(np.uint32) >> 16)
    return call("DequantizeGroups", (variable(levels.astype(np.int8)), variable(bits)), axis, True)


def computed(y):
    with _core.AlgorithmLog() as log:
        y.forward(clear_buffer=True)
    return y.d.copy(), set(log.names)


def result(y):
    values, names = computed(y)
    assert names == {"int8_spans"}
    return values


def product(x, levels, scales=1):
    return result(F.affine(variable(np.float32(x)), weights(levels, 0, scales)))


@pytest.fixture(autouse=True)
def needs_spans(backend):
    names = computed(F.affine(variable(np.ones((1, 64), np.float32)), weights(np.ones((64, 64)))))[1]
    if "int8_spans" not in names:
        assert "int8_vnni" not in names
        pytest.skip("this instruction set has no dot product here")


def exact_activations(rng, *shape):
    """Whole numbers whose spans get a scale of 1. Every second row has no negative one."""
    x = rng.integers(256, size=shape)
    x[..., ::64], x[..., 1::64] = 0, 255
    zeros = rng.integers(256, size=(*shape[:-1], 1))
    zeros[..., ::2, :] = 0
    return x - zeros


def exact_levels(rng, columns, *rest):
    """Each span of each column has a scale of 1."""
    levels = rng.integers(-128, 128, (columns, *rest))
    levels[..., ::64] = rng.choice([-128, 127], levels[..., ::64].shape)
    return levels


@pytest.mark.parametrize("k, n", [(32, 64), (95, 120), (260, 213), (1102, 600)])
def test_every_tile_is_exact(k, n):
    rng = np.random.default_rng(k)
    levels = exact_levels(rng, n, k).T.copy()
    for m in (1, 2, 3, 4, 5, 6, 13, 110):
        x = exact_activations(rng, m, k)
        np.testing.assert_array_equal(product(x, levels), np.float64(x) @ levels)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("k", [512, 1 << 15])
def test_the_extreme_levels_and_long_sums_are_exact(k, threads):
    """The spans' sums are multiples of 512, so their total fits a float."""
    nn.set_num_threads(threads)
    x, levels = np.tile([[255], [-255]], (4, k)), np.tile([-128, 127], (k, 64))
    expected = np.float64(x) @ levels
    np.testing.assert_array_equal(product(x, levels), expected)


def test_groups_are_rounded_to_the_scale_of_their_column():
    rng = np.random.default_rng(0)
    levels, scales = rng.integers(-127, 128, (100, 128)), 2.0 ** rng.integers(-9, 0, (4, 128))
    levels[:, 7], scales[1, 9] = 0, np.nan
    expected = levels * scales.repeat(32, axis=0)[:100]
    y = product(255 * np.eye(100), levels, scales) / 255
    assert np.isnan(y[:, 9]).all()
    y, expected = (np.delete(array, 9, axis=1) for array in (y, expected))
    assert (np.abs(y - expected) <= 0.501 / 127 * np.abs(expected).max(axis=0)).all()


def test_a_large_weight_spoils_only_its_own_span():
    rng = np.random.default_rng(0)
    levels, scales = exact_levels(rng, 64, 1024).T.copy(), np.ones((32, 64))
    scales[3] = 256
    x = exact_activations(rng, 4, 1024) * (np.arange(1024) >= 512)
    np.testing.assert_array_equal(product(x, levels, scales), np.float64(x) @ levels)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30, 1e36])
def test_any_activations_are_within_half_a_level(scale):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.standard_normal((9, 70)), rng.standard_cauchy((9, 70)).clip(-199, 199), rng.random((9, 70))]
    )
    y = product(x * scale, np.eye(70, 128))[:, :70] / scale
    level = (x.max(axis=1, initial=0) - x.min(axis=1, initial=0)) / 255
    assert (np.abs(y - x).max(axis=1) <= 0.501 * level).all()


def test_nan_and_infinity_reach_their_own_rows():
    rng = np.random.default_rng(0)
    x, levels = np.float32(exact_activations(rng, 20, 96)), rng.choice([-9, -1, 2, 127], (96, 64))
    x[1, 5], x[2, 9], x[3, 40], x[18, 95], x[11] = np.nan, -np.nan, np.inf, -np.inf, 0
    np.testing.assert_array_equal(product(x, levels), (x[:, :, None] * levels).sum(axis=1))


@pytest.mark.parametrize(
    "image, channels, window, options",
    [
        ((7, 9), 90, (1, 1), {}),
        ((8, 12), 90, (3, 3), {"pad": (1, 1)}),
        ((3, 3), 600, (2, 2), {"pad": (1, 1)}),
        ((9, 8), 64, (3, 2), {"pad": (2, 0), "stride": (2, 1), "dilation": (1, 2)}),
        ((40,), 90, (5,), {"pad": (3,)}),
        ((3, 4, 5), 90, (2, 3, 1), {"pad": (1, 1, 0)}),
    ],
)
@pytest.mark.parametrize("channel_last", [False, True])
def test_convolutions_are_exact(image, channels, window, options, channel_last):
    rng = np.random.default_rng(0)
    x, levels = (
        np.float32(exact_activations(rng, 2, *image, channels)),
        exact_levels(rng, 120, *window, channels),
    )
    if not channel_last:
        x, levels = (np.moveaxis(array, -1, 1).copy() for array in (x, levels))
    bias = variable(np.arange(120, dtype=np.float32))

    def layer(w):
        return F.relu(F.convolution(variable(x), w, bias, channel_last=channel_last, **options))

    y = result(layer(weights(levels, levels.ndim - 1 if channel_last else 1)))
    with nn.auto_forward():
        np.testing.assert_array_equal(y, np.rint(layer(variable(np.float32(levels))).d))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_product_that_rounds_its_own_result_gives_the_same_bits(threads):
    nn.set_num_threads(threads)
    rng = np.random.default_rng(0)
    x, addend = (np.float32(rng.standard_normal((230, n))) for n in (64, 1100))
    up, down = (weights(rng.integers(-127, 128, shape), 0, 2**-9) for shape in ((64, 1100), (1100, 64)))

    def model(rows):
        return F.affine(F.gelu(F.affine(variable(x[rows]), up) + variable(addend[rows])), down)

    whole, few = model(slice(None)), model(slice(100, 105))
    np.testing.assert_array_equal(result(whole)[100:105], result(few))
    assert ["+ QuantizeRows" in repr(nn.explain(y)) for y in (whole, few)] == [True, False]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("channels", [90, 600])
def test_a_shortcut_is_added_from_its_levels(channels, threads):
    nn.set_num_threads(threads)
    rng = np.random.default_rng(0)
    whole = exact_activations(rng, 2, 9, 7, channels)
    x = np.minimum(whole + 0.25, whole.max(axis=-1, keepdims=True))  # Rounding loses the quarters.
    x[..., ::64] = whole[..., ::64]
    span_scales = np.where(np.arange(channels) < 320, 1, 2)
    whole, x = whole * span_scales, np.float32(x * span_scales)
    levels = exact_levels(rng, channels, 1, 1, channels)
    data = variable(x)
    y = result(F.convolution(data, weights(levels, 3), channel_last=True) + data)
    np.testing.assert_array_equal(y, np.float64(whole) @ levels[:, 0, 0].T + whole)


@pytest.mark.parametrize("threads, channel_last", [(1, False), (3, False), (3, True)])
def test_residual_blocks_give_the_same_bits_in_any_batch(threads, channel_last):
    """In the large batch, products round their results, and keep the floats only of those that are read."""
    nn.set_num_threads(threads)
    rng = np.random.default_rng(0)
    x = np.float32(rng.standard_normal((8, 64, 4, 4)))
    x[5, 3, 1, 1] = np.nan
    sizes = [(600, 64), (600, 64), *[(64, 600), (600, 64)] * 2]
    filters = [rng.integers(-127, 128, (*size, 1, 1)) for size in sizes]
    axis = 3 if channel_last else 1
    x, *filters = (np.moveaxis(array, 1, axis).copy() for array in (x, *filters))

    def model(x):
        layers = iter(filters)

        def conv(x):
            return F.convolution(x, weights(next(layers), axis, 2**-10), channel_last=channel_last)

        first = F.relu(conv(x) + conv(x))
        second = F.relu(conv(F.relu(conv(first))) + first)
        return F.concatenate(second, conv(F.relu(conv(second))) + second, axis=axis)

    whole, one = model(variable(x)), model(variable(x[2:3]))
    y = result(whole)
    np.testing.assert_array_equal(y[2:3], result(one))
    assert [repr(nn.explain(y)).count("+ QuantizeRows") for y in (whole, one)] == [3, 0]
    with nn.auto_forward():
        expected = model(variable(x)).d
    np.testing.assert_allclose(y, expected, atol=0.03 * np.nanmax(expected))


@pytest.mark.parametrize(
    "window, columns, options",
    [
        ((7, 7), 64, {"pad": (3, 3), "stride": (2, 2)}),
        ((16, 16), 200, {"stride": (16, 16)}),
        ((5, 8), 70, {"pad": (1, 4), "dilation": (2, 2), "stride": (3, 1)}),
    ],
)
@pytest.mark.parametrize("channel_last", [False, True])
def test_large_patches_of_a_colour_image_are_rounded_whole(window, columns, options, channel_last):
    rng = np.random.default_rng(0)
    x, levels = (
        np.float32(rng.standard_normal((3, 3, 33, 37))),
        rng.integers(-127, 128, (columns, 3, *window)),
    )
    x[0, 1, 20, 9] = np.nan
    axis = 3 if channel_last else 1
    x, levels = (np.moveaxis(array, 1, axis).copy() for array in (x, levels))
    bias = variable(np.arange(columns, dtype=np.float32))

    def layer(x):
        return F.convolution(variable(x), weights(levels, axis), bias, channel_last=channel_last, **options)

    y = result(layer(x))
    with nn.auto_forward():
        expected = layer(x).d
    np.testing.assert_allclose(y, expected, atol=0.08 * np.nanstd(expected))
    nn.set_num_threads(3)
    np.testing.assert_array_equal(result(layer(x[1:2])), y[1:2])
