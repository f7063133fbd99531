""".safetensors files. The order of the parameters and their need_grad are kept in the metadata."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nbla.base.extras import import_extra
from nbla.formats import FormatError
from nbla.formats.stored import StoredParameter

_METADATA_KEY = "nbla.need_grad"
_DTYPES = {"BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}


def _library(module: str = "") -> Any:
    return import_extra(f"safetensors{module}", "safetensors", "a .safetensors file")


def _array(name: str, tensor: dict[str, Any]) -> NDArray[Any]:
    if tensor["dtype"] == "BF16":  # The upper half of a float32.
        values: NDArray[Any] = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif tensor["dtype"] in _DTYPES:
        values = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]])
    else:
        raise FormatError(f"{name!r} has the type {tensor['dtype']}, which arrays cannot hold")
    return values.reshape(tensor["shape"])


def _need_grad(content: bytes) -> dict[str, Any]:
    """The flags by name. The library, which has checked the header, gives metadata only for named files."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return dict(json.loads((header.get("__metadata__") or {}).get(_METADATA_KEY, "{}")))


def read_parameters(stream: IO[bytes]) -> list[StoredParameter]:
    library = _library()
    content = stream.read()
    if not content:
        raise FormatError("the file is empty")
    try:
        tensors = dict(library.deserialize(content))
        flags = _need_grad(content)
    except (library.SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"it is damaged or not a safetensors file ({error})") from error
    stored = []
    for name in [name for name in flags if name in tensors] + sorted(tensors.keys() - flags.keys()):
        values = _array(name, tensors[name])
        stored.append(StoredParameter(name, values, bool(flags.get(name, values.dtype.kind == "f"))))
    return stored


def write_parameters(stream: IO[bytes], parameters: Sequence[StoredParameter]) -> None:
    arrays = {name: np.asarray(values, order="C") for name, values, _ in parameters}
    if "__metadata__" in arrays:
        raise ValueError("safetensors cannot hold a parameter named '__metadata__'")
    flags = {name: need_grad for name, _, need_grad in parameters}
    metadata = {_METADATA_KEY: json.dumps(flags)} if flags else None  # Old releases garble it without arrays.
    stream.write(_library(".numpy").save(arrays, metadata=metadata))
