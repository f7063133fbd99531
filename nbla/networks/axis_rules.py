"""What each function does with the axes of its inputs, written with labels as in einsum.

Axes that share a label run side by side. A label that no output has is reduced. A function without a rule
cannot have the batch in any input.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from nbla._core import is_formula
from nbla.networks.functions import portable_ops

FIXED = "fixed"
"""The label of an axis that cannot be a batch, such as the channels of a convolution."""
CUT = "cut"
"""The label of an axis that is cut, padded or picked from, at places that hold for its present size."""

Labels: TypeAlias = Sequence[Hashable]
Shapes: TypeAlias = Sequence[Sequence[int]]


class Mixing(enum.Enum):
    """How a result that mixes the places along an axis depends on their number."""

    SUM = enum.auto()  # It scales with that number, so programs divide by it.
    MEAN = enum.auto()  # It does not, but a program may correct it, as by n / (n - 1).
    NORMALIZED = enum.auto()  # The function has dealt with that number itself.


class Rule(NamedTuple):
    inputs: Sequence[Labels]
    """Any further inputs are weights: all their axes are `FIXED`."""
    outputs: Sequence[Labels]
    mixes: Collection[Hashable] = ()
    """Labels that stay, although the function works along them."""
    mixing: Mixing = Mixing.SUM
    broadcasts: bool = False


class Call(NamedTuple):
    kind: str
    inputs: Shapes
    outputs: Shapes
    arguments: Mapping[str, Any]

    @property
    def rank(self) -> int:
        return len(self.inputs[0])

    def axes(self, name: str) -> list[int]:
        """An argument that names one axis of the first input, or several."""
        given = self.arguments[name]
        return [axis % max(self.rank, 1) for axis in (given if isinstance(given, list) else [given])]

    def base_axis(self) -> int:
        axis: int = self.arguments["base_axis"]
        return axis + self.rank if axis < 0 else axis


_Maker: TypeAlias = Callable[[Call], Rule | None]
_RULES: dict[str, _Maker] = {}


def _rule(kinds: str) -> Callable[[_Maker], _Maker]:
    def register(make: _Maker) -> _Maker:
        _RULES.update(dict.fromkeys(kinds.split(), make))
        return make

    return register


def rule_for(call: Call) -> Rule | None:
    if call.kind in _RULES:
        return _RULES[call.kind](call)
    op = portable_ops().get(call.kind)
    if op and is_formula(op, tuple(call.arguments[name] for name in op.argument_names)):
        return _elementwise(call)
    return None


def _except(rank: int, axes: Collection[int], label: Hashable) -> Labels:
    return [label if axis in axes else axis for axis in range(rank)]


def _only(rank: int, axes: Collection[int]) -> Labels:
    return [axis if axis in axes else FIXED for axis in range(rank)]


def _aligned(shapes: Shapes, rank: int) -> list[Labels]:
    return [range(rank - len(shape), rank) for shape in shapes]


def _leading(call: Call, count: int, sharing: Iterable[int] = (0,)) -> Rule:
    """The first ``count`` axes are shared by the outputs and by the inputs in ``sharing``."""
    kept, shared = range(count), set(sharing)
    inputs = [_only(len(x), kept if index in shared else ()) for index, x in enumerate(call.inputs)]
    return Rule(inputs, [_only(len(y), kept) for y in call.outputs])


def _altering(call: Call, axes: Collection[int], label: Hashable = CUT) -> Rule:
    labels = _except(call.rank, axes, label)
    return Rule([labels] * len(call.inputs), [labels] * len(call.outputs))


# Elementwise functions, and those that work along some axes.


@_rule("""Identity Unlink Dropout Mod2 BitShift FixedPointQuantize Pow2Quantize QuantizeLinear
    DequantizeLinear TypedCast TypedUnary TypedBinary TypedSelect""")
def _elementwise(call: Call) -> Rule:
    rank = len(call.outputs[0])
    return Rule(_aligned(call.inputs, rank), _aligned(call.outputs, rank), broadcasts=True)


@_rule("AddN MulN Where ClipGradByValue SigmoidCrossEntropy")
def _of_one_shape(call: Call) -> Rule:
    """The condition of a Where may lack the last axes."""
    return Rule([range(len(x)) for x in call.inputs], [range(len(call.outputs[0]))])


@_rule("BoolFill")
def _bool_fill(call: Call) -> Rule | None:
    return _elementwise(call) if len(call.inputs[1]) == call.rank else None


@_rule("PReLU")
def _prelu(call: Call) -> Rule:
    labels = _except(call.rank, [call.base_axis()] if call.inputs[1] else [], FIXED)
    return Rule([labels], [labels])


@_rule("""Softmax LogSoftmax CumSum CumProd Sort Flip NormNormalization ClipGradByNorm RandomFlip""")
def _along(call: Call) -> Rule:
    axes = call.axes("axis" if "axis" in call.arguments else "axes")
    return _altering(call, ())._replace(mixes=axes or range(call.rank))


@_rule("Sum Mean Prod Max Min Norm ReduceSum ReduceMean")
def _reduction(call: Call) -> Rule | None:
    axes = call.axes("axes") if "axes" in call.arguments else range(call.rank)
    kept = _except(call.rank, axes, FIXED)
    labels = kept if call.arguments.get("keep_dims") else [label for label in kept if label != FIXED]
    if len(labels) != len(call.outputs[0]):
        return None
    mixing = Mixing.MEAN if call.kind in ("Mean", "ReduceMean", "Max", "Min") else Mixing.SUM
    return Rule([range(call.rank)], [labels] * len(call.outputs), mixing=mixing)


@_rule("TypedReduce")
def _typed_reduction(call: Call) -> Rule:
    return _leading(call, call.rank - 1)


@_rule("Shape")
def _shape(call: Call) -> Rule:
    return Rule([range(call.rank)], [[FIXED]])


@_rule("SoftmaxCrossEntropy CategoricalCrossEntropy TopNError CReLU CELU")
def _over_classes(call: Call) -> Rule:
    return _altering(call, call.axes("axis"), FIXED)


@_rule("ConfusionMatrix")
def _confusion_matrix(call: Call) -> Rule:
    return Rule([_except(call.rank, call.axes("axis"), FIXED)] * 2, [[FIXED, FIXED]])


# Layers.


@_rule("""Affine BinaryConnectAffine BinaryWeightAffine INQAffine Convolution Deconvolution
    DepthwiseConvolution DepthwiseDeconvolution BinaryConnectConvolution BinaryWeightConvolution
    INQConvolution RandomErase TopKData TopKGrad""")
def _layer(call: Call) -> Rule:
    rule = _leading(call, call.base_axis())
    if call.kind != "Affine":
        return rule
    # A product of two matrices, either of which may have the batch.
    x, weight = call.inputs[:2]
    inner = "inner" if len(x) == call.base_axis() + 1 else FIXED
    rows, columns = range(call.base_axis()), [("column", axis) for axis in range(1, len(weight))]
    inputs: list[Labels] = [[*rows, *[inner] * (len(x) - len(rows))], [inner, *columns], columns]
    return Rule(inputs[: len(call.inputs)], [[*rows, *columns]])


@_rule("KLMultinomial VATNoise")
def _two_batches(call: Call) -> Rule:
    return _leading(call, call.base_axis(), (0, 1))


@_rule("DeformableConvolution")
def _deformable_convolution(call: Call) -> Rule:
    images = [index for index, x in enumerate(call.inputs) if index != 1 and len(x) == call.rank]
    return _leading(call, call.base_axis(), images)


@_rule("FusedConvolution")
def _fused_convolution(call: Call) -> Rule:
    has_residual = len(call.inputs) > 2 and call.inputs[-1] == call.outputs[0]
    rule = _leading(call, call.base_axis(), (0, len(call.inputs) - 1) if has_residual else (0,))
    return rule._replace(
        mixes=range(call.rank) if call.arguments["batch_stat"] else (), mixing=Mixing.NORMALIZED
    )


@_rule("BatchNormalization FusedBatchNormalization SyncBatchNormalization TensorNormalization")
def _batch_normalization(call: Call) -> Rule:
    labels = _except(call.rank, call.axes("axes"), FIXED)
    inputs = [labels, *([FIXED] * len(x) for x in call.inputs[1:])]
    if call.kind == "FusedBatchNormalization" and len(inputs) == 6:
        inputs[5] = labels
    outputs = [labels, *([FIXED] * len(y) for y in call.outputs[1:])]
    return Rule(inputs, outputs, labels if call.arguments.get("batch_stat", True) else (), Mixing.NORMALIZED)


@_rule("LayerNormalization InstanceNormalization GroupNormalization")
def _sample_normalization(call: Call) -> Rule:
    labels = _only(call.rank, call.axes("batch_axis"))
    outputs = [_only(len(y), call.axes("batch_axis")) for y in call.outputs]
    return Rule([labels] * len(call.inputs), outputs, broadcasts=True)


@_rule("MeanSubtraction")
def _mean_subtraction(call: Call) -> Rule:
    return _leading(call, call.base_axis())._replace(mixes=range(call.rank), mixing=Mixing.NORMALIZED)


@_rule("MinMaxQuantize")
def _min_max_quantize(call: Call) -> Rule:
    rule = Rule(_aligned(call.inputs, call.rank), [range(call.rank)], broadcasts=True)
    return rule._replace(mixes=range(call.rank), mixing=Mixing.NORMALIZED)


@_rule("RNN LSTM GRU")
def _recurrent(call: Call) -> Rule:
    sequence = ["step", "sample", FIXED]
    states = [[FIXED, FIXED, "sample", FIXED]] * (2 if call.kind == "LSTM" else 1)
    return Rule([sequence, *states], [sequence, *states], ["step"], Mixing.NORMALIZED)


@_rule("BatchMatmul TypedMatMul")
def _matrix_product(call: Call) -> Rule | None:
    rank = len(call.outputs[0])
    if rank < 2 or any(len(x) != rank for x in call.inputs):
        return None
    a = ["inner", "row"] if call.arguments.get("transpose_a") else ["row", "inner"]
    b = ["column", "inner"] if call.arguments.get("transpose_b") else ["inner", "column"]
    stack = range(rank - 2)
    return Rule([[*stack, *a], [*stack, *b]], [[*stack, "row", "column"]], broadcasts=True)


@_rule("Einsum")
def _einsum(call: Call) -> Rule | None:
    terms, arrow, result = call.arguments["equation"].replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1)
        result = "..." * ("..." in terms) + "".join(once)

    def labels(term: str, shape: Sequence[int]) -> Labels:
        before, _, after = term.partition("...")
        return [*before, *range(len(before) + len(after) - len(shape), 0), *after]

    inputs = [labels(term, x) for term, x in zip(terms.split(","), call.inputs, strict=True)]
    return Rule(inputs, [labels(result, call.outputs[0])], broadcasts=True)


# Functions of the last axes.


@_rule("MaxPooling AveragePooling SumPooling Unpooling Interpolate MaxPoolingBackward")
def _window(call: Call) -> Rule:
    count = len(call.arguments["output_size" if call.kind == "Interpolate" else "kernel"])
    return _leading(call, call.rank - count - call.arguments["channel_last"], (0, 1))


@_rule("GlobalAveragePooling")
def _global_pooling(call: Call) -> Rule:
    return _leading(call, 2)


@_rule("""AffineGrid WarpByGrid WarpByFlow PatchCorrelation AdaptiveSeparableConvolution NmsDetection2d
    BatchInv BatchDet BatchLogdet BatchCholesky STFT ISTFT""")
def _of_samples(call: Call) -> Rule:
    return _leading(call, 1, range(len(call.inputs)))


@_rule("OneHot MatrixDiag RandomChoice SearchSorted TypedArgSort")
def _of_rows(call: Call) -> Rule:
    return _leading(call, call.rank - 1, (0, 1))


@_rule("MatrixDiagPart")
def _of_matrices(call: Call) -> Rule:
    return _leading(call, call.rank - 2)


@_rule("Trilu")
def _trilu(call: Call) -> Rule:
    return _altering(call, ())._replace(mixes=range(call.rank)[-2:], mixing=Mixing.MEAN)


@_rule("FFT IFFT")
def _fourier(call: Call) -> Rule:
    return _leading(call, call.rank - call.arguments["signal_ndim"] - 1)


@_rule("RandomCrop ImageAugmentation")
def _to_a_shape(call: Call) -> Rule:
    count = max(len(call.arguments["shape"]), 3 if call.kind == "ImageAugmentation" else 0)
    return _altering(call, range(call.rank - count, call.rank))


@_rule("Shift RandomShift")
def _shift(call: Call) -> Rule:
    shifts = call.arguments["shifts"]
    return _altering(call, [axis for axis, by in enumerate(shifts, call.rank - len(shifts)) if by])


@_rule("Pad")
def _pad(call: Call) -> Rule:
    widths = call.arguments["pad_width"]
    first = call.rank - len(widths) // 2
    return _altering(call, [first + index // 2 for index, width in enumerate(widths) if width])


@_rule("ONNXResize")
def _resize(call: Call) -> Rule | None:
    if call.arguments["sizes"] or call.arguments["coordinate_transformation_mode"] == "tf_crop_and_resize":
        return None
    return _altering(call, [axis for axis, scale in enumerate(call.arguments["scales"]) if scale != 1])


# Movement.


@_rule("Transpose TypedTranspose")
def _transpose(call: Call) -> Rule:
    return Rule([range(call.rank)], [call.axes("axes")])


@_rule("Concatenate TypedConcatenate")
def _concatenate(call: Call) -> Rule:
    return _altering(call, call.axes("axis"))


@_rule("Stack")
def _stack(call: Call) -> Rule:
    axis, labels = call.arguments["axis"] % (call.rank + 1), range(call.rank)
    return Rule([labels] * len(call.inputs), [[*labels[:axis], FIXED, *labels[axis:]]])


@_rule("Split")
def _split(call: Call) -> Rule:
    labels = _except(call.rank, call.axes("axis"), CUT)
    return Rule([labels], [[label for label in labels if label != CUT]] * len(call.outputs))


@_rule("BroadcastTo")
def _broadcast_to(call: Call) -> Rule:
    rank, axis = len(call.inputs[1]), call.arguments["axis"]
    first = call.rank - rank if axis < 0 else axis
    return Rule([range(call.rank), range(first, first + rank)], [range(call.rank)], broadcasts=True)


@_rule("Embed")
def _embed(call: Call) -> Rule:
    row = [("row", axis) for axis in range(1, len(call.inputs[1]))]
    return Rule([range(call.rank), [FIXED, *row]], [[*range(call.rank), *row]])


@_rule("Gather TypedGather")
def _gather(call: Call) -> Rule:
    [axis], shared = call.axes("axis"), call.arguments["batch_dims"]
    x, points = _except(call.rank, [axis], CUT), [("point", n) for n in range(shared, len(call.inputs[1]))]
    return Rule([x, [*range(shared), *points]], [[*x[:axis], *points, *x[axis + 1 :]]])


def _indexed(indices: Sequence[int], rank: int) -> tuple[Labels, Labels, Labels]:
    """The labels of an array, of the indices that pick from its first axes, and of what they pick."""
    points = [("point", axis) for axis in range(1, len(indices))]
    return _except(rank, range(indices[0]), CUT), [FIXED, *points], [*points, *range(indices[0], rank)]


@_rule("GatherNd")
def _gather_nd(call: Call) -> Rule:
    whole, indices, picked = _indexed(call.inputs[1], call.rank)
    return Rule([whole, indices], [picked])


@_rule("ScatterNd")
def _scatter_nd(call: Call) -> Rule | None:
    if len(call.inputs) < 3 or call.arguments["shape"]:
        return None
    whole, indices, picked = _indexed(call.inputs[1], len(call.outputs[0]))
    return Rule([picked, indices, whole], [whole])


@_rule("ScatterAdd")
def _scatter_add(call: Call) -> Rule:
    return _altering(call, call.axes("axis"))


@_rule("BoolGather")
def _bool_gather(call: Call) -> Rule:
    masked = range(len(call.inputs[1]))
    return Rule([range(call.rank), masked], [[FIXED, *range(len(masked), call.rank)]], mixing=Mixing.MEAN)
