"""Files and `Function.inputs` list only the optional inputs that are present."""

from collections.abc import Sequence
from typing import Any

from nbla._core import Variable


def with_absent(kind: str, inputs: Sequence[Variable], arguments: dict[str, Any]) -> list[Variable | None]:
    """The inputs of an op of type ``kind``, with None put back for those that are absent."""
    given: list[Variable | None] = list(inputs)
    if arguments.get("no_bias"):
        given.insert(1, None)
    if arguments.get("no_scale"):
        given.insert(2, None)
    if kind in ("RNN", "GRU", "LSTM") and arguments["num_layers"] == 1:
        given.insert(4 if kind == "LSTM" else 3, None)  # The weights of the further layers.
    elif kind == "DeformableConvolution" and len(inputs) == 4 and inputs[3].ndim == 1:
        given.insert(3, None)  # A bias, without a mask.
    elif kind == "FusedConvolution" and len(inputs) > 2:
        if inputs[2].ndim > 1:
            given.insert(2, None)  # No bias.
        if len(given) == 4:
            given[3:3] = [None] * 4  # A residual, without batch normalisation.
    return given
