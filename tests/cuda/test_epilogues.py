"""A product adds its bias and a residual, and applies its activation, in one kernel."""

import functools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from gpu_plans import assert_fused, checked_steps
from gpu_runs import no_fallback
from shortcuts import noise, var

ACTIVATIONS = {"ReLU": F.relu, "GELU": F.gelu, "Tanh": F.tanh, "ReLU6": F.relu6}

products = pytest.mark.parametrize("product", ["MatMul", "ConvForward"])


def layer(product: str, *parts: str, spoiled: bool = False) -> nn.Variable:
    """A product with a bias, and then each of the parts. With ``spoiled``, one input is NaN."""
    x = noise(4, 40, 32) if product == "MatMul" else noise(2, 8, 9, 10)
    if spoiled:
        x.flat[5] = np.nan
    bias = np.linspace(-1, 1, 48, dtype=np.float32)
    if product == "MatMul":
        h = PF.affine(var(x), 48, base_axis=2, b_init=bias)
    else:
        h = PF.convolution(var(x), 48, (3, 3), pad=(1, 0), b_init=bias)
    for part in parts:
        h = h + var(noise(*h.shape, seed=1)) if part == "Add2" else ACTIVATIONS[part](h)
    return h


@products
@pytest.mark.parametrize(
    ("precision", "parts"),
    [
        *((precision, ["ReLU"]) for precision in ("float32", "half", "bfloat16")),
        *((precision, ["GELU"]) for precision in ("half", "bfloat16")),
        *((precision, parts) for precision in ("float32", "half") for parts in (["Add2"], ["Add2", "ReLU"])),
    ],
)
def test_a_product_takes_over_what_follows_it(product, precision, parts):
    with no_fallback():
        steps = checked_steps(functools.partial(layer, product, *parts, spoiled=True), precision)
    assert_fused(" + ".join([product, *parts]), steps)


@products
@pytest.mark.parametrize(
    ("precision", "part"), [("float32", "GELU"), ("half", "Tanh"), ("half", "ReLU6"), ("bfloat16", "Add2")]
)
def test_what_the_libraries_lack_or_would_round_stays_a_chain(product, precision, part):
    with no_fallback():
        assert product in checked_steps(functools.partial(layer, product, part), precision)


@products
def test_gradients_pass_through_an_epilogue(product):
    steps = checked_steps(functools.partial(layer, product, "Add2", "ReLU"), "float32", training=True)
    assert_fused(f"{product} + Add2 + ReLU", steps)


@products
def test_a_residual_that_dies_with_the_sum_is_read_first(product):
    def build():
        h = F.tanh(layer(product))
        with nn.parameter_scope("second"):
            return F.sin(layer(product) + h)

    assert_fused(f"{product} + Add2", checked_steps(build, "float32"))


@products
def test_an_operand_may_start_anywhere(product):
    def build():
        bias = F.sin(var(noise(17)))[1:]
        if product == "MatMul":
            return F.relu(F.affine(var(noise(9, 8)), var(noise(8, 16)), bias))
        return F.relu(F.convolution(var(noise(2, 8, 4, 4)), var(noise(16, 8, 3, 3)), bias))

    assert_fused(f"{product} + ReLU", checked_steps(build, "float32"))
