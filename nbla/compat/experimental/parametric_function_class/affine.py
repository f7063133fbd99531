"""The affine layer as an object."""

from __future__ import annotations

import math
from typing import Any

from nbla import functions as F
from nbla._core import Variable
from nbla.compat.experimental.parametric_function_class._linear import LinearLayer
from nbla.layers._layer import Ints, Rng, Weights, positive_size, positive_sizes
from nbla.parameters.initializers import Initializer


class Affine(LinearLayer):
    """`nbla.parametric_functions.affine` for inputs with ``n_inmaps`` features.

    Several sizes in ``n_outmaps`` give one axis of their product.
    """

    def __init__(
        self,
        n_inmaps: int,
        n_outmaps: int | Ints,
        base_axis: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        fix_parameters: bool = False,
        rng: Rng = None,
        with_bias: bool = True,
    ) -> None:
        inputs = positive_size("Affine", "n_inmaps", n_inmaps)
        outputs = math.prod(positive_sizes("Affine", "n_outmaps", n_outmaps))
        self._create(
            Weights((inputs, outputs), (outputs,), inputs), w_init, b_init, fix_parameters, rng, with_bias
        )
        self.base_axis = base_axis

    def __call__(self, inp: Variable) -> Any:
        return F.affine(inp, self.W, self.b, self.base_axis)


Linear = Affine
