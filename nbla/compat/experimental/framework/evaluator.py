"""One evaluation, from hooks."""

from __future__ import annotations

from nbla.compat.experimental.framework.updater import Hook, nothing


class Evaluator:
    """Hooks get the epoch; the first two also the number of the batch, of which there are ``val_iter``."""

    def __init__(
        self,
        eval_data_feeder: Hook,
        eval_graph_forward: Hook,
        eval_callback_on_start: Hook = nothing,
        eval_callback_on_finish: Hook = nothing,
        val_iter: int = 1,
    ) -> None:
        self.val_iter = val_iter
        self._feed = eval_data_feeder
        self._forward = eval_graph_forward
        self._on_start = eval_callback_on_start
        self._on_finish = eval_callback_on_finish

    def evaluate(self, e: int) -> None:
        """Feed and run each batch."""
        self._on_start(e)
        for batch in range(self.val_iter):
            self._feed(e, batch)
            self._forward(e, batch)
        self._on_finish(e)
