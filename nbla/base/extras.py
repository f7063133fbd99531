"""Libraries that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str, purpose: str, package: str | None = None) -> Any:
    """Import ``module``, or say how to install it. ``package`` is its name in pip, if that differs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        library = package or module.partition(".")[0]
        remedy = f"""run pip install {library}, or pip install ".[{extra}]" in nbla's folder"""
        raise ModuleNotFoundError(f"{purpose} needs {library}: {remedy}", name=error.name) from error
