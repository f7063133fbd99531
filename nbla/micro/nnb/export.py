"""From the runtime's functions in float32 to a network that is ready to be written."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbla.micro.nnb.encoding import lowest_level
from nbla.micro.nnb.fixed_point import avoid_traps, choose_formats, measure_ranges, round_constants
from nbla.micro.nnb.folding import fold_into_layers
from nbla.micro.nnb.functions import HIGHEST_LEVEL
from nbla.micro.nnb.network import NnbNetwork, NumberFormat, TypeRequest
from nbla.micro.nnb.simulation import run

_MOST_IMPLEMENTATION = 2**16 - 1


class NnbSettings(NamedTuple):
    default_type: TypeRequest = TypeRequest()
    variables: Mapping[str, TypeRequest] = {}
    implementations: Mapping[str, int] = {}
    """By the name of the function."""
    version: int = 2
    level: int | None = None
    """By default the lowest that serves."""


class OutputError(NamedTuple):
    """Of one output on the samples, against float32."""

    name: str
    relative: float
    """The root mean square, over that of the output."""
    largest: float


def _section(content: Mapping[Any, Any], key: str, known: Collection[str]) -> dict[str, Any]:
    entries = content.get(key) or {}
    if not isinstance(entries, dict):
        raise ValueError(f"{key!r} must map names to settings, got {type(entries).__name__}")
    for name in entries:
        if str(name) not in known:
            raise ValueError(f"{name!r} is none of the model's {key}; nnb_template lists them")
    return {str(name): entry for name, entry in entries.items()}


def parse_settings(
    content: object, variables: Collection[str], functions: Collection[str]
) -> tuple[dict[str, TypeRequest], dict[str, int]]:
    """The types and the implementations in the content of a settings file."""
    if not isinstance(content, dict) or not content.keys() <= {"variables", "functions"}:
        raise ValueError("expected a mapping with the keys 'variables' and 'functions'")
    types, implementations = {}, {}
    for name, text in _section(content, "variables", variables).items():
        if not isinstance(text, str):
            raise ValueError(f"the type of {name!r} must be a word such as FIXED16_12")
        types[name] = TypeRequest.parse(text)
    for name, entry in _section(content, "functions", functions).items():
        number = entry.get("implement") if isinstance(entry, dict) else None
        if not isinstance(number, int) or not 0 <= number <= _MOST_IMPLEMENTATION:
            raise ValueError(f"the function {name!r} needs 'implement', from 0 to {_MOST_IMPLEMENTATION}")
        implementations[name] = number
    return types, implementations


def _copied(network: NnbNetwork) -> NnbNetwork:
    """It shares the arrays, which nothing writes to."""
    return copy.deepcopy(network, {id(values): values for _, values in network.constants()})


def _with_formats(
    network: NnbNetwork, settings: NnbSettings, runs: Sequence[Sequence[NDArray[Any]]]
) -> NnbNetwork:
    ranges = measure_ranges(network, runs)
    choose_formats(network, settings.default_type, settings.variables, ranges)
    return network


def template(
    lowered: NnbNetwork, settings: NnbSettings, runs: Sequence[Sequence[NDArray[Any]]] = ()
) -> dict[str, Any]:
    """The content of a settings file."""
    network = _with_formats(_copied(lowered), settings, runs)
    formats: dict[str, NumberFormat] = {}
    for x in network.variables():
        formats[x.name] = min(x.format, formats.get(x.name, x.format))
    implementations: dict[str, int] = {}
    for f in network.functions:
        implementations[f.name] = max(f.implementation, implementations.get(f.name, 0))
    return {
        "functions": {name: {"implement": number} for name, number in implementations.items() if name},
        "variables": {name: str(number_format) for name, number_format in formats.items() if name},
    }


def finish(
    lowered: NnbNetwork, settings: NnbSettings, runs: Sequence[Sequence[NDArray[Any]]] = ()
) -> NnbNetwork:
    """``runs`` has typical inputs, which set the fraction bits that the settings leave open."""
    network = _copied(lowered)
    # Folding changes the weights' ranges, for which the settings may have chosen a type.
    if not settings.variables and settings.default_type.fraction_bits is None:
        fold_into_layers(network)
    for function in _with_formats(network, settings, runs).functions:
        function.implementation = settings.implementations.get(function.name, function.implementation)
    avoid_traps(network)
    round_constants(network)
    network.assign_buffers()
    lowest = lowest_level(network)
    network.version, network.level = settings.version, lowest if settings.level is None else settings.level
    if not lowest <= network.level <= HIGHEST_LEVEL:
        raise ValueError(
            f"the API level must be from {lowest}, which this model needs, to {HIGHEST_LEVEL}, the highest "
            f"that Sony's runtime loads; got {network.level}"
        )
    return network


def errors_on(
    runs: Sequence[Sequence[NDArray[Any]]], network: NnbNetwork, lowered: NnbNetwork
) -> list[OutputError]:
    found, expected = (
        zip(*(run(each, inputs) for inputs in runs), strict=True) for each in (network, lowered)
    )
    errors = []
    for y, ours, exact in zip(lowered.outputs, found, expected, strict=True):
        difference = np.array(ours, np.float64) - exact
        relative = np.linalg.norm(difference) / (np.linalg.norm(np.array(exact, np.float64)) or 1)
        errors.append(OutputError(y.name, float(relative), float(np.abs(difference).max())))
    return errors
