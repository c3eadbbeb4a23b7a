"""What the targets without a scheduler have in common: this machine, and hosts over SSH."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from trainway.core.errors import BadInput
from trainway.runtime.job import CANCEL_FILE, JobState, is_exit_record
from trainway.runtime.replies import AcceleratorReply
from trainway.runtime.reservations.jobs import WAITING_FILE
from trainway.runtime.reservations.survey import Survey
from trainway.spec.fields import Count, Size, megabytes_in
from trainway.spec.model import Compute
from trainway.targets.base import JobStatus, Storage
from trainway.targets.profile import Profile
from trainway.targets.topology import Node


class MachineProfile(Profile):
    """The profile of machines on which runs take turns."""

    max_gpus: Count | None = None
    """The most GPUs that one run takes on a machine."""
    max_cores: Count | None = None
    """The most cores that one run takes on a machine."""
    max_memory: Size | None = None
    """The most memory that one run may reserve on a machine, like `64G`."""
    share_gpus: bool = False
    """Start on a GPU though a program outside Trainway is using it."""

    @property
    def waits_for_other_programs(self) -> bool:
        return not self.share_gpus

    def part_of(self, node: Node, compute: Compute) -> Node:
        ranks = 1 if compute.processes_per_node == "auto" else compute.processes_per_node
        on_gpus = compute.device != "cpu" and (node.devices or compute.device != "auto")
        cores = ranks * (1 if compute.threads == "auto" else compute.threads)
        max_megabytes = megabytes_in(self.max_memory) if self.max_memory else None
        megabytes = megabytes_in(compute.memory) if compute.memory else 0
        for setting, asked, key, most in (
            ("processes_per_node", ranks if on_gpus else 0, "max_gpus", self.max_gpus),
            ("threads", cores, "max_cores", self.max_cores),
            ("memory", megabytes, "max_memory", max_megabytes),
        ):
            if most and asked > most:
                raise BadInput(
                    f"compute.{setting} asks for more than the profile's {key}, which is "
                    f"{getattr(self, key)}.",
                    "Ask for less, or raise that limit.",
                    code="target.above_profile_limit",
                )
        if megabytes * 2**20 > node.memory:
            raise BadInput(
                f"compute.memory is {compute.memory}, but the machine has {node.memory / 2**30:.1f}G.",
                "Ask for less.",
                code="target.too_little_memory",
            )
        devices = min(node.devices, self.max_gpus or node.devices)
        share = max(1, node.cores * devices // node.devices) if on_gpus and devices else node.cores
        return replace(
            node,
            cores=min(share if compute.threads == "auto" else node.cores, self.max_cores or 10**9),
            memory=min(node.memory, (max_megabytes or 2**40) * 2**20),
            devices=devices,
            busy_devices=max(0, devices - (node.devices - node.busy_devices)),
        )


def node_of(found: Survey, device: str, ask_torch: Callable[[], AcceleratorReply]) -> Node:
    """Describe a machine from its survey, and from what the job's torch says of its devices.

    A job that asks for `cuda` gets NVML's GPUs even without torch, which a script need not use.
    """
    node = Node(found.cores, found.megabytes * 2**20, is_shared=True)
    if device != "cpu" and found.may_have_devices:
        seen = ask_torch()
        problem = seen.get("problem", "")
        node = replace(node, device=seen["device"], devices=seen["count"], problem=problem)
    if device == "cuda" and found.gpu_ids and not node.devices:
        node = replace(node, device="cuda", devices=len(found.gpu_ids))
    return replace(node, busy_devices=min(found.busy_gpus, node.devices))


def status_from_files(storage: Storage, folder: str, job_id: str, is_alive: bool) -> JobStatus:
    """Tell a job's state from its files, given whether its runner is alive."""
    if is_alive:
        if reason := storage.read_if_present(f"{folder}/{WAITING_FILE}"):
            return JobStatus(JobState.PENDING, reason.decode(errors="replace"))
        return JobStatus(JobState.RUNNING)

    def read(name: str) -> dict[str, object]:
        with suppress(ValueError, TypeError):
            return dict(json.loads(storage.read_if_present(f"{folder}/attempts/{name}") or ""))
        return {}

    records = storage.sizes(f"{folder}/attempts", r"/(start|exit)\.json$")
    newest = max((name.partition("/")[0] for name in records), default="0")
    ended, start = read(f"{newest}/exit.json"), read(f"{newest}/start.json")
    is_its_own = job_id in ("local", start.get("job_id", job_id))
    if is_exit_record(ended) and not ended["restarts"] and is_its_own:
        return JobStatus(JobState(ended["state"]))
    if storage.read_if_present(f"{folder}/{CANCEL_FILE}") is not None:
        return JobStatus(JobState.CANCELLED)
    return JobStatus(JobState.LOST, "its runner ended without leaving a record")
