"""Recurrent layers.

`rnn`, `gru` and `lstm` run over a whole sequence. With T steps, a batch of B, I input features, H hidden
features, L layers and D directions (2 if ``bidirectional``), ``x`` is (T, B, I), the states are
(L, D, B, H) and the output is (T, B, D * H). ``dropout`` acts between layers while ``training``.
The state decides L: ``num_layers`` must agree with it, or be left at 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nbla.functions as F
from nbla._core import Variable
from nbla.graph.marks import ZEROS
from nbla.layers._layer import Ints, Rng, glorot, layer_scope, or_default, positive_size, trainable
from nbla.layers._linear import affine
from nbla.parameters.initializers import Initializer


def _joined_glorot(inputs: int, hidden: int, rng: Rng) -> Callable[[Ints], NDArray[Any]]:
    """Initializes a weight whose last axis holds the input's columns and then the state's."""

    def initialize(shape: Ints) -> NDArray[Any]:
        blocks = [glorot(width, hidden, rng)((*shape[:-1], width)) for width in (inputs, hidden)]
        return np.concatenate(blocks, axis=-1)

    return initialize


# The axis of gates in each layer's weights and in its bias; a plain RNN has none.
_GATES = {"rnn": ((), ()), "gru": ((3,), (4,)), "lstm": ((4,), (4,))}


def _stack_parameters(
    layer: str,
    x: Variable,
    h: Variable,
    initializers: tuple[Initializer, Initializer, Initializer],
    num_layers: int,
    bidirectional: bool,
    rng: Rng,
    with_bias: bool,
    fix_parameters: bool,
) -> tuple[Variable, Variable | None, Variable | None]:
    """The weight of the first layer, the weight of the others and the bias of all."""
    layers = positive_size(layer, "num_layers", num_layers)
    if layers == 1 and h.ndim == 4:
        layers = max(1, h.shape[0])
    directions = 2 if bidirectional else 1
    if x.ndim != 3:
        raise ValueError(f"{layer}: x must have shape (steps, batch, features), got {x.shape}")
    if h.shape[:-1] != (layers, directions, x.shape[1]):
        raise ValueError(
            f"{layer}: h must have shape (layers, directions, batch, hidden) = "
            f"({layers}, {directions}, {x.shape[1]}, hidden), got {h.shape}"
        )
    hidden = h.shape[3]
    gates, bias_gates = _GATES[layer]
    w0_init, w_init, b_init = initializers

    def weight(key: str, leading: Ints, inputs: int, initializer: Initializer) -> Variable:
        shape = (*leading, directions, *gates, hidden, inputs + hidden)
        return trainable(
            key, shape, or_default(initializer, _joined_glorot(inputs, hidden, rng)), fix_parameters
        )

    first = weight("weight_l0", (), x.shape[2], w0_init)
    others = weight("weight", (layers - 1,), directions * hidden, w_init) if layers > 1 else None
    bias_shape = (layers, directions, *bias_gates, hidden)
    return first, others, trainable("bias", bias_shape, b_init, fix_parameters) if with_bias else None


def rnn(
    x: Variable,
    h: Variable,
    w0_init: Initializer = None,
    w_init: Initializer = None,
    b_init: Initializer = None,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Rng = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Elman layers, ``h = nonlinearity(W [x, h] + b)``, over ``x`` (T, B, I) from ``h`` (L, D, B, H).

    Returns the outputs (T, B, D * H) and the last state. ``nonlinearity`` is ``"tanh"`` or ``"relu"``.

    Parameters in ``rnn/``: ``weight_l0`` (D, H, I + H), ``weight`` (L - 1, D, H, D * H + H) and
    ``bias`` (L, D, H).
    """
    with layer_scope(name, "rnn"):
        parameters = _stack_parameters(
            "rnn", x, h, (w0_init, w_init, b_init), num_layers, bidirectional, rng, with_bias, fix_parameters
        )
    y, last_h = F.rnn(x, h, *parameters, h.shape[0], nonlinearity, dropout, bidirectional, training)
    return y, last_h


