"""Finding modules and parameters in a module's lists, tuples and dictionaries."""

from __future__ import annotations

from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any, TypeVar

T = TypeVar("T")

# Other mappings and sequences, such as data sets, may read a file for each item.
_DICTIONARIES = (dict, UserDict, MappingProxyType)
_SETS = (set, frozenset)
_CONTAINERS = (list, tuple, deque, UserList, SimpleNamespace, *_DICTIONARIES, *_SETS)


def contained(
    attributes: Mapping[str, Any], kind: type[T], needs_name: Callable[[T], bool] | None = None
) -> dict[str, T]:
    """Each ``kind`` within the attributes that are containers. ``self.heads["box"][0]`` is ``heads.box.0``.

    Args:
        needs_name: Tells which are wanted. A set gives no names, so a wanted one that is only there raises.
    """
    found: dict[str, T] = {}
    in_sets: list[tuple[str, T]] = []
    searched = set()

    def add(name: str, item: T) -> None:
        if name in found or name in attributes:
            raise ValueError(f"two things in the module are named {name!r}; change one of the keys")
        found[name] = item

    def search(path: str, container: Any, is_in_set: bool) -> None:
        searched.add(id(container))
        is_in_set = is_in_set or isinstance(container, _SETS)
        if isinstance(container, SimpleNamespace):
            container = vars(container)
        for key, item in container.items() if isinstance(container, _DICTIONARIES) else enumerate(container):
            if not isinstance(item, kind):
                if isinstance(item, _CONTAINERS) and id(item) not in searched:
                    search(_joined(path, key), item, is_in_set)
            elif not is_in_set and (needs_name is None or needs_name(item)):
                add(_joined(path, key), item)
            elif is_in_set and needs_name is not None and needs_name(item):
                in_sets.append((path, item))

    for attribute, value in attributes.items():
        if isinstance(value, _CONTAINERS) and id(value) not in searched:
            search(attribute, value, False)
    named = {id(item) for item in found.values()}
    for path, item in in_sets:
        if id(item) not in named:
            raise TypeError(
                f"the set {path!r} holds a {kind.__name__}, which has no place there to be named after. "
                "Use a list or a dictionary."
            )
    return found


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}".replace("/", ".")  # A slash would start a scope.


def children_within(
    root: T, kind: type[T], in_attributes: Callable[[T], Mapping[str, T]], holders: Iterable[T] = ()
) -> Callable[[T], Iterator[tuple[str, T]]]:
    """A function that gives the named children of any module under ``root``.

    A module that attributes alone lead to is named after those, whichever containers hold it as well.

    Args:
        holders: The modules above ``root``. One of them in a container is a way back, and no child.
    """
    by_attributes, pending = set(), [root]
    while pending:
        module = pending.pop()
        if id(module) not in by_attributes:
            by_attributes.add(id(module))
            pending.extend(in_attributes(module).values())
    taken = by_attributes | {id(module) for module in holders}

    def children(parent: T) -> Iterator[tuple[str, T]]:
        own = in_attributes(parent)
        for name, child in own.items():
            if id(parent) in by_attributes or id(child) not in taken:
                yield name, child
        named = {id(child) for child in own.values()}
        yield from contained(vars(parent), kind, lambda x: id(x) not in taken and id(x) not in named).items()

    return children
