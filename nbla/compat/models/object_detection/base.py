"""The base of the detectors."""

from nbla.compat.models.categories import category_names
from nbla.compat.models.pretrained import PretrainedModel


class ObjectDetection(PretrainedModel):
    """A detector of the classes of PASCAL VOC or COCO."""

    _FOLDER = "object_detection"
    _dataset_name: str

    def get_category_names(self) -> list[str]:
        """The name of each class."""
        return category_names(self._dataset_name)

    def get_nnp_input_size(self) -> tuple[int, int]:
        """The (height, width) that the file's network was saved for."""
        network = self.nnp.g.default_graph()
        height, width = network.variables[network.inputs[0]].shape[-2:]
        return height, width
