"""Models and inputs that are unsupported, damaged or ill-meant get an error that names the cause."""

import contextlib

import numpy as np
import onnx
import pytest

import nbla.onnx
from nbla.onnx._import import tracing
from onnx_models import encoder, encoder_inputs, from_text, one_node
from systems import needs_links

NEGATE = "g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"


def test_one_error_lists_all_that_is_unsupported():
    text = """g (float[2] x, string[1] words, bool c) => (float[2] y) {
        [first] a = Nonsense(x) [second] b = Relu<slope=2.0>(a) [third] d = Pad<mode="spiral">(b, x)
        [fourth] e = Cast<to=17>(d) [fifth] f = com.example.Fused(e)
        y = If(c) <then_branch = t () => (float[2] p) { [sixth] p = RegexFullMatch(words) },
                   else_branch = u () => (float[2] q) {
                       [seventh] q = LSTM<activations=["Wave"]>(f, f, f) }> }"""
    with pytest.raises(nbla.onnx.UnsupportedError) as raised:
        nbla.onnx.load(from_text(text, 21))
    lines = str(raised.value).splitlines()[1:]
    causes = {
        "first": "Nonsense",
        "second": "slope",
        "third": "spiral",
        "fourth": "float8e4m3fn",
        "fifth": "com.example.Fused",
        "sixth": "RegexFullMatch",
        "seventh": "Wave",
        "words": "string",
    }
    assert len(lines) == len(causes)
    for (name, cause), line in zip(causes.items(), lines, strict=True):
        assert repr(name) in line and cause in line


def test_an_opset_from_the_future():
    with pytest.raises(nbla.onnx.UnsupportedError, match="opset 999"):
        nbla.onnx.load(from_text(NEGATE, 999))


DAMAGED = {
    "cycle": ("y = Neg(z) z = Neg(y)", "depends on its own output"),
    "undefined": ("y = Neg(z)", "reads 'z'"),
    "twice": ("y = Neg(x) y = Abs(x)", "output of both"),
    "too many inputs": ("y = Neg(x, x)", "has 2 inputs"),
    "absent input": ('y = Add(x, "")', "lacks its input B"),
    "absent attribute": ("y = Concat(x)", "lacks its attribute 'axis'"),
    "attribute type": ("y = Softmax<axis=1.5>(x)", "must have the type INT"),
    "mixed types": ("i = Shape(x) y = Add(x, i)", "one element type"),
    "axis": ("[soft] y = Softmax<axis=4>(x)", "node 'soft' .*axis 4 is out of range"),
    "huge": ("n = Constant<value_ints=[999999, 999999]>() y = ConstantOfShape(n)", "has more than"),
    "index": ("i = Shape(x) y = Gather(x, i)", "indices must be from"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_graph(name):
    nodes, message = DAMAGED[name]
    with pytest.raises((ValueError, RuntimeError), match=message):
        nbla.onnx.load(from_text("g (float[2] x) => (float[2] y) {" + nodes + "}"))([1, 2])


def test_a_function_that_calls_itself():
    text = """g (float[2] x) => (float[2] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]> f (a) => (b) { b = local.f(a) }"""
    with pytest.raises(ValueError, match="nested more than"):
        nbla.onnx.load(from_text(text))


def test_functions_that_would_unfold_into_too_many_nodes():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    levels = [
        f"{header} f{i} (a) => (c) {{ b = local.f{i + 1}(a) c = local.f{i + 1}(b) }}" for i in range(40)
    ]
    levels.append(f"{header} f40 (a) => (b) {{ b = Neg(a) }}")
    text = "g (float[2] x) => (float[2] y) { y = local.f0(x) }" + " ".join(levels)
    with pytest.raises(ValueError, match="more than 1000000 nodes"):
        nbla.onnx.load(from_text(text))


def test_a_loop_that_never_ends(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_NODES", 1000)
    text = """g (bool go) => (bool y) {
        y = Loop("", go, go) <body = b (int64 i, bool c, bool v) => (bool c, bool v) {}> }"""
    with pytest.raises(ValueError, match="more than 1000 nodes"):
        nbla.onnx.load(from_text(text))(True)


@pytest.mark.parametrize(
    "nodes",
    [
        """n = Constant<value_int=2000000>()
           y = Loop(n, "", x) <body = b (int64 i, bool c, float[n] v) => (bool c, float[n] v) {}>""",
        "y = Scan(x) <num_scan_inputs=1, body = b (float v) => (float w) { w = Neg(v) }>",
    ],
)
def test_a_loop_of_known_length_is_refused_before_its_first_step(nodes, monkeypatch):
    monkeypatch.setattr(tracing.Trace, "run", lambda *_, **__: pytest.fail("it took a step"))
    with pytest.raises(nbla.onnx.UnsupportedError, match="more than 1000000 nodes"):
        nbla.onnx.load(from_text("g (float[600000] x) => (float[n] y) {" + nodes + "}")).graph()


def test_an_output_without_a_name():
    model = from_text(NEGATE)
    model.graph.output[0].name = model.graph.node[0].output[0] = ""
    with pytest.raises(ValueError, match="output of the model has no name"):
        nbla.onnx.load(model)


@pytest.mark.skipif(not onnx.defs.has("Pack"), reason="this version of onnx has no Pack")
def test_an_attribute_that_a_function_body_of_onnx_refuses():
    model = from_text("g (uint8[2, 8] x) => (uint8[2, n] y) { y = Pack<bits=9>(x) }", 29)
    with pytest.raises(ValueError, match=r"Pack node .* bits must be between 1 and 8"):
        nbla.onnx.load(model).graph()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (b"<html>404</html>", "not an ONNX model"),
        (b"version https://git-lfs", "LFS"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=rf"m\.onnx.*{message}"):
        nbla.onnx.load(tmp_path / "m.onnx")


def test_changed_bytes_give_a_result_or_an_error():
    content, rng = encoder().SerializeToString(), np.random.default_rng(0)
    for _ in range(400):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] ^= 1 << rng.integers(8)
        with contextlib.suppress(ValueError, RuntimeError):
            model = nbla.onnx.load(bytes(damaged))
            with contextlib.suppress(TypeError):  # if an input's dtype has changed
                assert model.run(encoder_inputs())


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ([], {}, "'x' is missing"),
        ([np.ones((3, 3))], {}, r"must have the shape \('n', 2\), got \(3, 3\)"),
        ([], {"z": np.ones((1, 2))}, "no input 'z'"),
        ([[["a", "b"]]], {}, "must be float32"),
        ([np.ones((1, 2))] * 2, {}, "got 2"),
    ],
)
def test_wrong_inputs(inputs, named, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nbla.onnx.load(from_text(NEGATE))(*inputs, **named)


@pytest.mark.parametrize("values", [[0.5], [2**40]])
def test_an_input_is_not_rounded_or_wrapped(values):
    with pytest.raises(TypeError, match="must be int32"):
        nbla.onnx.load(from_text("g (int32[1] x) => (int32[1] y) { y = Neg(x) }"))(values)


def with_external_data(folder, **entries):
    """A model that adds two numbers from another file."""
    folder.mkdir(exist_ok=True)
    proto = from_text("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    weight = proto.graph.initializer.add(
        name="w", dims=[2], data_type=1, data_location=onnx.TensorProto.EXTERNAL
    )
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def test_external_data_beside_the_model(tmp_path):
    path = with_external_data(tmp_path, location="weights/w.bin", offset=4, length=8)
    (tmp_path / "weights").mkdir()
    np.float32([1, 2, 3]).tofile(tmp_path / "weights" / "w.bin")
    assert nbla.onnx.load(path)([10, 20]).tolist() == [12, 23]
    with pytest.raises(ValueError, match="by its path"):
        nbla.onnx.load(path.read_bytes())


@needs_links
def test_external_data_in_a_cache_of_links(tmp_path):
    store, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "m.onnx").symlink_to(with_external_data(store, location="w.bin"))
    np.float32([1, 2]).tofile(store / "0123")
    (snapshot / "w.bin").symlink_to(store / "0123")
    assert nbla.onnx.load(snapshot / "m.onnx")([10, 20]).tolist() == [11, 22]


