import numpy as np
import pytest
from scipy import stats

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op
from nbla import _core

COUNT = 100_003
SIGNIFICANCE = 1e-4  # The draws are seeded, so this is the chance that a test was born failing.


def drawn(y):
    y.forward()
    return y.d.copy()


def variable(array, need_grad=False):
    return nn.Variable.from_numpy_array(np.asarray(array, np.float32), need_grad=need_grad)


def threefry(key, counter):
    """Threefry-2x32 with 13 rounds, on Python's integers."""
    mask = 2**32 - 1
    keys = [key & mask, key >> 32, (key ^ key >> 32 ^ 0x1BD11BDA) & mask]
    low, high = (counter + keys[0]) & mask, ((counter >> 32) + keys[1]) & mask
    for done, turn in enumerate([13, 15, 26, 6, 17, 29, 16, 24, 13, 15, 26, 6, 17], 1):
        low = (low + high) & mask
        high = (high << turn | high >> 32 - turn) & mask ^ low
        if done % 4 == 0:
            i = done // 4
            low, high = (low + keys[i % 3]) & mask, (high + keys[(i + 1) % 3] + i) & mask
    return high << 32 | low


def test_the_bits_are_threefrys(backend):
    assert threefry(0, 0) == 0x8BD50731_9D1C5EC6  # its authors' known answer
    y = F.randint(-(2**31), 2**31, (37,), seed=5)
    for draw in range(2):
        expected = [(threefry(threefry(5, draw), i) >> 32) - 2**31 for i in range(37)]
        assert drawn(y).tolist() == expected


