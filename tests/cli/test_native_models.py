"""nbla-native infer and dump read what the Python commands read, and give the same results."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import nbla as nn
from model_files import call, classifier, contents, declare, network_text, training_contents
from native_utils import native, native_fails, native_infer, needs_utils
from nbla.formats.model_files import read_model
from nbla.utils.nnp_graph import NnpLoader
from nbla.utils.save import save
from onnx_models import from_text
from shortcuts import noise, same

pytestmark = needs_utils

LOOP = 'repeat_id: "r"'
NESTED = 'repeat_id: "o" repeat_id: "r"'
RECURRENT = 'recurrent_param { repeat_id: "r" length: 3 axis: 1 }'


def weight(name, *shape, kind="Normal", more=""):
    return declare(
        name, *shape, kind="Parameter", more=f'{more} initializer {{ type: "{kind}" multiplier: 2 }}'
    )


def generated(name, kind):
    return f'generator_variable {{ variable_name: "{name}" type: "{kind}" multiplier: 3 }}'


def write_model(*parts, executor="", x=(-1, 3), y=(-1,)):
    Path("m.nntxt").write_text(
        network_text(declare("x", *x), declare("y", *y), *parts)
        + f"""executor {{ name: "run" network_name: "net" {executor}
                data_variable {{ variable_name: "x" }} output_variable {{ variable_name: "y" }} }}"""
    )


def compare(cli, shape, flags="", model="m.nntxt"):
    if model == "m.nntxt" and "initializer" in Path(model).read_text("latin-1"):
        NnpLoader(model).get_network("net", shape[0])
        nn.save_parameters("initial.h5")
        flags += " -p initial.h5"
    ours = native_infer(model, noise(*shape), flags=f"-b {shape[0]} {flags}")
    cli(f"infer -c {model} -b {shape[0]} {flags} -o python in0.bin")
    assert ours.size
    same(ours, np.fromfile("python_0.bin", np.float32))


LOOPS = {
    "recurrent": [
        'repeat_info { id: "r" times: 3 }',
        weight("start", 1),
        *(declare(name, -1, more=LOOP) for name in ("step", "before", "total")),
        call("RecurrentInput", "x", "step", LOOP + RECURRENT),
        call("Delay", "total start", "before", LOOP + RECURRENT),
        call("Add2", "step before", "total", LOOP),
        call("RecurrentOutput", "total", "y", RECURRENT),
    ],
    "nested": [
        'repeat_info { id: "o" times: 2 } repeat_info { id: "r" times: 3 }',
        weight("w{o}", 1, 3, more=NESTED),
        *(declare(name, -1, 3, more='repeat_id: "o"') for name in "ad"),
        *(declare(name, -1, 3, more=NESTED) for name in "bc"),
        call("RepeatStart", "x d", "a", 'repeat_id: "o" repeat_param { repeat_id: "o" }'),
        call("RepeatStart", "a c", "b", NESTED + 'repeat_param { repeat_id: "r" }'),
        call("Sub2", "w{o} b", "c", NESTED),
        call("RepeatEnd", "c", "d", 'repeat_id: "o" repeat_param { repeat_id: "r" }'),
        call("RepeatEnd", "d", "y", 'repeat_param { repeat_id: "o" }'),
    ],
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops(cli, name):
    write_model(*LOOPS[name])
    compare(cli, (4, 3))
    for flags in ("-F -V", "-F -V --nnp-no-expand-network", "-E 0 -V"):
        assert native(f"dump m.nntxt {flags}") == cli(f"dump m.nntxt {flags}")


@pytest.mark.parametrize(
    "kind",
    [
        "Normal",
        "NormalAffineHe",
        "NormalConvolutionHeBackward",
        "UniformCLConvGlorot",
        "UniformAffineHeForward",
        "Range",
        "Constant",
    ],
)
def test_initializers(cli, kind):
    write_model(weight("first", 3), weight("w", 7, 5, 2, 3, kind=kind), call("Add2", "x w", "y"))
    with open("m.nntxt", "a") as text:  # With no epochs, training saves the initial values.
        text.write(f"""optimizer {{ name: "o" network_name: "net" {generated("x", "Constant")}
            solver {{ type: "Sgd" }} loss_variable {{ variable_name: "y" }}
            parameter_variable {{ variable_name: "w" learning_rate_multiplier: 1 }} }}""")
    native("train -c m.nntxt -o native")
    cli("train -c m.nntxt -o python")
    same(*(read_model([f"{folder}/results.nnp"]).parameters["w"].values for folder in ("native", "python")))


# Each takes x of shape (batch, 2, 6, 6), and leaves out all arguments that it can.
SPARSE = {
    "Convolution": ([(3, 2, 3, 3)], "convolution_param { base_axis: 1 }"),
    "Deconvolution": ([(2, 3, 3, 3)], "deconvolution_param { base_axis: 1 }"),
    "DepthwiseConvolution": ([(2, 3, 3)], "depthwise_convolution_param { base_axis: 1 }"),
    "DepthwiseDeconvolution": ([(2, 3, 3)], "depthwise_deconvolution_param { base_axis: 1 }"),
    "FusedConvolution": ([(3, 2, 3, 3), (3, 3, 4, 4)], "fused_convolution_param { base_axis: 1 }"),
    "MaxPooling": ([], "max_pooling_param { kernel { dim: [2, 3] } }"),
    "SoftPlus": ([], ""),
    "Softmax": ([], "softmax_param {}"),
    "Pad": ([], "pad_param { pad_width: [1, 2] }"),
    "Dropout": ([], "dropout_param { p: 0.5 seed: -1 }"),
    "Reshape": ([], "reshape_param { shape { dim: [-1, 2, -1] } }"),
    "Slice": ([], "slice_param { start: [0, 0, 1, 0] stop: [2, 1, 3, 6] step: [1, 1, 1, 2] }"),
}


@pytest.mark.parametrize("kind", SPARSE)
def test_arguments_that_are_left_out_or_follow_the_batch(cli, kind):
    shapes, arguments = SPARSE[kind]
    names = [f"w{index}" for index in range(len(shapes))]
    weights = (weight(name, *shape) for name, shape in zip(names, shapes, strict=True))
    write_model(
        *weights, call(kind, " ".join(["x", *names]), "y", arguments), x=(-1, 2, 6, 6), y=(-1, 1, 1, 1)
    )
    compare(cli, (3, 2, 6, 6))


@pytest.mark.parametrize("summary", ["", "std", "last"])
@pytest.mark.parametrize("kind", ["Normal", "Uniform", "Range", "Constant"])
def test_generators_and_repeated_evaluations(cli, kind, summary):
    settings = f'num_evaluations: 4 repeat_evaluation_type: "{summary}" {generated("z", kind)}'
    write_model(declare("z", -1, 3), call("Mul2", "x z", "y"), executor=settings)
    compare(cli, (5, 3))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_text_as_editors_save_it(cli, encoding, newline):
    write_model("# größer\n", declare("é", -1, 3), call("Abs", "x", "é"), call("Sin", "é", "y"))
    expected = cli("dump m.nntxt -F")
    Path("m.nntxt").write_text(Path("m.nntxt").read_text(), encoding, newline=newline)
    assert native("dump m.nntxt -F") == expected


@pytest.fixture
def saved(cli):
    x = nn.Variable((2, 1, 4, 4))
    save("m.nnp", contents(classifier(x), x=x))


def test_parameters_from_another_file_and_half_precision(cli, saved):
    nn.get_parameters()["head/affine/b"].d = 7
    nn.save_parameters("p.protobuf")
    compare(cli, (3, 1, 4, 4), "-p p.protobuf", "m.nnp")
    write_model(call("Sin", "x", "y"))
    Path("m.nntxt").write_text(
        Path("m.nntxt").read_text() + 'global_config { default_context { backends: "cpu:half" } }'
    )
    compare(cli, (2, 3))


def test_extensions_keep_large_integers(cli):
    text = """m (int64[batch, 3] x) => (float[batch, 3] y) {
        square = Mul(x, x) rest = Mod(square, prime) y = Cast<to=1>(rest) }"""
    Path("m.onnx").write_bytes(from_text(text, prime=1009).SerializeToString())
    cli("convert m.onnx m.nnp")
    assert "TypedBinary" in native("dump -F m.nnp")
    x = np.arange(2**30, 2**30 + 6, dtype=np.int32)
    x.tofile("x.bin")
    native("infer -c m.nnp -t int32 -b 2 -o y x.bin")
    same(np.fromfile("y_0.bin", np.float32), x.astype(np.int64) ** 2 % 1009)


def test_an_archive_as_macos_packs_it(cli, saved):
    with zipfile.ZipFile("m.nnp") as source, zipfile.ZipFile("b.NNP", "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(f"model/{name}", source.read(name))
            target.writestr(f"__MACOSX/model/._{name}", b"\0\5")
    compare(cli, (2, 1, 4, 4), model="b.NNP")


def test_input_types_and_printing(cli):
    write_model(call("MulScalar", "x", "y", "mul_scalar_param { val: 0.5 }"))
    np.arange(6, dtype=np.uint8).tofile("x.bin")
    assert native("infer x.bin --config=m.nntxt --data_t uint8 -b -1") == "[[0 0.5 1]\n [1.5 2 2.5]]\n"
    assert "takes 12 bytes, as float32 of shape (1, 3), but 'x.bin' has 6" in native_fails(
        "infer -c m.nntxt x.bin"
    )
    assert "a file for each of the inputs ['x'], got 2" in native_fails("infer -c m.nntxt x.bin x.bin")


@pytest.mark.parametrize(
    "words",
    ["m.nnp", "m.nnp -F -V", "m.nnp -FV --dump-limit 2", "m.nnp -n x", "m.nnp -E 0 -F", "p.h5", "p.h5 m.nnp"],
)
def test_dump(cli, words):
    save("m.nnp", training_contents(), include_solver_state=True)
    nn.save_parameters("p.h5")
    assert native(f"dump {words}") == cli(f"dump {words}")


def test_a_verbose_dump_is_the_model(cli):
    save("m.nnp", training_contents())
    Path("again.nntxt").write_text(native("dump -v m.nnp"))
    assert cli("dump -v again.nntxt") == cli("dump -v m.nnp")


@pytest.mark.parametrize("command", ["infer", "dump", "train"])
def test_the_flags_are_those_of_python(cli, command):
    def flags(text):
        return set(re.findall(r"(?:^  |, )(--?[A-Za-z][\w-]*)", text, re.MULTILINE)) | set(
            re.findall(r"^ {6}(--[\w-]+)", text, re.MULTILINE)
        )

    assert flags(native(f"{command} --help")) == flags(cli(f"{command} --help"))


def test_the_launcher_becomes_the_program():
    launch = [sys.executable, "-c", "from nbla.cli.native import main; main()", "dump", "missing.nnp"]
    done = subprocess.run(launch, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.strip()) == (1, native_fails("dump missing.nnp"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forward", "must be train, infer or dump"),
        ("infer x.bin", "--config is required"),
        ("infer -c m.nnp", "INPUT is required"),
        ("infer x.bin -c", "-c needs a value"),
        ("infer -c m.nnp -b 0 x.bin", "--batch_size must be at least 1"),
        ("infer -c m.nnp -t int8 x.bin", "--data_type must be"),
        ("dump -Fz m.nnp", "unrecognized argument: -z"),
        ("dump --colour m.nnp", "unrecognized argument: --colour"),
        ("train -c m.nnp -o out --seed x", "--seed must be a whole number"),
    ],
)
def test_wrong_flags(cli, line, message):
    assert message in native_fails(line, status=2)


WRONG_NETWORKS = {
    "line 6: ": ["colour: 3"],
    "no function of the type 'Fourier'": [call("Fourier", "x", "y")],
    "uses 'z', which is not declared": [call("Sin", "z", "y")],
    "'x' is declared twice": [declare("x")],
    "already has a source": [call("Sin", "x", "y"), call("Cos", "x", "y")],
    "depends on its own output": [call("Add2", "x y", "y")],
    "function 'to_y': Sin takes the inputs ['x'], got 2 inputs": [call("Sin", "x x", "y")],
    "function 'to_y': affine: ": [
        weight("w", 4, 2, kind="Constant"),
        call("Affine", "x w", "y", "affine_param { base_axis: 1 }"),
    ],
    "Split gives 3 outputs, but 1 are listed": [call("Split", "x", "y", "split_param { axis: 1 }")],
    "'z' needs a data_variable": [declare("z", 1), call("Add2", "x z", "y")],
    "unknown initializer 'NormalHe'": [weight("w", 1, kind="NormalHe")],
    "no negative size": [weight("w", -1)],
    "limit of 1073741824 values": [weight("w", 2**20, 2**20)],
    "needs a repeat_info": [declare("z", more=LOOP)],
    "the limits are 1000000": [f'repeat_info {{ id: "r" times: {2**62} }}', declare("z", more=LOOP)],
}


@pytest.mark.parametrize("message", WRONG_NETWORKS)
def test_wrong_networks(cli, message):
    write_model(*WRONG_NETWORKS[message])
    np.zeros(3, np.float32).tofile("x.bin")
    assert message in native_fails("infer -c m.nntxt x.bin")


def test_a_long_chain_needs_no_deep_stack(cli):
    loop = ['repeat_info { id: "r" times: 20000 }', *(declare(name, -1, 3, more=LOOP) for name in "ab")]
    control = 'repeat_param { repeat_id: "r" }'
    step = call("AddScalar", "a", "b", LOOP + "add_scalar_param { val: 1 }")
    write_model(
        *loop, call("RepeatStart", "x b", "a", LOOP + control), step, call("RepeatEnd", "b", "y", control)
    )
    same(native_infer("m.nntxt", [[0, 1, 2]]), [20000, 20001, 20002])


def test_wrong_files(cli, saved):
    whole = Path("m.nnp").read_bytes()
    wrong = {
        "empty.nnp": (b"", "the file is empty"),
        "short.nnp": (whole[:-40], "cut short"),
        "changed.nnp": (whole.replace(b"Convolution", b"Convolutiom", 1), "in network.nntxt: .*CRC"),
        "zip.h5": (whole, "not an HDF5 file"),
        "zip.protobuf": (whole, "not a protobuf file"),
        "m.zip": (whole, "the suffix must be one of"),
        "m.onnx": (whole, "nbla convert makes an .nnp"),
        "m.safetensors": (whole, "only Python reads"),
        "few.nntxt": (
            b'parameter { variable_name: "w" shape { dim: 2 } data: 1 }',
            r"shape \(2,\), but 1 values",
        ),
    }
    for name, (content, message) in wrong.items():
        Path(name).write_bytes(content)
        assert re.search(f"cannot load '{name}': .*{message}", native_fails(f"dump {name}"))
    Path("folder.nnp").mkdir()
    for name in ("missing.nnp", "folder.nnp"):
        assert f"'{name}'" in native_fails(f"dump {name}")


def test_archives_past_the_limits(cli):
    with zipfile.ZipFile("many.nnp", "w") as archive:
        for index in range(10_001):
            archive.writestr(str(index), b"")
    assert "10001 members" in native_fails("dump many.nnp")
    with zipfile.ZipFile("large.nnp", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.nntxt", b" " * 1000)
        archive.getinfo("a.nntxt").file_size = 2**30
    assert "unpacks to more than" in native_fails("dump large.nnp")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda file: file.update(w=h5py.ExternalLink("other.h5", "w")), "links are not followed"),
        (
            lambda file: file.create_dataset("w", (4,), "f4", external=[("other.bin", 0, 16)]),
            "in another file",
        ),
        (lambda file: file.create_dataset("w", (2**40,), "f4", chunks=(8,)), "but is only"),
        (lambda file: file.update(w="text"), "not an array of real numbers"),
        (lambda file: file.update(w=[1.0]), "no need_grad attribute"),
    ],
)
def test_h5_files_that_are_refused(cli, make, message):
    with h5py.File("p.h5", "w") as file:
        make(file)
    assert message in native_fails("dump p.h5")
