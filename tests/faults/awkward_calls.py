"""Calls every function with awkward shapes, values and arguments. Each must give a result or raise.

Random calls would hardly ever get past the argument checks. So each starts from one that works, a row of
tests/ops or a node of that row's graph, and changes a few things. A call follows from the seed, the
function's name and its number alone, so one can be run again by itself:

    python tests/faults/awkward_calls.py --calls 2000              # all functions
    python tests/faults/awkward_calls.py --only Convolution --first 17 --calls 1 --verbose
"""

import argparse
import contextlib
import functools
import importlib
import math
import mmap
import os
import random
import resource
import signal
import sys
import traceback
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

TESTS = Path(__file__).parents[1]
sys.path[:0] = [str(TESTS / "ops"), str(TESTS / "support")]

import nbla as nn  # noqa: E402
import nbla.functions as F  # noqa: E402
from harness import Case, _draw, _listed, _variable  # noqa: E402
from nbla._core import OpType, set_function_seed  # noqa: E402
from own_process import limit_memory  # noqa: E402
from shortcuts import INF, NAN  # noqa: E402

SIZES = [0, 0, 1, 1, 2, 3, 7, 16, 17, 65]
SMALL_INTEGERS = [0, 0, 1, 1, -1, -1, 2, -2, 3, -3, 4, 5, 17, -17, 100]
HUGE_INTEGERS = [2**31 - 1, 2**31, -(2**31), 2**32, 2**32 + 1, 2**40, 2**62, -(2**62), 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 100.0, 1e-45, 1e-20, 3e9, -3e9, 1e20, 3e38, 1e300, INF, -INF, NAN]
DTYPES = [bool, np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float64]
REFUSALS = (RuntimeError, ValueError, IndexError, TypeError, OverflowError, MemoryError)

MOST_ELEMENTS = 20_000  # of an input
SPARE_MEMORY = 128 << 20  # so that a huge result is a MemoryError, and not a long wait
MOST_CPU_SECONDS, MOST_SECONDS = 20, 120  # of a call: the first finds endless loops, the second deadlocks


@dataclass(frozen=True)
class Call:
    function: object  # called as function(*inputs, **arguments)
    inputs: tuple  # arrays, and None for an absent one
    arguments: dict

    def __str__(self):
        def describe(x):
            unusual = x is not None and x.size > 0 and not np.all(abs(x.astype(float)) < 1000)
            return "None" if x is None else f"{x.dtype}{list(x.shape)}{'!' * unusual}"

        arguments = [f"{name}={value!r}" for name, value in self.arguments.items()]
        return f"({', '.join([*map(describe, self.inputs), *arguments])})"


# Calls that work


def call_op(op, *inputs, n_outputs, **arguments):
    return op.call(inputs, tuple(arguments.values()), n_outputs)


def calls_of_graph(outputs, leaves):
    """A call for each node. ``leaves`` has the values of the graph's inputs."""
    nodes = []
    F.sink(*outputs).visit(nodes.append)
    for node in nodes[:-1]:
        if node.name == "Callback":  # written in Python
            continue
        function = functools.partial(call_op, OpType(node.name))
        usual = _listed(function(*node.all_inputs, n_outputs=-1, **node.arguments))
        n_outputs = -1 if len(usual) == len(node.outputs) else len(node.outputs)
        inputs = tuple(x and leaves.get(x, np.zeros(x.shape, np.float32)) for x in node.all_inputs)
        yield node.name, Call(function, inputs, node.arguments | {"n_outputs": n_outputs})


def is_written_in_python(function):
    module = getattr(function, "__module__", "")
    return module.startswith("nbla.functions.") and module != "nbla.functions.bases"  # which is generated


def calls_of_row(case):
    values, _ = _draw(case.inputs)
    inputs = [_variable(value) for value in values]
    if is_written_in_python(function := case.function.func):
        yield f"F.{function.__name__}", Call(function, tuple(values), case.function.keywords)
    yield from calls_of_graph(_listed(case.function(*inputs)), dict(zip(inputs, values, strict=True)))


