"""Quantisation-aware training: record the ranges of a network's values, then train it rounded to 8 bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from nbla import converters as GC
from nbla._core import Function, Variable
from nbla.base.logger import logger
from nbla.converters.graph_converter import Replacement, as_list
from nbla.converters.quantization_config import PrecisionMode, QATConfig, QATTensorRTConfig
from nbla.converters.range_recorders import (
    AbsMaxRecorder,
    AbsMaxRecorderCallback,
    MaxMaxRecorder,
    MaxMaxRecorderCallback,
    MaxMvaRecorder,
    MaxMvaRecorderCallback,
    MinMaxMinMaxRecorder,
    MinMaxMinMaxRecorderCallback,
    MinMaxMvaRecorder,
    MinMaxMvaRecorderCallback,
    abs_max_recorder,
    max_max_recorder,
    max_mva_recorder,
    minmax_minmax_recorder,
    minmax_mva_recorder,
)
from nbla.formats import Target
from nbla.parameters.graph_names import functions_of
from nbla.parameters.registry import get_parameters

__all__ = [
    "AbsMaxRecorder",
    "AbsMaxRecorderCallback",
    "FunctionsRankRecorder",
    "MaxMaxRecorder",
    "MaxMaxRecorderCallback",
    "MaxMvaRecorder",
    "MaxMvaRecorderCallback",
    "MinMaxMinMaxRecorder",
    "MinMaxMinMaxRecorderCallback",
    "MinMaxMvaRecorder",
    "MinMaxMvaRecorderCallback",
    "PrecisionMode",
    "QATConfig",
    "QATScheduler",
    "QATTensorRTConfig",
    "QNNState",
    "abs_max_recorder",
    "max_max_recorder",
    "max_mva_recorder",
    "minmax_minmax_recorder",
    "minmax_mva_recorder",
    "qat_default_config",
]

qat_default_config = QATTensorRTConfig()

_ONLY_FOR_TRAINING = ("ImageAugmentation", "Dropout")


class QNNState(Enum):
    """The stage that a `QATScheduler` has reached."""

    NON_QNN = 0
    RECORDING = 1
    TRAINING = 2
    DEPLOYMENT = 3


class FunctionsRankRecorder:
    """A visitor that numbers functions, so that a network's graphs for training and testing agree."""

    def __init__(self, functions_only_for_training: Sequence[str] = _ONLY_FOR_TRAINING) -> None:
        self.functions_only_for_training = functions_only_for_training
        self.functions_ranks: dict[Function, int] = {}

    def __call__(self, f: Function) -> None:
        if f.info.type_name not in self.functions_only_for_training:
            self.functions_ranks.setdefault(f, len(self.functions_ranks))


class _RoundedParameters(GC.FunctionModifier):
    """Stores each quantised parameter as the whole numbers that it rounds to."""

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        x = inputs[0] if f.name == "QuantizeLinear" else None
        if x is None or x not in self._copy.names:
            return None
        whole = self._modify_as_same(f, inputs)
        whole.forward()
        name = f"{self._copy.names[x]}-quantized"
        return self._parameter(name, whole.d, x.get_unlinked_variable(need_grad=False), (x, inputs[1]))


@dataclass
class _Graph:
    output: Variable
    """The caller's variable, which is rewired at each stage."""
    training: bool
    recording: Variable | None = None


