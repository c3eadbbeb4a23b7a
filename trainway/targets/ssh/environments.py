"""Environments on the hosts: the profile's interpreter, or a venv that uv builds in the storage."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.core.progress import Progress
from trainway.environments import build_script, cuda, snapshots
from trainway.environments.definition import Definition, Environment, without_upgrades
from trainway.environments.installed import EnvironmentReport
from trainway.execution.subprocesses import last_lines, run_logged
from trainway.runtime.reservations.survey import Survey
from trainway.spec.model import Compute
from trainway.targets.base import EnvironmentBuilder
from trainway.targets.remote.site import Site
from trainway.targets.ssh.hosts import AnyHost, Host, HostDown, ask_each
from trainway.targets.ssh.storage import SshStorage

ANY_PYTHON = ">=3.10"  # uv takes the host's, or downloads one
FIRST_DRIVER_FOR_CUDA_13 = 580


class SshEnvironments(EnvironmentBuilder):
    """Builds an environment once, on one host, for all that share the storage."""

    def __init__(self, storage: SshStorage) -> None:
        self.storage, self.profile = storage, storage.profile

    def locate(self, definition: Definition) -> tuple[str, None]:
        surveys = [] if self.storage.offline else list(self.storage.live_hosts().values())
        return self._resolve(definition, surveys)[1], None

    def refusal(self, definition: Definition) -> str | None:
        if definition.image or definition.dockerfile:
            return "a target of kind ssh runs no containers."
        if definition.outside:
            return f"it names {definition.outside[0]}, but only its own folder goes to the hosts."
        return None

    def _resolve(
        self, definition: Definition, surveys: list[Survey]
    ) -> tuple[Definition | None, str]:
        """Return what must be built for these hosts, if anything, and the interpreter that results."""
        profile = self.profile
        if not definition.is_built:
            if profile.python:
                return None, profile.python
            definition = replace(
                definition, digest=digest_of(definition.needs), also=definition.needs
            )
        drivers = [
            int(major) for one in surveys if (major := one.driver.partition(".")[0]).isdecimal()
        ]
        is_old = any(driver < FIRST_DRIVER_FOR_CUDA_13 for driver in drivers)
        if limit := cuda.limit_on_torch(definition, 12 if is_old else 13):
            definition = replace(definition, also=(*definition.also, limit))
        # A venv links to its host's Python, which a rented machine may lack after a restart.
        pythons = sorted({one.python for one in surveys})
        digest = digest_of(
            [definition.digest, profile.python, profile.setup, profile.env, limit, pythons]
        )
        python = self.storage.path(f"environments/{digest[:32]}/bin/python")
        return replace(definition, digest=digest), python

    def build(self, definition: Definition, compute: Compute, progress: Progress) -> Environment:
        hosts = self.storage.live_hosts()
        to_build, python = self._resolve(definition, list(hosts.values()))
        if to_build:
            if not to_build.is_built and (problem := to_build.gap):
                raise BadInput(
                    f"Cannot make an environment for the script: {problem}",
                    code="environment.unknown_imports",
                )
            self._install(to_build, python.removesuffix("/bin/python"), hosts, progress)
        found = self._inspect(list(hosts), python)
        needs_torch = any(name.startswith("torch") for name in definition.needs)
        if needs_torch and not _torch_of(found):
            raise BadInput(
                f"On the hosts, {python} has no torch.",
                "Install it there, or leave `python` out of the profile, so that Trainway builds an environment.",
                code="environment.missing_torch",
            )
        digest = digest_of([found["python"], without_upgrades(found["packages"])])
        return Environment(
            digest=to_build.digest if to_build else digest,
            python=python,
            packages=found["packages"],
        )

    def _inspect(self, hosts: list[Host], python: str) -> EnvironmentReport:
        """List an environment's packages, and refuse it if the hosts' torch differs."""
        program = "training.programs.inspect_environment"
        answers = ask_each(hosts, lambda host: self.storage.run_program(host, python, program, "-"))
        reports = {
            host.name: json.loads(text) for host, text in answers.items() if isinstance(text, str)
        }
        if not reports:
            raise HostDown("None of the profile's hosts answers.", "Resume the run once one does.")
        if len(set(map(_torch_of, reports.values()))) > 1:
            versions = ", ".join(
                f"{name} has {_torch_of(one) or 'none'}" for name, one in reports.items()
            )
            raise BadInput(
                f"The torch of {python} differs between the hosts: {versions}.",
                "Install the same on all, or leave `python` out of the profile.",
                code="ssh.environments_differ",
            )
        return next(iter(reports.values()))

    def _install(
        self, definition: Definition, folder: str, hosts: dict[Host, Survey], progress: Progress
    ) -> None:
        storage, marker, work = self.storage, f"{folder}/{build_script.MARKER}", f"{folder}.build"
        with storage.home.lock(f"environment-{definition.digest[:32]}"):
            if not hosts or storage.site.call("exists", marker):
                return
            host, found = next(iter(hosts.items()))
            site = Site(AnyHost([host]))
            source = work
            if definition.files:
                source = storage.put(snapshots.take_snapshot(storage.home, definition.files))
            uv = None
            if not definition.conda:
                uv = site.run("bash", "-c", "type -P uv").out.strip()
                uv = uv or f"{storage.put(_uv_for(found, storage.home, progress))}/uv"
            base = self.profile.python or ("python3" if definition.inherit else ANY_PYTHON)
            lines = self.profile.shell_lines()
            if base == ANY_PYTHON and len({one.python for one in hosts.values()}) > 1:
                lines.append("export UV_MANAGED_PYTHON=1")  # one in the storage, which all have
            lines += build_script.commands(
                definition, source, folder, base, storage.path("cache/tools"), uv
            )
            site.write_texts(work, {"job.sh": "\n".join(lines), "runner.log": ""})
            site.run_detached(work, lambda: progress(build_script.LABEL, 0, None))
            if not site.call("exists", marker):
                raise build_script.build_error(
                    definition, site.last_lines(work), f"{work}/runner.log"
                )


def _torch_of(report: EnvironmentReport) -> str | None:
    return next((pin for pin in report["packages"] if pin.startswith("torch==")), None)


def _uv_for(host: Survey, home: Home, progress: Progress) -> Path:
    """Return a folder of the home that has uv for the host: this machine's own, or a download."""
    version = importlib.metadata.version("uv")
    folder = home / "cache" / f"uv-{digest_of([version, host.system, host.processor])[:32]}"
    if is_cached(folder):
        return folder
    with build_cached_folder(folder) as made, tempfile.TemporaryDirectory() as scratch:
        from uv import find_uv_bin  # noqa: PLC0415 (an exported server has no uv)

        binary = Path(find_uv_bin())
        if (host.system, host.processor) != (platform.system(), platform.machine()):
            system = "apple-darwin" if host.system == "Darwin" else "unknown-linux-gnu"
            kind = f"{host.processor.replace('arm64', 'aarch64')}-{system}"
            argv = [str(binary), "pip", "install", f"uv=={version}", "--target", scratch]
            argv += [
                "--python",
                sys.executable,
                "--python-platform",
                kind,
                "--only-binary",
                ":all:",
            ]
            if run_logged(argv, log := Path(scratch, "log"), "Downloading uv", progress):
                raise BadInput(
                    f"Cannot download uv for {kind}: {last_lines(log, 3)}",
                    "Install uv on the host. UV_DEFAULT_INDEX names a mirror.",
                    code="ssh.no_uv",
                )
            binary = Path(scratch, "bin/uv")
        shutil.copy(binary, made / "uv")
    return folder
