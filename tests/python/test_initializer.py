import numpy as np
import pytest

import nbla as nn
import nbla.initializer as I
from nbla.testing import assert_allclose


def test_random_initializers_share_one_stream_in_numpys_order():
    nn.seed(5)
    reference = np.random.RandomState(5)
    assert_allclose(I.UniformInitializer((-2, 3))((2, 3)), reference.uniform(-2, 3, (2, 3)))
    assert_allclose(I.NormalInitializer(2)((4,)), 2 * reference.randn(4))
    assert_allclose(I.UniformIntInitializer((3, 9))((5,)), reference.randint(3, 9, 5))
    assert I.NormalInitializer()(()).dtype == np.float32


def test_an_initializer_keeps_the_generator_it_was_made_with():
    nn.seed(1)
    earlier = I.NormalInitializer()
    nn.seed(2)
    assert_allclose(earlier((3,)), np.random.RandomState(1).randn(3))
    assert nn.random.pseed == 2
    nn.seed(3, set_parameter_seed=False)
    assert_allclose(I.NormalInitializer()((3,)), np.random.RandomState(2).randn(3))


@pytest.mark.parametrize(("seed", "error"), [(-1, ValueError), (2**32, ValueError), (1.5, TypeError)])
def test_a_bad_seed_changes_nothing(seed, error):
    generator = nn.random.prng
    with pytest.raises(error, match="seed_value must be"):
        nn.seed(seed)
    assert nn.random.prng is generator


def test_constant_and_range():
    assert I.ConstantInitializer(3)((2,)).tolist() == [3, 3]
    assert I.RangeInitializer(1, 2)((2, 3)).tolist() == [[1, 3, 5], [1, 3, 5]]
    assert repr(I.UniformInitializer((0, 1))) == "UniformInitializer((0, 1))"


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3), (3, 3)])
def test_orthogonal(shape):
    matrix = I.OrthogonalInitializer(gain=2)(shape).reshape(shape[0], -1)
    assert_allclose(np.linalg.svd(matrix, compute_uv=False), np.full(min(matrix.shape), 2))


def test_weight_normalization_scale():
    w = nn.Variable.from_numpy_array(np.array([[3.0, 5.0], [4.0, 12.0]]))
    assert_allclose(I.WeightNormalizationScaleInitializer(w, dim=1)((2,)), [5, 13])


def test_scales():
    assert_allclose(I.calc_normal_std_he_forward(2, 8, (2, 2)), 0.5)
    assert_allclose(I.calc_normal_std_he_backward(2, 8, (2, 2)), 0.25)
    assert_allclose(I.calc_normal_std_glorot(2, 6), 0.5)
    assert_allclose(I.calc_uniform_lim_glorot(2, 6, (3,)), (-0.5, 0.5))
