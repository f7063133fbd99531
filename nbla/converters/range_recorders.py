"""Functions that pass their input on, and keep a record of its range."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from nbla._core import Context, Variable
from nbla.base.logger import logger
from nbla.graph.function import PythonFunction
from nbla.parameters.registry import get_parameter_or_create

_ROUNDING: dict[str, Callable[[float], int]] = {"CEIL": math.ceil, "FLOOR": math.floor, "ROUND": round}


class _Recorder(PythonFunction):
    """Its inputs are ``x`` and the records: ``M`` for the maximum, after ``m`` if it keeps the minimum."""

    decay: float | None = None

    def __init__(self, ctx: Context | None, training: bool = True) -> None:
        super().__init__(ctx)
        self.training = training

    def _largest(self, x: NDArray[Any]) -> Any:
        return x.max()

    def _update(self, record: Variable, seen: Any, extreme: Any) -> None:
        if self.decay is None:
            record.d = extreme(record.d, np.float32(seen))
        else:
            record.d = self.decay * record.d + np.float32((1 - self.decay) * seen)

    def setup_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        x = inputs[0].data.get_data("r")
        outputs[0].d = x
        if self.training:
            self._update(inputs[-1], self._largest(x), np.maximum)
            if len(inputs) == 3:
                self._update(inputs[1], x.min(), np.minimum)

    def backward_impl(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        propagate_down: Sequence[bool],
        accum: Sequence[bool],
    ) -> None:
        if propagate_down[0]:
            inputs[0].g += outputs[0].g

    def grad_depends_input_data(self, i: int, j: int) -> bool:
        return False

    def grad_depends_output_data(self, i: int, o: int) -> bool:
        return False


class _MovingRecorder(_Recorder):
    def __init__(self, ctx: Context | None, decay: float = 0.99, training: bool = True) -> None:
        super().__init__(ctx, training)
        self.decay = decay


class AbsMaxRecorder(_Recorder):
    """The function behind `abs_max_recorder`."""

    def _largest(self, x: NDArray[Any]) -> Any:
        return np.abs(x).max()


class MaxMaxRecorder(_Recorder):
    """The function behind `max_max_recorder`."""


class MinMaxMinMaxRecorder(_Recorder):
    """The function behind `minmax_minmax_recorder`."""


class MaxMvaRecorder(_MovingRecorder):
    """The function behind `max_mva_recorder`."""


class MinMaxMvaRecorder(_MovingRecorder):
    """The function behind `minmax_mva_recorder`."""


def abs_max_recorder(x: Variable, M: Variable, training: bool = True) -> Any:
    """Keep in ``M`` the largest magnitude that ``x`` has had."""
    return AbsMaxRecorder(None, training)(x, M)


def max_max_recorder(x: Variable, M: Variable, training: bool = True) -> Any:
    """Keep in ``M`` the largest value that ``x`` has had."""
    return MaxMaxRecorder(None, training)(x, M)


def minmax_minmax_recorder(x: Variable, m: Variable, M: Variable, training: bool = True) -> Any:
    """Keep in ``m`` and ``M`` the least and the largest value that ``x`` has had."""
    return MinMaxMinMaxRecorder(None, training)(x, m, M)


def max_mva_recorder(x: Variable, M: Variable, decay: float = 0.99, training: bool = True) -> Any:
    """Keep in ``M`` a moving average of the maximum of ``x``."""
    return MaxMvaRecorder(None, decay, training)(x, M)


def minmax_mva_recorder(
    x: Variable, m: Variable, M: Variable, decay: float = 0.99, training: bool = True
) -> Any:
    """Keep in ``m`` and ``M`` moving averages of the minimum and the maximum of ``x``."""
    return MinMaxMvaRecorder(None, decay, training)(x, m, M)


def _one_number(name: str, ndim: int) -> Variable:
    return get_parameter_or_create(name, (1,) * ndim, need_grad=False)


def stored_constant(name: str, ndim: int, value: float) -> Variable:
    """The untrained parameter ``name``, set to one number that broadcasts over ``ndim`` axes."""
    return _one_number(name, ndim).apply(d=value)


class _RecorderCallback:
    """Makes a recorder with its records, and later turns the records into a scale.

    The records cover a whole tensor, so ``axes`` has no effect.
    """

    _recorder: ClassVar[type[_Recorder]]
    _records: ClassVar[tuple[str, ...]] = ("M",)

    def name(self) -> str:
        """That of its recorder's class."""
        return self._recorder.__name__

    @classmethod
    def _records_of(cls, x: Variable, name: str) -> list[Variable]:
        return [_one_number(f"{record}-{name}", x.ndim) for record in cls._records]

    def __call__(self, x: Variable, axes: Sequence[int] = (1,), training: bool = True, name: str = "") -> Any:
        return self._recorder(None, training=training)(x, *self._records_of(x, name))

    @classmethod
    def get_scale_zeropoint(
        cls,
        x: Variable,
        axes: Sequence[int] = (1,),
        narrow_range: bool = False,
        round_method: Enum | str = "NOTROUND",
        name: str = "",
    ) -> tuple[Variable, Variable]:
        """The step that divides the recorded range into 8 bits, and a zero point of 0.

        Args:
            round_method: How to make the step a power of two: "CEIL", "FLOOR", "ROUND" or "NOTROUND".
        """
        method = getattr(round_method, "value", round_method)
        if method not in (*_ROUNDING, "NOTROUND"):
            raise ValueError(f"round_method must be CEIL, FLOOR, ROUND or NOTROUND, got {round_method!r}")
        *least, largest = (record.d.item() for record in cls._records_of(x, name))
        span = largest - least[0] if least else 2 * largest
        if not math.isfinite(span):
            raise ValueError(f"the range recorded for {name!r} is {span}: the graph's values were not finite")
        scale = span / (254 if narrow_range else 255)
        if scale <= 0:
            logger.warning("No range was recorded for %r of shape %s, so its scale is 1", name, x.shape)
            scale = 1.0
        if method in _ROUNDING:
            scale = 2.0 ** _ROUNDING[method](math.log2(scale))
        return stored_constant(f"scale-{name}", x.ndim, scale), stored_constant(
            f"zeropoint-{name}", x.ndim, 0
        )


class AbsMaxRecorderCallback(_RecorderCallback):
    """For a `QATConfig`: a scale from the largest magnitude."""

    _recorder = AbsMaxRecorder


class MaxMaxRecorderCallback(_RecorderCallback):
    """For a `QATConfig`: a scale from the largest value."""

    _recorder = MaxMaxRecorder


class MaxMvaRecorderCallback(_RecorderCallback):
    """For a `QATConfig`: a scale from the moving average of the maximum."""

    _recorder = MaxMvaRecorder


class MinMaxMinMaxRecorderCallback(_RecorderCallback):
    """For a `QATConfig`: a scale from the least and the largest value."""

    _recorder = MinMaxMinMaxRecorder
    _records = ("m", "M")


class MinMaxMvaRecorderCallback(_RecorderCallback):
    """For a `QATConfig`: a scale from the moving averages of the minimum and the maximum."""

    _recorder = MinMaxMvaRecorder
    _records = ("m", "M")
