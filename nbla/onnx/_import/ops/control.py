"""Control flow. A branch is chosen, and a loop written out, as the graph is built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbla.graph.sizes import Size
from nbla.onnx._import.arithmetic import where
from nbla.onnx._import.dtypes import FLOAT32, INT64
from nbla.onnx._import.movement import flip, move_axis, pad, pick, reshape, stack
from nbla.onnx._import.program import Block, DependsOnValues
from nbla.onnx._import.registry import converter
from nbla.onnx._import.tensor import Constant, Tensor, full, integers, scalar
from nbla.onnx._import.tracing import Run, Value, check_node_count

_MOST_MASKED_STEPS = 10_000


def _choose(condition: Tensor, if_true: Sequence[Value], if_false: Sequence[Value]) -> list[Tensor]:
    pairs = list(zip(if_true, if_false, strict=True))
    for a, b in pairs:
        if not (isinstance(a, Tensor) and isinstance(b, Tensor) and (a.dtype, a.shape) == (b.dtype, b.shape)):
            raise DependsOnValues
    return [where(reshape(condition, ()), a, b) for a, b in pairs]


@converter("If", foldable=False)
def branch(condition: Tensor, *, then_branch: Block, else_branch: Block, run: Run) -> tuple[Value, ...]:
    try:
        chosen = then_branch if scalar(condition) else else_branch
    except DependsOnValues:
        # A graph for any values has both branches.
        return tuple(_choose(condition, run(then_branch, []), run(else_branch, [])))
    return tuple(run(chosen, []))


def _stacked(steps: Sequence[Sequence[Tensor]], body: Block, first: int) -> list[Tensor]:
    """What the outputs of a body, from the ``first`` on, were at each step."""
    if steps:
        return [stack(values, 0) for values in zip(*steps, strict=True)]
    declared = [body.signatures.get(name, (None, None)) for name in body.outputs[first:]]
    return [
        full([0, *(size if isinstance(size, int) else 0 for size in shape or ())], 0, dtype or FLOAT32)
        for dtype, shape in declared
    ]


@converter("Loop", foldable=False)
def loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *initial: Value, body: Block, run: Run
) -> tuple[Value, ...]:
    if trips is None and condition is None:
        raise ValueError("it has neither a trip count nor a condition, so it would never end")
    limit = np.inf if trips is None else scalar(trips)
    limit = limit.fixed() if isinstance(limit, Size) else limit
    if condition is None:
        check_node_count(int(limit) * (1 + len(body.nodes)))
    state, steps = list(initial), list[list[Tensor]]()
    going = Constant(True) if condition is None else condition
    while len(steps) < limit:
        try:
            if condition is not None and not scalar(going):
                break
        except DependsOnValues:
            # A graph for any values takes every step, and keeps the old state once the condition has failed.
            if limit > _MOST_MASKED_STEPS or len(body.outputs) > 1 + len(state):
                raise
            given = [going, *state]
            going, *state = _choose(going, run(body, [Constant(len(steps), INT64), *given]), given)
            steps.append([])
            continue
        going, *results = run(body, [Constant(len(steps), INT64), going, *state])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    return *state, *_stacked(steps, body, 1 + len(state))


def _one_each(name: str, given: list[int] | None, count: int) -> list[int]:
    if given and len(given) != count:
        raise ValueError(f"{name} must have {count} entries, got {given}")
    return given or [0] * count


@converter("Scan", since=9, foldable=False)
def scan(
    *inputs: Tensor,
    body: Block,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    run: Run,
    length: int | None = None,
) -> tuple[Tensor, ...]:
    if not 1 <= num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs must be from 1 to {len(inputs)}, got {num_scan_inputs}")
    state, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    axes = _one_each("scan_input_axes", scan_input_axes, len(scanned))
    backwards = _one_each("scan_input_directions", scan_input_directions, len(scanned))
    sequences = [move_axis(x, axis, 0) for x, axis in zip(scanned, axes, strict=True)]
    if any(x.shape[0] != sequences[0].shape[0] for x in sequences):
        raise ValueError(f"the scanned inputs {list(scanned)} must have one length along the axes {axes}")
    count, steps = sequences[0].shape[0] if length is None else length, []
    check_node_count(count * (1 + len(body.nodes)))
    for step in range(count):
        items = [
            pick(x, 0, count - 1 - step if back else step)
            for x, back in zip(sequences, backwards, strict=True)
        ]
        results = run(body, [*state, *items])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    stacks = _stacked(steps, body, len(state))
    axes = _one_each("scan_output_axes", scan_output_axes, len(stacks))
    backwards = _one_each("scan_output_directions", scan_output_directions, len(stacks))
    placed = zip(stacks, axes, backwards, strict=True)
    return *state, *(move_axis(flip(y, 0) if back else y, 0, axis) for y, axis, back in placed)


@converter("Scan", foldable=False)
def scan_each_sample(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Block,
    num_scan_inputs: int,
    directions: list[int] | None = None,
    run: Run,
) -> Any:
    """In opset 8, axis 0 is a batch, whose sequences may be of different lengths."""
    batch, longest = inputs[-1].shape[:2]
    states, samples = len(inputs) - num_scan_inputs, []
    for sample, length in enumerate([longest] * batch if lengths is None else integers(lengths)):
        operands = [pick(x, 0, sample) for x in inputs]
        results = scan(
            *operands,
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
            run=run,
            length=length,
        )
        filled = [
            pad(y, [(0, longest - length), *[(0, 0)] * (y.ndim - 1)], Constant(0, y.dtype))
            for y in results[states:]
        ]
        samples.append([*results[:states], *filled])
    return tuple(stack(values, 0) for values in zip(*samples, strict=True))
