"""Find the function that first gives a NaN or an infinity."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from nbla._core import Function, NdArray

_TRAIL = 10
"""How many of the functions that ran before the fault the message lists."""


class NanInfTracer:
    """Pass its hooks to ``forward`` and ``backward`` inside ``with tracer.trace():``.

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

    def _find(self, array: NdArray) -> str | None:
        if array.zeroing:
            return None
        values = array.get_data("r")
        if self.trace_nan and np.isnan(values).any():
            return "nan"
        return "inf" if self.trace_inf and np.isinf(values).any() else None

    def _inspect(self, f: Function, role: str, arrays: dict[int, NdArray]) -> None:
        if self._fault is not None:
            return
        name = f.info.type_name
        for index, array in arrays.items():
            if found := self._find(array):
                self._fault = (
                    f"{role} {index} of the function '{name}' (rank {f.outputs[0].rank}) has {found}"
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
