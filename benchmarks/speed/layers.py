"""One small layer vocabulary, spoken by nnabla and by PyTorch, so a model is written once.

Weights come from a generator seeded by their position, so every engine computes the same numbers.
"""

from typing import Any

import numpy as np

Tensor = Any
Shape = tuple[int, ...]


class Layers:
    """Hands out a model's weights in call order; `restart` begins another pass over them."""

    def __init__(self, training: bool) -> None:
        self.training = training
        self.weights: list[Tensor] = []
        self.cursor = 0

    def wrap(self, value: np.ndarray, trainable: bool) -> Tensor:
        raise NotImplementedError

    def restart(self) -> None:
        self.cursor = 0

    def weight(
        self, shape: Shape, fan_in: int | None = None, fill: float | None = None, trainable: bool = True
    ) -> Tensor:
        if self.cursor == len(self.weights):
            rng = np.random.RandomState(self.cursor)
            value = np.full(shape, fill) if fan_in is None else rng.randn(*shape) / fan_in**0.5
            self.weights.append(self.wrap(value.astype(np.float32), trainable and self.training))
        self.cursor += 1
        return self.weights[self.cursor - 1]

    def norm_weights(self, shape: Shape) -> tuple[Tensor, Tensor]:
        return self.weight(shape, fill=0.0), self.weight(shape, fill=1.0)

    def running_stats(self, shape: Shape) -> list[Tensor]:
        return [self.weight(shape, fill=fill, trainable=False) for fill in (0.0, 1.0)]


