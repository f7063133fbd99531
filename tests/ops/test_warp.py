import itertools

import numpy as np
import pytest
from scipy import ndimage

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from harness import Case, Rejects, between, check_op, constant


def read(image, coordinates, mode="grid-constant", order=1):
    return np.stack([ndimage.map_coordinates(plane, coordinates, order=order, mode=mode) for plane in image])


def affine_grid(theta, size, align_corners=False):
    axes = [(2 * np.arange(n) + 1 - n) / max(n - align_corners, 1) for n in size]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size)], -1)
    return np.einsum("bij,...j->b...i", theta, points)


def warp_by_grid(x, grid, mode="linear", padding_mode="zero", align_corners=False, channel_last=False):
    x = np.moveaxis(x, -1, 1) if channel_last else x
    size = np.array(x.shape[2:])
    pixels = np.moveaxis((grid[..., ::-1] * (size - align_corners) + size - 1) / 2, -1, 1)
    mirror = "mirror" if align_corners else "reflect"
    border = {"zero": "grid-constant", "repeat": "nearest", "reflect": mirror}[padding_mode]
    y = np.stack([read(*pair, border, int(mode == "linear")) for pair in zip(x, pixels, strict=True)])
    return np.moveaxis(y, 1, -1) if channel_last else y


def warp_by_flow(data, flow):
    pixels = np.indices(data.shape[2:]) + flow[:, ::-1]
    return np.stack([read(*pair, "nearest") for pair in zip(data, pixels, strict=True)])


