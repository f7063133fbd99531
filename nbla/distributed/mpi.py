"""A `Channel` over mpi4py."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from nbla.base.extras import import_extra
from nbla.distributed.channel import Buffer
from nbla.distributed.launcher import launched_ranks
from nbla.graph.hooks import set_solver_pre_hook

_T = TypeVar("_T")

# MPI counts in 32 bits, and takes working memory as large as the message.
_MOST_BYTES = 16 << 20

_OPEN_MPI_DEFAULTS = {
    "OMPI_MCA_mpi_yield_when_idle": "1",  # A rank that waits leaves its core to whoever has work.
    "OMPI_MCA_ess_singleton_isolated": "1",  # Without mpirun, start no daemon.
}


def _pieces(values: Buffer) -> Iterator[Buffer]:
    length = _MOST_BYTES // values.itemsize
    return (values[start : start + length] for start in range(0, values.size, length))


def _column_blocks(rows: NDArray[Any]) -> Iterator[slice]:
    """Cuts a matrix with a row for each member into messages."""
    length = max(1, _MOST_BYTES // (rows.itemsize * len(rows)))
    return (slice(start, start + length) for start in range(0, rows.shape[1], length))


class MpiChannel:
    def __init__(self, mpi: Any, comm: Any) -> None:
        self._mpi, self._comm = mpi, comm
        self.position: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self.allows_threads: bool = mpi.Query_thread() == mpi.THREAD_MULTIPLE

    @property
    def is_open(self) -> bool:
        return not self._mpi.Is_finalized()

    def split(self, part: int) -> MpiChannel:
        return MpiChannel(self._mpi, self._comm.Split(part, self.position))

    def split_by_machine(self) -> MpiChannel:
        return MpiChannel(self._mpi, self._comm.Split_type(self._mpi.COMM_TYPE_SHARED, self.position))

    def start_maximum(self, numbers: NDArray[np.int64]) -> Callable[[], bool]:
        # Kept, since MPI goes on writing to the numbers if the caller is interrupted.
        self._request = self._comm.Iallreduce(self._mpi.IN_PLACE, numbers, self._mpi.MAX)
        is_done: Callable[[], bool] = self._request.Test
        return is_done

    def exchange(self, item: _T) -> list[_T]:
        return list(self._comm.allgather(item))

    def all_reduce(self, values: Buffer) -> None:
        for piece in _pieces(values):
            self._comm.Allreduce(self._mpi.IN_PLACE, piece)

    def reduce(self, values: Buffer, root: int) -> None:
        for piece in _pieces(values):
            source, target = (self._mpi.IN_PLACE, piece) if self.position == root else (piece, None)
            self._comm.Reduce(source, target, root=root)

    def broadcast(self, values: Buffer, root: int) -> None:
        for piece in _pieces(values):
            self._comm.Bcast(piece.view(np.uint8), root)

    def all_gather(self, part: Buffer, whole: Buffer) -> None:
        rows = whole.reshape(self.size, part.size)
        for columns in _column_blocks(rows):
            block = np.ascontiguousarray(rows[:, columns])  # No copy, if one message is enough.
            self._comm.Allgather(part[columns].view(np.uint8), block.view(np.uint8))
            rows[:, columns] = block

    def reduce_scatter(self, whole: Buffer, part: Buffer) -> None:
        rows = whole.reshape(self.size, part.size)
        for columns in _column_blocks(rows):
            self._comm.Reduce_scatter_block(np.ascontiguousarray(rows[:, columns]), part[columns])

    def abort(self, status: int) -> None:
        self._mpi.COMM_WORLD.Abort(status)


def _load() -> Any:
    for name, value in _OPEN_MPI_DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        import_extra("mpi4py", "mpi", "a communicator")
    except ImportError as error:
        raise RuntimeError(f"{error}, which installs the extra nbla[mpi]") from error
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "a communicator needs an MPI library beside the extra nbla[mpi]: install Open MPI or MPICH, "
            f"or run pip install mpich ({str(error).splitlines()[0]})"
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
    return MPI


def _forbid_training(reason: str) -> None:
    """Programs catch a communicator's error and go on alone. Each rank would then train as rank 0."""

    def refuse() -> None:
        if launched_ranks() > 1:
            raise RuntimeError(f"this rank must not train alone: {reason}")

    set_solver_pre_hook(__name__, refuse)


def connect() -> MpiChannel:
    """A channel to all processes of the job. After its RuntimeError, only a lone process can train."""
    ranks = launched_ranks()
    try:
        mpi = _load()
        if mpi.COMM_WORLD.Get_size() == 1 < ranks:
            raise RuntimeError(
                f"{mpi.get_vendor()[0]} sees only this one: use the mpirun of the MPI library that mpi4py "
                "loads, or give srun the --mpi= that it supports, such as pmix or pmi2"
            )
    except RuntimeError as error:
        if ranks == 1:
            raise
        reason = f"{ranks} ranks were started, but {error}"
        _forbid_training(reason)
        raise RuntimeError(reason) from None
    return MpiChannel(mpi, mpi.COMM_WORLD.Dup())
