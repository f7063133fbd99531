"""An imported model, built for one set of input shapes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nbla._core import Variable, forward_all
from nbla.formats import Target


@dataclass
class Graph:
    """Ordinary variables, by the model's names for them. The parameters are the model's own."""

    inputs: dict[str, Variable]
    outputs: dict[str, Variable]
    parameters: Mapping[str, Variable]

    def forward(self) -> None:
        """Compute the outputs, for inference."""
        forward_all(self.outputs.values(), clear_buffer=True)

    def save(self, filename: Target, variable_batch_size: bool = False) -> None:
        """Write an ``.nnp`` file with the network ``main`` and the executor ``runtime``.

        Args:
            variable_batch_size: As for `nbla.utils.save.save`. Sizes that were folded into constants stay.
        """
        from nbla.networks.save import save

        network = {"name": "main", "names": self.inputs, "outputs": self.outputs}
        executor = {"name": "runtime", "network": "main", "data": [*self.inputs], "output": [*self.outputs]}
        contents = {"networks": [network], "executors": [executor]}
        save(filename, contents, True, variable_batch_size, parameters=self.parameters)
