"""The parts of a modern transformer.

They are written in plain functions, as exporters write them, so every format and device takes them.
The planner makes one kernel of each.
"""

import math
from typing import Any

import numpy as np

from nbla._core import NdArray
from nbla.functions import _shape, bases
from nbla.functions._arguments import require_tensors
from nbla.functions._masks import as_addend
from nbla.graph.types import Tensor

__all__ = ["rms_normalization", "rotary_embedding", "scaled_dot_product_attention"]


def _with_rank(x: Tensor, rank: int) -> Any:
    return x if x.ndim == rank else bases.reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _broadcasts(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size == full or size == 1 for size, full in pairs)


def _features(x: Tensor, start: int, stop: int, step: int = 1) -> Any:
    return _shape.slice(x, [start], [stop], [step])


def rms_normalization(x: Tensor, gamma: Tensor | None = None, eps: float = 1e-05) -> Any:
    """RMSNorm: ``y = gamma x / sqrt(mean(x^2) + eps)``, with the mean over the last axis.

    Args:
        gamma: Shape ``(features,)``, or None.
    """
    require_tensors("rms_normalization", x=x, **({} if gamma is None else {"gamma": gamma}))
    if x.ndim == 0:
        raise ValueError("rms_normalization: x must have shape (..., features), got ()")
    if gamma is not None and gamma.shape != x.shape[-1:]:
        raise ValueError(f"rms_normalization: gamma must have shape {x.shape[-1:]}, got {gamma.shape}")
    mean_square = bases.mean(bases.mul2(x, x), [x.ndim - 1], True)
    y = bases.mul2(x, bases.pow_scalar(bases.add_scalar(mean_square, eps), -0.5))
    return y if gamma is None else bases.mul2(y, _with_rank(gamma, x.ndim))


def _counting(start: int, count: int, as_array: bool) -> Any:
    if as_array:
        return NdArray.from_numpy_array(np.arange(start, start + count, dtype=np.float32))
    return bases.arange(start, start + count)


def _usual_angles(x: Tensor, base: float, offset: int) -> Any:
    require_tensors("rotary_embedding", x=x)
    if x.ndim < 2 or x.shape[-1] < 2 or not base > 0:
        raise ValueError(
            "rotary_embedding: x must have shape (..., length, features) with at least two features, and "
            f"base must be positive, got {x.shape} and {base}"
        )
    length, pairs, as_array = x.shape[-2], x.shape[-1] // 2, isinstance(x, NdArray)
    frequencies = base ** (_counting(0, pairs, as_array) / -pairs)
    positions = _counting(offset, length, as_array)
    return bases.reshape(positions, (length, 1)) * bases.reshape(frequencies, (1, pairs))


def rotary_embedding(
    x: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    interleaved: bool = False,
    *,
    base: float = 10000.0,
    offset: int = 0,
) -> Any:
    """RoPE: each pair ``(a, b)`` of features becomes ``(a cos - b sin, a sin + b cos)``.

    Args:
        x: Shape ``(..., length, features)``.
        cos, sin: Of each pair's angle: shape ``(length, pairs)``, or any ``(..., pairs)`` whose other axes
            broadcast to those of ``x``. Features from ``2 * pairs`` on stay as they are.
        interleaved: Pair ``i`` is the features ``2 i`` and ``2 i + 1``, as in GPT-J. By default it is
            ``i`` and ``pairs + i``, as in Llama and GPT-NeoX.
        base, offset: Without ``cos`` and ``sin``, pair ``i`` in row ``t`` turns by the angle
            ``(offset + t) / base ** (i / pairs)``. ``offset`` is the length of a KV cache.
    """
    if cos is None and sin is None:
        angles = _usual_angles(x, base, offset)
        cos, sin = bases.cos(angles), bases.sin(angles)
    elif offset != 0:
        raise ValueError("rotary_embedding: offset applies only without cos and sin; slice those instead")
    require_tensors("rotary_embedding", x=x, cos=cos, sin=sin)
    assert cos is not None and sin is not None
    if not (
        1 <= cos.ndim <= x.ndim
        and cos.shape == sin.shape
        and 0 < 2 * cos.shape[-1] <= x.shape[-1]
        and _broadcasts(cos.shape[:-1], x.shape[:-1])
    ):
        raise ValueError(
            "rotary_embedding: cos and sin must have one shape (..., pairs) that broadcasts to the pairs of "
            f"features of x {x.shape}, got {cos.shape} and {sin.shape}"
        )
    pairs, last = cos.shape[-1], x.ndim - 1
    width = 2 * pairs

    def paired(first: Tensor, second: Tensor) -> Any:
        if interleaved:
            joined = bases.stack(first, second, axis=first.ndim)
            return bases.reshape(joined, (*first.shape[:-1], width))
        return bases.concatenate(first, second, axis=first.ndim - 1)

    is_whole = width == x.shape[-1]
    part = x if is_whole else _features(x, 0, width)
    a = _features(part, 0, width, 2) if interleaved else _features(part, 0, pairs)
    b = _features(part, 1, width, 2) if interleaved else _features(part, pairs, width)
    cosines, sines = (_with_rank(paired(table, table), x.ndim) for table in (cos, sin))
    y = part * cosines + paired(-b, a) * sines
    return y if is_whole else bases.concatenate(y, _features(x, width, x.shape[-1]), axis=last)


