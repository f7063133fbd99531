"""The normalising layers make the parameters that checkpoints name, and hand them on in the right order."""

import numpy as np
import pytest

import nbla as nn
import nbla.parametric_functions as PF

VALUES = np.random.RandomState(0).standard_normal((3, 4, 5)).astype(np.float32)
CHANNELS = (1, 4, 1)
BATCH = {f"bn/{name}": CHANNELS for name in ("beta", "gamma", "mean", "var")}


def standardized(over, shape=VALUES.shape):
    x = VALUES.reshape(shape)
    return ((x - x.mean(over, keepdims=True)) / np.sqrt(x.var(over, keepdims=True) + 1e-5)).reshape(3, 4, 5)


def scale_and_shift(scope, shape=CHANNELS):
    return {f"{scope}/beta": shape, f"{scope}/gamma": shape}


LAYERS = {
    "batch_normalization": ({}, BATCH, standardized((0, 2))),
    "fused_batch_normalization": ({}, BATCH, np.maximum(standardized((0, 2)), 0)),
    "sync_batch_normalization": ({"comm": None}, BATCH, standardized((0, 2))),
    "layer_normalization": ({}, scale_and_shift("layer_normalization", (1, 4, 5)), standardized((1, 2))),
    "instance_normalization": ({}, scale_and_shift("instance_normalization"), standardized(2)),
    "group_normalization": (
        {"num_groups": 2},
        scale_and_shift("group_normalization"),
        standardized(2, (3, 2, 10)),
    ),
    "mean_subtraction": (
        {},
        {"mean_subtraction/mean": (4, 5), "mean_subtraction/t": (1,)},
        VALUES - VALUES.mean(0),
    ),
    "weight_normalization": ({"dim": 1}, {"wn/g": (4,)}, VALUES),
    "spectral_norm": (
        {"itr": 200},
        {"spectral-norm/u": (3,)},
        VALUES / np.linalg.norm(VALUES.reshape(3, -1), 2),
    ),
    "prelu": ({"shared": False}, {"prelu/slope": (4,)}, np.where(VALUES < 0, 0.25 * VALUES, VALUES)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_first_step(name):
    arguments, shapes, expected = LAYERS[name]
    y = getattr(PF, name)(nn.Variable.from_numpy_array(VALUES), **arguments)
    y.forward()
    assert {key: value.shape for key, value in nn.get_parameters(grad_only=False).items()} == shapes
    np.testing.assert_allclose(y.d, expected, atol=1e-5)