class NnablaLayers(Layers):
    def __init__(self, training: bool) -> None:
        import nnabla
        import nnabla.functions

        super().__init__(training)
        self.nn, self.F = nnabla, nnabla.functions
        for name in [
            "relu",
            "relu6",
            "elu",
            "gelu",
            "swish",
            "leaky_relu",
            "sigmoid",
            "tanh",
            "exp",
            "log",
            "sin",
            "cos",
            "mean",
        ]:
            setattr(self, name, getattr(self.F, name))
        self.log_sigmoid, self.transpose = self.F.log_sigmoid, self.F.transpose

    def wrap(self, value: np.ndarray, trainable: bool) -> Tensor:
        return self.nn.Variable.from_numpy_array(value, need_grad=trainable)

    def conv(
        self,
        x: Tensor,
        maps: int,
        k: int,
        stride: int = 1,
        group: int = 1,
        dilation: int = 1,
        bias: bool = False,
    ) -> Tensor:
        n, inner = x.ndim - 2, x.shape[1] // group
        w = self.weight((maps, inner) + (k,) * n, inner * k**n)
        b = self.weight((maps,), fill=0.0) if bias else None
        pad = (dilation * (k - 1) // 2,) * n
        return self.F.convolution(x, w, b, 1, pad, (stride,) * n, (dilation,) * n, group)

    def upconv(self, x: Tensor, maps: int) -> Tensor:
        w = self.weight((x.shape[1], maps, 4, 4), x.shape[1] * 4)
        return self.F.deconvolution(x, w, pad=(1, 1), stride=(2, 2))

    def batch_norm(self, x: Tensor) -> Tensor:
        shape = (1, x.shape[1], 1, 1)
        beta, gamma = self.norm_weights(shape)
        mean, variance = self.running_stats(shape)
        return self.F.batch_normalization(x, beta, gamma, mean, variance, batch_stat=self.training)

    def group_norm(self, x: Tensor, groups: int) -> Tensor:
        return self.F.group_normalization(x, *self.norm_weights((1, x.shape[1], 1, 1)), groups)

    def layer_norm(self, x: Tensor) -> Tensor:
        weights = self.norm_weights((1, 1, x.shape[2]))
        return self.F.layer_normalization(x, *weights, batch_axis=(0, 1))

    def linear(self, x: Tensor, width: int) -> Tensor:
        w, b = self.weight((x.shape[-1], width), x.shape[-1]), self.weight((width,), fill=0.0)
        return self.F.affine(x, w, b, base_axis=x.ndim - 1)

    def attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = self.F.batch_matmul(q, k, transpose_b=True) * q.shape[-1] ** -0.5
        return self.F.batch_matmul(self.F.softmax(scores, axis=3), v)

    def max_pool(self, x: Tensor, k: int, stride: int, pad: int = 0) -> Tensor:
        return self.F.max_pooling(x, (k, k), (stride, stride), pad=(pad, pad))

    def global_pool(self, x: Tensor) -> Tensor:
        return self.F.reshape(self.F.global_average_pooling(x), x.shape[:2])

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.F.reshape(x, shape)

    def concat(self, xs: list[Tensor], axis: int) -> Tensor:
        return self.F.concatenate(*xs, axis=axis)

    def unstack(self, x: Tensor, axis: int) -> tuple[Tensor, ...]:
        return self.F.split(x, axis=axis)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.F.clip_by_value(x, low, high)

    def embed(self, indices: Tensor, rows: int, width: int) -> Tensor:
        return self.F.embed(indices, self.weight((rows, width), 1))

    def gradient(self, y: Tensor, x: Tensor) -> Tensor:
        return self.nn.grad([y], [x])[0]

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.F.mean(self.F.softmax_cross_entropy(logits, labels))


class TorchLayers(Layers):
    def __init__(self, training: bool, channels_last: bool = False, device: str = "cpu") -> None:
        import torch
        import torch.nn.functional as F

        super().__init__(training)
        self.torch, self.F, self.channels_last, self.device = torch, F, channels_last, device
        for name in ["relu", "sigmoid", "tanh", "exp", "log", "sin", "cos", "mean"]:
            setattr(self, name, getattr(torch, name))
        self.relu6, self.elu, self.swish, self.log_sigmoid = F.relu6, F.elu, F.silu, F.logsigmoid
        self.reshape, self.transpose, self.clip = torch.reshape, torch.permute, torch.clamp
        self.concat, self.unstack = torch.cat, torch.unbind
        self.attention = F.scaled_dot_product_attention

    def wrap(self, value: np.ndarray, trainable: bool) -> Tensor:
        tensor = self.torch.from_numpy(value).to(self.device)
        if self.channels_last and tensor.ndim == 4:
            tensor = tensor.contiguous(memory_format=self.torch.channels_last)
        return tensor.requires_grad_(trainable)

    def gelu(self, x: Tensor) -> Tensor:
        return self.F.gelu(x, approximate="tanh")

    def leaky_relu(self, x: Tensor) -> Tensor:
        return self.F.leaky_relu(x, 0.1)

    def conv(
        self,
        x: Tensor,
        maps: int,
        k: int,
        stride: int = 1,
        group: int = 1,
        dilation: int = 1,
        bias: bool = False,
    ) -> Tensor:
        n, inner = x.ndim - 2, x.shape[1] // group
        w = self.weight((maps, inner) + (k,) * n, inner * k**n)
        b = self.weight((maps,), fill=0.0) if bias else None
        conv = self.F.conv2d if n == 2 else self.F.conv1d
        return conv(x, w, b, stride, dilation * (k - 1) // 2, dilation, group)

    def upconv(self, x: Tensor, maps: int) -> Tensor:
        w = self.weight((x.shape[1], maps, 4, 4), x.shape[1] * 4)
        return self.F.conv_transpose2d(x, w, stride=2, padding=1)

    def batch_norm(self, x: Tensor) -> Tensor:
        beta, gamma = self.norm_weights((x.shape[1],))
        return self.F.batch_norm(x, *self.running_stats((x.shape[1],)), gamma, beta, self.training)

    def group_norm(self, x: Tensor, groups: int) -> Tensor:
        beta, gamma = self.norm_weights((x.shape[1],))
        return self.F.group_norm(x, groups, gamma, beta)

    def layer_norm(self, x: Tensor) -> Tensor:
        beta, gamma = self.norm_weights((x.shape[2],))
        return self.F.layer_norm(x, beta.shape, gamma, beta)

    def linear(self, x: Tensor, width: int) -> Tensor:
        w, b = self.weight((x.shape[-1], width), x.shape[-1]), self.weight((width,), fill=0.0)
        return self.F.linear(x, w.T, b)

    def max_pool(self, x: Tensor, k: int, stride: int, pad: int = 0) -> Tensor:
        return self.F.max_pool2d(x, k, stride, pad)

    def global_pool(self, x: Tensor) -> Tensor:
        return self.F.adaptive_avg_pool2d(x, 1).flatten(1)

    def embed(self, indices: Tensor, rows: int, width: int) -> Tensor:
        return self.F.embedding(indices, self.weight((rows, width), 1))

    def gradient(self, y: Tensor, x: Tensor) -> Tensor:
        return self.torch.autograd.grad(y, x, create_graph=True)[0]

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.F.cross_entropy(logits, labels[:, 0].long())