def gru(
    x: Variable,
    h: Variable,
    w0_init: Initializer = None,
    w_init: Initializer = None,
    b_init: Initializer = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Rng = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Gated recurrent units over ``x`` (T, B, I) from ``h`` (L, D, B, H); see `nbla.functions.gru`.

    Returns the outputs (T, B, D * H) and the last state.

    Parameters in ``gru/``: ``weight_l0`` (D, 3, H, I + H), ``weight`` (L - 1, D, 3, H, D * H + H) and
    ``bias`` (L, D, 4, H).
    """
    with layer_scope(name, "gru"):
        parameters = _stack_parameters(
            "gru", x, h, (w0_init, w_init, b_init), num_layers, bidirectional, rng, with_bias, fix_parameters
        )
    y, last_h = F.gru(x, h, *parameters, h.shape[0], dropout, bidirectional, training)
    return y, last_h


def lstm(
    x: Variable,
    h: Variable,
    c: Variable,
    w0_init: Initializer = None,
    w_init: Initializer = None,
    b_init: Initializer = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Rng = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable, Variable]:
    """LSTM layers over ``x`` (T, B, I) from ``h`` and ``c`` (L, D, B, H); see `nbla.functions.lstm`.

    Returns the outputs (T, B, D * H), the last state and the last cell.

    Parameters in ``lstm/``: ``weight_l0`` (D, 4, H, I + H), ``weight`` (L - 1, D, 4, H, D * H + H) and
    ``bias`` (L, D, 4, H).
    """
    with layer_scope(name, "lstm"):
        parameters = _stack_parameters(
            "lstm", x, h, (w0_init, w_init, b_init), num_layers, bidirectional, rng, with_bias, fix_parameters
        )
    y, last_h, last_c = F.lstm(x, h, c, *parameters, h.shape[0], dropout, bidirectional, training)
    return y, last_h, last_c


def lstm_cell(
    x: Variable,
    h: Variable,
    c: Variable,
    state_size: int,
    w_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """One LSTM step on ``x`` (batch, features), ``h`` and ``c`` (batch, state_size). Returns the new h and c.

    With ``i, o, f, g = affine([x, h])``, they are ``c = sigmoid(f) * c + sigmoid(i) * tanh(g)`` and
    ``h = sigmoid(o) * tanh(c)``.

    Parameters in ``lstm/affine/``: ``W`` (features + state_size, 4, state_size) and ``b`` (4, state_size).
    """
    joined = F.concatenate(x, h, axis=1)
    with layer_scope(name, "lstm"):
        gates = affine(joined, (4, state_size), w_init=w_init, b_init=b_init, fix_parameters=fix_parameters)
    input_gate, output_gate, forget_gate, candidate = F.split(gates, axis=1)
    cell = F.sigmoid(forget_gate) * c + F.sigmoid(input_gate) * F.tanh(candidate)
    return F.sigmoid(output_gate) * F.tanh(cell), cell


class LSTMCell:
    """`lstm_cell` that carries ``h`` and ``c`` from each call to the next. Both default to zeros."""

    def __init__(
        self,
        batch_size: int,
        state_size: int,
        h: Variable | None = None,
        c: Variable | None = None,
        name: str | None = None,
    ) -> None:
        self.batch_size = batch_size
        self.state_size = state_size
        self.name = name
        self.h = self._zeros() if h is None else h
        self.c = self._zeros() if c is None else c

    def _zeros(self) -> Variable:
        state = Variable((self.batch_size, self.state_size), info=ZEROS)
        state.data.zero()
        return state

    def reset_state(self) -> None:
        """Set the values of the current ``h`` and ``c`` to zero."""
        self.h.data.zero()
        self.c.data.zero()

    def __call__(
        self,
        x: Variable,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
    ) -> Variable:
        """Take one step and return the new ``h``."""
        self.h, self.c = lstm_cell(
            x, self.h, self.c, self.state_size, w_init, b_init, fix_parameters, self.name
        )
        return self.h
