"""What a program is told about the machine that it finds. Each case describes one to the emulator."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from emulator import PACKAGE, PROGRAM, assert_raises, emulated
from own_process import run_python

ROOT = Path(__file__).parents[2]


def test_a_program_runs_on_the_device_that_it_names():
    result = emulated(PROGRAM + "print(nn._core.gpu_holding(x + 1))", device="1")
    assert (result.stdout, result.stderr) == ("cudnn:float 8.0\ncuda:1\n", "")


ABSENCES = {"NBLA_EMULATOR_DRIVER": "no NVIDIA driver is installed", "NBLA_EMULATOR_DEVICES": "finds no GPU"}


@pytest.mark.parametrize("variable", ABSENCES)
def test_without_a_gpu_the_cpu_stands_in_and_the_log_says_why_once(variable):
    result = emulated(**{variable: "0"})
    assert result.stdout.endswith("cpu:float 8.0\n")
    assert (result.stdout + result.stderr).count(ABSENCES[variable]) == 1
    assert_raises(emulated(NBLA_REQUIRE_GPU="1", **{variable: "0"}), f"RuntimeError: .*{ABSENCES[variable]}")


def test_an_old_driver_is_an_error():
    assert_raises(
        emulated(NBLA_EMULATOR_DRIVER="11040"), r"driver is too old: it supports CUDA 11\.4, .* needs 13"
    )


@pytest.mark.parametrize("device", ["2", "-1", "'gpu0'", "'0,1'"])
def test_a_wrong_device_id_is_an_error(device):
    assert_raises(emulated(device=device), "RuntimeError: device_id must be .* from 0 to 1 here, got ")


def test_exhausted_memory_is_an_error_that_a_program_survives():
    program = """
try:
    F.constant(1, (1 << 22,)).forward(); (F.rand(shape=(1 << 22,)) + 1).forward()
except MemoryError as error:
    print(error)
print(F.affine(x, x).data.sum())
"""
    lines = emulated(PROGRAM + program, NBLA_EMULATOR_MEMORY=str(8 << 20)).stdout.splitlines()
    assert "cuda:0 is out of memory: 16 MiB were asked for" in lines[1] and lines[2] == "8.0"


def test_a_forked_child_is_told_to_spawn():
    program = "import os\nif os.fork() == 0:\n    (x + 1).data\nos.wait()"
    assert "start it with 'spawn'" in emulated(PROGRAM + program).stderr


def test_tf32_is_used_only_when_it_is_asked_for():
    program = PROGRAM + "x.data = np.eye(2) * (1 + 2**-13)\nprint(F.affine(x, x).data[0, 0] == 1)"
    assert emulated(program).stdout.endswith("False\n")
    assert emulated(program, NBLA_CUDA_TF32="1").stdout.endswith("True\n")


def test_an_op_without_a_kernel_runs_on_the_cpu_and_the_log_says_so_once():
    program = """
for mode in ("off", "always", "always"):
    nn.set_plan_mode(mode)
    y = F.fft(nn.Variable.from_numpy_array(np.ones((1, 4, 2))) * 2, 1) + 1
    y.forward()
    assert y.d[0, :2].tolist() == [[9, 9], [1, 1]]
"""
    result = emulated(PROGRAM + program)
    assert result.returncode == 0, result.stderr
    assert (result.stdout + result.stderr).count("ShortTransform has no kernel on cuda:0") == 1


def test_a_convolution_that_cudnn_refuses_runs_on_the_cpu():
    program = """
