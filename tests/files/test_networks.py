"""Graphs that are saved and built again."""

import io
import signal
from pathlib import Path

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from model_files import GRAPHS, call, classifier, contents, declare, input_gradient, network_text, run_file
from nbla.function import PythonFunction
from nbla.networks.functions import Arguments, portable_ops
from nbla.utils import nnabla_pb2
from nbla.utils.nnp_graph import NnpLoader, NnpNetworkPass
from nbla.utils.save import save
from own_process import run_python
from shortcuts import count, noise, same, value, var
from systems import needs_limits


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m.nnp", {}),
        ("m.nnp", {"parameter_format": ".protobuf"}),
        ("m.nntxt", {"include_params": True}),
        ("m.protobuf", {"include_params": True}),
    ],
)
def test_each_format_runs_at_any_batch_size(name, options):
    x = nn.Variable((2, 1, 4, 4))
    save(Path(name), contents(classifier(x), x=x), **options)
    for size in (1, 2, 5):
        images = noise(size, 1, 4, 4)
        same(run_file(Path(name), size, x=images), value(classifier(var(images))))


def test_file_objects_and_separate_parameters():
    x, archive = var(noise(2, 1, 4, 4)), io.BytesIO()
    y = classifier(x)
    save(archive, contents(y, x=x))
    assert NnpLoader(archive, extension=".nnp").get_network_names() == ["net"]
    save("m.nntxt", contents(y, x=x))
    nn.save_parameters("p.safetensors")
    same(run_file(["m.nntxt", "p.safetensors"], x=x.d), value(y))
    assert (
        NnpLoader("m.nntxt").get_network("net").variables["head/affine/W"]
        == nn.get_parameters()["head/affine/W"]
    )


def test_the_schema_has_the_arguments_of_every_function():
    for kind, op in portable_ops().items():
        assert [
            name for name in Arguments(nnabla_pb2.Function(type=kind)) if name != "comm"
        ] == op.argument_names


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("saved_size", [1, 2, 3])
def test_sizes_in_arguments_follow_the_batch(name, saved_size):
    x = nn.Variable((saved_size, 3, 4))
    save("m.nnp", contents(GRAPHS[name](x), x=x))
    for size in (saved_size, 5):
        batch = noise(size, 3, 4)
        same(run_file("m.nnp", size, x=batch), value(GRAPHS[name](var(batch))))


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (lambda x: F.add_n(*F.split(x, 0)), {}),
        (lambda x: x[:2] * x[2:], {}),
        (lambda x: F.reshape(x, (-1, 2, 3)), {}),
        (F.tanh, {"variable_batch_size": False}),
    ],
)
def test_a_graph_that_needs_its_batch_size_keeps_it(graph, options):
    x = var(noise(4, 3))
    save("m.nnp", contents(graph(x), x=x), **options)
    same(run_file("m.nnp", 8, x=x.d), value(graph(x)))


def test_the_batch_may_lie_further_in():
    x, h = nn.Variable((5, 2, 3)), nn.Variable((1, 1, 2, 4))
    save("m.nnp", contents(PF.gru(x, h)[0], 2, x=x, h=h))
    inputs = {"x": noise(5, 7, 3), "h": noise(1, 1, 7, 4)}
    same(run_file("m.nnp", 7, **inputs), value(PF.gru(*map(var, inputs.values()))[0]))


def test_a_slice_as_nnabla_writes_it_takes_the_whole_batch():
    bounds = "slice_param { start: [0, 0] stop: [2, 1] step: [1, 1] }"
    text = network_text(declare("x", -1, 3), declare("y", -1, 1), call("Slice", "x", "y", bounds))
    Path("m.nntxt").write_text(text)
    same(run_file("m.nntxt", 4, x=count(4, 3)), count(4, 3)[:, :1])


def test_constants_are_saved_even_without_parameters():
    x = var(noise(2, 3))
    save("m.nntxt", contents(x * var([[1, 2, 3]]), x=x))
    same(run_file("m.nntxt", x=x.d), x.d * [1, 2, 3])


def test_an_unlinked_twin_still_stops_the_gradient():
    x = var(count(2, 1))
    h = x * 2
    save("m.nnp", contents(h * h.get_unlinked_variable(need_grad=False), x=x))
    network = NnpLoader("m.nnp").get_network("net")
    x, y = network.inputs["x"].apply(d=3, need_grad=True), network.outputs["y"]
    x.grad.zero()
    y.forward()
    y.backward()
    assert (y.d[0, 0], x.g[0, 0]) == (36, 12)


def test_a_variable_may_have_several_names():
    x = var(count(2))
    y = x * 2
    save(
        "m.nnp", {"networks": [{"name": "net", "names": {"x": x}, "outputs": {"y": y, "also": y, "echo": x}}]}
    )
    variables = NnpLoader("m.nnp").get_network("net").variables
    variables["x"].d = x.d
    assert [value(variables[name]).tolist() for name in ("y", "also", "echo")] == [[2, 4], [2, 4], [1, 2]]


