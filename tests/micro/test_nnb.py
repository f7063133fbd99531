"""NNB files and CSRC, checked through nbla's own reader. nnb/ has files that nnabla 1.39 wrote."""

import re
import shlex
import struct
from pathlib import Path

import numpy as np
import pytest
import yaml

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla.cli import main
from nbla.formats import FormatError
from nbla.micro.nnb.encoding import decode
from nbla.micro.nnb.simulation import run
from nnb_models import MODELS, write_model

RECORDED = Path(__file__).with_name("nnb")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NBLA_TRACEBACK", raising=False)

    def call(line, fails=False):
        status = main(shlex.split(line))
        printed = capsys.readouterr()
        assert bool(status) == fails, printed.err
        return printed.err if fails else printed.out

    return call


def prepare(name):
    inputs, outputs = write_model("m.nnp", *MODELS[name])
    np.save("samples.npy", inputs[:4])
    return inputs[:4], outputs[:4]


def read(path="m.nnb"):
    return decode(Path(path).read_bytes())


def results(network, inputs):
    return np.array([run(network, [x])[0] for x in inputs])


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def check_for_traps(network):
    for f in network.functions:
        x, y = f.inputs[0], f.outputs[0]
        assert f.kind != "BatchMatmul"
        assert y.buffer not in [v.buffer for v in f.inputs]
        assert (
            min([f.arguments.get("axis", 0), f.arguments.get("base_axis", 0), *f.arguments.get("axes", ())])
            >= 0
        )
        assert not f.arguments.get("batch_stat")
        if f.kind.endswith(("Affine", "Convolution")):
            assert len(f.inputs) == 3
        if x.format.is_fixed and {v.format.kind for v in f.inputs} == {y.format.kind}:
            assert f.kind not in ("AddScalar", "MulScalar", "Div2", "Sum")
            if f.kind in ("Add2", "Sub2"):
                assert x.format == f.inputs[1].format <= y.format
            if f.kind.endswith(("Affine", "Convolution")):
                assert f.inputs[2].format == y.format


@pytest.mark.parametrize("name", MODELS)
def test_a_file_gives_the_outputs_of_its_model(cli, name):
    inputs, outputs = prepare(name)
    cli("convert -b 2 m.nnp m.nnb")
    np.testing.assert_allclose(results(read(), inputs), outputs, rtol=1e-5, atol=1e-5)
    check_for_traps(read())

    printed = cli("convert -b 2 m.nnp m.nnb -T FIXED16 --samples samples.npy")
    network = read()
    check_for_traps(network)
    assert network.outputs[0].format.kind == "FIXED16"
    measured = error(results(network, inputs), outputs)
    assert 0 < measured < 2e-3
    assert float(re.search(r"([\d.]+)%", printed)[1]) == pytest.approx(100 * measured, abs=0.006)


def test_the_level_is_the_lowest_that_serves(cli):
    prepare("lenet")
    assert "version 2, API level 1\n" in cli("convert m.nnp m.nnb")
    assert struct.unpack_from("<II", Path("m.nnb").read_bytes()) == (2, 1)
    assert read().inputs[0].shape == (1, 1, 10, 10)
    cli("convert m.nnp m.nnb --api 39 -d nnb_3 -b -1")
    assert (read().version, read().level, read().inputs[0].shape[0]) == (3, 39, 2)
    prepare("channels_last")
    assert "API level 4\n" in cli("convert m.nnp m.nnb")
    assert "must be from 4" in cli("convert m.nnp m.nnb --api 3", fails=True)
    assert "to 44" in cli("convert m.nnp m.nnb --api 45", fails=True)


def test_channels_last_is_transposed_once_and_normalization_is_folded(cli):
    prepare("channels_last")
    cli("convert m.nnp m.nnb")
    kinds = [f.kind for f in read().functions]
    assert kinds[:5] == ["Transpose", "Convolution", "ReLU", "Convolution", "Add2"]
    assert "Transpose" not in kinds[1:-2]


