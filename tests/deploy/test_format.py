"""The bytes of .nbla files, as docs/executables.md describes them."""

import struct
from pathlib import Path

import numpy as np
import pytest
import xxhash

import nbla.functions as F
from compiled_files import encoded, joined, opened, parts
from deployed_models import build_pair, builder
from nbla import deploy
from shortcuts import count, noise, same, var

# Written by version 1 of the format. It must open for ever, so it is never written again.
STORED = Path(__file__).with_name("version1.nbla")


def by_hand(op="Mul2", operands=((0, 0), (1, 0)), array=0, output=2):
    """y = x * (2, 3) + N / 2."""
    weights = np.array([2, 3], "<f4").tobytes()
    checksum = struct.pack("<Q", xxhash.xxh64_intdigest(weights))
    ops = [
        ("@Input", [("index", 1)]),
        ("@Array", [("index", 1), ("shape", 3), ("dtype", 1)]),
        (op, [("inplace", 0)]),
        ("AddScalar", [("val", 2), ("inplace", 0)]),
    ]
    nodes = [
        (0, (0, 0), []),
        (1, (array, 0), [(0, 1), (2, 0)], (10, 0), []),
        (2, 0, list(operands)),
        (3, (0.0, 0.5), 0, [(2, 0)]),
    ]
    ports = [("x", "float32", [-1, 2])], [("y", "float32", [-1, output])]
    return joined(encoded(*ports, [("float32", [1, 2], checksum)], ops, [(0, nodes, [(3, 0)])]), weights)


def test_a_file_written_from_the_manual_runs():
    same(opened(by_hand())(count(300, 2)), count(300, 2) * [2, 3] + 150)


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
        ({"output": 3}, r"'y' should be float32 \(N, 3\)"),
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


def test_every_changed_missing_or_added_byte_is_noticed():
    content = STORED.read_bytes()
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
            opened(joined(bytes(changed), arrays))(*inputs)
        except (ValueError, RuntimeError, IndexError, TypeError):
            refused += 1
    assert 1500 < refused < 3000


def test_a_newer_version_is_named():
    with pytest.raises(ValueError, match=r"version 2, but this nbla reads up to 1\. Use a newer nbla"):
        opened(joined(*parts(STORED.read_bytes()), version=2))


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


def test_a_file_that_changes_while_in_use(tmp_path):
    path = tmp_path / "pair.nbla"
    deploy.save(path, build_pair)
    model, content = deploy.load(path), path.read_bytes()
    path.write_bytes(content[:-1] + b"x")
    with pytest.raises(ValueError, match="checksum of its array 0"):
        model(count(2, 3), [0, 0])
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="cut short"):
        model(count(2, 3), [0, 0])


def test_other_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError):
        deploy.load(tmp_path / "absent.nbla")
    with pytest.raises(ValueError, match=r"version1\.npz': it is not a \.nbla model"):
        deploy.load(STORED.with_suffix(".npz"))
