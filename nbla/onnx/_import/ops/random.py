"""Random draws. Each run gives new ones, from nbla's generator."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import nbla.functions as F
from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import cast, where
from nbla.onnx._import.dtypes import BOOL, FLOAT32
from nbla.onnx._import.movement import broadcast
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.shapes import at_most
from nbla.onnx._import.tensor import Operand, Tensor, count_up, full, scalar


def _seed(seed: float | None) -> int:
    return -1 if seed is None else zlib.crc32(np.float64(seed).tobytes()) >> 1


def _uniform(shape: Sequence[int], seed: float | None, low: float = 0, high: float = 1) -> Tensor:
    return Tensor(FLOAT32, F.rand(0, 1, shape, _seed(seed))) * (high - low) + low


@converter("RandomUniform", foldable=False)
def random_uniform(
    *, dtype: ElementType, high: float, low: float, shape: Sequence[int], seed: float | None = None
) -> Tensor:
    return cast(_uniform(shape, seed, low, high), dtypes.from_code(dtype))


@converter("RandomUniformLike", foldable=False)
def random_uniform_like(
    x: Tensor, *, high: float, low: float, dtype: ElementType = 0, seed: float | None = None
) -> Tensor:
    return random_uniform(dtype=dtype or dtypes.CODES[x.dtype], high=high, low=low, shape=x.shape, seed=seed)


@converter("RandomNormal", foldable=False)
def random_normal(
    *, dtype: ElementType, mean: float, scale: float, shape: Sequence[int], seed: float | None = None
) -> Tensor:
    return cast(Tensor(FLOAT32, F.randn(0, 1, shape, _seed(seed))) * scale + mean, dtypes.from_code(dtype))


@converter("RandomNormalLike", foldable=False)
def random_normal_like(
    x: Tensor, *, mean: float, scale: float, dtype: ElementType = 0, seed: float | None = None
) -> Tensor:
    return random_normal(
        dtype=dtype or dtypes.CODES[x.dtype], mean=mean, scale=scale, shape=x.shape, seed=seed
    )


# The function body draws 1 with the probability 1 - p.
@converter("Bernoulli", foldable=False)
def bernoulli(p: Tensor, *, dtype: ElementType = 0, seed: float | None = None) -> Tensor:
    return cast(_uniform(p.shape, seed) < cast(p, FLOAT32), dtypes.from_code(dtype) if dtype else p.dtype)


@converter("Multinomial", foldable=False)
def multinomial(logits: Tensor, *, dtype: ElementType, sample_size: int, seed: float | None = None) -> Tensor:
    classes = broadcast(count_up(logits.shape[-1]), logits.shape)
    drawn = F.random_choice(classes.variable, F.softmax(logits.variable), (sample_size,), seed=_seed(seed))
    return Tensor(dtypes.from_code(dtype), drawn, limits=(0, at_most(logits.shape[-1])))


@converter("Dropout", since=7, foldable=False)
def dropout(
    x: Tensor,
    ratio: Operand | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> Any:
    is_training = training_mode is not None and scalar(training_mode)
    share = 0 if not is_training else 0.5 if ratio is None else scalar(ratio)
    if not 0 <= share < 1:
        raise ValueError(f"ratio must be at least 0 and below 1, got {share}")
    if share == 0:
        return x, full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)
    # The mask comes from F.dropout, by which `compile` and `forward` know the training mode.
    kept = Tensor(FLOAT32, F.dropout(F.constant(1, x.shape), share, _seed(seed))) > 0
    return where(kept, x * (1 / (1 - share)), 0), kept
