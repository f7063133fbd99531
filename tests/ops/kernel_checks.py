"""Checks of the heavy kernels, each of which is linear in both of its inputs."""

import numpy as np

import nbla as nn
from nbla import _core


def random_arrays(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]


def run(op, inputs, dy):
    """The output and each input's gradient, and the algorithms of the forward and of the backward pass."""
    variables = [nn.Variable.from_numpy_array(x, need_grad=True) for x in inputs]
    y = op(*variables)
    for variable in variables:
        variable.grad.zero()
    with _core.AlgorithmLog() as forward:
        y.forward()
    results = [y.d.copy()]
    with _core.AlgorithmLog() as backward:
        y.backward(dy)
    return results + [variable.g.copy() for variable in variables], set(forward.names), set(backward.names)


def check(op, inputs, dy, expected, tolerance):
    """Compares with `expected`, relative to each array's largest value, and bit for bit across threads.

    Returns the algorithms of the forward and of the backward pass.
    """
    threads = nn.get_num_threads()
    runs = []
    try:
        for count in (1, 2, 5):
            nn.set_num_threads(count)
            runs.append(run(op, inputs, dy))
    finally:
        nn.set_num_threads(threads)
    results, forward, backward = runs[0]
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert got.shape == want.shape
        error = np.abs(got - want).max() / max(np.abs(want).max(), 1)
        assert error <= tolerance, f"result {index} of {forward} and {backward} is off by {error}"
    for others, *algorithms in runs[1:]:
        assert algorithms == [forward, backward]
        for got, first in zip(others, results, strict=True):
            np.testing.assert_array_equal(got.view(np.uint32), first.view(np.uint32))
    return forward, backward
