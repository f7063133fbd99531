"""Write the recorded cases of each function as C, and compare the program's outputs with the recorded ones.

    python tests/micro/check_recorded_functions.py FOLDER [FUNCTION...]

FOLDER has ``corpus.py``, ``check_functions.py`` and their cases. The run fails on any wrong answer, if too
few functions compile in all their cases, or if the table in docs/microcontrollers.md is out of date.
"""

import argparse
import importlib
import logging
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import nbla as nn
import nbla.functions as F
from nbla import micro

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests/support"), str(ROOT / "examples")]
c_programs = importlib.import_module("c_programs")

LEAST_FUNCTIONS = 150
PAGE = ROOT / "docs/microcontrollers.md"


def job_for(checks, name, cases):
    """One model that holds the cases side by side, since the compiler takes long to start."""
    inputs, outputs, arrays = {}, {}, []
    for index, case in cases.items():
        variables = {key: checks.variable(value) for key, value in checks.arrays(case).items()}
        inputs |= {f"{index} {key}": x for key, x in variables.items()}
        outputs |= {f"{index} y{i}": y for i, y in enumerate(checks.call(getattr(F, name), case, variables))}
        arrays += checks.arrays(case).values()
    model = c_programs.compiled(lambda: (inputs, outputs))
    source = micro.translate(model, f"f_{name}")
    run = [np.asarray(array, x.dtype) for array, x in zip(arrays, model.inputs, strict=True)]
    return c_programs.Job(source, [run], [np.empty(y.shape, y.dtype) for y in model.outputs]), list(outputs)


def is_refusal(error):
    return isinstance(error, micro.NotInCError) or re.search(
        "keeps no state|depends on values|runs outside", str(error)
    )


def compilable(checks, name, cases):
    """The job for all the cases that C can hold, the names of its outputs, and those cases."""
    try:
        return *job_for(checks, name, cases), cases
    except (ValueError, RuntimeError) as error:
        if not is_refusal(error):
            raise
    if len(cases) == 1:
        return None, [], {}
    kept = {index: case for index, case in cases.items() if compilable(checks, name, {index: case})[0]}
    return (*job_for(checks, name, kept), kept) if kept else (None, [], {})


def faults_of(corpus, name, cases, outputs):
    for index, case in cases.items():
        answers = {key.split()[1]: y for key, y in outputs.items() if key.startswith(f"{index} ")}
        answers["types"] = ["integer" if y.dtype.kind in "iu" else y.dtype.name for y in answers.values()]
        expected = {
            key: value for key, value in case["expect"]["functions"].items() if "afterwards" not in key
        }
        for fault in corpus.differences(answers, expected):
            yield f"FAIL {name} #{index} ({corpus.describe(case)}): {fault}"


def table(groups):
    listed = {title: ", ".join(f"`{name}`" for name in names) for title, names in groups.items()}
    listed["Yes"] = "all others"
    rows = [f"| {title} | {len(names)} | {listed[title]} |" for title, names in groups.items()]
    return "\n".join(["| In C | Count | Functions |", "|---|--:|---|", *rows]) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("functions", nargs="*")
    parser.add_argument("--wrong-cases", type=Path, help="lists recorded answers that are themselves wrong")
    parser.add_argument("--write-table", action="store_true", help="bring the page up to date")
    args = parser.parse_args()
    sys.path.insert(0, str(args.folder))
    corpus, checks = map(importlib.import_module, ("corpus", "check_functions"))
    skipped = args.wrong_cases.read_text().splitlines() if args.wrong_cases else []
    nn.logger.setLevel(logging.ERROR)

    groups, found = {"Yes": [], "For some arguments": [], "No": []}, {}
    for name in args.functions or corpus.names("functions"):
        cases = {
            index: case
            for index, case in enumerate(corpus.cases("functions", name))
            if f"functions {name} #{index}" not in skipped and "static" in checks.modes("functions", case)
        }
        settled = {index: case for index, case in cases.items() if not case.get("random")}
        job, names, kept = compilable(checks, name, settled) if settled else (None, [], {})
        groups["No" if not kept else "Yes" if len(kept) == len(cases) else "For some arguments"].append(name)
        if job:
            found[name] = job, names, kept
    with tempfile.TemporaryDirectory() as folder:
        results = c_programs.run_in_c(
            folder, {f"f_{name}": job for name, (job, _, _) in found.items()}, flags=[]
        )
    faults = []
    for name, (_, names, cases) in found.items():
        (arrays,) = results[f"f_{name}"]
        faults += faults_of(corpus, name, cases, dict(zip(names, arrays, strict=True)) if arrays else {})
    total = sum(len(cases) for _, _, cases in found.values())
    print(
        *faults,
        f"{len(groups['Yes'])} functions compile to C; {len(faults)} faults in {total} cases",
        sep="\n",
    )
    if args.functions:
        return bool(faults)

    page = PAGE.read_text("utf-8")
    current = re.sub(r"(?m)^\| In C \|.*\n(\|.*\n)*", table(groups), page)
    if args.write_table:
        PAGE.write_text(current, "utf-8")
    elif current != page:
        faults.append(f"The table in {PAGE.name} is out of date; pass --write-table")
        print(faults[-1])
    return bool(faults) or len(groups["Yes"]) < LEAST_FUNCTIONS


if __name__ == "__main__":
    sys.exit(main())
