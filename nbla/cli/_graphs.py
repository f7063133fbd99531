"""The graphs behind a model file's optimizers, monitors and executors."""

from __future__ import annotations

import math
import zlib
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import nbla.functions as F
from nbla._core import Variable
from nbla.devices.choice import get_extension_context
from nbla.formats import FormatError, Message, find
from nbla.formats.model import Model
from nbla.formats.stored import StoredParameter
from nbla.graph import random
from nbla.graph.auto_forward import auto_forward
from nbla.graph.context import context_scope
from nbla.loading.files import read_any_model
from nbla.networks import BUFFER, PARAMETER
from nbla.networks.draft import Draft, Node, Value, blaming
from nbla.networks.functions import Arguments
from nbla.networks.parameters import provide, require_trained
from nbla.networks.repeats import unroll
from nbla.networks.sections import named
from nbla.parameters.registry import (
    get_current_parameter_scope,
    get_parameters,
    parameter_scope,
    set_parameter,
)
from nbla.training import project

Batch: TypeAlias = Mapping[str, NDArray[Any]]
"""Values by the name of their column."""

SEED = 0


def expand_loops(proto: Message) -> None:
    """Unroll each network, and list the parameters of every round wherever the loop's was listed."""
    for network in proto.network:
        if not network.repeat_info:
            continue
        looped = {variable.name: variable for variable in network.variable if variable.repeat_id}
        for section in (*proto.optimizer, *proto.executor):
            if section.network_name != network.name:
                continue
            entries = list(section.parameter_variable)
            section.ClearField("parameter_variable")
            for entry in entries:
                names = [entry.variable_name]
                if entry.variable_name in looped:
                    alone = type(network)(repeat_info=network.repeat_info, variable=[looped[names[0]]])
                    names = [copy.name for copy in unroll(alone).variable]
                for name in names:
                    multiplier = entry.learning_rate_multiplier
                    section.parameter_variable.add(variable_name=name, learning_rate_multiplier=multiplier)
        network.CopyFrom(unroll(network))


def read_config(config: str, param: str | None, section: str) -> Model:
    """A model without loops that has at least one entry in ``section``."""
    if param is not None and config.lower().endswith(".onnx"):
        from nbla.onnx import _conversion

        # The weights go in before the import, which may fold some of them into constants.
        model, param = _conversion.read(config, parameters=param), None
    else:
        model = read_any_model([config])
    expand_loops(model.proto)
    if not getattr(model.proto, section):
        raise ValueError(f"'{config}' has no {section}")
    if param is not None:
        extra = read_any_model([param])
        declared = {v.name for n in model.proto.network for v in n.variable if v.type == PARAMETER}
        if declared.isdisjoint(extra.parameters):
            raise ValueError(f"'{param}' holds none of the parameters of '{config}'")
        model.parameters.update(extra.parameters)
        model.states = extra.states
    return model


@contextmanager
def activated(model: Model, seed: int = SEED, device: str | None = None) -> Iterator[None]:
    """Enter the model's context and a registry of its parameters; those without values are initialised."""
    name, _, device_id = (device or "").partition(":")
    context = (
        get_extension_context(name, device_id=device_id or "0") if name else project.make_context(model, None)
    )
    random.seed(seed)
    np.random.seed(seed)
    with parameter_scope("", OrderedDict()), context_scope(context), auto_forward(False):
        for name, values, need_grad in model.parameters.values():
            set_parameter(name, Variable.from_numpy_array(values, need_grad=need_grad))
        for network in model.proto.network:
            with blaming(f"network {network.name!r}"):
                provide(network.variable, get_current_parameter_scope(), random.prng)
        yield


def current_parameters() -> dict[str, StoredParameter]:
    return {
        name: StoredParameter(name, parameter.data.get_data("r").copy(), parameter.need_grad)
        for name, parameter in get_parameters(grad_only=False).items()
    }


def behind(outputs: Iterable[Value], given: Collection[str] = ()) -> dict[str, Value]:
    """``outputs`` and all that they are computed from, as far back as the values named in ``given``."""
    found: dict[str, Value] = {}
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value.name not in found:
            found[value.name] = value
            pending += value.parent.inputs if value.parent and value.name not in given else []
    return found


