"""What each rank checks of the collectives. The references are worked out from the ranks' numbers."""

import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnabla as nn
import nnabla.communicators as C
import nnabla.functions as F
from nbla import _core
from nbla.distributed import buckets, mpi

# Two that are packed, a scalar, an empty one, and one that travels in place and in several pieces.
SHAPES = [(3, 4), (5,), (), (0, 2), (5, 1 << 20)]


def values(rank, shape=(3, 4)):
    """Whole numbers, so that the order of a sum does not matter."""
    return (np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape) % 97 + 1) * (rank + 1)


def total(ranks, shape=(3, 4)):
    return values(0, shape) * sum(rank + 1 for rank in ranks)


def array(data):
    return nn.NdArray.from_numpy_array(np.asarray(data))


def zeroing(shape=(3, 4)):
    result = nn.NdArray(shape)
    result.zero()
    return result


def gathered(comm, mine):
    parts = [nn.NdArray(np.shape(mine)) for _ in range(comm.size)]
    comm.all_gather(array(mine), parts)
    return [part.data for part in parts]


def check_ranks_and_their_cores(comm):
    assert gathered(comm, comm.rank) == list(range(comm.size))
    neighbours = int(os.environ.get("RANKS_PER_HOST", comm.size))
    assert comm.local_rank == comm.rank % neighbours
    assert comm.size == int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ["PMI_SIZE"])
    assert nn.get_num_threads() == max(1, _core.usable_cores() // neighbours)


def check_all_reduce(comm):
    arrays = [array(values(comm.rank, shape)) for shape in SHAPES]
    comm.all_reduce(arrays)
    for result, shape in zip(arrays, SHAPES, strict=True):
        assert_array_equal(result.data, total(range(comm.size), shape), strict=True)
    for inplace in (False, True):
        single = array(values(comm.rank))
        comm.all_reduce(single, division=True, inplace=inplace)
        assert_allclose(single.data, total(range(comm.size)) / comm.size, rtol=1e-6)


def check_large_arrays_are_not_copied(comm):
    large = [array(values(comm.rank, (buckets.LARGE,))) for _ in range(2)]
    addresses = [part.data.ctypes.data for part in large]
    tracemalloc.start()
    comm.all_reduce(large, division=True)
    comm.bcast(large, 1)
    comm.reduce(large, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < buckets.LARGE
    assert [part.data.ctypes.data for part in large] == addresses


def check_views_stay_live(comm):
    arrays = [array(values(comm.rank)), array(values(comm.rank))]
    view = arrays[0].data if comm.rank == 0 else None
    comm.all_reduce(arrays)
    assert_array_equal(arrays[0].data if view is None else view, total(range(comm.size)))


def check_shared_memory_is_summed_once(comm):
    for shape in ((3, 4), (buckets.LARGE,)):
        tied = array(values(comm.rank, shape))
        comm.all_reduce([tied, tied.view((tied.size,)), tied])
        assert_array_equal(tied.data, total(range(comm.size), shape))
    whole = array(values(comm.rank))
    comm.all_reduce([whole.narrow(0, 0, 1), whole.narrow(0, 2, 1)])
    assert_array_equal(whole.data[::2], total(range(comm.size))[::2])
    assert_array_equal(whole.data[1], values(comm.rank)[1])


def check_layouts_may_differ(comm):
    for shape in ((2, 3, 4), (64, 64, 64)):
        turned = F.transpose(array(values(comm.rank, shape).transpose(2, 0, 1).copy()), (1, 2, 0))
        if comm.rank == 0:
            assert turned.data.flags.c_contiguous  # Reading puts this rank's copy in logical order.
        comm.all_reduce([turned, array(1.0)])
        assert_array_equal(turned.data, total(range(comm.size), shape))


def check_dtypes_may_differ(comm):
    first = comm.rank == 0
    mixed = [
        array(values(comm.rank).astype(np.float64 if first else np.float32)),
        array(values(comm.rank).astype(np.int16 if first else np.float32)),
        array(values(comm.rank).astype(np.float16)),
    ]
    comm.all_reduce(mixed)
    assert [result.dtype for result in mixed] == [np.float64, np.float32, np.float32]
    for result in mixed:
        assert_array_equal(result.data, total(range(comm.size)))


def check_integers_neither_wrap_nor_round(comm):
    small, large, truth, halved = array(np.uint8(200)), array(2**60 + 1), array(True), array(comm.rank)
    comm.all_reduce([small, large, truth])
    comm.all_reduce(halved, division=True)
    assert (small.data, large.data, truth.data) == (200 * comm.size, (2**60 + 1) * comm.size, comm.size)
    assert halved.data == (comm.size - 1) / 2


def check_zeroing_is_the_same_everywhere(comm):
    for collective in (comm.all_reduce, lambda arrays: comm.reduce(arrays, 0)):
        nowhere, looked_at = zeroing(), zeroing()
        on_one = array(values(0)) if comm.rank == 1 else zeroing()
        if comm.rank == 0:
            assert not looked_at.data.any()
        collective([nowhere, looked_at, on_one])
        assert (nowhere.zeroing, looked_at.zeroing, on_one.zeroing) == (True, False, False)
        if comm.rank == 0:
            assert_array_equal(on_one.data, values(0))


def check_reduce(comm):
    arrays = [array(values(comm.rank, shape)) for shape in SHAPES[:-1]]
    comm.reduce(arrays, 1, division=True)
    for result, shape in zip(arrays, SHAPES, strict=False):
        mean = total(range(comm.size), shape) / comm.size
        assert_allclose(result.data, mean if comm.rank == 1 else values(comm.rank, shape), rtol=1e-6)


def check_bcast(comm):
    sent = [array(values(1)), array(np.arange(3, dtype=np.int8)), array(np.float16(0.5)), zeroing()]
    arrays = sent if comm.rank == 1 else [zeroing(), array(np.ones(3)), nn.NdArray(), array(values(7))]
    comm.bcast(arrays, src=1)
    assert [result.zeroing for result in arrays] == [False, False, False, True]
    for result, expected in zip(arrays, sent, strict=True):
        assert_array_equal(result.data, expected.data, strict=True)


def check_all_gather(comm):
    parts = gathered(comm, values(comm.rank).astype(np.float64 if comm.rank else np.float16))
    for rank, part in enumerate(parts):
        assert_array_equal(part, values(rank).astype(np.float64), strict=True)


def check_reduce_scatter(comm):
    parts, share = [array(values(comm.rank) + index) for index in range(comm.size)], nn.NdArray(3, 4)
    comm.reduce_scatter(parts, share, division=True)
    assert_allclose(share.data, total(range(comm.size)) / comm.size + comm.rank, rtol=1e-6)
    assert_array_equal(parts[0].data, values(comm.rank))


def check_groups(comm):
    odd = list(range(1, comm.size, 2))
    assert comm.new_group(("odd", odd[::-1])) == "odd"
    alike = list(range(comm.rank % 2, comm.size, 2))
    comm.new_group(("alike", alike))
    assert comm.list_groups() == {"world": list(range(comm.size)), "odd": odd, "alike": alike}
    assert (comm.find_group("odd"), comm.find_group("none")) == (odd, [])

    mine = array(values(comm.rank))
    comm.all_reduce(mine, division=True, group="alike")
    assert_allclose(mine.data, total(alike) / len(alike), rtol=1e-6)
    mine = array(values(comm.rank))
    if comm.rank in odd:
        comm.bcast(mine, odd[-1], group="odd")
        assert_array_equal(mine.data, values(odd[-1]))
        with pytest.raises(RuntimeError, match=r"src must be a rank of group 'odd', \[1"):
            comm.bcast(mine, 0, group="odd")
    else:
        with pytest.raises(RuntimeError, match=f"rank {comm.rank} is not in group 'odd'"):
            comm.all_reduce(mine, group="odd")
    with pytest.raises(RuntimeError, match=r"rank 0 asks for .*, but rank 1 for"):
        comm.new_group(("disputed", [0, 1] if comm.rank == 0 else [1]))


def check_disagreements_raise_on_every_rank(comm):
    odd_one = comm.rank == comm.size - 1
    last = f"rank {comm.size - 1}"
    mine = array(values(comm.rank))
    disagreements = {
        rf"array 1 has shape \(3, 4\) on rank 0, but \(4, 3\) on {last}": lambda: comm.all_reduce(
            [mine, zeroing((4, 3) if odd_one else (3, 4))]
        ),
        f"rank 0 gives 1 arrays, but {last} gives 0": lambda: comm.all_reduce([] if odd_one else [mine]),
        r"division=False\), but .*division=True": lambda: comm.all_reduce(mine, division=odd_one),
        r"src=0\), but .*src=1": lambda: comm.bcast(mine, int(odd_one)),
        rf"but {last} is in barrier": lambda: comm.barrier() if odd_one else comm.all_reduce(mine),
        "one for each rank": lambda: comm.all_gather(mine, [zeroing()]),
        "a share for each rank": lambda: comm.reduce_scatter([mine], zeroing()),
    }
    for message, call in disagreements.items():
        with pytest.raises(RuntimeError, match=message):
            call()
    comm.all_reduce(mine)
    assert_array_equal(mine.data, total(range(comm.size)))


def check_wrong_arguments(comm):
    with pytest.raises(TypeError, match=r"got Variable\. Pass its \.grad or its \.data"):
        comm.all_reduce([nn.Variable((2,))])
    with pytest.raises(TypeError, match="data must hold NdArrays, got ndarray"):
        comm.bcast(np.ones(2), 0)
    with pytest.raises(RuntimeError, match="there is no group 'none'"):
        comm.all_reduce(zeroing(), group="none")
    with pytest.raises(RuntimeError, match="expected different ranks from 0 to"):
        comm.new_group(("beyond", [0, comm.size]))
    with pytest.raises(TypeError, match=r"must come from Communicator\.all_reduce_callback, got str"):
        F.sin(nn.Variable((), need_grad=True)).backward(communicator_callbacks="all")


def check_older_allreduce(comm):
    context = nn.get_current_context()
    for older, copies in ((C.MultiProcessDataParallelCommunicator, 1), (C.DataParallelCommunicator, 2)):
        other = older(context)
        weights = [nn.Variable((3, 4)).apply(g=values(comm.rank) * (1 + copy)) for copy in range(copies)]
        for weight in weights:
            other.add_context_and_parameters((context, {"w": weight}))
        other.init()
        other.allreduce(division=True)
        for weight in weights:
            assert_allclose(weight.g, total(range(comm.size)) / comm.size * (copies + 1) / 2, rtol=1e-6)


def check_gathering_and_scattering_go_in_messages_of_a_bounded_size(comm):
    """MPI counts in 32 bits, so this is what lets them pass 2 GiB."""
    channel, shape, sizes = comm._job.world.channel, (7, 11), []

    class Measuring:
        def __getattr__(self, name):
            def call(*buffers):
                if name in ("Allgather", "Reduce_scatter_block"):
                    sizes.append(max(buffer.nbytes for buffer in buffers))
                return getattr(real, name)(*buffers)

            return call

    real = channel._comm
    whole, share = np.empty(comm.size * 77, np.float32), np.empty(77, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(channel, "_comm", Measuring())
        patch.setattr(mpi, "_MOST_BYTES", 100)
        channel.all_gather(values(comm.rank, shape).ravel(), whole)
        channel.reduce_scatter(whole, share)
    assert_array_equal(whole, np.ravel([values(rank, shape) for rank in range(comm.size)]))
    assert_array_equal(share, comm.size * values(comm.rank, shape).ravel())
    assert max(sizes) <= 100
