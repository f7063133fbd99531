"""Running each function as it is built."""

from contextlib import AbstractContextManager

from nbla._core import auto_forward_setting


def get_auto_forward() -> bool:
    """Whether functions run as they are built."""
    return auto_forward_setting.get()


def set_auto_forward(auto: bool) -> None:
    """Compute each function's result when it is called. The graph is recorded all the same."""
    auto_forward_setting.set(bool(auto))


def auto_forward(auto: bool = True) -> AbstractContextManager[None]:
    """`set_auto_forward` within a ``with`` block, for this thread alone."""
    return auto_forward_setting.within(bool(auto))
