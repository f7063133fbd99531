import errno
import json
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nbla.cli import main
from nbla.cli._optimizer import Optimizer
from nbla.formats.model_files import read_model, write_model


def weights(path):
    return {name: parameter.values for name, parameter in read_model([path]).parameters.items()}


def assert_same_weights(first, second):
    expected = weights(second)
    for name, values in weights(first).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-5, atol=1e-6, err_msg=name)


def checkpoint_names(folder):
    return [path.name for path in Path(folder).glob("results_current_*")]


COSINE = """lr_scheduler_type: "Cosine" cosine_scheduler_param { max_iter: 12 }
    lr_warmup_scheduler_type: "Linear" linear_warmup_scheduler_param { warmup_iter: 4 }"""


# The batches sum to 3, 7, 6, 5, 9, 3..., and the gradient is a quarter of that. The rules are nnabla's.
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 0.825),
        ({"optimizer": "update_interval: 2", "solver": "weight_decay: 0.5"}, 0.797484),
        ({"optimizer": "start_iter: 3 end_iter: 6"}, 0.9475),
        ({"solver": "lr_decay: 0.5 lr_decay_interval: 3"}, 0.921563),
        ({"solver": COSINE}, 0.925233),
        ({"config": "max_epoch: 0"}, 1),
    ],
)
def test_steps_follow_the_file(cli, line_model, settings, expected):
    line_model(**settings)
    cli("train -c line.nntxt -o out")
    np.testing.assert_allclose(weights("out/results.nnp")["w"], [[expected, expected]], rtol=1e-5)


def test_reports_what_nnabla_reports(cli, line_model):
    assert "epoch 1 of 3 cost=2.574688  {valid_error=2.368750} time=(" in cli("train -c line.nntxt -o out")
    assert sorted(os.listdir("out")) == [
        "monitoring_report.yml",
        "progress.txt",
        "results.nnp",
        "results_current_3.nnp",
    ]
    report = Path("out/monitoring_report.yml").read_text()
    entries = re.findall(r"(\d):\n  cost: (.*)\n  valid_error: (.*)\n", report)
    expected = [[0, 2.574688, 2.36875], [1, 2.890625, 2.43375], [2, 2.590625, 2.475]]
    np.testing.assert_allclose(np.array(entries, float), expected, rtol=1e-6)


def test_the_best_weights_outlast_a_resume(cli, line_model):
    line_model("max_epoch: 2 iter_per_epoch: 4 save_best: true")
    cli("train -c line.nntxt -o out")
    line_model("max_epoch: 3 iter_per_epoch: 4 save_best: true")
    cli("train -c line.nntxt -o out -r")
    assert weights("out/results.nnp")["w"][0, 0] == pytest.approx(0.9475)
    assert weights("out/results_current_3.nnp")["w"][0, 0] == pytest.approx(0.825)


@pytest.mark.parametrize(("seed", "interval"), [(-1, 1), (5, 1), (-1, 2)])
@pytest.mark.parametrize("stop", [17, 38])
def test_an_interrupted_run_resumes_to_the_same_weights(cli, noisy_model, monkeypatch, seed, interval, stop):
    noisy_model(6, seed, interval)
    cli("train -c noisy.nntxt -o whole")
    step = Optimizer.step

    def interrupted(self, iteration, batch):
        if iteration == stop:
            raise KeyboardInterrupt
        return step(self, iteration, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "step", interrupted)
        patch.setattr("nbla.cli.training._WORK_PER_SAVE", 0)
        assert main(["train", "-c", "noisy.nntxt", "-o", "parts"]) == 130
    assert cli.capsys.readouterr().err == "nbla train: interrupted\n"
    printed = cli("train -c noisy.nntxt -o parts -r")
    assert "Resuming" in printed and "epoch 2 of" not in printed
    assert_same_weights("parts/results.nnp", "whole/results.nnp")
    assert Path("parts/monitoring_report.yml").read_text() == Path("whole/monitoring_report.yml").read_text()


