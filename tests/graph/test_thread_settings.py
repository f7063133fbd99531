"""What a ``with`` block changes belongs to its thread. What a program sets globally reaches all threads."""

import asyncio
import contextvars
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla.lms import SwapInOutScheduler
from own_process import run_python
from shortcuts import leaf, noise, same, value, var
from systems import needs_fork


def in_thread(function):
    """Outside the blocks that every test runs in."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, function).result()


def half():
    return nn.Context(["cpu:half", "cpu:float"])


def computes_in_half():
    return value(var([1]) * 2).dtype == np.float16


def computes_at_once():
    return (var([1]) * 2).d[0] == 2


def recomputes():
    return (var([1]) * 2).recompute


def records_nothing():
    with nn.auto_forward():
        return (leaf([1]) * 2).parent is None


MARKED = OrderedDict(mark=var([1]))
BLOCKS = {
    "parameter_scope": (
        lambda: nn.parameter_scope("", MARKED),
        lambda: "mark" in nn.get_parameters(grad_only=False),
    ),
    "context_scope": (lambda: nn.context_scope(half()), computes_in_half),
    "auto_forward": (nn.auto_forward, computes_at_once),
    "no_grad": (nn.no_grad, records_nothing),
    "recompute": (nn.recompute, recomputes),
    "memory budget": (
        lambda: SwapInOutScheduler(None, None, 1234567),
        lambda: nn.get_memory_budget() == 1234567,
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_belongs_to_its_thread(name):
    block, holds = BLOCKS[name]
    with block():
        assert holds() and not in_thread(holds)
    assert not holds()


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_that_end_out_of_order_leave_nothing(name):
    block, holds = BLOCKS[name]
    other = block()
    with ThreadPoolExecutor(1) as pool:
        with block():
            pool.submit(other.__enter__).result()
        assert not holds() and pool.submit(holds).result()
        pool.submit(other.__exit__, None, None, None).result()
        assert not holds() and not pool.submit(holds).result()


@pytest.mark.parametrize(
    ("put", "on", "off", "holds"),
    [
        (nn.set_default_context, half(), nn.Context(), computes_in_half),
        (nn.set_auto_forward, True, False, computes_at_once),
        (nn.set_global_recompute, True, False, recomputes),
        (nn.set_memory_budget, 10**9, None, lambda: nn.get_memory_budget() == 10**9),
    ],
)
def test_a_global_setting_reaches_threads_that_have_left_their_blocks(put, on, off, holds):
    def pass_through_blocks():
        for block, _ in BLOCKS.values():
            with block():
                pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(pass_through_blocks).result()
        try:
            in_thread(lambda: put(on))
            assert pool.submit(holds).result() and in_thread(holds)
        finally:
            in_thread(lambda: put(off))


def test_a_setter_inside_a_block_lasts_as_long_as_the_block():
    with nn.auto_forward(False):
        nn.set_auto_forward(True)
        assert computes_at_once() and not in_thread(computes_at_once)
    assert not computes_at_once()


def test_a_block_decorates_a_function():
    assert nn.no_grad()(records_nothing)() and not records_nothing()


def test_a_change_to_the_current_context_counts():
    assert not computes_in_half()
    with nn.context_scope(nn.Context()):
        assert not computes_in_half()
        nn.get_current_context().backend = ["cpu:half"]
        assert computes_in_half()


def test_threads_that_make_one_parameter_at_once_share_it():
    scope, both = OrderedDict(), threading.Barrier(2, timeout=60)

    def build(number):
        def initializer(shape):
            both.wait()
            return np.full(shape, number, np.float32)

        with nn.parameter_scope("model", scope):
            return nn.parameter.get_parameter_or_create("layer/w", (2,), initializer)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(build, [1, 2])
    assert first == second == scope["model"]["layer"]["w"]


def test_threads_that_call_modules_keep_their_parameters_apart():
    both = threading.Barrier(2, timeout=60)

    class Net(nn.Module):
        def call(self, x, size):
            both.wait()
            y = PF.affine(x, size)
            both.wait()
            return y

    nets = [Net(), Net()]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda net, size: net(var(noise(1, 2)), size), nets, [3, 4]))
    assert [net.get_parameters()["affine/W"].shape for net in nets] == [(2, 3), (2, 4)]


def test_threads_record_graphs_of_their_own():
    both = threading.Barrier(2, timeout=60)

    def record(name):
        with nn.graph_def.graph(name=name) as graph:
            both.wait()
            getattr(F, name)(nn.ProtoVariable((1,)))
            both.wait()
        return graph

    with ThreadPoolExecutor(2) as pool:
        sine, cosine = pool.map(record, ["sin", "cos"])
    assert (list(sine.networks), list(cosine.networks)) == (["sin"], ["cos"])
    same(value(sine(var([1]))), [np.sin(1)])
    same(value(cosine(var([1]))), [np.cos(1)])


def test_tasks_that_take_turns_keep_their_scopes():
    async def build(name):
        with nn.parameter_scope(name):
            await asyncio.sleep(0)
            PF.affine(var([[1]]), 1, with_bias=False)

    async def both():
        await asyncio.gather(build("a"), build("b"))

    asyncio.run(both())
    assert list(nn.get_parameters()) == ["a/affine/W", "b/affine/W"]


def test_programs_can_assign_the_current_scope():
    outer = nn.parameter.current_scope
    nn.parameter.current_scope = own = OrderedDict()
    PF.affine(var([[1]]), 1)
    nn.parameter.current_scope = outer
    assert list(own) == ["affine"] and not nn.get_parameters()


FORKS = """
import os, sys
import numpy as np, nbla as nn, nbla.functions as F
if sys.argv[1] == "seeded":
    nn.seed(1)
ones = nn.Variable.from_numpy_array(np.ones(64))
ys = [F.rand(shape=(4,)), F.dropout(ones), F.random_flip(F.arange(0, 128).reshape((64, 2)))]

def draw():
    nn.forward_all(ys)
    print(*(y.d.tobytes().hex() for y in ys), flush=True)

for _ in range(3):
    nn.forward_all(ys)
for _ in range(2):
    if not os.fork():
        draw()
        os._exit(0)
    os.wait()
draw()
"""


@pytest.mark.parametrize(("program", "different"), [("unseeded", 3), ("seeded", 1)])
@needs_fork
def test_forked_children_draw_their_own_numbers_unless_seeded(program, different):
    result = run_python("-c", FORKS, program)
    processes = [line.split() for line in result.stdout.splitlines()]
    assert len(processes) == 3, result.stderr
    assert [len(set(draws)) for draws in zip(*processes, strict=True)] == [different] * 3
