"""One layer of a recurrent network in one direction. The core stacks them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbla.onnx._export.tensor import Tensor
from nbla.onnx._export.translator import Translator, converts

# By kernels::Cell: ONNX's op, our gates in its order, and its attributes.
_CELLS: list[tuple[str, list[int], dict[str, Any]]] = [
    ("RNN", [0], {"activations": ["Tanh"]}),
    ("RNN", [0], {"activations": ["Relu"]}),
    ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    ("LSTM", [0, 3, 1, 2], {}),
]


@converts("RecurrentLayer")
def recurrent_layer(
    g: Translator,
    x: Tensor,
    h: Tensor,
    c: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    state_bias: Tensor | None,
    cell: int,
    reverse: bool,
) -> list[Tensor]:
    op_type, gates, attributes = _CELLS[cell]
    hidden = weight.shape[0] // len(gates)
    features = weight.shape[1] - hidden

    def in_order(rows: Tensor) -> Tensor:
        return g.concatenate([g.slice(rows, 0, gate * hidden, (gate + 1) * hidden) for gate in gates], 0)

    def for_one_direction(array: Tensor | None) -> Tensor | None:
        return array and g.reshape(array, (1, *array.shape))

    weight = in_order(weight)
    if bias is not None:  # ONNX has a second bias for each gate. Only that of a GRU's candidate differs.
        last = [state_bias] if state_bias else []
        zeros = g.constant(np.zeros((len(gates) - len(last)) * hidden), bias.dtype)
        bias = g.concatenate([in_order(bias), zeros, *last], 0)
    arrays = (
        g.slice(weight, 1, 0, features),
        g.slice(weight, 1, features, features + hidden),
        bias,
        None,
        h,
        c,
    )
    y, *states = g.nodes(
        op_type,
        3 if c else 2,
        x,
        *map(for_one_direction, arrays),
        hidden_size=hidden,
        direction="reverse" if reverse else "forward",
        **attributes,
    )
    steps, batch, _ = x.shape
    y.known_shape = (steps, 1, batch, hidden)
    for state in states:
        state.known_shape = (1, batch, hidden)
    return [g.reshape(y, (steps, batch, hidden)), *(g.reshape(state, (batch, hidden)) for state in states)]
