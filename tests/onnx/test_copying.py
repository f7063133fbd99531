"""An imported model can be deep-copied and pickled, as a teacher or for another process."""

import copy
import pickle

import numpy as np
import pytest

import nbla.onnx
from decoders import decoder_inputs, tiny_decoder
from shortcuts import same

COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda model: pickle.loads(pickle.dumps(model))}
INPUTS = decoder_inputs([[3, 1, 4]])


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_gives_the_same_bits_from_weights_of_its_own(how, precision):
    model = nbla.onnx.load(tiny_decoder(), precision=precision)
    before = model(**INPUTS)[0]
    twin = COPIES[how](model)
    same(twin(**INPUTS)[0], before)
    twin.get_parameters()["out_weight"].d *= 2
    np.testing.assert_allclose(twin(**INPUTS)[0], 2 * before, rtol=1e-4, atol=1e-5)
    same(model(**INPUTS)[0], before)


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_keeps_its_adapters_and_what_is_frozen(how):
    model = nbla.onnx.load(tiny_decoder())
    plain = model(**INPUTS)[0]
    model.freeze("*")
    model.add_adapters("out_weight", rank=2)
    for weight in model.get_parameters().values():
        weight.d = 0.1
    twin = COPIES[how](model)
    assert list(twin.get_parameters()) == list(model.get_parameters())
    np.testing.assert_allclose(twin(**INPUTS)[0], model(**INPUTS)[0], atol=1e-4)
    assert np.abs(twin(**INPUTS)[0] - plain).max() > 0.01


@pytest.mark.parametrize("how", COPIES)
def test_the_copy_of_a_tuned_model_is_saved_with_the_scope(how, tmp_path):
    model = nbla.onnx.load(tiny_decoder())
    model.get_parameters()["gamma"].d = 2
    model = COPIES[how](model)
    nbla.save_parameters(tmp_path / "all.h5")
    fresh = nbla.onnx.load(tiny_decoder())
    fresh.load_parameters(tmp_path / "all.h5")
    assert (fresh.get_parameters()["gamma"].d == 2).all()
