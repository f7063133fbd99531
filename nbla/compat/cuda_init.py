"""``nnabla_ext.cuda.init``."""

import ctypes
import sys

from nbla.devices import cuda
from nbla.graph.context import get_current_context


def get_device_memory_size() -> tuple[int, int]:
    """The free and the total bytes of the current context's GPU. Both are 0 where there is none."""
    if not cuda.is_available():
        return 0, 0
    cuda.synchronize(get_current_context().device_id or 0)  # Makes it the driver's current device.
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if status := driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
        raise RuntimeError(f"the CUDA driver cannot tell the GPU's memory (error {status})")
    return free.value, total.value
