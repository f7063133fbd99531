"""Use an installed nbla as a new user would, from an empty folder. It needs scikit-learn, and no extra."""

import importlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.utils.audio_utils import auread
from nnabla.utils.save import save

CLASSIFY = Path(__file__).resolve().parents[2] / "examples/classify.py"
NBLA = Path(sysconfig.get_path("scripts")) / "nbla"


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def check_package() -> None:
    package = Path(nn.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not in this environment"
    assert not list(package.glob("*cuda*.so")), "the CPU package must not hold the CUDA plugin"
    assert nn.__version__ == "1.39.0"
    version = output_of(NBLA, "version")
    assert "1.39.0" in version and f"nbla {metadata.version('nbla')}" in version, version
    print(f"{version.strip()}; Python {sys.version.split()[0]}, NumPy {np.__version__}")


def check_training() -> None:
    report = output_of(sys.executable, CLASSIFY).splitlines()[-1]
    print(report)
    assert float(re.findall(r"test accuracy: ([\d.]+)%", report)[0]) > 97
    nn.load_parameters("classifier.h5")


def check_executable() -> None:
    x = nn.Variable.from_numpy_array(np.random.default_rng(0).standard_normal((2, 3, 8, 8), np.float32))
    y = PF.affine(F.relu(PF.convolution(x, 4, (3, 3), name="conv")), 5, name="out")
    y.forward()
    network = {"name": "net", "batch_size": 2, "outputs": {"y": y}, "names": {"x": x}}
    executor = {"name": "run", "network": "net", "data": ["x"], "output": ["y"]}
    save("model.nnp", {"networks": [network], "executors": [executor]})
    np.save("x.npy", x.d)
    output_of(NBLA, "compile", "model.nnp", "-o", "model")
    output_of("./model", "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), y.d, atol=1e-5)


def check_missing_extra(library: str, use: Callable[[], object]) -> None:
    try:
        use()
    except ImportError as error:
        assert f"pip install {library}" in str(error), error
    else:
        raise AssertionError(f"{library} is installed, though it is an extra")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        check_package()
        check_training()
        check_executable()
        check_missing_extra("onnx", lambda: importlib.import_module("nnabla.onnx"))
        check_missing_extra("safetensors", lambda: nn.save_parameters("weights.safetensors"))
        check_missing_extra("soundfile", lambda: auread("sound.wav"))
        os.chdir(sys.prefix)  # Windows cannot delete the current folder.
