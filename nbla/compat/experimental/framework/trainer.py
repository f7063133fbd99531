"""The loop over epochs and iterations."""

from __future__ import annotations

from nbla.compat.experimental.framework.worker import Worker


class Trainer:
    """Calls a worker's hooks in order."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def train(self) -> None:
        """Prepare the worker, and run all its epochs."""
        worker = self._worker
        worker.load_checkpoint()
        worker.training_prepare()
        worker.save_model_at_start()
        for e in range(worker.max_epoch()):
            worker.epoch_loop_start(e)
            worker.evaluate_at_epoch_start(e)
            for i in range(worker.iter_per_epoch()):
                worker.iter_loop_start(i, e)
                worker.update_in_iteration(i, e)
                worker.iter_loop_end(i, e)
            worker.epoch_loop_end(e)
            worker.save_checkpoint_at_epoch_end(e)
        worker.evaluate_at_training_end()
        worker.save_model_at_end()
        worker.training_complete()

    def brief(self) -> None:
        """Have the worker describe itself."""
        self._worker.brief()
