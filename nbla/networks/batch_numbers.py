"""Finding plain numbers that a program may have worked out from its batch size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nbla.graph.marks import DIVISOR, OWN_FACTOR
from nbla.networks.axis_rules import Call, Mixing

_SCALING = {"MulScalar", "RDivScalar", "Mul2", "Div2"}
_LARGEST_COMMON_NUMBER = 2
"""Formulas are full of 1, 2 and 0.5. In a batch this small, only a division by its size is suspect."""


class History(NamedTuple):
    """What a value has been through."""

    counts: frozenset[int] = frozenset()
    """If samples were mixed: the batch size, and the numbers of elements that went into one."""
    is_sum: bool = False
    """It scales with the batch size."""
    divided: bool = False
    """It was scaled by 1 / N, which is suspect once the samples are summed."""
    is_made: bool = False
    """It comes from shapes and single numbers alone."""
    is_constant: bool = False
    """It comes from those and from the program's arrays."""
    number: float | None = None
    """The one value that it holds, if that is known."""


def _is_close(number: float, other: float) -> bool:
    return math.isclose(number, other, rel_tol=1e-5)


def _follows_from(number: float, counts: Iterable[int]) -> bool:
    for n in counts:
        # A root that is whole, such as 2, is far more often a weight of a loss.
        usual = [n, *([n - 1, n / (n - 1)] if n > 2 else []), *([math.sqrt(n)] if math.sqrt(n) % 1 else [])]
        size = abs(number) if n > 1 else number  # A change of sign is no division by a batch of one.
        if any(_is_close(size, value) or _is_close(size * value, 1) for value in usual):
            return True
    return False


def _is_reciprocal_count(number: float | None, batch_size: int) -> bool:
    """Whether it is 1 / (k N), as in the gradient of a mean."""
    count = 1 / abs(number) / batch_size if number and math.isfinite(number) else 0
    return 0.5 < count < 2**24 and _is_close(count, round(count))


def _numbers(call: Call, inputs: Sequence[History]) -> list[float | None]:
    """Its scalar argument and its constant operands, with None for a value that is not known."""
    numbers: list[float | None] = [float(call.arguments["val"])] if "val" in call.arguments else []
    for x, shape in zip(inputs, call.inputs, strict=True):
        is_one_number = x.is_made and (x.number is not None or math.prod(shape) == 1)
        if len(inputs) > 1 and (is_one_number or (x.is_constant and call.kind in _SCALING)):
            numbers.append(x.number)
    return numbers


def _is_suspect(number: float | None, kind: str, history: History, batch_size: int) -> bool:
    if number is None:
        return history.is_sum
    if kind in _SCALING and history.is_sum:  # Any factor may be some c / N.
        return batch_size == 1 or abs(number) != 1
    if kind not in _SCALING and not history.is_sum and (number == 1 or kind == "PowScalar"):
        return False
    return _follows_from(number, history.counts)


def after(call: Call, inputs: Sequence[History], batch_size: int) -> tuple[History, str]:
    """The history of a function's results, and what is suspect about the function, if anything."""
    numbers = _numbers(call, inputs)
    is_made = all(x.is_made for x in inputs)
    history = History(
        frozenset().union(*(x.counts for x in inputs)),
        any(x.is_sum for x in inputs),
        any(x.divided for x in inputs),
        is_made,
        all(x.is_constant for x in inputs),
    )
    for number in numbers:
        if history.counts and _is_suspect(number, call.kind, history, batch_size):
            shown = "a constant" if number is None else f"the number {number:g}"
            return history, f"uses {shown} after samples were mixed, which may come from the batch size"
    if call.kind in _SCALING or call.kind == "Constant":
        for number in filter(None, numbers):
            factor = 1 / number if call.kind == "Div2" else number
            if is_made and call.kind != "Constant":
                divides = _is_reciprocal_count(factor, batch_size)
            else:
                divides = _is_close(abs(factor) * batch_size, 1) and (batch_size > 1 or not is_made)
            history = history._replace(divided=history.divided or divides)
    if call.kind == "Constant":
        return history._replace(number=numbers[0]), ""
    if call.kind in ("Reshape", "Stack", "Broadcast", "Identity") and len(inputs) == 1:
        return history._replace(number=inputs[0].number), ""
    return history, ""


def suspicion_without_mixing(
    call: Call, inputs: Sequence[History], tags: Mapping[str, Any], batch_axes: Sequence[int], batch_size: int
) -> str:
    """Any function may have the batch size among its numbers, as in ``loss / N``."""
    if OWN_FACTOR in tags or call.kind == "PowScalar":
        return ""
    shape, counts = call.outputs[0], {batch_size}
    if batch_axes and batch_size > 1:  # As in x / x.size.
        counts.update(math.prod(shape[: last + 1]) for last in range(min(batch_axes), len(shape)))
        counts.update(shape[axis] for axis in batch_axes)
    if batch_size <= _LARGEST_COMMON_NUMBER:
        divisor = inputs[1].number if call.kind == "Div2" else tags.get(DIVISOR)
        is_neutral = divisor == 1 and isinstance(tags.get(DIVISOR), float)  # Such as a temperature of 1.0.
        suspects = [divisor] if divisor in counts and not is_neutral else []
    else:
        values: list[float] = [batch_size]
        if call.kind in _SCALING or call.kind == "Constant":
            values += [1 / count for count in counts if count]
            if (root := math.sqrt(batch_size)) % 1:
                values += [root, 1 / root]
        if call.kind == "Div2":
            values += counts
        numbers = filter(None, _numbers(call, inputs))
        suspects = [number for number in numbers if any(_is_close(abs(number), value) for value in values)]
    return f"uses the number {suspects[0]:g}, which may come from the batch size" if suspects else ""


def after_mixing(history: History, mixing: Mixing, counts: Iterable[int]) -> tuple[History, str]:
    if mixing is Mixing.NORMALIZED:
        return history, ""
    if mixing is Mixing.SUM and history.divided:
        return history, "sums samples that were scaled by a number which may come from the batch size"
    is_sum = history.is_sum or mixing is Mixing.SUM
    return history._replace(counts=history.counts.union(counts), is_sum=is_sum), ""
