"""One training step, from hooks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Hook: TypeAlias = Callable[..., object]


def nothing(*position: int) -> None:
    """The hook that is not given."""


class Updater:
    """Hooks get the iteration and the epoch; those of data and loss also the number of the batch.

    Args:
        accum_grad: The number of batches whose gradients are summed for one update.
        comm: The hooks of all-reduce run only if this and ``grads`` are given.
    """

    def __init__(
        self,
        train_data_feeder: Hook,
        solver_zero_grad: Hook,
        solver_update: Hook,
        loss_forward: Hook = nothing,
        loss_backward: Hook = nothing,
        loss_forward_callback_on_start: Hook = nothing,
        loss_forward_callback_on_finish: Hook = nothing,
        loss_backward_callback_on_start: Hook = nothing,
        loss_backward_callback_on_finish: Hook = nothing,
        comm_all_reduce_callback_on_start: Hook = nothing,
        comm_all_reduce: Hook = nothing,
        comm_all_reduce_callback_on_finish: Hook = nothing,
        solver_update_callback_on_start: Hook = nothing,
        solver_update_callback_on_finish: Hook = nothing,
        accum_grad: int = 1,
        comm: Any = None,
        grads: Sequence[Any] = (),
    ) -> None:
        self.accum_grad = accum_grad
        self.comm = comm
        self.grads = grads
        self._zero_grad = solver_zero_grad
        self._each_batch = (
            train_data_feeder,
            loss_forward_callback_on_start,
            loss_forward,
            loss_forward_callback_on_finish,
            loss_backward_callback_on_start,
            loss_backward,
            loss_backward_callback_on_finish,
        )
        self._all_reduce = (
            comm_all_reduce_callback_on_start,
            comm_all_reduce,
            comm_all_reduce_callback_on_finish,
        )
        self._update = (solver_update_callback_on_start, solver_update, solver_update_callback_on_finish)

    def update(self, i: int, e: int) -> None:
        """Zero the gradients, add up those of the batches, exchange them, and update."""
        self._zero_grad(i, e)
        for batch in range(self.accum_grad):
            for hook in self._each_batch:
                hook(i, e, batch)
        for hook in (*(self._all_reduce if self.comm and self.grads else ()), *self._update):
            hook(i, e)