def deformable(
    x, w, offset, mask, bias, pad=(0, 0), stride=(1, 1), dilation=(1, 1), group=1, deformable_group=1
):
    kernel, batch = w.shape[2:], len(x)
    out = (
        np.add(x.shape[2:], np.multiply(pad, 2)) - np.multiply(dilation, np.subtract(kernel, 1)) - 1
    ) // stride + 1
    mask = np.ones_like(offset[:, ::2]) if mask is None else mask
    if offset.shape[2:] == x.shape[2:]:
        offset, mask = (a[..., :: stride[0], :: stride[1]][..., : out[0], : out[1]] for a in (offset, mask))
    offset = offset.reshape(batch, deformable_group, *kernel, 2, *out)
    mask = mask.reshape(batch, deformable_group, *kernel, *out)
    runs = x.reshape(batch, deformable_group, -1, *x.shape[2:])
    columns = np.zeros((*runs.shape[:3], *kernel, *out))
    for b, g, i, j in np.ndindex(batch, deformable_group, *kernel):
        regular = (np.indices(out).T * stride - pad + np.multiply((i, j), dilation)).T
        columns[b, g, :, i, j] = read(runs[b, g], regular + offset[b, g, i, j]) * mask[b, g, i, j]
    columns = columns.reshape(batch, group, -1, *out)
    y = np.einsum("gok,bgkhw->bgohw", w.reshape(group, len(w) // group, -1), columns).reshape(batch, -1, *out)
    return y if bias is None else y + bias[:, None, None]


def deformable_channels_last(x, w, offset, mask, bias, channel_last):
    return np.moveaxis(deformable(*(np.moveaxis(a, -1, 1) for a in (x, w, offset, mask)), bias), 1, -1)


IMAGE, GRID = (2, 3, 5, 6), between((2, 3, 7, 2), -3, 3)
VOLUME, VOLUME_GRID = (2, 2, 3, 4, 5), between((2, 2, 3, 3, 3), -1.5, 1.5)
WILD = np.array([[[[np.nan, 0], [np.inf, 0], [-1e30, 0], [0, 0]]]])


def deformed(inputs, **arguments):
    # Sums of dozens of samples, each with the rounding of a float32 position.
    return Case(F.deformable_convolution, deformable, inputs, atol=5e-5, **arguments)


CASES = {
    **{
        f"warp_by_grid-{mode}-{padding}-{aligned}": Case(
            F.warp_by_grid,
            warp_by_grid,
            [IMAGE, GRID],
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
        )
        for mode, padding, aligned in itertools.product(
            ["linear", "nearest"], ["zero", "repeat", "reflect"], [False, True]
        )
    },
    "warp_by_grid-3d": Case(F.warp_by_grid, warp_by_grid, [VOLUME, VOLUME_GRID]),
    "warp_by_grid-channel-last": Case(F.warp_by_grid, warp_by_grid, [(2, 4, 5, 19), GRID], channel_last=True),
    "warp_by_grid-threads": Case(
        F.warp_by_grid, warp_by_grid, [(1, 150, 4, 4), constant(between((1, 15, 15, 2), -1, 1))], order=1
    ),
    "warp_by_grid-wild-positions": Case(
        F.warp_by_grid, lambda x, grid: [[[[[np.nan, 0, 0, 1]]]]], [np.ones((1, 1, 2, 2)), WILD], order=0
    ),
    "warp_by_grid-no-points": Case(
        F.warp_by_grid, lambda x, grid: np.zeros((2, 3, 0, 4)), [IMAGE, (2, 0, 4, 2)]
    ),
    "warp_by_flow": Case(F.warp_by_flow, warp_by_flow, [IMAGE, (2, 2, 5, 6)]),
    "affine_grid": Case(F.affine_grid, affine_grid, [(2, 2, 3)], size=(3, 7)),
    "affine_grid-3d": Case(F.affine_grid, affine_grid, [(2, 3, 4)], size=(2, 3, 4), align_corners=True),
    "affine_grid-one-row": Case(F.affine_grid, affine_grid, [(2, 2, 3)], size=(1, 4), align_corners=True),
    "deformable_convolution": deformed([IMAGE, (4, 3, 3, 3), (2, 18, 5, 6), (2, 9, 5, 6), (4,)], pad=(1, 1)),
    "deformable_convolution-groups": deformed(
        [(1, 6, 6, 5), (4, 3, 2, 2), (1, 24, 6, 5), None, None],
        stride=(2, 1),
        dilation=(1, 2),
        group=2,
        deformable_group=3,
    ),
    "deformable_convolution-offsets-of-outputs": deformed(
        [IMAGE, (2, 3, 2, 2), (2, 8, 3, 3), (2, 4, 3, 3), None], stride=(2, 2), pad=(1, 0)
    ),
    "deformable_convolution-channel-last": Case(
        F.deformable_convolution,
        deformable_channels_last,
        [(1, 4, 5, 3), (2, 2, 2, 3), (1, 4, 5, 8), (1, 4, 5, 4), (2,)],
        channel_last=True,
    ),
    "warp_by_grid-other-batch": Rejects(
        F.warp_by_grid, [IMAGE, (1, 3, 3, 2)], RuntimeError, r"grid must have"
    ),
    "warp_by_grid-empty-image": Rejects(F.warp_by_grid, [(2, 3, 0, 4), GRID], RuntimeError, r"pixels a side"),
    "warp_by_flow-other-size": Rejects(
        F.warp_by_flow, [IMAGE, (2, 2, 5, 5)], RuntimeError, r"flow must have"
    ),
    "affine_grid-other-rank": Rejects(
        F.affine_grid, [(2, 2, 3)], RuntimeError, r"theta must", size=(2, 2, 2)
    ),
    "deformable_convolution-bad-offset": Rejects(
        F.deformable_convolution,
        [IMAGE, (4, 3, 3, 3), (2, 9, 5, 6)],
        RuntimeError,
        r"offset .*\(2, 18, 5, 6\)",
    ),
    "deformable_convolution-zero-stride": Rejects(
        F.deformable_convolution, [IMAGE, (4, 3, 3, 3), (2, 18, 5, 6)], RuntimeError, r"stride", stride=(0, 1)
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def test_a_deformable_layer_without_offsets_is_a_convolution():
    x = nn.NdArray.from_numpy_array(np.random.RandomState(0).randn(*IMAGE))
    y = PF.deformable_convolution(
        x, 4, (3, 3), nn.NdArray.from_numpy_array(np.zeros((2, 18, 5, 6))), pad=(1, 1)
    )
    parameters = nn.get_parameters()
    assert list(parameters) == ["deformable_conv/W", "deformable_conv/b"]
    np.testing.assert_allclose(y.data, F.convolution(x, *parameters.values(), pad=(1, 1)).data, atol=1e-5)
