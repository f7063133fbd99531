import math

import numpy as np
import pytest
from scipy.special import expit

import nbla as nn
import nbla.functions as F
from harness import Case, check_op, constant, positive, refused


def taps(kernel, sizes, stride, dilation):
    """For each position in the kernel, the slices of the large image that it meets."""
    ones = (1,) * len(kernel)
    for tap in np.ndindex(*kernel):
        axes = zip(tap, sizes, stride or ones, dilation or ones, strict=True)
        yield tap, tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes)


def window(rank, pad, stride, dilation):
    return (np.array(given or [default] * rank) for given, default in [(pad, 0), (stride, 1), (dilation, 1)])


def any_layout(plain):
    """Extends a reference for (batch, group, channels, *space) to the public arguments."""

    def reference(x, weight, bias=None, base_axis=1, group=1, channel_last=False, **arguments):
        batch = x.shape[:base_axis]
        x = x.reshape(math.prod(batch), *x.shape[base_axis:])
        if channel_last:
            x, weight = np.moveaxis(x, -1, 1), np.moveaxis(weight, -1, 1)
        groups = zip(np.split(x, group, 1), np.split(weight, group), strict=True)
        y = np.moveaxis(np.concatenate([plain(*pair, **arguments) for pair in groups], 1), 1, -1)
        y = y if bias is None else y + bias
        y = y if channel_last else np.moveaxis(y, -1, 1)
        return y.reshape(*batch, *y.shape[1:])

    return reference


@any_layout
def convolution(x, weight, pad=None, stride=None, dilation=None):
    kernel = np.array(weight.shape[2:])
    p, s, d = window(len(kernel), pad, stride, dilation)
    x = np.pad(x, [(0, 0), (0, 0), *zip(p, p, strict=True)])
    sizes = (x.shape[2:] - d * (kernel - 1) - 1) // s + 1
    return sum(
        np.einsum("nc...,oc->no...", x[(..., *where)], weight[(..., *tap)])
        for tap, where in taps(kernel, sizes, stride, dilation)
    )


@any_layout
def deconvolution(x, weight, pad=None, stride=None, dilation=None, output_padding=0):
    kernel = np.array(weight.shape[2:])
    p, s, d = window(len(kernel), pad, stride, dilation)
    sizes = (np.array(x.shape[2:]) - 1) * s + d * (kernel - 1) + 1 + output_padding
    y = np.zeros((len(x), weight.shape[1], *sizes))
    for tap, where in taps(kernel, x.shape[2:], stride, dilation):
        y[(..., *where)] += np.einsum("nc...,co->no...", x, weight[(..., *tap)])
    return y[(..., *map(slice, p, sizes - p))]


def depthwise(x, weight, bias=None, multiplier=1, **arguments):
    return convolution(x, weight[:, None], bias, group=len(weight) // multiplier, **arguments)


def depthwise_transposed(x, weight, bias=None, divisor=1, **arguments):
    return deconvolution(x, weight[:, None], bias, group=len(weight) // divisor, **arguments)


ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "sigmoid": expit,
    "tanh": np.tanh,
    "leaky_relu": lambda x: np.where(x > 0, x, 0.3 * x),
    "elu": lambda x: np.where(x > 0, x, 0.3 * np.expm1(x)),
}


def fused_channels_last(x, weight, bias, beta, gamma, mean, variance, z, *, batch_stat, **_):
    y = convolution(np.pad(x, [(0, 0), (1, 1), (2, 2), (0, 0)], "reflect"), weight, bias, channel_last=True)
    if batch_stat:
        mean, variance = y.mean((0, 1, 2)), y.var((0, 1, 2))
    return np.tanh(gamma * (y - mean) / np.sqrt(variance + 1e-5) + beta + z)


def normalized(batch_stat):
    each = (1, 1, 1, 4)
    statistics = [constant(each), constant(positive(each))]
    inputs = [(2, 4, 5, 3), (4, 3, 3, 3), (4,), each, each, *statistics, (2, 4, 7, 4)]
    arguments = {"pad": (1, 2), "pad_mode": "reflect", "channel_last": True, "nonlinearity": "tanh"}
    writes = (5, 6) if batch_stat else ()
    return Case(
        F.fused_convolution, fused_channels_last, inputs, writes=writes, batch_stat=batch_stat, **arguments
    )


def activated(name):
    def reference(x, weight, **_):
        return ACTIVATIONS[name](convolution(np.pad(x, [(0, 0), (0, 0), (1, 1)], constant_values=2), weight))

    arguments = {"pad": (1,), "constant_value": 2, "nonlinearity": name, "nonlinearity_args": [0.3]}
    return Case(F.fused_convolution, reference, [(2, 3, 5), (4, 3, 3)], **arguments)


def padded_on_each_side(mode, numpy_mode):
    def reference(x, weight, **_):
        return convolution(np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], numpy_mode), weight)

    arguments = {"pad": (1, 0, 0, 2), "pad_mode": mode, "nonlinearity": "identity"}
    return Case(F.fused_convolution, reference, [(2, 3, 4, 5), (4, 3, 3, 2)], **arguments)


