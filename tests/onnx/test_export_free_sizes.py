"""Programs, ONNX models and compiled models are exported with all their sizes free."""

import io

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
from exporting import Runtime, exported
from nbla import deploy
from nbla.cli import main
from shortcuts import noise, same, value, var
from sized_programs import LARGEST_SIZE, Program

SIZES = [(1, 1), (2, 2), (4, 3), (1, 4), (31, 29), (LARGEST_SIZE, 1), (1, 600)]


def command(*words):
    assert main(list(map(str, words))) == 0


@pytest.mark.parametrize("seed", range(40))
def test_export_of_a_random_program_never_refuses(seed):
    program = Program(seed, 2)
    runtime = exported(lambda batch, length: program.build(batch, length))
    assert runtime.shapes["x"][:2] == ["batch", "length"]
    for sizes in SIZES:
        x, expected = program.sample(*sizes)
        program.check(runtime(x=x)[0], expected, f"at {sizes}")


@pytest.mark.parametrize("seed", range(40, 52))
def test_chains_of_routes_keep_both_sizes(seed, tmp_path):
    program = Program(seed, 2)
    first, compiled, second, third = (tmp_path / name for name in ("1.onnx", "1.nbla", "2.onnx", "3.onnx"))
    nbla.onnx.export(first, lambda batch, length: program.build(batch, length))
    command("compile", first, "-o", compiled)
    command("convert", compiled, second)
    command("convert", first, third)
    routes = {"imported": nbla.onnx.load(first), "compiled": deploy.load(compiled)}
    runtimes = {path.name: Runtime(str(path)) for path in (second, third)}
    for sizes in SIZES:
        x, expected = program.sample(*sizes)
        for name, model in routes.items():
            program.check(model(x), expected, f"{name} at {sizes}")
        for name, runtime in runtimes.items():
            program.check(runtime(x=x)[0], expected, f"{name} at {sizes}")


def builder(model, *sample):
    def build(batch):
        x = nn.Variable((batch, *sample))
        return {"x": x}, {"y": model(x)}

    return build


def test_an_ordinary_network_needs_no_arithmetic():
    def network(x):
        h = F.max_pooling(F.relu(PF.convolution(x, 4, (3, 3))), (2, 2))
        return F.softmax(PF.affine(F.reshape(h, (x.shape[0], -1))[:, 1:], 3))

    runtime = exported(builder(network, 1, 8, 8))
    assert runtime.op_types == ["Conv", "Relu", "MaxPool", "Reshape", "Slice", "Gemm", "Softmax"]
    assert runtime.shapes == {"x": ["batch", 1, 8, 8], "y": ["batch", 3]}


def unet(x):
    h = F.relu(PF.convolution(F.pad(x, (1, 1, 1, 1), "reflect"), 4, (3, 3), name="a"))
    low = F.max_pooling(h, (2, 2), ignore_border=False)
    low = PF.deconvolution(
        PF.convolution(low, 4, (3, 3), (1, 1), (2, 2), name="b"), 4, (4, 4), (1, 1), (2, 2)
    )
    parts = [
        F.interpolate(low, output_size=x.shape[2:], mode="linear"),
        F.interpolate(F.unpooling(low, (2, 2)), output_size=x.shape[2:], mode="nearest"),
        F.average_pooling(h, (3, 3), (1, 1), pad=(1, 1)) * F.average_pooling(h, h.shape[2:]),
    ]
    return PF.group_normalization(F.concatenate(*parts, axis=1), 3)


