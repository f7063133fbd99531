"""YOLOv2; Redmon and Farhadi, 2017."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbla._core import Variable
from nbla.compat.models.object_detection.base import ObjectDetection
from nbla.compat.models.pretrained import Excerpt, check_choice
from nbla.loading.editing import EditableFunction
from nbla.networks.functions import Arguments
from nbla.parameters.registry import Scope, get_parameter, parameter_scope

_CELL = 32
"""The side of a cell of the grid, in pixels."""

_ENDS_BEFORE = {"convdetect": "Reshape_3", "lastconv": "Convolution_23"}

_Rule = Callable[[tuple[int, ...], Arguments], dict[str, Any]]
"""New arguments for a function, from the shape of its input and its saved arguments."""


def _rules_for_grid(rows: int, columns: int) -> dict[str, _Rule]:
    """For each function of the file whose arguments hold the size of the grid."""

    def fields_up_to(stop: int | None) -> _Rule:
        return lambda x, _: {"stop": [*x[:2], stop or x[2], *x[3:]]}

    def with_axis_of_fields(x: tuple[int, ...], _: Arguments) -> dict[str, Any]:
        return {"shape": [*x[:2], 1, *x[2:]]}

    return {
        # Darknet's "reorg", which moves the finer features to the grid.
        "Reshape": lambda x, _: {"shape": [x[0], x[1] // 4, x[2], 2, x[3], 2]},
        "Reshape_2": lambda x, saved: {"shape": [x[0], saved["shape"][1], rows, columns]},
        # (batch, anchor, field, row, column); the fields are x, y, width, height, objectness and classes.
        "Reshape_3": lambda x, saved: {"shape": [x[0], *saved["shape"][1:3], rows, columns]},
        "Slice": fields_up_to(2),
        "Slice_2": fields_up_to(4),
        "Slice_3": fields_up_to(5),
        "Slice_4": fields_up_to(None),
        # x = (sigmoid(t) + column) / columns, and y likewise.
        "Arange": lambda *_: {"stop": columns},
        "Reshape_4": lambda *_: {"shape": [1, 1, 1, columns]},
        "MulScalar_2": lambda *_: {"val": 1 / columns},
        "Reshape_5": with_axis_of_fields,
        "Arange_2": lambda *_: {"stop": rows},
        "Reshape_6": lambda *_: {"shape": [1, 1, rows, 1]},
        "MulScalar_3": lambda *_: {"val": 1 / rows},
        "Reshape_7": with_axis_of_fields,
        "Reshape_8": lambda x, _: {"shape": [x[0], x[1] * rows * columns, x[4]]},
    }


def _resize(changes: Excerpt, size: tuple[int, ...], saved_size: tuple[int, int]) -> None:
    rules = _rules_for_grid(size[0] // _CELL, size[1] // _CELL)

    def apply_rule(function: EditableFunction) -> None:
        x = function.inputs[0].variable if function.inputs else None
        arguments = Arguments(function.proto)
        arguments.update(rules[function.name](() if x is None else x.shape, arguments))

    for name in rules:
        changes.on_generate_function_by_name(name)(apply_rule)

    @changes.on_function_pass_by_name("Mul2")
    def scale_anchors(function: EditableFunction, _: object, scope: Scope) -> None:
        """They are stored as shares of the saved image's width and height."""
        with parameter_scope("", scope):
            stored = get_parameter(function.inputs[1].name)
        if stored is None:
            raise ValueError(f"the file has no values for the anchors, {function.inputs[1].name!r}")
        scale = np.divide(saved_size, size)[::-1].reshape(2, 1, 1)
        function.inputs[1].variable = Variable.from_numpy_array((stored.d * scale).astype(np.float32))


class YoloV2(ObjectDetection):
    """A detector that was trained on ``"voc"`` or ``"coco"``. Its input is RGB from 0 to 255."""

    def __init__(self, dataset: str = "voc") -> None:
        check_choice("dataset", dataset, ("voc", "coco"))
        self._dataset_name = dataset
        self._load_nnp(f"yolov2-{dataset}.nnp", f"yolov2-{dataset}.nnp")

    def _input_shape(self) -> tuple[int, ...]:
        return (3, 416, 416)

    def __call__(
        self,
        input_var: Variable | None = None,
        use_from: None = None,
        use_up_to: str = "detection",
        training: bool = False,
        returns_net: bool = False,
        verbose: int = 0,
    ) -> Any:
        """Build the network, and return its output.

        Args:
            input_var: A batch of images whose sides are multiples of 32.
            use_up_to: ``"detection"`` gives (batch, boxes, 5 + classes): a box's centre, width and height as
                shares of the image's, its objectness, and a probability for each class. ``"convdetect"``
                gives the last convolution's output, and ``"lastconv"`` its input.
            training: Use batch statistics, and make the parameters trainable.
            returns_net: Return the `NnpNetwork`, which has every variable by name.
        """
        check_choice("use_up_to", use_up_to, ("detection", *_ENDS_BEFORE))
        x, changes = self._start(input_var, use_from, training, verbose)
        if x.shape[2] % _CELL or x.shape[3] % _CELL:
            raise ValueError(f"the sides of input_var must be multiples of {_CELL}, got {x.shape}")
        changes.set_variable("x", x)
        _resize(changes, x.shape[2:], self.get_nnp_input_size())
        if use_up_to == "detection":
            changes.use_up_to("y")
        else:
            end_before = changes.on_function_pass_by_name(_ENDS_BEFORE[use_up_to])
            end_before(lambda function, *_: setattr(function.inputs[0], "stop", True))
        return self._build("runtime", x, changes, returns_net)
