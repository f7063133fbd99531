"""nnabla.utils.cli and nnabla.utils.progress: the command line as programs call it."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import nbla as nn
from nbla.utils.cli import cli as script
from nbla.utils.cli.conv_dataset import conv_dataset_command
from nbla.utils.cli.create_image_classification_dataset import create_image_classification_dataset_command
from nbla.utils.cli.create_object_detection_dataset import create_object_detection_dataset_command
from nbla.utils.cli.train import train_command
from nbla.utils.cli.utility import let_data_to_variable
from nbla.utils.data_iterator import data_iterator_cache
from nbla.utils.progress import configure_progress, progress


def test_the_file_runs_as_a_script(line_model):
    words = [sys.executable, script.__file__, "forward", "-c", "line.nntxt", "-o", "out", "-d"]
    assert subprocess.run([*words, "line.csv"], timeout=120).returncode == 0
    assert Path("out/output_result.csv").read_text().splitlines()[2] == "2,2.0,2.0"
    assert subprocess.run([*words, "absent.csv"], timeout=120).returncode == 1


def test_training_as_a_function_is_the_command(cli, line_model):
    cli("train -c line.nntxt -o typed")
    options = SimpleNamespace(config="line.nntxt", outdir=Path("-called"), resume=False, param=None, other=1)
    assert train_command(options) is True
    reports = [Path(folder, "monitoring_report.yml").read_text() for folder in ("typed", "-called")]
    assert reports[0] == reports[1]


def test_a_cache_is_made_from_positional_options(line_model):
    conv_dataset_command(SimpleNamespace(source="line.csv", destination="-cache", force=True, shuffle=False))
    with data_iterator_cache("-cache", 5) as batches:
        assert batches.next()[0].ravel().tolist() == [1, 2, 3, 4, 5]


def test_options_may_be_text_or_numbers_and_are_checked(cli):
    Path("in/cat").mkdir(parents=True)
    Image.new("L", (8, 8)).save("in/cat/0.png")
    Path("in/cat/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    shared = {"sourcedir": "in", "channel": "1", "width": 4, "height": "4", "file1": "a.csv"}
    create_image_classification_dataset_command(SimpleNamespace(**shared, outdir="classes", shuffle=False))
    assert Image.open("classes/cat/0.png").size == (4, 4)
    boxes = SimpleNamespace(**shared, outdir="boxes", num_class="1", num_anchor=1, grid_size="2")
    create_object_detection_dataset_command(boxes)
    assert Path("boxes/a.csv").read_text().startswith("x:image,y:label,r:region\n./data/cat/0.png,")
    boxes.width = "wide"
    with pytest.raises(ValueError, match="--width: expected a whole number"):
        create_object_detection_dataset_command(boxes)


def test_an_input_takes_the_values_and_the_dtype_of_its_data():
    x = nn.Variable((2, 3), need_grad=True)
    let_data_to_variable(x, np.array([1, 2, 2**40 + 1]))
    assert (x.d.tolist(), x.need_grad) == ([[1, 2, 2**40 + 1]] * 2, False)
    with pytest.raises(
        ValueError, match=r"'image' has shape \(6,\), but the variable 'x' has shape \(2, 3\)"
    ):
        let_data_to_variable(x, np.zeros(6, np.uint8), data_name="image", variable_name="x")
    assert x.d[0, 2] == 2**40 + 1


def test_progress_reaches_a_file_and_a_callback(tmp_path):
    path, calls = tmp_path / "progress.txt", []
    configure_progress(str(path), lambda *news: calls.append(news))
    progress("Sorting", 0.125)
    assert path.read_text() == "Sorting (12.50%)"
    progress(None)
    configure_progress(None)
    progress("Unheard", 1)
    assert (path.read_text(), calls) == ("", [(None, 0), ("Sorting", 0.125), (None, 0)])
