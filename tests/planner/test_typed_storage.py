"""Training with saved activations in bfloat16, and the casts of ``type_config="half"``."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla.ext_utils import get_extension_context
from shortcuts import leaf, noise, var

ROWS, COLUMNS = 257, 131  # enough to be rounded, in no whole number of vectors or tiles


@pytest.fixture(autouse=True)
def float32_afterwards():
    yield
    nn.set_precision("float32")


def step(loss, precision, leaves=None):
    """The loss and the gradients."""
    leaves = leaves or list(nn.get_parameters().values())
    nn.set_precision(precision)
    for x in leaves:
        x.grad.zero()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    return loss.d.copy(), np.concatenate([x.g.ravel() for x in leaves])


def rounded_steps(loss):
    nn.set_precision("bfloat16")
    return [step for step in nn.explain(loss).steps if step.precision == "bfloat16"]


def classified(features):
    labels = var(np.arange(features.shape[0]).reshape(-1, 1) % 10)
    return F.mean(F.softmax_cross_entropy(PF.affine(features, 10, name="last"), labels))


def convolve(x, name):
    h = PF.convolution(x, 16, (3, 3), pad=(1, 1), with_bias=False, name=name)
    return PF.batch_normalization(h, name=name)


def resnet():
    h = F.relu(convolve(var(noise(8, 3, 33, 33)), "first"))
    for block in range(5):
        h = F.relu(h + convolve(F.relu(convolve(h, f"{block}a")), f"{block}b"))
    return classified(F.max_pooling(h, (2, 2)))


def transformer():
    def linear(x, width, name):
        return PF.affine(x, width, base_axis=2, name=name)

    def heads(x):
        return F.transpose(F.reshape(x, (8, 64, 2, 32)), (0, 2, 1, 3))

    h = var(noise(8, 64, 64))
    for layer in range(4):
        with nn.parameter_scope(str(layer)):
            y = PF.layer_normalization(h, batch_axis=(0, 1))
            q, k, v = (heads(linear(y, 64, name)) for name in "qkv")
            y = F.batch_matmul(F.softmax(F.batch_matmul(q, k, transpose_b=True) * 0.2, axis=3), v)
            h = h + linear(F.reshape(F.transpose(y, (0, 2, 1, 3)), h.shape), 64, "out")
            h = h + linear(F.dropout(F.gelu(linear(h, 128, "up")), 0.0), 64, "down")
    return classified(F.mean(h, axis=1))


def gated():
    """Its backward pass reads slices of what is saved."""
    h = var(noise(ROWS, 70))
    for layer in range(8):
        both = PF.affine(h, 140, name=str(layer))
        h = h + (F.swish(both[:, :70]) * both[:, 70:] if layer % 2 else both[:, ::2] * both[:, ::-2]) * 0.1
    return classified(h)


@pytest.mark.parametrize("network", [resnet, transformer, gated])
def test_the_arena_shrinks_and_only_gradients_are_rounded(network, backend):
    loss = network()
    exact_loss, exact = step(loss, "float32")
    arena = nn.explain(loss).arena_bytes
    rough_loss, rough = step(loss, "bfloat16")
    assert rough_loss == exact_loss
    assert 0 < np.linalg.norm(rough - exact) < 0.03 * np.linalg.norm(exact)
    assert nn.explain(loss).arena_bytes < 0.8 * arena
    for precision in ("int8", "float32"):
        assert step(loss, precision)[1].tobytes() == exact.tobytes()


@pytest.mark.parametrize(("batch", "disabled"), [(8, ["moments", "tiles"]), (256, [])])
def test_conversions_join_the_chains_or_the_tiles_of_a_normalisation(batch, disabled):
    nn.disable_passes(disabled)
    h = var(noise(batch, 3, 33, 33))
    for layer in range(3):
        h = F.relu(convolve(h, str(layer)))
    loss = F.mean(h)
    calls = len(nn.explain(loss).steps)
    rounded = rounded_steps(loss)
    assert {step.phase for step in rounded} == {"forward", "backward"}
    assert all(set(step.ops) - {"ToBfloat16", "FromBfloat16"} for step in rounded)
    if "tiles" in disabled:  # How many steps a group of tiles takes follows from the size of the cache.
        assert len(nn.explain(loss).steps) <= calls


def test_neither_threads_nor_a_budget_change_a_bit():
    loss = resnet()
    expected = step(loss, "bfloat16")[1].tobytes()
    nn.set_num_threads(3)
    assert step(loss, "bfloat16")[1].tobytes() == expected
    nn.set_memory_budget(nn.explain(loss).arena_bytes - 1)
    assert step(loss, "bfloat16")[1].tobytes() == expected


def saved(values):
    """A result that has to be kept, since it comes from a kernel."""
    return F.concatenate(leaf(values[:1]), leaf(values[1:]), axis=0)


def test_values_round_to_the_nearest_and_nan_and_infinity_survive(backend):
    largest, largest_bfloat16 = np.finfo(np.float32).max, (2 - 2**-7) * 2.0**127
    low_nan, full_nan = np.uint32([0x7F800001, 0xFFFFFFFF]).view(np.float32)
    cases = [
        (1 + 2**-8, 1),
        (1 + 3 * 2**-8, 1 + 2**-6),
        (-1 - 2**-8 - 2**-23, -1 - 2**-7),
        (2.0**-100, 2.0**-100),
        (np.inf, np.inf),
        (-np.inf, -np.inf),
        (largest, largest_bfloat16),
        (low_nan, np.nan),
        (full_nan, np.nan),
    ]
    given, expected = (
        np.resize(np.array(side, np.float32), (ROWS, COLUMNS)) for side in zip(*cases, strict=True)
    )
    w = leaf(np.ones((ROWS, COLUMNS)))
    np.testing.assert_array_equal(step(F.sum(saved(given) * w), "bfloat16", [w])[1], expected.ravel())


SENSITIVE = {
    "logarithm": lambda y: F.log(1.001 - F.tanh(y)),
    "maximum": lambda y: F.max(y, axis=1),
    "sine": lambda y: F.sin(100 * y),
    "squared error": lambda y: F.squared_error(y, F.constant(1, y.shape)),
    "cross entropy": lambda y: F.softmax_cross_entropy(y, var(np.ones((ROWS, 1)))),
    "saturated sigmoid": lambda y: F.log(1.0001 - F.flip(F.sigmoid(5 * y), [1])),
}


@pytest.mark.parametrize("name", SENSITIVE)
def test_what_a_rounding_would_spoil_stays_in_float32(name):
    loss = F.sum(SENSITIVE[name](PF.affine(var(noise(ROWS, 8)), COLUMNS)))
    exact, rough = step(loss, "float32")[1], step(loss, "bfloat16")[1]
    assert np.linalg.norm(rough - exact) <= 1e-6 * np.linalg.norm(exact)


def test_indices_in_float32_are_not_rounded():
    table = leaf(noise(1000, 2))
    indices = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) % 1000
    loss = F.sum(
        F.embed(saved(indices), table) * F.reshape(saved(np.ones(indices.shape)), (ROWS, COLUMNS, 1))
    )
    np.testing.assert_array_equal(step(loss, "bfloat16", [table])[1], step(loss, "float32", [table])[1])


@pytest.mark.parametrize(("side", "is_narrowed"), [(16, True), (20, False)])
def test_max_pooling_remembers_its_exact_positions(side, is_narrowed):
    x = leaf(noise(1, 1, 205, 205))
    loss = F.sum(F.max_pooling(x, (side, side), (1, 1)))
    np.testing.assert_array_equal(step(loss, "bfloat16", [x])[1], step(loss, "float32", [x])[1])
    assert bool(rounded_steps(loss)) == is_narrowed


def test_attention_with_huge_scores_has_finite_gradients():
    x = var(300 * noise(8, 64, 64))
    q, k, v = (PF.affine(x, 64, base_axis=2, name=name) for name in "qkv")
    loss = F.mean(F.batch_matmul(F.softmax(F.batch_matmul(q, k, transpose_b=True), axis=2), v))
    assert rounded_steps(loss)
    assert np.isfinite(step(loss, "bfloat16")[1]).all()


def attention(x):
    """With few heads, its gradient is split by queries."""
    q, k, v = (
        PF.affine(x, width, base_axis=2, name=name) for name, width in [("q", 70), ("k", 70), ("v", 67)]
    )
    scores = F.batch_matmul(q, k, transpose_b=True) * 0.1
    return F.batch_matmul(F.softmax(scores, axis=2), v)


def layer_normalization(x):
    return PF.layer_normalization(PF.affine(x, 70, base_axis=2), batch_axis=(0, 1))


@pytest.mark.parametrize("layer", [attention, layer_normalization])
def test_kernels_that_read_saved_values_need_no_widened_copy(layer, backend):
    y = layer(var(noise(2, 515, 8)))
    loss = F.sum(y * leaf(noise(*y.shape, seed=1)))
    exact, rough = step(loss, "float32")[1], step(loss, "bfloat16")[1]
    assert 0 < np.linalg.norm(rough - exact) < 0.01 * np.linalg.norm(exact)
    assert not [step for step in rounded_steps(loss) if step.ops == ("FromBfloat16",)]


def test_a_value_that_is_saved_can_be_overwritten_in_the_same_step():
    h = F.gelu(PF.affine(var(noise(1024, 8)), 256))
    loss = F.sum(F.max_pooling(F.reshape(h, (1, 1, 1024, 256)), (16, 16)))
    exact = step(loss, "float32")[0]
    assert step(loss, "bfloat16")[0] == exact
    forward = [step for step in nn.explain(loss).steps if step.phase == "forward"]
    assert max(step.live_bytes for step in forward) < 2 * 4 * h.size


def test_what_the_program_reads_is_not_rounded():
    values, w = noise(ROWS, COLUMNS).astype(np.float32), leaf(np.ones((ROWS, COLUMNS)))
    kept, dropped = saved(values).apply(persistent=True), saved(2 * values)
    loss = F.sum(kept * w) + F.sum(dropped * w)
    assert rounded_steps(loss)
    loss.forward(clear_no_need_grad=True)
    np.testing.assert_array_equal(kept.d, values)
    np.testing.assert_array_equal(dropped.d, 2 * values)


def frozen_features():
    x = var(noise(ROWS, 8))
    return x, F.affine(x, var(noise(8, COLUMNS, seed=1)))


def test_saved_values_without_a_gradient_are_rounded_and_dropped_too():
    x, features = frozen_features()
    loss = classified(features)
    exact, values = step(loss, "float32")[1], features.d.copy()
    assert nn.explain(loss).result_bytes > values.nbytes
    for _ in range(3):
        rough = step(loss, "bfloat16")[1]
        assert 0 < np.linalg.norm(rough - exact) < 0.01 * np.linalg.norm(exact)
        np.testing.assert_allclose(features.d, values, atol=1e-5)  # it is computed again
    assert nn.explain(loss).result_bytes < values.nbytes / 10
    features.persistent = True
    assert step(loss, "bfloat16")[1].tobytes() == exact.tobytes()
    x.d = 0
    np.testing.assert_array_equal(features.d, values)


def test_a_value_that_another_backward_pass_needs_is_kept():
    x, features = frozen_features()
    first, second = (F.sum(PF.affine(features, 3, name=name)) for name in "ab")
    nn.set_precision("bfloat16")
    nn.forward_all([first, second], clear_no_need_grad=True)
    first.backward(clear_buffer=True)
    expected = x.d.sum(axis=0) @ noise(8, COLUMNS, seed=1)
    x.d = 0
    weights = nn.get_parameters()["b/affine/W"]
    weights.grad.zero()
    second.backward(clear_buffer=True)
    np.testing.assert_allclose(weights.g[:, 0], expected, atol=1e-3)


def half():
    return nn.context_scope(get_extension_context("cpu", type_config="half"))


@pytest.mark.parametrize("shape", [(), (3, 5), (ROWS, COLUMNS)])
def test_half_rounds_each_function_within_one_chain(shape, backend):
    x = var(np.resize(np.append(noise(1000), [np.nan, np.inf, 1e5, 1e-6]), shape))
    with half():
        y = F.tanh(x * 3 + 1) * x - 0.1
    nn.set_plan_mode("off")
    y.forward()
    expected = y.d.copy()
    nn.set_plan_mode("always")
    y.forward(clear_buffer=True)
    assert y.d.dtype == np.float16
    np.testing.assert_array_equal(y.d, expected)
    assert len(nn.explain(y).steps) == 1


@pytest.mark.parametrize("network", [resnet, gated])
def test_half_trains_alike_in_fewer_calls(network):
    with half():
        loss = network()
    fused, calls = step(loss, "float32"), len(nn.explain(loss).steps)
    nn.disable_passes(["half_casts"])
    for got, expected in zip(fused, step(loss, "float32"), strict=True):
        assert np.linalg.norm(np.float64(got) - expected) <= 0.01 * np.linalg.norm(np.float64(expected))
    assert calls < 0.8 * len(nn.explain(loss).steps)
