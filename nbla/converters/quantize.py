"""The two graphs of quantisation-aware training: one that records ranges, and one that rounds to them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nbla import functions as F
from nbla._core import Function, Variable
from nbla.converters._linear import LINEAR_FUNCTIONS, Linear
from nbla.converters.graph_converter import FunctionModifier, Replacement, as_list, values_of
from nbla.converters.quantization_config import QATConfig
from nbla.converters.range_recorders import NoRangeError, stored_constant
from nbla.parameters.registry import parameter_scope

# Functions that read indices, labels, masks or statistics, which rounding would corrupt.
_NEVER_ROUNDED = """
    Assign BatchNormalization BinaryCrossEntropy BinaryError BoolFill BoolGather BoolScatter
    CategoricalCrossEntropy Embed FusedBatchNormalization FusedConvolution Gather GatherNd MeanSubtraction
    OneHot ScatterAdd ScatterNd SigmoidCrossEntropy Sink SoftmaxCrossEntropy SyncBatchNormalization TopNError
    Where
"""


def _outermost(functions: Iterable[Function], kinds: Iterable[str], from_inputs: bool) -> set[Function]:
    """The functions of ``kinds`` that have no such function between them and one end of the graph."""
    found, shielded = set(), set[Variable]()
    for f in functions:
        near, far = (f.inputs, f.outputs) if from_inputs else (f.outputs, f.inputs)
        hidden = not shielded.isdisjoint(near)
        if f.name in kinds and not hidden:
            found.add(f)
        if f.name in kinds or hidden:
            shielded.update(far)
    return found


def _is_recorder(f: Function) -> bool:
    return bool(f.info.type_name.endswith("Recorder"))


class _QuantizeModifier(FunctionModifier):
    def __init__(self, functions_ranks: Mapping[Function, int], config: QATConfig | None = None) -> None:
        super().__init__()
        self._ranks = functions_ranks
        self._config = config or QATConfig()

    def _scope_of(self, f: Function) -> str:
        return f"{f.info.type_name}-{self._ranks[f]}"

    def _callback(self, name: str) -> Any:
        """The class that records the input ``name``: ``w0`` for a weight, ``x0`` or ``y0`` for the rest."""
        return self._config.recorder_weight if name.startswith("w") else self._config.recorder_activation


class QuantizeNonQNNToRecordingModifier(_QuantizeModifier):
    """Puts a recorder on each weight and activation that is to be quantised.

    Args:
        functions_ranks: The number of each function, from `nbla.utils.qnn.FunctionsRankRecorder`. Graphs
            that number their functions alike share their records. Functions without a number are left out.
        training: Whether the recorders update their records.
    """

    def __init__(
        self, functions_ranks: Mapping[Function, int], config: QATConfig | None = None, training: bool = True
    ) -> None:
        super().__init__(functions_ranks, config)
        self._training = training
        self._skipped: set[Function] = set()
        self._recorded: dict[tuple[Variable, tuple[int, ...]], Variable] = {}

    def _begin(self, outputs: list[Variable]) -> None:
        functions = self._copy.functions
        self._skipped = _outermost(functions, self._config.skip_inputs_layers, from_inputs=True)
        self._skipped |= _outermost(reversed(functions), self._config.skip_outputs_layers, from_inputs=False)

    def finish_up(self) -> None:
        self._recorded.clear()

    def check(self, f: Function) -> bool:
        """Whether ``f`` is to be quantised."""
        if f not in self._ranks or f in self._skipped or f.name in _NEVER_ROUNDED.split():
            return False
        return not self._config.record_layers or f.info.type_name in self._config.record_layers

    def _record(self, x: Variable, name: str, axes: tuple[int, ...] = ()) -> Variable:
        if x.parent and (x, axes) in self._recorded:
            return self._recorded[x, axes]
        recorded: Variable = self._callback(name)()(x, axes=axes, training=self._training, name=name)
        self._recorded[x, axes] = self._recorded[recorded, axes] = recorded
        return recorded

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if not self.check(f):
            return None
        with parameter_scope(self._scope_of(f)):
            if f.name in LINEAR_FUNCTIONS:
                # A bias needs no record: its scale follows from those of the input and the weight.
                axes = Linear.of(f, inputs).output_axes() if self._config.channel_wise else []
                inputs[:2] = self._record(inputs[0], "x0"), self._record(inputs[1], "w0", tuple(axes))
            else:
                inputs = [self._record(x, f"x{i}") for i, x in enumerate(inputs)]
            outputs = as_list(self._modify_as_same(f, inputs))
            if self._config.recorder_position is QATConfig.RecorderPosition.BOTH:
                return [self._record(y, f"y{i}") for i, y in enumerate(outputs)]
        return outputs


class QuantizeRecordingToTrainingModifier(_QuantizeModifier):
    """Replaces each recorder by rounding to the range that it found, and rounds biases to match.

    A tensor without a range stays exact: it was zero throughout, or only a graph for testing has it.

    Args:
        functions_ranks: Not needed, because each recorder's parameters tell their own scope.
    """

    def _begin(self, outputs: list[Variable]) -> None:
        records = [record for f in self._copy.functions if _is_recorder(f) for record in f.inputs[1:]]
        if records and not any(values_of(record).any() for record in records):
            raise NoRangeError(
                "no range was recorded: run a graph that was registered for training between the steps "
                "niter_to_recording and niter_to_training"
            )

    def _replace_recorder(self, x: Variable, record: Variable) -> Any:
        config = self._config
        scope, _, name = self._copy.names[record].rpartition("/M-")
        axes = [axis for axis, size in enumerate(record.shape) if size > 1]
        options = {
            "axes": axes,
            "narrow_range": config.narrow_range,
            "round_method": config.pow2,
            "name": name,
        }
        # A program's own callback need not know of these two, unless it asks for them.
        if config.zero_point or np.dtype(config.dtype) != np.int8:
            options |= {"dtype": config.dtype, "zero_point": config.zero_point}
        try:
            with parameter_scope(scope):
                scale, zero_point = self._callback(name).get_scale_zeropoint(x, **options)
        except NoRangeError:
            return x
        self._copy.names[scale] = f"{scope}/scale-{name}"
        whole = F.quantize_linear(x, scale, zero_point, config.round_mode, config.narrow_range, config.dtype)
        return F.dequantize_linear(whole, scale, zero_point)

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if _is_recorder(f):
            return self._replace_recorder(inputs[0], inputs[-1])
        if f.name not in LINEAR_FUNCTIONS or len(inputs) < 3 or self._config.skip_bias:
            return None
        x, weight, bias = inputs
        scales = [v.parent.inputs[1] for v in (x, weight) if v.parent and v.parent.name == "DequantizeLinear"]
        if len(scales) < 2:
            return None
        # An integer kernel adds the bias to its accumulator, whose unit is the product of the scales.
        unit = values_of(scales[0]).item() * values_of(scales[1])
        if unit.size > 1:
            unit = Linear.of(f, inputs).least_by_output(unit)
        with parameter_scope(self.get_parameter_scope(scales[1])):
            scale = stored_constant(
                "scale-b", unit.reshape(bias.shape if unit.size > 1 else (1,) * bias.ndim)
            )
        # Not quantize_linear: 8 bits would clip the bias, and nnabla misreads a file that asks for more.
        return self._modify_as_same(f, [x, weight, F.round(bias / scale) * scale])
