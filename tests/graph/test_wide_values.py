"""Integers and float64 keep their values through functions that move or compare them."""

import operator

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla import deploy

variable = nn.Variable.from_numpy_array
STEPS = np.array([[3, 0, 5], [1, 4, 2]])
WIDE = {
    "int32": (2**30 + STEPS).astype(np.int32),
    "int64": -(2**60) + STEPS,
    "uint64": np.uint64(2**63) + STEPS.astype(np.uint64),
    "float64": 1 + STEPS * 2.0**-40,
}
MASK = STEPS % 2 == 1


def assigned(x):
    y = F.identity(x)
    y[0, 1:] = x[1, :2]
    return y


# The function, and the same in NumPy.
MOVES = {
    "index": (lambda x: x[:, 1], lambda x: x[:, 1]),
    "index arrays": (lambda x: x[[1, 0], [2, 2]], lambda x: x[[1, 0], [2, 2]]),
    "assignment": (assigned, lambda x: np.stack([[x[0, 0], x[1, 0], x[1, 1]], x[1]])),
    "transpose": (lambda x: F.transpose(x, (1, 0)), np.transpose),
    "reshape": (lambda x: F.reshape(x, (6,), inplace=False), np.ravel),
    "concatenate": (lambda x: F.concatenate(x, x[:, :1]), lambda x: np.hstack([x, x[:, :1]])),
    "stack": (lambda x: F.stack(*F.split(x)[::-1]), lambda x: x[::-1]),
    "tile": (lambda x: F.tile(x, (2, 1)), lambda x: np.tile(x, (2, 1))),
    "broadcast": (lambda x: F.broadcast(x[:1], (4, 3)), lambda x: np.broadcast_to(x[:1], (4, 3))),
    "flip": (lambda x: F.flip(x, [1]), np.fliplr),
    "pad": (lambda x: F.pad(x, (1, 0)), lambda x: np.pad(x, ((0, 0), (1, 0)))),
    "shift": (lambda x: F.shift(x, (0, 1)), lambda x: x[:, [0, 0, 1]]),
    "gather": (lambda x: F.gather(x, variable([2, 0]), axis=1), lambda x: x[:, [2, 0]]),
    "embed": (lambda x: F.embed(variable([1, 1]), x), lambda x: x[[1, 1]]),
    "where": (lambda x: F.where(variable(MASK), x, x[::-1]), lambda x: np.where(MASK, x, x[::-1])),
    "bool_fill": (lambda x: F.bool_fill(x, variable(MASK), 7), lambda x: np.where(MASK, x.dtype.type(7), x)),
    "bool_gather": (lambda x: F.bool_gather(x, variable(MASK)), lambda x: x[MASK]),
    "trilu": (F.trilu, np.triu),
    "matrix_diag": (lambda x: F.matrix_diag(x[0]), lambda x: np.diag(x[0])),
    "unlink": (F.unlink, lambda x: x),
}
COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


@pytest.fixture(params=["interpreted", "planned", "auto-forward", "compiled"])
def run(request, tmp_path):
    def compute(function, *arrays):
        inputs = [variable(array) for array in arrays]
        if request.param == "compiled":
            names = {f"x{i}": x for i, x in enumerate(inputs)}
            deploy.save(tmp_path / "model.nbla", lambda: (names, {"y": function(*inputs)}))
            return deploy.load(tmp_path / "model.nbla")(*arrays)
        nn.set_plan_mode("always" if request.param == "planned" else "off")
        with nn.auto_forward(request.param == "auto-forward"):
            y = function(*inputs)
        if request.param != "auto-forward":
            y.forward(clear_buffer=True)
        return y.d

    return compute


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", MOVES)
def test_moved_values_stay_exact(run, name):
    function, reference = MOVES[name]
    for x in WIDE.values():
        assert_same(run(function, x), reference(x))


@pytest.mark.parametrize("name", [name for name in MOVES if name != "assignment"])
def test_narrow_dtypes_give_float32(run, name):
    function, reference = MOVES[name]
    assert_same(run(function, STEPS.astype(np.uint8)), reference(STEPS.astype(np.float32)))


@pytest.mark.parametrize("name", MOVES)
def test_moved_values_can_be_computed_with(run, name):
    function, reference = MOVES[name]
    x = STEPS + 0.1
    assert_same(run(lambda x: function(x) * 2, x), reference(x).astype(np.float32) * 2)


