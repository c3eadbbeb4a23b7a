"""Records a release for the tests that protect it: `python -m tests.support.record_release CHECKOUT`.

CHECKOUT is the released commit, with its own `.venv`. Only its command and its flows write the home.

`homes/release-VERSION.tar.xz` has `home`, with the runs of `CALLS` and `LATER_CALLS`, and `interrupted`,
whose driver and job were killed after a checkpoint. Its `project` has their sources, and `deployment.json`,
a schedule as Prefect stored it. `homes/release-VERSION.json` lists the release's interface, and
`homes/predictions-release-VERSION.json` what its models predict.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.support import interface, old_homes, recipes
from tests.support.annotated import write_coco
from tests.support.data import VERSE, orders, write_images, write_tiny_models
from tests.support.processes import cli, processes_of, servers_up, start_cli, wait_for
from tests.support.sweeps import toy
from trainway.core.privacy import turn_telemetry_off

ONE_PROCESS = {"processes_per_node": 1, "threads": 1}
SPECS = {
    "colours": {
        "data": {"source": "images"},
        "model": {"name": "small-cnn", "args": {"width": 4, "dropout": 0.3}},
        "train": {"epochs": 15, "batch_size": 12, "image_size": 8, "lr": 1e-2, "augment": True},
    },
    "orders": {
        "recipe": "tabular",
        "data": {"source": "orders.csv", "label": "late"},
        "model": {"name": "linear"},
        "train": {"folds": 2},
    },
    "lines": {
        "recipe": "language",
        "data": {"source": "lines.txt"},
        "model": {"name": "./models/gpt2", "pretrained": False},
        "train": {"epochs": 1, "batch_size": 4, "sequence_length": 16},
    },
}
# By run id: the flow, and its parameters.
CALLS = {
    "image": ("train", {"spec": "colours.yaml"}),
    "skipped": ("retrain", {"spec": "colours.yaml"}),
    "evaluation": ("evaluate", {"model": "colours@champion", "source": "images"}),
    "prediction": ("predict", {"model": "colours@champion", "inputs": ["images/red"]}),
    "tabular": ("train", {"spec": "orders.yaml"}),
    "language": ("train", {"spec": "lines.yaml"}),
    "sweep": ("sweep", {"spec": "toy.yaml"}),
    "scale": ("scale", {"spec": "toy.yaml", "overrides": ["scale.ranks=1,2"]}),
    "challenger": ("train", {"spec": "toy.yaml"}),
    "failed": ("train", {"spec": "toy.yaml", "overrides": ["script.params.quality=-1"]}),
}
# The first release had none of this: a user's own recipe, and a run's name, tags and note.
LATER_CALLS = {"own": ("train", {"spec": "own/spec.yaml"})}
ANNOTATIONS = ["--name", "the first", "--tag", "team=vision", "--note", "Why it ran."]
# The first two releases stored these as `train.watch` and `train.earlier_sizes`.
STORED_OVERRIDES = ["train.validate=false", "train.progressive_sizes=[6]"]
LONGER = ["train.epochs=200", "train.checkpoint_steps=100", "train.checkpoints_kept=9"]
CALL_FLOWS = """
import importlib, json, sys
for run_id, (name, parameters) in json.loads(sys.argv[1]).items():
    flow = getattr(importlib.import_module(f"flows.{name}"), name)
    state = flow(**parameters, run_id=run_id, return_state=True)
    assert state.is_completed() != (run_id == "failed"), (run_id, state)
