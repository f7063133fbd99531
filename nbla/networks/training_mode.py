"""Functions that behave as they should in training, in a graph that is about to be used for prediction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from nbla import _core
from nbla._core import Variable
from nbla.base.logger import logger
from nbla.graph.auto_forward import auto_forward
from nbla.networks.export import functions_behind
from nbla.networks.functions import portable_ops


def works_as_in_training(kind: str, arguments: Mapping[str, Any], input_count: int) -> bool:
    """Whether a function drops or augments at random, or follows the statistics of the batch."""
    op = portable_ops().get(kind)
    return op is not None and _core.works_as_in_training(op, arguments, input_count)


def warn_of_training_mode(title: str, outputs: Iterable[Variable]) -> None:
    """Say so if a function behind ``outputs`` works as in training."""
    with auto_forward(False):
        functions = functions_behind(outputs)
    kinds = dict.fromkeys(
        f.name for f in functions if works_as_in_training(f.name, f.arguments, len(f.inputs))
    )
    if kinds:
        logger.warning(
            "%s is in training mode, at %s: its results depend on chance, on the rest of the batch or on "
            "earlier runs. For prediction, use a graph that was built for it.",
            title,
            list(kinds),
        )
