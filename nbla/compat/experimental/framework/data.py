"""The data of a worker."""

from __future__ import annotations

from typing import Any

from nbla.data.source import DataSource


class Data:
    """A subclass defines ``__data_source__`` and ``__data_iterator__``."""

    class CustomDataSource(DataSource):
        """A base for the subclass's own source."""

    def __init__(self) -> None:
        self._data_source = self.__data_source__()
        self._data_iterator = self.__data_iterator__(self._data_source)

    def __data_source__(self) -> Any:
        """The source of the samples."""
        return self.CustomDataSource()

    def __data_iterator__(self, data_source: Any) -> Any:
        """An iterator over batches of ``data_source``."""
        raise NotImplementedError(f"{type(self).__name__} must define __data_iterator__")

    def reset(self) -> None:
        """Start again from the first sample."""
        self._data_iterator._reset()

    def next(self) -> Any:
        """The next batch."""
        return self._data_iterator.next()

    def size(self) -> Any:
        """The number of samples."""
        return self._data_iterator.size