"""
# The first two releases had neither boxes nor a log of corrections.
LATER_DATASETS = """
import trainway
data = trainway.Client(quiet=True).data
data.register("coco", name="boxes")
data.relabel(data.register("images", name="corrected"), {"red/0.png": "blue"})
"""
STORED_FIELDS = (
    "name entrypoint parameters parameter_openapi_schema enforce_parameter_schema pull_steps path "
    "job_variables work_pool_name concurrency_options tags paused"
)
# Commands whose JSON is recorded. They run in the archive's `project`.
PRINTED = [
    "runs",
    "data list",
    "data show colours",
    "data show orders",
    "data diff colours 1 1",
    "models list",
    "clean --dry-run",
    "train colours.yaml --dry-run",
]
PREDICTED = [
    "colours@champion images/red/0.png images/green/1.png images/blue/2.png",
    "orders@champion orders.csv",
    "lines@champion the --new-tokens 8",
    "sums@champion own/a.txt",
]


def write_project():
    write_images(Path("images"), 10)
    write_coco(Path("coco").absolute(), {"train": 6, "val": 3})
    orders(60).to_csv("orders.csv", index=False)
    Path("lines.txt").write_text("".join(f"{n}: {VERSE}\n" for n in range(20)))
    write_tiny_models(Path("models"), ["gpt2"], width=8)
    for name, spec in SPECS.items():
        Path(f"{name}.yaml").write_text(json.dumps(spec | {"compute": ONE_PROCESS}))
    toy(0.1, 0.2)
    (own := Path("own").absolute()).mkdir()
    recipes.write_spec(own, "tasks:Sums", recipes.own(own, None).spec | {"name": "sums"}, ranks=1)


def interrupt(home, python):
    """Start a run, and kill its driver and its job once it has a checkpoint, as a power cut would."""
    call = {
        "interrupted": ("train", {"spec": "colours.yaml", "overrides": LONGER + STORED_OVERRIDES})
    }
    driver = start_cli("-c", CALL_FLOWS, json.dumps(call), program=python, stdout=None, stderr=None)
    folder = home / "runs/interrupted"
    wait_for(lambda: any(folder.glob("train/checkpoints/*/complete.json")), 900)
    job = [process for process in processes_of(home) if process.cwd().startswith(str(folder))]
    for end in (psutil.Process.suspend, psutil.Process.kill):  # so that none sees another die
        for process in (psutil.Process(driver.pid), *job):
            with suppress(psutil.NoSuchProcess):
                end(process)
    driver.wait()
    assert not any(folder.glob("train/attempts/*/exit.json"))


def store_schedule(api, trainway):
    """Write the deployment that `schedule add` makes, and return what `schedule list` prints."""
    httpx.patch(f"{api}/work_pools/trainway", json={"is_paused": True}).raise_for_status()
    settings = [f"--set={one}" for one in STORED_OVERRIDES]
    cli("schedule", "add", "often", "colours.yaml", "--every=10s", *settings, program=trainway)
    stored = httpx.get(f"{api}/deployments/name/retrain/often").raise_for_status().json()
    kept = {name: stored[name] for name in STORED_FIELDS.split()}
    kept["concurrency_limit"] = stored["global_concurrency_limit"]["limit"]
    kept["schedules"] = [
        {"schedule": one["schedule"], "active": one["active"]} for one in stored["schedules"]
    ]
    Path("deployment.json").write_text(json.dumps(kept, indent=1))
    return cli("schedule", "list", program=trainway)


def printed_keys(command):
    """The JSON keys that `command`, given a command's words, prints in the archive's project."""
    printed = {line: command(*line.split()) for line in PRINTED}
    printed["status"] = [command("status", run_id) for run_id in (*CALLS, "interrupted")]
    return {line: sorted(interface.keys_in(value)) for line, value in printed.items()}


def record(checkout, scratch):
    python, trainway = checkout / ".venv/bin/python", checkout / ".venv/bin/trainway"
    asked = "import sys, trainway; print(trainway.__version__, sys.base_prefix)"
    version, base = subprocess.check_output([python, "-P", "-c", asked], text=True).split()
    name, folder = f"release-{version}", scratch / "written"
    home, own = folder / "home", (checkout / ".venv", base, checkout)
    (folder / "project").mkdir(parents=True)
    os.chdir(folder / "project")
    os.environ.update(TRAINWAY_HOME=str(home), PREFECT_HOME=str(scratch / "prefect"))
    write_project()
    with servers_up(home, program=trainway) as urls:
        subprocess.run([python, "-c", CALL_FLOWS, json.dumps(CALLS | LATER_CALLS)], check=True)
        subprocess.run([python, "-c", LATER_DATASETS], check=True)
        cli("models", "approve", "lines", "1", program=trainway)  # which has hardly learned
        cli("annotate", "image", *ANNOTATIONS, program=trainway)
        interrupt(home, python)
        schedules = store_schedule(urls["prefect"], trainway)
    for unwanted in ("prefect", "logs"):  # megabytes of Prefect's pages, and the servers' logs
        shutil.rmtree(home / unwanted)
    (home / "secret").unlink()
    old_homes.pack(folder, old_homes.FOLDER / f"{name}.tar.xz", old_homes.places(folder, *own))

    copy = scratch / "copy"
    old = old_homes.unpack(name, copy, old_homes.places(copy, *own))
    os.chdir(copy / "project")
    found = json.loads(subprocess.check_output([python, "-P", interface.__file__, checkout]))
    found["json"] = printed_keys(lambda *words: cli(*words, home=old.root, program=trainway))
    found["json"]["schedule list"] = sorted(interface.keys_in(schedules))
    predicted = {
        line: cli("predict", *line.split(), home=old.root, program=trainway) for line in PREDICTED
    }
    (old_homes.FOLDER / f"predictions-{name}.json").write_text(json.dumps(predicted) + "\n")
    (old_homes.FOLDER / f"{name}.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    turn_telemetry_off()
    os.environ["LOGNAME"] = "someone"  # MLflow's name for a run's user
    # tempfile's own names may have an underscore, which reports escape and so hide from `pack`.
    (scratch := Path(tempfile.gettempdir(), uuid.uuid4().hex)).mkdir()
    try:
        record(Path(sys.argv[1]).resolve(), scratch)
    finally:
        shutil.rmtree(scratch)
