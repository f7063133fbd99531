"""Branches, loops and shapes that follow from values. Each model is run again and again, on other values."""

import numpy as np
import pytest

import nbla as nn
import nbla.onnx
from nbla import _core
from onnx_models import from_text

ZERO, TWO, HUNDRED = np.float32(0), np.float32(2), np.float32(100)

BRANCH = """g (float[2] x) => (float[?] y) {
    total = ReduceSum<keepdims=0>(x) up = Greater(total, zero)
    y = If(up) <then_branch = a () => (float[?] p) { p = %s },
                else_branch = b () => (float[?] q) { q = Neg(x) }> }"""

DOUBLING = """g (float x) => (float y) {
    go = Less(x, hundred)
    y = Loop(%s, go, x) <body = b (int64 i, bool c, float v) => (bool more, float w) {
        w = Mul(v, two) more = Less(w, hundred) }> }"""


@pytest.fixture(params=["auto", "off", "always"], autouse=True)
def plan_mode(request):
    nn.set_plan_mode(request.param)


def run_graph(graph, x):
    graph.inputs["x"].d = np.float32(x)
    graph.forward()
    return graph.outputs["y"].d.tolist()


def test_each_branch_gets_one_graph():
    model = nbla.onnx.load(from_text(BRANCH % "Concat<axis=0>(x, x)", zero=ZERO))
    for turn in range(5):
        plans = _core.plans_made()
        assert model([1, turn]).tolist() == [1, turn, 1, turn]
        assert model([-9, turn]).tolist() == [9, -turn]
    assert _core.plans_made() == plans


def test_a_branch_that_is_not_taken_cannot_fail():
    text = """g (float[2] x, int64 i) => (float y) { j = Abs(i) fits = Less(j, two)
        y = If(fits) <then_branch = a () => (float p) { p = Gather(x, i) },
                      else_branch = b () => (float q) { q = ReduceSum<keepdims=0>(x) }> }"""
    model = nbla.onnx.load(from_text(text, two=2))
    assert [model([3, 4], i).item() for i in (1, 0, 7, 1, 9, -1)] == [4, 3, 7, 4, 7, 4]


def test_a_graph_for_any_values_holds_both_branches():
    graph = nbla.onnx.load(from_text(BRANCH % "Add(x, x)", zero=ZERO)).graph()
    assert [run_graph(graph, x) for x in ([1, 2], [-3, 1])] == [[2, 4], [3, -1]]


def test_no_graph_holds_branches_of_different_shapes():
    model = nbla.onnx.load(from_text(BRANCH % "Concat<axis=0>(x, x)", zero=ZERO))
    with pytest.raises(ValueError, match=r"If node that gives 'y'.* depends on the values"):
        model.graph()


def test_a_loop_ends_when_its_values_say():
    model = nbla.onnx.load(from_text(DOUBLING % '""', two=TWO, hundred=HUNDRED))
    assert [model(x).item() for x in (1, 30, 500, 31, 1.5, 1)] == [128, 120, 500, 124, 192, 128]


def test_a_graph_for_any_values_takes_every_step_of_a_bounded_loop():
    graph = nbla.onnx.load(from_text(DOUBLING % "most", most=5, two=TWO, hundred=HUNDRED)).graph()
    assert [run_graph(graph, x) for x in (1, 30, 500)] == [32, 120, 500]


def test_a_loop_gathers_its_steps_in_an_output_or_a_sequence():
    text = """g (float[n] x) => (float[?, n] y, float[?] z) {
        count = Size(x) none = SequenceEmpty()
        all, y = Loop(count, "", none) <body = b (int64 i, bool c, seq(float[n]) s)
                                              => (bool d, seq(float[n]) t, float[n] w) {
            d = Identity(c) k = Cast<to=1>(i) w = Mul(x, k) t = SequenceInsert(s, w) }>
        z = ConcatFromSequence<axis=0>(all) }"""
    y, z = nbla.onnx.load(from_text(text))([1, 2, 3])
    np.testing.assert_array_equal(y, np.outer(range(3), [1, 2, 3]))
    np.testing.assert_array_equal(z, y.ravel())


def test_scan_along_other_axes_and_backwards():
    text = """g (float[2] s, float[2, n] x) => (float[2] last, float[2, n] y) {
        last, y = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
            scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[2] a, float[2] v) => (float[2] c, float[2] d) {
                c = Add(a, v) d = Identity(c) }> }"""
    last, y = nbla.onnx.load(from_text(text))([0, 10], [[1, 2, 3], [4, 5, 6]])
    assert (last.tolist(), y.tolist()) == ([6, 25], [[6, 5, 3], [25, 21, 16]])


def test_shapes_follow_the_values_at_each_call():
    text = """g (float[4] x) => (float[?] y) {
        at = NonZero(x) flat = Squeeze(at, first) picked = Gather(x, flat) n = Size(picked) k = Cast<to=1>(n)
        y = Mul(picked, k) }"""
    model = nbla.onnx.load(from_text(text, first=[0]))
    for x in np.float32(
        [[1, 0, 2, 0], [0, 3, 4, 0], [1, 2, 3, 0], [0, 0, 0, 0], [5, 0, 0, 6], [1, 1, 1, 0]] * 2
    ):
        np.testing.assert_array_equal(model(x), x[x != 0] * np.count_nonzero(x))


def test_an_output_alone_may_have_an_open_shape():
    graph = nbla.onnx.load(from_text("g (float[3] x) => (int64[1, ?] y) { y = NonZero(x) }")).graph()
    assert [run_graph(graph, x) for x in ([1, 0, 2], [0, 5, 0])] == [[[0, 2]], [[1]]]


def test_an_input_that_is_a_shape():
    model = nbla.onnx.load(from_text("g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }"))
    assert [model(range(6), s).shape for s in ([2, 3], [3, 2], [2, 3])] == [(2, 3), (3, 2), (2, 3)]
    assert model.graph(values={"s": [1, 6]}).outputs["y"].shape == (1, 6)


def test_random_draws_are_new_at_each_call():
    text = """g (float[4000] p) => (float[4000] y, float[4000] z) {
        y = Bernoulli(p) z = RandomNormal<shape=[4000], mean=3.0>() }"""
    model = nbla.onnx.load(from_text(text))
    (coins, normal), (other_coins, other_normal) = (model(np.full(4000, 0.2)) for _ in range(2))
    assert (coins.mean(), normal.mean(), normal.std()) == pytest.approx((0.2, 3, 1), abs=0.05)
    assert (coins != other_coins).any() and (normal != other_normal).any()
