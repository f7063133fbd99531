import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, between, check_op, constant, positive

BOX = (3, 4, 5)
ZERO_ROW = np.array([[0.0, 0], [3, -4]])


def norm(x, p=2, axis=None, keepdims=False):
    return np.sum(np.abs(x) ** p, axis, keepdims=keepdims) ** (1 / p)


def norm_normalization(x, p=2, axes=None):
    return x / np.maximum(norm(x, p, axes, keepdims=True), 1e-12)


def clip_by_norm(x, clip_norm, axis=None):
    return x * clip_norm / np.maximum(norm(x, 2, axis, keepdims=True), clip_norm)


def weight_normalization(w, g, dim=0, eps=1e-12):
    w = np.moveaxis(w, dim, -1)
    return np.moveaxis(g * w / np.sqrt(np.sum(w * w, tuple(range(w.ndim - 1))) + eps), -1, dim)


def power_iteration(w, u, dim=0, itr=1, **_):
    """The new u, and u v^T in the shape of w."""
    rows = np.moveaxis(w, dim, 0)
    for _ in range(itr):
        v = norm_normalization(np.tensordot(u, rows, 1))
        u = norm_normalization(np.tensordot(rows, v, v.ndim))
    return u, np.moveaxis(np.multiply.outer(u, v), 0, dim)


def spectral_norm(w, u, output_u=False, **arguments):
    y = w / np.sum(w * power_iteration(w, u, **arguments)[1])
    return (y, u) if output_u else y


def spectral_gradient(dy, w, u, **arguments):
    outer = power_iteration(w, u, **arguments)[1]
    sigma = np.sum(w * outer)
    return dy / sigma - outer * np.sum(dy * w) / sigma**2


def unchanged(x, *_, **__):
    return x


