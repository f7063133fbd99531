"""The processes that run a command together under ``mpirun``. Without it, this one is the only rank."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TypeVar

import numpy as np

from nbla._core import NdArray, Variable
from nbla.distributed.launcher import is_launched
from nbla.distributed.shared import create_communicator, current_communicator

_T = TypeVar("_T")

_PACK_SIZE = 1 << 20


@contextmanager
def joined(forced: bool) -> Iterator[None]:
    """Connect to the other ranks, if there are any, and leave the printing to rank 0."""
    if forced or is_launched():
        create_communicator(extension_module="cpu")
    if rank() == 0:
        yield
        return
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        yield


def rank() -> int:
    comm = current_communicator()
    return comm.rank if comm else 0


def count() -> int:
    comm = current_communicator()
    return comm.size if comm else 1


def mean(value: float) -> float:
    array = NdArray.from_numpy_array(np.float64(value))
    if comm := current_communicator():
        comm.all_reduce(array, division=True)
    return float(array.data)


def averaging(parameters: Iterable[Variable]) -> object:
    """The ``communicator_callbacks`` that give every rank the mean gradient."""
    comm = current_communicator()
    return comm and comm.all_reduce_callback([p.grad for p in parameters], _PACK_SIZE, division=True)


def copy_from_first(parameters: Iterable[Variable]) -> None:
    if comm := current_communicator():
        comm.bcast([parameter.data for parameter in parameters], 0)


def of_first(item: _T) -> _T:
    """Rank 0's item, on every rank. The others may be on machines that cannot see its files."""
    comm = current_communicator()
    if comm is None:
        return item
    pickled = np.frombuffer(pickle.dumps(item), np.uint8)
    size = NdArray.from_numpy_array(np.int64(pickled.size))
    comm.bcast(size, 0)
    message = NdArray.from_numpy_array(pickled) if comm.rank == 0 else NdArray(int(size.data))
    comm.bcast(message, 0)
    shared: _T = pickle.loads(message.data.data)
    return shared
