"""The C API as another language finds it: by the library's file and the names of its functions."""

import ctypes
import re
from pathlib import Path

import numpy as np

import nbla
from c_library import FLOAT32, Array, library
from deployed_models import builder
from nbla import deploy
from shortcuts import count, same


def test_it_exports_all_that_the_header_declares():
    header = Path(nbla.__file__).with_name("include").joinpath("nbla/model.h").read_text()
    names = set(re.findall(r"\b(nbla_\w+)\(", header))
    assert "nbla_model_run" in names
    assert [name for name in names if not hasattr(library(), name)] == []


def test_it_runs_a_model_and_reports_a_failure(tmp_path):
    api, model, path = library(), ctypes.c_void_p(), tmp_path / "模型.nbla"
    api.nbla_last_error.restype = ctypes.c_char_p
    assert api.nbla_model_open(str(path).encode(), ctypes.byref(model)) == 1
    assert "模型.nbla': No such file" in api.nbla_last_error().decode()

    deploy.save(path, builder(lambda x: x * 3, (None, 2)))
    assert api.nbla_model_open(str(path).encode(), ctypes.byref(model)) == 0
    x, outputs = np.float32(count(4, 2)), ctypes.POINTER(Array)()
    given = Array(FLOAT32, 2, (ctypes.c_int64 * 2)(4, 2), x.ctypes.data_as(ctypes.POINTER(ctypes.c_float)))
    assert api.nbla_model_run(model, ctypes.byref(given), 1, ctypes.byref(outputs)) == 0
    same(np.ctypeslib.as_array(outputs[0].data, outputs[0].shape[:2]), x * 3)
    api.nbla_model_close(model)
