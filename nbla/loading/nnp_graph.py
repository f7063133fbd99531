"""Building graphs from the networks of a model file, and changing them on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nbla._core import Variable
from nbla.base.logger import logger
from nbla.formats import Target, blaming, find
from nbla.loading.editing import EditableFunction, EditableNetwork, EditableVariable
from nbla.loading.files import read_files
from nbla.loading.proto_graph import ProtoNetwork, loading
from nbla.networks import BUFFER, PARAMETER
from nbla.networks.functions import Arguments
from nbla.networks.parameters import provide
from nbla.networks.resolved import ResolvedNetwork
from nbla.parameters.registry import Scope, get_parameter, parameter_scope, set_parameter

_Callback = Callable[..., Any]
_Decorator = Callable[[_Callback], _Callback]
_Rules = list[tuple[str, str, _Callback]]
"""Callbacks, each with a field of the message (name or type) and the value that it must have."""


def _collect(rules: _Rules, field: str, wanted: str) -> _Decorator:
    def register(callback: _Callback) -> _Callback:
        rules.append((field, wanted, callback))
        return callback

    return register


def _run(rules: _Rules, subject: EditableFunction | EditableVariable, *arguments: Any) -> None:
    for field, wanted, callback in rules:
        if getattr(subject.proto, field) == wanted:
            callback(subject, *arguments)


def _names(rules: _Rules) -> list[str]:
    return [wanted for field, wanted, _ in rules if field == "name"]


def _pooled_area(pooling: EditableFunction) -> list[int]:
    """The sizes of the axes that a pooling runs over."""
    arguments, x = Arguments(pooling.proto), pooling.inputs[0].variable
    if x is None or "kernel" not in arguments:
        raise ValueError(f"{pooling.name!r} is a {pooling.proto.type}, not a pooling")
    stop = x.ndim - arguments["channel_last"]
    return list(x.shape[stop - len(arguments["kernel"]) : stop])


class NnpNetworkPass:
    """Changes to make to a network as `NnpLoader.get_network` builds it.

    The methods that start with ``on_`` are decorators for callbacks, which change their first argument in
    place. The others register common changes.
    """

    def __init__(self, verbose: int = 0) -> None:
        self._verbose = verbose
        self._function_passes: _Rules = []
        self._variable_callbacks: _Rules = []
        self._function_callbacks: _Rules = []
        self._fix_parameters = False

    def on_function_pass_by_name(self, name: str) -> _Decorator:
        """Call ``callback(function, variables, parameter_scope)`` first of all, to change the structure."""
        return _collect(self._function_passes, "name", name)

    def on_function_pass_by_type(self, name: str) -> _Decorator:
        """As `on_function_pass_by_name`, for each function of a type such as ``"Dropout"``."""
        return _collect(self._function_passes, "type", name)

    def on_generate_variable(self, name: str) -> _Decorator:
        """Call ``callback(v)`` before the variable is made. It may set ``v.variable`` or edit ``v.proto``."""
        return _collect(self._variable_callbacks, "name", name)

    def on_generate_function_by_name(self, name: str) -> _Decorator:
        """Call ``callback(f)`` once ``f.inputs[i].variable`` exist. It may edit ``f.proto``."""
        return _collect(self._function_callbacks, "name", name)

    def on_generate_function_by_type(self, name: str) -> _Decorator:
        """As `on_generate_function_by_name`, for each function of a type."""
        return _collect(self._function_callbacks, "type", name)

    def drop_function(self, *names: str) -> None:
        """Take functions out. Their inputs may become outputs of the network, and their outputs inputs."""
        for name in names:
            self.on_function_pass_by_name(name)(lambda function, *_: function.disable())

    def remove_and_rewire(self, name: str, i: int = 0, o: int = 0) -> None:
        """Take a function out, and let what read its output ``o`` read its input ``i``."""

        @self.on_function_pass_by_name(name)
        def bypass(function: EditableFunction, *_: Any) -> None:
            function.disable()
            function.outputs[o].rewire_on(function.inputs[i])

    def set_variable(self, name: str, input_var: Variable) -> None:
        """Use ``input_var``, which may have another shape, for the variable ``name``."""
        if not isinstance(input_var, Variable):
            raise TypeError(f"set_variable: input_var must be a Variable, got {type(input_var).__name__}")

        @self.on_generate_variable(name)
        def replace(value: EditableVariable) -> None:
            value.proto.shape.dim[:] = input_var.shape
            value.variable = input_var

    def use_up_to(self, *names: str) -> None:
        """End the network at these variables."""
        for name in names:
            self.on_generate_variable(name)(lambda value: setattr(value, "stop", True))

    def fix_parameters(self) -> None:
        """Give the parameters no gradients, and keep them out of ``nn.get_parameters()``."""
        self._fix_parameters = True

    def set_batch_normalization_batch_stat_all(self, batch_stat: bool) -> None:
        """Switch every batch normalisation to training (True) or to inference."""

        def switch(function: EditableFunction) -> None:
            Arguments(function.proto)["batch_stat"] = batch_stat

        for kind in (
            "BatchNormalization",
            "FusedBatchNormalization",
            "SyncBatchNormalization",
            "FusedConvolution",
        ):
            self.on_generate_function_by_type(kind)(switch)

    def force_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        """Make a pooling cover the whole of its input. With ``by_type``, ``name`` is a type of function."""

        @_collect(self._function_callbacks, "type" if by_type else "name", name)
        def widen(pooling: EditableFunction) -> None:
            area = _pooled_area(pooling)
            Arguments(pooling.proto).update(kernel=area, stride=area)

    def check_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        """Raise ValueError unless a pooling covers the whole of its input."""

        @_collect(self._function_callbacks, "type" if by_type else "name", name)
        def check(pooling: EditableFunction) -> None:
            area, kernel = _pooled_area(pooling), Arguments(pooling.proto)["kernel"]
            if kernel != area:
                raise ValueError(
                    f"{pooling.name!r} has the kernel {kernel}, which does not cover its input of {area}. "
                    "Use force_average_pooling_global for inputs of another size."
                )

    def _edit(self, network: EditableNetwork, scope: Scope) -> None:
        for name in _names(self._variable_callbacks):
            find(network.variables, name, "variable")
        # Programs name functions that only some of their files have, such as a dropout to take out.
        for name in sorted(
            set(_names(self._function_passes + self._function_callbacks)) - set(network.functions)
        ):
            logger.warning("The network has no function named %r, so there is none to change", name)
        for node in network.functions.values():
            _run(self._function_passes, node, network.variables, scope)
        for value in network.variables.values():
            if self._fix_parameters:
                value.need_grad = False
            _run(self._variable_callbacks, value)

    def _before_function(self, node: EditableFunction) -> None:
        if self._verbose:
            logger.info("Building %s from %s", node.name, [value.name for value in node.inputs])
        _run(self._function_callbacks, node)
        node.updated_proto()


class NnpNetwork:
    """A graph that was built from a network. `NnpLoader.get_network` makes one."""

    def __init__(
        self, proto_network: ProtoNetwork, batch_size: int | None, callback: NnpNetworkPass | None
    ) -> None:
        callback = callback or NnpNetworkPass()
        if batch_size is None:
            batch_size = proto_network.batch_size or None
        scope = proto_network.owner().parameter_scope
        with blaming(proto_network.description):
            network = ResolvedNetwork(proto_network.proto)
        editable = EditableNetwork(network)
        callback._edit(editable, scope)
        with blaming(proto_network.description):
            functions = editable.commit()
        leaves = [editable.variables[name] for name in network.leaves(editable.built)]
        wanted = [value for value in leaves if value.proto.type == PARAMETER and value.variable is None]
        for value in wanted:  # What the file lacks may have been loaded by nn.load_parameters.
            loaded = get_parameter(value.name)
            with parameter_scope("", scope):
                if loaded is not None and get_parameter(value.name) is None:
                    set_parameter(value.name, loaded)
        with blaming(proto_network.description):
            parameters = provide([value.proto for value in wanted], scope, proto_network.owner().rng)
            for value in (value for value in wanted if value.need_grad is not None):
                parameters[value.name] = parameters[value.name].get_unlinked_variable(value.need_grad)
            built = network.build(
                parameters, batch_size, editable.built, lambda at: callback._before_function(functions[at])
            )
        for name, parameter in parameters.items():
            set_parameter(name, parameter)
        self._variables = dict(sorted(built.items(), key=lambda item: item[0] in parameters))
        self._inputs = {value.name: built[value.name] for value in leaves if value.proto.type == BUFFER}
        self._outputs = {name: built[name] for name in network.outputs()}

    @property
    def inputs(self) -> dict[str, Variable]:
        """The variables that no function computes, other than parameters."""
        return self._inputs

    @property
    def outputs(self) -> dict[str, Variable]:
        """The variables that no function reads."""
        return self._outputs

    @property
    def variables(self) -> dict[str, Variable]:
        """All variables, with the parameters last."""
        return self._variables


class NnpLoader:
    """A model file, from which graphs can be built. They share the file's parameters.

    Args:
        filepath: A file name, a file object, or a list of them.
        scope: The dictionary to keep the parameters in; by default, a new one.
        extension: The format of a file object whose name does not tell it.
    """

    def __init__(
        self, filepath: Target | Sequence[Target], scope: Scope | None = None, extension: str = ".nntxt"
    ) -> None:
        with loading(*read_files(filepath, extension), scope) as graph:
            self.g = graph
        self.network_dict = self.g.networks

    def get_network_names(self) -> list[str]:
        """The names that `get_network` takes, in the order of the file."""
        return list(self.network_dict)

    def get_network(
        self, name: str, batch_size: int | None = None, callback: NnpNetworkPass | None = None
    ) -> NnpNetwork:
        """Build a network, and register the parameters that it uses in the current scope.

        Args:
            batch_size: For a network that was saved with a variable one; by default, the saved size.
            callback: Changes to make to the network.
        """
        return NnpNetwork(self.g[name], batch_size, callback)
