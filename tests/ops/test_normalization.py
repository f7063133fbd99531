from types import SimpleNamespace

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, constant, positive

IMAGE, CHANNELS, SAMPLE = (3, 4, 5, 6), (1, 4, 1, 1), (1, 4, 5, 6)
STATE = [constant(CHANNELS), constant(positive(CHANNELS))]
BATCH = [IMAGE, CHANNELS, CHANNELS, *STATE]
ALONE = SimpleNamespace(size=1)


def standardize(x, kept, beta=None, gamma=None, eps=1e-5, output_stat=False, given=None):
    over = tuple(np.setdiff1d(range(x.ndim), np.ravel(kept) % x.ndim))
    mean, variance = given or (x.mean(over, keepdims=True), x.var(over, keepdims=True))
    y = (x - mean) / np.sqrt(variance + eps) * (1 if gamma is None else gamma) + (0 if beta is None else beta)
    return (y, mean, variance) if output_stat else y


def batch(x, beta, gamma, mean, variance, axes=(1,), batch_stat=True, comm=None, **rest):
    return standardize(x, axes, beta, gamma, given=None if batch_stat else (mean, variance), **rest)


def fused(x, beta, gamma, mean, variance, z=0, **rest):
    return np.maximum(batch(x, beta, gamma, mean, variance, **rest) + z, 0)


def layer(x, beta, gamma, batch_axis=0, **rest):
    return standardize(x, batch_axis, beta, gamma, **rest)


def instance(x, beta, gamma, channel_axis=1, batch_axis=0, **rest):
    return standardize(x, np.append(batch_axis, channel_axis), beta, gamma, **rest)


def group(x, beta, gamma, num_groups, channel_axis=1, output_stat=False):
    axis = channel_axis % x.ndim
    groups = x.reshape(*x.shape[:axis], num_groups, -1, *x.shape[axis + 1 :])
    y, mean, variance = standardize(groups, (0, axis), output_stat=True)
    y = y.reshape(x.shape) * (1 if gamma is None else gamma) + (0 if beta is None else beta)
    return (y, mean, variance) if output_stat else y


def tensor(function):
    return lambda x, beta, gamma, axes, **rest: function(x, axes, beta, gamma, **rest)


def on_channels_last_memory(function):
    def call(x, *rest, **arguments):
        return function(F.transpose(x, (0, 3, 1, 2)), *rest, **arguments)

    return call


def transposing(reference):
    return lambda x, *rest, **arguments: reference(x.transpose(0, 3, 1, 2), *rest, **arguments)


