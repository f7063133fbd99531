"""``nnabla.utils.cli``: the commands that programs call as functions."""

from typing import TYPE_CHECKING

from nbla.compat.importer import on_demand

if not TYPE_CHECKING:
    __getattr__ = on_demand("nbla.utils.cli")
