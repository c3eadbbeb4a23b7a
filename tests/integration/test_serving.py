"""`trainway serve`, with a real server, registry and model."""

import base64
import io
import json
import re
import resource
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from html import unescape
from pathlib import Path

import httpx
import pandas
import psutil
import pytest
from mlflow.pyfunc.scoring_server.client import ScoringServerClient
from PIL import Image

from app.serve import admission
from tests.support.accounts import listening, status_for_stranger
from tests.support.processes import cli, processes_of, wait_for
from tests.support.recipes import write_spec
from tests.support.runs import predicted, run_stages
from tests.support.serving import assert_same_answers, metric, serving
from trainway import Client
from trainway.core.errors import BadInput
from trainway.models.registry import Registry

NETWORK = """
import os, pathlib, time
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes, width=4):
        if pathlib.Path(os.environ.get("FLAGS", ""), f"broken-{width}").exists():
            raise RuntimeError("this network is broken")
        super().__init__(nn.Conv2d(3, width, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, num_classes))

    def forward(self, x):
        while pathlib.Path(os.environ.get("FLAGS", ""), "hold").exists():
            time.sleep(0.02)
        if "FLAGS" in os.environ and (x.flatten(1).min(1).values > 2).any():
            raise ValueError("white is not allowed")
        return super().forward(x)
"""


def png(colour, size=8):
    Image.new("1" if colour == 0 else "RGB", (size, size), colour).save(file := io.BytesIO(), "png")
    return file.getvalue()


RED, BLUE = png("red"), png("blue")


def train_two(home, folder, colours):
    (folder / "network.py").write_text(NETWORK)
    train = {"epochs": 10, "batch_size": 12, "image_size": 8, "lr": 3e-2}
    settings = {"data": {"source": colours}, "model": {"name": "network:Net"}, "train": train}
    spec = write_spec(folder, "image", settings, 1)
    for width in (4, 6):
        run_stages(home, spec, [f"model.args.width={width}"])
    Registry(home).promote("spec", 1)
    return home


@pytest.fixture(scope="module")
def trained(new_home, tmp_path_factory, colours):
    return train_two(new_home(), tmp_path_factory.mktemp("project"), colours)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return tmp_path_factory.mktemp("flags")


@pytest.fixture(scope="module")
def server(trained, flags):
    with serving(trained, "spec@champion", env={"FLAGS": str(flags)}) as client:
        yield client


@contextmanager
def held(flags):
    """The model does not answer until the block ends."""
    (flags / "hold").touch()
    try:
        yield
    finally:
        (flags / "hold").unlink()


def labels(answer):
    assert answer.status_code == 200, answer.text
    return [row["label"] for row in answer.json()["predictions"]]


def test_each_form_of_request_gets_the_answers_of_predict(server, trained, colours):
    files = [colours / "val/red/0.png", colours / "val/blue/0.png"]
    contents, expected = [file.read_bytes() for file in files], predicted(trained, "spec/1", files)
    texts = [base64.encodebytes(content).decode() for content in contents]
    as_curl = {"content-type": "application/x-www-form-urlencoded"}
    raw = server.post("/predict", content=contents[0], headers=as_curl).json()
    assert (raw["model"], raw["version"]) == ("spec", 1)
    assert_same_answers(raw["predictions"], expected[:1])
    for request in (
        {"files": [("any", (f"{n}.csv", content)) for n, content in enumerate(contents)]},
        {"json": {"images": texts}},
        {"content": json.dumps([{"image": text} for text in texts]), "headers": as_curl},
    ):
        assert_same_answers(server.post("/predict", **request).json()["predictions"], expected)
    (row,) = server.post("/predict?probabilities=true", content=RED).json()["predictions"]
    assert set(row["probabilities"]) == {"red", "green", "blue"}

    client = ScoringServerClient(server.base_url.host, server.base_url.port)
    client.ping()
    frame = client.invoke(pandas.DataFrame({"image": texts})).get_predictions()
    assert list(frame) == ["label", "probability"]
    assert list(frame.label) == [row["label"] for row in expected]


