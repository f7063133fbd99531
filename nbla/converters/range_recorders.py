"""Functions that pass their input on, and keep a record of its range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nbla._core import Context, Variable
from nbla.graph.function import PythonFunction
from nbla.parameters.registry import get_parameter, get_parameter_or_create

_ROUNDING: dict[str, Callable[..., Any]] = {"CEIL": np.ceil, "FLOOR": np.floor, "ROUND": np.rint}


class _Recorder(PythonFunction):
    """Its inputs are ``x`` and the records: ``M`` for the maximum, after ``m`` if it keeps the minimum.

    The records broadcast to ``x``, and each entry covers the elements that it broadcasts to.
    """

    decay: float | None = None

    def __init__(self, ctx: Context | None, training: bool = True) -> None:
        super().__init__(ctx)
        self.training = training

    def _measured(self, x: NDArray[Any]) -> NDArray[Any]:
        return x

    def _update(self, record: Variable, x: NDArray[Any], extreme: np.ufunc) -> None:
        shape = (1,) * (x.ndim - record.ndim) + record.shape
        covered = tuple(axis for axis in range(x.ndim) if shape[axis] == 1)
        seen = np.float32(extreme.reduce(x, covered)).reshape(record.shape)
        if self.decay is None:
            record.d = extreme(record.d, seen)
        else:
            # A record of zero is empty. Averaging with it would make the range too small for a long time.
            record.d = np.where(record.d == 0, seen, self.decay * record.d + (1 - self.decay) * seen)

    def setup_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        x = inputs[0].data.get_data("r")
        outputs[0].d = x
        if self.training:
            self._update(inputs[-1], self._measured(x), np.maximum)
            if len(inputs) == 3:
                self._update(inputs[1], x, np.minimum)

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

    def _measured(self, x: NDArray[Any]) -> NDArray[Any]:
        return np.abs(x)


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


def stored_constant(name: str, values: ArrayLike) -> Variable:
    """The untrained parameter ``name``, set to ``values``."""
    return get_parameter_or_create(name, np.shape(values), need_grad=False).apply(d=values)


def _power_of_two(scale: NDArray[Any], round_method: Enum | str) -> Any:
    method = getattr(round_method, "value", round_method)
    if method not in (*_ROUNDING, "NOTROUND"):
        raise ValueError(f"round_method must be CEIL, FLOOR, ROUND or NOTROUND, got {round_method!r}")
    return 2 ** _ROUNDING[method](np.log2(scale)) if method in _ROUNDING else scale


class NoRangeError(ValueError):
    """The records are still zero, so no scale follows from them."""


class _RecorderCallback:
    """Makes a recorder with its records, and later turns the records into a scale."""

    _recorder: ClassVar[type[_Recorder]]
    _records: ClassVar[tuple[str, ...]] = ("M",)

    def name(self) -> str:
        """That of its recorder's class."""
        return self._recorder.__name__

    def __call__(self, x: Variable, axes: Sequence[int] = (), training: bool = True, name: str = "") -> Any:
        """``x`` through a recorder, which has records for each index along ``axes``."""
        shape = np.ones(x.ndim, int)
        shape[list(axes)] = [x.shape[axis] for axis in axes]
        records = [
            get_parameter_or_create(f"{record}-{name}", shape.tolist(), need_grad=False)
            for record in self._records
        ]
        return self._recorder(None, training=training)(x, *records)

    @classmethod
    def _recorded_range(cls, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Its two ends, with zero between them. A maximum alone stands for both."""
        found = [get_parameter(f"{record}-{name}") for record in cls._records]
        records = [np.array(record.d, np.float64) for record in found if record is not None]
        if not np.isfinite(records).all():
            raise ValueError(f"the range recorded for {name!r} is not finite, as the graph's values were not")
        if records:
            largest = np.maximum(records[-1], 0)
            least = np.minimum(records[0], 0) if len(records) == 2 else -largest
            if np.any(least < largest):
                return least, largest
        raise NoRangeError(f"no range was recorded for {name!r}: run the graph on values other than zero")

    @classmethod
    def get_scale_zeropoint(
        cls,
        x: Variable,
        axes: Sequence[int] = (1,),
        narrow_range: bool = False,
        round_method: Enum | str = "NOTROUND",
        name: str = "",
        dtype: DTypeLike = np.int8,
        zero_point: bool = False,
    ) -> tuple[Variable, Variable]:
        """The step with which the integers of ``dtype`` cover the recorded range, and the integer for zero.

        Args:
            x, axes: Not needed: the results have the shape of the records.
            narrow_range: Leave out the least integer.
            round_method: How to make the step a power of two: "CEIL", "FLOOR", "ROUND" or "NOTROUND".
            zero_point: Cover the range alone. Otherwise it is widened, so that zero is the middle integer.
        """
        if zero_point and "m" not in cls._records:
            raise ValueError(
                f"zero_point needs the least value, which {cls.__name__} does not record. "
                "Use MinMaxMvaRecorderCallback or MinMaxMinMaxRecorderCallback"
            )
        integers = np.iinfo(np.dtype(dtype).name)
        first, last = integers.min + narrow_range, integers.max
        least, largest = cls._recorded_range(name)
        span = largest - least if zero_point else 2 * np.maximum(largest, -least)
        # Any step is exact for a channel of zeros. It gets the widest, which leaves it room to grow.
        span = np.where(span > 0, span, span.max())
        scale = _power_of_two(span / (last - first), round_method)
        if zero_point:
            # The middle of the range gets the middle integer, however the step was rounded.
            zero = np.clip(np.rint((first + last - (least + largest) / scale) / 2), first, last)
        else:
            zero = np.full(scale.shape, (integers.min + last + 1) // 2)
        return stored_constant(f"scale-{name}", scale), stored_constant(f"zeropoint-{name}", zero)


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
