import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

import nbla.functions as F
from harness import Case, Rejects, check_op


def patch_correlation(x1, x2, patch, shift, patch_step, shift_step, padding):
    x1, x2 = (np.pad(x, [(0, 0), (0, 0), padding[:2], padding[2:]]) for x in (x1, x2))
    far = np.pad(x2, [(0, 0), (0, 0), shift[:1] * 2, shift[1:] * 2])
    shifted = windows(far, x1.shape[2:], (2, 3))[:, :, :: shift_step[0], :: shift_step[1]]
    products = np.einsum("bchw,bcijhw->bijhw", x1, shifted)
    return windows(products, patch, (3, 4))[:, :, :, :: patch_step[0], :: patch_step[1]].sum((-2, -1))


def correlation_channels_last(x1, x2, shift, padding, channel_last):
    x1, x2 = np.moveaxis(x1, -1, 1), np.moveaxis(x2, -1, 1)
    y = patch_correlation(x1, x2, (1, 1), (shift,) * 2, (1, 1), (1, 1), np.repeat(padding, 2))
    return y.transpose(0, 3, 4, 1, 2)


def separable(x, vertical, horizontal):
    patches = windows(x, (vertical.shape[1], horizontal.shape[1]), (2, 3))
    return np.einsum("bchwij,bihw,bjhw->bchw", patches, vertical, horizontal)


PAIR = [(2, 3, 5, 19)] * 2
SEPARABLE = F.adaptive_separable_convolution

CASES = {
    "patch_correlation": Case(
        F.patch_correlation,
        patch_correlation,
        PAIR,
        patch=(2, 3),
        shift=(3, 2),
        patch_step=(1, 2),
        shift_step=(4, 2),
        padding=(1, 0, 2, 1),
    ),
    "patch_correlation-channel-last": Case(
        F.patch_correlation, correlation_channels_last, PAIR, shift=1, padding=(0, 1), channel_last=True
    ),
    "adaptive_separable_convolution": Case(
        SEPARABLE, separable, [(2, 3, 6, 22), (2, 3, 4, 19), (2, 4, 4, 19)]
    ),
    "adaptive_separable_convolution-one-tap": Case(
        SEPARABLE, separable, [(1, 2, 3, 4), (1, 1, 3, 4), (1, 1, 3, 4)]
    ),
    "patch_correlation-two-shapes": Rejects(
        F.patch_correlation, [PAIR[0], (2, 3, 5, 5)], RuntimeError, r"one shape"
    ),
    "patch_correlation-zero-step": Rejects(
        F.patch_correlation, PAIR, RuntimeError, r"shift_step", shift_step=0
    ),
    "patch_correlation-large-patch": Rejects(
        F.patch_correlation, PAIR, RuntimeError, r"does not fit", patch=6
    ),
    "adaptive_separable_convolution-unpadded": Rejects(
        SEPARABLE,
        [(1, 2, 4, 4), (1, 3, 4, 4), (1, 3, 4, 4)],
        RuntimeError,
        r"x must have shape \(1, 2, 6, 6\)",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
