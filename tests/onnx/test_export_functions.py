"""Every row of the ops' own tests is exported, and ONNX Runtime must agree with the row's reference."""

import importlib
import runpy
from pathlib import Path

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from exporting import exported
from harness import Case
from nbla.deploy import BatchSizeError
from nbla.networks.export import functions_behind
from nbla.onnx._export.capturing import Variables
from nbla.onnx._export.networks import rebuilder_of
from nbla.onnx._export.support import exported_functions
from shortcuts import value, var

ROWS = {
    f"{path.stem.removeprefix('test_')}/{name}": case
    for path in sorted((Path(__file__).parents[1] / "ops").glob("test_*.py"))
    for name, case in getattr(importlib.import_module(path.stem), "CASES", {}).items()
    if isinstance(case, Case)
}
# By the start of a row's name: what the error must say.
REFUSED = {
    "augmentation/random_erase": "nothing like RandomErase",
    "augmentation/image_augmentation": "nothing like ImageAugmentation",
    "low_bit/inq": "must be parameters",
}
# These are unrolled along the batch axis. Any other row has a free batch size wherever rules prove one.
NEEDS_A_FIXED_BATCH = ("reduction/cumprod-default",)
# ONNX does not say where a NaN goes in these ops.
WITH_NAN = ("max_pooling-nan", "max-unusual", "min-unusual", "unique-nan", "warp_by_grid-wild")


def build(case):
    arrays = {f"x{i}": x for i, x in enumerate(case.expected.inputs) if x is not None}
    inputs = {name: nn.Variable.from_numpy_array(x.copy()) for name, x in arrays.items()}
    results = case.function(*(inputs.get(f"x{i}") for i in range(len(case.inputs))))
    results = results if isinstance(results, list | tuple) else [results]
    return arrays, inputs, {f"y{i}": y for i, y in enumerate(results)}


def assert_close(case, got, want):
    assert got.shape == want.shape
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol * scale)


def check_at_batch_size(case, size, runtime, arrays, rebuild):
    """Against the network as it is when saved, and loaded for that size."""
    try:
        graph = rebuild(size)
        feeds = {name: np.resize(arrays[name], x.shape) for name, x in graph.inputs.items()}
        for name, x in graph.inputs.items():
            x.data.data = feeds[name]
        nn.forward_all(graph.outputs.values())
    except RuntimeError:  # Its indices, say, do not fit that size.
        return
    sizes = {name: [size if n == "batch" else n for n in runtime.shapes[name]] for name in arrays}
    feeds = {name: np.resize(x, sizes[name]) for name, x in arrays.items()}
    for got, y in zip(runtime(**feeds), graph.outputs.values(), strict=True):
        assert_close(case, got, y.d)


@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    case = ROWS[name]
    arrays, inputs, outputs = build(case)
    if reason := next((reason for start, reason in REFUSED.items() if name.startswith(start)), None):
        with pytest.raises(nn.onnx.UnsupportedError, match=reason):
            exported(inputs, outputs)
        return
    runtime = exported(inputs, outputs)
    try:
        rebuild = rebuilder_of(Variables(inputs, outputs, {}))
    except ValueError:
        rebuild = None
    is_free = any("batch" in shape for shape in runtime.shapes.values())
    assert is_free == (rebuild is not None and not name.startswith(NEEDS_A_FIXED_BATCH))
    if any(
        x.size == 0 for x in arrays.values()
    ):  # ONNX Runtime refuses some empty arrays, and aborts on others.
        return
    if name.partition("/")[2].startswith(WITH_NAN):
        return
    for got, want in zip(runtime(**arrays), case.expected.outputs, strict=True):
        if want is not None:
            assert_close(case, got, want)
    if is_free:
        for size in (1, 5):
            check_at_batch_size(case, size, runtime, arrays, rebuild)


def free_axes_of(arrays):
    """Axes that are equally long share a free size. Only those of the first input are free."""
    first = next(iter(arrays.values()))
    return sorted({size for size in first.shape if size > 1})


