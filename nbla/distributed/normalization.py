"""Batch normalisation over the batches of several ranks.

It is three nodes: each rank's moments, their pooling over the ranks, and the normalisation. Only the middle
one communicates. Like any `PythonFunction`, it runs once in each pass and in its place, planned or not, and
is never recomputed; its small result is kept, so that all around it can be.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import nbla.functions.bases as bases
from nbla._core import NdArray, OpType, Variable
from nbla.distributed.channel import Buffer
from nbla.distributed.group import Call, Group
from nbla.graph import gradient_rules
from nbla.graph.function import PythonFunction
from nbla.graph.types import Tensor

_MOMENTS, _NORMALIZE = OpType("BatchMoments"), OpType("NormalizeByMoments")


def _sum_over(group: Group, step: str, values: Buffer) -> Buffer:
    total = np.array(values, np.float64)
    group.meet(Call("sync_batch_normalization", step, [total.shape[1:]]), None)
    group.channel.all_reduce(total.reshape(-1))
    return total


def _pull_back(own: Any, pooled: Any, total: Any, stack: Callable[..., Any]) -> Any:
    """The gradient of a rank's moments, from the ``total`` over the ranks of that of the pooled ones.

    With each rank's share w of the count, the pooled moments are
    mean = sum(w mean_r) and variance = sum(w (variance_r + (mean_r - mean)^2)).
    """
    share = own[2] / pooled[2]
    return stack(share * (total[0] + 2 * (own[0] - pooled[0]) * total[1]), share * total[1], 0 * share)


class _Exchange(PythonFunction):
    def __init__(self, group: Group) -> None:
        super().__init__()
        self.group = group
        self.args = {"exchange": self}  # For the rules below.
        self.ticket = 0
        """Which of the group's meetings was its forward pass. Ranks that go back through their layers in
        different orders then get an error, even if those layers have the same shape."""

    def setup_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        outputs[0].reset_shape(inputs[0].shape, True)

    def sum_forward(self, values: Buffer) -> Buffer:
        self.ticket = self.group.meetings
        return _sum_over(self.group, "forward", values)

    def sum_backward(self, output: Variable) -> Buffer:
        return _sum_over(self.group, f"backward of collective {self.ticket}", output.grad.get_data("r"))


def _add_gradient(x: Variable, gradient: Buffer) -> None:
    x.grad.data = (x.grad.get_data("r") + gradient).astype(np.float32)


class PoolMoments(_Exchange):
    def forward_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        mean, variance, count = inputs[0].data.get_data("r").astype(np.float64)
        # In float64, subtracting the squared mean loses less than float32 has lost of the data.
        first, second, count = self.sum_forward(
            count * np.array([mean, variance + mean * mean, np.ones_like(mean)])
        )
        mean = first / count
        outputs[0].d = np.array([mean, np.maximum(second / count - mean * mean, 0), count], np.float32)

    def backward_impl(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        propagate_down: Sequence[bool],
        accum: Sequence[bool],
    ) -> None:
        own, pooled = inputs[0].data.get_data("r"), outputs[0].data.get_data("r")
        total = self.sum_backward(outputs[0])
        _add_gradient(inputs[0], _pull_back(own, pooled, total, lambda *rows: np.array(rows)))


class SumOverRanks(_Exchange):
    """It is its own gradient, which gives `nbla.grad` every order."""

    def forward_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        outputs[0].d = self.sum_forward(inputs[0].data.get_data("r")).astype(np.float32)

    def backward_impl(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        propagate_down: Sequence[bool],
        accum: Sequence[bool],
    ) -> None:
        _add_gradient(inputs[0], self.sum_backward(outputs[0]))


def _kept(result: Any) -> Any:
    return result if isinstance(result, NdArray) else result.apply(persistent=True)


def _gradient_of_sum(dys: Sequence[Variable], *_: object, exchange: _Exchange) -> Any:
    return _kept(SumOverRanks(exchange.group)(dys[0]))


def _gradient_of_pooling(
    dys: Sequence[Variable],
    inputs: Sequence[Variable],
    input_shapes: object,
    outputs: Sequence[Variable],
    output_shapes: object,
    exchange: _Exchange,
) -> Any:
    return _pull_back(inputs[0], outputs[0], _gradient_of_sum(dys, exchange=exchange), bases.stack)


gradient_rules.register("SumOverRanks", _gradient_of_sum)
gradient_rules.register("PoolMoments", _gradient_of_pooling)


def normalize(
    group: Group,
    inputs: tuple[Tensor, ...],
    axes: Sequence[int],
    decay_rate: float,
    eps: float,
    n_outputs: int,
) -> Any:
    """``inputs`` are x, beta, gamma, and the running mean and variance."""
    moments = _kept(PoolMoments(group)(_MOMENTS.call(inputs[:1], (axes,))))
    return _NORMALIZE.call((*inputs, moments), (group.name, axes, decay_rate, eps), n_outputs)
