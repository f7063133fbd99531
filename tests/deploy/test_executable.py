"""Compiled executables, run with nothing in their environment."""

import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbla.functions as F
import nbla.parametric_functions as PF
from deployed_models import build_cache, build_pair, builder, pair
from model_files import attention, classifier, recurrent
from nbla import _core, deploy
from shortcuts import count, same
from systems import EXE, NO_COMPILER, not_on_windows, skip_on_windows

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="executables are made for Linux and Windows")
needs_devices = not_on_windows("Windows has no /dev")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("a folder") / f"pair{EXE}"
    deploy.save(path, build_pair)
    return path


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", count(2, 3))
    np.save("shift.npy", np.array([5, -1], np.int32))


def run(program, line, env=None, **options):
    return subprocess.run([program, *line.split()], env=env or {}, capture_output=True, timeout=60, **options)


def succeeds(program, line, **options):
    done = run(program, line, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode(errors="replace").replace(os.linesep, "\n")


def fails(program, line, **options):
    """The one line of its message. No file may have been written."""
    before = set(Path().iterdir())
    done = run(program, line, **options)
    assert done.returncode in (1, 2)
    assert set(Path().iterdir()) == before
    (message,) = done.stderr.decode().splitlines()
    return message


def check_outputs(x, shift, files=("a.npy", "b.npy")):
    for file, want in zip(files, pair(x, shift), strict=True):
        assert np.load(file).dtype == np.float32
        same(np.load(file), want)


@pytest.mark.parametrize("isa", _core.supported_isas())
@pytest.mark.parametrize("size", [1, 1000])
def test_any_batch_size_on_any_instruction_set(program, isa, size):
    np.save("x.npy", count(size, 3))
    np.save("shift.npy", np.arange(size))
    succeeds(program, "x.npy shift.npy -o a.npy -o b.npy", env={"NBLA_ISA": isa})
    check_outputs(count(size, 3), np.arange(size))
    assert f"kernels  {isa}\n" in succeeds(program, "--info", env={"NBLA_ISA": isa})


def test_ways_to_name_the_files(program):
    succeeds(program, "-o total=b.npy shift=shift.npy --output=a.npy x.npy")
    check_outputs(count(2, 3), [5, -1])
    succeeds(program, "x.npy shift.npy -o out.npy")
    check_outputs(count(2, 3), [5, -1], ["out_0.npy", "out_1.npy"])
    printed = "scores: float32 (2, 2)\n12 21\n39 60\ntotal: float32 (2, 1)\n11\n14\n"
    assert succeeds(program, "x.npy shift.npy") == printed


@needs_devices
def test_pipes_serve_as_files(program):
    piped = run(program, "/dev/stdin shift.npy -o total=/dev/stdout", input=Path("x.npy").read_bytes())
    same(np.load(io.BytesIO(piped.stdout)), [[11], [14]])


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", ">i2", "<u2", ">u4", "<i8", ">u8", "<f2", ">f2", ">f4", "<f8", ">f8", "g"]
)
@pytest.mark.parametrize("order", "CF")
def test_other_types_and_orders_are_converted(program, dtype, order):
    x = (count(2, 3) * [0, 1, 20]).astype(dtype, order=order)
    np.save("x.npy", x)
    succeeds(program, "x.npy shift.npy -o a.npy -o b.npy")
    check_outputs(x.astype(np.float32), [5, -1])


def npy(header, values=b"", version=1):
    size = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + size + header.encode() + values


@pytest.mark.parametrize(
    ("header", "version"),
    [
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }\n", 1),
        ('{"shape":(2,3,),"fortran_order":False,"descr":"=f4"}', 2),
        ("{ 'descr' : 'f4' , 'fortran_order' : False , 'shape' : ( 2 , 3 ) }", 3),
    ],
)
def test_headers_as_other_programs_write_them(program, header, version):
    Path("x.npy").write_bytes(npy(header, count(2, 3).tobytes(), version))
    succeeds(program, "x.npy shift.npy -o a.npy -o b.npy")
    check_outputs(count(2, 3), [5, -1])


