import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from model_files import call, classifier, contents, declare, network_text, training_contents
from nbla import deploy
from nbla.utils.save import save
from shortcuts import count, noise, same, value, var
from systems import EXE, ON_WINDOWS


def test_a_batch_size_that_was_fixed_stays_so(cli):
    x = nn.Variable((2, 1, 4, 4))
    save("m.nnp", contents(classifier(x), x=x), variable_batch_size=False)
    assert "which takes x (2, 1, 4, 4)" in cli("compile m.nnp -o m.nbla")


def test_an_nnp_becomes_a_program_for_any_batch_size(cli):
    x = nn.Variable((2, 1, 4, 4))
    save("m.nnp", contents(classifier(x), x=x))
    assert "which takes x (N, 1, 4, 4)" in cli("compile m.nnp -o program")
    np.save("x.npy", noise(5, 1, 4, 4))
    subprocess.run(["./program", "x.npy", "-o", "y.npy"], env={}, check=True)
    same(np.load("y.npy"), value(classifier(var(noise(5, 1, 4, 4)))))

    cli("compile m.nnp -o m.nbla")
    cli("compile m.nbla -o again")
    assert Path(f"again{EXE}").read_bytes() == Path(f"program{EXE}").read_bytes()


def test_a_network_for_one_batch_size_says_so(cli, caplog):
    x = nn.Variable((4, 2))
    save("m.nnp", contents(x[1:3] * 2, x=x))
    assert "which takes x (4, 2)" in cli("compile m.nnp -o m.nbla")
    same(deploy.load("m.nbla")(count(4, 2)), 2 * count(4, 2)[1:3])
    assert "fixed, so it cannot be 2" in cli.fails("compile m.nnp -o m.nbla -b 2")

    parts = (
        declare("x", -1, 2),
        declare("y", 2, 2),
        call("Reshape", "x", "y", "reshape_param { shape { dim: [2, 2] } }"),
    )
    Path("m.nntxt").write_text(network_text(*parts))
    assert "which takes x (2, 2)" in cli("compile m.nntxt -o m.nbla")
    assert "Compiled for the batch size 2 alone" in caplog.text


def test_the_choice_of_executor_network_parameters_and_batch_sizes(cli):
    save("m.nnp", training_contents())
    cli("compile m.nnp -o m.nbla --network train -b 2 -b 6")
    model = deploy.load("m.nbla")
    assert [port.name for port in model.inputs + model.outputs] == ["x", "t", "loss"]
    with pytest.raises(ValueError, match="2 or 6"):
        model(noise(3, 1, 4, 4), np.zeros((3, 1)))

    nn.get_parameters()["head/affine/b"].d = [1, 2, 3]
    nn.save_parameters("other.h5")
    cli("compile m.nnp -o m.nbla --executor run -p other.h5")
    same(deploy.load("m.nbla")(noise(3, 1, 4, 4)), value(classifier(var(noise(3, 1, 4, 4)))))


def test_generated_inputs_become_part_of_the_model(cli):
    network = network_text(*(declare(name, -1, 2) for name in "xgy"), call("Add2", "x g", "y"))
    results = {}
    for kind in ("Constant", "Range", "Uniform", "Normal"):
        Path("m.nntxt").write_text(f"""{network} executor {{ name: "e" network_name: "net"
            data_variable {{ variable_name: "x" }} output_variable {{ variable_name: "y" }}
            generator_variable {{ variable_name: "g" type: "{kind}" multiplier: 3 }} }}""")
        cli("compile m.nntxt -o m.nbla")
        results[kind] = deploy.load("m.nbla")(np.ones((5000, 2))) - 1
    same(results["Constant"], np.full((5000, 2), 3))
    same(results["Range"], 3 * (count(5000, 2) - 1))
    same([results["Uniform"].min(), results["Uniform"].max(), results["Normal"].std()], [-3, 3, 3], rtol=0.1)


