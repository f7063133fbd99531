"""The hooks of a training loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbla.base.logger import logger
from nbla.compat.experimental.framework.evaluator import Evaluator
from nbla.compat.experimental.framework.updater import Updater


class Worker:
    """A subclass sets ``_loss`` and ``_solver`` in the ``_init`` hooks, and defines `_train_data_feeder`.

    Hooks get the iteration ``i``, the epoch ``e``, and the number ``ag`` or ``vi`` of a batch.
    """

    _loss: Any
    _solver: Any

    def __init__(
        self,
        data: Any,
        max_epoch: int = 1,
        iter_per_epoch: int = 1,
        clear_buffer: bool = True,
        clear_no_need_grad: bool = True,
    ) -> None:
        self._data = data
        self._max_epoch = max_epoch
        self._iter_per_epoch = iter_per_epoch
        self._clear_buffer = clear_buffer
        self._clear_no_need_grad = clear_no_need_grad
        self._updater = Updater(
            self._train_data_feeder,
            self._solver_zero_grad,
            self._solver_update,
            self._loss_forward,
            self._loss_backward,
            self._loss_forward_callback_on_start,
            self._loss_forward_callback_on_finish,
            self._loss_backward_callback_on_start,
            self._loss_backward_callback_on_finish,
            self._comm_all_reduce_callback_on_start,
            self._comm_all_reduce,
            self._comm_all_reduce_callback_on_finish,
            self._solver_update_callback_on_start,
            self._solver_update_callback_on_finish,
        )
        self._evaluator = Evaluator(
            self._eval_data_feeder,
            self._eval_graph_forward,
            self._eval_callback_on_start,
            self._eval_callback_on_finish,
        )

    def max_epoch(self) -> int:
        """The number of epochs."""
        return self._max_epoch

    def iter_per_epoch(self) -> int:
        """The number of iterations in an epoch."""
        return self._iter_per_epoch

    def _loopCallbackCondition(
        self,
        i: int = 0,
        e: int = 0,
        ag: int = 0,
        toExecute: Callable[[int, int, int], Any] = lambda i, e, ag: True,
    ) -> Any:
        """Whether a hook is to run at this point. The hooks that do something by default ask it."""
        return toExecute(i, e, ag)

    def training_prepare(self) -> None:
        """Run the ``_init`` hooks."""
        self._ctx_init()
        self._var_init()
        self._comm_init()
        self._data_init()
        self._graph_init()
        self._loss_init()
        self._solver_init()
        self._monitor_init()

    def brief(self) -> None:
        """Describe the run."""
        logger.info(
            "%s: %d epochs of %d iterations", type(self).__name__, self.max_epoch(), self.iter_per_epoch()
        )

    def update_in_iteration(self, i: int, e: int) -> None:
        """Run the hooks of one training step."""
        if self._loopCallbackCondition(i=i, e=e):
            self._updater.update(i, e)

    def evaluate_at_epoch_start(self, e: int) -> None:
        """Run the hooks of an evaluation, before epoch ``e``."""
        if self._loopCallbackCondition(e=e):
            self._evaluator.evaluate(e)

    def _solver_zero_grad(self, i: int, e: int) -> None:
        if self._loopCallbackCondition(i=i, e=e):
            self._solver.zero_grad()

    def _loss_forward(self, i: int, e: int, ag: int) -> None:
        if self._loopCallbackCondition(i=i, e=e, ag=ag):
            self._loss.forward(clear_no_need_grad=self._clear_no_need_grad)

    def _loss_backward(self, i: int, e: int, ag: int) -> None:
        if self._loopCallbackCondition(i=i, e=e, ag=ag):
            self._loss.backward(clear_buffer=self._clear_buffer)

    def _solver_update(self, i: int, e: int) -> None:
        if self._loopCallbackCondition(i=i, e=e):
            self._solver.update()

    def evaluate_at_training_end(self) -> None:
        """Run the hooks of an evaluation, after the last epoch."""
        self._evaluator.evaluate(self._max_epoch)

    # The remaining hooks do nothing unless a subclass defines them. They are in the order of their calls.

    def load_checkpoint(self) -> None:
        """Before anything else."""

    def _ctx_init(self) -> None:
        """Choose the context."""

    def _var_init(self) -> None:
        """Make the input variables."""

    def _comm_init(self) -> None:
        """Make the communicator."""

    def _data_init(self) -> None:
        """Prepare the data."""

    def _graph_init(self) -> None:
        """Build the network."""

    def _loss_init(self) -> None:
        """Set ``_loss``."""

    def _solver_init(self) -> None:
        """Set ``_solver``."""

    def _monitor_init(self) -> None:
        """Make the monitors."""

    def save_model_at_start(self) -> None:
        """Before the first epoch."""

    def epoch_loop_start(self, e: int) -> None:
        """Before each epoch."""

    def _eval_callback_on_start(self, e: int) -> None:
        """Before each evaluation."""

    def _eval_data_feeder(self, e: int, vi: int) -> None:
        """Put a batch for evaluation into the inputs."""

    def _eval_graph_forward(self, e: int, vi: int) -> None:
        """Evaluate that batch."""

    def _eval_callback_on_finish(self, e: int) -> None:
        """After each evaluation."""

    def iter_loop_start(self, i: int, e: int) -> None:
        """Before each iteration."""

    def _train_data_feeder(self, i: int, e: int, ag: int) -> None:
        """Put a batch for training into the inputs."""

    def _loss_forward_callback_on_start(self, i: int, e: int, ag: int) -> None:
        """Before the forward pass."""

    def _loss_forward_callback_on_finish(self, i: int, e: int, ag: int) -> None:
        """After the forward pass."""

    def _loss_backward_callback_on_start(self, i: int, e: int, ag: int) -> None:
        """Before the backward pass."""

    def _loss_backward_callback_on_finish(self, i: int, e: int, ag: int) -> None:
        """After the backward pass."""

    def _comm_all_reduce_callback_on_start(self, i: int, e: int) -> None:
        """Before gradients are exchanged."""

    def _comm_all_reduce(self, i: int, e: int) -> None:
        """Exchange gradients, if the updater has ``comm`` and ``grads``."""

    def _comm_all_reduce_callback_on_finish(self, i: int, e: int) -> None:
        """After gradients are exchanged."""

    def _solver_update_callback_on_start(self, i: int, e: int) -> None:
        """Before the update."""

    def _solver_update_callback_on_finish(self, i: int, e: int) -> None:
        """After the update."""

    def iter_loop_end(self, i: int, e: int) -> None:
        """After each iteration."""

    def epoch_loop_end(self, e: int) -> None:
        """After each epoch."""

    def save_checkpoint_at_epoch_end(self, e: int) -> None:
        """After `epoch_loop_end`."""

    def save_model_at_end(self) -> None:
        """After the last evaluation."""

    def training_complete(self) -> None:
        """After everything else."""
