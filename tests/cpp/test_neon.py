"""NEON's dot products, cross-compiled and run on emulated cores of three generations."""

import shutil
import subprocess
from pathlib import Path

import pytest

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "src/cpp"

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("neon") / "dot_products"
    options = ["-std=c++20", "-O2", "-static", "-Wall", "-Werror", "-DNBLA_ISA=baseline", f"-I{SOURCES}"]
    sources = [HERE / "neon_dot_products.cpp", SOURCES / "core/features.cpp"]
    subprocess.run([COMPILER, *options, *sources, "-o", path], check=True)
    return path


@pytest.mark.parametrize(
    "core, features, primitives",
    [
        ("cortex-a53", [], ["int8_plain"]),
        ("neoverse-n1", ["asimddp"], ["int8_plain", "int8_sdot"]),
        ("max", ["asimddp", "i8mm", "bf16"], ["int8_plain", "int8_sdot", "int8_vnni"]),
    ],
)
def test_a_core_gets_the_primitives_of_its_features_and_they_are_exact(core, features, primitives, program):
    printed = subprocess.check_output([EMULATOR, "-cpu", core, program], text=True)
    assert printed.split() == features + primitives
