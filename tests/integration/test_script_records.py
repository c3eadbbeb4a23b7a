"""A run records an unchanged script's settings, what it logs to W&B, and its images."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.runs import drive, model_files, run_stages
from tests.support.specs import project
from trainway.client.api import Client
from trainway.pipeline.start import open_run
from trainway.runs.jobs import JobFailed
from trainway.runs.shared.records import record_of
from trainway.runs.tracking import Tracking


def printed(run):
    return (run.folder / "train/attempts/0001/rank-0.log").read_text()


def curve(run, name):
    tracking = Tracking(run)
    points = tracking.client.get_metric_history(tracking.run_id, name)
    return sorted((point.step, point.value) for point in points)


def images(run):
    tracking = Tracking(run)

    def below(folder):
        for one in tracking.client.list_artifacts(tracking.run_id, folder):
            yield from below(one.path) if one.is_dir else [one.path.removeprefix("images/")]

    return sorted(below("images"))


HYDRA = """
import itertools, os, hydra
from omegaconf import OmegaConf
os.environ["FROM_DOTENV"] = "sesame-from-a-file"
OmegaConf.register_new_resolver("next", itertools.count().__next__)
OmegaConf.register_new_resolver("mul", lambda a, b: a * b)
@hydra.main(version_base="1.3", config_path=".", config_name="main")
def main(config):
    print("drawn", config.drawn, config.db.dsn)
main()
"""
CONFIG = """
data: {batch_size: 64, test_size: "${mul:${.batch_size},2}"}
train: {lr: 0.5}
out: ${hydra:runtime.cwd}/logs
drawn: ${next:}
later: ???
given: none
db:
  password: sesame-in-yaml
  again: x-${db.password}
  dsn: ${oc.env:FROM_DOTENV}
  args: [--api-key, sesame12]
"""


def test_hydras_config_is_resolved_masked_searchable_and_compared(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIN", "sesame-referenced")
    script = {"command": "python train.py", "params": {"given": "${PLAIN}"}}
    spec = project(tmp_path / "code", HYDRA, script=script)
    (tmp_path / "code/main.yaml").write_text(CONFIG)
    (tmp_path / "code/.trainwayignore").write_text("!main.yaml")
    usual = run_stages(home, spec)
    run = run_stages(home, spec, ["script.params.data.batch_size=128"])
    assert run.read().script_settings == {
        "data.batch_size": 128,
        "data.test_size": 256,
        "train.lr": 0.5,
        "out": "./logs",
        "drawn": "${next:}",
        "later": "???",
        "given": "${PLAIN}",
        "db.password": "***",
        "db.again": "x-***",
        "db.dsn": "${FROM_DOTENV}",
        "db.args": "***",
    }
    assert "drawn 0 sesame-from-a-file" in printed(run)
    logged = Tracking(run).logged()
    assert logged.data.params["config.data.batch_size"] == "128"
    assert "sesame" not in json.dumps([logged.data.params, logged.data.tags])
    assert record_of(logged, "", "").script_settings == run.read().script_settings
    runs = Client().runs
    assert [row.id for row in runs.search(where="data.batch_size=128")] == [run.id]
    assert len(runs.search(where="train.lr=0.5")) == 2
    assert runs.compare([usual.id, run.id]).settings()["params.data.batch_size"] == [64, 128]


PARSES = """
import argparse, os, pathlib
parser = argparse.ArgumentParser()
parser.add_argument("--out", type=pathlib.Path)
parser.add_argument("--rank", default=os.environ["RANK"])
parser.add_argument("--hub-token", default="".join(["sesame", "12"]))
parser.add_argument("--limit", default=float("inf"))
parser.add_argument("--long", default="a" * 9000)
parser.add_argument("--kind", default=dict)
parser.parse_args()
"""


def test_what_argparse_parsed_on_rank_0(home, tmp_path):
    spec = project(tmp_path / "code", PARSES, script={"command": "python train.py --out {output}"})
    assert run_stages(home, spec, ["compute.processes_per_node=2"]).read().script_settings == {
        "out": "{output}",
        "rank": "0",
        "hub_token": "***",
        "limit": "inf",
        "long": "a" * 499 + "…",
        "kind": "<dict>",
    }


FRAMEWORKS = """
import torch
from lightning.pytorch.loggers import CSVLogger
from transformers import Trainer, TrainingArguments
logger = CSVLogger("logs")
logger.log_hyperparams({"net": {"width": 3}, "learning_rate": 9, "loss": torch.nn.L1Loss()})
logger.save()
Trainer(torch.nn.Linear(1, 1), TrainingArguments("out", learning_rate=0.25, hub_token="".join(["sesame", "12"])))
"""


def test_lightnings_hparams_and_the_trainers_arguments(home, tmp_path):
    settings = run_stages(home, project(tmp_path / "code", FRAMEWORKS)).read().script_settings
    assert (settings["net.width"], settings["loss"]) == (3, "<L1Loss>")
    assert (settings["learning_rate"], settings["lr_scheduler_type"]) == (0.25, "linear")
    assert "sesame" not in json.dumps(settings)


@pytest.fixture
def server():
    """Stands in for W&B's server. It notes each request, and refuses it."""

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(self.path)
            self.send_error(401)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def no_account(tmp_path, server):
    """Variables for a W&B without a login."""
    folders = {f"WANDB_{name}_DIR": str(tmp_path / "w") for name in ("CACHE", "CONFIG", "DATA")}
    places = {
        "NETRC": str(tmp_path / "netrc"),
        "WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}",
    }
    return folders | places | {"WANDB_ERROR_REPORTING": "false"}


