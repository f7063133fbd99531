#!/usr/bin/env python3
"""Times the 60 functions that published nnabla programs use most, beside nnabla 1.39 and PyTorch.

Each library runs in its own interpreter, with its default number of threads. Inputs, results and gradients
are all dense and in logical order, so a library pays for any other layout or lazy view that it prefers.
The exit status is 1 if a forward or backward pass is slower than 1.39's, or takes more than twice PyTorch's
time, or if a function fails or its results differ.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parent / "speed"))
from workers import call_in_own_process

ALLOWED = {"nbla": 1.0, "nnabla": 1.0, "torch": 2.0}  # our time over each library's
ATTEMPTS = 3
WARM_UP_SECONDS = 1.0  # new threads can share one core for a while
PASSES = ("forward", "backward")


@dataclass(frozen=True)
class Input:
    """Uniform values from ``low`` up to ``high``. Whole numbers and fixed ones get no gradient."""

    shape: tuple[int, ...]
    low: float = -2
    high: float = 2
    whole: bool = False
    fixed: bool = False

    @property
    def needs_grad(self) -> bool:
        return not (self.whole or self.fixed)

    def draw(self, rng: np.random.Generator) -> Any:
        values = self.low + (self.high - self.low) * rng.random(self.shape, np.float32)
        return values.astype(np.int64) if self.whole else values


@dataclass(frozen=True)
class Case:
    inputs: list[Input]
    nnabla: Callable[..., Any]  # called with nnabla.functions and the inputs
    torch: Callable[..., Any]  # called with torch and the inputs
    backward: bool = True
    comparable: bool = True  # whether the results have the same size and mean magnitude


MAPS = Input((16, 64, 32, 32))
POSITIVE = Input(MAPS.shape, 0.5, 2)
TOKENS = Input((16, 128, 512))
SCORES = Input((256, 1000))
LABELS = Input((256, 1), 0, 1000, whole=True)
PER_CHANNEL = Input((1, 64, 1, 1))
STATISTIC = Input((1, 64, 1, 1), 0.5, 2, fixed=True)
PER_FEATURE = Input((1, 1, 512))
BIAS = Input((64,))


def augment(T: Any, x: Any) -> Any:
    """A random rotation, zoom and contrast for each image."""
    angle, zoom, contrast = T.rand(3, len(x)) * 0.2 + T.tensor([[-0.1], [0.9], [0.9]])
    cos, sin, zero = zoom * angle.cos(), zoom * angle.sin(), T.zeros(len(x))
    matrix = T.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = T.nn.functional.affine_grid(matrix, x.shape, align_corners=False)
    return T.nn.functional.grid_sample(x, grid, align_corners=False) * contrast.view(-1, 1, 1, 1)


# The most used first, counting a layer with the function behind it.
CASES = {
    "mean": Case([MAPS], lambda F, x: F.mean(x, (2, 3)), lambda T, x: x.mean((2, 3))),
    "reshape": Case([MAPS], lambda F, x: F.reshape(x, (16, -1)), lambda T, x: x.reshape(16, -1)),
    "affine": Case(
        [Input((256, 1024)), Input((1024, 1024)), Input((1024,))],
        lambda F, x, w, b: F.affine(x, w, b),
        lambda T, x, w, b: T.addmm(b, x, w),
    ),
    "relu": Case([MAPS], lambda F, x: F.relu(x), lambda T, x: x.relu()),
    "convolution": Case(
        [MAPS, Input((64, 64, 3, 3)), BIAS],
        lambda F, x, w, b: F.convolution(x, w, b, pad=(1, 1)),
        lambda T, x, w, b: T.conv2d(x, w, b, padding=1),
    ),
    "concatenate": Case([MAPS] * 2, lambda F, *x: F.concatenate(*x, axis=1), lambda T, *x: T.cat(x, 1)),
    "sum": Case([TOKENS], lambda F, x: F.sum(x, 1), lambda T, x: x.sum(1)),
    "batch_normalization": Case(
        [MAPS, PER_CHANNEL, PER_CHANNEL, STATISTIC, STATISTIC],
        lambda F, *inputs: F.batch_normalization(*inputs, batch_stat=True),
        lambda T, x, beta, gamma, mean, var: T.nn.functional.batch_norm(
            x, mean.view(-1), var.view(-1), gamma.view(-1), beta.view(-1), training=True
        ),
    ),
    "transpose": Case([MAPS], lambda F, x: F.transpose(x, (0, 2, 3, 1)), lambda T, x: x.permute(0, 2, 3, 1)),
    "softmax": Case([TOKENS], lambda F, x: F.softmax(x, 2), lambda T, x: x.softmax(2)),
    "tanh": Case([MAPS], lambda F, x: F.tanh(x), lambda T, x: x.tanh()),
    "average_pooling": Case(
        [MAPS], lambda F, x: F.average_pooling(x, (2, 2)), lambda T, x: T.nn.functional.avg_pool2d(x, 2)
    ),
    "pow_scalar": Case([MAPS], lambda F, x: F.pow_scalar(x, 2), lambda T, x: x**2),
    "softmax_cross_entropy": Case(
        [SCORES, LABELS],
        lambda F, x, t: F.softmax_cross_entropy(x, t),
        lambda T, x, t: T.nn.functional.cross_entropy(x, t.view(-1), reduction="none"),
    ),
    "sigmoid": Case([MAPS], lambda F, x: F.sigmoid(x), lambda T, x: x.sigmoid()),
    "broadcast": Case(
        [Input((16, 64, 1, 1))], lambda F, x: F.broadcast(x, MAPS.shape), lambda T, x: x.expand(MAPS.shape)
    ),
    "max_pooling": Case([MAPS], lambda F, x: F.max_pooling(x, (2, 2)), lambda T, x: T.max_pool2d(x, 2)),
    "add2": Case([MAPS] * 2, lambda F, a, b: F.add2(a, b), lambda T, a, b: a + b),
    "randn": Case([], lambda F: F.randn(shape=MAPS.shape), lambda T: T.randn(MAPS.shape), backward=False),
    "dropout": Case([TOKENS], lambda F, x: F.dropout(x, 0.1), lambda T, x: T.dropout(x, 0.1, True)),
    "constant": Case(
        [], lambda F: F.constant(1, MAPS.shape), lambda T: T.full(MAPS.shape, 1.0), backward=False
    ),
    "exp": Case([MAPS], lambda F, x: F.exp(x), lambda T, x: x.exp()),
    "leaky_relu": Case(
        [MAPS], lambda F, x: F.leaky_relu(x, 0.2), lambda T, x: T.nn.functional.leaky_relu(x, 0.2)
    ),
    "batch_matmul": Case(
        [Input((64, 128, 64))] * 2,
        lambda F, a, b: F.batch_matmul(a, b, transpose_b=True),
        lambda T, a, b: a @ b.mT,
    ),
    "pad": Case(
        [MAPS],
        lambda F, x: F.pad(x, (1, 1, 1, 1), "reflect"),
        lambda T, x: T.nn.functional.pad(x, (1, 1, 1, 1), "reflect"),
    ),
    "interpolate": Case(
        [Input((16, 64, 16, 16))],
        lambda F, x: F.interpolate(x, scale=(2, 2), mode="linear", align_corners=True),
        lambda T, x: T.nn.functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
    ),
    "split": Case([Input((64, 32, 512))], lambda F, x: F.split(x, 1), lambda T, x: x.unbind(1)),
    "clip_by_value": Case([MAPS], lambda F, x: F.clip_by_value(x, -1, 1), lambda T, x: x.clamp(-1, 1)),
    "div2": Case([MAPS, POSITIVE], lambda F, a, b: F.div2(a, b), lambda T, a, b: a / b),
    "image_augmentation": Case(
        [Input((64, 3, 64, 64), 0, 1, fixed=True)],
        lambda F, x: F.image_augmentation(x, min_scale=0.9, max_scale=1.1, angle=0.1, contrast=1.1),
        augment,
        backward=False,
        comparable=False,
    ),
    "one_hot": Case(
        [LABELS],
        lambda F, t: F.one_hot(t, (1000,)),
        lambda T, t: T.zeros(SCORES.shape).scatter_(1, t, 1),
        backward=False,
    ),
    "squared_error": Case(
        [MAPS] * 2,
        lambda F, a, b: F.squared_error(a, b),
        lambda T, a, b: T.nn.functional.mse_loss(a, b, reduction="none"),
    ),
    "embed": Case(
        [Input((32, 128), 0, 10000, whole=True), Input((10000, 256))],
        lambda F, i, w: F.embed(i, w),
        lambda T, i, w: T.embedding(w, i),
    ),
    "tile": Case([Input((16, 1, 512))], lambda F, x: F.tile(x, (1, 128, 1)), lambda T, x: x.tile(1, 128, 1)),
    "log": Case([POSITIVE], lambda F, x: F.log(x), lambda T, x: x.log()),
    "mul_scalar": Case([MAPS], lambda F, x: F.mul_scalar(x, 3), lambda T, x: x * 3),
    "stack": Case([Input((64, 512))] * 32, lambda F, *x: F.stack(*x, axis=1), lambda T, *x: T.stack(x, 1)),
    "max": Case([TOKENS], lambda F, x: F.max(x, 2), lambda T, x: x.max(2).values),
    "identity": Case([MAPS], lambda F, x: F.identity(x), lambda T, x: x.clone()),
    "arange": Case([], lambda F: F.arange(0, 65536), lambda T: T.arange(0.0, 65536), backward=False),
    "rand": Case([], lambda F: F.rand(shape=MAPS.shape), lambda T: T.rand(MAPS.shape), backward=False),
    "deconvolution": Case(
        [Input((16, 128, 16, 16)), Input((128, 64, 4, 4)), BIAS],
        lambda F, x, w, b: F.deconvolution(x, w, b, pad=(1, 1), stride=(2, 2)),
        lambda T, x, w, b: T.conv_transpose2d(x, w, b, stride=2, padding=1),
    ),
    "abs": Case([MAPS], lambda F, x: F.abs(x), lambda T, x: x.abs()),
    "mul2": Case([MAPS, PER_CHANNEL], lambda F, a, b: F.mul2(a, b), lambda T, a, b: a * b),
    "slice": Case([MAPS], lambda F, x: x[:, :32, 2:-2, 2:-2], lambda T, x: x[:, :32, 2:-2, 2:-2]),
    "absolute_error": Case([MAPS] * 2, lambda F, a, b: F.absolute_error(a, b), lambda T, a, b: (a - b).abs()),
    "add_scalar": Case([MAPS], lambda F, x: F.add_scalar(x, 3), lambda T, x: x + 3),
    "maximum_scalar": Case([MAPS], lambda F, x: F.maximum_scalar(x, 1), lambda T, x: x.clamp(min=1)),
    "sigmoid_cross_entropy": Case(
        [SCORES, Input(SCORES.shape, 0, 1, fixed=True)],
        lambda F, x, t: F.sigmoid_cross_entropy(x, t),
        lambda T, x, t: T.nn.functional.binary_cross_entropy_with_logits(x, t, reduction="none"),
    ),
    "sub2": Case([MAPS] * 2, lambda F, a, b: F.sub2(a, b), lambda T, a, b: a - b),
    # A sink computes nothing itself, so it is timed over two losses.
    "sink": Case(
        [SCORES] * 2,
        lambda F, a, b: F.sink(F.mean(a), F.mean(b)),
        lambda T, a, b: a.mean() + b.mean(),
        comparable=False,
    ),
    "top_n_error": Case(
        [Input(SCORES.shape, fixed=True), LABELS],
        lambda F, x, t: F.top_n_error(x, t, n=5),
        lambda T, x, t: ((x >= x.gather(1, t)).sum(1) > 5).float(),
        backward=False,
    ),
    "layer_normalization": Case(
        [TOKENS, PER_FEATURE, PER_FEATURE],
        lambda F, x, beta, gamma: F.layer_normalization(x, beta, gamma, batch_axis=(0, 1)),
        lambda T, x, beta, gamma: T.layer_norm(x, (512,), gamma.view(-1), beta.view(-1)),
    ),
    "greater_scalar": Case(
        [MAPS], lambda F, x: F.greater_scalar(x, 0), lambda T, x: (x > 0).float(), backward=False
    ),
    "norm": Case([TOKENS], lambda F, x: F.norm(x, axis=2), lambda T, x: x.norm(dim=2)),
    "assign": Case(
        [Input(MAPS.shape, fixed=True)] * 2,
        lambda F, a, b: F.assign(a, b),
        lambda T, a, b: a.copy_(b),
        backward=False,
    ),
    "minimum_scalar": Case([MAPS], lambda F, x: F.minimum_scalar(x, 1), lambda T, x: x.clamp(max=1)),
    "randint": Case(
        [], lambda F: F.randint(0, 10, MAPS.shape), lambda T: T.randint(10, MAPS.shape), backward=False
    ),
    "where": Case(
        [Input(MAPS.shape, 0, 2, whole=True), MAPS, MAPS],
        lambda F, c, a, b: F.where(c, a, b),
        lambda T, c, a, b: T.where(c.bool(), a, b),
    ),
    "instance_normalization": Case(
        [MAPS, PER_CHANNEL, PER_CHANNEL],
        lambda F, x, beta, gamma: F.instance_normalization(x, beta, gamma),
        lambda T, x, beta, gamma: T.nn.functional.instance_norm(x, weight=gamma.view(-1), bias=beta.view(-1)),
    ),
}

Rows = dict[str, Any]
"""What each library measured for one function."""

Passes = tuple[Callable[[], list[Any]], Callable[[], object]]
"""A forward pass, which gives the results as arrays, and the backward pass that follows it."""


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def nnabla_passes(case: Case, values: list[Any]) -> Passes:
    import nnabla as nn
    import nnabla.functions as F

    pairs = zip(case.inputs, values, strict=True)
    inputs = [nn.Variable.from_numpy_array(value, need_grad=spec.needs_grad) for spec, value in pairs]
    leaves = [x for x in inputs if x.need_grad]
    outputs = listed(case.nnabla(F, *inputs))
    root = outputs[0] if len(outputs) == 1 else F.sink(*outputs, one_input_grad=False)
    for y in outputs:
        y.g = np.ones(y.shape, np.float32)

    def forward() -> list[Any]:
        root.forward()
        return [y.data.get_data("r") for y in outputs]

    def backward() -> object:
        for x in leaves:
            x.grad.zero()
        root.backward(None)
        return [x.grad.get_data("r") for x in leaves]

    return forward, backward


def torch_passes(case: Case, values: list[Any]) -> Passes:
    import torch

    pairs = zip(case.inputs, values, strict=True)
    inputs = [torch.tensor(value, requires_grad=spec.needs_grad) for spec, value in pairs]
    leaves = [x for x in inputs if x.requires_grad]
    outputs = listed(case.torch(torch, *inputs))
    seeds = [torch.ones(y.shape) for y in outputs]

    def forward() -> list[Any]:
        outputs.clear()
        outputs.extend(y.contiguous() for y in listed(case.torch(torch, *inputs)))
        return [y.detach() for y in outputs]

    def backward() -> object:
        return [gradient.contiguous() for gradient in torch.autograd.grad(outputs, leaves, seeds)]

    return forward, backward


def measure(library: str, case: Case, seconds: float) -> dict[str, float]:
    """The least time of each pass in milliseconds, with the size and mean magnitude of the results."""
    rng = np.random.default_rng(0)
    values = [spec.draw(rng) for spec in case.inputs]
    forward, backward = (torch_passes if library == "torch" else nnabla_passes)(case, values)
    results = np.concatenate([np.asarray(y).ravel() for y in forward()])
    row = {"size": results.size, "magnitude": float(np.abs(results).mean())}
    steps: dict[str, Callable[[], object]] = {"forward": forward}
    if case.backward:
        steps["backward"] = backward
    rounds, deadline = 0, time.perf_counter() + seconds
    while rounds < 2 or time.perf_counter() < deadline:
        rounds += 1
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            row[name] = min(row.get(name, math.inf), 1000 * (time.perf_counter() - start))
    return row


def measure_all(library: str, names: list[str], seconds: float) -> dict[str, Any]:
    measure(library, CASES["exp"], WARM_UP_SECONDS)
    rows: dict[str, Any] = {}
    for name in names:
        try:
            rows[name] = measure(library, CASES[name], seconds)
        except Exception as error:
            rows[name] = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:200]}
    return rows


def failures(name: str, rows: Rows) -> list[str]:
    if errors := [f"{library}: {row['error']}" for library, row in rows.items() if "error" in row]:
        return errors
    size, magnitude = rows["nbla"]["size"], rows["nbla"]["magnitude"]
    return [
        f"the results differ from those of {library}"
        for library, row in rows.items()
        # Loose enough for random functions.
        if CASES[name].comparable and (row["size"] != size or abs(row["magnitude"] / magnitude - 1) > 0.01)
    ]


def slow_passes(rows: Rows) -> list[str]:
    ours = rows["nbla"]
    return [
        step
        for step in PASSES
        if any(
            ours.get(step, 0) > ALLOWED[library] * row.get(step, math.inf) for library, row in rows.items()
        )
    ]


def compare(pythons: dict[str, str], names: list[str], seconds: float) -> dict[str, Rows]:
    """What seems slow is timed again in every library, since one burst of other work can hit either side."""
    table: dict[str, Rows] = {name: {} for name in names}
    for _ in range(ATTEMPTS):
        for library, python in pythons.items():
            rows = call_in_own_process(python, "functions", "measure_all", library, names, seconds)
            for name, row in rows.items():
                best: Any = table[name].setdefault(library, row)
                best |= {step: min(best[step], row[step]) for step in PASSES if step in best and step in row}
        names = [name for name in names if slow_passes(table[name])]
        if not names:
            break
    return table


def report(name: str, rows: Rows) -> bool:
    """Print one function's lines, and say whether it meets the targets."""
    if problems := failures(name, rows):
        print(f"{name:24}FAILED {'; '.join(problems)}")
        return False
    (ours, *peers), slow = rows.values(), slow_passes(rows)
    for step in (step for step in PASSES if step in ours):
        columns = "".join(f"{peer[step]:11.3f}{ours[step] / peer[step]:7.2f}" for peer in peers)
        print(f"{name:24}{step:9}{ours[step]:9.3f}{columns}{'  SLOW' * (step in slow)}")
    return not slow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the functions to time (default: all)")
    parser.add_argument("--nnabla-python", help="an interpreter with nnabla 1.39")
    parser.add_argument("--torch-python", help="an interpreter with PyTorch")
    parser.add_argument("--seconds", type=float, default=0.12, help="for each function in each library")
    args = parser.parse_args()
    names = args.names or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no case for {', '.join(unknown)}. Choose from {', '.join(CASES)}.")
    if not (args.nnabla_python or args.torch_python):
        parser.error("give --nnabla-python, --torch-python or both")

    given = {"nbla": sys.executable, "nnabla": args.nnabla_python, "torch": args.torch_python}
    pythons = {library: python for library, python in given.items() if python}
    table = compare(pythons, names, args.seconds)
    peers = "".join(f"{library + ' ms':>11}{'ratio':>7}" for library in pythons if library != "nbla")
    print(f"{'function':24}{'pass':9}{'nbla ms':>9}{peers}")
    missed = [name for name, rows in table.items() if not report(name, rows)]
    print(f"{len(names) - len(missed)} of {len(names)} meet the targets.", *missed)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
