"""Training and drawing on the device, beside the CPU."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from emulator import log_of
from gpu_runs import context, no_fallback, on_cpu
from nbla._core import gpu_holding
from own_process import run_python
from shortcuts import noise, value, var

sys.path.append(str(Path(__file__).parents[2] / "benchmarks/speed"))

import engines
from layers import Layers
from workloads import WORKLOADS


def classifier(x):
    h = F.relu(PF.batch_normalization(PF.convolution(x, 8, (3, 3), pad=(1, 1), name="a"), name="a"))
    h = F.max_pooling(h + F.swish(PF.depthwise_convolution(h, (3, 3), pad=(1, 1), name="b")), (2, 2))
    return PF.affine(F.dropout(PF.layer_normalization(h), 0.1), 4, name="out")


def losses_of_training():
    nn.seed(1)
    nn.clear_parameters()
    rng = np.random.RandomState(0)
    patterns = rng.randn(4, 2, 8, 8)
    x, t = nn.Variable((16, 2, 8, 8)), nn.Variable((16, 1))
    loss = F.mean(F.softmax_cross_entropy(classifier(F.random_flip(x)), t))
    solver = S.Momentum(0.01)
    solver.set_parameters(nn.get_parameters())
    losses = []
    for _ in range(25):
        t.d = labels = rng.randint(4, size=(16, 1))
        x.d = patterns[labels[:, 0]] + rng.randn(*x.shape) / 2
        loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.weight_decay(1e-3)
        solver.clip_grad_by_norm(2)
        assert not solver.check_inf_or_nan_grad()
        solver.update()
        losses.append(float(loss.d))
    return np.array(losses)


@pytest.mark.parametrize("mode", ["off", "always"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float", 1e-3), ("half", 3e-2)])
def test_a_network_learns_as_on_the_cpu(mode, precision, tolerance):
    nn.set_plan_mode(mode)
    with on_cpu():
        expected = losses_of_training()
    with nn.context_scope(context(type_config=precision)), no_fallback():
        losses = losses_of_training()
    assert losses[-1] < losses[0] / 5
    np.testing.assert_allclose(losses, expected, atol=tolerance)
    assert {gpu_holding(w.data) for w in nn.get_parameters(grad_only=False).values()} == {"cuda:0"}


def small(work):
    """The emulated device is slow. Smaller images would leave statistics of two values, which are chaotic."""
    shape = (2, *work.shape[1:])
    return dataclasses.replace(
        work, shape=(*shape[:2], 64, 64) if len(shape) == 4 and shape[2] > 64 else shape
    )


@pytest.mark.parametrize("name", [name for name, work in WORKLOADS.items() if work.mode != "infer"])
def test_a_benchmark_trains_on_the_device_alone(name, monkeypatch):
    # With beta = 0, each normalisation and ReLU magnifies rounding errors: ResNet-50's gradient differs
    # by 9% between two instruction sets. With beta = 1 most units are active, and it differs by 1e-5.
    def norm_weights(layers, shape):
        return layers.weight(shape, fill=1.0), layers.weight(shape, fill=1.0)

    monkeypatch.setattr(Layers, "norm_weights", norm_weights)

    def losses():
        run = engines.Run(small(WORKLOADS[name]), "nbla")
        return [*run.results, run.step()]

    with on_cpu():
        expected = losses()
    with no_fallback():
        np.testing.assert_allclose(losses(), expected, rtol=1e-3)


def test_graphs_change_no_bit_and_follow_new_inputs():
    program = """
import nbla, test_training
nbla.set_default_context(test_training.context())
nbla.set_plan_mode("always")
print(test_training.losses_of_training().tolist())
"""
    folder = f"import sys; sys.path.append({str(Path(__file__).parent)!r})"
    replayed, launched = (
        log_of(run_python("-c", folder + program, NBLA_CUDA_NO_GRAPHS=off)) for off in ("", "1")
    )
    assert replayed == launched


IMAGES = noise(3, 2, 6, 7)
DRAWS = {
    "rand": lambda: F.rand(-1, 3, (999,), seed=1),
    "randn": lambda: F.randn(1, 2, (999,), seed=1),
    "randint": lambda: F.randint(-5, 100, (999,), seed=1),
    "rand_binomial": lambda: F.rand_binomial(200, 0.3, (999,), seed=1),
    "rand_gamma": lambda: F.rand_gamma(0.7, 2, (999,), seed=1),
    "rand_beta": lambda: F.rand_beta(0.5, 3, (999,), seed=1),
    "dropout": lambda: F.dropout(F.transpose(var(IMAGES), (0, 3, 1, 2)), 0.4, seed=1),
    "random_choice": lambda: F.random_choice(var(IMAGES), var(IMAGES**2), (9,), seed=1),
    "without-replacement": lambda: F.random_choice(var(IMAGES), var(IMAGES**2), (4,), False, seed=1),
    "random_crop": lambda: F.random_crop(var(IMAGES), (3, 4), seed=1),
    "random_shift": lambda: F.random_shift(var(IMAGES), (2, 3), "reflect", seed=1),
    "random_erase": lambda: F.random_erase(var(IMAGES), 1, n=2, seed=1),
    "image_augmentation": lambda: F.image_augmentation(
        var(IMAGES), (4, 5), angle=1, noise=0.1, contrast=2, seed=1
    ),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_draws_what_it_does_on_the_cpu(name):
    with on_cpu():
        expected = value(DRAWS[name]())
    with no_fallback():
        np.testing.assert_allclose(value(DRAWS[name]()), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("adjusts", [False, True])
def test_a_solver_converts_many_gradients_together(adjusts):
    """More than one launch holds, in float16 or with their axes in other orders."""
    shapes = [(0, 3), (5,), (40, 30, 3, 3), (2, 3, 2, 3, 2), *[(i, 7) for i in range(1, 70)]]
    weights = [var(noise(*shape), need_grad=True) for shape in shapes]
    solver = S.Sgd(1)
    solver.set_parameters({str(i): w for i, w in enumerate(weights)})
    gradients = [np.round(8 * noise(*shape, seed=1)) for shape in shapes]
    for i, (w, gradient) in enumerate(zip(weights, gradients, strict=True)):
        w.grad.zero()
        with nn.context_scope(context(type_config="float" if i % 3 == 0 else "half")):
            y = F.transpose(w, range(w.ndim)[::-1]) * var(gradient.T.copy())
        y.forward()
        y.backward()
    if adjusts:
        solver.scale_grad(2)
    solver.update()
    for w, shape, gradient in zip(weights, shapes, gradients, strict=True):
        np.testing.assert_array_equal(w.g, (1 + adjusts) * gradient)
        np.testing.assert_allclose(w.d, noise(*shape) - (1 + adjusts) * gradient, atol=1e-5)
