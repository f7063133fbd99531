"""C++ programs on nbla_utils, built against the installed package, get what Python gets."""

import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from model_files import GRAPHS, classifier, contents, parameter_values, run_file, step, training_contents
from native_utils import needs_utils
from nbla.cli import main
from nbla.formats.model_files import read_model, write_model
from nbla.utils.save import save
from shortcuts import noise, same, value, var

pytestmark = needs_utils


def waves(*shape):
    """What the program fills its inputs with."""
    return np.sin(np.arange(np.prod(shape))).reshape(shape).astype(np.float32)


def stored(path):
    return read_model([path]).parameters


@pytest.fixture
def described():
    x = nn.Variable((2, 1, 4, 4))
    described = contents(classifier(x), x=x)
    save("m.nnp", described)
    return described


def test_the_example_classifies_an_image(installed, classify_image):
    x = nn.Variable((4, 1, 6, 5))
    save("m.nnp", contents(classifier(x / 255), x=x))
    pixels = np.random.RandomState(0).randint(0, 256, (1, 1, 6, 5), np.uint8)
    Path("a.pgm").write_bytes(b"P5\n# a comment\n5 6\n255\n" + pixels.tobytes())
    scores, prediction = installed.run(classify_image, "m.nnp", "a.pgm", "run").splitlines()
    expected = run_file("m.nnp", 1, x=pixels)[0]
    np.testing.assert_allclose(np.array(scores.split()[1:], float), expected, atol=1e-5)
    assert prediction == f"Prediction: {expected.argmax()}"
    refused = subprocess.run([classify_image, "m.nnp", "a.pgm"], capture_output=True, text=True)
    assert refused.returncode == 1 and "no executor named 'runtime'" in refused.stderr


@pytest.mark.parametrize("name", GRAPHS)
def test_networks_follow_the_batch_size(use_nnp, name):
    x = nn.Variable((2, 3, 4))
    save("m.nnp", contents(GRAPHS[name](x), x=x))
    for size in (1, 2, 5):
        inputs = {"x": noise(size, 3, 4)}
        same(use_nnp.network("m.nnp", "net", size, inputs, ["y"])["y"], run_file("m.nnp", size, **inputs))


@pytest.mark.parametrize(
    "files", ["m.nnp", "m.protobuf", "m.nntxt", "bare.nntxt p.h5", "p.protobuf wide.nntxt"]
)
def test_files_in_memory(use_nnp, described, files):
    for name in ("m.protobuf", "m.nntxt"):
        save(name, described, include_params=True)
    save("bare.nntxt", described)
    Path("wide.nntxt").write_text("# 模型\n" + Path("bare.nntxt").read_text(), "utf-16")
    for name in ("p.h5", "p.protobuf"):
        nn.save_parameters(name)
    same(use_nnp.arrays("buffers", *files.split())["y"], run_file("m.nnp", x=waves(2, 1, 4, 4)))


def test_executors(use_nnp, described):
    features = value(
        F.relu(
            PF.batch_normalization(
                PF.convolution(var(waves(2, 1, 4, 4)), 4, (3, 3), pad=(1, 1), name="conv"),
                batch_stat=False,
                name="norm",
            )
        )
    )
    five = value(classifier(var(waves(5, 1, 4, 4))))
    for parameter in nn.get_parameters().values():
        parameter.d += 0.25
    nn.save_parameters("other.h5")
    printed = use_nnp.arrays("executors", "m.nnp", "other.h5")
    same(printed["features"], features)
    same(printed["five"], five)
    same(printed["reloaded"], value(classifier(var(waves(5, 1, 4, 4)))))


def test_fine_tuning_after_a_replacement(use_nnp, described):
    use_nnp("fine_tune", "m.nnp")
    y = PF.affine(F.mean(var(waves(3, 4, 4, 4)), (2, 3)), 3, name="head")
    solver, loss = nn.solvers.Sgd(0.5), F.mean(y * y)
    solver.set_parameters(nn.get_parameters())
    step(loss, solver)
    for path in ("tuned.nnp", "tuned.h5", "tuned.protobuf"):
        assert list(stored(path)) == list(parameter_values())
        for name, values in parameter_values().items():
            same(stored(path)[name].values, values)
    same(run_file("tuned.nnp", x=waves(2, 1, 4, 4)), value(classifier(var(waves(2, 1, 4, 4)))))


