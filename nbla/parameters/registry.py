"""The registry of named parameters: a tree of ordered dictionaries in which ``/`` nests."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

import numpy as np

from nbla._core import Setting, Variable, current_capture, layer_setting, no_grad_setting
from nbla.base.logger import logger
from nbla.base.module_properties import add_properties
from nbla.formats import Target, choose_suffix, describe
from nbla.formats.parameters import read_parameters, write_parameters
from nbla.formats.stored import StoredParameter
from nbla.formats.suffixes import MODEL_SUFFIXES, SUFFIXES
from nbla.graph.marks import frozen
from nbla.parameters import imported
from nbla.parameters.initializers import Initializer

Scope: TypeAlias = MutableMapping[str, Any]

ADAPTER = ".adapter"
"""A weight's name and this are the scope of its low-rank adapter."""

_scope: Setting[Scope] = Setting(OrderedDict())


def _assign_current_scope(module: object, scope: Scope) -> None:
    _scope.exchange(scope)


# Programs read and assign these.
add_properties(
    __name__,
    root_scope=property(lambda _: _scope.shared, lambda _, scope: setattr(_scope, "shared", scope)),
    current_scope=property(lambda _: _scope.get(), _assign_current_scope),
    current_no_grad=property(lambda _: no_grad_setting.get(), lambda _, on: no_grad_setting.set(bool(on))),
)


def _split(name: str) -> list[str]:
    if not isinstance(name, str):
        raise TypeError(f"the name of a parameter or scope must be a str, got {name!r}")
    if (capture := current_capture()) is not None:
        capture.note_name(name)
    return name.split("/")


def _descend(scope: Scope, path: Sequence[str], create: bool) -> Scope:
    """The scope at ``path``. One that does not exist is empty, and joins the tree only if ``create``."""
    for part in filter(None, path):
        inner = scope.get(part)
        if inner is None:
            # Another thread may be making the same scope.
            inner = scope.setdefault(part, OrderedDict()) if create else OrderedDict()
        elif not isinstance(inner, (dict, MutableMapping)):  # The first is the quick test.
            raise ValueError(f"{'/'.join(path)!r} cannot be a scope, because {part!r} is a parameter")
        scope = inner
    return scope


def _locate(key: str, create: bool = False) -> tuple[Scope, str]:
    """The scope that holds the parameter ``key``, and the parameter's name there."""
    *path, leaf = _split(key)
    scope = _descend(_scope.get(), path, create)
    entry = scope.get(leaf)
    if not isinstance(entry, Variable) and isinstance(entry, Mapping):
        raise ValueError(f"{key!r} is a scope, not a parameter")
    return scope, leaf


def get_current_parameter_scope() -> Scope:
    """The dictionary of the current scope. Its values are parameters and inner scopes."""
    return _scope.get()


def _enter_scope(scope: Scope, layer: object) -> tuple[Any, Any]:
    """``layer`` is what errors call the scope: its name, or a weak reference to its module."""
    return _scope.exchange(scope), layer_setting.exchange((layer_setting.get(), layer))


def _leave_scope(outer: tuple[Any, Any]) -> None:
    _scope.exchange(outer[0])
    layer_setting.exchange(outer[1])


@contextmanager
def parameter_scope(name: str, scope: Scope | None = None) -> Iterator[Scope]:
    """Make parameter names relative to ``name`` for the length of a ``with`` block, on this thread alone.

    Args:
        name: The scope to enter, which is created if needed. ``"a/b"`` enters two levels, ``""`` none.
        scope: The dictionary to start from, in place of the current scope. A model can keep its
            parameters to itself in this way.
    """
    if scope is not None and not isinstance(scope, MutableMapping):
        raise TypeError(f"parameter_scope: scope must be a dictionary, got {type(scope).__name__}")
    inner = _descend(_scope.get() if scope is None else scope, _split(name), create=True)
    outer = _enter_scope(inner, name)
    try:
        yield inner
    finally:
        _leave_scope(outer)


def no_grad(no_grad_: bool = True) -> AbstractContextManager[None]:
    """Freeze the parameters fetched inside a ``with`` block; under auto-forward, record no graph at all."""
    return no_grad_setting.within(bool(no_grad_))


def _peek(key: str) -> Variable | None:
    scope, leaf = _locate(key)
    return scope.get(leaf)


def get_parameter(key: str) -> Variable | None:
    """The parameter registered as ``key``, or None."""
    parameter = _peek(key)
    if parameter is not None and imported.unclaimed:
        imported.unclaimed.discard(parameter)
    return parameter


