"""Tiny networks with the structure and the names that nnabla.models expects of its files."""

import re
import zipfile

import numpy as np

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.utils.save import save


def write(path, network, variables, outputs, function_names=()):
    """Saves a network. ``function_names`` pairs the name that a function gets with the one that it should."""
    path.parent.mkdir(parents=True, exist_ok=True)
    save(
        str(path), {"networks": [{"name": network, "batch_size": 1, "names": variables, "outputs": outputs}]}
    )
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    text = members["network.nntxt"].decode().replace(f"@{network}/", "")
    # Sony's files number the second function of a type as 2.
    text = re.sub(r'(function {\s*name: "\w+_)(\d+)', lambda name: f"{name[1]}{int(name[2]) + 1}", text)
    for old, new in function_names:
        text = re.sub(rf'(function {{\s*name: )"{old}"', rf'\1"{new}"', text)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"network.nntxt": text}).items():
            archive.writestr(name, content)


def classifier(x, training=False):
    """The value of each ``use_up_to``."""
    ends = {
        "lastconv": PF.batch_normalization(PF.convolution(x, 4, (3, 3), stride=(16, 16)), batch_stat=training)
    }
    ends["lastconv+relu"] = ends["prepool"] = F.relu(ends["lastconv"])
    ends["pool"] = F.average_pooling(ends["prepool"], ends["prepool"].shape[2:])
    ends["lastfeature"] = PF.affine(F.dropout(ends["pool"]) if training else ends["pool"], 6, name="feature")
    ends["classifier"] = PF.affine(ends["lastfeature"], 5, name="classes")
    return ends


def write_classifier(path, family):
    """As it was trained: with augmentation, dropout, a loss, and the family's auxiliary towers."""
    x = nn.Variable((1, *family.input_shape))
    augmented = F.image_augmentation(x, brightness=100)
    ends = classifier(augmented, training=True)
    variables = {name: ends[key] for key, name in family._KEY_VARIABLE.items()}
    if family._input == "ImageAugmentationX":
        variables |= {"Image": x, family._input: augmented}
    else:
        variables[family._input] = x
    towers = {
        name: PF.affine(ends["lastconv"], 5, name=f"tower/{name}") for name in getattr(family, "_towers", ())
    }
    label = nn.Variable((1, 1))
    loss = sum(F.softmax_cross_entropy(scores, label) for scores in (*towers.values(), ends["classifier"]))
    renamed = [("AveragePooling", family._pooling or "Pooling")]
    write(path, family._network, variables | towers | {"label": label}, {"loss": loss}, renamed)


def detector(x, anchors):
    """YOLOv2 with two anchors and three classes. ``anchors`` are in cells of 32 pixels."""
    batch, rows, columns = x.shape[0], x.shape[2] // 32, x.shape[3] // 32
    fine = PF.convolution(x * (1 / 255), 4, (16, 16), stride=(16, 16), name="first")
    for layer in range(21):
        fine = F.tanh(PF.convolution(fine, 4, (1, 1), name=f"layer{layer}"))
    spread = F.transpose(F.reshape(fine, (batch, 1, 2 * rows, 2, 2 * columns, 2)), (0, 3, 5, 1, 2, 4))
    ends = {"lastconv": F.reshape(spread, (batch, 16, rows, columns))}
    ends["convdetect"] = PF.convolution(ends["lastconv"], 16, (1, 1), name="last")
    fields = F.reshape(ends["convdetect"], (batch, 2, 8, rows, columns))
    centre_x, centre_y = F.split(F.sigmoid(fields[:, :, :2]), axis=2)
    centre_x = (centre_x + F.reshape(F.arange(0, columns), (1, 1, 1, columns))) * (1 / columns)
    centre_y = (centre_y + F.reshape(F.arange(0, rows), (1, 1, rows, 1))) * (1 / rows)
    shares = (np.array(anchors) / (columns, rows)).reshape(1, 2, 2, 1, 1)
    shares = nn.parameter.get_parameter_or_create(f"anchors{rows}x{columns}", shares.shape, shares, False)
    boxes = F.concatenate(
        *(F.reshape(centre, (batch, 2, 1, rows, columns)) for centre in (centre_x, centre_y)),
        F.exp(fields[:, :, 2:4]) * shares,
        F.sigmoid(fields[:, :, 4:5]),
        F.softmax(fields[:, :, 5:], axis=2),
        axis=2,
    )
    ends["detection"] = F.reshape(F.transpose(boxes, (0, 1, 3, 4, 2)), (batch, 2 * rows * columns, 8))
    return ends


def segmenter(x):
    """DeepLabV3+: pooled context joins the deep features, and those join the shallow ones."""

    def resized(features, like):
        return F.interpolate(features, output_size=like.shape[2:], align_corners=True)

    shallow = PF.convolution(x, 2, (3, 3), pad=(1, 1), stride=(4, 4), name="shallow")
    deep = PF.convolution(shallow, 2, (3, 3), pad=(1, 1), stride=(4, 4), name="deep")
    context = resized(F.average_pooling(deep, deep.shape[2:]), deep)
    ends = {"lastconv": PF.convolution(resized(context * deep, shallow) + shallow, 3, (1, 1), name="decoder")}
    ends["lastconv+relu"] = F.relu(ends["lastconv"])
    ends["segmentation"] = resized(PF.convolution(ends["lastconv+relu"], 21, (1, 1), name="classes"), x)
    return ends
