"""Tools around the training loop."""

from typing import TYPE_CHECKING

from nbla._lazy import on_demand

if not TYPE_CHECKING:
    __getattr__ = on_demand(__name__, "nnabla_pb2", "rnn")
