"""Images and sound."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

from nbla.utils import audio_utils, image_utils
from nbla.utils.data_source_loader import load_image
from nbla.utils.image_utils import imread, imresize, imsave

PIXELS = np.random.RandomState(0).randint(0, 255, (4, 6, 4)).astype(np.uint8)


def png(pixels, **options):
    stream = io.BytesIO()
    imsave(stream, pixels, **options)
    return stream


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., :3], PIXELS[..., :2], PIXELS[..., 0]])
def test_images_survive_a_file(tmp_path, pixels):
    imsave(tmp_path / "a.png", pixels)
    np.testing.assert_array_equal(imread(tmp_path / "a.png"), pixels, strict=True)


@pytest.mark.parametrize(
    ("options", "shape", "start"),
    [
        ({"grayscale": True}, (4, 6), [92, 190, 129, 70]),
        ({"grayscale": True, "num_channels": 3}, (4, 6, 3), [92, 92, 92, 190]),
        ({"num_channels": 4}, (4, 6, 4), [172, 47, 117, 255]),
        ({"size": (3, 2), "channel_first": True}, (3, 2, 3), [92, 97, 158, 75]),
    ],
)
def test_reading_gives_the_pixels_of_nnabla(options, shape, start):
    pixels = imread(png(PIXELS[..., :3]), **options)
    assert (pixels.shape, pixels.ravel()[:4].tolist()) == (shape, start)


def test_a_palette_gives_colours_or_indices(tmp_path):
    image = Image.fromarray(PIXELS[..., :3]).quantize(5)
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(imread(tmp_path / "a.png"), image.convert("RGB"))
    np.testing.assert_array_equal(imread(tmp_path / "a.png", return_palette_indices=True), image)


def test_sixteen_bits():
    file = png(np.array([[0, 300, 65535]], np.uint16), as_uint16=True)
    assert imread(file, as_uint16=True).tolist() == [[0, 300, 65535]]
    assert imread(file).tolist() == [[0, 1, 255]]
    np.testing.assert_allclose(load_image(file, normalize=True), [[[0, 300 / 65535, 1]]])


def saved(image, image_format, **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "BMP"])
def test_white_in_one_bit_is_full_scale(image_format):
    file = saved(Image.fromarray(np.array([[False, True]])), image_format)
    assert imread(file).tolist() == [[0, 255]]
    assert load_image(file, normalize=True).tolist() == [[[0, 1]]]


@pytest.mark.parametrize(
    "pixels", [np.int32([[0, 1, 300]]), np.int32([[-5, 2**30 + 1]]), np.float32([[0.25, -1e9]])]
)
def test_32_bits_keep_their_values(pixels):
    file = saved(Image.fromarray(pixels), "TIFF")
    np.testing.assert_array_equal(imread(file), pixels, strict=True)
    np.testing.assert_array_equal(load_image(file, normalize=True)[0], pixels, strict=True)


def test_32_bits_without_a_sign():
    content = saved(Image.fromarray(np.int32([[7, -1]])), "TIFF").getvalue()
    sample_format = b"\x53\x01\x03\0\x01\0\0\0"
    file = io.BytesIO(content.replace(sample_format + b"\x02", sample_format + b"\x01"))
    assert imread(file).tolist() == [[7, 2**32 - 1]]
    with pytest.raises(ValueError, match="uint16 cannot hold its uint32 pixels"):
        imread(file, as_uint16=True)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_turns_every_format(image_format, orientation, turns):
    upright = np.kron([[0, 50, 100], [150, 200, 250]], np.ones((8, 8))).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(Image.fromarray(np.rot90(upright, turns)), image_format, exif=exif, lossless=True)
    np.testing.assert_allclose(imread(file, grayscale=True), upright, atol=2)
    np.testing.assert_allclose(load_image(file)[0], upright, atol=2)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_dropped_transparency_is_laid_on_white(mode):
    ink = Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 51]]]))
    file = saved(ink.convert(mode), "PNG")
    assert imread(file, grayscale=True).tolist() == [[255, 0, 204]]
    assert imread(file, num_channels=3)[..., 1].tolist() == [[255, 0, 204]]
    assert imread(file, num_channels=4)[..., 3].tolist() == [[0, 255, 51]]


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_channels_are_resized_apart(channels):
    planes = [imresize(PIXELS[..., channel], (3, 2)) for channel in range(channels)]
    np.testing.assert_array_equal(imresize(PIXELS[..., :channels], (3, 2)), np.dstack(planes), strict=True)


def test_sixteen_bits_need_a_format_that_holds_them(tmp_path):
    with pytest.raises(ValueError, match="WEBP cannot hold 16 bits"):
        imsave(tmp_path / "a.webp", np.uint16([[300]]), as_uint16=True)


def test_floats_are_scaled_and_resized_as_floats():
    assert imread(png([[0, 0.1, 0.999, 1]])).tolist() == [[0, 25, 254, 255]]
    assert imread(png([[0.2 - 1e-12]])).tolist() == [[51]]  # Scaled in float32, as by nnabla.
    resized = imresize(PIXELS[..., :3].transpose(2, 0, 1) / 255, (3, 2), channel_first=True)
    assert (resized.shape, resized.dtype) == ((3, 2, 3), np.float32)
    np.testing.assert_allclose(resized[:, 0, 0], [0.3595038, 0.5261304, 0.4711485], rtol=1e-6)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        ([[0, 2.0]], r"in \[0, 1\]"),
        ([[np.nan]], r"in \[0, 1\]"),
        (np.zeros((3, 8, 8)), "channel_first=False"),
    ],
)
def test_a_refused_image_leaves_the_old_file(tmp_path, pixels, message):
    imsave(tmp_path / "a.png", PIXELS)
    with pytest.raises(ValueError, match=message):
        imsave(tmp_path / "a.png", pixels)
    np.testing.assert_array_equal(imread(tmp_path / "a.png"), PIXELS)


@pytest.mark.parametrize("length", [0, 20, 80])
def test_a_damaged_image_is_named(tmp_path, length):
    (tmp_path / "a.png").write_bytes(png(PIXELS).getvalue()[:length])
    with pytest.raises(ValueError, match=r"cannot load '.*a\.png'"):
        imread(tmp_path / "a.png")


def test_changes_of_range():
    assert image_utils.rescale_pixel_intensity(np.uint8([0, 200]), 50, 100).tolist() == [0, 255]
    assert image_utils.minmax_auto_scale([1.0, 2, 4], False).tolist() == [0, 85, 255]
    assert image_utils.rescale_pixel_intensity([0, 100, 255], output_high=10).tolist() == [0, 3, 10]
    assert audio_utils.minmax_auto_scale([1.0, 2, 4], np.int16).tolist() == [-32768, -10923, 32767]


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
def test_sound_survives_a_file(tmp_path, dtype):
    pytest.importorskip("soundfile")
    samples = np.array([[0, 1, 200], [255, 7, 128]], dtype)
    audio_utils.ausave(tmp_path / "a.wav", samples, channel_first=True)
    np.testing.assert_array_equal(audio_utils.auread(tmp_path / "a.wav"), samples.T, strict=True)


def test_loud_ogg_clips(tmp_path):
    soundfile = pytest.importorskip("soundfile")
    audio_utils.ausave(tmp_path / "a.ogg", np.clip(2 * np.sin(np.arange(8000) / 11), -1, 1))
    decoded = soundfile.read(tmp_path / "a.ogg")[0]
    assert decoded.max() > 1
    np.testing.assert_allclose(
        audio_utils.auread(tmp_path / "a.ogg")[:, 0] / 2**15, decoded.clip(-1, 1), atol=1e-4
    )


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.int32([256, -(2**31)]), [256, -(2**31)]),
        (np.float32([0.5, -1]), [2**14, -(2**15)]),
        (np.uint8([0, 129]), [-(2**15), 256]),
    ],
)
def test_flac_takes_what_it_holds_exactly(tmp_path, samples, expected):
    pytest.importorskip("soundfile")
    audio_utils.ausave(tmp_path / "a.flac", samples)
    assert audio_utils.auread(tmp_path / "a.flac").ravel().tolist() == expected


@pytest.mark.parametrize("samples", [np.int32([1]), np.float32([0.1]), np.float32([2]), np.float64([np.nan])])
def test_sound_is_never_narrowed(tmp_path, samples):
    pytest.importorskip("soundfile")
    with pytest.raises(ValueError, match=f"FLAC cannot hold these {samples.dtype} samples"):
        audio_utils.ausave(tmp_path / "a.flac", samples)
    assert not list(tmp_path.iterdir())


def test_raw_and_damaged_sound(tmp_path):
    pytest.importorskip("soundfile")
    np.array([1, -2, 3, -4], np.int16).tofile(tmp_path / "a.raw")
    layout = {"sample_width": 2, "channels": 2, "frame_rate": 8000}
    assert audio_utils.auread(tmp_path / "a.raw", raw_format_param=layout).tolist() == [[1, -2], [3, -4]]
    with pytest.raises(ValueError, match=r"cannot load '.*a\.raw'"):
        audio_utils.auread(tmp_path / "a.raw")


def test_resampling():
    stereo = np.array([[0, 10], [20, 30]], np.int16)
    assert audio_utils.auresize(stereo, (3, 2)).tolist() == [[0, 10], [10, 20], [20, 30]]
    assert audio_utils.auresize(stereo.T, (1, 3), channel_first=True).tolist() == [[5, 15, 25]]


def test_a_missing_library_comes_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[audio\]"'):
        audio_utils.auread("a.wav")
