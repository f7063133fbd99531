"""Placeholders, and the record of the functions that are applied to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nbla._core import Setting, Variable
from nbla.formats import Message
from nbla.parameters.registry import Scope, get_current_parameter_scope

DEFAULT_NAME = "model"


@dataclass
class Recording:
    """What was done to placeholders. `nbla.graph_def` turns it into networks."""

    results: dict[str, list[ProtoVariable]] = field(default_factory=dict)
    """By the name of the network."""
    inputs: set[ProtoVariable] = field(default_factory=set)
    """The placeholders that the program made, once a function has read them."""
    modules: list[Any] = field(default_factory=list)
    """The modules that were called on placeholders, the outermost first."""
    scope: Scope | None = None
    """Where the other parameters are; by default, in the scope that is current in the end."""

    def parameter_scope(self) -> Scope:
        return get_current_parameter_scope() if self.scope is None else self.scope


current = Setting(Recording())
current_name = Setting(DEFAULT_NAME)
"""Of the network that is being recorded."""


class ProtoVariable(Variable):
    """A placeholder for an input. Functions that are applied to it are recorded as a network.

    It works wherever a `Variable` does, and results that depend on it are ProtoVariables too.
    """

    def __init__(
        self, shape: Sequence[int], name: str | None = None, need_grad: bool = False, var_type: str = "Buffer"
    ) -> None:
        super().__init__(shape, need_grad)
        self.name = name or ""
        self.type = var_type
        self.variable_instance: Variable | None = None
        """What stands for it in the graph that was last built from its network."""
        self._origins: frozenset[Variable] = frozenset([self.get_unlinked_variable()])
        self._recorded_in: tuple[Recording, str] | None = None

    @property
    def proto(self) -> Message:
        """A ``Variable`` message with its name, type and shape."""
        from nbla.formats import messages

        return messages.Variable(name=self.name, type=self.type, shape={"dim": self.shape})

    @staticmethod
    def _record(inputs: Sequence[Any], outputs: Sequence[Variable]) -> Any:
        """The bindings pass the outputs of a function through here if a placeholder is among its inputs."""
        origins = frozenset().union(*(x._origins for x in inputs if isinstance(x, ProtoVariable)))
        recording, name = current.get(), current_name.get()
        recording.inputs.update(x for x in inputs if isinstance(x, ProtoVariable) and x._recorded_in is None)
        results = tuple(ProtoVariable(()) for _ in outputs)
        for result, output in zip(results, outputs, strict=True):
            result._stand_for(output)
            result._origins, result._recorded_in = origins, (recording, name)
        recording.results.setdefault(name, []).extend(results)
        return results[0] if len(results) == 1 else results


def note_call(module: Any, arguments: Sequence[Any]) -> None:
    """Remember a module that is called on a placeholder, since it knows the names of its parameters."""
    modules = current.get().modules
    if any(isinstance(x, ProtoVariable) for x in arguments) and all(module is not m for m in modules):
        modules.append(module)
