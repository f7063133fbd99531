"""An output that extends an input grows in place, and no array that the caller holds ever changes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
from decoders import WORDS, decoder_inputs, tiny_decoder
from nbla import deploy
from shortcuts import noise, same

BATCH, WIDTH = 2, 512
LARGE = 20  # rows, which make 80 kB


def build_log(length, added):
    """``picks`` lets a run fail after it has appended."""
    past, new = nn.Variable((BATCH, length, WIDTH)), nn.Variable((BATCH, added, WIDTH))
    picks = nn.Variable.from_numpy_array(np.zeros(1, np.int64))
    present = F.concatenate(past, new, axis=1)
    picked = F.embed(picks, F.sum(present, 1))
    return {"past": past, "new": new, "picks": picks}, {"present": present, "picked": picked}


@pytest.fixture(scope="module")
def append(tmp_path_factory):
    path = tmp_path_factory.mktemp("state") / "log.nbla"
    deploy.save(path, build_log)
    model = deploy.load(path)

    def checked(past, seed, count=1, pick=1):
        new = noise(BATCH, count, WIDTH, seed=seed)
        wanted = np.concatenate([past, new], 1)
        present, picked = model(past, new, [pick])
        same(present, wanted)
        np.testing.assert_allclose(picked[0], wanted[pick].sum(0), atol=1e-3)
        return present

    return checked


def grown(append):
    return append(append(noise(BATCH, LARGE, WIDTH), 1), 2)


def test_appending_copies_only_now_and_then(append):
    past, copies = grown(append), 0
    for step in range(60):
        present = append(past, step)
        copies += not np.shares_memory(past, present)
        past = present
    assert copies == 3  # at 34, 52 and 79 rows


def test_only_the_first_branch_takes_the_spare_room(append):
    past = grown(append)
    first, second = append(past, 3), append(past, 4)
    assert np.shares_memory(past, first)
    assert not np.shares_memory(past, second)
    same(first[:, -1:], noise(BATCH, 1, WIDTH, seed=3))


def test_shared_state_refuses_writes_and_its_copy_takes_them(append):
    past = grown(append)
    with pytest.raises(ValueError, match="read-only"):
        past[0] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        past.flags.writeable = True
    edited = past.copy()
    edited[0] = 0
    assert append(edited, 3).flags.writeable


def test_small_state_is_an_ordinary_array(append):
    past = np.zeros((BATCH, 0, WIDTH), np.float32)
    for step in range(4):
        past = append(past, step)
        assert past.flags.c_contiguous
        past *= 2


@pytest.mark.parametrize("seed", range(3))
def test_no_held_array_changes_whatever_the_caller_does(append, seed):
    rng = np.random.RandomState(seed)
    forms = [lambda x: x] * 6 + [
        lambda x: x[:, :-2],
        lambda x: x[:, 1:],
        lambda x: x[::-1],
        lambda x: x[[1, 1]],
    ]
    forms += [lambda x: x.astype("d"), lambda x: np.broadcast_to(x[:1], x.shape)]
    held = [(x, x.copy()) for x in [noise(BATCH, LARGE - 6, WIDTH)]]
    for step in range(80):
        past, values = held[-1 if rng.rand() < 0.7 else rng.randint(len(held))]
        present = append(forms[rng.randint(len(forms))](past), step, count=rng.randint(4))
        held = [*(entry for entry in held if rng.rand() < 0.9), (present, present.copy())]
        if past.flags.writeable:
            past += 1
            values += 1
        for x, values in held:
            same(x, values)


def test_a_failed_run_leaves_the_state_as_it_was(append):
    past = grown(append)
    values = past.copy()
    with pytest.raises(RuntimeError, match="indices must be from 0 to 1, got 2"):
        append(past, 3, pick=2)
    append(np.zeros((BATCH, 0, WIDTH), np.float32), 4, count=LARGE)
    same(past, values)
    append(past, 5)


def test_threads_that_extend_one_past(append):
    past = grown(append)
    with ThreadPoolExecutor(4) as pool:
        branches = list(pool.map(lambda seed: append(append(past, seed), seed + 100), range(12)))
    for seed, branch in enumerate(branches):
        same(branch[:, -2:-1], noise(BATCH, 1, WIDTH, seed=seed))


def test_state_is_freed_with_its_last_array(append):
    grown(append)
    before = nn._core.memory_use()["live"]
    past = grown(append)
    assert nn._core.memory_use()["live"] > before
    del past
    assert nn._core.memory_use()["live"] == before


@pytest.mark.parametrize("batch", [1, 3])
def test_a_decoder_from_onnx(batch):
    model, peer = (
        nbla.onnx.load(tiny_decoder()),
        onnxruntime.InferenceSession(tiny_decoder().SerializeToString()),
    )
    rng, cache = np.random.RandomState(0), None
    for step, count in enumerate([260, 1, 1, 3, 12, 1]):
        inputs = decoder_inputs(rng.randint(WORDS, size=(batch, count)), cache)
        with nn._core.AlgorithmLog() as log:
            outputs = model(**inputs)
        for got, wanted in zip(outputs, peer.run(None, inputs), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-3)
        assert ("attention_few_queries" if count <= 8 else "attention") in log.names
        assert step < 3 or all(map(np.shares_memory, cache, outputs[1:]))
        cache = outputs[1:]
