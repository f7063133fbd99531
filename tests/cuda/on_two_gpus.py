"""Each rank of test_ranks.py runs this. The argument is how many devices the ranks spread over."""

import sys

import numpy as np

import nnabla as nn
import nnabla.communicators as C
import nnabla.functions as F
from nbla._core import gpu_holding
from nnabla.ext_utils import get_extension_context

context = get_extension_context("cudnn")
comm = C.MultiProcessCommunicator(context)
comm.init()
context.device_id = str(comm.local_rank % int(sys.argv[1]))
nn.set_default_context(context)
place = f"cuda:{context.device_id}" if sys.argv[1] == "2" else None
rank = comm.rank


def on_gpu(values):
    return nn.NdArray.from_numpy_array(np.array(values, np.float32)) * 1


def check(array, expected):
    assert gpu_holding(array) == place, gpu_holding(array)
    np.testing.assert_array_equal(array.data, expected)


small, large, unused = on_gpu([[rank, 1]]), on_gpu(np.full(1 << 18, rank)), on_gpu([1])
counts = nn.NdArray.from_numpy_array(np.array([2**40 + rank]))
unused.zero()
comm.all_reduce([small, counts, large, unused])
check(small, [[1, 2]])
check(large, 1)
assert counts.data == 2**41 + 1 and unused.zeroing

x = on_gpu([rank + 1])
comm.reduce([x], 1, division=True)
assert x.data == (1, 1.5)[rank]

x = on_gpu([rank, 5])
comm.bcast([x], 1)
assert x.data.tolist() == [1, 5]

parts = [nn.NdArray(2), nn.NdArray(2)]
comm.all_gather(on_gpu([rank, 7]), parts)
check(parts[1], [1, 7])

share = nn.NdArray(2)
comm.reduce_scatter([on_gpu([1, rank]), on_gpu([3, 4])], share, division=True)
check(share, ([1, 0.5], [3, 4])[rank])

w = nn.Variable.from_numpy_array(np.array([1, 2], np.float32), need_grad=True)
loss = F.sum(w * w) * (rank + 1)
w.grad.zero()
loss.forward()
loss.backward(communicator_callbacks=comm.all_reduce_callback([w.grad], 1, division=True, scale_grad=2))
check(w.grad, [6, 12])
print("done")
