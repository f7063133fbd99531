"""What all layers share: their scope, and the making of weights and biases."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from nbla._core import Variable, as_integer, as_integers
from nbla.parameters.initializers import Initializer, UniformInitializer, calc_uniform_lim_glorot
from nbla.parameters.registry import Scope, get_parameter_or_create, parameter_scope

Result = TypeVar("Result")
Ints: TypeAlias = Sequence[int]
Rng: TypeAlias = np.random.RandomState | None
Transform: TypeAlias = Callable[[Variable], Variable] | None


def layer_scope(name: str | None, kind: str) -> AbstractContextManager[Scope]:
    """The scope of a layer's parameters: ``name/kind``, or ``kind`` for a layer without a name."""
    if name is not None and not isinstance(name, str):
        raise TypeError(f"the name of a layer must be a str, got {name!r}")
    return parameter_scope(f"{name or ''}/{kind}")


def parametric_function_api(
    scope_name: str | None = None, param_desc: Sequence[Sequence[Any]] | None = None
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Make a function a layer: it gains the argument ``name`` and runs in the scope ``name/scope_name``.

    Args:
        scope_name: The inner scope; by default, the function's name.
        param_desc: For the docstring, a ``(name, description, shape, need_grad)`` for each parameter.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        kind = function.__name__ if scope_name is None else scope_name
        signature = inspect.signature(function)
        arguments = list(signature.parameters.values())
        position = sum(a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD) for a in arguments)
        name_argument = inspect.Parameter("name", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
        arguments.insert(position, name_argument)

        @functools.wraps(function)
        def layer(*args: Any, **kwargs: Any) -> Result:
            name = args[position] if len(args) > position else kwargs.pop("name", None)
            with layer_scope(name, kind):
                return function(*args[:position], *args[position + 1 :], **kwargs)

        layer.__signature__ = signature.replace(parameters=arguments)  # type: ignore[attr-defined]
        if param_desc:
            rows = [f"    {kind}/{key} {shape}: {text}" for key, text, shape, _ in param_desc]
            layer.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Parameters:", *rows])
        return layer

    return decorate


def trainable(name: str, shape: Ints, initializer: Initializer, fix_parameters: bool) -> Variable:
    """A parameter that solvers train, through this use of it unless ``fix_parameters``."""
    return get_parameter_or_create(name, shape, initializer, True, not fix_parameters)


def untrained(name: str, shape: Ints, initializer: Initializer = None) -> Variable:
    """A parameter that is saved with the model but gets no gradient."""
    return get_parameter_or_create(name, shape, initializer, need_grad=False)


def or_default(initializer: Initializer, default: Initializer) -> Initializer:
    return default if initializer is None else initializer


def check_param_init(param_init: Collection[str] | None, known: Collection[str]) -> None:
    """A misspelt key would leave its parameter with the default initializer."""
    if unknown := [key for key in param_init or () if key not in known]:
        raise ValueError(f"param_init has the keys {unknown}, but may have only {list(known)}")


def glorot(inmaps: int, outmaps: int, rng: Rng, kernel: Ints = ()) -> UniformInitializer:
    return UniformInitializer(calc_uniform_lim_glorot(inmaps, outmaps, kernel), rng)


def resolve_axis(layer: str, argument: str, axis: int, shape: Ints) -> int:
    """An axis counted from the front."""
    axis = as_integer(axis, f"{layer}: {argument}")
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{layer}: {argument} {axis} is out of range for an input of shape {tuple(shape)}")
    return axis % len(shape)


def positive_sizes(layer: str, argument: str, sizes: int | Ints) -> tuple[int, ...]:
    """One size or several as a tuple. Floats are truncated, because programs write ``channels / 2``."""
    result = as_integers(sizes, f"{layer}: {argument}")
    if not result or min(result) < 1:
        raise ValueError(f"{layer}: {argument} must be positive, got {sizes!r}")
    return result


def positive_size(layer: str, argument: str, size: int) -> int:
    first, *others = positive_sizes(layer, argument, size)
    if others:
        raise TypeError(f"{layer}: {argument} must be one number, got {size!r}")
    return first


def split_channels(layer: str, channels: int, argument: str, parts: int) -> int:
    """The number of channels in each of ``parts`` equal groups."""
    parts = as_integer(parts, f"{layer}: {argument}")
    if parts < 1 or channels % parts:
        raise ValueError(f"{layer}: {argument} must be a divisor of the {channels} channels, got {parts}")
    return channels // parts


class Weights(NamedTuple):
    """The shapes of a linear layer's weight and bias, and the sizes that scale its initial weight."""

    shape: tuple[int, ...]
    bias_shape: tuple[int, ...]
    inmaps: int
    kernel: tuple[int, ...] = ()

    def default(self, rng: Rng) -> UniformInitializer:
        return glorot(self.inmaps, math.prod(self.bias_shape), rng, self.kernel)

    def weight(self, w_init: Initializer, rng: Rng, fix_parameters: bool) -> Variable:
        return trainable("W", self.shape, or_default(w_init, self.default(rng)), fix_parameters)

    def bias(self, b_init: Initializer, with_bias: bool, fix_parameters: bool) -> Variable | None:
        return trainable("b", self.bias_shape, b_init, fix_parameters) if with_bias else None


def affine_weights(layer: str, inp: Variable, n_outmaps: int | Ints, base_axis: int) -> Weights:
    outputs = positive_sizes(layer, "n_outmaps", n_outmaps)
    inmaps = math.prod(inp.shape[resolve_axis(layer, "base_axis", base_axis, inp.shape) :])
    return Weights((inmaps, *outputs), outputs, inmaps)


def convolution_weights(
    layer: str,
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    base_axis: int,
    group: int = 1,
    channel_last: bool = False,
    transposed: bool = False,
) -> Weights:
    outmaps = positive_size(layer, "outmaps", outmaps)
    window = positive_sizes(layer, "kernel", kernel)
    inmaps = inp.shape[resolve_axis(layer, "base_axis", -1 if channel_last else base_axis, inp.shape)]
    filters, channels = (inmaps, outmaps) if transposed else (outmaps, inmaps)
    depth = split_channels(layer, channels, "group", group)
    shape = (filters, *window, depth) if channel_last else (filters, depth, *window)
    return Weights(shape, (outmaps,), inmaps, window)


Parameter = TypeVar("Parameter", Variable, Variable | None)


def applied(transform: Transform, parameter: Parameter) -> Parameter:
    """A parameter after the caller's ``apply_w`` or ``apply_b``."""
    return parameter if transform is None or parameter is None else transform(parameter)
