"""Decode a CSV data set once, into a folder that `data_iterator_cache` reads."""

import os

from nbla.data.cache import ORIGINAL, write_order
from nbla.data.datasets import CsvDataSource
from nbla.data.source import Folder, Rng, write_source
from nbla.formats import atomic_write


class CreateCache:
    """The setting ``data_source_file_cache_num_of_threads`` takes the place of ``num_of_threads``.

    The cache folder also gets a copy of the table in ``original.csv``, and the order of its rows in
    ``order.csv``.
    """

    def __init__(
        self,
        input_csv_filename: str | os.PathLike[str],
        rng: Rng = None,
        shuffle: bool = False,
        num_of_threads: int | None = None,
    ) -> None:
        self._source = CsvDataSource(input_csv_filename, shuffle, rng)

    def create(
        self, output_cache_dirname: Folder, normalize: bool = True, cache_file_name_prefix: str = "cache"
    ) -> None:
        """Write the folder, with the table as ``original.csv`` and the order of its rows as ``order.csv``.

        Args:
            normalize: Scale images to [0, 1].
        """
        folder = os.fspath(output_cache_dirname)
        self._source._normalize = normalize
        write_source(self._source, folder, cache_file_name_prefix)
        write_order(folder, self._source.order)
        with self._source._filereader.open() as table, atomic_write(os.path.join(folder, ORIGINAL)) as copy:
            copy.write(table.read())
