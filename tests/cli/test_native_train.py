"""nbla-native train gives the weights, the report and the checkpoints of nbla train."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from native_utils import native, native_errors, native_fails, needs_utils
from nbla.data.cache import write_cache
from nbla.formats.model_files import read_model
from shortcuts import noise, same

pytestmark = needs_utils


def same_runs(ours, theirs):
    first, second = (read_model([f"{folder}/results.nnp"]) for folder in (ours, theirs))
    assert first.proto == second.proto and first.parameters.keys() == second.parameters.keys()
    for name, parameter in first.parameters.items():
        same(parameter.values, second.parameters[name].values)
    first, second = (Path(folder, "monitoring_report.yml").read_text().split() for folder in (ours, theirs))
    assert [word for word in first if word.endswith(":")] == [word for word in second if word.endswith(":")]
    same(*([float(word) for word in words if not word.endswith(":")] for words in (first, second)))
    assert sorted(path.name for path in Path(ours).iterdir()) == sorted(
        path.name for path in Path(theirs).iterdir()
    )


def compare(cli, words):
    ours, theirs = native(f"train {words} -o native"), cli(f"train {words} -o python")
    same_runs("native", "python")
    assert re.sub(r"\d\.\d+|native", "", ours) == re.sub(r"\d\.\d+|python", "", theirs)


@pytest.mark.parametrize(("seed", "interval"), [(-1, 1), (5, 1), (-1, 3)])
def test_shuffles_dropout_generators_and_adam(cli, noisy_model, seed, interval):
    noisy_model(epochs=9, seed=seed, interval=interval)
    compare(cli, "-c noisy.nntxt --seed 7")


@pytest.mark.parametrize(
    "settings",
    [
        {"config": "max_epoch: 4 iter_per_epoch: 3 save_best: true", "rate": -0.01},
        {"optimizer": "start_iter: 3 end_iter: 9 update_interval: 2"},
        {"solver": 'lr_scheduler_type: "Cosine" cosine_scheduler_param { max_iter: 12 }'},
        {"solver": 'lr_scheduler_type: "Polynomial" polynomial_scheduler_param { max_iter: 12 power: 0.5 }'},
        {"solver": 'lr_scheduler_type: "Step" step_scheduler_param { gamma: 0.5 iter_steps: [2, 7] }'},
        {"solver": 'lr_scheduler_type: "Exponential" exponential_scheduler_param { gamma: 0.5 }'},
        {"solver": 'lr_warmup_scheduler_type: "Linear" linear_warmup_scheduler_param { warmup_iter: 5 }'},
    ],
)
def test_schedules(cli, line_model, settings):
    line_model(**settings)
    compare(cli, "-c line.nntxt")


def test_of_equally_good_weights_the_latest_are_kept(cli, line_model):
    line_model("max_epoch: 3 iter_per_epoch: 4 save_best: true")
    Path("line.csv").write_text("x\n1\n1\n")
    path, watched = Path("line.nntxt"), "monitor_variable { variable_name: "
    path.write_text(path.read_text().replace(f'{watched}"y"', f'{watched}"x"'))
    compare(cli, "-c line.nntxt")
    for folder in ("python", "native"):  # Twelve steps of 0.01 / 2.
        same(read_model([f"{folder}/results.nnp"]).parameters["w"].values, [[0.94, 0.94]])


@pytest.mark.parametrize("multiplier", [0.25, 3])
def test_a_multiplier_scales_the_learning_rate(cli, line_model, multiplier):
    line_model(rate=0.01 * multiplier)
    cli("train -c line.nntxt -o scaled")
    line_model(rate=0.01)
    path = Path("line.nntxt")
    path.write_text(path.read_text().replace("rate_multiplier: 1", f"rate_multiplier: {multiplier}"))
    compare(cli, "-c line.nntxt")
    same(*(read_model([f"{folder}/results.nnp"]).parameters["w"].values for folder in ("python", "scaled")))


def test_statistics_that_nnabla_wrote_behind_a_transposition_are_updated(cli):
    """nnabla 1.39 moves the axes of a batch normalisation to the end, and joins them."""
    text = ""
    for name, shape in {"x": [2, 2, 1, 2], "beta": [], "gamma": [], "mean": [], "var": []}.items():
        rows = shape[0] if shape else 1
        start = 'type: "Parameter" initializer { type: "Constant" multiplier: 1 }'
        text += f"""
            variable {{ name: "{name}" shape {{ dim: {shape or [1, 2, 1, 2]} }} {start} }}
            variable {{ name: "{name}1" shape {{ dim: [{rows}, 1, 2, 2] }} type: "Buffer" }}
            variable {{ name: "{name}2" shape {{ dim: [{rows}, 1, 4] }} type: "Buffer" }}
            function {{ name: "{name}1" type: "Transpose" input: "{name}" output: "{name}1"
              transpose_param {{ axes: [0, 2, 1, 3] }} }}
            function {{ name: "{name}2" type: "Reshape" input: "{name}1" output: "{name}2"
              reshape_param {{ shape {{ dim: [{rows}, 1, 4] }} inplace: true }} }}"""
    Path("norm.nntxt").write_text(f"""
        training_config {{ max_epoch: 1 iter_per_epoch: 3 }}
        network {{ name: "n" batch_size: 2 {text}
          variable {{ name: "y" shape {{ dim: [2, 1, 4] }} type: "Buffer" }}
          function {{ name: "y" type: "BatchNormalization" input: ["x2", "beta2", "gamma2", "mean2", "var2"]
            output: "y"
            batch_normalization_param {{ axes: 2 decay_rate: 0.5 eps: 1e-5 batch_stat: true }} }} }}
        optimizer {{ name: "o" network_name: "n" solver {{ type: "Sgd" sgd_param {{ lr: 0.1 }} }}
          loss_variable {{ variable_name: "y" }}
          parameter_variable {{ variable_name: "beta" learning_rate_multiplier: 1 }} }}""")
    compare(cli, "-c norm.nntxt")
    same(read_model(["python/results.nnp"]).parameters["var"].values, np.full((1, 2, 1, 2), 0.5**3))


@pytest.mark.parametrize("solver", ["Momentum", "AdaBelief", "AMSBound", "Lamb", "RMSpropGraves"])
def test_solvers_without_arguments_take_their_defaults(cli, line_model, solver):
    path = Path("line.nntxt")
    path.write_text(path.read_text().replace('"Sgd" sgd_param { lr: 0.01 }', f'"{solver}"'))
    compare(cli, "-c line.nntxt")


@pytest.mark.parametrize("order", ["native native", "native python", "python native"])
def test_either_command_resumes_the_other(cli, noisy_model, order):
    first, second = ({"native": native, "python": cli}[name] for name in order.split())
    noisy_model(epochs=4, seed=5)
    first("train -c noisy.nntxt -o parts --seed 3")
    noisy_model(epochs=8, seed=5)
    assert "Resuming from parts/results_current_4.nnp" in second("train -c noisy.nntxt -o parts -r")
    cli("train -c noisy.nntxt -o whole --seed 3")
    same_runs("parts", "whole")


def test_stored_weights_count_only_as_param(cli, line_model):
    cli("train -c line.nntxt -o first")
    compare(cli, "-c first/results.nnp")
    compare(cli, "-c line.nntxt -p first/results_current_3.nnp -C cpu")


def test_mistakes(cli, noisy_model, line_model):
    noisy_model(epochs=1)
    native("train -c noisy.nntxt -o run")
    Path("noisy.csv").write_text("x__0,x__1,x__2,y\n1,2,3,nan\n")
    assert "changed since the checkpoint" in native_fails("train -c noisy.nntxt -o run -r")
    assert "NaN at iteration 1, in epoch 1" in native_fails("train -c noisy.nntxt -o other")
    assert "none of the parameters" in native_fails("train -c line.nntxt -p run/results.nnp -o other")
    assert "is a file" in native_fails("train -c line.nntxt -o line.csv")
    Path("line.csv").write_text("z\n1\n")
    assert "reads 'x', but the data has only ['z']" in native_fails("train -c line.nntxt -o other")


def write_reader(shape, uri="data.csv", settings=""):
    """A model whose weights end as a sum of the samples, in which each batch has a factor of its own."""
    sizes = ", ".join(map(str, shape))
    Path("m.nntxt").write_text(f"""
        training_config {{ max_epoch: 2 iter_per_epoch: 9 }}
        dataset {{ name: "d" uri: "{uri}" batch_size: 2 {settings} }}
        network {{ name: "n"
          variable {{ name: "x" type: "Buffer" shape {{ dim: [-1, {sizes}] }} }}
          variable {{ name: "w" type: "Parameter" shape {{ dim: [2, {sizes}] }}
                      initializer {{ type: "Constant" }} }}
          variable {{ name: "y" type: "Buffer" }}
          function {{ type: "Mul2" input: ["x", "w"] output: "y" }} }}
        optimizer {{ name: "o" network_name: "n" dataset_name: "d"
          solver {{ type: "Sgd" sgd_param {{ lr: {2 * np.prod(shape)} }} lr_decay: 0.8 }}
          data_variable {{ variable_name: "x" }} loss_variable {{ variable_name: "y" }}
          parameter_variable {{ variable_name: "w" learning_rate_multiplier: 1 }} }}""")


TABLES = {
    "plain": "x__0,x__1\n1.5,-2\n3e1,.25\n5,6.\n",
    "spreadsheet": '\ufeffSome title\r\n\r\n"x__0:a";x__1;#note;\r\n'
    '1.234,5;\u22122;"a;""b\r\nc"\r\n; ;\r\n3,5;1 000;\r\n',
    "declared": "sep=|\nx__1|x__0\n1|2\n3|4\n",
    "tabs": '# made today\nx__0\tx__1\t#\n"1,234.5"\t 2 \tnote\n3\t4\n\x1a',
    "old-mac": "x__0,x__1\r1,2\r3,4",
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(cli, name):
    write_reader([2])
    Path("data.csv").write_bytes(TABLES[name].encode("utf-16" if name == "tabs" else "utf-8"))
    compare(cli, "-c m.nntxt")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "x\n",
        "1,2\n3,4\n",
        "x,y\n1,2\n3\n",
        "x,y\n1,cat\n",
        "x,y\n,1\n2,3\n",
        'x\n1\n"2\n',
        "x,x\n1,2\n",
        "#x\n1\n",
        "aV",  # These two look like EBCDIC.
        "\nEZcbE!]",
        "x;y\n1.234;5\n",
        "x\n" + "1\n" * 20 + "1\0\n",
        "PK\3\4",
    ],
)
def test_wrong_tables_get_the_same_message(cli, text):
    write_reader([1])
    Path("data.csv").write_text(text)
    ours, theirs = native_fails("train -c m.nntxt -o a"), cli.fails("train -c m.nntxt -o b")
    assert ours.partition("data.csv': ")[2] == theirs.partition("data.csv': ")[2] != ""


def write_images(suffix, mode, count=5):
    Path("pictures").mkdir()
    for index in range(count):
        pixels = np.random.RandomState(index).randint(0, 256, (9, 10, 4), np.uint8)
        image = (
            Image.fromarray(pixels[..., 0] * np.uint16(200)) if mode == "I;16" else Image.fromarray(pixels)
        )
        image = (
            image.quantize(16)
            if mode == "PA"
            else image.convert("RGB").quantize(4)
            if mode == "P"
            else image.convert(mode)
        )
        image.save(f"pictures/é{index}{suffix}")
    Path("data.csv").write_text(
        "x\n" + "".join(f"pictures\\é{index}{suffix}\n" for index in range(count)), "cp1252"
    )


def skip_without_decoder():
    if "this build reads" in native_errors("train -c m.nntxt -o probe"):
        pytest.skip("nbla_utils was built without libpng or libjpeg")


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_images_are_turned_upright(cli, suffix):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        shape = (4, 5, 3) if orientation < 5 else (5, 4, 3)
        pixels = np.random.RandomState(orientation).randint(0, 256, shape, np.uint8)
        Image.fromarray(pixels).save(f"{orientation}{suffix}", exif=exif)
    Path("data.csv").write_text("x\n" + "".join(f"{number}{suffix}\n" for number in range(1, 9)))
    write_reader([3, 4, 5])
    skip_without_decoder()
    compare(cli, "-c m.nntxt")


def test_grey_among_colour_is_refused_by_name(cli):
    Image.new("RGB", (2, 2)).save("a.png")
    Image.new("L", (2, 2)).save("b.png")
    Path("data.csv").write_text("x\na.png\nb.png\n")
    write_reader([3, 2, 2])
    skip_without_decoder()
    assert "b.png': it is grey, but 'a.png' is colour" in native_fails("train -c m.nntxt -o run")


@pytest.mark.parametrize(("encoding", "taken"), [("utf-8", "UTF-8"), ("cp1252", "ISO-8859-1")])
def test_a_path_that_is_not_found_comes_with_the_encoding(cli, encoding, taken):
    Path("data.csv").write_text("x,#note\ncafé.npy,the name of the thing and the rest in the end\n", encoding)
    write_reader([1])
    message = native_fails("train -c m.nntxt -o run")
    assert "line 2, column 'x'" in message
    assert f"café.npy'; the table was read as {taken}" in message


@pytest.mark.parametrize(
    ("suffix", "mode", "channels"),
    [
        *(
            (".png", mode, size)
            for mode, size in {
                "1": 1,
                "L": 1,
                "I;16": 1,
                "LA": 2,
                "P": 3,
                "PA": 4,
                "RGB": 3,
                "RGBA": 4,
            }.items()
        ),
        (".jpg", "L", 1),
        (".jpg", "RGB", 3),
    ],
)
def test_images(cli, suffix, mode, channels):
    write_images(suffix, mode)
    write_reader([channels, 9, 10], settings="shuffle: true")
    skip_without_decoder()
    compare(cli, "-c m.nntxt")
    damaged = Path(f"pictures/é3{suffix}")
    damaged.write_bytes(damaged.read_bytes()[:-30])
    assert re.search("line 5, column 'x'.*damaged", native_fails("train -c m.nntxt -o other"))


def test_cells_that_name_arrays(cli):
    np.save("a.npy", np.asfortranarray(noise(2, 3)).astype(">f8"))
    np.savetxt("b.csv", noise(2, 3, seed=1), delimiter=";")
    Path("data.csv").write_text("x__0,x__1\na.npy,b.csv\nb.csv,b.csv\nb.csv,a.npy\n")
    write_reader([2, 2, 3])
    compare(cli, "-c m.nntxt")


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
@pytest.mark.parametrize("settings", ["shuffle: true", "no_image_normalization: true"])
def test_caches(cli, suffix, settings):
    samples = np.random.RandomState(0).randint(0, 256, (7, 1, 2, 3), np.uint8)
    runs = [[part, np.zeros(len(part))] for part in np.split(samples, [3, 6])]
    write_cache("a.cache", "part", suffix, ["x", "label"], runs, durable=False)
    write_reader([1, 2, 3], "nowhere.csv", f'cache_dir: "a.cache" {settings}')
    compare(cli, "-c m.nntxt")
    Path("a.cache/cache_index.csv").write_text(f"part_00000000_00000002{suffix},4\n")
    assert "promises 4 samples" in native_fails("train -c m.nntxt -o other")
