"""Copying a graph one function at a time, with a chance to put something else in each one's place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla._core import Function, OpType, Variable
from nbla.graph.auto_forward import auto_forward
from nbla.graph.context import context_scope
from nbla.parameters.graph_names import functions_of, parameter_names
from nbla.parameters.registry import get_parameter, set_parameter

Replacement: TypeAlias = Variable | Sequence[Variable] | None


def as_list(variables: Variable | Iterable[Variable]) -> list[Variable]:
    return [variables] if isinstance(variables, Variable) else list(variables)


def values_of(variable: Variable) -> NDArray[np.float64]:
    """A copy in float64, in which derived parameters are computed."""
    return np.array(variable.data.get_data("r"), np.float64)


def spread(f: Function, inputs: Sequence[Variable]) -> list[Any]:
    """Stand-ins for ``f.inputs``, with None in the place of each optional input that ``f`` lacks."""
    given = iter(inputs)
    return [None if x is None else next(given, None) for x in f.all_inputs] + list(given)


def rebuild(f: Function, inputs: Sequence[Variable | None], **changes: Any) -> Any:
    """A function like ``f``, over inputs as `spread` gives them, with some arguments changed."""
    if changes:
        op = OpType(f.name)
        arguments = {**f.arguments, **changes}
        like = op.create(f.context, tuple(arguments[name] for name in op.argument_names))
    else:
        like = f
    return like(*inputs, n_outputs=len(f.outputs))


class _Copy:
    """What one pass over a graph knows."""

    def __init__(self, outputs: Sequence[Variable] = ()) -> None:
        self.functions = functions_of(*outputs)
        self.readers = Counter([*outputs, *(x for f in self.functions for x in f.inputs)])
        self.results: dict[Variable, Variable] = {}
        self.inputs: dict[Function, list[Variable]] = {}
        self.names = parameter_names()

    def of(self, x: Variable) -> Variable:
        """What stands for ``x`` in the new graph."""
        if x not in self.results:
            return x
        result = self.results[x]
        # A leaf that equals a function's output is its unlinked twin, and the cut must stay.
        return result if x.parent else result.get_unlinked_variable(need_grad=x.need_grad)


class FunctionModifier:
    """The base of a rewriting rule. A subclass defines `modify`.

    It returns a replacement, or None to keep the function.
    """

    keep_parameters = False
    """Whether a derived parameter that is already registered keeps its values, as when training resumes."""

    def __init__(self) -> None:
        self.outputs: list[Variable] = []

    @cached_property
    def _copy(self) -> _Copy:
        return _Copy()

    @cached_property
    def _claims(self) -> dict[str, dict[Hashable, int]]:
        """For each name of a derived parameter, the sources that have asked for it, numbered."""
        return {}

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        """What replaces the outputs of ``f``, or None to copy ``f`` as it is.

        Args:
            f: A function of the old graph.
            inputs: The variables that stand for ``f.inputs`` in the new graph.
        """
        return None

    def finish_up(self) -> None:
        """Called when a graph has been converted."""

    def __call__(self, f: Function) -> None:
        """Carry ``f`` over to the new graph, after the functions that it depends on."""
        inputs = self._copy.inputs.get(f) or [self._copy.of(x) for x in f.inputs]
        with context_scope(f.context):
            replacement = self.modify(f, list(inputs))
        self.outputs = as_list(self._modify_as_same(f, inputs) if replacement is None else replacement)
        for old, new in zip(f.outputs, self.outputs, strict=False):
            self._copy.results[old] = new
            if new.parent and new not in inputs:
                new.apply(name=old.name, persistent=old.persistent, recompute=old.recompute)
                if old.need_grad != f.need_grad:  # It was set by hand, to stop the gradient or to see it.
                    new.need_grad = old.need_grad
        for lost in f.outputs[len(self.outputs) :]:
            if self._copy.readers[lost]:
                raise ValueError(
                    f"{type(self).__name__} gave {len(self.outputs)} variables in place of {f.name}, "
                    f"but the graph reads more of its {len(f.outputs)} outputs"
                )

    def _convert(self, outputs: list[Variable]) -> list[Variable]:
        self._copy = _Copy(outputs)
        try:
            self._begin(outputs)
            for f in self._copy.functions:
                self(f)
            self.outputs = [self._output(self._copy.of(output)) for output in outputs]
        finally:
            del self._copy
        self.finish_up()
        return self.outputs

    def _begin(self, outputs: list[Variable]) -> None:
        """Called before the first function of a graph."""

    def _output(self, result: Variable) -> Variable:
        """The last word on each output of the new graph."""
        return result

    def _modify_as_same(self, f: Function, inputs: Sequence[Variable]) -> Any:
        return rebuild(f, spread(f, inputs))

    def _call_function(self, type_name: str, inputs: Sequence[Variable], args: Mapping[str, Any]) -> Any:
        op = OpType(type_name)
        return op.call(tuple(inputs), tuple(args[name] for name in op.argument_names))

    def init_map_func_inputs(self, f: Function, inputs: Sequence[Variable]) -> None:
        """Have `modify` get ``inputs`` for ``f``, in place of what stands for its own."""
        self._copy.inputs[f] = list(inputs)

    def get_parameter_scope(self, v: Variable) -> str:
        """The scope that holds the parameter ``v``: ``fc/affine`` for ``fc/affine/W``. Else it is empty."""
        return self._copy.names.get(v, "").rpartition("/")[0]

    def _sole_source(self, old: Variable, new: Variable, kinds: Iterable[str]) -> Function | None:
        """The function that gives ``new``, if it is one of ``kinds`` and nothing else needs its result."""
        source = new.parent
        if source is None or source.name not in kinds or len(source.outputs) > 1:
            return None
        stops_gradient = new.need_grad != source.need_grad
        return None if self._copy.readers[old] > 1 or stops_gradient else source

    def _number(self, name: str, sources: Hashable) -> int:
        claims = self._claims.setdefault(name, {})
        return claims.setdefault(sources, len(claims))

    def _parameter(self, name: str, values: ArrayLike, like: Variable, sources: Hashable) -> Variable:
        """Register a parameter that is derived from ``sources``, and trained if ``like`` is.

        Uses with the same sources share it. Other sources that ask for the same name get a number after it.
        """
        number = self._number(name, sources)
        name = f"{name}-{number}" if number else name
        fresh = np.asarray(values, np.float32)
        parameter = get_parameter(name)
        if (
            parameter is None
            or parameter.shape != fresh.shape
            or not (self.keep_parameters or np.array_equal(values_of(parameter), fresh, equal_nan=True))
        ):
            parameter = Variable.from_numpy_array(fresh, need_grad=False)
            set_parameter(name, parameter)
        parameter.need_grad |= like.need_grad
        self._copy.names[parameter] = name
        return parameter.get_unlinked_variable(like.need_grad).apply(name=name.rpartition("/")[2])

    def _beside(self, parameter: Variable, leaf: str) -> str:
        """The name ``leaf`` in the scope of ``parameter``."""
        return f"{self.get_parameter_scope(parameter) or 'converted'}/{leaf}"


def _flatten(modifiers: Any) -> Iterator[FunctionModifier]:
    if isinstance(modifiers, FunctionModifier):
        yield modifiers
    elif isinstance(modifiers, list | tuple):
        for modifier in modifiers:
            yield from _flatten(modifier)
    else:
        raise TypeError(f"GraphConverter: a modifier must be a FunctionModifier instance, got {modifiers!r}")


class GraphConverter:
    """Applies modifiers, or lists of them, one after another.

    Parameters that do not change are shared with the old graph. The others are computed once, at conversion,
    and registered beside their sources (``conv/w-folded``, ``conv/W_cl``), so convert again after more
    training. Those of a ``Module`` are registered under ``converted/`` in the current scope.

    The new graph keeps names, ``persistent``, ``recompute`` and stopped gradients. It does not write into the
    arrays that the old one was given with ``outputs=``.
    """

    def __init__(self, modifiers: FunctionModifier | Sequence[Any] = ()) -> None:
        self._modifiers = list(_flatten(modifiers))

    def convert(self, o: Variable | Sequence[Variable]) -> Any:
        """A new graph for the output ``o``, or for several. The old graph is left as it is."""
        outputs = list(o) if isinstance(o, Iterable) else [o]
        for output in outputs:
            if not isinstance(output, Variable):
                raise TypeError(f"convert: the outputs must be Variables, got {type(output).__name__}")
        # Running the copy as it is built would move the running statistics once more.
        with auto_forward(False):
            for modifier in self._modifiers:
                outputs = modifier._convert(outputs)
        return outputs[0] if len(outputs) == 1 else outputs
