"""A .nbla file with right checksums can name any op. So internal ops check as much as public ones."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from compiled_files import opened
from internal_ops import CALLS, Floats, Input, Ints

SCHEMA = Path(__file__).parents[2] / "build_tools/schema"
ERRORS = (ValueError, RuntimeError, MemoryError)


def other_numbers(number):
    if isinstance(number, float):
        return [0.0, -1.0, 1e300, float("nan")]
    return [number + 1, number - 1, 0, -1, 9, 1 << 62, (1 << 63) - 1, -(1 << 63)]


def other_lists(numbers, others):
    yield from ([], numbers[:-1], [*numbers, *numbers[-1:]], numbers[::-1])
    for place, number in enumerate(numbers):
        yield from ([*numbers[:place], other, *numbers[place + 1 :]] for other in others(number))


def other_arguments(value):
    if isinstance(value, Ints | Floats):
        return map(type(value), other_lists(value, other_numbers))
    if isinstance(value, str):
        return ["", "bool", "float16", "constant"]
    return [not value] if isinstance(value, bool) else other_numbers(value)


def other_inputs(x):
    if x is None:
        return [Input(()), Input((1,)), Input((2, 4))]
    shapes = other_lists(x.shape, lambda size: {0, 1, size + 1, max(size - 1, 0), 17 * size})
    return [None, x._replace(dtype="uint8"), *(x._replace(shape=tuple(shape)) for shape in shapes)]


def damaged(call):
    """The call with one change each."""
    for name, value in call.arguments.items():
        for other in other_arguments(value):
            yield replace(call, arguments=call.arguments | {name: other})
    for place, x in enumerate(call.inputs):
        for other in other_inputs(x):
            yield replace(call, inputs=(*call.inputs[:place], other, *call.inputs[place + 1 :]))


def test_every_internal_op_has_a_call():
    """Formulas need none: they take any arguments, and share one shape rule."""
    text = "".join(path.read_text() for path in SCHEMA.glob("*.ops"))
    assert {call.op for call in CALLS} == set(re.findall(r"^op (\w+) \w+ internal", text, re.MULTILINE))


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.op)
def test_a_damaged_call_runs_or_is_refused(call):
    result = call.result()
    assert opened(call.file(result))(*call.arrays()).shape == result.shape
    for other in damaged(call):
        with suppress(*ERRORS):
            opened(other.file(result))(*other.arrays())


# Each of these would make a kernel read or write outside its arrays.
@pytest.mark.parametrize(
    ("op", "change", "pattern"),
    [
        ("ArgSort", {"count": 4}, "count must be from 0 to 3, got 4"),
        ("Attention", {2: (2, 4, 6)}, r"v must have shape \(2, 5, 6\)"),
        ("CellLoop", {3: (4, 4)}, r"weight must have shape \(12, 4\)"),
        ("Chirp", {"length": 4}, "length must be from 1 to 3, got 4"),
        ("ConvForward", {"shape": Ints([2, 6, 3, 9])}, "these arguments and weight .* do not lead from x"),
        ("CountPairs", {"classes": 1}, "target must hold class numbers below 1"),
        ("LinearPooling", {"weights": 3}, "taps must be given for a maximum"),
        ("LocalProduct", {1: (2, 3, 5, 8)}, "near .* do not fit taps"),
        ("MatMul", {2: (4,)}, r"bias must have shape \(5,\)"),
        ("MoveAtRandom", {"amounts": Ints([0, 3, 2])}, "amounts .* do not lead from shape"),
        ("OverlapAdd", {"length": 9}, "4 frames of 4 samples with stride 2 do not fit in length 9"),
        ("PoolBoxes", {1: (2, 5)}, r"boxes must have shape \(3, 5\)"),
        ("RankedMagnitude", {"rank": 6}, "rank must be from 0 to 5, got 6"),
        ("Remainder", {1: (2, 3)}, "both inputs must be int64"),
        ("Resample", {"shape": Ints([3, 6, 8])}, "resizing the axes .* cannot turn shape"),
        ("SamplePoints", {"size": Ints([3, 5])}, r"image must have shape \(2, 6, 3, 5\)"),
        ("SumOver", {"axes": Ints([0, 3])}, "axes must be from -3 to 2"),
    ],
)
def test_the_error_names_the_fault(op, change, pattern):
    call = next(call for call in CALLS if call.op == op)
    other = replace(
        call,
        inputs=tuple(Input(change[i]) if i in change else x for i, x in enumerate(call.inputs)),
        arguments={name: change.get(name, value) for name, value in call.arguments.items()},
    )
    with pytest.raises(RuntimeError, match=pattern):
        opened(other.file(call.result()))(*other.arrays())
