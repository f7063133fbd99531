import numpy as np
import pytest
from scipy.signal import get_window

import nbla as nn
import nbla.functions as F
from harness import Case, check_op, refused


def on_pairs(transform):
    def reference(x, signal_ndim, normalized=False):
        axes = tuple(range(-signal_ndim, 0))
        y = transform(x[..., 0] + 1j * x[..., 1], axes=axes, norm="ortho" if normalized else None)
        return np.stack([y.real, y.imag], -1)

    return reference


fft, ifft = on_pairs(np.fft.fftn), on_pairs(np.fft.ifftn)


def window(window_type, window_size, fft_size):
    values = get_window({"hanning": "hann", "hamming": "hamming"}.get(window_type, "boxcar"), window_size)
    spare = fft_size - window_size
    return np.pad(values, (spare // 2, spare - spare // 2))


def stft(x, window_size, stride, fft_size, window_type="hanning", center=True, pad_mode="reflect"):
    x = np.pad(x, [(0, 0), (center * (fft_size // 2),) * 2], pad_mode)
    frames = np.lib.stride_tricks.sliding_window_view(x, fft_size, 1)[:, ::stride]
    y = np.fft.rfft(frames * window(window_type, window_size, fft_size)).swapaxes(1, 2)
    return y.real, y.imag


def istft(y_r, y_i, window_size, stride, fft_size, window_type="hanning", center=True):
    w = window(window_type, window_size, fft_size)
    x = np.zeros((len(y_r), (y_r.shape[2] - 1) * stride + fft_size))
    envelope = np.zeros(x.shape[1])
    for i, frame in enumerate(np.fft.irfft((y_r + 1j * y_i).transpose(2, 0, 1), fft_size)):
        x[:, i * stride : i * stride + fft_size] += frame * w
        envelope[i * stride : i * stride + fft_size] += w * w
    margin = center * (fft_size // 2)
    return (x / envelope)[:, margin : x.shape[1] - margin]


def framing(window_size, stride, fft_size, **rest):
    return {"window_size": window_size, "stride": stride, "fft_size": fft_size, **rest}


FRAMINGS = {
    "hanning": framing(16, 4, 16),
    "short-window": framing(7, 3, 10, window_type="hamming"),
    "odd": framing(21, 5, 21, window_type="hamming", center=False),
    "dense": framing(88, 1, 88),
    "tiny": framing(2, 2, 2, window_type=None, center=False),
}
SPECTRA = [(1, 5, 4)] * 2

CASES = {
    "fft": Case(F.fft, fft, [(19, 12, 2)], signal_ndim=1),
    "fft-2d": Case(F.fft, fft, [(2, 5, 21, 2)], signal_ndim=2, normalized=True),
    "fft-empty-batch": Case(F.fft, fft, [(0, 4, 2)], signal_ndim=1),
    "ifft-3d": Case(F.ifft, ifft, [(3, 4, 7, 2)], signal_ndim=3),
    "ifft-prime": Case(F.ifft, ifft, [(131, 3, 2)], signal_ndim=2, normalized=True),
    "fft-not-complex": refused(F.fft, [(4, 3)], r"x must have shape \(..., length, 2\)", signal_ndim=1),
    "ifft-too-many-axes": refused(F.ifft, [(4, 2)], "signal_ndim must be from 1 to 1", signal_ndim=2),
    **{f"stft-{name}": Case(F.stft, stft, [(2, 150)], **given) for name, given in FRAMINGS.items()},
    "stft-gaps": Case(F.stft, stft, [(2, 50)], **framing(4, 9, 4, pad_mode="constant")),
    "stft-empty-batch": Case(F.stft, stft, [(0, 20)], **framing(8, 2, 8)),
    **{
        f"istft-{name}": Case(F.istft, istft, [(2, given["fft_size"] // 2 + 1, 200)] * 2, **given)
        for name, given in FRAMINGS.items()
    },
    "stft-zero-stride": refused(F.stft, [(1, 32)], "stride", **framing(8, 0, 8)),
    "stft-long-window": refused(F.stft, [(1, 32)], "window_size", **framing(9, 2, 8)),
    "stft-huge-frame": refused(F.stft, [(1, 32)], "fft_size", **framing(8, 2, 1 << 40)),
    "stft-short-signal": refused(F.stft, [(1, 7)], "x .* too short", **framing(8, 2, 8, center=False)),
    "stft-no-batch": refused(F.stft, [(32,)], "x must have shape", **framing(8, 2, 8)),
    "istft-wrong-bins": refused(F.istft, SPECTRA, r"y_r and y_i must .* \(batch, 9,", **framing(8, 2, 16)),
    "istft-uncovered": refused(F.istft, SPECTRA, "the windows must cover", **framing(8, 2, 8, center=False)),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


@pytest.mark.parametrize("function, reference", [(F.fft, fft), (F.ifft, ifft)])
def test_every_kind_of_length(function, reference, backend):
    nn._core.select_isa(backend)
    rng = np.random.RandomState(0)
    for length in [*range(1, 70), 127, 257, 1000, 2048, 2049, 4096, 127 * 127, 3**9, 20011]:
        for shape in [(2, length, 2), (length, 3, 2)]:
            x = rng.standard_normal(shape).astype(np.float32)
            y = function(nn.NdArray.from_numpy_array(x), 2, normalized=True).data
            np.testing.assert_allclose(y, reference(x.astype(float), 2, True), atol=5e-6, err_msg=str(shape))


@pytest.mark.parametrize("pad_mode", ["reflect", "constant"])
def test_each_transform_can_be_the_gradient_of_the_other(pad_mode):
    rng = np.random.RandomState(0)
    x, y_r, y_i = (nn.NdArray.from_numpy_array(rng.randn(*shape)) for shape in [(1, 6), *SPECTRA])

    def products(spectra, signal):
        return np.sum(spectra[0].data * y_r.data + spectra[1].data * y_i.data), np.sum(signal.data * x.data)

    given = framing(8, 2, 8, pad_mode=pad_mode)
    left, right = products(F.stft(x, **given), F.istft(y_r, y_i, **given, as_stft_backward=True))
    assert left == pytest.approx(right, rel=1e-4)
    adjoint = F.stft(x, 8, 2, 8, pad_mode="constant", as_istft_backward=True)
    left, right = products(adjoint, F.istft(y_r, y_i, **given))
    assert left == pytest.approx(right, rel=1e-4)
