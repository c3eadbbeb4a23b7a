"""Environments on Kubernetes: an image as it is, or a venv that a job builds on the claim."""

import json
import re
import uuid
from dataclasses import replace

from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.progress import Progress
from trainway.environments import build_script, cuda, snapshots
from trainway.environments.definition import Definition, Environment, without_upgrades
from trainway.environments.installed import EnvironmentReport
from trainway.runtime.job import Job, JobOptions, Topology
from trainway.spec.model import Compute
from trainway.targets.base import EnvironmentBuilder, JobStatus
from trainway.targets.kubernetes.helper import Helper
from trainway.targets.kubernetes.images import base_image, base_python, has_gpu_default
from trainway.targets.kubernetes.scheduler import KubernetesScheduler
from trainway.targets.kubernetes.settings import MOUNT

BUILD_SECONDS = 3600
INSPECT = "training.programs.inspect_environment"


class KubernetesEnvironments(EnvironmentBuilder):
    """Provides an image's interpreter, or builds a venv for it on the claim."""

    def __init__(self, scheduler: KubernetesScheduler, helper: Helper) -> None:
        self.scheduler, self.storage, self.helper = scheduler, scheduler.storage, helper
        self.profile, self.site = scheduler.profile, scheduler.storage.site

    def locate(self, definition: Definition) -> tuple[str, str]:
        profile = self.profile
        if definition.image:
            return "python3", definition.image
        if not (wanted := self._to_build(definition)):
            return base_python(profile), base_image(profile)
        return self.storage.path(f"environments/{wanted.digest[:32]}/bin/python"), base_image(
            profile
        )

    def refusal(self, definition: Definition) -> str | None:
        if definition.dockerfile or (definition.image or "").startswith(("azureml:", "/")):
            return "pods start from a registry's image. Push one, and name it as environment.image."
        if definition.outside:
            return f"it names {definition.outside[0]}, but only its own folder goes to the cluster."
        return None if definition.is_built or self.profile.image else definition.gap

    def _to_build(self, definition: Definition) -> Definition | None:
        """Return the definition of the venv that is needed, or None if the image will do as it is."""
        profile = self.profile
        if definition.image or (profile.image and not definition.is_built):
            return None
        if not definition.is_built:
            definition = replace(definition, digest="")
        if not profile.image:  # A default image lacks the recipe's packages.
            inherit = definition.inherit or has_gpu_default(profile)
            definition = replace(definition, also=definition.needs, inherit=inherit)
        if profile.gpus_per_node and (limit := cuda.limit_on_torch(definition, profile.cuda)):
            definition = replace(definition, also=(*definition.also, limit))
        made_of = [definition.digest, definition.also, base_image(profile), profile.python]
        return replace(definition, digest=digest_of(made_of))

    def build(self, definition: Definition, compute: Compute, progress: Progress) -> Environment:
        self.helper.connect(progress)
        self.check_claim()
        python, image = self.locate(definition)
        options = self.profile.short_job_options(compute)
        if wanted := self._to_build(definition):
            self._install(wanted, python.removesuffix("/bin/python"), options, progress)
        found = self._inspect(python, image, options, progress)
        names = {pin.partition("==")[0] for pin in found["packages"]}
        needs = (re.split(r"[^\w-]", need)[0] for need in definition.needs)
        if "torch" in needs and "torch" not in names:
            raise BadInput(
                f"{python} in {image} has no torch.",
                "Name an image that has it, or give the spec an environment.requirements.",
                code="environment.missing_torch",
            )
        digest = digest_of([found["python"], without_upgrades(found["packages"])])
        return Environment(digest=digest, python=python, packages=found["packages"], image=image)

    def check_claim(self) -> None:
        """Raise `BadInput` unless pods can write in the storage folder."""
        probe = self.storage.path(f"scratch/{uuid.uuid4().hex}")
        try:
            self.site.write_texts(self.storage.path("scratch"), {probe.rpartition("/")[2]: "."})
            self.site.call("remove", probe)
        except OSError as error:
            folder = self.profile.root.removeprefix(MOUNT)
            raise BadInput(
                f"Pods cannot write in {folder} on the claim {self.profile.claim}: {error.strerror}.",
                "Set securityContext.fsGroup in the profile's `pod`, or a `storage` that their user owns.",
                code="target.storage_not_writable",
            ) from error

    def _inspect(
        self, python: str, image: str, options: JobOptions, progress: Progress
    ) -> EnvironmentReport:
        """Find the version of Python and the packages.

        Nothing is cached, since an image's tag may have moved.
        """
        if image == base_image(self.profile):
            done = self.site.run(python, "-m", INSPECT, "-", cwd=self.storage.library())
            if done.code:
                cause = f"{python} in {image} does not run Trainway's code: {done.error_text}."
                raise BadInput(
                    cause,
                    "Name a `python` of version 3.10 or newer in the profile.",
                    code="environment.unusable_python",
                )
            return json.loads(done.out.splitlines()[-1])
        folder = self.storage.path(f"environments/trial-{uuid.uuid4().hex[:12]}")
        program = [python, "-m", INSPECT, "found.json"]
        try:
            status = self._run(
                folder, python, image, program, options, "Trying the image", progress
            )
            if not self.storage.has_result(f"{folder}/found.json", status):
                output = self.site.last_lines(folder) or status.reason
                cause = f"The image {image} does not run Trainway's code:\n{output}\n"
                raise BadInput(
                    cause,
                    "It needs a python3 of version 3.10 or newer.",
                    code="environment.unusable_python",
                )
            return json.loads(self.storage.read(f"{folder}/found.json"))
        finally:
            self.storage.remove(folder)

    def _install(
        self, definition: Definition, folder: str, options: JobOptions, progress: Progress
    ) -> None:
        home, python, work = self.storage.home, base_python(self.profile), f"{folder}.build"
        with home.lock(f"environment-{definition.digest[:32]}"):
            if self.site.call("exists", f"{folder}/{build_script.MARKER}"):
                return
            source = work
            if definition.files:
                source = self.storage.put(snapshots.take_snapshot(home, definition.files))
            lines = build_script.commands(
                definition, source, folder, python, self.storage.path("cache/tools")
            )
            program = ["bash", "-ec", "\n".join(lines)]
            status = self._run(
                work,
                python,
                base_image(self.profile),
                program,
                options,
                build_script.LABEL,
                progress,
            )
            if not self.storage.has_result(f"{folder}/{build_script.MARKER}", status):
                output = self.site.last_lines(work) or status.reason
                raise build_script.build_error(definition, output, f"on the claim, in {work}")

    def _run(
        self,
        folder: str,
        python: str,
        image: str,
        program: list[str],
        options: JobOptions,
        label: str,
        progress: Progress,
    ) -> JobStatus:
        """Run a program in one pod without GPUs, and return its last status."""
        job = Job(
            "environment", "build", folder, python, self.storage.library(), program, Topology()
        )
        job = replace(
            job, launcher="none", image=image, env=self.profile.env, seconds=BUILD_SECONDS
        )
        job = replace(job, max_restarts=2, options=options)
        job_id = self.scheduler.submit_when_there_is_room(job, progress)
        status = self.scheduler.wait(folder, job_id, label, progress)
        if status.failure:
            raise BadInput(
                status.failure.cause, status.failure.advice, code="kubernetes.pod_failed"
            )
        return status
