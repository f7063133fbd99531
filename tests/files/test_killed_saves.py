"""What a killed save leaves is gone after the next one, which never harms a save that is under way."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest

import nbla as nn
from model_files import contents
from native_utils import native_infer, needs_utils
from nbla.cli import main
from nbla.formats import atomic_write, temporary
from nbla.utils.save import save
from own_process import run_python
from shortcuts import var
from systems import not_on_windows

HOST = socket.gethostname()
needs_locks = not_on_windows("there a leftover goes only with age, as test_windows_habits.py checks")


def killed_in(call, action, setup=""):
    program = f"""
import os, signal, nbla as nn, nbla.cli
nn.parameter.get_parameter_or_create("w", (8,))
{setup}
os.{call} = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
{action}"""
    assert run_python("-c", program).returncode == -signal.SIGKILL


def temporaries(folder="."):
    return sorted(path.name for path in Path(folder).glob(".nbla-*"))


@pytest.mark.parametrize(
    ("call", "setup"), [("fsync", ""), ("replace", ""), ("fsync", "vars(os).pop('O_TMPFILE', None)")]
)
@needs_locks
def test_a_killed_save(call, setup):
    Path("weights.h5").write_text("earlier")
    killed_in(call, "nn.save_parameters('weights.h5')", setup)
    assert Path("weights.h5").read_text() == "earlier"
    nn.save_parameters("other.h5")
    assert sorted(os.listdir()) == ["other.h5", "weights.h5"]


@needs_locks
def test_a_killed_conversion_of_a_data_set():
    Path("data.csv").write_text("x\n1\n2\n")
    words = ["conv_dataset", "data.csv", "cache"]
    killed_in("replace", f"nbla.cli.main({words})")
    assert temporaries("cache")
    assert main(words) == 0
    assert not temporaries("cache")


def test_a_save_within_another_leaves_its_file(monkeypatch):
    monkeypatch.setattr(temporary, "_open_unnamed", lambda folder: None)
    with atomic_write("slow.bin") as stream:
        stream.write(b"slow")
        stream.flush()
        nn.save_parameters("quick.h5")
    assert Path("slow.bin").read_bytes() == b"slow"


def save_natively():
    native_infer("m.nnp", [[1]])


@pytest.mark.parametrize(
    "next_save", [lambda: nn.save_parameters("w.h5"), pytest.param(save_natively, marks=needs_utils)]
)
@needs_locks
def test_only_leftovers_are_removed(next_save):
    import fcntl

    x = var([[1]])
    save("m.nnp", contents(x * 2, x=x))
    kept = [".nbla-busy@" + HOST + ".tmp", ".nbla-new@another-host.tmp", ".nbla-notes.txt"]
    for name in (*kept, f".nbla-dead@{HOST}.tmp", ".nbla-old@another-host.tmp"):
        Path(name).write_text("part")
    os.utime(".nbla-old@another-host.tmp", (0, time.time() - 2 * 24 * 60 * 60))
    with open(kept[0]) as busy:
        fcntl.flock(busy, fcntl.LOCK_EX)
        next_save()
    assert temporaries() == kept
