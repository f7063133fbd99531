"""Helpers for users' own tests."""

from typing import Any

import numpy as np


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float = 1e-05,
    atol: float = 1e-06,
    equal_nan: bool = True,
    err_msg: str = "",
    verbose: bool = True,
) -> None:
    """`numpy.testing.assert_allclose` with tolerances that suit float32."""
    np.testing.assert_allclose(actual, desired, rtol, atol, equal_nan, err_msg, verbose)
