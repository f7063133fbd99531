"""Clipping by the global norm, and saving and restoring a whole run."""

import random

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from nbla.utils.data_iterator import data_iterator_simple
from shortcuts import INF, leaf, noise, same, solver_for

DATA = noise(10, 2, 8, 8)


def test_clipping_by_the_global_norm():
    a, b, unused = leaf([0, 0]).apply(g=np.float32([3, 4])), leaf([0]).apply(g=12), leaf([0])
    solver = solver_for(S.Sgd(), a=a, b=b, tied=a.get_unlinked_variable(), unused=unused)
    assert solver.clip_grad_by_global_norm(20) == 13 and a.g.tolist() == [3, 4]
    assert solver.clip_grad_by_global_norm(6.5) == 13
    assert (a.g.tolist(), b.g.tolist(), unused.grad.zeroing) == ([1.5, 2], [6], True)
    b.g = INF
    assert solver.clip_grad_by_global_norm(1) == INF and a.g.tolist() == [1.5, 2]
    with pytest.raises(RuntimeError, match="max_norm must be positive, got 0"):
        solver.clip_grad_by_global_norm(0)


class Net(nn.Module):
    def __init__(self, width):
        self.width = width

    def call(self, x):
        h = F.scaled_dot_product_attention(x, x, PF.affine(PF.batch_normalization(x), 8, 3), causal=True)
        return F.dropout(PF.affine(PF.rms_normalization(h), self.width, 3, name="last"), 0.3)


class Run:
    def __init__(self, rebuilds=False, seed=0, width=4, rule=S.Adam, batch_size=4):
        for set_seed in (nn.seed, np.random.seed, random.seed):
            set_seed(seed)
        self.rebuilds, self.x, self.model = rebuilds, nn.Variable((4, 2, 8, 8)), Net(width)
        self.loss = F.mean(self.model(self.x) ** 2)
        self.solver = solver_for(rule(0.05), **self.model.get_parameters(grad_only=True))
        self.batches = data_iterator_simple(lambda i: (DATA[i],), len(DATA), batch_size, shuffle=True)
        self.rng = np.random.default_rng(seed)
        self.things = {name: getattr(self, name) for name in ("model", "solver", "batches", "rng")}

    def train(self, steps):
        for _ in range(steps):
            self.x.d = self.batches.next()[0] + self.rng.random() + np.random.rand() + random.random()
            if self.rebuilds:
                self.loss = F.mean(self.model(self.x[:, :, : self.rng.integers(5, 9)]) ** 2)
            self.loss.forward(clear_no_need_grad=True)
            self.solver.zero_grad()
            self.loss.backward(clear_buffer=True)
            self.solver.update()
            self.solver.set_learning_rate(0.95 * self.solver.learning_rate())
        return self

    def bits(self):
        return [x.d.tobytes() for x in self.model.get_parameters().values()]


@pytest.mark.parametrize(
    ("rebuilds", "saved_at"), [(False, 0), (False, 4), (True, 1), (True, 14), (True, 30)]
)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path, rebuilds, saved_at):
    path, unbroken = tmp_path / "run.npz", Run(rebuilds).train(saved_at)
    nn.save_checkpoint(path, **unbroken.things, step=saved_at)
    expected = unbroken.train(6).bits()
    resumed = Run(rebuilds, seed=1)
    assert nn.load_checkpoint(path, **resumed.things) == {"step": saved_at}
    assert resumed.train(6).bits() == expected


@pytest.mark.parametrize(
    ("rebuilds", "saved_at"), [(False, 0), (False, 1), (False, 2), (True, 2), (True, 19)]
)
def test_saving_changes_no_bit_of_a_run(tmp_path, rebuilds, saved_at):
    expected, run = Run(rebuilds).train(24).bits(), Run(rebuilds).train(saved_at)
    nn.save_checkpoint(tmp_path / "run.npz", **run.things)
    assert run.train(24 - saved_at).bits() == expected


@pytest.mark.parametrize("saved_at", [1, 2, 5])
def test_a_run_that_keeps_a_graph_for_each_length_is_resumed(tmp_path, saved_at):
    def train(run, graphs, steps):
        for length in (5 + step % 3 for step in steps):
            if length not in graphs:
                graphs[length] = F.mean(run.model(run.x[:, :, :length]) ** 2)
            run.loss = graphs[length]
            run.train(1)
        return run.bits()

    unbroken, graphs = Run(), {}
    train(unbroken, graphs, range(saved_at))
    nn.save_checkpoint(tmp_path / "run.npz", **unbroken.things)
    expected, resumed = train(unbroken, graphs, range(saved_at, 9)), Run(seed=1)
    nn.load_checkpoint(tmp_path / "run.npz", **resumed.things)
    assert train(resumed, {}, range(saved_at, 9)) == expected


