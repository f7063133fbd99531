"""Each pass fires on its pattern, and gives the interpreter's values and gradients."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF


def noise(*shape, need_grad=False):
    values = np.random.RandomState(sum(shape)).randn(*shape).astype(np.float32)
    return nn.Variable.from_numpy_array(values, need_grad=need_grad)


def results(y, training):
    if not training:
        y.forward(clear_buffer=True)
        return [y.d.copy()]
    parameters = nn.get_parameters().values()
    for parameter in parameters:
        parameter.grad.zero()
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    return [y.d.copy(), *(parameter.g.copy() for parameter in parameters)]


def checked_steps(y, training=False):
    """The plan's steps, once its results have been compared with the interpreter's."""
    nn.set_plan_mode("off")
    want = results(y, training)
    nn.set_plan_mode("always")
    scale = max(np.abs(value).max() for value in want[1:] or want)
    for _ in range(2):
        for got, wanted in zip(results(y, training), want, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5 * scale)
    return [" + ".join(step.ops) for step in nn.explain(y).steps]


def randomize_statistics():
    rng = np.random.RandomState(0)
    for name, parameter in nn.get_parameters(grad_only=False).items():
        if "bn/" in name:
            parameter.d = rng.uniform(0.5, 1.5, parameter.shape).astype(np.float32)


@pytest.mark.parametrize(
    ("channels", "kernel", "group", "stride"),
    [(3, 3, 1, 2), (40, 1, 1, 1), (40, 3, 1, 1), (40, 3, 40, 1), (40, 3, 40, 2), (40, 5, 2, 1)],
)
@pytest.mark.parametrize("activation", [F.relu, F.relu6, F.swish])
def test_a_convolution_takes_over_its_normalisation_sum_and_activation(
    backend, channels, kernel, group, stride, activation
):
    h = PF.convolution(
        noise(2, channels, 19, 17), 40, (kernel,) * 2, (kernel // 2,) * 2, (stride,) * 2, group=group
    )
    y = activation(PF.batch_normalization(h, batch_stat=False) + 4 * noise(*h.shape))
    del h
    randomize_statistics()
    steps = checked_steps(y)
    assert steps[-1] == f"ConvForward + Add2 + {y.parent.name}"
    assert not any("Normalize" in step or "Pack" in step for step in steps)


def test_channels_last_layers_need_no_copy_at_all():
    h = PF.convolution(noise(2, 9, 9, 16), 24, (3, 3), channel_last=True)
    y = F.relu(PF.batch_normalization(h, axes=[3], batch_stat=False))
    randomize_statistics()
    assert checked_steps(y) == ["ConvForward + ReLU"]


def test_a_deconvolution_is_folded_too(backend):
    y = F.relu(
        PF.batch_normalization(
            PF.deconvolution(noise(2, 20, 7, 7), 24, (4, 4), stride=(2, 2)), batch_stat=False
        )
    )
    randomize_statistics()
    assert checked_steps(y) == ["Cast", "ConvDataGradient + ReLU"]


@pytest.mark.parametrize("sizes", [(1, 300, 70), (37, 5, 1), (130, 700, 200), (3, 40000, 5)])
def test_a_matrix_product_takes_over_scale_bias_sum_and_activation(backend, sizes):
    rows, depth, columns = sizes
    product = F.batch_matmul(noise(rows, depth), noise(depth, columns)) * depth**-0.5
    y = F.gelu(F.relu(product + noise(1, columns) + noise(rows, columns)))
    assert checked_steps(y) == ["MatMul + MulScalar + Add2 + Add2 + ReLU + GELU"]


def test_an_epilogue_reaches_through_the_reshape_of_a_sequence():
    x = noise(2, 9, 16)
    assert checked_steps(F.gelu(x + PF.affine(x, 16, base_axis=2))) == ["MatMul + Add2 + GELU"]


def test_an_epilogue_leaves_nan_visible():
    x = noise(4, 8)
    x.d[1, 2] = np.nan
    y = F.relu6(PF.affine(x, 5))
    y.forward(clear_buffer=True)
    assert np.isnan(y.d).any(axis=1).tolist() == [False, True, False, False]


CHANGES = {
    "view": lambda w, view: np.multiply(view(), 2, out=view()),
    "assignment": lambda w, view: setattr(w, "d", 2 * w.data.get_data("r")),
    "binding": lambda w, view: setattr(w, "data", w.data * 2),
    "in place": lambda w, view: w.data.__imul__(2),
    "assign": lambda w, view: F.assign(w, w * 2).forward(),
    "narrowed": lambda w, view: w.data.narrow(0, 0, 8).__imul__(2),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("early_view", [False, True])
def test_packed_weights_follow_every_change(change, early_view):
    w = noise(8, 5)
    y = F.affine(noise(3, 8), w)
    [first] = results(y, training=False)
    held = w.d if early_view else None
    for factor in (2, 4):
        results(y, training=False)
        CHANGES[change](w, lambda: w.d if held is None else held)
        np.testing.assert_allclose(results(y, training=False)[0], factor * first, rtol=1e-5)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("sizes", [(2, 3, 5, 7, 8), (1, 2, 70, 131, 40), (2, 1, 1, 300, 17)])
def test_attention_is_one_kernel_each_way(backend, training, masked, sizes):
    batch, heads, queries, keys, depth = sizes

    def project(name, length):
        h = PF.affine(noise(batch, length, 6), heads * depth, base_axis=2, name=name)
        return F.transpose(F.reshape(h, (batch, length, heads, depth)), (0, 2, 1, 3))

    scores = F.batch_matmul(project("q", queries), project("k", keys), transpose_b=True) / depth**0.5
    if masked:
        mask = noise(batch, 1, 1, keys)
        mask.d[..., 1::3] = -np.inf
        scores = scores + mask
    y = F.sin(F.batch_matmul(F.softmax(scores), project("v", keys)))
    steps = checked_steps(y, training)
    assert (steps.count("Attention"), steps.count("AttentionGradient")) == (1, training)
    assert "Softmax" not in steps


def test_a_weight_used_at_many_steps_is_packed_once_each_way_and_gets_one_gradient_product():
    h = noise(4, 64)
    for _ in range(20):
        h = F.tanh(PF.affine(h, 64))
    steps = checked_steps(F.sum(h), training=True)
    assert sum(step.startswith("MatMul") for step in steps) == 20 + 19 + 1
    assert steps.count("PackWeights") == 2


@pytest.mark.parametrize("shape", [(3, 9, 5), (2, 9, 700), (1, 9, 1)])
def test_the_gradients_of_slices_are_added_in_place(shape):
    x = PF.affine(noise(*shape), shape[2], base_axis=2)
    parts = [*(x[:, t] for t in range(9)), x[:, ::-2], x[..., 1::3], x[:, 4:4]]
    steps = checked_steps(sum(F.sum(F.sin(part)) for part in parts), training=True)
    assert sum("Unslice" in step for step in steps) <= 1 and steps.count("AddToSlice") >= 10


def test_an_elementwise_chain_ends_in_its_reduction(backend):
    x = noise(33, 1000)
    y = F.sum(F.sigmoid(x * noise(1, 1000)) * (1 - x) ** 2, axis=1)
    [step] = checked_steps(y)
    assert sorted(step.split(" + ")) == ["Mul2", "Mul2", "PowScalar", "RSubScalar", "Sigmoid", "SumOver"]


def test_normalisation_sum_and_activation_are_one_pass_each_way_and_their_result_is_not_kept():
    x = PF.convolution(noise(8, 3, 32, 32), 16, (1, 1), name="first")
    h = F.relu(PF.batch_normalization(PF.convolution(x, 16, (1, 1), name="second")) + x)
    loss = F.mean(F.sin(PF.convolution(h, 2, (1, 1), name="last")))
    steps = checked_steps(loss, training=True)
    assert steps.count("Normalize + Add2 + ReLU") == 2
    assert any("ReLU'" in step and step.count("SumOver") == 2 for step in steps)


def test_constants_are_worked_out_once():
    y = noise(3, 4) * F.exp(F.constant(2, (3, 4)) - 1)
    assert checked_steps(y) == ["Mul2"]


def test_a_variable_marked_recompute_is_not_kept():
    def arena(marked):
        h = noise(64, 256)
        for layer in range(8):
            with nn.recompute(marked and layer % 4 != 3):
                h = F.tanh(PF.affine(h, 256, name=f"layer{layer}"))
        loss = F.mean(h)
        checked_steps(loss, training=True)
        explanation = nn.explain(loss)
        return max(step.live_bytes for step in explanation.steps[7:9])

    assert arena(marked=True) <= arena(marked=False) / 2


@pytest.mark.parametrize("shortcut", [None, "first", "second"])
@pytest.mark.parametrize("activation", [F.relu, F.relu6, F.swish, F.elu, lambda x: F.leaky_relu(x, -0.3)])
def test_normalisation_and_activation_in_one_loop(backend, activation, shortcut):
    """The image is large enough for the activation to be computed again in the backward pass."""
    x = PF.convolution(noise(3, 4, 29, 23), 21, (1, 1), name="before")
    h = PF.batch_normalization(x)
    nn.get_parameters()["bn/gamma"].d = 4 * noise(1, 21, 1, 1).d
    if shortcut:
        h = h + x if shortcut == "first" else x + h
    y = F.mean(PF.convolution(activation(h), 5, (1, 1), name="after") ** 2)
    del x, h
    checked_steps(y, training=True)
