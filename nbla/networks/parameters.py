"""The parameters that a network declares: found in a scope, or made by their initializers."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla._core import Variable, initializer_distribution
from nbla.formats import FormatError, Message
from nbla.networks import PARAMETER
from nbla.parameters.registry import Scope, get_parameter, parameter_scope, set_parameter

MAX_INITIALIZED = 2**30
"""The number of values that the initializers of one network may make."""


def require_trained(declarations: Iterable[Message], stored: Collection[str], remedy: str) -> None:
    """Refuse to predict with parameters that are not among those ``stored``.

    A model that has no stored weights at all may spell them out with Constant and Range initializers.
    """
    for declared in declarations:
        is_spelled_out = not stored and declared.initializer.type in ("Constant", "Range")
        if declared.type == PARAMETER and declared.name not in stored and not is_spelled_out:
            raise ValueError(f"the parameter {declared.name!r} has no trained values; {remedy}")


def default_generator() -> np.random.RandomState:
    """What initializers draw from, so that a file without parameters always starts from the same ones."""
    return np.random.RandomState(0)


def draw(distribution: Mapping[str, Any], shape: Sequence[int], rng: Any) -> NDArray[Any]:
    """Values for an initializer or a generator. ``rng`` has the methods of a ``RandomState``."""
    laws: dict[str, Callable[[], NDArray[Any]]] = {
        "Constant": lambda: np.ones(shape, np.float32),
        "Range": lambda: np.arange(math.prod(shape)).reshape(shape),
        "Normal": lambda: rng.standard_normal(tuple(shape)),
        "Uniform": lambda: rng.uniform(-1, 1, tuple(shape)),
    }
    return np.asarray(laws[distribution["law"]]() * distribution["scale"])


def _made(declared: Message, rng: np.random.RandomState) -> Variable:
    shape, initializer = tuple(declared.shape.dim), declared.initializer
    if initializer.type:
        distribution = initializer_distribution(
            declared.name, shape, initializer.type, initializer.multiplier
        )
        values = draw(distribution, shape, rng)
        return Variable.from_numpy_array(np.asarray(values, np.float32), need_grad=True)
    # Programs build a network first and load its weights afterwards, so only a read is an error.
    variable = Variable(shape, need_grad=True)
    variable.data._mark_missing(
        f"the parameter {declared.name!r} has neither values nor an initializer; load its values first"
    )
    return variable


def provide(variables: Iterable[Message], scope: Scope, rng: np.random.RandomState) -> dict[str, Variable]:
    """The parameters among ``variables``, by name. Those that ``scope`` lacks are made and added to it."""
    declarations = [declared for declared in variables if declared.type == PARAMETER]
    with parameter_scope("", scope):
        missing = []
        for declared in declarations:
            found, shape = get_parameter(declared.name), tuple(declared.shape.dim)
            if min(shape, default=0) < 0:
                raise FormatError(f"parameter {declared.name!r} has the negative shape {shape}")
            if found is None:
                missing.append(declared)
            elif found.shape != shape:
                raise FormatError(
                    f"parameter {declared.name!r} is declared with shape {shape}, "
                    f"but its values have shape {found.shape}"
                )
        count = sum(math.prod(declared.shape.dim) for declared in missing)
        if count > MAX_INITIALIZED:
            raise FormatError(f"its initializers would make {count} values; the limit is {MAX_INITIALIZED}")
        for declared in missing:
            set_parameter(declared.name, _made(declared, rng))
        return {d.name: p for d in declarations if (p := get_parameter(d.name)) is not None}