def test_images_of_any_size():
    def build(batch, height, width):
        x = nn.Variable((batch, 2, height, width))
        return {"x": x}, {"y": unet(x)}

    runtime = exported(build)
    assert runtime.shapes["y"] == ["batch", 12, "height", "width"]
    for shape in [(1, 2, 1, 1), (2, 2, 7, 12), (1, 2, 64, 33)]:
        same(runtime(x=noise(*shape))[0], value(unet(var(noise(*shape)))), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x / x.shape[0],
        lambda x: x * x.shape[0] ** -0.5 + x.shape[0] % 3 - (5 - x.shape[0]) // 4,
        lambda x: x[x.shape[0] // 2 :: -2],
        lambda x: x[-3::-1],
        lambda x: F.concatenate(x, x[x.shape[0] : 0], axis=0),
        lambda x: x * F.reshape(F.linspace(0, 1, x.shape[0]), (-1, 1)),
        lambda x: F.sum(x) + F.arange(0.5, x.shape[0] / 3, 0.25),
        lambda x: F.shift(F.pad(x, (2, x.shape[0], 0, 0), "reflect"), (3, 0), "reflect"),
    ],
)
def test_numbers_that_follow_from_sizes(model):
    runtime = exported(builder(model, 3))
    for size in (1, 2, 3, 7, 300):
        same(runtime(x=noise(size, 3))[0], value(model(var(noise(size, 3)))), atol=1e-4)


def branching(x):
    h = PF.affine(x, 4)
    return h * 2 if x.shape[0] == 1 else h[::2] if x.shape[0] < 100 else h + 1


def test_variants_become_branches_that_share_their_weights():
    runtime = exported(builder(branching, 3))
    assert "If" in runtime.op_types
    assert [w.name for w in runtime.model.graph.initializer if "affine/W" in w.name] == ["affine/W"]
    imported = nbla.onnx.load(runtime.model)
    for size in (1, 2, 99, 100, 5000):
        x = noise(size, 3)
        same(runtime(x=x)[0], value(branching(var(x))))
        same(imported(x), value(branching(var(x))))


def test_a_size_that_no_variant_serves_makes_the_model_fail():
    runtime = exported(builder(lambda x: x * 2 if x.shape[0] % 5000 * 3 != 4321 * 3 else x, 3))
    same(runtime(x=noise(4320, 3))[0], noise(4320, 3) * 2)
    with pytest.raises(Fail, match=r"line \d+ of test_export_free_sizes.py needs"):
        runtime(x=noise(4321, 3))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: x * len(range(x.shape[0])), "uses batch as the plain number"),
        (lambda x: F.cumprod(x, 0), "CumProd_1: it needs a fixed size in place of batch"),
    ],
)
def test_a_size_that_cannot_stay_free_can_be_fixed(model, reason, tmp_path):
    with pytest.raises(deploy.BatchSizeError, match=reason):
        nbla.onnx.export(tmp_path / "m.onnx", builder(model, 3))
    assert not list(tmp_path.iterdir())
    runtime = exported(builder(model, 3), sizes={"batch": 4})
    assert runtime.shapes["x"] == [4, 3]
    same(runtime(x=noise(4, 3))[0], value(model(var(noise(4, 3)))))


def test_values_that_a_program_feeds_stay_out_of_the_file():
    def model(x):
        record = nn.Variable((1, 3))
        record.d = 7
        return x + record

    with pytest.raises(nbla.onnx.UnsupportedError, match="was fed, and is not an input"):
        exported(builder(model, 3))


def parsed(signature, body, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in weights.items())
    return model


def decoder():
    return parsed(
        "(int64[batch, new] ids, float[batch, seen, 4] past) => "
        "(float[batch, new, 4] y, float[a, b, 4] present)",
        """
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()  last = Constant<value_ints = [1]>()
        h = Gather(table, ids)  present = Concat<axis = 1>(past, h)
        past_shape = Shape(past)  start = Gather(past_shape, one)
        shape = Shape(present)  stop = Gather(shape, one)
        all = Range(zero, stop, one)  own = Range(start, stop, one)  column = Unsqueeze(own, last)
        later = Greater(all, column)  q = MatMul(h, w)  keys = Transpose<perm = [0, 2, 1]>(present)
        scores = MatMul(q, keys)  low = Constant<value_float = -1e9>()  masked = Where(later, low, scores)
        p = Softmax(masked)  y = MatMul(p, present)
        """,
        table=noise(11, 4),
        w=noise(4, 4),
    )


