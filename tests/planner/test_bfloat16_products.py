"""Products that round both operands to bfloat16. Without the instruction, its plain definition runs."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core
from shortcuts import leaf, noise, var

KERNELS = {"bfloat16_plain", "bfloat16_dot"}


@pytest.fixture(autouse=True)
def in_bfloat16(monkeypatch):
    monkeypatch.setenv("NBLA_BFLOAT16_DOT", "always")
    nn.set_precision("bfloat16")
    yield
    nn.set_precision("float32")


def rounded(x):
    bits = np.float32(x).view(np.uint32)
    return np.float64(((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))


def count_products(run):
    with _core.AlgorithmLog() as log:
        run()
    return sum(name in KERNELS for name in log.names)


def infer(y, products=1):
    assert count_products(lambda: y.forward(clear_buffer=True)) == products
    return y.d.copy()


def train(loss, products):
    def both_passes():
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)

    assert count_products(both_passes) == products


def hidden(x):
    """An activation with the values of x. Only passes with one between them are planned as a whole."""
    return F.concatenate(x[:1], x[1:], axis=0)


def assert_sums(got, expected):
    """Rounding an operand otherwise, or not at all, would be off by a thousandth."""
    np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * expected.std())


@pytest.mark.parametrize("k, n, transposed", [(129, 131, False), (603, 187, True), (2101, 128, False)])
def test_inference_multiplies_the_rounded_operands(k, n, transposed, backend):
    w, bias = noise(k, n, seed=1) / k**0.5, noise(n, seed=2)
    weights = F.transpose(var(w.T.copy()), (1, 0)) if transposed else var(w)
    for m in (1, 2, 5, 7, 49, 100):
        x, addend = noise(m, k), noise(m, n, seed=3)
        y = F.tanh(F.relu(F.affine(var(x), weights) * 0.3 + var(addend) + var(bias[None])))
        assert_sums(infer(y), np.tanh(np.maximum(rounded(x) @ rounded(w) * 0.3 + addend + bias, 0)))


def test_a_row_depends_neither_on_its_batch_nor_on_the_threads():
    x, w = noise(100, 603), var(noise(603, 700, seed=1))
    nn.set_num_threads(1)
    many = infer(F.affine(var(x), w))
    nn.set_num_threads(3)
    for m in (1, 7, 100):
        np.testing.assert_array_equal(infer(F.affine(var(x[:m]), w)), many[:m])


def test_nan_and_infinity_reach_only_their_own_rows(backend):
    x = np.zeros((5, 129), np.float32)
    low_nan = np.uint32(0x7F800001).view(np.float32)
    x[0, 0], x[1, 128], x[2, 7], x[3, 8] = low_nan, np.inf, -np.inf, np.finfo(np.float32).max
    y = infer(F.affine(var(x), var(np.full((129, 130), 0.5))))
    column = np.float32([np.nan, np.inf, -np.inf, (1 - 2**-8) * 2.0**127, 0])
    np.testing.assert_array_equal(y, np.broadcast_to(column[:, None], y.shape))


@pytest.mark.parametrize("m, k, n", [(131, 133, 151), (2101, 128, 130), (128, 601, 530)])
def test_training_rounds_the_operands_of_all_three_products(m, k, n, backend):
    x, w, dy = leaf(noise(m, k)), leaf(noise(k, n, seed=1)), noise(m, n, seed=2)
    y = F.affine(hidden(x), w).apply(persistent=True)
    train(F.sum(y * var(dy)), products=3)
    assert_sums(y.d, rounded(x.d) @ rounded(w.d))
    assert_sums(x.g, rounded(dy) @ rounded(w.d).T)
    assert_sums(w.g, rounded(x.d).T @ rounded(dy))


def test_gradients_do_not_depend_on_the_threads():
    gradients = []
    for threads in (1, 3):
        nn.set_num_threads(threads)
        x, w = leaf(noise(2101, 128)), leaf(noise(128, 130, seed=1))
        train(F.sum(F.tanh(F.affine(hidden(x), w))), products=3)
        gradients.append(x.g.tobytes() + w.g.tobytes())
    assert gradients[0] == gradients[1]


def test_pointwise_convolutions_are_such_products():
    x, w, bias = noise(3, 130, 7, 9), noise(135, 130, 1, 1, seed=1), noise(135, seed=2)
    dy = noise(3, 135, 7, 9, seed=3)
    matrix = rounded(w)[:, :, 0, 0]
    expected = np.einsum("nihw,oi->nohw", rounded(x), matrix) + bias[:, None, None]
    y = F.relu(F.convolution(var(x), var(w), var(bias)) + var(dy))
    assert_sums(infer(y), np.maximum(expected + dy, 0))

    images, weights = leaf(x), leaf(w)
    y = F.convolution(hidden(images), weights, leaf(bias)).apply(persistent=True)
    train(F.sum(y * var(dy)), products=3)
    assert_sums(y.d, expected)
    assert_sums(images.g, np.einsum("nohw,oi->nihw", rounded(dy), matrix))
    assert_sums(weights.g[:, :, 0, 0], np.einsum("nohw,nihw->oi", rounded(dy), rounded(x)))


@pytest.mark.parametrize("options", [{"stride": (2, 2)}, {"pad": (1, 0)}, {"group": 2}])
def test_other_convolutions_are_not(options):
    w = leaf(noise(256, 256 // options.get("group", 1), 1, 1))
    train(F.sum(F.convolution(hidden(leaf(noise(8, 256, 8, 8))), w, **options)), products=0)


def test_a_product_without_a_gradient_stays_exact_in_training():
    indices = F.affine(var(np.eye(130)), var(np.full((130, 130), 257))).apply(persistent=True)
    train(F.sum(F.tanh(F.embed(indices, leaf(noise(300, 1))))), products=0)
    np.testing.assert_array_equal(indices.d, 257)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_other_precisions_do_not_take_them(precision):
    nn.set_precision(precision)
    infer(F.affine(var(noise(130, 130)), var(rounded(noise(130, 130)))), products=0)
    train(F.sum(F.affine(hidden(leaf(noise(130, 130))), leaf(noise(130, 130)))), products=0)
