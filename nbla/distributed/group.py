"""Ranks that check that they are making the same call, before they make it."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from nbla.distributed import gpus
from nbla.distributed.channel import Channel

_T = TypeVar("_T")


class Call(NamedTuple):
    """What must be the same on every rank."""

    name: str
    arguments: str = ""
    shapes: Sequence[tuple[int, ...]] = ()

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


def _difference(ranks: Sequence[int], calls: Sequence[Call]) -> str:
    ours = calls[0]
    other, theirs = next((rank, call) for rank, call in zip(ranks, calls, strict=True) if call != ours)
    if str(ours) != str(theirs):
        return f"rank {ranks[0]} is in {ours}, but rank {other} is in {theirs}"
    if len(ours.shapes) != len(theirs.shapes):
        return f"rank {ranks[0]} gives {len(ours.shapes)} arrays, but rank {other} gives {len(theirs.shapes)}"
    index = next(i for i, shape in enumerate(ours.shapes) if shape != theirs.shapes[i])
    return (
        f"array {index} has shape {ours.shapes[index]} on rank {ranks[0]}, "
        f"but {theirs.shapes[index]} on rank {other}"
    )


def _yield_core() -> None:
    if sys.platform == "win32":
        time.sleep(0)
    else:
        os.sched_yield()


def wait_until(is_done: Callable[[], bool]) -> None:
    """Wait without holding a core: by yielding at first, then in naps that are short beside the wait."""
    started = time.monotonic()
    while not is_done():
        waited = time.monotonic() - started
        if waited < 1e-3:
            _yield_core()
        else:
            time.sleep(min(waited / 32, 2e-3))


def _digest(item: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(item).encode(), digest_size=7).digest(), "little")


class Vote:
    """Finds out whether all members have equal items. Its messages have one size, whatever the items."""

    def __init__(self, channel: Channel, call: Call, state: object = None) -> None:
        digests = [_digest(call), _digest(state)]
        # The largest of the negated digests is the smallest, negated.
        self._extremes = np.array(digests + [-digest for digest in digests], np.int64)
        self.is_done = channel.start_maximum(self._extremes)

    @property
    def calls_agree(self) -> bool:
        return bool(self._extremes[0] == -self._extremes[2])

    @property
    def states_agree(self) -> bool:
        return bool(self._extremes[1] == -self._extremes[3])


class Group:
    """Some ranks of the job, this one among them."""

    def __init__(self, name: str, ranks: Sequence[int], channel: Channel) -> None:
        self.name, self.ranks, self.channel = name, list(ranks), channel
        self.size = len(self.ranks)
        self.meetings = 0
        """How many there have been, which is the same on every rank."""
        self._has_tried_gpus = False
        self._gpus: gpus.GpuChannel | None = None

    def between_gpus(self, gpu_name: str) -> gpus.GpuChannel | None:
        """None if the ranks' GPUs cannot be connected. All must first ask for it at the same point."""
        if not self._has_tried_gpus:
            self._gpus, self._has_tried_gpus = gpus.connect(self.channel, gpu_name), True
        return self._gpus

    def meet(self, call: Call, state: _T) -> list[_T]:
        """Wait for all ranks, and return the state of each. If their calls differ, all of them raise."""
        vote = Vote(self.channel, call, state)
        wait_until(vote.is_done)
        self.meetings += 1
        if not vote.calls_agree:
            difference = _difference(self.ranks, self.channel.exchange(call))
            raise RuntimeError(f"{call.name}: the ranks of group {self.name!r} disagree: {difference}")
        return [state] * self.size if vote.states_agree else self.channel.exchange(state)

    @functools.cached_property
    def background(self) -> Group:
        """The same ranks, for calls from another thread. All must first ask for it at the same point."""
        return Group(self.name, self.ranks, self.channel.split(0))
