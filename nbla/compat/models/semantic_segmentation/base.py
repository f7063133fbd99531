"""The base of the models for segmentation."""

from nbla.compat.models.categories import category_names
from nbla.compat.models.pretrained import PretrainedModel


class SemanticSegmentation(PretrainedModel):
    """A model that gives each pixel one of the classes of PASCAL VOC."""

    _FOLDER = "semantic_segmentation"

    @property
    def category_names(self) -> list[str]:
        """The name of each channel of the output. The first is the background."""
        return ["background", *category_names("voc")]
