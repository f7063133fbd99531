import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op


def pooling(reduce):
    """``reduce(window, axes, size)``, where ``size`` counts the padding too, but nothing beyond it."""

    def reference(x, kernel, stride=None, ignore_border=True, pad=None, channel_last=False, **_):
        x = np.moveaxis(x, -1, 0) if channel_last else x
        kernel, stride, pad = np.array(kernel), np.array(stride or kernel), np.array(pad or [0] * len(kernel))
        size = np.array(x.shape[-len(kernel) :])
        out = (size + 2 * pad - kernel) // stride + 1 if ignore_border else -(-(size + pad) // stride)
        y = np.zeros((*x.shape[: -len(kernel)], *out))
        for index in np.ndindex(*out):
            start = index * stride - pad
            stop = np.minimum(start + kernel, size + pad)
            window = x[(..., *map(slice, np.maximum(start, 0), stop))]
            y[(..., *index)] = reduce(window, tuple(range(-len(kernel), 0)), np.prod(stop - start))
        return np.moveaxis(y, 0, -1) if channel_last else y

    return reference


POOLINGS = {
    "max_pooling": (F.max_pooling, pooling(lambda x, axes, size: x.max(axes)), {}),
    "sum_pooling": (F.sum_pooling, pooling(lambda x, axes, size: x.sum(axes)), {}),
    "average_pooling": (F.average_pooling, pooling(lambda x, axes, size: x.sum(axes) / size), {}),
    "average_pooling-without-pad": (
        F.average_pooling,
        pooling(lambda x, axes, size: x.mean(axes)),
        {"including_pad": False},
    ),
}


def distinct(*shape):
    """Values too far apart for a finite difference to change a maximum."""
    return (np.random.RandomState(0).permutation(np.prod(shape)).reshape(shape) / np.prod(shape) - 0.5) * 4


SPOILED = distinct(1, 2, 4, 6)
SPOILED[0, 0, 0, 0] = SPOILED[0, 1, 3, 5] = np.nan
SPOILED[0, 0, 2:, :2] = -np.inf

WINDOWS = {
    "1d": (distinct(2, 3, 11), {"kernel": (3,), "stride": (2,), "pad": (1,)}),
    "2d": (distinct(2, 19, 5, 6), {"kernel": (2, 2)}),
    "overlapping": (distinct(1, 5, 6, 7), {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 1)}),
    "gaps": (distinct(1, 3, 7, 8), {"kernel": (2, 1), "stride": (3, 4)}),
    "partial-windows": (distinct(2, 3, 5, 8), {"kernel": (2, 3), "ignore_border": False}),
    "3d": (distinct(1, 2, 4, 5, 4), {"kernel": (2, 3, 2), "stride": (1, 2, 2), "pad": (1, 1, 0)}),
    "no-channels": (distinct(4, 6), {"kernel": (2, 3)}),
    "channel-last": (distinct(2, 5, 6, 19), {"kernel": (3, 2), "pad": (1, 0), "channel_last": True}),
    "channel-last-1d": (distinct(2, 7, 3), {"kernel": (2,), "channel_last": True}),
    "channel-last-3d": (distinct(1, 4, 4, 5, 3), {"kernel": (2, 2, 2), "channel_last": True}),
    "nan-and-infinity": (SPOILED, {"kernel": (2, 2), "order": 0}),
    "empty-batch": (np.zeros((0, 3, 4, 4)), {"kernel": (2, 2), "order": 0}),
}

BAD_WINDOWS = {
    "zero-kernel": (r"kernel must hold", {"kernel": (0, 2)}),
    "zero-stride": (r"stride must hold", {"kernel": (2, 2), "stride": (1, 0)}),
    "negative-pad": (r"pad must hold", {"kernel": (2, 2), "pad": (-1, 0)}),
    "short-stride": (r"stride must have 2 entries", {"kernel": (2, 2), "stride": (1,)}),
    "large-kernel": (r"does not fit", {"kernel": (5, 2)}),
    "four-axes": (r"1 to 3 entries", {"kernel": (1, 1, 1, 1)}),
    "too-few-axes": (r"at least 4 axes", {"kernel": (1, 1, 1), "channel_last": True}),
}

CASES = {
    "global_average_pooling": Case(
        F.global_average_pooling, lambda x: x.mean((2, 3), keepdims=True), [(2, 19, 3, 5)]
    ),
    "global_average_pooling-3d": Case(
        F.global_average_pooling, lambda x: x.mean((2, 3, 4))[..., None, None], [(2, 3, 2, 3, 4)]
    ),
    "global_average_pooling-vector": Rejects(
        F.global_average_pooling, [(4,)], RuntimeError, r"x must have shape"
    ),
    "max_pooling-ties-go-to-the-first": Case(
        F.max_pooling,
        lambda x, kernel: x[::2, ::2],
        [np.ones((4, 4))],
        gradient=lambda dy, x, kernel: np.kron(dy, [[1, 0], [0, 0]]),
        kernel=(2, 2),
    ),
}
for name, (function, reference, options) in POOLINGS.items():
    for label, (x, window) in WINDOWS.items():
        CASES[f"{name}-{label}"] = Case(function, reference, [x], **window, **options)
    for label, (pattern, window) in BAD_WINDOWS.items():
        CASES[f"{name}-{label}"] = Rejects(function, [(2, 4, 4)], RuntimeError, pattern, **window, **options)


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def test_a_kernel_must_be_a_sequence():
    with pytest.raises(TypeError, match="max_pooling: kernel must be a sequence of integers, got 2"):
        F.max_pooling(nn.Variable((1, 1, 4, 4)), 2)


@pytest.mark.parametrize("shape", [(2, 19, 7, 9), (2, 1, 7, 9), (3, 4, 6, 44)])
@pytest.mark.parametrize(
    "window",
    [((3, 3), (2, 2), True, (1, 1)), ((2, 2),), ((3, 4),), ((1, 1),), ((2, 3, 2), None, False)],
    ids=str,
)
def test_the_gradient_of_a_maximum_is_the_same_in_either_layout(backend, shape, window):
    values = np.random.RandomState(0).randn(*shape).astype(np.float32)
    planes = nn.Variable.from_numpy_array(values, need_grad=True)
    pixels = nn.Variable.from_numpy_array(values.transpose(0, 2, 3, 1), need_grad=True)
    for leaf, x in ((planes, planes), (pixels, F.transpose(pixels, (0, 3, 1, 2)))):
        leaf.grad.zero()
        y = F.sin(F.max_pooling(x, *window))
        y.forward()
        y.backward()
    assert planes.g.any()
    np.testing.assert_array_equal(planes.g, pixels.g.transpose(0, 3, 1, 2))
