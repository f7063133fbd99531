"""Marking new variables to be computed again in the backward pass, rather than kept."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ParamSpec, TypeVar

from nbla._core import recompute_setting

P = ParamSpec("P")
R = TypeVar("R")


def get_global_recompute() -> bool:
    """Whether new variables are marked to be computed again."""
    return recompute_setting.get()


def set_global_recompute(recompute: bool) -> None:
    """Set `Variable.recompute` on every variable that is made from now on."""
    recompute_setting.set(bool(recompute))


def recompute(recompute_: bool = True) -> AbstractContextManager[None]:
    """`set_global_recompute` within a ``with`` block, for this thread alone."""
    return recompute_setting.within(bool(recompute_))


def recompute_fn(recompute_: bool = True) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that runs a function under `recompute`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
            with recompute(recompute_):
                return function(*args, **kwargs)

        return wrapper

    return decorate
