"""A graph from quantisation-aware training is compiled to bytes and products in integers."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core, deploy


def rounded(x, scale, zero, dtype=np.int8, mode="HALF_TO_EVEN", narrow=False):
    shape = np.shape(scale) or (1,) * x.ndim
    scale, zero = (nn.Variable.from_numpy_array(np.float32(np.broadcast_to(v, shape))) for v in (scale, zero))
    return F.dequantize_linear(F.quantize_linear(x, scale, zero, mode, narrow, dtype), scale, zero)


def compiled_and_interpreted(path, activations, weights):
    """Its scales are powers of two, so that float32 is exact too."""
    rng = np.random.default_rng(0)
    shapes = (32, 16, 1, 3), (32 * 5 * 4, 100)
    filters, matrix = (nn.Variable.from_numpy_array(np.float32(rng.normal(size=shape))) for shape in shapes)

    def build(batch):
        x = nn.Variable((batch, 16, 5, 6))
        by_channel = 2.0 ** -(np.arange(32) % 3 + 4).reshape(32, 1, 1, 1)
        zeros = weights["zero"] + (np.arange(32) % 2).reshape(32, 1, 1, 1)
        h = F.convolution(
            rounded(x, 1 / 32, **activations), rounded(filters, by_channel, **weights | {"zero": zeros})
        )
        y = F.affine(rounded(F.relu(h), 1 / 8, **activations), rounded(matrix, 1 / 32, **weights))
        return {"x": x}, {"y": y}

    deploy.save(path, build)
    inputs, outputs = build(3)
    inputs["x"].d = values = np.float32(rng.integers(-300, 300, (3, 16, 5, 6)) / 64)
    outputs["y"].forward()
    with _core.AlgorithmLog() as log:
        np.testing.assert_array_equal(deploy.load(path)(values), outputs["y"].d)
    return sum(name.startswith("levels_") for name in log.names), path.stat().st_size / (
        filters.size + matrix.size
    )


@pytest.mark.parametrize(
    "settings", [{"zero": 0}, {"zero": -5, "narrow": True}, {"zero": 120, "dtype": np.uint8}]
)
def test_weights_become_bytes(settings, tmp_path):
    products, bytes_per_weight = compiled_and_interpreted(tmp_path / "model.nbla", settings, settings)
    assert products == 2 and bytes_per_weight < 1.1


@pytest.mark.parametrize("activations", [{"zero": 0.5}, {"zero": 0, "mode": "HALF_AWAY_FROM_ZERO"}])
def test_other_roundings_keep_their_results(activations, tmp_path):
    products, bytes_per_weight = compiled_and_interpreted(tmp_path / "model.nbla", activations, {"zero": 0})
    assert products == 0 and bytes_per_weight < 1.1
