"""Compiles every .nnp of a conformance corpus, and compares what the executables give with the record.

Usage: python check_recorded_outputs.py FOLDER, where FOLDER holds corpus.py and files/.
"""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from nbla import _core, cli, deploy


def answers(program, inputs, environment):
    folder, model = program.parent, deploy.load(program)
    words = []
    for index, port in enumerate(model.inputs):
        np.save(folder / f"in{index}.npy", inputs[port.name])
        words.append(f"in{index}.npy")
    words += [f"--output=out{index}.npy" for index in range(len(model.outputs))]
    subprocess.run([program, *words], cwd=folder, env=environment, check=True, timeout=60)
    return {port.name: np.load(folder / f"out{index}.npy") for index, port in enumerate(model.outputs)}


def main(root):
    sys.path.insert(0, str(root))
    corpus = importlib.import_module("corpus")
    unchecked = {path.name for path in (root / "files").glob("*.nnp")}
    cases = [case for name in corpus.names("files") for case in corpus.cases("files", name)]
    runs = faults = 0
    for case in cases:
        file, network = case["options"]["file"], case["options"].get("network")
        if not file.endswith(".nnp") or network is None:
            continue
        expected = {
            key: value for key, value in case["expect"]["files"].items() if isinstance(value, corpus.Near)
        }
        # An executor serves the networks of these names.
        choice = [] if network in ("net", "runtime") else ["--network", network]
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder, "model")
            if cli.main(["compile", str(root / "files" / file), "-o", str(program), *choice]) != 0:
                return 1
            for environment in [{}, *({"NBLA_ISA": isa} for isa in _core.supported_isas())]:
                runs += 1
                for fault in corpus.differences(answers(program, case["inputs"], environment), expected):
                    faults += 1
                    print(f"FAIL {file} {network} {environment}: {fault}")
        unchecked.discard(file)
    print(f"{runs} runs, {faults} wrong outputs, files without a record: {sorted(unchecked)}")
    return int(runs == 0 or faults > 0 or bool(unchecked))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
