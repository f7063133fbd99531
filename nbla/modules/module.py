"""`Module`: a model, or part of one, that keeps its parameters to itself."""

from __future__ import annotations

import functools
import inspect
import re
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from nbla._core import Variable, layer_setting
from nbla.formats import Target, describe
from nbla.graph.auto_forward import auto_forward
from nbla.modules.containers import children_within, contained
from nbla.modules.summary import Summary, summarize
from nbla.modules.tracing import note_call
from nbla.modules.tree import TreeRow, tree_html, tree_rows, tree_text
from nbla.parameters import registry as parameter
from nbla.parameters.imported import ImportedModel, unclaimed
from nbla.parameters.loading import overwrite, read_variables
from nbla.parameters.registry import ADAPTER
from nbla.parameters.tuning import adapt_layers, freeze_among, selects, unfreeze_among

if TYPE_CHECKING:
    from typing_extensions import Self

FREE_NAMES = ("train", "eval", "freeze", "unfreeze", "add_adapters", "summary")
"""Methods that nnabla's class lacks, so that programs use these names for attributes and in other bases."""


def _inside(module: Module) -> AbstractContextManager[parameter.Scope]:
    return parameter.parameter_scope("", module.parameter_scope)


def _scoped(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def in_own_scope(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        outer = parameter._enter_scope(self.parameter_scope, weakref.ref(self))
        try:
            return method(self, *args, **kwargs)
        finally:
            parameter._leave_scope(outer)

    return in_own_scope


def insert_parent_name(name: str, params: Mapping[str, Variable]) -> OrderedDict[str, Variable]:
    """The parameters of the submodule ``name``, as its parent lists them."""
    return OrderedDict((f"@{name}/{key}", value) for key, value in params.items())


def _imported_models(module: Module) -> dict[str, ImportedModel]:
    """The ONNX models that it holds, by name."""
    models = {name: x for name, x in vars(module).items() if isinstance(x, ImportedModel)}
    return models | contained(vars(module), ImportedModel)


def _imported_parameters(module: Module, grad_only: bool = False) -> dict[str, Variable]:
    """Of the ONNX models that it holds, named as a submodule's."""
    found: dict[str, Variable] = {}
    for name, model in _imported_models(module).items():
        found |= insert_parent_name(name, model.get_parameters(grad_only))
    return found


class Module:
    """The base of a model. A subclass defines `call`, and need not call this constructor.

    Every method that a subclass defines runs in the module's own parameter scope, so layers need no names
    that are unique beyond it. A module assigned to an attribute becomes a submodule, whose parameters are
    listed as ``@attribute/name``. Those of a module in a list, tuple or dictionary are listed as
    ``@attribute.key/name``. An ONNX model's parameters are listed in the same way.

    Containers count at any depth, and so does a ``SimpleNamespace``. A module that is also an attribute is
    named after that, and one that only a set holds raises. Other objects are not searched, so a class that
    holds modules must be a ``Module`` itself.

    ``load_parameters`` works before or after the first call, and a load that fails changes nothing. Modules,
    solvers and variables can be pickled and deep-copied. Copy a model and its solver in one call, so that the
    copies share their parameters. A variable's copy has its values and no graph. Layers make their parameters
    when they are first called, so a copy that is made before then draws its own.
    """

    _name: str | None = None
    _parent: Module | None = None
    _training = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, member in list(vars(cls).items()):
            # The scope itself is found through attribute access, so those hooks cannot run inside it.
            if inspect.isfunction(member) and name != "__getattribute__":
                setattr(cls, name, _scoped(member))
        for name in FREE_NAMES:
            first, *later = (base for base in cls.__mro__ if name in vars(base))
            if first is Module and later:
                setattr(cls, name, vars(later[0])[name])

    def __init__(self) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        note_call(self, (*args, *kwargs.values()))
        return self.call(*args, **kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Build the module's graph."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def _tree(self) -> list[TreeRow]:
        """An ONNX model has one row, however many weights it has."""
        parts = dict(self._walk_with_imported())
        imported = tuple(prefix for prefix, part in parts.items() if isinstance(part, ImportedModel))
        classes = {prefix: type(part).__name__ for prefix, part in parts.items()}
        rows = tree_rows(classes | dict.fromkeys(imported, "ONNX model"), Module.get_parameters(self))
        return [row for row in rows if row.path in parts or not row.path.startswith(imported)]

    def __repr__(self) -> str:
        return tree_text(Module._tree(self))

    def _repr_html_(self) -> str:
        return tree_html(Module._tree(self))

    def summary(self, *args: Any, **kwargs: Any) -> Summary:
        """Each layer's output shapes, parameters, FLOPs and memory, for a call with these arguments.

        It builds the graph, and so makes the parameters, but runs nothing.
        """
        outer_layer = layer_setting.exchange(None)
        try:
            with auto_forward(False):
                result = self(*args, **kwargs)
        finally:
            layer_setting.exchange(outer_layer)
        return summarize(Module._tree(self), Module.get_parameters(self), (args, kwargs), result)

    def __len__(self) -> int:
        """The number of submodules."""
        return len(self.submodules)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("name", "parent") and getattr(type(self), name) is getattr(Module, name):
            # nnabla accepts and ignores these, and the names in saved files depend on it.
            return
        super().__setattr__(name, value)
        if isinstance(value, Module):
            self.submodules[name] = value
            if all(value is not module for module in self._lineage()):
                vars(value).update(_name=name, _parent=self)
        else:
            self.submodules.pop(name, None)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self.submodules.pop(name, None)

    @property
    def parameter_scope(self) -> parameter.Scope:
        """The dictionary of the module's own parameters."""
        scope: parameter.Scope = vars(self).setdefault("_parameter_scope", OrderedDict())
        return scope

    @property
    def submodules(self) -> OrderedDict[str, Module]:
        """The modules that are attributes of this one, by name."""
        modules: OrderedDict[str, Module] = vars(self).setdefault("_submodules", OrderedDict())
        return modules

    @property
    def name(self) -> str:
        """The attribute that holds the module, or else the name of its class in snake case."""
        return self._name or re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def parent(self) -> Module | None:
        """The module that holds this one, or None."""
        return self._parent

    @property
    def training(self) -> bool:
        """A flag for `call` to read. Setting it sets that of every submodule too."""
        return self._training

    @training.setter
    def training(self, training: bool) -> None:
        for _, module in self._walk():
            vars(module)["_training"] = training

    def train(self, training: bool = True) -> Self:
        """Set `training`, for the graphs that are built from now on. Returns the module."""
        self.training = training
        return self

    def eval(self) -> Self:
        """Clear `training`, for the graphs that are built from now on. Returns the module."""
        self.training = False
        return self

    def freeze(self, *patterns: str) -> None:
        """As `nbla.freeze`, for the names of `get_parameters`. Their ``@`` may be left out."""
        freeze_among(Module.get_parameters(self), patterns)

    def unfreeze(self, *patterns: str) -> None:
        """Undo `freeze`. Running statistics stay untrained."""
        unfreeze_among(Module.get_parameters(self), patterns)

    def add_adapters(self, *patterns: str, rank: int = 8, alpha: float | None = None) -> None:
        """As `nbla.add_adapters`: low-rank adapters for the chosen layers, with all else frozen.

        An ONNX model that the module holds is frozen too. Its own ``add_adapters`` adapts it afterwards.
        """
        imported = self._all_imported_parameters()
        own = {name: x for name, x in Module.get_parameters(self).items() if name not in imported}
        for pattern in patterns:
            if selects(pattern, imported) and not selects(pattern, own):
                raise ValueError(
                    f"add_adapters: {pattern!r} is in an ONNX model. Call that model's add_adapters"
                )
        Module.set_parameters(self, adapt_layers(own, patterns, rank, alpha))
        if imported:
            freeze_among(imported, ["*"])

    def is_root(self) -> bool:
        """Whether no other module holds this one."""
        return self._parent is None

    def get_path_name(self) -> str:
        """The names from the outermost module down to this one, as in ``@model/@block``."""
        return "/".join(f"@{module.name}" for module in reversed(list(self._lineage())))

    def _lineage(self) -> Iterator[Module]:
        module: Module | None = self
        while module is not None:
            yield module
            module = module._parent

    def _walk(self) -> Iterator[tuple[str, Module]]:
        """Each module of the tree once, with the prefix of its parameters; children before their parent."""
        seen = set()
        children = children_within(self, Module, lambda module: module.submodules, self._lineage())

        def descend(prefix: str, module: Module) -> Iterator[tuple[str, Module]]:
            seen.add(id(module))
            for name, child in children(module):
                if id(child) not in seen:
                    yield from descend(f"{prefix}@{name}/", child)
            yield prefix, module

        return descend("", self)

    def _walk_with_imported(self) -> Iterator[tuple[str, Module | ImportedModel]]:
        """As `_walk`, with the ONNX models that the modules hold."""
        for prefix, module in self._walk():
            yield from ((f"{prefix}@{name}/", model) for name, model in _imported_models(module).items())
            yield prefix, module

    def get_parameters(
        self, recursive: bool = True, grad_only: bool = False, memo: set[Variable] | None = None
    ) -> OrderedDict[str, Variable]:
        """The parameters by name. One that is shared is listed once.

        Args:
            recursive: Include those of submodules.
            grad_only: Leave out those that are not trained, such as running means.
            memo: Parameters to leave out. Those found are added to it.
        """
        seen = set() if memo is None else memo
        found = OrderedDict()
        for prefix, module in self._walk() if recursive else [("", self)]:
            with _inside(module):
                own = parameter.get_parameters(grad_only=grad_only)
            if recursive:
                own = OrderedDict(_imported_parameters(module, grad_only) | own)
            for name, variable in own.items():
                if variable not in seen:
                    seen.add(variable)
                    found[prefix + name] = variable
        return found

    def _all_imported_parameters(self) -> dict[str, Variable]:
        return {
            prefix + name: variable
            for prefix, module in self._walk()
            for name, variable in _imported_parameters(module).items()
        }

    def _owners(self, keys: Iterable[str], raise_if_missing: bool) -> dict[str, tuple[Module, str]]:
        """For each key, the module that its ``@`` parts lead to, and the rest of the key."""
        owners = {}
        children: dict[int, dict[str, Module]] = {}
        for key in keys:
            module, rest = self, key
            while rest.startswith("@"):
                name, _, rest = rest[1:].partition("/")
                if id(module) not in children:
                    children[id(module)] = contained(vars(module), Module) | module.submodules
                if name in children[id(module)]:
                    module = children[id(module)][name]
                elif raise_if_missing:
                    raise ValueError(
                        f"parameter {key!r} belongs to a submodule {name!r}, which {type(module).__name__} "
                        "does not have. Pass raise_if_missing=False to skip it."
                    )
                else:
                    break
            else:
                owners[key] = module, rest
        return owners

    def set_parameter(self, key: str, param: Variable, raise_if_missing: bool = False) -> None:
        """Register ``param`` under a name as `get_parameters` gives it.

        Args:
            raise_if_missing: Raise if the name leads to no submodule, and do not skip it.
        """
        Module.set_parameters(self, {key: param}, raise_if_missing)

    def set_parameters(self, params: Mapping[str, Variable], raise_if_missing: bool = False) -> None:
        """`set_parameter` for each entry."""
        for key, (module, name) in self._owners(params, raise_if_missing).items():
            with _inside(module):
                parameter.set_parameter(name, params[key])

    def update_parameter(self) -> None:
        """Adopt the parameters of the current scope whose names lead to a submodule."""
        outside = parameter.get_parameters(grad_only=False)
        self.set_parameters({key: value for key, value in outside.items() if key.startswith("@")})

    def zero_grad(self) -> None:
        """Zero the gradients of its parameters, and of its submodules'."""
        for variable in self.get_parameters().values():
            variable.grad.zero()

    def save_parameters(self, path: Target, extension: str = ".h5") -> None:
        """Save the parameters of the module and its submodules, as `nbla.save_parameters` does."""
        parameter.save_parameters(path, self.get_parameters(), extension)

    def load_parameters(self, path: Target, extension: str = ".h5", raise_if_missing: bool = True) -> None:
        """Load what `save_parameters` wrote, before or after the first call. If that fails, nothing changes.

        Args:
            raise_if_missing: Raise if the file has a parameter of a submodule that this module lacks,
                or if it fits a submodule and not this module.
        """
        stored = read_variables(path, extension)
        imported = self._all_imported_parameters()
        existing = {key: imported[key] for key in stored if key in imported}
        own_keys = [key for key in stored if key not in imported]
        for key in own_keys:
            if key.partition(f"{ADAPTER}/")[0] in imported:
                raise ValueError(
                    f"{describe(path)} has adapters of an ONNX model, such as {key!r}. "
                    "Call that model's add_adapters first"
                )
        try:
            for key, (module, name) in self._owners(own_keys, raise_if_missing).items():
                with _inside(module):
                    parameter._refuse_late_adapter(name, "it")
                    if (variable := parameter._peek(name)) is not None:
                        existing[key] = variable
        except ValueError as error:
            raise ValueError(f"cannot load {describe(path)}: {error}") from None
        if stored and not existing and raise_if_missing:
            self._refuse_file_of_submodule(stored, path)
        overwrite(existing, stored, path)
        self.set_parameters({**stored, **existing})
        unclaimed.update(variable for key, variable in stored.items() if key not in existing)

    def _refuse_file_of_submodule(self, stored: Mapping[str, Variable], path: Target) -> None:
        """Its parameters would be kept for layers that never come, while the submodule's stay as they are."""
        shapes = {name: x.shape for name, x in Module.get_parameters(self).items()}
        for prefix, _ in self._walk():
            if all(shapes.get(prefix + key) == x.shape for key, x in stored.items()):
                raise ValueError(
                    f"{describe(path)} holds the parameters of the submodule {prefix[:-1]!r}. Call that "
                    "one's load_parameters. If they are for layers that are not built yet, pass "
                    "raise_if_missing=False"
                )
