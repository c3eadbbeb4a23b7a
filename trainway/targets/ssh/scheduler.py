"""Starting a job on its hosts, and telling whether it lives.

Each host's process holds a lock, as a local job does. The hosts never log in to each other, so it is
the driver that replaces a job which has lost one.
"""

from __future__ import annotations

import json
import shlex
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from trainway.core.files import digest_of
from trainway.runtime.agent_files import ENDED
from trainway.runtime.job import CANCEL_FILE, JOB_FILE, Job, JobOptions, JobState
from trainway.runtime.reservations.jobs import WAITING_FILE
from trainway.runtime.shared_files import wait_until
from trainway.spec.fields import seconds_in
from trainway.targets.base import JobStatus, QueueFull, Scheduler
from trainway.targets.machine import status_from_files
from trainway.targets.shell import exports, setup_lines
from trainway.targets.ssh.hosts import Host, HostDown, ask_each
from trainway.targets.ssh.names import AGENT, folder_name, lock_name
from trainway.targets.ssh.placement import choose_hosts
from trainway.targets.ssh.storage import SshStorage

STARTING_TIMEOUTS = 5  # for which agents wait for one that is silent, before they free their hosts
ARRIVING_SECONDS = 5  # for a job to appear in its host's queue
LOOPBACK_ONLY = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
# The process with that id, if it works in this folder, and so is not another that has its number.
KILL_RUNNER = 'pid=$(cat "$0") && [ "/proc/$pid/cwd" -ef . ] && kill -KILL "$pid"'


