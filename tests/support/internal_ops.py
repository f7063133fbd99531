"""A valid call of each internal op, as a .nbla file can hold it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from compiled_files import encoded, joined
from nbla import _core
from nbla.graph.model_graph import graph_of_call


class Input(NamedTuple):
    shape: tuple
    dtype: str = "float32"


class Ints(list):
    pass


class Floats(list):
    pass


def index(*shape):
    return Input(shape, "int64")


def double(*shape):
    return Input(shape, "float64")


TYPE_NUMBERS = {bool: 0, int: 1, float: 2, Ints: 3, Floats: 4, str: 5}


def _stored(argument):
    if isinstance(argument, list):
        return list(argument)
    return int(argument) if isinstance(argument, bool) else argument


@dataclass(frozen=True)
class Call:
    op: str
    inputs: tuple
    """Each an `Input`, or None."""
    arguments: dict

    def result(self):
        shape, dtype = graph_of_call(self.op, self.arguments, self.inputs).types[-1][0]
        return Input(shape, np.dtype(dtype).name)

    def arrays(self):
        return [np.ones(*x) for x in self.inputs if x]

    def file(self, result):
        """A model of this one call, which declares that it gives ``result``."""
        given = [x for x in self.inputs if x]
        numbers = iter(range(len(given)))
        operands = [(next(numbers) if x else -1, 0) for x in self.inputs]
        nodes = [(0, number, [], []) for number in range(len(given))]
        if _core.OpType(self.op).random:
            operands.append((len(nodes), 0))
            nodes.append((1, 0, [], []))
        nodes.append((2, *map(_stored, self.arguments.values()), operands, []))
        declared = [(name, TYPE_NUMBERS[type(value)]) for name, value in self.arguments.items()]
        table = encoded(
            [],
            [(f"x{number}", x.dtype, list(x.shape)) for number, x in enumerate(given)],
            [("y", result.dtype, list(result.shape))],
            [],
            [("@Input", [("index", 1)]), ("@Key", [("seed", 1)]), (self.op, declared)],
            [(nodes, [(len(nodes) - 1, 0)], [], [])],
        )
        return joined(table, b"")


def call(op, /, *inputs, **arguments):
    """An input may be a plain shape. A tuple among the arguments is a list of its first entry's type."""
    lists = {
        name: (Floats if isinstance(value[0], float) else Ints)(value)
        for name, value in arguments.items()
        if isinstance(value, tuple)
    }
    return Call(op, tuple(Input(x) if type(x) is tuple else x for x in inputs), arguments | lists)


ATTENDED = (2, 3, 4), (2, 4, 5), (2, 5, 6), (3, 5)
CONVOLVING = {"pad": (1, 0), "stride": (2, 1), "dilation": (1, 2), "group": 2}
IMAGES, FILTERS, MAPS = (2, 4, 5, 6), (6, 2, 3, 2), (2, 6, 3, 4)
POOLING = {"kernel": (2, 3), "stride": (2, 2), "pad": (0, 1), "channel_last": False}
MOVING = {"base_axis": 1, "shape": (2, 3, 4), "fill": 0.0}
BOXES = {"spatial_scale": (1.0, 1.0), "sampling_ratio": 2}
RESIZING = {
    "axes": (1, 2),
    "before": (0.5, 0.5),
    "times": (1.0, 1.0),
    "over": (2.0, 2.0),
    "after": (-0.5, -0.5),
    "filter": 4,
    "cubic_a": -0.75,
    "exclude_outside": False,
    "zero_outside": False,
}
POINTS = {
    "size": (3, 4),
    "scales": (1.0, 1.0),
    "shifts": (0.0, 0.0),
    "border": 0,
    "nearest": False,
    "slopes": 0,
}
GRU, LSTM = {"cell": 2, "reverse": False}, {"cell": 3, "reverse": True}
STATE, SEQUENCE, STATISTIC = (2, 4), (3, 2, 4), (1, 3)

