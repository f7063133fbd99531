"""The C API through ctypes."""

import ctypes
import sys
from pathlib import Path

import nbla

FILE = {"win32": "nbla.dll", "darwin": "libnbla.dylib"}.get(sys.platform, "libnbla.so")
FLOAT32 = 10


class Array(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.POINTER(ctypes.c_float)),
    )


def library():
    return ctypes.CDLL(str(Path(nbla.__file__).with_name(FILE)))
