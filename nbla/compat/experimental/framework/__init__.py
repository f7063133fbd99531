"""A training loop as a set of hooks: subclass `Data` and `Worker`, and give the worker to a `Trainer`.

In the worker, set ``_loss`` in ``_loss_init`` and ``_solver`` in ``_solver_init``, and fill the inputs in
``_train_data_feeder``. Then call ``Trainer(worker).train()``.
"""

from nbla.compat.experimental.framework.data import Data
from nbla.compat.experimental.framework.trainer import Trainer
from nbla.compat.experimental.framework.worker import Worker

__all__ = ["Data", "Trainer", "Worker"]
