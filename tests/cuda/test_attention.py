"""Attention in 16 bits is one call of cuDNN each way."""

import functools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from gpu_plans import assert_fused, checked_steps
from gpu_runs import no_fallback
from shortcuts import noise, var

LOWEST = float(np.finfo(np.float32).min)
LONG = 130  # The triangle of fewer queries is folded into a constant mask.

in_16_bits = pytest.mark.parametrize("precision", ["half", "bfloat16"])
both_ways = pytest.mark.parametrize("training", [False, True])


def projected(name: str, heads: int, length: int, depth: int) -> nn.Variable:
    h = PF.affine(var(noise(2, length, 24, seed=ord(name))), heads * depth, base_axis=2, name=name)
    return F.transpose(F.reshape(h, (2, length, heads, depth)), (0, 2, 1, 3))


def attention(
    queries: int = 24,
    keys: int = 24,
    depth: int = 16,
    key_heads: int = 4,
    causal: bool = False,
    mask: np.ndarray | None = None,
) -> nn.Variable:
    q = projected("q", 4, queries, depth)
    k, v = projected("k", key_heads, keys, depth), projected("v", key_heads, keys, depth + 8)
    return F.scaled_dot_product_attention(q, k, v, None if mask is None else var(mask), causal=causal)


def padding(keys: int, excluded: float) -> np.ndarray:
    """The second sample's first keys, so that its first queries see none under a causal mask."""
    mask = np.zeros((2, 1, 1, keys))
    mask[0, ..., 20:] = mask[1, ..., :3] = excluded
    return mask


CASES = {
    "plain": {"keys": 37},
    "causal": {"queries": LONG, "keys": LONG, "causal": True},
    "causal-and-short": {"causal": True},
    "causal-with-earlier-keys": {"queries": LONG, "keys": LONG + 5, "causal": True},
    "shared-heads": {"key_heads": 2},
    "bias": {"mask": 3 * noise(4, 24, 24)},
    "padding": {"mask": padding(24, -np.inf)},
}


@in_16_bits
@both_ways
@pytest.mark.parametrize("case", CASES)
def test_attention_is_one_kernel_each_way(precision, training, case):
    with no_fallback():
        steps = checked_steps(functools.partial(attention, **CASES[case]), precision, training)
    assert_fused("Attention", steps)
    assert ("AttentionGradient" in steps) == training and "Softmax" not in steps


@both_ways
def test_the_products_may_be_written_out_without_heads(training):
    def build():
        q, k, v = (F.reshape(projected(name, 1, 40, 16), (2, 40, 16)) for name in "qkv")
        return F.batch_matmul(F.softmax(F.batch_matmul(q, k, transpose_b=True) * 0.25, axis=2), v)

    assert_fused("Attention", checked_steps(build, "half", training))


@in_16_bits
@pytest.mark.parametrize("excluded", [-np.inf, LOWEST], ids=["nan", "mean"])
def test_a_query_without_keys_gets_what_it_does_on_the_cpu(precision, excluded):
    build = functools.partial(attention, LONG, LONG, causal=True, mask=padding(LONG, excluded))
    assert_fused("Attention", checked_steps(build, precision))


@both_ways
@pytest.mark.parametrize(("precision", "depth"), [("float32", 16), ("half", 12), ("bfloat16", 12)])
def test_without_an_engine_the_products_and_the_softmax_stay(precision, depth, training):
    with no_fallback():
        steps = checked_steps(functools.partial(attention, depth=depth), precision, training)
    assert "Softmax" in steps and "Attention" not in steps


def test_weights_that_the_program_reads_are_not_fused_away():
    def build():
        q, k, v = (projected(name, 4, 24, 16) for name in "qkv")
        weights = F.softmax(F.batch_matmul(q, k, transpose_b=True), axis=3)
        return F.concatenate(F.batch_matmul(weights, v), weights, axis=3)

    assert "Softmax" in checked_steps(build, "half")
