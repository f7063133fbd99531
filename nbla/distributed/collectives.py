"""Collectives on NdArrays. Each begins with a meeting, in which the ranks also learn each other's dtypes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nbla._core import NdArray, gpu_holding, identity_of
from nbla.distributed.buckets import Bucket, DType, fill_buckets
from nbla.distributed.channel import Buffer
from nbla.distributed.gpus import GpuChannel
from nbla.distributed.group import Call, Group
from nbla.graph import unused_gradients


class Contents(NamedTuple):
    """What a rank tells the others about one of its arrays."""

    dtype: str
    zeroing: bool
    on_gpu: bool


def contents_of(arrays: Iterable[NdArray]) -> tuple[Contents, ...]:
    return tuple(Contents(array.dtype.str, array.zeroing, bool(gpu_holding(array))) for array in arrays)


def distinct(arrays: Iterable[NdArray]) -> list[NdArray]:
    """Tied weights are listed under each of their names, but must be summed once."""
    return list({identity_of(array): array for array in arrays}.values())


def call_on(arrays: Iterable[NdArray], name: str, **arguments: object) -> Call:
    listed = ", ".join(f"{key}={value}" for key, value in arguments.items())
    return Call(name, listed, [array.shape for array in arrays])


def common_dtypes(of_ranks: Sequence[tuple[Contents, ...]]) -> list[DType | None]:
    """For each array, a dtype that holds every rank's values; None if it is ``zeroing`` on all of them."""
    dtypes: list[DType | None] = []
    for contents in zip(*set(of_ranks), strict=True):
        written = sorted(dtype for dtype, zeroing, _ in contents if not zeroing)
        dtypes.append(np.result_type(*written) if written else None)
    return dtypes


def _dtype_of_sum(dtype: DType, division: bool) -> DType:
    if division or dtype.kind == "f":
        return np.promote_types(dtype, np.float32)
    return dtype if dtype == np.uint64 else np.dtype(np.int64)


def settle_unused(arrays: Sequence[NdArray], dtypes: Sequence[DType | None]) -> list[tuple[NdArray, DType]]:
    """Leave the arrays without a dtype ``zeroing``, and return the others, which have to travel."""
    for array, dtype in zip(arrays, dtypes, strict=True):
        if dtype is None:
            array.zero()
            unused_gradients.gradients.add(array)
        elif unused_gradients.gradients:
            unused_gradients.gradients.discard(array)
    return [(array, dtype) for array, dtype in zip(arrays, dtypes, strict=True) if dtype is not None]


def _meet(
    group: Group, call: Call, arrays: Sequence[NdArray]
) -> tuple[list[tuple[Contents, ...]], GpuChannel | None]:
    """Each rank's contents, and the way for float32 to travel if each has one of the arrays on a GPU."""
    gpu_name = next(filter(None, map(gpu_holding, arrays)), None)
    of_ranks = group.meet(call, contents_of(arrays))
    if gpu_name and all(any(contents.on_gpu for contents in of_rank) for of_rank in of_ranks):
        return of_ranks, group.between_gpus(gpu_name)
    return of_ranks, None


def _buckets_of_sums(
    arrays: Sequence[NdArray], of_ranks: Sequence[tuple[Contents, ...]], division: bool
) -> list[Bucket]:
    used = settle_unused(arrays, common_dtypes(of_ranks))
    return fill_buckets((array, _dtype_of_sum(dtype, division)) for array, dtype in used)


def sum_over(group: Group, message: Buffer, division: bool, scale: float = 1) -> None:
    if scale != 1:
        message *= scale
    group.channel.all_reduce(message)
    if division:
        message /= group.size


def all_reduce(group: Group, arrays: Sequence[NdArray], division: bool, scale: float = 1) -> None:
    of_ranks, gpus = _meet(group, call_on(arrays, "all_reduce", division=division), arrays)
    for bucket in _buckets_of_sums(arrays, of_ranks, division or scale != 1):
        if gpus and bucket.dtype == np.float32:
            gpus.all_reduce(bucket.arrays, division, scale)
            continue
        message = bucket.pack()
        sum_over(group, message, division, scale)
        bucket.unpack(message)


def reduce(group: Group, arrays: Sequence[NdArray], root: int, division: bool) -> None:
    of_ranks, gpus = _meet(group, call_on(arrays, "reduce", dst=group.ranks[root], division=division), arrays)
    for bucket in _buckets_of_sums(arrays, of_ranks, division):
        if gpus and bucket.dtype == np.float32:
            gpus.reduce(bucket.arrays, root, division)
        else:
            message = bucket.pack()
            group.channel.reduce(message, root)
            if group.channel.position == root:
                if division:
                    message /= group.size
                bucket.unpack(message)
        for array in bucket.arrays:
            if array.zeroing:
                array.fill(0)


def broadcast(group: Group, arrays: Sequence[NdArray], root: int) -> None:
    of_ranks, gpus = _meet(group, call_on(arrays, "bcast", src=group.ranks[root]), arrays)
    sends = group.channel.position == root
    for bucket in fill_buckets(settle_unused(arrays, common_dtypes([of_ranks[root]]))):
        if gpus and bucket.dtype == np.float32:
            gpus.broadcast(bucket.arrays, root)
            continue
        message = bucket.pack() if sends else bucket.blank()
        group.channel.broadcast(message, root)
        if not sends:
            bucket.unpack(message)


def _one_dtype(of_ranks: Sequence[tuple[Contents, ...]]) -> DType:
    return np.result_type(*sorted({contents.dtype for of_rank in of_ranks for contents in of_rank}))


def all_gather(group: Group, part: NdArray, parts: Sequence[NdArray]) -> None:
    of_ranks, gpus = _meet(group, call_on([part, *parts], "all_gather"), [part])
    dtype = _one_dtype(of_ranks)
    sizes = [array.size for array in parts]
    if sizes != [part.size] * group.size:
        raise RuntimeError(
            f"all_gather: ndarray_list must hold {group.size} arrays, one for each rank, with the size of "
            f"ndarray {part.shape}, got {[array.shape for array in parts]}"
        )
    if gpus and dtype == np.float32 and part.size:
        return gpus.all_gather(part, parts)
    whole = np.empty(sum(sizes), dtype)
    group.channel.all_gather(part.get_data("r", dtype).reshape(-1), whole)
    Bucket(dtype, list(parts)).unpack(whole)


def reduce_scatter(group: Group, parts: Sequence[NdArray], part: NdArray, division: bool) -> None:
    of_ranks, gpus = _meet(group, call_on([*parts, part], "reduce_scatter", division=division), parts)
    if not parts or sum(array.size for array in parts) != part.size * group.size:
        raise RuntimeError(
            f"reduce_scatter: ndarray_list must hold {group.size} times the elements of ndarray "
            f"{part.shape}, a share for each rank, got {[array.shape for array in parts]}"
        )
    dtype = _dtype_of_sum(_one_dtype(of_ranks), division)
    if gpus and dtype == np.float32 and part.size:
        return gpus.reduce_scatter(parts, part, division)
    share = np.empty(part.size, dtype)
    group.channel.reduce_scatter(Bucket(dtype, list(parts)).copy(), share)
    if division:
        share /= group.size
    part.data = share.reshape(part.shape)