ones = lambda *shape: nn.NdArray.from_numpy_array(np.ones(shape))
assert (F.convolution(ones(1, 2, 40, 40), ones(3, 2, 2, 2)).data == 8).all()
"""
    result = emulated(PROGRAM + program, NBLA_EMULATOR_CUDNN_ELEMENTS="2000")
    assert result.returncode == 0 and "ConvForward has no kernel" in result.stdout + result.stderr


@pytest.fixture
def package(tmp_path):
    """Runs Python on a copy of the package, from which a test can take files away."""
    shutil.copytree(
        PACKAGE, tmp_path / "nbla", ignore=shutil.ignore_patterns("bin", "include", "__pycache__")
    )
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
    return tmp_path / "nbla", lambda program, **variables: emulated(code + program, **variables)


DOCTOR = "import nbla.cli; sys.exit(nbla.cli.main(['doctor']))"


def test_the_doctor_reports_on_the_whole_machine(package):
    report = package[1](DOCTOR).stdout
    for line in ("Instruction set: ", "Threads: ", "Driver: supports CUDA 13", "GPU 1: emulated", "NCCL: 2."):
        assert f"\n{line}" in report
    assert report.endswith("GPU 1: its self-check agrees with the CPU\n")


def test_a_missing_library_is_named_with_its_remedy(package):
    folder, run = package
    (folder / "libnbla_emulated_cudnn.so").unlink()
    remedy = r"cudnn.so cannot be loaded .* Any version 9\.x will do.* pip install \"\.\[cuda\]\""
    assert_raises(run(PROGRAM), remedy)
    doctor = run(DOCTOR)
    assert doctor.returncode == 1 and re.search(f"cuDNN: .*{remedy}", doctor.stdout)


def test_a_missing_part_of_cudnn_is_named_and_aborts_nothing(package):
    folder, run = package
    (folder / "libnbla_emulated_cudnn_graph.so").unlink()
    doctor = run(DOCTOR)
    assert doctor.returncode == 1
    assert re.search(r"cuDNN: .*cudnn_graph.so, a part of .* cannot be loaded .* pip install", doctor.stdout)


def test_the_doctor_finds_wheels_that_have_overwritten_each_other(tmp_path):
    for name in ("nvidia_cudnn_cu12", "nvidia_cudnn_cu13"):
        (tmp_path / f"{name}-9.0.dist-info").mkdir()
        (tmp_path / f"{name}-9.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 9.0\n")
    report = emulated(f"import sys; sys.path.append({str(tmp_path)!r})\n{DOCTOR}").stdout
    assert re.search("nvidia-cudnn-cu12 and nvidia-cudnn-cu13 .* pip uninstall nvidia-cudnn-cu13", report)


@pytest.mark.parametrize("version", ["12.8.93", "13.1.0", "14.0.1"])
def test_an_nvcc_of_another_major_version_is_refused(version):
    command = [
        "cmake",
        f"-DCMAKE_CUDA_COMPILER_VERSION={version}",
        "-P",
        ROOT / "src/cpp/cuda/check_nvcc.cmake",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert ("needs nvcc of CUDA 13" in result.stderr) == bool(result.returncode) == (version != "13.1.0")


def test_the_report_goes_on_after_a_failure(tmp_path):
    script = ROOT / "build_tools/gpu_report.py"
    no_tools = str(Path(sys.executable).parent)
    broken = {"NBLA_EMULATOR_FAULT": "beta", "PATH": no_tools}
    result = run_python(script, f"--build={tmp_path}", "doctor", "sanitizer", **broken)
    doctor, sanitizer, summary = (tmp_path / "gpu-report.md").read_text().split("## ")[1:]
    assert result.returncode == 1 and "failed its self-check" in doctor
    assert "needs a GPU" in sanitizer and "failed with status 1" in summary


def test_a_missing_or_damaged_plugin(package):
    folder, run = package
    (folder / "libnbla_cuda.so").write_bytes(b"no library")
    assert_raises(
        run(PROGRAM, NBLA_CUDA_EMULATE=""), "the CUDA plugin .* cannot be loaded: .* Build it again"
    )
    (folder / "libnbla_cuda.so").unlink()
    result = run(PROGRAM, NBLA_CUDA_EMULATE="")
    assert "the CUDA plugin is not installed" in result.stdout + result.stderr and result.returncode == 0


real_plugin = pytest.mark.skipif(not shutil.which("nvcc"), reason="the real plugin needs nvcc")


@real_plugin
def test_the_real_plugin_fails_cleanly_without_a_gpu():
    hidden = {"NBLA_CUDA_EMULATE": "", "CUDA_VISIBLE_DEVICES": ""}
    cause = "there is no GPU to use: (no NVIDIA driver is installed|the NVIDIA driver finds no GPU)"
    result = emulated(**hidden)
    assert result.stdout.endswith("cpu:float 8.0\n") and re.search(cause, result.stdout + result.stderr)
    assert_raises(emulated(NBLA_REQUIRE_GPU="1", **hidden), cause)


@real_plugin
def test_the_real_plugin_finds_every_function_in_the_real_libraries():
    report = emulated(f"import sys\n{DOCTOR}", NBLA_CUDA_EMULATE="", CUDA_VISIBLE_DEVICES="")
    for name, major in (("cuBLAS", 13), ("cuDNN", 9), ("NCCL", 2), ("NVRTC", 13)):
        assert re.search(
            rf"{name}: {major}[.\d]+( for CUDA 13)?, from .*lib{name.lower()}\.so\.{major}\n", report.stdout
        )
    assert report.returncode == 0


@real_plugin
def test_the_real_plugin_refuses_another_version_of_its_interface():
    program = f"""
import ctypes, nbla
entry = ctypes.CDLL({str(PACKAGE / "libnbla_cuda.so")!r}).nbla_plugin
entry.restype = ctypes.c_void_p
print(bool(entry(1)), bool(entry(2)))
"""
    assert emulated(program).stdout == "True False\n"
