"""The dtypes that a network declares for its inputs.

The format has no field for them, and nnabla refuses a text with a field that it does not know. So they go
into the ``initializer`` of a buffer, which nothing else reads.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from nbla._core import Variable
from nbla.formats import FormatError, Message

_PREFIX = "dtype:"
_NAMES = {
    "bool",
    "float16",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def declare_dtype(leaf: Variable, dtype: np.dtype[Any]) -> None:
    """Make a new input hold ``dtype``, and keep it in files. Without this, an input counts as float32."""
    if dtype.name in _NAMES:
        leaf.data.cast(dtype)
        leaf.info = dtype


def declared_dtype(leaf: Variable) -> np.dtype[Any] | None:
    return leaf.info if isinstance(leaf.info, np.dtype) else None


def write_dtype(leaf: Variable, buffer: Message) -> None:
    """An input that declares no dtype has that of its last batch, which counts only for wide integers."""
    dtype, held = declared_dtype(leaf), np.dtype(leaf.data.dtype)
    if dtype is None and held.kind in "iu" and held.itemsize >= 4:
        dtype = held
    if dtype is not None:
        buffer.initializer.type = _PREFIX + dtype.name


def read_dtype(buffer: Message, leaf: Variable) -> None:
    if buffer.initializer.type.startswith(_PREFIX):
        name = buffer.initializer.type.removeprefix(_PREFIX)
        if name not in _NAMES:
            raise FormatError(f"its dtype must be one of {sorted(_NAMES)}, got {name!r}")
        declare_dtype(leaf, np.dtype(name))
