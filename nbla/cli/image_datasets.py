"""CSV data sets from folders of images, for classification and for object detection."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from nbla.cli import _boxes, _options
from nbla.cli._output import made_folder, progress, write_csv
from nbla.data.file_loaders import is_loadable, load, load_image
from nbla.data.images import imread

_SHUFFLE_SEED = 313
_MAX_PIXELS = 2**26
_LUMA_PER_MILLE = np.array([299, 587, 114], np.int32)  # ITU-R BT.601


def _percentage(text: str) -> int:
    if not text.isdecimal() or int(text) > 100:
        raise argparse.ArgumentTypeError(f"expected a whole percentage from 0 to 100, got {text!r}")
    return int(text)


def _add_shared_arguments(parser: argparse.ArgumentParser, source: str) -> None:
    add = parser.add_argument
    add("-i", "--sourcedir", required=True, type=Path, help=source)
    _options.add_outdir(parser)
    add("-c", "--channel", required=True, type=int, choices=(1, 3), help="1 for grey, 3 for colour")
    add("-w", "--width", required=True, type=_options.positive, help="of the images to write")
    add("-g", "--height", required=True, type=_options.positive, help="of the images to write")
    modes = ("trimming", "padding", "resize")
    add("-m", "--mode", default="trimming", choices=modes, help="crop, add black borders or stretch to fit")
    add("-s", "--shuffle", default="true", type=str.lower, choices=("true", "false"), help="before the split")
    add("-f1", "--file1", required=True, help="the first CSV file, within the output folder")
    add("-r1", "--ratio1", type=_percentage, help="its percentage of the images; by default the rest")
    add("-f2", "--file2", help="a second CSV file, for validation")
    add("-r2", "--ratio2", type=_percentage, help="its percentage of the images; by default the rest")


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _images_in(folder: Path, outdir: Path) -> list[Path]:
    """The images at any depth, but not the command's own results."""
    images = []
    for path in _visible(folder):
        if path.is_dir():
            if path.resolve() != outdir.resolve() and not folder.resolve().is_relative_to(path.resolve()):
                images += _images_in(path, outdir)
        elif is_loadable(path.name) and load(path.suffix) is load_image:
            images.append(path)
    return images


def _split(args: argparse.Namespace, count: int) -> dict[str, list[int]]:
    """The images of each CSV file."""
    first, second = args.ratio1, args.ratio2
    if args.file2 is None and second:
        raise ValueError("--ratio2 needs --file2")
    if args.file2 is not None and first is None and second is None:
        raise ValueError("--file2 needs --ratio1 or --ratio2, to divide the images")
    if args.file1 == args.file2:
        raise ValueError("--file1 and --file2 must differ")
    first = 100 - (second or 0) if first is None else first
    second = 100 - first if second is None else second
    if first + second > 100:
        raise ValueError(f"--ratio1 and --ratio2 add up to {first + second}, which is more than 100")
    order = np.arange(count)
    if args.shuffle == "true":
        np.random.RandomState(_SHUFFLE_SEED).shuffle(order)
    middle, end = count * first // 100, count * (first + second) // 100
    parts = {args.file1: order[:middle].tolist(), args.file2: order[middle:end].tolist()}
    return {name: part for name, part in parts.items() if name is not None}


def _stems(args: argparse.Namespace, images: Sequence[Path], prefix: str) -> list[str]:
    """Where each image goes, without a suffix. Names that differ only in suffix or case are numbered."""
    stems, taken = [], set[str]()
    for image in images:
        stem = first = prefix + image.relative_to(args.sourcedir).with_suffix("").as_posix()
        number = 1
        while stem.casefold() in taken:
            number += 1
            stem = f"{first}_{number}"
        taken.add(stem.casefold())
        stems.append(stem)
    sources = {image.resolve() for image in images}
    if any(Path(args.outdir, f"{stem}.png").resolve() in sources for stem in stems):
        raise ValueError(f"writing to '{args.outdir}' would replace source images; choose another folder")
    return stems