def test_a_tuned_decoder_keeps_its_free_sizes(tmp_path):
    onnx.save(decoder(), tmp_path / "source.onnx")
    model = nbla.onnx.load(tmp_path / "source.onnx")
    model.get_parameters()["w"].d *= -2
    model.save_parameters(tmp_path / "tuned.h5")
    command("convert", tmp_path / "source.onnx", tmp_path / "tuned.h5", tmp_path / "tuned.onnx")
    for runtime in (exported(model), Runtime(str(tmp_path / "tuned.onnx"))):
        assert runtime.shapes == {
            "ids": ["batch", "new"],
            "past": ["batch", "seen", 4],
            "y": ["batch", "new", 4],
            "present": ["batch", "new+seen", 4],
        }
        assert {"table", "w"} <= {w.name for w in runtime.model.graph.initializer}
        for batch, new, seen in [(1, 5, 0), (1, 1, 5), (3, 2, 700)]:
            feeds = {"ids": np.arange(batch * new).reshape(batch, new), "past": noise(batch, seen, 4)}
            for got, want in zip(runtime(**feeds), model(**feeds), strict=True):
                same(got, want)


def test_a_size_that_is_read_from_values():
    body = """
        counts = Cast<to = 7>(x)  total = ReduceSum<keepdims = 0>(counts)
        zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()
        steps = Range(zero, total, one)  y = Cast<to = 1>(steps)
    """
    runtime = exported(nbla.onnx.load(parsed("(float[n] x) => (float[m] y)", body)))
    for x in ([0, 0], [1, 2, 3], [40]):
        assert runtime(x=np.array(x))[0].tolist() == list(range(sum(x)))


def test_a_model_that_was_compiled_for_some_batch_sizes_refuses_others(tmp_path):
    deploy.save(tmp_path / "m.nbla", builder(lambda x: x * len(range(x.shape[0])), 3), batch_size=[2, 40])
    runtime = exported(deploy.load(tmp_path / "m.nbla"))
    for size in (2, 40):
        same(runtime(x=noise(size, 3))[0], noise(size, 3) * size)
    with pytest.raises(Fail, match="it was compiled for batch = 2 or 40"):
        runtime(x=noise(3, 3))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sizes": {"length": 3}}, ValueError, "no free size named 'length'"),
        ({"dynamic_batch": False}, TypeError, "leave those out"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        nbla.onnx.export(io.BytesIO(), builder(F.sin, 3), **options)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("seed", range(60, 68))
def test_older_opsets(seed, opset):
    program = Program(seed, 2)
    runtime = exported(lambda batch, length: program.build(batch, length), opset=opset)
    for sizes in SIZES[:5]:
        x, expected = program.sample(*sizes)
        program.check(runtime(x=x)[0], expected, f"at {sizes}")


def test_a_decoder_of_the_transformer_functions():
    def layer(x, past):
        batch, new, _ = x.shape
        seen = past.shape[2]
        h = PF.affine(F.rms_normalization(x), 12, base_axis=2)
        heads = F.transpose(F.reshape(h, (batch, new, 3, 4)), (0, 2, 1, 3))
        angles = F.reshape(F.arange(seen, seen + new), (new, 1)) * var([[1, 0.1]])
        heads = F.rotary_embedding(heads, F.cos(angles), F.sin(angles))
        present = F.concatenate(past, heads[:, 2:], axis=2)
        return F.scaled_dot_product_attention(heads[:, :2], present, present, causal=True), present

    def build(batch, new, seen):
        inputs = {"x": nn.Variable((batch, new, 5)), "past": nn.Variable((batch, 1, seen, 4))}
        return inputs, dict(zip(("y", "present"), layer(**inputs), strict=True))

    runtime = exported(build)
    for batch, new, seen in [(1, 5, 0), (1, 1, 5), (3, 2, 700)]:
        x, past = noise(batch, new, 5), noise(batch, 1, seen, 4)
        for got, want in zip(runtime(x=x, past=past), layer(var(x), var(past)), strict=True):
            same(got, value(want), atol=1e-4)
