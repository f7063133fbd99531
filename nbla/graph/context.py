"""The context that new functions are built under."""

from contextlib import AbstractContextManager

from nbla._core import Context, checked_context, context_setting
from nbla.base.module_properties import add_properties

available_contexts = ["cpu"]


def get_current_context() -> Context:
    """The context that new functions are built under."""
    return context_setting.get()


def set_default_context(ctx: Context) -> None:
    """Build functions under ``ctx`` from now on. Those that exist keep their own."""
    context_setting.set(checked_context(ctx))


add_properties(
    __name__, current_ctx=property(lambda _: get_current_context(), lambda _, ctx: set_default_context(ctx))
)


def context_scope(ctx: Context) -> AbstractContextManager[None]:
    """Build functions under ``ctx`` within a ``with`` block, on this thread alone."""
    return context_setting.within(checked_context(ctx))


def add_available_context(ctx: str) -> None:
    """List the name of an extension in `available_contexts`."""
    if ctx not in available_contexts:
        available_contexts.append(ctx)


def array_classes() -> list[str]:
    """The array classes that a context may name, the default first."""
    return ["CpuCachedArray", "CpuArray", "CpuDlpackArray"]


def prefer_cached_array(prefer: bool) -> None:
    """Accepted without effect: all arrays come from one allocator, whose cache is bounded."""


def reset_array_preference() -> None:
    """Accepted without effect, as `prefer_cached_array` is."""
