from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import nbla as nn
import nbla.functions as F
from exporting import Runtime
from model_files import call, classifier, contents, declare, network_text, run_file
from nbla.formats.model_files import read_model
from nbla.networks.functions import portable_ops
from nbla.utils.save import save
from shortcuts import noise, same, value, var


@pytest.fixture
def saved(cli):
    x = nn.Variable((4, 1, 8, 8))
    save("m.nnp", contents(classifier(x), x=x))


def write_onnx(signature, body, name="m.onnx", **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in weights.items())
    onnx.save(model, name)
    return Runtime(model.SerializeToString())


def test_there_and_back_for_any_batch_size(cli, saved):
    assert cli("convert m.nnp m.onnx") == "Wrote m.onnx\n"
    cli("convert m.onnx back.nnp")
    runtime, x = Runtime("m.onnx"), noise(3, 1, 8, 8)
    want = value(classifier(var(x)))
    assert runtime.shapes["x"] == ["batch", 1, 8, 8]
    same(runtime(x=x)[0], want)
    same(run_file("back.nnp", 3, x=x), want)
    same(run_file("m.onnx", 3, x=x), want)
    back = read_model(["back.nnp"])
    assert {function.type for function in back.proto.network[0].function} <= portable_ops().keys()
    assert back.parameters.keys() == nn.get_parameters(grad_only=False).keys()


@pytest.mark.parametrize(
    ("flags", "opset", "ir_version", "batch"),
    [
        ("", 17, 8, "batch"),
        ("-b 2 -d opset_11 --ir_version 7", 11, 7, 2),
        ("-b -1 --define_version opset_tensorrt", 11, 6, "batch"),
        ("-d opset_7 --ir_version 3 -f -E 0", 7, 3, "batch"),
    ],
)
def test_flags(cli, saved, flags, opset, ir_version, batch):
    cli(f"convert -O ONNX {flags} m.nnp out")
    runtime, x = Runtime(Path("out").read_bytes()), noise(2, 1, 8, 8)
    assert (runtime.model.opset_import[0].version, runtime.model.ir_version) == (opset, ir_version)
    assert runtime.shapes["x"][0] == batch
    same(runtime(x=x)[0], value(classifier(var(x))))
    assert "Name:x" in cli("dump -I ONNX out")


def test_a_network_and_its_parameters_in_separate_files(cli, saved):
    cli("convert m.nnp m.h5")
    cli("convert --nnp-exclude-parameter m.nnp m.nntxt")
    cli("convert m.nntxt m.h5 m.onnx")
    x = noise(2, 1, 8, 8)
    same(Runtime("m.onnx")(x=x)[0], value(classifier(var(x))))


def test_parts(cli, saved):
    cli("convert -S 0-1,2- m.nnp m.onnx")
    first, second = (Runtime(str(path)) for path in sorted(Path().glob("m_*.onnx")))
    x = noise(2, 1, 8, 8)
    between = {entry.name: y for entry, y in zip(first.model.graph.output, first(x=x), strict=True)}
    same(second(**between)[0], value(classifier(var(x))))


def test_generators_and_a_slice_of_the_batch(cli):
    first_rows = "slice_param { start: 0 start: 0 stop: 150 stop: 2 step: 1 step: 1 }"
    parts = declare("x", -1, 2), declare("z", -1, 2), declare("h", -1, 2), declare("y", 150, 2)
    text = network_text(*parts, call("Add2", "x z", "h"), call("Slice", "h", "y", first_rows))
    Path("m.nntxt").write_text(
        text.replace("batch_size: 2", "batch_size: 256")
        + 'executor { name: "e" network_name: "net" data_variable { variable_name: "x" } '
        'generator_variable { variable_name: "z" type: "Constant" multiplier: 3 } '
        'output_variable { variable_name: "y" } }'
    )
    cli("convert m.nntxt m.onnx")
    assert Runtime("m.onnx").shapes["x"] == [256, 2]  # What follows the slice would differ below 150 rows.
    same(Runtime("m.onnx")(x=noise(256, 2))[0], noise(256, 2)[:150] + 3)
    cli("convert -b 300 m.nntxt m.onnx")
    same(Runtime("m.onnx")(x=noise(300, 2))[0], noise(300, 2)[:150] + 3)


