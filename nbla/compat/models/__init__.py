"""Sony's pretrained models, as ``nnabla.models``.

Example::

    model = ResNet18()
    x = nn.Variable((32, *model.input_shape))
    scores = model(x)  # one for each of model.category_names
    mine = PF.affine(model(x, use_up_to="pool", training=True), 10, name="mine")  # to fine-tune

Without ``training=True``, the parameters are frozen and stay out of ``nn.get_parameters()``. ``use_up_to``
takes these:

- Classifiers, whose input is RGB from 0 to 255: ``classifier``, ``pool``, ``lastconv`` and ``lastconv+relu``.
  ``AlexNet`` and ``VGG`` add ``lastfeature``. ``GoogLeNet`` and ``InceptionV3`` have ``prepool`` in place of
  the last two.
- ``YoloV2``: ``detection``, ``convdetect`` and ``lastconv``.
- ``DeepLabV3plus``: ``segmentation``, ``lastconv`` and ``lastconv+relu``.

The ``utils`` of the last two fit an image to the input, and map the results back.

A file is looked for in ``~/nnabla_data/nnp_models/MODULE/``, and otherwise downloaded once:

- For ``imagenet``, from ``https://zenodo.org/records/16962677/files/NAME.nnp``, or with
  ``NNABLA_MODELS_URL_BASE=BASE`` from ``BASE/imagenet/NAME/NAME.nnp``.
- For the others, from ``https://nnabla.org/pretrained-models/nnp_models/MODULE/NAME.nnp``, or from
  ``BASE/MODULE/NAME.nnp``.
"""
