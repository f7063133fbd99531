"""A short run of each example beats its trivial baseline, on data that training never saw."""

import numpy as np
import pytest

import advantage_actor_critic
import architecture_search
import elastic_weight_consolidation
import glove
import learned_quantization
import nbla as nn
import nbla.functions as F
import poincare_embedding
import prototypical_network
import sequence_to_sequence
import soft_actor_critic
import vq_vae
import word_boundaries


def test_searched_children_beat_the_commonest_digit_and_random_children(run):
    result = run(architecture_search, 200)
    assert result.score > result.baseline + 0.3
    assert result.score > result.random_children


def test_soft_actor_critic_beats_a_motor_that_is_off(run):
    result = run(soft_actor_critic, 1000)
    assert result.score > result.baseline + 200


def test_advantage_actor_critic_beats_standing_still(run):
    result = run(advantage_actor_critic, 400)
    assert result.score > result.baseline + 0.25


def test_vq_vae_beats_the_mean_colour(run):
    result = run(vq_vae, 250)
    assert result.score < 0.8 * result.baseline
    assert result.codes_used > 20


@pytest.mark.parametrize("mode", ["off", "always"])
def test_quantizer_under_clearing_has_the_right_gradient_and_codebook(mode):
    """Learning alone would not show it if a cleared twin or an early `assign` spoiled them."""
    nn.set_plan_mode(mode)
    rng = np.random.RandomState(0)
    x = nn.Variable.from_numpy_array(0.02 * rng.randn(2, vq_vae.CODE_SIZE, 3, 5), need_grad=True)
    quantized = vq_vae.quantize(2 * x)
    loss = F.sum(quantized.vectors**2) + x.size * quantized.commitment
    iteration = F.sink(loss, quantized.update)
    sums, counts = nn.get_parameters(grad_only=False).values()

    vectors = 2 * x.d.transpose(0, 2, 3, 1)
    for _ in range(3):
        codebook = sums.d / (counts.d + 1e-5)
        codes = ((vectors[..., None, :] - codebook) ** 2).sum(axis=-1).argmin(axis=-1)
        new_sums, new_counts = vq_vae.DECAY * sums.d, vq_vae.DECAY * counts.d
        np.add.at(new_sums, codes, (1 - vq_vae.DECAY) * vectors)
        np.add.at(new_counts, codes, 1 - vq_vae.DECAY)
        straight_through, commitment = 2 * codebook[codes], 2 * (vectors - codebook[codes])

        x.grad.zero()
        iteration.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        np.testing.assert_allclose(x.g.transpose(0, 2, 3, 1), 2 * (straight_through + commitment), atol=1e-6)
        np.testing.assert_allclose(sums.d, new_sums, atol=1e-6)
        np.testing.assert_allclose(counts.d, new_counts, atol=1e-6)


def test_glove_beats_the_nearest_word_and_leaves_a_record(run, tmp_path):
    result = run(glove, 1000)
    assert result.score > result.baseline + 0.5
    steps, losses = np.loadtxt(tmp_path / "picture.monitor" / "Loss.series.txt").T
    assert steps[-1] == 999
    assert losses[-1] < losses[0] / 3


def test_poincare_embedding_beats_a_random_order(run):
    result = run(poincare_embedding, 2500)
    assert result.score < result.baseline / 3


def test_prototypes_beat_the_nearest_in_pixels(run):
    result = run(prototypical_network, 100)
    assert result.score > result.baseline + 0.12


def test_consolidation_beats_forgetting(run):
    result = run(elastic_weight_consolidation, 600)
    assert result.score > result.baseline + 0.12


def test_quantized_network_fits_its_budget_and_beats_the_commonest_digit(run):
    result = run(learned_quantization, 300)
    assert result.score > result.baseline + 0.7
    assert result.bits <= learned_quantization.BUDGET


def test_translation_beats_a_constant_answer(run):
    result = run(sequence_to_sequence, 100)
    assert result.score > result.baseline + 0.3


def test_found_word_boundaries_beat_a_text_without_spaces(run):
    result = run(word_boundaries, 150, "--longest", "40")
    assert result.score > result.baseline + 0.07
