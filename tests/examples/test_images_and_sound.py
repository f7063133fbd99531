"""A short run of each example beats its trivial baseline, on data that training never saw."""

import math
from collections import OrderedDict

import numpy as np
import pytest

import diffusion
import keypoints
import nbla as nn
import radiance_field
import semi_supervised
import style_gan
import video_super_resolution
import vocoder


def test_unlabelled_images_help_to_beat_the_nearest_labelled_one(run):
    result = run(semi_supervised, 200)
    assert result.score > result.baseline + 0.04


def test_style_gan_beats_shuffled_pixels(run):
    result = run(style_gan, 300)
    assert result.score < 0.75 * result.baseline


def test_diffusion_beats_independent_pixels(run):
    result = run(diffusion, 100)
    assert result.score < 0.7 * result.baseline


def test_radiance_field_beats_the_mean_photograph(run):
    result = run(radiance_field, 150)
    assert result.score > result.baseline + 3


def test_resumed_radiance_field_is_the_same_as_an_unbroken_one(run, tmp_path, monkeypatch):
    monkeypatch.setattr(radiance_field, "SIDE", 12)
    folder = tmp_path / "checkpoints"

    def run_afresh(steps, *flags):
        with nn.parameter_scope("", OrderedDict()):
            return run(radiance_field, steps, *flags)

    unbroken = run_afresh(6)
    run_afresh(3, "--checkpoint", str(folder))
    (folder / "unfinished").mkdir()
    (folder / "unfinished" / "parameters.h5").write_bytes(b"cut short")
    resumed = run_afresh(6, "--checkpoint", str(folder))
    assert resumed.first_loss != unbroken.first_loss
    assert resumed.score == unbroken.score
    assert [path.name for path in folder.iterdir()] == ["step-6"]

    finished = run_afresh(6, "--checkpoint", str(folder))
    assert math.isnan(finished.first_loss)
    assert finished.score == unbroken.score


def test_vocoder_beats_white_noise(run):
    result = run(vocoder, 150)
    assert result.score < result.baseline - 0.5
    assert result.spectral_error < 0.7 * result.spectral_baseline


@pytest.mark.parametrize("mode", ["off", "always"])
def test_vocoder_starts_from_its_first_batch_alone(mode):
    """A `PythonFunction` writes parameters in the middle of a pass, and the rest of it must see them."""
    nn.set_plan_mode(mode)
    sound = nn.Variable.from_numpy_array(3 + 0.1 * np.random.RandomState(0).randn(4, 512))
    loss = vocoder.negative_log_likelihood(sound, start=True)
    loss.forward(clear_no_need_grad=True)
    plain = vocoder.negative_log_likelihood(sound)
    plain.forward()
    np.testing.assert_allclose(loss.d, plain.d, atol=1e-4)

    groups = sound.d.reshape(-1, vocoder.GROUP).copy()
    sound.d = 2 * sound.d
    loss.forward(clear_no_need_grad=True)
    parameters = nn.get_parameters()
    np.testing.assert_allclose(parameters["flow0/shift"].d.ravel(), -groups.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(
        parameters["flow0/log_scale"].d.ravel(), -np.log(groups.std(axis=0)), atol=1e-4
    )


def test_super_resolution_beats_bilinear_enlargement(run):
    result = run(video_super_resolution, 200)
    assert result.score > result.baseline + 0.7


def test_detector_beats_taking_the_sheet_for_flat(run):
    result = run(keypoints, 300)
    assert result.score > result.baseline + 0.35


def test_spline_takes_each_place_to_where_it_was_moved():
    sheets = keypoints.make_sheets(np.zeros((1, 8, 8)), np.zeros(1, int), 3, np.random.RandomState(0))
    pixels = ((sheets.moved + 1) / 2 * keypoints.SIDE).astype(int)
    moved = (2 * pixels + 1) / keypoints.SIDE - 1
    # A sheet that holds its own coordinates shows where each pixel was read.
    coordinates = keypoints.grid_points(40).d.reshape(40, 40, 2).transpose(2, 0, 1)
    flat = nn.Variable.from_numpy_array(np.stack([coordinates] * 3))
    bent = keypoints.bend(flat, nn.Variable.from_numpy_array(moved))
    bent.forward()
    for sheet, (x, y) in zip(bent.d, pixels.transpose(0, 2, 1), strict=True):
        np.testing.assert_allclose(sheet[:, y, x].T, keypoints.PLACES, atol=1e-4)
