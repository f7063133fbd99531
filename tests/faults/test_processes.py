"""Threads, forks, deep structures and shutdown. Each case has its own interpreter, which it could crash."""

import pytest

from own_process import runs_to_a_clean_exit
from systems import skip_on_windows

PRELUDE = """
import os, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import nbla as nn, nbla.functions as F, nbla.solvers as S
from shortcuts import *

def product(k=1):
    y, g = value_and_grad(lambda x: F.affine(x, ones(96, 96) * k), np.ones((512, 96)))
    assert (y == 96 * k).all() and (g == 96 * k).all()

def exit_during(work):
    started = threading.Event()
    def repeat():
        while True:
            work()
            started.set()
    threading.Thread(target=repeat, daemon=True).start()
    started.wait()

    class SlowToGo:  # gives the thread time to ask for the GIL while the interpreter shuts down
        def __del__(self, sleep=time.sleep):
            sleep(0.1)
    nn.slow = SlowToGo()
"""

CASES = {
    "deep-graph": """
x = h = leaf([1])
for _ in range(100_000):
    h = h + 1
same(value(h), [100_001])
h.backward()
same(x.g, [1])
del h
""",
    "deep-chain-of-attached-objects": """
last = None
for _ in range(200_000):
    last = nn.Variable(info=last)
del last
""",
    "threads-with-separate-graphs": """
list(ThreadPoolExecutor(3).map(product, range(60)))
""",
    "fork-after-computing": """
product()
if os.fork() == 0:
    product()
    os._exit(0)
assert os.wait()[1] == 0
product()
""",
    "exit-while-a-daemon-thread-computes": """
x = arr(np.ones((512, 512)))
exit_during(lambda: F.affine(x, x))
""",
    "exit-while-a-daemon-thread-is-in-a-hook": """
y = leaf([1]) * 2
exit_during(lambda: y.forward(function_pre_hook=lambda f, sleep=time.sleep: sleep(0.01)))
""",
}


@pytest.mark.parametrize("name", CASES)
def test_runs_to_a_clean_exit(name):
    if "os.fork" in CASES[name]:
        skip_on_windows("Windows has no fork")
    runs_to_a_clean_exit(PRELUDE + CASES[name])