def declared(descr="'<f4'", shape="(2, 3)", size=24):
    return npy(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", bytes(size))


BAD_FILES = {
    "it is empty": b"",
    "not a .npy file": b"1,2,3\n4,5,6\n",
    "an archive": b"PK\3\4" + bytes(40),
    "version must be from 1 to 3, got 9": npy("{}", version=9),
    "may take at most 65536 bytes": npy(" " * 70_000, version=2),
    "ends within its .npy header": declared()[:30],
    "header is damaged": declared(shape="(2, x)"),
    "cut short: shape (2, 3) needs 24 bytes": declared(size=23),
    "cut short: shape (1000000000000, 3)": declared(shape="(1000000000000, 3)"),
    "no negative size": declared(shape="(-2, 3)"),
    "more than 2^48 elements": declared(shape="(4294967296, 4294967296)"),
    "its type is '<c8'": declared("'<c8'"),
    "its type is '|O'": declared("'|O'"),
    "it holds records": declared("[('a', '<f4')]"),
    "'x' must be float32 (batch_size, 3), got shape (6,)": declared(shape="(6,)"),
    "the input 'x' has batch_size = 1": declared(shape="(1, 3)", size=12),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file(program, message):
    Path("x.npy").write_bytes(BAD_FILES[message])
    assert message in fails(program, "x.npy shift.npy -o a.npy")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "expected a .npy file for each of the inputs (x, shift), got 0"),
        ("absent.npy shift.npy", "cannot read 'absent.npy': No such file"),
        (". shift.npy", "Is a directory"),
        ("x=x.npy x=x.npy", "'x' is given twice"),
        ("--bench -b 2 --batch-size 3", "--batch-size is given twice"),
        ("--bench --runs 2 --runs 3", "--runs is given twice"),
        ("x.npy shift.npy -o", "-o needs a value"),
        ("x.npy shift.npy -o a -o b -o c", "has 2 outputs (scores, total), got 3"),
        ("x.npy shift.npy -o a -o a", "two outputs would be written to 'a'"),
        ("x.npy shift.npy -o absent/a.npy", "cannot write 'absent/a_0.npy'"),
        pytest.param("x.npy shift.npy -o total=/dev/full", "No space left", marks=needs_devices),
        ("x.npy shift.npy --fast", "there is no option --fast"),
        ("x.npy shift.npy -b 2", "the inputs decide it"),
        ("x.npy shift.npy --size batch_size=2", "the inputs decide it"),
        ("--info --size length=2", "no free size 'length'"),
        ("--info --size 2", "--size takes NAME=N"),
        ("--info --size batch_size=-1", "batch_size must be a whole number from 0"),
        ("--info --size batch_size=1 --size batch_size=2", "batch_size is given twice"),
        ("--info --size batch_size=1 -b 2", "batch_size is given twice"),
        ("--bench -b 0", "-b must be a whole number"),
    ],
)
def test_a_bad_command(program, line, message):
    assert message in fails(program, line)


def test_a_bad_environment(program):
    assert "NBLA_ISA" in fails(program, "x.npy shift.npy", env={"NBLA_ISA": "mmx"})
    assert "NBLA_NUM_THREADS" in fails(program, "--info", env={"NBLA_NUM_THREADS": "many"})


def test_a_damaged_program(program):
    content, copy = program.read_bytes(), Path(shutil.copy(program, f"copy{EXE}")).resolve()
    copy.write_bytes(content[:-20] + b"oops" + content[-16:])
    assert "it is damaged: the checksum of its array" in fails(copy, "--info")
    copy.write_bytes(content[:-20])
    assert "nor a program that ends in one" in fails(copy, "--info")


def test_info_and_bench(program):
    info = succeeds(program, "--info -b 100000").splitlines()
    assert info[:5] == [
        "input    x: float32 (batch_size, 3)",
        "input    shift: int32 (batch_size,)",
        "output   scores: float32 (batch_size, 2)",
        "output   total: float32 (batch_size, 1)",
        "sizes    batch_size",
    ]
    working = float(re.search(r"([\d.]+) MB to work in at batch_size = 100000", info[5])[1])
    assert 2.8 <= working < 6  # The inputs and outputs take 28 bytes for each sample.
    assert re.search(r"median +[\d.]+ ms of 7 runs", succeeds(program, "--bench x.npy shift.npy --runs 7"))


