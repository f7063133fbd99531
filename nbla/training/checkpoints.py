"""Saving and restoring a whole run: parameters, solvers, iterators and random state."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbla import _core
from nbla._core import Variable
from nbla.formats import FormatError, Target, atomic_write, blaming, reading
from nbla.formats.checkpoint import read_checkpoint, write_checkpoint
from nbla.formats.states import StoredState
from nbla.graph import random as seeds
from nbla.graph.marks import frozen
from nbla.modules.module import Module
from nbla.parameters import registry
from nbla.parameters.tuning import set_frozen
from nbla.solvers.base import Solver

Restore = Callable[[], object]


class _Part(NamedTuple):
    """One thing whose state a checkpoint holds."""

    kind: str
    state: Callable[[], Any]
    prepare: Callable[[Any], Restore]
    """Raises unless a stored state fits. It changes nothing, and gives the function that does."""
    variables: Mapping[str, Variable] = {}


def _require_same_names(kind: str, stored: Collection[str], present: Collection[str]) -> None:
    if missing := [name for name in present if name not in stored]:
        raise ValueError(f"the file lacks the {kind} {missing[0]!r}")
    if extra := [name for name in stored if name not in present]:
        raise ValueError(f"the file has the {kind} {extra[0]!r}, but this run does not")


def _require_shape(name: str, values: Any, variable: Variable) -> None:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
        raise ValueError(f"{name!r} is no array of numbers")
    if values.shape != variable.shape:
        raise ValueError(f"{name!r} has shape {values.shape} in the file, but {variable.shape} in this run")


def _variables_part(variables: Mapping[str, Variable]) -> _Part:
    def prepare(stored: dict[str, Any]) -> Restore:
        if stored and not variables:
            raise ValueError("this run has no parameters yet. Layers make theirs when they are first called.")
        _require_same_names("parameter", stored, variables)
        for name, variable in variables.items():
            _require_shape(name, stored[name], variable)
        return lambda: [variable.apply(d=stored[name]) for name, variable in variables.items()]

    def state() -> dict[str, Any]:
        return {name: variable.data.get_data("r") for name, variable in variables.items()}

    return _Part("parameters", state, prepare, variables)


def _solver_part(solver: Solver) -> _Part:
    def state() -> dict[str, Any]:
        states = {name: tuple(stored) for name, stored in solver.stored_states().items()}
        return {"rule": solver.name, "learning_rate": solver.learning_rate(), "states": states}

    def prepare(stored: dict[str, Any]) -> Restore:
        if stored["rule"] != solver.name:
            raise ValueError(f"the file's solver is {stored['rule']}, but this one is {solver.name}")
        present, rate = solver.get_states(), float(stored["learning_rate"])
        states = {name: StoredState(*fields) for name, fields in stored["states"].items()}
        _require_same_names("parameter", states, present)
        for name, (arrays, steps) in states.items():
            _require_same_names("state", arrays, present[name].pstate)
            for key, values in arrays.items():
                _require_shape(f"{name}/{key}", values, present[name].pstate[key])
            if not isinstance(steps, int) or not 0 <= steps < 2**61:
                raise ValueError(f"{name!r} has the step count {steps!r}")

        def restore() -> None:
            solver.set_stored_states(states)
            solver.set_learning_rate(rate)

        return restore

    return _Part("a solver", state, prepare)


def _iterator_part(iterator: Any) -> _Part:
    """The prefetched batch is saved, since the generators are saved after the draws that augmented it."""

    def state() -> dict[str, Any]:
        batch = [x if x.dtype.kind in "biuf" else None for x in iterator._prefetched_batch()]
        return {"place": iterator.get_state(), "prefetched": batch}

    def prepare(stored: dict[str, Any]) -> Restore:
        place, batch = stored["place"], list(stored["prefetched"])
        iterator._check_state(place)
        if batch and len(batch) != len(iterator.variables):
            raise ValueError(f"the file's batches have {len(batch)} arrays, not {len(iterator.variables)}")
        if not all(x is None or isinstance(x, np.ndarray) for x in batch):
            raise ValueError("the file's batch is not made of arrays")

        def restore() -> None:
            iterator.set_state(place)
            iterator._replace_prefetched(batch)

        return restore

    return _Part("an iterator", state, prepare)


def _set_generator(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)


def _generator_part(generator: Any) -> _Part:
    def state() -> Any:
        if isinstance(generator, np.random.Generator):
            return generator.bit_generator.state
        is_numpy = isinstance(generator, np.random.RandomState)
        return generator.get_state(legacy=False) if is_numpy else generator.getstate()

    def prepare(stored: Any) -> Restore:
        _set_generator(copy.deepcopy(generator), stored)
        return partial(_set_generator, generator, stored)

    return _Part("a generator", state, prepare)


def _random_functions_part() -> _Part:
    def prepare(stored: tuple[int, int]) -> Restore:
        if len(stored) != 2 or not all(isinstance(number, int) and 0 <= number < 2**64 for number in stored):
            raise ValueError(f"the seed is {stored!r}")
        return partial(_core.set_function_seed, *stored)

    return _Part("a generator", _core.get_function_seed, prepare)


def _frozen_part(variables: Mapping[str, Variable]) -> _Part:
    def prepare(stored: list[str]) -> Restore:
        to_freeze = {variables[name] for name in stored}

        def restore() -> None:
            for x in variables.values():
                set_frozen(x, x in to_freeze)

        return restore

    return _Part("names", lambda: [name for name, x in variables.items() if x in frozen], prepare)


def _planner_part(variables: Mapping[str, Variable]) -> _Part:
    """Which graphs are planned follows from those that came before, and can change the last bits."""

    def state() -> dict[str, Any]:
        histories = {name: _core.save_plan_history(x) for name, x in variables.items()}
        return {name: np.array(history, np.uint64) for name, history in histories.items() if history}

    def prepare(stored: dict[str, Any]) -> Restore:
        histories = {name: np.ravel(history).astype(np.uint64).tolist() for name, history in stored.items()}

        def restore() -> None:
            for name, x in variables.items():
                _core.restore_plan_history(x, histories.get(name, []))

        return restore

    return _Part("a planner", state, prepare)


def _part_for(thing: Any) -> _Part | None:
    """None for a plain value."""
    from nbla.data.iterator import DataIterator  # Importing nbla does not need it.

    if isinstance(thing, Solver):
        return _solver_part(thing)
    if isinstance(thing, DataIterator):
        return _iterator_part(thing)
    if isinstance(thing, np.random.Generator | np.random.RandomState | random.Random):
        return _generator_part(thing)
    if isinstance(thing, Variable):
        return _variables_part({"values": thing})
    if isinstance(thing, Module) or hasattr(thing, "get_parameters"):
        return _variables_part(thing.get_parameters(grad_only=False))
    if isinstance(thing, Mapping) and thing and all(isinstance(x, Variable) for x in thing.values()):
        return _variables_part(thing)
    return None


def _parts_of_run(things: Mapping[str, Any]) -> dict[str, _Part]:
    """Generators come last, since an iterator draws from its own as it skips forward."""
    parts = {name: part for name, thing in things.items() if (part := _part_for(thing))} | {
        "the parameter scope": _variables_part(registry.get_parameters(grad_only=False)),
        "nbla's random functions": _random_functions_part(),
        "nbla's initializers": _generator_part(seeds.prng),
        # These two are the generators behind np.random.rand and random.random.
        "NumPy's global generator": _generator_part(np.random.rand.__self__),  # type: ignore[attr-defined]
        "Python's global generator": _generator_part(random.random.__self__),  # type: ignore[attr-defined]
    }
    variables = {f"{name}/{key}": x for name, part in parts.items() for key, x in part.variables.items()}
    parts["nbla's planner"] = _planner_part(variables)
    if any(isinstance(thing, Solver) for thing in things.values()):  # Without one, the file is just weights.
        parts["the frozen parameters"] = _frozen_part(variables)
    order = ["an iterator", "parameters", "names", "a solver", "a planner", "a generator"]
    return dict(sorted(parts.items(), key=lambda entry: order.index(entry[1].kind)))


def save_checkpoint(path: Target, /, **things: Any) -> None:
    """Save a run between two updates, so that `load_checkpoint` can go on with it, bit for bit.

    The file also holds the parameters of the current scope, and the global random state of nbla, NumPy and
    Python. With a solver, it says which parameters are frozen, and a load freezes just those, for the graphs
    that are built from then on. It has no pickle. An earlier file of that name stays whole until the new one
    is complete.

    The file is an ``.npz``. It records which graphs were planned, since a plan's last bits can differ from
    the interpreter's. The bits are those of the run that saved and went on. Saving can itself change the last
    bits of a training graph that has not yet run twice. To rule that out, and where the results of an
    inference graph feed the training, call ``nn.set_plan_mode("always")``.

    A random function with a ``seed=`` of its own starts its stream again on resuming; use ``nn.seed``.

    Args:
        things: By any names: modules and ONNX models, variables and dictionaries of them, solvers, data
            iterators, random generators, and plain values such as ``step=100``.
    """
    parts = _parts_of_run(things)
    saved = {variable for part in parts.values() for variable in part.variables.values()}
    for name, thing in things.items():
        for key, variable in thing.get_parameters().items() if isinstance(thing, Solver) else ():
            if variable not in saved:
                raise ValueError(
                    f"save_checkpoint: {name} updates {key!r}, which would not be saved. Pass its model too."
                )
    contents = {
        "parts": {name: (part.kind, part.state()) for name, part in parts.items()},
        "values": {name: thing for name, thing in things.items() if name not in parts},
    }
    with atomic_write(path) as stream:
        write_checkpoint(stream, contents)


def load_checkpoint(path: Target, /, **things: Any) -> dict[str, Any]:
    """Restore what `save_checkpoint` saved, in place. If the file does not fit, nothing has changed.

    Make the model's parameters, its solvers and new iterators first, as for a fresh run.

    Args:
        things: All that was saved, by the same names, except for the plain values.

    Returns:
        The plain values by name.

    Raises:
        ValueError: The file is damaged, or belongs to another run. The message names it and what differs.
    """
    parts = _parts_of_run(things)
    if plain := [name for name in things if name not in parts]:
        raise TypeError(
            f"load_checkpoint: {plain[0]} is a plain value. Leave it out, and read it from the result."
        )
    restores = []
    with reading(path) as stream:
        contents = read_checkpoint(stream)
        try:
            stored, values = dict(contents["parts"]), dict(contents["values"])
            _require_same_names("entry", stored, parts)
            for name, part in parts.items():
                with blaming(name):
                    kind, state = stored[name]
                    if kind != part.kind:
                        raise ValueError(f"the file has {kind}, but this run has {part.kind}")
                    restores.append(part.prepare(state))
        except ValueError as error:
            raise FormatError(str(error)) from None
        except (LookupError, TypeError, AttributeError) as error:
            raise FormatError(f"its contents are not those of a checkpoint ({error!r})") from error
    for restore in restores:
        restore()
    return values
