"""Calls that are given the wrong kind of thing say so, rather than crash or do something else."""

import itertools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from nbla.function import PythonFunction
from shortcuts import INF, NAN, arr, leaf, var


def doubling():
    return (leaf([1]) * 2).parent


CASES = {
    "one-array-as-outputs": (lambda: F.relu(arr([1, 2]), outputs=arr([[0, 0]])), "outputs must be a list"),
    "one-variable-to-forward-all": (lambda: nn.forward_all(F.sum(var([1]))), "variables must be a list"),
    "one-variable-as-inputs": (lambda: doubling().forward(var([1]), [var([1])]), "inputs must be a list"),
    "none-as-input": (lambda: doubling().forward([None], [var([1])]), "mul_scalar: x must be .* None"),
    "none-as-output": (lambda: doubling().forward([var([1])], [None]), "outputs must hold Variables"),
    "none-as-values": (lambda: var([1]).apply(d=None), "NumPy array or a number, got NoneType"),
    "variable-as-values": (lambda: nn.Variable.from_numpy_array(var([1])), "Its values are in Variable.d"),
    "complex-values": (lambda: var([1]).apply(d=np.array([1j])), "got complex128"),
    "variable-as-number": (lambda: F.mul_scalar(var([1]), var([2])), "val must be a number"),
    "none-as-clip-norm": (lambda: S.Sgd().clip_grad_by_norm(None), "clip_norm must be a number"),
    "nan-as-size": (lambda: nn.Variable((NAN,)), "sequence of integers"),
    "infinity-as-axis": (lambda: F.softmax(var([1]), INF), "axis must be an integer, got inf"),
    "endless-shape": (lambda: nn.Variable(itertools.repeat(1)), "sequence of integers"),
    "memory-without-an-array": (lambda: type(var([1]).d.base)(), "comes from an NdArray"),
    "function-without-an-op": (lambda: nn.function.Function()(var([1])), "comes from Variable.parent"),
}


@pytest.mark.parametrize("name", CASES)
def test_type_error(name):
    call, message = CASES[name]
    with pytest.raises(TypeError, match=message):
        call()


def test_too_few_accumulation_flags():
    x, y = leaf([1]), var([1])
    with pytest.raises(ValueError, match="accum must have 2 entries, got 1"):
        (x * x).parent.backward([x, x], [y], accum=[False])


def test_absurd_sizes_are_refused_at_once():
    with pytest.raises(RuntimeError, match="number of outputs must be from 1 to"):
        PythonFunction()(var([1]), n_outputs=2**31 - 1)
    with pytest.raises(RuntimeError, match=r"more than 2\^48 elements"):
        nn.Variable((2**62, 2**62))
    with pytest.raises(MemoryError, match="broadcast: cannot allocate"):
        F.broadcast(arr([1]), (2**47,))
