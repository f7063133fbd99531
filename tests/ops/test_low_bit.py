import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, constant

WEIGHT = np.array([[0.9, -0.5, 0.3, 0.0], [0.01, 0.13, -0.2, 0.7]])
SIGNS = np.where(WEIGHT < 0, -1.0, 1.0)
ALPHA = np.abs(WEIGHT).mean(0)
FROZEN = np.array([[1, 0, 1, 0], [1, 0, 0, 1]])
POWERS = np.array([[1, -0.5, 0.25, 0], [0, 0.13, -0.2, 0.5]])


def row(function, coarse, state, writes):
    """The layer computes with ``coarse``, which moves with the weight as far as the gradient is concerned.

    The convolutions have kernels of size 1 and one position, so that they are the same affine layer.
    """
    convolution = function.__name__.endswith("convolution")

    def arranged(matrix):
        return matrix.T[:, :, None].copy() if convolution and matrix.ndim == 2 else matrix

    def reference(x, weight, *rest):
        weight = weight + arranged(coarse - WEIGHT)
        if convolution:
            return np.einsum("ncl,ock->nol", x, weight) + rest[-1][:, None]
        return x @ weight + rest[-1]

    inputs = [
        (3, 2, 1) if convolution else (3, 2),
        arranged(WEIGHT),
        *(constant(arranged(x)) for x in state),
        (4,),
    ]
    return Case(function, reference, inputs, writes=writes)


LAYERS = {
    "binary_connect": (SIGNS, [np.zeros((2, 4))], (2,)),
    "binary_weight": (SIGNS * ALPHA, [np.zeros((2, 4)), np.zeros(4)], (2, 3)),
    "inq": (POWERS, [FROZEN], (1, 2)),
}
MATRICES = [(3, 2), (2, 4), (2, 4)]

CASES = {
    **{
        f"{prefix}_{layer}": row(getattr(F, f"{prefix}_{layer}"), *facts)
        for prefix, facts in LAYERS.items()
        for layer in ("affine", "convolution")
    },
    "wrong-binary_weight": Rejects(
        F.binary_connect_affine, [(3, 2), (2, 4), (4, 2)], RuntimeError, "binary_weight must"
    ),
    "wrong-alpha": Rejects(F.binary_weight_affine, [*MATRICES, (2,)], RuntimeError, "alpha must have 4"),
    "too-few-bits": Rejects(F.inq_affine, MATRICES, RuntimeError, "inq_affine: num_bits", num_bits=1),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def variables(*arrays):
    return [nn.Variable.from_numpy_array(array.astype(np.float32)) for array in arrays]


def test_forward_writes_the_signs_and_alpha():
    x, weight, signs, alpha = variables(np.eye(2), WEIGHT, np.zeros((2, 4)), np.zeros(4))
    F.binary_weight_affine(x, weight, signs, alpha, quantize_zero_to=0).forward()
    np.testing.assert_array_equal(signs.d, np.sign(WEIGHT))
    np.testing.assert_allclose(alpha.d, ALPHA, rtol=1e-6)


@pytest.mark.parametrize("plan", ["off", "always"])
def test_inq_freezes_on_schedule_and_keeps_frozen_values(plan):
    nn.set_plan_mode(plan)
    for _ in range(2):  # Each graph counts its own passes.
        x, weight, frozen = variables(np.eye(2), WEIGHT, np.zeros((2, 4)))
        y = F.inq_affine(x, weight, frozen, inq_iterations=(1, 3, 4))
        counts = []
        for step in range(5):
            y.forward()
            counts.append(frozen.d.sum())
            if step == 1:
                np.testing.assert_array_equal(frozen.d, np.abs(WEIGHT) >= 0.3)
                weight.d += 100 * frozen.d
        assert counts == [0, 4, 4, 6, 8]
        np.testing.assert_array_equal(y.d, [[1, -0.5, 0.25, 0], [0, 0.125, -0.25, 0.5]])
        np.testing.assert_array_equal(weight.d, y.d)


def test_inq_can_freeze_a_random_half():
    x, weight, frozen = variables(np.eye(1), np.linspace(0, 1, 2000)[None], np.zeros((1, 2000)))
    F.inq_affine(x, weight, frozen, inq_iterations=(0, 9), selection_algorithm="random", seed=1).forward()
    np.testing.assert_allclose(frozen.d.reshape(2, -1).mean(1), 0.5, atol=0.06)


def test_recomputing_is_not_a_pass():
    x, weight, frozen = variables(np.eye(2), WEIGHT, np.zeros((2, 4)))
    weight.need_grad = True
    y = F.inq_affine(x, weight, frozen, inq_iterations=(2,)).apply(recompute=True)
    loss = F.sum(y * y)
    for _ in range(2):
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
    assert not frozen.d.any()
    loss.forward()
    assert frozen.d.all()
