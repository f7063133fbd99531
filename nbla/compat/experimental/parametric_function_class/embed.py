"""The embedding layer as an object."""

from __future__ import annotations

import math
from typing import Any

from nbla import functions as F
from nbla._core import Variable
from nbla.compat.experimental.parametric_function_class.module import Module, new_parameter
from nbla.layers._layer import or_default
from nbla.parameters.initializers import Initializer, UniformInitializer


class Embed(Module):
    """A table ``W`` with a row of ``n_features`` numbers for each of ``n_inputs`` indices."""

    def __init__(
        self, n_inputs: int, n_features: int, w_init: Initializer = None, fix_parameters: bool = False
    ) -> None:
        w_init = or_default(w_init, UniformInitializer((-math.sqrt(3), math.sqrt(3))))
        self.W = new_parameter("W", (n_inputs, n_features), w_init, not fix_parameters)

    def __call__(self, inp: Variable) -> Any:
        return F.embed(inp, self.W)
