"""kv_cache="float16": the cache takes 16 bits, still grows in place, and attention reads it as it is."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
from decoders import WORDS, decoder_inputs, tiny_decoder
from nbla import deploy
from nbla.cli import main
from shortcuts import noise, same

HEADS = 3


def save_attention(path, depth, **options):
    def build(length, new):
        q, k, v = (nn.Variable((1, HEADS, new, depth)) for _ in range(3))
        past_k, past_v = (nn.Variable((1, HEADS, length, depth)) for _ in range(2))
        keys, values = F.concatenate(past_k, k, axis=2), F.concatenate(past_v, v, axis=2)
        y = F.batch_matmul(F.softmax(F.batch_matmul(q, keys, transpose_b=True), 3), values)
        return {"q": q, "k": k, "v": v, "past_k": past_k, "past_v": past_v}, {
            "y": y,
            "keys": keys,
            "values": values,
        }

    report = deploy.save(path, build, **options)
    return report or deploy.load(path)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("depth", [5, 64, 150])
@pytest.mark.parametrize("new", [1, 8, 9])
def test_the_results_are_those_of_float32_on_rounded_keys_and_values(tmp_path, depth, new):
    narrow = save_attention(tmp_path / "narrow.nbla", depth, kv_cache="float16")
    wide = save_attention(tmp_path / "wide.nbla", depth)
    q, *cached = (noise(1, HEADS, n, depth, seed=i) for i, n in enumerate([new, new, new, 70, 70]))
    with nn._core.AlgorithmLog() as log:
        y, keys, values = narrow(q, *cached)
    assert ("attention_float16_cache" in log.names) == (new <= 8)
    assert keys.dtype == values.dtype == np.float16
    for got, wanted in zip((y, keys, values), wide(q, *(x.astype(np.float16) for x in cached)), strict=True):
        same(got.astype(np.float32), wanted)


@pytest.mark.usefixtures("backend")
def test_every_float16_is_widened_exactly(tmp_path):
    every = np.arange(HEADS << 16).astype(np.uint16).view(np.float16).reshape(1, HEADS, 1, -1)
    model = save_attention(tmp_path / "model.nbla", every.shape[-1], kv_cache="float16")
    zeros = np.zeros(every.shape, np.float32)
    with nn._core.AlgorithmLog() as log:
        y = model(zeros, zeros, every, zeros[:, :, :0], zeros[:, :, :0])[0]
    assert "attention_float16_cache" in log.names
    np.testing.assert_array_equal(y, every.astype(np.float32))


def test_the_report_counts_the_cache(tmp_path):
    names = ["q", "k", "v", "past_k", "past_v"]
    samples = [{name: noise(1, HEADS, 4, 8, seed=i) for i, name in enumerate(names)}]
    options = {"kv_cache": "float16", "samples": samples}
    assert 1e-5 < save_attention(tmp_path / "model.nbla", 8, **options).error < 1e-2
    with pytest.raises(ValueError, match="the float16 cache alone gives an error of"):
        save_attention(tmp_path / "model.nbla", 8, max_error=1e-6, **options)


def test_the_tokens_so_far_stay_exact(tmp_path, caplog):
    table = nn.Variable.from_numpy_array(np.arange(5000, dtype=np.float32)[:, None])

    def build(length):
        past, new = nn.Variable((1, length)), nn.Variable((1, 1))
        tokens = F.concatenate(past, new, axis=1)
        return {"past": past, "new": new}, {"tokens": tokens, "rows": F.embed(tokens, table)}

    deploy.save(tmp_path / "model.nbla", build, kv_cache="float16")
    assert "kv_cache changed nothing" in caplog.text
    for y in deploy.load(tmp_path / "model.nbla")([[4097]], [[3001]]):
        assert y.ravel().tolist() == [4097, 3001]


def test_an_empty_cache_is_rounded_as_in_a_file(tmp_path):
    inputs = decoder_inputs([[1, 2, 3]])
    loaded = nbla.onnx.load(tiny_decoder(), kv_cache="float16", samples=[inputs])
    assert loaded.precision_report.error > 1e-5
    same(loaded(**inputs)[0], compiled(tiny_decoder(), tmp_path, "--kv-cache", "float16")(**inputs)[0])


def test_another_dtype_is_refused():
    with pytest.raises(ValueError, match="kv_cache must be 'float16' or None, got 'int8'"):
        nbla.onnx.load(tiny_decoder(), kv_cache="int8")


def decoder_in_float16():
    model = tiny_decoder()
    graph, half = model.graph, onnx.TensorProto.FLOAT16
    for port in [*graph.input[2:], *graph.output]:
        port.type.tensor_type.elem_type = half
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = onnx.numpy_helper.to_array(tensor).clip(-6e4).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    next(node for node in graph.node if node.op_type == "Cast").attribute[0].i = half
    return model


def compiled(proto, folder, *flags):
    onnx.save(proto, folder / "decoder.onnx")
    main(["compile", str(folder / "decoder.onnx"), "-o", str(folder / "decoder.nbla"), *flags])
    return deploy.load(folder / "decoder.nbla")


DECODERS = {
    "asked for": lambda folder: nbla.onnx.load(tiny_decoder(), kv_cache="float16"),
    "asked for, compiled": lambda folder: compiled(tiny_decoder(), folder, "--kv-cache", "float16"),
    "in the file": lambda folder: nbla.onnx.load(decoder_in_float16()),
    "in the file, compiled": lambda folder: compiled(decoder_in_float16(), folder),
}


@pytest.mark.parametrize("kind", DECODERS)
def test_a_decoder_from_onnx(kind, tmp_path):
    model, peer = DECODERS[kind](tmp_path), onnxruntime.InferenceSession(tiny_decoder().SerializeToString())
    rng, cache, exact_cache = np.random.RandomState(0), None, None
    for step, count in enumerate([520, 1, 1, 3, 12, 1]):
        tokens = rng.randint(WORDS, size=(1, count))
        with nn._core.AlgorithmLog() as log:
            logits, *present = model(**decoder_inputs(tokens, cache))
        wanted, *exact_cache = peer.run(None, decoder_inputs(tokens, exact_cache))
        assert np.std(logits - wanted) < (0.05 if "file" in kind else 0.002) * wanted.std()
        assert [x.dtype for x in present] == [np.float16] * 2
        assert ("attention_float16_cache" if count <= 8 else "attention") in log.names
        assert step < 3 or all(map(np.shares_memory, cache, present))
        cache = present
