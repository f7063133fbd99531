"""float16 storage, and training with it."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from nbla.experimental.mixed_precision_training import DynamicLossScalingUpdater
from nbla.ext_utils import get_extension_context
from shortcuts import NAN, leaf, noise, same, solver_for, train, value, var


def half():
    return nn.context_scope(get_extension_context("cpu", type_config="half"))


def check_conversion(values, dtype):
    with np.errstate(over="ignore", invalid="ignore"):
        want = values.astype(dtype)
    got = nn.NdArray.from_numpy_array(values).cast(dtype)
    numbers = ~np.isnan(want)
    assert np.isnan(got[~numbers]).all() and got[numbers].tobytes() == want[numbers].tobytes()


def test_every_float16_and_every_tie_converts_as_in_numpy(backend):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    check_conversion(halves, np.float32)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520, 1e30, 1e-40, NAN]))
    for values in (finite, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties)):
        check_conversion(values, np.float16)


def test_arithmetic_is_float32():
    with half():
        total = F.sum(var(np.ones(8192)) * 1)
    assert value(total).dtype == np.float16 and total.d == 8192  # a float16 sum would stop at 2048


def test_identity_keeps_the_dtype():
    with half():
        assert value(F.identity(var([1 / 3]))) == np.float32(1 / 3)


def test_gradients_of_two_orders_are_near_those_in_float32():
    def gradients():
        x = leaf(noise(4, 3))
        y = F.sum(F.tanh(F.affine(x, var(noise(3, 5, seed=1)))) ** 2)
        (slope,) = nn.grad(y, x)
        train(slope)
        return slope.d, x.g

    with half():
        rough = gradients()
    for got, want in zip(rough, gradients(), strict=True):
        assert got.dtype == np.float16
        same(got, want, rtol=0.02, atol=0.02)  # several roundings to 11 bits


def test_changing_the_current_context_takes_effect():
    nn.get_current_context().backend = ["cpu:half", "cpu:float"]
    assert value(var([1]) * 2).dtype == np.float16


def updater_for(w, slope, **options):
    with half():
        loss = F.sum(w * slope)
    return DynamicLossScalingUpdater(solver_for(S.Sgd(1), w=w), loss, **options)


def test_loss_scaling_saves_a_gradient_that_float16_cannot_hold():
    w = leaf([0])
    updater_for(w, 2**-30, scale=2**15).update()
    assert w.d.dtype == np.float32 and w.d[0] == -(2**-30)


def test_an_overflow_lowers_the_scale_and_the_step_is_taken_again():
    w, batches = leaf([0]), []
    updater = updater_for(w, 1024, scale=256, data_feeder=lambda: batches.append(1))
    updater.update()
    assert (updater.scale, len(batches), w.d[0]) == (32, 4, -1024)


def test_the_scale_grows_and_the_other_options_apply():
    w = leaf([0])
    updater, scales = updater_for(w, 1, N=2, accum_grad=2, weight_decay=0.5), []
    for _ in range(4):
        updater.update()
        scales.append(updater.scale)
    assert scales == [8, 8, 8, 16] and w.d[0] == -3.75


def test_a_step_that_no_scale_can_save_raises():
    w = leaf([1])
    updater = updater_for(w, NAN)
    with pytest.raises(RuntimeError, match="inf or NaN at every loss scale"):
        updater.update()
    assert (w.d[0], updater.scale) == (1, 8)


def test_a_communicator_without_a_list_sums_all_gradients():
    class TwoRanks:
        def all_reduce(self, grads, division, inplace):
            for grad in grads:
                grad *= 2

    w = leaf([0])
    updater_for(w, 1, comm=TwoRanks()).update()
    assert w.d[0] == -2


def test_a_scale_of_zero_is_refused():
    with pytest.raises(ValueError, match="scale must be positive"):
        updater_for(leaf([1]), 1, scale=0)
