"""The models that speed is measured on. Each takes a layer vocabulary and its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from layers import Tensor

Vocabulary = Any  # NnablaLayers or TorchLayers
EMBEDDING_ROWS = 100_000


@dataclass(frozen=True)
class Workload:
    model: Callable[[Vocabulary, Tensor, Tensor], Tensor]
    shape: tuple[int, ...]
    mode: str  # "train": static graph; "eager": graph rebuilt each step; "infer": forward only
    solver: str = "momentum"
    indices_below: int = 0  # the input holds indices rather than real numbers


def conv_bn(L: Vocabulary, x: Tensor, maps: int, k: int, stride: int = 1, group: int = 1) -> Tensor:
    return L.batch_norm(L.conv(x, maps, k, stride, group))


def bottleneck(L: Vocabulary, x: Tensor, inner: int, maps: int, stride: int = 1) -> Tensor:
    h = L.relu(conv_bn(L, x, inner, 1))
    h = L.relu(conv_bn(L, h, inner, 3, stride))
    h = conv_bn(L, h, maps, 1)
    return L.relu(h + (x if x.shape == h.shape else conv_bn(L, x, maps, 1, stride)))


def classify(L: Vocabulary, features: Tensor, labels: Tensor, classes: int = 10) -> Tensor:
    logits = L.linear(features, classes)
    return L.cross_entropy(logits, labels) if L.training else logits


def resnet23(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    h = L.relu(conv_bn(L, x, 64, 3))
    for unit in range(7):
        h = bottleneck(L, h, 32, 64)
        if unit % 2:
            h = L.max_pool(h, 2, 2)
    return classify(L, L.global_pool(h), labels)


def cnn13(L: Vocabulary, h: Tensor, labels: Tensor) -> Tensor:
    for maps in (128, 256):
        for _ in range(3):
            h = L.elu(conv_bn(L, h, maps, 3))
        h = L.batch_norm(L.max_pool(h, 2, 2))
    for maps, k in ((512, 3), (256, 1), (128, 1)):
        h = L.elu(conv_bn(L, h, maps, k))
    return classify(L, L.global_pool(h), labels)


def resnet50(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    h = L.max_pool(L.relu(conv_bn(L, x, 64, 7, 2)), 3, 2, 1)
    for stage, units in enumerate((3, 4, 6, 3)):
        for unit in range(units):
            h = bottleneck(L, h, 64 << stage, 256 << stage, 2 if stage and not unit else 1)
    return classify(L, L.global_pool(h), labels, 1000)


def mobilenet2(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    h = L.relu6(conv_bn(L, x, 32, 3, 2))
    h = conv_bn(L, L.relu6(conv_bn(L, h, 32, 3, group=32)), 16, 1)
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for maps, units, stride in stages:
        for unit in range(units):
            wide = 6 * h.shape[1]
            y = L.relu6(conv_bn(L, h, wide, 1))
            y = conv_bn(L, L.relu6(conv_bn(L, y, wide, 3, 1 if unit else stride, wide)), maps, 1)
            h = h + y if unit else y
    return classify(L, L.global_pool(L.relu6(conv_bn(L, h, 1280, 1))), labels, 1000)


def transformer(L: Vocabulary, h: Tensor, labels: Tensor, layers: int = 4, heads: int = 4) -> Tensor:
    batch, steps, width = h.shape
    split = (batch, steps, heads, width // heads)
    for _ in range(layers):
        y = L.layer_norm(h)
        qkv = [L.transpose(L.reshape(L.linear(y, width), split), (0, 2, 1, 3)) for _ in range(3)]
        h = h + L.linear(L.reshape(L.transpose(L.attention(*qkv), (0, 2, 1, 3)), h.shape), width)
        h = h + L.linear(L.gelu(L.linear(L.layer_norm(h), 4 * width)), width)
    return classify(L, L.mean(h, 1), labels)


def lstm(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    steps = L.unstack(x, 1)
    h = c = steps[0] * 0.0
    first = L.cursor
    for step in steps:
        L.cursor = first
        gates = L.linear(L.concat([step, h], 1), 4 * h.shape[1])
        i, f, g, o = L.unstack(L.reshape(gates, (h.shape[0], 4, h.shape[1])), 1)
        c = L.sigmoid(f) * c + L.sigmoid(i) * L.tanh(g)
        h = L.sigmoid(o) * L.tanh(c)
    return classify(L, h, labels)


def policy(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    h = L.relu(L.linear(L.relu(L.linear(x, 256)), 256))
    mean, log_std = L.linear(h, 6), L.clip(L.linear(h, 6), -20.0, 2.0)
    action = L.tanh(mean + L.exp(log_std) * 0.3)
    return L.mean(action**2 - log_std - L.log(1.0 - action**2 + 1e-3))


def focal_loss(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    logits, target = x * L.weight(x.shape[1:], fan_in=1)[None], L.sigmoid(x)
    p = L.sigmoid(logits)
    hit = L.log_sigmoid(logits) * (1.0 - p) ** 2 * target
    miss = L.log_sigmoid(-logits) * p**2 * (1.0 - target) ** 4
    return -L.mean(hit + miss)


def unet(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    def block(h: Tensor, maps: int) -> Tensor:
        for _ in range(2):
            h = L.swish(L.group_norm(L.conv(h, maps, 3, bias=True), 8))
        return h

    h, skips = x, []
    for maps in (32, 64, 128):
        skips.append(block(h, maps))
        h = L.max_pool(skips[-1], 2, 2)
    h = block(h, 256)
    for skip in reversed(skips):
        h = block(L.concat([L.upconv(h, skip.shape[1]), skip], 1), skip.shape[1])
    return L.mean((L.conv(h, 3, 1, bias=True) - x) ** 2)


def gan_penalty(L: Vocabulary, real: Tensor, labels: Tensor) -> Tensor:
    """A generator and its critic, with a penalty on the critic's gradient between real and made images."""
    batch = real.shape[0]
    h = L.reshape(L.linear(L.reshape(real, (batch, -1))[:, :128], 256 * 16), (batch, 256, 4, 4))
    for maps in (128, 64):
        h = L.relu(L.batch_norm(L.upconv(h, maps)))
    made = L.tanh(L.upconv(h, 3))
    first = L.cursor

    def critic(h: Tensor) -> Tensor:
        L.cursor = first
        for maps in (64, 128, 256):
            h = L.leaky_relu(L.conv(L.leaky_relu(L.conv(h, maps, 3, bias=True)), maps, 3, 2, bias=True))
        return L.mean(L.linear(L.reshape(h, (batch, -1)), 1))

    between = 0.5 * (real + made)
    slope = L.reshape(L.gradient(critic(between) * batch, between), (batch, -1))
    length = (L.mean(slope**2, 1) * slope.shape[1]) ** 0.5
    return critic(made) - critic(real) + 10.0 * L.mean((length - 1.0) ** 2)