def test_the_example_of_its_docs_works(server):
    commands = re.search(r'id="commands">(.*?)</pre>', server.get("/docs").text, re.S)[1]
    output = subprocess.check_output(unescape(commands).partition("\n")[0] + " -s", shell=True)
    assert json.loads(output)["predictions"][0]["label"]


def test_one_bad_input_fails_alone(server):
    contents = [RED, b"no image", png("white"), RED[:45], png(0, 9000), BLUE]
    answer = server.post("/predict", files=[("files", (f"{n}", c)) for n, c in enumerate(contents)])
    assert labels(answer) == ["red", None, None, None, None, "blue"]
    errors = [row.get("error") for row in answer.json()["predictions"]]
    assert errors[1:3] == ["not an image in a known format", "ValueError: white is not allowed"]
    assert "truncated" in errors[3] and "64,000,000 pixels" in errors[4]


def test_bad_requests_are_refused_with_their_cause(server):
    before = metric(server, "trainway_errors_total", status="400")
    for request, status, cause in (
        ({"content": b"text"}, 400, "not an image"),
        ({"json": {"image": "/etc/passwd"}}, 400, "base 64"),
        ({"content": png(0, 9000)}, 413, "64,000,000 pixels"),
        ({"content": iter([bytes(2**20)] * 33)}, 413, "32 MiB"),
        ({"content": RED, "params": {"new_tokens": 3}}, 400, "language model"),
    ):
        answer = server.post("/predict", **request)
        assert (answer.status_code, cause in answer.json()["error"]["cause"]) == (status, True)
    assert metric(server, "trainway_errors_total", status="400") == before + 3
    assert server.post("/predict", content=RED, headers={"host": "evil.test"}).status_code == 403
    with socket.create_connection((server.base_url.host, server.base_url.port)) as connection:
        head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
        connection.sendall(head)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_waiting_requests_are_batched_and_those_over_the_limit_are_turned_away(server, flags):
    batches, count = metric(server, "trainway_batch_size_count"), admission.MAX_REQUESTS
    reds = metric(server, "trainway_predictions_total", label="red", version="1")
    with ThreadPoolExecutor(count) as pool:
        with held(flags):
            sent = [
                pool.submit(server.post, "/predict", content=(RED, BLUE)[n % 2])
                for n in range(count)
            ]
            wait_for(lambda: metric(server, "trainway_requests_under_way") == count)
            refused = server.post("/predict", content=RED)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert [labels(one.result())[0] for one in sent] == ["red", "blue"] * (count // 2)
    assert metric(server, "trainway_batch_size_count") - batches < count / 4
    assert (
        metric(server, "trainway_predictions_total", label="red", version="1") == reds + count / 2
    )


def test_a_caller_who_gives_up_leaves_the_queue(server, flags):
    with held(flags):
        with pytest.raises(httpx.ReadTimeout):
            server.post("/predict", content=RED, timeout=0.5)
        wait_for(lambda: metric(server, "trainway_requests_under_way") == 0, 20)
    assert labels(server.post("/predict", content=BLUE)) == ["blue"]


def test_a_killed_model_is_started_again_for_the_request_that_it_had(server, flags):
    with ThreadPoolExecutor() as pool:
        with held(flags):
            sent = pool.submit(server.post, "/predict", content=RED)
            wait_for(lambda: metric(server, "trainway_requests_under_way"))
            (child,) = psutil.Process(server.process.pid).children()
            child.kill()
        assert labels(sent.result()) == ["red"]


def test_it_follows_the_alias_with_no_failed_request(server, trained, flags):
    registry, stop, seen = Registry(trained), threading.Event(), []

    def keep_asking():
        while not stop.wait(0.02):
            answer = server.post("/predict", content=RED)
            seen.append((answer.status_code, answer.json().get("version")))

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            registry.promote("spec", 2)
            wait_for(lambda: (200, 2) in seen)
            (flags / "broken-4").touch()
            registry.rollback("spec")
            wait_for(lambda: server.get("/health").json()["problem"])
            health = server.get("/health").json()
            assert (health["status"], health["version"]) == ("degraded", 2)
            assert "spec/1 does not load: RuntimeError: this network is broken" in health["problem"]
            registry.promote("spec", 2)
            wait_for(lambda: server.get("/health").json()["status"] == "ok")
        finally:
            stop.set()
        asking.result()
    assert set(seen) <= {(200, 1), (200, 2)}
    assert len(psutil.Process(server.process.pid).children()) == 1
    assert metric(server, "trainway_request_seconds_count", version="2") == seen.count((200, 2))


def test_another_account_is_refused_and_the_served_version_is_not_deleted(server, trained):
    own = psutil.Process(server.process.pid)
    assert listening([own, *own.children()]) == {("127.0.0.1", server.base_url.port)}
    assert status_for_stranger(f"{server.base_url}/docs") == 401
    version = server.get("/health").json()["version"]
    Registry(trained).retire("spec")
    try:
        with pytest.raises(BadInput, match="being served"):
            Client(trained.root).delete("model", f"spec/{version}", dry_run=True)
    finally:
        Registry(trained).promote("spec", version)


def test_neither_a_stalled_prediction_nor_idle_connections_stop_it(trained, tmp_path):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    options = {"env": {"FLAGS": str(tmp_path)}, "preexec_fn": few_files}
    with serving(trained, "spec/1", "--timeout", 5, **options) as server, ExitStack() as stack:
        address = server.base_url.host, server.base_url.port
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(300)]
        assert labels(server.post("/predict", content=RED)) == ["red"]
        idle[-1].sendall(b"POST /pre")
        with held(tmp_path):
            (tmp_path / "broken-4").touch()
            assert server.post("/predict", content=RED).status_code == 504
        health = server.get("/health")
        assert (health.status_code, health.json()["status"]) == (503, "down")
        (tmp_path / "broken-4").unlink()
        wait_for(lambda: server.get("/health").status_code == 200)
        assert labels(server.post("/predict", content=BLUE)) == ["blue"]
        assert {one.recv(1) for one in idle} == {b""}


