from typing import Any

from nbla.functions import bases
from nbla.functions._arguments import require_tensors
from nbla.graph.marks import OWN_FACTOR, tagged
from nbla.graph.types import Tensor

__all__ = ["multi_head_attention"]


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(f"multi_head_attention: {message}")


def _heads(name: str, x: Tensor, extra: Tensor | None, count: int) -> Any:
    """(length, batch, features), and any ``extra`` step after it, as (batch, heads, length, width)."""
    _, batch, features = x.shape
    _require(features % count == 0, f"num_heads {count} must divide the {features} outputs of {name}_weight")
    if extra is not None:
        shape = (1, 1, features)
        _require(extra.shape == shape, f"attn_bias_{name} must have shape {shape}, got {extra.shape}")
        x = bases.concatenate(x, bases.broadcast(extra, (1, batch, features)), axis=0)
    return bases.transpose(bases.reshape(x, (x.shape[0], batch, count, features // count)), (1, 2, 0, 3))


def _joined_mask(
    additive: Tensor | None, padding: Tensor | None, targets: int, batch: int, sources: int
) -> Tensor | None:
    """What both masks add to the scores (batch, heads, targets, sources)."""
    mask = None
    if additive is not None:
        shape = (targets, sources)
        _require(additive.shape == shape, f"additive_mask must have shape {shape}, got {additive.shape}")
        mask = bases.reshape(additive, (1, 1, *shape))
    if padding is not None:
        shape = (batch, sources)
        _require(padding.shape == shape, f"key_padding_mask must have shape {shape}, got {padding.shape}")
        penalty = bases.reshape(bases.log(bases.logical_not(padding)), (batch, 1, 1, sources))  # 0 or -inf
        mask = penalty if mask is None else bases.add2(mask, penalty)
    return mask


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    num_heads: int,
    q_weight: Tensor,
    k_weight: Tensor,
    v_weight: Tensor,
    out_weight: Tensor,
    q_bias: Tensor | None = None,
    k_bias: Tensor | None = None,
    v_bias: Tensor | None = None,
    out_bias: Tensor | None = None,
    attn_bias_k: Tensor | None = None,
    attn_bias_v: Tensor | None = None,
    dropout: float = 0.0,
    additive_mask: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
) -> tuple[Any, Any]:
    """``softmax(q k^T / sqrt(width) + mask) v`` in each of ``num_heads`` heads, between affine projections.

    Args:
        query: Shape ``(targets, batch, features)``.
        key, value: Shape ``(sources, batch, features)``.
        q_weight, k_weight, v_weight, out_weight: Shape ``(inputs, outputs)``. The heads share out the outputs
            of the first three.
        attn_bias_k, attn_bias_v: One more projected key and value, each ``(1, 1, outputs)``. Never masked.
        dropout: The probability of `dropout` on the attention weights.
        additive_mask: Shape ``(targets, sources)``.
        key_padding_mask: Shape ``(batch, sources)``. Keys where it is not zero get no attention.

    Returns:
        The output ``(targets, batch, outputs)``, and the weights ``(batch * num_heads, targets, sources)``.
    """
    require_tensors("multi_head_attention", query=query, key=key, value=value)
    require_tensors("multi_head_attention", q_weight=q_weight, k_weight=k_weight, v_weight=v_weight)
    _require(
        query.ndim == key.ndim == value.ndim == 3
        and key.shape[:2] == value.shape[:2] == (key.shape[0], query.shape[1]),
        "query must have shape (targets, batch, features), and key and value (sources, batch, features), "
        f"got {query.shape}, {key.shape} and {value.shape}",
    )
    _require(num_heads >= 1, f"num_heads must be positive, got {num_heads}")
    _require(
        q_weight.ndim == k_weight.ndim == v_weight.ndim == 2 and q_weight.shape[1] == k_weight.shape[1] > 0,
        "q_weight, k_weight and v_weight must be matrices, the first two with equally many outputs, "
        f"got {q_weight.shape}, {k_weight.shape} and {v_weight.shape}",
    )
    _require(
        (attn_bias_k is None) == (attn_bias_v is None), "give both attn_bias_k and attn_bias_v, or neither"
    )
    targets, batch, _ = query.shape
    mask = _joined_mask(additive_mask, key_padding_mask, targets, batch, key.shape[0])
    if mask is not None and attn_bias_k is not None:
        mask = bases.pad(mask, (0, 1))

    q = _heads("q", bases.affine(query, q_weight, q_bias, 2), None, num_heads)
    k = _heads("k", bases.affine(key, k_weight, k_bias, 2), attn_bias_k, num_heads)
    v = _heads("v", bases.affine(value, v_weight, v_bias, 2), attn_bias_v, num_heads)
    scores = tagged(bases.batch_matmul(q, k, transpose_b=True) * q.shape[3] ** -0.5, OWN_FACTOR)
    weights = bases.softmax(scores if mask is None else scores + mask, 3)
    if dropout:
        weights = bases.dropout(weights, dropout)
    attended = bases.transpose(bases.batch_matmul(weights, v), (2, 0, 1, 3))
    output = bases.affine(attended, out_weight, out_bias, 2)
    return output, bases.reshape(weights, (batch * num_heads, targets, k.shape[2]))
