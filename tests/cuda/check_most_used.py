"""Run the recorded cases of the most used functions on a GPU, and fail if any op falls back to the CPU.

    python tests/cuda/check_most_used.py FOLDER USAGE

FOLDER has ``run.py``, ``corpus.py`` and their cases. USAGE lists names, the most used first.
"""

import importlib
import re
import sys
from collections import Counter
from pathlib import Path

from nbla import _core

COUNT = 100
GROUPS = {"functions": ("functions", "gradients"), "parametric_functions": ("parametric",)}


def main(folder, usage):
    sys.path.insert(0, folder)
    corpus, run = importlib.import_module("corpus"), importlib.import_module("run")
    used = re.findall(rf"^nnabla\.({'|'.join(GROUPS)})\.(\w+)\t", Path(usage).read_text(), re.MULTILINE)
    # The most used of all, and the most used of F alone.
    chosen = dict.fromkeys(used[:COUNT] + [entry for entry in used if entry[0] == "functions"][:COUNT])
    failed, without_cases = [], []
    for module, name in chosen:
        before = Counter(_core.op_placements()[1])
        groups = [group for group in GROUPS[module] if name in corpus.names(group)]
        for group in groups:
            for case in corpus.cases(group, name):
                run.check(group, name, case, "cudnn")
        if fell_back := Counter(_core.op_placements()[1]) - before:
            failed.append(f"{name}: {dict(fell_back)}")
        if not groups:
            without_cases.append(name)
    print(
        f"{len(chosen) - len(without_cases)} functions ran. These have no cases: {', '.join(without_cases)}"
    )
    assert _core.op_placements()[0], "nothing ran on a GPU"
    return "These fell back:\n" + "\n".join(failed) if failed else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
