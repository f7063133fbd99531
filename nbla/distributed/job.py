"""This process as a rank: how it joins the others, and how it ends so that none is left waiting."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from contextlib import suppress
from types import TracebackType

from nbla.distributed import mpi
from nbla.distributed.channel import Channel
from nbla.distributed.cores import share_cores
from nbla.distributed.group import Call, Group, Vote, wait_until
from nbla.distributed.launcher import flush_output
from nbla.distributed.overlap import wait_for_transfers

WORLD = "world"


class Job:
    def __init__(self, channel: Channel) -> None:
        self.rank, self.size = channel.position, channel.size
        self.world = Group(WORLD, range(self.size), channel)
        self._groups = [self.world]
        self._process = os.getpid()
        machine = channel.split_by_machine()
        self.local_rank = machine.position
        if self.size > 1:
            share_cores(machine)
            self._show_exception, sys.excepthook = sys.excepthook, self._end_by_exception
            atexit.register(self._leave)

    def new_group(self, name: str, ranks: list[int]) -> Group | None:
        """Every rank of the job calls this, and each may ask for another group. None for a non-member."""
        wishes = self.world.meet(Call("new_group"), (name, ranks))
        for asker, wish in enumerate(wishes):
            for member in wish[1]:
                if wishes[member] != wish:
                    raise RuntimeError(
                        f"new_group: rank {asker} asks for {wish}, but rank {member} for {wishes[member]}"
                    )
        channel = self.world.channel.split(ranks[0] if self.rank in ranks else self.size)
        if self.rank not in ranks:
            return None
        self._groups.append(Group(name, ranks, channel))
        return self._groups[-1]

    def abort(self, reason: str) -> None:
        flush_output()
        with suppress(OSError, ValueError):
            print(
                f"nbla: rank {self.rank} of {self.size} ends the job: {reason}", file=sys.stderr, flush=True
            )
        time.sleep(0.1)  # A launcher drops the output that it has not yet passed on.
        self.world.channel.abort(1)

    def _is_connected(self) -> bool:
        """A forked child inherits the handlers, but is no rank."""
        return os.getpid() == self._process and self.world.channel.is_open

    def _end_by_exception(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        try:
            self._show_exception(kind, error, traceback)
        finally:
            if self._is_connected():
                self.abort(f"{kind.__name__}: {error}")

    def _leave(self) -> None:
        """Ending is a last collective in every group, so a rank that ends early shows as a disagreement."""
        if not self._is_connected():
            return
        flush_output()  # Another rank may end the job while this one waits.
        votes = [Vote(group.channel, Call("exit")) for group in self._groups]

        def is_settled() -> bool:
            for vote in [vote for vote in votes if vote.is_done()]:
                if not vote.calls_agree:
                    self.abort("it has exited, and others wait for it in a collective")
                votes.remove(vote)
            return not votes

        wait_until(is_settled)
        wait_for_transfers()


@functools.cache
def current_job() -> Job:
    """The first call connects, and every rank must make it."""
    return Job(mpi.connect())
