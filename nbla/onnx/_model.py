"""An imported model, which runs on arrays and builds graphs on variables."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, defs

import nbla.functions as F
from nbla._core import NdArray, Variable, current_capture, plain_shape, spilled_array
from nbla.base.logger import logger
from nbla.formats import FormatError, Target, describe, reading
from nbla.graph.auto_forward import get_auto_forward
from nbla.graph.precision import (
    PrecisionReport,
    PrecisionRequest,
    Rounding,
    Sample,
    for_each_sample,
    get_precision,
)
from nbla.networks import DECLARES_DTYPE
from nbla.networks.dtypes import declare_dtype
from nbla.onnx._adapters import NodeAdapters
from nbla.onnx._captured import CapturedRuns
from nbla.onnx._graph import Graph
from nbla.onnx._graph_runs import GraphRuns
from nbla.onnx._import import (
    dtypes,
    ops,  # noqa: F401 (it fills the registry)
)
from nbla.onnx._import.parsing import Extent, parse_model
from nbla.onnx._import.program import Array, Signature, UnsupportedError
from nbla.onnx._import.reading import Reader, opsets_of
from nbla.onnx._import.registry import OLDEST_OPSET
from nbla.onnx._import.tensor import Constant, Tensor, call
from nbla.onnx._import.tracing import Trace
from nbla.onnx._import.value_sizes import TraceOfValueSizes
from nbla.parameters import registry
from nbla.parameters.imported import ImportedModel, ImportedWeights
from nbla.parameters.loading import overwrite, read_variables
from nbla.parameters.registry import ADAPTER
from nbla.parameters.tuning import freeze_among, unfreeze_among


def _as_output(y: Tensor) -> Variable:
    """A variable of its own that has the tensor's dtype."""
    if y.dtype == dtypes.FLOAT32:
        source = y.variable.parent
        while source is not None and source.name == "Reshape":
            source = source.inputs[0].parent
        is_float32 = source is not None and source.arguments.get("dtype", "float32") == "float32"
        return F.identity(y.variable) if is_float32 else y.variable * 1  # type: ignore[no-any-return]
    result: Variable = call("TypedCast", (y.exact,), y.dtype.name)
    assert result.parent is not None
    result.parent.tags[DECLARES_DTYPE] = not y.is_wide
    return result


def _set_aside(x: Array) -> Array:
    """A copy that takes no memory until it is read, if it can be spilled."""
    spilled = spilled_array([x.nbytes], np.uint8, [x.tobytes()])
    return x.copy() if spilled is None else spilled.view(x.dtype).reshape(x.shape)


