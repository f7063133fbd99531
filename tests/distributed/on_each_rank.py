"""Runs checks on every rank of one job, since starting a job takes longer than most checks do.

Usage: on_each_rank.py FOLDER [CHECK...]. Each rank lists the checks that it has passed in FOLDER.
"""

import sys
from collections import OrderedDict
from pathlib import Path

import collective_checks
import training_checks

import nnabla as nn
import nnabla.communicators as C

CHECKS = {
    name.removeprefix("check_"): check
    for module in (collective_checks, training_checks)
    for name, check in vars(module).items()
    if name.startswith("check_")
}


def main(folder, *names):
    comm = C.MultiProcessDataParalellCommunicator(nn.get_current_context())
    comm.init()
    with open(Path(folder, f"rank{comm.rank}"), "w") as passed:
        for name in names or CHECKS:
            nn.set_plan_mode("auto")
            with nn.parameter_scope("", OrderedDict()):
                CHECKS[name](comm)
            print(name, file=passed, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
