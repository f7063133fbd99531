"""A deep learning library that runs programs written for nnabla 1.39. ``import nnabla`` gives it too."""

from typing import TYPE_CHECKING

from nbla import (
    _nd_array,
    _variable,
    function,
    functions,
    initializer,
    parameter,
    random,
    solver,
    solvers,
    utils,
)
from nbla._core import (
    Context,
    NdArray,
    Variable,
    forward_all,
    get_num_threads,
    set_num_threads,
)
from nbla._distributed.launcher import report_early_failure as _report_early_failure
from nbla._explain import explain
from nbla._lazy import on_demand as _on_demand
from nbla._network.tracing import ProtoVariable
from nbla.auto_forward import auto_forward, get_auto_forward, set_auto_forward
from nbla.callback import (
    set_function_post_hook,
    set_function_pre_hook,
    set_solver_post_hook,
    set_solver_pre_hook,
    unset_function_post_hook,
    unset_function_pre_hook,
    unset_solver_post_hook,
    unset_solver_pre_hook,
)
from nbla.context import (
    add_available_context,
    array_classes,
    available_contexts,
    context_scope,
    get_current_context,
    prefer_cached_array,
    reset_array_preference,
    set_default_context,
)
from nbla.core.module import Module
from nbla.core.sequential import Sequential
from nbla.grad import grad
from nbla.logger import logger
from nbla.parameter import (
    clear_parameters,
    get_current_parameter_scope,
    get_parameters,
    load_parameters,
    no_grad,
    parameter_scope,
    save_parameters,
)
from nbla.planning import disable_passes, get_memory_budget, get_plan_mode, set_memory_budget, set_plan_mode
from nbla.random import seed
from nbla.recompute import recompute, recompute_fn, set_global_recompute

if TYPE_CHECKING:
    from nbla.core import graph_def as graph_def
else:
    # These are slow to import, or need an extra.
    __getattr__ = _on_demand(
        __name__, "backward_function", "communicator", "config", "core.graph_def", "onnx"
    )

_report_early_failure()

__version__ = "1.39.0"
"""The level of nnabla's API, which programs compare. The package's own version is in its metadata."""

__all__ = [
    "Context",
    "Module",
    "NdArray",
    "ProtoVariable",
    "Sequential",
    "Variable",
    "__version__",
    "_nd_array",
    "_variable",
    "add_available_context",
    "array_classes",
    "auto_forward",
    "available_contexts",
    "clear_parameters",
    "context_scope",
    "disable_passes",
    "explain",
    "forward_all",
    "function",
    "functions",
    "get_auto_forward",
    "get_current_context",
    "get_current_parameter_scope",
    "get_memory_budget",
    "get_num_threads",
    "get_parameters",
    "get_plan_mode",
    "grad",
    "initializer",
    "load_parameters",
    "logger",
    "no_grad",
    "parameter",
    "parameter_scope",
    "prefer_cached_array",
    "random",
    "recompute",
    "recompute_fn",
    "reset_array_preference",
    "save_parameters",
    "seed",
    "set_auto_forward",
    "set_default_context",
    "set_function_post_hook",
    "set_function_pre_hook",
    "set_global_recompute",
    "set_memory_budget",
    "set_num_threads",
    "set_plan_mode",
    "set_solver_post_hook",
    "set_solver_pre_hook",
    "solver",
    "solvers",
    "unset_function_post_hook",
    "unset_function_pre_hook",
    "unset_solver_post_hook",
    "unset_solver_pre_hook",
    "utils",
]
