"""Which failures of a download are worth a retry, and what a retry fetches."""

import http.server
import socket
import threading

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.support.errors import raises
from trainway.core.errors import BadInput, TransientError
from trainway.core.files import digest_of, read_json, write_json
from trainway.core.progress import silent
from trainway.data.sources import download
from trainway.execution.subprocesses import unwrap_reply
from trainway.runtime import replies


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers with the status that the path names, or 304 to the right ETag."""

    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response_only(
            304 if self.headers["If-None-Match"] == '"1"' else int(self.path[1:4])
        )
        self.end_headers()


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "transient"), [("503", True), ("429", True), ("404", False), ("200#md5=00", False)]
)
def test_only_an_unavailable_server_is_transient(server, tmp_path, path, transient):
    with pytest.raises(BadInput) as raised:
        download.download(f"{server.url}/{path}", tmp_path, silent)
    assert isinstance(raised.value, TransientError) == transient
    assert raised.value.exit_status == 2


def test_a_refused_connection_is_transient_even_in_a_subprocess_call(tmp_path, monkeypatch):
    write_json(tmp_path / "request.json", {})
    monkeypatch.setattr("sys.argv", ["program", str(tmp_path)])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/a.zip"
        replies.reply_to_call(lambda: download.download(url, tmp_path, silent))
    with raises("download.no_answer"):
        unwrap_reply(read_json(tmp_path / "reply.json"))


def test_a_secret_reaches_the_server_but_no_message(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    with raises("download.refused", "403") as raised:
        download.download(server.url + "/403?key=${KEY}", tmp_path, silent)
    assert server.paths == ["/403?key=hunter2"]
    assert "hunter2" not in str(raised.value)


def test_a_download_of_the_first_release_is_revalidated(server, tmp_path):
    url = f"{server.url}/500.csv"
    folder = tmp_path / digest_of(url)[:32]
    write_json(folder / ".receipt.json", {"If-None-Match": '"1"'})
    (folder / "500.csv").write_text("kept")
    assert download.download(url, tmp_path, silent).read_text() == "kept"


def test_a_store_that_drops_the_connection_is_resumed(tmp_path, monkeypatch):
    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/a.bin", b"0123456789")
    starts, cat_file = [], MemoryFileSystem.cat_file

    def flaky(self, path, start, end):
        starts.append(start)
        if len(starts) in (1, 3):
            raise ConnectionResetError("reset")
        return cat_file(self, path, start, end)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", flaky)
    monkeypatch.setattr(download, "BLOCK_BYTES", 4)
    url = f"memory://{tmp_path.name}/a.bin"
    with raises("download.no_answer", "reset"):
        download.download(url, tmp_path, silent)
    assert download.download(url, tmp_path, silent).read_bytes() == b"0123456789"
    download.download(url, tmp_path, silent)
    assert starts == [0, 0, 4, 4, 8]
