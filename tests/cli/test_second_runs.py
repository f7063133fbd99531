"""A second run in the folder of a first one never goes on from the first one's checkpoint."""

import shutil
from pathlib import Path

import pytest

from native_utils import native, native_fails, needs_utils
from nbla.formats.model_files import read_model
from shortcuts import same


@pytest.fixture(params=["python", pytest.param("native", marks=needs_utils)])
def commands(request, cli):
    """One for a line that must succeed, and one for a line that must fail."""
    return (cli, cli.fails) if request.param == "python" else (native, native_fails)


def weights(path):
    return read_model([path]).parameters["w"].values


def fail_before_the_first_step(fails, line):
    Path("line.csv").rename("away.csv")
    assert "line.csv" in fails(line)
    Path("away.csv").rename("line.csv")


def test_a_run_that_saved_nothing_starts_again(commands, line_model):
    run, fails = commands
    run("train -c line.nntxt -o first")
    run("train -c line.nntxt -o out")
    second = "train -c line.nntxt -p first/results.nnp"
    run(f"{second} -o unbroken")
    fail_before_the_first_step(fails, f"{second} -o out")
    same(weights("out/results.nnp"), weights("first/results.nnp"))
    assert "starts from the beginning" in run(f"{second} -o out -r")
    same(weights("out/results.nnp"), weights("unbroken/results.nnp"))
    assert "Resuming" in run(f"{second} -o out -r")
    for name in ("results.nnp", "results_current_3.nnp"):
        same(weights(f"out/earlier_run_1/{name}"), weights("first/results.nnp"))


def test_a_run_that_started_from_the_earlier_checkpoint(commands, line_model):
    run, _ = commands
    run("train -c line.nntxt -o out")
    line_model(config="max_epoch: 0 iter_per_epoch: 4")
    second = "train -c line.nntxt -p out/results_current_3.nnp"
    run(f"{second} -o out")
    line_model(config="max_epoch: 2 iter_per_epoch: 4")
    run(f"{second} -o unbroken")
    assert "results_current_0.nnp" in run(f"{second} -o out -r")
    same(weights("out/results.nnp"), weights("unbroken/results.nnp"))


@pytest.mark.parametrize(
    ("old", "new", "flags", "part"),
    [
        ("lr: 0.01", "lr: 0.02", "", "optimizer"),
        ('"Constant"', '"Normal"', "", "network"),
        ('uri: "line.csv"', 'uri: "line.csv" shuffle: true', "", "dataset"),
        ("iter_per_epoch: 4", "iter_per_epoch: 5", "", "iter_per_epoch"),
        ("", "", "--seed 1", "seed"),
        ("", "", "-p start.nnp", "--param"),
    ],
)
def test_the_checkpoint_of_another_run_is_refused(commands, line_model, old, new, flags, part):
    run, fails = commands
    run("train -c line.nntxt -o out")
    shutil.copy("out/results.nnp", "start.nnp")
    Path("other.nntxt").write_text(Path("line.nntxt").read_text().replace(old, new))
    assert f"a run with another {part}" in fails(f"train -c other.nntxt -o out -r {flags}")
    assert Path("out/results_current_3.nnp").exists()