def _for_each_head(x: Tensor, heads: int) -> Any:
    """Keys or values, with each head repeated for the query heads that share it."""
    *batch, own_heads, length, features = x.shape
    if own_heads == heads:
        return x
    single = bases.reshape(x, (*batch, own_heads, 1, length, features))
    copies = bases.broadcast(single, (*batch, own_heads, heads // own_heads, length, features))
    return bases.reshape(copies, (*batch, heads, length, features))


def _causal_mask(queries: int, keys: int, as_array: bool) -> Any:
    if as_array:
        excluded = NdArray(queries, keys)
        excluded.fill(-math.inf)
    else:
        excluded = bases.constant(-math.inf, (queries, keys))
    return bases.trilu(excluded, keys - queries + 1)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Any:
    """``softmax(scale query key^T + mask) value``, of shape ``(batch, heads, queries, value_features)``.

    Args:
        query: Shape ``(batch, heads, queries, features)``. The batch axis may be left out of all three.
        key: Shape ``(batch, key_heads, keys, features)``. With fewer heads than ``query``, each serves
            a run of ``heads / key_heads`` query heads (grouped-query attention).
        value: Shape ``(batch, key_heads, keys, value_features)``.
        mask: It is added to the scores ``(batch, heads, queries, keys)``, to which it broadcasts. ``-inf``
            excludes a key. A mask of booleans, from a comparison or ``astype(bool)``, keeps the keys where it
            is true. A float mask that is known to hold just zeros and ones raises. A query that is left with
            no key gives NaN.
        causal: The last query sees all keys, and each earlier one sees one fewer. So the keys may start with
            those of a KV cache.
        scale: By default, ``1 / sqrt(features)``.
    """
    name = "scaled_dot_product_attention"
    require_tensors(name, query=query, key=key, value=value, **({} if mask is None else {"mask": mask}))
    if not (
        3 <= query.ndim == key.ndim == value.ndim <= 4
        and key.shape[:-1] == value.shape[:-1]
        and key.shape[:-3] == query.shape[:-3]
        and key.shape[-1] == query.shape[-1] > 0
    ):
        raise ValueError(
            f"{name}: query, key and value must have shapes (batch, heads, queries, features), "
            "(batch, key_heads, keys, features) and (batch, key_heads, keys, value_features), "
            f"got {query.shape}, {key.shape} and {value.shape}"
        )
    heads, queries, features = query.shape[-3:]
    key_heads, keys, _ = key.shape[-3:]
    if key_heads == 0 or heads % key_heads != 0:
        raise ValueError(f"{name}: the {key_heads} heads of key must divide the {heads} heads of query")
    shape = (*query.shape[:-1], keys)
    if mask is not None and not _broadcasts(mask.shape, shape):
        raise ValueError(f"{name}: mask must broadcast to the scores {shape}, got {mask.shape}")

    products = bases.batch_matmul(query, _for_each_head(key, heads), transpose_b=True)
    scores = bases.mul_scalar(products, features**-0.5 if scale is None else scale)
    if causal:
        scores = scores + _with_rank(_causal_mask(queries, keys, isinstance(scores, NdArray)), query.ndim)
    if mask is not None:
        scores = scores + _with_rank(as_addend(mask, name), query.ndim)
    return bases.batch_matmul(bases.softmax(scores, query.ndim - 1), _for_each_head(value, heads))
