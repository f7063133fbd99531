"""Attention, rotary embedding and RMS normalisation reach their kernels, however a decoder spells them."""

import numpy as np
import onnx.parser
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
from test_passes import checked_steps, noise, results

LOWEST = float(np.finfo(np.float32).min)


def given(values):
    return nn.Variable.from_numpy_array(np.asarray(values, np.float32), need_grad=False)


def imported(signature, body, *operands):
    text = f'<ir_version: 10, opset_import: ["": 23]> part {signature} {{ {body} }}'
    return nbla.onnx.load(onnx.parser.parse_model(text))(*operands)


def projected(name, heads, length, depth):
    h = PF.affine(noise(2, length, 6), heads * depth, base_axis=2, name=name)
    return F.transpose(F.reshape(h, (2, length, heads, depth)), (0, 2, 1, 3))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("key_heads", "queries", "keys", "depth"),
    [
        (2, 1, 2, 8),
        (2, 1, 200, 64),
        (1, 3, 65, 45),
        (4, 8, 2100, 7),
        (2, 9, 9, 16),
        (2, 130, 150, 20),
        (1, 300, 300, 4),
    ],
)
def test_shared_heads_are_not_copied(backend, training, causal, key_heads, queries, keys, depth):
    key, value = projected("k", key_heads, keys, depth), projected("v", key_heads, keys, depth + 3)
    y = F.sin(F.scaled_dot_product_attention(projected("q", 4, queries, depth), key, value, causal=causal))
    steps = checked_steps(y, training)
    assert (steps.count("Attention"), steps.count("AttentionGradient")) == (1, training)
    assert "Band" not in steps
    assert training or "Cast" not in steps


def test_one_query_reads_keys_and_values_without_packing():
    y = F.scaled_dot_product_attention(noise(4, 1, 16), noise(2, 70, 16), noise(2, 70, 8))
    with nn._core.AlgorithmLog() as log:
        y.forward(clear_buffer=True)
    assert log.names == ["attention_few_queries"]


