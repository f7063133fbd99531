"""Models as objects."""

from typing import TYPE_CHECKING

from nbla._lazy import on_demand

if not TYPE_CHECKING:
    __getattr__ = on_demand(__name__, "graph_def")
