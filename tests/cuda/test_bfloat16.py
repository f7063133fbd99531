"""Under the precision "bfloat16", large products read and write 16 bits."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from gpu_plans import checked_plan, results
from gpu_runs import no_fallback
from nbla.graph.explain import Explanation
from shortcuts import noise, var

PRODUCTS = {"MatMul", "ConvForward", "ConvDataGradient", "ConvWeightGradient"}


def precisions_of_products(plan: Explanation) -> set[str]:
    return {step.precision for step in plan.steps if step.ops[0] in PRODUCTS}


def network() -> nn.Variable:
    h = var(noise(4, 16, 12, 12))
    for name in "ab":
        h = PF.convolution(h, 32, (3, 3), pad=(1, 1), with_bias=False, name=name)
        h = F.swish(PF.batch_normalization(h, name=name))
    h = F.reshape(F.transpose(F.average_pooling(h, (2, 2)), (0, 2, 3, 1)), (-1, 32))
    return PF.affine(PF.layer_normalization(F.gelu(PF.affine(h, 64, name="c"))), 40, name="d")


def test_gradients_are_near_those_of_float32():
    with no_fallback():
        plan = checked_plan(network, "bfloat16", training=True)
    assert precisions_of_products(plan) == {"bfloat16"}
    # The weights are narrowed once in each pass, and their gradients widened at the end.
    assert [step.ops for step in plan.steps].count(("CastEach",)) == 3
    assert ("ToBfloat16",) not in [step.ops for step in plan.steps]
    assert precisions_of_products(checked_plan(network, "float32", training=True)) == {"float32"}


@pytest.mark.parametrize(("rows", "precision"), [(128, "bfloat16"), (127, "float32")])
def test_inference_rounds_products_of_many_rows(rows, precision):
    plan = checked_plan(lambda: PF.affine(var(noise(rows, 32)), 32), "bfloat16")
    assert precisions_of_products(plan) == {precision}


def test_values_keep_the_range_of_float32():
    plan = checked_plan(lambda: PF.affine(var(1e30 * noise(128, 32)), 32), "bfloat16")
    assert precisions_of_products(plan) == {"bfloat16"}


def test_a_product_that_has_no_part_in_a_gradient_stays_exact():
    def build():
        positions = np.arange(40 * 40).reshape(40, 40)
        indices = F.batch_matmul(var([np.eye(40)]), var([positions]))
        return PF.embed(indices, positions.size, 4)

    assert precisions_of_products(checked_plan(build, "bfloat16", training=True)) == {"float32"}


def test_a_memory_budget_changes_no_bit():
    def build():
        h = var(noise(256, 64))
        for name in "abcdefghijkl":
            h = h + PF.affine(F.tanh(PF.affine(h, 128, name=name)), 64, name=name + "2")
        return h

    def trained():
        root, found = results(build, True, 2)
        return nn.explain(root, timed=False), found[1]

    nn.set_plan_mode("always")
    nn.set_precision("bfloat16")
    try:
        plan, expected = trained()
        nn.set_memory_budget(plan.arena_bytes * 3 // 4)
        plan, found = trained()
    finally:
        nn.set_memory_budget(None)
        nn.set_precision("float32")
    assert "repeat" in {step.phase for step in plan.steps} and precisions_of_products(plan) == {"bfloat16"}
    np.testing.assert_array_equal(found, expected)
