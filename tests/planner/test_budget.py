import re

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from shortcuts import noise


def network(layers=24, residual=False):
    nn.clear_parameters()
    nn.seed(1)
    h = nn.Variable.from_numpy_array(np.random.RandomState(0).randn(8, 16, 32, 32).astype(np.float32))
    for layer in range(layers):
        with nn.parameter_scope(f"layer{layer}"):
            y = F.relu(PF.batch_normalization(PF.convolution(h, 16, (3, 3), pad=(1, 1))))
            y = F.dropout(y, 0.1) if layer % 5 == 0 else y
        h = h + y if residual and layer % 2 else y
    return F.mean(h * h)


def trained(loss):
    """Every parameter and running statistic after two steps."""
    solver = S.Momentum(0.01)
    solver.set_parameters(nn.get_parameters())
    for _ in range(2):
        loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.update()
    return [parameter.d.tobytes() for parameter in nn.get_parameters(grad_only=False).values()]


def budget_named_by(action):
    nn.set_memory_budget(1)
    with pytest.raises(MemoryError, match="too small") as refusal:
        action()
    return int(re.search(r"at least (\d+) bytes", str(refusal.value))[1])


def least_budget(loss):
    return budget_named_by(lambda: loss.forward(clear_no_need_grad=True))


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("mode", ["auto", "always"])
def test_a_budget_changes_no_bit(residual, mode):
    nn.set_plan_mode(mode)
    loss = network(residual=residual)
    unconstrained = nn.explain(loss).arena_bytes
    want = trained(loss)
    least = least_budget(loss)
    assert least < 0.6 * unconstrained
    for budget in (int(0.8 * unconstrained), least):
        nn.set_memory_budget(budget)
        loss = network(residual=residual)
        assert trained(loss) == want
        explanation = nn.explain(loss)
        assert explanation.arena_bytes <= budget
        assert any(step.repeated for step in explanation.steps)


def test_a_looser_budget_repeats_less():
    loss = network()
    unconstrained = nn.explain(loss).arena_bytes
    repeats = []
    for share in (1, 0.85, 0.6):
        nn.set_memory_budget(share * unconstrained)
        repeats.append(sum(step.repeated for step in nn.explain(loss).steps))
    assert 0 == repeats[0] < repeats[1] < repeats[2]


def test_a_budget_that_cannot_be_met_names_the_least_and_runs_nothing():
    loss = network(layers=6)
    draws = nn._core.get_function_seed()
    nn.set_memory_budget(least_budget(loss) - 1)
    with pytest.raises(MemoryError, match="is too small for this graph"):
        loss.forward(clear_no_need_grad=True)
    assert nn._core.get_function_seed() == draws
    assert not nn.get_parameters(grad_only=False)["layer0/bn/mean"].d.any()


def one_layer(layer, x_shape, w_shape):
    x, w = (nn.Variable.from_numpy_array(noise(*shape), need_grad=True) for shape in (x_shape, w_shape))
    y = layer(x, w)
    return F.sum(y * nn.Variable.from_numpy_array(noise(*y.shape)))


def attention(x, w):
    q = F.affine(x, w, base_axis=2)
    return F.batch_matmul(F.softmax(F.batch_matmul(q, q, transpose_b=True), 2), q)


STEPS = {
    "convolution": lambda: one_layer(F.convolution, (2, 24, 32, 32), (8, 24, 3, 3)),
    "deconvolution": lambda: one_layer(F.deconvolution, (2, 24, 16, 16), (24, 40, 3, 3)),
    "attention": lambda: one_layer(attention, (2, 100, 8), (8, 8)),
    "network": lambda: network(layers=3, residual=True),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("clear_no_need_grad", [False, True])
@pytest.mark.parametrize("clear_buffer", [False, True])
def test_the_named_budget_is_enough_for_every_step(name, clear_no_need_grad, clear_buffer):
    loss = STEPS[name]()

    def step():
        loss.forward(clear_no_need_grad=clear_no_need_grad)
        loss.backward(clear_buffer=clear_buffer)

    nn.set_memory_budget(budget_named_by(step))
    for _ in range(4):
        step()


@pytest.mark.parametrize(
    ("size", "count"),
    [
        (500, 500),
        (5e8, 5 * 10**8),
        ("500000000", 5 * 10**8),
        ("500MB", 5 * 10**8),
        (" 1.5 gib", 3 << 29),
        (None, None),
    ],
)
def test_sizes(size, count):
    nn.set_memory_budget(size)
    assert nn.get_memory_budget() == count


@pytest.mark.parametrize("size", [0, -1, float("nan"), float("inf"), True, "", "lots", "1,5GB", "5 XB", [1]])
def test_bad_sizes(size):
    with pytest.raises(ValueError, match="positive number of bytes"):
        nn.set_memory_budget(size)
