"""Sizes that follow from values. One capture serves all values, from Python and in a compiled model."""

from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest

import nbla.onnx
from nbla import _core, deploy
from nbla.cli import main
from onnx_models import from_text, voice
from shortcuts import noise

CONSTANTS = {"zero": 0, "one": 1, "at0": [0], "at1": [1], "limit": np.float32(0), "three": np.float32(3)}
CONSTANTS |= {"unit": np.float32(1), "weight": noise(4, 4)}
COUNT = "z = Abs(x) m = ReduceMax<keepdims=0>(z) w = Mul(m, three) n = Cast<to=7>(w) n1 = Unsqueeze(n, at0)"
ROWS = "r = ReduceSum<keepdims=0>(x, at1) m = Greater(r, limit) p = NonZero(m) q = Transpose(p)"
# Each gives y from x, of shape (rows, 4).
BODIES = {
    "range": f"{COUNT} r = Range(zero, n, one) f = Cast<to=1>(r) y = Mul(f, m)",
    "range of floats": f"{COUNT} y = Range(limit, w, unit)",
    "slice": f"{COUNT} s = Slice(x, at0, n1) y = MatMul(s, weight)",
    "tile": f"{COUNT} c = Concat<axis=0>(n1, at1) y = Tile(x, c)",
    "constant of shape": f"{COUNT} c = Concat<axis=0>(n1, n1) k = ConstantOfShape(c) y = Add(k, m)",
    "gathered rows": f"{ROWS} g = GatherND(x, q) y = MatMul(g, weight)",
    "scattered rows": f"""h = MatMul(x, weight) {ROWS} g = GatherND(h, q) k = MatMul(g, weight)
        y = ScatterND(x, q, k)""",
    "twice": f"""{ROWS} g = GatherND(x, q) k = Less(g, limit) u = NonZero(k) v = Transpose(u)
        y = GatherND(g, v)""",
    "compress": f"{ROWS} y = Compress<axis=0>(x, m)",
    "unique": "r = Round(x) y = Unique(r)",
    "counts of unique": "r = Round(x) u, f, i, c = Unique<sorted=0>(r) y = Cast<to=1>(c)",
    "mask of sizes": "n = Size(x) r = Range(zero, n, one) k = Less(zero, r) p = NonZero(k) y = Cast<to=1>(p)",
}
# The first selects no row, so an example that is empty must serve the others.
INPUTS = [-np.abs(noise(3, 4)), noise(3, 4), 2 * noise(5, 4), np.zeros((2, 4), np.float32), noise(9, 4) + 1]


def model_of(body):
    return from_text(f"g (float[rows, 4] x) => (float[] y) {{ {body} }}", **CONSTANTS)


def expected(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)[0]


def assert_agrees(model, proto, feeds):
    got, wanted = model(**feeds), expected(proto, feeds)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)


def loaded(proto):
    """The model, and a mock that counts its imports."""
    model = nbla.onnx.load(proto)
    model._trace = mock.Mock(wraps=model._trace)
    return model, model._trace


@pytest.fixture
def compile_status(tmp_path):
    def run(proto):
        onnx.save(proto, tmp_path / "m.onnx")
        return main(["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.nbla")])

    return run


@pytest.fixture
def compiled(tmp_path, compile_status):
    def compile_model(proto):
        assert not compile_status(proto)
        return deploy.load(tmp_path / "m.nbla")

    return compile_model


@pytest.mark.parametrize("name", BODIES)
def test_one_capture_serves_all_values(name, compiled):
    proto = model_of(BODIES[name])
    (model, imports), in_a_file = loaded(proto), compiled(proto)
    for x in INPUTS * 2:
        assert_agrees(model, proto, {"x": x})
        assert_agrees(in_a_file, proto, {"x": x})
    assert imports.call_count == 1


