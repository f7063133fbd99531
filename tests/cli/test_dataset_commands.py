import math
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nbla.utils.data_iterator import data_iterator_cache, data_iterator_csv_dataset

CREATE = "create_image_classification_dataset"
CLASSIFY = f"{CREATE} -i photos -c 1 -w 4 -g 4"
DETECT = "create_object_detection_dataset -i scenes -o out -n 3 -c 3 -w 16 -g 16 -d 8 -s false -f1 all.csv"


def picture(path, shade=200, size=(8, 4)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade,) * 3).save(path)


@pytest.fixture
def photos(cli):
    for shade, name in enumerate(["ant/a.bmp", "ant/a.png", "ant/more/b.PNG", "bee/a, b.png", "bee/c.png"]):
        picture(f"photos/{name}", 10 * (shade + 1))
    Path("photos/ant/._a.png").write_text("macOS leaves these")
    Path("photos/ant/notes.txt").write_text("not an image")


def everything(iterator):
    with iterator:
        return iterator.next()


def test_each_image_lands_in_one_file_with_its_class(cli, photos):
    cli(f"{CLASSIFY} -o out -s true -f1 a.csv -r1 70 -f2 lists/b.csv -r2 30")
    batches = [
        everything(data_iterator_csv_dataset(f"out/{name}", size, normalize=False))
        for name, size in (("a.csv", 3), ("lists/b.csv", 2))
    ]
    pairs = [(int(x.max()), int(y[0])) for batch in batches for x, y in zip(*batch, strict=True)]
    assert sorted(pairs) == [(10, 0), (20, 0), (30, 0), (40, 1), (50, 1)] != pairs
    assert Path("out/classes.csv").read_text() == "label,class\n0,ant\n1,bee\n"


@pytest.mark.parametrize(("mode", "column"), [("padding", [7, 44, 44, 7]), ("trimming", [50] * 4)])
def test_modes(cli, photos, mode, column):
    for _ in range(2):  # The second run must not take the first one's results for a class.
        cli(f"{CLASSIFY} -o photos/out -m {mode} -s false -f1 a.csv")
    assert np.array(Image.open("photos/out/bee/c.png"))[:, 0].tolist() == column
    assert Path("photos/out/a.csv").read_text().splitlines()[-2:] == ['"./bee/a, b.png",1', "./bee/c.png,1"]


