"""Attention and the transformer. Sequences have shape (length, batch, features).

An additive mask (target length, source length) is added to the scores before the softmax. A key padding
mask (batch, source length) marks the keys to leave out, as `nbla.functions.multi_head_attention` describes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import nbla.functions as F
from nbla._core import Variable, as_integer
from nbla.layers._layer import (
    Ints,
    Rng,
    Transform,
    check_param_init,
    glorot,
    layer_scope,
    or_default,
    positive_size,
    trainable,
)
from nbla.layers._linear import affine
from nbla.layers._normalization import layer_normalization
from nbla.parameters.initializers import Initializer
from nbla.parameters.tuning import adapter_of


def multi_head_attention(
    query: Variable,
    key: Variable,
    value: Variable,
    num_heads: int = 12,
    dropout: float = 0.0,
    k_embed_dim: int | None = None,
    v_embed_dim: int | None = None,
    out_dim: int | None = None,
    rng: Rng = None,
    with_bias: bool = True,
    add_attn_bias: bool = False,
    additive_mask: Variable | None = None,
    key_padding_mask: Variable | None = None,
    fix_parameters: bool = False,
    param_init: Mapping[str, Initializer] | None = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Scaled dot-product attention in ``num_heads`` heads, between learned projections.

    Queries and keys are projected to ``k_embed_dim`` features (by default, as many as the query has),
    values to ``v_embed_dim`` (as many as the value has) and the result to ``out_dim`` (``v_embed_dim``).
    ``add_attn_bias`` appends one learned key and value to the sequence.

    Returns the output (target length, batch, out_dim) and the attention weights.

    Parameters in ``multi_head_attention/``, which are also the keys of ``param_init``: ``q_weight``,
    ``k_weight``, ``v_weight``, ``out_weight``, ``q_bias`` to ``out_bias``, ``attn_bias_k``, ``attn_bias_v``.
    """
    layer = "multi_head_attention"
    for argument, sequence in {"query": query, "key": key, "value": value}.items():
        if sequence.ndim != 3:
            raise ValueError(
                f"{layer}: {argument} must have shape (length, batch, features), got {sequence.shape}"
            )
    keys = query.shape[2] if k_embed_dim is None else positive_size(layer, "k_embed_dim", k_embed_dim)
    values = value.shape[2] if v_embed_dim is None else positive_size(layer, "v_embed_dim", v_embed_dim)
    outputs = values if out_dim is None else positive_size(layer, "out_dim", out_dim)
    projections = {
        "q": (query.shape[2], keys),
        "k": (key.shape[2], keys),
        "v": (value.shape[2], values),
        "out": (values, outputs),
    }
    entries = [f"{prefix}_{kind}" for prefix in projections for kind in ("weight", "bias")]
    check_param_init(param_init, [*entries, "attn_bias_k", "attn_bias_v"])
    parameters: dict[str, Variable] = {}

    def add(entry: str, shape: Ints, default: Initializer = None) -> None:
        initializer = or_default((param_init or {}).get(entry), default)
        parameters[entry] = trainable(entry, shape, initializer, fix_parameters)
        if (adapter := adapter_of(entry, fix_parameters)) is not None:
            parameters[entry] = adapter.added_to(parameters[entry])

    with layer_scope(name, layer):
        for prefix, (rows, columns) in projections.items():
            add(f"{prefix}_weight", (rows, columns), glorot(rows, columns, rng))
        if with_bias:
            for prefix, (_, columns) in projections.items():
                add(f"{prefix}_bias", (columns,))
        if add_attn_bias:
            add("attn_bias_k", (1, 1, keys), glorot(1, keys, rng))
            add("attn_bias_v", (1, 1, values), glorot(1, values, rng))
    output, weights = F.multi_head_attention(
        query,
        key,
        value,
        num_heads,
        **parameters,
        dropout=dropout,
        additive_mask=additive_mask,
        key_padding_mask=key_padding_mask,
    )
    return output, weights


@dataclass(frozen=True)
class _Sublayers:
    """The two kinds of residual step in a transformer layer. Each is followed by a layer normalisation."""

    embed_dim: int
    num_heads: int
    dim_feedforward: int
    dropout: float
    activation: Transform
    rng: Rng
    add_attn_bias: bool
    fix_parameters: bool

    def attend(
        self,
        name: str,
        norm: str,
        x: Variable,
        memory: Variable,
        mask: Variable | None,
        padding: Variable | None,
    ) -> Variable:
        # As in the paper, dropout acts on the result and not on the attention weights.
        attended, _ = multi_head_attention(
            x,
            memory,
            memory,
            self.num_heads,
            rng=self.rng,
            add_attn_bias=self.add_attn_bias,
            additive_mask=mask,
            key_padding_mask=padding,
            fix_parameters=self.fix_parameters,
            name=name,
        )
        return self._add_and_normalize(norm, x, attended)

    def feed_forward(self, prefix: str, norm: str, x: Variable) -> Variable:
        hidden = self._affine(f"{prefix}1", x, self.dim_feedforward)
        hidden = self._dropped((self.activation or F.relu)(hidden))
        return self._add_and_normalize(norm, x, self._affine(f"{prefix}2", hidden, self.embed_dim))

    def _affine(self, name: str, x: Variable, features: int) -> Variable:
        return affine(x, features, base_axis=2, rng=self.rng, fix_parameters=self.fix_parameters, name=name)

    def _dropped(self, x: Variable) -> Variable:
        return F.dropout(x, self.dropout) if self.dropout else x

    def _add_and_normalize(self, name: str, x: Variable, update: Variable) -> Variable:
        total = x + self._dropped(update)
        return layer_normalization(total, (0, 1), fix_parameters=self.fix_parameters, name=name)


