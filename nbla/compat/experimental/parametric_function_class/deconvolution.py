"""Deconvolution as an object."""

from __future__ import annotations

from typing import Any

from nbla import functions as F
from nbla._core import Variable
from nbla.compat.experimental.parametric_function_class._linear import WindowedLayer


class Deconvolution(WindowedLayer):
    """`nbla.parametric_functions.deconvolution` for inputs with ``inmaps`` channels."""

    _transposed = True

    def __call__(self, inp: Variable) -> Any:
        return F.deconvolution(
            inp, self.W, self.b, self.base_axis, self.pad, self.stride, self.dilation, self.group
        )


Deconv1d = Deconv2d = Deconv3d = DeconvNd = Deconvolution
