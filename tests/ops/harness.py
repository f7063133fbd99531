"""One checker for every op. A test file is a table of rows and this:

    CASES = {
        "log": Case(F.log, np.log, [positive((67,))]),
        "sum-axis": Case(F.sum, lambda x, axis: x.sum(axis), [(2, 3)], axis=1),
        "embed": Case(F.embed, lambda i, w: w[i], [integers((4,), 5), (5, 3)]),
        "round": Case(F.round, np.round, [(9,)], gradient=lambda dy, x: dy),
        "sum-bad-axis": Rejects(F.sum, [(2, 3)], RuntimeError, r"sum: .*axis", axis=2),
    }

    @pytest.mark.parametrize("name", CASES)
    def test_op(name, backend):
        check_op(CASES[name], backend)

An input is a shape (normal values), None (an absent optional input), a NumPy array (these very values),
or the result of `between`, `positive`, `integers` or `constant`. Float inputs are differentiated
unless they are `constant`.

A gradient is compared with the reference along a few random directions, so a row costs the same
few dozen calls of the reference at any size.
"""

import functools
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core
from nbla.graph.variants import capture_model

DIRECTIONS = 3
STEP = 1e-7
SECOND_STEP = 1e-5  # Nested differences divide float64's rounding by the square of this.
GRADIENT_SLACK = {1: 4, 2: 16}  # By order: how much more error a derivative may have than a value.
PRIOR = 0.75


@dataclass(frozen=True)
class Input:
    draw: object  # RandomState -> array
    differentiable: bool = True


def _as_input(spec):
    if spec is None or isinstance(spec, Input):
        return spec
    if isinstance(spec, np.ndarray):
        return Input(lambda rng: spec)
    return Input(lambda rng: _away_from_zero(rng.standard_normal(spec)))


def _away_from_zero(x):
    """Zero is where most kinks and poles are."""
    return x + np.copysign(0.02, x)


def between(shape, low, high):
    """Uniform values, for an op with a limited domain."""
    return Input(lambda rng: rng.uniform(low, high, shape))


def positive(shape):
    return between(shape, 0.25, 3.0)


def integers(shape, high, low=0, dtype=np.int32):
    """Labels, indices or masks from ``low`` up to, but not including, ``high``."""
    return Input(lambda rng: rng.randint(low, high, shape).astype(dtype), differentiable=False)


def constant(spec):
    """An input that gets no gradient."""
    return replace(_as_input(spec), differentiable=False)


def _draw(specs):
    """The inputs' values, floats as float32, and the positions of those to differentiate."""
    rng = np.random.RandomState(0)
    values, wrt = [], []
    for position, spec in enumerate(map(_as_input, specs)):
        value = None if spec is None else np.asarray(spec.draw(rng))
        if value is not None and value.dtype.kind == "f":
            value = value.astype(np.float32)
            if spec.differentiable:
                wrt.append(position)
        values.append(value)
    return values, wrt


def _listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


class Case:
    """An op that must agree with a NumPy reference.

    Args:
        function: Called as ``function(*inputs, **arguments)``; returns one output or several.
        reference: Called in the same way, on float64 arrays. It may return None for an output to ignore.
        order: The highest derivative to check: 0, 1 or 2.
        gradient: ``gradient(*dys, *inputs, **arguments)`` gives the gradient of each differentiated input,
            for an op whose gradient is not the derivative of its value.
        constant_outputs: Positions of float outputs that carry no gradient. Integer outputs never do.
        writes: Positions of the inputs that the op may change, such as running statistics.
        compiles: False for an op that no .nbla model can hold.
        rtol, atol: The tolerance for values. A row that loosens it says why.
    """

    def __init__(
        self,
        function,
        reference,
        inputs,
        /,
        *,
        order=2,
        gradient=None,
        constant_outputs=(),
        writes=(),
        compiles=True,
        rtol=2e-5,
        atol=1e-5,
        **arguments,
    ):
        self.function = functools.partial(function, **arguments)
        self.reference = functools.partial(reference, **arguments)
        self.gradient = gradient and functools.partial(gradient, **arguments)
        self.inputs = inputs
        self.order = order
        self.constant_outputs = constant_outputs
        self.writes = writes
        self.compiles = compiles
        self.rtol = rtol
        self.atol = atol

    @functools.cached_property
    def expected(self):
        return Expected(self)


