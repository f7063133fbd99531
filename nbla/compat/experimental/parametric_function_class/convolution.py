"""Convolution as an object."""

from __future__ import annotations

from typing import Any

from nbla import functions as F
from nbla._core import Variable
from nbla.compat.experimental.parametric_function_class._linear import WindowedLayer


class Convolution(WindowedLayer):
    """`nbla.parametric_functions.convolution` for inputs with ``inmaps`` channels."""

    def __call__(self, inp: Variable) -> Any:
        return F.convolution(
            inp, self.W, self.b, self.base_axis, self.pad, self.stride, self.dilation, self.group
        )


Conv1d = Conv2d = Conv3d = ConvNd = Convolution
