"""nbla train under mpirun."""

import os
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from mpi_jobs import launcher, mpirun, run
from nbla.formats.model_files import read_model

TRAIN = ["-m", "nbla", "train", "-c", "noisy.nntxt"]

KILLED_IN_THE_THIRD_EPOCH = """
import os, signal, sys
from nbla.cli import _optimizer, _ranks, main
step = _optimizer.Optimizer.step
def step_or_die(self, iteration, batch):
    if _ranks.rank() == 1 and iteration == 9:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(self, iteration, batch)
_optimizer.Optimizer.step = step_or_die
main(sys.argv[1:])
"""


def weights(path):
    return {name: stored.values for name, stored in read_model([path]).parameters.items()}


def apart(first, second):
    """Two ranks with command lines of their own, as on machines that share no files."""
    return run(launcher(), "-n", 1, sys.executable, *first, ":", "-n", 1, sys.executable, *second)


def test_two_ranks_reach_the_weights_of_one_process_and_only_the_first_writes(cli, noisy_model):
    model = Path("noisy.nntxt").read_text()
    for old, new in {
        '"BatchNormalization"': '"SyncBatchNormalization"',
        "batch_normalization_param {": 'sync_batch_normalization_param { group: "world"',
        "shuffle: true": "",
        "p: 0.5": "p: 0",
        "multiplier: 0.1": "multiplier: 0",
    }.items():
        model = model.replace(old, new)
    # Every step sees all eight rows. On two ranks, it counts as two of the file's iterations.
    rows = np.loadtxt("noisy.csv", delimiter=",", skiprows=1)[:8]
    np.savetxt("noisy.csv", rows, delimiter=",", header="x__0,x__1,x__2,y", comments="")
    Path("whole.nntxt").write_text(model.replace("batch_size: 4", "batch_size: 8"))
    model = model.replace("iter_per_epoch: 7", "iter_per_epoch: 14").replace("interval: 5", "interval: 10")
    Path("noisy.nntxt").write_text(model)

    alone = cli("train -c whole.nntxt -o alone")
    outcome = apart([*TRAIN, "-o", "first"], [*TRAIN, "-o", "second"])

    assert outcome.status == 0, outcome.output
    assert outcome.output.count("epoch 6 of 6") == outcome.output.count("Training completed") == 1
    assert not Path("second").exists() and sorted(os.listdir("first")) == sorted(os.listdir("alone"))
    for name, expected in weights("alone/results.nnp").items():
        assert_allclose(weights("first/results.nnp")[name], expected, rtol=1e-4, atol=1e-4, err_msg=name)
    costs = [float(text.split("cost=")[-1].split()[0]) for text in (alone, outcome.output)]
    assert_allclose(*costs, rtol=1e-3)


def test_a_job_resumes_after_a_rank_was_killed(cli, noisy_model):
    noisy_model(seed=5)
    assert mpirun(2, *TRAIN, "-o", "unbroken").status == 0
    assert mpirun(2, "-c", KILLED_IN_THE_THIRD_EPOCH, *TRAIN[2:], "-o", "broken").status != 0
    assert not Path("broken/results.nnp").exists()

    outcome = apart([*TRAIN, "-r", "-o", "broken"], [*TRAIN, "-r", "-o", "elsewhere"])

    assert outcome.status == 0 and "Resuming from broken/results_current_" in outcome.output, outcome.output
    for name, expected in weights("unbroken/results.nnp").items():
        assert_array_equal(weights("broken/results.nnp")[name], expected, err_msg=name)

    noisy_model(epochs=7, seed=5)
    printed = cli("train -c noisy.nntxt -r -o broken")
    assert "written by 2 ranks, not 1" in printed and "epoch 7 of 7" in printed and "epoch 6" not in printed


def test_a_mistake_on_one_rank_ends_the_job(noisy_model):
    outcome = apart([*TRAIN, "-o", "run"], [*TRAIN[:-1], "absent.nntxt", "-o", "run"])
    assert outcome.status != 0 and "nbla train: error: 'absent.nntxt'" in outcome.output, outcome.output
