"""Valid files for the fuzzers to start from: a model for each function, and one for each section of a file.

python tests/fuzz/seeds.py FOLDER
"""

import contextlib
import importlib
import io
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
from google.protobuf import text_format

TESTS = Path(__file__).parents[1]
sys.path[:0] = [str(TESTS / "ops"), str(TESTS / "support")]

import nbla as nn  # noqa: E402
import nbla.onnx  # noqa: E402
from compiled_files import parts  # noqa: E402
from harness import Case, _draw, _listed, _variable  # noqa: E402
from internal_ops import CALLS  # noqa: E402
from model_files import GRAPHS, call, contents, declare, network_text, training_contents  # noqa: E402
from nbla.graph.variants import capture_model  # noqa: E402
from nbla.utils import nnabla_pb2  # noqa: E402
from nbla.utils.save import save  # noqa: E402
from onnx_models import voice  # noqa: E402
from sized_programs import Program  # noqa: E402

MOST_ELEMENTS, ROWS_OF_A_FUNCTION = 400, 2

CSV = [
    b"x__0,x__1,y:label;cat;dog,#note\n1,2.5,0,first\n-3e2,4,1,\n",
    b'\xef\xbb\xbfA title\r\n\r\nx;y\r\n"1,5";2\r\n1.234,5;"3"\r\n',
    "x\ty\n1\t2\n3\t4\n".encode("utf-16"),
    b"x,y\nmatrix.csv,1\nmatrix.npy,2\n",
    b"1|2|3\n4|5|6\n",
]


def graphs_of_rows():
    """The inputs and outputs, by name, of the first few small rows of each function's tests."""
    taken = {}
    for path in sorted((TESTS / "ops").glob("test_*.py")):
        tables = [
            table for table in vars(importlib.import_module(path.stem)).values() if isinstance(table, dict)
        ]
        for case in (row for table in tables for row in table.values() if isinstance(row, Case)):
            values, _ = _draw(case.inputs)
            count = taken.get(case.function.func, 0)
            if count < ROWS_OF_A_FUNCTION and all(x is None or x.size <= MOST_ELEMENTS for x in values):
                taken[case.function.func] = count + 1
                nn.clear_parameters()
                inputs = list(map(_variable, values))
                outputs = {f"y{i}": y for i, y in enumerate(_listed(case.function(*inputs)))}
                yield {f"x{i}": x for i, x in enumerate(inputs) if x is not None}, outputs


def saved(described):
    stream = io.BytesIO()
    save(stream, described, include_params=True, include_solver_state=True, extension=".protobuf")
    return stream.getvalue()


def with_a_loop():
    loop = 'repeat_id: "r"'
    text = network_text(
        'repeat_info { id: "r" times: 3 }',
        declare("x", -1, 3)
        + declare("y", -1, 3)
        + declare("h", -1, 3, more=loop)
        + declare("g", -1, 3, more=loop),
        declare(
            "w", 3, 3, kind="Parameter", more=f'{loop} initializer {{ type: "NormalAffineHe" multiplier: 1 }}'
        ),
        call("RepeatStart", "x g", "h", f"{loop} repeat_param {{ {loop} times: 3 }}"),
        call("Affine", "h w", "g", f"{loop} affine_param {{ base_axis: 1 }}"),
        call("RepeatEnd", "g", "y", f"repeat_param {{ {loop} times: 3 }}"),
    )
    text += 'executor { name: "run" network_name: "net" data_variable { variable_name: "x" }'
    text += ' output_variable { variable_name: "y" } }'
    return text_format.Parse(text, nnabla_pb2.NNablaProtoBuf()).SerializeToString()


def model_files():
    nn.clear_parameters()
    yield from [saved(training_contents()), with_a_loop()] * 20  # They have the most to get wrong.
    for build in GRAPHS.values():
        nn.clear_parameters()
        x = nn.Variable((2, 3, 4))
        yield saved(contents(build(x), x=x))
    for inputs, outputs in graphs_of_rows():
        network = {"name": "net", "batch_size": 1, "names": inputs, "outputs": outputs}
        executor = {"name": "run", "network": "net", "data": list(inputs), "output": list(outputs)}
        with contextlib.suppress(ValueError):
            yield saved({"networks": [network], "executors": [executor]})


def table_of(build, free_sizes):
    return parts(b"".join(capture_model(build, free_sizes)[0]))[0]


def compiled_tables():
    yield (TESTS / "deploy/version1.nbla").read_bytes()
    yield from (parts(internal.file(internal.result()))[0] for internal in CALLS)
    for inputs, outputs in graphs_of_rows():
        with contextlib.suppress(ValueError, RuntimeError):
            yield table_of(lambda ends=(inputs, outputs): ends, ())
    for seed in range(40):  # These have expressions and guards.
        nn.clear_parameters()
        yield table_of(Program(seed, 2).build, ("batch", "length"))
    speaker = nbla.onnx.load(voice())  # Its terms read elements, so it has segments.

    def speech(length):
        graph = speaker.graph(sizes={"length": length})
        return graph.inputs, graph.outputs

    yield from [table_of(speech, ("length",))] * 10


def arrays():
    for dtype, order in [("<f4", "C"), (">i8", "F"), ("?", "C"), ("<f2", "F"), ("u1", "C")]:
        for version in [(1, 0), (2, 0), (3, 0)]:
            stream = io.BytesIO()
            np.lib.format.write_array(stream, np.ones((2, 3), dtype, order), version)
            yield stream.getvalue()


def write_data_set(folder):
    """What the seeds name."""
    (folder / "matrix.csv").write_text("1,2\n3,4\n")
    np.save(folder / "matrix.npy", np.ones((2, 2)))
    np.save(folder / "image.npy", np.ones((1, 4, 4)))
    (folder / "samples.csv").write_text("x,label\n" + "image.npy,1\n" * 3)


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    root = Path(sys.argv[1])
    for reader, files in {
        "nnp": model_files(),
        "nbla": compiled_tables(),
        "npy": arrays(),
        "csv": CSV,
    }.items():
        (root / reader).mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(files):
            (root / reader / f"seed-{number}").write_bytes(content)
    write_data_set(root)