def test_the_scope_and_plain_values_are_saved(tmp_path):
    path, weight = tmp_path / "run.npz", PF.get_parameter_or_create("w", (2,), np.float32([1, 2]))
    values = {"best": INF, "history": [(1, "a"), {"b": None}], "loss": np.float32(0.1)}
    nn.save_checkpoint(path, **values, counts=np.arange(3))
    weight.d = 0
    restored = nn.load_checkpoint(path)
    assert restored.pop("counts").tolist() == [0, 1, 2] and restored == values
    same(weight.d, [1, 2])
    with pytest.raises(TypeError, match="cannot hold this ndarray"):
        nn.save_checkpoint(path, things=np.array([object()]))
    with pytest.raises(TypeError, match="best is a plain value"):
        nn.load_checkpoint(path, best=0)
    assert nn.load_checkpoint(path)["best"] == INF and list(tmp_path.iterdir()) == [path]


def test_a_forgotten_model_is_noticed(tmp_path):
    with pytest.raises(ValueError, match="solver updates 'bn/beta', which would not be saved"):
        nn.save_checkpoint(tmp_path / "run.npz", solver=Run().solver)


def state_of(run):
    steps = [state.t for state in run.solver.get_states().values()]
    draws = nn._core.get_function_seed(), run.rng.bit_generator.state, random.getstate()
    return run.bits(), steps, run.solver.learning_rate(), run.batches.get_state(), draws


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({"width": 5}, {}, r"model: 'last/affine/W' has shape \(8, 4\) in the file, but \(8, 5\)"),
        ({"rule": S.Sgd}, {}, "solver: the file's solver is Adam, but this one is Sgd"),
        ({"batch_size": 2}, {}, "batches: the state has batch_size 4"),
        ({}, {"rng": np.random.Generator(np.random.Philox())}, "rng: .*Philox"),
        ({}, {"rng": S.Sgd()}, "rng: the file has a generator, but this run has a solver"),
        ({}, {"other": S.Sgd()}, "the file lacks the entry 'other'"),
    ],
)
def test_another_runs_file_changes_nothing(tmp_path, options, changes, message):
    nn.save_checkpoint(tmp_path / "run.npz", **Run().train(2).things)
    run = Run(**options)
    before = state_of(run)
    with pytest.raises(ValueError, match=rf"cannot load '.*run\.npz': {message}"):
        nn.load_checkpoint(tmp_path / "run.npz", **run.things | changes)
    assert state_of(run) == before


def test_a_damaged_file_is_refused_or_read_whole(tmp_path):
    path, saved = tmp_path / "run.npz", Run().train(2)
    nn.save_checkpoint(path, **saved.things)
    expected, content, run, refusals = state_of(saved), path.read_bytes(), Run(), 0
    for trial, place in enumerate(np.random.RandomState(0).randint(len(content), size=40)):
        flipped = content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]
        path.write_bytes(flipped if trial % 4 else content[:place])
        before = state_of(run)
        try:
            nn.load_checkpoint(path, **run.things)
        except ValueError as error:
            assert "run.npz': it is damaged" in str(error) and state_of(run) == before
            refusals += 1
        else:  # The byte was in a field that nothing reads, such as a date.
            assert state_of(run) == expected
            run = Run()
    assert refusals > 25


def test_the_prefetched_batch_keeps_its_augmentation(tmp_path):
    def batches():
        return data_iterator_simple(lambda i: (np.float32([i + np.random.rand()]), f"name {i}"), 20, 2)

    def take(iterator, count):
        return [[x.tolist() for x in iterator.next()] for _ in range(count)]

    unbroken = batches()
    take(unbroken, 3)
    nn.save_checkpoint(tmp_path / "run.npz", batches=unbroken)
    expected = take(unbroken, 3)
    unbroken.close()
    resumed = batches()
    nn.load_checkpoint(tmp_path / "run.npz", batches=resumed)
    assert take(resumed, 3) == expected


def test_a_run_goes_on_with_the_same_parameters_frozen(tmp_path):
    unbroken = Run(rebuilds=True).train(2)
    unbroken.model.freeze("last")
    nn.save_checkpoint(tmp_path / "run.npz", **unbroken.things)
    expected, resumed = unbroken.train(3).bits(), Run(rebuilds=True, seed=1)
    resumed.model.freeze("affine")
    nn.load_checkpoint(tmp_path / "run.npz", **resumed.things)
    assert resumed.train(3).bits() == expected
    assert [*resumed.model.get_parameters(grad_only=True)] == [*unbroken.model.get_parameters(grad_only=True)]


def test_a_file_without_a_solver_leaves_parameters_frozen(tmp_path):
    model = Run().model
    nn.save_checkpoint(tmp_path / "weights.npz", model=model)
    model.freeze()
    nn.load_checkpoint(tmp_path / "weights.npz", model=model)
    assert not model.get_parameters(grad_only=True)
