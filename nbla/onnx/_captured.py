"""Running a model from captures of it, each of which serves all the inputs that pass its guards."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nbla import _core
from nbla._core import ModelCapture, ModelSession, Variable, ancestors, capturing
from nbla.graph.capture import Capture
from nbla.graph.context import get_current_context
from nbla.graph.precision import RoundableModel, Rounding
from nbla.onnx._import.dtypes import FLOAT16, FLOAT32, DType
from nbla.onnx._import.program import Array, Signature
from nbla.onnx._import.tensor import Tensor, storable
from nbla.onnx._import.tracing import Trace
from nbla.onnx._import.value_sizes import TraceOfValueSizes

MAX_VARIANTS = 16
"""How many captures a model keeps."""

Arrays: TypeAlias = list[Array]
Build: TypeAlias = Callable[[Trace, dict[str, Tensor], Sequence[str]], list[tuple[Variable, DType]]]
"""Builds the named outputs on the inputs, and gives each with its dtype."""


class _Variant(NamedTuple):
    key: object
    session: ModelSession
    dtypes: list[DType]
    reads_values: bool
    source: RoundableModel | None
    """What the session is made from, if it rounds."""

    def run(self, arrays: Arrays) -> Arrays | None:
        try:
            results = self.session.run(arrays, may_refuse=True)
        except (ValueError, RuntimeError):
            if not self.reads_values:
                raise
            return None  # The values fail a guard, or a function on a path that they do not take.
        if results is None:
            return None
        return [
            y if _is_narrowed(y, dtype) else y.astype(dtype, copy=False)
            for y, dtype in zip(results, self.dtypes, strict=True)
        ]


def _is_narrowed(x: Array, declared: DType | None) -> bool:
    """As a cache is under ``kv_cache="float16"``."""
    return bool(x.dtype == FLOAT16 and declared is not None and declared == FLOAT32)


def _is_plain_inference() -> bool:
    """A session runs planned, on the CPU, in float32, and shows no function to a hook."""
    return (
        list(get_current_context().backend[:1]) in (["cpu:float"], ["cpu"])
        and not (_core.function_pre_hooks or _core.function_post_hooks)
        and _core.get_plan_mode() != "off"
    )


def _free_shapes(
    feeds: Mapping[str, Array], signatures: Mapping[str, Signature]
) -> tuple[list[list[int | str]], dict[str, int]]:
    """The inputs' shapes with a name for each free size, and the sizes that the names have now.

    Axes share a free size if they have one symbol and are equal, since models often misuse a symbol.
    """
    names: dict[tuple[Hashable, int], str] = {}
    shapes = []
    for name, x in feeds.items():
        shape: list[int | str] = []
        for axis, symbol in enumerate(signatures[name].shape or [None] * x.ndim):
            if isinstance(symbol, int):
                shape.append(symbol)
            else:
                shape.append(names.setdefault((symbol or (name, axis), x.shape[axis]), f"size {len(names)}"))
        shapes.append(shape)
    return shapes, {name: size for (_, size), name in names.items()}


class CapturedRuns:
    """The captures of one model. They hold its parameters' values, so they go when those change."""

    def __init__(self, signatures: Mapping[str, Signature], parameters: Mapping[str, Variable]) -> None:
        self._signatures, self._parameters = signatures, parameters
        self.rounding: Rounding | None = None
        self._has_run = False
        self._versions: list[int] | None = None
        self._variants: list[_Variant] = []  # The last used comes first. Threads replace the list whole.
        self._inexpressible: set[Hashable] = set()  # The kinds of call that only a graph can answer.

    def set_rounding(self, rounding: Rounding | None) -> None:
        self.rounding, self._has_run = rounding, False
        self._variants = [
            variant._replace(session=variant.source.rounded(rounding).session())
            for variant in self._variants
            if variant.source and rounding
        ]

    def weight_sizes(self) -> dict[int, int]:
        """Of the weights that may be rounded, in the captures made since there is a rounding."""
        sources = [variant.source for variant in self._variants if variant.source]
        return {key: size for source in sources for key, size in source.weight_sizes.items()}

    def run(
        self,
        feeds: Mapping[str, Array],
        outputs: Sequence[str],
        build: Build,
        as_graph: Callable[[Mapping[str, Array]], Arrays],
    ) -> Arrays:
        """The outputs. Where no capture can give them, ``as_graph`` does."""
        versions = _core.versions_of(self._parameters.values())
        # A capture costs more than a graph, so it waits for a second call if each may follow a training step.
        # But only a capture rounds.
        has_changed = self._has_run and versions != self._versions
        may_be_training = has_changed and self.rounding is None
        if has_changed:
            self._variants = []
        self._has_run, self._versions = True, versions
        key = tuple(outputs), tuple([(name, x.ndim, self._dtype_of(name, x)) for name, x in feeds.items()])
        if versions is None or may_be_training or key in self._inexpressible or not _is_plain_inference():
            return as_graph(self._widened(feeds))
        arrays = [_aligned(x if x.dtype == FLOAT16 else storable(x)) for x in feeds.values()]
        # The versions are compared again, since a slow thread may have put an outdated variant back.
        wanted = key, versions
        candidates = [variant for variant in self._variants if variant.key == wanted]
        if len(candidates) > 1:
            candidates.sort(key=lambda variant: not variant.session.has_plan_for(arrays))
        # A model that needs so many has probably fixed its sizes, and then graphs are cheaper.
        new = self._new_variant(wanted, feeds, outputs, build) if len(candidates) < MAX_VARIANTS else ()
        for variant in itertools.chain(candidates, new):
            results = variant.run(arrays)
            if results is not None:
                others = [other for other in self._variants if other is not variant]
                self._variants = [variant, *others[: MAX_VARIANTS - 1]]
                return results
        results = as_graph(self._widened(feeds))  # If the inputs are at fault, this says so.
        self._inexpressible.add(key)
        self._variants = [variant for variant in self._variants if variant.key != wanted]
        return results

    def _dtype_of(self, name: str, feed: Array) -> DType:
        return FLOAT32 if _is_narrowed(feed, self._signatures[name].dtype) else feed.dtype

    def _widened(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return {name: x.astype(self._dtype_of(name, x), copy=False) for name, x in feeds.items()}

    def _new_variant(
        self, key: object, feeds: Mapping[str, Array], outputs: Sequence[str], build: Build
    ) -> Iterator[_Variant]:
        """One capture, made only when it is asked for; or none."""
        # Arrays that values leave empty first go the long way, which serves other values too.
        for shortens_empties in (False, True):
            capture = Capture(reads_values=True)
            try:
                session, dtypes, source = self._capture(
                    capture, self._widened(feeds), outputs, build, shortens_empties
                )
            except (ValueError, RuntimeError):
                if not capture.has_read_values:
                    return
                continue
            variant = _Variant(key, session, dtypes, capture.has_read_values, source)
            del capture  # It holds the graph of variables.
            yield variant
            return

    def _capture(
        self,
        capture: Capture,
        feeds: Mapping[str, Array],
        outputs: Sequence[str],
        build: Build,
        shortens_empties: bool,
    ) -> tuple[ModelSession, list[DType], RoundableModel | None]:
        shapes, examples = _free_shapes(feeds, self._signatures)
        stored_dtypes = [storable(np.empty(0, x.dtype)).dtype for x in feeds.values()]
        inputs = {}
        with capturing(capture):
            sizes = {
                name: capture.free_size(k, name, size) for k, (name, size) in enumerate(examples.items())
            }
            for name, shape, dtype in zip(feeds, shapes, stored_dtypes, strict=True):
                inputs[name] = Variable(
                    [sizes[n] if isinstance(n, str) else n for n in shape], need_grad=False
                )
                if dtype != FLOAT32:
                    inputs[name].data.cast(dtype)
            tensors = {name: Tensor.typed(feeds[name].dtype, x) for name, x in inputs.items()}
            values = {x: storable(feeds[name]) for name, x in inputs.items()}
            trace = TraceOfValueSizes(capture, inputs.values(), values, True, shortens_empties)
            results = build(trace, tensors, outputs)
            capture.note_foreign_functions(ancestors([y for y, _ in results]))
        model = ModelCapture(list(examples))
        # The ports are numbered, since a value may be asked for twice.
        capture.add_to(
            model,
            {str(place): x for place, x in enumerate(inputs.values())},
            {str(place): y for place, (y, _) in enumerate(results)},
        )
        model.declare_inputs(shapes)
        model.declare_input_dtypes(stored_dtypes)
        dtypes = [dtype for _, dtype in results]
        if self.rounding is None:
            return model.session(), dtypes, None
        source = RoundableModel(model)
        return source.rounded(self.rounding).session(), dtypes, source


def _aligned(x: Array) -> Array:
    return x if x.flags.aligned else x.copy()
