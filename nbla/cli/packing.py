"""conv_dataset and create_tar: a CSV data set in a form that is quicker to read or to move."""

from __future__ import annotations

import argparse
import os
import tarfile
import tempfile
from pathlib import Path

from nbla.cli import _options
from nbla.cli._output import made_folder, progress, write_csv
from nbla.cli._tables import clean_rows
from nbla.data.cache import INDEX, INFO, ORDER, ORIGINAL, write_order
from nbla.data.datasets import CacheDataSource, CsvDataSource
from nbla.data.file_loaders import FileReader
from nbla.data.source import write_source
from nbla.formats import atomic_write
from nbla.formats.temporary import remove_leftovers, temporary_folder


def conv_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a CSV data set, or a cache folder")
    parser.add_argument("destination", help="the cache folder to write")
    parser.add_argument("-F", "--force", action="store_true", help="replace a cache that is there")
    parser.add_argument("-S", "--shuffle", action="store_true", help="store the samples in random order")
    parser.add_argument("-N", "--normalize", action="store_true", help="store images scaled to [0, 1]")
    parser.add_argument("-t", "--num_of_threads", type=_options.positive, help="ignored; see nnabla.config")


def conv_dataset(args: argparse.Namespace) -> None:
    folder = Path(args.destination)
    if folder.is_dir():
        remove_leftovers(args.destination)
    if folder.is_dir() and any(folder.iterdir()) and not args.force:
        raise FileExistsError(f"'{folder}' is not empty; pass --force to replace the cache in it")
    if folder.resolve() == Path(args.source).resolve():
        raise ValueError("the source and the destination must differ")
    kind = CacheDataSource if os.path.isdir(args.source) else CsvDataSource
    source = kind(args.source, args.shuffle, None, args.normalize)
    # A sample that cannot be read must not cost the cache that is there, so the new one is made aside.
    with temporary_folder(made_folder(folder)) as draft:
        write_source(source, draft, "cache")
        if isinstance(source, CsvDataSource):
            write_csv(Path(draft, ORIGINAL), [source.table.header, *clean_rows(source.table, str)])
            write_order(draft, source.order)
        if (folder / INFO).exists():
            samples = [*folder.glob("cache_*_*.npy"), *folder.glob("cache_*_*.h5")]
            for path in (folder / INDEX, folder / ORIGINAL, folder / ORDER, *samples):
                path.unlink(missing_ok=True)
        for name in sorted(os.listdir(draft), key=lambda name: name == INDEX):  # The index completes it.
            os.replace(Path(draft, name), folder / name)
    print(f"Wrote {source.size} samples to {folder}")


def create_tar_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a CSV data set")
    parser.add_argument("destination", help="the .tar file to write")


def create_tar(args: argparse.Namespace) -> None:
    source, reader = CsvDataSource(args.source), FileReader(args.source)
    table = source.table
    if Path(args.destination).resolve() == Path(args.source).resolve():
        raise ValueError("the source and the destination must differ")
    source.check_files()
    members: dict[str, str] = {}

    def member_name(cell: str) -> str:
        path = reader.locate(cell)
        return members.setdefault(path, f"data/{len(members):012d}_{os.path.basename(path)}")

    rows = clean_rows(table, member_name)
    with (
        tempfile.TemporaryDirectory() as folder,
        atomic_write(args.destination) as stream,
        tarfile.open(fileobj=stream, mode="w", dereference=True) as archive,
        progress("Packing", len(members)) as advance,
    ):
        write_csv(Path(folder, "index.csv"), [table.header, *rows])
        archive.add(Path(folder, "index.csv"), "index.csv")
        for path, name in members.items():
            archive.add(path, name, recursive=False)
            advance(1)
    print(f"Wrote {len(rows)} samples and {len(members)} files to {args.destination}")