def test_a_long_chain():
    x = y = var([[0]])
    for _ in range(5000):
        y = y + 1
    save("m.protobuf", contents(y, x=x), variable_batch_size=False)
    assert run_file("m.protobuf", x=[[1.0]]).item() == 5001


def test_a_gradient_graph_is_saved_as_plain_functions():
    x = var(noise(2, 3, 6, 6), need_grad=True)
    save("m.nnp", contents(input_gradient(x), x=x))
    same(run_file("m.nnp", x=x.d), value(input_gradient(x)))


class Double(PythonFunction):
    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Double(), "Double is a PythonFunction"),
        (lambda x: nn.grad([F.average_pooling(x, (2, 2))], [x])[0], "is an internal function"),
        (lambda x: nn.grad([PF.batch_normalization(x)], [x])[0], "keeps for its gradient"),
    ],
)
def test_what_files_cannot_describe_is_refused(graph, message):
    x = nn.Variable((2, 1, 2, 2), need_grad=True)
    with pytest.raises(ValueError, match=f"cannot save the network 'net'.*{message}"):
        save("m.nnp", contents(graph(x), x=x))
    assert list(Path().iterdir()) == []


def test_mistakes_in_saving():
    x = nn.Variable((2,))
    good = contents(-x, x=x)
    with pytest.raises(ValueError, match=r"'m\.npp'"):
        save("m.npp", good)
    with pytest.raises(ValueError, match="lists 'z' under 'output'"):
        save("m.nnp", good | {"executors": [{"name": "run", "network": "net", "output": ["z"]}]})
    with pytest.raises(KeyError, match="'networks' lacks the key 'outputs'"):
        save("m.nnp", {"networks": [{"name": "net"}]})
    assert list(Path().iterdir()) == []


# Past the limit on file size, a write fails as on a full disk; or, if the signal is not ignored, it kills.
SAVE_PAST_A_LIMIT = """
import resource, signal, sys
import h5py, nbla as nn
from nbla.utils.save import save
solver = nn.solvers.Adam()
solver.set_parameters({"w": nn.parameter.get_parameter_or_create("w", (100_000,))})
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
save(sys.argv[1], {}) if sys.argv[1].endswith(".nnp") else solver.save_states(sys.argv[1])
"""


@pytest.mark.parametrize("name", ["m.nnp", "states.protobuf"])
@pytest.mark.parametrize(("action", "status"), [("SIG_IGN", 1), ("SIG_DFL", None)])
@needs_limits
def test_a_full_disk_or_a_kill_keeps_the_earlier_file(name, action, status, tmp_path):
    status = -signal.SIGXFSZ if status is None else status
    (tmp_path / name).write_bytes(b"earlier")
    result = run_python("-B", "-c", SAVE_PAST_A_LIMIT, tmp_path / name, action)
    assert result.returncode == status, result.stderr
    assert status < 0 or f"File too large: '{tmp_path / name}'" in result.stderr
    assert (tmp_path / name).read_bytes() == b"earlier"


@pytest.fixture
def loader():
    x = nn.Variable((2, 1, 4, 4))
    save("m.nnp", contents(classifier(x), x=x))
    nn.clear_parameters()
    return NnpLoader("m.nnp")


def changed(loader, **changes):
    callback = NnpNetworkPass()
    for method, arguments in changes.items():
        getattr(callback, method)(*arguments)
    return loader.get_network("net", callback=callback)


def test_networks_share_parameters_and_register_them_in_the_current_scope(loader):
    assert not nn.get_parameters()
    with nn.parameter_scope("base"):
        first, second = loader.get_network("net"), loader.get_network("net", 5)
    assert (
        first.variables["conv/conv/W"]
        == second.variables["conv/conv/W"]
        == nn.get_parameters()["base/conv/conv/W"]
    )
    assert "base/norm/bn/mean" not in nn.get_parameters()
    with pytest.raises(KeyError, match=r"'m.nnp' has no network 'other', only \['net'\]"):
        loader.get_network("other")


def test_fine_tuning_passes(loader):
    network = changed(
        loader, use_up_to=["features"], fix_parameters=[], set_batch_normalization_batch_stat_all=[True]
    )
    (features,) = network.outputs.values()
    assert list(network.outputs) == ["features"] and not features.need_grad
    assert features.parent.inputs[0].parent.arguments["batch_stat"] is True
    assert not nn.get_parameters() and "head/affine/W" not in nn.get_parameters(grad_only=False)
    assert loader.get_network("net").outputs["y"].need_grad


def test_another_input_size_with_global_pooling(loader):
    x = var(noise(3, 1, 6, 8))
    network = changed(loader, set_variable=["x", x], force_average_pooling_global=["AveragePooling", True])
    same(value(network.outputs["y"]), value(classifier(x)))
    with pytest.raises(ValueError, match=r"kernel \[4, 4\], which does not cover its input of \[6, 8\]"):
        changed(loader, set_variable=["x", x], check_average_pooling_global=["@net/AveragePooling"])


