"""Build functions, ONNX models and compiled models, all of whose free sizes stay free."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from nbla import deploy
from nbla._core import Variable
from nbla.formats import find
from nbla.graph.auto_forward import auto_forward
from nbla.graph.variants import Ends, checked_ends
from nbla.onnx import _free_sizes, _model
from nbla.onnx._export.assembly import OnnxGraph, translate_model
from nbla.onnx._export.capturing import Variables, from_compiled, with_free_sizes
from nbla.parameters.registry import get_parameters


def check_names(inputs: Collection[str], outputs: Collection[str]) -> None:
    if "" in inputs or "" in outputs:
        raise ValueError("each input and output must have a name")
    if shared := sorted(set(inputs) & set(outputs)):
        raise ValueError(f"{shared[0]!r} names both an input and an output")


def or_all_parameters(parameters: Mapping[str, Variable] | None) -> Mapping[str, Variable]:
    return get_parameters(grad_only=False) if parameters is None else parameters


def graph_of_program(
    build: Callable[..., Ends],
    names: Sequence[str],
    fixed: Mapping[str, int],
    parameters: Mapping[str, Variable] | None,
    opset: int | None,
) -> OnnxGraph:
    """``build`` takes a size for each of ``names``."""
    for name in fixed:
        find(dict.fromkeys(names), name, "free size")
    free = [name for name in names if name not in fixed]

    def build_variables(*values: int) -> Variables:
        sizes = {**fixed, **dict(zip(free, values, strict=True))}
        return Variables(
            *checked_ends(build(*(sizes[name] for name in names))), or_all_parameters(parameters)
        )

    model = with_free_sizes(build_variables, free)
    check_names(model.graph.inputs, model.graph.outputs)
    return translate_model(model, opset)


def graph_of_imported(model: _model.Model, fixed: Mapping[str, int], opset: int | None) -> OnnxGraph:
    shapes = _free_sizes.input_shapes(model.inputs, {}, {})
    names = _free_sizes.symbols(shapes.values())
    build = _free_sizes.builder(model, shapes, names)
    with auto_forward(False), _free_sizes.blaming_values():
        return graph_of_program(build, names, fixed, model.get_parameters(grad_only=False), opset)


def graph_of_compiled(model: deploy.Model, opset: int | None) -> OnnxGraph:
    captured = from_compiled(model._session)
    check_names(captured.graph.inputs, captured.graph.outputs)
    return translate_model(captured, opset)
