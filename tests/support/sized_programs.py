"""Seeded programs that move their free axes about, for tests that compare a file with its program.

program = Program(seed)
x = nn.Variable(program.shape(2))
y = program(x)
"""

import random

import numpy as np

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla.initializer import UniformInitializer

LARGEST_SIZE = 1000
_MOST_ELEMENTS = 100_000


def _weights():
    return UniformInitializer((-0.5, 0.5), np.random.RandomState(0))


# Each of these draws a step from three axes to three. `fixed` lists the axes that follow no free size. A step
# that cannot be built at some size is drawn again.


def _transpose(rng, fixed):
    order = rng.sample(range(3), 3)
    return f"transpose {order}", lambda x: F.transpose(x, order)


def _reshape(rng, fixed):
    name, shape_for = rng.choice(
        [
            ("(1, ab, c)", lambda a, b, c: (1, a * b, c)),
            ("(-1, 1, c)", lambda a, b, c: (-1, 1, c)),
            ("(a, 1, -1)", lambda a, b, c: (a, 1, -1)),
            ("(a, bc, 1)", lambda a, b, c: (a, b * c, 1)),
            ("(b, a, c)", lambda a, b, c: (b, a, c)),
            ("(c, -1, a)", lambda a, b, c: (c, -1, a)),
            ("(2, -1, c)", lambda a, b, c: (2, -1, c)),
            ("(2a, b, -1)", lambda a, b, c: (2 * a, b, -1)),
            ("(a, -1, 2)", lambda a, b, c: (a, -1, 2)),
        ]
    )
    return f"reshape {name}", lambda x: F.reshape(x, shape_for(*x.shape))


def _merged(rng, fixed):
    axis = rng.randrange(2)

    def step(x):
        a, b, c = x.shape
        return F.reshape(F.cumsum(F.reshape(x, (a * b, c)), axis) * 0.1, (a, b, c))

    return f"cumsum of merged rows on {axis}", step


