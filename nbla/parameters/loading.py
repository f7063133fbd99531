"""Loading into models that keep their parameters outside the registry."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping

from nbla._core import Variable
from nbla.formats import Target, describe
from nbla.parameters.registry import get_parameters, load_parameters, parameter_scope


def read_variables(path: Target, extension: str = ".h5") -> OrderedDict[str, Variable]:
    """A file's parameters as new variables, which join no scope."""
    with parameter_scope("", OrderedDict()):
        load_parameters(path, extension=extension)
        return get_parameters(grad_only=False)


def overwrite(model: Mapping[str, Variable], stored: Mapping[str, Variable], path: Target) -> None:
    """Give each variable of ``model`` the stored values of its name: all or, if one does not fit, none."""
    for name, variable in model.items():
        if variable.shape != stored[name].shape:
            raise ValueError(
                f"cannot load {describe(path)}: the model's {name!r} has shape {variable.shape}, "
                f"and the file's {stored[name].shape}"
            )
    for name, variable in model.items():
        variable.d = stored[name].d
