"""Collectives that stay on the GPUs, by NCCL. The ranks find each other, and agree on each call, by MPI."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import nbla.functions.bases as bases
from nbla import _core
from nbla._core import Context, NdArray
from nbla.base.logger import logger
from nbla.distributed.channel import Channel
from nbla.graph.context import context_scope


class GpuChannel:
    """Each method moves some arrays as one message of float32."""

    def __init__(self, channel: Channel, context: Context, ticket: str) -> None:
        self._context, self._position, self._size = context, channel.position, channel.size
        self._group = _core.GpuGroup(context, ticket, channel.position, channel.size)

    def _pack(self, arrays: Sequence[NdArray], scale: float = 1) -> NdArray:
        with context_scope(self._context):
            parts: list[Any] = [array.view((array.size,)) for array in arrays]
            message: NdArray = bases.concatenate(*parts, axis=0)
            return message if scale == 1 else message * scale

    def _unpack(self, message: NdArray, arrays: Sequence[NdArray], division: bool = False) -> None:
        with context_scope(self._context):
            if division:
                message /= self._size
        start = 0
        for array in arrays:
            array.copy_from(message.narrow(0, start, array.size))
            start += array.size

    def _blank(self, size: int) -> NdArray:
        message = NdArray(size)
        message.zero()
        return message

    def all_reduce(self, arrays: Sequence[NdArray], division: bool, scale: float = 1) -> None:
        message = self._pack(arrays, scale)
        self._group.all_reduce(message)
        self._unpack(message, arrays, division)

    def reduce(self, arrays: Sequence[NdArray], root: int, division: bool) -> None:
        message = self._pack(arrays)
        self._group.reduce(message, root)
        if self._position == root:
            self._unpack(message, arrays, division)

    def broadcast(self, arrays: Sequence[NdArray], root: int) -> None:
        sends = self._position == root
        message = self._pack(arrays) if sends else self._blank(sum(array.size for array in arrays))
        self._group.broadcast(message, root)
        if not sends:
            self._unpack(message, arrays)

    def all_gather(self, part: NdArray, parts: Sequence[NdArray]) -> None:
        whole = self._blank(part.size * self._size)
        self._group.all_gather(self._pack([part]), whole)
        self._unpack(whole, parts)

    def reduce_scatter(self, parts: Sequence[NdArray], part: NdArray, division: bool) -> None:
        share = self._blank(part.size)
        self._group.reduce_scatter(self._pack(parts), share)
        self._unpack(share, [part], division)

    def wrong_collectives(self) -> list[str]:
        """Tries each on small arrays. The last rank is the root."""
        rows = np.arange(self._size**2, dtype=np.float32).reshape(self._size, self._size) ** 2
        root, own, sums = self._size - 1, rows[self._position], rows.sum(axis=0)
        summed, reduced, sent, given = (NdArray.from_numpy_array(own) for _ in range(4))
        gathered, share = NdArray(rows.shape), NdArray(1)
        self.all_reduce([summed], False)
        self.reduce([reduced], root, False)
        self.broadcast([sent], root)
        self.all_gather(given, [gathered])
        self.reduce_scatter([given], share, False)
        results = {
            "all_reduce": (summed, sums),
            "reduce": (reduced, sums if self._position == root else own),
            "bcast": (sent, rows[root]),
            "all_gather": (gathered, rows),
            "reduce_scatter": (share, sums[self._position]),
        }
        return [name for name, (got, wanted) in results.items() if not np.allclose(got.data, wanted, 1e-4)]


def connect(channel: Channel, gpu_name: str) -> GpuChannel | None:
    """All members call this, each with its GPU, and all get None if NCCL cannot join them."""
    context = Context(["cuda:float"], "", gpu_name.partition(":")[2])
    ticket = obstacle = ""
    try:  # Only the first ticket is used. Making one shows that NCCL loads, so no rank fails alone later.
        ticket = _core.new_group_ticket(context)
    except RuntimeError as error:
        obstacle = str(error)
    identities, tickets, obstacles = zip(
        *channel.exchange((_core.gpu_identity(context), ticket, obstacle)), strict=True
    )
    if len(set(identities)) < len(identities):
        obstacles = ("some ranks share a GPU. Give each a device_id of its own, such as comm.local_rank.",)
    if any(obstacles):
        if channel.position == 0:
            logger.warning("Collectives go through the host's memory, since %s", max(obstacles))
        return None
    connected = GpuChannel(channel, context, tickets[0])
    if wrong := {name for names in channel.exchange(connected.wrong_collectives()) for name in names}:
        raise RuntimeError(
            f"NCCL failed its self-check, so it will not be used: {', '.join(sorted(wrong))} is wrong"
        )
    return connected
