"""Makes a call again and again, each time with one argument in another form that means the same.

It runs on nbla and on nnabla 1.39. As a program, ``argument_forms.py CALLS OUTCOMES`` reads pickled calls
and writes their outcomes. Both files hold only Python's own types, since the versions of NumPy differ.
"""

import importlib
import inspect
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from forked import unless_it_crashes
from nnabla import monitor
from nnabla.core.modules import ConvBn
from nnabla.experimental.parametric_function_class.batch_normalization import BatchNormalization
from nnabla.experimental.parametric_function_class.convolution import Convolution
from nnabla.utils import learning_rate_scheduler as schedules
from nnabla.utils import rnn
from nnabla.utils.data_iterator import data_iterator_simple
from nnabla.utils.image_utils import imresize

PLAIN = "plain"
FLAG_FORMS = {"np.bool_": np.bool_, "int": int}
REAL_FORMS = {"np.float32": np.float32, "np.float64": np.float64, "0-d array": np.array}
INTEGER_FORMS = {
    "np.int32": np.int32,
    "np.int64": np.int64,
    "float": float,
    "np.float32": np.float32,
    "0-d array": np.array,
}
SEQUENCE_FORMS = {"list": list, "tuple": tuple, "generator": lambda v: (x for x in v), "array": np.array}
SIZES_FORMS = {
    **SEQUENCE_FORMS,
    "floats": lambda sizes: tuple(map(float, sizes)),
    "float array": lambda sizes: np.array(sizes, np.float32),
    "NumPy integers": lambda sizes: list(np.array(sizes, np.int32)),
}


def forms_of(value):
    if isinstance(value, bool):
        return FLAG_FORMS
    if isinstance(value, int):
        return INTEGER_FORMS if int(np.float32(value)) == value and abs(value) < 2**31 else {}
    if isinstance(value, float):
        return REAL_FORMS
    if isinstance(value, tuple | list) and all(type(item) in (int, float) for item in value):
        return (
            SIZES_FORMS if all(type(item) is int and abs(item) < 2**24 for item in value) else SEQUENCE_FORMS
        )
    return {}


# Programs, for what takes more than one call. Their defaults are the arguments that are varied.

PROGRAMS = []


def program(function):
    PROGRAMS.append(function.__name__)
    return function


