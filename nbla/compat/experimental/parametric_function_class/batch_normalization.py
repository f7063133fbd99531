"""Batch normalisation as an object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nbla import functions as F
from nbla._core import Variable, as_integer, as_integers
from nbla.compat.experimental.parametric_function_class.module import Module, new_parameter
from nbla.layers._layer import check_param_init
from nbla.parameters.initializers import ConstantInitializer, Initializer


class BatchNormalization(Module):
    """Batch normalisation of inputs with ``n_dims`` axes, of which ``axes[0]`` has ``n_features`` channels.

    Args:
        batch_stat: If false, every call uses the running statistics, as one with ``test`` does.
        param_init: Initializers for any of "beta", "gamma", "mean" and "var".
    """

    def __init__(
        self,
        n_features: int,
        n_dims: int,
        axes: Sequence[int] = (1,),
        decay_rate: float = 0.9,
        eps: float = 1e-5,
        batch_stat: bool = True,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Mapping[str, Initializer] | None = None,
    ) -> None:
        n_dims = as_integer(n_dims, f"{type(self).__name__}: n_dims")
        axes = as_integers(axes, f"{type(self).__name__}: axes")
        if len(axes) != 1 or not -n_dims <= axes[0] < n_dims:
            raise ValueError(f"{type(self).__name__}: axes must name one of {n_dims} axes, got {axes}")
        check_param_init(param_init, ("beta", "gamma", "mean", "var"))
        shape = [1] * n_dims
        shape[axes[0]] = n_features
        initial = {"gamma": ConstantInitializer(1), "var": ConstantInitializer(1), **(param_init or {})}
        self.beta = new_parameter("beta", shape, initial.get("beta"), not fix_parameters)
        self.gamma = new_parameter("gamma", shape, initial["gamma"], not fix_parameters)
        self.mean = new_parameter("mean", shape, initial.get("mean"), False)
        self.var = new_parameter("var", shape, initial["var"], False)
        self.axes = list(axes)
        self.decay_rate = decay_rate
        self.eps = eps
        self.batch_stat = batch_stat
        self.output_stat = output_stat

    def __call__(self, inp: Variable, test: bool = False) -> Any:
        parameters = (self.beta, self.gamma, self.mean, self.var)
        return F.batch_normalization(
            inp,
            *parameters,
            self.axes,
            self.decay_rate,
            self.eps,
            self.batch_stat and not test,
            self.output_stat,
        )


class _FixedRank(BatchNormalization):
    _n_dims: int

    def __init__(
        self,
        n_features: int,
        axes: Sequence[int] = (1,),
        decay_rate: float = 0.9,
        eps: float = 1e-5,
        batch_stat: bool = True,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Mapping[str, Initializer] | None = None,
    ) -> None:
        super().__init__(
            n_features,
            self._n_dims,
            axes,
            decay_rate,
            eps,
            batch_stat,
            output_stat,
            fix_parameters,
            param_init,
        )


class BatchNorm1d(_FixedRank):
    """For inputs of shape ``(batch, channels, length)``."""

    _n_dims = 3


class BatchNorm2d(_FixedRank):
    """For inputs of shape ``(batch, channels, height, width)``."""

    _n_dims = 4


class BatchNorm3d(_FixedRank):
    """For inputs of shape ``(batch, channels, depth, height, width)``."""

    _n_dims = 5
