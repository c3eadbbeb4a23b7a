"""Finding a run's processes, and checking what a disturbed run has left."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.processes import processes_of, wait_for
from trainway.models.registry import Registry
from trainway.runs.tracking import Tracking
from trainway.runtime import checkpoint_files


def role_of(process):
    if fork := re.fullmatch(r"trainway-([a-z]+)(\d*)", process.name()):
        role = {"launch": "launcher", "wrap": "wrapper"}.get(fork[1], fork[1])
        return f"{role} {fork[2]}".strip()
    words = " ".join(process.cmdline())
    roles = {"trainway.runtime.runner": "runner", "torch.distributed.run": "launcher"}
    if found := next((role for mark, role in roles.items() if mark in words), None):
        return found
    if process.environ().get("RANK") and "trainway.runtime.rank" in words:
        return f"wrapper {process.environ()['RANK']}"
    return f"rank {process.environ().get('RANK')}"


def process_of(run, role):
    """The oldest in this role, so not a rank's own workers."""

    def found():
        for process in sorted(psutil.process_iter(), key=lambda process: process.pid):
            with suppress(psutil.Error):
                if process.cwd().startswith(str(run.folder)) and role_of(process) == role:
                    return process

    return wait_for(found)


def kill_in(run, pid):
    """Kill the run's process that knows itself by this id. Slurm's nodes have ids of their own."""

    def matches(process):
        with suppress(psutil.Error, FileNotFoundError, ProcessLookupError):
            if run.id in process.cwd() and re.fullmatch(r"rank \d+", role_of(process)):
                status = Path(f"/proc/{process.pid}/status").read_text()
                return re.search(rf"^NSpid:.*\t{pid}$", status, re.MULTILINE)

    # The two nodes may give out the same id, and then either's rank will do.
    next(filter(matches, psutil.process_iter())).kill()


def step_saved(run):
    return checkpoint_files.step_reached(run.folder / "train")


def after_a_new_checkpoint(run, attempt):
    """Wait until this attempt has saved, and return that step."""
    folder = run.folder / f"train/attempts/{attempt:04}"
    wait_for(lambda: (folder / "rank-0.saver.json").exists())
    before = step_saved(run)
    return wait_for(lambda: step_saved(run) > before and step_saved(run))


def curve(run, name="train/loss"):
    tracking = Tracking(run)
    points = tracking.client.get_metric_history(tracking.run_id, name)
    return sorted((point.step, point.value) for point in points)


def counts(run):
    """The states of its MLflow runs, and the number of its model versions."""
    record, client = run.read(), Tracking(run).client
    tracked = client.search_runs(
        [record.mlflow.experiment_id], f"tags.`trainway.run_id` = '{run.id}'"
    )
    versions = Registry(run.home).versions(record.model.name)
    own = sum(version.tags["trainway.run_id"] == run.id for version in versions)
    return [found.info.status for found in tracked], own


def assert_one_of_each(run):
    assert counts(run) == (["FINISHED"], 1)
    assert processes_of(run.folder) == []


def agent_on(host, job_folder):
    """The first process of the pod with this host name that works on the job."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            words = " ".join(process.cmdline())
            is_agent = "pod_main" in words and words.endswith("/".join(job_folder.parts[-2:]))
            if (
                is_agent
                and Path(f"/proc/{process.pid}/root/etc/hostname").read_text().strip() == host
            ):
                return process
    raise LookupError(host)