def test_mixed_dtypes_lose_nothing(run):
    ids, halves = WIDE["int32"], np.full((2, 3), 0.5, np.float32)
    assert_same(run(F.concatenate, ids, halves), np.hstack([ids, halves]))
    assert_same(run(F.concatenate, ids, WIDE["int64"]), np.hstack([ids, WIDE["int64"]]))
    assert_same(run(F.where, MASK, ids, halves), np.where(MASK, ids, halves))
    assert_same(run(lambda x: F.pad(x, (0, 1), constant_value=0.5), ids), np.hstack([ids, halves[:, :1]]))
    assert_same(run(lambda x: F.bool_fill(x, variable(MASK), 0.1), ids), np.where(MASK, 0.1, ids))


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_are_exact(run, name):
    def check(function, a, b, *arrays):
        expected = COMPARISONS[name](np.asarray(a, object), np.asarray(b, object))
        assert_same(run(function, *arrays), expected.astype(np.float32))

    pairs = [(x, x[:1, :1]) for x in WIDE.values()]
    signed, unsigned = np.array([-1, 2**60, 2**60 + 1]), np.array([2**64 - 1, 2**60, 2**60], np.uint64)
    pairs += [(signed, unsigned), (unsigned, signed), (2**24 + STEPS, np.float32([[2**24]]))]
    for a, b in pairs:
        check(getattr(F, name), a, b, a, b)
    scalars = [
        (WIDE["int32"], 2**30 + 3),
        (WIDE["int32"], 2**30 + 2.5),
        (WIDE["int64"], -(2**60)),
        (STEPS, 3),
    ]
    scalars += [(np.nextafter(x, [0, x, np.inf]), x) for x in (0.1, 1e-200, 1e300)]
    for a, number in scalars:
        check(lambda x, number=number: getattr(F, f"{name}_scalar")(x, number), a, number, a)


def test_float64_equals_its_own_maximum(run):
    found = run(lambda x: F.equal(x, F.max(x, 1, keepdims=True)), STEPS + 0.1)
    assert found.tolist() == [[0, 0, 1], [0, 1, 0]]


def test_large_index_variable_beside_other_indices():
    table = np.zeros((2**24 + 2, 2), np.uint8)
    table[-1, 1] = 7
    with nn.auto_forward():
        assert variable(table)[variable(np.array([[2**24 + 1, 0]]))[:, 0], 1].d.tolist() == [7]


def test_compiled_input_that_is_moved_and_then_indexes_is_int64(tmp_path):
    def build():
        ids = nn.Variable((2, 3))
        return {"ids": ids}, {"y": PF.embed(F.concatenate(ids[:, 1:], ids[:, :1]), 6, 2)}

    deploy.save(tmp_path / "model.nbla", build)
    assert deploy.load(tmp_path / "model.nbla").inputs[0].dtype == np.int64


@pytest.mark.parametrize("mode", ["off", "always"])
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_gradients_are_float32(mode, dtype):
    nn.set_plan_mode(mode)
    x = variable(STEPS.astype(dtype), need_grad=True)
    moved = F.where(variable(MASK), F.tile(x[:1], (2, 1)), x)
    y = F.sum(moved**2)
    x.grad.zero()
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    assert_same(x.g, np.float32([[12, 0, 10], [0, 8, 4]]))


def test_plan_follows_the_dtype_that_is_fed():
    nn.set_plan_mode("always")
    x = nn.Variable((2, 3))
    y = F.transpose(x, (1, 0))
    for values in (STEPS.astype(np.float32), WIDE["int64"], WIDE["float64"], STEPS.astype(np.float32)):
        x.d = values
        y.forward()
        assert_same(y.d, values.T)


class Copy(nn.function.PythonFunction):
    name = "Copy"

    def min_outputs(self):
        return 1

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        outputs[0].d = inputs[0].d


def test_values_stay_exact_around_a_python_function(run, request):
    if "compiled" in request.node.name:
        pytest.skip("a PythonFunction cannot be compiled")
    x = WIDE["int64"]
    assert_same(run(lambda x: F.concatenate(Copy()(x[::-1]), x[:, :1]), x), np.hstack([x[::-1], x[:, :1]]))


def test_network_fed_with_float64_needs_no_wide_activations():
    def arena_bytes(dtype):
        features = variable(np.ones((64, 512), np.float32), need_grad=True)
        code = variable(np.ones((64, 1), dtype))
        h = F.where(variable(np.ones(64, np.float32)), F.tanh(features), F.broadcast(code, (64, 512)))
        return nn.explain(PF.affine(F.concatenate(h, code), 4), timed=False).arena_bytes

    assert arena_bytes(np.float64) < 1.01 * arena_bytes(np.float32)


@pytest.mark.parametrize("move", [lambda x: F.concatenate(x, x, axis=0), lambda x: x[0]])
def test_small_moved_integers_are_floats_that_a_program_can_write_to(move):
    with nn.auto_forward():
        positions = F.max(nn.Variable.from_numpy_array(np.eye(2)[None]), axis=2, only_index=True)
        moved = move(positions)
    assert positions.d.dtype == np.uint64
    moved.d[...] -= 0.25
    assert moved.d.ravel()[:2].tolist() == [-0.25, 0.75]
