"""The bytes of .nbla files, as docs/executables.md describes them."""

import operator
import struct
from pathlib import Path

import numpy as np
import pytest
import xxhash

import nbla.functions as F
from compiled_files import encoded, joined, opened, parts
from deployed_models import builder
from nbla import deploy
from shortcuts import count, noise, same, var

# Written by version 1 of the format. It must open for ever, so it is never written again.
STORED = Path(__file__).with_name("version1.nbla")


WEIGHTS = np.array([2, 3], "<f4").tobytes()
ARRAYS = [("float32", [1, 2], struct.pack("<Q", xxhash.xxh64_intdigest(WEIGHTS)))]
INTEGER, REAL, FREE_SIZE, AXIS, GUARD, ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, REMAINDER = range(10)
MINIMUM, MAXIMUM, DIVIDE, POWER, EQUAL, LESS, FLOOR, ELEMENT = range(10, 18)
N = (FREE_SIZE, 0)


def ops_with(op):
    return [
        ("@Input", [("index", 1)]),
        ("@Array", [("index", 1), ("shape", 3), ("dtype", 1)]),
        (op, [("inplace", 0)]),
        ("AddScalar", [("val", 2), ("inplace", 0)]),
    ]


def by_hand(
    terms=(N, (INTEGER, 2), (DIVIDE, 0, 1)),
    op="Mul2",
    operands=((0, 0), (1, 0)),
    array=0,
    output=2,
    sized=None,
    input_size=-2,
):
    """y = x * (2, 3) + the last term, which by default is n / 2."""
    nodes = [
        (0, 0, [], []),
        (1, array, [1, 2], 10, [], [(1, 0, 0)]),
        (2, 0, list(operands), []),
        (3, 0.0, 0, [(2, 0)], [sized or (0, 0, len(terms) - 1)]),
    ]
    ports = [("x", "float32", [input_size, 2])], [("y", "float32", [-2, output])]
    stored_terms = terms if isinstance(terms, bytes) else [(*term, 0, 0, 0)[:4] for term in terms]
    variant = (nodes, [(3, 0)], stored_terms, ["n must be small"])
    return joined(encoded([("n", 1)], *ports, ARRAYS, ops_with(op), [variant]), WEIGHTS)


def test_a_file_written_from_the_manual_runs():
    model = opened(by_hand())
    assert model.inputs[0].shape == ("n", 2)
    for size in (0, 300):
        same(model(count(size, 2)), count(size, 2) * [2, 3] + size / 2)


def bits(real):
    return struct.unpack("<q", struct.pack("<d", real))[0]


@pytest.mark.parametrize("other", [3, -3, 7, 2.5, -2.5])
@pytest.mark.parametrize(
    ("operation", "rule"),
    {
        ADD: operator.add,
        SUBTRACT: operator.sub,
        MULTIPLY: operator.mul,
        FLOOR_DIVIDE: operator.floordiv,
        REMAINDER: operator.mod,
        MINIMUM: min,
        MAXIMUM: max,
        DIVIDE: operator.truediv,
        POWER: operator.pow,
        EQUAL: operator.eq,
        LESS: operator.lt,
    }.items(),
)
def test_expressions_follow_pythons_rules(operation, rule, other):
    constant = (INTEGER, other) if isinstance(other, int) else (REAL, bits(other))
    model = opened(by_hand([N, constant, (operation, 0, 1)]))
    for size in (1, 7):
        same(model(np.zeros((size, 2))), np.full((size, 2), float(rule(size, other))))


def test_a_guard_on_an_axis_of_a_node():
    model = opened(by_hand([N, (AXIS, 2, 0, 0), (INTEGER, 4), (LESS, 1, 2), (GUARD, 3, 0), (FLOOR, 1, 1)]))
    same(model(np.zeros((3, 2))), np.full((3, 2), 3))
    with pytest.raises(ValueError, match=r"cannot take n = 4 \(axis 0 of 'x'\): n must be small"):
        model(np.zeros((4, 2)))


def test_a_long_chain_of_terms_needs_no_recursion():
    terms = [N, *((ADD, 0, k) for k in range(50_000))]
    same(opened(by_hand(terms))(np.zeros((2, 2))), np.full((2, 2), 100_002))


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"terms": [N, (ADD, 0, 1)]}, "a term that is not there"),
        ({"terms": [N, (ADD, -1, 0)]}, "a term that is not there"),
        ({"terms": [N, (ELEMENT + 1, 0, 0)]}, "out of range"),
        ({"terms": [N, (FREE_SIZE, 1)]}, "a size that is not there"),
        ({"terms": [N, (GUARD, 0, 1)]}, "a guard has no reason"),
        ({"terms": [N, (AXIS, 4)]}, "a node that is not there"),
        ({"terms": [N, (AXIS, 3)]}, "measures a later node"),
        ({"terms": [N, (ELEMENT, 4)]}, "a node that is not there"),
        ({"terms": [N, (ELEMENT, 2, -1)]}, "an output that is not there"),
        ({"terms": [N, (ELEMENT, 3)]}, "measures a later node"),
        ({"terms": encoded(2**24 + 1)}, "out of range"),
        ({"terms": encoded(2**24)}, "it is damaged"),
        ({"sized": (0, 0, 3)}, "a term that is not there"),
        ({"sized": (0, 1, 0)}, "a number that is not there"),
        ({"sized": (1, 0, 0)}, "a number that is not there"),
        ({"sized": (2, 0, 0)}, "a number that is not there"),
        ({"input_size": -1}, "out of range"),
        ({"input_size": -3}, "out of range"),
    ],
)
def test_a_wrong_expression_is_refused_on_opening(changes, pattern):
    with pytest.raises(ValueError, match=pattern):
        opened(by_hand(**changes))