def _slice(rng, fixed):
    axis = rng.randrange(3)
    name, key_for = rng.choice(
        [
            ("-1:", lambda n: np.s_[-1:]),
            ("-2:", lambda n: np.s_[-2:]),
            (":1", lambda n: np.s_[:1]),
            (":2", lambda n: np.s_[:2]),
            ("1:", lambda n: np.s_[1:]),
            (":-1", lambda n: np.s_[:-1]),
            ("::2", lambda n: np.s_[::2]),
            ("::-1", lambda n: np.s_[::-1]),
            (":n", lambda n: np.s_[:n]),
            (":512", lambda n: np.s_[:512]),
            ("-300:", lambda n: np.s_[-300:]),
            ("n//2:", lambda n: np.s_[n // 2 :]),
            ("-1, None", lambda n: np.s_[-1, None]),
            ("n-1, None", lambda n: np.s_[n - 1, None]),
        ]
    )
    return f"[{name}] on {axis}", lambda x: x[np.index_exp[:] * axis + np.index_exp[key_for(x.shape[axis])]]


def _concatenate(rng, fixed):
    axis = rng.randrange(3)
    name, other = rng.choice(
        [
            ("itself", F.sin),
            ("its mean", lambda x: F.mean(x, axis, keepdims=True)),
            ("ones", lambda x: F.constant(1, [2 if k == axis else n for k, n in enumerate(x.shape)])),
        ]
    )
    return f"concatenate {name} on {axis}", lambda x: F.concatenate(x, other(x), axis=axis)


def _reduce(rng, fixed):
    axis = rng.randrange(3)
    name, step = rng.choice(
        [
            ("max", lambda x: F.max(x, axis, keepdims=True)),
            ("centre", lambda x: x - F.mean(x, axis, keepdims=True) * 0.5),
            ("sum / n", lambda x: F.sum(x, axis, keepdims=True) / x.shape[axis]),
            ("softmax", lambda x: F.softmax(x, axis) + x),
            ("spread sum", lambda x: F.broadcast(F.sum(x, axis, keepdims=True) * 0.01, x.shape) + x),
        ]
    )
    return f"{name} on {axis}", step


def _positions(rng, fixed):
    axis = rng.randrange(3)

    def step(x):
        steps = F.arange(0, x.shape[axis])
        return x + F.reshape(F.sin(steps), [-1 if k == axis else 1 for k in range(3)])

    return f"positions on {axis}", step


def _with_features_last(rng, fixed, name, layer):
    """Parameters need an axis of a fixed size. The other two come in either order."""
    features = rng.choice(fixed or [2])
    order = [*rng.sample([axis for axis in range(3) if axis != features], 2), features]
    return f"{name} of {order}", lambda x: layer(x if order == [0, 1, 2] else F.transpose(x, order))


def _affine(rng, fixed):
    width = rng.choice([1, 2, 4])
    return _with_features_last(rng, fixed, "affine", lambda x: F.tanh(PF.affine(x, width, 2, _weights())))


def _recurrent(rng, fixed):
    kind, directions, hidden = rng.choice(["rnn", "gru", "lstm"]), rng.choice([1, 2]), rng.choice([1, 2, 3])

    def layer(x):
        states = [F.constant(0, (1, directions, x.shape[1], hidden)) for _ in range(1 + (kind == "lstm"))]
        return getattr(PF, kind)(x, *states, _weights(), bidirectional=directions == 2, training=False)[0]

    return _with_features_last(rng, fixed, kind, layer)


def _attention(rng, fixed):
    heads, is_causal = rng.choice([1, 2]), rng.random() < 0.5

    def layer(x):
        length, mask = x.shape[0], None
        if is_causal:
            steps = F.arange(0, length)
            mask = -1e9 * F.greater(F.reshape(steps, (1, length)), F.reshape(steps, (length, 1)))
        options = {"k_embed_dim": 2, "v_embed_dim": 2, "rng": np.random.RandomState(0), "additive_mask": mask}
        return PF.multi_head_attention(x, x, x, heads, **options)[0]

    return _with_features_last(rng, fixed, "causal attention" if is_causal else "attention", layer)


_KINDS = [_transpose, _reshape, _slice] * 2
_KINDS += [_merged, _concatenate, _reduce, _reduce, _positions, _affine, _recurrent, _attention]


def _largest_value(y):
    sizes = [y.size]
    y.visit(lambda function: sizes.extend(output.size for output in function.outputs))
    return max(sizes)


class Program:
    """A function of one input (batch, length, width). With two free sizes, the length is free as well.

    It works for all sizes from 1 on. Its parameters are made in the current scope, with seeded values.
    """

    def __init__(self, seed, free_sizes=1):
        rng = random.Random(seed)
        self._fixed = tuple(rng.choice([1, 2, 3, 4]) for _ in range(3 - free_sizes))
        self.built_at = sorted({1, 2, *self._fixed})
        """The batch sizes that are hardest to tell from the other axes."""
        self._names, self._steps = [], []
        probes = [(1, 1), (2, 3), (3, 2), (LARGEST_SIZE, 1), (1, LARGEST_SIZE)]
        values = [nn.Variable(self.shape(*sizes[:free_sizes])) for sizes in probes]
        length = rng.randint(2, 5)
        while len(self._steps) < length:
            fixed = [axis for axis in range(3) if len({x.shape[axis] for x in values}) == 1]
            name, step = rng.choice(_KINDS)(rng, fixed)
            try:
                with nn.parameter_scope("", {}), nn.auto_forward(False):
                    results = [step(x) for x in values]
            except (RuntimeError, ValueError):
                continue
            if all(
                0 < y.size <= _MOST_ELEMENTS and _largest_value(y) <= 80 * _MOST_ELEMENTS for y in results
            ):
                values = results
                self._names.append(name)
                self._steps.append(step)

    def __repr__(self):
        return f"{self._fixed}: {'; '.join(self._names)}"

    def shape(self, *sizes):
        return (*sizes, *self._fixed)

    def __call__(self, x):
        for number, step in enumerate(self._steps):
            with nn.parameter_scope(f"step_{'abcde'[number]}"):
                x = step(x)
        return x

    def build(self, *sizes):
        """A `deploy.Build`."""
        x = nn.Variable(self.shape(*sizes))
        return {"x": x}, {"y": self(x)}

    def sample(self, *sizes):
        """An input, and what the program gives when it is built for that."""
        x = np.random.RandomState(0).standard_normal(self.shape(*sizes)).astype(np.float32)
        y = self(nn.Variable.from_numpy_array(x))
        y.forward()
        return x, y.d.copy()

    def check(self, found, expected, route=""):
        assert found.shape == expected.shape, f"{route} {self}"
        scale = max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4 * scale, err_msg=f"{route} {self}")
