"""The functions of a graph, and names for them, taken from the parameters that they use."""

from collections.abc import Mapping

from nbla._core import Function, Variable
from nbla.parameters.registry import get_parameters


def functions_of(*roots: Variable) -> list[Function]:
    """All that ``roots`` depend on, each once, in the order of a forward pass."""
    found: dict[Function, None] = {}
    for root in roots:
        if not isinstance(root, Variable):
            raise TypeError(f"expected the Variable that a graph ends in, got {type(root).__name__}")
        root.visit(found.setdefault)
    return list(found)


def parameter_names(parameters: Mapping[str, Variable] | None = None) -> dict[Variable, str]:
    """The name of each of these parameters, or of each in the current scope."""
    parameters = get_parameters(grad_only=False) if parameters is None else parameters
    return {variable: name for name, variable in parameters.items()}


def scope_of(function: Function, names: Mapping[Variable, str]) -> str | None:
    """The scope of the function's first parameter, if it has one."""
    return next((names[x].rpartition("/")[0] for x in function.inputs if x in names), None)


def scoped_name(function: Function, names: Mapping[Variable, str]) -> str:
    scope = scope_of(function, names)
    return f"{scope}/{function.info.type_name}" if scope else function.info.type_name
