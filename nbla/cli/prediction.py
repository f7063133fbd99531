"""forward and infer: run a model file's executors."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla._core import forward_all
from nbla.cli import _options
from nbla.cli._datasets import open_source
from nbla.cli._editing import is_nnb
from nbla.cli._evaluation import Evaluation, label_column, remove_report
from nbla.cli._graphs import Batch, SectionGraph, activated, read_config
from nbla.cli._output import inert_path, made_folder, progress, write_csv
from nbla.cli._tables import clean_rows
from nbla.data.cache import ORDER, ORIGINAL
from nbla.data.datasets import CsvDataSource
from nbla.data.file_loaders import FileReader
from nbla.data.source import DataSource, Sample, read_at, stack
from nbla.formats import Message, atomic_write, blaming, reading
from nbla.formats.model import ModelContent
from nbla.formats.table import decode_table, read_matrix
from nbla.networks.training_mode import warn_of_training_mode

_FILES_PER_FOLDER = 1000
# Pixels are rounded down, as in nnabla. In float32, n / 255 * 255 can fall short of n by less than this.
_LEVEL_SLACK = 3e-5
_SUMMARIES: dict[str, Any] = {
    "": np.mean,
    "mean": np.mean,
    "std": np.std,
    "last": lambda runs, axis: runs[-1],
}


class _Executor:
    def __init__(self, model: ModelContent, section: Message, batch_size: int | None) -> None:
        self.section = section
        self.graph = SectionGraph(model, section, section.output_variable, batch_size)
        self.graph.check_for_prediction(model, section)
        warn_of_training_mode(f"The {self.graph.title}", self.graph.outputs)

    def run(self, batch: Batch) -> list[NDArray[Any]]:
        runs = []
        for _ in range(max(self.section.num_evaluations, 1)):
            self.graph.feed(batch)
            forward_all(self.graph.outputs, clear_buffer=True)
            runs.append([output.d.copy() for output in self.graph.outputs])
        if len(runs) == 1 and self.section.repeat_evaluation_type != "std":
            return runs[0]
        summary = _SUMMARIES[self.section.repeat_evaluation_type]
        return [summary(values, axis=0) for values in zip(*runs, strict=True)]

    def run_on(self, source: DataSource) -> Iterator[tuple[Sample, tuple[NDArray[Any], ...]]]:
        """Each sample, with its outputs. The last batch is filled up from the first samples."""
        size = self.graph.batch_size
        for start in range(0, source.size, size):
            samples = [read_at(source, position % source.size) for position in range(start, start + size)]
            outputs = self.run(dict(zip(source.variables, stack(samples, source.variables), strict=True)))
            yield from zip(samples[: source.size - start], zip(*outputs, strict=True), strict=False)


class _Column:
    """The cells of one output: numbers, or the names of files if a sample is a matrix or an image."""

    def __init__(
        self, index: int, name: str, shape: tuple[int, ...], scale: int, args: argparse.Namespace
    ) -> None:
        self.index, self.name, self.shape, self.scale = index, name, shape, scale
        self.folder = Path(args.outdir, args.result_outdir)
        self.start = Path(args.outdir, args.outfile).parent
        # Names are relative to the CSV file. To nnabla's programs, ./ means the output folder.
        self.prefix = "./" if self.start.resolve() == Path(args.outdir).resolve() else ""
        self.is_picture = len(shape) == 3 and shape[0] in (1, 3)
        count = 1 if self.is_picture or len(shape) == 2 else shape[0] if len(shape) == 3 else math.prod(shape)
        self.headings = [name] if count == 1 else [f"{name}__{element}" for element in range(count)]

    def cells(self, row: int, values: NDArray[Any]) -> list[str]:
        if values.ndim not in (2, 3):
            return [str(value) for value in values.ravel()]
        group, number = divmod(row, _FILES_PER_FOLDER)
        folder = made_folder(self.folder / f"{self.index}_{group:04d}")
        if values.ndim == 2:
            paths = [folder / f"{number}.csv"]
            paths[0].write_text("".join(",".join(map(str, line)) + "\n" for line in values))
        else:
            from nbla.data.images import imsave

            pixels = np.nan_to_num(values * self.scale + _LEVEL_SLACK).clip(0, 255).astype(np.uint8)
            pictures = {f"{channel}_{number}": plane[None] for channel, plane in enumerate(pixels)}
            paths = []
            for stem, picture in ({str(number): pixels} if self.is_picture else pictures).items():
                paths.append(folder / f"{stem}.png")
                imsave(paths[-1], picture, channel_first=True)
        return [
            inert_path(self.prefix + Path(os.path.relpath(path, self.start)).as_posix()) for path in paths
        ]


def _columns(executors: list[_Executor], args: argparse.Namespace) -> list[_Column]:
    columns: list[_Column] = []
    for executor in executors:
        section, graph = executor.section, executor.graph
        for entry, output in zip(section.output_variable, graph.outputs, strict=True):
            if output.shape[:1] != (graph.batch_size,):
                raise ValueError(
                    f"the output '{entry.variable_name}' has shape {output.shape}, but forward needs a "
                    f"result for each of a batch's {graph.batch_size} samples"
                )
            name, scale = entry.data_name or entry.variable_name, 1 if section.no_image_normalization else 255
            columns.append(_Column(len(columns), name, output.shape[1:], scale, args))
    return columns


def _evaluations(
    columns: list[_Column], executors: list[_Executor], source: DataSource
) -> dict[int, Evaluation]:
    """For each output that the data set has labels for, by its number."""
    inputs = {name for executor in executors for name, _ in executor.graph.inputs}
    unread = [name for name in source.variables if name not in inputs]
    return {
        column.index: Evaluation(column.name, label, column.shape)
        for column in columns
        if (label := label_column(column.name, unread, len(columns) == 1)) is not None
    }


def _given_rows(source: DataSource, args: argparse.Namespace) -> list[list[str]]:
    """The header and the rows that the results are appended to."""
    if isinstance(source, CsvDataSource):
        reader = FileReader(args.dataset)

        def rename(cell: str) -> str:
            if not args.replace_path:
                return cell.replace("\\", "/")
            path = reader.locate(cell)
            return path if "://" in path else os.path.normpath(path)

        return [source.table.header, *clean_rows(source.table, rename)]
    original, order = Path(args.dataset, ORIGINAL), Path(args.dataset, ORDER)
    if not original.exists() or not order.exists():
        return [[]] * (1 + source.size)
    table = CsvDataSource(original).table
    with reading(order) as stream:
        positions = read_matrix(decode_table(stream.read()).text)[:, -1].astype(int).tolist()
    if len(positions) != source.size or sorted(positions) != list(range(len(table.rows))):
        raise ValueError(f"'{order}' does not match the cache; make the cache again")
    rows = clean_rows(table, str)
    return [table.header, *(rows[position] for position in positions)]


def forward_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_config(parser)
    _options.add_param(parser)
    _options.add_outdir(parser)
    add = parser.add_argument
    add("-d", "--dataset", required=True, help="a CSV data set, or a cache folder")
    add("-f", "--outfile", default="output_result.csv", help="the CSV file, within the output folder")
    add("--replace_path", action="store_true", help="write the data set's file names as absolute paths")
    add("--result_outdir", default="", help="a folder within the output folder, for images and matrices")
    add("-b", "--batch_size", type=_options.batch_size, help="by default the network's own")
    parser.epilog = """\
