"""Two blocks of convolutional networks, as modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbla import functions as F
from nbla import layers as PF
from nbla._core import Variable, as_integers
from nbla.modules.module import Module


def complete_dims(s: int | Sequence[int], dims: int) -> tuple[int, ...]:
    """One size for each of ``dims`` axes."""
    return as_integers(s, "a size") * (1 if np.iterable(s) else dims)


def get_conv_same_pad(k: Sequence[int]) -> tuple[int, ...]:
    """The padding with which the odd kernel ``k`` keeps an image's size."""
    return tuple(size // 2 for size in k)


class ConvBn(Module):
    """A 2-D convolution, batch normalisation and, if given, the activation ``act``."""

    def __init__(
        self,
        outmaps: int,
        kernel: int | Sequence[int] = 1,
        stride: int | Sequence[int] = 1,
        act: Callable[[Variable], Variable] | None = None,
    ) -> None:
        self.outmaps = outmaps
        self.kernel = complete_dims(kernel, 2)
        self.stride = complete_dims(stride, 2)
        self.act = act

    def call(self, x: Variable, training: bool = True) -> Any:
        pad = get_conv_same_pad(self.kernel)
        h = PF.convolution(x, self.outmaps, self.kernel, pad, self.stride, with_bias=False)
        h = PF.batch_normalization(h, batch_stat=training)
        return h if self.act is None else self.act(h)


class ResUnit(Module):
    """A residual block with a bottleneck of a quarter of its ``channels``."""

    def __init__(self, channels: int, stride: int = 1, skip_by_conv: bool = True) -> None:
        self.conv1 = ConvBn(channels // 4, 1, 1, F.relu)
        self.conv2 = ConvBn(channels // 4, 3, stride, F.relu)
        self.conv3 = ConvBn(channels, 1)
        self.skip = ConvBn(channels, 1, stride) if skip_by_conv else None

    def call(self, x: Variable, training: bool = True) -> Any:
        h = self.conv3(self.conv2(self.conv1(x, training), training), training)
        return F.relu(h + (x if self.skip is None else self.skip(x, training)))
