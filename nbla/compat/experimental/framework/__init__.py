"""A training loop as a set of hooks: subclass `Data` and `Worker`, and give the worker to a `Trainer`."""

from nbla.compat.experimental.framework.data import Data
from nbla.compat.experimental.framework.trainer import Trainer
from nbla.compat.experimental.framework.worker import Worker

__all__ = ["Data", "Trainer", "Worker"]
