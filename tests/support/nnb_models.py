"""Small models for Sony's C runtime. Each is a function of one input, with that input's shape."""

import numpy as np

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla.utils.save import save


def normalized(x, name, **options):
    return PF.batch_normalization(x, batch_stat=False, name=name, **options)


def perceptron(x):
    return F.softmax(PF.affine(F.tanh(PF.affine(x, 8, name="a")), 4, name="b"))


def lenet(x):
    h = F.max_pooling(F.relu(PF.convolution(x, 4, (3, 3), name="a")), (2, 2))
    h = F.average_pooling(F.relu(PF.convolution(h, 4, (3, 3), pad=(1, 1), name="b")), (2, 2))
    return PF.affine(h, 5, name="c")


def residual(x):
    h = F.relu(normalized(PF.convolution(x, 4, (3, 3), pad=(1, 1), name="a"), "a"))
    branch = PF.depthwise_convolution(h, (3, 3), pad=(1, 1), name="b")
    return PF.affine(F.leaky_relu(h + branch) * 0.5 + 0.25, 3, name="c")


def mobile(x):
    h = F.relu6(normalized(PF.convolution(x, 6, (3, 3), stride=(2, 2), with_bias=False, name="a"), "a"))
    h = F.relu6(normalized(PF.depthwise_convolution(h, (3, 3), pad=(1, 1), multiplier=2, name="b"), "b"))
    h = h * F.hard_sigmoid(PF.convolution(F.global_average_pooling(h), 12, (1, 1), group=2, name="c"))
    return F.log_softmax(PF.affine(F.mean(h, axis=(2, 3)), 3, name="d"))


def channels_last(x):
    h = PF.convolution(x, 4, (3, 3), pad=(1, 1), channel_last=True, name="a")
    h = F.relu(normalized(h, "a", axes=[3]))
    h = h + PF.convolution(h, 4, (3, 3), pad=(2, 2), dilation=(2, 2), channel_last=True, name="b")
    h = F.average_pooling(h, (3, 3), (2, 2), pad=(1, 1), including_pad=False, channel_last=True)
    return F.mean(F.max_pooling(h, (2, 2), ignore_border=False, channel_last=True), axis=(1, 2))


def autoencoder(x):
    h = PF.prelu(PF.convolution(x, 4, (3, 3), stride=(2, 2), pad=(1, 1), name="a"), shared=False, name="a")
    h = PF.deconvolution(h, 4, (3, 3), stride=(2, 2), pad=(1, 1), output_padding=(1, 1), group=2, name="b")
    h = F.interpolate(F.elu(normalized(h, "b")), scale=(2, 2), mode="nearest", align_corners=False)
    return F.sigmoid(PF.convolution(F.unpooling(h, (1, 2)), 1, (1, 1), name="c"))


def sound(x):
    h = F.selu(PF.convolution(F.pad(x, (2, 0)), 4, (3,), dilation=(2,), name="a"))
    return F.swish(F.sum_pooling(F.max_pooling(h, (2,)), (2,), pad=(1,)))


def recurrent(layer, **options):
    def build(x):
        directions = 2 if options.get("bidirectional") else 1
        state = F.constant(0.1, (options.get("num_layers", 1), directions, x.shape[0], 4))
        states = [state, state] if layer is PF.lstm else [state]
        y, *last = layer(F.transpose(x, (1, 0, 2)), *states, training=False, **options)
        return F.sum(y, axis=0) + F.reshape(F.transpose(last[-1][0], (1, 0, 2)), (x.shape[0], -1))

    return build


def attention(x):
    h = PF.layer_normalization(x, batch_axis=[0, 1], name="a")
    q, k, v = (PF.affine(h, 4, base_axis=2, name=name) for name in "qkv")
    mask = nn.parameter.get_parameter_or_create("mask", (1, 3, 3), np.tri(3)[None], need_grad=False)
    scores = F.batch_matmul(q, k, transpose_b=True)
    scores = F.where(F.broadcast(mask, scores.shape), scores, F.constant(-np.inf, scores.shape))
    return x + F.gelu(F.batch_matmul(F.softmax(scores, axis=-1), v))


def arrays(x):
    h = F.pad(F.pad(x[:, ::-1, -5::2], (1, 2), "repeat"), (2, 1), "reflect")
    h = F.shift(F.tile(h, (1, 2, 1)), (1, -1), "nearest")
    h = F.stack(*F.split(F.flip(h, (2,)), axis=1)[1:3], axis=2)
    order = nn.parameter.get_parameter_or_create("order", (4,), np.array([3, 4, 0, 3]), need_grad=False)
    h = F.gather(h, order, axis=1)
    return F.concatenate(F.max(h, axis=1), F.min(h, axis=-2), F.sum(h, axis=-1), axis=1)


def formulas(x):
    unary = (
        F.softplus,
        F.mish,
        F.erf,
        F.floor,
        F.ceil,
        F.softsign,
        F.hard_tanh,
        F.binary_tanh,
        F.log_sigmoid,
    )
    others = (F.greater_scalar(x, 0.2), F.less_equal(x, x * x), F.abs(x) ** 0.5, 1 / (3 + x * x), F.crelu(x))
    return F.concatenate(*(function(x) for function in unary), *others, axis=1)


def resized(x):
    return F.interpolate(F.interpolate(x, output_size=(5, 7)), output_size=(3, 14), mode="nearest")


def binary(x):
    h = PF.binary_connect_convolution(x, 4, (2, 2), name="a")
    return PF.binary_weight_affine(F.binary_tanh(h), 8, name="b")


IMAGE = (2, 2, 8, 8)
MODELS = {
    "perceptron": (perceptron, (2, 6)),
    "lenet": (lenet, (2, 1, 10, 10)),
    "residual": (residual, IMAGE),
    "mobile": (mobile, IMAGE),
    "channels_last": (channels_last, (2, 6, 6, 3)),
    "autoencoder": (autoencoder, IMAGE),
    "sound": (sound, (2, 3, 12)),
    "lstm": (recurrent(PF.lstm, num_layers=2, bidirectional=True), (2, 3, 5)),
    "gru": (recurrent(PF.gru), (2, 3, 5)),
    "rnn": (recurrent(PF.rnn, nonlinearity="relu"), (2, 3, 5)),
    "attention": (attention, (2, 3, 4)),
    "arrays": (arrays, (2, 3, 6)),
    "formulas": (formulas, (2, 7)),
    "resized": (resized, (2, 2, 3, 3)),
    "binary": (binary, (2, 2, 3, 3)),
}


def write_model(path, build, shape, name="main"):
    """Saves the model with seeded weights. Gives 16 batches of inputs, and its outputs for them."""
    random = np.random.RandomState(1)
    with nn.parameter_scope("", {}):
        x = nn.Variable(shape)
        y = build(x)
        for key, parameter in sorted(nn.get_parameters(grad_only=False).items()):
            if key not in ("mask", "order"):
                low, high = (0.5, 1.5) if key.endswith(("var", "gamma")) else (-0.4, 0.4)
                parameter.d = random.uniform(low, high, parameter.shape)
        inputs, outputs = random.uniform(-2, 2, (16, *shape)).astype(np.float32), []
        for x.d in inputs:
            y.forward()
            outputs.append(y.d.copy())
        network = {"name": name, "batch_size": shape[0], "outputs": {"y": y}, "names": {"x": x}}
        executor = {"name": "run", "network": name, "data": ["x"], "output": ["y"]}
        save(str(path), {"networks": [network], "executors": [executor]})
    return inputs, np.array(outputs)
