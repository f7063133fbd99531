"""Recurrent layers. The usual ones have kernels; the rest are written out step by step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import nbla.functions as F
from nbla.graph.sizes import surely_equal
from nbla.onnx._import.arithmetic import absolute, matmul, unary, where
from nbla.onnx._import.dtypes import NARROW_FLOATS
from nbla.onnx._import.movement import along, concatenate, flip, move_axis, pick, reshape, stack
from nbla.onnx._import.ops import activation
from nbla.onnx._import.ops.shape import split_into
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import converter
from nbla.onnx._import.sampling import clamp
from nbla.onnx._import.tensor import Tensor, as_tensor, full

_Activation: TypeAlias = Callable[[Tensor], Tensor]

# Each with the defaults of those of alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "relu": (activation.relu, {}),
    "tanh": (functools.partial(unary, "Tanh"), {}),
    "sigmoid": (activation.sigmoid, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (activation.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: where(x < alpha, 0, x), {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: unary("Tanh", x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "hardsigmoid": (activation.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (activation.elu, {"alpha": 1}),
    "softsign": (lambda x: x / (absolute(x) + 1), {}),
    "softplus": (activation.softplus, {}),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# For each gate of nnabla's, its place in ONNX's order: zrh for a GRU, and iofc for an LSTM.
_GATE_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}


def _refuse_activations(names: Sequence[str]) -> str | None:
    unknown = [name for name in names if name.lower() not in _ACTIVATIONS]
    return f"the activations {unknown} are not supported" if unknown else None


def _activation(name: str, settings: dict[str, Iterator[float]]) -> _Activation:
    function, defaults = _ACTIVATIONS[name]
    arguments = {key: next(settings[key], default) for key, default in defaults.items()}
    return lambda x: as_tensor(function(x, **arguments), x.dtype)


class _Cell(NamedTuple):
    """One direction of a layer."""

    op: str
    weight: Tensor
    state_weight: Tensor
    bias: Tensor
    state_bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[_Activation]
    clip: float | None
    variant: bool
    """linear_before_reset for a GRU, and input_forget for an LSTM."""

    def gates(self, x: Tensor, axis: int = 1) -> list[Tensor]:
        count = len(_GATE_ORDER[self.op])
        return split_into(x, [x.shape[axis] // count] * count, axis)

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else clamp(x, -self.clip, self.clip))

    def step(self, share: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        """The next states, given the input's ``share`` of the gates."""
        h = states[0]
        recurrent = matmul(h, move_axis(self.state_weight, 0, 1)) + self.state_bias
        if self.op == "RNN":
            return [self.activate(0, share + recurrent)]
        if self.op == "GRU":
            z, r = (self.activate(0, gate) for gate in self.gates(share + recurrent)[:2])
            if self.variant:
                memory = r * self.gates(recurrent)[2]
            else:
                weight, bias = self.gates(self.state_weight, 0)[2], self.gates(self.state_bias, 0)[2]
                memory = matmul(r * h, move_axis(weight, 0, 1)) + bias
            return [(1 - z) * self.activate(1, self.gates(share)[2] + memory) + z * h]

        def gate(total: Tensor, peephole: int, c: Tensor) -> Tensor:
            return self.activate(
                0, total if self.peepholes is None else total + pick(self.peepholes, 0, peephole) * c
            )

        (entering, leaving, staying, candidate), c = self.gates(share + recurrent), states[1]
        i = gate(entering, 0, c)
        c = (1 - i if self.variant else gate(staying, 2, c)) * c + i * self.activate(1, candidate)
        return [gate(leaving, 1, c) * self.activations[2](c), c]

    def unrolled(
        self, x: Tensor, states: list[Tensor], lengths: Tensor | None, backwards: bool
    ) -> list[Tensor]:
        """The outputs (steps, batch, hidden), and the last states. Past its length a sample gives zeros."""
        shares, outputs = matmul(x, move_axis(self.weight, 0, 1)) + self.bias, {}
        for step in range(x.shape[0])[:: -1 if backwards else 1]:
            following = self.step(pick(shares, 0, step), states)
            if lengths is None:
                states, outputs[step] = following, following[0]
            else:
                is_live = along(lengths > step, 0, 2)
                states = [where(is_live, new, old) for new, old in zip(following, states, strict=True)]
                outputs[step] = where(is_live, following[0], 0)
        if not outputs:
            return [full((0, *states[0].shape), 0, x.dtype), *states]
        return [stack([outputs[step] for step in sorted(outputs)], 0), *states]

    def by_kernel(self, x: Tensor, states: list[Tensor], backwards: bool, **options: Any) -> list[Tensor]:
        def reordered(values: Tensor) -> list[Tensor]:
            return [self.gates(values, 0)[place] for place in _GATE_ORDER[self.op]]

        weights, biases = (
            reordered(concatenate([self.weight, self.state_weight], 1)),
            reordered(self.bias + self.state_bias),
        )
        if self.op == "GRU":  # The reset gate stands between the two biases of the candidate.
            biases[2:] = [self.gates(each, 0)[2] for each in (self.bias, self.state_bias)]
        weight, bias = (parts[0] if self.op == "RNN" else stack(parts, 0) for parts in (weights, biases))
        y, *last = getattr(F, self.op.lower())(
            (flip(x, 0) if backwards else x).variable,
            *(reshape(state, (1, 1, *state.shape)).variable for state in states),
            reshape(weight, (1, *weight.shape)).variable,
            bias=reshape(bias, (1, 1, *bias.shape)).variable,
            **options,
        )
        outputs = flip(Tensor(x.dtype, y), 0) if backwards else Tensor(x.dtype, y)
        return [outputs, *(reshape(Tensor(x.dtype, state), states[0].shape) for state in last)]