def test_dropping_bypassing_and_cutting(loader):
    network = changed(loader, drop_function=["@net/ReLU"])
    assert (list(network.inputs), list(network.outputs)) == (
        ["x", "features"],
        ["@net/BatchNormalization_out", "y"],
    )
    names = []
    changed(loader, remove_and_rewire=["@net/ReLU"]).outputs["y"].visit(lambda f: names.append(f.name))
    assert names == ["Convolution", "BatchNormalization", "AveragePooling", "Reshape", "Affine"]
    network = changed(loader, set_variable=["features", nn.Variable((7, 4, 4, 4))])
    assert (list(network.inputs), network.outputs["y"].shape) == (["features"], (7, 3))


def test_callbacks_edit_the_messages_of_one_build_only(loader):
    callback = NnpNetworkPass()

    @callback.on_generate_function_by_type("Convolution")
    def dilate(f):
        assert f.inputs[0].variable.shape == (2, 1, 4, 4)
        f.proto.convolution_param.dilation.dim[:] = f.proto.convolution_param.pad.dim[:] = [2, 2]
        return f

    for used, dilation in ((callback, [2, 2]), (None, [1, 1])):
        variables = loader.get_network("net", callback=used).variables
        assert variables["@net/Convolution_out"].parent.arguments["dilation"] == dilation


LOOP = 'repeat_id: "r"'
RECURRENT = 'recurrent_param { repeat_id: "r" length: 3 axis: 1 }'


def test_a_recurrent_loop():
    Path("m.nntxt").write_text(
        network_text(
            'repeat_info { id: "r" times: 3 }',
            *(declare("x", -1, 3), declare("start", -1), declare("y", -1, 3)),
            *(declare(name, -1, more=LOOP) for name in ("step", "before", "total")),
            call("RecurrentInput", "x", "step", LOOP + RECURRENT),
            call("Delay", "total start", "before", LOOP + RECURRENT),
            call("Add2", "step before", "total", LOOP),
            call("RecurrentOutput", "total", "y", RECURRENT),
        )
    )
    same(run_file("m.nntxt", 4, x=count(4, 3), start=np.full(4, 10.0)), 10 + count(4, 3).cumsum(1))


def test_nested_repeats_have_a_parameter_for_each_round():
    outer, both = 'repeat_id: "o"', 'repeat_id: "o" repeat_id: "r"'
    two = 'initializer { type: "Constant" multiplier: 2 }'
    Path("m.nntxt").write_text(
        network_text(
            'repeat_info { id: "o" times: 2 } repeat_info { id: "r" times: 3 }',
            *(declare("x", -1), declare("y", -1), declare("w{o}", 1, kind="Parameter", more=both + two)),
            *(
                declare(name, -1, more=loops)
                for name, loops in zip("abcd", (outer, both, both, outer), strict=True)
            ),
            call("RepeatStart", "x d", "a", outer + 'repeat_param { repeat_id: "o" }'),
            call("RepeatStart", "a c", "b", both + 'repeat_param { repeat_id: "r" }'),
            call("Mul2", "b w{o}", "c", both),
            call("RepeatEnd", "c", "d", outer + 'repeat_param { repeat_id: "r" }'),
            call("RepeatEnd", "d", "y", 'repeat_param { repeat_id: "o" }'),
        )
    )
    same(run_file("m.nntxt", x=count(2)), 2**6 * count(2))
    assert list(nn.graph_def.load("m.nntxt").get_parameters())[2:4] == ["w[0]_r[2]", "w[1]_r[0]"]


# The first values that nnabla 1.39 gives a parameter of shape (7, 11, 3, 5), with a multiplier of 2.
INITIAL_VALUES = {
    "Normal": [3.5281048, 0.8003144],
    "NormalAffineHe": [1.8858513, 0.42778605],
    "NormalAffineHeBackward": [0.38843155, 0.08811172],
    "NormalAffineGlorot": [0.3804453, 0.08630012],
    "NormalConvolutionHeForward": [0.38843155, 0.08811172],
    "NormalConvolutionHeBackward": [0.4869247, 0.11045388],
    "NormalCLConvGlorot": [0.25073147, 0.05687587],
    "Uniform": [0.19525401, 0.86075747],
    "UniformConvolutionGlorot": [0.02910675, 0.12831415],
    "Range": [0, 2],
    "Constant": [2, 2],
}


@pytest.mark.parametrize("kind", INITIAL_VALUES)
def test_initializers(kind):
    weight = declare(
        "w", 7, 11, 3, 5, kind="Parameter", more=f'initializer {{ type: "{kind}" multiplier: 2 }}'
    )
    Path("m.nntxt").write_text(network_text(weight, declare("y"), call("Identity", "w", "y")))
    same(run_file("m.nntxt").ravel()[:2], INITIAL_VALUES[kind])
