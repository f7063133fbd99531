"""How far inference may round: the setting for graphs, and the choice for each weight of a model."""

from __future__ import annotations

import bisect
import math
import numbers
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla import _core
from nbla._core import ModelCapture

PRECISIONS = ("float32", "bfloat16", "int8")
"""In the order of the core's enumeration."""

KV_CACHES = ("float16",)

Sample: TypeAlias = Mapping[str, ArrayLike]
_Outputs: TypeAlias = Sequence[NDArray[Any]]
_Result = TypeVar("_Result")

# Ranking the weights takes a run for each of them and each of so many samples.
_RANKING_SAMPLES = 4


def checked_precision(precision: object, name: str = "precision") -> str:
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ValueError(f"{name} must be 'float32', 'bfloat16' or 'int8', got {precision!r}")
    return precision


def get_precision() -> str:
    """The precision of `set_precision`."""
    return PRECISIONS[_core.get_precision()]


def set_precision(precision: str) -> None:
    """Let inference round to ``"bfloat16"`` or ``"int8"``, or keep it in ``"float32"``: ``NBLA_PRECISION``.

    Inference is rounded in a planned forward pass on the CPU that has ``clear_buffer=True``, or in which
    nothing needs a gradient. A pass that updates statistics or weights, or computes the gradient of a product
    with ``nn.grad``, rounds no weight. The parameters keep their values, so only the products that get faster
    by it are rounded. This is also the default of ``nbla.onnx.load``, and an ONNX model that runs as a graph
    of variables follows it whatever its own precision. The interpreter never rounds.

    In training, ``"bfloat16"`` rounds the activations that are saved for the backward pass. Unless the
    processor multiplies in bfloat16, the forward pass gives float32's results. These stay float32:

    - A value that anything but products, convolutions, attention, normalisations, sums, multiplications and
      the common activations read, such as an index, a comparison, a logarithm, an exponential, a quotient or
      a loss.
    - The result of a sigmoid or tanh, unless it is only a factor, as a gate is.
    - The positions of a max pooling whose window has more than 256 elements.
    - A value of fewer than 32,768 elements, or one that the program can read, such as an input or a
      ``persistent`` variable.

    Large saved values that need no gradient themselves, such as masks, targets and frozen features, are
    treated alike, and the backward pass drops them. In float32 they happen to stay. As with any dropped
    value, reading one computes it again, or raises if its sources have changed; ``persistent`` keeps it.

    A saved value has 8 significant bits. One that lies within that rounding of a kink, as of a ReLU after a
    normalisation, may get the slope of the other side.
    """
    _core.set_precision(PRECISIONS.index(checked_precision(precision, "the precision (NBLA_PRECISION)")))


class PrecisionReport(NamedTuple):
    """What rounding did to a model's outputs on the samples."""

    error: float
    """The root mean square distance from float32's results, over their spread, for the worst output."""
    samples: int
    weights: dict[str, int]
    """How many of the weights that may be rounded have each precision."""

    def __str__(self) -> str:
        counts = ", ".join(f"{count} in {precision}" for precision, count in self.weights.items())
        return (
            f"The error is {self.error:.2g} on {self.samples} samples (weights: {counts or 'none to round'})"
        )


@dataclass(frozen=True)
class Rounding:
    """A precision for each weight of a model, however often that is captured."""

    precision: str
    exceptions: Mapping[int, str] = field(default_factory=dict)
    """By the weights' keys."""
    keeps_groups: bool = False
    """Products in int8 use no spans, so an error that was measured holds on other processors too."""
    narrows_caches: bool = False
    """The KV cache is float16, as an input and as an output."""

    def of(self, key: int) -> str:
        return self.exceptions.get(key, self.precision)


class RoundableModel:
    """A capture, with the weights in it that may be rounded."""

    def __init__(self, capture: ModelCapture) -> None:
        self._capture, self._weights = capture, capture.roundable_weights()

    @property
    def weight_sizes(self) -> dict[int, int]:
        """The number of elements, by key."""
        return {key: elements for _, elements, _, key in self._weights}

    def rounded(self, rounding: Rounding, stores: bool = False) -> ModelCapture:
        """A copy. With ``stores`` its arrays are narrow, as for a file; the results are the same."""
        chosen = [(*weight, PRECISIONS.index(rounding.of(weight[-1]))) for weight in self._weights]
        return self._capture.rounded(chosen, stores, rounding.keeps_groups, rounding.narrows_caches)


