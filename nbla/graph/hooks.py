"""Hooks for every forward pass, backward pass and solver call. They wrap the hooks that a call is given."""

from collections.abc import Callable

from nbla import _core
from nbla._core import Function


def set_function_pre_hook(key: str, function_pre_hook: Callable[[Function], object]) -> None:
    """Call the hook with each function before it runs, forward or backward."""
    _core.function_pre_hooks[key] = function_pre_hook


def set_function_post_hook(key: str, function_post_hook: Callable[[Function], object]) -> None:
    """Call the hook with each function after it has run, forward or backward."""
    _core.function_post_hooks[key] = function_post_hook


def set_solver_pre_hook(key: str, solver_pre_hook: Callable[[], object]) -> None:
    """Call the hook before a solver works on each parameter."""
    _core.solver_pre_hooks[key] = solver_pre_hook


def set_solver_post_hook(key: str, solver_post_hook: Callable[[], object]) -> None:
    """Call the hook after a solver has worked on each parameter."""
    _core.solver_post_hooks[key] = solver_post_hook


def unset_function_pre_hook(key: str) -> None:
    """Remove the hook that `set_function_pre_hook` was given under ``key``, if any."""
    _core.function_pre_hooks.pop(key, None)


def unset_function_post_hook(key: str) -> None:
    """Remove the hook that `set_function_post_hook` was given under ``key``, if any."""
    _core.function_post_hooks.pop(key, None)


def unset_solver_pre_hook(key: str) -> None:
    """Remove the hook that `set_solver_pre_hook` was given under ``key``, if any."""
    _core.solver_pre_hooks.pop(key, None)


def unset_solver_post_hook(key: str) -> None:
    """Remove the hook that `set_solver_post_hook` was given under ``key``, if any."""
    _core.solver_post_hooks.pop(key, None)