CASES = {
    "norm-all": Case(F.norm, norm, [BOX]),
    "norm-1": Case(F.norm, norm, [BOX], p=1, axis=(0, 2), keepdims=True),
    "norm-3": Case(F.norm, norm, [BOX], p=3, axis=-1),
    "norm-high-power": Case(F.norm, norm, [constant(1e4 * ZERO_ROW)], p=20, axis=1),
    "norm-infinity": Case(F.norm, lambda x, p, axis: np.abs(x).max(axis), [BOX], p=np.inf, axis=1),
    "norm-of-zeros": Case(F.norm, norm, [ZERO_ROW], axis=1, order=1),
    "norm-empty": Case(F.norm, norm, [(2, 0)], p=3, axis=1),
    "norm-small-p": Rejects(F.norm, [BOX], RuntimeError, r"norm: p must be at least 1, got 0.5", p=0.5),
    "norm_normalization": Case(F.norm_normalization, norm_normalization, [BOX], axes=1),
    "norm_normalization-1": Case(F.norm_normalization, norm_normalization, [BOX], p=1),
    "norm_normalization-zeros": Case(F.norm_normalization, norm_normalization, [constant(ZERO_ROW)], axes=1),
    "clip_by_norm": Case(F.clip_by_norm, clip_by_norm, [BOX], clip_norm=2.0, axis=1),
    "clip_by_norm-array": Case(F.clip_by_norm, clip_by_norm, [BOX, positive((1, 1, 1))]),
    "clip_by_norm-zeros": Case(F.clip_by_norm, clip_by_norm, [ZERO_ROW], clip_norm=1, axis=1),
    "clip_by_norm-not-positive": Rejects(F.clip_by_norm, [BOX], ValueError, r"positive, got 0", clip_norm=0),
    "weight_normalization": Case(F.weight_normalization, weight_normalization, [BOX, (4,)], dim=-2, eps=0.5),
    "weight_normalization-g": Rejects(F.weight_normalization, [BOX, (4,)], RuntimeError, r"g must .*\(3,\)"),
    "spectral_norm": Case(
        F.spectral_norm,
        spectral_norm,
        [BOX, constant((4,))],
        dim=1,
        itr=2,
        test=True,
        gradient=spectral_gradient,
        order=1,
    ),
    "spectral_norm-output-u": Case(
        F.spectral_norm, spectral_norm, [BOX, (3,)], output_u=True, writes=[1], order=0
    ),
    "spectral_norm-u": Rejects(F.spectral_norm, [BOX, (4,)], RuntimeError, r"spectral_norm: u must .*\(3,\)"),
    "spectral_norm-itr": Rejects(F.spectral_norm, [BOX, (3,)], RuntimeError, r"itr .* got 0", itr=0),
    "clip_grad_by_value": Case(
        F.clip_grad_by_value,
        unchanged,
        [BOX, constant(between(BOX, -1.5, 0)), constant(between(BOX, 0, 1.5))],
        gradient=lambda dy, x, low, high: np.clip(dy, low, high),
        order=1,
    ),
    "clip_grad_by_value-shape": Rejects(F.clip_grad_by_value, [BOX, BOX, (5,)], RuntimeError, r"max must"),
    "clip_grad_by_norm": Case(
        F.clip_grad_by_norm,
        unchanged,
        [BOX],
        clip_norm=2.0,
        axes=-1,
        gradient=lambda dy, x, clip_norm, axes: (
            dy / np.maximum(np.linalg.norm(dy, axis=axes, keepdims=True) / clip_norm, 1)
        ),
        order=1,
    ),
    "clip_grad_by_norm-bad-axis": Rejects(F.clip_grad_by_norm, [BOX], RuntimeError, r"axes.*3", axes=3),
    "vat_noise": Case(
        F.vat_noise,
        lambda x, w, eps: eps * norm_normalization(x, 2, (1, 2)),
        [BOX, BOX],
        eps=2.0,
        order=0,
        compiles=False,
    ),
    "vat_noise-shape": Rejects(F.vat_noise, [BOX, (3,)], RuntimeError, r"vat_noise: w must .* got \(3,\)"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def leaf(values):
    x = nn.Variable.from_numpy_array(np.array(values, np.float32), need_grad=True)
    x.grad.zero()
    return x


@pytest.mark.parametrize("plan", ["off", "always"])
def test_spectral_norm_refines_u_once_a_step(plan):
    nn.set_plan_mode(plan)
    rng = np.random.RandomState(0)
    w, u, dy = leaf(rng.randn(3, 4)), leaf(rng.randn(3)), rng.randn(3, 4)
    y = F.spectral_norm(w, u)
    for _ in range(2):
        before = u.d.copy()
        w.grad.zero()
        y.forward(clear_no_need_grad=True)
        y.backward(dy, clear_buffer=True)
        np.testing.assert_allclose(u.d, power_iteration(w.d, before)[0], atol=1e-5)
        np.testing.assert_allclose(w.g, spectral_gradient(dy, w.d, before), atol=1e-5)


def test_clip_grad_by_norm_only_shortens():
    x, dy = leaf(np.ones((3, 2))), np.array([[0, 0], [3, 4], [30, 40]], np.float32)
    y = F.clip_grad_by_norm(x, 10, axes=1)
    (dx,) = nn.grad([y], [x], [nn.Variable.from_numpy_array(dy)])
    dx.forward()
    x.grad.zero()
    y.backward(dy)
    np.testing.assert_allclose([x.g, dx.d], [[[0, 0], [3, 4], [6, 8]]] * 2, rtol=1e-6)


def test_clip_grad_by_norm_does_not_turn_a_gradient_round():
    y = F.clip_grad_by_norm(leaf(np.ones(2)), -1)
    y.forward()
    with pytest.raises(RuntimeError, match="clip_norm must not be negative, got -1"):
        y.backward()


def test_grad_refuses_to_pass_through_vat_noise():
    x, gain = leaf(np.ones((2, 2))), leaf(np.ones((2, 2)))
    y = F.vat_noise(x, nn.Variable((2, 2))) * gain
    with pytest.raises(RuntimeError, match=r"vat_noise: nn\.grad cannot write"):
        nn.grad([y], [x])
    (dgain,) = nn.grad([y], [gain])
    dgain.forward()
    np.testing.assert_allclose(dgain.d, 0.5**0.5, rtol=1e-6)


@pytest.mark.parametrize("plan", ["off", "always"])
def test_vat_noise_leaves_its_gradient_in_w(plan):
    nn.set_plan_mode(plan)
    x, w = leaf(np.ones((2, 2))), nn.Variable((2, 2))
    y = F.vat_noise(x, w, eps=3) * 2
    y.forward()
    y.backward(ZERO_ROW)
    np.testing.assert_allclose(w.d, 6 * ZERO_ROW)
    assert not x.g.any()
