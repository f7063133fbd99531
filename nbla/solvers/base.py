"""The class of all solvers."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from nbla._core import Context, SolverCore, Variable, clip_by_global_norm
from nbla.base.subclassing import TakesArgumentsInNew
from nbla.formats import Message, Target, atomic_write, choose_suffix, describe, reading
from nbla.formats import states as state_files
from nbla.formats.states import StoredState, StoredStates
from nbla.graph import unused_gradients
from nbla.graph.context import get_current_context

P = ParamSpec("P")
R = TypeVar("R")

Hook = Callable[[], object] | None
"""Called around the work on each parameter."""


def solver_api(func: Callable[Concatenate[Context, P], R]) -> Callable[P, R]:
    """A decorator for a function that makes a solver. It passes the current context as the first argument."""

    @functools.wraps(func)
    def make(*args: P.args, **kwargs: P.kwargs) -> R:
        return func(get_current_context(), *args, **kwargs)

    signature = inspect.signature(func)
    vars(make)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    return make


@dataclass
class SolverState:
    """What a solver keeps for one parameter: its arrays by name, and how many steps it has taken."""

    pstate: dict[str, Variable] = field(default_factory=dict)
    t: int = 0


class Solver(TakesArgumentsInNew):
    """Updates named parameters from their gradients. The functions of `nbla.solvers` make one.

    A parameter whose gradient was zeroed and has not been touched since is skipped by every method.
    """

    info: Any = None
    """The arguments that it was made with, by name."""
    _rule: SolverCore | None = None

    @staticmethod
    def _with_rule(name: str, arguments: tuple[Any, ...]) -> "Solver":
        """Not a constructor, because a subclass that wraps another solver has arguments of its own."""
        solver = Solver()
        solver._rule = SolverCore(name, arguments)
        solver.info = solver._rule.arguments
        return solver

    @property
    def _core(self) -> SolverCore:
        if self._rule is None:
            raise NotImplementedError(
                f"{type(self).__name__} has no update rule. Make a solver with a function such as Adam, "
                "or override this method."
            )
        return self._rule

    @property
    def name(self) -> str:
        """That of its rule, such as ``"Adam"``."""
        return self._core.name

    def learning_rate(self) -> float:
        """The present learning rate, which some rules call ``alpha``."""
        return self._core.learning_rate

    def set_learning_rate(self, learning_rate: float) -> None:
        """Use this rate from the next `update` on."""
        self._core.learning_rate = learning_rate

    def set_parameters(
        self, param_dict: Mapping[str, Variable], reset: bool = True, retain_state: bool = False
    ) -> None:
        """Choose the parameters to update.

        Args:
            reset: Forget all earlier ones.
            retain_state: Without ``reset``, a known name keeps its state and its variable.
        """
        for name, variable in param_dict.items():
            if not isinstance(name, str) or not isinstance(variable, Variable):
                raise TypeError(f"set_parameters takes names and Variables, got {name!r}: {variable!r}")
        if reset:
            self.clear_parameters()
        for name, variable in param_dict.items():
            self._core.set_parameter(name, variable, retain_state)

    def setup(self, params: Mapping[str, Variable]) -> None:
        """The older name of `set_parameters`."""
        self.set_parameters(params)

    def get_parameters(self) -> OrderedDict[str, Variable]:
        """The parameters by name, in the order in which they were given."""
        rows = self._core.parameters()
        return OrderedDict((name, variable.apply(need_grad=True)) for name, variable, _, _ in rows)

    def remove_parameters(self, keys: Iterable[str]) -> None:
        """Forget the parameters of these names, and their states."""
        for name in keys:
            self._core.remove_parameter(name)

    def clear_parameters(self) -> None:
        """Forget all parameters and their states."""
        self._core.clear_parameters()

    def get_states(self) -> OrderedDict[str, SolverState]:
        """The state of each parameter. Its variables are the solver's own, not copies."""
        names = self._core.state_names
        return OrderedDict(
            (name, SolverState(dict(zip(names, states, strict=True)), t))
            for name, _, states, t in self._core.parameters()
        )

    def set_states(self, states: Mapping[str, SolverState]) -> None:
        """Take over states as `get_states` gives them. If one does not fit, nothing changes."""
        parameters, names = self.get_parameters(), self._core.state_names
        for name, state in states.items():
            if name not in parameters:
                raise RuntimeError(f"{self.name} has no parameter '{name}'. Call set_parameters first.")
            if sorted(state.pstate) != sorted(names):
                raise RuntimeError(
                    f"{self.name} keeps the states {names}, but '{name}' has {list(state.pstate)}"
                )
            if state.t < 0:
                raise RuntimeError(f"the step count of '{name}' must not be negative, got {state.t}")
            for key, variable in state.pstate.items():
                shape = parameters[name].shape
                if not isinstance(variable, Variable):
                    raise TypeError(f"state {key} of '{name}' must be a Variable, got {variable!r}")
                if variable.shape != shape:
                    raise RuntimeError(
                        f"state {key} of '{name}' must have shape {shape}, got {variable.shape}"
                    )
        for name, state in states.items():
            self._core.set_state(name, [state.pstate[key] for key in names], state.t)

    def stored_states(self) -> StoredStates:
        """The states in the form that files take. Their values are not copied."""
        return {
            name: StoredState({key: array.data.get_data("r") for key, array in state.pstate.items()}, state.t)
            for name, state in self.get_states().items()
        }

    def set_stored_states(self, stored: StoredStates) -> None:
        """As `set_states`, for states that came from a file."""
        states = {}
        for name, (arrays, t) in stored.items():
            pstate = {key: Variable.from_numpy_array(values) for key, values in arrays.items()}
            states[name] = SolverState(pstate, t)
        self.set_states(states)

    def save_states(self, path: Target, extension: str | None = None) -> None:
        """Write the states to an ``.h5`` or ``.protobuf`` file. An earlier one stays whole until then.

        Args:
            extension: The format of a file object whose name does not tell it.
        """
        suffix = choose_suffix(path, extension, state_files.SUFFIXES)
        with atomic_write(path) as stream:
            state_files.write_states(stream, suffix, self.stored_states())

    def load_states(self, path: Target, extension: str | None = None) -> None:
        """Take over what `save_states` wrote, after `set_parameters`. If that fails, nothing has changed."""
        suffix = choose_suffix(path, extension, state_files.SUFFIXES)
        with reading(path) as stream:
            stored = state_files.read_states(stream, suffix)
        try:
            self.set_stored_states(stored)
        except RuntimeError as error:
            raise RuntimeError(f"cannot load {describe(path)}: {error}") from None

    def set_states_to_protobuf(self, optimizer: Message) -> None:
        """Write the states into an ``Optimizer`` message."""
        state_files.states_to_message(optimizer, self.stored_states())

    def set_states_from_protobuf(self, optimizer_proto: Message) -> None:
        """Take over the states of an ``Optimizer`` message."""
        self.set_stored_states(state_files.states_from_message(optimizer_proto))

    def zero_grad(self) -> None:
        """Zero the gradients. Each backward pass adds to them."""
        self._core.zero_grad()

    def update(self, update_pre_hook: Hook = None, update_post_hook: Hook = None) -> None:
        """Take one step. The gradients stay as they are."""
        if unused_gradients.gradients:
            unused_gradients.forget_looks()
        self._core.update(update_pre_hook, update_post_hook)

    def weight_decay(self, decay_rate: float, pre_hook: Hook = None, post_hook: Hook = None) -> None:
        """``g += decay_rate w``, or where `weight_decay_is_fused`, set the rate for the next `update`."""
        if unused_gradients.gradients:
            unused_gradients.forget_looks()
        self._core.weight_decay(decay_rate, pre_hook, post_hook)

    def weight_decay_is_fused(self) -> bool:
        """Whether `weight_decay` takes effect within `update`, rather than on the gradients."""
        return self._core.weight_decay_is_fused

    def scale_grad(self, scale: float, pre_hook: Hook = None, post_hook: Hook = None) -> None:
        """Multiply each gradient by ``scale``."""
        self._core.scale_grad(scale, pre_hook, post_hook)

    def clip_grad_by_norm(self, clip_norm: float, pre_hook: Hook = None, post_hook: Hook = None) -> None:
        """Scale down each parameter's gradient, by itself, to a norm of at most ``clip_norm``."""
        self._core.clip_grad_by_norm(clip_norm, pre_hook, post_hook)

    def clip_grad_by_global_norm(self, max_norm: float) -> float:
        """Scale all gradients by one factor, so that their norm together is at most ``max_norm``.

        Returns:
            The norm before clipping. If it is infinite or NaN, the gradients stay as they are.
        """
        return clip_by_global_norm([parameter.grad for parameter in self.get_parameters().values()], max_norm)

    def check_inf_grad(self, pre_hook: Hook = None, post_hook: Hook = None) -> bool:
        """Whether any gradient holds an infinity."""
        return self._core.has_bad_grad(True, False, pre_hook, post_hook)

    def check_nan_grad(self, pre_hook: Hook = None, post_hook: Hook = None) -> bool:
        """Whether any gradient holds a NaN."""
        return self._core.has_bad_grad(False, True, pre_hook, post_hook)

    def check_inf_or_nan_grad(self, pre_hook: Hook = None, post_hook: Hook = None) -> bool:
        """Whether any gradient holds an infinity or a NaN."""
        return self._core.has_bad_grad(True, True, pre_hook, post_hook)
