"""Libraries that only some features need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, or say which extra of the project installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"""{purpose} needs {library}: run pip install ".[{extra}]" in nbla's folder""", name=error.name
        ) from error
