"""Models for inference that need no Python: .nbla files, and executables with one inside."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla import _core
from nbla.base.logger import logger
from nbla.formats import Target, reading
from nbla.formats.compiled import runner_for, write_compiled
from nbla.graph.precision import PrecisionReport, PrecisionRequest, RoundableModel, Rounding, Sample
from nbla.graph.variants import BatchSizeError, Ends, capture_model, free_sizes_of
from nbla.parameters.registry import get_parameters

__all__ = ["BatchSizeError", "Model", "Port", "PrecisionReport", "load", "save"]

Build: TypeAlias = Callable[..., Ends]
"""Builds a graph for some sizes, and gives its inputs and its outputs by name."""


def save(
    path: str | os.PathLike[str],
    build: Build,
    batch_size: int | Iterable[int] | None = None,
    *,
    sizes: Sequence[str] | None = None,
    precision: str = "float32",
    samples: Sequence[Sample] | None = None,
    max_error: float | None = None,
    kv_cache: str | None = None,
    runner: str | os.PathLike[str] | None = None,
) -> PrecisionReport | None:
    """Write a .nbla file; or, if ``path`` has another suffix or none, an executable.

    A parameter whose name includes a size becomes a guard on that size. Printing a size is harmless.

    Args:
        build: Called as ``inputs, outputs = build(...)``, once or a few times. Each of its parameters
            that has no default is a free size of that name. The results are dictionaries of Variables by
            name. An input takes the dtype of its data. All other leaves are saved with their present values.
        batch_size: The only value or values of the first size.
        sizes: The names of the free sizes, in place of those of the parameters.
        precision: ``"float32"``, ``"bfloat16"`` or ``"int8"``.
        samples: Inputs by name, on which the error of that precision is measured.
        max_error: The weights that matter most keep a higher precision, until that error is at most this.
        kv_cache: With ``"float16"``, an output that extends an input is float16, and so is that input, if
            only matrix products read it. Such a cache takes half the memory, and attention reads it faster.
        runner: For an executable that runs on another platform: nbla's wheel for it, or the runner in that.

    Returns:
        The error, if there are samples.

    Raises:
        BatchSizeError: The program uses a free size as a plain number, or works for none that was tried.
        ValueError: A variable with the shape of a batch was fed, but is not among the inputs.
    """
    request, report = PrecisionRequest(precision, samples, max_error, kv_cache), None
    program = runner_for(path, runner)

    def rounded(capture: _core.ModelCapture) -> _core.ModelCapture:
        nonlocal report
        model = RoundableModel(capture)
        rounding, report = request.choose(partial(_runner, model), lambda: model.weight_sizes)
        return model.rounded(rounding, stores=True)

    names = free_sizes_of(build) if sizes is None else list(sizes)
    listed = [] if batch_size is None else sorted(set(_core.as_integers(batch_size, "batch_size")))
    if batch_size is not None and not (names and listed and listed[0] >= 1):
        raise ValueError(f"batch_size must be one or more positive numbers for build, got {batch_size}")
    # Running a model needs none of these imports.
    from nbla.networks.training_mode import warn_of_training_mode

    rewrite = rounded if request.rounds or samples else None
    pieces, outputs = capture_model(
        build, names, listed, lambda: get_parameters(grad_only=False).values(), rewrite
    )
    write_compiled(path, program, pieces)
    if kv_cache and all(x.dtype != kv_cache for x in load(path).inputs):
        logger.warning("The model has no KV cache that grows along a free size, so kv_cache changed nothing")
    warn_of_training_mode("The compiled model", outputs)
    return report


def _runner(captured: RoundableModel, rounding: Rounding) -> Callable[[Sample], Sequence[NDArray[Any]]]:
    model = Model(captured.rounded(rounding).session())
    return lambda sample: model(**sample) if len(model.outputs) > 1 else [model(**sample)]


class Port(NamedTuple):
    """An input or output of a `Model`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]
    """It has the name of each free size, and None for a size that only a run tells."""


def _as_input(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the input {name!r} must hold booleans, integers or floats, got {array.dtype}")
    dtype = np.float64 if array.dtype.itemsize > 8 else array.dtype.newbyteorder("=")
    return np.require(array, dtype, ["A"])


class Model:
    """A model that `load` has opened. Calls from several threads run at once."""

    def __init__(self, session: _core.ModelSession) -> None:
        self._session = session
        self.inputs, self.outputs = (tuple(map(Port._make, ports)) for ports in session.ports())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a deploy.Model cannot be pickled or copied; call deploy.load in each process")

    def __call__(self, /, *inputs: ArrayLike, **named: ArrayLike) -> Any:
        """Run on NumPy arrays, given in order or by name. Several outputs come as a tuple."""
        names = [port.name for port in self.inputs]
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            raise TypeError(
                f"the model takes the inputs {names}, got {len(inputs)} by position and {list(named)} by name"
            )
        given = dict(zip(names, inputs, strict=False)) | named
        arrays = [_as_input(name, given[name]) for name in names]
        outputs = self._session.run(arrays)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def load(file: Target) -> Model:
    """Open a .nbla file, or the model in an executable, and check all of it."""
    with reading(file) as stream:
        if isinstance(file, str | os.PathLike):
            name = os.fsdecode(file).encode(errors="backslashreplace").decode()
            return Model(_core.ModelSession.from_file(os.fsencode(file), name))
        return Model(_core.ModelSession.from_bytes(stream.read()))
