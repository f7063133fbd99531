"""Python threads and other processes get the answers that one thread gets."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from deployed_models import builder
from nbla import deploy
from shortcuts import leaf, noise, solver_for, value, var
from systems import needs_fork

THREADS = 3


def network(x, weights):
    h = F.max_pooling(F.relu(F.convolution(x, weights[0], pad=(1, 1))), (2, 2))
    return F.softmax(F.affine(F.layer_normalization(h, None, None), weights[1]))


def new_weights(seed=0):
    return [leaf(0.1 * noise(16, 8, 3, 3, seed=seed)), leaf(0.1 * noise(16 * 8 * 8, 10, seed=seed))]


def images(seed):
    return noise(8, 8, 16, 16, seed=seed).astype(np.float32)


def train(seed):
    weights = new_weights(seed)
    loss = F.mean(network(var(images(seed)), weights) ** 2)
    solver = solver_for(S.Adam(), first=weights[0], second=weights[1])
    for _ in range(4):
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
    return weights[0].d.copy()


def assert_same_on_threads(job, count=2 * THREADS):
    alone = [job(seed) for seed in range(count)]
    start = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS, initializer=start.wait) as pool:
        np.testing.assert_array_equal(list(pool.map(job, range(count))), alone)


@pytest.mark.parametrize("mode", ["off", "always"])
def test_threads_train_graphs_of_their_own(mode):
    nn.set_plan_mode(mode)
    assert_same_on_threads(train)


@pytest.mark.parametrize("mode", ["off", "always"])
def test_threads_infer_with_the_same_weights(mode):
    nn.set_plan_mode(mode)
    weights = new_weights()

    def infer(seed):
        y = network(var(images(seed)), weights)
        return [value(y, clear_buffer=True).copy() for _ in range(3)]

    assert_same_on_threads(infer)


def test_threads_run_sessions_of_one_compiled_model(tmp_path):
    weights = new_weights()
    deploy.save(tmp_path / "model.nbla", builder(lambda x: network(x, weights), (None, 8, 16, 16)))
    assert_same_on_threads(lambda seed: deploy.load(tmp_path / "model.nbla")(images(seed)))


def test_a_task_that_fails_leaves_the_pool_usable():
    table, rows = var(noise(10, 64)), np.zeros(50_000, np.int32)
    rows[[30_000, 40_000]] = 11, 12
    for _ in range(5):
        with pytest.raises(RuntimeError, match="got 11"):
            value(F.embed(var(rows), table))
    np.testing.assert_array_equal(value(F.embed(var(rows % 1), table))[-1], table.d[0])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@needs_fork
def test_a_forked_pool_trains_after_its_parent_has():
    alone = [train(seed) for seed in range(3)]
    receivers, children = [], []
    for seed in range(3):
        receiver, sender = multiprocessing.Pipe(False)
        receivers.append(receiver)
        children.append(
            multiprocessing.get_context("fork").Process(target=lambda s=sender, n=seed: s.send(train(n)))
        )
        children[-1].start()
    assert all(receiver.poll(60) for receiver in receivers)
    np.testing.assert_array_equal([receiver.recv() for receiver in receivers], alone)
    for child in children:
        child.join()
