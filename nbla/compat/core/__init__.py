"""``nnabla.core``. `nbla.compat.aliases` says where its other modules are."""

from typing import TYPE_CHECKING

from nbla.compat.importer import on_demand

if not TYPE_CHECKING:
    __getattr__ = on_demand("nbla.core")
