import functools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op

ROW = np.arange(1.0, 5.0)


def applied(function, x, **arguments):
    return function(nn.NdArray.from_numpy_array(np.asarray(x, np.float32)), seed=1, **arguments).data.copy()


def outcomes(function, sample, **arguments):
    y = applied(function, np.stack([sample] * 400), **arguments)
    return {tuple(row.ravel()) for row in y}


def test_random_crop_takes_every_window():
    x = np.arange(12).reshape(3, 4)
    windows = {tuple(x[i : i + 2, j : j + 2].ravel()) for i in range(2) for j in range(3)}
    assert outcomes(F.random_crop, x, shape=(2, 2)) == windows


def test_random_flip_treats_each_axis_apart():
    x = np.arange(12).reshape(2, 3, 2)
    flips = {tuple(np.flip(x, axes).ravel()) for axes in [(), (0,), (1,), (0, 1)]}
    assert outcomes(F.random_flip, x, axes=(1, -2)) == flips
    assert len(outcomes(F.random_flip, x, axes=(1, 2), base_axis=0)) == 1


@pytest.mark.parametrize(
    ("border_mode", "padding"), [("nearest", "edge"), ("reflect", "symmetric"), ("constant", "constant")]
)
def test_random_shift_past_the_whole_row(border_mode, padding):
    padded = np.pad(ROW + 7, 9, padding) - 7
    windows = {tuple(padded[i : i + 4]) for i in range(19)}
    assert outcomes(F.random_shift, ROW, shifts=(9,), border_mode=border_mode, constant_value=-7) == windows


@pytest.mark.parametrize("channel_last", [False, True])
@pytest.mark.parametrize("share", [False, True])
def test_random_erase_fills_one_rectangle(share, channel_last):
    shape = (200, 20, 30, 2) if channel_last else (200, 2, 20, 30)
    ranges = {"area_ratios": (0.1, 0.12), "aspect_ratios": (1, 1), "replacements": (2, 3)}
    y = applied(F.random_erase, np.zeros(shape), prob=0.7, share=share, channel_last=channel_last, **ranges)
    erased = np.moveaxis(y, -1, 1) > 0 if channel_last else y > 0
    rows, columns = erased.any(3), erased.any(2)
    np.testing.assert_array_equal(erased, rows[..., None] & columns[..., None, :])
    assert set(rows.sum(2).ravel()) == set(columns.sum(2).ravel()) == {0, 7, 8, 9}
    assert rows.any(2).mean() == pytest.approx(0.7, abs=0.1)
    assert np.array_equal(erased[:, 0], erased[:, 1]) == share
    assert 2 <= y[y > 0].min() < 2.01
    assert 2.99 < y.max() < 3


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(F.random_crop, shape=(2, 2, 3, 4)),
        functools.partial(F.random_flip, axes=(0, 2)),
        functools.partial(F.random_shift, shifts=(1, 0, 2, 3)),
        functools.partial(F.random_shift, shifts=(7, 0), border_mode="reflect"),
        functools.partial(F.random_shift, shifts=(2, 2), border_mode="constant"),
        functools.partial(F.random_erase, prob=0.9, replacements=(0, 0), n=2, share=False),
    ],
)
def test_gradients_follow_the_draw(function):
    """Where x holds 1, 2, 3..., y shows which element each output came from."""
    x = nn.Variable.from_numpy_array(np.arange(1, 271, dtype=np.float32).reshape(3, 3, 5, 6), need_grad=True)
    y = function(x)
    dy = nn.Variable.from_numpy_array(np.random.RandomState(0).rand(*y.shape), need_grad=True)
    [dx] = nn.grad([y], [x], [dy])
    dy.grad.zero()
    dx.forward()
    dx.backward(x.d)
    np.testing.assert_allclose(
        dx.d.ravel(), np.bincount(y.d.astype(int).ravel(), dy.d.ravel(), 271)[1:], 1e-5
    )
    np.testing.assert_array_equal(dy.g, y.d)


def jacobians(**arguments):
    """Of the map from the result to x, at the centre, for many draws."""
    coordinates = np.stack([np.indices((41, 61))] * 300)
    y = applied(F.image_augmentation, coordinates, shape=(2, 10, 12), pad=(0, 0), **arguments)
    return np.stack([y[..., 6, 6] - y[..., 5, 6], y[..., 5, 7] - y[..., 5, 6]], -1)


