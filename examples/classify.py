"""Train a small ResNet to classify images, and save its parameters.

    python examples/classify.py                  # scikit-learn's handwritten digits; no download
    python examples/classify.py --data FOLDER    # MNIST, Fashion-MNIST or any set in their format

It uses only nnabla's API.
"""

import argparse
import gzip
import math
import re
import struct
import sys
import time
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nnabla.utils.learning_rate_scheduler import CosineScheduler, LinearWarmupScheduler

EPOCHS = 6
MIN_STEPS = 200  # A small set gets more epochs.
LEARNING_RATE = 0.1
WEIGHT_DECAY = 5e-4


class Examples(NamedTuple):
    images: NDArray[Any]  # (count, channels, height, width)
    labels: NDArray[Any]  # (count,)


# ---------------------------------------------------------------- the model


def convolve(x: nn.Variable, channels: int, training: bool, name: str) -> nn.Variable:
    h = PF.convolution(x, channels, (3, 3), pad=(1, 1), with_bias=False, name=name)
    return PF.batch_normalization(h, batch_stat=training, name=name)


def stage(x: nn.Variable, channels: int, side: int, training: bool) -> nn.Variable:
    """Widen to ``channels``, shrink to about ``side`` pixels a side, then apply a residual block."""
    x = convolve(x, channels, training, "widen")
    window = [max(1, size // side) for size in x.shape[2:]]
    x = F.relu(F.max_pooling(x, window) if max(window) > 1 else x)
    h = F.relu(convolve(x, channels, training, "first"))
    return F.relu(x + convolve(h, channels, training, "second"))


def resnet(images: nn.Variable, classes: int, training: bool) -> nn.Variable:
    """Class scores. The first batch normalisation takes care of the range of the pixel values."""
    with nn.parameter_scope("stage1"):
        h = stage(images, 32, 14, training)
    with nn.parameter_scope("stage2"):
        h = stage(h, 64, min(7, max(2, min(h.shape[2:]) // 2)), training)
    h = F.relu(convolve(h, 128, training, "head"))
    return PF.affine(F.global_average_pooling(h), classes, name="classifier")


def train(data: Examples, classes: int, epochs: int | None, batch_size: int, seed: int) -> None:
    batch_size = min(batch_size, len(data.labels))
    batches = len(data.labels) // batch_size
    epochs = epochs or max(EPOCHS, math.ceil(MIN_STEPS / batches))
    steps = epochs * batches

    images = nn.Variable((batch_size, *data.images.shape[1:]))
    labels = nn.Variable((batch_size, 1))
    loss = F.mean(F.softmax_cross_entropy(resnet(images, classes, training=True), labels))
    solver = S.Momentum(LEARNING_RATE, 0.9)
    solver.set_parameters(nn.get_parameters())
    schedule = LinearWarmupScheduler(CosineScheduler(LEARNING_RATE, steps), steps // 10)
    rng = np.random.RandomState(seed)

    with tqdm(total=steps, unit="step", mininterval=0.2 if sys.stderr.isatty() else 10) as progress:
        for epoch in range(epochs):
            order = rng.permutation(len(data.labels))[: batches * batch_size].reshape(batches, batch_size)
            total_loss = 0.0
            for done, chosen in enumerate(order):
                images.d = data.images[chosen].astype(np.float32)
                labels.d = data.labels[chosen, None]
                solver.set_learning_rate(schedule.get_learning_rate(epoch * batches + done))
                solver.zero_grad()
                loss.forward(clear_no_need_grad=True)
                loss.backward(clear_buffer=True)
                solver.weight_decay(WEIGHT_DECAY)
                solver.update()

                total_loss += float(loss.d)
                status = f"epoch {epoch + 1}/{epochs}, loss {total_loss / (done + 1):.3f}"
                progress.set_description(status, refresh=False)
                progress.update()


def predict(all_images: NDArray[Any], classes: int, batch_size: int) -> NDArray[Any]:
    """The most likely class of each image, by the current parameters."""
    images = nn.Variable((batch_size, *all_images.shape[1:]))
    scores = resnet(images, classes, training=False)
    predictions = []
    for start in range(0, len(all_images), batch_size):
        # The last batch wraps around to stay full.
        images.d = all_images.take(range(start, start + batch_size), axis=0, mode="wrap").astype(np.float32)
        scores.forward(clear_buffer=True)
        predictions.append(scores.d.argmax(axis=1))
    return np.concatenate(predictions)[: len(all_images)]


# ---------------------------------------------------------------- the data


class DataError(Exception):
    """The data cannot be used. The message says why."""


IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte, emnist-letters-test-images-idx3-ubyte, ...
FILE_NAME = r"(?!\.)(.*)(?:{part})[-_.]{content}(?:[-_.]idx\d(?:[-_.]\w+)?)?(?: \(\d+\))?(?:\.gz)?"


def read_exactly(stream: BufferedIOBase, size: int, what: str) -> bytearray:
    """Reads in pieces, so that a damaged header cannot ask for more memory than the file can fill."""
    content = bytearray()
    while len(content) < size:
        piece = stream.read(min(size - len(content), 1 << 24))
        if not piece:
            raise ValueError(f"it ends after {len(content)} of the {size} bytes of its {what}")
        content += piece
    return content


def read_idx(path: Path) -> NDArray[Any]:
    """The array in an IDX file, gzipped or not: 0, 0, a type, a rank, the sizes, then the values."""
    try:
        with open(path, "rb") as file:
            stream: BufferedIOBase = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            zeros, code, rank = struct.unpack(">HBB", read_exactly(stream, 4, "header"))
            if zeros != 0 or code not in IDX_TYPES:
                raise ValueError("it is not in MNIST's IDX format")
            shape = struct.unpack(f">{rank}I", read_exactly(stream, 4 * rank, "header"))
            dtype = np.dtype(IDX_TYPES[code])
            values = read_exactly(stream, math.prod(shape) * dtype.itemsize, f"{shape} values")
            if stream.read(1):
                raise ValueError(f"it holds more than the {shape} values that its header declares")
            return np.frombuffer(values, dtype).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from error


def find_file(folder: Path, part: str, content: str) -> Path:
    """Looks in the folder, and then one level down, where unpacking an archive often puts the files."""
    pattern = re.compile(FILE_NAME.format(part=part, content=content), re.IGNORECASE)
    for level in ("*", "*/*"):
        # By data set. A gzipped file and its unpacked copy count as one.
        found = {
            (path.parent, match[1].lower()): path
            for path in sorted(folder.glob(level))
            if (match := pattern.fullmatch(path.name)) and path.is_file()
        }
        if len(found) > 1:
            raise DataError(f"{folder} holds several data sets: {', '.join(map(str, found.values()))}")
        if found:
            return next(iter(found.values()))
    example = f"{part.split('|')[0]}-{content}-idx{3 if content == 'images' else 1}-ubyte"
    raise DataError(f"{folder} has no file with a name like {example} or {example}.gz")


def read_examples(folder: Path, part: str) -> Examples:
    image_file, label_file = find_file(folder, part, "images"), find_file(folder, part, "labels")
    images, labels = read_idx(image_file), read_idx(label_file)
    if images.ndim not in (3, 4) or images.size == 0:
        raise DataError(f"{image_file} must hold (count, height, width) images, not shape {images.shape}")
    if not np.isfinite(images).all():
        raise DataError(f"{image_file} has pixels that are NaN or infinite")
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise DataError(
            f"{label_file} must hold {len(images)} labels, one an image, not shape {labels.shape}"
        )
    if not (np.isfinite(labels) & (labels == np.round(labels))).all():
        raise DataError(f"{label_file} has labels that are not whole numbers")
    if images.ndim == 3:
        images = images[:, None]
    elif images.shape[3] < images.shape[1]:  # The colours are the shorter axis.
        images = images.transpose(0, 3, 1, 2)
    return Examples(images, labels.ravel())


def read_folder(folder: Path) -> tuple[Examples, Examples]:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    training, test = read_examples(folder, "train"), read_examples(folder, "t10k|test")
    if training.images.shape[1:] != test.images.shape[1:]:
        raise DataError(
            f"the training images in {folder} have shape {training.images.shape[1:]}, "
            f"but the test images {test.images.shape[1:]}"
        )
    return training, test


def read_digits() -> tuple[Examples, Examples]:
    """1797 handwritten digits of 8 x 8 pixels, of which every fifth is kept for the test."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise DataError('the digits need scikit-learn: pip install ".[examples]", or give --data') from None
    digits = load_digits()
    images, held_out = digits.images[:, None], np.arange(len(digits.target)) % 5 == 0
    return Examples(images[~held_out], digits.target[~held_out]), Examples(
        images[held_out], digits.target[held_out]
    )


# ---------------------------------------------------------------- the program


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not minimum <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"must be from {minimum} to {2**31 - 1}, got {text}")
        return int(text)

    return integer


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="the four files of an MNIST-format set")
    parser.add_argument("--epochs", type=at_least(1), help=f"default: {EPOCHS}, or more for a small set")
    parser.add_argument("--batch-size", type=at_least(2), default=128, help="default: %(default)s")
    parser.add_argument("--seed", type=at_least(0), default=313, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default="classifier.h5", metavar="FILE", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)
    if options.output.suffix != ".h5" or not options.output.parent.is_dir() or options.output.is_dir():
        parser.error(f"--output must name an .h5 file in a folder that exists, got {options.output}")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    try:
        training, test = read_folder(options.data) if options.data else read_digits()
        # Output i of the model stands for classes[i], so labels need not start at 0 or be consecutive.
        classes, numbered = np.unique(training.labels, return_inverse=True)
        if len(classes) < 2:
            raise DataError(f"every training image has the label {classes[0]}; there is nothing to learn")
    except DataError as error:
        sys.exit(f"error: {error}")
    size = " x ".join(map(str, training.images.shape[2:]))
    print(f"{len(numbered)} training and {len(test.labels)} test images of {size}, in {len(classes)} classes")

    nn.seed(options.seed)
    start = time.perf_counter()
    train(Examples(training.images, numbered), len(classes), options.epochs, options.batch_size, options.seed)
    print(f"trained in {time.perf_counter() - start:.1f} s")
    nn.save_parameters(str(options.output))
    predictions = classes[predict(test.images, len(classes), min(options.batch_size, len(test.labels)))]
    print(f"test accuracy: {np.mean(predictions == test.labels):.1%}")


if __name__ == "__main__":
    main()