@pytest.mark.parametrize(
    "location",
    ["../other.bin", "inner/../../other.bin", "ABSOLUTE", pytest.param("link.bin", marks=needs_links)],
)
def test_external_data_outside_the_folder(tmp_path, location):
    np.float32([1, 2]).tofile(other := tmp_path / "other.bin")
    path = with_external_data(tmp_path / "model", location=location.replace("ABSOLUTE", str(other)))
    if location == "link.bin":
        (path.parent / "link.bin").symlink_to(other)
    with pytest.raises(ValueError, match="outside the model's folder"):
        nbla.onnx.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"offset": 4}, "too short"),
        ({"offset": -4}, "too short"),
        ({"length": 4}, "takes 8 bytes"),
        ({"location": "gone"}, "not a file"),
    ],
)
def test_external_data_that_is_not_all_there(tmp_path, entries, message):
    np.float32([1, 2]).tofile(tmp_path / "w.bin")
    with pytest.raises(ValueError, match=f"tensor 'w'.*{message}"):
        nbla.onnx.load(with_external_data(tmp_path, **{"location": "w.bin", **entries}))


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("LSTM", [(1, 1, 2, 3), (1, 8, 3), (1, 8, 2)], {"hidden_size": 2}, "X must have 3 axes"),
        ("DepthToSpace", [(4, 2, 2)], {"blocksize": 2}, "input must have 4 axes"),
        ("Gemm", [(2, 2), (2,)], {}, "B must have 2 axes"),
    ],
)
def test_an_input_of_a_wrong_rank_is_named(op, shapes, attributes, message):
    model, feeds = one_node(op, [np.ones(shape, np.float32) for shape in shapes], **attributes)
    with pytest.raises(ValueError, match=message):
        nbla.onnx.load(model)(**feeds)


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool"])
def test_a_huge_dilated_window_is_refused(op):
    attributes = {"auto_pad": "SAME_UPPER", "dilations": [2], "kernel_shape": [2**32]}
    model, feeds = one_node(op, [np.ones((1, 1, 6), np.float32)], **attributes)
    with pytest.raises(nbla.onnx.UnsupportedError, match="may have 65536 elements, got 4294967296"):
        nbla.onnx.load(model)(**feeds)


def test_float64_is_not_narrowed():
    model, feeds = one_node("Det", [np.float64([[1, 1], [1, 1 + 1e-12]])])
    with pytest.raises(nbla.onnx.UnsupportedError, match="cannot be computed in float64"):
        nbla.onnx.load(model)(**feeds)
