"""The forward pass and the two gradients of one shape, in one library. This runs in a worker.

Images come in the layout that the library would hold them in, in the middle of a network: channels-last
for nbla, and either for PyTorch. Weights are as a program makes them, and neither library keeps them packed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from shapes import Case, Convolution, Product
from workers import median_seconds

SAMPLES = 500

Passes = dict[str, Callable[[], Any]]


def nbla_passes(case: Case, x: np.ndarray, w: np.ndarray, dy: np.ndarray) -> Passes:
    import nbla as nn
    import nbla.functions as F

    nn.set_plan_mode("off")

    def array(value: np.ndarray, is_image: bool) -> Any:
        if not is_image:
            return nn.NdArray.from_numpy_array(value)
        last = nn.NdArray.from_numpy_array(np.moveaxis(value, 1, -1))
        return F.transpose(last, (0, value.ndim - 1, *range(1, value.ndim - 1)))

    def apply(x: Any, w: Any) -> Any:
        if isinstance(case, Product):
            return F.batch_matmul(x, w) if case.batch > 1 else F.affine(x, w)
        pad, stride, dilation = ((n,) * len(case.size) for n in (case.pad, case.stride, case.dilation))
        convolve = F.deconvolution if case.transposed else F.convolution
        return convolve(x, w, None, 1, pad, stride, dilation, case.groups)

    images = isinstance(case, Convolution)
    operands, seed = (array(x, images), array(w, False)), array(dy, images)

    def gradient(operand: int) -> Callable[[], Any]:
        leaves = [nn.Variable(a.shape, need_grad=i == operand) for i, a in enumerate(operands)]
        leaves[0].data, leaves[1].data = operands
        y = apply(*leaves)
        y.forward()
        y.grad = seed

        def backward() -> Any:
            leaves[operand].grad.zero()
            y.backward(None)
            return leaves[operand].grad

        return backward

    return {"forward": lambda: apply(*operands), "data": gradient(0), "weight": gradient(1)}


def torch_passes(case: Case, *arrays: np.ndarray, channels_last: bool) -> Passes:
    import torch

    x, w, dy = map(torch.from_numpy, arrays)
    if isinstance(case, Product):
        return {"forward": lambda: x @ w, "data": lambda: dy @ w.mT, "weight": lambda: x.mT @ dy}
    if channels_last:
        x, w, dy = (tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in (x, w, dy))
    stride, pad, dilation, none = ([n] * len(case.size) for n in (case.stride, case.pad, case.dilation, 0))
    options = (None, stride, pad, dilation, case.transposed, none, case.groups)
    backward = torch.ops.aten.convolution_backward.default
    return {
        "forward": lambda: torch.convolution(x, w, *options),
        "data": lambda: backward(dy, x, w, *options, [True, False, False])[0],
        "weight": lambda: backward(dy, x, w, *options, [False, True, False])[1],
    }


_variants: list[Passes] = []


def start(engine: str, fields: dict[str, Any]) -> dict[str, list[float]]:
    """Returns the same sample of each pass's result in every library."""
    case = Convolution(**fields) if "taps" in fields else Product(**fields)
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32) - 0.5 for shape in case.operands]
    if engine == "nbla":
        _variants[:] = [nbla_passes(case, *arrays)]
    else:
        layouts = (False, True) if isinstance(case, Convolution) else (False,)
        _variants[:] = [torch_passes(case, *arrays, channels_last=layout) for layout in layouts]
    samples = {}
    for name, compute in _variants[0].items():
        result = compute().get_data("r") if engine == "nbla" else compute().numpy()
        samples[name] = result.flat[rng.integers(0, result.size, SAMPLES)].tolist()
    return samples


def pass_seconds(name: str, seconds: float) -> float:
    return min(median_seconds(passes[name], seconds, 3) for passes in _variants)
