"""The families of classifiers. Each says what its file is called, and what its layers are called there."""

from nbla.compat.models.imagenet.base import ImageNetBase, WithAuxiliaryTowers
from nbla.compat.models.pretrained import check_choice


def _ends(
    classifier: str, pool: str, lastconv: str, relu: str, prefix: str = "", **more: str
) -> dict[str, str]:
    """The variable for each value of ``use_up_to``."""
    names = {"classifier": classifier, "pool": pool, "lastconv": lastconv, "lastconv+relu": relu, **more}
    return {key: prefix + name for key, name in names.items()}


def _inception_ends(classifier: str, pool: str, prepool: str) -> dict[str, str]:
    return {"classifier": classifier, "pool": pool, "prepool": prepool}


def _residual_ends(last_block: int) -> dict[str, str]:
    """The last stage is a loop in the file, and ``last_block`` its last round."""
    last = f"_RepeatStart_4[{last_block}]"
    return _ends("Affine", "AveragePooling", f"Add2_7{last}", f"ReLU_25{last}")


class AlexNet(WithAuxiliaryTowers):
    """Krizhevsky et al., 2012."""

    _input = "TrainingInput"
    _pooling = None
    _side = 227
    _KEY_VARIABLE = _ends(
        "Affine_3", "MaxPooling_3", "Convolution_5", "ReLU_5", "TrainNet/", lastfeature="Affine_2"
    )

    def __init__(self) -> None:
        self._load("AlexNet")


class DenseNet(ImageNetBase):
    """DenseNet-161; Huang et al., 2017."""

    _network = "Train"
    _pooling = "DenseNet/AveragePooling_4"
    _KEY_VARIABLE = _ends("Affine", "AveragePooling_4", "BatchNormalization_5", "ReLU_5", "DenseNet/")

    def __init__(self) -> None:
        self._load("DenseNet-161")


class GoogLeNet(WithAuxiliaryTowers):
    """Szegedy et al., 2015."""

    _network = "Train"
    _pooling = "AveragePooling_3"
    _towers = ("Affine_2", "Affine_4")
    _KEY_VARIABLE = _inception_ends("Affine_5", "AveragePooling_3", "Concatenate_9")

    def __init__(self) -> None:
        self._load("GoogLeNet")


class InceptionV3(WithAuxiliaryTowers):
    """Szegedy et al., 2016."""

    _network = "Train"
    _input = "Iv3TrainInput"
    _pooling = "AveragePooling_2"
    _side = 299
    _towers = ("Affine_2",)
    _KEY_VARIABLE = _inception_ends("Affine", "AveragePooling_2", "Inception_11/Concatenate")

    def __init__(self) -> None:
        self._load("Inception-v3")


class MobileNet(ImageNetBase):
    """Howard et al., 2017."""

    _KEY_VARIABLE = _ends("Affine", "AveragePooling", "BatchNormalization_19", "ReLU_19")

    def __init__(self) -> None:
        self._load("MobileNet")


class MobileNetV2(ImageNetBase):
    """Sandler et al., 2018."""

    _input = "ImageAugmentationX"
    _KEY_VARIABLE = _ends("Reshape", "AveragePooling", "BatchNormalization_2", "ReLU_2")

    def __init__(self) -> None:
        self._load("MobileNet-v2")


class NIN(ImageNetBase):
    """Network in network; Lin et al., 2014."""

    _input = "TrainingInput"
    _pooling = "NIN/AveragePooling"
    _side = 227
    _KEY_VARIABLE = _ends("Reshape", "AveragePooling", "Convolution_3", "ReLU_3", "NIN/")

    def __init__(self) -> None:
        self._load("NIN")


class ResNet(ImageNetBase):
    """He et al., 2016, with 18, 34, 50, 101 or 152 layers."""

    def __init__(self, num_layers: int = 18) -> None:
        check_choice("num_layers", num_layers, (18, 34, 50, 101, 152))
        self.num_layers = num_layers
        self._KEY_VARIABLE = _residual_ends(0 if num_layers == 18 else 1)
        self._load(f"Resnet-{num_layers}")


class ResNet18(ResNet):
    """``ResNet(18)``."""

    def __init__(self) -> None:
        super().__init__(18)


class ResNet34(ResNet):
    """``ResNet(34)``."""

    def __init__(self) -> None:
        super().__init__(34)


class ResNet50(ResNet):
    """``ResNet(50)``."""

    def __init__(self) -> None:
        super().__init__(50)


class ResNet101(ResNet):
    """``ResNet(101)``."""

    def __init__(self) -> None:
        super().__init__(101)


