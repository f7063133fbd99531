import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op


def along(x, axis, matrix):
    return np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)


def linear_matrix(positions, size):
    return np.stack([np.interp(positions, np.arange(size), unit) for unit in np.eye(size)], 1)


def interpolate(x, output_size, mode="linear", channel_last=False, **rule):
    for axis, out in enumerate(output_size, x.ndim - len(output_size) - channel_last):
        size, o = x.shape[axis], np.arange(out)
        positions = o * size / out
        if rule.get("align_corners"):
            positions = np.linspace(0, size - 1, out)
        if rule.get("half_pixel") or rule.get("half_pixel_for_nn"):
            positions = (o + 0.5) * size / out - 0.5 * rule.get("half_pixel", 0)
        x = along(x, axis, linear_matrix(positions if mode == "linear" else np.floor(positions), size))
    return x


def unpooling(x, kernel, channel_last=False):
    for axis, times in enumerate(kernel, x.ndim - len(kernel) - channel_last):
        x = x.repeat(times, axis)
    return x


def cubic(x, sizes, cubic_coeff_a=-0.75, exclude_outside=0, **_):
    a = cubic_coeff_a
    for axis, (size, out) in enumerate(zip(x.shape, sizes, strict=True)):
        taps = np.arange(-3, size + 3)
        d = np.abs((np.arange(out)[:, None] + 0.5) * size / out - 0.5 - taps)
        weights = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2 * (d < 2))
        if exclude_outside:
            weights *= (taps >= 0) & (taps < size)
        x = along(x, axis, weights / weights.sum(1, keepdims=True) @ np.eye(size)[taps.clip(0, size - 1)])
    return x


def cropped(x, **_):
    positions = np.linspace(0.3, 1.4, 7) * 4
    return np.where(positions <= 4, along(x, 1, linear_matrix(positions, 5)), 10)


def resized(shape, **arguments):
    return Case(F.interpolate, interpolate, [shape], **arguments)


def picks(nearest_mode, indices):
    arguments = {"scales": (4,), "coordinate_transformation_mode": "asymmetric", "nearest_mode": nearest_mode}
    return Case(F.onnx_resize, lambda x, **_: x[indices], [(2,)], **arguments)


def refused(function, pattern, **arguments):
    return Rejects(function, [(2, 3, 4)], RuntimeError, pattern, **arguments)


IMAGE = (2, 3, 5, 7)

CASES = {
    "interpolate-1d": resized((5,), output_size=(13,)),
    "interpolate-planes": resized(IMAGE, output_size=(9, 37), half_pixel=True),
    "interpolate-many-channels": resized((2, 19, 5, 7), output_size=(11, 3), align_corners=True),
    "interpolate-one-axis-kept": resized((2, 19, 5, 7), output_size=(11, 7)),
    "interpolate-to-one-pixel": resized(IMAGE, output_size=(1, 1)),
    "interpolate-to-the-centre": resized(IMAGE, output_size=(1, 1), half_pixel=True),
    "interpolate-to-the-corner": resized(IMAGE, output_size=(1, 1), align_corners=True),
    "interpolate-from-one-pixel": resized((2, 3, 1, 1), output_size=(3, 2)),
    "interpolate-3d": resized((2, 3, 4, 5), output_size=(5, 3, 8), half_pixel=True),
    "interpolate-channel-last": resized(IMAGE, output_size=(4, 8), channel_last=True),
    "interpolate-nearest": resized(IMAGE, output_size=(8, 4), mode="nearest"),
    "interpolate-centres": resized(IMAGE, output_size=(8, 4), mode="nearest", half_pixel_for_nn=True),
    "interpolate-threads": resized(
        (2, 3, 60, 50), output_size=(97, 101), rtol=1e-4, atol=1e-4
    ),  # float32 positions
    "interpolate-scale": Case(
        F.interpolate, lambda x, scale: interpolate(x, (7, 3)), [IMAGE], scale=(1.5, 0.5)
    ),
    "interpolate-empty-batch": resized((0, 3, 4), output_size=(6,), order=0),
    "unpooling": Case(F.unpooling, unpooling, [IMAGE], kernel=(2, 3)),
    "unpooling-channel-last": Case(F.unpooling, unpooling, [IMAGE], kernel=(3, 1, 2), channel_last=True),
    "unpooling-keeps-nan-apart": Case(
        F.unpooling, unpooling, [np.array([1, np.nan, np.inf])], kernel=(2,), order=0
    ),
    "onnx_resize-cubic": Case(F.onnx_resize, cubic, [IMAGE], sizes=(3, 3, 8, 4), mode="cubic"),
    "onnx_resize-exclude-outside": Case(
        F.onnx_resize, cubic, [IMAGE], sizes=(2, 3, 8, 9), mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1
    ),
    "onnx_resize-crop": Case(
        F.onnx_resize,
        cropped,
        [(2, 5)],
        roi=(0, 0.3, 1, 1.4),
        sizes=(2, 7),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=10,
    ),
    "onnx_resize-crop-to-the-same-size": Case(
        F.onnx_resize,
        lambda x, **_: along(x, 1, linear_matrix(np.linspace(1, 3, 5), 5)),
        [(2, 5)],
        roi=(0, 0.25, 1, 0.75),
        scales=(1, 1),
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
    ),
    "onnx_resize-to-nothing": Case(F.onnx_resize, lambda x, scales: x[:, :0], [(2, 1)], scales=(1, 0.5)),
    "onnx_resize-floor": picks("floor", [0, 0, 0, 0, 1, 1, 1, 1]),
    "onnx_resize-ceil": picks("ceil", [0, 1, 1, 1, 1, 1, 1, 1]),
    "onnx_resize-halves-down": picks("round_prefer_floor", [0, 0, 0, 1, 1, 1, 1, 1]),
    "onnx_resize-halves-up": picks("round_prefer_ceil", [0, 0, 1, 1, 1, 1, 1, 1]),
    "interpolate-no-size": Rejects(F.interpolate, [(3,)], ValueError, r"scale or output_size"),
    "interpolate-from-nothing": Rejects(
        F.interpolate, [(2, 0)], RuntimeError, r"from 0 el", output_size=(3,)
    ),
    "interpolate-zero-size": refused(F.interpolate, r"output_size .* \(0,\)", output_size=(0,)),
    "interpolate-nan-scale": refused(F.interpolate, r"interpolate: scale", scale=(np.nan,)),
    "interpolate-bad-mode": refused(F.interpolate, r"mode .*cubic", scale=(2,), mode="cubic"),
    "interpolate-two-rules": refused(F.interpolate, r"both", scale=(2,), align_corners=True, half_pixel=True),
    "unpooling-zero": refused(F.unpooling, r"unpooling: kernel", kernel=(0, 2)),
    "unpooling-too-many-axes": refused(F.unpooling, r"1 to 3 entries", kernel=(2, 2, 2, 2)),
    "onnx_resize-no-size": refused(F.onnx_resize, r"either scales or sizes"),
    "onnx_resize-huge": refused(F.onnx_resize, r"scales must", scales=(1, 1, 1e30)),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
