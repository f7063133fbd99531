import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op
from nbla.utils import rnn

LENGTHS, BATCH_SIZES = np.array([3, 2, 2]), np.array([3, 3, 1, 0])
USED = np.arange(4)[:, None] < LENGTHS


def pack(x, lengths, batch_first):
    return (x.swapaxes(0, 1) if batch_first else x)[USED], BATCH_SIZES


def pad(x, batch_sizes, batch_first, padding_value, total_length):
    y = np.full((total_length, 3, 2), padding_value)
    y[:4][USED] = x
    return y.swapaxes(0, 1) if batch_first else y, LENGTHS


CASES = {
    "pack_padded_sequence": Case(F.pack_padded_sequence, pack, [(4, 3, 2), LENGTHS], batch_first=False),
    "pack_padded_sequence-batch-first": Case(
        F.pack_padded_sequence, pack, [(3, 4), LENGTHS], batch_first=True
    ),
    "pack_padded_sequence-long": Rejects(
        F.pack_padded_sequence, [(2, 3), LENGTHS], RuntimeError, "0 to 2, got 3"
    ),
    "pack_padded_sequence-unsorted": Rejects(
        F.pack_padded_sequence, [(4, 2), np.array([1, 2])], RuntimeError, "descending order, got 2 after 1"
    ),
    "pack_padded_sequence-batch": Rejects(F.pack_padded_sequence, [(4, 2), LENGTHS], RuntimeError, "lengths"),
    **{
        f"pad_packed_sequence-{first}": Case(
            F.pad_packed_sequence,
            pad,
            [(7, 2), BATCH_SIZES],
            batch_first=first,
            padding_value=1.5,
            total_length=5,
        )
        for first in (False, True)
    },
    "pad_packed_sequence-rows": Rejects(F.pad_packed_sequence, [(6, 2), BATCH_SIZES], RuntimeError, "add up"),
}


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", [nn.Variable, nn.NdArray])
def test_unsorted_sequences_come_back_in_their_order(kind, batch_first):
    lengths = [1, 3, 0, 2]
    sequences = [kind.from_numpy_array(np.full((n, 2), n, np.float32)) for n in lengths]
    packed = rnn.pack_sequence(sequences, batch_first, enforce_sorted=False)
    results = [packed.data, *rnn.pad_packed_sequence(packed, batch_first, padding_value=-1)]
    if kind is nn.Variable:
        nn.forward_all(results)
    data, padded, found = (x.d if kind is nn.Variable else x.data for x in results)
    assert data[:, 0].tolist() == [3, 2, 1, 3, 2, 3]
    by_sequence = padded[..., 0] if batch_first else padded[..., 0].T
    assert by_sequence.tolist() == [[n] * n + [-1] * (3 - n) for n in lengths]
    assert found.tolist() == lengths


@pytest.mark.parametrize("pack_padded", [F.pack_padded_sequence, rnn.pack_padded_sequence])
@pytest.mark.parametrize(("shape", "batch_first"), [((3, 4), False), ((4, 3, 2), True)])
def test_lengths_for_the_wrong_axis_are_refused(pack_padded, shape, batch_first):
    with pytest.raises(RuntimeError, match=f"3 lengths. Pass batch_first={not batch_first}"):
        pack_padded(nn.Variable(shape), nn.Variable.from_numpy_array(LENGTHS), batch_first)


def test_pad_sequence_needs_equal_features():
    with pytest.raises(ValueError, match="sequences must hold"):
        rnn.pad_sequence([nn.Variable((2, 3)), nn.Variable((2, 4))])


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
