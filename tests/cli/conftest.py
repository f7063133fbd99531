"""The commands run in the test's own process and folder."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from nbla.cli import main

FED = 'data_variable { variable_name: "x" data_name: "x" }'
LABELLED = FED + ' data_variable { variable_name: "t" data_name: "y" }'


class Shell:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line):
        """What a command that must succeed prints."""
        status = main(shlex.split(line))
        printed = self.capsys.readouterr()
        assert status == 0, printed.err
        return printed.out

    def fails(self, line):
        """The one line of a command that must fail."""
        status = main(shlex.split(line))
        (message,) = self.capsys.readouterr().err.splitlines()
        assert status in (1, 2)
        return message


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NBLA_TRACEBACK", raising=False)
    return Shell(capsys)


def declare(name, shape, initializer=None):
    start = f'variable {{ name: "{name}" shape {{ dim: {list(shape)} }}'
    if initializer is None:
        return f'{start} type: "Buffer" }}'
    return f'{start} type: "Parameter" initializer {{ type: "{initializer}" multiplier: 1 }} }}'


def function(kind, inputs, output, arguments=""):
    return f'function {{ name: "{output}" type: "{kind}" input: {inputs} output: "{output}" {arguments} }}'


@pytest.fixture
def line_model(cli):
    """Writes line.nntxt: y = x w with w = (1, 1), where y is also the loss and x runs through 1 to 5."""

    def write(config="max_epoch: 3 iter_per_epoch: 4", solver="", optimizer="", rate=0.01):
        Path("line.csv").write_text("x\n1\n2\n3\n4\n5\n")
        Path("line.nntxt").write_text(f"""
            training_config {{ {config} }}
            dataset {{ name: "d" uri: "line.csv" batch_size: 2 }}
            network {{ name: "n" batch_size: 2
              {declare("x", [-1, 1])} {declare("w", [1, 2], "Constant")} {declare("y", [-1, 2])}
              {function("Affine", ["x", "w"], "y", "affine_param { base_axis: 1 }")} }}
            optimizer {{ name: "o" network_name: "n" dataset_name: "d" {optimizer} {FED}
              solver {{ type: "Sgd" sgd_param {{ lr: {rate} }} {solver} }}
              loss_variable {{ variable_name: "y" }}
              parameter_variable {{ variable_name: "w" learning_rate_multiplier: 1 }} }}
            monitor {{ name: "valid_error" network_name: "n" dataset_name: "d" {FED}
              monitor_variable {{ variable_name: "y" }} }}
            executor {{ name: "e" network_name: "n" {FED}
              output_variable {{ variable_name: "y" data_name: "y" }} }}""")

    write()
    return write


@pytest.fixture
def noisy_model(cli):
    """Writes noisy.nntxt, which shuffles, drops out, normalises, adds generated noise and uses Adam."""
    rows = np.random.RandomState(1).randn(23, 4)
    np.savetxt("noisy.csv", rows, delimiter=",", header="x__0,x__1,x__2,y", comments="")

    def write(epochs=6, seed=-1, interval=1):
        statistics = ["beta", "gamma", "mean", "var"]
        norm = "batch_normalization_param { axes: 1 decay_rate: 0.9 eps: 1e-5 batch_stat: true }"
        trained = (f'parameter_variable {{ variable_name: "{n}" learning_rate_multiplier: 1 }}' for n in "UV")
        noise = 'generator_variable { variable_name: "noise" type: "Normal" multiplier: 0.1 }'
        Path("noisy.nntxt").write_text(f"""
            training_config {{ max_epoch: {epochs} iter_per_epoch: 7 monitor_interval: 2 }}
            dataset {{ name: "d" uri: "noisy.csv" shuffle: true }}
            network {{ name: "n" batch_size: 4
              {declare("x", [-1, 3])} {declare("U", [3, 8], "Normal")} {declare("V", [8, 1], "Normal")}
              {" ".join(declare(name, [-1, 8]) for name in ("a", "b", "c", "d", "noise"))}
              {" ".join(declare(name, [-1, 1]) for name in ("t", "y", "loss"))}
              {" ".join(declare(name, [1, 8], "Constant") for name in statistics)}
              {function("Affine", ["x", "U"], "a", "affine_param { base_axis: 1 }")}
              {function("BatchNormalization", ["a", *statistics], "b", norm)}
              {function("Dropout", ["b"], "c", f"dropout_param {{ p: 0.5 seed: {seed} }}")}
              {function("Add2", ["c", "noise"], "d")}
              {function("Affine", ["d", "V"], "y", "affine_param { base_axis: 1 }")}
              {function("SquaredError", ["y", "t"], "loss")} }}
            optimizer {{ name: "o" network_name: "n" dataset_name: "d" update_interval: {interval}
              solver {{ type: "Adam" adam_param {{ alpha: 0.05 beta1: 0.9 beta2: 0.99 eps: 1e-8 }}
                        lr_decay: 0.9 lr_decay_interval: 5 weight_decay: 0.01 }}
              {LABELLED} {noise} loss_variable {{ variable_name: "loss" }} {" ".join(trained)} }}
            monitor {{ name: "watch" network_name: "n" dataset_name: "d" {LABELLED} {noise}
              monitor_variable {{ variable_name: "a" }} }}""")

    write()
    return write
