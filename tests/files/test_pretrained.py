"""nnabla.models, on generated files that a server on the loopback interface gives out."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnabla as nn
from nnabla.models import imagenet
from nnabla.models.imagenet.base import ImageNetBase
from nnabla.models.object_detection import YoloV2
from nnabla.models.object_detection.utils import LetterBoxTransform, draw_bounding_boxes
from nnabla.models.semantic_segmentation import DeepLabV3plus
from nnabla.models.semantic_segmentation.utils import ProcessImage
from nnabla.utils.image_utils import imread
from pretrained_files import classifier, detector, segmenter, write, write_classifier

FILES = {
    "AlexNet": "AlexNet",
    "DenseNet": "DenseNet-161",
    "GoogLeNet": "GoogLeNet",
    "InceptionV3": "Inception-v3",
    "MobileNet": "MobileNet",
    "MobileNetV2": "MobileNet-v2",
    "NIN": "NIN",
    "ResNet18": "Resnet-18",
    "ResNet152": "Resnet-152",
    "ResNeXt101": "ResNeXt-101",
    "SENet": "SENet-154",
    "ShuffleNet05": "ShuffleNet-0.5x",
    "SqueezeNetV10": "SqueezeNet-1.0",
    "SqueezeNetV11": "SqueezeNet-1.1",
    "VGG16": "VGG-16",
    "Xception": "Xception",
}
ANCHORS = [(1, 2), (4, 3)]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder whose files the server gives out."""
    folder = tmp_path / "served"
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        for variable in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(variable, str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("NNABLA_MODELS_URL_BASE", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def images(*shape):
    return nn.Variable.from_numpy_array(np.random.RandomState(0).rand(*shape).astype(np.float32))


def value(variable):
    variable.forward()
    return variable.d


def publish(served, name):
    """Serves the file of a family, and returns the parameters that it holds."""
    with pytest.MonkeyPatch.context() as patch, nn.parameter_scope("", parameters := {}):
        patch.setattr(ImageNetBase, "_load_nnp", lambda *_: None)
        path = served / "imagenet" / FILES[name] / f"{FILES[name]}.nnp"
        write_classifier(path, getattr(imagenet, name)())
    return parameters


@pytest.mark.parametrize("name", FILES)
def test_a_classifier_ends_where_it_is_asked_to(served, name):
    parameters = publish(served, name)
    model = getattr(imagenet, name)()
    x = images(2, *model.input_shape)
    with nn.parameter_scope("", parameters):
        expected = classifier(x)
    for end in model._KEY_VARIABLE:
        assert_allclose(value(model(x, use_up_to=end)), value(expected[end]), atol=1e-6)
    assert model().shape == (1, 5)
    assert not nn.get_parameters()


def test_fine_tuning_gets_the_parameters_up_to_the_end_alone(served):
    publish(served, "ResNet18")
    features = imagenet.ResNet(18)(images(2, 3, 224, 224), use_up_to="pool", training=True)
    features.forward()
    assert set(nn.get_parameters()) == {"conv/W", "conv/b", "bn/beta", "bn/gamma"}
    assert nn.get_parameters(grad_only=False)["bn/mean"].d.any()


def test_images_of_another_size_need_global_pooling(served):
    parameters = publish(served, "ResNet18")
    model, x = imagenet.ResNet18(), images(1, 3, 320, 256)
    with pytest.raises(ValueError, match="does not cover its input"):
        model(x)
    with nn.parameter_scope("", parameters):
        expected = classifier(x)["classifier"]
    assert_allclose(value(model(x, force_global_pooling=True)), value(expected), atol=1e-6)


def test_auxiliary_towers_are_built_on_request(served):
    publish(served, "GoogLeNet")
    model = imagenet.GoogLeNet()
    assert model(training=True).shape == (1, 5)
    assert not any(name.startswith("tower") for name in nn.get_parameters())
    assert [scores.shape for scores in model(training=True, with_aux_tower=True)] == [(1, 5)] * 3


def test_a_file_is_downloaded_once(served, tmp_path):
    publish(served, "NIN")
    imagenet.NIN()
    (served / "imagenet/NIN/NIN.nnp").unlink()
    assert imagenet.NIN()().shape == (1, 5)
    cached = tmp_path / "nnabla_data/nnp_models/imagenet/NIN.nnp"
    cached.write_bytes(cached.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"NIN\.nnp.*Delete the file"):
        imagenet.NIN()


def test_the_default_addresses(monkeypatch):
    monkeypatch.delenv("NNABLA_MODELS_URL_BASE", raising=False)
    address = ImageNetBase()._address("Resnet-18/Resnet-18.nnp")
    assert address == "https://zenodo.org/records/16962677/files/Resnet-18.nnp"
    address = YoloV2.__new__(YoloV2)._address("yolov2-voc.nnp")
    assert address == "https://nnabla.org/pretrained-models/nnp_models/object_detection/yolov2-voc.nnp"


def test_wrong_choices_are_refused(served):
    publish(served, "ResNet18")
    with pytest.raises(ValueError, match=r"num_layers must be one of \[18, 34, 50, 101, 152\], got 19"):
        imagenet.ResNet(19)
    with pytest.raises(ValueError, match="use_up_to must be one of"):
        imagenet.ResNet18()(use_up_to="middle")
    with pytest.raises(ValueError, match=r"shape \(batch, 3, height, width\)"):
        imagenet.ResNet18()(nn.Variable((1, 224, 224, 3)))


def test_category_names():
    names = ImageNetBase().category_names
    assert (len(names), names[0], names[-1][:13]) == (1000, "tench, Tinca tinca", "toilet tissue")


@pytest.mark.parametrize("shape", [(1, 3, 416, 416), (3, 3, 64, 96)])
def test_the_detector_follows_the_size_of_its_input(served, shape):
    saved, x = nn.Variable((1, 3, 416, 416)), images(*shape) * 255
    with nn.parameter_scope("", {}):
        path = served / "object_detection/yolov2-coco.nnp"
        write(path, "runtime", {"x": saved}, {"y": detector(saved, ANCHORS)["detection"]})
        expected = detector(x, ANCHORS)
    model = YoloV2("coco")
    for end in ("detection", "convdetect", "lastconv"):
        assert_allclose(value(model(x, use_up_to=end)), value(expected[end]), atol=1e-6)
    assert (len(model.get_category_names()), model.get_category_names()[0]) == (80, "person")
    with pytest.raises(ValueError, match="multiples of 32"):
        model(nn.Variable((1, 3, 64, 100)))


@pytest.mark.parametrize("shape", [(1, 3, 513, 513), (2, 3, 50, 75)])
def test_the_segmenter_follows_the_size_of_its_input(served, shape):
    saved, x = nn.Variable((1, 3, 513, 513)), images(*shape)
    with nn.parameter_scope("", {}):
        ends = segmenter(saved)
        names = {"BatchNormalization_146_Output": ends["lastconv"], "ReLU_82_Output": ends["lastconv+relu"]}
        path = served / "semantic_segmentation/DeepLabV3-voc-os-16.nnp"
        write(path, "runtime", names | {"x": saved}, {"y": ends["segmentation"]})
        expected = segmenter(x)
    model = DeepLabV3plus()
    for end, variable in expected.items():
        assert_allclose(value(model(x, use_up_to=end)), value(variable), atol=1e-6)
    assert model.category_names[:2] == ["background", "aeroplane"]


def test_a_box_in_the_letterbox_goes_back_to_the_image():
    image = np.zeros((100, 200, 3), np.uint8)
    letterbox = LetterBoxTransform(image, 64, 64)
    assert_array_equal(letterbox.image[:, 0, 0], [127] * 16 + [0] * 32 + [127] * 16)
    boxes = letterbox.inverse_coordinate_transform(np.array([[0.5, 0.5, 0.5, 0.25, 1, 0.9]]))
    assert_allclose(boxes, [[100, 50, 100, 50, 1, 0.9]])
    picture = draw_bounding_boxes(image, boxes, ["cat"], [(255, 0, 0)])
    assert picture[[75, 76], 100, 0].tolist() == [255, 0]
    assert not image.any()


def test_a_map_of_classes_goes_back_to_the_image(tmp_path):
    steps = ProcessImage(np.full((10, 20, 3), 255, np.uint8), 8, 8)
    assert_array_equal(steps.pre_process()[0, 0, :, 0], [1] * 4 + [0] * 4)
    classes = np.zeros((8, 8))
    classes[:4, 4:] = 15
    assert_array_equal(steps.post_process(classes), np.tile([0] * 10 + [15] * 10, (10, 1)))
    steps.save_segmentation_image(str(tmp_path / "classes.png"))
    assert imread(str(tmp_path / "classes.png"))[0, [0, -1]].tolist() == [[0, 0, 0], [192, 128, 128]]
