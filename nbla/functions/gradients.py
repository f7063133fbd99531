"""Gradients as graphs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbla import _core
from nbla._core import Function, NdArray, Variable
from nbla.functions.bases import constant, identity
from nbla.functions.pullbacks import gradient_for_any_size
from nbla.graph import gradient_rules
from nbla.graph.capture import blaming_sizes_on, line_of_program


def _listed(items: Any) -> list[Any]:
    return list(items) if hasattr(items, "__iter__") and not isinstance(items, np.ndarray) else [items]


def _seed(output: Variable, given: Any) -> Any:
    if isinstance(given, Variable):
        return given
    if isinstance(given, NdArray):
        return Variable(given.shape, need_grad=False).apply(data=given)
    if isinstance(given, np.ndarray) and given.ndim:
        return Variable.from_numpy_array(given, need_grad=False)
    return constant(1 if given is None else given, output.shape)


def _apply(rule: Callable[..., Any], function: Function, gradients: list[Variable]) -> list[Any]:
    inputs, outputs = function.inputs, function.outputs
    input_shapes, output_shapes = [x.shape for x in inputs], [y.shape for y in outputs]
    return _listed(rule(gradients, inputs, input_shapes, outputs, output_shapes, **function.arguments))


def _gradients(outputs: list[Variable], seeds: list[Variable], inputs: list[Variable]) -> list[Variable]:
    rules = {name: partial(_apply, rule) for name, rule in gradient_rules.registry.items()}
    if (capture := _core.current_capture()) is not None:
        functions = _core.ancestors([*outputs, *seeds])
        with blaming_sizes_on(f"nn.grad in {line_of_program()}"):
            if capture.takes_pullbacks and not any(function.name in rules for function in functions):
                gradients = gradient_for_any_size(capture, outputs, seeds, inputs)
                if gradients is not None:
                    return gradients
            for x in (*inputs, *seeds, *(y for function in functions for y in function.outputs)):
                capture.fix_values(x)
    return _core.gradient(outputs, seeds, inputs, rules)


def grad(
    outputs: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    grad_outputs: Any = None,
    persistent_outputs: Sequence[bool] = [],
    bind_grad_output: bool = False,
) -> list[Variable]:
    """The gradients of ``outputs`` for ``inputs``, as variables that can be differentiated again.

    Computing a gradient computes the outputs too. An input that the outputs do not depend on gets zeros.

    Args:
        grad_outputs: The gradient of each output: a number, an array or a Variable. By default, 1.
        persistent_outputs: Whether each output becomes persistent. By default, all do.
        bind_grad_output: Make each result's data the ``grad`` of its input.
    """
    outputs, inputs = _listed(outputs), _listed(inputs)
    for name, variables in (("outputs", outputs), ("inputs", inputs)):
        for variable in variables:
            if not isinstance(variable, Variable):
                raise TypeError(f"grad: {name} must hold Variables, got {type(variable).__name__}")
    given = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    persistent = _listed(persistent_outputs) or [True] * len(outputs)
    for name, entries in (("grad_outputs", given), ("persistent_outputs", persistent)):
        if len(entries) != len(outputs):
            raise ValueError(
                f"grad: {name} must have {len(outputs)} entries, as outputs has, got {len(entries)}"
            )

    seeds = [_seed(output, entry) for output, entry in zip(outputs, given, strict=True)]
    gradients = _gradients(outputs, seeds, inputs)
    for output, keep in zip(outputs, persistent, strict=True):
        output.persistent = keep
    if bind_grad_output:
        return [identity(gradient, outputs=[x.grad]) for gradient, x in zip(gradients, inputs, strict=True)]
    return gradients
