"""Random ops. They keep their distributions and their seeds, but the draws are the runtime's own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbla.graph.model_graph import evaluate
from nbla.graph.polynomials import is_free, never_less
from nbla.onnx._export.builder import element_type
from nbla.onnx._export.converters.reduction import top
from nbla.onnx._export.tensor import Ints, Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts

MOST_TRIALS = 4096
_GAMMA_ROUNDS = 8  # Each succeeds at least 19 times in 20.
CROP, FLIP, SHIFT_REPEATING, SHIFT_MIRRORING, SHIFT_FILLING = range(5)  # Motion in ops/augmentation.cpp


def _draw(g: Translator, op_type: str, shape: Ints, **attributes: Any) -> Tensor:
    like = g.full(shape, 0)
    return g.node(op_type, like, seed=g.next_seed(), shaped=shape, typed=np.float32, **attributes)


@converts("Rand")
def rand(g: Translator, shape: Ints, low: float = 0, high: float = 1) -> Tensor:
    return _draw(g, "RandomUniformLike", shape, low=float(low), high=float(high))


@converts("Randn")
def randn(g: Translator, shape: Ints, mu: float = 0, sigma: float = 1) -> Tensor:
    return _draw(g, "RandomNormalLike", shape, mean=float(mu), scale=float(sigma))


def _log_uniform(g: Translator, shape: Ints) -> Tensor:
    return g.elementwise("Log", rand(g, shape, low=float(np.finfo(np.float32).tiny)))


@converts("Randint")
def randint(g: Translator, low: int, high: int, shape: Ints) -> Tensor:
    """Two draws, since one has only 24 bits. Rounding may reach the upper end, which wraps round."""
    span = high - low
    if never_less(2**12, span):
        numbers = g.cast(rand(g, shape) * span if is_free(span) else rand(g, shape, high=span), np.int64)
    else:
        upper, lower = (g.cast(rand(g, shape, high=2**22), np.int64) for _ in range(2))
        numbers = upper * 2**22 + lower
    return g.cast(numbers - numbers / span * span + low, np.int32)


@converts("RandBinomial")
def rand_binomial(g: Translator, n: int, p: float, shape: Ints) -> Tensor:
    if n > MOST_TRIALS:
        raise Unsupported(f"n may be at most {MOST_TRIALS}, got {n}")
    return g.reduce("ReduceSum", g.number(rand(g, (*shape, n)) < p), [-1], keep_dims=False)


def _log_gamma_draw(g: Translator, k: float, shape: Ints) -> Tensor:
    """Marsaglia and Tsang's method, with a fixed number of rounds. The log, since a small k underflows."""
    d = k + (k < 1) - 1 / 3
    result = g.constant(0, np.float32)
    for _ in range(_GAMMA_ROUNDS):
        z = randn(g, shape)
        log_v = 3 * g.elementwise("Log", 1 + z / math.sqrt(9 * d))  # NaN fails the test.
        accepted = _log_uniform(g, shape) < z * z / 2 + d * (1 - g.elementwise("Exp", log_v) + log_v)
        result = g.where(accepted, log_v, result)
    return result + math.log(d) + (_log_uniform(g, shape) / k if k < 1 else 0)


@converts("RandGamma")
def rand_gamma(g: Translator, k: float, theta: float, shape: Ints) -> Tensor:
    return g.elementwise("Exp", _log_gamma_draw(g, k, shape)) * theta


@converts("RandBeta")
def rand_beta(g: Translator, alpha: float, beta: float, shape: Ints) -> Tensor:
    return 1 / (1 + g.elementwise("Exp", _log_gamma_draw(g, beta, shape) - _log_gamma_draw(g, alpha, shape)))


@converts("Dropout")
def dropout(g: Translator, x: Tensor, p: float) -> Tensor:
    """It always drops, whereas runtimes take ONNX's Dropout out."""
    return x * g.number(~(rand(g, x.shape) < p)) / (1 - p) if p else x


@converts("DrawIndices", folds=False)
def draw_indices(g: Translator, w: Tensor, key: None, count: int, replace: bool) -> Tensor:
    logits = g.elementwise("Log", w)
    if replace:
        options: dict[str, Any] = {
            "sample_size": count,
            "dtype": element_type(np.int64),
            "seed": g.next_seed(),
        }
        indices = g.node("Multinomial", logits, **options)
    else:  # The largest of the logits plus Gumbel noise.
        noise = -g.elementwise("Log", -_log_uniform(g, w.shape))
        indices = top(g, logits + noise, count, largest=True)[1]
    return g.reshape(g.number(indices), (w.shape[0], 1, count))


@converts("MoveAtRandom", folds=False)
def move_at_random(
    g: Translator,
    x: Tensor,
    key: None,
    motion: int,
    amounts: Ints,
    base_axis: int,
    shape: Ints,
    fill: float,
    transposed: bool,
) -> Tensor:
    """Each sample draws for each axis where to start in a longer line, which the core's Extend gives."""
    if transposed:
        raise Unsupported("ONNX has no gradient of a random movement")
    for axis, most in enumerate(amounts):
        if most == 0:
            continue
        size, samples = x.shape[axis], x.shape[: min(axis, base_axis)]
        each_sample = samples + (1,) * (x.ndim - len(samples))
        reach = most * 2 if motion >= SHIFT_REPEATING else most
        draws = g.cast(randint(g, 0, reach + 1, each_sample), np.int64)
        if motion == FLIP:
            x = g.where(draws > 0, g.flip(x, axis), x)
            continue
        if motion != CROP:
            border = {SHIFT_REPEATING: "repeat", SHIFT_MIRRORING: "symmetric", SHIFT_FILLING: "constant"}
            offsets = [most if other == axis else 0 for other in range(x.ndim)]
            longer = (*x.shape[:axis], size + reach, *x.shape[axis + 1 :])
            x = g.apply("Extend", x, offsets=offsets, shape=longer, border=border[motion], value=fill)
        moved = (*x.shape[:axis], shape[axis], *x.shape[axis + 1 :])
        index = g.broadcast(draws + g.arange(shape[axis], x.ndim - 1 - axis), moved)
        x = g.node("GatherElements", x, index, axis=axis, shaped=moved)
    return x


@converts("FreezeWeights")
def freeze_weights(
    g: Translator, weight: Tensor, indicator: Tensor, num_bits: int, iterations: Ints, at_random: bool
) -> list[Tensor]:
    """The weights as the first pass leaves them."""
    if weight.value is None or indicator.value is None:
        raise Unsupported("weight and indicator_fixedweights must be parameters")
    arguments: dict[str, Any] = {"num_bits": num_bits, "iterations": iterations, "at_random": at_random}
    results = evaluate("FreezeWeights", weight.value, indicator.value, outputs=2, **arguments)
    return [g.constant(values, name=x.name) for values, x in zip(results, (weight, indicator), strict=True)]
