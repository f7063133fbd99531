"""Pickling and deep copies of variables and arrays.

A parameter is seen through several Python objects: the module's, the solver's, and one for each use. Pickle
keeps sharing only between references to one object, so all of them name one `_Shared` in their place.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from nbla._core import NdArray, Variable, identity_of
from nbla.graph.marks import frozen

Recipe = tuple[Any, ...]
"""What ``__reduce__`` gives."""


class _Shared:
    """It is rebuilt as the thing that is shared. It lives while a pickler or a deep copy remembers it."""

    def __init__(self, recipe: Callable[[], Recipe]) -> None:
        self._recipe = recipe

    def __reduce__(self) -> Recipe:
        return self._recipe()


_in_use: weakref.WeakValueDictionary[Hashable, _Shared] = weakref.WeakValueDictionary()


def _shared(key: Hashable, recipe: Callable[[], Recipe]) -> _Shared:
    return _in_use.setdefault(key, _Shared(recipe))


def _refuse_shallow_copy(source: object) -> None:
    if isinstance(source, _Shared):
        raise TypeError("copy.copy takes no Variable or NdArray. Use copy.deepcopy or get_unlinked_variable.")


def _buffer_recipe(array: NdArray) -> Recipe:
    state = "zeroing" if array.zeroing else array._state
    values = array.get_data("r") if state in ("stored", "deferred") else None
    return rebuild_buffer, (array.shape, array.dtype, state, values)


def rebuild_buffer(shape: tuple[int, ...], dtype: Any, state: str, values: Any) -> NdArray:
    if values is not None:
        return NdArray.from_numpy_array(values)
    array = NdArray(shape)
    if state == "zeroing":
        if dtype != array.dtype:
            array.cast(dtype)
        array.zero()
    elif state == "cleared":
        array.clear()
    return array


def reduce_array(array: NdArray) -> Recipe:
    buffer = _shared(identity_of(array), lambda: _buffer_recipe(array))
    arguments = type(array), buffer, array.shape, array._is_condition
    return rebuild_array, arguments, getattr(array, "__dict__", None)


def rebuild_array(
    kind: type[NdArray], buffer: NdArray, shape: tuple[int, ...], is_condition: bool
) -> NdArray:
    _refuse_shallow_copy(buffer)
    array = NdArray.__new__(kind)
    array._stand_for(buffer if buffer.shape == shape else buffer.view(shape))
    array._is_condition = is_condition
    return array


def rebuild_slot(data: NdArray, grad: NdArray) -> Variable:
    return Variable(data.shape).apply(data=data, grad=grad)


def reduce_variable(x: Variable) -> Recipe:
    """The copy is a leaf. Graphs are saved with `nbla.utils.save`."""
    x._restore()
    if x.parent is not None and x.data._state in ("unwritten", "cleared"):
        raise TypeError(
            f"cannot copy a variable that {x.parent.name} has not computed: a copy has values, and no graph. "
            "Run forward first, or save the graph with nbla.utils.save."
        )
    slot = _shared(x.get_unlinked_variable(), lambda: (rebuild_slot, (x.data, x.grad)))
    attributes = {name: getattr(x, name) for name in ("need_grad", "persistent", "recompute", "name", "info")}
    marks = x._made_from_array_at == x.data.modification_count, x._is_parameter, x in frozen, x._is_condition
    return rebuild_variable, (type(x), slot, attributes, *marks), getattr(x, "__dict__", None)


def rebuild_variable(
    kind: type[Variable],
    slot: Variable,
    attributes: dict[str, Any],
    is_made_from_array: bool,
    is_parameter: bool,
    is_frozen: bool,
    is_condition: bool,
) -> Variable:
    _refuse_shallow_copy(slot)
    x = Variable.__new__(kind)
    x._stand_for(slot.get_unlinked_variable())
    Variable.apply(x, **attributes)
    x._is_condition = is_condition
    if is_made_from_array:
        x._mark_as_made_from_array()
    if is_parameter:
        x._mark_as_parameter()
    if is_frozen:
        frozen.add(x)
    return x
