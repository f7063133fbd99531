"""Describing a graph of variables as a ``Network`` message."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import nbla.functions as F
from nbla._core import Function, Variable
from nbla.base.logger import logger
from nbla.formats import Message, messages
from nbla.graph.auto_forward import auto_forward
from nbla.graph.fed_leaves import holds_fed_values
from nbla.graph.marks import CONSTANT, ZEROS
from nbla.networks import BUFFER, DECLARES_DTYPE, PARAMETER
from nbla.networks.batch import TO_THE_END
from nbla.networks.dtypes import declared_dtype, write_dtype
from nbla.networks.functions import extension_ops, portable_ops, set_arguments
from nbla.networks.generalizing import FixedBatch, Notes, free_batch_size
from nbla.networks.lowering import rule_for

# On several processes, SyncBatchNormalization is these two and NormalizeByMoments. Files know it as one.
_BEHIND_SYNC_NORMALIZATION = ("BatchMoments", "PoolMoments")

REMEDY = "To capture a program exactly, give save, export or deploy.save a function that builds it"


class Exported(NamedTuple):
    network: Message
    """With a fixed batch size."""
    parameters: dict[str, Variable]
    """All that the network declares as parameters."""
    constants: dict[str, Variable]
    """Those among them that had no name, such as the indices of ``x[[0, 2]]``."""
    names: Mapping[Variable, str]
    """The name of each variable of the graph."""
    notes: Notes


def functions_behind(outputs: Iterable[Variable]) -> list[Function]:
    roots = []
    for output in outputs:
        roots.append(Variable())  # A ProtoVariable would record the sink.
        roots[-1]._stand_for(output)
    functions: list[Function] = []
    F.sink(*roots).visit(functions.append)
    return functions[:-1]


class _Exporter:
    def __init__(
        self,
        name: str,
        batch_size: int,
        names: Mapping[str, Variable],
        parameters: Mapping[str, Variable],
        inputs: Collection[Variable] | None,
        has_data_set: bool,
    ) -> None:
        self.network = messages.Network(name=name, batch_size=batch_size)
        self.inputs, self.has_data_set = inputs, has_data_set
        self.given = {variable: name for name, variable in reversed(list(names.items()))}
        self.registered = {variable.data: (name, variable) for name, variable in parameters.items()}
        self.taken = {*names, *parameters}
        self.counts: Counter[str] = Counter()
        self.names: dict[Variable, str] = {}
        self.unlinked: dict[Variable, str] = {}
        self.computed: set[Variable] = set()
        self.buffers: dict[str, tuple[int, ...]] = {}
        self.parameters: dict[str, Variable] = {}
        self.constants: dict[str, Variable] = {}
        self.extensions: set[str] = set()
        self.notes = Notes()

    def fresh(self, stem: str, wish: str = "") -> str:
        name = wish
        while not name or name in self.taken:
            count = self.counts[stem]
            self.counts[stem] += 1
            name = f"@{self.network.name}/{stem}" + (f"_{count}" if count else "")
        self.taken.add(name)
        return name

    def declare(self, variable: Variable, stem: str) -> str:
        """The name of a buffer, which is declared on first use."""
        if variable not in self.names:
            self.names[variable] = self.given.get(variable) or self.fresh(stem, variable.name)
            self.buffers[self.names[variable]] = variable.shape
        return self.names[variable]

    def is_constant(self, leaf: Variable) -> bool:
        """Whether a leaf holds values that belong to the network, rather than a batch to be replaced."""
        if leaf in self.given or leaf in self.computed or leaf.data.modification_count == 0:
            return False
        if declared_dtype(leaf) is not None:  # Only an input has one.
            return False
        if self.inputs is not None:
            return leaf not in self.inputs
        if leaf._is_parameter:  # as of a Module, which no scope holds
            return True
        size = self.network.batch_size
        is_fed, has_batch = holds_fed_values(leaf, size), leaf.shape[:1] == (size,)
        if leaf.info is CONSTANT or not (is_fed or has_batch):
            return True
        if not any(variable.parent is None for variable in self.given):
            return False
        if size == 1 and not is_fed and leaf._made_from_array_at is not None:
            return True
        # An input that is not fed holds zeros, so those are not lost.
        if not (self.has_data_set and size in leaf.shape) and leaf.data.get_data("r").any():
            raise ValueError(
                f"a variable of shape {leaf.shape} holds values and may be an input. List it under 'names' "
                "if it is one, or register it with nn.parameter.set_parameter to keep its values"
            )
        return False

    def is_first_state(self, leaf: Variable) -> bool:
        is_unlisted = leaf not in self.given and leaf not in (self.inputs or ())
        return leaf.info is ZEROS and is_unlisted and not leaf.data.get_data("r").any()

    def read(self, variable: Variable, reader: str) -> str:
        """The name by which a function of the type ``reader`` refers to one of its inputs."""
        if variable.parent is None and variable in self.computed:  # An unlinked twin.
            if variable not in self.unlinked:
                self.unlinked[variable] = self.copy("Unlink", variable, self.fresh("Unlink_out"))
            return self.unlinked[variable]
        if variable in self.names:
            return self.names[variable]
        if variable.parent is not None:
            raise ValueError(f"{reader} reads a value that {variable.parent.name} keeps for its gradient")
        if variable.data in self.registered:
            name, parameter = self.registered[variable.data]
            self.parameters[name] = parameter
            self.notes.has_weights = True
        elif self.is_first_state(variable):
            self.write("Constant", [], [variable], {"val": 0, "shape": variable.shape})
            return self.names[variable]
        elif self.is_constant(variable):
            name = self.fresh(f"{reader}_constant")
            self.parameters[name] = self.constants[name] = variable
            self.note_constant(name, variable)
        else:
            return self.declare(variable, f"{reader}_in")
        self.names[variable] = name
        return name

    def note_constant(self, name: str, leaf: Variable) -> None:
        values = leaf.data.get_data("r")
        self.notes.has_weights |= leaf.need_grad
        if leaf.info is not CONSTANT:
            self.notes.arrays.add(name)
        elif not leaf.need_grad:
            self.notes.own_constants.add(name)
        if values.size == 1 or (leaf.info is not CONSTANT and values.size and values.min() == values.max()):
            self.notes.numbers[name] = float(values.flat[0])

    def emit(self, kind: str, inputs: Sequence[str], outputs: Sequence[str]) -> Message:
        return self.network.function.add(name=self.fresh(kind), type=kind, input=inputs, output=outputs)

    def copy(self, kind: str, variable: Variable, name: str) -> str:
        self.buffers[name] = variable.shape
        self.emit(kind, [self.declare(variable, f"{kind}_in")], [name])
        return name

    def add(self, function: Function) -> None:
        if function.info.type_name in _BEHIND_SYNC_NORMALIZATION:
            return
        if function.name == "NormalizeByMoments":
            arguments = function.arguments | {"batch_stat": True}
            return self.write("SyncBatchNormalization", function.inputs[:5], function.outputs, arguments)
        tiles_an_input = function.name == "Tile" and function.inputs[0] in self.given
        rule = None if tiles_an_input else rule_for(function)
        if not self.extensions and function.name in extension_ops():
            rule = lambda x, dtype: F.identity(x)  # noqa: E731
        if rule is not None:
            # The rule works on stand-ins, so that the user's graph gains no consumers.
            originals = [
                None if function.name == "After" and i else x for i, x in enumerate(function.all_inputs)
            ]
            stand_ins = [None if x is None else Variable(x.shape) for x in originals]
            result = rule(*stand_ins, **function.arguments)
            if result is not None:
                for original, stand_in in zip(originals, stand_ins, strict=True):
                    if original is not None and stand_in is not None:
                        self.names[stand_in] = self.read(original, function.name)
                self.names[result] = self.declare(function.outputs[0], f"{result.parent.name}_out")
                for part in functions_behind([result]):
                    self.add(part)
                return
        if function.name not in portable_ops() and function.name not in extension_ops():
            kind = "a PythonFunction" if function.info.type_name != function.name else "an internal function"
            raise ValueError(f"{function.info.type_name} is {kind}, which files cannot describe")
        arguments = function.arguments
        if function.name in ("Slice", "TypedSlice"):  # nnabla 1.39 reads bounds as 32-bit numbers.
            for bound in ("start", "stop"):
                arguments[bound] = [max(min(n, TO_THE_END), -TO_THE_END) for n in arguments[bound]]
        asked = list(arguments["shape"]) if function.name == "Reshape" else []
        if asked:  # In a file, -1 would be the batch size.
            arguments["shape"] = function.outputs[0].shape
        self.write(function.name, function.inputs, function.outputs, arguments)
        name = self.network.function[-1].name
        self.notes.tags[name] = function.tags
        if -1 in asked:
            self.notes.inferred_axes[name] = asked.index(-1)

    def write(
        self, kind: str, inputs: Sequence[Variable], outputs: Sequence[Variable], arguments: dict[str, Any]
    ) -> None:
        read, written = (
            [self.read(x, kind) for x in inputs],
            [self.declare(y, f"{kind}_out") for y in outputs],
        )
        set_arguments(self.emit(kind, read, written), arguments)

    def export(self, outputs: Sequence[Variable], names: Mapping[str, Variable]) -> Exported:
        functions = functions_behind(outputs)
        self.computed = {y for function in functions for y in function.outputs}
        self.extensions = {
            f.name for f in functions if f.name in extension_ops() and not f.tags.get(DECLARES_DTYPE)
        }
        if self.network.batch_size < 1:
            leaves = (x for function in functions for x in function.inputs if x not in self.computed)
            inputs = [x for x in leaves if x.ndim and x.data not in self.registered]
            known = [x for x in inputs if x in self.given or x in (self.inputs or ())]
            self.network.batch_size = max((known or inputs)[0].shape[0], 1) if inputs else 1
        for function in functions:
            self.add(function)
        for name, variable in names.items():
            known_as = self.names.get(variable) or self.read(variable, "Identity")
            if name != known_as and (variable in outputs or known_as in self.buffers):
                self.copy("Identity", variable, name)
        by_name = {
            name: x for x, name in reversed(self.names.items()) if x not in self.computed and not x.parent
        }
        for name, shape in self.buffers.items():
            buffer = self.network.variable.add(name=name, type=BUFFER, shape={"dim": shape})
            if name in by_name:
                write_dtype(by_name[name], buffer)
        for name, parameter in self.parameters.items():
            self.network.variable.add(name=name, type=PARAMETER, shape={"dim": parameter.shape})
        return Exported(self.network, self.parameters, self.constants, self.names, self.notes)


def export_network(
    name: str,
    outputs: Sequence[Variable],
    names: Mapping[str, Variable],
    parameters: Mapping[str, Variable],
    batch_size: int = 0,
    inputs: Collection[Variable] | None = None,
    has_data_set: bool = False,
) -> Exported:
    """Describe the graph behind ``outputs``.

    Args:
        names: Names for any of its variables. The rest are named after their functions.
        parameters: The leaves that are parameters, by name. There may be more than the graph uses.
        batch_size: By default, the first size of the first input.
        inputs: The leaves that are inputs, where that is known. All others with values are constants.
        has_data_set: A data set feeds the network, so a leaf with the size of a batch is an input.
    """
    for variable in (*outputs, *names.values()):
        if not isinstance(variable, Variable):
            raise TypeError(f"network {name!r}: expected a Variable, got {type(variable).__name__}")
    if not outputs:
        raise ValueError(f"network {name!r} has no outputs")
    try:
        with auto_forward(False):
            return _Exporter(name, batch_size, names, parameters, inputs, has_data_set).export(outputs, names)
    except ValueError as error:
        raise ValueError(f"cannot save the network {name!r}: {error}") from None


def for_saving(network: Message, notes: Notes | None) -> Message:
    """An exported network. Given its ``notes``, it gets a variable batch size if that is sure to be right."""
    if extensions := sorted({function.type for function in network.function} & extension_ops().keys()):
        logger.warning(
            "nnabla 1.39 cannot open the network %r, since it uses these extensions of nbla: %s",
            network.name,
            ", ".join(extensions),
        )
    if notes is None:
        return network
    try:
        return free_batch_size(network, notes)
    except FixedBatch as error:
        logger.warning("The network %r keeps its batch size, since %s. %s", network.name, error, REMEDY)
        return network
