"""Seeded random programs beside NumPy, which mix layouts, broadcasting and aliasing as no table would."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from shortcuts import leaf, same, train, var


def random_linear_step(rng, shape):
    """One step, for Variables and for NumPy arrays."""
    axis = int(rng.integers(len(shape)))
    order = [int(i) for i in rng.permutation(len(shape))]
    part = (*[slice(None)] * axis, slice(int(rng.integers(shape[axis])), None, int(rng.choice([1, 2, -1]))))
    other = [shape[i] for i in order]
    larger = [size if size > 1 else int(rng.choice([3, 17])) for size in shape]
    factor = rng.uniform(0.5, 1.5, [size if rng.random() < 0.5 else 1 for size in shape])
    steps = [
        (lambda x: F.transpose(x, order), lambda x: x.transpose(order)),
        (lambda x: x[part], lambda x: x[part]),
        (lambda x: F.reshape(x, other), lambda x: x.reshape(other)),
        (lambda x: F.reshape(x, other, inplace=False), lambda x: x.reshape(other)),
        (lambda x: F.broadcast(x, larger), lambda x: np.broadcast_to(x, larger)),
        (lambda x: x * var(factor) + x, lambda x: x * factor + x),
        (lambda x: F.mean(x, axis, keepdims=True), lambda x: x.mean(axis, keepdims=True)),
        (lambda x: F.concatenate(x, -x, axis=axis), lambda x: np.concatenate([x, -x], axis)),
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", range(60))
def test_linear_graphs_and_their_transposes(seed):
    rng = np.random.default_rng(seed)
    want = rng.standard_normal(rng.choice([1, 2, 5, 16, 35], rng.integers(1, 4)))
    x = y = leaf(want)
    for _ in range(6):
        ours, numpys = random_linear_step(rng, want.shape)
        y, want = ours(y), numpys(want)
    weights = rng.standard_normal(want.shape)
    train(y * var(weights))
    same(y.d, want, atol=1e-5)
    # For a linear map, the inner product of x and its gradient is that of y and the weights.
    assert np.sum(x.g * x.d.astype(float)) == pytest.approx(
        np.sum(want * weights), abs=1e-5 * np.linalg.norm(want) + 1e-5
    )


@pytest.mark.parametrize("seed", range(60))
def test_writes_reach_every_alias_and_no_copy(seed):
    rng = np.random.default_rng(seed)
    pairs, held = [], []
    for _ in range(2):
        values = rng.integers(9, size=(4, 6)).astype(np.float32)
        pairs.append((nn.NdArray.from_numpy_array(values), values))
    for _ in range(40):
        array, model = pairs[rng.integers(len(pairs))]
        peers = [pair for pair in pairs if pair[1].size == model.size]
        peer, peer_model = peers[rng.integers(len(peers))]
        number, start = int(rng.integers(3)), int(rng.integers(len(model)))
        match rng.integers(10):
            case 0:
                pairs.append((array.view(model.shape[::-1]), model.reshape(model.shape[::-1])))
            case 1:
                pairs.append((array.narrow(0, start, len(model) - start), model[start:]))
            case 2:
                pairs.append((F.transpose(array, (1, 0)), model.T.copy()))
            case 3:
                array.data = model[...] = number
            case 4:
                array.data[start] = model[start] = number
            case 5:
                array.copy_from(peer)
                model[...] = peer_model.reshape(model.shape).copy()
            case 6:
                F.transpose(peer, (1, 0), outputs=[array])
                model[...] = peer_model.T.reshape(model.shape).copy()
            case 7:
                array += 1
                model += 1
            case 8:
                held.append(array.data)
            case 9:
                held.clear()
        if rng.random() < 0.3:
            same(peer.get_data("r", np.float64), peer_model)
    for array, model in pairs:
        same(array.data, model)
