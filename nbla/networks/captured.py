"""A network for any batch size from a function that builds it, with a proof.

The function is captured, so it is known which of its numbers follow the batch size. `generalizing` says how
each axis grows. The network is right if every guard then holds for all sizes, and every argument is what the
file makes of it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nbla._core import Function, Variable, ancestors, capturing
from nbla.graph.auto_forward import auto_forward
from nbla.graph.capture import Capture
from nbla.graph.fed_leaves import holds_fed_values
from nbla.graph.marks import OPEN_AXES
from nbla.graph.polynomials import LARGEST_SIZE, TermValues, never_less, unknown
from nbla.graph.sizes import Size, example
from nbla.graph.variants import Ends, checked_ends
from nbla.networks.batch import SOURCES, TO_THE_END
from nbla.networks.export import Exported, export_network, functions_behind
from nbla.networks.generalizing import FixedBatch, free_axes
from nbla.parameters.registry import get_parameters

EXAMPLE = 211
"""The batch size of the capture. A prime is unlikely to divide another size."""


class Built(NamedTuple):
    """The ends of a graph, by name."""

    inputs: Mapping[str, Variable]
    outputs: Mapping[str, Variable]
    parameters: Mapping[str, Variable]


def _slice_stops(function: Function, arguments: Mapping[str, Any]) -> list[tuple[int, Any]]:
    """With their axes."""
    return list(enumerate(arguments["stop"], function.inputs[0].ndim - len(arguments["stop"])))


class _Proof:
    def __init__(self, capture: Capture, built: Built, axes: Mapping[str, int], name: str, batch_size: int):
        self.capture, self.built, self.axes = capture, built, axes
        self.name, self.batch_size = name, batch_size
        self.grows: dict[Variable, list[bool]] = {}

    def arguments(self, function: Function) -> dict[str, Any]:
        return self.capture.arguments_of(function, function.arguments)

    def freed(self, outputs: Sequence[Variable]) -> Exported:
        """The network behind ``outputs``. What is assumed of its arguments here is checked later."""
        built, functions = self.built, functions_behind(outputs)
        for function in (f for f in functions if f.name in ("Slice", "TypedSlice")):
            stops = _slice_stops(function, self.arguments(function))
            whole = (a for a, n in stops if example(n) >= function.inputs[0].shape[a])
            function.tags[OPEN_AXES] = (*function.tags.get(OPEN_AXES, ()), *whole)
        names = {**built.outputs, **built.inputs}
        exported = export_network(
            self.name, outputs, names, built.parameters, self.batch_size, [*built.inputs.values()]
        )
        exported.notes.is_exact = True
        for function in (f for f in functions if f.name in (*SOURCES, "Broadcast")):
            shape = enumerate(self.arguments(function)["shape"])
            growing = [axis for axis, size in shape if isinstance(size, Size) and size.value % EXAMPLE == 0]
            exported.notes.growing[exported.names[function.outputs[0]]] = growing
        network = free_axes(exported.network, EXAMPLE, self.axes, exported.notes)
        declared = {variable.name: variable.shape.dim for variable in network.variable}
        for x, name in exported.names.items():
            grows = [size < 0 for size in declared[name]]
            if self.grows.setdefault(x, grows) != grows:
                raise FixedBatch(f"{name} can be read in two ways")
        return exported._replace(network=network)

    def run(self) -> Exported:
        outputs, measured = list(self.built.outputs.values()), self.capture.measured()
        exported = self.freed(outputs)
        if unused := [x for x in measured if x not in self.grows]:  # Their shapes may still have been used.
            self.freed(outputs + unused)
        if any(x not in self.grows for x in measured):
            raise FixedBatch("it reads the shape of a value that files do not have")
        functions = functions_behind(outputs + unused)
        for batch in (unknown("N", EXAMPLE, (2, LARGEST_SIZE)), 1):  # A batch of one often differs.
            try:
                case = _Case(self.capture, self.grows, batch)
                for function in functions:
                    case.check_arguments(function, self.arguments(function))
                    case.check_leaves(function)
            except ArithmeticError as error:
                raise FixedBatch(f"it does not work for one sample: {error}") from error
        return exported


class _Case:
    """Checks a network for one sample, or for any more if ``batch`` is a polynomial."""

    def __init__(self, capture: Capture, grows: Mapping[Variable, Sequence[bool]], batch: Any) -> None:
        self.capture, self.grows, self.batch = capture, grows, batch
        measured = capture.measured()
        self.known = TermValues(capture.terms(), [batch], lambda term: self.shape(measured[term[1]])[term[3]])
        for reason in self.known.open_conditions([guard.reason for guard in capture.guards]).values():
            raise FixedBatch(reason)

    def shape(self, x: Variable) -> list[Any]:
        """In the network."""
        axes = zip(x.shape, self.grows[x], strict=True)
        return [size // EXAMPLE * self.batch if grows else size for size, grows in axes]

    def value(self, number: Any) -> Any:
        """In the program."""
        return self.known[number.term] if isinstance(number, Size) else number

    def never_changes(self, number: Any) -> bool:
        return not isinstance(number, Size) or self.value(number) == number.value

    def stop_holds(self, x: Variable, axis: int, stop: Any) -> bool:
        """The network leaves the stop open on a growing axis, and has that of the example elsewhere."""
        if self.never_changes(stop) and (not self.grows[x][axis] or example(stop) >= TO_THE_END):
            return True
        return example(stop) >= x.shape[axis] and never_less(self.value(stop), self.shape(x)[axis])

    def check_arguments(self, function: Function, arguments: dict[str, Any]) -> None:
        holds = True
        if function.name in (*SOURCES, "Broadcast", "Reshape"):
            pairs = zip(arguments.pop("shape"), self.shape(function.outputs[0]), strict=True)
            holds = all(self.value(size) in (wanted, -1) for size, wanted in pairs)
        elif function.name in ("Slice", "TypedSlice"):
            holds = all(
                self.stop_holds(function.inputs[0], *stop) for stop in _slice_stops(function, arguments)
            )
            del arguments["stop"]
        numbers = (n for value in arguments.values() for n in (value if isinstance(value, list) else [value]))
        if not (holds and all(map(self.never_changes, numbers))):
            raise FixedBatch(f"{function.name} computes with the batch size in a way that files cannot say")

    def check_leaves(self, function: Function) -> None:
        for leaf in (x for x in function.inputs if x.parent is None and x in self.grows):
            if list(map(self.value, self.capture.shape_of(leaf, leaf.shape))) != self.shape(leaf):
                raise FixedBatch(f"a variable of shape {leaf.shape} follows the batch size, but is no input")


def captured_network(name: str, build: Callable[[Any], Built], batch_size: int) -> Exported:
    """The network of ``build``, which is right at every batch size and has ``batch_size`` as its own.

    Raises:
        FixedBatch: No file can say how the graph depends on its batch size.
    """
    capture = Capture()
    with capturing(capture), auto_forward(False):
        size: Any = capture.free_size(0, "N", EXAMPLE)
        try:
            built = build(size)
        except (RuntimeError, ValueError, IndexError) as error:
            raise FixedBatch(f"it does not work for every size: {error}") from error
        outputs = list(built.outputs.values())
        capture.note_foreign_functions(ancestors(outputs), outputs)
        places = [
            (key, axis) for key, x in built.inputs.items() for axis, n in enumerate(x.shape) if n is size
        ]
    if len(dict(places)) < len(places):
        raise FixedBatch("an input has the batch size on two axes")
    return _Proof(capture, built, dict(places), name, batch_size).run()


def network_of_program(
    name: str, build: Callable[..., Ends], parameters: Mapping[str, Variable] | None, batch_size: int
) -> tuple[Exported, Ends]:
    """As `captured_network`, for a function like that of `nbla.deploy.save`. It also gives the ends."""
    try:
        inspect.signature(build).bind(batch_size)
    except TypeError:
        raise TypeError(
            "build must take the batch size, and nothing else without a default; "
            "only nbla.deploy.save takes several free sizes"
        ) from None
    ends: list[Ends] = []

    def built(size: Any) -> Built:
        ends.append(checked_ends(build(size)))
        return Built(*ends[0], get_parameters(grad_only=False) if parameters is None else parameters)

    try:
        exported = captured_network(name, built, batch_size)
    except FixedBatch as error:
        raise FixedBatch(f"the network {name!r} cannot be written for every batch size: {error}") from error
    for leaf in exported.constants.values():
        if holds_fed_values(leaf, EXAMPLE):
            raise ValueError(
                f"build feeds a variable of shape {leaf.shape}, but does not list it as an input"
            )
    return exported, ends[0]