Each row and its results go to output_result.csv. Parameters that have no trained values are
refused, and so is a VATNoise with need_back_propagation, since only the forward pass is run. A
graph in training mode, as with dropout or batch statistics, runs as it is written, and the
command says so.

A sample's output is written by its shape:

- a matrix: the name of a .csv file.
- (1 or 3, height, width): the name of a .png file, with 0 to 1 as black to white (0 to 255 with
  no_image_normalization).
- (channels, height, width): the name of a .png file for each channel.
- anything else: a column of numbers for each element: y, or y__0, y__1 and so on.

Where the data set has labels, forward prints the accuracy, and each class's precision, recall
and F1. It writes those to output_result_scores.csv, and the confusion matrix to
output_result_confusion.csv and, with matplotlib, .png. The labels are the variable with the
output's name (y for y' too), or else the only one that no executor reads. They are class
numbers or one-hot rows. An output of one number is the probability of class 1.

Copied text that a spreadsheet would run as a formula, such as =1+1, gains a leading apostrophe;
a file's name gains ./ instead. The file is UTF-8 with commas and decimal points, whatever the
data set's own form."""


def forward(args: argparse.Namespace) -> None:
    model = read_config(args.config, args.param, "executor")
    path = Path(args.outdir, args.outfile)
    if path.resolve() == Path(args.dataset).resolve():
        raise ValueError(f"the results would replace the data set '{args.dataset}'; choose another --outfile")
    with activated(model):
        executors = [_Executor(model, section, args.batch_size) for section in model.proto.executor]
        columns = _columns(executors, args)
        unscaled = [executor.section.no_image_normalization for executor in executors]
        sources = {flag: open_source(args.dataset, not flag) for flag in set(unscaled)}
        header, *given = _given_rows(sources[unscaled[0]], args)
        header = [*header, *(heading for column in columns for heading in column.headings)]
        results = [executor.run_on(sources[flag]) for executor, flag in zip(executors, unscaled, strict=True)]
        variables = list(sources[unscaled[0]].variables)
        evaluations = _evaluations(columns, executors, sources[unscaled[0]])

        def rows() -> Iterator[list[str]]:
            yield header
            with progress("Forward", len(given), Path(args.outdir)) as advance:
                for row, (cells, *runs) in enumerate(zip(given, *results, strict=True)):
                    sample, outputs = runs[0][0], [values for _, of_run in runs for values in of_run]
                    for index, evaluation in evaluations.items():
                        evaluation.add(outputs[index], sample[variables.index(evaluation.label)])
                    pairs = zip(columns, outputs, strict=True)
                    yield [*cells, *(cell for column, values in pairs for cell in column.cells(row, values))]
                    advance(1)

        made_folder(args.outdir)
        made_folder(path.parent)
        write_csv(
            path, rows(), marked=not all(cell.isascii() for cells in (header, *given) for cell in cells)
        )
    print(f"Wrote {len(given)} rows to {path}")
    for ending in ("", *(f"_{column.index}" for column in columns)):
        remove_report(path.with_name(path.stem + ending))
    for index, evaluation in evaluations.items():
        evaluation.report(path.with_name(path.stem if len(evaluations) == 1 else f"{path.stem}_{index}"))