class Model(ImportedModel):
    """An ONNX model, from `load`. Call it on NumPy arrays to run it, or on Variables to build its graph.

    Floats in initializers and ``Constant`` nodes become parameters under their own names; where a graph has
    weights in initializers, a ``Constant`` must be part of a layer. Running statistics are frozen. Scales of
    quantization and resizing are constants, and so are single numbers unless they are a layer's weight or
    bias. Dropout and batch normalisation do what the model says, which is inference in most.

    A call on arrays captures the model again for sizes or values that take another path through it, and after
    a parameter has changed. It builds an ordinary graph instead under a GPU or half-precision context, with
    function hooks, with planning off, while the program holds a parameter's ``.d``, on the first call after a
    parameter has changed, and once 16 captures have not been enough. The model keeps such a graph for each of
    the last 16 sets of shapes, and threads take turns on them.

    Attributes:
        inputs, outputs: The `Signature` of each, by name and in order.
        name: That of its graph.
    """

    def __init__(
        self, proto: ModelProto, path: Path | None = None, left_in_file: Mapping[bytes, Extent] | None = None
    ) -> None:
        opsets = opsets_of(proto)
        if not proto.HasField("graph") or not opsets:
            raise FormatError("it is not an ONNX model: it has no graph, or names no opset")
        reader = Reader(path, proto.functions, left_in_file)
        self._block = block = reader.graph(proto.graph, opsets, {})
        if opsets.get("", 0) > defs.onnx_opset_version():
            newest = defs.onnx_opset_version()
            reader.problems.insert(
                0, f"opset {opsets['']}: this onnx package knows up to {newest}; update it"
            )
        if reader.problems:
            hint = f" (opsets before {OLDEST_OPSET} are not supported)" * (opsets.get("", 99) < OLDEST_OPSET)
            listed = "".join(f"\n  {problem}" for problem in dict.fromkeys(reader.problems))
            raise UnsupportedError(f"the model uses what nbla does not support{hint}:{listed}")
        if block.captured:
            raise FormatError(
                f"it reads {block.captured[0]!r}, which is no input, initializer or node's output"
            )
        self.inputs = {
            name: block.signatures[name] for name in block.inputs if name not in block.initializers
        }
        self.outputs = {name: block.signatures[name] for name in block.outputs}
        self.name: str = proto.graph.name
        self._report: PrecisionReport | PrecisionRequest | None = None  # A request is yet to be measured.
        self._parameters = reader.parameters
        self._is_settled = False  # Whether it is known which weights the program means.
        self._adapters = NodeAdapters()
        self._prepare_runs(rounding=None, is_tuned=False)

    def _prepare_runs(self, rounding: Rounding | None, is_tuned: bool) -> None:
        """All that a copy of the model makes anew."""
        self._imported = ImportedWeights(self._parameters, registry.get_current_parameter_scope(), is_tuned)
        self._folded: dict[str, Any] = {}  # Constants that no input has a say in.
        self._captured = CapturedRuns(self._block.signatures, self._parameters)
        self._captured.set_rounding(rounding)
        self._graphs = GraphRuns()
        self._lock = threading.Lock()

    def __getstate__(self) -> tuple[dict[str, Any], Rounding | None, bool]:
        made_anew = ("_imported", "_folded", "_captured", "_graphs", "_lock")
        attributes = {name: x for name, x in vars(self).items() if name not in made_anew}
        return attributes, self._captured.rounding, self._imported.is_tuned()

    def __setstate__(self, state: tuple[dict[str, Any], Rounding | None, bool]) -> None:
        attributes, rounding, is_tuned = state
        vars(self).update(attributes)
        self._prepare_runs(rounding, is_tuned)

    def get_parameters(self, grad_only: bool = True) -> dict[str, Variable]:
        """The weights by name, for a solver. With ``grad_only`` off, also statistics and frozen ones."""
        return {name: p for name, p in self._parameters.items() if p.need_grad or not grad_only}

    def freeze(self, *patterns: str) -> None:
        """As `nbla.freeze`, for the model's weights."""
        freeze_among(self._parameters, patterns)

    def unfreeze(self, *patterns: str) -> None:
        """Undo `freeze`. Running statistics stay untrained."""
        unfreeze_among(self._parameters, patterns)

    def add_adapters(self, *patterns: str, rank: int = 8, alpha: float | None = None) -> None:
        """As `nbla.add_adapters`, for the weights of MatMul and Gemm nodes outside branches and loops."""
        with self._graphs.outdating(), self._lock:
            self._adapters.add(self._block, self._parameters, patterns, rank, alpha)

    def save_parameters(self, path: Target, extension: str = ".h5") -> None:
        """Write the weights and statistics, in any format of `nbla.save_parameters`."""
        registry.save_parameters(path, self._parameters, extension)

    def load_parameters(self, path: Target, extension: str = ".h5", raise_if_missing: bool = True) -> None:
        """Take a file's weights, in place, so that every graph sees them. If that fails, nothing has changed.

        Args:
            extension: The format of a file object whose name does not tell it.
            raise_if_missing: Raise if the file lacks a weight that is trained. Otherwise that one stays.
        """
        stored = read_variables(path, extension)
        found = {name: p for name, p in self._parameters.items() if name in stored}
        if self._parameters and not found:
            first = next(iter(self._parameters))
            raise ValueError(f"{describe(path)} holds none of the model's parameters, such as {first!r}")
        for name in stored:
            if name not in found and name.partition(f"{ADAPTER}/")[0] in self._parameters:
                raise ValueError(f"{describe(path)} has adapters, such as {name!r}. Call add_adapters first")
        missing = [name for name in self.get_parameters() if name not in stored]
        if missing and raise_if_missing:
            raise ValueError(
                f"{describe(path)} lacks {len(missing)} of the model's parameters, such as {missing[0]!r}"
            )
        with self._graphs.outdating(), self._lock:
            overwrite(found, stored, path)
            self._is_settled = True

    def _load_tuned(self, path: Target) -> None:
        """For commands that convert the model: `load_parameters`, with the adapters that the file has."""
        for name, stored in read_variables(path, ".h5").items():
            weight = name.removesuffix(f"{ADAPTER}/down")
            if name not in self._parameters and weight in self._parameters and stored.ndim == 2:
                self.add_adapters(weight, rank=stored.shape[1])
        self.load_parameters(path)

    @property
    def precision_report(self) -> PrecisionReport | None:
        """The error on the samples of `load`. Without ``max_error``, the first read measures it."""
        report = self._report
        if isinstance(report, PrecisionRequest):
            self._report = report = self._measure(report)[1]
        return report

    def _round(self, request: PrecisionRequest) -> None:
        rounding = request.lowest
        if request.max_error is not None:
            rounding, self._report = self._measure(request)
            logger.info("%s", self._report)
        elif request.samples is not None:
            self._report = replace(request, samples=for_each_sample(self._checked_copy, request.samples))
        self._captured.set_rounding(rounding if request.rounds else None)

    def _checked_copy(self, sample: Sample) -> Sample:
        needed = {
            name for node in self._block.nodes_between(sample, list(self.outputs)) for name in node.reads
        }
        if missing := [name for name in self.inputs if name in needed and name not in sample]:
            raise ValueError(f"the input {missing[0]!r} is missing")
        return {name: _set_aside(self._as_array(name, x)) for name, x in sample.items()}

    def _measure(self, request: PrecisionRequest) -> tuple[Rounding, PrecisionReport | None]:
        """On captures of its own, whose packed weights go with them."""
        trials = CapturedRuns(self._block.signatures, self._parameters)

        def runner_for(rounding: Rounding) -> Callable[[Sample], list[Array]]:
            trials.set_rounding(rounding)
            return lambda sample: self._run(trials, sample, list(self.outputs))

        return request.choose(runner_for, trials.weight_sizes)

    def _refuse_stray_weights(self) -> None:
        """A program that called `nbla.load_parameters` before the import may mean the file for this model."""
        if not self._is_settled and (name := self._imported.first_other(registry.unclaimed_parameters())):
            raise ValueError(
                f"nn.load_parameters read other values for {name!r}, but an ONNX model keeps its weights to "
                "itself. Call the model's own load_parameters, or nn.clear_parameters if they are not for it"
            )
        self._is_settled = True

    def _by_name(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        if len(inputs) > len(self.inputs):
            raise TypeError(f"the model's inputs are {list(self.inputs)}, got {len(inputs)} of them")
        given = dict(zip(self.inputs, inputs, strict=False))
        if repeated := given.keys() & named.keys():
            raise TypeError(f"the input {repeated.pop()!r} is given twice")
        return given | dict(named)

    def _signature(self, name: str, shape: tuple[int, ...]) -> Signature:
        """Of an input that is to have ``shape``."""
        if name not in self.inputs and name not in self._block.inputs:
            raise ValueError(f"the model has no input {name!r}; its inputs are {list(self.inputs)}")
        signature = self._block.signatures[name]
        if signature.shape is not None and (
            len(shape) != len(signature.shape)
            or any(isinstance(a, int) and a != b for a, b in zip(signature.shape, shape, strict=True))
        ):
            raise ValueError(f"the input {name!r} must have the shape {signature.shape}, got {shape}")
        return signature

    def _as_array(self, name: str, values: ArrayLike) -> Array:
        given = values.get_data("r") if isinstance(values, NdArray) else np.asarray(values)
        dtype = self._signature(name, given.shape).dtype or given.dtype
        if given.dtype == dtype and dtype in dtypes.CODES:
            return given
        if given.dtype.newbyteorder("=") in dtypes.CODES:
            converted = Constant(given, dtype).array
            if dtype in dtypes.FLOATS or np.array_equal(converted, given):
                return converted
        raise TypeError(f"the input {name!r} must be {dtype}, which cannot hold these {given.dtype} values")

    def _as_feed(self, name: str, values: ArrayLike) -> Array:
        """float16 for a float32 input may be a cache, which must stay where it is to grow."""
        is_float16 = isinstance(values, np.ndarray) and values.dtype == dtypes.FLOAT16
        if is_float16 and self._signature(name, np.shape(values)).dtype == dtypes.FLOAT32:
            return np.asarray(values)
        return self._as_array(name, values)

    def _trace(self, trace: Trace, inputs: dict[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        self._refuse_stray_weights()
        block = self._block
        folded = self._folded if inputs.keys() <= self.inputs.keys() else {}
        scope = {**block.initializers, **folded, **inputs}
        nodes = block.nodes_between(scope, outputs)
        produced = {name for node in nodes for name in node.outputs}
        for name in (*(name for node in nodes for name in node.reads), *outputs):
            if name in self.inputs and name not in inputs:
                raise ValueError(f"the input {name!r} is missing")
            if name not in scope and name not in produced:
                raise ValueError(f"the model has no value {name!r}; its outputs are {list(self.outputs)}")
        with trace.active():
            for node in nodes:
                trace.add(node, scope)
                self._adapters.apply(node, scope)
                if all(name in folded or name in block.initializers for name in node.reads):
                    results = {name: scope[name] for name in node.outputs if name}
                    folded.update((name, y) for name, y in results.items() if isinstance(y, Constant))
        for name in outputs:
            if not isinstance(scope[name], Tensor):
                raise UnsupportedError(f"the output {name!r} is not a tensor")
        return [scope[name] for name in outputs]

    def _output_names(self, outputs: str | Sequence[str] | None) -> list[str]:
        return (
            list(self.outputs) if outputs is None else [outputs] if isinstance(outputs, str) else [*outputs]
        )

    def graph(
        self,
        inputs: Mapping[str, Sequence[int] | Variable] | None = None,
        *,
        outputs: str | Sequence[str] | None = None,
        sizes: Mapping[str, int] | None = None,
        values: Mapping[str, ArrayLike] | None = None,
    ) -> Graph:
        """Build a new graph for fixed shapes. Under `nbla.auto_forward` it is computed as well.

        Args:
            inputs: By name, a shape or a Variable to build on. Any other input gets its declared shape.
            outputs: The names of any of the model's values; by default, its outputs.
            sizes: For the symbolic sizes in declared shapes, such as ``{"batch": 1}``.
            values: Inputs that are to be constants. The graph's shapes and steps may depend on these alone.
        """
        tensors: dict[str, Tensor] = {
            name: Constant(np.array(self._as_array(name, x))) for name, x in (values or {}).items()
        }
        variables, made_up = {}, {}
        for name in dict.fromkeys([*self.inputs, *(inputs or {})]):
            if name in tensors:
                continue
            x = inputs[name] if inputs and name in inputs else self._declared_shape(name, sizes or {})
            variable = x if isinstance(x, Variable) else Variable(x, need_grad=False)
            dtype = self._signature(name, variable.shape).dtype or dtypes.FLOAT32
            if variable is not x:
                declare_dtype(variable, dtype)
                made_up[variable] = np.broadcast_to(np.ones((), variable.data.dtype), plain_shape(variable))
            variables[name], tensors[name] = variable, Tensor.typed(dtype, variable)
        names, capture = self._output_names(outputs), current_capture()
        if capture is not None and capture.reads_values:
            trace: Trace = TraceOfValueSizes(capture, variables.values(), made_up, takes_branches=False)
        else:
            trace = Trace(variables.values(), have_values=get_auto_forward())
        with self._lock, self._as_layer():
            results = self._trace(trace, tensors, names)
        with trace.active(), self._as_layer():
            roots = {name: _as_output(y) for name, y in zip(names, results, strict=True)}
        for y in roots.values() if get_auto_forward() else ():
            trace.compute(y)
        return Graph(variables, roots, self._parameters)

    def _declared_shape(self, name: str, sizes: Mapping[str, int]) -> list[int]:
        declared = self.inputs[name].shape
        shape = [sizes.get(size) if isinstance(size, str) else size for size in declared or ()]
        if declared is None or None in shape:
            raise ValueError(f"give a shape for the input {name!r}, which is declared as {declared}")
        return [size for size in shape if size is not None]

    def _build_outputs(
        self, trace: Trace, inputs: dict[str, Tensor], names: Sequence[str]
    ) -> list[tuple[Variable, dtypes.DType]]:
        with self._lock:
            results = self._trace(trace, inputs, names)
        with trace.active():
            return [(_as_output(y), y.dtype) for y in results]

    def _build_for_capture(
        self, trace: Trace, inputs: dict[str, Tensor], names: Sequence[str]
    ) -> list[tuple[Variable, dtypes.DType]]:
        self._graphs.clear()  # They would hold another copy of the packed weights.
        return self._build_outputs(trace, inputs, names)

    def run(
        self, inputs: Mapping[str, ArrayLike], outputs: str | Sequence[str] | None = None
    ) -> dict[str, Array]:
        """Compute the outputs, or any other values by name. Threads that share the model run at once."""
        names = self._output_names(outputs)
        return dict(zip(names, self._run(self._captured, inputs, names), strict=True))

    def _run(self, captured: CapturedRuns, inputs: Mapping[str, ArrayLike], names: list[str]) -> list[Array]:
        feeds = {name: self._as_feed(name, inputs[name]) for name in sorted(inputs)}
        return captured.run(
            feeds,
            names,
            self._build_for_capture,
            lambda arrays: self._graphs.run(arrays, names, self._build_outputs),
        )

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of several. If an input is a Variable, they are Variables of a new graph."""
        given = self._by_name(inputs, named)
        variables = {name: x for name, x in given.items() if isinstance(x, Variable)}
        if variables:
            values = {name: x for name, x in given.items() if name not in variables}
            if missing := [name for name in self.inputs if name not in given]:
                raise ValueError(f"the input {missing[0]!r} is missing")
            results: list[Any] = list(self.graph(variables, values=values).outputs.values())
        else:
            results = list(self.run(given).values())
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        def listed(signatures: Mapping[str, Signature]) -> str:
            return ", ".join(
                f"{name}: {dtype}{list(shape or ())}" for name, (dtype, shape) in signatures.items()
            )

        return f"<ONNX model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"


def load(
    source: Target | bytes | ModelProto,
    *,
    precision: str | None = None,
    samples: Sequence[Sample] | None = None,
    max_error: float | None = None,
    kv_cache: str | None = None,
) -> Model:
    """Import a model from a path, a binary file object, its bytes or an ``onnx.ModelProto``.

    Without ``max_error``, the samples are only checked and copied, and the first read of ``precision_report``
    runs them. So a server that never reads it holds no float32 model. With it, ranking the weights takes a
    run on up to four samples for each.

    Args:
        precision: ``"float32"``, ``"bfloat16"`` or ``"int8"``, for runs on arrays. By default it is that of
            `nbla.set_precision`. The parameters stay as they are.
        samples: Inputs by name, on which ``precision_report`` measures the error.
        max_error: The weights that matter most keep a higher precision, until that error is at most this.
        kv_cache: With ``"float16"``, an output that extends an input is float16, and so is that input, if
            only matrix products read it. Such a cache takes half the memory, and attention reads it faster.

    Raises:
        UnsupportedError: It lists every op, attribute and type of the model that nbla lacks.
        ValueError: The file is damaged, or a sample does not fit the inputs.
    """
    request = PrecisionRequest(
        get_precision() if precision is None else precision, samples, max_error, kv_cache
    )
    model = _open(source)
    model._round(replace(request, kv_cache=kv_cache or own_kv_cache(model)))
    return model


def own_kv_cache(model: Model) -> str | None:
    """In a model that takes float16 and no float32, any cache is float16 by the file's own word."""
    taken = {signature.dtype for signature in model.inputs.values()}
    return "float16" if dtypes.FLOAT16 in taken and dtypes.FLOAT32 not in taken else None


def _open(source: Target | bytes | ModelProto) -> Model:
    if isinstance(source, ModelProto):
        return Model(source)
    if isinstance(source, bytes):
        return _read(io.BytesIO(source), None)
    with reading(source) as stream:
        return _read(stream, Path(source) if isinstance(source, str | os.PathLike) else None)


def _read(stream: IO[bytes], path: Path | None) -> Model:
    proto, left_in_file = parse_model(stream if stream.seekable() else io.BytesIO(stream.read()))
    return Model(proto, path, left_in_file)
