"""A graph for testing from one for training."""

from __future__ import annotations

from collections.abc import Iterable

from nbla.converters.batch_norm_batchstat import BatchNormBatchStatModifier
from nbla.converters.graph_converter import FunctionModifier
from nbla.converters.remove_function import RemoveFunctionModifier


class TestModeModifier(list[FunctionModifier]):
    """Switches normalisation to its running statistics, and removes the functions in ``rm_funcs``."""

    __test__ = False  # Keeps pytest from collecting it in the modules that import it.

    def __init__(self, rm_funcs: Iterable[str] = ()) -> None:
        super().__init__([BatchNormBatchStatModifier(), RemoveFunctionModifier(rm_funcs)])