def test_a_voice_takes_its_length_from_predicted_durations(compiled):
    proto = voice()
    (model, imports), in_a_file = loaded(proto), compiled(proto)
    assert in_a_file.outputs[0].shape == (None, None, None)
    for length, speed in [(5, 1), (5, 3), (1, 1), (12, 0.5), (5, 1)]:
        feeds = {"ids": np.arange(length)[None] % 7, "speed": np.array(speed, np.float32)}
        assert_agrees(model, proto, feeds)
        assert_agrees(in_a_file, proto, feeds)
    assert imports.call_count == 1


def test_a_segment_is_planned_only_for_what_enters_it():
    model = nbla.onnx.load(model_of(BODIES["gathered rows"]))

    def plans_for(*signs):
        before = _core.plans_made()
        model(np.outer(signs, [1, 1, 1, 1]))
        return _core.plans_made() - before

    assert [plans_for(1, 1, -1), plans_for(-1, 1, 1), plans_for(1, -1, -1), plans_for(1, 1, -1)] == [
        2,
        0,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("size", "error", "pattern"),
    [
        (-1, ValueError, "cannot take these values: .*-1"),
        (2**62, ValueError, "cannot take these values: .*has more than 2.48 elements"),
        (2**44, MemoryError, "bytes|memory"),
    ],
)
def test_a_size_that_cannot_be_is_refused(compiled, size, error, pattern):
    text = "g (int64[2] s, float x) => (float[?, ?] y) { k = ConstantOfShape(s) y = Add(k, x) }"
    model = compiled(from_text(text))
    with pytest.raises(error, match=pattern):
        model([size, 8], 1)
    assert model([1, 2], 3).tolist() == [[3, 3]]


def test_an_executable_names_the_guard_that_values_fail(compiled):
    model = compiled(
        model_of(f"""{ROWS} n = Size(p) some = Greater(n, zero) y = If(some) <
            then_branch = a () => (float[] t) {{ t = GatherND(x, q) }},
            else_branch = b () => (float[] e) {{ e = Neg(x) }}>""")
    )
    assert model([[1, 1, 1, 1], [-1, 0, 0, 0]]).tolist() == [[1, 1, 1, 1]]
    with pytest.raises(ValueError, match=r"cannot take these values: the If node that gives 'y' needs"):
        model([[-1, 0, 0, 0]])


LOOP = f"""{COUNT} y = Loop(n, "", x) <body = step (int64 i, bool go, float[] a) => (bool on, float[] b) {{
    on = Identity(go) b = Add(a, x) }}>"""


def test_each_count_of_a_loop_is_captured_once():
    model, imports = loaded(model_of(LOOP))
    for value, rows in [(1, 2), (2, 3), (1, 5), (2, 1)]:
        np.testing.assert_array_equal(
            model(np.full((rows, 4), value)), np.full((rows, 4), value * (3 * value + 1))
        )
    assert imports.call_count == 2


def test_a_count_from_values_is_not_compiled(compile_status, capsys):
    assert compile_status(model_of(LOOP))
    assert (
        "the Loop node that gives 'y': a shape or a branch depends on the values" in capsys.readouterr().err
    )


def test_a_plain_number_is_reported_where_values_decide_a_shape(compile_status, capsys):
    proto = from_text(
        """g (float[rows, length, 2] x) => (int64[] y) {
            f = DFT<axis=1>(x) m = Greater(f, limit) y = NonZero(m) }""",
        **CONSTANTS,
    )
    assert compile_status(proto)
    assert "as the plain number" in capsys.readouterr().err


def test_a_branch_on_a_large_size_is_compiled(compiled):
    proto = from_text(
        """g (float[length] x) => (float[length] y) {
            n = Size(x) c = Greater(n, most)
            y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) },
                       else_branch = b () => (float[] q) { q = Abs(x) }> }""",
        most=160_000,
    )
    model = compiled(proto)
    for length in (160_000, 160_001):
        assert_agrees(model, proto, {"x": noise(length)})
