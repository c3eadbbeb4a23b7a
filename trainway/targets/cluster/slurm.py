"""Slurm. Its delimited formats are read, since the JSON ones differ by release."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from trainway.core.errors import BadInput, suggest
from trainway.runtime.job import JobState
from trainway.runtime.scheduler_commands import UNREACHABLE
from trainway.targets.base import JobStatus
from trainway.targets.cluster.batch_system import (
    TOO_MANY_JOBS,
    Limits,
    ListedJob,
    NoAnswer,
    Request,
    bytes_in,
    format_duration,
)
from trainway.targets.remote.site import Site

STATES = {
    JobState.PENDING: "PENDING CONFIGURING EXPEDITING REQUEUED REQUEUE_HOLD REQUEUE_FED "
    "RESV_DEL_HOLD SPECIAL_EXIT",
    JobState.RUNNING: "RUNNING COMPLETING SUSPENDED STOPPED RESIZING SIGNALING STAGE_OUT",
    JobState.SUCCEEDED: "COMPLETED",
    JobState.FAILED: "FAILED OUT_OF_MEMORY LAUNCH_FAILED",
    JobState.CANCELLED: "CANCELLED REVOKED",
    JobState.PREEMPTED: "PREEMPTED",
    JobState.TIMEOUT: "TIMEOUT DEADLINE",
    JobState.LOST: "NODE_FAIL BOOT_FAIL",
}
SHORT = {"-A": "account", "-N": "nodes", "-p": "partition", "-t": "time", "-J": "job-name"}
SHORT |= {"-a": "array", "-q": "qos", "-c": "cpus-per-task", "-C": "constraint", "-o": "output"}
SHORT |= {"-n": "ntasks", "-G": "gpus"}
# A variable overrules a directive.
VARIABLES = {
    "job-name": "JOB_NAME",
    "time": "TIMELIMIT",
    "array": "ARRAY_INX",
    "mem": "MEM_PER_NODE",
}
VARIABLES |= {
    name: name.upper() for name in ("account", "partition", "qos", "constraint", "gres", "output")
}


class NodeResources(NamedTuple):
    """The resources of one node of a partition."""

    cpus: int
    megabytes: int
    gres: str

    def gpus(self, kind: str | None) -> int:
        found = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)", self.gres)
        return sum(int(count) for gpu_type, count in found if kind in (None, gpu_type))


def status_of(state: str, reason: str = "", start: str = "") -> JobStatus:
    """Translate Slurm's state, reason and estimated start into a status."""
    word = state.split()[0].rstrip("+")  # as in `CANCELLED by 1000`
    known = next(
        (candidate for candidate, words in STATES.items() if word in words.split()),
        JobState.UNKNOWN,
    )
    why = "" if reason in ("", "None") else reason
    if known is not JobState.PENDING:
        is_at_work = word == "RUNNING" and why != "Prolog"
        return JobStatus(known, f"{state} ({why})" if why else state, expects_heartbeat=is_at_work)
    estimate = f"estimated start {start.replace('T', ' ')}" if start[:1].isdigit() else ""
    return JobStatus(known, ", ".join(filter(None, [why, estimate])))


def seconds_of(text: str) -> float:
    """Parse `[DAYS-][HOURS:]MINUTES:SECONDS`, as Slurm prints a time."""
    days, _, rest = text.rpartition("-")
    parts = reversed(rest.split(":"))
    return int(days or 0) * 86400 + sum(float(part) * 60**n for n, part in enumerate(parts))


def _quote(value: object) -> str:
    """Quote a value for a directive. sbatch reads quotes and backslashes in a directive, and
    nothing else of a shell's.
    """
    text = str(value)
    return (
        text
        if re.fullmatch(r"[\w.,:/%@+=-]+", text)
        else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    )