class QATScheduler:
    """Changes graphs in place as training goes on: exact, then recording, then quantised.

    Args:
        solver: It is given the parameters that folding makes, and its learning rate is scaled.
    """

    def __init__(self, config: QATConfig = qat_default_config, solver: Any = None) -> None:
        self.config = config
        self.solver = solver
        self.counter = 0
        self.state = QNNState.NON_QNN
        self._graphs: list[_Graph] = []

    def __call__(self, pred: Variable, training: bool = True) -> None:
        """Register the output of a network. Only graphs with ``training`` add to the records."""
        if not isinstance(pred, Variable) or pred.parent is None:
            raise TypeError(f"QATScheduler: pred must be the output of a function, got {pred!r}")
        if self.state is not QNNState.NON_QNN:
            raise RuntimeError("QATScheduler: every graph must be registered before recording begins")
        self._graphs.append(_Graph(pred, training))

    def step(self) -> None:
        """Call this at the start of each iteration."""
        config = self.config
        if config.precision_mode is not PrecisionMode.SIM_QNN:
            raise ValueError(f"QATScheduler: precision_mode must be SIM_QNN, got {config.precision_mode}")
        if config.niter_to_training >= 0 and not 0 <= config.niter_to_recording < config.niter_to_training:
            raise ValueError(
                "QATScheduler: ranges must be recorded before training, but niter_to_recording is "
                f"{config.niter_to_recording} and niter_to_training {config.niter_to_training}"
            )
        if self.counter == config.niter_to_recording:
            self._start_recording()
        elif self.counter == config.niter_to_training:
            self._start_training()
        self.counter += 1

    def _folding(self) -> GC.GraphConverter:
        modifiers: list[GC.FunctionModifier] = []
        if self.config.bn_folding or self.config.bn_self_folding:
            modifiers.append(GC.UnfusedBatchNormalizationModifier())
        if self.config.bn_folding:
            modifiers += GC.BatchNormalizationFoldingModifier()
        if self.config.bn_self_folding:
            modifiers.append(GC.BatchNormalizationSelfFoldingModifier())
        for modifier in modifiers:
            modifier.keep_parameters = True
        return GC.GraphConverter(modifiers)

    def _start_recording(self) -> None:
        folding = self._folding()
        for graph in self._graphs:
            folded = folding.convert(graph.output)
            ranks = FunctionsRankRecorder()
            folded.visit(ranks)
            recorder = GC.QuantizeNonQNNToRecordingModifier(
                ranks.functions_ranks, self.config, graph.training
            )
            graph.recording = GC.GraphConverter(recorder).convert(folded)
            # The weights stand still while their ranges are measured.
            graph.output.rewire_on(GC.GraphConverter(GC.NoGradModifier()).convert(graph.recording))
        self._enter(QNNState.RECORDING)

    def _start_training(self) -> None:
        rounding = GC.GraphConverter(GC.QuantizeRecordingToTrainingModifier({}, self.config))
        for graph in self._graphs:
            if graph.recording:
                graph.output.rewire_on(rounding.convert(graph.recording))
                graph.recording = None
        if self.solver is not None:
            self._update_solver()
        self._enter(QNNState.TRAINING)

    def _update_solver(self) -> None:
        """Hand over what folding made. Parameters that the caller left out of the solver stay out."""
        trained = functions_of(*(graph.output for graph in self._graphs if graph.training))
        used = {x for f in trained for x in f.inputs}
        derived = {
            name: parameter
            for name, parameter in get_parameters().items()
            if parameter in used and ("-folded" in name or "bn-self-folding/" in name)
        }
        self.solver.set_parameters(derived, reset=False, retain_state=True)
        self.solver.set_learning_rate(self.solver.learning_rate() * self.config.learning_rate_scale)

    def _enter(self, state: QNNState) -> None:
        logger.info("Quantisation: %s -> %s at step %d", self.state.name, state.name, self.counter)
        self.state = state

    def save(
        self,
        fname: Target,
        inputs: Variable | Sequence[Variable],
        batch_size: int = 1,
        net_name: str = "net",
        deploy: bool = False,
    ) -> None:
        """Save the graph that was registered for testing, or else the first one, in test mode.

        Args:
            inputs: Its inputs, which the file names ``x0``, ``x1`` and so on. Its output is ``y0``.
            deploy: Store weights as the whole numbers that they round to.
        """
        from nbla.networks.save import save

        if self.state is not QNNState.TRAINING:
            raise RuntimeError("QATScheduler: nothing is quantised until step niter_to_training")
        graph = min(self._graphs, key=lambda graph: graph.training)
        modifiers = GC.TestModeModifier(_ONLY_FOR_TRAINING) if graph.training else []
        output = GC.GraphConverter([modifiers, [_RoundedParameters()] if deploy else []]).convert(
            graph.output
        )
        names = {f"x{i}": x for i, x in enumerate(as_list(inputs))}
        network = {"name": net_name, "batch_size": batch_size, "outputs": {"y0": output}, "names": names}
        executor = {"name": "runtime", "network": net_name, "data": list(names), "output": ["y0"]}
        save(fname, {"networks": [network], "executors": [executor]})
