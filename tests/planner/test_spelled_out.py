"""Functions that a program or an exporter spells out in small steps reach the fused kernels."""

import math

import numpy as np
import onnx.parser
import pytest
import scipy.special

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
from test_passes import checked_steps, noise

ROOT = math.sqrt(2 / math.pi)
ACTIVATIONS = {
    "erf": (lambda x: x * (F.erf(x * 0.5**0.5) + 1) * 0.5, "ExactGELU"),
    "erf-divided": (lambda x: (1 + F.erf(x / F.constant(2**0.5, (1, 1, 1)))) * (0.5 * x), "ExactGELU"),
    "tanh": (lambda x: 0.5 * x * (1 + F.tanh(ROOT * (x + 0.044715 * x**3))), "GELU"),
    "tanh-factored": (lambda x: 0.5 * x * (1 + F.tanh(x * ROOT * (1 + 0.044715 * x * x))), "GELU"),
    "sigmoid": (lambda x: F.sigmoid(x) * x, "Swish"),
}
LOOKALIKES = {
    "rounded-constant": lambda x: x * (F.erf(x / 1.4142) + 1) * 0.5,
    "other-factor": lambda x: x * (F.erf(x * 0.5**0.5) + 1),
    "other-offset": lambda x: x * (F.erf(x * 0.5**0.5) + 2) * 0.5,
    "square": lambda x: 0.5 * x * (1 + F.tanh(ROOT * (x + 0.044715 * x**2))),
    "steeper": lambda x: x * F.sigmoid(1.702 * x),
    "other-gate": lambda x: x * F.sigmoid(noise(*x.shape)),
}


def exported_linear():
    return PF.affine(noise(2, 9, 30), 50, base_axis=2, with_bias=False) * 1 + noise(50).reshape((1, 1, 50))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_joins_the_product_before_it(name, backend):
    spelled, op = ACTIVATIONS[name]
    assert checked_steps(spelled(exported_linear())) == [f"MatMul + MulScalar + Add2 + {op}"]


@pytest.mark.parametrize("name", LOOKALIKES)
def test_other_formulas_are_left_alone(name):
    steps = " ".join(checked_steps(LOOKALIKES[name](exported_linear())))
    assert "GELU" not in steps
    assert "Swish" not in steps


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_spelled_out_activations_train(name):
    checked_steps(F.mean(ACTIVATIONS[name][0](exported_linear()) ** 2), training=True)


def test_exact_gelu_is_right_everywhere(backend):
    values = np.concatenate([np.linspace(-15, 15, 30001), [-1e30, 1e-30, 1e30, np.inf, np.nan]]).astype("f")
    y = ACTIVATIONS["erf"][0](nn.Variable.from_numpy_array(values))
    y.forward(clear_buffer=True)
    assert [step.ops for step in nn.explain(y).steps] == [("ExactGELU",)]
    np.testing.assert_allclose(y.d, values * scipy.special.ndtr(values.astype("d")), rtol=5e-7, atol=1e-7)


def layer_norm(x, divide, axis=2):
    centered = x - F.mean(x, axis, keepdims=True)
    variance = F.mean(centered**2 if divide else centered * centered, axis, keepdims=True) + 1e-5
    normalized = centered / variance**0.5 if divide else centered * variance**-0.5
    return noise(1, 1, 37) * normalized + noise(37).reshape((1, 1, 37))


@pytest.mark.parametrize("divide", [False, True])
def test_layer_normalisation(divide, backend):
    x = nn.Variable.from_numpy_array(noise(3, 7, 37).d + 10)
    assert checked_steps(layer_norm(x, divide)) == ["StandardizeRows"]
    assert "StandardizeRows" not in checked_steps(layer_norm(x, divide, axis=1))


def test_layer_normalisation_keeps_the_digits_of_offset_rows(backend):
    values = (noise(5, 1001).d + 10_000).astype("f")
    y = PF.layer_normalization(nn.Variable.from_numpy_array(values))
    y.forward(clear_buffer=True)
    exact = values.astype("d") - values.astype("d").mean(1, keepdims=True)
    np.testing.assert_allclose(y.d, exact / np.sqrt(exact.var(1, keepdims=True) + 1e-5), atol=1e-3)


def test_packed_weights_are_shared_between_shapes_until_they_change():
    def check(rows):
        x = noise(rows, 40)
        y = graphs.setdefault(rows, PF.affine(x, 50, with_bias=False) * 3)
        y.forward(clear_buffer=True)
        np.testing.assert_allclose(y.d, 3 * x.d @ weights, atol=1e-4)

    graphs, weights = {}, noise(40, 50).d.copy()
    parameter = nn.parameter.get_parameter_or_create("affine/W", weights.shape, weights, need_grad=False)
    for _ in range(3):
        for rows in (7, 90, 7):
            check(rows)
        weights = weights[::-1].copy() * 2
        parameter.d = weights


def test_a_second_shape_holds_no_second_copy_of_the_packed_weights():
    graphs = [PF.affine(noise(rows, 1000), 1000).apply(need_grad=False) for rows in (3, 5)]
    graphs[0].forward(clear_buffer=True)
    before = nn._core.memory_use()["live"]
    graphs[1].forward(clear_buffer=True)
    assert nn._core.memory_use()["live"] - before < 1_000_000


def test_attention_as_pytorch_exports_it(backend):

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        attend (float[2,3,5,8] q, float[2,3,8,7] k, float[2,3,7,4] v, float[5,7] mask) => (float[2,3,5,4] y)
            <float root = {0.5}, float zero = {0}>
        {
            scaled_q = Mul(q, root)
            scaled_k = Mul(k, root)
            product = MatMul(scaled_q, scaled_k)
            scores = Add(product, mask)
            p = Softmax(scores)
            is_nan = IsNaN(p)
            guarded = Where(is_nan, zero, p)
            y = MatMul(guarded, v)
        }""")
    mask = np.where(np.tri(5, 7, -1), 0, -np.inf).astype("f")  # the first row is masked whole
    operands = noise(2, 3, 5, 8), noise(2, 3, 8, 7), noise(2, 3, 7, 4), nn.Variable.from_numpy_array(mask)
    y = nbla.onnx.load(model)(*operands)
    assert checked_steps(y) == ["Cast", "Attention"]  # the keys are transposed first
    assert not y.d[:, :, 0].any()
    assert y.d[:, :, 1:].all()