def calls_without_rows():
    """No reference gives the values of a random function, and some rows reach theirs through another."""
    x = np.random.RandomState(0).uniform(1, 2, (2, 3, 6, 5)).astype(np.float32)
    image = _variable(x)
    draws = [F.rand, F.randint, F.randn, F.rand_binomial, F.rand_beta, F.rand_gamma]
    outputs = [draw(shape=(3, 5)) for draw in draws]
    outputs += [F.random_choice(image, image, (2,), replace) for replace in (True, False)]
    outputs += [F.random_shift(image, (1, 2), mode) for mode in ("nearest", "reflect", "constant")]
    outputs += [F.random_crop(image, (4, 3)), F.random_flip(image), F.dropout(image), F.random_erase(image)]
    outputs += [F.image_augmentation(image, (3, 4, 4), (1, 1), 0.8, 1.2, 0.3, 1.3, 0.2, noise=0.1)]
    yield from calls_of_graph(outputs, {image: x})
    yield "F.tensor_normalization", Call(F.tensor_normalization, (x,), {"axes": [1], "eps": 1e-5})

    def attend(query, key, value, *weights, num_heads):
        return F.multi_head_attention(query, key, value, num_heads, *weights)

    operands = (x[0, :, :4, :4],) * 3 + (x[0, 0, :4, :4],) * 4
    yield "F.multi_head_attention", Call(attend, operands, {"num_heads": 2})
    flags = {"causal": True, "scale": 0.5}
    operands = x, x[:, :1], x[:, :1], x[0, 0, :1, :1]
    yield "F.scaled_dot_product_attention", Call(F.scaled_dot_product_attention, operands, flags)
    yield "F.rms_normalization", Call(F.rms_normalization, (x, x[0, 0, 0]), {"eps": 1e-5})
    tables = x[0, 0, :, :2], x[0, 1, :, :2]
    yield "F.rotary_embedding", Call(F.rotary_embedding, (x, *tables), {"interleaved": True})
    yield "F.cast", Call(functools.partial(F.cast, dtype=np.int32), (x,), {})
    for function in (F.argmax, F.argmin):
        yield f"F.{function.__name__}", Call(function, (x,), {"axis": 1, "keepdims": False})
    for function in (F.tril, F.triu):
        yield f"F.{function.__name__}", Call(function, (x,), {"k": 1})


@functools.cache
def working_calls():
    """By the name of an op, or ``F.name`` for a function that is written in Python."""
    found = list(calls_without_rows())
    for path in sorted((TESTS / "ops").glob("test_*.py")):
        for table in vars(importlib.import_module(path.stem)).values():
            rows = table.values() if isinstance(table, dict) else ()
            for case in [row for row in rows if isinstance(row, Case)]:
                found += calls_of_row(case)
                nn.clear_parameters()
    calls = defaultdict(list)
    for name, call in found:
        if all(x is None or x.size <= MOST_ELEMENTS for x in call.inputs):
            calls[name].append(call)
    return dict(sorted(calls.items()))


# Changes. Each takes a call and a random.Random, and gives another call.


def reshaped(x, shape):
    if x is None or math.prod(shape) > MOST_ELEMENTS or math.prod(filter(None, shape)) > 2**56:
        return x
    return np.resize(x, shape) if x.size and all(shape) else np.zeros(shape, x.dtype)


def with_input(call, rng, change):
    present = [i for i, x in enumerate(call.inputs) if x is not None]
    chosen = rng.choice(present or [None])
    return replace(call, inputs=tuple(change(x) if i == chosen else x for i, x in enumerate(call.inputs)))


def change_size_everywhere(call, rng):
    """The shapes that had to agree still do."""
    old = rng.choice([size for x in call.inputs if x is not None for size in x.shape] or [1])
    new = rng.choice(SIZES)

    def resized(sizes):
        return [new if type(size) is int and size == old else size for size in sizes]

    inputs = tuple(x if x is None else reshaped(x, resized(x.shape)) for x in call.inputs)
    lists = {name: resized(value) for name, value in call.arguments.items() if isinstance(value, list)}
    return Call(call.function, inputs, call.arguments | (lists if rng.random() < 0.3 else {}))