def test_executors_run_on_several_threads(use_nnp):
    x = nn.Variable((2, 8, 24, 24))
    save("m.nnp", contents(classifier(F.relu(PF.convolution(x, 32, (3, 3), name="first"))), x=x))
    use_nnp("threads", "m.nnp")


def test_a_generator_gives_way_to_the_program(use_nnp):
    x, z = nn.Variable((2, 3)), nn.Variable((2, 3))
    save("m.nntxt", contents(x + z, x=x, z=z))
    model = read_model(["m.nntxt"])
    del model.proto.executor[0].data_variable[1]
    model.proto.executor[0].generator_variable.add(variable_name="z", type="Normal", multiplier=1)
    write_model("m.nntxt", None, model)
    same(use_nnp.arrays("generators", "m.nntxt")["y"], 2 * waves(2, 3))


def test_a_training_loop_over_the_sections(use_nnp):
    save("m.nnp", training_contents(), include_solver_state=True)
    rows = np.column_stack([noise(6, 16), np.arange(6) % 3])
    header = ",".join([*(f"x__{index}" for index in range(16)), "label"])
    np.savetxt("data.csv", rows, delimiter=",", header=header, comments="")
    assert main(["train", "-c", "m.nnp", "-p", "m.nnp", "-o", "run"]) == 0
    assert use_nnp("train", "m.nnp").startswith("data 2 ")
    expected = stored("run/results.nnp")
    for name in ("conv/conv/W", "norm/bn/gamma", "head/affine/b"):
        same(stored("trained.h5")[name].values, expected[name].values)


DTYPES = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", "<i8", "<u8", "<f2", ">f2", "<f4", ">f4", ">f8"]


def test_h5_keeps_order_dtypes_and_need_grad(use_nnp):
    arrays = {f"z{-index}/é/w": np.arange(6).reshape(2, 3).astype(kind) for index, kind in enumerate(DTYPES)}
    arrays |= {"scalar": np.float32(3), "empty": np.zeros((0, 2), np.float32)}
    with h5py.File("a.h5", "w") as file:
        for index, (name, values) in enumerate(arrays.items()):
            dataset = file.create_dataset(name, data=values, compression="gzip" if index == 3 else None)
            dataset.attrs.update(need_grad=index % 2 == 0, index=index)
    use_nnp("copy_parameters", "a.h5", "b.h5", "b.protobuf", "b.nnp", "b.nntxt")
    for path in ("b.h5", "b.protobuf", "b.nnp", "b.nntxt"):
        assert list(stored(path)) == list(arrays)
        for before, after in zip(stored("a.h5").values(), stored(path).values(), strict=True):
            np.testing.assert_array_equal(after.values, before.values, strict=path in ("b.h5", "b.nnp"))
            assert after.need_grad == before.need_grad


def test_a_failed_save_keeps_the_earlier_file(use_nnp):
    nn.save_parameters("a.h5", {"n": nn.Variable.from_numpy_array(np.array([2**24 + 1]))})
    Path("b.protobuf").write_bytes(b"earlier")
    with pytest.raises(AssertionError, match="'n' holds integers that protobuf's 32-bit floats would round"):
        use_nnp("copy_parameters", "a.h5", "b.protobuf")
    assert Path("b.protobuf").read_bytes() == b"earlier"


@pytest.mark.parametrize("path", ["p.h5", "p.protobuf"])
def test_parameters_load_in_place_or_not_at_all(use_nnp, path):
    nn.save_parameters(path, {"a": var([1, 2]), "b": var([3, 4, 5])})
    same(use_nnp.arrays("load_in_place", path)["doubled"], [2, 4])


@pytest.mark.parametrize("path", ["m.nnp", "m.protobuf", "m.nntxt", "p.h5"])
def test_damaged_files_never_crash(use_nnp, described, path):
    if path == "p.h5":
        nn.save_parameters(path)
    else:
        save(path, described, include_params=True)
    assert int(use_nnp("damage", path, 400)) > 50