def test_the_printed_memory_is_that_of_the_file(cli):
    prepare("perceptron")
    printed = cli("convert m.nnp m.nnb")
    assert f"Flash: {Path('m.nnb').stat().st_size} bytes" in printed
    assert "RAM:   64 bytes" in printed  # two buffers of 8 floats
    assert "RAM:   16 bytes" in cli("convert m.nnp m.nnb -T FIXED8_4")
    assert read().buffer_bytes == [8, 8]


def test_settings_give_types_and_implementations(cli):
    inputs, outputs = prepare("lenet")
    cli("nnb_template -b 2 m.nnp s.yaml -T FIXED16 --samples samples.npy")
    settings = yaml.safe_load(Path("s.yaml").read_text())
    assert (settings["variables"]["x"], settings["variables"]["a/conv/W"]) == ("FIXED16_14", "FIXED16_15")
    # A convolution of mixed types would be misread.
    settings["variables"] |= {"x": "FLOAT32", "b/conv/W": "FIXED8", "c/affine/b": "FIXED16_3"}
    first = next(iter(settings["functions"]))
    settings["functions"][first]["implement"] = 7
    Path("s.yaml").write_text(yaml.safe_dump(settings))
    cli("convert -b 2 m.nnp m.nnb -s s.yaml")
    network = read()
    check_for_traps(network)
    assert [f.implementation for f in network.functions if f.kind == "Convolution"] == [7, 0]
    assert [x.shape for x, _ in network.constants() if str(x.format) == "FIXED8_8"] == [(4, 4, 3, 3)]
    assert error(results(network, inputs), outputs) < 0.01


def test_fixed8_pooling_over_three_axes_is_rescaled_by_a_conversion(cli):
    inputs, outputs = write_model("m.nnp", lambda x: F.sum_pooling(x, (2, 2, 2)), (2, 2, 2, 4))
    np.save("samples.npy", inputs)
    cli("convert -b 2 m.nnp m.nnb -T FIXED8 --samples samples.npy")
    assert [(f.kind, f.outputs[0].format.kind) for f in read().functions] == [
        ("SumPooling", "FLOAT32"),
        ("Identity", "FIXED8"),
    ]
    assert error(results(read(), inputs), outputs) < 0.03


def test_binary_weights_take_a_bit_each(cli):
    inputs, outputs = prepare("binary")
    Path("s.yaml").write_text("variables: {a/bicon_conv/Wb: SIGN, b/bwn_affine/Wb: SIGN}")
    cli("convert -b 2 m.nnp m.nnb -s s.yaml")
    assert [x.bytes for x, _ in read().constants() if x.format.kind == "SIGN"] == [4, 16]
    np.testing.assert_allclose(results(read(), inputs), outputs, atol=1e-5)


def test_an_onnx_model_converts(cli):
    inputs, outputs = prepare("mobile")
    cli("convert m.nnp m.onnx")
    cli("convert -b 2 m.onnx m.nnb")
    np.testing.assert_allclose(results(read(), inputs), outputs, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: F.sin(x) + F.cumsum(x, 1), r"for Sin \(function '.*'\); CumSum"),
        (lambda x: PF.embed(F.greater_scalar(x, 0), 2, 3), "for Embed"),
        (lambda x: F.max(x, 1, only_index=True), "for Max"),
        (lambda x: F.dropout(x), "for Dropout"),
        (lambda x: F.sort(x), "for Sort"),
    ],
)
def test_what_the_runtime_lacks_is_refused_by_name(cli, build, message):
    write_model("m.nnp", build, (2, 3, 4))
    assert re.search(message, cli("convert m.nnp m.nnb", fails=True))
    assert re.search(message, cli("convert -O CSRC m.nnp c", fails=True))
    assert [path.name for path in Path().iterdir()] == ["m.nnp"]


@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        ("-T FIXED8", "", "'x' is FIXED8 without fraction bits"),
        ("-T FIXED8_16", "", "got 'FIXED8_16'"),
        ("-d opset_17", "", "does not apply when NNB"),
        ("-b 3 --samples samples.npy", "", "fill the shape (3, 6)"),
        ("-O CSRC -T FIXED8_4", "", "applies only when NNB is written"),
        ("-s s.yaml", "variables: {z: FIXED8_4}", "'z' is none of the model's variables"),
        ("-s s.yaml", "variables: {a/affine/W: SIGN}", "all 1 or -1"),
        ("-s s.yaml", "variables: [", "'s.yaml': it is not YAML"),
        ("-s s.yaml", "- x", "expected a mapping"),
    ],
)
def test_bad_requests_are_refused(cli, flags, settings, message):
    prepare("perceptron")
    Path("s.yaml").write_text(settings)
    assert message in cli(f"convert m.nnp m.nnb {flags}", fails=True)
    assert not Path("m.nnb").exists()