@converter("RNN", "GRU", "LSTM", since=7)
def recurrent(
    x: Tensor,
    weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: Literal["forward", "reverse", "bidirectional"],
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Annotated[Sequence[str], _refuse_activations] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
    node: Node,
) -> tuple[Tensor, ...]:
    op, x = node.op, move_axis(x, layout, 0)
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    (steps, batch, features), hidden = x.shape, hidden_size or state_weight.shape[-1]
    rows = (len(directions), len(_GATE_ORDER[op]) * hidden)
    if (weight.shape, state_weight.shape) != ((*rows, features), (*rows, hidden)):
        raise ValueError(
            f"W and R must have the shapes {(*rows, features)} and {(*rows, hidden)}, "
            f"got {weight.shape} and {state_weight.shape}"
        )
    biases = reshape(bias or full((rows[0], 2 * rows[1]), 0, x.dtype), (rows[0], 2, rows[1]))
    initial = [
        full((rows[0], batch, hidden), 0, x.dtype) if state is None else move_axis(state, layout, 0)
        for state in (initial_h, initial_c)[: 2 if op == "LSTM" else 1]
    ]
    if lengths is not None and lengths.array is not None and (lengths.array == steps).all():
        lengths = None
    if lengths is not None and lengths.filler is not None and surely_equal([lengths.filler], [steps]):
        lengths = None
    count, names = len(_USUAL[op]), [name.lower() for name in activations] or _USUAL[op] * len(directions)
    if len(names) < count * len(directions):
        raise ValueError(f"activations must have {count * len(directions)} entries, got {list(activations)}")
    settings = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    variant = bool(linear_before_reset or input_forget)
    is_plain = lengths is None and clip is None and peepholes is None and variant == (op == "GRU")

    results = []
    for place, backwards in enumerate(directions):
        own = names[place * count : (place + 1) * count]
        cell = _Cell(
            op,
            pick(weight, 0, place),
            pick(state_weight, 0, place),
            pick(pick(biases, 0, place), 0, 0),
            pick(pick(biases, 0, place), 0, 1),
            peepholes and reshape(pick(peepholes, 0, place), (3, hidden)),
            [_activation(name, settings) for name in own],
            clip,
            variant,
        )
        states = [pick(state, 0, place) for state in initial]
        if is_plain and x.dtype in NARROW_FLOATS and not x.is_empty and own in (_USUAL[op], ["relu"]):
            options = {"nonlinearity": own[0]} if op == "RNN" else {}
            results.append(cell.by_kernel(x, states, backwards, **options))
        else:
            results.append(cell.unrolled(x, states, lengths, backwards))
    outputs, *last = zip(*results, strict=True)
    return move_axis(stack(outputs, 1), 2, 0 if layout else 2), *(stack(state, layout) for state in last)