class SshScheduler(Scheduler):
    """Runs each job as a detached process on one host, or as an agent on each of several."""

    poll_seconds = 0.25

    def __init__(self, storage: SshStorage) -> None:
        self.storage, self.site, self.profile = storage, storage.site, storage.profile
        self.timeout = seconds_in(self.profile.heartbeat_timeout)
        self._hosts_of: dict[str, list[Host]] = {}
        self._silent_seconds: dict[Host, float] = defaultdict(float)
        self._asked_at = time.monotonic()

    def adapt(self, job: Job) -> Job:
        if job.topology.nodes == 1:
            return replace(job, env=LOOPBACK_ONLY | job.env)
        options: JobOptions = {
            "agents": True,
            "shared_folder": True,
            "heartbeat_seconds": self.timeout,
            "start_seconds": STARTING_TIMEOUTS * self.timeout,
        }
        return replace(job, options=job.options | options)

    def render(self, job: Job) -> dict[str, str]:
        job = self.adapt(job)
        program = f'{AGENT} . "$@"' if job.has_agents else f"{job.programs.runner} ."
        lines = [
            "#!/bin/bash",
            "set -eo pipefail",
            *setup_lines(self.profile.setup),
            *exports(job),
            '[ -n "$OMP_WAIT_POLICY" ] || export GOMP_SPINCOUNT="${GOMP_SPINCOUNT:-10000}"',
            "",
            f"cd {shlex.quote(job.folder)}",
            f"exec {shlex.quote(job.python)} -m {program}",
        ]
        return {"job.sh": "\n".join(lines) + "\n", **job.all_files()}

    def submit(self, job: Job) -> str:
        if running := self.find(job):
            return running
        if earlier := self._stored(job.folder).get("job_id"):
            self._end(job.folder, earlier)  # whose other hosts may be waiting for it
        if len(self.storage.hosts) == 1:
            return self._start(job, self.storage.hosts)
        # Jobs that are submitted together must see each other, or all would choose one host.
        with self.storage.home.lock(f"hosts-{digest_of(self.profile.hosts)[:32]}"):
            hosts = choose_hosts(job, self.storage.live_hosts())
            if len(hosts) < job.topology.nodes:
                raise QueueFull(
                    f"the job needs {job.topology.nodes} hosts, and {len(hosts)} of its size answer."
                )
            attempts = self.storage.sizes(f"{job.folder}/attempts", r"/start\.json$")
            job_id = self._start(job, hosts)
            if len(hosts) < len(self.storage.hosts):
                wait_until(lambda: self._has_arrived(job, job_id, len(attempts)), ARRIVING_SECONDS)
            return job_id

    def _has_arrived(self, job: Job, job_id: str, attempts: int) -> bool:
        starts = self.storage.sizes(f"{job.folder}/attempts", r"/start\.json$")
        return len(starts) > attempts or self.status(job.folder, job_id).state != JobState.RUNNING

    def _start(self, job: Job, hosts: list[Host]) -> str:
        job_id = f"{'+'.join(host.name for host in hosts)}/{uuid.uuid4().hex[:8]}"
        place: JobOptions = {"job_id": job_id, "hosts": [host.entry for host in hosts]}
        for name in (CANCEL_FILE, WAITING_FILE):
            self.site.call("remove", f"{job.folder}/{name}")
        self.site.write_texts(job.folder, self.render(replace(job, options=job.options | place)))
        # The first starts last, so a job whose runner lives has been started on all hosts.
        for node, host in reversed(list(enumerate(hosts))):
            with suppress(HostDown):  # Its status will say so.
                host.call(
                    "start",
                    job.folder,
                    [job_id, str(node)],
                    f"{job.folder}/{lock_name(job_id, node)}",
                )
        return job_id

    def _stored(self, folder: str) -> JobOptions:
        """Read the options of the job that was last submitted in a folder."""
        with suppress(ValueError):
            return json.loads(self.storage.read_if_present(f"{folder}/{JOB_FILE}") or "")["options"]
        return {}

    def _hosts(self, folder: str, job_id: str) -> list[Host]:
        if (
            job_id not in self._hosts_of
            and (stored := self._stored(folder)).get("job_id") == job_id
        ):
            self._hosts_of[job_id] = list(map(self._host, stored["hosts"]))
        return self._hosts_of.get(job_id, [])

    def _host(self, entry: str) -> Host:
        """Find a job's host, though the profile may name others now. A lone one has only moved."""
        hosts = self.storage.hosts
        named = [host for host in hosts if host.entry == entry or len(hosts) == 1]
        return named[0] if named else Host(entry, self.storage.home)

    def find(self, job: Job) -> str | None:
        job_id = self._stored(job.folder).get("job_id")
        return job_id if job_id and not self.status(job.folder, job_id).state.is_final else None

    def status(self, folder: str, job_id: str, ending: bool = False) -> JobStatus:
        hosts = self._hosts(folder, job_id)
        locks = {host: f"{folder}/{lock_name(job_id, node)}" for node, host in enumerate(hosts)}
        alive = ask_each(hosts, lambda host: host.call("is_locked", locks[host]))
        is_alive = any(answer is True for answer in alive.values())
        silent = [host for host, answer in alive.items() if isinstance(answer, HostDown)]
        self._time_silence(hosts, silent)
        if hosts and all(answer is True for answer in alive.values()):
            return status_from_files(self.storage, folder, job_id, True)
        # This waits for as long as no host answers, which says nothing of the job.
        marker = self.storage.read_if_present(f"{folder}/{folder_name(job_id)}/{ENDED}")
        recorded = status_from_files(self.storage, folder, job_id, False)
        if marker is None and recorded.state is JobState.LOST and (is_alive or silent):
            lost = [host for host in hosts if alive[host] is False]
            lost += [host for host in silent if self._silent_seconds[host] > self.timeout]
            if not lost:
                return JobStatus(JobState.UNKNOWN, f"{silent[0].name} does not answer")
            self._end(folder, job_id, f"it has lost {', '.join(host.name for host in lost)}")
            return self.status(folder, job_id)
        if is_alive:
            return JobStatus(JobState.RUNNING)
        if recorded.state is JobState.LOST and marker:
            with suppress(ValueError):
                if reason := json.loads(marker).get("reason"):
                    return JobStatus(JobState.LOST, reason, is_given_up=True)
        return recorded

    def _time_silence(self, hosts: list[Host], silent: list[Host]) -> None:
        """Add up how long each host has been silent. A long gap between two looks is this machine's own."""
        now, before = time.monotonic(), self._asked_at
        self._asked_at = now
        for host in hosts:
            total = self._silent_seconds[host] + min(now - before, self.timeout / 3)
            self._silent_seconds[host] = total if host in silent else 0

    def _end(self, folder: str, job_id: str, reason: str = "") -> None:
        """Tell a job's agents to kill their ranks and leave."""
        ended = json.dumps({"state": JobState.LOST.value, "reason": reason})
        if not self.site.call("exists", f"{folder}/{folder_name(job_id)}/{ENDED}"):
            self.site.write_texts(f"{folder}/{folder_name(job_id)}", {ENDED: ended})

    def cancel(self, folder: str, job_id: str | None) -> None:
        self.site.write_texts(folder, {CANCEL_FILE: ""})

    def abandon(self, folder: str, job_id: str) -> None:
        self._end(folder, job_id)
        for node, host in enumerate(self._hosts(folder, job_id)):
            with suppress(HostDown):
                host.site.run("bash", "-c", KILL_RUNNER, lock_name(job_id, node), cwd=folder)