def test_a_finished_run_can_be_extended_with_its_own_seed(cli, noisy_model):
    cli("train -c noisy.nntxt -o whole --seed 7")
    assert "no checkpoint" in cli("train -c noisy.nntxt -o other -r")
    noisy_model(epochs=3)
    cli("train -c noisy.nntxt -o parts --seed 7")
    noisy_model(epochs=6)
    cli("train -c noisy.nntxt -o parts -r")
    assert_same_weights("parts/results.nnp", "whole/results.nnp")
    assert not np.allclose(weights("other/results.nnp")["U"], weights("whole/results.nnp")["U"])


def test_a_full_disk_leaves_the_earlier_checkpoint(cli, noisy_model, monkeypatch):
    cli("train -c noisy.nntxt -o whole")
    noisy_model(epochs=2)
    cli("train -c noisy.nntxt -o parts")
    noisy_model(epochs=6)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "writestr", full)
        assert "results_current_3.nnp': No space left" in cli.fails("train -c noisy.nntxt -o parts -r")
    assert checkpoint_names("parts") == ["results_current_2.nnp"]
    cli("train -c noisy.nntxt -o parts -r")
    assert_same_weights("parts/results.nnp", "whole/results.nnp")


def test_resuming_checks_the_checkpoint_and_the_data(cli, line_model):
    cli("train -c line.nntxt -o out")
    Path("line.csv").write_text("x\n1\n2\n")
    assert "changed since the checkpoint" in cli.fails("train -c line.nntxt -o out -r")
    line_model("max_epoch: 4 iter_per_epoch: 4")
    path = "out/results_current_3.nnp"
    model = read_model([path])
    model.attachments["training_state.json"] = json.dumps({"seed": "none"}).encode()
    write_model(path, None, model)
    assert "is damaged" in cli.fails("train -c line.nntxt -o out -r")
    model.attachments.clear()  # As nnabla 1.39 writes it.
    write_model(path, None, model)
    assert re.findall(r"epoch (\d) of", cli("train -c line.nntxt -o out -r")) == ["4"]


def test_stored_weights_are_a_start_on_request_or_for_want_of_an_initializer(cli, line_model):
    cli("train -c line.nntxt -o first")
    assert "pass it as --param" in cli("train -c first/results.nnp -o out")
    assert weights("out/results.nnp")["w"][0, 0] == pytest.approx(0.825)
    model = read_model(["first/results.nnp"])
    model.proto.network[0].variable[1].ClearField("initializer")
    write_model("plain.nnp", None, model)
    for files in ("first/results.nnp -p first/results.nnp", "plain.nnp"):
        cli(f"train -c {files} -o out")
        assert weights("out/results.nnp")["w"][0, 0] == pytest.approx(0.65)


def test_nan_stops_the_run(cli, line_model):
    Path("line.csv").write_text("x\n1\n2\n3\n4\n5\n6\n7\n8\nnan\n10\n")
    assert "NaN at iteration 5" in cli.fails("train -c line.nntxt -o out")
    assert np.isfinite(weights("out/results_current_1.nnp")["w"]).all()


def test_optimizers_share_a_batch_and_keep_to_their_own_parameters(cli, line_model):
    model = read_model(["line.nntxt"])
    model.proto.optimizer.append(model.proto.optimizer[0])
    model.proto.optimizer[1].name = "second"
    Path("models").mkdir()
    write_model("models/two.nnp", None, model)
    os.replace("line.csv", "models/line.csv")  # Found beside the model file.
    cli("train -c models/two.nnp -o out")
    assert weights("out/results.nnp")["w"][0, 0] == pytest.approx(1 - 2 * 0.175)


