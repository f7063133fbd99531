"""Find the function that first gives a NaN or an infinity."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from nbla._core import Function, NdArray
from nbla.graph.marks import MASK
from nbla.graph.origins import origin_note

_TRAIL = 10
"""How many of the functions that ran before the fault the message lists."""

_MASKING = frozenset(
    """
    Constant Where BoolFill Trilu ScatterNd Pad Identity Reshape Transpose Broadcast BroadcastTo Tile Slice
    Split Concatenate Stack Flip Gather GatherNd Unlink Sink TypedCast Add2 AddN AddScalar Sub2 Mul2 MulScalar
    Div2 Minimum2 Maximum2 MinimumScalar LogSoftmax
    """.split()  # noqa: SIM905
)
"""The functions that build a mask of minus infinity, move it, or apply it to scores."""


def _passes_on_a_mask(f: Function) -> bool:
    """Whether a minus infinity in the result was handed to the function, and is where a mask may be."""
    if MASK in f.tags:
        return True
    if f.name not in _MASKING:
        return False
    if any(isinstance(argument, float) and argument == -np.inf for argument in f.arguments.values()):
        return True
    return any(not x.data.clear_called and np.isneginf(x.data.get_data("r")).any() for x in f.inputs)


class NanInfTracer:
    """Pass its hooks to ``forward`` and ``backward`` inside ``with tracer.trace():``.

    A mask of minus infinity is no fault. Minus infinity is reported where a function makes it from finite
    numbers, and where it reaches a product, a reduction or a gradient.

    Args:
        need_details: Add the function's shapes and arguments, and the functions that ran before it.
    """

    def __init__(self, trace_nan: bool = True, trace_inf: bool = True, need_details: bool = True) -> None:
        self.trace_nan = trace_nan
        self.trace_inf = trace_inf
        self.need_details = need_details
        self._trail: deque[str] = deque(maxlen=_TRAIL)
        self._fault: str | None = None

    @property
    def forward_post_hook(self) -> Callable[[Function], None]:
        """For ``forward(function_post_hook=...)``: it looks at each function's outputs."""
        return lambda f: self._inspect(f, "output", {i: y.data for i, y in enumerate(f.outputs)})

    @property
    def backward_post_hook(self) -> Callable[[Function], None]:
        """For ``backward(function_post_hook=...)``: it looks at the inputs' gradients."""
        return lambda f: self._inspect(
            f, "gradient of input", {i: x.grad for i, x in enumerate(f.inputs) if x.need_grad}
        )

    @property
    def pre_hook(self) -> NoReturn:
        """Raises AttributeError: use `forward_post_hook` and `backward_post_hook`."""
        raise AttributeError("a NanInfTracer has forward_post_hook and backward_post_hook, and no other hook")

    post_hook = pre_hook

    def _find(self, array: NdArray, is_masked: Callable[[], bool]) -> str | None:
        if array.zeroing:
            return None
        values = array.get_data("r")
        if self.trace_nan and np.isnan(values).any():
            return "nan"
        if not self.trace_inf or not np.isinf(values).any():
            return None
        return "inf" if np.isposinf(values).any() or not is_masked() else None

    def _inspect(self, f: Function, role: str, arrays: dict[int, NdArray]) -> None:
        if self._fault is not None:
            return
        name = f.info.type_name
        for index, array in arrays.items():
            if found := self._find(array, lambda: role == "output" and _passes_on_a_mask(f)):
                self._fault = (
                    f"{role} {index} of the function '{name}' (rank {f.outputs[0].rank}) has {found}"
                    f"{origin_note(f)}"
                )
                if self.need_details:
                    self._fault += (
                        f"\n  inputs: {[x.shape for x in f.inputs]}\n  arguments: {f.info.args}"
                        f"\n  ran after: {', '.join(self._trail) or 'nothing'}"
                    )
                return
        self._trail.append(name)

    def _forget(self) -> None:
        self._fault = None
        self._trail.clear()

    def check(self) -> None:
        """Raise a ValueError for the first fault since the last check."""
        fault = self._fault
        self._forget()
        if fault is not None:
            raise ValueError(fault)

    @contextmanager
    def trace(self) -> Iterator[None]:
        """A block that ends with `check`."""
        self._forget()
        yield
        self.check()