def test_several_free_sizes():
    deploy.save("cache", build_cache)
    info = succeeds("./cache", "--info --size seen=0 --size=new=5 -b 2").splitlines()
    assert info[:5] == [
        "input    past: float32 (batch, seen, 2)",
        "input    x: float32 (batch, new, 2)",
        "output   present: float32 (batch, ?, 2)",
        "output   scaled: float32 (batch, new, 2)",
        "sizes    batch, seen, new",
    ]
    assert info[5].endswith("at batch = 2, seen = 0, new = 5")
    assert "of 2 runs" in succeeds("./cache", "--bench --runs 2 --size seen=100")
    np.save("past.npy", count(3, 0, 2))
    np.save("x.npy", count(3, 4, 2))
    succeeds("./cache", "past.npy x.npy -o a.npy -o b.npy")
    same(np.load("a.npy"), count(3, 4, 2))
    same(np.load("b.npy"), count(3, 4, 2) / 4)
    assert "seen = 0 (axis 1 of 'past'), new = 0" in fails("./cache", "past.npy past.npy")


@not_on_windows("check-windows reads the lists of imports")
def test_it_needs_only_the_c_library(program):
    needed = re.findall(r"(\S+) =>", subprocess.check_output(["ldd", program], text=True))
    assert "libc.so.6" in needed
    assert {name.split(".")[0] for name in needed} <= {"libc", "libm", "libpthread"}


def test_python_opens_the_model_in_a_program(program):
    same(deploy.load(program)(count(2, 3), [5, -1])[1], [[11], [14]])


def separable(x):
    h = F.relu6(PF.convolution(x, 48, (1, 1), name="expand"))
    h = F.relu6(PF.depthwise_convolution(h, (3, 3), pad=(1, 1)))
    return PF.convolution(h, 16, (1, 1), name="project") + x


def long_formula(x):
    for step in range(40):
        x = F.sin(x) * step
    return F.softmax(PF.layer_normalization(x))


def many_kinds(x):
    big = F.concatenate(*(F.interpolate(x * k, (2, 2)) for k in range(7)), axis=1)
    shuffled = F.reshape(
        F.transpose(F.reshape(big, (-1, 7, 2, 2, 8, 8)), (0, 1, 4, 2, 5, 3)), (-1, 7, 16, 16)
    )
    spectrum = F.stft(F.reshape(big, (x.shape[0], -1)), 64, 16, 64)[0]
    return (
        F.tile(shuffled, (1, 2, 1, 1)),
        F.top_k_data(big, 5),
        spectrum,
        F.dropout(PF.deconvolution(x, 2, (2, 2))),
    )


STEADY = {
    "classifier": (classifier, (None, 32, 16, 16)),
    "separable": (separable, (None, 16, 56, 56)),
    "attention": (attention, (None, 3, 4)),
    "recurrent": (recurrent, (None, 3, 4)),
    "long-formula": (long_formula, (None, 100)),
    "many-kinds": (many_kinds, (None, 4, 4, 4)),
}


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    skip_on_windows(NO_COMPILER)
    library, source = (
        tmp_path_factory.mktemp("counter") / "count.so",
        Path(__file__).with_name("count_allocations.c"),
    )
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


def allocations(counter, runs, threads=1):
    environment = {"LD_PRELOAD": str(counter), "NBLA_NUM_THREADS": str(threads)}
    done = run("./model", f"--bench -b 3 --runs {runs}", env=environment, check=True)
    return int(done.stderr)


@pytest.mark.parametrize("name", STEADY)
def test_later_runs_allocate_nothing(name, counter):
    deploy.save("model", builder(*STEADY[name]))
    assert allocations(counter, 1) == allocations(counter, 20) > 0


def test_nor_do_they_on_several_threads(counter):
    deploy.save("model", builder(*STEADY["classifier"]))
    # How often a worker's scratch memory grows at first depends on the tasks that it happens to get.
    assert abs(allocations(counter, 500, threads=2) - allocations(counter, 1, threads=2)) < 20


def test_the_count_does_see_allocations(counter):
    deploy.save("model", builder(lambda x: F.bool_gather(x, x), (None, 4)))
    assert allocations(counter, 20) > allocations(counter, 1)