@pytest.mark.parametrize(
    ("mode", "size", "frame"),
    [
        ("trimming", (32, 15), (5, 0, 27, 15)),
        ("trimming", (30, 45), (0, 12, 30, 33)),
        ("padding", (32, 15), (0, -3, 32, 18)),
        ("padding", (30, 45), (-18, 0, 49, 45)),
    ],
)
def test_an_image_is_framed_in_whole_pixels_then_resized_then_made_grey(cli, mode, size, frame):
    Path("photos/ant").mkdir(parents=True)
    image = Image.fromarray(np.random.RandomState(0).randint(0, 256, (size[1], size[0], 3), np.uint8))
    image.save("photos/ant/a.png")
    colour = np.array(image.crop(frame).resize((24, 16), Image.Resampling.BILINEAR))
    for channels, expected in ((3, colour), (1, colour @ [299, 587, 114] // 1000)):
        cli(f"{CREATE} -i photos -c {channels} -w 24 -g 16 -m {mode} -o out -f1 a.csv")
        np.testing.assert_array_equal(Image.open("out/ant/a.png"), expected)


def test_a_thin_image_is_padded_within_the_limit_on_pixels(cli, monkeypatch):
    monkeypatch.setattr("nbla.cli.image_datasets._MAX_PIXELS", 2**12)
    picture("photos/ant/a.png", 255, size=(100_000, 1))
    cli(f"{CLASSIFY} -m padding -o out -f1 a.csv")
    assert np.array(Image.open("out/ant/a.png")).any(axis=1).tolist() == [False, True, True, False]


def test_mistakes_with_images(cli, photos):
    assert "would replace source images" in cli.fails(f"{CLASSIFY} -o photos -f1 a.csv")
    assert "add up to 120" in cli.fails(f"{CLASSIFY} -o out -f1 a.csv -r1 80 -f2 b.csv -r2 40")
    assert "for each class" in cli.fails(f"{CREATE} -i photos/bee -c 1 -w 4 -g 4 -o out -f1 a.csv")
    Path("photos/bee/broken.jpg").write_text("not an image")
    assert "broken.jpg" in cli.fails(f"{CLASSIFY} -o out -f1 a.csv")


@pytest.mark.parametrize(
    ("mode", "region"),
    [
        ("resize", [0.6, 0.8, math.log(0.4), math.log(0.8)]),
        ("padding", [0.6, 0.9, math.log(0.4), math.log(0.4)]),
        ("trimming", [0.3, 0.8, math.log(0.6), math.log(0.8)]),
    ],
)
def test_boxes_follow_the_image(cli, mode, region):
    picture("scenes/a.jpg")
    picture("scenes/empty.png")
    Path("scenes/a.txt").write_text("2 0.3 0.4 0.2 0.4\n\n")
    cli(f"{DETECT} -a 1 -m {mode}")
    x, y, r = everything(data_iterator_csv_dataset("out/all.csv", 2))
    assert x.shape == (2, 3, 16, 16)
    assert y.tolist() == [[[2, -1], [-1, -1]], [[-1, -1], [-1, -1]]]
    np.testing.assert_allclose(r[0], [region + [0] * 4, [0] * 8], atol=1e-5)


def test_boxes_in_one_cell_take_different_anchors(cli):
    picture("scenes/a.png")
    Path("scenes/a.txt").write_text("0 0.7 0.3 0.5 0.5\n1 0.7 0.3 0.1 0.1\n2 0.7 0.3 0.1 0.1\n")
    assert "1 boxes were left out" in cli(f"{DETECT} -a 2 -m resize")
    assert Path("out/data/a_label.csv").read_text() == "-1,1\n-1,-1\n-1,0\n-1,-1\n"
    assert Path("out/anchors.csv").read_text() == "width,height\n0.1,0.1\n0.5,0.5\n"
    Path("scenes/a.txt").write_text("0 70 30 50 50\n")
    assert "a.txt': line 1 must give the box in fractions" in cli.fails(f"{DETECT} -a 2")


def test_a_cache_is_replaced_only_on_request_and_only_by_a_whole_one(cli, photos):
    cli(f"{CLASSIFY} -o out -s false -f1 a.csv")
    cli("conv_dataset out/a.csv a.cache")
    assert "pass --force" in cli.fails("conv_dataset out/a.csv a.cache")
    os.remove("out/bee/c.png")
    assert "c.png" in cli.fails("conv_dataset -F out/a.csv a.cache")
    x, y = everything(data_iterator_cache("a.cache", 5, normalize=False))
    assert (x[:, 0, 0, 0].tolist(), y.ravel().tolist()) == ([10, 20, 30, 40, 50], [0, 0, 0, 1, 1])
    Path("out/a.csv").write_text("x\n7\n")
    cli("conv_dataset -F out/a.csv a.cache")
    assert [path.name for path in Path("a.cache").glob("*.npy")] == ["cache_00000000_00000000.npy"]


def test_a_tar_holds_the_whole_data_set(cli, photos):
    Path("data.csv").write_text("x;y\nphotos\\ant\\a.png;0,5\nphotos/bee/c.png;1\nphotos/ant/a.png;2\n")
    cli("create_tar data.csv data.tar")
    names = ["data/000000000000_a.png", "data/000000000001_c.png"]
    with tarfile.open("data.tar") as archive:
        assert archive.getnames() == ["index.csv", *names]
        assert archive.extractfile("index.csv").read().decode() == "x,y\n{0},0.5\n{1},1\n{0},2\n".format(
            *names
        )
        assert archive.extractfile(names[1]).read() == Path("photos/bee/c.png").read_bytes()
