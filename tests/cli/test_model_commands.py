import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla.cli import COMMANDS
from nbla.formats.model_files import read_model
from nbla.utils.save import save


@pytest.fixture
def expected(cli):
    """Writes cnn.nnp and in.bin, and returns the model's output."""
    rng = np.random.RandomState(0)
    x = nn.Variable.from_numpy_array(rng.randn(1, 2, 5, 5).astype(np.float32))
    h = PF.convolution(x, 3, (3, 3), with_bias=False, name="a")
    h = F.relu(PF.batch_normalization(h, batch_stat=False, name="a"))
    h = PF.convolution(h, 3, (1, 1), name="b")
    h = h + PF.batch_normalization(
        h, batch_stat=False, name="b"
    )  # Two readers, so this one cannot be folded.
    y = PF.batch_normalization(PF.affine(h, 4, name="c"), batch_stat=False, name="c")
    for parameter in nn.get_parameters(grad_only=False).values():
        parameter.d = rng.uniform(0.5, 1.5, parameter.shape).astype(np.float32)
    network = {"name": "../net", "batch_size": 1, "outputs": {"y": y, "loss": F.mean(y)}, "names": {"x": x}}
    executor = {"name": "run", "network": "../net", "data": ["x"], "output": ["y"]}
    save("cnn.nnp", {"networks": [network], "executors": [executor]})
    x.d.tofile("in.bin")
    y.forward()
    return y.d.ravel()


def assert_infers(cli, model, expected, source="in.bin"):
    cli(f"infer -c {model} -o out {source}")
    np.testing.assert_allclose(np.fromfile("out_0.bin", np.float32), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "target",
    [
        "b.nntxt",
        "b.protobuf",
        "b.nnp",
        "b.nnp --nnp-parameter-h5",
        "b.nnp --nnp-parameter-nntxt",
        "b.nnp -E 0",
    ],
)
def test_convert_keeps_the_model(cli, expected, target):
    cli(f"convert cnn.nnp {target}")
    assert_infers(cli, target.split()[0], expected)


@pytest.mark.parametrize("parameters", ["p.h5", "p.safetensors"])
def test_convert_takes_apart_and_merges(cli, expected, parameters):
    cli(f"convert cnn.nnp {parameters}")
    cli("convert --nnp-exclude-parameter -b 7 cnn.nnp bare.nnp")
    bare = read_model(["bare.nnp"])
    assert not bare.parameters and bare.proto.network[0].batch_size == 7
    cli(f"convert bare.nnp {parameters} merged.nnp")
    assert_infers(cli, "merged.nnp", expected)


def test_the_parts_of_a_split_run_one_after_another(cli, expected):
    cli("convert -E 0 -S 0-2,3- cnn.nnp part.nnp")
    assert {name.split("/")[0] for name in read_model(["part_3_7.nnp"]).parameters} == {"b", "c"}
    cli("infer -c part_0_2.nnp -o middle in.bin")
    assert_infers(cli, "part_3_7.nnp", expected, "middle_0.bin")


def test_optimize_folds_what_it_may(cli, expected):
    cli("optimize cnn.nnp small.nnp")
    kinds = [function.type for function in read_model(["small.nnp"]).proto.network[0].function]
    assert kinds == ["Convolution", "ReLU", "Convolution", "BatchNormalization", "Add2", "Affine"]
    assert_infers(cli, "small.nnp", expected)


def test_parameters_survive_as_text(cli):
    arrays = {"a/b": np.float32([[0.1, 2], [-3e-9, 4]]), "../up~%": np.float32([1]), "scalar": np.float32(5)}
    for name, values in arrays.items():
        nn.parameter.set_parameter(name, nn.Variable.from_numpy_array(values))
    nn.save_parameters("p.protobuf")
    cli("decode_param -p p.protobuf -o text")
    assert Path("text/a~b.txt").read_text().splitlines()[:3] == ["(2, 2)", "0.10000000149011612", "2.0"]
    cli("encode_param -i text -p again.protobuf")
    again = read_model(["again.protobuf"]).parameters
    assert {name: p.values.tolist() for name, p in again.items()} == {
        k: v.tolist() for k, v in arrays.items()
    }
    Path("text/a~b.txt").write_text("(2, 2)\n1\n")
    assert "a~b.txt': the shape (2, 2) needs 4 values" in cli.fails("encode_param -i text -p again.protobuf")