@pytest.mark.parametrize(
    ("terms", "pattern"),
    [
        *(([(INTEGER, 0), (op, 0, 1)], "divides by zero") for op in (DIVIDE, FLOOR_DIVIDE, REMAINDER)),
        *(([(INTEGER, 2**63 - 1), (op, 0, 1)], "overflows") for op in (ADD, MULTIPLY, POWER)),
        ([(INTEGER, -(2**63)), (SUBTRACT, 1, 0)], "overflows"),
        ([(INTEGER, -(2**63)), (INTEGER, -1), (FLOOR_DIVIDE, 1, 2)], "overflows"),
        ([(REAL, bits(float("nan"))), (FLOOR, 1, 1)], "overflows"),
        ([(REAL, bits(1e300)), (POWER, 1, 0)], "to the power 2"),
        ([(AXIS, 2, 0, 2)], "an axis that its value lacks"),
        ([(AXIS, 2, 1, 0)], "an axis that its value lacks"),
    ],
)
def test_an_expression_without_a_value_refuses_the_sizes(terms, pattern):
    with pytest.raises(ValueError, match=f"cannot take n = 2 .*{pattern}"):
        opened(by_hand([N, *terms]))(count(2, 2))


def test_a_term_reads_an_element_at_each_run():
    model = opened(by_hand([N, (ELEMENT, 2, 0, 1), (INTEGER, 10), (LESS, 1, 2), (GUARD, 3, 0), (ADD, 0, 1)]))
    same(model([[1, 2]]), [[9, 13]])
    same(model([[1, 1]]), [[6, 7]])
    with pytest.raises(ValueError, match="cannot take these values: n must be small"):
        model([[1, 4]])


@pytest.mark.parametrize("index", [-1, 4])
def test_an_element_must_be_there(index):
    with pytest.raises(RuntimeError, match=rf"reads the element {index} of a value of shape \(2, 2\)"):
        opened(by_hand([N, (ELEMENT, 2, 0, index)]))(count(2, 2))


def version_1(*variants):
    """y = x * (2, 3) + base + slope N, for each (batch size or 0 for any, base, slope)."""
    shared = [(0, (0, 0), []), (1, (0, 0), [(0, 1), (2, 0)], (10, 0), []), (2, 0, [(0, 0), (1, 0)])]
    graphs = [(size, [*shared, (3, (base, slope), 0, [(2, 0)])], [(3, 0)]) for size, base, slope in variants]
    ports = [("x", "float32", [-1, 2])], [("y", "float32", [-1, -2])]
    return opened(joined(encoded(*ports, ARRAYS, ops_with("Mul2"), graphs), WEIGHTS, version=1))


def test_version_1_keeps_its_lines_and_its_variants():
    model = version_1((1, 7.0, 0.0), (0, 1.0, 0.5))
    assert [port.shape for port in model.inputs + model.outputs] == [("N", 2), ("N", None)]
    same(model(count(1, 2)), count(1, 2) * [2, 3] + 7)
    same(model(count(300, 2)), count(300, 2) * [2, 3] + 151)
    with pytest.raises(ValueError, match="N must be at least 1"):
        model(count(0, 2))


def test_version_1_keeps_its_listed_batch_sizes():
    model = version_1((2, 1.0, 0.0), (8, 5.0, 0.0))
    same(model(count(8, 2)), count(8, 2) * [2, 3] + 5)
    with pytest.raises(ValueError, match="compiled for N = 2 or 8"):
        model(count(4, 2))


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        ({"op": "Teleport"}, "there is no op named Teleport"),
        ({"op": "Sigmoid"}, "its op Sigmoid has"),
        ({"operands": [(0, 0), (2, 0)]}, "out of range"),
        ({"operands": [(0, 0), (-1, 0)]}, "out of range"),
        ({"operands": [(0, 0)]}, "too few inputs"),
        ({"operands": [(0, 0)] * 3}, "too many inputs"),
        ({"operands": [(0, 0), (1, 1)]}, "an output that its node lacks"),
        ({"array": 1}, "array that is not there"),
        ({"output": 3}, r"'y' should be float32 \(n, 3\)"),
    ],
)
def test_a_wrong_graph_with_right_checksums_is_refused(changes, pattern):
    with pytest.raises((ValueError, RuntimeError), match=pattern):
        opened(by_hand(**changes))(count(1, 2))


