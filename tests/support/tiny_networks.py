"""Networks of the kinds that run on microcontrollers, with random weights."""

import itertools

import numpy as np

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from c_programs import compiled

_numbers = itertools.count()


def named(layer, *arguments, **options):
    return layer(*arguments, name=f"layer{next(_numbers)}", **options)


def normalized(x, **options):
    return named(PF.batch_normalization, x, batch_stat=False, **options)


def convolved(x, maps, kernel, stride=1, group=1, activation=F.relu):
    """With TensorFlow's "same" padding, which is uneven for a stride."""
    widths = []
    for size, taps in zip(x.shape[2:], kernel, strict=True):
        total = max((-(-size // stride) - 1) * stride + taps - size, 0)
        widths += [total // 2, total - total // 2]
    x = F.pad(x, widths) if any(widths) else x
    strides = (stride,) * len(kernel)
    return activation(normalized(named(PF.convolution, x, maps, kernel, stride=strides, group=group)))


def separable(x, maps, stride=1):
    return convolved(convolved(x, x.shape[1], (3, 3), stride, x.shape[1]), maps, (1, 1))


def residual(x, maps, stride):
    h = convolved(convolved(x, maps, (3, 3), stride), maps, (3, 3), activation=F.identity)
    return F.relu(h + (x if stride == 1 else convolved(x, maps, (1, 1), stride, activation=F.identity)))


def classified(x, classes):
    return F.softmax(named(PF.affine, F.global_average_pooling(x), classes))


# The shapes of MLPerf Tiny's four.


def keyword_spotting(x):
    h = convolved(x, 64, (10, 4), 2)
    for _ in range(4):
        h = separable(h, 64)
    return F.softmax(named(PF.affine, F.average_pooling(h, h.shape[2:]), 12))


def visual_wake_words(x):
    h = convolved(x, 8, (3, 3), 2)
    for maps, stride in [
        (16, 1),
        (32, 2),
        (32, 1),
        (64, 2),
        (64, 1),
        (128, 2),
        *[(128, 1)] * 5,
        (256, 2),
        (256, 1),
    ]:
        h = separable(h, maps, stride)
    return classified(h, 2)


def resnet8(x):
    h = convolved(x, 16, (3, 3))
    for maps, stride in [(16, 1), (32, 2), (64, 2)]:
        h = residual(h, maps, stride)
    return classified(h, 10)


def anomaly_detection(x):
    for width in [128] * 4 + [8] + [128] * 4:
        x = F.relu(normalized(named(PF.affine, x, width)))
    return named(PF.affine, x, 640)


# Small ones of many kinds.


def lenet(x):
    for maps in (5, 7):
        x = F.max_pooling(F.tanh(named(PF.convolution, x, maps, (3, 3))), (2, 2))
    return F.log_softmax(named(PF.affine, F.leaky_relu(named(PF.affine, x, 11)), 4))


def inverted_residual(x):
    """With hard swish, and squeeze and excitation."""
    x = convolved(x, 6, (3, 3), activation=lambda h: h * F.relu6(h + 3) / 6)
    h = convolved(convolved(x, 12, (1, 1), activation=F.relu6), 12, (5, 5), group=12, activation=F.swish)
    gate = F.sigmoid(named(PF.convolution, F.global_average_pooling(h), 12, (1, 1)))
    h = x + convolved(h * gate, 6, (1, 1), activation=F.identity)
    return named(PF.affine, F.mean(convolved(h, 6, (3, 3), 2, group=6), (2, 3)), 5)


def small_resnet(x):
    return named(PF.affine, residual(residual(convolved(x, 4, (3, 3)), 4, 1), 8, 2), 6)


def channels_last(x):
    h = named(PF.convolution, x, 8, (3, 3), pad=(1, 1), channel_last=True)
    h = F.average_pooling(
        F.relu(normalized(h, axes=[3])), (3, 3), (2, 2), pad=(1, 1), channel_last=True, including_pad=False
    )
    return named(PF.convolution, h, 4, (2, 3), group=2, channel_last=True)


def temporal(x):
    """Causal, dilated and gated."""
    h = named(PF.convolution, x, 6, (1,))
    for dilation in (1, 2, 4):
        past = F.pad(h, (2 * dilation, 0))
        a, b = (named(PF.convolution, past, 6, (3,), dilation=(dilation,)) for _ in range(2))
        h = h + F.tanh(a) * F.sigmoid(b)
    return named(PF.convolution, h, 2, (1,))


def unet(x):
    near = convolved(x, 4, (3, 3))
    far = F.unpooling(convolved(F.max_pooling(near, (2, 2)), 6, (3, 3)), (2, 2))
    h = convolved(F.concatenate(near, far, axis=1), 4, (3, 3), activation=lambda h: named(PF.prelu, h))
    return F.interpolate(named(PF.convolution, F.pad(h, (1, 1, 1, 1), "reflect"), 2, (3, 3)), (2, 2))


def autoencoder(x):
    code = F.elu(named(PF.affine, F.relu(named(PF.convolution, x, 4, (4, 4), (1, 1), (2, 2))), 6))
    h = F.relu(named(PF.affine, code, (4, 4, 4)))
    rebuilt = F.sigmoid(named(PF.deconvolution, h, 1, (4, 4), (1, 1), (2, 2)))
    return rebuilt, F.mean(F.squared_error(rebuilt, x), (1, 2, 3))


def lstm(x, h, c):
    y, next_h, next_c = named(PF.lstm, x, h, c, training=False)
    return named(PF.affine, y[-1], 3), next_h, next_c


def gru(x):
    h = F.constant(0, (2, 2, x.shape[1], 5))
    y, _ = named(PF.gru, x, h, num_layers=2, bidirectional=True, training=False)
    return named(PF.affine, y, 3, base_axis=2)


def transformer(tokens):
    x = named(PF.embed, tokens, 20, 16)
    q, k, v = (F.transpose(named(PF.affine, x, (2, 8), base_axis=2), (0, 2, 1, 3)) for _ in range(3))
    mask = nn.Variable.from_numpy_array(np.triu(np.full((1, 1, 6, 6), -1e9, np.float32), 1))
    attended = F.batch_matmul(F.softmax(F.batch_matmul(q, k, transpose_b=True) / 8**0.5 + mask), v)
    x = x + named(PF.affine, F.transpose(attended, (0, 2, 1, 3)), 16, base_axis=2)
    h = named(PF.layer_normalization, x, batch_axis=(0, 1))
    return x + named(PF.affine, F.gelu(named(PF.affine, h, 24, base_axis=2)), 16, base_axis=2)


def volumes(x):
    h = F.relu(named(PF.group_normalization, named(PF.convolution, x, 4, (2, 2, 2)), 2))
    return named(PF.affine, F.max_pooling(h, (2, 2, 2)), 3)


def dense_block(x):
    for _ in range(3):
        x = F.concatenate(x, named(PF.convolution, F.relu(normalized(x)), 3, (3, 3), pad=(1, 1)), axis=1)
    return named(PF.affine, F.average_pooling(x, (2, 2)), 4)


MLPERF_TINY = {
    keyword_spotting: {"x": (1, 1, 49, 10)},
    visual_wake_words: {"x": (1, 3, 96, 96)},
    resnet8: {"x": (1, 3, 32, 32)},
    anomaly_detection: {"x": (1, 640)},
}
VARIED = {
    lenet: {"x": (2, 1, 14, 14)},
    inverted_residual: {"x": (1, 3, 12, 10)},
    small_resnet: {"x": (1, 3, 16, 8)},
    channels_last: {"x": (1, 15, 9, 3)},
    temporal: {"x": (1, 3, 40)},
    unet: {"x": (1, 2, 16, 6)},
    autoencoder: {"x": (1, 1, 8, 8)},
    lstm: {"x": (3, 1, 4), "h": (1, 1, 1, 6), "c": (1, 1, 1, 6)},
    gru: {"x": (4, 2, 3)},
    transformer: {"tokens": (1, 6)},
    volumes: {"x": (1, 2, 5, 5, 5)},
    dense_block: {"x": (1, 2, 12, 6)},
}


def _randomize(rng):
    """So that no layer's values fade or explode."""
    for name, parameter in nn.get_parameters(grad_only=False).items():
        values = rng.standard_normal(parameter.shape)
        if name.endswith(("var", "gamma")):
            values = rng.uniform(0.7, 1.3, parameter.shape)
        elif "conv/W" in name:
            values *= (1.5 / values[0].size) ** 0.5
        elif "affine/W" in name:
            values *= (1.5 / len(values)) ** 0.5
        else:
            values *= 1 if "embed" in name else 0.2
        parameter.d = values


def model_of(network, shapes):
    """Its outputs are named y0, y1 and so on."""
    with nn.parameter_scope("", {}):
        inputs = {name: nn.Variable(shape) for name, shape in shapes.items()}
        results = network(**inputs)
        _randomize(np.random.default_rng(0))
    outputs = {f"y{i}": y for i, y in enumerate(results if isinstance(results, tuple) else [results])}
    return compiled(lambda: (inputs, outputs))


def random_inputs(model, count, seed):
    """By name, for so many runs."""
    rng = np.random.default_rng(seed)
    return {
        x.name: rng.uniform(*((-1, 1) if x.dtype.kind == "f" else (0, 20)), (count, *x.shape)).astype(x.dtype)
        for x in model.inputs
    }


def random_network(seed):
    """Windows of any size, stride, dilation and padding, with branches that join again."""
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    def windowed(x):
        kernel, stride, dilation, pad = pair(1, 3), pair(1, 2), pair(1, 2), pair(0, 2)
        if min(x.shape[2:]) < 5:
            return F.pad(x, (*pair(0, 3), *pair(0, 3)), rng.choice(["constant", "repeat"]), 0.5)
        if rng.random() < 0.4:
            pool = F.max_pooling if rng.random() < 0.5 else F.average_pooling
            return pool(
                x, kernel, stride, pad=tuple(min(p, k // 2) for p, k in zip(pad, kernel, strict=True))
            )
        group = int(rng.choice([n for n in (1, 2, x.shape[1]) if x.shape[1] % n == 0]))
        return named(PF.convolution, x, group * int(rng.integers(1, 5)), kernel, pad, stride, dilation, group)

    def branched(x):
        other = convolved(x, x.shape[1], pair(1, 4), activation=F.relu6)
        joins = [
            F.add2,
            F.sub2,
            F.mul2,
            F.maximum2,
            lambda a, b: F.concatenate(a, b, axis=int(rng.integers(1, 4))),
        ]
        return joins[rng.integers(len(joins))](x, other)

    others = [
        F.relu,
        F.tanh,
        lambda x: F.softmax(x, 1),
        lambda x: x - F.mean(x, 3, True),
        lambda x: x[:, :, ::-1],
    ]
    others += [lambda x: F.transpose(x, (0, 1, 3, 2)), lambda x: x[:, :, 1:] if x.shape[2] > 1 else x]

    def network(x):
        values = [convolved(x, 4, (3, 3))]
        for _ in range(6):
            kind = [windowed, branched, others[rng.integers(len(others))]][rng.choice(3, p=[0.45, 0.3, 0.25])]
            values.append(kind(values[-1]))
        return named(PF.convolution, values[-1], 3, (1, 1)), F.sum(values[rng.integers(len(values))], (1, 3))

    return network, {
        "x": (int(rng.choice([1, 1, 1, 3])), 2, int(rng.integers(9, 24)), int(rng.integers(5, 9)))
    }
