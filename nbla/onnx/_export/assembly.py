"""One ONNX graph from all the variants of a model graph.

An If chooses among them by their guards. A guard that has no other variant behind it becomes a node that
fails, and the outputs depend on that node.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbla.graph.polynomials import UNNAMED, is_free
from nbla.graph.variants import BatchSizeError
from nbla.onnx._export.builder import OPSETS, Builder
from nbla.onnx._export.capturing import CapturedModel
from nbla.onnx._export.tensor import Branch, NeedsFixedSize, Tensor, Unsupported, nodes_behind
from nbla.onnx._export.variant_reader import Condition, TranslatedVariant, translate_variant
from nbla.onnx._import.program import UnsupportedError

DEFAULT_OPSET = 17

_MOVING_OPS = ("Reshape", "Transpose", "Slice", "Concat", "Expand", "Squeeze", "Unsqueeze")


class Declaration(NamedTuple):
    dtype: np.dtype[Any]
    shape: Sequence[int | str | None]


class OnnxGraph(NamedTuple):
    opset: int
    inputs: Mapping[str, Declaration]
    outputs: Mapping[str, Declaration]
    results: Sequence[Tensor]
    """One for each output."""
    training: Sequence[str]
    """The names of the functions that work as in training."""


def _passed_through(g: Builder, x: Tensor, one: Tensor) -> Tensor:
    return x & g.truth(one) if x.dtype == np.bool_ else x * g.cast(one, x.dtype)


def _input_behind_all(variant: TranslatedVariant) -> Tensor | None:
    """One of the lowest rank whose elements every output depends on."""
    nodes = [node for node in nodes_behind(variant.outputs.values()) if node.op_type != "Shape"]
    for x in sorted(variant.inputs.values(), key=lambda x: x.ndim):
        reached: set[Tensor] = set()
        for node in nodes:
            reached.update(node.outputs if x in node.inputs or reached.intersection(node.inputs) else ())
        if reached.issuperset(variant.outputs.values()):
            return x
    return None


def _checked(variant: TranslatedVariant, conditions: Sequence[Condition]) -> list[Tensor]:
    """The outputs, which fail where a condition is not met. No runtime can reshape one element to two."""
    g, outputs, ones = variant.builder, list(variant.outputs.values()), []
    for condition in conditions:
        g.origin = "the guards"
        shape = 2 - condition.met
        g.origin = condition.reason  # The runtime's error names the node.
        one = g.node("Reshape", g.constant([1], np.float32), shape, shaped=[1])
        g.origin = "the guards"
        ones.append(g.reduce("ReduceSum", one, [0], keep_dims=False))
    if not ones:
        return outputs
    one = functools.reduce(operator.mul, ones)
    # Passing an input through the check makes the model fail early, and copies no large output.
    x = _input_behind_all(variant) if all(condition.is_of_inputs for condition in conditions) else None
    if x is None:
        return [_passed_through(g, y, one) for y in outputs]
    checked = _passed_through(g, x, one)
    for node in (node for node in nodes_behind(outputs) if node.op_type != "Shape"):
        node.inputs = [checked if operand is x else operand for operand in node.inputs]
    return outputs


def _serves(variant: TranslatedVariant) -> Tensor:
    g = variant.builder
    met = [g.truth(condition.met) for condition in variant.conditions if condition.is_of_inputs]
    return functools.reduce(operator.and_, met) if met else g.constant([True])


def _chosen(
    variants: Sequence[TranslatedVariant], serving: Sequence[Tensor], is_last_resort: bool
) -> list[Tensor]:
    """The results of one that serves the sizes. Only with ``is_last_resort`` may there be none."""
    g = variants[0].builder
    if len(variants) == 1:
        conditions = [c for c in variants[0].conditions if is_last_resort or not c.is_of_inputs]
        return _checked(variants[0], conditions)
    # Later variants go first: the first may have no guard against sizes that only an op of it refuses.
    middle = len(variants) // 2
    earlier = _chosen(variants[:middle], serving[:middle], is_last_resort)
    later = _chosen(variants[middle:], serving[middle:], False)
    g.origin = "the variants"
    later = [g.cast(y, like.dtype) for y, like in zip(later, earlier, strict=True)]
    condition = functools.reduce(operator.or_, serving[middle:])
    results = g.nodes("If", len(earlier), condition, then_branch=Branch(later), else_branch=Branch(earlier))
    for y, like in zip(results, earlier, strict=True):
        y.dtype = like.dtype
    return results


def _declared_size(variants: Sequence[TranslatedVariant], output: str, axis: int) -> int | str | None:
    """A number, a formula or a free size's name, if that is right in every variant."""
    sizes = [variant.outputs[output].shape[axis] for variant in variants]
    if len(set(map(str, sizes))) == 1 and UNNAMED not in str(sizes[0]):
        return str(sizes[0]) if is_free(sizes[0]) else int(sizes[0])
    return next((name for name in variants[0].sizes if sizes == [v.sizes[name] for v in variants]), None)