def test_dump(cli, line_model, expected):
    lines = cli("dump -F line.nntxt").splitlines()
    assert f"  Optimizer[0]:  (In) Data      variable[0]: Name:{'x':30} Shape:[-1, 1]" in lines
    assert f"  Executor [0]:   Function[  0  ]:   Input1: Name: {'w':20} Shape: [1, 2]" in lines
    assert cli("dump -V --dump-limit 2 cnn.nnp").count("Variable[") == 2
    assert cli("dump -n y cnn.nnp").endswith("Shape: [-1, 4]\n")
    assert 'type: "Sgd"' in cli("dump -v line.nntxt")


def test_function_info(cli, expected):
    assert cli("function_info cnn.nnp -x Mean,Add2").split() == [
        "Affine",
        "BatchNormalization",
        "Convolution",
        "ReLU",
    ]
    Path("some.txt").write_text("Affine\n;ReLU\nTanh\n")
    cli("function_info -c some.txt -o list.txt")
    assert Path("list.txt").read_text() == "Affine\nTanh\n"
    assert "affine(x" in cli("function_info -q Affine")
    assert "ReLU, which 'some.txt' does not list" in cli.fails("convert -c some.txt cnn.nnp b.nnp")


def test_draw_graph(cli, expected):
    pytest.importorskip("graphviz")
    cli("draw_graph cnn.nnp -o pictures -f gv")
    assert "Convolution" in Path("pictures/___net.gv").read_text()


def test_plots(cli, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    pytest.importorskip("matplotlib")
    Path("a.series.txt").write_text("0 3\n1 2\n")
    Path("a.timer.txt").write_text("0 1 1 1\n1 2 1 3\n")
    cli("plot_series a.series.txt -l 'from $_ to $' -t Loss -T 5 -o a.svg")
    assert "from $_ to $" in Path("a.svg").read_text()
    cli("plot_timer a.timer.txt -e -u m -o a.png")
    assert (np.array(Image.open("a.png"))[..., :3] == (31, 119, 180)).all(axis=2).any()  # The curve's colour.
    assert "pass --outfile" in cli.fails("plot_series a.series.txt")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert a.nnb a.nnp", "read only by dump and infer"),
        ("convert line.nntxt a.c", "C source is written by compile"),
        ("convert line.nntxt a.tflite", "does not convert TensorFlow"),
        ("convert line.nntxt a.pb --enable-optimize-pb", "does not convert TensorFlow"),
        ("optimize a.pb b.pb", "does not convert TensorFlow"),
        ("upload token a.tar", "does not upload"),
        ("convert line.nntxt", "then the file to write"),
        ("convert line.nntxt a.h5", "holds only parameters"),
        ("convert line.nntxt a.doc", "cannot tell the format"),
        ("convert -E 4 line.nntxt a.nnp", "no executor 4"),
        ("convert -S 0-9 line.nntxt a.nnp", "within the functions 0-0"),
        ("dump gone.nnp", "'gone.nnp': No such file"),
        ("dump -n z line.nntxt", "no network has a variable named 'z'"),
        ("train -c line.nntxt", "required: -o/--outdir"),
        ("train -c line.nntxt -o line.csv", "is a file"),
        ("train -c line.nntxt -o out -C gpu", "no extension 'gpu'"),
        ("train -c line.nntxt -o out --seed -1", "seed_value must be between"),
        ("forward -c line.nntxt -d line.csv -o out -b 0", "at least 1"),
        ("trian", "invalid choice: 'trian'"),
    ],
)
def test_a_mistake_gets_one_line(cli, line_model, command, message):
    assert message in cli.fails(command)


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    assert cli(f"{command} --help").startswith(f"usage: nbla {command}")


def test_the_package_runs_as_a_program():
    def run(*words):
        return subprocess.run(
            [sys.executable, "-m", "nbla", *words], capture_output=True, text=True, timeout=60
        )

    version, upload = run("version"), run("upload")
    assert (version.returncode, version.stdout[:15]) == (0, "Version:1.39.0,")
    assert (upload.returncode, upload.stderr.count("\n")) == (1, 1)
