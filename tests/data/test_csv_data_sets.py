"""CSV files as people save them give the batches of a clean one, or a message with the line."""

import io

import numpy as np
import pytest

from nbla.formats.table import spreadsheet_text
from nbla.formats.text import decode
from nbla.utils.create_cache import CreateCache
from nbla.utils.data_iterator import data_iterator_cache, data_iterator_csv_dataset
from nbla.utils.data_source_loader import load
from nbla.utils.image_utils import imsave

CLEAN = "x__0,x__1,y:label;no;yes,#note\n1.5,-2,1,café\n1234.5,0.125,0,\n"
GERMAN = 'x__0;x__1;"y:label;no;yes";#note\n1,5;-2;1;café\n1.234,5;0,125;0;\n'
SAVED = {
    "clean": CLEAN.encode(),
    "byte order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "code page": CLEAN.encode("cp1252"),
    "semicolons and decimal commas": GERMAN.encode(),
    "declared separator": ("sep=;\n" + GERMAN).encode(),
    "quoted decimal commas": b'x__0,x__1,y\n"1,5",-2,1\n"1234,5","0,125",0\n',
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("-", "\N{MINUS SIGN}").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n,,,\n")).encode(),
    "empty columns": ("," + CLEAN.replace("\n", ",,\n,")).encode(),
    "title": ("Measurements,,,\nExported,2024\n" + CLEAN).encode(),
    "wide title": ("One, two, three, four, five\n\n" + CLEAN).encode(),
    "no last newline": CLEAN.rstrip().encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content)
        with data_iterator_csv_dataset(path, 1, stop_exhausted=True, **options) as iterator:
            columns = zip(*iterator, strict=True)
            return {k: np.concatenate(v).tolist() for k, v in zip(iterator.variables, columns, strict=True)}

    return read


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms(read, form):
    assert read(SAVED[form]) == {"x": [[1.5, -2], [1234.5, 0.125]], "y": [[1], [0]]}


@pytest.mark.parametrize("content", [b"x\n1.5\n2\n", b"x\n1,5\n2\n", b"My data\nx:a;b\n1.5\n2\n"])
def test_a_single_column(read, content):
    assert read(content) == {"x": [[1.5], [2]]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"x,y\n", "no rows below the header"),
        (b"1,2\n3,4\n", "line 1 holds values"),
        (b"x,y\n1,2\n3\n5,6\n", "line 3 has 1 values, but the header on line 1 has 2"),
        (b"x;y\n1\n3\n", "line 2 has 1 values"),
        (b"x,y\n1,2\n3,4,5\n", "line 3 has 3 values"),
        (b"x,y\n1,2\n\n,4\n", "line 4, column 'x': the cell is empty"),
        (b"x,y\nn/a,n/a\n1,2\n", "line 2, column 'x': 'n/a' is not a number"),
        (b"x\nnone\n1\n", "line 2, column 'x': 'none' is not a number"),
        (b"x,y\n1,2\n1_0,2\n", "line 3, column 'x': '1_0' is not a number"),
        (b"x;y\n1,234;2\n", "line 2, column 'x': '1,234' could mean 1234 or 1.234"),
        (b"x;y\n1.234;2\n", "could mean"),
        (b'x,#note\n1,"open\n2,b\n', "line 2: a quotation mark is never closed"),
        (b"x,note\n1,fine\n", "put # before its name"),
        (b"x,x\n1,2\n", "columns 1 and 2 of the header are both named 'x'"),
        (b"x,y\na.png,1\n7,2\n", "line 3, column 'x': expected the name of an image"),
        (b"x,y\n1,2\n\0\0", "line 3 holds a zero byte"),
        (b"PK\x03\x04", "save it as CSV"),
    ],
)
def test_broken_files(read, content, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("café", "utf-8"), ("café", "cp1252"), ("学習データの画像", "cp932"), ("собака", "cp1251")],
)
def test_paths_as_windows_writes_them(read, tmp_path, name, encoding):
    (tmp_path / "images").mkdir()
    imsave(tmp_path / "images" / f"{name}.PNG", np.array([[0, 255]], np.uint8))
    content = f"x:image,y\r\n.\\images\\{name}.PNG,3\r\n".encode(encoding)
    assert read(content) == {"x": [[[[0, 1]]]], "y": [[3]]}
    assert read(content, normalize=False)["x"] == [[[[0, 255]]]]