def left_and_right_padding(queries, keys, excluded):
    """The second sample has rows that are masked whole, and a first block of keys that is."""
    is_kept = np.tri(queries, keys, keys - queries, bool) & np.ones((2, 1, 1, 1), bool)
    is_kept[0, ..., keys // 2 :] = is_kept[1, ..., : keys - queries + 1] = False
    return np.where(is_kept, 0, excluded)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("queries", [3, 110])
def test_keys_that_a_mask_excludes(backend, training, queries):
    operands = projected("q", 2, queries, 8), projected("k", 2, 190, 8), projected("v", 2, 190, 8)
    y = F.sin(F.scaled_dot_product_attention(*operands, given(left_and_right_padding(queries, 190, LOWEST))))
    assert "Attention" in checked_steps(y, training)


@pytest.mark.parametrize("queries", [3, 110])
def test_only_a_query_without_keys_gives_nan(backend, queries):
    operands = noise(2, 2, queries, 8), noise(2, 2, 190, 8), noise(2, 2, 190, 4)
    y = F.scaled_dot_product_attention(*operands, given(left_and_right_padding(queries, 190, -np.inf)))
    y.forward(clear_buffer=True)
    assert np.argwhere(np.isnan(y.d).any((1, 3))).tolist() == [[1, 0]]


@pytest.mark.parametrize("queries", [2, 200])
def test_threads_change_no_bit(queries):
    y = F.scaled_dot_product_attention(
        noise(2, queries, 24), noise(1, 700, 24), noise(1, 700, 9), causal=True
    )
    before, seen = nn.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            nn.set_num_threads(threads)
            seen.append(results(y, training=False)[0].tobytes())
    finally:
        nn.set_num_threads(before)
    assert len(set(seen)) == 1


@pytest.mark.parametrize(("axis", "is_shared"), [(2, True), (1, False)], ids=["runs", "tiles"])
def test_repeated_heads_as_pytorch_exports_them(backend, axis, is_shared):
    expanded = [2, 2, 7, 8]
    expanded.insert(axis, 3)
    y = imported(
        f"""(float[2,6,1,8] q, float[2,2,7,8] k, float[2,2,7,8] v) => (float[2,6,1,8] y)
        <int64[1] axis = {{{axis}}}, int64[5] expanded = {{{str(expanded)[1:-1]}}},
         int64[4] merged = {{2,6,7,8}}, int64[3] flat = {{12,7,8}}, int64[4] turned = {{2,6,8,7}}>""",
        """k1 = Unsqueeze(k, axis)  k2 = Expand(k1, expanded)  k3 = Reshape(k2, flat)
        k4 = Transpose<perm=[0,2,1]>(k3)  keys = Reshape(k4, turned)
        v1 = Unsqueeze(v, axis)  v2 = Expand(v1, expanded)  values = Reshape(v2, merged)
        scores = MatMul(q, keys)  p = Softmax(scores)  y = MatMul(p, values)""",
        noise(2, 6, 1, 8),
        noise(2, 2, 7, 8),
        given(noise(2, 2, 7, 8).d[::-1] * 2),
    )
    assert (checked_steps(y) == ["Attention"]) == is_shared


@pytest.mark.parametrize(
    "masking",
    [
        "chosen = Where(kept, product, lowest)  scores = Add(chosen, bias)",
        "biased = Add(bias, product)  scores = Where(kept, lowest, biased)",
        "biased = Add(product, bias)  scores = Add(biased, bias)",
    ],
)
def test_masks_that_select_or_come_in_several_steps(backend, masking):
    y = imported(
        f"""(float[3,5,8] q, float[3,8,7] k, float[3,7,4] v, bool[5,7] kept, float[3,1,7] bias)
        => (float[3,5,4] y) <float lowest = {{{LOWEST:.7e}}}>""",
        f"product = MatMul(q, k)  {masking}  p = Softmax(scores)  y = MatMul(p, v)",
        *(noise(3, 5, 8), noise(3, 8, 7), noise(3, 7, 4), given(np.tri(5, 7, -1)), noise(3, 1, 7)),
    )
    assert checked_steps(y)[-1] == "Attention"


def test_the_attention_op_of_onnx(backend):
    y = imported(
        "(float[2,4,3,8] q, float[2,2,70,8] k, float[2,2,70,4] v, float[2,1,3,70] m) => (float[2,4,3,4] y)",
        "y = Attention(q, k, v, m)",
        *(noise(2, 4, 3, 8), noise(2, 2, 70, 8), noise(2, 2, 70, 4)),
        given(left_and_right_padding(3, 70, -np.inf)),
    )
    steps = checked_steps(y)
    assert "Attention" in steps
    assert "Cast" not in steps
    assert not y.d[1, :, 0].any()
    assert y.d[1, :, 1:].all()


@pytest.mark.parametrize("features", [2, 6, 64, 70])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(backend, features, interleaved):
    x, cos = F.transpose(noise(2, 5, 3, features), (0, 2, 1, 3)), noise(5, features // 2)
    steps = checked_steps(F.rotary_embedding(x, cos, given(cos.d[::-1]), interleaved))
    assert steps == ["Concatenate", "Concatenate", "Rotary"]


def test_rotary_embedding_trains():
    y = F.sin(F.rotary_embedding(projected("x", 3, 5, 8), noise(5, 4), given(noise(5, 4).d[::-1])))
    assert "Rotary" in checked_steps(y, training=True)


@pytest.mark.parametrize(
    "turn",
    [
        lambda x: F.concatenate(-x[..., :4], x[..., 4:]),
        lambda x: F.concatenate(x[..., 4:], -x[..., :4]),
        lambda x: F.concatenate(-x[..., 3:], x[..., :3]),
        lambda x: F.concatenate(-x[::-1, :, 4:], x[..., :4]),
        lambda x: F.concatenate(-x[..., 1::2], x[..., ::2]),
        lambda x: F.concatenate(-F.sin(x)[..., 4:], F.sin(x)[..., :4]),
    ],
)
def test_other_exchanges_are_no_rotary_embedding(turn):
    x = noise(2, 5, 8)
    assert "Rotary" not in checked_steps(x * noise(1, 5, 8) + turn(x) * noise(1, 1, 8))


@pytest.mark.parametrize("features", [3, 100])
def test_rms_normalisation(backend, features):
    assert checked_steps(F.rms_normalization(noise(2, 5, features), noise(features))) == ["RmsNormalizeRows"]


@pytest.mark.parametrize(
    "scaling",
    [
        "inverse = Div(one, root)  n = Mul(x, inverse)",
        "inverse = Reciprocal(root)  n = Mul(x, inverse)",
        "n = Div(x, root)",
    ],
)
def test_rms_normalisation_as_exporters_spell_it(scaling):
    y = imported(
        """(float[2,5,9] x, float[9] gamma) => (float[2,5,9] y)
        <float one = {1}, float two = {2}, float eps = {0.25}, int64[1] last = {-1}>""",
        f"""square = Pow(x, two)  mean = ReduceMean(square, last)  sum = Add(mean, eps)  root = Sqrt(sum)
        {scaling}  y = Mul(gamma, n)""",
        noise(2, 5, 9),
        noise(9),
    )
    assert checked_steps(y) == ["RmsNormalizeRows"]
