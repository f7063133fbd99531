"""The command that says what nbla finds on this machine."""

import argparse
import platform

import numpy as np

from nbla import _core
from nbla.cli import inspection
from nbla.devices import cuda


def doctor_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def doctor(args: argparse.Namespace) -> None:
    """Having no GPU is no fault. One that cannot be used ends the report with its error."""
    inspection.version(args)
    system = f"{platform.system()} {platform.machine()}"
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {system}")
    print(f"Instruction set: {_core.active_isa()} (of {', '.join(_core.supported_isas())})")
    features = [name for name, is_there in _core.cpu_features().items() if is_there]
    print(f"Further features: {', '.join(features) or 'none'}")
    print(f"Threads: {_core.get_num_threads()} (usable cores: {_core.usable_cores()})")
    print(*_core.gpu_report(), sep="\n", flush=True)
    for device in cuda.get_devices():
        cuda.synchronize(device)
        print(f"GPU {device}: its self-check agrees with the CPU")