SEQUENCES = """
<ir_version: 8, opset_import: ["" : 17]>
sequences (int64[batch, length] ids, bool[batch, length] mask)
    => (double[batch, 2] total, int64[batch, length] next)
<double[3, 2] table = {1, 2, 3, 4, 5, 6.000000001}, int64[1] one = {1}, int64 big = {4000000000000000001}>
{
    rows = Gather(table, ids)
    total = ReduceSum<keepdims = 0>(rows, one)
    shape = Shape(ids)
    filled = Expand(big, shape)
    raised = Add(ids, filled)
    next = Where(mask, raised, ids)
}"""


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ("", (3, 7)),
        ("--size length=4", (5, 4)),
        ("--shape ids=N,4 --shape mask=N,4", (1, 4)),
        ("--size batch=2", (2, 9)),
    ],
)
def test_an_onnx_model_with_symbolic_sizes_and_wide_types(cli, flags, shape):
    onnx.save(onnx.parser.parse_model(SEQUENCES), "m.onnx")
    cli(f"compile m.onnx -o program {flags}")
    ids, mask = np.random.RandomState(0).randint(0, 3, shape), noise(*shape) > 0
    np.save("ids.npy", ids)
    np.save("mask.npy", mask)
    subprocess.run(
        ["./program", "ids.npy", "mask.npy", "-o", "total.npy", "-o", "next.npy"], env={}, check=True
    )
    same(np.load("total.npy"), np.array([[1, 2], [3, 4], [5, 6.000000001]])[ids].sum(1), rtol=1e-14, atol=0)
    assert np.array_equal(np.load("next.npy"), ids + mask * 4000000000000000001)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.nnp -o p", "'absent.nnp': No such file"),
        ("damaged.nnp -o p", "cannot load 'damaged.nnp'"),
        ("damaged.onnx -o p", "cannot load 'damaged.onnx'"),
        ("damaged.nbla -o p", "cannot load 'damaged.nbla'"),
        ("m.nnp -o m.nnp", "would replace 'm.nnp'"),
        ("m.nnp -o absent/p", f"'absent/p{EXE}': No such file"),
        ("m.nnp -o .", "'.': Permission denied" if ON_WINDOWS else "Is a directory"),
        ("m.nnp -o m.onnx", "is the name of a model"),
        ("m.nnp -o p --executor other", "the choice is ['run']"),
        ("m.nnp -o p --size length=3", "for ONNX models"),
        ("m.onnx -o p --size width=3", "the choice is ['batch', 'length']"),
        ("m.onnx -o p --size length", "expected NAME="),
        ("m.onnx -o p --size length=3 --shape ids=N", "'ids' must have the shape"),
    ],
)
def test_mistakes(cli, line, message):
    x = nn.Variable((2, 3))
    save("m.nnp", contents(F.relu(x), x=x))
    onnx.save(onnx.parser.parse_model(SEQUENCES), "m.onnx")
    for suffix in ("nnp", "onnx", "nbla"):
        Path(f"damaged.{suffix}").write_bytes(b"\xff" * 100)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli.fails(f"compile {line}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_precision_with_samples(cli):
    x = nn.Variable((2, 256))
    save("m.nnp", contents(PF.affine(x, 128), x=x))
    np.save("samples.npy", noise(5, 256))
    cli("compile m.nnp -o plain.nbla")
    assert "on 5 samples (weights: 1 in int8)" in cli(
        "compile m.nnp -o m.nbla --precision int8 --samples samples.npy"
    )
    assert Path("m.nbla").stat().st_size < 0.3 * Path("plain.nbla").stat().st_size
    y, expected = (deploy.load(name)(noise(3, 256)) for name in ("m.nbla", "plain.nbla"))
    assert 0 < np.abs(y - expected).max() < 0.05 * expected.std()
    line = "compile m.nnp -o m.nbla --precision int8 -b 2 --samples samples.npy --max-error 0.004"
    assert "on 2 samples (weights: 1 in bfloat16)" in cli(line)

    np.save("short.npy", noise(5, 255))
    assert "sample 0 does not fit" in cli.fails(
        "compile m.nnp -o n.nbla --precision int8 --samples short.npy"
    )
    assert "max_error needs samples" in cli.fails("compile m.nnp -o n.nbla --precision int8 --max-error 0.1")
    assert "compiled already" in cli.fails("compile plain.nbla -o n.nbla --precision int8")