def pooling_gradient(dy, x, kernel):
    windows = x.reshape(*dy.shape, *kernel)
    return ((windows == windows.max(-1, keepdims=True)) * dy[..., None]).reshape(x.shape)


def forward(*inputs, **arguments):
    return Case(F.convolution, convolution, inputs, **arguments)


def transposed(*inputs, **arguments):
    return Case(F.deconvolution, deconvolution, inputs, **arguments)


IMAGE, WEIGHT = (2, 4, 7, 6), (4, 4, 3, 2)
WINDOW = {"pad": (2, 1), "stride": (2, 3), "dilation": (2, 1)}

CASES = {
    "convolution": forward(IMAGE, (5, 4, 3, 2), (5,), **WINDOW),
    "convolution-1d": forward((2, 3, 9), (4, 3, 3)),
    "convolution-3d": forward((1, 2, 4, 5, 3), (3, 2, 2, 3, 2), (3,), pad=(1, 0, 1)),
    "convolution-groups": forward(IMAGE, (6, 2, 3, 2), (6,), group=2),
    "convolution-channel_last": forward(
        (2, 7, 6, 4), (6, 3, 2, 2), (6,), group=2, channel_last=True, **WINDOW
    ),
    "convolution-no-batch": forward((3, 5, 5), (2, 3, 3, 3), base_axis=0),
    "convolution-two-batch-axes": forward((2, 3, 2, 5), (4, 2, 3), (4,), base_axis=-2),
    "convolution-empty-batch": forward((0, 4, 7, 6), WEIGHT, (4,)),
    "convolution-only-padding": forward((2, 3, 0), (4, 3, 2), (4,), pad=(2,)),
    "convolution-wrong-layout": refused(F.convolution, [(2, 7, 6, 4), WEIGHT], ".*pass channel_last=True"),
    "convolution-kernel-too-large": refused(
        F.convolution, [(1, 4, 2, 6), WEIGHT], "the kernel .* does not fit"
    ),
    "convolution-empty-weight": refused(F.convolution, [IMAGE, (0, 4, 3, 3)], "weight must not be empty"),
    "deconvolution": transposed(IMAGE, (4, 5, 3, 2), (5,), **WINDOW),
    "deconvolution-1d": transposed((2, 3, 5), (3, 4, 3), stride=(2,), pad=(1,), output_padding=(1,)),
    "deconvolution-3d": transposed((1, 2, 2, 3, 2), (2, 3, 2, 3, 2), (3,), stride=(2, 1, 2)),
    "deconvolution-channel_last": transposed(
        (2, 4, 3, 4), (4, 3, 2, 3), (6,), group=2, channel_last=True, **WINDOW
    ),
    "deconvolution-two-batch-axes": transposed((2, 3, 2, 5), (2, 4, 3), (4,), base_axis=2),
    "deconvolution-empty-batch": transposed((0, 4, 7, 6), WEIGHT, (4,)),
    "deconvolution-pad-too-large": refused(
        F.deconvolution, [IMAGE, WEIGHT], "pad .* leaves nothing", pad=(5, 0)
    ),
    "depthwise_convolution": Case(F.depthwise_convolution, depthwise, [IMAGE, (4, 3, 2), (4,)], **WINDOW),
    "depthwise_convolution-multiplier": Case(
        F.depthwise_convolution, depthwise, [(2, 1, 3, 8), (6, 3)], multiplier=2, base_axis=2
    ),
    "depthwise_convolution-wrong-weight": refused(
        F.depthwise_convolution, [IMAGE, (8, 3, 3)], r"weight must have shape \(4 \* 1, .* got \(8, 3, 3\)"
    ),
    "depthwise_convolution-zero": refused(
        F.depthwise_convolution, [IMAGE, (4, 3, 3)], "multiplier", multiplier=0
    ),
    "depthwise_deconvolution": Case(
        F.depthwise_deconvolution, depthwise_transposed, [IMAGE, (4, 3, 2), (2,)], divisor=2, **WINDOW
    ),
    "depthwise_deconvolution-uneven": refused(
        F.depthwise_deconvolution, [IMAGE, (4, 3, 3)], "divisor", divisor=3
    ),
    **{f"fused_convolution-{name}": activated(name) for name in ACTIVATIONS},
    "fused_convolution-zeros-on-each-side": padded_on_each_side("constant", "constant"),
    "fused_convolution-mirror-on-each-side": padded_on_each_side("reflect", "reflect"),
    "fused_convolution-three-pads": refused(F.fused_convolution, [IMAGE, WEIGHT], "pad must", pad=(1, 0, 1)),
    "fused_convolution-training": normalized(batch_stat=True),
    "fused_convolution-inference": normalized(batch_stat=False),
    "fused_convolution-no-alpha": refused(
        F.fused_convolution, [IMAGE, WEIGHT], "nonlinearity_args", nonlinearity="elu"
    ),
    "fused_convolution-wrong-z": refused(F.fused_convolution, [IMAGE, WEIGHT, *[None] * 5, IMAGE], "z must"),
    "max_pooling_backward": Case(
        F.max_pooling_backward, pooling_gradient, [(2, 3, 4), constant((2, 3, 12))], kernel=(3,)
    ),
    "max_pooling_backward-wrong-dy": refused(
        F.max_pooling_backward, [(2, 4, 3, 2), IMAGE], "dy must", kernel=(2, 2)
    ),
}
for function in (F.convolution, F.deconvolution):
    name = function.__name__
    CASES[f"{name}-wrong-bias"] = refused(function, [IMAGE, WEIGHT, (3,)], r"bias must have shape \(4,\)")
    CASES[f"{name}-wrong-rank"] = refused(function, [IMAGE, (4, 4, 3)], "weight must have 4 axes")
    for argument, value in {
        "stride": (0, 1),
        "pad": (-1, 0),
        "dilation": (1,),
        "group": 0,
        "base_axis": 4,
    }.items():
        CASES[f"{name}-bad-{argument}"] = refused(function, [IMAGE, WEIGHT], argument, **{argument: value})


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def test_fused_convolution_updates_the_running_statistics_once_a_step():
    x = nn.Variable.from_numpy_array(np.array([[[1.0, 2.0, 6.0]]]), need_grad=True)
    weight, mean, variance = (nn.Variable.from_numpy_array(np.ones((1, 1, 1))) for _ in range(3))
    y = F.fused_convolution(x, weight, mean=mean, variance=variance, decay_rate=0.5, nonlinearity="relu6")
    y.forward()
    y.backward()
    assert (mean.d.item(), variance.d.item()) == pytest.approx((2, 4))
