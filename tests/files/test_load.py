"""utils.load: every section of a file, and files that are damaged, hostile or saved by an editor."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import nbla as nn
from model_files import call, declare, network_text, parameter_values, run_file, step, training_contents
from nbla.formats import nnp
from nbla.formats.model import ModelContent
from nbla.formats.model_files import write_model
from nbla.parameter import get_parameter_or_create
from nbla.utils.load import _create_dataset, base_load, load
from nbla.utils.save import save
from shortcuts import count, noise, same


def test_every_section():
    save("m.nnp", training_contents())
    saved = parameter_values()
    nn.clear_parameters()
    info = load(["m.nnp"], prepare_data_iterator=False, batch_size=6)
    np.testing.assert_equal(parameter_values(), saved)
    assert (info.training_config.max_epoch, info.training_config.iter_per_epoch) == (3, 5)
    assert (info.datasets["data"].uri, info.datasets["data"].data_iterator) == ("data.csv", None)
    optimizer = info.optimizers["fit"]
    assert (optimizer.solver.name, optimizer.weight_decay, optimizer.update_interval) == ("Adam", 0.25, 2)
    assert [optimizer.scheduler.get_learning_rate(i) for i in (3, 4)] == [0.0625, 0.03125]
    assert optimizer.parameters == nn.get_parameters()
    assert {v.name: column for v, column in optimizer.dataset_assign.items()} == {"x": "x", "t": "label"}
    assert [v.name for v in info.monitors["error"].monitor_variables] == ["loss"]
    assert [v.variable_instance.shape for v in info.executors["run"].output_assign] == [(6, 3)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m.nnp", {}),
        ("m.nnp", {"solver_state_format": ".protobuf"}),
        ("m.protobuf", {"include_params": True}),
    ],
)
def test_training_goes_on_from_a_file(name, options):
    described = training_contents()
    save(name, described, include_solver_state=True, **options)
    network = described["networks"][1]
    step(network["outputs"]["loss"], described["optimizers"][0]["solver"])
    unbroken = parameter_values()
    nn.clear_parameters()
    optimizer = load(name).optimizers["fit"]
    for variable in optimizer.dataset_assign:
        variable.variable_instance.d = network["names"][variable.name].d
    step(optimizer.target, optimizer.solver)
    for key, values in parameter_values().items():
        if key != "conv/conv/b":  # Its gradient is rounding noise, which Adam scales up.
            same(values, unbroken[key], atol=1e-5)


def test_a_dataset_is_found_beside_the_model():
    Path("model").mkdir()
    Path("model/data.csv").write_text("x,y\n1,2\n3,4\n")
    Path("model/m.nntxt").write_text('dataset { name: "d" uri: "data.csv" batch_size: 2 cache_dir: "cache" }')
    with load("model/m.nntxt").datasets["d"].data_iterator() as batches:
        assert [column.ravel().tolist() for column in batches.next()] == [[1, 3], [2, 4]]
    assert sorted(path.name for path in Path().rglob("*")) == ["data.csv", "m.nntxt", "model"]


def test_a_later_file_replaces_the_namesakes_in_an_earlier_one():
    Path("a.nntxt").write_text('dataset { name: "d" uri: "old" } dataset { name: "e" uri: "kept" }')
    Path("b.nntxt").write_text('dataset { name: "d" uri: "new" }')
    assert [dataset.uri for dataset in load(["a.nntxt", "b.nntxt"]).proto.dataset] == ["kept", "new"]


def test_attachments_stay_with_an_nnp():
    write_model("m.nnp", None, ModelContent(attachments={"progress.json": b"{}"}))
    assert load("m.nnp").attachments == {"progress.json": b"{}"}


def test_a_context_that_is_not_there_gives_way():
    Path("m.nntxt").write_text('global_config { default_context { backends: "os:float" } }')
    assert load("m.nntxt").default_context.backend == ["cpu:float"]


X, Y, RELU = declare("x", -1, 3), declare("y", -1, 3), call("ReLU", "x", "y")
GOOD = network_text(X, Y, RELU)
HUGE = "times: 1000000000000"
OPTIMIZER = 'optimizer { name: "o" network_name: "net" loss_variable { variable_name: "y" } solver { %s } }'

UNSOUND = {
    'line 4: .*no field named "varaible"': GOOD.replace("variable", "varaible"),
    "uses 'z', which is not declared": network_text(X, Y, call("ReLU", "z", "y")),
    "'x' is declared twice": network_text(X, X, Y, RELU),
    "already has a source": network_text(X, Y, RELU, RELU),
    "depends on its own output": network_text(X, Y, RELU, call("ReLU", "y", "x")),
    "no function of the type 'Relu'": GOOD.replace("ReLU", "Relu"),
    "no function of the type 'MatMul'": network_text(X, Y, call("MatMul", "x x", "y")),
    "'to_y'.*takes the inputs": network_text(X, Y, call("ReLU", "x x", "y")),
    "'to_y': Add2 takes the inputs .*, got 1": network_text(X, Y, call("Add2", "x", "y")),
    "'to_y': affine": network_text(X, Y, call("Affine", "x x", "y", "affine_param { base_axis: 1 }")),
    "'to_y'.*gives 3 outputs": network_text(declare("x", 3), Y, call("Split", "x", "y")),
    "must have the type": GOOD.replace("Buffer", "buffer"),
    "unknown initializer": network_text(declare("w", 1, kind="Parameter", more='initializer { type: "He" }')),
    "would make .* the limit": network_text(declare("w", 2**20, 2**20, kind="Parameter")),
    r"declared with shape \(3,\)": network_text(declare("kept", 3, kind="Parameter")),
    "needs a repeat_info": network_text(declare("x", more='repeat_id: "r"')),
    "the limits are": network_text(f'repeat_info {{ id: "r" {HUGE} }}', declare("x", more='repeat_id: "r"')),
    "more than 8 loops": network_text(declare("x", more=" ".join(f'repeat_id: "{i}"' for i in range(9)))),
    "outside its loop": network_text(
        'repeat_info { id: "r" times: 2 }', declare("x", more='repeat_id: "r"'), Y, RELU
    ),
    "no network named 'other'": GOOD + 'executor { name: "e" network_name: "other" }',
    "'z', which no function reads or writes": network_text(X, Y, declare("z", 1), RELU)
    + 'executor { name: "e" network_name: "net" output_variable { variable_name: "z" } }',
    "no solver of the type 'Solver'": GOOD + OPTIMIZER % 'type: "Solver"',
    "does not belong": GOOD + OPTIMIZER % 'type: "Adam" sgd_param { lr: 1 }',
    "no lr_scheduler_type named 'Custom'": GOOD + OPTIMIZER % 'type: "Sgd" lr_scheduler_type: "Custom"',
}


@pytest.mark.parametrize("message", UNSOUND)
def test_an_unsound_file_is_named_with_the_cause_and_changes_nothing(message):
    get_parameter_or_create("kept", initializer=count(1))
    parameters = [
        f'parameter {{ variable_name: "{name}" shape {{ dim: 1 }} data: 5 }}' for name in ("kept", "new")
    ]
    Path("m.nntxt").write_text(UNSOUND[message] + "".join(parameters))
    with pytest.raises((ValueError, RuntimeError), match=f"'m.nntxt'.*{message}"):
        load("m.nntxt")
    assert parameter_values() == {"kept": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_as_editors_save_it(encoding, newline):
    text = "# Caf\u00e9\n\n" + GOOD.replace('"x"', '"\u00e9"')
    Path("m.nntxt").write_bytes(text.replace("\n", newline).encode(encoding))
    same(run_file("m.nntxt", é=noise(2, 3)), np.maximum(noise(2, 3), 0))


def pack(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("m.nnp", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_an_archive_packed_by_hand_is_read_and_never_extracted():
    pack({"model/NETWORK.NNTXT": GOOD, "__MACOSX/model/._NETWORK.NNTXT": b"\0\5", "../escape.txt": "x"})
    assert list(load("m.nnp").networks) == ["net"]
    assert [path.name for path in Path().iterdir()] == ["m.nnp"] and not Path("../escape.txt").exists()


def test_archives_past_the_limits_or_without_a_model(monkeypatch):
    monkeypatch.setattr(nnp, "FREE_BYTES", 1000)
    monkeypatch.setattr(nnp, "MAX_MEMBERS", 3)
    for members, message in [
        ({"network.nntxt": GOOD + " " * 10**6}, "unpacks to"),
        (dict.fromkeys("abcd", ""), "has 4 members"),
        ({"inner.nnp": ""}, "neither a network nor parameters"),
        ({"network.nntxt": GOOD, "parameter.h5": "text"}, "in parameter.h5: it is damaged"),
    ]:
        pack(members)
        with pytest.raises(ValueError, match=f"'m.nnp'.*{message}"):
            load("m.nnp")


def test_a_changed_byte_in_an_archive_is_noticed():
    pack({"network.nntxt": GOOD}, zipfile.ZIP_STORED)
    Path("m.nnp").write_bytes(Path("m.nnp").read_bytes().replace(b"batch_size: 2", b"batch_size: 3"))
    with pytest.raises(ValueError, match=r"in network\.nntxt: it is cut short, damaged"):
        load("m.nnp")


def test_random_damage_loads_or_is_refused_by_name():
    save("m.protobuf", training_contents(), include_params=True, include_solver_state=True)
    whole, rng, refusals = Path("m.protobuf").read_bytes(), np.random.RandomState(0), 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[rng.randint(len(whole))] = rng.randint(256)
        Path("m.protobuf").write_bytes(damaged)
        nn.clear_parameters()
        try:
            load("m.protobuf")
        except (ValueError, RuntimeError) as error:
            assert "'m.protobuf'" in str(error) and not parameter_values()
            refusals += 1
    assert refusals > 50


def test_each_dataset_and_each_opening_has_an_order_of_its_own():
    Path("d.csv").write_text("x\n" + "\n".join(map(str, range(8))))
    entries = (f'dataset {{ name: "{name}" uri: "d.csv" batch_size: 8 shuffle: true }}' for name in "ab")
    Path("m.nntxt").write_text("".join(entries))
    made = _create_dataset("d.csv", 8, True, False, None, False, False, True, 2)
    for seed, dataset in enumerate([*load("m.nntxt").datasets.values(), made]):
        with dataset.data_iterator() as batches:
            first = batches.next()[0].ravel().tolist()
        assert first == np.random.RandomState(seed).permutation(8).tolist()
        with dataset.data_iterator() as batches:
            assert batches.next()[0].ravel().tolist() != first


def test_base_load_makes_solvers_but_no_graph():
    save("m.nnp", training_contents())
    nn.clear_parameters()
    optimizer = base_load(["m.nnp"], exclude_parameter=True).optimizers["fit"]
    assert (optimizer.solver.name, optimizer.solver.learning_rate()) == ("Adam", 0.0625)
    assert optimizer.target is None and not optimizer.solver.get_parameters()
    assert not nn.get_parameters(grad_only=False)


def test_base_load_takes_an_optimizer_without_a_network():
    Path("m.nntxt").write_text('optimizer { name: "fit" solver { type: "Sgd" sgd_param { lr: 0.5 } } }')
    assert base_load("m.nntxt").optimizers["fit"].solver.learning_rate() == 0.5
    with pytest.raises(ValueError, match="there is no network named ''"):
        load("m.nntxt")
