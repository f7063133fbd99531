import copy

import numpy as np
import pytest
from scipy.special import softmax

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, constant
from nbla import deploy
from nbla.utils.nnp_graph import NnpLoader
from nbla.utils.save import save
from shortcuts import arr, leaf, noise, same, train, var


def rms_normalized(x, gamma=None, eps=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * (1 if gamma is None else gamma)


def rotated(x, cos, sin, interleaved=False):
    pairs = cos.shape[-1]
    first, second = (
        np.arange(2 * pairs).reshape(pairs, 2).T if interleaved else np.arange(2 * pairs).reshape(2, -1)
    )
    turned = (x[..., first] + 1j * x[..., second]) * (cos + 1j * sin)
    y = x.copy()
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


def attended(query, key, value, mask=None, causal=False, scale=None):
    key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    queries, keys = scores.shape[-2:]
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries), scores, -np.inf)
    return softmax(scores if mask is None else scores + mask, -1) @ value


ATTEND = F.scaled_dot_product_attention
GROUPED = [(2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 3)]
PADDING = constant(np.where(np.arange(6) < np.reshape([4, 6], (2, 1, 1, 1)), 0, -np.inf))

CASES = {
    "rms_normalization": Case(F.rms_normalization, rms_normalized, [(2, 3, 37), (37,)]),
    "rms_normalization-plain": Case(F.rms_normalization, rms_normalized, [(5,)], eps=0.5),
    "rms_normalization-gamma": Rejects(
        F.rms_normalization, [(2, 5), (2,)], ValueError, r"gamma must have shape \(5,\), got \(2,\)"
    ),
    "rotary_embedding": Case(F.rotary_embedding, rotated, [(2, 3, 4, 18), (4, 9), (4, 9)]),
    "rotary_embedding-interleaved": Case(
        F.rotary_embedding, rotated, [(2, 3, 4, 18), (2, 1, 4, 9), (2, 1, 4, 9)], interleaved=True
    ),
    "rotary_embedding-partial": Case(F.rotary_embedding, rotated, [(3, 4, 7), (4, 2), (4, 2)]),
    "rotary_embedding-wide": Rejects(
        F.rotary_embedding, [(4, 6), (4, 6), (4, 6)], ValueError, r"one shape \(..., pairs\)"
    ),
    "attention": Case(ATTEND, attended, [(2, 3, 5), (2, 4, 5), (2, 4, 3), (3, 4)], scale=0.7),
    "attention-grouped": Case(ATTEND, attended, GROUPED),
    "attention-causal": Case(ATTEND, attended, [*GROUPED, PADDING], causal=True),
    "attention-heads": Rejects(
        ATTEND, [(4, 3, 5), (3, 6, 5), (3, 6, 5)], ValueError, "the 3 heads of key must divide the 4 heads"
    ),
    "attention-values": Rejects(ATTEND, [*GROUPED[:2], (2, 2, 5, 3)], ValueError, "must have shapes"),
    "attention-mask": Rejects(
        ATTEND, [*GROUPED, (6, 3)], ValueError, r"broadcast to the scores \(2, 4, 3, 6\)"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def block(x, cos):
    h = F.rotary_embedding(F.rms_normalization(x), cos, cos * 0.5)
    return F.scaled_dot_product_attention(h[:, :, 1:], h[:, :2], x[:, 2:], causal=True)


def build_block(batch, length):
    x, cos = nn.Variable((batch, 4, length, 6)), nn.Variable((length, 3))
    return {"x": x, "cos": cos}, {"y": block(x, cos)}


def eager_block(*arrays):
    return block(*map(nn.NdArray.from_numpy_array, arrays)).data


def test_they_compile_with_free_sizes(tmp_path):
    deploy.save(tmp_path / "block.nbla", build_block)
    model = deploy.load(tmp_path / "block.nbla")
    for batch, length in [(1, 2), (3, 4), (2, 140)]:
        arrays = noise(batch, 4, length, 6), noise(length, 3)
        np.testing.assert_allclose(model(*arrays), eager_block(*arrays), atol=1e-5)


def test_they_are_saved_as_nnabla_functions(tmp_path):
    inputs, outputs = build_block(2, 5)
    network = {"name": "block", "batch_size": 2, "outputs": outputs, "names": inputs}
    save(tmp_path / "block.nntxt", {"networks": [network]}, variable_batch_size=False)
    loaded = NnpLoader(tmp_path / "block.nntxt").get_network("block")
    arrays = noise(2, 4, 5, 6), noise(5, 3)
    loaded.inputs["x"].d, loaded.inputs["cos"].d = arrays
    loaded.outputs["y"].forward()
    np.testing.assert_allclose(loaded.outputs["y"].d, eager_block(*arrays), atol=1e-5)


KEPT = np.tri(3, dtype=bool)


def booleans(values):
    return nn.Variable.from_numpy_array(values.astype(bool))


def computed(x):
    x.forward()
    return x


@pytest.mark.parametrize("plan_mode", ["off", "always"])
@pytest.mark.parametrize(
    "mask",
    [
        lambda: nn.Variable.from_numpy_array(KEPT),
        lambda: var(KEPT) > 0,
        lambda: var(KEPT, need_grad=True).astype(bool),
        lambda: F.reshape(F.not_equal_scalar(var(KEPT, need_grad=True), 0), (1, 3, 3)),
        lambda: F.concatenate(F.constant(1, (3, 1)), var(KEPT[:, 1:]) > 0, axis=1),
        lambda: F.pad(var(KEPT[:2]) > 0, (0, 1, 0, 0), constant_value=1),
        lambda: F.stack(*F.split(var(KEPT) > 0)),
        lambda: F.where(var(np.eye(3)), F.constant(1, (3, 3)), var(KEPT) > 0),
        lambda: (1 - F.equal_scalar(var(KEPT), 0)) * (var(KEPT) < 2),
        lambda: ~F.triu(booleans(np.ones((3, 3))), 1) & booleans(np.ones((3, 3))),
        lambda: computed(var(KEPT) > 0).get_unlinked_variable(),
        lambda: copy.deepcopy(computed(var(KEPT) > 0)),
    ],
)
def test_a_boolean_mask_keeps_the_keys_where_it_is_true(mask, plan_mode):
    nn.set_plan_mode(plan_mode)
    x, found = noise(1, 2, 3, 4), []
    for options in ({"mask": mask()}, {"causal": True}):
        q = leaf(x)
        y = ATTEND(q, q, q, **options)
        train(y)
        found.append(q.g.copy())
        same(y.d, attended(x, x, x, causal=True))
    same(*found)
    same(ATTEND(*[arr(x)] * 3, mask=nn.NdArray.from_numpy_array(KEPT)).data, y.d)


def test_an_array_that_may_be_meant_as_booleans_is_refused():
    x = arr(noise(1, 3, 4))
    with pytest.raises(ValueError, match="pass mask > 0"):
        ATTEND(x, x, x, mask=F.not_equal_scalar(arr(KEPT), 0))
    same(ATTEND(x, x, x, mask=copy.deepcopy(arr(KEPT) > 0)).data, ATTEND(x, x, x, causal=True).data)


@pytest.mark.parametrize(
    "mask",
    [
        lambda: var(KEPT),
        lambda: F.tril(F.constant(1, (3, 3))),
        lambda: F.reshape(var(KEPT), (1, 3, 3)),
        lambda: (var(KEPT) > 0) * var(np.ones((3, 3))),
        lambda: computed(F.sign(var(KEPT), 0)),
    ],
)
def test_a_variable_that_may_be_meant_as_booleans_is_refused(mask):
    x = var(noise(1, 3, 4))
    with pytest.raises(ValueError, match="pass mask > 0"):
        ATTEND(x, x, x, mask=mask())


@pytest.mark.parametrize(
    "mask",
    [
        lambda: F.identity(leaf(KEPT)),
        lambda: F.constant(0, (3, 3)),
        lambda: F.equal_scalar(var(KEPT), 0) * F.constant(-5, (3, 3)),
        lambda: F.where(var(KEPT) > 0, F.constant(0, (3, 3)), F.constant(-np.inf, (3, 3))),
        lambda: F.pad(var(KEPT[:2]) > 0, (0, 1, 0, 0), constant_value=-3),
    ],
)
def test_other_masks_are_added(mask):
    x = noise(1, 3, 4)
    y = ATTEND(*[var(x)] * 3, mask=mask())
    same(computed(y).d, attended(x, x, x, computed(mask()).d))
