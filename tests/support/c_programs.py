"""Builds the C source of several models into one program, and runs it here or on an emulated Cortex-M4."""

import io
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from microcontroller.gestures import BOARD_COMPILER, EMULATOR
from nbla import deploy, micro
from nbla.graph.variants import capture_model
from systems import NO_COMPILER, skip_on_windows

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

needs_board = pytest.mark.skipif(
    not (shutil.which(BOARD_COMPILER[0]) and shutil.which(EMULATOR[0])),
    reason="needs gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm",
)

# A workspace of the exact size, full of rubbish, shows any access outside it or before a write.
DRIVER = """
static FILE *in, *out;

static void *block(size_t bytes) { return memset(malloc(bytes ? bytes : 1), 0x7f, bytes); }
static void *input(size_t bytes) {
  void *array = block(bytes);
  if (fread(array, 1, bytes, in) != bytes) exit(3);
  return array;
}
static void output(void *array, size_t bytes) {
  fwrite(array, 1, bytes, out);
  free(array);
}
"""


def compiled(build):
    """The model of a function that gives its inputs and outputs, at fixed sizes."""
    pieces, _ = capture_model(build, [])
    return deploy.load(io.BytesIO(b"".join(pieces)))


class Job(NamedTuple):
    source: micro.CSource
    runs: list
    """The inputs of each call."""
    outputs: list
    """Arrays of the outputs' shapes and dtypes."""


def _calls(name, job):
    inputs = [f"x{i}" for i in range(len(job.runs[0]))]
    outputs = [f"y{i}" for i in range(len(job.outputs))]
    yield f"{{ void *workspace = block({name.upper()}_WORKSPACE_BYTES);"
    if f"{name}_reset_in" in job.source.header:
        yield f"{name}_reset_in(workspace);"
    yield f"for (int run = 0; run < {len(job.runs)}; ++run) {{"
    yield from (f"void *{x} = input({array.nbytes});" for x, array in zip(inputs, job.runs[0], strict=True))
    yield from (f"void *{y} = block({array.nbytes});" for y, array in zip(outputs, job.outputs, strict=True))
    yield f"fputc({name}_run_in({', '.join(['workspace', *inputs, *outputs])}), out);"
    yield from (f"output({y}, {array.nbytes});" for y, array in zip(outputs, job.outputs, strict=True))
    yield from (f"free({x});" for x in inputs)
    yield "} free(workspace); }"


def _command(words, folder):
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, f"{words[0]} gave {result.returncode}:\n{result.stderr[:4000]}"
    return result.stdout


def run_in_c(folder, jobs, on_board=False, flags=SANITIZERS):
    """For each job by its name, the outputs of each call; None where the call returned 1."""
    skip_on_windows(NO_COMPILER)
    for name, job in jobs.items():
        Path(folder, f"{name}.c").write_text(job.source.code)
        Path(folder, f"{name}.h").write_text(job.source.header)
    lines = [f"#include <{header}.h>" for header in ("stdio", "stdlib", "string")]
    lines += [*(f'#include "{name}.h"' for name in jobs), DRIVER]
    lines.append('int main(void) { in = fopen("in.bin", "rb"); out = fopen("out.bin", "wb");')
    lines += [line for name, job in jobs.items() for line in _calls(name, job)]
    Path(folder, "main.c").write_text("\n".join([*lines, "return fclose(in) || fclose(out); }\n"]))
    Path(folder, "in.bin").write_bytes(
        b"".join(x.tobytes() for job in jobs.values() for run in job.runs for x in run)
    )

    compiler = BOARD_COMPILER if on_board else ["cc", *flags]
    _command([*compiler, *STRICT, "main.c", *(f"{name}.c" for name in jobs), "-lm", "-o", "program"], folder)
    _command([*EMULATOR, "program"] if on_board else ["./program"], folder)

    stream = io.BytesIO(Path(folder, "out.bin").read_bytes())

    def next_run(job):
        failed = stream.read(1) != b"\0"
        arrays = [np.frombuffer(stream.read(y.nbytes), y.dtype).reshape(y.shape) for y in job.outputs]
        return None if failed else arrays

    return {name: [next_run(job) for _ in job.runs] for name, job in jobs.items()}


def sizes_on_board(folder, name):
    """The bytes that NAME.c takes in flash and in RAM, its assembly, and the functions that it calls."""
    compiler = BOARD_COMPILER[: BOARD_COMPILER.index("-O2") + 1]
    _command([*compiler, "-c", f"{name}.c", "-o", "model.o"], folder)
    flash, data, zeroed = map(
        int, _command(["arm-none-eabi-size", "model.o"], folder).splitlines()[1].split()[:3]
    )
    assembly = _command(["arm-none-eabi-objdump", "-d", "model.o"], folder)
    called = set(re.findall(r"U (\w+)", _command(["arm-none-eabi-nm", "-u", "model.o"], folder)))
    return flash, data + zeroed, assembly, called
