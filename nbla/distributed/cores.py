"""How the ranks of one machine share its cores."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Sequence
from fractions import Fraction

from nbla import _core
from nbla.base.logger import logger
from nbla.distributed.channel import Channel


def _cores_of(process: int) -> set[int]:
    try:
        return os.sched_getaffinity(process)
    except (AttributeError, OSError):
        return set(range(os.cpu_count() or 1))


def fair_share(own: Collection[int], of_ranks: Sequence[Collection[int]], usable: int) -> int:
    """Each core is divided among the ranks that may run on it, and a cgroup's quota among all of them."""
    users = Counter(core for cores in of_ranks for core in cores)
    share = int(sum(Fraction(1, users[core]) for core in own))
    return max(1, min(share, usable // len(of_ranks)) if usable < len(own) else share)


def share_cores(machine: Channel) -> None:
    """Set the number of threads, unless the program or its environment has."""
    own = _cores_of(0)
    of_ranks = machine.exchange(own)
    if _core.num_threads_was_set() or os.environ.get("NBLA_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS"):
        return
    _core.set_num_threads(fair_share(own, of_ranks, _core.usable_cores()))
    used, offered = len(set().union(*of_ranks)), len(_cores_of(os.getppid()))
    if machine.position == 0 and "OMPI_COMM_WORLD_SIZE" in os.environ and 2 * used < offered:
        logger.warning(
            "mpirun has bound the ranks to %d of this machine's %d cores; with --bind-to none they share all",
            used,
            offered,
        )