class ResNet152(ResNet):
    """``ResNet(152)``."""

    def __init__(self) -> None:
        super().__init__(152)


class ResNeXt(ImageNetBase):
    """Xie et al., 2017, with 50 or 101 layers."""

    _KEY_VARIABLE = _residual_ends(1)

    def __init__(self, num_layers: int = 50) -> None:
        check_choice("num_layers", num_layers, (50, 101))
        self.num_layers = num_layers
        self._load(f"ResNeXt-{num_layers}")


class ResNeXt50(ResNeXt):
    """``ResNeXt(50)``."""

    def __init__(self) -> None:
        super().__init__(50)


class ResNeXt101(ResNeXt):
    """``ResNeXt(101)``."""

    def __init__(self) -> None:
        super().__init__(101)


class SENet(ImageNetBase):
    """SENet-154; Hu et al., 2018."""

    _pooling_is_a_type = True  # Each block has a global pooling of its own.
    _KEY_VARIABLE = _residual_ends(1)

    def __init__(self) -> None:
        self._load("SENet-154")


class ShuffleNet(ImageNetBase):
    """Zhang et al., 2018. ``scaling_factor`` is its width in tenths: 5, 10 or 20."""

    _KEY_VARIABLE = _ends("Affine", "AveragePooling", "Add2_3_RepeatStart_3[2]", "ReLU_8_RepeatStart_3[2]")

    def __init__(self, scaling_factor: int = 10) -> None:
        names = {5: "ShuffleNet-0.5x", 10: "ShuffleNet", 20: "ShuffleNet-2.0x"}
        check_choice("scaling_factor", scaling_factor, names)
        self.scaling_factor = scaling_factor
        # A cache that nnabla has filled has the narrowest under this spelling.
        self._load(names[scaling_factor], "ShuffleNet-.05x" if scaling_factor == 5 else None)


class ShuffleNet05(ShuffleNet):
    """``ShuffleNet(5)``."""

    def __init__(self) -> None:
        super().__init__(5)


class ShuffleNet10(ShuffleNet):
    """``ShuffleNet(10)``."""

    def __init__(self) -> None:
        super().__init__(10)


class ShuffleNet20(ShuffleNet):
    """``ShuffleNet(20)``."""

    def __init__(self) -> None:
        super().__init__(20)


class SqueezeNet(ImageNetBase):
    """Iandola et al., 2016, in the version ``"v1.0"`` or ``"v1.1"``."""

    _input = "TrainingInput"
    _side = 227

    def __init__(self, version: str = "v1.1") -> None:
        check_choice("version", version, ("v1.0", "v1.1"))
        self.version = version
        prefix = "" if version == "v1.0" else "SqueezeNet/"
        self._pooling = f"{prefix}AveragePooling"
        self._KEY_VARIABLE = _ends("Reshape", "AveragePooling", "Convolution_2", "ReLU_2", prefix)
        self._load(f"SqueezeNet-{version[1:]}")


class SqueezeNetV10(SqueezeNet):
    """``SqueezeNet("v1.0")``."""

    def __init__(self) -> None:
        super().__init__("v1.0")


class SqueezeNetV11(SqueezeNet):
    """``SqueezeNet("v1.1")``."""

    def __init__(self) -> None:
        super().__init__("v1.1")


class VGG(ImageNetBase):
    """Simonyan and Zisserman, 2015, with 11, 13 or 16 layers."""

    _input = "TrainingInput"
    _pooling = None

    def __init__(self, num_layers: int = 11) -> None:
        check_choice("num_layers", num_layers, (11, 13, 16))
        self.num_layers = num_layers
        last, prefix = 13 if num_layers == 16 else 12, f"VGG{num_layers}/"
        self._KEY_VARIABLE = _ends(
            "Affine_3", "MaxPooling_5", f"Convolution_{last}", f"ReLU_{last}", prefix, lastfeature="Affine_2"
        )
        self._load(f"VGG-{num_layers}")


class VGG11(VGG):
    """``VGG(11)``."""

    def __init__(self) -> None:
        super().__init__(11)


class VGG13(VGG):
    """``VGG(13)``."""

    def __init__(self) -> None:
        super().__init__(13)


class VGG16(VGG):
    """``VGG(16)``."""

    def __init__(self) -> None:
        super().__init__(16)


class Xception(ImageNetBase):
    """Chollet, 2017."""

    _pooling = "Unit/AveragePooling"
    _side = 299
    _KEY_VARIABLE = _ends("Affine", "AveragePooling", "SeparableConv_13/SepConvBN", "ReLU_14", "Unit/")

    def __init__(self) -> None:
        self._load("Xception")
