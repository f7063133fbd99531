import functools

import numpy as np
import pytest
from scipy.special import expit

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, between, check_op


def step(kind, x, h, c, weight, bias):
    of_input, of_state = (
        np.einsum("bi,...oi->...bo", part, block)
        for part, block in zip((x, h), np.split(weight, [x.shape[1]], -1), strict=True)
    )
    bias = bias[..., None, :]
    if kind == "gru":
        r, z = expit(of_input[:2] + of_state[:2] + bias[:2])
        return (1 - z) * np.tanh(of_input[2] + bias[2] + r * (of_state[2] + bias[3])) + z * h, c
    total = of_input + of_state + bias
    if kind == "lstm":
        c = expit(total[1]) * c + expit(total[0]) * np.tanh(total[2])
        return expit(total[3]) * np.tanh(c), c
    return np.tanh(total) if kind == "tanh" else np.maximum(total, 0), c


def network(kind, x, h, *rest, **_):
    c, first, others, bias = rest if kind == "lstm" else (h.copy(), *rest)
    if bias is None:
        bias = np.zeros((*h.shape[:2], *[4] * (kind in ("gru", "lstm")), h.shape[3]))
    for layer, weights in enumerate([first, *([] if others is None else others)]):
        ys = np.zeros((len(weights), len(x), *h.shape[2:]))
        for direction, weight in enumerate(weights):
            at = layer, direction
            for t in range(len(x))[:: 1 - 2 * direction]:
                h[at], c[at] = step(kind, x[t], h[at], c[at], weight, bias[at])
                ys[direction, t] = h[at]
        x = np.concatenate(ys, -1)
    return (x, h, c) if kind == "lstm" else (x, h)


def shapes(kind, steps=3, batch=2, features=3, hidden=5, layers=1, directions=1, bias=True):
    gates = {"gru": (3,), "lstm": (4,)}.get(kind, ())
    return [
        (steps, batch, features),
        *[(layers, directions, batch, hidden)] * (1 + (kind == "lstm")),
        (directions, *gates, hidden, features + hidden),
        (layers - 1, directions, *gates, hidden, (directions + 1) * hidden) if layers > 1 else None,
        (layers, directions, *[4] * len(gates), hidden) if bias else None,
    ]


FUNCTIONS = {
    "tanh": F.rnn,
    "relu": functools.partial(F.rnn, nonlinearity="relu"),
    "gru": F.gru,
    "lstm": F.lstm,
}
SIZES = {
    "plain": {},
    "deep-bidirectional": {"layers": 2, "directions": 2},
    "deep-no-bias": {"layers": 3, "bias": False},
    "one-step": {"steps": 1, "batch": 1, "directions": 2},
    "wide": {"hidden": 37, "batch": 7},
    "empty-batch": {"batch": 0},
}


def row(kind, sizes):
    inputs = [shape and between(shape, -0.6, 0.6) for shape in shapes(kind, **sizes)]
    arguments = {"num_layers": sizes.get("layers", 1), "bidirectional": "directions" in sizes}
    return Case(FUNCTIONS[kind], functools.partial(network, kind), inputs, **arguments)


def refused(inputs, pattern, **arguments):
    return Rejects(F.lstm, inputs, RuntimeError, f"lstm: {pattern}", **arguments)


def changed(position, shape):
    inputs = shapes("lstm")
    inputs[position] = shape
    return inputs


CASES = {
    **{f"{kind}-{name}": row(kind, sizes) for kind in FUNCTIONS for name, sizes in SIZES.items()},
    "no-steps": refused(shapes("lstm", steps=0), "x must .* at least one step"),
    "wrong-h": refused(shapes("lstm"), r"h must .* \(1, 2, 2, hidden\)", bidirectional=True),
    "wrong-c": refused(changed(2, (1, 1, 2, 4)), r"c must have shape \(1, 1, 2, 5\)"),
    "wrong-weight_l0": refused(changed(3, (1, 4, 5, 7)), r"weight_l0 must have shape \(1, 4, 5, 8\)"),
    "wrong-bias": refused(changed(5, (4, 5)), "bias must"),
    "bias-as-weight": refused(changed(4, (1, 1, 4, 5)), "weight is for the layers after the first"),
    "missing-weight": refused(shapes("lstm", layers=2)[:4], "weight must be given", num_layers=2),
    "no-layers": refused(shapes("lstm"), "num_layers", num_layers=0),
    "bad-dropout": refused(shapes("lstm"), "dropout", dropout=1.0),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


@pytest.mark.parametrize("training", [True, False])
def test_dropout_acts_between_layers_and_backward_follows_it(training):
    """Three layers that each pass their input on, so the output is the product of two masks."""
    x = nn.Variable.from_numpy_array(np.ones((50, 20, 4)), need_grad=True)
    passing = np.eye(4, 8)[None]
    h, first, others = map(
        nn.Variable.from_numpy_array, (np.zeros((3, 1, 20, 4)), passing, np.stack([passing] * 2))
    )
    y, _ = F.rnn(x, h, first, others, num_layers=3, nonlinearity="relu", dropout=0.5, training=training)
    nn.seed(0)
    x.grad.zero()
    y.forward()
    y.backward()
    assert set(np.unique(y.d)) == ({0, 4} if training else {1})
    assert y.d.mean() == pytest.approx(1, abs=0.15)
    np.testing.assert_array_equal(x.g, y.d)
