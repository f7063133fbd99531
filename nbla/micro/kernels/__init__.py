"""A function for each kernel op that C has. It adds the layer that computes a step."""

from __future__ import annotations

from collections.abc import Callable

from nbla.micro.kernels import indexing, lines, movement, products, typed, windows
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep

KERNELS: dict[str, Callable[[LayerList, ProgramStep], None]] = {
    "ArgExtreme": lines.position_of_extreme,
    "ArgSort": lines.sorted_positions,
    "Cast": movement.cast,
    "CellLoop": products.recurrent_layer,
    "Concatenate": movement.concatenate,
    "ConvDataGradient": products.deconvolution,
    "ConvForward": products.convolution,
    "CumProd": lines.running_total,
    "CumSum": lines.running_total,
    "Extend": movement.extend,
    "LinearPooling": windows.linear_pooling,
    "Locate": indexing.locate,
    "LogSoftmax": lines.softmax,
    "MatMul": products.matrix_product,
    "MaxPooling": windows.max_pooling,
    "PickLabel": indexing.pick_label,
    "Put": indexing.put,
    "Resample": windows.resample,
    "Softmax": lines.softmax,
    "StandardizeRows": lines.standardize,
    "Take": indexing.take,
    "TypedBinary": typed.binary,
    "TypedCast": movement.cast,
    "TypedSelect": typed.select,
}
