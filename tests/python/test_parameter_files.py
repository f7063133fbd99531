import io
import os
import re
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest

import nbla as nn
from nbla.parameter import get_parameter, get_parameter_or_create
from systems import needs_limits, needs_links

MODEL = {
    "z/affine/W": (np.arange(6, dtype=np.float32).reshape(2, 3), True),
    "z/\u5c64 \u00e9": (np.array([1, 2], np.int64), False),
    "a/scalar": (np.array(0.25, np.float64), True),
    "a/empty": (np.zeros((0, 2), np.float16), True),
}


def register(model=MODEL):
    for name, (values, need_grad) in model.items():
        get_parameter_or_create(name, values.shape, values, need_grad)


def contents(model=None):
    if model is None:
        model = {name: (v.d, v.need_grad) for name, v in nn.get_parameters(grad_only=False).items()}
    return [
        (name, values.dtype, values.shape, values.tolist(), flag) for name, (values, flag) in model.items()
    ]


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "\u91cd\u307f 1.h5"
    register()
    nn.save_parameters(path)
    nn.clear_parameters()
    return path


def test_round_trip_keeps_order_types_and_flags(saved):
    nn.load_parameters(saved)
    assert contents() == contents(MODEL)
    assert os.listdir(saved.parent) == [saved.name]


def test_layout_is_nnablas(saved):
    with h5py.File(saved) as file:
        for index, (name, (values, need_grad)) in enumerate(MODEL.items()):
            assert dict(file[name].attrs) == {"index": index, "need_grad": need_grad}
            assert (file[name].dtype, file[name].shape) == (values.dtype, values.shape)


def test_file_objects(saved):
    with open(saved, "rb") as file:
        nn.load_parameters(file)
    buffer = io.BytesIO()
    nn.save_parameters(buffer, extension=".h5")
    nn.clear_parameters()
    nn.load_parameters(buffer, extension=".h5")
    assert contents() == contents(MODEL)
    with pytest.raises(ValueError, match="extension="):
        nn.save_parameters(io.BytesIO())
    with open(saved) as text, pytest.raises(TypeError, match="text mode"):
        nn.load_parameters(text)


def test_loading_reaches_existing_uses_and_follows_the_scope(saved):
    with nn.parameter_scope("copy"):
        use = get_parameter_or_create("z/affine/W", (2, 3))
        nn.load_parameters(str(saved))
    np.testing.assert_array_equal(use.d, MODEL["z/affine/W"][0])
    assert get_parameter("copy/a/scalar").d == 0.25


def test_reads_big_endian_compressed_files_without_an_index(tmp_path):
    with h5py.File(tmp_path / "OLD.H5", "w") as file:
        file.create_dataset("w", data=np.array([1.5, 2], ">f4"), compression="gzip").attrs["need_grad"] = 1
    nn.load_parameters(tmp_path / "OLD.H5")
    assert contents() == [("w", np.float32, (2,), [1.5, 2], True)]


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("a/empty", (7,), r"'a/empty' has shape \(0, 2\) in the file, but \(7,\)"),
        ("a", (1,), "'a' is a parameter"),
    ],
)
def test_a_mismatch_changes_nothing(saved, name, shape, message):
    get_parameter_or_create("z/affine/W", (2, 3))
    get_parameter_or_create(name, shape)
    before = contents()
    with pytest.raises(ValueError, match=f"1.h5.*{message}"):
        nn.load_parameters(saved)
    assert contents() == before


@pytest.mark.parametrize(
    ("share", "message"), [(0, "empty"), (0.01, "damaged"), (0.5, "damaged"), (0.99, "damaged")]
)
def test_a_truncated_file_is_refused(saved, share, message):
    content = saved.read_bytes()
    saved.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=f"1.h5.*{message}"):
        nn.load_parameters(saved)
    assert not contents()


def test_a_wrong_address_in_the_file_is_refused(saved):
    content = bytearray(saved.read_bytes())
    for match in re.finditer(b"SNOD", bytes(content)):
        content[match.start() + 23] = 0xF0  # The top byte of the address of a group's first member.
    saved.write_bytes(content)
    with pytest.raises(ValueError, match=r"1\.h5.*damaged"):
        nn.load_parameters(saved)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda file: file.create_dataset("x", data=[1.0]), "no need_grad attribute"),
        (lambda file: file.create_dataset("x", data="text"), "not an array of real numbers"),
        (lambda file: file.create_dataset("x", (10**6, 10**6), "f4", chunks=(8, 8)), "declares 4000"),
        (lambda file: file.create_dataset("x", (2,), "f4", external=[("other", 0, 8)]), "another file"),
        (lambda file: file.update(x=h5py.ExternalLink("other.h5", "/x")), "is a link"),
    ],
)
def test_foreign_content_is_refused(saved, add, message):
    with h5py.File(saved, "a") as file:
        add(file)
    with pytest.raises(ValueError, match=message):
        nn.load_parameters(saved)
    assert not contents()


def test_wrong_names_are_errors(tmp_path):
    for function in (nn.save_parameters, nn.load_parameters):
        with pytest.raises(ValueError, match=r"weights\.h55.*suffix must be one of .*\.h5"):
            function(tmp_path / "weights.h55")
        with pytest.raises(FileNotFoundError, match=r"nowhere[\\/]+weights\.h5"):
            function(tmp_path / "nowhere" / "weights.h5")
    assert not os.listdir(tmp_path)


def test_a_failed_save_keeps_the_earlier_file(saved):
    before, w = saved.read_bytes(), nn.Variable.from_numpy_array(np.ones(2))
    with pytest.raises(ValueError, match="cannot save parameter 'w/inner'"):
        nn.save_parameters(saved, {"w": w, "w/inner": w})
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]


@needs_links
def test_saving_keeps_a_link_and_the_permissions(saved):
    link = saved.with_name("latest.h5")
    link.symlink_to(saved)
    saved.chmod(0o600)
    nn.save_parameters(link, {"w": nn.Variable.from_numpy_array(np.ones(2))})
    nn.load_parameters(saved)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o600
    assert get_parameter("w").d.tolist() == [1, 1]


# Past the limit on file size, a write fails as on a full disk; or, if the signal is not ignored, it kills.
SAVE_PAST_A_LIMIT = """
import resource, signal, sys
import h5py, nbla as nn
nn.parameter.get_parameter_or_create("w", (100_000,))
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    nn.save_parameters(sys.argv[1])
except OSError as error:
    print(error.filename == sys.argv[1])
"""


@pytest.mark.parametrize(("action", "status", "output"), [("SIG_IGN", 0, "True"), ("SIG_DFL", None, "")])
@needs_limits
def test_a_full_disk_or_a_kill_during_a_save_keeps_the_earlier_file(saved, action, status, output):
    status = -signal.SIGXFSZ if status is None else status
    before = saved.read_bytes()
    command = [sys.executable, "-B", "-c", SAVE_PAST_A_LIMIT, saved, action]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout.strip()) == (status, output), result.stderr
    assert saved.read_bytes() == before
