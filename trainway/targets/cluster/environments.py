"""Environments on a cluster: built under its storage, and tried out on a node before their first use."""

import json
import shlex
import sys
from dataclasses import replace

from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.progress import Progress
from trainway.environments import build_script, cuda, snapshots
from trainway.environments.definition import Definition, Environment, without_upgrades
from trainway.environments.installed import EnvironmentReport
from trainway.runtime.faults import causes
from trainway.runtime.job import Job, JobState, Topology
from trainway.spec.fields import seconds_in
from trainway.spec.model import Compute
from trainway.targets.base import EnvironmentBuilder, JobStatus
from trainway.targets.cluster import batch_script
from trainway.targets.cluster.scheduler import ClusterScheduler, name_of

BUILD_SECONDS, TRIAL_SECONDS = 3600, 600


class ClusterEnvironments(EnvironmentBuilder):
    """Builds environments in the cluster's storage, or uses an existing interpreter or image."""

    def __init__(self, scheduler: ClusterScheduler) -> None:
        self.scheduler, self.storage = scheduler, scheduler.storage
        self.profile, self.site = scheduler.profile, scheduler.site

    def locate(self, definition: Definition) -> tuple[str, str | None]:
        return self._resolve(definition)[1], definition.image

    def refusal(self, definition: Definition) -> str | None:
        if definition.dockerfile or (definition.image or "").startswith("azureml:"):
            return "only Azure ML provides this. Build the image, and name it as environment.image."
        if definition.image and not self.profile.container:
            return "an image needs `container: pyxis` or `container: apptainer` in the profile."
        if definition.outside:
            return f"it names {definition.outside[0]}, but only its own folder goes to the cluster."
        return None

    def _resolve(self, definition: Definition) -> tuple[Definition, str]:
        """Return the definition as this cluster would build it, if at all, and the interpreter that results."""
        profile = self.profile
        if definition.image:
            return definition, "python3"
        if not definition.is_built:
            if profile.python:
                return definition, profile.python
            if not profile.ssh or (
                not self.storage.offline and self.site.call("exists", sys.executable)
            ):
                return definition, sys.executable
            definition = replace(
                definition, digest=digest_of(definition.needs), also=definition.needs
            )
        base: tuple[object, ...] = profile.python, profile.modules, profile.setup, profile.env
        if profile.gpus_per_node and (limit := cuda.limit_on_torch(definition, profile.cuda)):
            definition, base = replace(definition, also=(*definition.also, limit)), (*base, limit)
        definition = replace(definition, digest=digest_of([definition.digest, base]))
        return definition, self.storage.path(f"environments/{definition.digest[:32]}/bin/python")

    def build(self, definition: Definition, compute: Compute, progress: Progress) -> Environment:
        devices, ranks = self.profile.node_for(compute).devices, compute.processes_per_node
        # `auto` may come to one GPU, so the trial does not wait for a whole node to be free.
        if ranks == "auto":
            ranks = devices if self.profile.takes_whole_nodes else 1
        gpus = min(devices, ranks)
        seconds = seconds_in(compute.time_limit)  # which the site is known to allow
        needs_torch = any(name.startswith("torch") for name in definition.needs)
        definition, python = self._resolve(definition)
        if definition.also and not definition.is_built and (problem := definition.gap):
            raise BadInput(
                f"Cannot make an environment for the script: {problem}",
                code="environment.unknown_imports",
            )
        if definition.is_built or definition.also:
            self._install(definition, python.removesuffix("/bin/python"), compute, progress)
        library = self.storage.library()
        profile = self.profile
        lines = [
            *batch_script.set_up(profile),
            f"PYTHONPATH={shlex.quote(library)} {shlex.quote(python)} -B -m training.programs.inspect_environment -",
        ]
        # An existing environment may have changed since its last trial, and listing it is quick.
        listed = (
            "" if definition.image else self.site.run("bash", "-c", "\n".join(lines), cwd="/").out
        )
        tried = [definition.image, python, listed.splitlines()[-1:], gpus, profile.model_dump()]
        if compute.queue:  # whose nodes may have other GPUs or drivers
            tried.append(compute.queue)
        key = digest_of(tried)
        folder = self.storage.path(f"environments/trial-{key[:32]}")
        with self.storage.home.lock(f"trial-{key[:32]}"):
            if not self.site.call("exists", f"{folder}/passed"):
                program = [python, "-m", "training.programs.inspect_environment", "found.json"]
                shape = Topology(device="cuda" if gpus else "cpu")
                job = Job("environment", "trial", folder, python, library, program, shape, "none")
                job = replace(
                    job,
                    seconds=min(seconds, TRIAL_SECONDS),
                    max_restarts=compute.max_restarts,
                    env=profile.env,
                    image=definition.image,
                )
                options = profile.short_job_options(compute, gpus)
                job = replace(job, options=options | {"gpus": gpus})
                self._try_out(job, gpus, needs_torch, progress)
        found: EnvironmentReport = json.loads(self.storage.read(f"{folder}/found.json"))
        digest = (
            definition.digest
            if definition.is_built
            else digest_of([found["python"], without_upgrades(found["packages"])])
        )
        return Environment(
            digest=digest, python=python, packages=found["packages"], image=definition.image
        )

    def _try_out(self, job: Job, gpus: int, needs_torch: bool, progress: Progress) -> None:
        """Run the trial job, and raise `BadInput` unless the environment works on a compute node."""
        result, where = f"{job.folder}/found.json", job.image or job.python
        self.site.call("remove", result)
        for _ in range(1 + job.max_restarts):
            job_id = self.scheduler.submit_when_there_is_room(job, progress)
            label = "Trying the environment on a node"
            ended = self.scheduler.wait(job.folder, job_id, label, progress)
            if (has_result := self.storage.has_result(result, ended)) or not self._was_lost(
                job, ended
            ):
                break
        if not has_result:
            raise BadInput(
                f"The environment {where} does not run on a compute node:\n{self.site.last_lines(job.folder)}\n",
                "Check the profile's modules, setup and python, and that the nodes share its storage.",
                code="environment.unusable_python",
            )
        found: EnvironmentReport = json.loads(self.storage.read(result))
        has_torch = any(pin.startswith("torch==") for pin in found["packages"])
        if found["torch_error"] and (needs_torch or has_torch):
            cause = f"On {found['host']}, {where} cannot import torch: {found['torch_error']}."
            raise BadInput(
                cause,
                "Install it there, or give the spec an `environment`.",
                code="environment.missing_torch",
            )
        if has_torch and found["devices"] < gpus:
            seen = (
                f"torch on {found['host']} sees {found['devices']}. {found.get('cuda_error', '')}"
            )
            known = causes.recognise(seen)
            advice = "Check the driver, the modules and torch's build, or set compute.device=cpu."
            raise BadInput(
                f"The job asks for {gpus} {'GPU' if gpus == 1 else 'GPUs'} a node, but {seen}".strip(),
                known[0].advice if known else advice,
                code="target.device_unavailable",
            )
        self.site.write_texts(job.folder, {"passed": ""})

    def _was_lost(self, job: Job, ended: JobStatus) -> bool:
        """Tell whether a job has died as a whole, which says nothing about its environment."""
        records = sorted(self.storage.sizes(f"{job.folder}/attempts", r"/(start|exit)\.json$"))
        is_cut_short = bool(records) and records[-1].replace("start", "exit") not in records
        return ended.state in (JobState.LOST, JobState.PREEMPTED) or (
            ended.state is JobState.FAILED and is_cut_short
        )

    def _install(
        self, definition: Definition, folder: str, compute: Compute, progress: Progress
    ) -> None:
        site, profile, work = self.site, self.profile, f"{folder}.build"
        with self.storage.home.lock(f"environment-{definition.digest[:32]}"):
            if site.call("exists", marker := f"{folder}/{build_script.MARKER}"):
                return
            source = (
                self.storage.put(snapshots.take_snapshot(self.storage.home, definition.files))
                if definition.files
                else work
            )
            base = profile.python or (
                "python3" if profile.ssh or profile.modules else sys.executable
            )
            body = batch_script.shell_lines(profile)
            body += build_script.commands(
                definition, source, folder, base, f"{profile.storage}/cache/tools"
            )
            size = {
                "nodes": 1,
                "tasks_per_node": 1,
                "seconds": max(min(seconds_in(compute.time_limit), BUILD_SECONDS), 60),
            }
            options = profile.short_job_options(compute)
            request = batch_script.request_for(profile, options, name_of(work), **size)
            if profile.build == "job":
                request = self.scheduler.fitted(request, is_short=True)
            text = batch_script.script(self.scheduler.system, profile, request, work, body)
            site.write_texts(work, {"job.sh": text, "runner.log": ""})
            if profile.build == "job":
                job_id = self.scheduler.queue.submit(name_of(work), work, lambda: None)
                ended = self.scheduler.wait(work, job_id, build_script.LABEL, progress)
                is_built = self.storage.has_result(marker, ended)
            else:
                site.run_detached(work, lambda: progress(build_script.LABEL, 0, None))
                is_built = site.call("exists", marker)
            if not is_built:
                raise build_script.build_error(
                    definition, site.last_lines(work), f"{work}/runner.log"
                )