def wavenet(L: Vocabulary, x: Tensor, labels: Tensor) -> Tensor:
    h, skips = L.conv(x, 64, 1, bias=True), 0.0
    for layer in range(10):
        signal, gate = (L.conv(h, 64, 3, dilation=1 << layer, bias=True) for _ in range(2))
        y = L.tanh(signal) * L.sigmoid(gate)
        h = h + L.conv(y, 64, 1, bias=True)
        skips = L.conv(y, 128, 1, bias=True) + skips
    return L.mean((L.conv(L.relu(skips), 1, 1) + L.conv(h, 1, 1) - x) ** 2)


def coordinates(L: Vocabulary, points: Tensor, labels: Tensor) -> Tensor:
    waves = [wave(points * 2.0**octave) for octave in range(10) for wave in (L.sin, L.cos)]
    h = encoded = L.concat([points, *waves], 1)
    for layer in range(8):
        h = L.relu(L.linear(L.concat([h, encoded], 1) if layer == 5 else h, 256))
    return L.mean((L.sigmoid(L.linear(h, 3)) - L.sigmoid(points)) ** 2)


def embedding(L: Vocabulary, words: Tensor, labels: Tensor) -> Tensor:
    bags = L.mean(L.embed(words, EMBEDDING_ROWS, 64), 1)
    return classify(L, L.relu(L.linear(bags, 128)), labels)


CORE = {
    "resnet23": Workload(resnet23, (64, 3, 32, 32), "train"),
    "cnn13": Workload(cnn13, (16, 3, 32, 32), "train", "adam"),
    "resnet50": Workload(resnet50, (8, 3, 224, 224), "train"),
    "transformer": Workload(transformer, (16, 128, 256), "train", "adam"),
    "lstm": Workload(lstm, (32, 35, 256), "train", "adam"),
    "policy": Workload(policy, (100, 17), "train", "adam"),
    "focal-loss": Workload(focal_loss, (16, 20, 64, 64), "train"),
    "lstm-eager": Workload(lstm, (1, 40, 32), "eager", "adam"),
    "resnet50-infer": Workload(resnet50, (1, 3, 224, 224), "infer"),
    "mobilenet2-infer": Workload(mobilenet2, (1, 3, 224, 224), "infer"),
    "transformer-infer": Workload(transformer, (1, 128, 384), "infer"),
}
MORE = {
    "unet": Workload(unet, (8, 3, 64, 64), "train", "adam"),
    "gan-penalty": Workload(gan_penalty, (16, 3, 32, 32), "train", "adam"),
    "wavenet": Workload(wavenet, (4, 1, 4096), "train", "adam"),
    "mobilenet2": Workload(mobilenet2, (16, 3, 128, 128), "train"),
    "coordinates": Workload(coordinates, (8192, 3), "train", "adam"),
    "embedding": Workload(embedding, (512, 32), "train", "adam", EMBEDDING_ROWS),
}
WORKLOADS = CORE | MORE
