import gzip
import re
import struct

import numpy as np
import pytest

import classify
import nbla as nn

NAMES = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
]
CODES = {np.dtype(dtype).newbyteorder("="): code for code, dtype in classify.IDX_TYPES.items()}


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, CODES[array.dtype], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def stripes(count, shape=(9, 6)):
    """Noise with horizontal, vertical or no stripes, labelled 3, 7 and 20."""
    kinds = np.arange(count) % 3
    images = np.random.RandomState(count).randint(0, 80, (count, *shape)).astype(np.uint8)
    images[kinds == 0, ::2] += 150
    images[kinds == 1, :, ::2] += 150
    return images, np.array([3, 7, 20], np.uint8)[kinds]


def write_set(folder, names=NAMES, pack=bytes, shape=(9, 6)):
    arrays = [*stripes(48, shape), *stripes(21, shape)]
    for name, array in zip(names, arrays, strict=True):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(pack(idx(array)))
    return arrays


def accuracy(capsys, *arguments):
    classify.main([str(argument) for argument in arguments])
    return float(re.fullmatch(r"test accuracy: (.*)%", capsys.readouterr().out.splitlines()[-1])[1])


def test_learns_the_digits_and_saves_the_model_that_it_tested(tmp_path, capsys):
    pytest.importorskip("sklearn")
    reported = accuracy(capsys, "--epochs", 3, "--batch-size", 32, "--output", tmp_path / "model.h5")
    assert reported > 95
    nn.clear_parameters()
    nn.load_parameters(tmp_path / "model.h5")
    _, test = classify.read_digits()
    assert 100 * np.mean(classify.predict(test.images, 10, 50) == test.labels) == pytest.approx(
        reported, abs=0.05
    )


@pytest.mark.parametrize("shape", [(9, 6), (2, 31), (8, 8, 3)])
def test_learns_a_folder_of_any_image_size_and_labels(tmp_path, capsys, shape):
    write_set(tmp_path, shape=shape)
    options = "--epochs", 20, "--batch-size", 16, "--output", tmp_path / "model.h5"
    assert accuracy(capsys, "--data", tmp_path, *options) == 100


SPELLINGS = {
    "plain": (str, bytes),
    "gzipped": (lambda name: name + ".gz", gzip.compress),
    "unpacked by a browser": (lambda name: name + ".gz", bytes),
    "gzipped without the suffix": (str, gzip.compress),
    "downloaded twice": (lambda name: name + " (1).gz", gzip.compress),
    "dotted": (lambda name: name.replace("-idx", ".idx"), bytes),
    "underscores": (lambda name: name.replace("-", "_"), bytes),
    "capitals": (str.upper, bytes),
    "prefixed": (lambda name: "emnist-letters-" + name.replace("t10k", "test"), bytes),
    "in a subfolder": (lambda name: "raw/" + name, bytes),
    "each in its own folder": (lambda name: f"{name}/{name}", bytes),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_reads_the_usual_spellings(tmp_path, spelling):
    rename, pack = SPELLINGS[spelling]
    arrays = write_set(tmp_path, [rename(name) for name in NAMES], pack)
    (tmp_path / f"._{NAMES[0]}").write_bytes(b"macOS metadata")
    training, test = classify.read_folder(tmp_path)
    for got, want in zip([*training, *test], arrays, strict=True):
        np.testing.assert_array_equal(got.reshape(want.shape), want)


@pytest.mark.parametrize("dtype", CODES)
def test_reads_every_element_type(tmp_path, dtype):
    array = np.arange(100, 124).reshape(2, 3, 4).astype(dtype)
    (tmp_path / "file").write_bytes(idx(array))
    np.testing.assert_array_equal(classify.read_idx(tmp_path / "file"), array)


DAMAGE = {
    "empty": (0, lambda _: b"", "ends after 0 of the 4 bytes of its header"),
    "truncated": (0, lambda good: good[:-5], "ends after 2587 of the 2592 bytes"),
    "truncated gzip": (0, lambda good: gzip.compress(good)[:-20], "cannot read .*train-images"),
    "wrong checksum": (0, lambda good: gzip.compress(good)[:-8] + bytes(8), "CRC check failed"),
    "web page": (1, lambda _: b"<html>404</html>", "not in MNIST's IDX format"),
    "trailing bytes": (1, lambda good: good + b"\n", r"more than the \(48,\) values"),
    "huge header": (0, lambda good: good[:4] + b"\xff" * 12, "ends after 0 of"),
    "labels for images": (0, lambda _: idx(stripes(48)[1]), r"must hold \(count, height, width\)"),
    "no images": (0, lambda _: idx(stripes(0)[0]), r"not shape \(0, 9, 6\)"),
    "too few labels": (1, lambda _: idx(stripes(47)[1]), "must hold 48 labels"),
    "fractional labels": (1, lambda _: idx(np.full(48, 0.5)), "not whole numbers"),
    "one class": (1, lambda _: idx(np.ones(48, np.uint8)), "nothing to learn"),
    "NaN pixels": (2, lambda _: idx(np.full((21, 9, 6), np.nan)), "NaN"),
    "other test size": (2, lambda _: idx(stripes(21, (6, 9))[0]), r"test images \(1, 6, 9\)"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_refuses_damaged_files(tmp_path, kind):
    which, damage, message = DAMAGE[kind]
    write_set(tmp_path)
    path = tmp_path / NAMES[which]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SystemExit, match=message):
        classify.main(["--data", str(tmp_path)])


def test_refuses_a_missing_or_ambiguous_set(tmp_path):
    with pytest.raises(SystemExit, match="is not a folder"):
        classify.main(["--data", str(tmp_path / "nowhere")])
    with pytest.raises(SystemExit, match="no file with a name like train-images-idx3-ubyte"):
        classify.main(["--data", str(tmp_path)])
    for prefix in ("letters-", "digits-"):
        write_set(tmp_path, [prefix + name for name in NAMES])
    with pytest.raises(SystemExit, match="several data sets"):
        classify.main(["--data", str(tmp_path)])


def test_refuses_an_impossible_output_before_training(tmp_path, capsys):
    with pytest.raises(SystemExit):
        classify.main(["--output", str(tmp_path / "nowhere" / "model.h5")])
    assert "--output must name an .h5 file" in capsys.readouterr().err
