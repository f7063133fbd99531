"""Seeded random programs: a graph, then calls on it with changes between them.

`observe(seed)` runs one and gives everything that it could read. A program makes the same choices whatever
the planner's settings are, so two of its runs can be compared entry by entry.
"""

import io

import numpy as np

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from nbla.function import PythonFunction


class Softsign(PythonFunction):
    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        outputs[0].d = inputs[0].d / (1 + np.abs(inputs[0].d))

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        inputs[0].g += outputs[0].g / (1 + np.abs(inputs[0].d)) ** 2


class Graph:
    """Images of one shape, so that any two can be combined. Every layer keeps values near 1."""

    def __init__(self, rng, jitter):
        self.rng, self.jitter = rng, jitter
        # The larger shape is past the size from which cheap values are computed again.
        self.shape = (4, 32, 16, 16) if rng.rand() < 0.3 else (2, 8, 4, 4)
        self.channels = self.shape[1]
        self.weights, self.state = {}, {}
        self.inputs = [self.leaf(self.shape, need_grad=rng.rand() < 0.3) for _ in range(2)]
        self.values = list(self.inputs)
        self.effects = []
        self.has_gradients = self.has_opaque = False
        layers = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("layer_")]
        layers = [layer for layer in layers if rng.rand() < 0.6] + [self.layer_convolution]
        for _ in range(rng.randint(3, 14)):
            with nn.recompute(rng.rand() < 0.05):
                value = self.pick(layers)(self.recent())
            value.persistent = rng.rand() < 0.08
            self.values.append(value)
        self.roots = [self.loss(self.values[-1]), self.loss(self.pick(self.values[2:]))]
        if self.effects:
            self.roots[0] = self.roots[0] + 0 * F.mean(self.pick(self.effects))
        self.roots.append(F.sink(*self.roots, *self.effects) if rng.rand() < 0.3 else sum(self.roots))
        self.roots = [root for index, root in enumerate(self.roots) if index == 0 or rng.rand() < 0.4]

    def pick(self, items):
        return items[self.rng.randint(len(items))]

    def recent(self):
        return self.values[-1] if self.rng.rand() < 0.8 else self.pick(self.values)

    def noise(self, shape, scale=1.0):
        values = self.rng.randn(*shape) * scale
        return (values * (1 + self.jitter * np.sin(1e4 * values))).astype(np.float32)

    def leaf(self, shape, scale=1.0, need_grad=True):
        variable = nn.Variable.from_numpy_array(self.noise(shape, scale), need_grad=need_grad)
        variable.grad.zero()
        return variable

    def weight(self, shape, fan_in=1):
        """One of two for each shape, so that layers often share theirs."""
        name = f"{'x'.join(map(str, shape))}-{self.rng.randint(2)}"
        if name not in self.weights:
            self.weights[name] = self.leaf(shape, fan_in**-0.5)
        return self.weights[name]

    def per_channel(self):
        return self.weight((1, self.channels, 1, 1))

    def new_state(self, shape):
        variable = nn.Variable.from_numpy_array(np.abs(self.noise(shape)) + np.float32(0.5))
        return self.state.setdefault(f"state-{len(self.state)}", variable)

    def loss(self, x):
        return F.mean(F.sin(x) * self.pick([1.0, self.inputs[1]]))

    def activation(self, x):
        return self.pick([F.relu, F.relu6, F.tanh, F.elu, F.gelu, F.sigmoid, F.identity, lambda x: x * 0.5])(
            x
        )

    def rows(self, x):
        """Pixels as rows, and a function that turns such rows back into an image."""
        _, channels, height, width = self.shape
        flat = F.reshape(F.transpose(x, (0, 2, 3, 1)), (-1, channels))
        return flat, lambda y: F.transpose(F.reshape(y, (-1, height, width, channels)), (0, 3, 1, 2))

    def layer_convolution(self, x):
        size, channels = self.pick([1, 3]), self.channels
        weight = self.weight((channels, channels, size, size), channels * size * size)
        bias = self.weight((channels,)) if self.rng.rand() < 0.5 else None
        y = self.pick([F.convolution, F.deconvolution])(x, weight, bias, pad=(size // 2,) * 2)
        if self.rng.rand() < 0.5:
            y = self.normalized(y)
        return self.activation(y + self.pick(self.values) if self.rng.rand() < 0.4 else y)

    def normalized(self, x):
        statistics = [self.new_state((1, self.channels, 1, 1)) for _ in range(2)]
        batch_stat = self.rng.rand() < 0.6
        return F.batch_normalization(
            x, self.per_channel(), self.per_channel(), *statistics, batch_stat=batch_stat
        )

    def layer_normalization(self, x):
        if self.rng.rand() < 0.5:
            return self.activation(self.normalized(x))
        return F.layer_normalization(x, self.per_channel(), self.per_channel(), batch_axis=(0, 2, 3))

    def layer_diamond(self, x):
        return self.activation(x) * F.tanh(self.pick(self.values)) - 0.5 * x * F.tanh(self.per_channel())

    def layer_reduction(self, x):
        axes = self.pick([(1,), (0,), (2, 3), (0, 2, 3), (0, 1, 2, 3)])
        return F.tanh(x - F.mean(F.cos(x) * x, axes, keepdims=True))

    def layer_affine(self, x):
        flat, back = self.rows(x)
        y = F.affine(flat, self.weight((self.channels,) * 2, self.channels), self.weight((self.channels,)))
        return self.activation(back(y))

    def layer_recurrence(self, x):
        size = 2 * self.shape[2] * self.shape[3]
        steps = F.split(F.reshape(x, (-1, self.channels // 2, size)), axis=1)
        weight, states = self.weight((size, size), size), [steps[0]]
        for step in steps[1:]:
            states.append(F.tanh(F.affine(states[-1], weight) + step))
        return F.reshape(F.stack(*states, axis=1), (-1, *self.shape[1:]))

    def layer_attention(self, x):
        pixels = self.shape[2] * self.shape[3]
        heads = (-1, 2, self.channels // 2, pixels)
        q, k, v = (F.transpose(F.reshape(self.activation(x), heads), (0, 1, 3, 2)) for _ in range(3))
        scores = F.batch_matmul(q, k, transpose_b=True) * self.pick([1, 0.25])
        if self.rng.rand() < 0.4:
            scores = scores + self.leaf((1, 1, pixels, pixels), need_grad=False)
        y = F.batch_matmul(F.softmax(scores), v)
        return F.reshape(F.transpose(y, (0, 1, 3, 2)), (-1, *self.shape[1:]))

    def layer_movement(self, x):
        half = self.channels // 2
        swapped = F.concatenate(x[:, half:], F.tanh(x[:, :half, ::-1]), axis=1)
        return F.average_pooling(F.transpose(swapped, (0, 1, 3, 2)), (3, 3), (1, 1), pad=(1, 1))

    def layer_dropout(self, x):
        return F.dropout(x, 0.25, seed=self.pick([-1, 7]))

    def layer_unlinked(self, x):
        return F.tanh(x) + self.activation(x.get_unlinked_variable(need_grad=self.rng.rand() < 0.5))

    def layer_assign(self, x):
        average = self.new_state((1, self.channels, 1, 1))
        before = x * F.tanh(average)
        self.effects.append(F.assign(average, 0.5 * average + F.mean(F.tanh(x), (0, 2, 3), keepdims=True)))
        return before + F.tanh(self.pick([self.effects[-1], average]))

    def layer_python(self, x):
        self.has_opaque = True
        return Softsign()(x * 1)

    def layer_gradient(self, x):
        if self.has_opaque or self.has_gradients:
            return F.sin(x)
        self.has_gradients = True
        start = (x * 1).apply(need_grad=True)
        [slope] = nn.grad([F.sum(F.tanh(self.layer_convolution(start)))], [start])
        return F.tanh(slope) + x


class Program:
    def __init__(self, seed, jitter):
        nn.seed(seed)
        self.rng = np.random.RandomState(seed)
        self.graph = graph = Graph(self.rng, jitter)
        self.pick = graph.pick
        self.solver = S.Momentum(0.05)
        self.solver.set_parameters(graph.weights)
        self.leaves = [*graph.inputs, *graph.weights.values(), *graph.state.values()]
        self.views = [leaf.d for leaf in self.leaves if self.rng.rand() < 0.15]
        self.extra = []
        self.seen = []
        self.changes = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("change_")]

    def run(self):
        calls = [self.choose_calls() for _ in range(2)]
        for _ in range(7):
            forward, backward = calls[self.rng.rand() < 0.25]
            self.attempt(forward)
            if self.rng.rand() < 0.25:
                self.attempt(self.pick(self.changes))
            self.attempt(backward)
            self.look_at_everything()
            for _ in range(self.rng.randint(3)):
                self.attempt(self.pick(self.changes))
        return self.seen

    def choose_calls(self):
        roots = self.graph.roots
        flags = self.pick([{"clear_no_need_grad": True}] * 4 + [{"clear_buffer": True}, {}])
        together, root = self.rng.rand() < 0.2, self.pick(roots)
        other = self.pick(roots) if together else root
        clear, trains = self.rng.rand() < 0.8, "clear_buffer" not in flags
        hooks = (
            {"function_post_hook": lambda f: self.seen.append((f.name, None))}
            if self.rng.rand() < 0.08
            else {}
        )

        def forward():
            nn.forward_all(roots if together else [root], **flags)

        def backward():
            if trains:
                other.backward(clear_buffer=clear, **hooks)

        return forward, backward

    def attempt(self, action):
        """A refusal, such as that of a backward pass whose values are gone, is part of what can be seen."""
        try:
            action()
        except RuntimeError as error:
            self.seen.append((f"{action.__name__} raised {error}", None))

    def look(self, name, array):
        self.seen.append(
            (f"{name} is cleared", None) if array.clear_called else (name, np.array(array.get_data("r")))
        )

    def look_at_everything(self):
        for index, variable in enumerate(
            [*self.leaves, *self.graph.values[2:], *self.graph.roots, *self.extra]
        ):
            self.look(f"data {index}", variable.data)
            self.look(f"gradient {index}", variable.grad)
            self.seen.append((f"gradient {index} is zeroing: {variable.grad.zeroing}", None))
        self.seen += [("view", view.copy()) for view in self.views]

    def change_nothing_but_look(self):
        self.look("a value", self.pick(self.graph.values).data)

    def change_through_view(self):
        for view in self.views:
            view *= 0.75

    def change_element(self):
        self.pick(self.leaves).d.flat[0] += 0.5

    def change_input(self):
        x = self.pick(self.graph.inputs)
        x.d = self.graph.noise(x.shape).astype(self.pick([np.float32, np.float64]))

    def change_binding(self):
        leaf = self.pick(self.leaves)
        leaf.data = nn.NdArray.from_numpy_array(np.abs(leaf.data.get_data("r")) * np.float32(0.75))

    def change_to_shared_data(self):
        self.graph.inputs[0].data = self.graph.inputs[1].data

    def change_by_solver(self):
        self.solver.clip_grad_by_norm(1)
        self.solver.update()

    def change_zero_grad(self):
        self.solver.zero_grad()

    def change_by_loading(self):
        halved = {name: nn.Variable.from_numpy_array(w.d / 2) for name, w in self.graph.weights.items()}
        file = io.BytesIO()
        nn.save_parameters(file, halved, extension=".h5")
        file.seek(0)
        with nn.parameter_scope("", dict(self.graph.weights)):
            nn.load_parameters(file, extension=".h5")

    def change_need_grad(self):
        variable = self.pick([*self.graph.weights.values(), *self.graph.values])
        variable.need_grad = not variable.need_grad

    def change_persistent(self):
        variable = self.pick(self.graph.values)
        variable.persistent = not variable.persistent

    def change_batch_size(self):
        if not self.graph.has_gradients:
            shape = (self.rng.randint(2, 5), *self.graph.shape[1:])
            for x in self.graph.inputs:
                x.reset_shape(shape, force=True)
                x.d = self.graph.noise(shape)

    def change_wiring(self):
        index = self.rng.randint(2, len(self.graph.values))
        self.graph.values[index].rewire_on(F.cos(self.pick(self.graph.values[:index])))

    def change_consumers(self):
        self.extra.append(self.pick(self.graph.values) * 2)

    def change_by_another_graph(self):
        x = self.pick([self.graph.inputs[0], self.graph.recent()])
        other = F.mean(self.graph.layer_convolution(x))
        other.forward(clear_no_need_grad=True)
        other.backward(clear_buffer=self.rng.rand() < 0.5)
        self.look("another graph", other.data)


def observe(seed, jitter=0):
    """With ``jitter``, every number that the program starts from is off by up to that share."""
    return Program(seed, jitter).run()
