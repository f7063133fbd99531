"""The data sets that a model file names."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from nbla.cli import _ranks
from nbla.cli._graphs import Batch
from nbla.data.cache import INDEX
from nbla.data.datasets import CacheDataSource, CsvDataSource
from nbla.data.iterator import DataIterator, data_iterator
from nbla.data.source import Rng
from nbla.formats import Message
from nbla.networks.sections import named


def open_source(uri: str, normalize: bool, rng: Rng = None) -> CacheDataSource | CsvDataSource:
    """A CSV file or a cache folder, shuffled if there is an ``rng``."""
    is_cache = os.path.isdir(uri) or uri.rstrip("/").endswith(".cache")
    return (CacheDataSource if is_cache else CsvDataSource)(uri, rng is not None, rng, normalize)


class Datasets(ExitStack):
    """Opens iterators on demand, each under a name by which a checkpoint finds it again."""

    def __init__(self, proto: Message, config: str, seed: int) -> None:
        super().__init__()
        self._proto = proto
        self._folder = os.path.dirname(config)
        self._seed = seed
        self._iterators: dict[str, DataIterator] = {}

    def _locate(self, name: str) -> str:
        """Relative to the working folder, as in nnabla, or else to the model file."""
        name = name if os.path.exists(name) else name.replace("\\", "/")
        beside = os.path.join(self._folder, name)
        return beside if not os.path.exists(name) and os.path.exists(beside) else name

    def _uri(self, dataset: Message) -> str:
        if dataset.cache_dir:
            cache = self._locate(dataset.cache_dir)
            if not dataset.uri or (
                os.path.exists(os.path.join(cache, INDEX)) and not dataset.overwrite_cache
            ):
                return cache
        if not dataset.uri:
            raise ValueError(f"the dataset '{dataset.name}' has no uri")
        return self._locate(dataset.uri)

    def open(self, reader: str, section: Message) -> list[DataIterator]:
        """The iterators of an optimizer or a monitor. Sections with the same ``reader`` share them."""
        iterators = []
        for name in section.dataset_name:
            key = f"{reader}/{name}"
            if key not in self._iterators:
                dataset = named(self._proto.dataset, name, "dataset")
                network = named(self._proto.network, section.network_name, "network")
                # One seed for all, so that data sets whose rows belong together stay in step.
                rng = np.random.RandomState(self._seed) if dataset.shuffle else None
                source = open_source(self._uri(dataset), not dataset.no_image_normalization, rng)
                iterator = data_iterator(source, dataset.batch_size or network.batch_size or 1, rng)
                self._iterators[key] = self.enter_context(iterator)
                if _ranks.count() > 1:
                    shard = iterator.slice(rng, _ranks.count(), _ranks.rank())
                    self._iterators[key] = self.enter_context(shard)
            iterators.append(self._iterators[key])
        return iterators

    def get_state(self) -> dict[str, dict[str, int]]:
        return {key: iterator.get_state() for key, iterator in self._iterators.items()}

    def set_state(self, state: Mapping[str, Mapping[str, int]]) -> None:
        for key, iterator in self._iterators.items():
            if key in state:
                try:
                    iterator.set_state(state[key])
                except ValueError as error:
                    raise ValueError(
                        f"the data of {key} changed since the checkpoint ({error}); to start a new run "
                        "from its weights, pass it as --param without --resume"
                    ) from None


def next_batch(iterators: Sequence[DataIterator], drawn: dict[DataIterator, Batch] | None = None) -> Batch:
    """A batch of each iterator, by variable. Callers who pass one ``drawn`` get the same batches."""
    drawn = {} if drawn is None else drawn
    for iterator in iterators:
        if iterator not in drawn:
            drawn[iterator] = dict(zip(iterator.variables, iterator.next(), strict=True))
    return {name: values for iterator in iterators for name, values in drawn[iterator].items()}
