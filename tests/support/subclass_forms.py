"""Subclasses public classes in each way that programs do, and uses an instance.

It runs on nbla and on nnabla 1.39. As a program, it writes all outcomes to the JSON file that it is given.
"""

import json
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
from nnabla.experimental import graph_converters
from nnabla.experimental.parametric_function_class.affine import Affine
from nnabla.function import Function, PythonFunction
from nnabla.utils import learning_rate_scheduler as schedules
from nnabla.utils.data_iterator import DataIterator
from nnabla.utils.data_source import DataSource
from nnabla.utils.data_source_implements import SimpleDataSource
from nnabla.utils.inspection import NanInfTracer, TimeProfiler
from nnabla.utils.nnp_graph import NnpNetworkPass
from nnabla.utils.profiler import GraphProfiler
from nnabla.utils.rnn import PackedSequence


def plain(base, arguments):
    return base(*arguments)


def empty(base, arguments):
    class Subclass(base):
        pass

    return Subclass(*arguments)


def in_init(base, arguments):
    class Subclass(base):
        def __init__(self, label):
            super().__init__(*arguments)
            self.label = label

    return Subclass("mine")


def same_arguments_in_init(base, arguments):
    class Subclass(base):
        def __init__(self, *given):
            super().__init__(*given)

    return Subclass(*arguments)


def bare_new(base, arguments):
    class Subclass(base):
        def __new__(cls, *given):
            return super().__new__(cls)

    return Subclass(*arguments)


def in_new(base, arguments):
    class Subclass(base):
        def __new__(cls, label, *, rank):
            return super().__new__(cls, *arguments)

    return Subclass("mine", rank=1)


def in_new_with_empty_init(base, arguments):
    class Subclass(base):
        def __new__(cls, label):
            return super().__new__(cls, *arguments)

        def __init__(self, label):
            super().__init__()

    return Subclass("mine")


def in_both(base, arguments):
    class Subclass(base):
        def __new__(cls, *given):
            return super().__new__(cls, *given)

        def __init__(self, *given):
            super().__init__(*given)

    return Subclass(*arguments)


def with_mixin(base, arguments):
    class Labelled:
        label = "mine"

    class Subclass(Labelled, base):
        pass

    return Subclass(*arguments)


FORMS = [
    plain,
    empty,
    with_mixin,
    in_init,
    same_arguments_in_init,
    bare_new,
    in_new,
    in_new_with_empty_init,
    in_both,
]


def ones(*shape):
    return nn.Variable.from_numpy_array(np.ones(shape))


def source():
    return SimpleDataSource(lambda index: (np.full(1, index),), 4)


def names_after(modifier):
    names = []
    graph_converters.GraphConverter([modifier]).convert(F.relu(F.tanh(ones(2)))).visit(names.append)
    return [function.name for function in names]


def classes(folder):
    """For each class: the arguments of an instance, and what to ask of it."""
    return {
        nn.Variable: (((2, 3), True), lambda x: [x.shape, x.need_grad, (x + 1).shape]),
        nn.NdArray: ((2, 3), lambda x: [x.shape, F.transpose(x, (1, 0)).shape]),
        nn.Context: ((["cpu:half"], "CpuArray", "1"), lambda c: [c.backend, c.array_class, c.device_id]),
        nn.ProtoVariable: (((2, 3), "x"), lambda x: [x.shape, x.name]),
        nn.Module: ((), lambda module: [module.training, len(module.get_parameters())]),
        nn.Sequential: ((ConvBn(2),), lambda chain: chain(ones(2, 1, 2, 2)).shape),
        ConvBn: ((3,), lambda module: module(ones(2, 1, 2, 2)).shape),
        Affine: ((3, 4), lambda layer: layer(ones(2, 3)).shape),
        PF.LSTMCell: ((2, 3), lambda cell: cell(ones(2, 4)).shape),
        S.Solver: ((), lambda solver: isinstance(solver, S.Solver)),
        S.SolverState: ((), lambda state: state.t),
        Function: ((), lambda function: isinstance(function, Function)),
        PythonFunction: ((nn.Context(["cpu:half"]),), lambda function: function.ctx.backend),
        I.ConstantInitializer: ((2,), lambda initializer: initializer((2,)).tolist()),
        schedules.StepScheduler: ((1, 0.5, [1]), lambda schedule: schedule.get_learning_rate(2)),
        DataSource: ((True,), lambda samples: [samples.shuffle, samples.position]),
        SimpleDataSource: ((lambda index: (index,), 3), lambda samples: samples.size),
        DataIterator: ((source(), 2, None, False), lambda batches: batches.next()[0].tolist()),
        PackedSequence: ((), lambda packed: packed.data),
        monitor.Monitor: ((folder,), lambda records: records.save_path == folder),
        monitor.MonitorSeries: (("loss", None, 5), lambda series: series.interval),
        GraphProfiler: ((F.relu(ones(2)), 0, "cpu", None, 3), lambda profiler: profiler.n_run),
        TimeProfiler: (("cpu", 0), lambda profiler: callable(profiler.scope)),
        NanInfTracer: ((False,), lambda tracer: callable(tracer.forward_post_hook)),
        NnpNetworkPass: ((), lambda changes: changes.use_up_to("y")),
        graph_converters.FunctionModifier: ((), names_after),
        graph_converters.RemoveFunctionModifier: ((["Tanh"],), names_after),
    }


def outcome(form, base, folder):
    """The answer as JSON would give it back, in a list; or the text of the error."""
    nn.clear_parameters()
    arguments, ask = classes(folder)[base]
    try:
        return [json.loads(json.dumps(ask(form(base, arguments))))]
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def outcomes(find=outcome):
    """By the names of the class and of the form."""
    with tempfile.TemporaryDirectory() as folder:
        return {
            base.__name__: {form.__name__: find(form, base, folder) for form in FORMS}
            for base in classes(folder)
        }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(outcomes(partial(unless_it_crashes, outcome))))
