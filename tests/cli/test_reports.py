"""forward scores a classifier, and plot_series reads what train writes."""

import csv
from pathlib import Path

import pytest
from PIL import Image

import nbla as nn
import nbla.functions as F
from nbla.cli._checkpoint import RunState, read_report, write_report
from nbla.utils.save import save


def table(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def forward(cli, text, width=3, output="p"):
    """The model's scores are its inputs."""
    x = nn.Variable((2, width))
    network = {"name": "n", "batch_size": 2, "outputs": {output: F.identity(x)}, "names": {"x": x}}
    executor = {"name": "e", "network": "n", "data": ["x"], "output": [output]}
    save("m.nnp", {"networks": [network], "executors": [executor]})
    Path("d.csv").write_text(text)
    return cli("forward -c m.nnp -d d.csv -o out")


def test_the_scores_of_a_classifier(cli):
    rows = "9,0,0,0\n9,0,0,0\n0,9,0,0\n0,9,0,1\n0,9,0,2\n"
    assert "Accuracy of $^{ against y: 0.6000 (3 of 5)" in forward(cli, "x__0,x__1,x__2,y\n" + rows, 3, "$^{")
    assert table("out/output_result_confusion.csv")[1:] == [[*"0210"], [*"1010"], [*"2010"]]
    assert table("out/output_result_scores.csv")[:5] == [
        ["class", "precision", "recall", "F1", "samples"],
        ["0", "1.0000", "0.6667", "0.8000", "3"],
        ["1", "0.3333", "1.0000", "0.5000", "1"],
        ["2", "0.0000", "0.0000", "0.0000", "1"],
        ["mean", "0.4444", "0.5556", "0.4333", "5"],
    ]
    with Image.open("out/output_result_confusion.png") as picture:
        assert len(picture.convert("L").getcolors()) > 10


@pytest.mark.parametrize(
    ("text", "width", "expected"),
    [
        ("x,y,id\n0.9,1,7\n0.4,1,8\n0.1,0,9\n", 1, "against y: 0.6667 (2 of 3)"),
        ("x__0,x__1,y__0,y__1\n1,2,0,1\n1,2,1,0\n", 2, "against y: 0.5000 (1 of 2)"),
        ("x__0,x__1,y\n1,2,1\n1,2,2\n", 2, "not scored against y: it has 2 classes, but a label is 2"),
    ],
)
def test_other_kinds_of_label(cli, monkeypatch, text, width, expected):
    monkeypatch.setattr("nbla.cli._evaluation._draw", lambda *arguments: None)
    assert expected in forward(cli, text, width, "y'")


@pytest.mark.parametrize("text", ["x,y\n0.5,1\n0.5,0.25\n", "x,y\n3,1\n", "x\n0.5\n", "x,a,b\n0.5,1,0\n"])
def test_regression_and_unlabelled_data_get_no_scores(cli, text):
    assert "against" not in forward(cli, text, 1) and not list(Path("out").glob("output_result_*"))


def test_plot_series_reads_the_report_of_train(cli, line_model):
    cli("train -c line.nntxt -o run")
    cli("plot_series run run/monitoring_report.yml -l first -l second -o a.svg")
    assert all(name in Path("a.svg").read_text() for name in ("first: cost", "second: valid_error"))
    Path("bad.yml").write_text("0:\n  cost: high\n")
    assert "'bad.yml': line 2 must be" in cli.fails("plot_series bad.yml -o a.svg")


def test_a_report_is_read_as_it_was_written(tmp_path):
    history = {0: {"cost": 1e-5, 'a: "b"': float("-inf")}, 1: {"cost": 2.0}}
    write_report(tmp_path, RunState(0, history=history))
    expected = {"cost": {0: 1e-5, 1: 2.0}, 'a: "b"': {0: float("-inf")}}
    assert read_report(tmp_path / "monitoring_report.yml") == expected


def test_new_results_do_not_keep_the_scores_of_earlier_ones(cli):
    forward(cli, "x__0,x__1,x__2,y\n9,0,0,0\n")
    assert len(list(Path("out").glob("output_result_*"))) == 3
    forward(cli, "x__0,x__1,x__2\n9,0,0\n")
    assert not list(Path("out").glob("output_result_*"))
    Path("out/output_result_scores.csv").write_text("the user's own")
    forward(cli, "x__0,x__1,x__2\n9,0,0\n")
    assert Path("out/output_result_scores.csv").read_text() == "the user's own"
