"""Reducing gradients while the rest of the backward pass runs.

Ranks finish their gradients in different orders, since one may be planned and another interpreted, or leave a
parameter out. So buckets follow from the list of arrays alone, and leave in one order. They travel on a
channel and a thread of their own, and so never cross the collectives within the graph.
"""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nbla._core import NdArray, uses_gpu
from nbla.distributed.buckets import Bucket, DType, fill_buckets
from nbla.distributed.channel import Buffer
from nbla.distributed.collectives import (
    Contents,
    all_reduce,
    call_on,
    common_dtypes,
    contents_of,
    settle_unused,
    sum_over,
)
from nbla.distributed.group import Call, Group
from nbla.graph.context import get_current_context

_Job: TypeAlias = tuple[Callable[[], Any], Future[Any]]


class _Courier:
    """Runs jobs in turn. Python would wait for a ThreadPoolExecutor before it let the other ranks know."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="nbla-communicator", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._run(*self._jobs.get())

    @staticmethod
    def _run(job: Callable[[], Any], outcome: Future[Any]) -> None:
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        outcome: Future[Any] = Future()
        self._jobs.put((job, outcome))
        return outcome


_courier = functools.cache(_Courier)


def wait_for_transfers() -> None:
    """Those of a backward pass that failed may still be under way."""
    if _courier.cache_info().currsize:
        _courier().submit(lambda: None).result()


@dataclass(frozen=True)
class AllReduceCallback:
    """What `Communicator.all_reduce_callback` returns. It serves any number of backward passes."""

    group: Group
    arrays: Sequence[NdArray]
    pack_size: int
    division: bool
    scale: float
    keep_dtype: bool

    @functools.cached_property
    def buckets(self) -> list[Bucket]:
        """A backward pass reaches the last parameters first."""
        return fill_buckets(
            ((array, np.dtype(np.float32)) for array in reversed(self.arrays)), self.pack_size
        )

    @functools.cached_property
    def call(self) -> Call:
        settings = {"pack_size": self.pack_size, "division": self.division, "keep_dtype": self.keep_dtype}
        return call_on(self.arrays, "all_reduce_callback", **settings)


class _Reduction:
    """One use of a callback. Arrays are read and written on the caller's thread alone."""

    def __init__(self, callback: AllReduceCallback) -> None:
        self._callback, self._buckets = callback, callback.buckets
        self._group = callback.group.background
        self.arrays = [array for bucket in self._buckets for array in bucket.arrays]
        self._bucket_of = [number for number, bucket in enumerate(self._buckets) for _ in bucket.arrays]
        self._missing = [len(bucket.arrays) for bucket in self._buckets]
        self._sent: list[Future[tuple[Buffer, list[DType | None]]]] = []
        self._is_broken = False

    def on_final(self, index: int) -> None:
        self._missing[self._bucket_of[index]] -= 1
        while len(self._sent) < len(self._buckets) and not self._missing[len(self._sent)]:
            self._send_next()

    def _submit(self, job: Callable[[], Any]) -> Future[Any]:
        if self._group.channel.allows_threads:
            return _courier().submit(job)
        outcome: Future[Any] = Future()
        outcome.set_result(job())
        return outcome

    def _send_next(self) -> None:
        bucket = self._buckets[len(self._sent)]
        contents = contents_of(bucket.arrays)  # Before packing, which may end their zeroing.
        self._sent.append(self._submit(functools.partial(self._transfer, contents, bucket.pack())))

    def _meet(self, name: str, contents: tuple[Contents, ...]) -> list[tuple[Contents, ...]]:
        """After a disagreement, no rank sends the rest of its buckets."""
        if self._is_broken:
            raise RuntimeError("an earlier bucket has failed")
        self._is_broken = True
        of_ranks = self._group.meet(Call(name), contents)
        self._is_broken = False
        return of_ranks

    def _transfer(self, contents: tuple[Contents, ...], message: Buffer) -> tuple[Buffer, list[DType | None]]:
        dtypes = common_dtypes(self._meet("all_reduce_callback", contents))
        if any(dtype is not None for dtype in dtypes):
            sum_over(self._group, message, self._callback.division, self._callback.scale)
        return message, dtypes

    def abandon(self) -> None:
        """Tell the ranks that wait for the next bucket. This must not wait: they may be waiting for us."""
        if len(self._sent) < len(self._buckets):
            _courier().submit(lambda: self._meet("a backward pass that failed", ()))

    def finish(self) -> None:
        while len(self._sent) < len(self._buckets):
            self._send_next()
        for bucket, transfer in zip(self._buckets, self._sent, strict=True):
            message, dtypes = transfer.result()
            bucket.unpack(message)
            for array, dtype in settle_unused(bucket.arrays, dtypes):
                if self._callback.keep_dtype and dtype != array.dtype:
                    array.cast(dtype)


class _GpuReduction:
    """The same for ranks that work on GPUs. They reduce after the pass, in line with the kernels."""

    arrays: Sequence[NdArray] = ()
    on_final = None

    def __init__(self, callback: AllReduceCallback) -> None:
        self._callback = callback

    def abandon(self) -> None:
        """The other ranks learn of it when this one makes another call than theirs."""

    def finish(self) -> None:
        callback = self._callback
        dtypes = [None if array.zeroing else array.dtype for array in callback.arrays]
        all_reduce(callback.group, callback.arrays, callback.division, callback.scale)
        for array, dtype in zip(callback.arrays, dtypes, strict=True):
            if callback.keep_dtype and dtype is not None and dtype != array.dtype:
                array.cast(dtype, get_current_context())


def _begin(callback: AllReduceCallback) -> _Reduction | _GpuReduction:
    on_gpus = all(callback.group.meet(callback.call, uses_gpu(get_current_context())))
    return _GpuReduction(callback) if on_gpus else _Reduction(callback)


def _listed(callbacks: Any) -> list[AllReduceCallback]:
    given = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    listed = [callback for callback in given if callback is not None]
    for callback in listed:
        if not isinstance(callback, AllReduceCallback):
            raise TypeError(
                "backward: communicator_callbacks must come from Communicator.all_reduce_callback, "
                f"got {type(callback).__name__}"
            )
    return [callback for callback in listed if callback.group.size > 1 or callback.scale != 1]


@contextmanager
def reducing(callbacks: object) -> Iterator[tuple[Sequence[NdArray], Callable[[int], None] | None]]:
    """Surrounds a backward pass, and gives it the arrays to watch and the function to call for each.

    Only the first callback overlaps with the pass, since a later one may reduce its results further.
    """
    waiting = _listed(callbacks)
    if waiting and waiting[0].group.channel.allows_threads:
        reduction = _begin(waiting.pop(0))
        try:
            yield reduction.arrays, reduction.on_final
        except BaseException:
            reduction.abandon()
            raise
        reduction.finish()
    else:
        yield (), None
    for callback in waiting:
        _begin(callback).finish()
