"""Running each function as it is built."""

from contextlib import AbstractContextManager

from nbla import _core
from nbla.base.scopes import temporarily


def get_auto_forward() -> bool:
    """Whether functions run as they are built."""
    return _core.get_auto_forward()


def set_auto_forward(auto: bool) -> None:
    """Compute each function's result when it is called. The graph is recorded all the same."""
    _core.set_auto_forward(auto)


def auto_forward(auto: bool = True) -> AbstractContextManager[None]:
    """`set_auto_forward` within a ``with`` block."""
    return temporarily(get_auto_forward, set_auto_forward, auto)
