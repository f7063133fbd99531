"""Calls that take turns on cache-sized tiles give the interpreter's values, on any number of threads."""

import random

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF


def noise(*shape, scale=1.0):
    return nn.Variable.from_numpy_array(scale * np.random.RandomState(sum(shape)).randn(*shape))


def convolve(x, maps, kernel=(1, 1), group=1, **window):
    inputs = x.shape[1] // group
    weight = noise(maps, inputs, *kernel, scale=(inputs * np.prod(kernel)) ** -0.5)
    return F.convolution(x, weight, noise(maps), group=group, **window)


def depthwise(x, kernel=(3, 3), **window):
    window.setdefault("pad", (kernel[0] // 2, kernel[1] // 2))
    return convolve(x, x.shape[1], kernel, x.shape[1], **window)


def fused_layers(y):
    """How many convolutions each fused step has, once the results have been checked."""
    nn.set_plan_mode("off")
    y.forward(clear_buffer=True)
    want = y.d.copy()
    nn.set_plan_mode("always")
    results = []
    for threads in (1, 2, 7):
        nn.set_num_threads(threads)
        with nn._core.AlgorithmLog() as log:
            y.forward(clear_buffer=True)
        results.append(y.d.copy())
        np.testing.assert_array_equal(results[-1], results[0])
    np.testing.assert_allclose(results[0], want, rtol=1e-4, atol=2e-5 * np.nanmax(np.abs(want)))
    steps = [step for step in nn.explain(y).steps if "tiles" in step.kernels]
    assert log.names.count("tiles") == len(steps)
    return [" ".join(step.ops).count("ConvForward") for step in steps]


@pytest.mark.parametrize("activation", [F.relu6, F.swish])
@pytest.mark.parametrize("kernel", [3, 5])
def test_inverted_residual_blocks(backend, kernel, activation):
    def block(x, stride):
        wide = depthwise(activation(convolve(x, 70)), (kernel, kernel), stride=(stride, stride))
        return convolve(activation(wide), 19)

    h = block(noise(8, 11, 53, 50), stride=2)
    assert fused_layers(h + block(h, stride=1)) == [3, 3]


@pytest.mark.parametrize("channels", [3, 20])
def test_a_strided_first_layer_and_a_stack_of_pairs(backend, channels):
    h = F.relu(convolve(noise(3, channels, 131, 120), 40, (3, 3), pad=(1, 1), stride=(2, 2)))
    for _ in range(2):
        h = F.relu(convolve(F.relu(depthwise(h)), 40))
    assert fused_layers(h) in ([3, 2], [4])  # either way, three images are never stored


def test_each_layer_takes_an_addend(backend):
    def plus_noise(h):
        return h + F.sin(noise(*h.shape))

    h = plus_noise(depthwise(plus_noise(convolve(noise(4, 9, 61, 47), 37))))
    assert fused_layers(F.tanh(plus_noise(convolve(h, 5)))) == [3]


def test_an_image_that_something_else_reads_is_stored(backend):
    h = F.swish(depthwise(convolve(noise(4, 8, 60, 60), 48)))
    gate = F.sigmoid(F.mean(h, axis=(2, 3), keepdims=True))
    assert fused_layers(convolve(h * gate, 8)) == [2]


def test_small_images_are_left_alone():
    assert fused_layers(convolve(depthwise(convolve(noise(1, 8, 6, 6), 48)), 8)) == []


def test_nan_stays_in_its_window(backend):
    x = noise(4, 8, 60, 60)
    x.d[1, 0, -1, -1] = np.nan
    y = convolve(F.relu6(depthwise(convolve(x, 48))), 8)
    assert fused_layers(y) == [3]
    assert np.isnan(y.d).sum() == 8 * 2 * 2


def test_random_windows(backend):
    rng = random.Random(1)
    for _ in range(12):
        window = {
            "kernel": (rng.randint(1, 5), rng.randint(2, 7)),
            "stride": (rng.randint(1, 3), rng.randint(1, 2)),
            "dilation": (rng.randint(1, 2), 1),
            "pad": (rng.choice([0, 1, 2, 9]), rng.choice([0, 1, 3, 9])),
        }
        x = noise(6, 5, rng.randint(50, 60), rng.randint(40, 70))
        fused = fused_layers(convolve(depthwise(convolve(x, rng.randint(33, 50)), **window), 9))
        sees_only_padding = window["pad"][0] > (window["kernel"][0] - 1) * window["dilation"][0]
        assert fused == ([] if sees_only_padding else [3]), window


def trained_in_tiles(loss, inputs=()):
    """The ops of each tiled step, once the loss, gradients and running statistics have been checked."""
    parameters = nn.get_parameters(grad_only=False)
    first = {name: parameter.d.copy() for name, parameter in parameters.items()}
    watched = [parameter for parameter in parameters.values() if parameter.need_grad] + list(inputs)

    def step():
        for name, parameter in parameters.items():
            parameter.d = first[name]
        for variable in watched:
            variable.grad.zero()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        states = [parameter.d.copy() for parameter in parameters.values() if not parameter.need_grad]
        return [loss.d.copy(), *states, *(variable.g.copy() for variable in watched)]

    nn.set_plan_mode("off")
    want = step()
    nn.set_plan_mode("always")
    nn.set_num_threads(1)
    got = step()
    for value, wanted in zip(got, want, strict=True):
        assert np.linalg.norm(value - wanted) <= 5e-5 * np.linalg.norm(wanted)
    nn.set_num_threads(3)
    assert all(again.tobytes() == value.tobytes() for again, value in zip(step(), got, strict=True))
    return [" ".join(step.ops) for step in nn.explain(loss).steps if "tiles" in step.kernels]


def has_step_with(steps, *ops):
    return any(all(op in step for op in ops) for step in steps)


def layer(x, maps, size=1, stride=1, group=1, **layout):
    """Its activation is smooth, since a rounding can flip a ReLU's gradient."""
    rank = x.ndim - 2
    window = {"pad": (size // 2,) * rank, "stride": (stride,) * rank}
    with nn.parameter_scope(str(len(nn.get_parameters()))):
        h = PF.convolution(x, maps, (size,) * rank, group=group, with_bias=False, **window, **layout)
        return F.swish(PF.batch_normalization(h, axes=[x.ndim - 1 if layout else 1]))


def distance_from_noise(h):
    return F.mean((h - noise(*h.shape)) ** 2)


def test_normalisation_is_gathered_after_one_product_and_applied_before_the_next(backend):
    x = noise(3, 9, 67, 71).apply(need_grad=True)
    h = layer(x, 40)
    steps = trained_in_tiles(distance_from_noise(h + layer(layer(h, 21), 40)), [x])
    assert has_step_with(steps, "Normalize", "ConvForward", "ChannelMoments")
    assert has_step_with(steps, "NormalizeGradient", "ConvWeightGradient", "ConvDataGradient", "SumOver")


@pytest.mark.parametrize("shape", [(40, 8, 24, 24), (2, 8, 128, 96), (3, 8, 9000), (2, 8, 40, 18, 16)])
@pytest.mark.parametrize(("stride", "group"), [(1, 1), (2, 1), (1, 32), (2, 32)])
def test_windows_in_training(shape, stride, group):
    h = layer(layer(noise(*shape), 32), 32, 3, stride, group)
    assert trained_in_tiles(distance_from_noise(layer(h, 16)))


def test_channels_last_layers():
    h = layer(layer(noise(2, 100, 90, 8), 48, channel_last=True), 48, channel_last=True)
    assert has_step_with(trained_in_tiles(distance_from_noise(h)), "ConvForward", "ChannelMoments")


@pytest.mark.parametrize("pool", [F.max_pooling, F.average_pooling])
@pytest.mark.parametrize("shape", [(2, 8, 128, 96), (48, 8, 22, 22)])
@pytest.mark.parametrize(("size", "pad"), [(2, 0), (3, 1)])
def test_pooling(pool, shape, size, pad):
    h = pool(F.swish(PF.convolution(noise(*shape), 32, (1, 1))), (size, size), (2, 2), pad=(pad, pad))
    steps = trained_in_tiles(distance_from_noise(h))
    averages_over_a_halo = pool is F.average_pooling and pad and shape[0] == 2
    assert has_step_with(steps, "Pooling") != bool(averages_over_a_halo)


@pytest.mark.parametrize("rows", [9001, 8192])
def test_layers_over_many_rows(backend, rows):
    h = F.tanh(PF.affine(noise(rows, 10), 100, name="first"))
    h = F.gelu(PF.affine(PF.layer_normalization(h), 70, name="second"))
    steps = trained_in_tiles(distance_from_noise(h))
    assert has_step_with(steps, "MatMul", "StandardizeRows") and has_step_with(steps, "MatMul", "SumOver")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_packed_matrices(backend, dtype):
    h = noise(6001, 64)
    for outputs in (192, 64):
        weight = noise(h.shape[1], outputs, scale=0.1)
        weight.d = weight.d.astype(dtype)
        h = F.gelu(F.affine(h, weight, noise(outputs)))
    assert fused_layers(h) == [0]


def test_statistics_keep_their_digits_under_an_offset():
    x = noise(2, 8, 100, 100)
    x.d[0, :, :10] += 30
    h = F.convolution(x, noise(40, 8, 1, 1), nn.Variable.from_numpy_array(np.full(40, 3e4)))
    h.persistent = True
    y = PF.batch_normalization(h, decay_rate=0)
    y.forward(clear_buffer=True)
    assert has_step_with([" ".join(step.ops) for step in nn.explain(y).steps], "ChannelMoments")
    exact = h.d.astype(np.float64)
    statistics = nn.get_parameters(grad_only=False)
    np.testing.assert_allclose(statistics["bn/mean"].d.ravel(), exact.mean((0, 2, 3)), rtol=1e-7)
    np.testing.assert_allclose(statistics["bn/var"].d.ravel(), exact.var((0, 2, 3), ddof=1), rtol=2e-6)


def test_values_between_the_members_take_no_room():
    y = convolve(F.relu6(depthwise(convolve(noise(4, 8, 100, 100), 64))), 8)
    assert fused_layers(y) == [3]
    assert nn.explain(y).arena_bytes < 4 * 4 * 64 * 100 * 100 / 2
