"""The graphs behind a model file's optimizers, monitors and executors."""

from __future__ import annotations

import zlib
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import nbla.functions as F
from nbla._core import Variable, require_batch_fits
from nbla.devices.choice import get_extension_context
from nbla.formats import Message, blaming, find
from nbla.formats.model import ModelContent
from nbla.formats.stored import StoredParameter
from nbla.graph import random
from nbla.graph.auto_forward import auto_forward
from nbla.graph.context import context_scope
from nbla.loading.files import read_any_model
from nbla.networks import PARAMETER
from nbla.networks.functions import Arguments
from nbla.networks.parameters import provide, require_trained
from nbla.networks.repeats import expand_loops
from nbla.networks.resolved import ResolvedNetwork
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


def read_config(config: str, param: str | None, section: str) -> ModelContent:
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
def activated(model: ModelContent, seed: int = SEED, device: str | None = None) -> Iterator[None]:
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


def _reseed(functions: Iterable[Message], stream: int) -> bool:
    """Give the functions that have a seed of their own another for ``stream``, and say whether there are any.

    Their draws cannot be saved, so each epoch starts anew. Equal seeds stay equal.
    """
    seeded = [arguments for arguments in map(Arguments, functions) if arguments.get("seed", -1) != -1]
    for arguments in seeded if stream else ():
        arguments["seed"] = zlib.crc32(f"{arguments['seed']} {stream}".encode()) >> 1
    return bool(seeded)


class SectionGraph:
    """A section's network, built for that section alone. Only the parameters are shared.

    Args:
        results: The section's entries that name what it computes.
        trained: The parameters that get gradients.
        stream: Varies the draws of functions that have a seed of their own.
    """

    def __init__(
        self,
        model: ModelContent,
        section: Message,
        results: Iterable[Message],
        batch_size: int | None,
        trained: Collection[str] = (),
        stream: int = 0,
    ) -> None:
        self.title = f"{section.DESCRIPTOR.name.lower()} {section.name!r}"
        with blaming(self.title):
            self.network = ResolvedNetwork(named(model.proto.network, section.network_name, "network"))
            self.batch_size: int = max(self.network.proto.batch_size, 1) if batch_size is None else batch_size
            wanted, topology = [entry.variable_name for entry in results], self.network.topology
            sources = [entry.variable_name for entry in (*section.data_variable, *section.generator_variable)]
            self.needed = {
                name: self.network.variables[name] for name in topology.needed_by_section(wanted, sources)
            }
            topology.require_sources(list(self.needed), sources)
            self.has_own_seeds = _reseed(self.network.functions, stream)
            parameters = {
                name: parameter.get_unlinked_variable(name in trained)
                for name, parameter in get_parameters(grad_only=False).items()
            }
            self.variables = self.network.build(parameters, self.batch_size)
            self.outputs = [find(self.variables, name, "computed variable") for name in wanted]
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

    def check_for_prediction(self, model: ModelContent, executor: Message) -> None:
        require_trained(self.needed.values(), model.parameters, "pass them with --param")
        settings = executor.repeat_evaluation_type, executor.need_back_propagation
        self.network.topology.check_executor(executor.name, *settings)

    def feed(self, batch: Batch) -> None:
        for column, variable in self.inputs:
            if column not in batch:
                raise ValueError(f"{self.title} reads '{column}', but the data has only {list(batch)}")
            values = batch[column]
            with blaming(self.title):
                require_batch_fits(variable.name, variable.shape, column, values.shape)
            variable.d = values.reshape(variable.shape)
        for generate, variable in self._generators:
            variable.d = generate(variable.shape)


def sum_of_means(variables: Iterable[Variable]) -> Variable:
    """What an optimizer minimises and a monitor reports."""
    first, *others = (F.mean(variable) if variable.ndim else F.identity(variable) for variable in variables)
    total: Variable = sum(others, first)
    return total