@pytest.mark.parametrize("with_file_cache", [False, True])
def test_a_missing_or_damaged_file_is_named_with_its_line(read, tmp_path, with_file_cache):
    np.save(tmp_path / "a.npy", np.zeros(2))
    with pytest.raises(FileNotFoundError, match=r"line 3, column 'x'.*b\.npy"):
        read(b"x\na.npy\nb.npy\n", with_file_cache=with_file_cache)
    np.save(tmp_path / "b.npy", np.array([{}, {}]))
    with pytest.raises(ValueError, match=r"line 3, column 'x'.*b\.npy.*Object arrays"):
        read(b"x\na.npy\nb.npy\n", with_file_cache=with_file_cache)


@pytest.mark.parametrize("content", [b"1.5,2\n3,4\n", b"\xef\xbb\xbf1,5;2\r\n\r\n3;4", b"1.5\t2\n3\t4\n"])
def test_matrices(content):
    assert load(".csv")(io.BytesIO(content)).tolist() == [[1.5, 2], [3, 4]]


def test_a_vector_is_in_the_order_of_its_indices(read):
    assert read(b"x__1,x__10,x__2,x__0\n1,10,2,0\n") == {"x": [[0, 1, 2, 10]]}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1",
        "é",
        "x\né\n",
        "猫",
        "a\xa0b",
        "~{ab~}",
        "+AGE-",
        "é\x1a",
        "é,<meta charset=cp1252>",
        "x\n" * 10**5 + "é",
    ],
    ids=lambda text: ascii(text[-30:]),
)
def test_ascii_and_utf8_are_read_as_such(text):
    assert decode(text.encode()).text == text


def test_a_path_that_is_not_found_comes_with_the_encoding(read):
    with pytest.raises(FileNotFoundError, match=r"line 2, column 'x'.*größer\.png.*read as cp125.*as UTF-8"):
        read("x\ngrößer.png\n".encode("cp1252"))


@pytest.mark.parametrize("number", [0.1, 1700000001.5, 1e-60, 1e60, 2**24 + 1, 2**53 + 1])
def test_numbers_keep_their_digits_through_the_caches(read, tmp_path, number):
    expected = [[1]] * 150 + [[number]]  # The first file of the cache has only what float32 holds.
    assert read(b"x\n" + b"1\n" * 150 + str(number).encode()) == {"x": expected}
    CreateCache(tmp_path / "table.csv").create(tmp_path / "cache")
    assert data_iterator_cache(tmp_path / "cache", 151).next()[0].tolist() == expected


@pytest.mark.parametrize("with_file_cache", [False, True])
def test_grey_among_colour_is_refused_by_name(read, tmp_path, with_file_cache):
    imsave(tmp_path / "a.png", np.zeros((2, 2, 3), np.uint8))
    imsave(tmp_path / "b.png", np.zeros((2, 2), np.uint8))
    with pytest.raises(ValueError, match=r"line \d(?=.*'a.png' is colour)(?=.*'b.png' is grey)"):
        read(b"x\na.png\nb.png\n", with_file_cache=with_file_cache)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_cache_records_the_order_of_its_rows(tmp_path, shuffle):
    table = "x\n" + "\n".join("0123456")
    (tmp_path / "table.csv").write_text(table)
    CreateCache(tmp_path / "table.csv", shuffle=shuffle).create(tmp_path / "cache")
    rows = data_iterator_cache(tmp_path / "cache", 7).next()[0].ravel()
    assert np.loadtxt(tmp_path / "cache/order.csv", delimiter=",").tolist() == [
        [*pair] for pair in enumerate(rows)
    ]
    assert (tmp_path / "cache/original.csv").read_text() == table


def test_a_csv_file_becomes_a_cache(tmp_path):
    (tmp_path / "table.csv").write_bytes(SAVED["clean"])
    CreateCache(tmp_path / "table.csv").create(tmp_path / "cache")
    x, y = data_iterator_cache(tmp_path / "cache", 2).next()
    assert (x.tolist(), y.tolist()) == ([[1.5, -2], [1234.5, 0.125]], [[1], [0]])


def test_text_stays_text_in_a_spreadsheet():
    cells = ["=1+1", " @A1", "-2+3", "-2", "a"]
    assert [spreadsheet_text(cell) for cell in cells] == ["'=1+1", "' @A1", "'-2+3", "-2", "a"]
