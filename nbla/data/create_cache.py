"""Decode a CSV data set once, into a folder that `data_iterator_cache` reads."""

import os

from nbla.data.datasets import CsvDataSource
from nbla.data.source import Folder, Rng, write_source


class CreateCache:
    """The setting ``data_source_file_cache_num_of_threads`` takes the place of ``num_of_threads``."""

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
        """Write the folder. ``normalize`` scales images to [0, 1]."""
        self._source._normalize = normalize
        write_source(self._source, os.fspath(output_cache_dirname), cache_file_name_prefix)