def counting(*shape):
    return nn.Variable.from_numpy_array(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


@program
def variable(shape=(2, 3), need_grad=True, reshaped=(3, -1), reset=(4, 2), axis=1):
    x = nn.Variable(shape, need_grad)
    seen = [x.shape, x.need_grad, x.reshape(reshaped).shape, x.size_from_axis(axis)]
    x.reset_shape(reset, True)
    return [*seen, x.shape]


@program
def nd_array(shape=(4, 3), rows=2, view=(2, 6), dim=0, start=1, length=2, fill=1.5, axis=1):
    array = nn.NdArray(shape)
    array.fill(fill)
    shapes = [nn.NdArray(rows, 3).shape, array.view(view).shape, array.size_from_axis(axis)]
    return [*shapes, array, counting(4, 3).data.narrow(dim, start, length)]


@program
def operators(start=1, stop=4, step=2, factor=3, offset=0.5):
    x = counting(5, 2)
    return [x[start:stop:step], x * factor + offset, offset - x / factor, x**factor]


@program
def passes(grad=2.0, clear_no_need_grad=True, clear_buffer=False, grad_outputs=3.0):
    x = counting(3).apply(need_grad=True, g=0)
    y = x * x
    y.forward(clear_no_need_grad=clear_no_need_grad)
    y.backward(grad, clear_buffer)
    return [x.g, nn.grad([y], [x], [grad_outputs])]


@program
def function_object(kernel=(2, 2), stride=(1, 2), pad=(0, 1), ignore_border=True):
    return nn.function.MaxPooling(nn.Context(), kernel, stride, ignore_border, pad, False)(
        counting(1, 1, 3, 4)
    )


@program
def random_functions(shape=(2, 3), seed=5, high=7, crop=(2, 2), axes=(2,), shifts=(1, 1), base_axis=1):
    """The two libraries draw other numbers, so this gives only shapes."""
    x = counting(2, 3, 4)
    drawn = [F.dropout(x, 0.5, seed), F.random_crop(x, crop, base_axis), F.random_flip(x, axes)]
    return [y.shape for y in (*drawn, F.random_shift(x, shifts), F.randint(0, high, shape))]


@program
def parameter(shape=(2, 3), need_grad=True, seed=4):
    nn.seed(seed)
    return nn.parameter.get_parameter_or_create("w", shape, I.NormalInitializer(), need_grad)


@program
def lstm_cell(batch_size=2, state_size=3):
    return PF.LSTMCell(batch_size, state_size)(counting(2, 4))


@program
def padded_sequences(total_length=4, padding_value=0.0, batch_first=True):
    with nn.auto_forward():
        packed = rnn.pack_sequence([counting(3, 2), counting(1, 2)])
        return rnn.pad_packed_sequence(packed, batch_first, padding_value, total_length)


def initializer_program(kind, **arguments):
    def initialize(shape=(3, 4), **given):
        return getattr(I, kind)(**given)(shape)

    return initialize, arguments


def schedule_program(kind, **arguments):
    def rates(step=3, **given):
        scheduler = getattr(schedules, kind)(**given)
        return [scheduler.get_learning_rate(step), scheduler.get_learning_rate(step)]

    return rates, arguments


@program
def products(left=2, right=0.5):
    x = counting(2, 2)
    return [F.dot(left, x), F.dot(x, right), F.dot(left, x.data), F.dot(left, right), F.dot(x.d, x.d)]


@program
def reductions(axes=(0, 2), max_axes=(1, 2), axis=1, keepdims=True):
    x = counting(2, 3, 2)
    return [F.sum(x, axes, keepdims), F.mean(x, axis), F.max(x, max_axes), F.concatenate(x, x, axis=axis)]


@program
def convolution_class(inmaps=2, outmaps=4, kernel=(2, 3), pad=(1, 0), stride=(1, 2), group=2):
    layer = Convolution(inmaps, outmaps, kernel, pad, stride, group=group)
    return [layer(counting(1, 2, 3, 5)), layer(counting(2, 2, 2, 3))]


@program
def normalization_class(n_features=3, n_dims=2, axes=(1,)):
    return BatchNormalization(n_features, n_dims, axes)(counting(2, 3))


@program
def convolution_module(outmaps=2, kernel=(3, 1), stride=2):
    return ConvBn(outmaps, kernel, stride)(counting(2, 1, 4, 4))


@program
def resized_image(size=(2, 6), channel_first=True):
    return imresize(counting(3, 3, 4).d.astype(np.uint8), size, "nearest", channel_first)


@program
def weight_scale(dim=1, eps=0.5, shape=(3,)):
    return I.WeightNormalizationScaleInitializer(counting(2, 3), dim, eps)(shape)


@program
def initial_scales(inmaps=3, outmaps=5, kernel=(3, 2)):
    return I.calc_uniform_lim_glorot(inmaps, outmaps, kernel)


@program
def warmup(warmup_iter=4, step=2):
    return schedules.LinearWarmupScheduler(schedules.CosineScheduler(1, 8), warmup_iter).get_learning_rate(
        step
    )


@program
def solver(lr=1, momentum=0.5, rate=0.25, decay=0.5, scale=2, norm=3.0, reset=True):
    x = counting(4).apply(need_grad=True, g=1)
    rule = S.Momentum(lr, momentum)
    rule.set_parameters({"x": x}, reset)
    rule.update()
    rule.set_learning_rate(rate)
    rule.weight_decay(decay)
    rule.scale_grad(scale)
    rule.clip_grad_by_norm(norm)
    rule.update()
    return x


@program
def iterator(num_examples=7, batch_size=2, shuffle=True, num_of_slices=2, slice_pos=1, start=1, end=5):
    batches = data_iterator_simple(
        lambda i: (np.full(1, i),), num_examples, batch_size, shuffle, use_thread=False
    )
    seen = [batches.size, batches.batch_size, batches.next()]
    parts = (
        batches.slice(None, num_of_slices, slice_pos),
        batches.slice(None, slice_start=start, slice_end=end),
    )
    return [*seen, *(part.size for part in parts)]


@program
def monitors(interval=2, index=3, value=1.5, num_images=2, padsize=1):
    with tempfile.TemporaryDirectory() as folder:
        into = monitor.Monitor(folder)
        monitor.MonitorSeries("loss", into, interval, verbose=False).add(index, value)
        monitor.MonitorTimeElapsed("time", into, interval, verbose=False).add(index)
        monitor.MonitorImage("seen", into, interval, False, num_images).add(index, counting(3, 1, 2, 2))
        series, images = np.loadtxt(Path(folder, "loss.series.txt")), list(Path(folder, "seen").iterdir())
    return [series, len(images), monitor.tile_images(counting(3, 1, 2, 2).d, padsize)]


CLASS_PROGRAMS = {
    kind: make(kind, **arguments)
    for make, kind, arguments in [
        (initializer_program, "ConstantInitializer", {"value": 2.5}),
        (initializer_program, "NormalInitializer", {"sigma": 0.5}),
        (initializer_program, "OrthogonalInitializer", {"gain": 2.0}),
        (initializer_program, "RangeInitializer", {"start": 2, "step": 3}),
        (initializer_program, "UniformInitializer", {"lim": (-0.5, 2.0)}),
        (initializer_program, "UniformIntInitializer", {"lim": (2, 9)}),
        (schedule_program, "CosineScheduler", {"init_lr": 0.5, "max_iter": 8}),
        (schedule_program, "ExponentialScheduler", {"init_lr": 0.5, "gamma": 0.25, "iter_interval": 2}),
        (schedule_program, "PolynomialScheduler", {"init_lr": 0.5, "max_iter": 8, "power": 2}),
        (schedule_program, "StepScheduler", {"init_lr": 0.5, "gamma": 0.25, "iter_steps": (1, 3, 5)}),
    ]
}


# A call is the name of what is called, its inputs as `packed` gives them, and its keyword arguments.


def packed(array):
    return None if array is None else (array.tobytes(), array.dtype.str, array.shape)


def unpacked(fields):
    return np.frombuffer(fields[0], fields[1]).reshape(fields[2]).copy()


def function_named(name):
    if name in CLASS_PROGRAMS:
        return CLASS_PROGRAMS[name][0]
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"nnabla.{module}"), function) if module else globals()[name]


