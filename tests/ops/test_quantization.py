import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, check_op, constant, refused


def table(function, inputs, y, slopes, **arguments):
    """A row from exact results, and the factor on dy for each element of the first input."""
    inputs = [np.array(inputs[0], float), *(constant(np.array(x, float)) for x in inputs[1:])]
    return Case(
        function,
        lambda *_, **__: np.array(y, float),
        inputs,
        gradient=lambda dy, *_, **__: dy * slopes,
        **arguments,
    )


def min_max(x, qr_min, qr_max, *_):
    return np.floor(np.clip(x, -1, 2) + 0.5)


def min_max_gradient(dy, x, *_):
    below, above = x < -1, x > 2
    return dy * ~(below | above), np.sum(dy * below, 0, keepdims=True), np.sum(dy * above, 0, keepdims=True)


X = [[-9, -1.45, -0.25, -0.1, 0, 0.17, 0.18, 1.4, 2.5, 2.9]]
LINEAR = [[-1000, -5, -1, 1, 3, 1000], [2], [1]]
TIED = [[3, -1, 2, -2, 5, -7]]
RANGE = [
    np.full((1, 3), -1.2),
    np.full((1, 3), 1.8),
    constant(np.zeros((1, 1))),
    constant(np.full((1, 1), 3.0)),
]

CASES = {
    "fixed_point_quantize": table(
        F.fixed_point_quantize,
        X,
        [-1.5, -1.5, -0.5, 0, 0, 0, 0, 1.5, 1.5, 1.5],
        [0, *[1] * 7, 0, 0],
        n=3,
        delta=0.5,
    ),
    "fixed_point_quantize-unsigned": table(
        F.fixed_point_quantize, X, [*[0] * 7, 1, 3, 3], 1, n=2, delta=1, sign=False, ste_fine_grained=False
    ),
    "fixed_point_quantize-zero-delta": refused(F.fixed_point_quantize, [(3,)], "delta", delta=0),
    "fixed_point_quantize-no-bits": refused(F.fixed_point_quantize, [(3,)], "n must be from 2", n=1),
    "pow2_quantize": table(
        F.pow2_quantize, X, [-2, -2, -0.25, 0, 0, 0, 0.25, 1, 2, 2], [0, *[1] * 8, 0], n=4
    ),
    "pow2_quantize-no-zero": table(
        F.pow2_quantize,
        X,
        [-2, -2, -0.25, -0.25, *[0.25] * 3, 1, 2, 2],
        [0, *[1] * 8, 0],
        n=3,
        with_zero=False,
    ),
    "pow2_quantize-unsigned": table(
        F.pow2_quantize, X, [*[0] * 6, 0.25, 1, 2, 2], [*[0] * 4, *[1] * 5, 0], n=3, sign=False
    ),
    "pow2_quantize-huge-m": refused(F.pow2_quantize, [(3,)], "m must", m=500),
    "min_max_quantize": Case(F.min_max_quantize, min_max, [(40, 3), *RANGE], gradient=min_max_gradient),
    "min_max_quantize-wrong-range": refused(F.min_max_quantize, [(4, 2), *RANGE], r"qr_min must .* \(1, 3\)"),
    "prune": table(F.prune, TIED, [3, 0, 0, 0, 5, -7], 1, rate=0.7),
    "prune-keeps-ties": table(F.prune, TIED, [3, 0, 2, -2, 5, -7], 1, rate=0.5),
    "prune-all": table(F.prune, TIED, [0] * 6, 1, rate=1),
    "prune-empty": table(F.prune, [[]], [], 1),
    "prune-bad-rate": refused(F.prune, [(3,)], "rate", rate=1.5),
    "quantize_linear": table(F.quantize_linear, LINEAR, [-128, -2, 0, 2, 3, 127], 0.5),
    "quantize_linear-to-even": table(
        F.quantize_linear, LINEAR, [-499, -1, 1, 1, 3, 501], 0.5, round_mode="HALF_TO_EVEN", dtype=np.int16
    ),
    "quantize_linear-narrow": table(
        F.quantize_linear, LINEAR, [1, 1, 1, 2, 3, 255], 0.5, narrow_range=True, dtype=np.uint8
    ),
    "quantize_linear-float": refused(F.quantize_linear, [(3,)] * 3, "dtype", dtype=np.float32),
    "dequantize_linear": Case(F.dequantize_linear, lambda x, s, z: (x - z) * s, [(4, 3), (1, 3), (1, 1)]),
    "dequantize_linear-wrong-scale": refused(F.dequantize_linear, [(1, 3), (4, 3), (1, 1)], "scale must"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def test_powers_of_two_are_exact(backend):
    nn._core.select_isa(backend)
    powers = np.exp2(np.arange(-120, 120))
    y = F.pow2_quantize(nn.NdArray.from_numpy_array(powers * 1.3), n=10, m=127)
    np.testing.assert_array_equal(y.data, powers)


@pytest.mark.parametrize(
    "options, expected",
    [({"x_min_max": True}, (-3, 4)), ({"x_min_max": True, "ema": True}, (-2, 3)), ({"eps": 5}, (-1, 4))],
)
def test_min_max_quantize_updates_its_range(options, expected):
    inputs = [nn.NdArray.from_numpy_array(np.array(x, float)) for x in ([-3, 0, 4], [-1], [2], [0], [255])]
    F.min_max_quantize(*inputs, decay=0.5, **options)
    assert (inputs[1].data.item(), inputs[2].data.item()) == expected


def test_quantize_false_returns_the_input():
    x = nn.Variable((3,))
    assert F.fixed_point_quantize(x, quantize=False) is x
    assert F.pow2_quantize(x, quantize=False) is x
    assert F.min_max_quantize(x, x, x, x, x, quantize=False) is x
