"""Functions that behave as they should in training, in a graph that is about to be used for prediction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from nbla._core import Variable
from nbla.base.logger import logger
from nbla.graph.auto_forward import auto_forward
from nbla.networks.export import functions_behind

_AUGMENTATIONS = ("RandomCrop", "RandomErase", "RandomFlip", "RandomShift")


def _augments_at_random(arguments: Mapping[str, Any]) -> bool:
    """Whether an ImageAugmentation does more than resize."""
    amounts = ("angle", "distortion", "flip_lr", "flip_ud", "brightness", "noise")
    factors = [arguments["aspect_ratio"], arguments["contrast"]]
    return (
        any(arguments[name] for name in amounts)
        or factors != [1, 1]
        or arguments["min_scale"] != arguments["max_scale"]
    )


def works_as_in_training(kind: str, arguments: Mapping[str, Any], input_count: int) -> bool:
    """Whether a function drops or augments at random, or follows the statistics of the batch."""
    if kind == "Dropout":
        return bool(arguments["p"] > 0)
    if kind == "ImageAugmentation":
        return _augments_at_random(arguments)
    if kind == "SpectralNorm":
        return not arguments["test"]
    if kind == "MinMaxQuantize":
        return bool(arguments["x_min_max"])
    if kind in ("RNN", "GRU", "LSTM"):
        return bool(arguments["training"] and arguments["dropout"] > 0 and arguments["num_layers"] > 1)
    if kind == "FusedConvolution" and input_count <= 4:  # It has no normalisation.
        return False
    return kind in _AUGMENTATIONS or bool(arguments.get("batch_stat") or arguments.get("update_running_mean"))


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