def test_the_stored_file_still_runs(backend):
    """It holds an embedding, a convolution, a normalisation, pooling, an affine layer and a softmax."""
    model, recorded = deploy.load(STORED), np.load(STORED.with_suffix(".npz"))
    for size in (1, 3):
        probabilities, best = model(recorded["ids"][:size], recorded["image"][:size])
        same(probabilities, recorded["probabilities"][:size])
        assert np.array_equal(best, recorded["probabilities"][:size].argmax(1))


@pytest.mark.parametrize("content", [STORED.read_bytes(), by_hand()], ids=["version 1", "version 2"])
def test_every_changed_missing_or_added_byte_is_noticed(content):
    for place in range(len(content)):
        changed = bytearray(content)
        changed[place] ^= 1 << place % 8
        for damaged in (changed, content[:place]):
            with pytest.raises(ValueError, match="cannot load the model: it"):
                opened(damaged)
    with pytest.raises(ValueError, match="1 bytes follow its end"):
        opened(content + b"\n")


def test_a_changed_graph_with_a_new_checksum_runs_or_is_refused():
    table, arrays = parts(STORED.read_bytes())
    recorded, rng, refused = np.load(STORED.with_suffix(".npz")), np.random.RandomState(0), 0
    inputs = recorded["ids"], recorded["image"]
    for _ in range(3000):
        changed = bytearray(table)
        changed[rng.randint(len(table))] = rng.choice([0, 1, 2, 3, 4, 6, 8, rng.randint(128)])
        try:
            opened(joined(bytes(changed), arrays, version=1))(*inputs)
        except (ValueError, RuntimeError, IndexError, TypeError):
            refused += 1
    assert 1500 < refused < 3000


def test_changed_expressions_with_a_new_checksum_run_or_are_refused():
    terms = [N, (AXIS, 2, 0, 0), (INTEGER, 4), (LESS, 1, 2), (GUARD, 3, 0), (REMAINDER, 2, 1), (POWER, 5, 2)]
    (table, arrays), rng, refused = parts(by_hand(terms)), np.random.RandomState(0), 0
    for _ in range(1000):
        changed = bytearray(table)
        changed[-rng.randint(1, 60)] = rng.randint(34)
        try:
            opened(joined(bytes(changed), arrays))(count(3, 2))
        except (ValueError, RuntimeError):
            refused += 1
    assert 300 < refused < 1000


def test_a_newer_version_is_named():
    with pytest.raises(ValueError, match=r"version 3, but this nbla reads up to 2\. Use a newer nbla"):
        opened(joined(*parts(STORED.read_bytes()), version=3))


@pytest.mark.parametrize("size", [2, 3, 7, 8, 9, 15, 16, 1001])
def test_weights_are_stored_as_they_are_with_their_xxh64(size, tmp_path):
    deploy.save(
        tmp_path / "m.nbla", builder(lambda x: x * var(noise(size)) + F.relu(var(noise(size))), (None, size))
    )
    table, arrays = parts((tmp_path / "m.nbla").read_bytes())
    assert arrays == noise(size).tobytes()
    assert struct.pack("<Q", xxhash.xxh64_intdigest(arrays)) in table


@pytest.mark.parametrize(
    ("dtype", "last", "size"),
    [("f2", 0.5, 2), ("i1", -128, 1), ("u1", 255, 1), ("f2", 0.1, 4), ("i1", -0.0, 2)],
)
def test_weights_take_fewer_bytes_where_that_loses_nothing(dtype, last, size, tmp_path):
    weights = np.append(np.abs(20 * noise(99)).astype(dtype), np.float32(last))
    deploy.save(tmp_path / "m.nbla", builder(lambda x: x * var(weights), (None, 100)))
    assert len(parts((tmp_path / "m.nbla").read_bytes())[1]) == 100 * size
    assert deploy.load(tmp_path / "m.nbla")(np.ones((1, 100))).tobytes() == weights.tobytes()


def test_a_file_that_changes_while_its_weights_could_not_be_spilled(tmp_path, monkeypatch):
    monkeypatch.setenv("NBLA_SPILL_DIR", "")
    path, weights = tmp_path / "large.nbla", var(noise(300, 300))
    deploy.save(path, builder(lambda x: F.affine(x, weights), (None, 300)))
    model, content = deploy.load(path), path.read_bytes()
    path.write_bytes(content[:-1] + b"x")
    with pytest.raises(ValueError, match="checksum of its array 0"):
        model(count(2, 300))
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="cut short"):
        model(count(2, 300))


def test_other_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.nbla"):
        deploy.load(tmp_path / "absent.nbla")
    with pytest.raises(ValueError, match=r"version1\.npz': it is not a \.nbla model"):
        deploy.load(STORED.with_suffix(".npz"))
