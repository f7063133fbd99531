"""The command, the header, and what is refused."""

import subprocess

import numpy as np
import onnx.parser
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from c_programs import STRICT, Job, compiled, run_in_c
from nbla import cli, deploy, micro
from nbla.networks.save import save
from systems import needs_compiler

ONNX_MODEL = """<ir_version: 8, opset_import: ["" : 17]>
counter (float[batch, length] x, int64[batch, length] ids, float[batch, 1] total)
    => (float[batch, length] y, float[batch, 1] next_total) <int64 zero = {0}, int64[1] axes = {1}> {
    is_padding = Equal(ids, zero)
    negated = Neg(x)
    signed = Where(is_padding, negated, x)
    y = Add(signed, total)
    sum = ReduceSum(y, axes)
    next_total = Relu(sum)
}"""


def model_of(function, *arrays):
    inputs = {f"x{i}": nn.Variable.from_numpy_array(array) for i, array in enumerate(arrays)}
    results = function(*inputs.values())
    outputs = results if isinstance(results, tuple) else (results,)
    return compiled(lambda: (inputs, {f"y{i}": y for i, y in enumerate(outputs)}))


def floats(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def written(path):
    return micro.CSource(path.read_text(), path.with_suffix(".h").read_text(), 0, 0, 0, 0)


@pytest.fixture
def nnp(tmp_path):
    """Saved with a batch of 5."""
    with nn.parameter_scope("", {}):
        x = nn.Variable((5, 2, 8, 3))
        h = F.relu(PF.convolution(x, 8, (3, 3), pad=(1, 1), name="a"))
        y = PF.convolution(h, 1, (3, 3), name="b")
        net = {"name": "net", "batch_size": 5, "outputs": {"y": y}, "names": {"x": x}}
        executor = {"name": "runtime", "network": "net", "data": ["x"], "output": ["y"]}
        save(str(tmp_path / "net.nnp"), {"networks": [net], "executors": [executor]})
    return tmp_path / "net.nnp"


def compile_model(*words):
    return cli.main(["compile", *map(str, words)])


def test_the_command_writes_each_form_of_a_model(nnp, tmp_path, capsys):
    x = floats(40, 2, 8, 3)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    header = ",".join(f"x__{i}" for i in range(48))
    np.savetxt(tmp_path / "x.csv", x.reshape(40, -1), delimiter=",", header=header, comments="")
    assert compile_model(nnp, "-o", tmp_path / "net.nbla") == 0
    int8 = ["--precision", "int8", "--samples"]
    forms = {
        "single": [nnp],
        "pair": [tmp_path / "net.nbla", "-b", 2],
        "tight": [nnp, "--ram", "0.5kB"],
        **{kind: [nnp, *int8, tmp_path / f"x.{kind}"] for kind in ("npy", "npz", "csv")},
        "raw": [nnp, *int8, tmp_path / "x.npy", "--int8-inputs"],
    }
    for name, words in forms.items():
        assert compile_model(*words, "-o", tmp_path / f"{name}.c") == 0
    report = capsys.readouterr().out
    assert f"Flash: {4 * (2 * 8 * 9 + 8 * 9)} bytes of constants, and about" in report  # The biases are zero.
    assert f"RAM:   {4 * 8 * 8 * 3} bytes of workspace, and {4 * (48 + 6)} of inputs and outputs" in report

    sources = {name: written(tmp_path / f"{name}.c") for name in forms}
    macros = dict(line.split()[1:3] for line in sources["raw"].header.splitlines() if "_INPUT_X_" in line)
    scale, zero = float(macros["RAW_INPUT_X_SCALE"][:-1]), int(macros["RAW_INPUT_X_ZERO"][1:-1])
    inputs = dict.fromkeys(forms, x[:1]) | {
        "pair": x[:2],
        "raw": np.rint(x[:1] / scale + zero).astype(np.int8),
    }
    expected = deploy.load(tmp_path / "net.nbla")(x[:2])
    jobs = {name: Job(sources[name], [[given]], [expected[: len(given)]]) for name, given in inputs.items()}
    results = {name: runs[0][0] for name, runs in run_in_c(tmp_path, jobs).items()}
    for name in ("single", "pair", "tight"):
        np.testing.assert_allclose(results[name], expected[: len(inputs[name])], atol=1e-5)
    np.testing.assert_allclose(results["npy"], expected[:1], atol=0.03 * abs(expected).max())
    for name in ("npz", "csv", "raw"):
        np.testing.assert_array_equal(results[name], results["npy"])
    assert "int8_t" not in sources["single"].code
    assert "depthwise_row" not in sources["npy"].code


@needs_compiler
def test_an_onnx_model_keeps_its_state_until_it_is_reset(tmp_path, capsys):
    onnx.save(onnx.parser.parse_model(ONNX_MODEL), tmp_path / "counter.onnx")
    words = [tmp_path / "counter.onnx", "-o", tmp_path / "counter.c", "--state", "total=next_total"]
    assert compile_model(*words) == 1
    assert "give a number for each of ['length'], as in --size length=16" in capsys.readouterr().err
    assert compile_model(*words, "--size", "length=2") == 0
    (tmp_path / "main.cpp").write_text("""
        #include <cstdio>
        #include "counter.h"
        int main() {
          const float x[COUNTER_INPUT_X_SIZE] = {5, 2};
          const int64_t ids[COUNTER_INPUT_IDS_SIZE] = {int64_t{1} << 40, 0};
          float y[COUNTER_OUTPUT_Y_SIZE];
          for (int run = 0; run < 4; ++run) {
            if (run == 3) counter_reset();
            if (counter_run(x, ids, y) == 0) std::printf("%g %g,", y[0], y[1]);
          }
        }""")
    subprocess.run(["cc", *STRICT, "-c", "counter.c"], cwd=tmp_path, check=True)
    subprocess.run(["c++", "main.cpp", "counter.o"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path) == b"5 -2,8 1,14 7,5 -2,"


def test_states_that_feed_each_other_are_replaced_at_once(tmp_path):
    x = [np.full(2, value, np.float32) for value in (1, 2, 3, 4)]
    model = model_of(lambda new, a, b: (b + 0, F.identity(new), F.identity(a)), *x[:3])
    source = micro.translate(model, "delay", state={"x1": "y1", "x2": "y2"})
    runs = run_in_c(tmp_path, {"delay": Job(source, [[value] for value in x], x[:1])})["delay"]
    assert [outputs[0][0] for outputs in runs] == [0, 0, 1, 2]


def test_an_index_out_of_range_is_reported_and_never_followed(tmp_path):
    table = floats(4, 3)
    model = model_of(lambda ids: F.embed(ids, nn.Variable.from_numpy_array(table)), np.zeros(2, np.int64))
    runs = [[np.array(ids)] for ids in ([3, 1], [0, 4], [-1, 0], [2**40, 0])]
    first, *others = run_in_c(tmp_path, {"rows": Job(micro.translate(model, "rows"), runs, [table[:2]])})[
        "rows"
    ]
    np.testing.assert_array_equal(first[0], table[[3, 1]])
    assert others == [None] * 3


def test_names_reach_c_only_as_safe_identifiers(tmp_path):
    names = ['*/ #include "evil" /*', "int", "a\\\nb", "a b", "A-B", "größe", "", "x" * 5000, "??/"]
    inputs = {name: nn.Variable((2,)) for name in names}
    model = compiled(lambda: (inputs, {"*/ */": F.add_n(*inputs.values())}))
    source = micro.translate(model, "safe")
    assert '"evil"' not in source.code + source.header
    assert (source.code + source.header).isascii()
    runs = [[np.full(2, 2**i, np.float32) for i in range(len(names))]]
    assert run_in_c(tmp_path, {"safe": Job(source, runs, runs[0][:1])})["safe"][0][0].tolist() == [511, 511]
    assert "int model_3d_net_run(" in micro.translate(model, "3d-net").header
    for name in ('a"b', "a\nb", "math", ""):
        with pytest.raises(ValueError, match="cannot name C source"):
            micro.translate(model, name)


@pytest.mark.parametrize("attributes", ["pads = [0, 0, 1, 1]", "pads = [2, 1, 1, 2], dilations = [2, 2]"])
def test_pooling_that_pads_with_minus_infinity_is_quantised(attributes, tmp_path):
    pooled = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        pooled (float[1, 1, 6, 6] x) => (float[1, 1, 3, 3] y) <float[1, 1, 1, 1] w = {{-2}}> {{
            before = Conv(x, w)
            after = MaxPool<kernel_shape = [3, 3], strides = [2, 2], {attributes}>(before)
            y = Conv(after, w)
        }}""")
    onnx.save(pooled, tmp_path / "pooled.onnx")
    assert compile_model(tmp_path / "pooled.onnx", "-o", tmp_path / "pooled.nbla") == 0
    model, x = deploy.load(tmp_path / "pooled.nbla"), abs(floats(1, 1, 6, 6))
    job = Job(micro.translate(model, "pooled", samples={"x": x}), [[x]], [model(x)])
    np.testing.assert_allclose(run_in_c(tmp_path, {"pooled": job})["pooled"][0][0], model(x), atol=0.02)


def test_branches_are_ordered_to_need_the_least():
    """Two wide branches, of which the first is made early and narrowed late."""

    def branches(x):
        def layer(h, width, name):
            return PF.affine(h, width, name=name)

        with nn.parameter_scope("", {}):
            kept = layer(x, 500, "a")
            return F.concatenate(kept, layer(layer(x, 1000, "b"), 2, "c"), axis=1)

    assert micro.translate(model_of(branches, floats(1, 4)), "branches").workspace_bytes == 4 * (1000 + 2)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: F.dropout(x), "dropout cannot be written as C"),
        (lambda x: x + F.rand(shape=x.shape), "rand cannot be written as C"),
        (lambda x: F.fft(x[:, :, :2], 1), "^fft cannot be written as C"),
        (F.batch_det, "batch_det cannot be written as C"),
        (lambda x: F.bool_gather(x, F.greater_scalar(x, -2)), "the shape of bool_gather depends on values"),
    ],
)
def test_what_c_lacks_is_refused_by_name(function, message):
    with pytest.raises(ValueError, match=message), nn.auto_forward("values" in message):
        micro.translate(model_of(function, floats(2, 3, 3)), "model")


@pytest.mark.parametrize(
    "words, message",
    [
        ("-o m.c --precision int8", "--precision int8 and --samples go together"),
        ("-o m.c --samples good.npy", "--precision int8 and --samples go together"),
        ("-o m.c --int8-inputs", "int8 inputs need an int8 model"),
        ("-o m.c -b 1 -b 2", "C source has one batch size"),
        ("-o m.c --ram 10", "does not fit in 10 bytes of RAM; the least that would do is 384"),  # 1 + 3 rows
        ("-o m.c --ram lots", "expected a size such as 20000, 20kB or 32KiB, got 'lots'"),
        ("-o m.c --state x=z", "there is no output named 'z'"),
        (
            "-o m.c --state x=y",
            "the state 'x' is float32 (1, 2, 8, 3), but its next value 'y' is float32 (1, 1, 6, 1)",
        ),
        ("-o m.c --precision int8 --samples flat.npy", "must have that or (2, 8, 3), got (48,)"),
        ("-o m.c --precision int8 --samples nan.npy", "the samples of 'x' must be finite"),
        ("-o m.c --precision int8 --samples none.npy", "with one or more on axis 0"),
        ("-o m.c --precision int8 --samples other.npz", "there is no array named 'x'"),
        ("-o m.c --precision int8 --samples empty.npy", "'empty.npy': "),
        ("-o m.nbla --ram 1kB", "are for C source"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(words, message, nnp, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    good = floats(2, 2, 8, 3)
    for name, array in {
        "good": good,
        "flat": good.reshape(2, -1),
        "nan": good * np.nan,
        "none": good[:0],
    }.items():
        np.save(name, array)
    np.savez("other", z=good)
    (tmp_path / "empty.npy").touch()
    assert compile_model(nnp, *words.split()) != 0
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("m.*"))