def transformer_encode(
    src: Variable,
    embed_dim: int,
    num_heads: int,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Transform = None,
    src_additive_mask: Variable | None = None,
    src_key_padding_mask: Variable | None = None,
    rng: Rng = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
    name: str | None = None,
) -> Variable:
    """One encoder layer on ``src`` (length, batch, embed_dim): self-attention, then two affine layers.

    Each step is added to its input and then normalised. ``activation`` is ReLU by default.

    Parameters in ``transformer_encode/``, under ``src_self_attn``, ``enc_affine1`` and ``2``, and
    ``enc_layer_norm1`` and ``2``.
    """
    steps = _Sublayers(
        embed_dim, num_heads, dim_feedforward, dropout, activation, rng, add_attn_bias, fix_parameters
    )
    with layer_scope(name, "transformer_encode"):
        x = steps.attend(
            "src_self_attn", "enc_layer_norm1", src, src, src_additive_mask, src_key_padding_mask
        )
        return steps.feed_forward("enc_affine", "enc_layer_norm2", x)


def transformer_decode(
    tgt: Variable,
    memory: Variable,
    embed_dim: int,
    num_heads: int,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Transform = None,
    tgt_additive_mask: Variable | None = None,
    memory_additive_mask: Variable | None = None,
    tgt_key_padding_mask: Variable | None = None,
    memory_key_padding_mask: Variable | None = None,
    rng: Rng = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
    name: str | None = None,
) -> Variable:
    """One decoder layer on ``tgt``: self-attention, attention to the encoded ``memory``, two affine layers.

    Each step is added to its input and then normalised. ``activation`` is ReLU by default.

    Parameters in ``transformer_decode/``, under ``tgt_self_attn``, ``tgt_memory_attn``, ``dec_affine1``
    and ``2``, and ``dec_layer_norm1`` to ``3``.
    """
    steps = _Sublayers(
        embed_dim, num_heads, dim_feedforward, dropout, activation, rng, add_attn_bias, fix_parameters
    )
    with layer_scope(name, "transformer_decode"):
        x = steps.attend(
            "tgt_self_attn", "dec_layer_norm1", tgt, tgt, tgt_additive_mask, tgt_key_padding_mask
        )
        x = steps.attend(
            "tgt_memory_attn", "dec_layer_norm2", x, memory, memory_additive_mask, memory_key_padding_mask
        )
        return steps.feed_forward("dec_affine", "dec_layer_norm3", x)


def transformer(
    src: Variable,
    tgt: Variable,
    embed_dim: int = 512,
    num_heads: int = 8,
    num_encoder_layers: int = 6,
    num_decoder_layers: int = 6,
    dim_feedforward: int = 2048,
    dropout: float = 0.1,
    activation: Transform = None,
    src_additive_mask: Variable | None = None,
    tgt_additive_mask: Variable | None = None,
    memory_additive_mask: Variable | None = None,
    src_key_padding_mask: Variable | None = None,
    tgt_key_padding_mask: Variable | None = None,
    memory_key_padding_mask: Variable | None = None,
    rng: Rng = None,
    add_attn_bias: bool = False,
    fix_parameters: bool = False,
    name: str | None = None,
) -> Variable:
    """A stack of `transformer_encode` layers on ``src``, then one of `transformer_decode` layers on ``tgt``.

    The result has the shape of ``tgt``.

    Parameters in ``transformer/``, under ``encoder00``, ``encoder01``, ... and ``decoder00``, ...
    """
    sizes = embed_dim, num_heads, dim_feedforward, dropout, activation
    encoder_masks = src_additive_mask, src_key_padding_mask
    decoder_masks = tgt_additive_mask, memory_additive_mask, tgt_key_padding_mask, memory_key_padding_mask
    memory, output = src, tgt
    with layer_scope(name, "transformer"):
        for i in range(as_integer(num_encoder_layers, "transformer: num_encoder_layers")):
            memory = transformer_encode(
                memory, *sizes, *encoder_masks, rng, add_attn_bias, fix_parameters, name=f"encoder{i:02}"
            )
        for i in range(as_integer(num_decoder_layers, "transformer: num_decoder_layers")):
            output = transformer_decode(
                output,
                memory,
                *sizes,
                *decoder_masks,
                rng,
                add_attn_bias,
                fix_parameters,
                name=f"decoder{i:02}",
            )
    return output
