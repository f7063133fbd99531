"""Long runs, exhausted memory, Ctrl-C and huge arrays. Each case has an interpreter of its own."""

import os

import pytest

from own_process import run_python, runs_to_a_clean_exit
from systems import needs_limits

pytestmark = pytest.mark.measures_memory

PRELUDE = """
import os, signal, threading, time
import numpy as np
import nbla as nn, nbla.functions as F, nbla.parametric_functions as PF, nbla.solvers as S
from own_process import limit_memory, resident_bytes
from shortcuts import *

def loss_of(x):
    h = F.dropout(F.relu(PF.batch_normalization(PF.affine(x, 16, name="in"))), 0.1)
    return F.mean(PF.affine(h, 1, name="out") ** 2)

def step(loss):
    loss.forward(clear_no_need_grad=True)
    solver.zero_grad()
    loss.backward(clear_buffer=True)
    solver.update()

def stays_flat(work, count, slack):
    for i in range(count // 5):
        work(i)
    before = resident_bytes()
    for i in range(count // 5, count):
        work(i)
    assert resident_bytes() - before < slack, resident_bytes() - before

x = var(noise(8, 4))
loss = loss_of(x)
solver = solver_for(S.Adam(), **nn.get_parameters())
"""

# The slack is about 10 bytes a step for the first, and less than one object a step for the others.
FLAT = {
    "one-graph": """
def work(i):
    x.d = np.full(x.shape, i % 7)
    step(loss)
    float(loss.d)
stays_flat(work, 100_000, 1 << 20)
""",
    "rebuilt-graphs": """
def work(i):
    nn.set_plan_mode(("auto", "always")[i % 50 == 0])
    with nn.auto_forward(i % 2):
        step(loss_of(x))
stays_flat(work, 20_000, 1 << 20)
""",
    "changing-shapes": """
nn.set_plan_mode("always")
sizes = np.random.RandomState(0).randint(8, 80, (1500, 2))
sizes[:100] = 80 + np.arange(200).reshape(100, 2) % 7
def work(i):
    image = F.constant(1, (2, 3, *sizes[i]))
    features = F.mean(F.relu(PF.convolution(image, 4, (3, 3), name="conv")), (2, 3))
    step(loss_of(features))
stays_flat(work, len(sizes), 8 << 20)
""",
}


@pytest.mark.parametrize("name", FLAT)
def test_memory_stays_flat(name):
    runs_to_a_clean_exit(PRELUDE + FLAT[name])


@pytest.mark.parametrize("mode", ["off", "always"])
@needs_limits
def test_running_out_of_memory_raises_and_the_process_carries_on(mode):
    runs_to_a_clean_exit(f"""{PRELUDE}
import pytest
nn.set_plan_mode("{mode}")
F.sum(F.constant(1, (1 << 20,)) * x[0, 0]).forward()  # starts the threads
limit_memory(200 << 20)
seed = leaf(np.ones((1, 1 << 22)))
h = seed
for _ in range(40):
    h = F.softmax(h) + h
hungry = F.sum(h)
for _ in range(2):
    with pytest.raises(MemoryError, match="cannot allocate"):
        hungry.forward()
    with pytest.raises(MemoryError, match="cannot allocate"):
        nn.NdArray(1 << 40).data
step(loss)
assert np.isfinite(loss.d)
limit_memory(None)
same(value(hungry, clear_buffer=True), (1 << 22) + 40)
""")


# Each would take many seconds.
LONG_FORWARDS = {
    "many-ops": """
y = w = F.constant(0.001, (512, 512)) * x[0, 0]
for _ in range(50_000):
    y = F.affine(y, w)
""",
    "one-product": """
a = F.constant(1, (8192, 8192)) * x[0, 0]
y = F.batch_matmul(F.broadcast(a, (2, 8192, 8192)), a)
""",
    "one-convolution": "y = PF.convolution(F.constant(1, (8, 256, 160, 160)), 256, (15, 15), stride=(1, 3))",
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", LONG_FORWARDS)
def test_ctrl_c_stops_a_long_forward(name, threads):
    """The timer counts the processor's time, so a busy machine changes nothing."""
    runs_to_a_clean_exit(f"""{PRELUDE}
nn.set_num_threads({threads})
{LONG_FORWARDS[name]}
def press_ctrl_c():
    while time.process_time() < started + 1:
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)
started = time.process_time()
if os.name == "nt":  # It has no such timer, and delivers Ctrl-C on a thread of its own.
    threading.Thread(target=press_ctrl_c).start()
else:
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 1)
try:
    y.forward(clear_buffer=True)
except KeyboardInterrupt:
    assert time.process_time() - started - 1 < {threads}, time.process_time() - started
else:
    raise AssertionError("it ran to its end")
step(loss)
""")


def test_a_spawned_pool_computes(tmp_path):
    (tmp_path / "program.py").write_text("""
import multiprocessing
import numpy as np
import nnabla as nn, nnabla.functions as F

def total(n):
    return float(F.sum(nn.NdArray.from_numpy_array(np.ones((n, 1000)))).data)

if __name__ == "__main__":
    assert total(1000) == 1e6
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        print(pool.map(total, [1, 200]))
""")
    assert run_python(str(tmp_path / "program.py")).stdout == "[1000.0, 200000.0]\n"


huge = pytest.mark.skipif(not os.environ.get("NBLA_TEST_HUGE"), reason="needs 18 GB; make check-huge runs it")
HUGE = """
rows, columns = 32771, 65539
assert rows * columns > 2**31
"""


@huge
def test_bytes_past_two_to_the_31():
    runs_to_a_clean_exit(f"""{PRELUDE}{HUGE}
values = np.zeros((rows, columns), np.uint8)
values[-1, -3:] = 1, 2, 3
big = nn.NdArray.from_numpy_array(values)
same(big[-1, -4:].data, [0, 1, 2, 3])
same(F.reshape(big, (-1,))[rows * columns - 2 :].data, [2, 3])
same(F.transpose(big, (1, 0))[-2:, -1].data, [2, 3])
""")


@huge
def test_floats_past_two_to_the_31():
    runs_to_a_clean_exit(f"""{PRELUDE}{HUGE}
big = nn.Variable((rows, columns))
big.data.zero()
big.d[-1, -3:] = 1, 5, -2
big.d[0, 0] = 4
def of(function, *arguments, **options):
    result = value(function(*arguments, **options), clear_buffer=True).copy()
    nn._core.clear_memory_cache()
    return result
same(of(F.sum, big), 8)
same(of(F.sum, big, 0)[[0, -2]], [4, 5])
same(of(F.max, big, 1, only_index=True)[[0, -1]], [0, columns - 2])
same(of(F.affine, big, ones(columns, 2))[[0, 1, -1], 1], [4, 0, 4])
same(of(F.embed, ints([rows - 1]), big)[0, -3:], [1, 5, -2])
same(of(lambda: F.relu(big * 2)[-1, -3:]), [2, 10, 0])
same(of(lambda: F.log_softmax(big)[-1, -2]), 5 - np.log(columns - 3 + np.exp([1, 5, -2]).sum()))
image = F.reshape(big, (rows, 1, 1, columns))
same(of(F.max_pooling, image, (1, 16), ignore_border=False)[-1, 0, 0, -1], 5)
same(of(F.convolution, image, ones(1, 1, 1, 3), stride=(1, 16))[-1, 0, 0, -1], 4)
""")