class Slurm:
    """The `BatchSystem` for Slurm."""

    prefix = "#SBATCH"
    submit: tuple[str, ...] = ("sbatch", "--parsable")
    cancel = "scancel"
    preamble: tuple[str, ...] = (
        'TRAINWAY_JOB_ID="$SLURM_JOB_ID"',
        "TRAINWAY_FIRST_HOST=$(hostname)",  # Slurm's name for a node need not resolve
    )
    # The last element's own SLURM_JOB_ID is the array's, so requeueing that would requeue them all.
    element = "$SLURM_ARRAY_TASK_ID", "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"

    def directives(self, request: Request) -> list[str]:
        gpus = ":".join(map(str, filter(None, ["gpu", request.gpu_type, request.gpus_per_node])))
        values = {
            "job-name": request.name,
            "account": request.account,
            "partition": request.queue,
            "qos": request.qos,
            "constraint": request.constraint,
            "nodes": f"{request.min_nodes}-{request.nodes}" if request.min_nodes else request.nodes,
            "ntasks-per-node": request.tasks_per_node,
            "cpus-per-task": request.cpus_per_task,
            "gres": request.gpus_per_node and gpus,
            "mem": request.megabytes and f"{request.megabytes}M",
            "time": request.seconds and format_duration(request.seconds),
            "array": request.array,
            "output": request.log,
        }
        if request.min_nodes:  # Told of one task a node, Slurm 22.05 gives only the fewest nodes.
            del values["ntasks-per-node"], values["cpus-per-task"]
            values["mincpus"] = request.cpus_per_node
        lines = [f"--{name}={_quote(value)}" for name, value in values.items() if value]
        if request.exclusive:
            lines.append("--exclusive")
        if request.min_nodes:
            lines.append("--no-kill")
        if request.requeue:
            lines += ["--requeue", "--open-mode=append"]
        return [*lines, *request.extra]

    def overridden(self, words: list[str], request: Request) -> list[str]:
        new = self.directives(request)
        names = {line[2:].partition("=")[0] for line in new}
        if request.gpus_per_node:
            names |= {"gpus", "gpus-per-node"}
        if {"hetjob", "packjob"} & set(words):
            raise BadInput(
                "The script has several components, and a flag cannot say which it means.",
                code="slurm.heterogeneous_job",
            )
        options: list[list[str]] = []
        for word in words:
            if word.startswith("-") or not options:
                options.append([])
            options[-1].append(word)
        kept = []
        for option in options:
            name = SHORT.get(option[0][:2], option[0][2:].partition("=")[0])
            value = re.sub(r"^--[\w-]+=?|^-\w", "", "".join(option))
            if name == "ntasks" and value.isdecimal() and int(value) < (request.nodes or 0):
                cause = (
                    f"The script asks for {value} tasks, which cannot fill {request.nodes} nodes."
                )
                raise BadInput(cause, "Use --ntasks-per-node in it.", code="slurm.too_few_tasks")
            if name not in names:
                kept.append(" ".join(map(_quote, option)))
            elif name == "gres":  # which may list more than GPUs
                others = "".join(
                    f",{part}" for part in value.split(",") if not part.startswith("gpu")
                )
                new = [line + others if line.startswith("--gres=") else line for line in new]
        return [*kept, *new]

    def submit_command(self, script: str) -> list[str]:
        given = set(re.findall(rf"^{self.prefix} --([\w-]+)", script, re.M)) & set(VARIABLES)
        unset = ["SBATCH_WAIT", *(f"SBATCH_{VARIABLES[name]}" for name in sorted(given))]
        return ["env", *(word for name in unset for word in ("-u", name)), *self.submit]

    def job_id(self, printed: str) -> str | None:
        """Find the job's id in sbatch's output.

        A site's banner may come first, and the cluster's name after.
        """
        found = re.findall(
            r"^(?:Submitted batch job )?(\d+)(?:;[\w-]+| on cluster .*)?\s*$", printed, re.M
        )
        return found[-1] if found else None

    def element_id(self, array: str, index: int | None) -> str:
        return array.partition("_")[0] + ("" if index is None else f"_{index}")

    def jobs(self, site: Site, ids: Collection[str]) -> list[ListedJob]:
        queue = site.run(
            "squeue", "--me", "--all", "--array", "--states=all", "-h", "-o", "%i|%T|%S|%r|%j"
        )
        if queue.code:
            raise NoAnswer(f"squeue failed: {queue.error_text}.")
        rows = (line.split("|", 4) for line in queue.out.splitlines() if line.count("|") >= 4)
        listed = [
            ListedJob(id, name, status_of(state, why, start))
            for id, state, start, why, name in rows
        ]
        # A finished job leaves the queue after five minutes. Without accounting, sacct fails.
        if gone := sorted(set(ids) - {job.id for job in listed}):
            past = site.run("sacct", "-nPX", "-j", ",".join(gone), "-o", "JobID,State,JobName")
            old = (line.split("|", 2) for line in past.out.splitlines() if line.count("|") >= 2)
            ended = [ListedJob(id, name, status_of(state)) for id, state, name in old]
            listed += [job for job in ended if job.status.state.is_final]
        return listed

    def check(self, site: Site, request: Request) -> None:
        listing = site.run("sinfo", "--all", "-N", "-h", "-e", "-o", "%P|%l|%c|%m|%G")
        if listing.code:
            advice = "Run this on a login node, or set `ssh` in the profile."
            raise BadInput(
                f"Slurm does not answer: {listing.error_text}.",
                advice,
                code="cluster.scheduler_unreachable",
            )
        rows = [
            line.strip().split("|") for line in listing.out.splitlines() if line.count("|") == 4
        ]
        known = {row[0].rstrip("*") for row in rows}
        # A directive, a variable or the site's own rules may choose another than the default.
        wanted = request.queue.split(",") if request.queue else sorted(known)
        if unknown := set(wanted) - known:
            name = min(unknown)
            raise BadInput(
                f"Slurm has no partition {name}.",
                suggest(name, known),
                code="cluster.no_such_queue",
            )
        problems = [
            _problem(request, name, [r for r in rows if r[0].rstrip("*") == name])
            for name in wanted
        ]
        if problems and all(problems):
            raise BadInput(
                " ".join(problems),
                "Ask for less, or choose another partition.",
                code="cluster.over_limits",
            )
        # Only the controller knows the accounts, the QoS limits and the site's own rules.
        lines = (f"{self.prefix} {line}" for line in self.directives(replace(request, log=None)))
        trial = site.run("sbatch", "--test-only", stdin="\n".join(["#!/bin/sh", *lines, "true\n"]))
        if trial.code and not _is_temporary(site, wanted, trial.err):
            asked = shlex.join(self.directives(request))
            raise BadInput(
                f"Slurm would refuse the job: {trial.error_text}.",
                f"It asks for {asked}",
                code="cluster.job_refused",
            )

    def takes_all_memory(self, site: Site, request: Request) -> bool:
        if any(
            re.search(r"(^|\s)--mem(-per-\w+)?[=\s]", line) for line in self.directives(request)
        ):
            return False
        config = site.run("scontrol", "show", "config").out
        if not re.search(r"^SelectTypeParameters\s*=.*_MEMORY", config, re.M):
            return False  # Memory is not reserved at all.
        names = request.queue.split(",") if request.queue else []
        chosen = [
            partition
            for partition in _partitions(site)
            if partition.get("PartitionName") in names
            or (not names and partition.get("Default") == "YES")
        ]
        # DefMemPerGPU is listed within JobDefaults.
        settings = [config, *(f"{key}={value}" for one in chosen for key, value in one.items())]
        return not re.search(r"DefMemPer(CPU|GPU|Node)\s*=\s*[1-9]", "\n".join(settings))

    def limits(self, site: Site, queue: str | None) -> Limits:
        names = (queue or "").split(",")
        chosen = [p for p in _partitions(site) if p.get("PartitionName") in names]
        if not chosen:
            return Limits()
        times = [seconds_of(p["MaxTime"]) if p["MaxTime"][:1].isdigit() else None for p in chosen]
        longest = None if None in times else int(max(filter(None, times), default=0))
        return Limits(max(1, min(int(p["MinNodes"]) for p in chosen)), 0, longest)

    def totals(self, site: Site, job_id: str) -> dict[str, float]:
        fields = "JobID,ElapsedRaw,CPUTimeRAW,TotalCPU,MaxRSS"
        done = site.run("sacct", "-nPD", "-j", job_id, "-o", fields)  # -D: also before a requeue
        rows = [line.split("|") for line in done.out.splitlines() if line.count("|") == 4]
        whole = [row for row in rows if "." not in row[0]]
        if not whole:
            return {}
        return {
            "elapsed_seconds": sum(float(row[1] or 0) for row in whole),
            "allocated_cpu_seconds": sum(float(row[2] or 0) for row in whole),
            "used_cpu_seconds": sum(seconds_of(row[3] or "0") for row in whole),
            "peak_memory_megabytes": max(bytes_in(row[4].rstrip("?")) for row in rows) / 2**20,
        }