def test_functions_that_cannot_be_exported_are_named(cli):
    x = nn.Variable((2, 3, 4, 4))
    save("m.nnp", contents(F.image_augmentation(F.random_erase(x)), x=x))
    message = cli.fails("convert m.nnp m.onnx")
    assert "/RandomErase (RandomErase): ONNX has nothing" in message
    assert "/ImageAugmentation (ImageAugmentation): ONNX has nothing" in message
    assert not Path("m.onnx").exists()
    assert cli("function_info -f ONNX m.nnp") == ""
    assert "Affine\n" in cli("function_info -f ONNX")


def test_symbolic_sizes(cli):
    runtime = write_onnx(
        "(float[n, steps, 3] x) => (float[n, steps, 2] y)", "y = MatMul(x, w)", w=noise(3, 2)
    )
    assert "--size steps=N" in cli.fails("convert m.onnx m.nnp")
    assert "no symbolic size 'time'" in cli.fails("convert --size time=3 m.onnx m.nnp")
    cli("convert --size steps=5 -b 4 m.onnx m.nnp")
    assert read_model(["m.nnp"]).proto.network[0].batch_size == 4
    same(run_file("m.nnp", 7, x=noise(7, 5, 3)), runtime(x=noise(7, 5, 3))[0])


def test_a_batch_size_that_is_folded_into_a_number_stays_fixed(cli, caplog):
    body = "s = Shape<end = 1>(x)  n = Cast<to = 1>(s)  y = Div(x, n)"
    write_onnx("(float[n, 3] x) => (float[n, 3] y)", body)
    cli("convert -b 4 m.onnx m.nnp")
    assert "batch size 4 alone" in caplog.text
    assert all(-1 not in v.shape.dim for v in read_model(["m.nnp"]).proto.network[0].variable)
    same(run_file("m.nnp", x=noise(4, 3)), noise(4, 3) / 4)


def test_from_onnx_to_onnx_where_a_size_must_be_fixed(cli, caplog):
    body = """
        y = Scan<num_scan_inputs = 1, body = step (float[3] a) => (float[3] b) { b = Add(a, a) }>(x)
    """
    write_onnx("(float[n, 3] x) => (float[n, 3] y)", body)
    cli("convert m.onnx one.onnx")
    assert "batch size 1 alone" in caplog.text
    assert Runtime("one.onnx").shapes["x"] == [1, 3]
    write_onnx("(float[n, m] x) => (float[n, m] y)", body.replace("[3]", "[m]"))
    assert "--size NAME=SIZE" in cli.fails("convert m.onnx two.onnx")
    cli("convert --size n=2 m.onnx two.onnx")
    same(Runtime("two.onnx")(x=noise(2, 5))[0], noise(2, 5) * 2)


def test_a_fixed_batch_size_can_be_replaced(cli):
    write_onnx("(float[1, 2, 3] x) => (float[1, 6] y)", "y = Reshape(x, s)", s=np.array([1, 6]))
    cli("convert -b 4 m.onnx m.nnp")
    same(run_file("m.nnp", x=noise(4, 2, 3)), noise(4, 6))


def test_integers_survive_both_ways(cli):
    body = "a = Mul(x, x)  b = Greater(a, x)  y = Where(b, a, x)"
    write_onnx("(int64[n, 2] x) => (int64[n, 2] y)", body)
    cli("convert m.onnx m.nnp")
    cli("convert m.nnp back.onnx")
    x = np.array([[2**30 + 1, 0], [-5, 1], [7, 9]])
    assert Runtime("back.onnx")(x=x)[0].tolist() == (x * x).tolist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("-d opset_6 m.nnp a.onnx", "opset must be from 7"),
        ("-d eleven m.nnp a.onnx", "such as opset_17"),
        ("--ir_version 5 m.nnp a.onnx", "IR version must be from 8"),
        ("-d opset_11 m.nnp a.nnp", "--define_version applies only"),
        ("--nnp-exclude-parameter m.nnp a.onnx", "does not apply"),
        ("--size n=2 m.nnp a.onnx", "only when an ONNX model is read"),
        ("-I ONNX m.nnp a.nnp", "not an ONNX model"),
        ("m.onnx m.nnp a.nnp", "cannot be merged"),
        ("-b 2 m.nbla a.onnx", "converted alone and whole"),
        ("gone.onnx a.nnp", "No such file"),
    ],
)
def test_mistakes(cli, saved, command, message):
    assert message in cli.fails(f"convert {command}")
    assert not list(Path().glob("a.*"))