def assert_spans(values, low, high):
    np.testing.assert_allclose([values.min(), values.max()], [low, high], atol=0.03 * (high - low))


def test_image_augmentation_geometry(backend):
    scaled = jacobians(min_scale=0.5, max_scale=2)
    np.testing.assert_allclose(scaled, scaled[:, :1, :1] * np.eye(2), atol=1e-4)
    assert_spans(np.log2(scaled[:, 0, 0]), -1, 1)
    stretched = jacobians(aspect_ratio=2)
    np.testing.assert_allclose(np.linalg.det(stretched), 1, atol=1e-4)
    assert_spans(np.log2(stretched[:, 0, 0] / stretched[:, 1, 1]), -1, 1)
    turned = jacobians(angle=0.5)
    np.testing.assert_allclose(np.linalg.det(turned), 1, atol=1e-4)
    assert_spans(np.arcsin(turned[:, 0, 1]), -0.5, 0.5)
    assert_spans(np.log(jacobians(distortion=0.3)[:, 1, 1]), -0.3, 0.3)
    assert outcomes(F.image_augmentation, ROW[None, None], flip_lr=True) == {tuple(ROW), tuple(ROW[::-1])}


def test_image_augmentation_colours():
    x = np.full((300, 2, 20, 20), 3)
    bright = applied(F.image_augmentation, x, brightness=0.5)
    assert np.ptp(bright, (1, 2, 3)).max() < 1e-5
    assert_spans(bright, 2.5, 3.5)
    contrasted = applied(F.image_augmentation, x, contrast=2, contrast_center=1, contrast_each=True)
    assert np.median(abs(contrasted[:, 0] - contrasted[:, 1])) > 0.1
    assert_spans(contrasted, 2, 5)
    deviations = applied(F.image_augmentation, x, noise=0.5).std((1, 2, 3))
    np.testing.assert_allclose(np.quantile(deviations, [0.1, 0.5, 0.9]), [0.05, 0.25, 0.45], atol=0.04)


IMAGES = [(2, 3, 4, 5)]


def unchanged(x, **_):
    return x


CASES = {
    "random_crop-whole": Case(F.random_crop, unchanged, IMAGES),
    "random_crop-to-nothing": Case(F.random_crop, lambda x, shape: x[..., :0], IMAGES, shape=(0,), order=0),
    "random_flip-empty": Case(F.random_flip, unchanged, [(2, 0)], order=0),
    "random_flip-still": Case(F.random_flip, unchanged, [(2, 1, 5)], axes=(1,)),
    "random_shift-still": Case(F.random_shift, unchanged, IMAGES),
    "random_erase-never": Case(F.random_erase, unchanged, IMAGES, prob=0),
    "random_erase-straight-through": Case(
        F.random_erase,
        lambda x, **_: np.ones_like(x),
        [(2, 3, 4, 4)],
        gradient=lambda dy, x, **_: dy,
        prob=1,
        area_ratios=(1, 1),
        aspect_ratios=(1, 1),
        replacements=(1, 1),
        ste_fine_grained=False,
    ),
    "image_augmentation-nothing": Case(F.image_augmentation, unchanged, IMAGES, order=0),
    "image_augmentation-one-plane": Case(F.image_augmentation, unchanged, [(4, 5)], order=0),
    "random_crop-too-large": Rejects(F.random_crop, IMAGES, RuntimeError, r"does not fit", shape=(5, 5)),
    "random_flip-bad-axis": Rejects(F.random_flip, IMAGES, RuntimeError, r"random_flip: axes", axes=(4,)),
    "random_shift-negative": Rejects(
        F.random_shift, IMAGES, RuntimeError, r"shifts .* \(-1,\)", shifts=(-1,)
    ),
    "random_shift-bad-base": Rejects(
        F.random_shift, IMAGES, RuntimeError, r"base_axis .* 313", base_axis=313
    ),
    "random_erase-no-image": Rejects(F.random_erase, [(2, 3, 4)], RuntimeError, r"2 spatial axes"),
    "random_erase-bad-range": Rejects(F.random_erase, IMAGES, RuntimeError, r"area_ratios", area_ratios=(1,)),
    "image_augmentation-channels": Rejects(
        F.image_augmentation, IMAGES, RuntimeError, r"only the last two", shape=(4, 4, 5)
    ),
    "image_augmentation-no-scale": Rejects(
        F.image_augmentation, IMAGES, RuntimeError, r"min_scale", min_scale=0
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
