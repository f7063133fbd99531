"""C and C++ programs that load .nbla models, built against an installed copy of the package."""

import ctypes
from pathlib import Path

import numpy as np

import c_library
from c_library import FLOAT32, Array
from deployed_models import build_cache, build_pair, builder
from nbla import deploy
from shortcuts import noise, same

HERE = Path(__file__).parent


def test_a_c_program(installed, tmp_path):
    deploy.save(tmp_path / "pair.nbla", build_pair)
    program = installed.compile(HERE / "run_pair.c", tmp_path, "-std=c99", "-pedantic")
    assert installed.run(program, "pair.nbla", cwd=tmp_path).splitlines() == [
        "cannot read 'absent.nbla': No such file or directory",
        "cannot load the model: it has 8 bytes, too few for a .nbla model",
        "x float32 -1 3",
        "shift other -1",
        "scores float32 -1 2",
        "total float32 -1 1",
        "12,21,39,60,",
        "11,14,",
        "the model takes 2 inputs, got 1",
        "model, inputs and outputs must not be null",
        "inputs[1].data is null",
        "the input 'shift' must be int32 (batch_size,), got shape (2, 3); the input 'x' has batch_size = 2",
        "inputs[0].dtype is no nbla_dtype: 99",
    ]


def test_a_cpp_program_with_threads_and_state(installed, tmp_path):
    deploy.save(tmp_path / "swap.nbla", builder(lambda a, b: (b, a + b), (None,), (None,)))
    program = installed.compile(HERE / "run_swap.cpp", tmp_path, "-pthread")
    assert installed.run(program, tmp_path / "swap.nbla").splitlines() == [
        "6765 10946 17711",
        "x1 y0",
        "the input 'x1' must be float32 (batch_size,), got shape (2,); the input 'x0' has batch_size = 3",
    ]


class Port(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


def test_the_c_api_from_a_python_thread_that_has_let_go_of_the_gil(tmp_path):
    deploy.save(tmp_path / "m.nbla", builder(lambda x: x * 2, (None,)))
    library = c_library.library()
    model, outputs, x = ctypes.c_void_p(), ctypes.POINTER(Array)(), noise(100_000)
    assert library.nbla_model_open(bytes(tmp_path / "m.nbla"), ctypes.byref(model)) == 0
    given = Array(FLOAT32, 1, (ctypes.c_int64 * 1)(x.size), np.ctypeslib.as_ctypes(x))
    assert library.nbla_model_run(model, ctypes.byref(given), 1, ctypes.byref(outputs)) == 0
    same(np.ctypeslib.as_array(outputs[0].data, x.shape), 2 * x)
    library.nbla_model_close(model)


def test_the_c_api_with_several_free_sizes(tmp_path):
    deploy.save(tmp_path / "m.nbla", build_cache)
    library = c_library.library()
    model, outputs, x = ctypes.c_void_p(), ctypes.POINTER(Array)(), noise(3, 4, 2)
    assert library.nbla_model_open(bytes(tmp_path / "m.nbla"), ctypes.byref(model)) == 0
    library.nbla_model_outputs.restype = ctypes.POINTER(Port)
    assert library.nbla_model_outputs(model, ctypes.byref(ctypes.c_int32()))[0].shape[:3] == [-1, -2, 2]
    shape = ctypes.c_int64 * 3
    past, new = (
        Array(FLOAT32, 3, shape(3, 0, 2), None),
        Array(FLOAT32, 3, shape(3, 4, 2), np.ctypeslib.as_ctypes(x.ravel())),
    )
    for steps in (1, 2):
        assert library.nbla_model_run(model, (Array * 2)(past, new), 2, ctypes.byref(outputs)) == 0
        past = outputs[0]
        same(np.ctypeslib.as_array(past.data, past.shape[:3]), np.tile(x, (1, steps, 1)))
    library.nbla_last_error.restype = ctypes.c_char_p
    assert library.nbla_model_grow_state_in_place(model) == 1
    assert b"only before the model's first run" in library.nbla_last_error()
    library.nbla_model_close(model)


def test_the_c_api_grows_state_in_place(tmp_path):
    deploy.save(tmp_path / "m.nbla", build_cache)
    library = c_library.library()
    library.nbla_model_output_strides.restype = ctypes.POINTER(ctypes.c_int64)
    model, outputs, shape = ctypes.c_void_p(), ctypes.POINTER(Array)(), ctypes.c_int64 * 3
    assert library.nbla_model_open(bytes(tmp_path / "m.nbla"), ctypes.byref(model)) == 0
    assert library.nbla_model_grow_state_in_place(model) == 0
    assert not library.nbla_model_output_strides(model, 0)
    wanted, addresses = noise(3, 4000, 2), []
    past = Array(FLOAT32, 3, shape(3, 4000, 2), np.ctypeslib.as_ctypes(wanted.ravel()))
    for step, length in enumerate([4000, 4001, 4002, 4003, 4002]):  # The last step takes two back.
        x = noise(3, 1, 2, seed=step)
        past = Array(FLOAT32, 3, shape(3, length, 2), past.data)
        new = Array(FLOAT32, 3, shape(3, 1, 2), np.ctypeslib.as_ctypes(x.ravel()))
        assert library.nbla_model_run(model, (Array * 2)(past, new), 2, ctypes.byref(outputs)) == 0
        past, wanted = outputs[0], np.concatenate([wanted[:, :length], x], 1)
        strides = [4 * stride for stride in library.nbla_model_output_strides(model, 0)[:3]]
        elements = np.ctypeslib.as_array(past.data, (wanted.size,))
        same(np.ndarray(past.shape[:3], "f", elements, 0, strides), wanted)
        addresses.append(elements.ctypes.data)
    assert addresses[1] == addresses[2] == addresses[3] != addresses[4]
    longer = Array(FLOAT32, 3, shape(3, 5000, 2), past.data)
    assert library.nbla_model_run(model, (Array * 2)(longer, new), 2, ctypes.byref(outputs)) == 1
    library.nbla_last_error.restype = ctypes.c_char_p
    assert b"float32 (3, 4003, 2), which is not dense" in library.nbla_last_error()
    library.nbla_model_close(model)
