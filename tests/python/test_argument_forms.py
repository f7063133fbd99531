"""Generators, arrays, NumPy's scalars and whole floats give the result of plain arguments, as in 1.39."""

import importlib
import pickle
from pathlib import Path

import numpy as np
import pytest

import argument_forms
import nbla.functions as F
from argument_forms import PLAIN, call_of, forms_of, outcomes, program_calls, unpacked
from harness import Case, _draw
from layer_table import LAYERS
from nbla.monitor import Monitor, MonitorImage
from nbla.utils.data_iterator import data_iterator, data_iterator_simple
from nbla.utils.data_source_implements import ConcatDataSource, SimpleDataSource
from nbla.utils.learning_rate_scheduler import CosineScheduler
from reference import find_reference_python, run
from shortcuts import noise


def function_calls():
    """The rows of tests/ops, for as long as each brings an argument, or a kind of value, that is new."""
    seen = set()
    yield "F.tensor_normalization", call_of("functions.tensor_normalization", [noise(2, 3, 4)], axes=(1,))
    yield "F.batch_normalization-bare", call_of("functions.batch_normalization", [noise(2, 3), *[None] * 4])
    for path in sorted((Path(__file__).parents[1] / "ops").glob("test_*.py")):
        for row, case in getattr(importlib.import_module(path.stem), "CASES", {}).items():
            name = isinstance(case, Case) and getattr(case.function.func, "__name__", "")
            if not name or getattr(F, name, None) is not case.function.func:
                continue
            call = call_of(f"functions.{name}", _draw(case.inputs)[0], **case.function.keywords)
            varied = {(name, key, *forms_of(value)) for key, value in call[2].items() if forms_of(value)}
            if not varied <= seen:
                seen |= varied
                yield f"F.{row}", call


def layer_calls():
    windows = {"pad": (1, 0), "stride": (1, 2), "dilation": (1, 1)}
    for name, (shapes, arguments, *_) in LAYERS.items():
        arguments = windows | arguments if "kernel" in arguments else arguments
        inputs = [noise(*shape) for shape in shapes]
        yield f"PF.{name}", call_of(f"parametric_functions.{name}", inputs, **arguments)
    sequences = [noise(3, 2, 4), noise(2, 2, 4)]
    sizes = {
        "embed_dim": 4,
        "num_heads": 2,
        "num_encoder_layers": 1,
        "num_decoder_layers": 1,
        "dim_feedforward": 3,
    }
    yield "PF.transformer", call_of("parametric_functions.transformer", sequences, **sizes, dropout=0.0)
    indices = np.array([2, 0])
    yield "PF.embed", call_of("parametric_functions.embed", [indices], n_inputs=3, n_features=4)


CALLS = {**dict(function_calls()), **dict(layer_calls()), **{call[0]: call for call in program_calls()}}


def agree(got, wanted):
    if not isinstance(got, list) or len(got) != len(wanted):
        return False
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True)
        for a, b in zip(map(unpacked, got), map(unpacked, wanted), strict=True)
    )


def failures(found, wanted):
    return {
        form: got if isinstance(got, str) else "another result"
        for form, got in found.items()
        if not agree(got, wanted)
    }


@pytest.mark.parametrize("name", CALLS)
def test_each_form_gives_the_plain_result(name):
    found = outcomes(CALLS[name])
    assert not isinstance(found[PLAIN], str), found[PLAIN]
    assert failures(found, found[PLAIN]) == {}


# docs/compatibility.md lists these.
WRONG_IN_NNABLA = {
    "F.max_pooling_backward",
    "F.nms_detection2d-by-objectness",
    "F.norm-infinity",
    "F.pad_packed_sequence-False",
    "F.roi_align",
    "F.searchsorted",
    "F.shape-clamped",
    "F.top_n_error-axis-and-ignored",  # It reads the memory before the row.
    "F.transpose",
}


def test_nnabla_gives_the_same_for_each_form_that_it_takes(tmp_path, pytestconfig):
    calls, results = tmp_path / "calls", tmp_path / "outcomes"
    calls.write_bytes(pickle.dumps(CALLS))
    process = run(find_reference_python(pytestconfig), "-Es", argument_forms.__file__, calls, results)
    assert process.returncode == 0, process.stderr[-3000:]
    compared, different = 0, {}
    for name, theirs in pickle.loads(results.read_bytes()).items():
        if name in WRONG_IN_NNABLA or not isinstance(theirs[PLAIN], list):
            continue
        # Some forms give 1.39 another result than the plain call, as when it reads a generator twice.
        taken = [form for form, got in theirs.items() if agree(got, theirs[PLAIN])]
        ours = outcomes(CALLS[name])
        compared += len(taken)
        if wrong := [form for form in taken if not agree(ours[form], theirs[form])]:
            different[name] = wrong
    assert different == {}
    assert compared > 3000


def numbers(count):
    return data_iterator_simple(lambda index: (index,), count, 2)


def test_a_slice_is_given_the_generator_of_its_iterator():
    whole = numbers(4)
    assert whole.slice(rng=whole._rng, slice_start=2, slice_end=4).next()[0].tolist() == [2, 3]


def test_an_empty_data_set_adds_nothing_to_others():
    parts = [SimpleDataSource(lambda index: (index,), count) for count in (0, 2, 0, 1, 0)]
    assert data_iterator(ConcatDataSource(parts, shuffle=False), 3).next()[0].tolist() == [0, 1, 0]


UNUSABLE = {
    "schedule": (lambda _: CosineScheduler(0.1, 0), lambda made: made.get_learning_rate(0), "max_iter must"),
    "iterator": (
        lambda _: data_iterator_simple(None, 0, 2, with_memory_cache=True),
        next,
        "data set is empty",
    ),
    "slice": (lambda _: numbers(4).slice(None, slice_start=4, slice_end=4), next, "data set is empty"),
    "sliced iterator": (lambda _: numbers(0), lambda made: made.slice(None, 2, 1), "data set is empty"),
    "monitor": (
        lambda folder: MonitorImage("seen", Monitor(folder), interval=0),
        lambda made: made.add(1, noise(1, 1, 2, 2)),
        "interval and num_images must",
    ),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_object_that_cannot_work_raises_only_when_it_is_used(name, tmp_path):
    make, use, message = UNUSABLE[name]
    made = make(tmp_path)
    with pytest.raises(ValueError, match=message):
        use(made)
