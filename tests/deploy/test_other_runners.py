"""Executables that are made with the runner of another platform's wheel."""

import hashlib
import subprocess
import zipfile
from pathlib import Path

import pytest

from deployed_models import build_pair
from nbla import cli, deploy
from nbla.formats import FormatError
from nbla.formats.runner import OWN_RUNNER

PROGRAM = b"\x7fELF for another machine"


def sealed(program=PROGRAM, version=2):
    return program + f"nbla-runner format={version} sha256={hashlib.sha256(program).hexdigest()}".encode()


def write_wheel(runner, member="nbla/bin/nbla-runner"):
    with zipfile.ZipFile("nbla.whl", "w") as wheel:
        wheel.writestr(member, runner)
    return Path("nbla.whl").read_bytes()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("runner", ["runner", "nbla.whl"])
def test_the_model_is_joined_to_the_given_runner(runner):
    Path("runner").write_bytes(sealed())
    write_wheel(sealed())
    deploy.save("pair.nbla", build_pair)
    deploy.save("saved", build_pair, runner=runner)
    assert cli.main(["compile", "pair.nbla", "-o", "joined", "--runner", runner]) == 0
    expected = sealed().ljust(128, b"\0") + Path("pair.nbla").read_bytes()
    assert Path("saved").read_bytes()[:-16] == expected
    assert Path("joined").read_bytes()[:-16] == expected


@pytest.mark.parametrize(
    ("given", "written"), [("pair", "pair.exe"), ("v1.2", "v1.2.exe"), ("A.EXE", "A.EXE")]
)
def test_a_program_for_windows_is_named_exe(given, written, capsys):
    runner = sealed(b"MZ for Windows")
    write_wheel(runner, "nbla/bin/nbla-runner.exe")
    deploy.save(given, build_pair, runner="nbla.whl")
    assert Path(written).read_bytes().startswith(runner)
    Path(written).unlink()
    deploy.save("pair.nbla", build_pair)
    assert cli.main(["compile", "pair.nbla", "-o", given, "--runner", "nbla.whl"]) == 0
    assert f"Wrote {written} " in capsys.readouterr().out
    assert {path.name for path in Path().iterdir()} == {"nbla.whl", "pair.nbla", written}


def test_the_added_suffix_does_not_cost_the_runner(capsys):
    Path("runner.exe").write_bytes(sealed(b"MZ"))
    deploy.save("pair.nbla", build_pair)
    assert cli.main(["compile", "pair.nbla", "-o", "runner", "--runner", "runner.exe"]) == 1
    assert "would replace 'runner.exe'" in capsys.readouterr().err
    assert Path("runner.exe").read_bytes() == sealed(b"MZ")


def test_a_runner_from_a_wheel_runs():
    write_wheel(OWN_RUNNER.read_bytes())
    deploy.save("pair", build_pair, runner="nbla.whl")
    assert "shift" in subprocess.run(["./pair", "--info"], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: sealed(version=3), "is for version 3 of the .nbla format, but this nbla writes version 2"),
        (lambda: write_wheel(sealed(version=1)), "is for version 1 of the .nbla format"),
        (lambda: sealed().replace(b"another", b"Another"), "the runner is damaged"),
        (lambda: sealed()[:-1], "does not end as nbla's runner does"),
        (lambda: b"", "does not end as nbla's runner does"),
        (lambda: write_wheel(sealed(), "numpy/version.py"), "not a wheel of nbla"),
        (lambda: write_wheel(sealed())[:-30], "the wheel is damaged"),
        (lambda: write_wheel(sealed()).replace(b"another", b"Another"), "the wheel is damaged"),
    ],
)
def test_a_wrong_runner_is_refused_by_name(content, message):
    Path("given").write_bytes(content())
    with pytest.raises(FormatError, match=f"cannot load 'given': .*{message}"):
        deploy.save("pair", build_pair, runner="given")
    assert not Path("pair").exists()


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("again.nbla", "a runner is for an executable"),
        ("pair.c", "--runner is not for C source"),
        ("runner", "would replace 'runner'"),
    ],
)
def test_a_runner_is_for_executables_alone(output, message, capsys):
    Path("runner").write_bytes(sealed())
    deploy.save("pair.nbla", build_pair)
    assert cli.main(["compile", "pair.nbla", "-o", output, "--runner", "runner"]) == 1
    assert message in capsys.readouterr().err
    assert Path("runner").read_bytes() == sealed()
