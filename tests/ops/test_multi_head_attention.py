import numpy as np
import pytest
from scipy.special import softmax

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, between, check_op, constant


def attention(query, key, value, *rest, num_heads=2, dropout=0.0):
    *parameters, additive, padding = rest
    return F.multi_head_attention(query, key, value, num_heads, *parameters, dropout, additive, padding)


def reference(query, key, value, wq, wk, wv, wo, bq, bk, bv, bo, extra_k, extra_v, additive, padding):
    def project(x, weight, bias, extra=None):
        y = x @ weight + (0 if bias is None else bias)
        return y if extra is None else np.concatenate([y, np.repeat(extra, y.shape[1], 1)])

    projected = project(query, wq, bq), project(key, wk, bk, extra_k), project(value, wv, bv, extra_v)
    q, k, v = (x.reshape(*x.shape[:2], 2, -1) for x in projected)
    scores = np.einsum("tbhw,sbhw->bhts", q, k) / np.sqrt(q.shape[3])
    if additive is not None:
        scores[..., : len(key)] += additive
    if padding is not None:
        scores[..., : len(key)] += np.where(padding[:, None, None], -np.inf, 0)
    weights = softmax(scores, -1)
    attended = np.einsum("bhts,sbhw->tbhw", weights, v).reshape(*query.shape[:2], -1)
    return project(attended, wo, bo), weights.reshape(-1, *weights.shape[2:])


SEQUENCES = [(3, 2, 5), (4, 2, 3), (4, 2, 7)]
WEIGHTS = [(5, 6), (3, 6), (7, 4), (4, 5)]
BASE = SEQUENCES + [between(shape, -0.5, 0.5) for shape in WEIGHTS]
PLAIN = BASE + [None] * 6
BIASED = [*BASE, (6,), (6,), (4,), (5,), (1, 1, 6), (1, 1, 4)]
PADDING = np.array([[0, 0, 1, 1], [0, 2, 0, 0]])
CAUSAL = constant(np.triu(np.full((3, 4), -np.inf), 1))

CASES = {
    "plain": Case(attention, reference, [*PLAIN, None, None]),
    "causal": Case(attention, reference, [*PLAIN, CAUSAL, None]),
    "padded": Case(attention, reference, [*PLAIN, None, PADDING]),
    "everything": Case(attention, reference, [*BIASED, (3, 4), PADDING]),
    "uneven-heads": Rejects(
        attention, [*PLAIN, None, None], ValueError, "num_heads 4 must divide", num_heads=4
    ),
    "no-heads": Rejects(
        attention, [*PLAIN, None, None], ValueError, "num_heads must be positive", num_heads=0
    ),
    "wrong-batch": Rejects(attention, [(3, 1, 5), *PLAIN[1:], None, None], ValueError, "query must have"),
    "no-query": Rejects(attention, [None, *PLAIN[1:], None, None], TypeError, "query must be a Variable"),
    "wrong-mask": Rejects(attention, [*PLAIN, (4, 3), None], ValueError, r"additive_mask .* \(3, 4\)"),
    "wrong-padding": Rejects(attention, [*PLAIN, None, (4, 2)], ValueError, r"key_padding_mask .* \(2, 4\)"),
    "lone-bias": Rejects(attention, [*BIASED[:-1], None, None, None], ValueError, "both attn_bias_k"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def test_dropout_acts_on_the_weights():
    inputs = [nn.NdArray.from_numpy_array(np.zeros(shape)) for shape in SEQUENCES + WEIGHTS]
    nn.seed(0)
    _, weights = attention(*inputs, *[None] * 8, dropout=0.5)
    assert set(np.unique(weights.data)) == {0, 0.5}
