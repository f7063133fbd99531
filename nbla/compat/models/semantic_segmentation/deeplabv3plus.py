"""DeepLabV3+; Chen et al., 2018."""

from __future__ import annotations

import math
from typing import Any

from nbla._core import Variable
from nbla.compat.models.pretrained import check_choice
from nbla.compat.models.semantic_segmentation.base import SemanticSegmentation
from nbla.loading.editing import EditableFunction
from nbla.networks.functions import Arguments


class DeepLabV3plus(SemanticSegmentation):
    """Its input is RGB from -1 to 1, as `utils.ProcessImage` makes it.

    Args:
        dataset: ``"voc"``, or ``"voc-coco"`` for a model that learnt from COCO first.
        output_stride: How much smaller than the image the encoder's features are: 16 or 8.
    """

    def __init__(self, dataset: str = "voc", output_stride: int = 16) -> None:
        check_choice("dataset", dataset, ("voc", "voc-coco"))
        check_choice("output_stride", output_stride, (16, 8))
        self._KEY_VARIABLE = {
            "segmentation": "y",
            "lastconv": "BatchNormalization_146_Output",
            "lastconv+relu": "ReLU_82_Output",
        }
        name = f"DeepLabV3-{dataset}-os-{output_stride}.nnp"
        self._load_nnp(name, name)

    def _input_shape(self) -> tuple[int, ...]:
        return (3, 513, 513)

    def __call__(
        self,
        input_var: Variable | None = None,
        use_from: None = None,
        use_up_to: str = "segmentation",
        training: bool = False,
        returns_net: bool = False,
        verbose: int = 0,
    ) -> Any:
        """Build the network, and return its output.

        Args:
            input_var: A batch of images of any size.
            use_up_to: ``"segmentation"`` gives a score for each class and pixel. ``"lastconv"`` and
                ``"lastconv+relu"`` give the decoder's features.
            training: Use batch statistics, and make the parameters trainable.
            returns_net: Return the `NnpNetwork`, which has every variable by name.
        """
        x, changes = self._start(input_var, use_from, training, verbose)
        changes.set_variable("x", x)
        changes.force_average_pooling_global("AveragePooling")
        sizes = {"Interpolate_2": [math.ceil(side / 4) for side in x.shape[2:]], "Interpolate_3": x.shape[2:]}

        @changes.on_generate_function_by_name("AveragePooling")
        def note_features(pooling: EditableFunction) -> None:
            """The pooled features are spread out again over the area that they came from."""
            sizes["Interpolate"] = Arguments(pooling.proto)["kernel"]

        def resize(function: EditableFunction) -> None:
            Arguments(function.proto)["output_size"] = sizes[function.name]

        for name in ("Interpolate", *sizes):
            changes.on_generate_function_by_name(name)(resize)
        self.use_up_to(use_up_to, changes)
        return self._build("runtime", x, changes, returns_net)
