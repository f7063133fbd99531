"""Activations with parameters."""

from __future__ import annotations

import nbla.functions as F
from nbla._core import Variable
from nbla.layers._layer import layer_scope, or_default, resolve_axis, trainable
from nbla.parameters.initializers import ConstantInitializer, Initializer


def prelu(
    inp: Variable,
    base_axis: int = 1,
    shared: bool = True,
    fix_parameters: bool = False,
    slope_init: Initializer = None,
    name: str | None = None,
) -> Variable:
    """``max(x, 0) + slope * min(x, 0)``, with a slope that is learned.

    Parameter in ``prelu/``: ``slope``, at first 0.25; a scalar if ``shared``, else one for each index
    of ``base_axis``.
    """
    shape = () if shared else (inp.shape[resolve_axis("prelu", "base_axis", base_axis, inp.shape)],)
    with layer_scope(name, "prelu"):
        slope = trainable("slope", shape, or_default(slope_init, ConstantInitializer(0.25)), fix_parameters)
    return F.prelu(inp, slope, base_axis)