def _frame(args: argparse.Namespace, width: int, height: int) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of what is shown of an image, in its own pixels. Beyond it is black.

    The rounding is nnabla's, so that both write the same pixels.
    """
    fitting = max(1, height * args.width // args.height), max(1, width * args.height // args.width)
    if args.mode == "trimming":
        left, top = max(0, width - fitting[0]) // 2, max(0, height - fitting[1]) // 2
        return left, top, width - left, height - top
    if args.mode == "padding":
        across, down = max(width, fitting[0]), max(height, fitting[1])
        left, top = -((across - width) // 2), -((down - height) // 2)
        return left, top, left + across, top + down
    return 0, 0, width, height


def _convert(args: argparse.Namespace, source: Path, stem: str) -> _boxes.Frame:
    """Write an image in the size asked for, and return its frame in fractions of the source."""
    pixels = imread(source, num_channels=3)
    if pixels.dtype != np.uint8:
        raise ValueError(
            f"'{source}' has {pixels.dtype} pixels, which 8 bits cannot hold; name it in a CSV file as it is"
        )
    image = Image.fromarray(pixels)
    left, top, right, bottom = _frame(args, *image.size)
    excess = (right - left) * (bottom - top) / _MAX_PIXELS
    if excess > 1:  # The borders of a thin image would fill the memory.
        image = image.reduce(math.ceil(math.sqrt(excess)))
        left, top, right, bottom = _frame(args, *image.size)
    framed = image.crop((left, top, right, bottom))
    pixels = np.asarray(framed.resize((args.width, args.height), Image.Resampling.BILINEAR))
    if args.channel == 1:
        pixels = (pixels @ _LUMA_PER_MILLE // 1000).astype(np.uint8)
    path = Path(args.outdir, f"{stem}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return left / image.width, top / image.height, right / image.width, bottom / image.height


def _convert_all(
    args: argparse.Namespace, images: Sequence[Path], stems: Sequence[str]
) -> list[_boxes.Frame]:
    if args.width * args.height > _MAX_PIXELS:
        raise ValueError(f"{args.width} by {args.height} is more than the limit of {_MAX_PIXELS} pixels")
    made_folder(args.outdir)
    frames = []
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Converting", len(images)) as advance:
        for frame in pool.map(lambda image, stem: _convert(args, image, stem), images, stems):
            frames.append(frame)
            advance(1)
    return frames


def _write_parts(outdir: str, parts: dict[str, list[int]], header: list[str], rows: list[list[str]]) -> None:
    """Cells that begin with ./ are relative to ``outdir``, and become relative to their CSV file."""
    for name, indices in parts.items():
        path = Path(outdir, name)
        start = Path(os.path.relpath(outdir, made_folder(path.parent))).as_posix()
        chosen = ([start + cell[1:] if cell[0] == "." else cell for cell in rows[i]] for i in indices)
        write_csv(path, [header, *chosen])
        print(f"Wrote {len(indices)} samples to {path}")


def create_image_classification_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    _add_shared_arguments(parser, "a folder that holds a folder of images for each class")
    parser.epilog = "Classes are numbered in the order of their names, which classes.csv lists."


def create_image_classification_dataset(args: argparse.Namespace) -> None:
    outdir = Path(args.outdir)
    folders = [
        path for path in _visible(args.sourcedir) if path.is_dir() and path.resolve() != outdir.resolve()
    ]
    classes = [_images_in(folder, outdir) for folder in folders]
    images = [image for members in classes for image in members]
    if not images:
        raise ValueError(f"'{args.sourcedir}' must hold a folder of images for each class, but has none")
    labels = [label for label, members in enumerate(classes) for _ in members]
    parts, stems = _split(args, len(images)), _stems(args, images, "./")
    _convert_all(args, images, stems)
    write_csv(outdir / "classes.csv", [("label", "class"), *enumerate(folder.name for folder in folders)])
    rows = [[f"{stem}.png", str(label)] for stem, label in zip(stems, labels, strict=True)]
    _write_parts(args.outdir, parts, ["x:image", "y:label"], rows)


def create_object_detection_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    _add_shared_arguments(parser, "a folder of images, each with a .txt of 'class x y width height' lines")
    add = parser.add_argument
    add("-n", "--num_class", required=True, type=_options.positive, help="the number of classes")
    add("-a", "--num_anchor", required=True, type=_options.positive, help="the boxes that a cell can hold")
    add("-d", "--grid_size", required=True, type=_options.positive, help="the side of a cell, in pixels")
    parser.epilog = """\
The lines give fractions of the image. A box goes to the grid cell of its centre, under the free
anchor that fits it best; anchors.csv has the anchors' sizes. y is (anchors x rows, columns),
and holds the class or -1. r is (anchors x rows, columns x 4), and holds the centre within the
cell and the logarithms of the width and height in cells."""


def create_object_detection_dataset(args: argparse.Namespace) -> None:
    outdir = Path(args.outdir)
    if args.width % args.grid_size or args.height % args.grid_size:
        raise ValueError(f"--width and --height must be multiples of --grid_size, which is {args.grid_size}")
    images = _images_in(args.sourcedir, outdir)
    boxes = [_boxes.read_boxes(image.with_suffix(".txt"), args.num_class) for image in images]
    if not any(map(len, boxes)):
        raise ValueError(f"'{args.sourcedir}' must hold images with their boxes in .txt files, but has none")
    parts, stems = _split(args, len(images)), _stems(args, images, "./data/")
    boxes = list(map(_boxes.reframe, boxes, _convert_all(args, images, stems)))
    sizes = np.concatenate(boxes)[:, 3:]
    if not len(sizes):
        raise ValueError("trimming cuts off every box; use --mode padding")
    anchors = _boxes.find_anchors(sizes, args.num_anchor)
    write_csv(outdir / "anchors.csv", [("width", "height"), *anchors.round(6).tolist()])
    grid, kept = (args.height // args.grid_size, args.width // args.grid_size), 0
    for stem, objects in zip(stems, boxes, strict=True):
        labels, regions = _boxes.targets(objects, anchors, *grid)
        np.savetxt(outdir / f"{stem}_label.csv", labels, "%d", ",")
        np.savetxt(outdir / f"{stem}_region.csv", regions, "%f", ",")
        kept += int((labels >= 0).sum())
    if kept < len(sizes):
        print(f"{len(sizes) - kept} boxes were left out because their cells were full; raise --num_anchor")
    rows = [[f"{stem}.png", f"{stem}_label.csv", f"{stem}_region.csv"] for stem in stems]
    _write_parts(args.outdir, parts, ["x:image", "y:label", "r:region"], rows)
