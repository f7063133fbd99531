"""A graph with its channels first."""

from __future__ import annotations

from collections.abc import Sequence

from nbla._core import Variable
from nbla.converters._layout import LayoutModifier


class ChannelFirstModifier(LayoutModifier):
    """Converts a graph to take images with their channels first.

    Outputs with as many axes as an input have their channels first too.

    Args:
        inputs: The images that the old graph reads.
        inputs_cf: Those for the new graph. By default they are made, and left in ``inputs_cf``.
    """

    _to_last = False
    _suffix = "_cf"

    def __init__(self, inputs: Sequence[Variable], inputs_cf: Sequence[Variable] | None = None) -> None:
        super().__init__()
        self.inputs_cf = self._replace_inputs(inputs, inputs_cf)
