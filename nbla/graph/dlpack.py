"""Sharing memory with other libraries through DLPack.

Both sides see each other's writes until the NdArray is filled, zeroed, cleared or given another dtype.
On a GPU, the same goes for bringing it to the host, as ``.data`` does.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbla import _core
from nbla._core import Context, NdArray

_CUDA = 2  # DLPack's number for that kind of device


class _Offer:
    """Hands NumPy a capsule, or an array's capsule, and notes which kind it was."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.has_version = False

    def __dlpack__(self, max_version: tuple[int, int] | None = None, **options: Any) -> Any:
        """If the array does not know ``max_version``, NumPy sees the TypeError and asks again without it."""
        capsule = self._source
        if hasattr(capsule, "__dlpack__"):
            capsule = capsule.__dlpack__(max_version=max_version) if max_version else capsule.__dlpack__()
        self.has_version = _core.capsule_name(capsule) == "dltensor_versioned"
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return NdArray().__dlpack_device__()


def to_dlpack(a: NdArray, dtype: DTypeLike | None = None, ctx: Context | None = None) -> Any:
    """A capsule over the memory of ``a``. With ``dtype``, ``a`` is first converted for good.

    The memory is on the device of ``ctx``, or else where ``a`` is now.
    On a GPU, it is ready for the default stream.
    """
    if not isinstance(a, NdArray):
        raise TypeError(f"to_dlpack: a must be an NdArray, such as Variable.data, got {type(a).__name__}")
    if ctx is None and _core.gpu_holding(a):
        ctx = Context(["cuda:float"], "CudaCachedArray", str(a.__dlpack_device__()[1]))
    if ctx is None or not _core.uses_gpu(ctx):
        return a.get_data("rw", dtype).__dlpack__()
    a.cast(a.dtype if dtype is None else dtype, ctx)
    return a.__dlpack__()


def from_dlpack(dlp: Any, arr: NdArray | None = None) -> NdArray:
    """An NdArray over another library's memory, which must be contiguous. Read-only memory is copied.

    Args:
        dlp: A capsule, which can be used once, or an array that has ``__dlpack__``.
        arr: The NdArray to use, rather than a new one. If it has the same shape, the variables that hold it
            follow.
    """
    if arr is not None and not isinstance(arr, NdArray):
        raise TypeError(f"from_dlpack: arr must be an NdArray, got {type(arr).__name__}")
    name = _core.capsule_name(dlp)
    if not hasattr(dlp, "__dlpack__") and name not in ("dltensor", "dltensor_versioned"):
        got = type(dlp).__name__ if name is None else f"a capsule named {name!r}"
        raise TypeError(f"from_dlpack: dlp must have __dlpack__ or be an unused DLPack capsule, got {got}")
    kind, number = dlp.__dlpack_device__() if hasattr(dlp, "__dlpack_device__") else (None, 0)
    if kind == _CUDA:
        return _core.borrow_on_gpu(dlp.__dlpack__(stream=_core.gpu_stream(number)), arr)
    if _core.is_gpu_capsule(dlp):
        return _core.borrow_on_gpu(dlp, arr)
    offer = _Offer(dlp)
    values = np.from_dlpack(offer)
    # Only a capsule with a version can say that it is read-only. NumPy marks all others so, to be safe.
    return _core.borrow(values, arr, writable=not offer.has_version)
