"""Reading and writing ``x[key]`` while a program is captured: one graph serves every size."""

import itertools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import deploy
from shortcuts import noise, same

KEYS = [
    ":",
    "1:",
    ":-1",
    "-2:, ::-1",
    "::2, 1::3",
    "-2::-2, :100",
    "5:1:-1",
    ": n // 2, t - 3 :",
    "n - t :, :: n + 1",
    "0",
    "-1, None",
    ":, -1",
    "n - 1, t // 2",
    "n - t",
    "..., 1",
    "None, ..., None, 1:",
    "[0, -1]",
    ":, [0, -1], 1:",
    "n // 2, :, [2, 0]",
    ":, :, [True, False, True]",
    "arange(0, n)",
    "arange(0, n), t - 1",
    "arange(0, n).reshape((n, 1)), arange(0, t)",
    ":, arange(0, t), [1]",
]


def read(x, key):
    return x[key]


def write_number(x, key):
    y = x * 2
    y[key] = 7
    return y


def write_array(x, key):
    y = x * 2
    y[key] = y[key] * x[key]
    return y


@pytest.mark.parametrize("use", [read, write_number, write_array])
@pytest.mark.parametrize("key", KEYS)
def test_one_capture_serves_every_size(key, use, tmp_path):
    built = []

    def key_at(n, t, arange):
        return eval(f"np.s_[{key}]", {"np": np, "n": n, "t": t, "arange": arange})

    def build(n, t):
        x = nn.Variable((n, t, 3))
        y = use(x, key_at(n, t, F.arange))
        built.append(y)
        return {"x": x}, {"y": y}

    deploy.save(tmp_path / "m.nbla", build)
    assert len(built) == 1
    model = deploy.load(tmp_path / "m.nbla")
    for n, t in [*itertools.product((1, 2, 3, 7), repeat=2), (0, 2), (2, 0), (130, 111)]:
        x = noise(n, t, 3)
        try:
            expected = use(x, key_at(n, t, np.arange))
        except IndexError:
            with pytest.raises(ValueError, match="cannot take"):
                model(x)
        else:
            same(model(x), expected)
