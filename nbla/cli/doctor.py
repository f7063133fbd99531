"""The command that says what nbla finds on this machine."""

import argparse
import importlib.metadata
import platform

import numpy as np

from nbla import _core
from nbla.cli import inspection
from nbla.devices import cuda


def doctor_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def _clashing_wheels() -> list[str]:
    """NVIDIA's wheels for CUDA 12 and 13 install these libraries under the same names."""
    return [
        f"{old} and {new} are both installed, so one has overwritten the other. To keep a PyTorch for "
        f"CUDA 12 working, run pip uninstall {new}, and pip install --force-reinstall --no-deps {old} in the "
        "version that it had."
        for old, new in ((f"nvidia-{name}-cu12", f"nvidia-{name}-cu13") for name in ("cudnn", "nccl"))
        if all(list(importlib.metadata.distributions(name=wheel)) for wheel in (old, new))
    ]


def doctor(args: argparse.Namespace) -> None:
    """Having no GPU is no fault. One that cannot be used ends the report with its error."""
    inspection.version(args)
    system = f"{platform.system()} {platform.machine()}"
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {system}")
    print(f"Instruction set: {_core.active_isa()} (of {', '.join(_core.supported_isas())})")
    features = [name for name, is_there in _core.cpu_features().items() if is_there]
    print(f"Further features: {', '.join(features) or 'none'}")
    print(f"Threads: {_core.get_num_threads()} (usable cores: {_core.usable_cores()})")
    print(*_clashing_wheels(), *_core.gpu_report(), sep="\n", flush=True)
    for device in cuda.get_devices():
        cuda.synchronize(device)
        omissions = [line for line in _core.gpu_report() if line.startswith(f"cuda:{device} does without")]
        print(*omissions or [f"GPU {device}: its self-check agrees with the CPU"], sep="\n")
