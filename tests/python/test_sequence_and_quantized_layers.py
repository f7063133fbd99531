"""Each layer makes the parameters that it promises, and passes them to its function in the right places."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF


def random(*shape):
    return nn.Variable.from_numpy_array(np.random.RandomState(0).standard_normal(shape))


def parameters():
    return {name.split("/", 1)[1]: value for name, value in nn.get_parameters(grad_only=False).items()}


def assert_same(actual, expected):
    for y in (actual, expected):
        y.forward()
    np.testing.assert_allclose(actual.d, expected.d, atol=1e-6)


@pytest.mark.parametrize(
    "name, gates, bias_gates, states", [("rnn", (), (), 1), ("gru", (3,), (4,), 1), ("lstm", (4,), (4,), 2)]
)
def test_recurrent(name, gates, bias_gates, states):
    inputs = [random(3, 2, 6), *[random(2, 2, 2, 5)] * states]
    y = getattr(PF, name)(*inputs, num_layers=2, bidirectional=True)[0]
    made = parameters()
    assert {key: value.shape for key, value in made.items()} == {
        "weight_l0": (2, *gates, 5, 11),
        "weight": (1, 2, *gates, 5, 15),
        "bias": (2, 2, *bias_gates, 5),
    }
    assert_same(y, getattr(F, name)(*inputs, **made, num_layers=2, bidirectional=True)[0])


@pytest.mark.parametrize("name, states", [("rnn", 1), ("gru", 1), ("lstm", 2)])
def test_the_state_decides_the_number_of_layers(name, states):
    inputs = [random(3, 2, 6), *[random(3, 1, 2, 5)] * states]
    y = getattr(PF, name)(*inputs)[0]
    assert_same(y, getattr(F, name)(*inputs, **parameters(), num_layers=3)[0])
    with pytest.raises(ValueError, match=r"h must have shape .* \(2, 1, 2, hidden\), got \(3, 1, 2, 5\)"):
        getattr(PF, name)(*inputs, num_layers=2)


def test_lstm_cell_carries_its_state():
    x, zeros = random(2, 3), F.constant(0, (2, 4))
    cell = PF.LSTMCell(2, 4)
    cell(x)
    assert_same(cell(x), PF.lstm_cell(x, *PF.lstm_cell(x, zeros, zeros, 4), 4)[0])


def test_multi_head_attention():
    query, memory = random(3, 2, 6), random(4, 2, 5)
    y, _ = PF.multi_head_attention(query, memory, memory, 2, v_embed_dim=4, out_dim=7, add_attn_bias=True)
    assert y.shape == (3, 2, 7)
    assert_same(y, F.multi_head_attention(query, memory, memory, 2, **parameters())[0])


def test_transformer_with_a_causal_mask_does_not_look_ahead():
    source, target = random(4, 2, 6), random(3, 2, 6)
    mask = nn.Variable.from_numpy_array(np.triu(np.full((3, 3), -np.inf), 1))
    y = PF.transformer(source, target, 6, 2, 1, 2, 8, dropout=0, tgt_additive_mask=mask)
    y.forward()
    before = y.d.copy()
    target.d[2] *= -1
    y.forward()
    np.testing.assert_allclose(y.d[:2], before[:2], atol=1e-6)
    assert np.abs(y.d[2] - before[2]).max() > 0.1


@pytest.mark.parametrize(
    "name, options, shape",
    [
        ("depthwise_convolution", {"multiplier": 2}, (8, 3)),
        ("depthwise_deconvolution", {"divisor": 2}, (4, 3)),
    ],
)
def test_depthwise(name, options, shape):
    x = random(2, 4, 7)
    y = getattr(PF, name)(x, (3,), stride=(2,), **options)
    weight, bias = parameters().values()
    assert weight.shape == shape
    assert_same(y, getattr(F, name)(x, weight, bias, stride=(2,), **options))


COARSE_WEIGHTS = {
    "binary_connect": ({}, lambda made: made["Wb"].d, 2),
    "binary_weight": ({}, lambda made: made["Wb"].d * made["alpha"].d.item(), 2),
    "inq": ({"num_bits": 2, "inq_iterations": (0,)}, lambda made: made["W"].d, 3),
    "fixed_point_quantized": ({"n_w": 2}, lambda made: made["W_q"].d, 3),
    "pow2_quantized": ({"n_w": 2, "m_w": -1}, lambda made: made["W_q"].d, 4),
    "min_max_quantized": ({"ql_max_w": 3, "w_min_max": True}, lambda made: made["W_q"].d, 4),
    "pruned": ({"rate_w": 0.9}, lambda made: made["W_q"].d, 4),
}


@pytest.mark.parametrize("kernel", [(), ((5,),)], ids=["affine", "convolution"])
@pytest.mark.parametrize("prefix", COARSE_WEIGHTS)
def test_quantized_layers_compute_with_few_levels_and_train_the_real_weight(prefix, kernel):
    options, coarse_weight, levels = COARSE_WEIGHTS[prefix]
    x = random(2, 4, 5)
    layer = getattr(PF, f"{prefix}_{'convolution' if kernel else 'affine'}")
    y = layer(x, 1, *kernel, with_bias=False, **options)
    made = parameters()
    made["W"].grad.zero()
    y.forward()
    y.backward()
    coarse = coarse_weight(made).ravel()
    assert 2 <= len(np.unique(coarse)) <= levels
    np.testing.assert_allclose(y.d.ravel(), x.d.reshape(2, -1) @ coarse, atol=1e-5)
    assert made["W"].g.any()
