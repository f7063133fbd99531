"""The gradient of an embedding is kept as the rows that were looked up, and nothing can tell."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from gpu_runs import on_cpu


@pytest.fixture(autouse=True)
def host_plans():
    with on_cpu():
        yield


class Lookups:
    def __init__(self, shape=(3000, 37), lookups=1, count=40):
        self.rng = np.random.RandomState(0)
        self.table = nn.Variable.from_numpy_array(self.rng.randn(*shape).astype(np.float32), need_grad=True)
        self.ids = [nn.Variable((count // 4, 4)) for _ in range(lookups)]
        self.loss = sum(F.sum(F.sin(F.embed(ids, self.table))) for ids in self.ids)
        self.table.grad.zero()

    def backward(self):
        last = self.table.shape[0] - 1
        for ids in self.ids:
            ids.d = self.rng.randint(0, last, ids.shape)
            ids.d[0] = [0, last, last, 0]
        self.loss.forward(clear_no_need_grad=True)
        self.loss.backward(clear_buffer=True)

    def is_sparse(self):
        return any("SumByRow" in step.ops for step in nn.explain(self.loss).steps)


def assert_as_interpreted(program, tolerance=0, **sizes):
    results = []
    for mode in ("off", "always"):
        nn.set_plan_mode(mode)
        model = Lookups(**sizes)
        program(model)
        results.append((model.table.d.copy(), model.table.g.copy()))
    np.testing.assert_allclose(results[1], results[0], rtol=tolerance, atol=tolerance)
    assert model.is_sparse()


def training(solver_of, prepare=lambda solver: None):
    def program(model):
        solver = solver_of()
        solver.set_parameters({"table": model.table})
        for _ in range(3):
            solver.zero_grad()
            model.backward()
            prepare(solver)
            solver.update()

    return program


@pytest.mark.parametrize("shape", [(3000, 37), (40000, 1), (100, 50, 101)])
@pytest.mark.parametrize("rule", [S.Sgd, S.Adagrad, S.Momentum, S.Adam, S.AdamW, S.RMSprop, S.Lamb])
def test_each_solver_takes_the_same_steps(rule, shape):
    assert_as_interpreted(training(lambda: rule(0.1)), shape=shape)


def test_rows_are_not_skipped_where_zeros_would_change_them():
    model = Lookups()
    training(lambda: S.Adagrad(0.1, eps=0))(model)
    assert np.isnan(model.table.d).any(axis=1).sum() > 2900


@pytest.mark.parametrize(
    "prepare",
    [
        lambda solver: solver.scale_grad(0.3),
        lambda solver: solver.weight_decay(0.1),
        lambda solver: solver.clip_grad_by_norm(2),
    ],
)
def test_work_on_the_gradient_before_the_update(prepare):
    assert_as_interpreted(training(lambda: S.Sgd(0.1), prepare), tolerance=1e-6)


def test_several_lookups_in_one_table():
    assert_as_interpreted(training(lambda: S.Adam(0.1)), tolerance=1e-5, lookups=5)


def test_gradients_accumulate():
    assert_as_interpreted(lambda model: [model.backward() for _ in range(3)])


def test_a_nan_is_found():
    model = Lookups()
    solver = S.Sgd()
    solver.set_parameters({"table": model.table})
    model.backward()
    assert not solver.check_inf_or_nan_grad()
    model.table.d[-1, -1] = np.nan
    solver.zero_grad()
    model.backward()
    assert solver.check_nan_grad()


def test_small_tables_and_tied_ones_stay_dense():
    assert not Lookups(shape=(60, 1000)).is_sparse()
    tied = Lookups()
    tied.loss += F.sum(tied.table**2)
    assert not tied.is_sparse()
