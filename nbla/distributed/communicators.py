"""Data-parallel training: a process for each rank, started by ``mpirun``. See docs/distributed.md."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from nbla._core import Context, NdArray, Variable
from nbla.base.subclassing import TakesArgumentsInNew
from nbla.distributed import collectives
from nbla.distributed.group import Call, Group
from nbla.distributed.job import WORLD, current_job
from nbla.distributed.normalization import normalize
from nbla.distributed.overlap import AllReduceCallback
from nbla.functions.across_ranks import Ranks
from nbla.graph.context import get_current_context

__all__ = [
    "Comm",
    "Communicator",
    "DataParallelCommunicator",
    "Dist",
    "MultiProcessCommunicator",
    "MultiProcessDataParalellCommunicator",
    "MultiProcessDataParallelCommunicator",
]

_Arrays: TypeAlias = NdArray | Iterable[NdArray]


def _listed(method: str, name: str, data: Any) -> list[NdArray]:
    arrays = list(data) if isinstance(data, Iterable) and not hasattr(data, "shape") else [data]
    for array in arrays:
        if not isinstance(array, NdArray):
            remedy = " Pass its .grad or its .data." if isinstance(array, Variable) else ""
            raise TypeError(f"{method}: {name} must hold NdArrays, got {type(array).__name__}.{remedy}")
    return arrays


def _single(method: str, array: object) -> NdArray:
    return _listed(method, "ndarray", [array])[0]


class Communicator(Ranks, TakesArgumentsInNew):
    """Connects the ranks of a job. Without ``mpirun`` there is one.

    Every rank of a group must call the same collectives in the same order, with arrays of the same shapes;
    otherwise they all raise RuntimeError. Results replace the arrays' values. ``inplace`` changes nothing:
    small arrays travel packed, and large ones in their own memory.

    Results replace the arrays' values. ``src`` and ``dst`` are values of ``rank``, in any group.

    Arrays below 262,144 elements are packed together. ``all_reduce``, ``reduce``, ``bcast`` and the callback
    send larger ones from their own memory. ``inplace`` changes nothing. An array that is listed twice is
    summed once.

    Dtypes and layouts may differ between ranks. A sum has a dtype that holds every rank's values: at least
    float32, or int64 for integers without ``division``. The callback sums in float32.

    A gradient that no rank has written stays ``zeroing``, so all solvers skip it, even if one rank reads
    ``.g`` before the update. If any rank has written it, the others contribute zeros.

    With ``all_reduce_callback``, a bucket leaves once it has ``pack_size`` elements and all its gradients are
    final, whether the pass is planned or interpreted. Buckets leave from the end of the list, so list
    gradients in the order of the forward pass, as ``get_parameters`` does. Of several callbacks, the first
    overlaps. A hook or ``PythonFunction`` must leave alone the gradients of the layers that the pass has
    finished.
    """

    def __init__(self, ctx: Context | None = None) -> None:
        if ctx is not None and not isinstance(ctx, Context):
            raise TypeError(f"a communicator's ctx must be a Context, got {type(ctx).__name__}")
        self.context = ctx or get_current_context()
        self._job = current_job()
        self._ranks = {WORLD: self._job.world.ranks}
        self._groups = {WORLD: self._job.world}
        self._parameters: list[dict[str, Variable]] = []

    def init(self) -> None:
        """Programs call this first. The ranks have been connected since the communicator was made."""

    @property
    def name(self) -> str:
        """The name of its class in nnabla."""
        return "MultiProcessDataParallelCommunicator"

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._job.size

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._job.rank

    @property
    def local_rank(self) -> int:
        """Its number among the ranks on this machine."""
        return self._job.local_rank

    def new_group(self, name_ranks: tuple[str, Iterable[int]]) -> str:
        """Name some of the ranks, for the ``group`` of a collective, and return the name.

        Every rank calls this, member or not. Ranks may ask for different groups that do not overlap.
        """
        name, given = name_ranks
        ranks = sorted(map(operator.index, given))
        if not isinstance(name, str):
            raise TypeError(f"new_group: expected a name and a list of ranks, got {name_ranks!r}")
        if name in self._ranks:
            raise RuntimeError(f"new_group: there already is a group named {name!r}")
        if not ranks or ranks[0] < 0 or ranks[-1] >= self.size or len(set(ranks)) < len(ranks):
            raise RuntimeError(f"new_group: expected different ranks from 0 to {self.size - 1}, got {ranks}")
        group = self._job.new_group(name, ranks)
        self._ranks[name] = ranks
        if group is not None:
            self._groups[name] = group
        return name

    def find_group(self, group: str) -> list[int]:
        """The ranks of a group, in ascending order; none if there is no such group."""
        return list(self._ranks.get(group, ()))

    def list_groups(self) -> dict[str, list[int]]:
        """The ranks of each group, by its name."""
        return {name: list(ranks) for name, ranks in self._ranks.items()}

    def _group(self, method: str, name: str) -> Group:
        if name not in self._ranks:
            raise RuntimeError(f"{method}: there is no group {name!r}; the choice is {list(self._ranks)}")
        if name not in self._groups:
            raise RuntimeError(f"{method}: rank {self.rank} is not in group {name!r}, {self._ranks[name]}")
        return self._groups[name]

    def _pooled_normalization(self, group: str) -> Callable[..., Any] | None:
        members = self._group("sync_batch_normalization", group)
        return functools.partial(normalize, members) if members.size > 1 else None

    def _operands(self, method: str, data: _Arrays, group: str) -> tuple[Group, list[NdArray]]:
        return self._group(method, group), collectives.distinct(_listed(method, "data", data))

    @staticmethod
    def _position(method: str, name: str, rank: int, group: Group) -> int:
        if rank not in group.ranks:
            raise RuntimeError(
                f"{method}: {name} must be a rank of group {group.name!r}, {group.ranks}, got {rank!r}"
            )
        return group.ranks.index(rank)

    def all_reduce(
        self, data: _Arrays, division: bool = False, inplace: bool = False, group: str = "world"
    ) -> None:
        """Give every rank the sums over the ranks, or with ``division`` the means, bit for bit the same.

        An array stays ``zeroing`` only if it was on every rank, so all solvers skip the same parameters.
        """
        members, arrays = self._operands("all_reduce", data, group)
        if members.size > 1:
            collectives.all_reduce(members, arrays, bool(division))

    def reduce(
        self, data: _Arrays, dst: int, division: bool = False, inplace: bool = False, group: str = "world"
    ) -> None:
        """As `all_reduce`, but only the process whose `rank` is ``dst`` gets the results."""
        members, arrays = self._operands("reduce", data, group)
        collectives.reduce(members, arrays, self._position("reduce", "dst", dst, members), bool(division))

    def bcast(self, data: _Arrays, src: int, inplace: bool = False, group: str = "world") -> None:
        """Give every rank the values and dtypes of the process whose `rank` is ``src``."""
        members, arrays = self._operands("bcast", data, group)
        collectives.broadcast(members, arrays, self._position("bcast", "src", src, members))

    def all_gather(self, ndarray: NdArray, ndarray_list: Iterable[NdArray], group: str = "world") -> None:
        """Copy each rank's ``ndarray`` to its place in every rank's ``ndarray_list``."""
        part, parts = _single("all_gather", ndarray), _listed("all_gather", "ndarray_list", ndarray_list)
        collectives.all_gather(self._group("all_gather", group), part, parts)

    def reduce_scatter(
        self, ndarray_list: Iterable[NdArray], ndarray: NdArray, division: bool = False, group: str = "world"
    ) -> None:
        """Sum ``ndarray_list`` over the ranks, and give each rank its share of that in ``ndarray``."""
        parts, part = (
            _listed("reduce_scatter", "ndarray_list", ndarray_list),
            _single("reduce_scatter", ndarray),
        )
        collectives.reduce_scatter(self._group("reduce_scatter", group), parts, part, bool(division))

    def all_reduce_callback(
        self,
        data: _Arrays,
        pack_size: int,
        division: bool = False,
        group: str = "world",
        scale_grad: float = 1.0,
        keep_dtype: bool = False,
    ) -> AllReduceCallback:
        """For ``backward(communicator_callbacks=...)``: `all_reduce` each gradient while the pass goes on.

        Args:
            data: The gradients, in the order in which the forward pass uses their parameters.
            pack_size: Small gradients wait until they have so many elements between them.
            scale_grad: Multiplies the gradients first.
            keep_dtype: Convert the sums, which are float32, back to the dtypes that the gradients had.
        """
        members, arrays = self._operands("all_reduce_callback", data, group)
        if pack_size < 0:
            raise RuntimeError(f"all_reduce_callback: pack_size must not be negative, got {pack_size}")
        return AllReduceCallback(
            members, arrays, int(pack_size), bool(division), float(scale_grad), bool(keep_dtype)
        )

    def barrier(self) -> None:
        """Wait until every rank has called this."""
        self._job.world.meet(Call("barrier"), None)

    def abort(self) -> None:
        """End every process of the job at once."""
        self._job.abort("the program called abort")

    def add_context_and_parameters(self, ctx_param_dict: tuple[Context, Mapping[str, Variable]]) -> None:
        """Choose the parameters whose gradients `allreduce` sums."""
        _, parameters = ctx_param_dict
        self._parameters.append(dict(parameters))

    def clear_context_parameters(self) -> None:
        """Forget what `add_context_and_parameters` chose."""
        self._parameters.clear()

    def allreduce(self, division: bool = False, inplace: bool = False) -> None:
        """The older form of `all_reduce`, on the gradients that `add_context_and_parameters` chose."""
        self.all_reduce([p.grad for chosen in self._parameters for p in chosen.values()], division)


class _ReplicaCommunicator(Communicator):
    @property
    def name(self) -> str:
        return "DataParallelCommunicator"

    def allreduce(self, division: bool = False, inplace: bool = False) -> None:
        shapes = [[p.shape for p in replica.values()] for replica in self._parameters]
        if any(other != shapes[0] for other in shapes):
            raise RuntimeError("allreduce: each context's parameters must have the same shapes, in one order")
        replicas = [[p.grad for p in replica.values()] for replica in self._parameters]
        tied = {gradients[0]: gradients for gradients in zip(*replicas, strict=True)}
        for total, gradients in tied.items():
            for gradient in gradients[1:]:
                if not gradient.zeroing:
                    total += gradient
            if division and not total.zeroing:
                total /= len(replicas)
        self.all_reduce(tied, division)
        for total, gradients in tied.items():
            for gradient in gradients[1:]:
                gradient.zero() if total.zeroing else gradient.copy_from(total)


def MultiProcessCommunicator(ctx: Context) -> Communicator:
    """A `Communicator`. Raises RuntimeError if the extra ``nbla[mpi]`` or an MPI library is missing."""
    return Communicator(ctx)


def DataParallelCommunicator(ctx: Context) -> Communicator:
    """A `Communicator` whose ``allreduce`` also sums over copies of a model within this process.

    Each call of ``add_context_and_parameters`` adds a copy.
    """
    return _ReplicaCommunicator(ctx)


Comm = Dist = MultiProcessCommunicator
MultiProcessDataParallelCommunicator = MultiProcessDataParalellCommunicator = MultiProcessCommunicator