def change_one_size(call, rng):
    def change(x):
        axis = rng.randrange(x.ndim or 1)
        return reshaped(x, [rng.choice(SIZES) if i == axis else size for i, size in enumerate(x.shape)])

    return with_input(call, rng, change)


def make_empty_but_vast(call, rng):
    """With no elements, an axis can be of any length, and a loop over it must not run."""
    sizes = [size for x in call.inputs if x is not None for size in x.shape] or [1]
    new = {rng.choice(sizes): rng.choice([2**31, 2**40]), rng.choice(sizes): 0}
    shapes = [None if x is None else [new.get(size, size) for size in x.shape] for x in call.inputs]
    return replace(call, inputs=tuple(map(reshaped, call.inputs, shapes)))


def change_rank(call, rng):
    rule = rng.choice([lambda s: (), lambda s: s[1:], lambda s: s[:-1], lambda s: (2, *s), lambda s: (*s, 1)])
    if rng.random() < 0.5:
        return with_input(call, rng, lambda x: reshaped(x, rule(x.shape)))
    return replace(call, inputs=tuple(x if x is None else reshaped(x, rule(x.shape)) for x in call.inputs))


def change_values(call, rng):
    def change(x):
        kind, pool = (
            (np.float32, FLOATS) if x.dtype.kind == "f" else (np.int64, SMALL_INTEGERS + HUGE_INTEGERS)
        )
        changed = x.astype(kind).ravel()
        changed[rng.randrange(x.size or 1) if rng.random() < 0.5 else 0 :: rng.choice([1, 2, 1000])] = (
            rng.choice(pool)
        )
        return changed.reshape(x.shape)

    return with_input(call, rng, change)


def change_input(call, rng):
    """To none, to another dtype, or to another of the inputs."""
    changes = [lambda x: None, lambda x: x.astype(rng.choice(DTYPES)), lambda x: rng.choice(call.inputs)]
    return with_input(call, rng, rng.choice(changes))


