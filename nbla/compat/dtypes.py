"""The numbers by which nnabla's C++ API names NumPy's types."""

import numpy as np

int_to_np_dtype: dict[int, type] = {
    0: bool,
    1: np.int8,
    2: np.uint8,
    3: np.int16,
    4: np.uint16,
    5: np.int32,
    6: np.uint32,
    9: np.int64,
    10: np.uint64,
    11: np.float32,
    12: np.float64,
    13: np.longdouble,
}

np_dtpye_to_int = {np.longlong: 9, np.ulonglong: 10} | {kind: code for code, kind in int_to_np_dtype.items()}
"""The inverse. The spelling is nnabla's."""
