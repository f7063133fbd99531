"""C++ programs, built against an installed copy of the package."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from native_programs import WARNINGS, checked, cmake
from nbla import _core
from nbla.cli import main
from shortcuts import same, var
from systems import needs_compiler

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CHECKS = re.findall(r'\{"(\w+)", \1\}', (HERE / "checks.cpp").read_text())


@pytest.fixture(scope="module")
def checks(installed, tmp_path_factory):
    return installed.compile(HERE / "checks.cpp", tmp_path_factory.mktemp("checks"), "-std=c++14")


@pytest.mark.parametrize("name", CHECKS)
def test_api(installed, checks, name):
    installed.run(checks, name)


def test_training_takes_the_same_steps_as_in_python(installed, checks):
    x = var(np.resize(np.arange(11) * 7 % 11 / 5 - 1, (8, 2, 9, 9)))
    h = PF.deconvolution(x, 4, (4, 4), pad=(1, 1), stride=(2, 2), name="up")
    h = F.elu(PF.batch_normalization(h, name="up"))
    h = F.relu(F.max_pooling(PF.convolution(h, 16, (3, 3), group=2, name="conv1"), (2, 2)))
    scores = PF.affine(h, 3, name="fc")
    scores = scores + PF.embed(var([0, 1] * 4), 2, 3, name="kind")
    loss = F.mean(F.softmax_cross_entropy(scores, var(np.resize([0, 1, 2], (8, 1)))))
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    expected = []
    for _ in range(6):
        solver.zero_grad()
        loss.forward()
        loss.backward()
        solver.weight_decay(0.01)
        solver.update()
        expected.append(float(loss.d))

    losses, names = installed.run(checks, "training").splitlines()
    same(np.array(losses.split(), float), expected, rtol=1e-4)
    assert names.split() == list(nn.get_parameters(grad_only=False))


def accuracy_of_the_example(folder, option):
    shutil.copytree(ROOT / "examples/cpp/train_classifier", folder / "source")
    flags = " ".join(["-std=c++14", *WARNINGS])
    cmake("-S", folder / "source", "-B", folder / "build", option, f"-DCMAKE_CXX_FLAGS={flags}")
    cmake("--build", folder / "build")
    return float(checked(folder / "build/train_classifier", env={}).split()[-1])


def test_find_package_builds_a_program_that_learns(installed, tmp_path):
    folder = installed.python("-m", "nbla", "config", "--cmake-dir").strip()
    assert Path(folder).is_relative_to(installed.package)
    assert accuracy_of_the_example(tmp_path, f"-Dnbla_DIR={folder}") > 0.95


@needs_compiler
def test_cmake_install_gives_the_same_without_python(tmp_path):
    build = ROOT / os.environ.get("BUILD", "build")
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("needs the folder that make build makes")
    cmake("--install", build, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    assert not [*prefix.rglob("*.py"), *prefix.rglob("_core*")]
    assert accuracy_of_the_example(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}") > 0.95


def test_the_include_path_gains_only_our_own_folders(installed):
    include = installed.package / "include"
    assert {path.name for path in include.iterdir()} <= {"nbla", "nbla_utils"}
    for header in include.rglob("*.h*"):
        for name in re.findall(r'^#include "(.+)"', header.read_text(), re.MULTILINE):
            assert (include / name).is_file(), f"{header} includes {name}"


def test_every_function_and_solver_has_a_header_that_compiles(installed, tmp_path):
    include = installed.package / "include"
    headers = [path.relative_to(include) for path in include.glob("nbla/*/*.hpp")]
    functions = [op for op in _core.OpType.all() if hasattr(nn.function_bases, op.function_name)]
    solvers = nn.solvers._factories.__all__
    lines = [
        *(f"#include <{header}>" for header in headers),
        "#include <nbla/functions.hpp>",
        *(f"using nbla::functions::{op.function_name}, nbla::create_{op.name};" for op in functions),
        *(f"auto a_{name} = nbla::create_{name}Solver({{}});" for name in solvers),
    ]
    assert len(functions) > 200 and len(solvers) == len(list(include.glob("nbla/solver/*"))) >= 18
    (tmp_path / "all.cpp").write_text("\n".join(lines))
    checked(
        "c++", "-fsyntax-only", "-Wpedantic", *WARNINGS, tmp_path / "all.cpp", *installed.config("--cflags")
    )


def test_an_old_standard_is_named_as_the_cause(installed):
    command = ["c++", *installed.config("--cflags"), "-std=c++17", "-E", "-xc++", "-"]
    done = subprocess.run(command, input="#include <nbla/context.hpp>", capture_output=True, text=True)
    assert done.returncode != 0 and "nbla needs C++20" in done.stderr


def test_config_needs_to_be_told_what_to_print(capsys):
    assert main(["config"]) == 1
    assert "--cflags, --libs or --cmake-dir" in capsys.readouterr().err