def _assembled(model: CapturedModel, variants: Sequence[TranslatedVariant]) -> OnnxGraph:
    first = variants[0]
    results = _chosen(variants, [_serves(v) for v in variants] if variants[1:] else [], True)
    inputs = {name: Declaration(model.dtypes[name], shape) for name, (_, shape) in model.graph.inputs.items()}
    outputs = {
        name: Declaration(y.dtype, [_declared_size(variants, name, axis) for axis in range(y.ndim)])
        for name, y in first.outputs.items()
    }
    return OnnxGraph(first.builder.opset, inputs, outputs, results, first.training)


def _only_indexed(variant: TranslatedVariant) -> set[str]:
    """The inputs that are only ever turned into integers, perhaps after being moved about."""
    nodes = [node for node in nodes_behind(variant.outputs.values()) if node.op_type != "Shape"]
    as_numbers = set(variant.outputs.values())
    for node in reversed(nodes):
        converts = node.op_type == "Cast" and node.outputs[0].dtype == np.int64
        if not converts and (node.op_type not in _MOVING_OPS or node.outputs[0] in as_numbers):
            as_numbers.update(x for x in node.inputs if x)
    read = {x for node in nodes for x in node.inputs}
    return {name for name, x in variant.inputs.items() if x in read and x not in as_numbers}


def translate_model(model: CapturedModel, opset: int | None) -> OnnxGraph:
    """Without ``opset``, for the first from the default on that has all that the model needs.

    Raises:
        UnsupportedError: It lists every function that cannot be exported.
        BatchSizeError: They all could be, if more sizes were fixed.
    """
    chosen = DEFAULT_OPSET if opset is None else opset
    if chosen not in OPSETS:
        raise ValueError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, got {opset}")
    while True:
        variants = [translate_variant(model, example, chosen) for example in model.examples]
        # Indices are integers whatever they hold: int32, as in nnabla's converter.
        if indices := set(model.undeclared).intersection(*map(_only_indexed, variants)):
            dtypes = {**model.dtypes, **dict.fromkeys(indices, np.dtype(np.int32))}
            model = model._replace(dtypes=dtypes, undeclared=set(model.undeclared) - indices)
            continue
        problems = [(node.origin, node.problem) for v in variants for node in v.problems if node.problem]
        try:
            if not problems:
                return _assembled(model, variants)
        except Unsupported as problem:
            problems = [("the guards", problem)]
        needed = max(problem.opset or 0 for _, problem in problems)
        if opset is not None or not needed:
            break
        chosen = needed
    lines = "".join(dict.fromkeys(f"\n  {origin}: {problem}" for origin, problem in problems))
    if all(isinstance(problem, NeedsFixedSize) and problem.can_be_fixed for _, problem in problems):
        raise BatchSizeError(f"cannot export to ONNX with these sizes free:{lines}")
    raise UnsupportedError(f"cannot export to ONNX opset {chosen}:{lines}")
