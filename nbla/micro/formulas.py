"""C expressions for the vocabulary of src/cpp/formulas. Every other elementwise op is written in these."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nbla.micro.arrays import grouped, literal
from nbla.micro.layer import CLayer
from nbla.micro.program import ProgramStep, StepGraph

# An op whose name ends in Scalar has its number as the second operand, or with an R in front as the first.
_ARITHMETIC = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/"}
_COMPARISONS = {
    "Less": "<",
    "LessEqual": "<=",
    "Greater": ">",
    "GreaterEqual": ">=",
    "Equal": "==",
    "NotEqual": "!=",
}
_LOGIC = {"LogicalAnd": "&&", "LogicalOr": "||", "LogicalXor": "!="}
_CALLS = {
    "Abs": "fabsf",
    "ATan": "atan2f",
    "CopySign": "copysignf",
    "Maximum": "maximum",
    "Minimum": "minimum",
    **{name: f"{name.lower()}f" for name in ("Ceil", "Floor", "Rint", "Sqrt", "Pow", "Erf", "Sin", "Cos")},
    **{name: f"{name.lower()}f" for name in ("Exp", "Expm1", "Log", "Log1p", "Tanh")},
}


class _Truth(str):
    """An expression of type int that is 0 or 1."""


def _number(expression: str) -> str:
    return f"(float)({expression})" if isinstance(expression, _Truth) else expression


def _truth(expression: str) -> str:
    return expression if isinstance(expression, _Truth) else f"{grouped(expression)} != 0"


def _expression(step: ProgramStep, operands: list[str]) -> str:
    name = step.op.removesuffix("2")
    if name == "Scalar":
        return literal(step.arguments["val"])
    if name.endswith("Scalar"):
        name, number = name.removesuffix("Scalar"), literal(step.arguments["val"])
        operands = [number, *operands] if name.startswith("R") else [*operands, number]
        name = name.removeprefix("R")
    numbers = [_number(operand) for operand in operands]
    if name in _ARITHMETIC:
        return f" {_ARITHMETIC[name]} ".join(map(grouped, numbers))
    if name in _COMPARISONS:
        return _Truth(f" {_COMPARISONS[name]} ".join(map(grouped, numbers)))
    if name in _LOGIC:
        return _Truth(f" {_LOGIC[name]} ".join(f"({_truth(operand)})" for operand in operands))
    if name == "LogicalNot":
        return _Truth(f"!({_truth(operands[0])})")
    if name == "IsNaN":
        return _Truth(f"isnan({numbers[0]}) != 0")
    if name == "Select":
        return f"{_truth(operands[0])} ? {grouped(numbers[1])} : {grouped(numbers[2])}"
    return f"{_CALLS[name]}({', '.join(numbers)})"


def write_formula(layer: CLayer, graph: StepGraph, step: ProgramStep, operands: Sequence[str]) -> list[str]:
    """Declares a variable for each result, and for whatever is used twice. The operands are names."""
    parts, results = graph.formula(step)
    if not results:
        raise step.refusal()
    uses = Counter(value for part in parts for value in part.inputs)
    known = dict(enumerate(operands))
    for part in parts:
        value = part.outputs[0]
        expression = _expression(part, [known[operand] for operand in part.inputs])
        if value in results:
            expression = layer.variable("v", _number(expression))
        elif uses[value] > 1 and isinstance(expression, _Truth):
            expression = _Truth(layer.variable("holds", expression, "const int"))
        elif uses[value] > 1 and part.op != "Scalar":
            expression = layer.variable("t", expression)
        known[value] = expression
    return [known[value] for value in results]
