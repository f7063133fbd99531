import csv
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nbla as nn
import nbla.functions as F
from nbla.utils.save import save

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def save_executor(path, x, outputs, **settings):
    network = {"name": "n", "batch_size": x.shape[0], "outputs": outputs, "names": {"x": x}}
    executor = {"name": "e", "network": "n", "data": ["x"], "output": list(outputs), **settings}
    save(path, {"networks": [network], "executors": [executor]})


def test_the_manual_leads_from_images_to_predictions(cli):
    rng = np.random.RandomState(0)
    for label, name in enumerate(["cat", "dog"]):
        Path("photos", name).mkdir(parents=True)
        for index in range(22):
            pixels = rng.randint(0, 150, (20 + index, 30, 3))
            pixels[..., label] += 100
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{name}/{index}.jpg")
    found = re.findall(
        r"```(\w+)\n(.*?)```", MANUAL.read_text("utf-8").split("## Without Python")[0], re.DOTALL
    )
    blocks = dict(found)
    Path("model.nntxt").write_text(blocks["protobuf"])
    commands = blocks["sh"].splitlines()
    assert len(commands) == 4
    for command in commands:
        cli(command.removeprefix("nbla "))
    header, *rows = table("predictions/output_result.csv")
    assert header == ["x:image", "y:label", "p__0", "p__1"]
    assert len(rows) == 9 and {row[1] for row in rows} == {"0", "1"}
    assert all(float(row[2 + int(row[1])]) > 0.9 for row in rows)


@pytest.mark.parametrize("flags", ["", "-b 3", "-b 16", "-b -1"])
def test_each_row_gets_its_own_result(cli, line_model, flags):
    nn.parameter.set_parameter("w", nn.Variable.from_numpy_array(np.array([[2, -0.5]], np.float32)))
    nn.save_parameters("w.h5")
    cli(f"forward -c line.nntxt -p w.h5 -d line.csv -o out {flags}")
    expected = [[str(x), str(2.0 * x), str(-0.5 * x)] for x in range(1, 6)]
    assert table("out/output_result.csv") == [["x", "y__0", "y__1"], *expected]


def test_a_shuffled_cache_keeps_rows_and_results_together(cli, line_model):
    cli("conv_dataset -S line.csv line.cache")
    cli("forward -c line.nntxt -d line.cache -o out")
    values = np.array(table("out/output_result.csv")[1:], float)
    assert sorted(values[:, 0]) == [1, 2, 3, 4, 5] != values[:, 0].tolist()
    assert (values[:, 0] == values[:, 1]).all()


def test_text_stays_text(cli, line_model):
    notes = ["=1+1", "+cmd|' /C calc'!A0", "@SUM(A1)", "-2+3", "-2", "a;=b", "café"]
    lines = ["x;#note", *(f'-{index},5;"{note}"' for index, note in enumerate(notes))]
    Path("data.csv").write_bytes("\r\n".join(lines).encode("utf-16"))
    cli("forward -c line.nntxt -d data.csv -o out")
    rows = table("out/output_result.csv")[1:]
    assert [row[1] for row in rows] == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert rows[1] == ["-1.5", "'+cmd|' /C calc'!A0", "-1.5", "-1.5"]
    content = Path("out/output_result.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbf") and b'"a;=b"' in content


def test_pictures_are_rounded_down_and_named_from_a_table_outside_the_folder(cli):
    Path("data.csv").write_text("x__0,x__1\n0.999,0.1\n")
    x = nn.Variable((1, 2))
    save_executor("m.nnp", x, {"y": F.reshape(x, (1, 1, 1, 2))})
    for folder, name in (("out", "out/0_0000/0.png"), ("=out", "./=out/0_0000/0.png")):
        cli(f"forward -c m.nnp -d data.csv --outdir={folder} -f ../results.csv")
        assert table("results.csv")[1][-1] == name
        assert np.array(Image.open(name)).tolist() == [[254, 25]]


def test_images_and_matrices_become_files(cli):
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3) * 5
    Image.fromarray(pixels).save("=a.png")
    Path("data.csv").write_text("x\n=a.png\n")
    x = nn.Variable((2, 3, 4, 4))
    shapes = {"picture": (3, 4, 4), "matrix": (6, 8), "planes": (2, 6, 4)}
    save_executor("m.nnp", x, {name: F.reshape(x, (2, *shape)) for name, shape in shapes.items()})
    cli("forward -c m.nnp -d data.csv -o out --result_outdir files")
    header, row = table("out/output_result.csv")
    assert header == ["x", "picture", "matrix", "planes__0", "planes__1"]
    assert row[:3] == ["./=a.png", "./files/0_0000/0.png", "./files/1_0000/0.csv"]
    planes = pixels.transpose(2, 0, 1)
    np.testing.assert_array_equal(Image.open(Path("out", row[1])), pixels)
    np.testing.assert_allclose(
        np.loadtxt(Path("out", row[2]), delimiter=","), planes.reshape(6, 8) / 255, 1e-6
    )
    np.testing.assert_array_equal(Image.open(Path("out", row[4])), planes.reshape(2, 6, 4)[1])
    cli("forward -c m.nnp -d data.csv -o out --replace_path -f other.csv")
    assert table("out/other.csv")[1][0] == str(Path.cwd() / "=a.png")

    x = nn.Variable((2, 4, 4, 3))
    save_executor("last.nnp", x, {"y": x * 2})
    assert "has shape (2, 3, 4, 4)" in cli.fails("forward -c last.nnp -d data.csv -o out")
    assert table("out/output_result.csv") == [header, row]


@pytest.mark.parametrize(("kind", "expected"), [("mean", 4), ("std", 1)])
def test_repeated_evaluations_are_summarised(cli, kind, expected):
    x = nn.Variable((1, 1))
    save_executor("m.nnp", x, {"y": F.dropout(x, 0.5) + 3}, num_evaluations=400, repeat_evaluation_type=kind)
    Path("data.csv").write_text("x\n1\n")
    cli("forward -c m.nnp -d data.csv -o out")
    assert float(table("out/output_result.csv")[1][1]) == pytest.approx(expected, abs=0.2)


def test_forward_refuses_to_lose_or_ignore_a_file(cli, line_model):
    assert "would replace the data set" in cli.fails("forward -c line.nntxt -d line.csv -o . -f line.csv")
    nn.parameter.set_parameter("other", nn.Variable((1,)))
    nn.save_parameters("other.h5")
    assert "holds none of the parameters" in cli.fails("forward -c line.nntxt -p other.h5 -d line.csv -o out")


def test_infer(cli, line_model):
    np.array([3, 200], np.uint8).tofile("in.bin")
    cli("infer -c line.nntxt -t uint8 -b 2 -o out in.bin")
    assert np.fromfile("out_0.bin", np.float32).tolist() == [3, 3, 200, 200]
    assert "200." in cli("infer -c line.nntxt -t uint8 -b -1 in.bin")
    assert "takes 4 bytes" in cli.fails("infer -c line.nntxt in.bin")
    assert "a file for each of the inputs ['x']" in cli.fails("infer -c line.nntxt in.bin in.bin")
