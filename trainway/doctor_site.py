"""Proving a cluster's profile with a small job on two nodes."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace

from trainway import launcher_settings
from trainway.doctor import Checks, Finding, all_reduce_finding
from trainway.environments.definition import Environment, define
from trainway.errors import TrainwayError
from trainway.home import Home
from trainway.progress import silent
from trainway.runs.jobs import JobFailed, JobFiles
from trainway.runs.run import new_run_id
from trainway.runtime import brisk
from trainway.runtime.job import Job, Topology
from trainway.spec import model
from trainway.targets.cluster.environments import await_job
from trainway.targets.cluster.target import ClusterTarget
from trainway.targets.profile import Profile

SECONDS = 300
REMEDY = "Check the profile's modules and env, above all GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME."


class _Trial:
    def __init__(self, home: Home, profile: Profile) -> None:
        self.home, self.target = home, ClusterTarget(profile, home)
        launcher = profile.launcher or "torchrun"
        self.compute = model.Compute(
            nodes=2, processes_per_node=1, launcher=launcher, time_limit=f"{SECONDS}s"
        )
        self.shape = Topology(2, 1, 1, self.target.describe(self.compute).device)
        self.failed = False

    def unless_failed(self, check: Callable[[], Finding]) -> Callable[[], Finding]:
        def checked() -> Finding:
            if self.failed:
                return Finding("not tried", "absent", "Mend the failure above first.")
            self.failed = True
            finding = check()
            self.failed = False
            return finding

        return checked

    def scheduler(self) -> Finding:
        self.target.provision(self.compute, self.shape)
        return Finding(f"{self.target.profile.kind} would take a job on two nodes")

    def storage(self) -> Finding:
        self.library = self.target.library()
        return Finding(f"{self.target.profile.storage} takes files")

    def environment(self) -> Finding:
        needs = ["torch", "numpy", *launcher_settings.packages(self.compute)]
        definition = define(model.Environment(), needs, self.home)
        self.built: Environment = self.target.build_environment(definition, self.compute, silent)
        torch = next(pin for pin in self.built.packages if pin.startswith("torch=="))
        return Finding(f"{self.built.python} imports {torch} on a node")

    def all_reduce(self) -> Finding:
        target, python = self.target, self.built.python
        folder = target.path(f"doctor/{new_run_id()}")
        program = [*brisk.command(python, "training.all_reduce"), "result.json"]
        job = Job("doctor", "all-reduce", folder, python, self.library, program, self.shape)
        job = replace(
            job, env=target.profile.env, seconds=SECONDS, **launcher_settings.for_job(self.compute)
        )
        await_job(target, folder, target.submit(job), "", silent)
        (files := JobFiles(target, folder)).poll()
        if (outcome := files.outcome(1)) and outcome["error"]:
            raise TrainwayError(JobFailed(outcome["error"]).headline, f"{REMEDY} See {folder}.")
        if not outcome or outcome["state"] != "succeeded":
            raise TrainwayError(f"The job did not finish: {target.site.last_lines(folder)}", REMEDY)
        return all_reduce_finding(json.loads(target.read(f"{folder}/result.json")), REMEDY)


def site_checks(home: Home, profile: Profile) -> Checks:
    trial = _Trial(home, profile)
    checks = trial.scheduler, trial.storage, trial.environment, trial.all_reduce
    return {check.__name__.replace("_", "-"): trial.unless_failed(check) for check in checks}
