import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op


def pad(x, pad_width, mode="constant", constant_value=0):
    widths = [(0, 0)] * (x.ndim - len(pad_width) // 2) + np.reshape(pad_width, (-1, 2)).tolist()
    if mode == "constant":
        return np.pad(x, widths, constant_values=constant_value)
    return np.pad(x, widths, "edge" if mode == "repeat" else mode)


def shift(x, shifts, border_mode):
    for axis, by in enumerate(shifts, x.ndim - len(shifts)):
        sources = np.pad(
            np.arange(x.shape[axis]), abs(by), "edge" if border_mode == "nearest" else "symmetric"
        )
        x = np.take(x, sources[abs(by) - by :][: x.shape[axis]], axis)
    return x


CASES = {
    **{
        f"pad-{mode}-{name}": Case(F.pad, pad, [shape], pad_width=widths, mode=mode)
        for mode in ("constant", "reflect", "repeat")
        for name, shape, widths in [
            ("image", (2, 3, 5, 6), (1, 2, 3, 0)),
            ("wider-than-x", (3, 1, 2), (7, 9, 2, 3, 5, 4)),
        ]
    },
    "pad-channels-last": Case(
        lambda x, **options: F.pad(F.transpose(x, (0, 3, 1, 2)), **options),
        lambda x, **options: pad(x.transpose(0, 3, 1, 2), **options),
        [(2, 20, 21, 37)],
        pad_width=(2, 1, 1, 2),
        mode="reflect",
    ),
    "pad-empty": Case(F.pad, pad, [(2, 0)], pad_width=(1, 2), constant_value=1.5),
    "pad-reflect-empty": Rejects(
        F.pad, [(2, 0)], RuntimeError, "pad: .*empty", pad_width=(1, 2), mode="reflect"
    ),
    "pad-negative": Rejects(F.pad, [(3,)], RuntimeError, "pad: pad_width", pad_width=(-1, 2)),
    "pad-odd": Rejects(F.pad, [(3, 3)], RuntimeError, "pad: pad_width", pad_width=(1, 2, 3)),
    "pad-huge": Rejects(F.pad, [(3,)], RuntimeError, "pad: pad_width", pad_width=(2**62, 2**62)),
    **{
        f"shift-{mode}-{shifts}": Case(F.shift, shift, [(2, 4, 5)], shifts=shifts, border_mode=mode)
        for mode in ("nearest", "reflect")
        for shifts in [(1, -2), (-3, 13, -7)]
    },
    "shift-too-many": Rejects(F.shift, [(3,)], RuntimeError, "shift: shifts", shifts=(1, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
