"""The attributes through which nnabla's programs read and extend the table of a CsvDataSource."""

from pathlib import Path

import numpy as np
import pytest

from nbla.utils.data_iterator import data_iterator
from nbla.utils.data_source_implements import CsvDataSource
from nbla.utils.image_utils import imsave


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shade in (51, 102):
        imsave(f"{shade}.png", np.full((2, 2), shade, np.uint8))
    Path("d.csv").write_text("#note;x__1:b;image;x__0:a\nfirst;1,5;51.png;2\nsecond;3;102.png;4\n")


def test_the_table_is_described_without_its_comments():
    source = CsvDataSource("d.csv")
    assert source._filename == "d.csv"
    assert source._rows == [["1.5", "51.png", "2"], ["3", "102.png", "4"]]
    assert source._columns == [("x", "1", "b"), ("image", None, None), ("x", "0", "a")]
    assert [element["label"] for element in source._variables_dict["x"]] == ["b", "a"]
    assert source._variables_dict["image"] == {"label": None, "value": None}


def test_a_subclass_adds_a_column():
    class Numbered(CsvDataSource):
        def __init__(self):
            super().__init__("d.csv", normalize=True)
            for number, row in enumerate(self._rows):
                row.append(str(number))
            self._columns.append(("number", None, None))
            self._variables_dict["number"] = {"label": None, "value": None}
            self._variables = tuple(self._variables_dict)

    with data_iterator(Numbered(), 2) as batches:
        x, image, number = batches.next()
    assert (x.tolist(), number.tolist()) == ([[2, 1.5], [4, 3]], [[0], [1]])
    np.testing.assert_allclose(image[:, 0, 0, 0], [0.2, 0.4], 1e-6)


def test_changed_and_added_rows_reach_the_samples():
    source = CsvDataSource("d.csv")
    source._rows = [source._rows[1], source._rows[1], ["7", "51.png", "8"]]
    source._size = 3
    source.reset()
    assert [source.next()[0] for _ in range(3)] == [[4, 3], [4, 3], [8, 7]]
    source._rows[0].append("9")
    with pytest.raises(ValueError, match="4 cells, but _columns has 3"):
        source._get_data(0)
