"""Initial values for parameters.

An initializer is any callable that takes ``shape`` and returns an array. The random ones draw from
``rng``, or else from the `nbla.random.prng` that is current when they are made, in the same order
as nnabla does, so a seed gives the same weights in both.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla._core import Variable, as_integer, as_integers
from nbla.base.iterables import rereadable
from nbla.graph import random

__all__ = [
    "BaseInitializer",
    "ConstantInitializer",
    "Initializer",
    "NormalInitializer",
    "OrthogonalInitializer",
    "RangeInitializer",
    "UniformInitializer",
    "UniformIntInitializer",
    "WeightNormalizationScaleInitializer",
    "calc_normal_std_glorot",
    "calc_normal_std_he_backward",
    "calc_normal_std_he_forward",
    "calc_uniform_lim_glorot",
]

Initializer: TypeAlias = Callable[..., ArrayLike] | NDArray[Any] | None
"""What a parameter can start from: an initializer, the values themselves, or None for the default."""


def _generator(rng: np.random.RandomState | None) -> np.random.RandomState:
    return random.prng if rng is None else rng


def _sizes(shape: Sequence[int]) -> tuple[int, ...]:
    return as_integers(shape, "shape")


class BaseInitializer:
    """The interface of an initializer."""

    def __call__(self, shape: Sequence[int]) -> NDArray[Any]:
        """Return a new array of this shape."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape)")

    def __repr__(self) -> str:
        settings = (repr(value) for key, value in vars(self).items() if key != "rng")
        return f"{type(self).__name__}({', '.join(settings)})"


class ConstantInitializer(BaseInitializer):
    """``value`` everywhere."""

    def __init__(self, value: ArrayLike = 0) -> None:
        self.value = value

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        return np.full(_sizes(shape), self.value, np.float32)


class RangeInitializer(BaseInitializer):
    """``start, start + step, ...`` along the last axis; integers if both arguments are."""

    def __init__(self, start: float = 0, step: float = 1) -> None:
        self.start = start
        self.step = step

    def __call__(self, shape: Sequence[int]) -> NDArray[Any]:
        shape = _sizes(shape)
        return np.broadcast_to(self.start + self.step * np.arange(shape[-1]), shape).copy()


class NormalInitializer(BaseInitializer):
    """Normal values with mean 0 and standard deviation ``sigma``."""

    def __init__(self, sigma: float = 1.0, rng: np.random.RandomState | None = None) -> None:
        self.sigma = sigma
        self.rng = _generator(rng)

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        return np.asarray(self.rng.standard_normal(_sizes(shape)) * self.sigma, np.float32)


class UniformInitializer(BaseInitializer):
    """Uniform values from ``lim[0]`` to ``lim[1]``."""

    def __init__(self, lim: Sequence[float] = (-1, 1), rng: np.random.RandomState | None = None) -> None:
        self.lim = rereadable(lim)
        self.rng = _generator(rng)

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        return np.asarray(self.rng.uniform(self.lim[0], self.lim[1], _sizes(shape)), np.float32)


class UniformIntInitializer(BaseInitializer):
    """Uniform integers from ``lim[0]`` up to, but not including, ``lim[1]``."""

    def __init__(self, lim: Sequence[int] = (0, 10), rng: np.random.RandomState | None = None) -> None:
        self.lim = rereadable(lim)
        self.rng = _generator(rng)

    def __call__(self, shape: Sequence[int]) -> NDArray[Any]:
        return np.asarray(self.rng.randint(self.lim[0], self.lim[1], _sizes(shape)))


class OrthogonalInitializer(BaseInitializer):
    """``gain`` times a random matrix with orthonormal rows or columns, whichever are fewer.

    The rows are the first axis and the columns all the others.
    """

    def __init__(self, gain: float = 1.0, rng: np.random.RandomState | None = None) -> None:
        self.gain = gain
        self.rng = _generator(rng)

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        shape = _sizes(shape)
        noise = self.rng.standard_normal((shape[0], math.prod(shape[1:])))
        left, _, right = np.linalg.svd(noise, full_matrices=False)
        basis = left if left.shape == noise.shape else right
        return np.asarray(self.gain * basis.reshape(shape), np.float32)


class WeightNormalizationScaleInitializer(BaseInitializer):
    """``sqrt(sum(w**2) + eps)`` over all axes but ``dim``: the scale that leaves ``w`` as it is."""

    def __init__(self, w: Variable, dim: int = 0, eps: float = 1e-12) -> None:
        self.w = w
        self.dim = as_integer(dim, "dim")
        self.eps = eps

    def __call__(self, shape: Sequence[int]) -> NDArray[np.float32]:
        slices = np.moveaxis(np.asarray(self.w.d, np.float64), self.dim, 0)
        squares = np.square(slices).reshape(len(slices), -1).sum(axis=1)
        return np.asarray(np.sqrt(squares + self.eps).reshape(_sizes(shape)), np.float32)


def _taps(kernel: Sequence[int]) -> float:
    return float(np.prod(rereadable(kernel)))  # Also takes a bare number.


def calc_normal_std_he_forward(inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)) -> float:
    """``sqrt(2 / (inmaps * prod(kernel)))``, which keeps the variance of activations across a ReLU layer."""
    return math.sqrt(2 / (_taps(kernel) * inmaps))


def calc_normal_std_he_backward(inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)) -> float:
    """``sqrt(2 / (outmaps * prod(kernel)))``, which keeps the variance of gradients across a ReLU layer."""
    return math.sqrt(2 / (_taps(kernel) * outmaps))


def calc_normal_std_glorot(inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)) -> float:
    """``sqrt(2 / ((inmaps + outmaps) * prod(kernel)))``, a compromise between both directions."""
    return math.sqrt(2 / (_taps(kernel) * (inmaps + outmaps)))


def calc_uniform_lim_glorot(inmaps: int, outmaps: int, kernel: Sequence[int] = (1, 1)) -> tuple[float, float]:
    """``(-b, b)`` with ``b = sqrt(6 / ((inmaps + outmaps) * prod(kernel)))``: Glorot's variance, uniform."""
    bound = math.sqrt(6 / (_taps(kernel) * (inmaps + outmaps)))
    return -bound, bound
