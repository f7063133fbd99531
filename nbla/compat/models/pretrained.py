"""What all the models share: a file in the cache, and a network that is cut out of it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from nbla._core import Variable
from nbla.compat.models.utils import get_model_home, get_model_url_base
from nbla.data.download import download
from nbla.formats import FormatError
from nbla.loading.editing import EditableFunction, EditableNetwork
from nbla.loading.nnp_graph import NnpLoader, NnpNetwork, NnpNetworkPass
from nbla.parameters.registry import Scope


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}")


class Excerpt(NnpNetworkPass):
    """Builds only what leads to the variables of ``use_up_to``: no losses, and no other branches."""

    def __init__(self, training: bool, verbose: int) -> None:
        super().__init__(verbose)
        self.set_batch_normalization_batch_stat_all(training)
        if not training:
            self.fix_parameters()
            self.on_function_pass_by_type("Dropout")(bypass)

    def _edit(self, network: EditableNetwork, scope: Scope) -> None:
        super()._edit(network, scope)
        pending = [value for value in network.variables.values() if value.stop]
        if not pending:
            raise FormatError("its network lacks the variable that use_up_to stands for")
        needed: set[EditableFunction] = set()
        while pending:
            parent = pending.pop().parent
            if parent is not None and parent not in needed:
                needed.add(parent)
                pending += parent.inputs
        for node in network.functions.values():
            if node not in needed:
                node.disable()


def bypass(function: EditableFunction, *_: Any) -> None:
    function.disable()
    function.outputs[0].rewire_on(function.inputs[0])


class PretrainedModel:
    """A subclass calls `_load_nnp`, and gives `_input_shape` and ``__call__``."""

    _FOLDER: ClassVar[str]
    """Within the cache, and on the server."""
    _KEY_VARIABLE: Mapping[str, str] = {}
    """The name of the network's variable for each value of ``use_up_to``."""

    def _address(self, rel_url: str) -> str:
        return f"{get_model_url_base().rstrip('/')}/{self._FOLDER}/{rel_url}"

    def _load_nnp(self, rel_name: str, rel_url: str) -> None:
        path = os.path.join(get_model_home(), self._FOLDER, rel_name)
        download(self._address(rel_url), path, open_file=False)
        try:
            self.nnp = NnpLoader(path)
        except FormatError as error:
            raise FormatError(f"{error}. Delete the file, and it is downloaded again.") from None

    def _input_shape(self) -> tuple[int, ...]:
        raise NotImplementedError(f"{type(self).__name__} must define _input_shape")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The (channels, height, width) that the model was trained on."""
        return self._input_shape()

    def get_input_var(self, input_var: Variable | None) -> Variable:
        """``input_var`` if it is a batch of RGB images; for None, a new variable for one image."""
        if input_var is None:
            return Variable((1, *self.input_shape))
        if input_var.ndim != 4 or input_var.shape[1] != 3:
            raise ValueError(f"input_var must have shape (batch, 3, height, width), got {input_var.shape}")
        return input_var

    def use_up_to(self, key: str, callback: NnpNetworkPass, **variable_format_dict: Any) -> None:
        """Make ``callback`` end the network at the variable that ``key`` stands for."""
        check_choice("use_up_to", key, self._KEY_VARIABLE)
        callback.use_up_to(self._KEY_VARIABLE[key].format(**variable_format_dict))

    def _start(
        self, input_var: Variable | None, use_from: None, training: bool, verbose: int
    ) -> tuple[Variable, Excerpt]:
        if use_from is not None:
            raise ValueError(f"use_from must be None, got {use_from!r}")
        return self.get_input_var(input_var), Excerpt(bool(training), verbose)

    def _build(self, network: str, x: Variable, changes: Excerpt, returns_net: bool) -> Any:
        net: NnpNetwork = self.nnp.get_network(network, x.shape[0], changes)
        if returns_net:
            return net
        outputs = list(net.outputs.values())
        return outputs[0] if len(outputs) == 1 else outputs
