"""Training under ``type_config="half"``, where small gradients would round to zero."""

from collections.abc import Callable, Sequence
from typing import Any

from nbla._core import NdArray, Variable
from nbla.solvers.base import Solver

_MOST_RETRIES = 100


class DynamicLossScalingUpdater:
    """Takes training steps with the loss scaled up by a factor that keeps the gradients just finite.

    Args:
        data_feeder: Called before each forward pass, to set the inputs.
        scale: The factor to start with.
        scaling_factor: What the factor is divided by after an overflow, and multiplied by once more than
            ``N`` steps have passed without one.
        clear_buffer: Drop intermediate values as soon as they have been read.
        accum_grad: How many batches' gradients are summed for one step.
        weight_decay: The rate for `Solver.weight_decay`, if any.
        comm: A communicator, which sums ``grads`` over the processes.
        grads: By default, the gradients of all the solver's parameters.
    """

    def __init__(
        self,
        solver: Solver,
        loss: Variable,
        data_feeder: Callable[[], object] = lambda: None,
        scale: float = 8.0,
        scaling_factor: float = 2.0,
        N: int = 2000,
        clear_buffer: bool = True,
        accum_grad: int = 1,
        weight_decay: float | None = None,
        comm: Any = None,
        grads: Sequence[NdArray] = [],
    ) -> None:
        if not (scale > 0 and scaling_factor >= 1 and accum_grad >= 1):
            raise ValueError(
                "scale must be positive, and scaling_factor and accum_grad at least 1, "
                f"got {scale}, {scaling_factor} and {accum_grad}"
            )
        self.solver = solver
        self.loss = loss
        self.data_feeder = data_feeder
        self.scale = scale
        self.scaling_factor = scaling_factor
        self.N = N
        self.clear_buffer = clear_buffer
        self.accum_grad = accum_grad
        self.weight_decay = weight_decay
        self.comm = comm
        self.grads = grads
        self._steps_at_scale = 0

    def update(self) -> None:
        """Take one step. After an overflow, try again with new data and a smaller scale.

        If no scale gives finite gradients, raise, and leave the parameters and the scale as they were.
        """
        first_scale = self.scale
        for _ in range(1 + _MOST_RETRIES):
            self._compute_gradients()
            if not self.solver.check_inf_or_nan_grad():
                self._step()
                return
            self.scale /= self.scaling_factor
            self._steps_at_scale = 0
        self.scale = first_scale
        raise RuntimeError(
            f"the gradients hold inf or NaN at every loss scale, in {1 + _MOST_RETRIES} batches in a row; "
            "check the data, or lower the learning rate"
        )

    def _compute_gradients(self) -> None:
        self.solver.zero_grad()
        for _ in range(self.accum_grad):
            self.data_feeder()
            self.loss.forward(clear_no_need_grad=self.clear_buffer)
            self.loss.backward(self.scale, clear_buffer=self.clear_buffer)
        if self.comm:
            grads = self.grads or [parameter.grad for parameter in self.solver.get_parameters().values()]
            self.comm.all_reduce(grads, division=False, inplace=False)

    def _step(self) -> None:
        self.solver.scale_grad(1 / self.scale)
        if self.weight_decay is not None:
            self.solver.weight_decay(self.weight_decay)
        self.solver.update()
        if self._steps_at_scale > self.N:
            self.scale *= self.scaling_factor
            self._steps_at_scale = 0
        self._steps_at_scale += 1