CALLS = [
    call("After", (2, 3), (4,)),
    call("ArgExtreme", (2, 3), axis=1, largest=True),
    call("ArgSort", (2, 3), count=3, descending=False),
    call("Attention", *ATTENDED, scale=0.5, zeroes_nan=False, causal=False),
    call(
        "Attention", (2, 4, 9, 4), (2, 2, 4, 11), (2, 1, 11, 6), None, scale=0.5, zeroes_nan=True, causal=True
    ),
    call("AttentionGradient", *ATTENDED, (2, 3, 6), (2, 3, 1), None, scale=0.5, causal=True),
    call("Band", shape=(3, 4), lowest=-1, highest=1),
    call("BatchMoments", (2, 3), axes=(1,)),
    call("Cast", (2, 3), dtype=11),
    call("CellLoop", (3, 2, 12), STATE, None, (12, 4), (4,), **GRU),
    call("CellLoop", (3, 2, 16), STATE, STATE, (16, 4), None, **LSTM),
    call("CellLoopGradient", SEQUENCE, STATE, (0,), (12, 4), STATE, None, SEQUENCE, (3, 2, 16), **GRU),
    call("CellLoopGradient", SEQUENCE, STATE, STATE, (16, 4), STATE, STATE, SEQUENCE, (3, 2, 20), **LSTM),
    call("Chirp", length=3, size=3, inverse=False),
    call("CholeskyFactor", (2, 1, 1)),
    call("Cofactors", (2, 3, 3)),
    call("ComplexScale", (2, 3, 4, 2), (3, 2)),
    call("ConvDataGradient", MAPS, FILTERS, (4,), **CONVOLVING, shape=IMAGES),
    call("ConvForward", IMAGES, FILTERS, (6,), **CONVOLVING, shape=MAPS),
    call("ConvWeightGradient", IMAGES, MAPS, **CONVOLVING, shape=FILTERS),
    call("CosineWindow", level=0.5, size=4, fft_size=4),
    call("CountPairs", index(3, 1), index(3, 1), classes=2),
    call("DequantizeBlocks", Input((3, 2, 8), "uint8"), (3, 2), (3, 2), bits=4, depth=30),
    call("DequantizeGroups", Input((2, 40), "int8"), Input((2, 2), "uint16"), axis=1, allows_spans=True),
    call("DrawIndices", (2, 3), index(2), count=3, replace=False),
    call("Extend", (2, 3), offsets=(1, 2), shape=(4, 7), border="reflect", value=0.0),
    call("ExtremeOver", (2, 3, 4), axes=(0, 2), largest=True),
    call("FrameSpectra", (2, 10), (4,), stride=2, inverting=False),
    call("FreezeWeights", (2, 3), (2, 3), num_bits=4, iterations=(0, 5), at_random=False),
    call("FromBfloat16", Input((2, 3), "uint16")),
    call("GroupLevels", (40, 3), Input((2, 3), "uint16"), axis=0),
    call("GroupScales", (2, 40, 3), axis=1),
    call("InverseEnvelope", level=0.5, size=4, fft_size=4, stride=2, frames=4, start=2, length=6),
    call("KeepLast", index(4), rows=2),
    call("LinearPooling", IMAGES, None, **POOLING, weights=1, transposed=False, shape=(2, 4, 2, 3)),
    call("LinearPooling", (2, 4, 2, 3), (2, 4, 2, 3), **POOLING, weights=3, transposed=True, shape=IMAGES),
    call("LocalProduct", (2, 3, 4, 5), (2, 3, 5, 9), None, taps=(2, 3), step=(1, 2), shape=(2, 6, 4, 5)),
    call("LocalProduct", (2, 3, 4, 5), None, (2, 6, 4, 5), taps=(2, 3), step=(1, 2), shape=(2, 3, 5, 9)),
    call("Locate", index(2, 3), shape=(4, 5), strict=True),
    call("LowerHalf", (2, 3, 3)),
    call("MatMul", (2, 3, 4), (4, 5), (5,)),
    call("MoveAtRandom", (2, 5, 6), index(2), motion=0, amounts=(0, 2, 2), **MOVING, transposed=False),
    call("MoveAtRandom", (2, 3, 4), index(2), motion=3, amounts=(0, 2, 2), **MOVING, transposed=True),
    call("NormOver", (2, 3, 4), p=3.0, axes=(0, 2)),
    call(
        "NormalizeByMoments", (2, 3), *[STATISTIC] * 4, (3, 3), group="", axes=(1,), decay_rate=0.5, eps=0.5
    ),
    call("OverlapAdd", (2, 3, 4), (2, 3, 4), (4,), stride=2, inverting=False, length=10),
    call("PickLabel", (2, 3), index(2, 1), axis=1),
    call("PixelGrid", size=(3, 4), starts=(0.0, 0.0), steps=(1.0, 1.0)),
    call("PlaceAtLabel", (2, 1), index(2, 1), axis=1, classes=2),
    call("PoolBoxes", IMAGES, (3, 5), **BOXES, transposed=False, shape=(3, 4, 2, 2)),
    call("PoolBoxes", (3, 4, 2, 2), (3, 5), **BOXES, transposed=True, shape=IMAGES),
    call("ProductOver", (2, 3, 4), axes=(0, 2)),
    call("Put", (2, 3, 4), index(1, 3, 1), (2, 5, 4), rows=5, add=True, strict=True),
    call("Pullback", (2, 3), (2,), op="Sum", numbers=(1.0, 1.0, 0.0), present=(1,), input=0),
    call("RankedMagnitude", (2, 3), rank=5),
    call("Recurrence", (2, 3), (2, 3), axis=1, reverse=False),
    call("RecurrentLayer", (3, 2, 5), STATE, STATE, (16, 9), (16,), None, **LSTM),
    call("Remainder", index(2, 3), index(2, 3), fmod=False),
    call("Resample", (2, 3, 4), shape=(2, 6, 8), **RESIZING, transposed=False),
    call("Resample", (2, 6, 8), shape=(2, 3, 4), **RESIZING, transposed=True),
    call("RmsNormalizeRows", (2, 3), (3,), eps=0.5),
    call("Rotary", (2, 3, 4), (3, 4), (2, 1, 4), interleaved=False),
    call("SamplePoints", (2, 2, 5), (2, 6, 3, 4), (2, 6, 5), **POINTS),
    call("SamplePoints", (2, 2, 5), None, (2, 6, 5), **POINTS),
    call("Scalar", val=0.5),
    call("ShiftBits", Input((3,), "uint64"), Input((3,), "uint64"), left=True, given_dtype=2),
    call("ShortTransform", (2, 6, 3, 2), (3, 6, 2), inverse=False, scale=1.0),
    call("Standardize", (2, 3), STATISTIC, STATISTIC, axes=(0,), eps=0.5),
    call("StandardizeGroups", (2, 4, 3), None, None, axes=(2,), eps=0.5, channel_axis=1, group_size=2),
    call("StandardizeRows", (2, 16), (1, 16), (1, 16), eps=0.5),
    call("StandardizeRowsGradient", (64, 16), (64, 16), (64, 1), (64, 1), (16,)),
    call("StraightThrough", (2, 3), (2, 3)),
    call("SumOver", (2, 3, 4), axes=(0, 2)),
    call("Take", (2, 3, 4), index(1, 5, 1), strict=True),
    call("ToBfloat16", (2, 3)),
    call("TruePositions", (2, 3), count=6),
    call("Twiddles", rows=2, columns=3, inverse=False),
    call("TypedArgSort", double(2, 3), dtype="float64", descending=False),
    call("TypedBinary", index(2, 3), index(3), dtype="int32", function="Div2"),
    call("TypedBroadcast", index(3), dtype="int64", shape=(2, 3)),
    call("TypedCast", index(3), dtype="int8"),
    call("TypedConcatenate", index(2, 3), index(2, 4), dtype="int64", axis=1),
    call("TypedGather", double(2, 3), index(4), dtype="float64", axis=1, batch_dims=0),
    call("TypedMatMul", index(2, 3, 4), index(2, 4, 5), dtype="int64"),
    call("TypedReduce", index(2, 3, 4), dtype="int64", function="Add2", running=True),
    call("TypedReinterpret", index(3), dtype="int64", to="float64"),
    call("TypedScatter", index(2, 3), index(4), index(4, 3), dtype="int64", function="Add2"),
    call("TypedSelect", index(3), double(2, 3), double(2, 1), dtype="float64"),
    call("TypedSlice", index(2, 5), dtype="int64", start=(1,), stop=(5,), step=(2,)),
    call("TypedTranspose", index(2, 3), dtype="int64", axes=(1, 0)),
    call("TypedUnary", double(2, 3), function="Exp"),
    call("Unextend", (4, 7), offsets=(1, 2), shape=(2, 3), border="reflect"),
    call("Unslice", (2, 2), start=(1,), stop=(5,), step=(2,), shape=(2, 5)),
]