@dataclass(frozen=True)
class PrecisionRequest:
    """The arguments with which a caller asks for a precision."""

    precision: str
    samples: Sequence[Sample] | None = None
    max_error: float | None = None
    kv_cache: str | None = None

    def __post_init__(self) -> None:
        checked_precision(self.precision)
        if self.kv_cache not in (None, *KV_CACHES):
            raise ValueError(f"kv_cache must be 'float16' or None, got {self.kv_cache!r}")
        samples, limit = self.samples, self.max_error
        if samples is not None:
            if not isinstance(samples, Sequence) or not all(isinstance(x, Mapping) for x in samples):
                raise TypeError("samples must be a list of dictionaries, each with the inputs by name")
            if not samples:
                raise ValueError("samples is empty; give at least one, or None")
        if limit is not None:
            if isinstance(limit, bool) or not isinstance(limit, numbers.Real) or not limit >= 0:
                raise ValueError(f"max_error must be a number that is not negative, got {limit!r}")
            if samples is None:
                raise ValueError("max_error needs samples to measure the error on")

    @property
    def rounds(self) -> bool:
        return self.precision != "float32" or self.kv_cache is not None

    @property
    def lowest(self) -> Rounding:
        """With every weight in the precision that is asked for."""
        return Rounding(
            self.precision, keeps_groups=self.max_error is not None, narrows_caches=self.kv_cache is not None
        )

    def choose(
        self,
        runner_for: Callable[[Rounding], Callable[[Sample], _Outputs]],
        weight_sizes: Callable[[], Mapping[int, int]],
    ) -> tuple[Rounding, PrecisionReport | None]:
        """The rounding that meets the request. ``weight_sizes`` is asked once every sample has run."""
        rounding = self.lowest
        if self.samples is None:
            return rounding, None
        samples = self.samples
        expected = for_each_sample(runner_for(Rounding("float32")), samples)
        if not any(np.isfinite(y).any() for outputs in expected for y in outputs):
            raise ValueError("the samples give no finite result, so they cannot measure an error")
        sizes = weight_sizes()

        def error_of(trial: Rounding, count: int = len(samples)) -> float:
            if not trial.narrows_caches and all(trial.of(key) == "float32" for key in sizes):
                return 0.0
            return _error(list(map(runner_for(trial), samples[:count])), expected[:count])

        error = error_of(rounding)
        if self.max_error is not None and error > self.max_error:
            rounding, error = _within(self.max_error, rounding, sizes, error_of)
        counts = Counter(map(rounding.of, sizes))
        report = PrecisionReport(error, len(samples), {p: counts[p] for p in PRECISIONS[::-1] if counts[p]})
        return rounding, report


def for_each_sample(run: Callable[[Sample], _Result], samples: Sequence[Sample]) -> list[_Result]:
    """The results of ``run``. If it raises, the message names the sample."""
    outputs = []
    for number, sample in enumerate(samples):
        try:
            outputs.append(run(sample))
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"sample {number} does not fit the model's inputs: {error}") from error
    return outputs


def _output_error(results: _Outputs, expected: _Outputs) -> float:
    """Of one output, over all samples. It is infinite if a shape differs, or where the values are finite."""
    if [y.shape for y in results] != [y.shape for y in expected]:
        return math.inf
    got, want = (np.concatenate([y.ravel() for y in ys], dtype=np.float64) for ys in (results, expected))
    finite = np.isfinite(want)
    if not np.array_equal(finite, np.isfinite(got)):
        return math.inf
    got, want = got[finite], want[finite]
    if not want.size:
        return 0.0
    return float(np.sqrt(np.mean((got - want) ** 2)) / (want.std() or np.abs(want).max() or 1))


def _error(results: Sequence[_Outputs], expected: Sequence[_Outputs]) -> float:
    return max(map(_output_error, zip(*results, strict=True), zip(*expected, strict=True)))


def _within(
    max_error: float, lowest: Rounding, sizes: Mapping[int, int], error_of: Callable[..., float]
) -> tuple[Rounding, float]:
    """Raise the weights that add most error for their size: to bfloat16, and if need be on to float32."""

    least_error = error_of(replace(lowest, precision="float32"))
    if least_error > max_error:
        raise ValueError(
            f"the float16 cache alone gives an error of {least_error:.2g}, which is over max_error"
        )

    def harm(key: int) -> float:
        alone = replace(lowest, precision="float32", exceptions={key: lowest.precision}, narrows_caches=False)
        return error_of(alone, _RANKING_SAMPLES) ** 2 / sizes[key]

    ranked = sorted(sizes, key=harm, reverse=True)
    higher = PRECISIONS[: PRECISIONS.index(lowest.precision)][::-1]
    raises = [(key, level) for level in higher for key in ranked]
    errors = {len(raises): least_error}

    def holds(count: int) -> bool:
        errors[count] = error_of(replace(lowest, exceptions=dict(raises[:count])))
        return errors[count] <= max_error

    # The error need not fall with each step, but the search ends on a count that was measured to hold.
    count = bisect.bisect_left(range(len(raises)), True, lo=1, key=holds)
    return replace(lowest, exceptions=dict(raises[:count])), errors[count]


set_precision(os.environ.get("NBLA_PRECISION") or "float32")
