"""A graph with its channels last."""

from __future__ import annotations

from collections.abc import Sequence

from nbla._core import Variable
from nbla.converters._layout import LayoutModifier


class ChannelLastModifier(LayoutModifier):
    """Converts a graph to take images with their channels last.

    Outputs with as many axes as an input have their channels last too.

    A function that does not know that layout gets its inputs transposed back.

    Args:
        inputs: The images that the old graph reads.
        inputs_cl: Those for the new graph. By default they are made, and left in ``inputs_cl``.
    """

    _to_last = True
    _suffix = "_cl"

    def __init__(self, inputs: Sequence[Variable], inputs_cl: Sequence[Variable] | None = None) -> None:
        super().__init__()
        self.inputs_cl = self._replace_inputs(inputs, inputs_cl)