def awkward(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice(SMALL_INTEGERS if rng.random() < 0.6 else HUGE_INTEGERS)
    if isinstance(value, float):
        return rng.choice(FLOATS)
    if isinstance(value, list | tuple):
        items = list(value) or [1]
        at, new = rng.randrange(len(items)), awkward(items[0], rng)
        one_changed = [*items[:at], new, *items[at + 1 :]]
        return rng.choice([one_changed] * 4 + [[new] * len(items), [], items[1:], [*items, new], items[::-1]])
    if isinstance(value, str) and value:
        at = rng.randrange(len(value))
        return value[:at] + rng.choice(["", ".", "...", ",", "->", *value]) + value[at + 1 :]
    return rng.choice([0, -1, (), ""])


def change_argument(call, rng):
    names = [name for name in call.arguments if name != "n_outputs" or rng.random() < 0.1]
    if not names:
        return change_values(call, rng)
    name = rng.choice(names)
    return replace(call, arguments=call.arguments | {name: awkward(call.arguments[name], rng)})


CHANGES = [change_size_everywhere, change_one_size, change_rank, change_values, change_input]
CHANGES += [change_size_everywhere, make_empty_but_vast, change_argument, change_argument, change_argument]


def awkward_call(seed, name, number):
    rng = random.Random(f"{seed}/{name}/{number}")
    call = rng.choice(working_calls()[name])
    if number % 8 == 0:  # Some calls must reach the kernels even of the most particular function.
        return change_values(call, rng)
    for _ in range(rng.choice([1, 1, 2, 2, 3])):
        call = rng.choice(CHANGES if call.inputs else [change_argument])(call, rng)
    return call


# Running


def build(call):
    set_function_seed(0)
    inputs = [_variable(x, need_grad=x is not None and x.dtype.kind == "f") for x in call.inputs]
    outputs = _listed(call.function(*inputs, **call.arguments))
    return [x for x in inputs if x is not None and x.need_grad], outputs


def train(call, plan):
    """The outputs and the gradients, or the error."""
    nn.set_plan_mode(plan)
    try:
        inputs, outputs = build(call)
        root = F.sink(*(y.apply(persistent=True) for y in outputs))
        root.forward(clear_no_need_grad=True)
        root.backward(clear_buffer=True)
        return [y.d for y in outputs] + [x.g for x in inputs]
    except REFUSALS as error:
        return error


def differentiate_twice(call):
    nn.set_plan_mode("off")
    inputs, outputs = build(call)
    root = F.sink(*nn.grad(outputs, inputs))
    root.forward()
    root.backward()


def run(call):
    """Whether the call got through both passes. The planner must agree with the interpreter."""
    interpreted, planned = results = train(call, "off"), train(call, "always")
    errors = [result for result in results if isinstance(result, Exception)]
    if errors:
        assert len(errors) == 2 or isinstance(errors[0], MemoryError), f"only one of the two raised {errors}"
        return False
    for want, got in zip(interpreted, planned, strict=True):
        assert got.shape == want.shape
        if got.size <= MOST_ELEMENTS and got.tobytes() != want.tobytes():
            np.testing.assert_allclose(got, want, rtol=1e-2, atol=1e-2)
    with contextlib.suppress(*REFUSALS):
        differentiate_twice(call)
    return True


class Campaign:
    """Runs the calls in a child process, and in another from the next call on whenever that dies."""

    def __init__(self, options):
        self.options = options
        self.names = options.only or list(working_calls())
        self.calls = [(name, options.first + i) for name in self.names for i in range(options.calls)]
        # Shared with the child: the position that it has reached, and how many calls of each function passed.
        self.counters = memoryview(mmap.mmap(-1, 8 * (1 + len(self.names)))).cast("q")

    def describe(self, position):
        name, number = self.calls[position]
        call = awkward_call(self.options.seed, name, number)
        return f"--seed {self.options.seed} --only {name} --first {number} --calls 1: {name}{call}"

    def work(self, start):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        F.sum(F.constant(1, (1 << 20,)) * 2).forward()  # starts the threads, whose stacks take address space
        limit_memory(SPARE_MEMORY)
        for position in range(start, len(self.calls)):
            self.counters[0] = position
            signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
            signal.alarm(MOST_SECONDS)
            if self.options.verbose:
                print(self.describe(position), flush=True)
            call = awkward_call(self.options.seed, *self.calls[position])
            self.counters[1 + position // self.options.calls] += run(call)

    def faults(self):
        start = 0
        while start < len(self.calls):
            if (child := os.fork()) == 0:
                try:
                    self.work(start)
                except BaseException:
                    traceback.print_exc(limit=-1)
                    os._exit(1)
                os._exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if code == 0:
                return
            hung = -code in (signal.SIGPROF, signal.SIGALRM)
            cause = "hung" if hung else signal.Signals(-code).name if code < 0 else f"exit status {code}"
            yield f"{cause}: {self.describe(self.counters[0])}"
            start = self.counters[0] + 1

    def passed(self):
        return dict(zip(self.names, self.counters[1:], strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=50, help="of each function")
    parser.add_argument("--first", type=int, default=0, help="the number of the first call")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="such as Convolution or F.sum")
    parser.add_argument("--verbose", action="store_true", help="print each call; ! marks unusual values")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    public = {op.name for op in OpType.all() if not op.internal}
    public |= {f"F.{name}" for name, function in vars(F).items() if is_written_in_python(function)}
    if missing := public - working_calls().keys():
        sys.exit(f"These have no working call to start from: {sorted(missing)}")
    campaign, faults = Campaign(options), 0
    for fault in campaign.faults():
        faults += 1
        print(fault, flush=True)

    passed = campaign.passed()
    fewest = min(passed, key=passed.get)
    print(f"{len(campaign.calls)} calls of {len(passed)} functions, {faults} faults.")
    print(f"{sum(passed.values())} ran forward and backward; the fewest were of {fewest}: {passed[fewest]}.")
    if passed[fewest] < options.calls // 16:
        sys.exit(f"{fewest} refused nearly every call, so its kernels were hardly tried.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
