"""One optimizer of a model file: its graph, its solver and its schedule."""

from __future__ import annotations

from nbla.cli import _ranks
from nbla.cli._datasets import Datasets
from nbla.cli._graphs import Batch, SectionGraph, sum_of_means
from nbla.formats import FormatError, Message, blaming, find
from nbla.formats.model import ModelContent
from nbla.parameters.registry import get_parameters
from nbla.training import project


class Optimizer:
    """The file counts iterations in batches. A step takes one on each rank, and counts as that many."""

    def __init__(self, model: ModelContent, section: Message, datasets: Datasets) -> None:
        self.model, self.section = model, section
        self.name: str = section.name
        self.accumulating = False
        """Whether gradients wait for an update."""
        self.iterators = datasets.open("optimizers", section)
        with blaming(f"optimizer {self.name!r}"):
            parameters = get_parameters(grad_only=False)
            self._trained = {
                entry.variable_name: find(parameters, entry.variable_name, "parameter")
                for entry in section.parameter_variable
                if entry.learning_rate_multiplier > 0
            }
            self._multipliers = {
                self._trained[entry.variable_name]: entry.learning_rate_multiplier
                for entry in section.parameter_variable
                if entry.learning_rate_multiplier > 0 and entry.learning_rate_multiplier != 1
            }
            if not self._trained:
                raise FormatError("it has no parameter_variable with a learning_rate_multiplier above 0")
            self.solver = project.make_solver(section.solver)
            self.solver.set_parameters(self._trained)
            self.solver.zero_grad()
            self._scheduler = project.make_scheduler(section.solver, self.solver.learning_rate())
            states = model.states.get(self.name, {})
            self.solver.set_stored_states({name: states[name] for name in states if name in self._trained})
        self._averaging = _ranks.averaging(self._trained.values())
        self._build(0)

    def _build(self, epoch: int) -> None:
        batch_size = self.iterators[0].batch_size if self.iterators else None
        stream = epoch * _ranks.count() + _ranks.rank()
        self.graph = SectionGraph(
            self.model, self.section, self.section.loss_variable, batch_size, self._trained, stream
        )
        self.cost = sum_of_means(self.graph.outputs)

    def begin_epoch(self, epoch: int) -> None:
        if epoch and self.graph.has_own_seeds:
            self._build(epoch)

    def is_active(self, iteration: int) -> bool:
        """``start_iter`` and ``end_iter`` count from 1, and are both included."""
        first, last = iteration * _ranks.count() + 1, (iteration + 1) * _ranks.count()
        return bool(self.section.start_iter <= last and first <= (self.section.end_iter or first))

    def step(self, iteration: int, batch: Batch) -> float:
        """Add a batch's gradients, update if it is time, and return the cost."""
        self.graph.feed(batch)
        self.cost.forward(clear_no_need_grad=True)
        updates = (iteration + 1) % max(self.section.update_interval, 1) == 0
        self.cost.backward(clear_buffer=True, communicator_callbacks=self._averaging if updates else None)
        self.accumulating = True
        if updates:
            self.update(iteration)
        elif not self.is_active(iteration + 1):
            self._forget_gradients()
        return float(self.cost.d)

    def update(self, iteration: int) -> None:
        self.solver.set_learning_rate(self._scheduler.get_learning_rate(iteration * _ranks.count()))
        if self.section.solver.weight_decay > 0:
            self.solver.weight_decay(self.section.solver.weight_decay)
        # A solver has one learning rate, so a multiplier scales the step that its parameter took.
        starts = {parameter: parameter.d.copy() for parameter in self._multipliers}
        self.solver.update()
        for parameter, start in starts.items():
            parameter.d = start + self._multipliers[parameter] * (parameter.d - start)
        self._forget_gradients()

    def _forget_gradients(self) -> None:
        self.solver.zero_grad()
        self.accumulating = False