class Rejects:
    """A call that must raise ``error``, matching ``pattern``, when it is built or when it runs."""

    def __init__(self, function, inputs, error, pattern, /, **arguments):
        self.function = functools.partial(function, **arguments)
        self.inputs = inputs
        self.error = error
        self.pattern = pattern


def refused(function, inputs, pattern, **arguments):
    """A `Rejects` for a RuntimeError that names the function and goes on with ``pattern``."""
    return Rejects(function, inputs, RuntimeError, f"{function.__name__}: {pattern}", **arguments)


class Expected:
    """What the reference says about a case. Inputs, outputs and directions are keyed by position."""

    def __init__(self, case):
        self.case = case
        self.rng = np.random.RandomState(1)
        self.inputs, self.wrt = _draw(case.inputs)
        self.point = [x.astype(float) if x is not None and x.dtype.kind == "f" else x for x in self.inputs]
        self.outputs = self.evaluate(self.point)
        self.dys = {
            position: self.direction(y)
            for position, y in enumerate(self.outputs)
            if y is not None and y.dtype.kind == "f" and position not in case.constant_outputs
        }
        self.ddxs = {position: self.direction(self.inputs[position]) for position in self.wrt}

    def direction(self, like):
        """Random, exact in float32, and far from zero everywhere, so that every element counts."""
        values = self.rng.uniform(0.5, 1.5, like.shape) * self.rng.choice([-1, 1], like.shape)
        return np.asarray(values, np.float32).astype(float)

    def evaluate(self, point):
        with np.errstate(all="ignore"):
            results = self.case.reference(*(None if x is None else x.copy() for x in point))
        return [None if y is None else np.asarray(y) for y in _listed(results)]

    @staticmethod
    def moved(point, directions, step):
        return [np.asarray(x + step * directions[i]) if i in directions else x for i, x in enumerate(point)]

    def slope(self, point, dys, directions, step=STEP):
        """The derivative of ``sum(dy * y)`` along ``directions``."""
        if self.case.gradient:
            dxs = dict(zip(self.wrt, _listed(self.case.gradient(*dys.values(), *point)), strict=True))
            return sum(np.sum(dxs[i] * direction) for i, direction in directions.items())
        ahead, behind = (self.evaluate(self.moved(point, directions, s)) for s in (step, -step))
        return sum(np.sum(dy * (ahead[i] - behind[i])) for i, dy in dys.items()) / (2 * step)

    def first_by_input(self, position, direction):
        return self.slope(self.point, self.dys, {position: direction})

    def second_by_input(self, position, direction):
        ahead, behind = (
            self.slope(self.moved(self.point, {position: direction}, s), self.dys, self.ddxs, SECOND_STEP)
            for s in (SECOND_STEP, -SECOND_STEP)
        )
        return (ahead - behind) / (2 * SECOND_STEP)

    def second_by_dy(self, position, direction):
        dys = {i: direction if i == position else np.zeros_like(dy) for i, dy in self.dys.items()}
        return self.slope(self.point, dys, self.ddxs)

    def probes(self, derivative, likes, order):
        return {i: Probe(self, functools.partial(derivative, i), like, order) for i, like in likes.items()}

    @functools.cached_property
    def first(self):
        return self.probes(self.first_by_input, self.ddxs, order=1)

    @functools.cached_property
    def second(self):
        return self.probes(self.second_by_input, self.ddxs, order=2)

    @functools.cached_property
    def second_of_dy(self):
        return self.probes(self.second_by_dy, self.dys, order=2)


