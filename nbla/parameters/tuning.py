"""Training a part of a model: frozen parameters, and low-rank adapters (LoRA).

Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", ICLR 2022.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

import nbla.functions as F
from nbla._core import Variable, as_integer
from nbla.graph.marks import frozen
from nbla.parameters import registry
from nbla.parameters.initializers import UniformInitializer
from nbla.parameters.registry import ADAPTER

_ADAPTABLE = re.compile(r"(^|/)(affine/W|multi_head_attention/(q|k|v|out)_weight)$")


def _matches(name: str, pattern: str) -> bool:
    name, pattern = name.replace("@", ""), pattern.replace("@", "")
    return name == pattern or any(fnmatchcase(name, pattern + rest) for rest in ("", "/*", ".*"))


def selects(pattern: object, names: Collection[str]) -> bool:
    """Whether it is a pattern that matches one of the names."""
    return isinstance(pattern, str) and any(_matches(name, pattern) for name in names)


def select(
    names: Collection[str], patterns: Sequence[str], caller: str, kind: str = "parameter"
) -> list[str]:
    """The names that match a pattern, or all if there is none. A pattern that matches nothing raises."""
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"{caller}: each pattern must be a str, got {type(pattern).__name__}")
    if not names:
        raise ValueError(f"{caller}: there is no {kind}. Layers make theirs when they are first called.")
    for pattern in patterns:
        if not selects(pattern, names):
            raise ValueError(f"{caller}: {pattern!r} matches no {kind}; the first are {list(names)[:5]}")
    return [name for name in names if not patterns or any(_matches(name, pattern) for pattern in patterns)]


def set_frozen(parameter: Variable, is_frozen: bool) -> None:
    """One that is never trained, such as a running mean, stays as it is."""
    if is_frozen and parameter.need_grad:
        frozen.add(parameter.apply(need_grad=False))
    elif not is_frozen and parameter in frozen:
        frozen.discard(parameter.apply(need_grad=True))


def freeze_among(parameters: Mapping[str, Variable], patterns: Sequence[str]) -> None:
    for name in select(parameters, patterns, "freeze"):
        set_frozen(parameters[name], True)


def unfreeze_among(parameters: Mapping[str, Variable], patterns: Sequence[str]) -> None:
    for name in select(parameters, patterns, "unfreeze"):
        set_frozen(parameters[name], False)


def freeze(*patterns: str) -> None:
    """Stop training parameters of the current scope, in the graphs that are built from now on.

    `get_parameters` then leaves them out.

    Freezing does not stop batch normalisation's running statistics; ``Module.eval`` does.

    Args:
        patterns: Names of parameters or of scopes, with the wildcards ``*``, ``?`` and ``[...]``. By default,
            all. One that matches nothing raises ValueError.
    """
    freeze_among(registry.get_parameters(grad_only=False), patterns)


def unfreeze(*patterns: str) -> None:
    """Undo `freeze`. Running statistics stay untrained."""
    unfreeze_among(registry.get_parameters(grad_only=False), patterns)


class Adapter(NamedTuple):
    """It adds ``scale down up`` to a weight."""

    down: Variable
    """Shape ``(inputs, rank)``."""
    up: Variable
    """Shape ``(rank, *outputs)``."""
    scale: Variable

    @staticmethod
    def new(weight_shape: Sequence[int], rank: int, alpha: float | None) -> Adapter:
        """It starts by adding zero."""
        rank = as_integer(rank, "add_adapters: rank")
        if rank < 1:
            raise ValueError(f"add_adapters: rank must be positive, got {rank}")
        inputs, *outputs = weight_shape
        limit = 1 / math.sqrt(inputs)
        return Adapter(
            Variable.from_numpy_array(UniformInitializer((-limit, limit))((inputs, rank)), need_grad=True),
            Variable.from_numpy_array(np.zeros((rank, *outputs), np.float32), need_grad=True),
            Variable.from_numpy_array(np.full((1,), 1 if alpha is None else alpha / rank, np.float32)),
        )

    def named(self, weight_name: str) -> dict[str, Variable]:
        return {f"{weight_name}{ADAPTER}/{field}": part for field, part in self._asdict().items()}

    def applied_to(self, x: Variable, base_axis: int) -> Any:
        """What it adds to the layer's result. Nothing of the weight's size is computed."""
        return F.affine(
            F.affine(x, self.down * self.scale, base_axis=base_axis), self.up, base_axis=base_axis
        )

    def added_to(self, weight: Variable) -> Any:
        return weight + F.affine(self.down * self.scale, self.up)


def adapter_of(weight_name: str, fix_parameters: bool) -> Adapter | None:
    """That of a weight in the current scope, if it has one."""
    if weight_name + ADAPTER not in registry.get_current_parameter_scope():
        return None

    def part(field: str, is_trained: bool) -> Variable:
        name = f"{weight_name}{ADAPTER}/{field}"
        return registry.get_parameter_or_create(
            name, None, None, is_trained, is_trained and not fix_parameters
        )

    return Adapter(part("down", True), part("up", True), part("scale", False))


def new_adapters(
    parameters: Mapping[str, Variable],
    weight_shapes: Mapping[str, Sequence[int]],
    patterns: Sequence[str],
    rank: int,
    alpha: float | None,
) -> dict[str, Adapter]:
    """Adapters for the chosen weights, by their names. Freezes all ``parameters`` but earlier adapters."""
    chosen = select(weight_shapes, patterns, "add_adapters", "weight of an affine layer")
    for name in chosen:
        if f"{name}{ADAPTER}/down" in parameters:
            raise ValueError(f"add_adapters: {name!r} has an adapter already")
    adapters = {name: Adapter.new(weight_shapes[name], rank, alpha) for name in chosen}
    freeze_among({name: x for name, x in parameters.items() if f"{ADAPTER}/" not in name}, ())
    return adapters


def adapt_layers(
    parameters: Mapping[str, Variable], patterns: Sequence[str], rank: int, alpha: float | None
) -> dict[str, Variable]:
    """The parameters of new adapters for the layers of `nbla.parametric_functions`, to be registered."""
    shapes = {name: x.shape for name, x in parameters.items() if _ADAPTABLE.search(name)}
    adapters = new_adapters(parameters, shapes, patterns, rank, alpha)
    return {key: part for name, adapter in adapters.items() for key, part in adapter.named(name).items()}


def add_adapters(*patterns: str, rank: int = 8, alpha: float | None = None) -> None:
    """Give affine and attention layers of the current scope low-rank adapters, and `freeze` all else.

    In the graphs that are built from now on, each chosen weight acts as ``W + alpha / rank down up``. ``up``
    starts at zero. The new parameters are ``W.adapter/down``, ``up`` and ``scale``, beside the weight.

    Adapters fit ``PF.affine``, ``PF.multi_head_attention``, and the weights of ONNX's ``MatMul`` and
    ``Gemm``. They are saved and exported with the other parameters. A file of parameters does not say what
    is frozen. To go on training adapters, call the model once, then ``add_adapters``, and then
    ``load_parameters``. Loading adapters into layers that were built without them raises.

    Args:
        patterns: As for `freeze`; by default, all such layers.
        alpha: By default, ``rank``.
    """
    for name, part in adapt_layers(registry.get_parameters(grad_only=False), patterns, rank, alpha).items():
        registry.set_parameter(name, part)