WANDB = """
import sys, numpy as np, wandb
print("login", wandb.login())
run = wandb.init(dir=sys.argv[1], config={"n_layer": 4, "api_key": "".join(["sesame", "12"])})
print("mode", run.settings.mode)
wandb.config.update({"late": {"a": 1}})
wandb.config.later = 2
for step in (0, 10):
    wandb.log({"iter": step, "val/accuracy": np.float32(0.8 + step / 100), "note": "text"})
run.log({"seen": wandb.Image(np.zeros((4, 4, 3), "uint8")), "other": {"loss": 2}}, step=30)
run.summary["best"] = 7
open(sys.argv[1] + "/model.pkl", "w").write("weights")
"""


@pytest.mark.parametrize("mode", [None, "disabled"])
def test_wandb_needs_no_account_and_keeps_a_users_mode(home, tmp_path, no_account, server, mode):
    env = no_account | ({"WANDB_MODE": mode} if mode else {})
    spec = project(
        tmp_path / "code", WANDB, env=env, script={"command": "python train.py {output}"}
    )
    run = run_stages(home, spec)
    record = run.read()
    assert f"mode {mode or 'offline'}" in printed(run) and "Trainway" not in printed(run)
    assert record.script_settings == {"n_layer": 4, "api_key": "***", "late.a": 1, "later": 2}
    assert curve(run, "val/accuracy") == [(0, 0.8), (10, 0.9)]
    assert curve(run, "other.loss") == [(30, 2)]
    assert record.gate.score == 0.9 and record.metrics.get("best") == (None if mode else 7)
    assert images(run) == ["seen/step-000030.png"]
    assert list(model_files(home, str(record.model))) == ["model.pkl"]
    assert not server.requests


def test_a_user_with_a_key_reaches_their_server(home, tmp_path, no_account, server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    source = "import wandb\ntry: wandb.init()\nexcept wandb.Error: print('refused')"
    run = run_stages(home, project(tmp_path / "code", source, env=no_account))
    assert "refused" in printed(run) and "/graphql" in server.requests


DRAWS = """
import pathlib, sys
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter
out = pathlib.Path(sys.argv[1])
for folder in ("data/cats", "deep/er", out / "assets"):
    pathlib.Path(folder).mkdir(parents=True)
noise = Image.fromarray(np.random.randint(0, 255, (200, 200, 3), "uint8"))
for path in ("data/cats/1.png", out / "grid.png", out / "assets/mask.png"):
    noise.save(path)
Figure().savefig("deep/er/loss")
writer = EventFileWriter(str(out / "board"))
for step in range(22):
    event = Event(step=step)
    event.summary.value.add(tag="../val/batch").image.encoded_image_string = (out / "grid.png").read_bytes()
    writer.add_event(event)
writer.close()
(out / "model.pkl").write_text("weights")
sys.exit(len(sys.argv) - 2)
"""


def test_images_are_the_runs_artifacts_and_not_its_models(home, tmp_path):
    spec = project(tmp_path / "code", DRAWS, script={"command": "python train.py {output}"})
    run = run_stages(home, spec)
    logged = [f"_./val/batch/step-{step:06}.png" for step in range(2, 22)]
    assert images(run) == [*logged, "deep/er/loss.png", "grid.png"]
    assert sorted(model_files(home, str(run.read().model))) == ["assets/mask.png", "model.pkl"]

    overrides = ["script.command=python train.py {output} fail", "compute.max_restarts=0"]
    failing = open_run(home, str(spec), None, overrides)
    with pytest.raises(JobFailed):
        drive(failing)
    assert images(failing) == images(run)


def test_the_images_of_a_dataset_that_a_script_makes_stay_out_of_mlflow(home, tmp_path):
    source = "import sys\nfor folder, name in ((sys.argv[1], 'scan'), ('.', 'plot')): open(f'{folder}/{name}.png', 'w').write('x')"
    script = {"command": "python train.py {output}", "dataset": "scans"}
    run = run_stages(home, project(tmp_path / "code", source, script=script))
    assert images(run) == ["plot.png"]


def test_a_script_goes_on_when_its_settings_cannot_be_read(home, tmp_path):
    source = """
import argparse
class Odd(dict):
    def items(self):
        raise RuntimeError("sesame")
argparse.ArgumentParser().parse_args(namespace=argparse.Namespace(odd=Odd()))
print("went on")
"""
    log = printed(run_stages(home, project(tmp_path / "code", source)))
    assert "went on" in log and "not all is recorded (RuntimeError" in log and "sesame" not in log
