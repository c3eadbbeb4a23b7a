import hashlib
import http.server
import re
import shutil
import threading
from pathlib import Path

import fsspec

from tests.support.errors import raises
from trainway.data.sources import download
from trainway.data.sources.download import hub_settings
from trainway.pipeline.start import open_run
from trainway.recipes.data_kinds import register
from trainway.servers.addresses import free_port
from trainway.spec.model import Data


def add(home, source, name="set", **options):
    return register(
        home, name, Data(source=source if isinstance(source, list) else str(source)), **options
    )


def test_downloads_are_verified_cached_and_show_progress(home, colours, tmp_path, web):
    archive = shutil.make_archive(tmp_path / "www/a", "zip", colours)
    content = (tmp_path / "www/a.zip").read_bytes()
    url, calls = f"{web.url}/a.zip#md5={hashlib.md5(content).hexdigest()}", []
    assert (
        add(home, url, progress=lambda *call: calls.append(call)).digest
        == add(home, archive).digest
    )
    assert ("Downloading a.zip", len(content), len(content)) in calls
    add(home, url)
    assert web.answers == [200]
    add(home, f"{web.url}/a.zip")
    add(home, f"{web.url}/a.zip")
    assert web.answers == [200, 200, 304]
    with raises("download.checksum_mismatch", "not 00"):
        add(home, f"{web.url}/a.zip#md5=00")
    with raises("download.refused", "404"):
        add(home, f"{web.url}/gone.zip")


def test_without_a_network_the_error_points_to_a_local_copy(home):
    with raises("download.no_answer", "--set data.source=PATH"):
        add(home, f"http://127.0.0.1:{free_port()}/a.tgz")


def test_without_a_network_no_run_is_started_and_the_hub_is_not_retried(home, monkeypatch):
    nowhere = f"http://127.0.0.1:{free_port()}"
    with raises("download.no_answer"):
        open_run(home, "digits", None, [f"data.source={nowhere}/a.tgz"])
    assert not (home / "runs").exists()
    monkeypatch.setenv("HF_ENDPOINT", nowhere)
    assert hub_settings() == {"HF_HUB_OFFLINE": "1"}


def test_a_download_that_is_cut_off_goes_on(home, colours, tmp_path, monkeypatch):
    whole, starts = Path(shutil.make_archive(tmp_path / "a", "zip", colours)).read_bytes(), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked = self.headers["If-Range"] == '"v1"' and re.search(r"\d+", self.headers["Range"])
            starts.append(start := int(asked[0]) if asked else 0)
            self.send_response_only(206 if start else 200)
            self.send_header("ETag", '"v1"')
            self.send_header("Content-Length", len(whole) - start)
            self.send_header("Content-Range", f"bytes {start}-{len(whole) - 1}/{len(whole)}")
            self.end_headers()
            self.wfile.write(whole[start : start + 60_000 * (len(starts) != 2)])

    monkeypatch.setattr(download, "RETRIES", 0)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.zip#sha256={hashlib.sha256(whole).hexdigest()}"
        with raises("download.no_answer"):
            add(home, url)
        assert add(home, url).digest == add(home, colours).digest
        server.shutdown()
    assert starts == [0, 59_999, 59_998, 119_997]


def test_a_store_of_fsspec_is_mirrored(home, colours, tmp_path):
    store, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    store.put(f"{colours}/", root, recursive=True)
    store.pipe(f"{root}/../../escaped.png", b"x")
    assert add(home, f"memory://{root}").digest == add(home, colours).digest
    store.rm(f"{root}/val/red", recursive=True)
    assert add(home, f"memory://{root}").splits == {"train": 36, "val": 14}
    with raises("download.refused", "nothing there"):
        add(home, "memory://nowhere")
    with raises("source.not_found", "file system", "nope"):
        add(home, "nope://a")