@pytest.mark.parametrize("name", [name for name in ROWS if not name.startswith(tuple(REFUSED))])
def test_row_with_each_size_free(name):
    """Whatever is exported with a free size is right at others. The rest must be refused."""
    case = ROWS[name]
    arrays = build(case)[0]
    if not arrays or any(x.size == 0 for x in arrays.values()) or name.partition("/")[2].startswith(WITH_NAN):
        return
    for own in free_axes_of(arrays):

        def build_for(size, own=own):
            inputs = {
                key: nn.Variable([size if n == own else n for n in x.shape]) for key, x in arrays.items()
            }
            for key, x in inputs.items():
                x.data.cast(arrays[key].dtype)
            results = case.function(*(inputs.get(f"x{i}") for i in range(len(case.inputs))))
            results = results if isinstance(results, list | tuple) else [results]
            return inputs, {f"y{i}": y for i, y in enumerate(results)}

        try:
            runtime = exported(build_for)
        except (BatchSizeError, nn.onnx.UnsupportedError):
            continue
        for size in (own, 2 * own + 3):
            try:
                inputs, outputs = build_for(size)
                feeds = {key: np.resize(arrays[key], x.shape) for key, x in inputs.items()}
                for key, x in inputs.items():
                    x.data.data = feeds[key]
                nn.forward_all(outputs.values())
            except (RuntimeError, ValueError):
                continue
            for got, y in zip(runtime(**feeds), outputs.values(), strict=True):
                assert_close(case, got, y.d)


SAMPLES = np.tile(np.arange(5, dtype=np.float32), (2000, 1))
RANDOM = {
    "rand": lambda x: x * 0 + F.rand(1, 3, x.shape, seed=1),
    "randn": lambda x: x * 0 + F.randn(1, 2, x.shape, seed=1),
    "randint": lambda x: x * 0 + F.randint(-2, 5, x.shape, seed=1),
    "randint-wide": lambda x: x * 0 + F.randint(0, 2**30, x.shape, seed=1) / 2**30,
    "rand_binomial": lambda x: x * 0 + F.rand_binomial(7, 0.3, x.shape, seed=1),
    "rand_gamma": lambda x: x * 0 + F.rand_gamma(0.6, 2, x.shape, seed=1),
    "rand_beta": lambda x: x * 0 + F.rand_beta(2, 0.5, x.shape, seed=1),
    "random_choice": lambda x: F.random_choice(x, x + 1, (3,), seed=1),
    "random_choice-once": lambda x: F.random_choice(x, x + 1, (3,), replace=False, seed=1),
    "random_crop": lambda x: F.random_crop(x, (3,), seed=1),
    "random_flip": lambda x: F.random_flip(x, seed=1),
    "random_shift": lambda x: F.random_shift(x, (3,), "reflect", seed=1),
    "random_shift-constant": lambda x: F.random_shift(x, (3,), "constant", -4, seed=1),
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_functions_keep_their_distribution_and_seed(name):
    x = nn.Variable((2, 5))
    first, second = (exported({"x": x}, [RANDOM[name](x)]) for _ in range(2))
    [got], want = first(x=SAMPLES), value(RANDOM[name](var(SAMPLES)))
    for power in (1, 2):
        error = 6 * np.sqrt(2 / len(SAMPLES)) * (want**power).std(0)
        assert np.all(abs((got**power).mean(0) - (want**power).mean(0)) <= error)
    assert np.array_equal(got, second(x=SAMPLES)[0])
    assert not np.array_equal(got, first(x=SAMPLES)[0])


def test_every_function_that_is_said_to_export_has_a_case():
    graphs = [*(build(case)[2].values() for case in ROWS.values())]
    graphs += [[draw(nn.Variable((2, 5)))] for draw in RANDOM.values()]
    seen = {function.name for outputs in graphs for function in functions_behind(outputs)}
    assert exported_functions().keys() - seen == set()


def test_the_page_of_supported_ops_is_current():
    tables = runpy.run_path(str(Path(__file__).parents[2] / "build_tools" / "onnx_tables.py"))
    assert tables["PAGE"].read_text("utf-8") == tables["page"](), "run python build_tools/onnx_tables.py"
