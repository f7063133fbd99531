"""Networks as descriptions that can be inspected, saved, and called to build graphs."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nbla._core import Context, Function, Variable
from nbla.formats import Message, Target, blaming, choose_suffix, messages
from nbla.formats.model import ModelContent
from nbla.formats.model_files import write_model
from nbla.formats.suffixes import SUFFIXES
from nbla.graph.context import context_scope, get_current_context
from nbla.graph.fed_leaves import fed_leaf_error, holds_fed_values
from nbla.loading.executors import apply_names
from nbla.modules.tracing import ProtoVariable
from nbla.networks import BUFFER, PARAMETER
from nbla.networks.batch import resolve_shape
from nbla.networks.export import Exported, for_saving
from nbla.networks.functions import Arguments, apply, set_arguments
from nbla.networks.generalizing import Notes
from nbla.networks.parameters import default_generator, provide
from nbla.networks.repeats import unroll
from nbla.networks.resolved import ResolvedNetwork
from nbla.networks.sections import Description, add_executor
from nbla.networks.training_mode import works_as_in_training
from nbla.parameters import registry
from nbla.parameters.registry import Scope


class NetworkVariable:
    """A variable as a network declares it."""

    def __init__(self, proto: Message) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.type: str = proto.type
        self.parent: str | None = None
        """The name of the function that computes it."""
        self.required: list[str] = []
        """The names of the functions that read it."""
        self.variable_instance: Variable | None = None
        """What stands for it in the graph that was last built from the network."""

    @property
    def shape(self) -> tuple[int, ...]:
        """With -1 for the batch size."""
        return tuple(self.proto.shape.dim)

    def __repr__(self) -> str:
        return f"<{self.type} {self.name!r} {self.shape}>"


class ProtoFunction:
    """A function as a network declares it. Calling it applies it to variables.

    Args:
        func: A ``Function`` message to stand for, or None to start a new one.
    """

    def __init__(
        self,
        func: Message | None,
        f_type: str,
        args: Mapping[str, Any] | None,
        name: str | None = None,
        owner: ProtoNetwork | None = None,
    ) -> None:
        self.proto: Message = func if isinstance(func, messages.Function) else messages.Function(name=name)
        self.proto.type = f_type
        if args:
            set_arguments(self.proto, dict(args))
        self.name: str = self.proto.name
        self.type = f_type
        self.inputs: Sequence[str] = self.proto.input
        self.outputs: Sequence[str] = self.proto.output
        self.args = Arguments(self.proto)
        """Changes to them reach the graphs that are built afterwards."""
        self.function_instance: Function | None = None
        """What stands for it in the graph that was last built from the network."""

    def __getitem__(self, name: str) -> Any:
        return self.args[name]

    def __call__(self, *args: Variable, **kwargs: Any) -> Any:
        """Keywords replace the function's own arguments."""
        function = messages.Function(type=self.type, output=self.outputs or ["y"])
        outputs = apply(function, args, {**self.args, **kwargs})
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __repr__(self) -> str:
        return f"<{self.type} {self.name!r}>"


