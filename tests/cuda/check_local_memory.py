"""Fail if a kernel in a benchmark's training step uses local memory.

    python tests/cuda/check_local_memory.py [BENCHMARK...]

The emulated device says which kernels the steps launch, and the real NVRTC compiles their chains.
The other kernels must be in the files that cuda.cmake has ptxas check.
"""

import ctypes
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nvidia

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/support"))


def strings(texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def local_bytes(nvrtc, folder):
    """Of the program in a folder that the emulated NVRTC has left."""
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    source, options = files.pop("source"), [*files.pop("options").split(), "--ptxas-options=--verbose"]
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
    headers = len(files), strings(files.values()), strings(files)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"chain.cu", *headers)
    status = nvrtc.nvrtcCompileProgram(program, len(options), strings(options))
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    frames = re.findall(r"(\d+) bytes stack frame", log.value.decode())
    assert status == 0 and frames, source + log.value.decode()
    return max(map(int, frames))


def main(names, scratch):
    os.environ.update(
        NBLA_CUDA_EMULATE="1", NBLA_CUDA_COMPILE="always", NBLA_CUDA_CACHE=str(scratch / "cache")
    )
    import dry_runs

    sources = scratch / "sources"
    sources.mkdir()
    os.environ["NBLA_EMULATOR_SOURCES"] = str(sources)
    dry_runs.begin()
    launched = set()
    for name in names or dry_runs.TRAINED:
        for engine in ("nbla GPU", "nbla GPU half", "nbla GPU bfloat16"):
            launched |= dry_runs.events_of_steps(name, engine, 2)[-1].keys()
    listed = re.search(r"set\(kernels_in_registers (.+)\)", (ROOT / "src/cpp/cuda/cuda.cmake").read_text())
    if unchecked := {event for event in launched if event.endswith(".cu")} - set(listed[1].split()):
        return f"The steps launch kernels of {', '.join(unchecked)}, which ptxas does not check."

    nvrtc = ctypes.CDLL(str(Path(nvidia.__path__[0], "cu13/lib/libnvrtc.so.13")))
    folders = list(sources.iterdir())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sizes = list(pool.map(lambda folder: local_bytes(nvrtc, folder), folders))
    failed = [(folder / "source").read_text() for folder, size in zip(folders, sizes, strict=True) if size]
    print(f"{len(failed)} of {len(folders)} compiled chains use local memory.")
    assert folders, "no chain was compiled"
    return failed[0] if failed else None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))
