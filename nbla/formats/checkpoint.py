"""The file of a checkpoint: a NumPy .npz whose first member is JSON that refers to the others by number."""

from __future__ import annotations

import json
import tokenize
import zlib
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nbla.formats import FormatError

_CONTENTS = "nbla_checkpoint"
_VERSION = 1


def write_checkpoint(stream: IO[bytes], contents: Any) -> None:
    """``contents`` is made of dictionaries with text keys, lists, tuples, arrays, numbers, text and None."""
    arrays: dict[str, NDArray[Any]] = {}

    def encoded(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            name = str(len(arrays))
            arrays[name] = np.asarray(value)
            return {"array" if isinstance(value, np.ndarray) else "scalar": name}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {key: encoded(item) for key, item in value.items()}}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": [encoded(item) for item in value]}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise TypeError(
            f"a checkpoint cannot hold this {type(value).__name__}. It takes numbers, text and arrays of "
            "numbers, also in lists, tuples and dictionaries with text keys."
        )

    text = json.dumps({"version": _VERSION, "contents": encoded(contents)})
    members: dict[str, Any] = {_CONTENTS: np.frombuffer(text.encode(), np.uint8), **arrays}
    np.savez(stream, **members)


def read_checkpoint(stream: IO[bytes]) -> Any:
    """What `write_checkpoint` was given. All of it has been compared with the archive's checksums."""
    import zipfile  # Importing nbla does not need it.

    def member(name: str) -> NDArray[Any]:
        with archive.open(f"{name}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
            if file.read(1):  # The checksum is compared only at the end.
                raise ValueError(f"the array {name} is longer than its header says")
        return array

    def decoded(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        ((kind, inner),) = value.items()
        if kind in ("array", "scalar"):
            return member(inner) if kind == "array" else member(inner)[()]
        if kind == "dict":
            return {key: decoded(item) for key, item in inner.items()}
        return {"list": list, "tuple": tuple}[kind](map(decoded, inner))

    damage = (
        zipfile.BadZipFile,
        zlib.error,
        tokenize.TokenError,
        SyntaxError,
        EOFError,
        OSError,
        MemoryError,
    )
    try:
        with zipfile.ZipFile(stream) as archive:
            table = json.loads(member(_CONTENTS).tobytes())
            if table["version"] == _VERSION:
                return decoded(table["contents"])
    except (*damage, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise FormatError(f"it is damaged, or is no checkpoint ({error})") from error
    raise FormatError(
        f"it has version {table['version']!r}, and this nbla reads checkpoints of version {_VERSION}"
    )
