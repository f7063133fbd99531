"""Sharing memory with other libraries through DLPack.

Both sides see each other's writes until the NdArray is filled, zeroed, cleared or given another dtype.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbla import _core
from nbla._core import Context, NdArray


class _Offer:
    """Hands a capsule to NumPy, which takes only objects that make one."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return NdArray().__dlpack_device__()


def to_dlpack(a: NdArray, dtype: DTypeLike | None = None, ctx: Context | None = None) -> Any:
    """A capsule over the memory of ``a``. With ``dtype``, ``a`` is first converted for good."""
    if not isinstance(a, NdArray):
        raise TypeError(f"to_dlpack: a must be an NdArray, such as Variable.data, got {type(a).__name__}")
    return a.get_data("rw", dtype).__dlpack__()


def from_dlpack(dlp: Any, arr: NdArray | None = None) -> NdArray:
    """An NdArray over another library's memory, which must be contiguous. Read-only memory is copied.

    Args:
        dlp: A capsule, which can be used once, or an array that has ``__dlpack__``.
        arr: The NdArray to use, rather than a new one. If it has the same shape, the variables that hold it
            follow.
    """
    if arr is not None and not isinstance(arr, NdArray):
        raise TypeError(f"from_dlpack: arr must be an NdArray, got {type(arr).__name__}")
    if hasattr(dlp, "__dlpack__"):
        try:
            dlp = dlp.__dlpack__()
        except BufferError:  # a capsule without a version cannot say that it is read-only
            return _core.borrow(np.from_dlpack(dlp), arr)
    name = _core.capsule_name(dlp)
    if name not in ("dltensor", "dltensor_versioned"):
        got = type(dlp).__name__ if name is None else f"a capsule named {name!r}"
        raise TypeError(f"from_dlpack: dlp must have __dlpack__ or be an unused DLPack capsule, got {got}")
    # NumPy marks what comes without a version as read-only, to be safe.
    return _core.borrow(np.from_dlpack(_Offer(dlp)), arr, writable=name == "dltensor")
