"""Libraries that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, or say how to install it. Each of these libraries has its module's name in pip."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        remedy = f"""run pip install {library}, or pip install ".[{extra}]" in nbla's folder"""
        raise ModuleNotFoundError(f"{purpose} needs {library}: {remedy}", name=error.name) from error
