"""A size follows into the compiled graph, or the model refuses: it never becomes a plain number unseen."""

import inspect
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from deployed_models import build_cache, builder, compiled
from layer_table import LAYERS
from nbla import deploy
from nbla.initializer import ConstantInitializer
from nbla.utils import rnn
from shortcuts import count, noise, same, value, var


def rewired(x):
    placeholder = nn.Variable(x.shape)
    y = placeholder / placeholder.shape[0]
    placeholder.rewire_on(F.sin(x))
    return y


def assigned_after_use(x):
    h = F.sin(x)
    y = F.reshape(h, (h.shape[0], 1, 2))
    h[h.shape[0] // 2 :, 0] = 3
    return y


def zeros(x):
    state = nn.Variable(x.shape)
    state.data.zero()
    return F.concatenate(x, state, axis=0)


def printed(x):
    print(f"{x.shape[0]} samples of {x.shape}")
    return PF.affine(x, 3, name="layer29")


def sum_of_steps(n):
    total = F.sum(F.arange(0, n))
    total.forward()
    return total


def on_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def paired_if_even(x):
    try:
        return F.reshape(x, (-1, 4)) * 2
    except RuntimeError:
        return x


def named_after_the_size(x):
    n = x.shape[0]
    return x * nn.parameter.get_parameter_or_create(f"scale_{n}", (1, 1), ConstantInitializer(len(f"{n}")))


def gradient_of(function):
    def gradient(x):
        x = F.identity(x).apply(need_grad=True)
        return nn.grad([function(x)], [x])[0] + x

    return gradient


def gradient_of_a_weight(x):
    weight = var([[1, 2]], need_grad=True)
    return x + nn.grad([F.sin(weight * x.shape[0])], [weight])[0]


EXACT = {
    "gradient-of-a-mean": gradient_of(lambda x: F.mean(F.sin(x[::2]) * x[-1:] / x.shape[0])),
    "gradient-of-padding": gradient_of(lambda x: F.pad(x, (1, x.shape[0] % 3, 0, 0), "repeat") ** 2),
    "gradient-of-one-output": gradient_of(lambda x: F.split(x, 1)[1] ** 2),
    "gradient-of-nothing": gradient_of(lambda x: F.constant(1, x.shape)),
    "gradient-of-a-weight": gradient_of_a_weight,
    "gradient-of-a-loss": gradient_of(lambda x: F.softmax_cross_entropy(x, F.constant(1, (x.shape[0], 1)))),
    "rewired": rewired,
    "assigned-after-use": assigned_after_use,
    "zeros": zeros,
    "printed": printed,
    "function-again": lambda x: (x / x.shape[0]).parent(F.sin(x)),
    "arguments": lambda x: F.mul_scalar(F.sin(x), **(x * x.shape[0]).parent.arguments),
    "list-of-arguments": lambda x: F.constant(**F.constant(2, x.shape).parent.info.args) + x,
    "no-grad": lambda x: (F.reshape(x, (2, x.shape[0])) * x.shape[0]).no_grad(),
    "numpy-scalars": lambda x: x * np.sqrt(x.shape[0]) + np.minimum(np.int64(5), x.shape[0]) + np.size(x),
    "numpy-comparison": lambda x: x + 1 if np.int64(3) < x.shape[0] else x * 2,
    "rounded": lambda x: x * math.ceil(x.shape[0] / 3) + math.floor(x.shape[0] * 0.7),
    "dot": lambda x: F.dot(x, x.shape[0]) @ F.transpose(x, (1, 0)),
    "interpolate": lambda x: F.interpolate(x, (1.5, 2)),
    "padded-sequences": lambda x: rnn.pad_sequence([x[:3], x, x[::2]]),
    "lstm-cell": lambda x: PF.LSTMCell(x.shape[0], 3)(x),
    "transformer": lambda x: PF.transformer(x[None], x[None] * 2, 2, 1, 1, 1, 4, 0),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_size_is_followed(name, tmp_path):
    model = compiled(tmp_path, EXACT[name], (None, 2))
    for size in (1, 2, 5, 30, 301):
        x = noise(size, 2)
        same(model(x), value(EXACT[name](var(x))), atol=1e-4)


PLAIN = {
    "random-gradient": gradient_of(F.dropout),
    "arange": lambda x: x + var(np.arange(x.shape[0])[:, None]),
    "zeros": lambda x: x + var(np.zeros(x.shape)),
    "loop": lambda x: F.add_n(*(x[i] for i in range(x.shape[0]))),
    "rows": lambda x: F.add_n(*x),
    "split": lambda x: F.split(x, 0)[-1],
    "math": lambda x: x * math.log(x.shape[0]),
    "values": lambda x: x * float(sum_of_steps(x.shape[0]).d),
    "view": lambda x: x * float(sum_of_steps(x.shape[0]).data.cast(np.float32)),
    "copy": lambda x: x * nn.Variable().apply(data=nn.NdArray().copy_from(sum_of_steps(x.shape[0]).data)),
    "imperative": lambda x: x * nn.Variable().apply(data=sum_of_steps(x.shape[0]).data * 2),
    "twin": lambda x: x * sum_of_steps(x.shape[0]).get_unlinked_variable(),
    "shape-on-a-thread": lambda x: x * on_a_thread(lambda: x.shape[0]),
    "op-on-a-thread": lambda x: x * on_a_thread(lambda: F.sin(x)).shape[0],
    "size-on-a-thread": lambda x: x * on_a_thread(lambda n=x.shape[0]: n + 1),
    "caught-error": paired_if_even,
    "parameter": lambda x: PF.affine(x, 3, base_axis=0),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_number_is_refused(name, tmp_path):
    with pytest.raises(deploy.BatchSizeError, match="as the plain number"):
        compiled(tmp_path, PLAIN[name], (None, 2))


def test_a_parameter_named_after_a_size_serves_no_other(tmp_path):
    model = compiled(tmp_path, named_after_the_size, (None, 2))
    same(model(count(3, 2)), count(3, 2))
    with pytest.raises(ValueError, match="cannot take batch_size = 123"):
        model(count(123, 2))


def test_a_second_gradient_needs_its_sizes_listed(tmp_path):
    second = gradient_of(gradient_of(F.sin))
    with pytest.raises(deploy.BatchSizeError, match="of a gradient needs fixed sizes"):
        compiled(tmp_path, second, (None, 2))
    model = compiled(tmp_path, second, (None, 2), batch_size=[1, 3])
    same(model(count(3, 2)), 1 - np.sin(count(3, 2)) + count(3, 2))


def test_the_error_names_the_line_and_the_remedy(tmp_path):
    def build(length):
        x = nn.Variable((length,))
        return {"x": x}, {"y": x + var(np.arange(length))}

    line = inspect.getsourcelines(build)[1] + 2
    pattern = rf"every length: line {line} of test_capture.py uses length as the plain .* F\.arange\(0, n\)"
    with pytest.raises(deploy.BatchSizeError, match=pattern):
        deploy.save(tmp_path / "m.nbla", build)


def test_a_size_that_the_program_refuses_names_the_input_and_the_condition(tmp_path):
    def short(x):
        if x.shape[0] > 40:
            raise KeyError(x.shape[0])
        return x + 1

    model = compiled(tmp_path, short, (None,))
    same(model(count(40)), count(40) + 1)
    with pytest.raises(ValueError, match=r"= 41 \(axis 0 of 'x0'\): line \d+ .* needs batch_size <= 40"):
        model(count(41))


@pytest.mark.parametrize(
    "cut",
    [lambda x: x[:160_000], lambda x: x[480_000:], lambda x: x[::160][3000:]],
    ids=["head", "tail", "frames"],
)
def test_an_output_may_stop_following_a_size_far_beyond_the_examples(cut, tmp_path):
    model = compiled(tmp_path, cut, (None,))
    assert model.outputs[0].shape == (None,)
    for size in (5, 500_000):
        same(model(count(size)), cut(count(size)))


def test_each_bucket_of_sizes_gets_its_graph(tmp_path):
    limits = [8, 12, 64, 128, 192, 200, 512, 160_000]

    def scaled(x):
        return x * next((k for k, limit in enumerate(limits, 1) if x.shape[0] <= limit), -1)

    model = compiled(tmp_path, scaled, (None,))
    for size in (limit + step for limit in limits for step in (-1, 0, 1)):
        same(model(count(size)), scaled(count(size)))


def test_a_mistake_in_the_program_is_raised_as_it_is(tmp_path):
    with pytest.raises(AttributeError, match="sahpe"):
        compiled(tmp_path, lambda x: x.sahpe, (None,))


def test_several_free_sizes_and_empty_inputs(tmp_path):
    deploy.save(tmp_path / "m.nbla", build_cache)
    model = deploy.load(tmp_path / "m.nbla")
    assert [port.shape for port in model.inputs] == [("batch", "seen", 2), ("batch", "new", 2)]
    for batch, seen, new in [(1, 0, 5), (2, 2, 2), (0, 3, 1), (3, 1, 0), (4, 600, 1)]:
        past, x = noise(batch, seen, 2), count(batch, new, 2)
        present, scaled = model(past, x)
        same(present, np.concatenate([past, x], 1))
        same(scaled, x / (seen + new))
    with pytest.raises(ValueError, match="divides by zero"):
        model(count(1, 0, 2), count(1, 0, 2))


@pytest.mark.filterwarnings("ignore:.*training")
@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"spectral_norm", "weight_normalization"}))
def test_one_capture_of_a_layer_takes_any_batch(name, tmp_path):
    shapes, arguments, *_ = LAYERS[name]
    is_time_major = name in ("rnn", "gru", "lstm", "multi_head_attention")
    axes = [len(shape) - 2 if is_time_major else 0 for shape in shapes]
    calls = []

    def layer(*inputs):
        calls.append(name)
        result = getattr(PF, name)(*inputs, **arguments)
        return result[0] if isinstance(result, tuple) else result

    def shapes_at(size):
        return [(*shape[:axis], size, *shape[axis + 1 :]) for shape, axis in zip(shapes, axes, strict=True)]

    deploy.save(tmp_path / "m.nbla", builder(layer, *shapes_at(None)))
    assert len(calls) == 1
    model = deploy.load(tmp_path / "m.nbla")
    stored = {key: parameter.d.copy() for key, parameter in nn.get_parameters(grad_only=False).items()}
    for size in (1, 3, 40):
        for key, parameter in nn.get_parameters(grad_only=False).items():
            parameter.d = stored[key]
        inputs = [noise(*shape) for shape in shapes_at(size)]
        same(model(*inputs), value(layer(*map(var, inputs))), atol=1e-4)
