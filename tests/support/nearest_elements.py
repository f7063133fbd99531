"""Resizing to the nearest element, in exact arithmetic."""

import math
from fractions import Fraction

HALF = Fraction(1, 2)
SIZES = [(20, 6), (14, 46), (26, 22), (2, 82), (30, 22), (10, 12), (63, 15), (4001, 2999)]
TIE_RULES = {
    "asymmetric": lambda o, m, n: Fraction(o * m, n),
    "align_corners": lambda o, m, n: Fraction(o * (m - 1), n - 1),
    "half_pixel": lambda o, m, n: (o + HALF) * m / n - HALF,
    "half_pixel_symmetric": lambda o, m, n: (o + HALF) * m / n - HALF,
    "tf_half_pixel_for_nn": lambda o, m, n: (o + HALF) * m / n,
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda position: math.ceil(position - HALF),
    "round_prefer_ceil": lambda position: math.floor(position + HALF),
}


def nearest_elements(size, resized, rule, rounding):
    indices = (ROUNDINGS[rounding](TIE_RULES[rule](o, size, resized)) for o in range(resized))
    return [min(max(index, 0), size - 1) for index in indices]
