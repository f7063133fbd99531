"""The geometry that convolutions and poolings share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from nbla.graph.sizes import maximum, one_if_less
from nbla.onnx._import.movement import pad
from nbla.onnx._import.program import UnsupportedError
from nbla.onnx._import.shapes import always_equal, any_free
from nbla.onnx._import.tensor import Constant, Tensor

AutoPad: TypeAlias = Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
"""Some exporters write NOTSET as an empty text."""
Sizes: TypeAlias = list[int] | None

MOST_TAPS = 1 << 16
"""Of a window that no kernel takes whole, so that each element of it costs a function."""


class Window(NamedTuple):
    """Along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int
    rounds_up: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def reach(self, size: int) -> int:
        """How far the last window goes past the end of an axis of ``size``."""
        return (self.outputs - 1) * self.stride + self.span - self.before - size

    def tap(self, index: int) -> slice:
        """Where one element of the kernel lies in each window, on the padded axis."""
        start = index * self.dilation
        return slice(start, start + (self.outputs - 1) * self.stride + 1, self.stride)


def require_few_taps(count: int) -> None:
    if count > MOST_TAPS:
        raise UnsupportedError(f"a window of this kind may have {MOST_TAPS} elements, got {count}")


def taps(windows: Sequence[Window]) -> list[dict[int, slice]]:
    """The same for each element of the whole kernel, by axis of the padded input."""
    require_few_taps(math.prod(window.kernel for window in windows))
    choices = [
        [(axis, window.tap(i)) for i in range(window.kernel)] for axis, window in enumerate(windows, 2)
    ]
    return [dict(choice) for choice in itertools.product(*choices)]


def per_axis(name: str, given: Sequence[int] | None, count: int, least: int) -> list[int]:
    """An attribute whose default is its least value."""
    if given and (len(given) != count or min(given) < least):
        raise ValueError(f"{name} must have {count} entries of at least {least}, got {list(given)}")
    return list(given or [least] * count)


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """The padding before and after."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def slide(
    x: Tensor,
    kernel: Sequence[int],
    auto_pad: str,
    pads: Sizes,
    strides: Sizes,
    dilations: Sizes,
    ceil_mode: int = 0,
    pools: bool = False,
) -> list[Window]:
    """The windows over each axis of ``x`` after the batch and the channels.

    Args:
        pools: A window may be larger than the padded axis. As in ONNX Runtime, it is then cut off if it
            exceeds the axis by less than a stride, and gives no output if by less than two.
    """
    rank = x.ndim - 2
    if rank < 1:
        raise ValueError(f"the input must have the shape (batch, channels, ...), got {x.shape}")
    if auto_pad not in ("", "NOTSET") and any(pads or ()):
        raise ValueError(f"pads cannot be given with auto_pad={auto_pad!r}")
    kernel, pads = per_axis("kernel_shape", kernel, rank, 1), per_axis("pads", pads, 2 * rank, 0)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    windows = []
    for axis, size in enumerate(x.shape[2:]):
        window = Window(kernel[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis], 0)
        if auto_pad.startswith("SAME"):
            window = window._replace(outputs=-(-size // window.stride))
            total = window.span - 1 if window.stride == 1 else maximum(window.reach(size), 0)
            before, after = halves(total, auto_pad)
            windows.append(window._replace(before=before, after=after))
            continue
        room = size + window.before + window.after - window.span
        steps = -(-room // window.stride) if ceil_mode or (pools and room < 0) else room // window.stride
        if ceil_mode:  # The last window must not start in the padding.
            steps -= 1 - one_if_less(steps * window.stride, size + window.before)
        if steps < (-1 if pools else 0):
            raise ValueError(f"the kernel {kernel} does not fit in shape {x.shape} with the pads {pads}")
        windows.append(window._replace(outputs=steps + 1, rounds_up=bool(ceil_mode)))
    return windows


def ends_vary(x: Tensor, windows: Sequence[Window]) -> bool:
    """Whether it may depend on a free size if the same padding at both ends will do."""
    return any_free(x.shape[2:]) and any(w.rounds_up or not always_equal(w.before, w.after) for w in windows)


def even_padding(x: Tensor, windows: Sequence[Window], value: float) -> tuple[Tensor, list[int]]:
    """nnabla's functions pad both ends alike. This pads ``x`` where that will not do, and gives the rest."""
    sizes = x.shape[2:]
    if not ends_vary(x, windows) and all(
        0 <= w.before - w.reach(size) < w.stride for w, size in zip(windows, sizes, strict=True)
    ):
        return x, [window.before for window in windows]
    return padded(x, windows, value), [0] * len(windows)


def padded(x: Tensor, windows: Sequence[Window], value: float) -> Tensor:
    """Just as large as the windows reach."""
    widths = [(window.before, window.reach(size)) for window, size in zip(windows, x.shape[2:], strict=True)]
    return pad(x, [(0, 0), (0, 0), *widths], Constant(value, x.dtype))