class Probe:
    """A reference gradient, known through its inner products with a few directions."""

    def __init__(self, expected, along, like, order):
        self.along = along
        self.shape = like.shape
        self.rtol = GRADIENT_SLACK[order] * expected.case.rtol
        self.atol = GRADIENT_SLACK[order] * expected.case.atol
        self.directions = [expected.direction(like) for _ in range(DIRECTIONS)]
        self.products = [along(direction) for direction in self.directions]

    def check(self, actual, what):
        assert actual.shape == self.shape, f"{what} has shape {actual.shape}, expected {self.shape}"
        assert np.isfinite(actual).all(), f"{what} is not finite: {actual}"
        # Rounding errors meet random signs, so they add up as a norm does.
        allowed = np.linalg.norm(np.ravel(self.atol + self.rtol * np.abs(actual)))
        for direction, product in zip(self.directions, self.products, strict=True):
            error = abs(np.sum(actual * direction) - product)
            assert error <= allowed, f"{what} is off by {error:.3g} > {allowed:.3g}\n{self.explain(actual)}"

    def explain(self, actual, shown=24):
        units = np.eye(min(shown, actual.size), actual.size)
        want = np.array([self.along(unit.reshape(self.shape)) for unit in units])
        return f"it starts {actual.ravel()[:shown]}\nexpected  {want}"


def _variable(value, need_grad=False, prior=None):
    if value is None:
        return None
    variable = nn.Variable.from_numpy_array(value, need_grad=need_grad)
    if need_grad:
        variable.grad.zero() if prior is None else variable.grad.fill(prior)
    return variable


def _tensors(values, mode):
    if mode == "ndarray":
        return [None if value is None else nn.NdArray.from_numpy_array(value) for value in values]
    return [_variable(value) for value in values]


def _run(function, tensors, mode):
    with nn.auto_forward(mode == "auto-forward"):
        outputs = _listed(function(*tensors))
    if mode == "static":
        nn.forward_all(outputs)
    return outputs


def _read(tensor):
    return np.array(tensor.d if isinstance(tensor, nn.Variable) else tensor.data)


def _weighted(outputs, weights):
    """A root whose backward sends each output its weight."""
    return F.sink(*(outputs[i] * _variable(weight.astype(np.float32)) for i, weight in weights.items()))


def _check_values(case, mode):
    expected = case.expected
    tensors = _tensors(expected.inputs, mode)
    outputs = _run(case.function, tensors, mode)
    assert len(outputs) == len(expected.outputs), f"{len(outputs)} outputs, not {len(expected.outputs)}"
    for position, (output, want) in enumerate(zip(outputs, expected.outputs, strict=True)):
        if want is not None:
            what = f"output {position}"
            assert output.shape == want.shape, f"{what} has shape {output.shape}, expected {want.shape}"
            np.testing.assert_allclose(_read(output), want, case.rtol, case.atol, err_msg=what)
    for position, (tensor, before) in enumerate(zip(tensors, expected.inputs, strict=True)):
        if tensor is not None and position not in case.writes:
            assert _read(tensor).tobytes() == before.tobytes(), f"input {position} was changed"


def _check_compiled(case):
    """The op goes through the .nbla format, with all its operands as inputs."""
    expected = case.expected
    tensors = _tensors(expected.inputs, "static")
    inputs = {str(i): x for i, x in enumerate(tensors) if x is not None}
    arrays = [np.array(expected.inputs[int(name)], order="C") for name in inputs]
    results = {str(i): y for i, y in enumerate(_listed(case.function(*tensors)))}
    pieces, _ = capture_model(lambda: (inputs, results), ())
    outputs = _core.ModelSession.from_bytes(b"".join(pieces)).run(arrays)
    for position, (output, want) in enumerate(zip(outputs, expected.outputs, strict=True)):
        if want is not None:
            assert output.shape == want.shape
            np.testing.assert_allclose(output, want, case.rtol, case.atol, err_msg=f"output {position}")