@pytest.mark.parametrize("config", ["loop.nntxt", "unrolled.nnp"])
def test_every_round_of_a_loop_is_trained(cli, config):
    Path("one.csv").write_text("x\n1\n")
    inside = 'repeat_id: "r" shape { dim: [1, 1] }'
    control = 'repeat_param { repeat_id: "r" times: 2 }'
    Path("loop.nntxt").write_text(f"""
        training_config {{ max_epoch: 1 iter_per_epoch: 1 }} dataset {{ name: "d" uri: "one.csv" }}
        network {{ name: "n" batch_size: 1 repeat_info {{ id: "r" times: 2 }}
          variable {{ name: "x" type: "Buffer" shape {{ dim: [1, 1] }} }}
          variable {{ name: "y" type: "Buffer" shape {{ dim: [1, 1] }} }}
          variable {{ name: "a" type: "Buffer" {inside} }} variable {{ name: "b" type: "Buffer" {inside} }}
          variable {{ name: "w{{r}}" type: "Parameter" {inside}
            initializer {{ type: "Constant" multiplier: 2 }} }}
          function {{ name: "f" type: "RepeatStart" repeat_id: "r" input: ["x", "b"] output: "a" {control} }}
          function {{ name: "g" type: "Mul2" repeat_id: "r" input: ["a", "w{{r}}"] output: "b" }}
          function {{ name: "h" type: "RepeatEnd" input: "b" output: "y" {control} }} }}
        optimizer {{ name: "o" network_name: "n" dataset_name: "d"
          solver {{ type: "Sgd" sgd_param {{ lr: 0.25 }} }}
          data_variable {{ variable_name: "x" data_name: "x" }} loss_variable {{ variable_name: "y" }}
          parameter_variable {{ variable_name: "w{{r}}" learning_rate_multiplier: 1 }} }}""")
    cli("convert loop.nntxt unrolled.nnp")
    cli(f"train -c {config} -o out")
    assert {name: w.item() for name, w in weights("out/results.nnp").items()} == {"w[0]": 1.5, "w[1]": 1.5}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('data_name: "x"', 'data_name: "z"', "optimizer 'o' reads 'z', but the data has only ['x']"),
        ('data_variable { variable_name: "x" data_name: "x" }', "", "the input 'x' needs a data_variable"),
        ('dataset_name: "d"', 'dataset_name: "e"', "no dataset named 'e'"),
        ('network_name: "n"', 'network_name: "m"', "no network named 'm'"),
        ("learning_rate_multiplier: 1", "", "no parameter_variable with a learning_rate_multiplier"),
        ('loss_variable { variable_name: "y" }', "", "names no variable"),
        ('"Sgd"', '"Sdg"', "no solver of the type 'Sdg'"),
        ('"Affine"', '"Afine"', "no function of the type 'Afine'"),
        ("line.csv", "gone.csv", "'gone.csv': No such file"),
        ("max_epoch", "max_epochs", "line.nntxt"),
    ],
)
def test_a_mistake_in_the_model_gets_one_line(cli, line_model, old, new, message):
    Path("line.nntxt").write_text(Path("line.nntxt").read_text().replace(old, new))
    assert message in cli.fails("train -c line.nntxt -o out")


def test_profile_times_every_function(cli, noisy_model):
    cli("profile -c noisy.nntxt -o out")
    rows = dict(line.split(",") for line in Path("out/profile.csv").read_text().splitlines())
    assert rows.pop("time in ms") == "optimizer 'o' with network 'n'"
    wanted = {"load_dataset", "forward_all", "update (Adam)", "backward_function (c : Dropout)"}
    assert wanted | {"forward_function (a : Affine)", "forward_function (y : Affine)"} <= set(rows)
    assert all(float(milliseconds) > 0 for milliseconds in rows.values())


def test_compare_with_cpu_finds_only_real_differences(cli, noisy_model):
    assert "difference is 0," in cli("compare_with_cpu -c noisy.nntxt -c2 noisy.nntxt -o out")
    Path("other.nntxt").write_text(Path("noisy.nntxt").read_text().replace("eps: 1e-5", "eps: 1"))
    cli("compare_with_cpu -c other.nntxt -c2 noisy.nntxt -o out")
    rows = [line.split(",") for line in Path("out/compare_with_cpu.csv").read_text().splitlines()[1:]]
    differences = {row[1]: float(row[2]) for row in rows}
    assert differences["forward (a)"] == 0
    assert min(differences["forward (b)"], differences["backward (U)"]) > 0.01