CASES = {
    "batch_normalization": Case(F.batch_normalization, batch, BATCH, writes=[3, 4], output_stat=True),
    "batch_normalization-inference": Case(F.batch_normalization, batch, BATCH, batch_stat=False, eps=0.1),
    "batch_normalization-bare": Case(
        F.batch_normalization, batch, [IMAGE, None, None, None, None], axes=[-1]
    ),
    "batch_normalization-two-axes": Case(
        F.batch_normalization, batch, [IMAGE, None, (1, 4, 1, 6), None, None], axes=[1, 3]
    ),
    "batch_normalization-offset-data": Case(
        F.batch_normalization, batch, [1e4 + np.arange(64.0).reshape(32, 2), None, None, None, None], order=0
    ),
    "batch_normalization-gamma": Rejects(
        F.batch_normalization, [IMAGE, CHANNELS, (4,), *STATE], RuntimeError, r"gamma must .* got \(4,\)"
    ),
    "batch_normalization-bad-axis": Rejects(F.batch_normalization, BATCH, RuntimeError, r"axes.*4", axes=[4]),
    "batch_normalization-no-statistics": Rejects(
        F.batch_normalization, [IMAGE, None, None, None, None], ValueError, r"needs mean", batch_stat=False
    ),
    "fused_batch_normalization": Case(F.fused_batch_normalization, fused, [*BATCH, IMAGE], writes=[3, 4]),
    "fused_batch_normalization-inference": Case(F.fused_batch_normalization, fused, BATCH, batch_stat=False),
    "fused_batch_normalization-bare": Case(
        F.fused_batch_normalization, fused, [IMAGE, None, None, None, None]
    ),
    "fused_batch_normalization-z": Rejects(
        F.fused_batch_normalization, [*BATCH, CHANNELS], RuntimeError, r"fused_batch_normalization: z must"
    ),
    "fused_batch_normalization-nonlinearity": Rejects(
        F.fused_batch_normalization,
        BATCH,
        (RuntimeError, ValueError),
        r"nonlinearity.*tanh",
        nonlinearity="tanh",
    ),
    "sync_batch_normalization": Case(F.sync_batch_normalization, batch, BATCH, writes=[3, 4], comm=ALONE),
    "sync_batch_normalization-no-communicator": Rejects(
        F.sync_batch_normalization, BATCH, TypeError, r"must be a communicator", comm=SimpleNamespace(size=2)
    ),
    "layer_normalization": Case(F.layer_normalization, layer, [IMAGE, SAMPLE, SAMPLE], output_stat=True),
    "layer_normalization-tokens": Case(
        F.layer_normalization, layer, [(2, 3, 37), None, (1, 1, 37)], batch_axis=(0, 1)
    ),
    "layer_normalization-many-tokens": Case(
        F.layer_normalization, layer, [(3, 23, 37), (1, 1, 37), (1, 1, 37)], batch_axis=(0, 1)
    ),
    "layer_normalization-many-samples": Case(F.layer_normalization, layer, [(65, 3, 8), (1, 3, 8), None]),
    "layer_normalization-beta": Rejects(
        F.layer_normalization, [IMAGE, CHANNELS, None], RuntimeError, r"layer_normalization: beta must"
    ),
    "instance_normalization": Case(F.instance_normalization, instance, BATCH[:3], output_stat=True),
    "instance_normalization-adaptive": Case(
        F.instance_normalization, instance, [IMAGE, (3, 1, 1, 6), (3, 1, 1, 6)], channel_axis=-1
    ),
    "instance_normalization-overlap": Rejects(
        F.instance_normalization, BATCH[:3], RuntimeError, r"must not include channel_axis", batch_axis=1
    ),
    "instance_normalization-gamma": Rejects(
        F.instance_normalization, [IMAGE, None, SAMPLE], RuntimeError, r"gamma must have shape"
    ),
    "group_normalization": Case(F.group_normalization, group, BATCH[:3], num_groups=2, output_stat=True),
    "group_normalization-bare": Case(F.group_normalization, group, [(5, 12), None, None], num_groups=2),
    "group_normalization-last-axis": Case(
        F.group_normalization, group, [IMAGE, (1, 1, 1, 6), None], num_groups=2, channel_axis=-1
    ),
    "group_normalization-channels-last-memory": Case(
        on_channels_last_memory(F.group_normalization),
        transposing(group),
        [(2, 7, 9, 4), CHANNELS, CHANNELS],
        num_groups=2,
        output_stat=True,
    ),
    "group_normalization-uneven": Rejects(
        F.group_normalization, BATCH[:3], RuntimeError, r"divide the 4 channels .* got 3", num_groups=3
    ),
    "group_normalization-zero": Rejects(
        F.group_normalization, BATCH[:3], RuntimeError, r"got 0", num_groups=0
    ),
    "tensor_normalization": Case(
        tensor(F.tensor_normalization), tensor(standardize), [IMAGE, (3, 1, 5, 1), (3, 1, 5, 1)], axes=(0, 2)
    ),
    "weight_standardization": Case(
        F.weight_standardization, lambda w, **rest: standardize(w, 0, **rest), [IMAGE], output_stat=True
    ),
    "weight_standardization-bad-axis": Rejects(
        F.weight_standardization, [IMAGE], RuntimeError, r"channel_axis.*4", channel_axis=4
    ),
    "mean_subtraction": Case(
        F.mean_subtraction,
        lambda x, mean, t: x - (3 * mean + x.mean(0)) / 4,
        [(5, 4), constant((4,)), np.array([3])],
        writes=[1, 2],
        order=0,
    ),
    "mean_subtraction-inference": Case(
        F.mean_subtraction,
        lambda x, mean, t, **_: x - mean,
        [IMAGE, constant((5, 6)), np.array([3])],
        base_axis=2,
        update_running_mean=False,
    ),
    "mean_subtraction-mean": Rejects(F.mean_subtraction, [(5, 4), (5,), (1,)], RuntimeError, r"mean must"),
    "mean_subtraction-t": Rejects(F.mean_subtraction, [(5, 4), (4,), (2,)], RuntimeError, r"t must have one"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


@pytest.mark.parametrize("plan", ["off", "always"])
@pytest.mark.parametrize("name", ["batch", "fused_batch", "sync_batch"])
def test_running_statistics_move_once_a_step(name, plan):
    nn.set_plan_mode(plan)
    x = nn.Variable.from_numpy_array(np.array([[1.0], [5.0]]), need_grad=True)
    mean, variance = (nn.Variable.from_numpy_array(np.ones((1, 1))) for _ in range(2))
    extra = {"comm": ALONE} if name == "sync_batch" else {}
    y = getattr(F, f"{name}_normalization")(x, None, None, mean, variance, decay_rate=0.5, **extra)
    y.forward()
    y.backward()
    np.testing.assert_allclose([mean.d.item(), variance.d.item()], [(1 + 3) / 2, (1 + 8) / 2])


@pytest.mark.parametrize("plan", ["off", "always"])
@pytest.mark.parametrize("name", ["batch", "fused_batch", "sync_batch"])
@pytest.mark.parametrize(("axes", "over"), [((1, 2), (0, 3)), ((-1, 1), (0, 2))])
def test_running_statistics_over_several_axes(name, plan, axes, over):
    nn.set_plan_mode(plan)
    data = np.random.RandomState(0).randn(*IMAGE) + 10
    expected = data.mean(over, keepdims=True), data.var(over, keepdims=True, ddof=1)
    statistics = [nn.Variable.from_numpy_array(np.zeros_like(each)) for each in expected]
    extra = {"comm": ALONE} if name == "sync_batch" else {}
    x = nn.Variable.from_numpy_array(data)
    getattr(F, f"{name}_normalization")(x, None, None, *statistics, axes=axes, **extra).forward()
    np.testing.assert_allclose([each.d for each in statistics], 0.1 * np.array(expected), rtol=1e-4)


@pytest.mark.parametrize("plan", ["off", "always"])
def test_mean_subtraction_averages_its_batches(plan):
    nn.set_plan_mode(plan)
    x = nn.Variable((2, 1), need_grad=True)
    mean, t = (nn.Variable.from_numpy_array(np.zeros(1)) for _ in range(2))
    y = F.mean_subtraction(x, mean, t)
    for samples in ([[1], [3]], [[4], [8]]):
        x.d = np.array(samples)
        x.grad.zero()
        y.forward()
        y.backward(np.array([[1], [0]], np.float32))
    assert (mean.d.item(), t.d.item()) == (4, 2)
    np.testing.assert_allclose(x.g, [[0.75], [-0.25]])
    (dx,) = nn.grad([y], [x], [np.array([[1], [0]], np.float32)])
    dx.forward()  # A third batch.
    np.testing.assert_allclose(dx.d, [[5 / 6], [-1 / 6]], rtol=1e-6)
