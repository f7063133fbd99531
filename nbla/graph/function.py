"""Function objects: a factory for each op, and `PythonFunction` for ops of one's own."""

from collections.abc import Sequence
from typing import Any

from nbla import _core
from nbla._core import Context, Variable
from nbla._core import Function as Function
from nbla._core import Info as Info
from nbla.graph._factories import *  # noqa: F403
from nbla.graph.context import get_current_context
from nbla.graph.types import Outputs, Tensor


class PythonFunction:
    """The base of an op written in Python. Calling an instance applies it, as any function.

    A subclass gives `name`, `min_outputs`, `setup_impl`, `forward_impl` and `backward_impl`. It need not call
    this constructor.
    """

    _ctx: Context | None = None

    def __init__(self, ctx: Context | None = None) -> None:
        self._ctx = ctx

    @property
    def ctx(self) -> Context:
        """The context that it was given, or else the current one."""
        return self._ctx or get_current_context()

    @ctx.setter
    def ctx(self, ctx: Context | None) -> None:
        self._ctx = ctx

    @property
    def name(self) -> str:
        """Its type in graphs and messages; by default, the name of the class."""
        return type(self).__name__

    def __call__(self, *inputs: Tensor, n_outputs: int = -1, outputs: Outputs = None) -> Any:
        return _core.call_python_function(self, inputs, n_outputs, outputs, self._ctx)

    def min_outputs(self) -> int:
        """The number of outputs, unless a call asks for more."""
        return 1

    def setup_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        """Give each output its shape, with ``reset_shape(shape, True)``."""
        raise NotImplementedError(f"{self.name} must define setup_impl")

    def forward_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        """Write the outputs' data."""
        raise NotImplementedError(f"{self.name} must define forward_impl")

    def backward_impl(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        propagate_down: Sequence[bool],
        accum: Sequence[bool],
    ) -> None:
        """Add to the gradient of each input for which ``propagate_down`` is true.

        Where ``accum`` is false the gradient has been zeroed, so it may be assigned or added to.
        """
        raise NotImplementedError(f"{self.name} must define backward_impl")

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        """Whether the gradient of input ``i`` reads input ``j``, which must then be kept."""
        return True

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        """Whether the gradient of input ``i`` reads output ``o``, which must then be kept."""
        return True
