"""Export each recorded case of each function, and compare ONNX Runtime's outputs with the recorded ones.

    python tests/onnx/export_conformance.py FOLDER [FUNCTION...]

FOLDER has ``corpus.py``, ``check_functions.py`` and their cases. Random functions are checked by their range
and moments. The run fails on any wrong answer, or if too few functions export in all their cases.
"""

import argparse
import importlib
import logging
import sys
from pathlib import Path

import numpy as np

import nbla as nn
import nbla.functions as F
from exporting import exported

LEAST_FUNCTIONS = 220
# These keep a weight's history, so it must be a parameter, as it is in any network.
PARAMETERS = dict.fromkeys(("inq_affine", "inq_convolution"), ("weight", "indicator_fixedweights"))


def runner(checks, name, case, opset):
    """A function that runs the case in ONNX Runtime."""
    arrays = checks.arrays(case)
    variables = {key: checks.variable(value) for key, value in arrays.items()}
    results = checks.call(getattr(F, name), case, variables)
    inputs = {key: x for key, x in variables.items() if key not in PARAMETERS.get(name, ())}
    runtime = exported(inputs, {f"result {i}": y for i, y in enumerate(results)}, opset=opset)
    return lambda: runtime(**{key: arrays[key] for key in inputs})


def random_problems(checks, run, want):
    if list(run()[0].shape) != want["shape"]:
        yield f"shape {run()[0].shape}, expected {want['shape']}"
    rows = np.array([run()[0].ravel() for _ in range(checks.DRAWS)], np.float64)
    if not (want["low"] <= rows.min() and rows.max() <= want["high"]):
        yield f"range [{rows.min()}, {rows.max()}], expected within [{want['low']}, {want['high']}]"
    if "outcomes" in want and np.abs(rows[:, None] - want["outcomes"]).max(2).min(1).max() > 1e-4:
        yield "an impossible outcome"
    allowed = checks.STANDARD_ERRORS * want["deviations"] / checks.DRAWS**0.5 + 1e-4 * (
        1 + abs(want["means"])
    )
    if not np.all(abs(checks.features(rows).mean(axis=0) - want["means"]) <= allowed):
        yield "wrong moments"


def problems(corpus, checks, run, case):
    expected = case["expect"]["functions"]
    if case.get("random"):
        return list(random_problems(checks, run, expected))
    results = run()
    answers = {f"y{i}": y for i, y in enumerate(results)}
    answers["types"] = ["integer" if y.dtype.kind in "iu" else y.dtype.name for y in results]
    return list(corpus.differences(answers, {k: v for k, v in expected.items() if "afterwards" not in k}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("functions", nargs="*")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--wrong-cases", type=Path, help="lists recorded answers that are themselves wrong")
    args = parser.parse_args()
    sys.path.insert(0, str(args.folder))
    corpus, checks = map(importlib.import_module, ("corpus", "check_functions"))
    skipped = args.wrong_cases.read_text().splitlines() if args.wrong_cases else []
    nn.logger.setLevel(logging.ERROR)
    names, refused, wrong, total = args.functions or corpus.names("functions"), {}, 0, 0
    for name in names:
        for index, case in enumerate(corpus.cases("functions", name)):
            if f"functions {name} #{index}" in skipped or "static" not in checks.modes("functions", case):
                continue
            try:
                found = problems(corpus, checks, runner(checks, name, case, args.opset), case)
            except nn.onnx.UnsupportedError as error:
                refused.setdefault(name, str(error).splitlines()[-1].strip())
                continue
            except Exception as error:
                found = [corpus.summarize(error)]
            total += 1
            if found:
                wrong += 1
                print(f"FAIL {name} #{index} ({corpus.describe(case)}): {found[0]}")
    for name, reason in refused.items():
        print(f"refused {name}: {reason}")
    count = len(names) - len(refused)
    print(f"{count} of {len(names)} functions export; {total - wrong} of their {total} cases are right")
    return bool(wrong or (count < LEAST_FUNCTIONS and not args.functions and not args.opset))


if __name__ == "__main__":
    sys.exit(main())
