"""A deep learning library that runs programs written for nnabla 1.39. ``import nnabla`` gives it too."""

from typing import TYPE_CHECKING

from nbla import _wiring, functions, solvers
from nbla._core import (
    Context,
    NdArray,
    Variable,
    forward_all,
    get_num_threads,
    set_num_threads,
)
from nbla.base.logger import logger
from nbla.base.version import API_VERSION as __version__
from nbla.compat import importer as _importer
from nbla.distributed.launcher import report_early_failure as _report_early_failure
from nbla.functions.gradients import grad
from nbla.graph import function, random
from nbla.graph.auto_forward import auto_forward, get_auto_forward, set_auto_forward
from nbla.graph.context import (
    add_available_context,
    array_classes,
    available_contexts,
    context_scope,
    get_current_context,
    prefer_cached_array,
    reset_array_preference,
    set_default_context,
)
from nbla.graph.explain import explain
from nbla.graph.hooks import (
    set_function_post_hook,
    set_function_pre_hook,
    set_solver_post_hook,
    set_solver_pre_hook,
    unset_function_post_hook,
    unset_function_pre_hook,
    unset_solver_post_hook,
    unset_solver_pre_hook,
)
from nbla.graph.planning import (
    disable_passes,
    get_memory_budget,
    get_plan_mode,
    set_memory_budget,
    set_plan_mode,
)
from nbla.graph.precision import get_precision, set_precision
from nbla.graph.random import seed
from nbla.graph.recompute import recompute, recompute_fn, set_global_recompute
from nbla.modules.module import Module
from nbla.modules.sequential import Sequential
from nbla.modules.tracing import ProtoVariable
from nbla.parameters import initializers as initializer
from nbla.parameters import registry as parameter
from nbla.parameters.registry import (
    clear_parameters,
    get_current_parameter_scope,
    get_parameters,
    load_parameters,
    no_grad,
    parameter_scope,
    save_parameters,
)
from nbla.parameters.tuning import add_adapters, freeze, unfreeze
from nbla.training.checkpoints import load_checkpoint, save_checkpoint

if TYPE_CHECKING:
    from nbla import _core as _nd_array
    from nbla import _core as _variable
    from nbla import solvers as solver
    from nbla.compat import utils
    from nbla.loading import graph_def as graph_def
else:
    __getattr__ = _importer.on_demand(__name__)

_wiring.connect()
_importer.install()
_report_early_failure()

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
    "add_adapters",
    "add_available_context",
    "array_classes",
    "auto_forward",
    "available_contexts",
    "clear_parameters",
    "context_scope",
    "disable_passes",
    "explain",
    "forward_all",
    "freeze",
    "function",
    "functions",
    "get_auto_forward",
    "get_current_context",
    "get_current_parameter_scope",
    "get_memory_budget",
    "get_num_threads",
    "get_parameters",
    "get_plan_mode",
    "get_precision",
    "grad",
    "initializer",
    "load_checkpoint",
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
    "save_checkpoint",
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
    "set_precision",
    "set_solver_post_hook",
    "set_solver_pre_hook",
    "solver",
    "solvers",
    "unfreeze",
    "unset_function_post_hook",
    "unset_function_pre_hook",
    "unset_solver_post_hook",
    "unset_solver_pre_hook",
    "utils",
]
