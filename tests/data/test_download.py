"""Downloads from a server that the test starts on the loopback interface."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import URLError

import pytest

from nbla.utils.data_iterator import data_iterator_csv_dataset
from nbla.utils.download import download

FILES = {
    "/set/table.csv": b"x,y\nmatrix.csv,1\n",
    "/set/matrix.csv": b"1,2\n",
    "/cut": b"abc",
    "/stall": b"a",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in FILES:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(FILES[self.path]) + (self.path in ("/cut", "/stall")))
        self.end_headers()
        self.wfile.write(FILES[self.path])
        if self.path == "/stall":
            self.server.done.wait(60)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.done = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.done.set()
        server.shutdown()


def test_a_file_is_fetched_once(server, tmp_path):
    url = f"{server.url}/set/matrix.csv"
    assert download(url, open_file=False) is None
    with download(url) as file:
        assert (file.name, file.read()) == (str(tmp_path / "nnabla_data" / "matrix.csv"), b"1,2\n")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("path", "message"), [("/cut", "after 3 of 4 bytes"), ("/stall", "timed out"), ("/none", "404")]
)
def test_a_failure_leaves_the_folder_as_it_was(server, tmp_path, path, message):
    (tmp_path / "old").write_bytes(b"old")
    for name in ("old", "new"):
        with pytest.raises(URLError, match=message) as failure:
            download(
                server.url + path,
                tmp_path / name,
                allow_overwrite=True,
                timeout=0.3 if path == "/stall" else 60,
            )
        assert server.url + path in str(failure.value)
    assert os.listdir(tmp_path) == ["old"]
    assert (tmp_path / "old").read_bytes() == b"old"


def test_a_data_set_on_a_server(server):
    with data_iterator_csv_dataset(f"{server.url}/set/table.csv", 1) as iterator:
        assert [array.tolist() for array in iterator.next()] == [[[[1, 2]]], [[1]]]
