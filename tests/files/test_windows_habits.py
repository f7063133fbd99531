"""Paths, consoles and open files as Windows has them. Other systems must pass too."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nbla as nn
from deployed_models import build_pair, builder
from model_files import contents
from nbla import deploy
from nbla.formats.windows import long_path
from nbla.monitor import Monitor, MonitorSeries
from nbla.utils.save import save
from own_process import run_python
from shortcuts import count, same, var
from systems import EXE, ON_WINDOWS

makes_programs = pytest.mark.skipif(
    sys.platform == "darwin", reason="executables are made for Linux and Windows"
)
only_on_windows = pytest.mark.skipif(not ON_WINDOWS, reason="other systems allow it")
FOLDERS = {"spaces": "my models", "Japanese": "学習 モデル表", "long": os.path.join(*["深い" + "x" * 58] * 5)}


@pytest.fixture(params=FOLDERS)
def place(request, tmp_path):
    folder = tmp_path / FOLDERS[request.param]
    os.makedirs(long_path(folder))
    return folder


def save_scaling(path, factor):
    deploy.save(path, builder(lambda x: x * factor, (None, 2)))


@pytest.mark.parametrize("suffix", [".h5", ".protobuf"])
def test_parameters_in_any_folder(place, suffix):
    for value in (1, 2):
        nn.save_parameters(place / f"重み{suffix}", {"w": var([value])})
    nn.load_parameters(place / f"重み{suffix}")
    same(nn.get_parameters(grad_only=False)["w"].d, [2])


def test_a_model_in_any_folder(place):
    save_scaling(place / "模型.nbla", 3)
    same(deploy.load(place / "模型.nbla")(count(1, 2)), count(1, 2) * 3)


@makes_programs
def test_a_program_takes_files_in_any_folder(place):
    save_scaling(f"推論{EXE}", 3)
    np.save(long_path(place / "入力.npy"), count(1, 2))
    for _ in range(2):  # The second run replaces a file.
        subprocess.run([f"./推論{EXE}", place / "入力.npy", "-o", place / "出力.npy"], check=True)
    same(np.load(long_path(place / "出力.npy")), count(1, 2) * 3)
    failed = subprocess.run([f"./推論{EXE}", "無い.npy"], capture_output=True, encoding="utf-8")
    assert "cannot read '無い.npy': No such file" in failed.stderr


def test_a_loaded_model_can_be_replaced_and_deleted():
    save_scaling("m.nbla", 2)
    first = deploy.load("m.nbla")
    save_scaling("m.nbla", 3)
    second = deploy.load("m.nbla")
    os.remove("m.nbla")
    same(first(count(1, 2)), count(1, 2) * 2)
    same(second(count(1, 2)), count(1, 2) * 3)
    del first, second
    assert os.listdir() == []


@makes_programs
def test_a_running_program_can_be_replaced():
    save_scaling(f"m{EXE}", 2)
    with subprocess.Popen([f"./m{EXE}", "--bench", "--runs", "100000000"]) as running:
        try:
            deploy.save(f"m{EXE}", build_pair)
            assert running.poll() is None
        finally:
            running.kill()
    assert [port.name for port in deploy.load(f"m{EXE}").inputs] == ["x", "shift"]


@only_on_windows
def test_a_file_that_another_reader_holds_is_kept_and_named():
    Path("w.h5").write_text("earlier")
    with open("w.h5"), pytest.raises(PermissionError, match=r"is open in a program .*'w\.h5'"):
        nn.save_parameters("w.h5", {"w": var([1])})
    assert Path("w.h5").read_text() == "earlier"
    assert os.listdir() == ["w.h5"]


def save_from_a_program():
    np.save("x.npy", count(1, 2))
    subprocess.run([f"./m{EXE}", "x.npy", "-o", "y.npy"], check=True)


@makes_programs
@pytest.mark.parametrize("next_save", [lambda: save_scaling("m.nbla", 2), save_from_a_program])
def test_a_leftover_goes_with_age(next_save):
    save_scaling(f"m{EXE}", 2)
    for name, hours in (("new", 23), ("old", 25)):
        Path(f".nbla-{name}@elsewhere.tmp").write_text("part")
        os.utime(f".nbla-{name}@elsewhere.tmp", (time.time() - hours * 3600,) * 2)
    next_save()
    assert [path.name for path in Path().glob(".nbla-*")] == [".nbla-new@elsewhere.tmp"]


def test_a_command_prints_a_name_that_its_code_page_lacks():
    x = var([[1]])
    save("m.nnp", contents(x * 2, x=x))
    done = run_python("-m", "nbla", "compile", "m.nnp", "-o", "模型.nbla", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0, done.stderr
    assert r"Wrote \u6a21\u578b.nbla" in done.stdout


@only_on_windows
@pytest.mark.parametrize(("name", "file"), [("C:loss", "C-loss"), (r"..\top<5>", "top-5-")])
def test_a_monitor_takes_a_name_that_a_file_cannot(name, file):
    MonitorSeries(name, Monitor("log")).add(0, 1.5)
    assert Path("log", f"{file}.series.txt").read_text().split() == ["0", "1.5"]