def test_with_a_token_it_needs_that_and_sigterm_drains(trained, tmp_path):
    refusal = cli("serve", "spec", "--host", "0.0.0.0", home=trained.root, status=2)
    assert "TRAINWAY_TOKEN" in refusal["error"]["advice"]
    env = {"TRAINWAY_TOKEN": "a long enough token", "FLAGS": str(tmp_path)}
    with serving(trained, "spec/1", "--log-inputs", "log", env=env) as server:
        assert server.get("/health").status_code == 200
        for header in ("", "Bearer wrong", "Basic ???"):
            for path in ("/metrics", "/docs"):
                assert server.get(path, headers={"authorization": header}).status_code == 401
        assert server.get("/docs", auth=("any", env["TRAINWAY_TOKEN"])).status_code == 200
        server.headers["authorization"] = f"Bearer {env['TRAINWAY_TOKEN']}"
        (child,) = psutil.Process(server.process.pid).children()
        with ThreadPoolExecutor() as pool:
            with held(tmp_path):
                sent = pool.submit(server.post, "/predict", content=RED)
                wait_for(lambda: metric(server, "trainway_requests_under_way"))
                for process in (server.process, child):  # as systemd does
                    process.send_signal(signal.SIGTERM)
                connections = psutil.Process(server.process.pid).net_connections
                wait_for(lambda: all(one.status != "LISTEN" for one in connections()))
            assert labels(sent.result()) == ["red"]
        assert server.process.wait(60) == 0
    assert not child.is_running()
    assert [file.read_bytes() for file in Path("log").iterdir()] == [RED]


@pytest.mark.release
def test_it_serves_on_while_the_registry_is_down(home, team, tmp_path, colours):
    train_two(home, tmp_path, colours)
    with serving(home, "spec") as server:
        team.down = True
        wait_for(lambda: server.get("/health").json()["status"] == "degraded")
        assert "registry" in server.get("/health").json()["problem"]
        assert labels(server.post("/predict", content=RED)) == ["red"]
        team.down = False
        Registry(home).promote("spec", 2)
        wait_for(lambda: server.get("/health").json()["version"] == 2)
        assert server.get("/health").json()["status"] == "ok"
    assert processes_of(home.root) == []