class ProtoNetwork:
    """One network. Calling it builds a graph over the parameters of its owner."""

    def __init__(self, owner: ProtoGraph, name: str | None = None, batch_size: int | None = None) -> None:
        self._owner = owner
        self._notes: Notes | None = None  # Of one that was made from a graph of variables.
        self._placeholders: dict[ProtoVariable, str] = {}
        """Those that it was recorded from, with their names in it."""
        self._describe(messages.Network(name=name, batch_size=batch_size))

    @staticmethod
    def from_proto(owner: ProtoGraph, proto: Message) -> ProtoNetwork:
        """The network of a ``Network`` message, over the parameters of ``owner``."""
        network = ProtoNetwork(owner)
        network._describe(proto)
        return network

    def _describe(self, proto: Message) -> None:
        self.proto = proto
        self.name: str = proto.name
        self.batch_size: int = proto.batch_size
        with blaming(self.description):
            resolved = ResolvedNetwork(proto)
        self.inputs = resolved.inputs()
        """The names of the variables that a call takes."""
        self.outputs = resolved.outputs()
        """The names of the variables that a call returns."""
        self._declared = {variable.name: NetworkVariable(variable) for variable in proto.variable}
        self.variables = {name: v for name, v in self._declared.items() if v.type == BUFFER}
        self.parameters = {name: v for name, v in self._declared.items() if v.type == PARAMETER}
        self.functions = {f.name: ProtoFunction(f, f.type, None) for f in proto.function}
        for function in proto.function:
            for name in function.input:
                self._declared[name].required.append(function.name)
            for name in function.output:
                self._declared[name].parent = function.name

    def owner(self) -> ProtoGraph:
        """The graph that holds its parameters."""
        return self._owner

    @property
    def description(self) -> str:
        """How a message refers to the network."""
        return f"network {self.name!r}" + (f" of {self._owner.source}" if self._owner.source else "")

    @property
    def current_context(self) -> Context:
        """That of its owner."""
        return self._owner.current_context

    @current_context.setter
    def current_context(self, context: Context) -> None:
        self._owner.current_context = context

    def __getitem__(self, name: str) -> Any:
        """The variable, parameter or function of that name."""
        return self._declared.get(name) or self.functions[name]

    def __call__(self, *args: Variable, **kwargs: Any) -> Any:
        """Build the graph, and return its output or a tuple of them.

        Args:
            args: A variable for each of `inputs`, or none at all to have them made.
            kwargs: ``batch_size``, for inputs that are made, and inputs by name. ``training`` is taken as
                a module takes it, but a network keeps its mode: False raises for one in training mode.
        """
        if "training" not in self.inputs and not kwargs.pop("training", True):
            self._refuse_training_mode()
        batch_size = kwargs.pop("batch_size", None) or self.batch_size or None
        if args and len(args) != len(self.inputs):
            raise ValueError(f"{self.description} takes the inputs {self.inputs}, got {len(args)} variables")
        given = dict(zip(self.inputs, args, strict=False)) | kwargs
        for name, variable in given.items():
            if name not in self.inputs or not isinstance(variable, Variable):
                raise TypeError(
                    f"{self.description} takes Variables for {self.inputs}, got {name}={variable!r}"
                )
        with blaming(self.description), context_scope(self.current_context):
            resolved = ResolvedNetwork(self.proto)
            parameters = provide(resolved.proto.variable, self._owner.parameter_scope, self._owner.rng)
            built = resolved.build(parameters, batch_size, given)
        for name, declared in self._declared.items():
            declared.variable_instance = built.get(name, parameters.get(name))
        for placeholder, name in self._placeholders.items():
            placeholder.variable_instance = built.get(name)
        for function in self.functions.values():
            result = built.get(function.outputs[0])
            function.function_instance = None if result is None else result.parent
        outputs = tuple(built[name] for name in self.outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _refuse_training_mode(self) -> None:
        for function in self.functions.values():
            if works_as_in_training(function.type, function.args, len(function.inputs)):
                raise ValueError(
                    f"training=False cannot change the {self.description}, whose {function.name!r} was "
                    "recorded for training. Record it again in the other mode, or leave out training="
                )

    def _name_of(self, variable: object) -> str:
        """The name of one of its own variables, or of a placeholder. Anything else has none."""
        if isinstance(variable, NetworkVariable):
            return variable.name
        if not isinstance(variable, ProtoVariable):
            return ""
        if variable not in self._placeholders:
            raise ValueError(f"{self.description} was not recorded from {variable!r}")
        return self._placeholders[variable]

    def expand_loop_control(self) -> ProtoNetwork:
        """A copy with its repeats unrolled."""
        network = ProtoNetwork.from_proto(self._owner, unroll(self.proto))
        network.batch_size, network._notes = self.batch_size, self._notes
        network._placeholders = self._placeholders
        return network

    def forward_sequence(self) -> Iterator[ProtoFunction]:
        """The functions, with repeats unrolled, each after those that it depends on."""
        resolved = ResolvedNetwork(self.proto)
        for position in resolved.topology.order(resolved.outputs()):
            function = resolved.functions[position]
            yield self.functions.get(function.name) or ProtoFunction(function, function.type, None)

    def as_proto(self, variable_batch_size: bool = True) -> Message:
        """A ``Network`` message. One that was loaded with a fixed batch size keeps it."""
        proto = messages.Network()
        proto.CopyFrom(self.proto)
        proto.name = self.name
        if self._notes is not None:
            return for_saving(proto, self._notes if variable_batch_size else None)
        if not variable_batch_size:
            for variable in proto.variable:
                variable.shape.dim[:] = resolve_shape(variable.shape.dim, max(proto.batch_size, 1))
        return proto

    def save(
        self,
        filename: Target,
        include_parameter: bool = False,
        variable_batch_size: bool = True,
        executors: Iterable[Description] | None = None,
    ) -> None:
        """As `ProtoGraph.save`, for this network alone."""
        save_networks(filename, [self], include_parameter, variable_batch_size, ".nnp", executors)


class ProtoGraph:
    """Networks by name, and the parameters that they share.

    Args:
        parameter_scope: The dictionary that holds the parameters; by default, a new one.
    """

    def __init__(
        self, networks: Mapping[str, ProtoNetwork] | None = None, parameter_scope: Scope | None = None
    ) -> None:
        self.networks: dict[str, ProtoNetwork] = dict(networks or {})
        self.parameter_scope: Scope = OrderedDict() if parameter_scope is None else parameter_scope
        self.executors: dict[str, Message] = {}
        self.constants: set[str] = set()
        self._fed_constants: set[str] = set()  # They can be computed with, but not saved.
        """The parameters that are saved even where parameters are left out."""
        self.rng = default_generator()
        """What the initializers of missing parameters draw from."""
        self.source = ""
        """The files that it came from, for messages."""
        self._context: Context | None = None

    @staticmethod
    def from_proto(
        proto: Message,
        batch_size: int | None = None,
        param_scope: Scope | None = None,
        rng: np.random.RandomState | None = None,
    ) -> ProtoGraph:
        """The graph of an ``NNablaProtoBuf`` message.

        Args:
            param_scope: The dictionary that holds the parameters; by default, a new one. Those that neither
                it nor the message has are drawn from ``rng``.
        """
        model, message = ModelContent(), messages.NNablaProtoBuf()
        message.CopyFrom(proto)
        model.add_message(message)
        with loading(model, "", param_scope) as graph:
            graph.initialize_parameters(rng)
        for network in graph.networks.values():
            network.batch_size = batch_size or network.batch_size
        return graph

    def add_exported(self, exported: Exported) -> ProtoNetwork:
        """Add a network that was made from a graph of variables, with its parameters."""
        network = self.networks[exported.network.name] = ProtoNetwork.from_proto(self, exported.network)
        network._notes = exported.notes
        self.constants.update(exported.constants)
        self._fed_constants.update(
            name
            for name, leaf in exported.constants.items()
            if not (leaf.need_grad or leaf._is_parameter) and holds_fed_values(leaf, network.batch_size)
        )
        with registry.parameter_scope("", self.parameter_scope):
            for name, variable in exported.parameters.items():
                registry.set_parameter(name, variable)
        return network

    def initialize_parameters(self, rng: np.random.RandomState | None = None) -> None:
        """Make the parameters that the networks declare and the scope lacks."""
        for network in self.networks.values():
            with blaming(network.description):
                provide(unroll(network.proto).variable, self.parameter_scope, rng or self.rng)

    @property
    def current_context(self) -> Context:
        """The context that graphs are built under: the one that was set, or else the current one."""
        return self._context or get_current_context()

    @current_context.setter
    def current_context(self, context: Context) -> None:
        self._context = context

    def __contains__(self, name: str) -> bool:
        return name in self.networks

    def __getitem__(self, name: str) -> ProtoNetwork:
        if name not in self.networks:
            raise KeyError(
                f"{self.source or 'the graph'} has no network {name!r}, only {list(self.networks)}"
            )
        return self.networks[name]

    def __getattr__(self, name: str) -> ProtoNetwork:
        """A network is also an attribute."""
        networks: dict[str, ProtoNetwork] = vars(self).get("networks", {})  # A copy starts without any.
        if name not in networks:
            raise AttributeError(
                f"the graph has no attribute {name!r}, and its networks are {list(networks)}"
            )
        return networks[name]

    def __setitem__(self, name: str, network: ProtoNetwork) -> None:
        self.networks[name] = network

    def get(self, key: str, value: ProtoNetwork | None = None) -> ProtoNetwork | None:
        """The network named ``key``, or else ``value``."""
        return self.networks.get(key, value)

    def default_graph(self) -> ProtoNetwork:
        """The network of the first executor, or else the first network."""
        for name in [*(executor.network_name for executor in self.executors.values()), *self.networks]:
            return self[name]
        raise ValueError(f"{self.source or 'the graph'} has no networks")

    def __call__(self, *args: Variable, **kwargs: Any) -> Any:
        """Call the `default_graph`."""
        return self.default_graph()(*args, **kwargs)

    def expand_loop_control(self) -> ProtoGraph:
        """Unroll the repeats of every network, in place."""
        self.networks = {name: network.expand_loop_control() for name, network in self.networks.items()}
        return self

    def get_parameters(self, grad_only: bool = False) -> OrderedDict[str, Variable]:
        """The parameters by name. ``grad_only`` leaves out those that are not trained."""
        with registry.parameter_scope("", self.parameter_scope):
            return registry.get_parameters(grad_only=grad_only)

    def set_parameter(self, key: str, param: Variable) -> None:
        """Use ``param`` for the parameter ``key`` in the graphs that are built from now on."""
        with registry.parameter_scope("", self.parameter_scope):
            registry.set_parameter(key, param)

    def set_parameters(self, params: Mapping[str, Variable]) -> None:
        """`set_parameter` for each entry."""
        for key, param in params.items():
            self.set_parameter(key, param)

    def as_proto(self, include_parameter: bool = False, variable_batch_size: bool = True) -> Message:
        """An ``NNablaProtoBuf`` message."""
        return _as_model(self.networks.values(), include_parameter, variable_batch_size, None).to_message()

    def save(
        self,
        filename: Target,
        include_parameter: bool = False,
        variable_batch_size: bool = True,
        executors: Iterable[Description] | None = None,
    ) -> None:
        """Write a model file.

        Args:
            include_parameter: Put the parameters into an ``.nntxt`` or ``.protobuf`` too.
            executors: Dictionaries as `nbla.utils.save.save` takes them; by default, those that were loaded.
                Their ``data`` and ``output`` may map new names to variables, as in ``{"score": y}``.
        """
        save_networks(
            filename, self.networks.values(), include_parameter, variable_batch_size, ".nnp", executors
        )


@contextmanager
def loading(model: ModelContent, source: str, scope: Scope | None = None) -> Iterator[ProtoGraph]:
    """The graph of ``model``. Its parameters, and any new ones, reach ``scope`` if the block succeeds.

    Until then the graph has a copy of the scope, in which existing parameters still hold their old values.
    """
    scope = OrderedDict() if scope is None else scope
    with registry.parameter_scope("", scope):
        registry.check_stored(model.parameters.values(), source)
        existing = registry.get_parameters(grad_only=False)
    graph = ProtoGraph()
    graph.source = source
    graph.networks = {proto.name: ProtoNetwork.from_proto(graph, proto) for proto in model.proto.network}
    graph.executors = {executor.name: executor for executor in model.proto.executor}
    graph.set_parameters(existing)
    with registry.parameter_scope("", graph.parameter_scope):
        registry.register_stored([p for p in model.parameters.values() if p.name not in existing], source)

    yield graph

    staged = graph.get_parameters()
    graph.parameter_scope = scope
    graph.set_parameters(staged)
    with registry.parameter_scope("", scope):
        registry.register_stored([p for p in model.parameters.values() if p.name in existing], source)


def _as_model(
    networks: Iterable[ProtoNetwork],
    with_parameters: bool,
    variable_batch_size: bool,
    executors: Iterable[Description] | None,
) -> ModelContent:
    model = ModelContent()
    parameters: dict[str, Variable] = {}
    described = list(executors or ())
    for network in networks:
        graph, proto = network.owner(), network.as_proto(variable_batch_size)
        own = [index for index, executor in enumerate(described) if executor["network"] == network.name]
        renamed = apply_names(proto, [described[index] for index in own], network._name_of)
        for index, executor in zip(own, renamed, strict=True):
            described[index] = executor
        model.proto.network.append(proto)
        for name, variable in graph.get_parameters().items():
            if name in graph._fed_constants:
                raise fed_leaf_error(variable.shape)
            if (with_parameters or name in graph.constants) and parameters.setdefault(
                name, variable
            ) != variable:
                raise ValueError(f"the networks have different parameters that are both named {name!r}")
        if executors is None:
            model.proto.executor.extend(e for e in graph.executors.values() if e.network_name == network.name)
    for description in described:
        add_executor(model.proto, description)
    model.add_parameters(registry.as_stored(parameters))
    return model


def save_networks(
    target: Target,
    networks: Iterable[ProtoNetwork],
    include_parameters: bool,
    variable_batch_size: bool,
    extension: str,
    executors: Iterable[Description] | None,
) -> None:
    suffix = choose_suffix(target, extension, SUFFIXES)
    with_parameters = include_parameters or suffix not in (".nntxt", ".prototxt", ".protobuf")
    write_model(target, suffix, _as_model(networks, with_parameters, variable_batch_size, executors))