def infer_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_config(parser)
    _options.add_param(parser)
    add = parser.add_argument
    add("inputs", nargs="+", help="a file of raw values for each input, in the executors' order")
    add("-o", "--output", help="write PREFIX_0.bin and so on, as float32, instead of printing")
    add("-t", "--data_type", default="float32", choices=("uint8", "int32", "float32"), help="of the inputs")
    add("-b", "--batch_size", type=_options.batch_size, default=1, help="1 by default; -1 for the network's")


def _read_raw(path: str, dtype: str, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    needed = math.prod(shape) * np.dtype(dtype).itemsize
    with open(path, "rb") as stream:
        content = stream.read(needed + 1)
    if len(content) != needed:
        raise ValueError(
            f"the input '{name}' takes {needed} bytes, as {dtype} of shape {shape}, but '{path}' has "
            f"{'more' if len(content) > needed else len(content)}; check --data_type and --batch_size"
        )
    return np.frombuffer(content, dtype).reshape(shape)


def _read_inputs(args: argparse.Namespace, shapes: dict[str, tuple[int, ...]]) -> dict[str, NDArray[Any]]:
    if len(args.inputs) != len(shapes):
        raise ValueError(f"expected a file for each of the inputs {list(shapes)}, got {len(args.inputs)}")
    return {
        name: _read_raw(path, args.data_type, name, shape)
        for path, (name, shape) in zip(args.inputs, shapes.items(), strict=True)
    }


def _infer_nnb(args: argparse.Namespace) -> list[NDArray[Any]]:
    from nbla.cli.nnb import read_nnb
    from nbla.micro.nnb.simulation import run

    network = read_nnb(args.config)
    has_batch_size = args.batch_size in (None, 1) or any(args.batch_size in x.shape for x in network.inputs)
    if args.param or not has_batch_size:
        raise ValueError("an NNB file has its own parameters and batch size")
    batch = _read_inputs(args, {str(k): x.shape for k, x in enumerate(network.inputs)})
    with blaming(f"'{args.config}'"):
        return run(network, list(batch.values()))


def _infer_executors(args: argparse.Namespace) -> list[NDArray[Any]]:
    model = read_config(args.config, args.param, "executor")
    with activated(model):
        executors = [_Executor(model, section, args.batch_size) for section in model.proto.executor]
        batch = _read_inputs(
            args, {name: x.shape for executor in executors for name, x in executor.graph.inputs}
        )
        return [values for executor in executors for values in executor.run(batch)]


def infer(args: argparse.Namespace) -> None:
    outputs = _infer_nnb(args) if is_nnb(args.config) else _infer_executors(args)
    for index, values in enumerate(outputs):
        if args.output is None:
            print(values)
        else:
            with atomic_write(f"{args.output}_{index}.bin") as stream:
                stream.write(values.astype(np.float32).tobytes())
