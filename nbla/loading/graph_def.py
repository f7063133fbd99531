"""Networks as values: recorded from code or loaded from a file, then saved or called like functions.

Example::

    with nn.graph_def.graph() as g:
        model(nn.ProtoVariable((8, 3, 32, 32)))
    g.save("model.nnp")

    y = nn.graph_def.load("model.nnp")(x)
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from nbla._core import Variable
from nbla.formats import Target
from nbla.loading.files import read_files
from nbla.loading.proto_graph import ProtoFunction, ProtoGraph, ProtoNetwork, loading, save_networks
from nbla.modules import tracing
from nbla.modules.tracing import ProtoVariable, Recording
from nbla.networks.export import export_network
from nbla.networks.sections import Description
from nbla.parameters import registry
from nbla.parameters.registry import Scope

__all__ = [
    "ProtoFunction",
    "ProtoGraph",
    "ProtoNetwork",
    "ProtoVariable",
    "create_graph_from_variable",
    "get_default_graph",
    "get_default_graph_by_variable",
    "graph",
    "graph_name",
    "load",
    "reset_default_graph",
    "save",
]


def _parameters_in(scope: Scope) -> dict[str, Variable]:
    with registry.parameter_scope("", scope):
        return registry.get_parameters(grad_only=False)


def _parameters_of(recording: Recording) -> dict[str, Variable]:
    """Each parameter under the name that its outermost module gives it."""
    named = _parameters_in(recording.parameter_scope())
    for index, module in enumerate(recording.modules):
        known = set(named.values())
        own = {name: p for name, p in module.get_parameters().items() if p not in known}
        prefix = f"@{type(module).__name__}_{index}/" if own.keys() & named.keys() else ""
        named.update((prefix + name, parameter) for name, parameter in own.items())
    return named


def _add_network(
    graph: ProtoGraph, recording: Recording, name: str, results: list[ProtoVariable]
) -> ProtoNetwork:
    read = {x for result in results if result.parent is not None for x in result.parent.inputs}
    outputs = [result for result in results if result not in read]
    inputs = frozenset().union(*(result._origins for result in outputs))
    exported = export_network(name, outputs, {}, _parameters_of(recording), inputs=inputs)
    network = graph.add_exported(exported)
    for placeholder in (*recording.inputs, *results):
        if known_as := exported.names.get(placeholder):
            network._placeholders[placeholder] = known_as
            placeholder.name = placeholder.name or known_as
    return network


def _fill(graph: ProtoGraph, recording: Recording) -> ProtoGraph:
    for name, results in recording.results.items():
        _add_network(graph, recording, name, results)
    return graph


@contextmanager
def graph(**kwargs: Any) -> Iterator[ProtoGraph]:
    """Record what a ``with`` block does to ProtoVariables. The graph has its networks once the block ends.

    Args:
        kwargs: ``name`` for the network, and ``parameter_scope`` for the graph.
    """
    name = kwargs.pop("name", None) or tracing.DEFAULT_NAME
    recorded = ProtoGraph(**kwargs)
    recording = Recording(scope=registry.get_current_parameter_scope())
    with tracing.current.within(recording), graph_name(name):
        yield recorded
    _fill(recorded, recording)


def graph_name(name: str) -> AbstractContextManager[None]:
    """Record into the network ``name`` for the length of a ``with`` block."""
    return tracing.current_name.within(name)


def get_default_graph(*args: Any, **kwargs: Any) -> Any:
    """The graph of all that was recorded since `reset_default_graph`, or its network ``name``."""
    recorded = _fill(ProtoGraph(), tracing.current.get())
    name = args[0] if args else kwargs.get("name")
    return recorded if name is None else recorded[name]


def get_default_graph_by_variable(proto_variable: ProtoVariable) -> ProtoNetwork:
    """The recorded network that computes ``proto_variable``, and whatever else comes from the same inputs."""
    if not isinstance(proto_variable, ProtoVariable) or proto_variable._recorded_in is None:
        raise ValueError("get_default_graph_by_variable takes the result of a function on a ProtoVariable")
    recording, name = proto_variable._recorded_in
    related = [result for result in recording.results[name] if result._origins & proto_variable._origins]
    return _add_network(ProtoGraph(), recording, name, related)


def reset_default_graph() -> None:
    """Forget what was recorded."""
    recording = tracing.current.get()
    recording.results, recording.inputs, recording.modules = {}, set(), []


def create_graph_from_variable(
    name: str,
    variables: Variable | Sequence[Variable],
    names: Mapping[str, Variable] | None = None,
    parameter_scope: Scope | None = None,
) -> ProtoGraph:
    """A graph with one network, ``name``, that computes ``variables``.

    Args:
        names: Names for any of the network's variables.
        parameter_scope: The dictionary that holds the parameters; by default, the current scope.
    """
    outputs = [variables] if isinstance(variables, Variable) else list(variables)
    scope = registry.get_current_parameter_scope() if parameter_scope is None else parameter_scope
    created = ProtoGraph()
    created.add_exported(export_network(name, outputs, names or {}, _parameters_in(scope)))
    return created


def load(
    filename: Target | Sequence[Target],
    batch_size: int | None = None,
    exclude_parameter: bool = False,
    parameter_only: bool = False,
    extension: str = ".nntxt",
    parameter_scope: Scope | None = None,
    rng: np.random.RandomState | None = None,
) -> ProtoGraph:
    """The networks and parameters of one model file or several. If that fails, nothing has changed.

    Args:
        batch_size: For the inputs that a call makes; by default, that of each network.
        exclude_parameter: Ignore the parameters in the file.
        parameter_only: Ignore everything else.
        extension: The format of a file object whose name does not tell it.
        parameter_scope: The dictionary to keep the parameters in; by default, a new one.
        rng: What the initializers of missing parameters draw from.
    """
    model, source = read_files(filename, extension, exclude_parameter, parameter_only)
    with loading(model, source, parameter_scope) as loaded:
        loaded.initialize_parameters(rng)
    for network in loaded.networks.values():
        network.batch_size = batch_size or network.batch_size
    return loaded


def save(
    filename: Target,
    content: ProtoGraph | ProtoNetwork | Iterable[ProtoGraph | ProtoNetwork],
    include_parameters: bool = False,
    variable_batch_size: bool = True,
    extension: str = ".nnp",
    executors: Iterable[Description] | None = None,
) -> None:
    """Write graphs and networks into one file, as `ProtoGraph.save` does."""
    networks: list[ProtoNetwork] = []
    items: Any = [content] if isinstance(content, ProtoGraph | ProtoNetwork) else content
    for item in items:
        if not isinstance(item, ProtoGraph | ProtoNetwork):
            raise TypeError(f"graph_def.save takes ProtoGraphs and ProtoNetworks, got {type(item).__name__}")
        networks.extend(item.networks.values() if isinstance(item, ProtoGraph) else [item])
    save_networks(filename, networks, include_parameters, variable_batch_size, extension, executors)