CONTINUOUS = {
    "rand": (F.rand, (-3, 2), stats.uniform(-3, 5)),
    "rand-widest": (F.rand, (-3e38, 3e38), stats.uniform(-3e38, 6e38)),
    "randn": (F.randn, (1, 2), stats.norm(1, 2)),
    "rand_gamma-small": (F.rand_gamma, (0.2, 3), stats.gamma(0.2, scale=3)),
    "rand_gamma-one": (F.rand_gamma, (1, 1), stats.expon()),
    "rand_gamma-middling": (F.rand_gamma, (15, 1), stats.gamma(15)),
    "rand_gamma-huge": (F.rand_gamma, (1e7, 1), stats.gamma(1e7)),
    "rand_beta": (F.rand_beta, (2, 5), stats.beta(2, 5)),
    "rand_beta-horned": (F.rand_beta, (0.4, 0.6), stats.beta(0.4, 0.6)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distribution(name, backend):
    function, arguments, law = CONTINUOUS[name]
    y = drawn(function(*arguments, (COUNT,), seed=1)).astype(float)
    assert stats.kstest(y, law.cdf).pvalue > SIGNIFICANCE
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 4 / COUNT**0.5


DISCRETE = {
    "randint": (F.randint, (-2, 5), stats.randint(-2, 5)),
    "rand_binomial-coin": (F.rand_binomial, (1, 0.3), stats.binom(1, 0.3)),
    "rand_binomial-likely": (F.rand_binomial, (40, 0.8), stats.binom(40, 0.8)),
    "rand_binomial-many": (F.rand_binomial, (200, 0.4), stats.binom(200, 0.4)),
    "rand_binomial-rare": (F.rand_binomial, (10**9, 1e-8), stats.binom(10**9, 1e-8)),
    "rand_binomial-huge": (F.rand_binomial, (10**7, 0.7), stats.binom(10**7, 0.7)),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_distribution(name):
    function, arguments, law = DISCRETE[name]
    y = drawn(function(*arguments, (COUNT,), seed=1)).astype(float)
    spread = law.cdf(y - 1) + np.random.RandomState(0).rand(COUNT) * law.pmf(y)
    assert stats.kstest(spread, "uniform").pvalue > SIGNIFICANCE


def test_rand_stays_below_high(backend):
    assert drawn(F.rand(2**23, 2**23 + 2, (1000,))).max() == 2**23 + 1


def test_rand_beta_with_tiny_parameters_is_a_coin():
    y = drawn(F.rand_beta(1e-6, 3e-6, (COUNT,), seed=1))
    assert y.mean() == pytest.approx(0.25, abs=0.01)


def test_draws_do_not_depend_on_the_threads():
    def draw_all():
        ones = variable(np.ones(COUNT))
        sources = [F.rand, F.randn, F.rand_gamma, F.rand_beta, F.rand_binomial]
        return [drawn(f(shape=(COUNT,), seed=2)) for f in sources] + [drawn(F.dropout(ones, seed=2))]

    before = _core.get_num_threads()
    try:
        _core.set_num_threads(1)
        alone = draw_all()
        _core.set_num_threads(3)
        np.testing.assert_array_equal(draw_all(), alone)
    finally:
        _core.set_num_threads(before)


def test_dropout_drops_its_share_and_draws_anew(backend):
    y = F.dropout(variable(np.ones(COUNT)), 0.2, seed=1)
    first, second = drawn(y), drawn(y)
    assert set(first) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.005)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.04, abs=0.003)


def test_dropout_has_one_mask_in_every_layout(backend):
    x = variable(np.ones((2, 19, 23, 41)), need_grad=True)
    y = F.dropout(F.max_pooling(x, (1, 1)), seed=3)  # pooling leaves it channels-last
    x.grad.zero()
    y.forward()
    y.backward(np.ones(x.shape, np.float32))
    np.testing.assert_array_equal(y.d, drawn(F.dropout(x, seed=3)))
    np.testing.assert_array_equal(x.g, y.d)


@pytest.mark.parametrize("replace", [True, False])
def test_random_choice_follows_the_weights(replace):
    x, w = np.tile(np.arange(4), (20_000, 1)), np.tile([1, 0, 2, 5], (20_000, 1))
    y = drawn(F.random_choice(variable(x), variable(w), (2,), replace, seed=1)).astype(int)
    pairs = np.bincount(y[:, 0] * 4 + y[:, 1], minlength=16).reshape(4, 4) / len(y)
    p = w[0] / 8
    second = p if replace else p * (1 - np.eye(4)) / (1 - p[:, None])
    np.testing.assert_allclose(pairs, p[:, None] * second, atol=0.012)
    assert 1 not in y


def test_random_choice_sends_the_gradient_to_values_and_weights():
    x, w = variable([[0, 1, 2]], need_grad=True), variable([[1, 1, 1]], need_grad=True)
    y = F.random_choice(x, w, (2, 3))
    picks = drawn(y).astype(int).ravel()
    x.grad.zero()
    w.grad.zero()
    y.backward(np.arange(6, dtype=np.float32).reshape(1, 2, 3))
    np.testing.assert_array_equal(x.g[0], np.bincount(picks, np.arange(6), 3))
    np.testing.assert_array_equal(w.g, x.g)


def test_nn_grad_follows_each_new_mask():
    x = variable(np.ones(67), need_grad=True)
    y = F.dropout(x)
    [dx] = nn.grad([y * y], [x])
    for _ in range(2):
        np.testing.assert_array_equal(drawn(dx), 2 * y.d**2)


ONE_HOT = np.eye(3)[[2, 0]]

CASES = {
    "dropout-nothing": Case(F.dropout, lambda x, p: x, [(3, 19)], p=0.0),
    "dropout-empty": Case(F.dropout, lambda x: x, [(0, 3)], order=0),
    "rand-no-width": Case(F.rand, lambda **_: np.full(3, 2.0), [], low=2, high=2, shape=(3,)),
    "rand_binomial-certain": Case(F.rand_binomial, lambda **_: np.full(3, 7.0), [], n=7, p=1, shape=(3,)),
    "random_choice-certain": Case(
        lambda x: F.random_choice(x, variable(ONE_HOT)), lambda x: (x * ONE_HOT).sum(1)[:, None], [(2, 3)]
    ),
    "dropout-everything": Rejects(F.dropout, [(3,)], RuntimeError, r"dropout: p .* got 1", p=1),
    "dropout-nan": Rejects(F.dropout, [(3,)], RuntimeError, r"dropout: p", p=np.nan),
    "rand-crossed": Rejects(F.rand, [], RuntimeError, r"rand: low and high", low=2, high=1),
    "rand-negative-size": Rejects(F.rand, [], RuntimeError, r"rand: .*negative", shape=(-1,)),
    "randn-infinite": Rejects(F.randn, [], RuntimeError, r"randn: mu and sigma", sigma=np.inf),
    "randint-no-range": Rejects(F.randint, [], RuntimeError, r"randint: high must", low=1, high=1),
    "randint-too-wide": Rejects(F.randint, [], RuntimeError, r"randint: .*int32", high=2**40),
    "rand_binomial-bad-p": Rejects(F.rand_binomial, [], RuntimeError, r"rand_binomial: p", p=1.5),
    "rand_beta-zero": Rejects(F.rand_beta, [], RuntimeError, r"rand_beta: alpha", alpha=0),
    "rand_gamma-nan": Rejects(F.rand_gamma, [], RuntimeError, r"rand_gamma: k", k=np.nan),
    "random_choice-negative": Rejects(
        F.random_choice, [(2,), np.array([1.0, -2.0])], RuntimeError, r"random_choice: w .* got -2"
    ),
    "random_choice-no-weight": Rejects(
        F.random_choice, [(2,), np.zeros(2)], RuntimeError, r"positive weights"
    ),
    "random_choice-too-many": Rejects(
        F.random_choice, [(2,), np.ones(2)], RuntimeError, r"3 of 2", shape=(3,), replace=False
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
