"""The names nnabla and nnabla_ext, the extensions and the logger."""

import importlib
import logging
import subprocess
import sys

import pytest

import nbla
from nbla.compat.aliases import ALIASES, home_of
from nbla.ext_utils import get_extension_context, import_extension_module, list_extensions


def run_python(*arguments):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result


def test_every_module_has_one_copy_under_both_names():
    homes = {"functions": "functions", "contrib.context": "compat.contrib.context"} | ALIASES
    for name, home in homes.items():
        module = importlib.import_module(f"nnabla.{name}")
        assert module is importlib.import_module(f"nbla.{name}") is sys.modules[f"nbla.{home}"]
        assert module.__name__ == module.__spec__.name == f"nbla.{home}"
    assert importlib.import_module("nnabla") is nbla
    assert importlib.import_module("nnabla_ext.cpu") is import_extension_module("cpu")


def test_importing_a_module_does_not_replace_its_namesake():
    import nnabla.auto_forward
    import nnabla.grad
    import nnabla.logger as logger

    assert isinstance(logger, logging.Logger)
    assert callable(nnabla.grad)
    assert callable(nnabla.auto_forward)


def test_a_missing_module_is_reported_by_the_name_asked_for():
    with pytest.raises(ModuleNotFoundError, match=r"'nnabla\.nothing'"):
        importlib.import_module("nnabla.nothing")


def test_modules_run_under_the_alias():
    assert run_python("-m", "nnabla.utils.learning_rate_scheduler").stderr == ""


def test_importing_loads_no_heavy_library():
    program = "import sys, nnabla.parametric_functions, nnabla.solvers; print(*sys.modules)"
    assert not {"h5py", "google.protobuf", "PIL", "scipy", "tqdm"} & set(
        run_python("-c", program).stdout.split()
    )


def test_the_modules_that_nnabla_imports_itself_need_no_import():
    names = ["backward_function", "communicator", "config", "core.graph_def", "utils.nnabla_pb2", "utils.rnn"]
    program = "import nnabla\n" + "\n".join(f"print(nnabla.{name}.__name__)" for name in names)
    assert run_python("-c", program).stdout.split() == [home_of(f"nbla.{name}") for name in names]


def test_cpu_contexts():
    assert list_extensions() == (["cpu", "cuda", "cudnn"] if nbla._core.gpu_count() else ["cpu"])
    assert get_extension_context("cpu", device_id=3, unknown=1).backend == ["cpu:float"]
    assert get_extension_context("cpu", type_config="half").backend == ["cpu:half", "cpu:float"]
    with pytest.raises(ValueError, match="got 'double'"):
        get_extension_context("cpu", type_config="double")
    with pytest.raises(ModuleNotFoundError, match="no extension 'gpu'; choose one of cpu, cuda, cudnn"):
        get_extension_context("gpu")


GPU_PROGRAM = """
import nnabla_ext.cudnn
from nnabla.ext_utils import get_extension_context
from nnabla_ext.cuda import StreamEventHandler, clear_memory_cache, nvtx
assert get_extension_context("cudnn", device_id=1).device_id == "1"
print(get_extension_context("cudnn", device_id="1").backend, end=" ")
print(nnabla_ext.cudnn.context(type_config="half").backend)
handler = StreamEventHandler(0)
nvtx.range_push("step"), handler.add_default_stream_event(), handler.event_synchronize(), nvtx.range_pop()
clear_memory_cache()
"""


def test_a_gpu_program_runs_on_the_cpu_with_one_warning(monkeypatch):
    monkeypatch.delenv("NBLA_REQUIRE_GPU", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = run_python("-c", GPU_PROGRAM)
    assert result.stdout == "['cpu:float'] ['cpu:half', 'cpu:float']\n"
    assert result.stderr.count("[nnabla][WARNING]") == 1


def test_a_gpu_can_be_required(monkeypatch):
    monkeypatch.setenv("NBLA_REQUIRE_GPU", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = subprocess.run([sys.executable, "-c", GPU_PROGRAM], capture_output=True, text=True, timeout=120)
    assert "RuntimeError: a GPU context was asked for" in result.stderr and "no GPU" in result.stderr


def test_a_program_that_sets_up_logging_sees_each_message_once():
    program = (
        "import logging, nnabla; logging.basicConfig(format='mine: %(message)s'); nnabla.logger.info('hi')"
    )
    assert run_python("-c", program).stderr == "mine: hi\n"
