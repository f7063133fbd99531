"""Layers make nnabla's parameters and hand them to the right function. tests/ops checks the functions."""

import inspect

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.initializer as I
import nbla.parametric_functions as PF
from layer_table import FILTERS, IMAGE, LAYERS, ROWS
from nbla.testing import assert_allclose


def noise(*shape):
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(np.float32)


def variable(*shape):
    return nn.Variable.from_numpy_array(noise(*shape))


def value(y):
    y.forward()
    return y.d.copy()


def listing():
    """``name[shape]`` for each parameter, with ``!`` after one that is not trained."""
    parameters = nn.get_parameters(grad_only=False).items()
    return " ".join(
        f"{name}{list(p.shape)}{'' if p.need_grad else '!'}".replace(" ", "") for name, p in parameters
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_parameters_are_made_once_and_train_unless_fixed(layer):
    shapes, arguments, scope, parameters, output_shape = LAYERS[layer]

    def build(**options):
        result = getattr(PF, layer)(
            *(variable(*shape) for shape in shapes), **arguments, name="net", **options
        )
        return result[0] if isinstance(result, tuple) else result

    y = build()
    next_draw = nn.random.prng.get_state()[2]
    assert not build(fix_parameters=True).need_grad
    assert nn.random.prng.get_state()[2] == next_draw
    with nn.parameter_scope(f"net/{scope}"):
        assert listing() == parameters
    assert value(y).shape == output_shape

    trained = nn.get_parameters()
    assert y.need_grad == bool(trained)
    for parameter in trained.values():
        parameter.grad.zero()
    y.backward(noise(*output_shape))
    assert [name for name, parameter in trained.items() if parameter.grad.zeroing] == []


def test_default_weights_are_glorot_uniform_from_the_seed():
    nn.seed(5)
    PF.affine(variable(1, 2), 3)
    PF.convolution(variable(*IMAGE), **FILTERS)
    PF.embed(nn.Variable((2,)), 4, 2)
    reference, parameters = np.random.RandomState(5), nn.get_parameters()
    for name, variance in [("affine/W", 2 / 5), ("conv/W", 2 / (6 * 16)), ("embed/W", 1)]:
        limit = np.sqrt(3 * variance)
        assert_allclose(parameters[name].d, reference.uniform(-limit, limit, parameters[name].shape))
    assert not parameters["affine/b"].d.any()


def test_apply_w_and_apply_b_run_in_the_layers_scope():
    def scaled(w):
        return w * PF.get_parameter_or_create("scale", (1, 1), I.ConstantInitializer(2))

    w, b = noise(3, 4), noise(4)
    y = PF.affine(variable(2, 3), 4, w_init=w, b_init=b, apply_w=scaled, apply_b=lambda b: -b)
    assert_allclose(value(y), 2 * noise(2, 3) @ w - b, atol=1e-5)
    assert listing() == "affine/W[3,4] affine/scale[1,1] affine/b[4]"


def test_channel_last_weights_and_float_sizes():
    assert PF.convolution(variable(2, 5, 4, 6), 20 / 2, (3, 2), group=2, channel_last=True).shape == (
        2,
        3,
        3,
        10,
    )
    assert listing() == "conv/W[10,3,2,3] conv/b[10]"


def test_batch_normalization_uses_and_updates_its_running_statistics():
    x = nn.Variable.from_numpy_array(np.array([[1.0], [3.0]]))
    initial = {"gamma": I.ConstantInitializer(2), "mean": np.ones((1, 1), np.float32)}
    assert_allclose(value(PF.batch_normalization(x, eps=0, decay_rate=0.5, param_init=initial)), [[-2], [2]])
    assert_allclose(value(PF.batch_normalization(x, eps=0, batch_stat=False)), 2 * (x.d - 1.5) / np.sqrt(1.5))


def test_a_users_own_layer_gains_a_name_and_a_scope():
    @PF.parametric_function_api("shift", [("b", "The offset", "(1,)", True)])
    def shift(x, fix_parameters=False, *, start=1):
        """Add a learned number."""
        return x + PF.get_parameter_or_create("b", (1,), I.ConstantInitializer(start))

    x = nn.Variable.from_numpy_array(np.ones(1))
    results = shift(x), shift(x, False, "by/position", start=2), shift(x, name="keyword", start=3)
    assert [value(y)[0] for y in results] == [2, 3, 4]
    assert list(nn.get_parameters()) == ["shift/b", "by/position/shift/b", "keyword/shift/b"]
    assert str(inspect.signature(shift)) == "(x, fix_parameters=False, name=None, *, start=1)"
    assert "shift/b (1,): The offset" in shift.__doc__


MISTAKES = {
    "affine: n_outmaps must be positive, got 0": lambda: PF.affine(variable(*ROWS), 0),
    "affine: base_axis 3 is out of range": lambda: PF.affine(variable(*ROWS), 2, 3),
    "convolution: kernel must be positive": lambda: PF.convolution(variable(*IMAGE), 4, (0, 3)),
    "group must be a divisor of the 6 channels, got 4": lambda: PF.convolution(
        variable(*IMAGE), 4, (1, 1), group=4
    ),
    "batch_normalization: axis 5 is out of range": lambda: PF.batch_normalization(variable(*ROWS), [5]),
    r"gru: h must have shape .* \(1, 1, 3, hidden\), got \(3, 4\)": lambda: PF.gru(
        variable(*ROWS), variable(3, 4)
    ),
    "svd_affine: r can be at most 7": lambda: PF.svd_affine(variable(*ROWS), 7, 8),
    "key must have shape": lambda: PF.multi_head_attention(variable(*ROWS), variable(3, 5), variable(*ROWS)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_any_parameter_is_made(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
    assert listing() == ""


def test_factorised_layers_of_full_rank_equal_the_plain_ones():
    rows, image, w = variable(*ROWS), variable(*IMAGE), noise(7, 6, 3, 2)
    assert_allclose(
        value(PF.svd_affine(rows, 7, 7, uv_init=noise(15, 7))),
        rows.d.reshape(2, 15) @ noise(15, 7),
        atol=1e-4,
    )
    geometry = {"outmaps": 7, "kernel": (3, 2), "pad": (1, 0), "stride": (2, 1)}
    plain = value(PF.convolution(image, w_init=w, name="plain", **geometry))
    assert_allclose(value(PF.svd_convolution(image, r=6, uv_init=w, **geometry)), plain, atol=1e-4)

    w = np.einsum("or,ir,rhw->oihw", noise(7, 2), noise(6, 2), noise(2, 3, 2))
    plain = value(PF.convolution(image, w_init=w, name="rank two", **geometry))
    fitted = PF.cpd3_convolution(image, r=2, oik_init=w, stopping_criterion=1e-14, **geometry)
    assert_allclose(value(fitted), plain, atol=1e-3)


def test_a_quantised_layer_computes_with_and_stores_the_coarse_weight():
    x, w = variable(2, 3), noise(3, 4)
    y = PF.fixed_point_quantized_affine(x, 4, w_init=w, b_init=noise(4), delta_w=0.5, quantize_b=False)
    y.forward(clear_buffer=True)
    coarse = np.round(2 * w) / 2
    assert_allclose(y.d, x.d @ coarse + noise(4), atol=1e-5)
    assert_allclose(PF.get_parameter("fp_quantized_affine/W_q").d, coarse)


@pytest.mark.parametrize(("layer", "arguments"), [("affine", {"n_outmaps": 7}), ("convolution", FILTERS)])
def test_min_max_quantised_layers_stay_close_to_the_plain_ones(layer, arguments):
    x = variable(*IMAGE)
    y = getattr(PF, f"min_max_quantized_{layer}")(
        x, **arguments, w_min_max=True, rng=np.random.RandomState(1)
    )
    error = np.abs(value(y) - value(getattr(PF, layer)(x, **arguments, rng=np.random.RandomState(1))))
    assert 1e-5 < error.max() < 0.05
    assert sum(name.endswith("/min_max_quantize/qr_max") for name in nn.get_parameters()) == 2


def test_deformable_convolution_without_offsets_is_a_convolution():
    x, w = variable(*IMAGE), noise(10, 3, 3, 3)
    offset = nn.Variable.from_numpy_array(np.zeros((2, 18, 5, 4), np.float32))
    y = PF.deformable_convolution(x, 10, (3, 3), offset, pad=(1, 1), group=2, w_init=w)
    assert listing() == "deformable_conv/W[10,3,3,3] deformable_conv/b[10]"
    assert_allclose(value(y), value(PF.convolution(x, 10, (3, 3), (1, 1), group=2, w_init=w)), atol=1e-4)


def test_weight_normalization_starts_as_the_identity():
    assert_allclose(value(PF.weight_normalization(variable(*ROWS), dim=1)), noise(*ROWS))


def test_lstm_cell_carries_its_state():
    def sigmoid(a):
        return 1 / (1 + np.exp(-a))

    cell, w = PF.LSTMCell(2, 4), noise(7, 4, 4)
    h = c = np.zeros((2, 4))
    for _ in range(3):
        y = cell(variable(2, 3), w_init=w)
        i, o, f, g = np.einsum("bi,igh->gbh", np.hstack([noise(2, 3), h]), w)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
    assert_allclose(value(y), h, atol=1e-5)


def test_transformer_stacks_its_layers_and_passes_the_masks_on():
    def decode(target):
        future = nn.Variable.from_numpy_array(np.triu(np.full((4, 4), -1e9, np.float32), 1))
        tgt = nn.Variable.from_numpy_array(target)
        return value(
            PF.transformer(variable(5, 2, 6), tgt, 6, 2, 2, 1, 7, 0.0, F.tanh, tgt_additive_mask=future)
        )

    target = noise(4, 2, 6)
    before = decode(target)
    target[-1] += noise(2, 6)
    after = decode(target)
    assert_allclose(after[:-1], before[:-1], atol=1e-5)
    assert np.abs(after[-1] - before[-1]).max() > 0.1
    layers = nn.get_current_parameter_scope()["transformer"]
    assert list(layers) == ["encoder00", "encoder01", "decoder00"]
    assert list(layers["encoder01"]["transformer_encode"]) == [
        "src_self_attn",
        "enc_layer_norm1",
        "enc_affine1",
        "enc_affine2",
        "enc_layer_norm2",
    ]


@pytest.mark.parametrize(
    "layer", [PF.batch_normalization, lambda x, **options: PF.multi_head_attention(x, x, x, 2, **options)]
)
def test_a_misspelt_initializer_is_refused(layer):
    with pytest.raises(ValueError, match=r"param_init has the keys \['variance'\]"):
        layer(nn.Variable((5, 2, 6)), param_init={"variance": np.ones})


TRANSFORMERS = {
    "encode": lambda x, **options: PF.transformer_encode(x, 6, 2, 7, **options),
    "decode": lambda x, **options: PF.transformer_decode(x, x, 6, 2, 7, **options),
    "whole": lambda x, **options: PF.transformer(x, x, 6, 2, 1, 1, 7, **options),
}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_transformer_with_fixed_parameters_needs_no_gradient(name):
    x = nn.Variable((5, 2, 6))
    assert not TRANSFORMERS[name](x, add_attn_bias=True, fix_parameters=True).need_grad
    assert TRANSFORMERS[name](x, add_attn_bias=True).need_grad