def pop_parameter(key: str) -> Variable | None:
    """Take ``key`` out of the registry and return it, or None. Graphs that use it keep it."""
    scope, leaf = _locate(key)
    parameter: Variable | None = scope.pop(leaf, None)
    return parameter


def set_parameter(key: str, param: Variable) -> None:
    """Register ``param`` as ``key``, in place of any parameter of that name."""
    scope, leaf = _locate(key, create=True)
    scope[leaf] = param


def _create(name: str, shape: tuple[int, ...] | None, initializer: Initializer) -> Variable:
    if isinstance(initializer, np.ndarray):
        if shape is not None and initializer.shape != shape:
            raise ValueError(
                f"parameter {name!r} has shape {shape}, but its initial value {initializer.shape}"
            )
        return Variable.from_numpy_array(initializer)
    if initializer is not None and not callable(initializer):
        raise ValueError(
            f"parameter {name!r}: the initializer must be None, a NumPy array or a callable "
            f"such as ConstantInitializer, got {type(initializer).__name__}"
        )
    if shape is None:
        raise ValueError(f"parameter {name!r} does not exist yet, so it needs a shape")
    if any(size < 0 for size in shape):
        raise ValueError(f"parameter {name!r} cannot have the negative shape {shape}")
    values = np.zeros(shape, np.float32) if initializer is None else np.asarray(initializer(shape=shape))
    return Variable.from_numpy_array(values)


def get_parameter_or_create(
    name: str,
    shape: Sequence[int] | None = None,
    initializer: Initializer = None,
    need_grad: bool = True,
    as_need_grad: bool | None = None,
) -> Variable:
    """The parameter ``name``, which is created on first use.

    Args:
        name: Its name, relative to the current scope.
        shape: Its shape; an existing parameter must match. May be left out if ``initializer`` is an array.
        initializer: A callable that takes ``shape``, an array to copy, or None for zeros.
        need_grad: Whether the registry lists it as trainable.
        as_need_grad: Whether this use of it gets a gradient; by default, as ``need_grad`` says.

    Returns:
        A new variable that shares the parameter's data and gradient.
    """
    sizes = None if shape is None else tuple(map(int, shape))
    parameter = get_parameter(name)
    if parameter is None:
        created = _create(name, sizes, initializer)
        scope, leaf = _locate(name, create=True)
        parameter = scope.setdefault(leaf, created)  # Another thread may have made it meanwhile.
    if sizes is not None and parameter.shape != sizes:
        raise ValueError(
            f"parameter {name!r} exists with shape {parameter.shape}, but {sizes} was asked for. "
            "If this is the same layer, its input has another size now. If not, give each layer its own "
            "name= or parameter_scope."
        )
    if parameter in frozen:
        need_grad = as_need_grad = False
    parameter.need_grad = bool(need_grad)
    wanted = need_grad if as_need_grad is None else as_need_grad
    use = parameter.get_unlinked_variable(need_grad=bool(wanted) and not no_grad_setting.get())
    use.name = _split(name)[-1]
    use._mark_as_parameter()
    return use


def get_parameters(
    params: OrderedDict[str, Variable] | None = None, path: str = "", grad_only: bool = True
) -> OrderedDict[str, Variable]:
    """The parameters under the current scope by relative name, depth first.

    Args:
        params: A dictionary to add them to.
        path: A prefix for the names.
        grad_only: Leave out those that are not trained, such as running means.
    """
    found = OrderedDict() if params is None else params
    pending: list[tuple[str, Any]] = [(path, _scope.get())]
    while pending:
        name, entry = pending.pop()
        if isinstance(entry, Mapping):
            inner = [(f"{name}/{key}" if name else key, value) for key, value in entry.items()]
            pending.extend(reversed(inner))
        elif entry.need_grad or not grad_only:
            found[name] = entry
    return found


def clear_parameters() -> None:
    """Forget every parameter under the current scope."""
    _scope.get().clear()


def check_stored(stored: Collection[StoredParameter], source: str) -> None:
    """Refuse stored parameters that do not fit into the current scope. ``source`` names their file."""
    names: Scope = {}
    for name, values, _ in stored:
        try:
            with parameter_scope("", names):  # The file's own names must form a tree as well.
                set_parameter(name, Variable())
            existing = _peek(name)
        except ValueError as error:
            raise ValueError(f"cannot load {source}: {error}") from None
        if existing is not None and existing.shape != values.shape:
            raise ValueError(
                f"cannot load {source}: parameter {name!r} has shape {values.shape} in the file, "
                f"but {existing.shape} in the model"
            )


