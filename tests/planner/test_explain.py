import itertools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF


@pytest.fixture
def loss():
    h = nn.Variable.from_numpy_array(np.random.RandomState(0).randn(4, 8, 16, 16))
    for layer in range(3):
        with nn.parameter_scope(f"layer{layer}"):
            h = F.dropout(F.relu(PF.batch_normalization(PF.convolution(h, 8, (3, 3)))))
    return F.mean(h)


def test_the_table_shows_each_step(loss):
    explanation = nn.explain(loss)
    header, *rows, summary = str(explanation).splitlines()
    assert header.split() == [
        "step",
        "pass",
        "function",
        "ops",
        "kernel",
        "shape",
        "ms",
        "GFLOP/s",
        "live",
        "MB",
        "layer",
        "source",
    ]
    assert len(rows) == len(explanation.steps) and summary.startswith(f"{len(rows)} steps")
    first = next(step for step in explanation.steps if step.function == "convolution" and step.kernels)
    assert (first.shape, first.flops, first.backward) == ((4, 8, 14, 14), 2 * 4 * 8 * 14 * 14 * 8 * 9, False)
    assert first.seconds > 0 and explanation.steps[-1].backward
    assert (
        0.5 * explanation.arena_bytes
        < max(step.live_bytes for step in explanation.steps)
        <= explanation.arena_bytes
    )


def test_live_blocks_never_overlap(loss):
    for a, b in itertools.combinations(nn.explain(loss).blocks, 2):
        together = min(a.last, b.last) - max(a.first, b.first)
        in_place = together == 0 and (a.offset, a.bytes) == (b.offset, b.bytes) and a.first != b.first
        assert together < 0 or in_place or a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset


def test_explaining_changes_nothing(loss):
    draws = nn._core.get_function_seed()
    weight = nn.get_parameters()["layer0/conv/W"]
    weight.grad.zero()
    nn.explain(loss)
    assert weight.grad.zeroing and nn._core.get_function_seed() == draws
    assert not nn.get_parameters(grad_only=False)["layer0/bn/mean"].d.any()


def test_the_flags_are_those_of_the_last_forward_pass(loss):
    loss.forward(clear_buffer=True)
    assert not any(step.backward for step in nn.explain(loss).steps)
    assert any(step.backward for step in nn.explain(loss, clear_no_need_grad=True).steps)


def test_the_picture_has_a_bar_for_each_block(loss, tmp_path):
    explanation = nn.explain(loss)
    figure = explanation.plot(tmp_path / "arena.png")
    assert len(figure.axes[0].patches) == len(explanation.blocks)
    assert (tmp_path / "arena.png").read_bytes().startswith(b"\x89PNG")


def test_a_leaf_has_no_plan():
    with pytest.raises(RuntimeError, match="not the output of a function"):
        nn.explain(nn.Variable((2,)))
