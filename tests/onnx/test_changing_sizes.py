"""A model is imported once for all the sizes of its inputs, and again only when it must be."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest

import nbla as nn
import nbla.onnx
import nbla.solvers as S
from onnx_models import from_text
from shortcuts import noise


def loaded(proto):
    """The model, and a mock that counts its imports."""
    model = nbla.onnx.load(proto)
    model._trace = mock.Mock(wraps=model._trace)
    return model, model._trace


def reference(proto, feeds):
    proto.ir_version = 10
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)


def product():
    return from_text(
        "g (float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=np.ones((3, 2), np.float32)
    )


def test_a_decoder_is_imported_once_while_its_cache_grows():
    proto = from_text(
        """g (float[new, 4] x, float[past, 4] cache) => (float[new, 4] y, float[total, 4] keys) {
            k = MatMul(x, w)
            keys = Concat<axis=0>(cache, k)
            turned = Transpose(keys)
            scores = MatMul(x, turned)
            p = Softmax(scores)
            y = MatMul(p, keys)
        }""",
        w=noise(4, 4),
    )
    (model, imports), cache = loaded(proto), np.zeros((0, 4), np.float32)
    for step, count in enumerate([5, *[1] * 30]):
        feeds = {"x": noise(count, 4) + step / 10, "cache": cache}
        y, cache = model(**feeds)
        for got, wanted in zip((y, cache), reference(proto, feeds), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-4)
    assert imports.call_count <= 2  # The empty cache may have a capture of its own.


def test_a_branch_on_a_size_is_captured_when_it_is_first_taken():
    model, imports = loaded(
        from_text("""g (float[n] x) => (float[n] y) {
            size = Size(x)
            limit = Constant<value = int64 {4}>()
            is_long = Greater(size, limit)
            y = If(is_long) <then_branch = a () => (float[n] r) { r = Neg(x) },
                             else_branch = b () => (float[n] r) { r = Add(x, x) }>
        }""")
    )
    for size in (7, 9, 3, 5, 4, 2, 11, 3):
        x = noise(size)
        np.testing.assert_array_equal(model(x), -x if size > 4 else x + x)
    assert imports.call_count == 2


def test_axes_with_one_symbol_may_differ():
    model, _ = loaded(from_text("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }"))
    for first, second in [(3, 3), (3, 4), (5, 5), (2, 6)]:
        a, b = noise(first), noise(second) + 1
        np.testing.assert_array_equal(model(a, b), np.concatenate([a, b]))


def test_bad_sizes_name_the_node_and_leave_the_model_as_it_was():
    model, imports = loaded(from_text("g (float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }"))
    model(noise(3), noise(3))
    with pytest.raises(ValueError, match="Add"):
        model(noise(3), noise(4))
    before = imports.call_count
    for size in (5, 6):
        np.testing.assert_array_equal(model(noise(size), np.zeros(size)).shape, [size])
    assert imports.call_count == before


def by_solver(w):
    solver = S.Sgd(1)
    solver.set_parameters({"w": w})
    w.grad.fill(-1)
    solver.update()


def by_assignment(w):
    w.d = 2


def by_another_array(w):
    w.data = nn.NdArray.from_numpy_array(np.full(w.shape, 2, np.float32))


@pytest.mark.parametrize("double", [by_solver, by_assignment, by_another_array, lambda w: w.data.fill(2)])
def test_a_changed_parameter_is_noticed(double):
    (model, imports), x = loaded(product()), np.ones((4, 3))
    np.testing.assert_array_equal(model(x), np.full((4, 2), 3))
    double(model.get_parameters()["w"])
    for size in (4, 2, 3, 1):
        np.testing.assert_array_equal(model(x[:size]), np.full((size, 2), 6))
    assert imports.call_count == 3  # A graph for the call after the change, and then a capture.


def test_calls_between_training_steps_share_one_graph():
    model, imports = loaded(product())
    for step in range(6):
        np.testing.assert_array_equal(model(np.ones((1, 3))), [[3 + 3 * step] * 2])
        by_solver(model.get_parameters()["w"])
    assert imports.call_count == 2


def test_a_model_that_fixes_its_sizes_is_right_at_each():
    model, imports = loaded(
        from_text("""g (float[n] x) => (float[n] y) {
            trips = Size(x)
            y = Loop(trips, "", x) <body = step (int64 i, bool go, float[n] a) => (bool on, float[n] b) {
                on = Identity(go)
                b = Add(a, x)
            }>
        }""")
    )
    for size in [*range(1, 25), 24, 23]:
        np.testing.assert_array_equal(model(np.ones(size)), np.full(size, size + 1))
    assert imports.call_count == 24


def test_a_parameter_is_followed_through_a_live_view():
    model, x = nbla.onnx.load(product()), np.ones((1, 3))
    model(x)
    view = model.get_parameters()["w"].d
    for value in (2, 3, 4):
        view[...] = value
        np.testing.assert_array_equal(model(x), [[3 * value] * 2])


def test_inputs_in_any_layout_are_read_and_left_alone():
    model, x = nbla.onnx.load(product()), noise(3, 10)
    x.flags.writeable = False
    for given in (x.T, x.T[::-2], np.broadcast_to(x[:, 0], (4, 3))):
        np.testing.assert_allclose(model(given)[:, 0], given.sum(axis=1), atol=1e-6)


def test_hooks_see_the_functions():
    model, names = nbla.onnx.load(product()), []
    model(noise(2, 3))
    nn.set_function_pre_hook("names", lambda function: names.append(function.name))
    try:
        model(noise(2, 3))
    finally:
        nn.unset_function_pre_hook("names")
    assert names
