"""ONNX's own node tests. Run as a script, this counts those that nbla and ONNX Runtime pass."""

import functools
import multiprocessing
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BFLOAT16 FLOAT16 FLOAT DOUBLE"
_TYPES = {TensorProto.DataType.Value(name) for name in _NAMES.split()}


def _needs_one_draw(case):
    drops = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    return drops or case.name.startswith("test_bernoulli")


def _is_in_scope(case):
    """Not if it needs strings, containers, very narrow numbers, the training domain or one random draw."""
    graph = case.model.graph
    return (
        all(value.type.tensor_type.elem_type in _TYPES for value in (*graph.input, *graph.output))
        and not any(opset.domain.endswith("training") for opset in case.model.opset_import)
        and not _needs_one_draw(case)
    )


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
        return {case.name: case for case in load_model_tests(kind="node") if _is_in_scope(case)}


def _arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values]


def check(case, run):
    """Compare as ONNX's runner does. ``run`` takes the inputs by name, and gives the outputs in order."""
    for inputs, outputs in case.data_sets:
        results = run(dict(zip((x.name for x in case.model.graph.input), _arrays(inputs), strict=False)))
        for got, expected in zip(_arrays(results), _arrays(outputs), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            rtol = case.rtol
            if expected.dtype.name == "bfloat16":
                got, expected, rtol = np.float32(got), np.float32(expected), max(rtol, 2**-6)
            np.testing.assert_allclose(got, expected, rtol=rtol, atol=case.atol)


def with_nbla(model):
    from nbla.onnx import backend

    return backend.prepare(model).run


def with_onnx_runtime(model):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return functools.partial(onnxruntime.InferenceSession(model.SerializeToString()).run, None)


def with_reference(model):
    from onnx.reference import ReferenceEvaluator

    return functools.partial(ReferenceEvaluator(model).run, None)


def outcome(engine, name):
    case = node_cases()[name]
    try:
        check(case, engine(case.model))
    except AssertionError:
        return "wrong"
    except Exception:
        return "refused"
    return "passed"


def _send_outcomes(engine, names, pipe):
    warnings.simplefilter("ignore")
    for name in names:
        pipe.send(outcome(engine, name))


def outcomes(engine):
    """For each case. They run in another process, which starts again after a crash."""
    names, results = list(node_cases()), []
    while len(results) < len(names):
        ours, theirs = multiprocessing.Pipe()
        arguments = engine, names[len(results) :], theirs
        worker = multiprocessing.get_context("fork").Process(target=_send_outcomes, args=arguments)
        worker.start()
        theirs.close()
        try:
            while len(results) < len(names):
                results.append(ours.recv())
        except EOFError:
            results.append("crashed")
        worker.join()
    return results


if __name__ == "__main__":
    print(f"{len(node_cases())} node tests of onnx {onnx.__version__}")
    for each in (with_nbla, with_onnx_runtime, with_reference):
        print(f"{each.__name__.removeprefix('with_'):14}{dict(Counter(outcomes(each)))}", flush=True)