def call_of(name, inputs=(), **arguments):
    """With the defaults written out, so that they are varied too."""
    parameters = list(inspect.signature(function_named(name)).parameters.values())
    taken = parameters[: len(inputs)] if parameters[0].kind != inspect.Parameter.VAR_POSITIONAL else []
    defaults = {p.name: p.default for p in parameters if p not in taken and forms_of(p.default)}
    defaults.pop("n_outputs", None)
    return name, [packed(x) for x in inputs], defaults | arguments


def program_calls():
    classes = [call_of(kind, **arguments) for kind, (_, arguments) in CLASS_PROGRAMS.items()]
    return [*map(call_of, PROGRAMS), *classes]


def arrays_in(result):
    if isinstance(result, tuple | list):
        return [array for item in result for array in arrays_in(item)]
    if isinstance(result, nn.Variable):
        if result.parent is not None:
            result.forward()
        result = result.data
    return [np.array(result.data if isinstance(result, nn.NdArray) else result, np.float64)]


def outcome(name, inputs, arguments):
    """The packed results, or the text of the error."""
    nn.clear_parameters()
    nn.seed(1)
    try:
        variables = [x and nn.Variable.from_numpy_array(unpacked(x)) for x in inputs]
        return [packed(array) for array in arrays_in(function_named(name)(*variables, **arguments))]
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def outcomes(call, find=outcome):
    """By ``argument as form``, after that of the plain call."""
    name, inputs, arguments = call
    found = {PLAIN: find(*call)}
    for key, value in arguments.items():
        for form, convert in forms_of(value).items():
            found[f"{key} as {form}"] = find(name, inputs, arguments | {key: convert(value)})
    return found


def outcomes_despite_crashes(call):
    """With None for each form that crashes. One child for all forms is quicker, so that comes first."""
    return unless_it_crashes(outcomes, call) or outcomes(call, partial(unless_it_crashes, outcome))


if __name__ == "__main__":
    calls = pickle.loads(Path(sys.argv[1]).read_bytes())
    found = {name: outcomes_despite_crashes(call) for name, call in calls.items()}
    Path(sys.argv[2]).write_bytes(pickle.dumps(found))
