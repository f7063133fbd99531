"""ONNX's standard backend interface: ``prepare``, ``run_model``, ``run_node`` and ``supports_device``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from nbla.onnx._import.program import UnsupportedError
from nbla.onnx._model import Model, load


class BackendRep(base.BackendRep):
    """A model that `Backend.prepare` has loaded."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._result = base.namedtupledict("Outputs", list(model.outputs))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """``inputs`` is a list, a dictionary by name, or one array. The result has indices and names too."""
        if not isinstance(inputs, Mapping):
            inputs = self.model._by_name(inputs if isinstance(inputs, list | tuple) else [inputs], {})
        return self._result(*self.model.run(inputs).values())


class Backend(base.Backend):
    """nbla as an ONNX backend. The functions of this module are its methods."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True for ``"CPU"`` alone."""
        return device.partition(":")[0].upper() == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether nbla supports all that the model uses."""
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a model, to run it many times."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device must be 'CPU', got {device!r}")
        return BackendRep(load(model))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, in the opset ``opset_version`` or else the newest."""

        def declared(names: Sequence[str]) -> list[Any]:
            return [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]

        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=False))
        graph = helper.make_graph([node], "node", declared(node.input), declared(node.output))
        version = kwargs.get("opset_version") or (1 if node.domain else defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, inputs, device)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
