"""Products in integers: exact sums on each instruction set, and what rounding the activations may change."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core
from nbla.onnx._import.tensor import call

BFLOAT16_ONE = 0x3F80
variable = nn.Variable.from_numpy_array


def integer_weights(levels, axis, allows_spans=False):
    """Weights that are these very levels, with scales of 1."""
    shape = list(levels.shape)
    shape[axis] = -(-shape[axis] // 32)
    scales = np.full(shape, BFLOAT16_ONE, np.uint16)
    return call("DequantizeGroups", (variable(levels.astype(np.int8)), variable(scales)), axis, allows_spans)


def result(y):
    with _core.AlgorithmLog() as log:
        y.forward(clear_buffer=True)
    assert [name for name in log.names if name.startswith("int8_")]
    return y.d.copy(), log.names[0]


def product(x, levels):
    return result(F.affine(variable(np.float32(x)), integer_weights(levels, 0)))


def exact_activations(rng, *shape):
    """Whole numbers whose groups get a scale of 1: each has a lone 126, and norms within the bound."""
    x = rng.integers(-20, 21, shape)
    x[..., ::32] = rng.choice([-126, 126], x[..., ::32].shape)
    x[..., 1::32] = 0
    return x


@pytest.mark.parametrize("k, n", [(32, 64), (95, 77), (260, 213)])
@pytest.mark.parametrize("most, kernel", [(48, "int8_short"), (128, "int8_plain")])
def test_every_tile_is_exact(k, n, most, kernel, backend):
    rng = np.random.default_rng(k)
    levels = rng.integers(-most, most, (k, n))
    for m in (1, 2, 3, 4, 5, 6, 13, 100):
        x = exact_activations(rng, m, k)
        y, name = product(x, levels)
        assert name in (kernel, "int8_vnni", "int8_sdot")
        np.testing.assert_array_equal(y, x @ levels)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_extreme_levels_and_long_sums_are_exact(threads, backend):
    nn.set_num_threads(threads)
    group = np.zeros(32, int)
    group[[0, 4, 2, 6]] = 126, 88, 126, 88
    x = np.tile([group, -group], (4, 256))
    for levels in (np.full((8192, 64), 1), np.tile(group != 0, 256)[:, None] * np.ones(64, int)):
        for level in (-128, 127):
            np.testing.assert_array_equal(product(x, levels * level)[0], x @ levels * level)


def test_sums_at_the_bound_of_16_bits_do_not_wrap(backend):
    signs = np.random.default_rng(0).choice([-1, 1], (64, 64))
    signs[:, :2] = 1, -1
    y, name = product(255 * signs.T, 52 * signs)
    assert name != "int8_plain"
    np.testing.assert_allclose(y, 255 * 52 * signs.T @ signs, atol=0.5)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30, 1e36])
def test_any_activations_are_near_their_values(scale, backend):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.standard_normal((9, 70)), rng.standard_cauchy((9, 70)).clip(-99, 99), rng.random((9, 70))]
    )
    y, _ = product(x * scale, np.eye(70, 128))
    assert (np.abs(y[:, :70] / scale - x).max(axis=1) <= 0.015 * np.abs(x).max(axis=1)).all()


def test_the_scores_of_a_vocabulary_keep_what_an_outlier_would_round_away(backend):
    rng = np.random.default_rng(0)
    x, levels = np.float32(rng.standard_normal((8, 260))), rng.integers(-40, 41, (260, 1 << 14), np.int8)
    x[:, ::32], levels[::32] = 300, 0
    expected = x @ np.float32(levels)
    y, _ = product(x, levels)
    assert np.abs(y - expected).max() < 0.05 * expected.std()
    np.testing.assert_array_equal(product(x[3:4], levels)[0], y[3:4])


def test_nan_and_infinity_reach_their_own_rows(backend):
    rng = np.random.default_rng(0)
    x, levels = np.float32(exact_activations(rng, 12, 96)), rng.choice([-9, -1, 2, 40], (96, 64))
    x[1, 5], x[3, 40], x[10, 95], x[11] = np.nan, np.inf, -np.inf, 0
    np.testing.assert_array_equal(product(x, levels)[0], (x[:, :, None] * levels).sum(axis=1))


@pytest.mark.parametrize(
    "image, window, options",
    [
        ((7, 9), (1, 1), {}),
        ((7, 9), (3, 3), {"pad": (1, 1)}),
        ((9, 8), (3, 2), {"pad": (2, 0), "stride": (2, 1), "dilation": (1, 2)}),
        ((40,), (5,), {"pad": (3,)}),
        ((3, 4, 5), (2, 3, 1), {"pad": (1, 1, 0)}),
    ],
)
@pytest.mark.parametrize("channel_last", [False, True])
def test_convolutions_are_exact(image, window, options, channel_last, backend):
    rng = np.random.default_rng(0)
    x, levels = np.float32(exact_activations(rng, 2, *image, 90)), rng.integers(-48, 49, (75, *window, 90))
    if not channel_last:
        x, levels = (np.moveaxis(array, -1, 1).copy() for array in (x, levels))
    bias = variable(np.arange(75, dtype=np.float32))

    def layer(weights):
        return F.relu(F.convolution(variable(x), weights, bias, channel_last=channel_last, **options))

    y, _ = result(layer(integer_weights(levels, levels.ndim - 1 if channel_last else 1)))
    expected = layer(variable(np.float32(levels)))
    expected.forward()
    np.testing.assert_array_equal(y, expected.d)
