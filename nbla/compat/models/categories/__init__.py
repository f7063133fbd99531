"""The names of the classes of three data sets, in the order of the models' outputs.

They are those of ImageNet's ILSVRC 2012, which takes them from WordNet, of PASCAL VOC, and of COCO as Darknet
spells them.
"""

from importlib import resources


def category_names(data_set: str) -> list[str]:
    return resources.files(__name__).joinpath(f"{data_set}.txt").read_text("utf-8").splitlines()