@pytest.mark.parametrize(
    ("name", "file", "flags", "tolerance"),
    [("residual", "residual.nnb", "", 1e-6), ("lenet", "lenet_fixed8.nnb", "-T FIXED8_5 -d nnb_3", 0)],
)
def test_files_of_nnabla_give_the_same_outputs(cli, name, file, flags, tolerance):
    inputs, _ = prepare(name)
    cli(f"convert -b 2 m.nnp m.nnb {flags}")
    assert error(results(read(), inputs), results(read(RECORDED / file), inputs)) <= tolerance


def test_fixed_point_has_the_bits_of_the_runtime(cli):
    """The file has what Sony's runtime gave for the first four batches."""
    inputs, _ = prepare("lenet")
    found = results(read(RECORDED / "lenet_fixed8.nnb"), inputs)
    np.testing.assert_array_equal(found.ravel(), np.load(RECORDED / "lenet_fixed8_outputs.npy"))


def test_dump_and_infer_read_a_file(cli):
    inputs, outputs = prepare("perceptron")
    cli("convert -b 2 m.nnp m.nnb")
    listing = cli("dump -F -V m.nnb")
    assert "Input[0]: Name: 0 Type: FLOAT32 Shape: [2, 6]" in listing
    assert "Affine(0, 1, 2) -> 3 base_axis=1" in listing
    inputs[0].tofile("x.bin")
    cli("infer -c m.nnb x.bin -o y")
    np.testing.assert_allclose(np.fromfile("y_0.bin", np.float32), outputs[0].ravel(), atol=1e-6)
    Path("m.nnb").write_bytes(Path("m.nnb").read_bytes()[:-8])
    assert "'m.nnb': its header promises" in cli("dump m.nnb", fails=True)


@pytest.mark.parametrize("file", ["residual.nnb", "lenet_fixed8.nnb"])
def test_a_damaged_file_runs_or_gets_a_format_error(file):
    words, random, refusals = np.fromfile(RECORDED / file, "<i4"), np.random.default_rng(0), 0
    for _ in range(400):
        damaged = words.copy()
        damaged[random.integers(len(words))] = random.choice([0, 1, 2, 3, 5, -1, -3, 1000, 2**31 - 1])
        try:
            network = decode(damaged.tobytes())
            run(network, [np.ones(x.shape, np.float32) for x in network.inputs])
        except FormatError:
            refusals += 1
    assert refusals > 100


def test_csrc_has_the_names_of_nnabla_and_nothing_else_of_the_model(cli):
    def build(x):
        weight = nn.parameter.get_parameter_or_create('*/ "w\n#', (2, 3), np.zeros((2, 3)))
        return F.affine(x, weight)

    write_model("m.nnp", build, (1, 2), name="../Main Net;$(x)")
    assert "Flash: 36 bytes" in cli("convert -O CSRC m.nnp c")
    files = {path.name: path.read_text() for path in Path("c").iterdir()}
    parts = ("inference.c", "inference.h", "parameters.c", "parameters.h", "example.c")
    assert files.keys() == {"GNUmakefile", *(f"Main_Net_x_{part}" for part in parts)}
    assert "int nnablart_main_net_x_inference(void *context);" in files["Main_Net_x_inference.h"]
    assert "#define NNABLART_MAIN_NET_X_OUTPUT0_SIZE (3)" in files["Main_Net_x_inference.h"]
    assert not [text for text in files.values() if '"w\n' in text or "Net;" in text]
    stored = re.findall(r"(-?[\d.e-]+)f,", files["Main_Net_x_parameters.c"])
    weight = np.random.RandomState(1).uniform(-0.4, 0.4, (2, 3)).astype(np.float32)
    np.testing.assert_array_equal(np.array(stored, np.float32), [*weight.T.flat, 0, 0, 0])
