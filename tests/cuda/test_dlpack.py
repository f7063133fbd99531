"""Sharing a GPU's memory with other libraries."""

import ctypes

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from emulator import counting
from gpu_runs import context, is_emulated
from nbla._core import gpu_holding, gpu_memory_use
from nbla.utils.dlpack import from_dlpack, to_dlpack
from shortcuts import arr, count, leaf, same, solver_for, train


def on_gpu(values, dtype=np.float32):
    array = nn.NdArray.from_numpy_array(np.array(values, dtype))
    array.cast(dtype, context())
    return array


def words_of(capsule):
    """A DLTensor as 64-bit words: data, device, ndim with dtype, shape, strides and byte_offset."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return (ctypes.c_uint64 * 6).from_address(
        pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )


@pytest.mark.parametrize("offer", [lambda a: a, to_dlpack], ids=["array", "capsule"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.uint8, np.bool_])
def test_memory_is_shared_both_ways(offer, dtype):
    source = on_gpu([[0, 1, 0]], dtype)
    twin = from_dlpack(offer(source))
    assert (gpu_holding(source), gpu_holding(twin), twin.dtype) == ("cuda:0", "cuda:0", dtype)
    source.copy_from(on_gpu([[1, 1, 0]], dtype), use_current_context=False)
    same(twin.get_data("r"), [[1, 1, 0]])
    twin.copy_from(on_gpu([[0, 0, 1]], dtype), use_current_context=False)
    same(source.get_data("r"), [[0, 0, 1]])


def test_a_capsule_describes_the_array_in_logical_order():
    array = F.transpose(on_gpu(count(2, 3)), (1, 0))
    capsule = array.__dlpack__()
    _, device, kind, shape, strides, offset = words_of(capsule)
    assert array.__dlpack_device__() == (2, 0)
    assert (device, kind, offset) == (2, 2 | 2 << 32 | 32 << 40 | 1 << 48, 0)
    assert [list((ctypes.c_int64 * 2).from_address(at)) for at in (shape, strides)] == [[3, 2], [2, 1]]
    same(from_dlpack(capsule).data, count(2, 3).T)
    with pytest.raises(TypeError, match="a capsule named 'used_dltensor'"):
        from_dlpack(capsule)


def test_a_shared_parameter_is_trained_where_it_lies():
    w = leaf([1, 2])
    twin = from_dlpack(to_dlpack(w.data, ctx=context()))
    train(F.sum(w * w))
    solver_for(S.Sgd(0.25), w=w).update()
    same(twin.get_data("r"), [0.5, 1])


def test_memory_lives_as_long_as_its_last_holder():
    before = gpu_memory_use(context())["live"]
    twin, unused = from_dlpack(on_gpu(np.ones(1000))), to_dlpack(on_gpu([1]))
    total = F.sum(twin)
    assert gpu_memory_use(context())["live"] == before + 4008
    del twin, unused
    assert total.data == 1000 and gpu_memory_use(context())["live"] == before


def test_a_copy_and_the_hosts_memory_can_be_asked_for():
    array = on_gpu([1, 2])
    copied = from_dlpack(array.__dlpack__(copy=True))
    array += 1
    same(copied.data, [1, 2])
    same(np.from_dlpack(to_host(array)), [2, 3])


def to_host(array):
    return from_dlpack(to_dlpack(array, ctx=nn.Context()))


@pytest.mark.parametrize("fault", ["misaligned", "strided"])
def test_memory_that_kernels_cannot_read_is_refused(fault):
    capsule = to_dlpack(on_gpu(count(4, 4)))
    if fault == "misaligned":
        words_of(capsule)[5] = 4
    else:
        ctypes.c_int64.from_address(words_of(capsule)[4]).value = 8
    with pytest.raises(ValueError, match="only contiguous memory at a multiple of 16 bytes"):
        from_dlpack(capsule)


@pytest.mark.parametrize(("stream", "waits"), [(None, 1), (2, 1), (-1, 0)])
def test_the_consumers_stream_waits_and_the_host_does_not(stream, waits):
    if not is_emulated():
        pytest.skip("only the emulated device counts its calls")
    array = arr([1]) + 1
    with counting() as events:
        array.__dlpack__(stream=stream)
    assert (events["cudaStreamWaitEvent"], events["cudaStreamSynchronize"]) == (waits, 0)
    with pytest.raises(ValueError, match="stream must be None, -1, 1, 2 or an address, got 0"):
        array.__dlpack__(stream=0)


def test_pytorch_shares_memory_both_ways():
    if is_emulated():
        pytest.skip("needs a GPU")
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6.0, device="cuda") * 2
    array = from_dlpack(tensor)
    array += 1
    assert torch.from_dlpack(array).data_ptr() == tensor.data_ptr()
    assert tensor.tolist() == [1, 3, 5, 7, 9, 11]