def _partitions(site: Site) -> list[dict[str, str]]:
    """List each partition's settings."""
    shown = site.run("scontrol", "--all", "--oneliner", "show", "partition").out
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in shown.splitlines()]


def _is_temporary(site: Site, partitions: list[str], refusal: str) -> bool:
    """Tell whether sbatch's refusal is only temporary.

    `--test-only` leaves out drained, down and silent nodes, which a real job would wait for.
    """
    if "node configuration is not available" in refusal:
        absent = "-p", ",".join(partitions), "-t", "down,drain,no_respond"
        return bool(site.run("sinfo", "-h", *absent, "-o", "%N").out.strip())
    return "not available now" in refusal or bool(
        UNREACHABLE.search(refusal) or TOO_MANY_JOBS.search(refusal)
    )


def _problem(request: Request, partition: str, rows: list[list[str]]) -> str:
    """Say why a partition could never run the request, or return "" if it could."""
    limit = rows[0][1]
    if request.seconds and limit[:1].isdigit() and request.seconds > seconds_of(limit):
        return (
            f"The time limit is {format_duration(request.seconds)}, but {partition} allows {limit}."
        )
    nodes = [
        NodeResources(int(row[2].rstrip("+")), int(row[3].rstrip("+")), row[4]) for row in rows
    ]
    kind = f"{request.gpu_type or ''} GPUs".strip()
    for what, asked, have in (
        (kind, request.gpus_per_node, [node.gpus(request.gpu_type) for node in nodes]),
        ("CPUs", request.cpus_per_node, [node.cpus for node in nodes]),
        ("MB of memory", request.megabytes, [node.megabytes for node in nodes]),
    ):
        if (asked or 0) > max(have):
            return (
                f"The job asks for {asked} {what} a node, but {partition} has at most {max(have)}."
            )
        if (fitting := sum(amount >= (asked or 0) for amount in have)) < (
            request.min_nodes or request.nodes or 1
        ):
            return (
                f"The job asks for {request.nodes} nodes, but {partition} has {fitting} that fit."
            )
    return ""
