"""The sections of a model file that put its networks to use, from the dictionaries that describe them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import nbla.functions as F
from nbla._core import Variable, generator_distribution
from nbla.formats import Message
from nbla.networks import PARAMETER
from nbla.networks.functions import set_arguments
from nbla.networks.resolved import ResolvedNetwork

Description = Mapping[str, Any]


def _copy(message: Message, description: Description, *keys: str) -> None:
    for key in keys:
        if description.get(key) is not None:
            setattr(message, key, type(getattr(message, key))(description[key]))


def named(entries: Iterable[Message], name: str, kind: str) -> Message:
    by_name = {entry.name: entry for entry in entries}
    if name not in by_name:
        raise ValueError(f"there is no {kind} named {name!r}; the choice is {list(by_name)}")
    return by_name[name]


class _Use:
    """What executors, optimizers and monitors share: a network, and variables that are generated."""

    def __init__(self, proto: Message, section: Message, description: Description) -> None:
        self.description = description
        self.entry = section.add(name=description["name"], network_name=description["network"])
        self.network = ResolvedNetwork(named(proto.network, description["network"], "network"))
        generated = self.variables("generator_variables", [])
        for name in generated:
            self.entry.generator_variable.add(variable_name=name, type="Constant")
        self.inputs = [name for name in self.network.inputs() if name not in generated]
        self.outputs = self.network.outputs()
        self.parameters = [name for name, v in self.network.variables.items() if v.type == PARAMETER]

    def variables(self, key: str, default: Sequence[str]) -> list[str]:
        """The names of variables that the description lists under ``key``."""
        listed = self.description.get(key)
        names = list(default if listed is None else [listed] if isinstance(listed, str) else listed)
        for name in names:
            if name not in self.network.variables:
                raise ValueError(
                    f"{self.entry.name!r} lists {name!r} under {key!r}, "
                    f"but the network {self.entry.network_name!r} has no variable of that name"
                )
        return names

    def feed(self, proto: Message) -> None:
        """Pair the inputs with the columns of data sets: as described, or else by name and then in order."""
        datasets = self.description["dataset"]
        self.entry.dataset_name.extend([datasets] if isinstance(datasets, str) else datasets)
        columns = [
            c for name in self.entry.dataset_name for c in named(proto.dataset, name, "dataset").variable
        ]
        inputs, pairs = self.variables("data_variables", self.inputs), self.description.get("data_variables")
        spare = (column for column in columns if column not in inputs)
        for name in inputs:
            if isinstance(pairs, Mapping):
                column = pairs[name]
            else:
                column = name if name in columns else next(spare, None)
            if column is not None:
                self.entry.data_variable.add(variable_name=name, data_name=column)


def add_configuration(proto: Message, contents: Description) -> None:
    if "global_config" in contents:
        context, message = contents["global_config"]["default_context"], proto.global_config.default_context
        message.backends[:] = context.backend
        message.array_class, message.device_id = context.array_class, context.device_id
    if "training_config" in contents:
        keys = ("max_epoch", "iter_per_epoch", "save_best", "monitor_interval")
        proto.training_config.SetInParent()
        _copy(proto.training_config, contents["training_config"], *keys)


def add_dataset(proto: Message, description: Description) -> None:
    dataset = proto.dataset.add(name=description["name"], variable=list(description.get("variables", ())))
    _copy(dataset, description, "uri", "cache_dir", "shuffle", "batch_size", "no_image_normalization")


def add_optimizer(proto: Message, description: Description) -> None:
    use, solver = _Use(proto, proto.optimizer, description), description["solver"]
    use.feed(proto)
    _copy(use.entry, description, "update_interval", "order", "start_iter", "end_iter")
    use.entry.solver.type = solver.name
    set_arguments(use.entry.solver, solver.info)
    _copy(use.entry.solver, description, "weight_decay", "lr_decay", "lr_decay_interval")
    for name in use.variables("loss_variables", use.outputs):
        use.entry.loss_variable.add(variable_name=name)
    trained = solver.get_parameters()
    for name in use.parameters:
        use.entry.parameter_variable.add(variable_name=name, learning_rate_multiplier=float(name in trained))


def add_monitor(proto: Message, description: Description) -> None:
    use = _Use(proto, proto.monitor, description)
    use.feed(proto)
    for name in use.variables("monitor_variables", use.outputs):
        use.entry.monitor_variable.add(variable_name=name, type="Error")


def add_executor(proto: Message, description: Description) -> None:
    use, renamed = _Use(proto, proto.executor, description), description.get("remp", {})
    keys = ("no_image_normalization", "num_evaluations", "repeat_evaluation_type", "need_back_propagation")
    _copy(use.entry, description, *keys)
    for name in use.variables("data", use.inputs):
        use.entry.data_variable.add(variable_name=name, data_name=renamed.get(name, name))
    for name in use.variables("output", use.outputs):
        use.entry.output_variable.add(variable_name=name, data_name=renamed.get(name, name))
    for name in use.parameters:
        use.entry.parameter_variable.add(variable_name=name)


def generated(generator: Message, shape: Sequence[int]) -> Variable:
    """What a ``generator_variable`` stands for, as part of the graph."""
    makers = {
        "Normal": lambda: F.randn(shape=shape),
        "Uniform": lambda: F.rand(-1, 1, shape=shape),
        "Range": lambda: F.reshape(F.arange(0, math.prod(shape)), shape),
        "Constant": lambda: F.constant(1, shape),
    }
    distribution = generator_distribution(generator.type, generator.multiplier)
    values: Variable = makers[distribution["law"]]() * distribution["scale"]
    return values