def _is_same_layout(found: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Whether reshaping is all that is needed: a sample is flat on one side, or only axes of 1 differ."""
    ours, theirs = ([size for size in shape[1:] if size != 1] for shape in (found, wanted))
    is_flat = min(len(ours), len(theirs)) <= 1
    return math.prod(found) == math.prod(wanted) and found[:1] == wanted[:1] and (is_flat or ours == theirs)


class Graph:
    """A section's network, built for that section alone. Only the parameters are shared.

    Args:
        results: The section's entries that name what it computes.
        trained: The parameters that get gradients.
        stream: Varies the draws of functions that have a seed of their own.
    """

    def __init__(
        self,
        model: Model,
        section: Message,
        results: Iterable[Message],
        batch_size: int | None,
        trained: Collection[str] = (),
        stream: int = 0,
    ) -> None:
        self.title = f"{section.DESCRIPTOR.name.lower()} {section.name!r}"
        self.has_own_seeds = False
        self._stream = stream
        with blaming(self.title):
            self.draft = Draft(named(model.proto.network, section.network_name, "network"))
            self.batch_size: int = max(self.draft.proto.batch_size, 1) if batch_size is None else batch_size
            wanted = self._values(results)
            if not wanted:
                raise FormatError("it names no variable to compute")
            fed, generated = self._values(section.data_variable), self._values(section.generator_variable)
            self.needed = behind(wanted)
            self._check_sources({*fed, *generated})
            for value in self.draft.values.values():
                value.need_grad = value.name in trained
            self.variables = self.draft.build(get_parameters(grad_only=False), self.batch_size, self._reseed)
            self.outputs = [find(self.variables, v.name, "computed variable") for v in wanted]
            self.inputs = [
                (entry.data_name or entry.variable_name, self.variables[entry.variable_name])
                for entry in section.data_variable
                if entry.variable_name in self.needed
            ]
            self._generators = [
                (project.make_generator(entry), self.variables[entry.variable_name])
                for entry in section.generator_variable
                if entry.variable_name in self.needed
            ]

    def _values(self, entries: Iterable[Message]) -> list[Value]:
        return [find(self.draft.values, entry.variable_name, "variable") for entry in entries]

    def _check_sources(self, given: Collection[Value]) -> None:
        for name, value in self.needed.items():
            if value.parent is None and value.proto.type == BUFFER and value not in given:
                raise FormatError(f"the input {name!r} needs a data_variable or a generator_variable")
            if value.parent is not None and value in given:
                raise FormatError(f"{name!r} is computed by {value.parent.name!r}, so it cannot be fed")

    def _reseed(self, node: Node) -> None:
        """A function's own stream cannot be saved, so each epoch starts a new one. Equal seeds stay equal."""
        arguments = Arguments(node.proto)
        if arguments.get("seed", -1) != -1:
            self.has_own_seeds = True
            if self._stream:
                arguments["seed"] = zlib.crc32(f"{arguments['seed']} {self._stream}".encode()) >> 1

    def check_for_prediction(self, model: Model, executor: Message) -> None:
        declarations = (value.proto for value in self.needed.values())
        require_trained(declarations, model.parameters, "pass them with --param")
        # A backward pass changes no value but the one that VATNoise writes, so it is left out.
        if executor.need_back_propagation and any(f.type == "VATNoise" for f in self.draft.proto.function):
            raise ValueError(
                f"the {self.title} needs back-propagation for its VATNoise, but executors run only forward"
            )
        if executor.repeat_evaluation_type not in ("", "mean", "std", "last"):
            raise ValueError(
                f"the repeat_evaluation_type of '{executor.name}' must be mean, std or last, "
                f"got '{executor.repeat_evaluation_type}'"
            )

    def feed(self, batch: Batch) -> None:
        for column, variable in self.inputs:
            if column not in batch:
                raise ValueError(f"{self.title} reads '{column}', but the data has only {list(batch)}")
            values = batch[column]
            if values.shape != variable.shape and not _is_same_layout(values.shape, variable.shape):
                raise ValueError(
                    f"{self.title}: the input '{variable.name}' has shape {variable.shape}, "
                    f"but a batch of '{column}' has shape {values.shape}"
                )
            variable.d = values.reshape(variable.shape)
        for generate, variable in self._generators:
            variable.d = generate(variable.shape)


def sum_of_means(variables: Iterable[Variable]) -> Variable:
    """What an optimizer minimises and a monitor reports."""
    first, *others = (F.mean(variable) if variable.ndim else F.identity(variable) for variable in variables)
    total: Variable = sum(others, first)
    return total