def _refuse_late_adapter(name: str, source: str) -> None:
    """Raise if ``name`` is of a new adapter for a weight in use, since its graphs would go on without it."""
    weight, is_adapter, _ = name.partition(f"{ADAPTER}/")
    if is_adapter and _peek(name) is None and not _is_spare(weight):
        raise ValueError(
            f"{source} has adapters, such as {name!r}, for layers that were built without. Load it before "
            "they are built, or call add_adapters and build them again"
        )


def register_stored(stored: Collection[StoredParameter], source: str) -> None:
    """Copy stored parameters into the current scope: all of them or, if one does not fit, none."""
    check_stored(stored, source)
    _write_stored(stored)


def _write_stored(stored: Collection[StoredParameter]) -> None:
    for name, values, need_grad in stored:
        parameter = _peek(name)
        if parameter is None:
            set_parameter(name, Variable.from_numpy_array(values, need_grad=need_grad))
        else:
            parameter.d = values
            parameter.need_grad = need_grad


def _is_spare(name: str) -> bool:
    """Whether no layer uses a parameter of this name."""
    parameter = _peek(name)
    return parameter is None or parameter in imported.unclaimed


def unclaimed_parameters() -> list[StoredParameter]:
    """Those under the current scope that `load_parameters` made, and that no layer has asked for."""
    found = get_parameters(grad_only=False) if imported.unclaimed else {}
    return as_stored(
        {name: parameter for name, parameter in found.items() if parameter in imported.unclaimed}
    )


def load_parameters(
    path: Target, proto: Any = None, needs_proto: bool = False, extension: str = ".nntxt"
) -> Any:
    """Load a file's parameters into the current scope. If that fails, nothing has changed.

    Existing parameters are overwritten in place, so graphs that are already built see the new values.

    Args:
        path: A file name, whose suffix gives the format, or a binary file object.
        proto: An ``NNablaProtoBuf`` to add the file's networks and other sections to.
        needs_proto: Put the parameters into the returned message as well.
        extension: The format of a file object whose name does not tell it.

    Returns:
        That message. A file of parameters alone gives ``proto`` as it is, unless ``needs_proto``.
    """
    found = None
    if needs_proto or choose_suffix(path, extension, SUFFIXES) in MODEL_SUFFIXES:
        from nbla.formats.model_files import read_model

        model = read_model([path], extension)
        stored = list(model.parameters.values())
        found = model.to_message() if needs_proto else model.proto
        del model
    else:
        stored = read_parameters(path, extension)
    if not stored and not needs_proto and proto is None:
        declared = (v.type for network in (found.network if found else ()) for v in network.variable)
        if get_parameters(grad_only=False) or "Parameter" in declared:
            raise ValueError(f"{describe(path)} holds no parameters")
        logger.warning("%s holds no parameters", describe(path))
    check_stored(stored, describe(path))
    for name in [p.name for p in stored]:
        _refuse_late_adapter(name, describe(path))
    spare = {p.name for p in stored if _is_spare(p.name)}
    imported.refuse_bypass([p for p in stored if p.name in spare], _scope.get(), describe(path))
    stored.reverse()
    while stored:  # Each array is dropped once it has been copied, so the weights are never there twice.
        _write_stored([stored.pop()])
    imported.unclaimed.update(v for name in spare if (v := _peek(name)) is not None)
    if proto is not None and found is not None:
        proto.MergeFrom(found)
    return found if proto is None else proto


def as_stored(params: Mapping[str, Variable]) -> list[StoredParameter]:
    """Parameters in the form that files take. Their values are not copied."""
    stored = []
    for name, variable in params.items():
        if not isinstance(name, str) or not isinstance(variable, Variable):
            kind = type(variable).__name__
            raise TypeError(f"the parameters to save must map names to Variables, got {name!r}: {kind}")
        stored.append(StoredParameter(name, variable.data.get_data("r"), variable.need_grad))
    return stored


def save_parameters(
    path: Target, params: Mapping[str, Variable] | None = None, extension: str | None = None
) -> None:
    """Save parameters. An earlier file of that name stays whole until the new one is complete.

    Args:
        path: A file name, whose suffix gives the format, or a binary file object.
        params: The variables to save, by name; by default, all parameters under the current scope, and the
            weights of each ONNX model that was imported in it and then tuned.
        extension: The format of a file object whose name does not tell it.
    """
    if params is None:
        params = imported.with_tuned(get_parameters(grad_only=False), _scope.get())
    stored = as_stored(params)
    write_parameters(path, extension, stored)
    logger.info("Saved %d parameters to %s", len(stored), describe(path))
