"""The weights of imported models, which no scope holds.

Programs reach for `save_parameters` and `load_parameters` all the same. This module lets the first find the
weights that were tuned, and keeps the second from passing them by unnoticed. Both see the models that were
imported in the current scope.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla._core import Variable, layer_setting
from nbla.formats.stored import StoredParameter


class ImportedModel:
    """A model that keeps its own weights. A `Module` that holds one lists them as a submodule's."""

    def get_parameters(self, grad_only: bool = True) -> dict[str, Variable]:
        raise NotImplementedError

    def _walk_with_imported(self) -> tuple[()]:
        """The layers within it that have names of their own, as a `Module` lists them."""
        return ()

    def _as_layer(self) -> AbstractContextManager[None]:
        """Errors and tables count the functions that are built in this block as the model's."""
        return layer_setting.within((layer_setting.get(), weakref.ref(self)))


class ImportedWeights:
    """Makes a model's weights known in ``scope``, for as long as the model keeps this object."""

    def __init__(self, variables: Mapping[str, Variable], scope: object, is_tuned: bool = False) -> None:
        self.variables, self.scope = variables, scope
        self._as_imported = None if is_tuned else self._versions()
        _alive[id(self)] = self

    def _versions(self) -> list[int]:
        return [variable.data.modification_count for variable in self.variables.values()]

    def is_tuned(self) -> bool:
        return self._versions() != self._as_imported

    def first_other(self, stored: Iterable[StoredParameter]) -> str | None:
        """The name of a weight for which ``stored`` has other values of the same shape."""
        for name, values, _ in stored:
            own = self.variables.get(name)
            if own is not None and own.shape == values.shape and not _holds(own, values):
                return name
        return None


_alive: weakref.WeakValueDictionary[int, ImportedWeights] = weakref.WeakValueDictionary()

unclaimed: weakref.WeakSet[Variable] = weakref.WeakSet()
"""The parameters that `load_parameters` made, and that nothing has asked the registry for since."""


def _holds(variable: Variable, values: NDArray[Any]) -> bool:
    return np.array_equal(variable.data.get_data("r"), values, equal_nan=True)


def _models(scope: object, condition: Callable[[ImportedWeights], object]) -> list[ImportedWeights]:
    def matching() -> list[ImportedWeights]:
        return [model for model in list(_alive.values()) if model.scope is scope and condition(model)]

    if not matching():
        return []
    gc.collect()  # A model that the program has dropped does not count.
    return matching()


def with_tuned(parameters: Mapping[str, Variable], scope: object) -> dict[str, Variable]:
    """``parameters``, and the weights of each imported model that has changed since its import."""
    merged = dict(parameters)
    for model in _models(scope, ImportedWeights.is_tuned):
        for name, variable in model.variables.items():
            if name in merged and merged[name] in unclaimed:  # An earlier load left this copy.
                merged[name] = variable
            if not _holds(merged.setdefault(name, variable), variable.data.get_data("r")):
                raise ValueError(
                    f"an ONNX model and another model both have a parameter {name!r}. Say which to save: "
                    "call model.save_parameters(path), or pass nn.get_parameters(grad_only=False) as params"
                )
    return merged


def refuse_bypass(stored: Collection[StoredParameter], scope: object, source: str) -> None:
    """Raise if ``stored``, which no layer has a use for yet, has new values for an imported model."""
    for model in _models(scope, lambda model: model.first_other(stored)):
        raise ValueError(
            f"{source} has new values for {model.first_other(stored)!r} of an ONNX model, which keeps its "
            "weights to itself. Call the model's own load_parameters first. If the file is meant for other "
            "layers, build those before loading it"
        )
