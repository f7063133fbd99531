"""Print a graph function by function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbla._core import Function, NdArray, Variable
from nbla.parameters.graph_names import functions_of, parameter_names, scoped_name

_STATISTICS: dict[str, Callable[[Any], Any]] = {
    "Med": np.median,
    "Ave": np.mean,
    "Std": np.std,
    "Min": np.min,
    "Max": np.max,
}


def _summarize(arrays: list[NdArray]) -> dict[str, list[float]]:
    values = [array.get_data("r", np.float64) if array.size else np.nan for array in arrays]
    with np.errstate(invalid="ignore"):
        return {name: [float(reduce(x)) for x in values] for name, reduce in _STATISTICS.items()}


class PrettyPrinter:
    """A visitor that describes each function, in `functions` and unless ``hidden`` on standard output."""

    def __init__(self, summary: bool = False, hidden: bool = False) -> None:
        self._summary = summary
        self._hidden = hidden
        self._names = parameter_names()
        self.functions: list[dict[str, Any]] = []

    def __call__(self, f: Function) -> None:
        facts: dict[str, Any] = {
            "Args": [f"{name}={value}" for name, value in f.info.args.items()],
            "Inputs": [x.shape for x in f.inputs],
            "Outputs": [y.shape for y in f.outputs],
            "Backward Inputs": [x.need_grad for x in f.inputs],
        }
        summaries = {}
        if self._summary:
            summaries = {
                "Input Data": _summarize([x.data for x in f.inputs]),
                "Output Data": _summarize([y.data for y in f.outputs]),
                "Input Grads": _summarize([x.grad for x in f.inputs]),
                "Output Grads": _summarize([y.grad for y in f.outputs]),
            }
        name, depth = scoped_name(f, self._names), f.outputs[0].rank
        self.functions.append({"Name": name, "Depth": depth, **facts, **summaries})
        if self._hidden:
            return
        print(f"{name}({f.name})\n\tDepth = {depth}")
        for title, fact in facts.items():
            print(f"\t{title}: {fact}")
        for title, summary in summaries.items():
            print(f"\t{title}:")
            for statistic, values in summary.items():
                print(f"\t\t{statistic}:  [{', '.join(f'{value:.7g}' for value in values)}]")


def pprint(
    v: Variable,
    forward: bool = False,
    backward: bool = False,
    summary: bool = False,
    hidden: bool = False,
    printer: bool = False,
) -> PrettyPrinter | None:
    """Print the graph that ends in ``v``.

    Args:
        forward: Run it first.
        backward: Run its backward pass first.
        summary: Add statistics of each function's data and gradients.
        hidden: Print nothing.
        printer: Return the `PrettyPrinter`, whose ``functions`` hold the same facts.
    """
    functions = functions_of(v)
    if forward:
        v.forward()
    if backward:
        v.backward()
    visitor = PrettyPrinter(summary, hidden)
    for function in functions:
        visitor(function)
    return visitor if printer else None
