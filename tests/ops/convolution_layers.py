"""The shapes of a convolution, and its results in float64."""

from dataclasses import dataclass

import numpy as np

import nbla.functions as F
from kernel_checks import random_arrays


@dataclass(frozen=True)
class Layer:
    batch: int
    inputs: int  # channels of one group
    outputs: int
    size: tuple
    kernel: int | tuple = 3
    stride: int | tuple = 1
    pad: int | tuple = 1
    dilation: int | tuple = 1
    group: int = 1

    def each_axis(self, name):
        value = getattr(self, name)
        return value if isinstance(value, tuple) else (value,) * len(self.size)

    def reach(self):
        """How far the window can slide along each axis."""
        axes = zip(self.size, *map(self.each_axis, ("pad", "kernel", "dilation")), strict=True)
        return [size + 2 * pad - (kernel - 1) * dilation - 1 for size, pad, kernel, dilation in axes]

    def out_size(self):
        return [reach // step + 1 for reach, step in zip(self.reach(), self.each_axis("stride"), strict=True)]

    def arrays(self):
        """x, w and dy."""
        return random_arrays(
            (self.batch, self.group * self.inputs, *self.size),
            (self.group * self.outputs, self.inputs, *self.each_axis("kernel")),
            (self.batch, self.group * self.outputs, *self.out_size()),
        )

    def arguments(self):
        return {name: self.each_axis(name) for name in ("pad", "stride", "dilation")} | {"group": self.group}

    def convolution(self, x, w):
        return F.convolution(x, w, **self.arguments())

    def deconvolution(self, dy, w):
        return F.deconvolution(dy, w, **self.arguments())


def exact_results(layer, *arrays):
    """y, dx and dw from x, w and dy, one tap at a time."""
    x, w, dy = (array.astype(np.float64) for array in arrays)
    pads = layer.each_axis("pad")
    padded = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in pads)])
    weights = w.reshape(layer.group, layer.outputs, layer.inputs, -1)
    gradients = dy.reshape(layer.batch, layer.group, layer.outputs, -1)
    y, dx, dw = np.zeros_like(gradients), np.zeros_like(padded), np.zeros_like(weights)
    for index, tap in enumerate(np.ndindex(*layer.each_axis("kernel"))):
        axes = zip(tap, layer.each_axis("dilation"), layer.each_axis("stride"), layer.out_size(), strict=True)
        window = (..., *(slice(t * d, t * d + (out - 1) * s + 1, s) for t, d, s, out in axes))
        pixels = padded[window].reshape(layer.batch, layer.group, layer.inputs, -1)
        matrix = weights[..., index].copy()
        y += matrix @ pixels
        dx[window] += (matrix.swapaxes(1, 2) @ gradients).reshape(dx[window].shape)
        dw[..., index] = (gradients @ pixels.swapaxes(2, 3)).sum(0)
    inside = (..., *(slice(pad, pad + size) for pad, size in zip(pads, layer.size, strict=True)))
    return y.reshape(dy.shape), dx[inside], dw.reshape(w.shape)
