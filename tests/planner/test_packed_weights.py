"""Steady weights are packed once for any number of rows, in 16 bits where that changes no bit of a result."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core


def as_bfloat16(x):
    return (x.view(np.uint32) & 0xFFFF0000).view(np.float32)


def as_float16(x):
    return x.astype(np.float16).astype(np.float32)


def layer(x, w, transposed=False):
    """The planned result of a product with every part of an epilogue, and the kernel that made it."""
    bias = np.linspace(-1, 1, w.shape[1], dtype=np.float32)
    addend = np.cos(np.arange(len(x) * w.shape[1], dtype=np.float32)).reshape(len(x), -1)
    data, weights, b, extra = (
        nn.Variable.from_numpy_array(array) for array in (x, w.T.copy() if transposed else w, bias, addend)
    )
    product = F.affine(data, F.transpose(weights, (1, 0)) if transposed else weights) * 0.3
    y = F.tanh(F.relu(product + extra + b.reshape((1, -1))))
    nn.set_plan_mode("always")
    with _core.AlgorithmLog() as log:
        y.forward(clear_buffer=True)
    expected = np.tanh(np.maximum(x.astype(np.float64) @ w * 0.3 + bias + addend, 0))
    np.testing.assert_allclose(y.d, expected, atol=2e-5)
    return y.d.copy(), log.names[0].removesuffix("_split")


def arrays(m, k, n):
    rng = np.random.default_rng(m + k + n)
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32) / np.float32(
        k**0.5
    )


@pytest.mark.parametrize("rounded, kernel", [(as_bfloat16, "gemm_bfloat16"), (as_float16, "gemm_float16")])
@pytest.mark.parametrize("k, n, transposed", [(37, 437, False), (603, 187, True), (2100, 64, False)])
def test_weights_in_16_bits_give_the_bits_of_float32(rounded, kernel, k, n, transposed, backend):
    for m in (1, 2, 3, 4, 5, 6, 7, 20, 50, 100):
        x, w = arrays(m, k, n)
        w = rounded(w)
        narrow, name = layer(x, w, transposed)
        assert name == kernel or (rounded is as_float16 and _core.active_isa() == "baseline")
        w[-1, -1] = np.nextafter(w[-1, -1], np.float32(1))
        wide, name = layer(x, w, transposed)
        assert name == "gemm_prepacked"
        np.testing.assert_array_equal(narrow[:, :-1], wide[:, :-1])


def test_a_row_has_the_same_bits_among_any_number_of_rows(backend):
    x, w = arrays(100, 603, 187)
    many, _ = layer(x, w)
    for m in (1, 2, 3, 6, 13, 36):
        np.testing.assert_array_equal(layer(x[:m], w)[0], many[:m])


def test_a_written_weight_is_packed_anew_in_the_format_that_it_needs():
    x, w = arrays(2, 128, 128)
    weights = nn.Variable.from_numpy_array(as_bfloat16(w))
    y = F.affine(nn.Variable.from_numpy_array(x), weights)
    nn.set_plan_mode("always")
    for values in (as_bfloat16(w), w, as_float16(w)):
        weights.d = values
        y.forward(clear_buffer=True)
        np.testing.assert_allclose(y.d, x.astype(np.float64) @ values, atol=2e-6)
