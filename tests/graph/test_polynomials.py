"""What polynomials conclude about an expression is true at every size."""

import itertools
import math
import random

import pytest

from nbla.graph import polynomials, sizes
from nbla.graph.polynomials import (
    NotFixed,
    Polynomial,
    bounds_implied,
    maximum,
    minimum,
    one_if_equal,
    one_if_less,
    unknown,
)
from nbla.graph.sizes import Operation

OPERATIONS = [op for op in Operation if op.combines and op != Operation.POWER]
OPERATIONS += [Operation.ADD, Operation.MULTIPLY, Operation.FLOOR_DIVIDE, Operation.EQUAL] * 2
POINTS = [*itertools.product((0, 1, 2, 3, 7), repeat=2), (512, 513), (1000, 1), (64, 10**6)]


def at(number, values):
    if not isinstance(number, Polynomial):
        return number

    def of_atom(atom):
        if not atom.operands:
            return values[atom.text]
        return sizes.combine(atom.operation, *(at(operand, values) for operand in atom.operands))

    return sum(factor * math.prod(map(of_atom, atoms)) for atoms, factor in number.terms.items())


def combined(operation, first, second):
    """None where it divides by zero."""
    try:
        return None if None in (first, second) else polynomials.combine(operation, first, second)
    except ZeroDivisionError:
        return None


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_keep_their_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(15):
        # Each expression, with its value at each point.
        known = [(unknown(name, 29 + k), [point[k] for point in POINTS]) for k, name in enumerate("ab")] * 3
        known += [(n, [n] * len(POINTS)) for n in (1, 2, rng.choice([0, -1, 3, 4, -6, 512, 0.5]))]
        for _ in range(12):
            operation, (a, firsts), (b, seconds) = rng.choice(OPERATIONS), *rng.choices(known, k=2)
            if operation == Operation.FLOOR:
                b, seconds = a, firsts
            if (result := combined(operation, a, b)) is None:
                continue
            wanted = [combined(operation, *pair) for pair in zip(firsts, seconds, strict=True)]
            low, high = polynomials.bounds_of(result)
            for point, want in zip(POINTS, wanted, strict=True):
                if want is not None and abs(want) < 2**53:
                    assert at(result, dict(zip("ab", point, strict=True))) == want, (operation, a, b, point)
                    assert low <= want <= high, (operation, a, b, point)
            known.append((result, [None if n is None or abs(n) >= 2**53 else n for n in wanted]))


def test_shapes_come_out_in_their_simplest_form():
    n, m = unknown("n", 5), unknown("m", 7)
    assert (n * m * 12) // (m * 4) == 3 * n
    assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4
    assert minimum(n + 1, n) == maximum(n, 0) == n
    assert polynomials.choose(one_if_equal(n, 1), minimum(n, 512), n) == n
    assert str(2 * n * m - n + 1) == "-n+2*n*m+1"


@pytest.mark.parametrize("use", [int, float, bool, range, lambda n: n > 3, lambda n: max(n, 2)])
def test_a_use_as_a_plain_number_raises(use):
    with pytest.raises(NotFixed, match="length"):
        use(unknown("length", 5))


@pytest.mark.parametrize(
    ("condition", "bounds"),
    [
        (lambda n: one_if_less(3 * n, 20), (0, 6)),
        (lambda n: 1 - one_if_less(2 * n, 7), (4, 100)),
        (lambda n: one_if_less(-n, -2), (3, 100)),
        (lambda n: 1 - one_if_equal(n, 0), (1, 100)),
        (lambda n: one_if_equal(n + 1, 6), (5, 5)),
        (lambda n: 1 - one_if_equal(n, 9), None),
        (lambda n: one_if_less(n * n, 30), None),
    ],
)
def test_bounds_that_a_condition_implies(condition, bounds):
    n = unknown("n", 5, (0, 100))
    assert bounds_implied(condition(n)) == (bounds and (n.atom, bounds))
