"""MatMulNBits keeps its weights narrow."""

import numpy as np
import pytest

import nbla as nn
import nbla.onnx
from nbla import _core, deploy
from nbla.cli import main
from onnx_models import from_text


def in_bytes(levels, bits):
    """Along the last axis, lowest bits first."""
    digits = np.unpackbits(np.uint8(levels)[..., None], -1, bits, "little")
    return np.packbits(digits.reshape(*levels.shape[:-1], -1), -1, "little")


def layer(depth, columns, bits=4, block=32, zeros="bytes"):
    """Gives a model of relu(x w + bias), its w and its bias. Sums of small whole numbers are exact."""
    rng, blocks = np.random.default_rng(bits), -(-depth // block)
    levels = rng.integers(0, 2**bits, (columns, blocks, block))
    scales = np.float32(2.0 ** rng.integers(-2, 1, (columns, blocks)))
    bias = np.float32(rng.integers(-9, 9, columns))
    arrays = {"b": in_bytes(levels, bits), "scales": scales, "bias": bias}
    points = rng.integers(0, 2**bits, scales.shape) if zeros else np.full(scales.shape, 2 ** (bits - 1))
    if zeros == "floats":
        arrays["zeros"] = points = np.float32(points + 0.5)
    elif zeros:
        arrays["zeros"] = in_bytes(points, bits)
    text = f"""g (float[n, 1, {depth}] x) => (float[n, 1, {columns}] y) {{
        product = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block}>(
            x, b, scales{", zeros" if zeros else ""})
        total = Add(product, bias) y = Relu(total) }}"""
    proto = from_text(text, **arrays)
    proto.opset_import.add(domain="com.microsoft", version=1)
    weights = ((levels - points[..., None]) * scales[..., None]).reshape(columns, -1)[:, :depth]
    return proto, weights.T, bias


def whole_numbers(rows, depth):
    return np.float32(np.random.default_rng(rows).integers(-8, 8, (rows, 1, depth)))


@pytest.mark.parametrize(
    "bits, block, zeros",
    [(4, 32, "bytes"), (4, 128, None), (2, 16, "bytes"), (8, 64, None), (8, 16, "floats")],
)
def test_products_are_exact(bits, block, zeros, backend):
    proto, weights, bias = layer(301, 150, bits, block, zeros)
    model = nbla.onnx.load(proto)
    for rows in (1, 7, 250):
        x = whole_numbers(rows, 301)
        with _core.AlgorithmLog() as log:
            np.testing.assert_array_equal(model(x), np.maximum(x @ weights + bias, 0))
        assert "levels_blocks" in log.names


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_interpreter_gives_the_same(bits):
    proto, weights, bias = layer(70, 21, bits)
    nn.set_plan_mode("off")
    graph, x = nbla.onnx.load(proto).graph({"x": (3, 1, 70)}), whole_numbers(3, 70)
    graph.inputs["x"].d = x
    graph.forward()
    np.testing.assert_array_equal(graph.outputs["y"].d, np.maximum(x @ weights + bias, 0))


def test_a_row_does_not_depend_on_its_batch_or_the_threads():
    model = nbla.onnx.load(layer(500, 200)[0])
    x = np.float32(np.random.default_rng(0).normal(size=(40, 1, 500)))
    nn.set_num_threads(3)
    together = model(x).copy()
    nn.set_num_threads(1)
    np.testing.assert_array_equal(model(x[17:18]), together[17:18])


def test_the_weights_stay_narrow_in_memory_and_in_a_file(tmp_path):
    proto, weights, bias = layer(1024, 512)
    source, target = tmp_path / "model.onnx", tmp_path / "model.nbla"
    source.write_bytes(proto.SerializeToString())
    main(["compile", str(source), "-o", str(target)])
    assert target.stat().st_size < 1.1 * source.stat().st_size
    before, x = _core.memory_use()["live"], whole_numbers(2, 1024)
    model = deploy.load(target)
    np.testing.assert_array_equal(model(x), np.maximum(x @ weights + bias, 0))
    assert _core.memory_use()["live"] - before < 2 * weights.size