def _check_backward(case, wrt, *, prior=None, clear=False, auto_forward=False):
    expected = case.expected
    leaves = [_variable(value, i in wrt, prior) for i, value in enumerate(expected.inputs)]
    with nn.auto_forward(auto_forward):
        # Only an intermediate variable can be cleared, or have its gradient overwritten.
        inputs = [F.identity(x) if clear and i in wrt else x for i, x in enumerate(leaves)]
        root = _weighted(_listed(case.function(*inputs)), expected.dys)
    for _ in range(2 if clear else 1):  # The second step meets whatever the first left behind.
        if clear:
            for position in wrt:
                leaves[position].grad.zero()
        if not auto_forward:
            root.forward(clear_no_need_grad=clear)
        root.backward(clear_buffer=clear)
        for position in wrt:
            gradient = leaves[position].g.astype(float) - (prior or 0)
            expected.first[position].check(gradient, f"the gradient of input {position}")


def _check_grad_graph(case):
    """``dx = nn.grad(y, x, dy)``, then the gradients of ``sum(dx * ddx)`` for x and for dy."""
    expected = case.expected
    leaves = [_variable(value, i in expected.wrt) for i, value in enumerate(expected.inputs)]
    dys = {i: _variable(dy.astype(np.float32), need_grad=True) for i, dy in expected.dys.items()}
    outputs = _listed(case.function(*leaves))
    grads = nn.grad([outputs[i] for i in dys], [leaves[i] for i in expected.wrt], list(dys.values()))
    dxs = dict(zip(expected.wrt, grads, strict=True))
    root = _weighted(dxs, expected.ddxs)
    root.forward()
    for position, dx in dxs.items():
        expected.first[position].check(_read(dx), f"nn.grad for input {position}")
    if case.order < 2:
        return
    root.backward()
    for position, probe in expected.second.items():
        probe.check(leaves[position].g, f"the second-order gradient of input {position}")
    for position, probe in expected.second_of_dy.items():
        probe.check(dys[position].g, f"the second-order gradient of dy {position}")


@contextmanager
def _stage(label):
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"[{label}] {error}") from error


def _eager_modes(inputs):
    return ["auto-forward", "ndarray"] if any(spec is not None for spec in inputs) else ["auto-forward"]


def _check_case(case, plan):
    wrt = case.expected.wrt if case.order > 0 and case.expected.dys else []
    stages = {"static": functools.partial(_check_values, case, "static")}
    if plan == "off":
        stages |= {mode: functools.partial(_check_values, case, mode) for mode in _eager_modes(case.inputs)}
    elif case.compiles:
        stages["compiled"] = functools.partial(_check_compiled, case)
    if wrt:
        backward = functools.partial(_check_backward, case)
        stages["backward"] = functools.partial(backward, wrt)
        stages["accumulating"] = functools.partial(backward, wrt, prior=PRIOR)
        stages["clearing buffers"] = functools.partial(backward, wrt, clear=True)
        if plan == "off":
            stages["auto-forward backward"] = functools.partial(backward, wrt, auto_forward=True)
        if len(wrt) > 1:
            stages["first input only"] = functools.partial(backward, wrt[:1], clear=True)
            stages["other inputs only"] = functools.partial(backward, wrt[1:], clear=True)
        stages["nn.grad"] = functools.partial(_check_grad_graph, case)
    for label, stage in stages.items():
        with _stage(f"{label}, plan {plan}"):
            stage()


def _check_rejects(case, plan):
    values, _ = _draw(case.inputs)
    for mode in ["static", *(_eager_modes(case.inputs) if plan == "off" else [])]:
        tensors = _tensors(values, mode)
        with pytest.raises(case.error, match=case.pattern):
            _run(case.function, tensors, mode)
            _core.synchronize_gpu(None)


def check_op(case, backend):
    """Check a `Case` or a `Rejects` on one instruction set, interpreted and then planned."""
    _core.select_isa(backend)
    for plan in ("off", "always"):
        nn.set_plan_mode(plan)
        (_check_rejects if isinstance(case, Rejects) else _check_case)(case, plan)
