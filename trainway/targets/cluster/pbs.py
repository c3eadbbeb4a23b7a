"""PBS Professional and OpenPBS."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Collection
from typing import Any, TypedDict

from trainway.core.errors import BadInput, suggest
from trainway.runtime.job import JobState
from trainway.targets.base import JobStatus
from trainway.targets.cluster.batch_system import (
    Limits,
    ListedJob,
    NoAnswer,
    Request,
    bytes_in,
    format_duration,
)
from trainway.targets.remote.site import CommandResult, Site

UNFINISHED = dict.fromkeys("QHWTM", JobState.PENDING) | dict.fromkeys("RBESU", JobState.RUNNING)
DELETED, SUCCEEDED = 91, 92  # substates
PAST_WALLTIME = -29
NODE_TROUBLE = (-3, -4, -5, -6, -11, -12, -14, -20, -21, -30)  # JOB_EXEC codes of aborts and reruns
GONE = (35, 153)  # qstat's exit status for a finished job without history, and an unknown one


class PbsJob(TypedDict, total=False):
    """The attributes that Trainway reads of a job in `qstat -f -F json`."""

    Job_Name: object  # a number, if the name looks like one
    job_state: str
    substate: int
    Exit_status: int
    comment: str
    estimated: dict[str, str]
    resources_used: dict[str, str]


def status_of(job: PbsJob) -> JobStatus:
    """Translate a job's attributes into its status.

    The substate decides, since a job that was deleted may have the exit status 0.
    """
    letter, code, comment = job["job_state"], job.get("Exit_status"), job.get("comment", "")
    if letter == "M" and job.get("substate") == SUCCEEDED:
        return JobStatus(JobState.LOST, comment)  # it has ended on another server, however it did
    if letter in UNFINISHED:
        if UNFINISHED[letter] is JobState.PENDING:
            start = job.get("estimated", {}).get("start_time")
            if letter == "H":
                comment = comment or "held"
            if start:
                comment = f"{comment}, estimated start {start}".removeprefix(", ")
        return JobStatus(UNFINISHED[letter], comment, expects_heartbeat=letter == "R")
    if code == PAST_WALLTIME:
        return JobStatus(JobState.TIMEOUT, comment)
    if code in NODE_TROUBLE:
        return JobStatus(JobState.LOST, comment)
    if job.get("substate") == DELETED and "terminated by Scheduler@" in comment:
        return JobStatus(JobState.PREEMPTED, comment)  # where the site's preempt_order has D
    endings = {DELETED: JobState.CANCELLED, SUCCEEDED: JobState.SUCCEEDED}
    return JobStatus(endings.get(job.get("substate", 0), JobState.FAILED), comment)


def parse_output(done: CommandResult, key: str) -> dict[str, Any]:
    """Parse one section of a PBS command's JSON output.

    Some releases leave stray backslashes and control characters in their JSON, and print a job's
    variables in forms that JSON lacks, such as 005.
    """
    text = re.sub(
        r'^([ \t]+)"Variable_List":\s*\{$.*?^\1\}', r'\1"":0', done.out, flags=re.M | re.S
    )
    text = re.sub(r'\\(["\\/bfnrtu])|\\', lambda m: m[0] if m[1] else "\\\\", text)
    try:
        return json.loads(text[text.index("{") :], strict=False).get(key, {})
    except ValueError:
        raise NoAnswer(f"PBS gave no readable answer: {done.error_text}.") from None


def seconds_of(text: str) -> int:
    """Parse `[[HOURS:]MINUTES:]SECONDS`."""
    return sum(int(part) * 60**n for n, part in enumerate(reversed(text.split(":"))))


def _chunk(request: Request, given: str = "1") -> str:
    """Render a `select` for one kind of node, starting from the one that a script has `given`."""
    if "+" in given:
        raise BadInput(
            f"select={given} has several kinds of node.",
            "Change it in the script.",
            code="pbs.heterogeneous_job",
        )
    count, *parts = given.split(":") if given[:1].isdigit() else ["1", *given.split(":")]
    resources = dict(part.partition("=")[::2] for part in parts)
    asked = {
        "ncpus": (request.tasks_per_node or request.cpus_per_task) and request.cpus_per_node,
        "mpiprocs": request.tasks_per_node,
        "ngpus": request.gpus_per_node,  # refused where the site has not defined it
        "mem": request.megabytes and f"{request.megabytes}mb",
    }
    if "ncpus" in resources and not request.cpus_per_task:
        del asked["ncpus"]
    resources |= {name: str(value) for name, value in asked.items() if value}
    pairs = [f"{name}={value}" for name, value in resources.items()]
    return ":".join(filter(None, [str(request.nodes or count), *pairs, request.constraint]))


class Pbs:
    """The `BatchSystem` for PBS."""

    prefix = "#PBS"
    submit: tuple[str, ...] = ("qsub",)
    cancel = "qdel"
    preamble: tuple[str, ...] = (
        'TRAINWAY_JOB_ID="$PBS_JOBID"',
        'TRAINWAY_FIRST_HOST=$(sed -n 1p "$PBS_NODEFILE")',
    )
    element = "$PBS_ARRAY_INDEX", "$PBS_JOBID"

    def directives(self, request: Request, select: str = "1") -> list[str]:
        if request.array and re.fullmatch(r"(\d+)-\1(\D.*)?", request.array):
            raise BadInput(
                "PBS refuses an array of one job.",
                "Leave --array out.",
                code="pbs.single_job_array",
            )
        sized = (
            request.nodes
            or request.tasks_per_node
            or request.gpus_per_node
            or request.cpus_per_task
        )
        values = (
            ("-N ", request.name),
            ("-A ", request.account),
            ("-q ", request.queue),
            ("-l select=", sized and _chunk(request, select)),
            ("-l place=", sized and ("scatter:excl" if request.exclusive else "scatter")),
            ("-l walltime=", request.seconds and format_duration(request.seconds)),
            ("-J ", request.array),
            ("-r ", (request.requeue or request.array) and "y"),
            ("-j ", request.log and "oe"),
            ("-o ", request.log),
        )
        return [*(f"{flag}{shlex.quote(str(v))}" for flag, v in values if v), *request.extra]

    def overridden(self, words: list[str], request: Request) -> list[str]:
        options: list[tuple[str, str]] = []
        for word in words:
            if word.startswith("-") or not options:
                options.append((word[:2], word[2:]))
            else:
                options[-1] = options[-1][0], word
        # One -l may list several resources.
        options = [
            (flag, part)
            for flag, value in options
            for part in (re.split(r",(?=\w+=)", value) if flag == "-l" else [value])
        ]
        resources = dict(value.partition("=")[::2] for flag, value in options if flag == "-l")
        new = self.directives(request, resources.get("select", "1"))
        if "nodes" in resources and any(line.startswith("-l select") for line in new):
            raise BadInput(
                "The script has the old form -l nodes=, which flags cannot change.",
                "Use -l select= in it.",
                code="pbs.legacy_nodes_syntax",
            )
        new = [line for line in new if not (line.startswith("-l place") and "place" in resources)]

        def key(line: str) -> str:
            return line.partition("=")[0] if line.startswith("-l") else line[:2]

        old = [f"{flag} {shlex.quote(value)}" if value else flag for flag, value in options]
        replaced = {key(line) for line in new}
        return [*(line for line in old if key(line) not in replaced), *new]

    def submit_command(self, script: str) -> list[str]:
        return list(self.submit)

    def job_id(self, printed: str) -> str | None:
        found = re.findall(r"^(\d+(?:\[\])?\.[\w.-]+)\s*$", printed, re.M)
        return found[-1] if found else None

    def element_id(self, array: str, index: int | None) -> str:
        return re.sub(r"\[\d*\]", f"[{'' if index is None else index}]", array)

    def jobs(self, site: Site, ids: Collection[str]) -> list[ListedJob]:
        selected = site.run("sh", "-c", 'qselect -u "$(id -un)"')
        if selected.code:
            raise NoAnswer(f"qselect failed: {selected.error_text}.")
        found = self._records(site, sorted({*ids, *selected.out.split()}))
        return [ListedJob(id, str(job["Job_Name"]), status_of(job)) for id, job in found.items()]

    def _records(self, site: Site, ids: list[str]) -> dict[str, PbsJob]:
        if not ids:
            return {}
        done = site.run("qstat", "-x", "-f", "-F", "json", *ids)
        if "not configured to maintain job history" in done.err:
            done = site.run("qstat", "-f", "-F", "json", *ids)
        if done.code not in (0, *GONE):
            raise NoAnswer(f"qstat failed: {done.error_text}.")
        found = parse_output(done, "Jobs")
        # Some builds of OpenPBS answer for the first id alone.
        if len(ids) > 1:
            for left_out in set(ids) - {*found, *done.err.split()}:
                found |= self._records(site, [left_out])
        return found

    def check(self, site: Site, request: Request) -> None:
        done = site.run("qstat", "-Q", "-f", "-F", "json")
        if done.code:
            advice = "Run this on a login node, or set `ssh` in the profile."
            raise BadInput(
                f"PBS does not answer: {done.error_text}.",
                advice,
                code="cluster.scheduler_unreachable",
            )
        queues, name = parse_output(done, "Queue"), request.queue or ""
        if "@" in name:
            return  # another server's, whose limits and hosts this one does not list
        if name and name not in queues:
            raise BadInput(
                f"PBS has no queue {name}.", suggest(name, queues), code="cluster.no_such_queue"
            )
        most, advice = (
            queues.get(name, {}).get("resources_max", {}),
            "Ask for less, or choose another queue.",
        )
        if "walltime" in most and (request.seconds or 0) > seconds_of(most["walltime"]):
            asked = format_duration(request.seconds or 0)
            raise BadInput(
                f"The time limit is {asked}, but {name} allows {most['walltime']}.",
                advice,
                code="cluster.over_limits",
            )
        if (request.nodes or 1) > int(most.get("nodect", request.nodes or 1)):
            cause = f"The job asks for {request.nodes} nodes, but {name} allows {most['nodect']}."
            raise BadInput(cause, advice, code="cluster.over_limits")
        megabytes = (request.megabytes or 0) * (request.nodes or 1)  # The limit is on the sum.
        if "mem" in most and megabytes * 2**20 > bytes_in(str(most["mem"])):
            cause = f"The job asks for {megabytes} MB of memory in all, but {name} allows {most['mem']}."
            raise BadInput(cause, advice, code="cluster.over_limits")
        hosts = self._hosts(site)
        needs = {"ncpus": request.cpus_per_node, "ngpus": request.gpus_per_node or 0}
        needs["mem"] = (request.megabytes or 0) * 2**20
        fitting = sum(all(host[key] >= need for key, need in needs.items()) for host in hosts)
        if hosts and fitting < (request.nodes or 1):
            wanted = f"{request.nodes} nodes of {needs['ncpus']} CPUs and {needs['ngpus']} GPUs"
            if request.megabytes:
                wanted += f" with {request.megabytes} MB"
            raise BadInput(
                f"The job asks for {wanted}, but the cluster has {fitting} that fit.",
                advice,
                code="cluster.over_limits",
            )

    def takes_all_memory(self, site: Site, request: Request) -> bool:
        return False  # PBS reserves none that is not asked for.

    def limits(self, site: Site, queue: str | None) -> Limits:
        """Look up a queue's limits.

        A routing queue takes what any of its destinations does, within its own limits.
        """
        if not queue:
            servers = parse_output(site.run("qstat", "-B", "-f", "-F", "json"), "Server").values()
            queue = next((server.get("default_queue") for server in servers), None)
        queues = parse_output(site.run("qstat", "-Q", "-f", "-F", "json"), "Queue")
        this_queue = queues.get(queue or "", {})
        routes = [
            queues.get(name, {}) for name in this_queue.get("route_destinations", "").split(",")
        ]

        def least(key: str, read: Callable[[str], int]) -> int:
            values = [
                read(str(q.get("resources_min", {}).get(key, 0))) for q in (this_queue, *routes)
            ]
            return max(values[0], min(values[1:]))

        longest = this_queue.get("resources_max", {}).get("walltime")
        return Limits(
            max(1, least("nodect", int)),
            least("walltime", seconds_of),
            longest and seconds_of(longest),
        )

    def _hosts(self, site: Site) -> list[dict[str, int]]:
        """List each host's CPUs, GPUs and memory, or nothing where users may not see them.

        A host may be made of several virtual nodes.
        """
        done = site.run("pbsnodes", "-a", "-v", "-F", "json")
        if done.code:
            return []
        hosts: dict[str, dict[str, int]] = {}
        for name, node in parse_output(done, "nodes").items():
            has = node.get("resources_available", {})
            host = hosts.setdefault(has.get("host", name), {"ncpus": 0, "ngpus": 0, "mem": 0})
            host["mem"] += int(bytes_in(str(has.get("mem", "1pb"))))
            for key in ("ncpus", "ngpus"):
                host[key] += int(has[key]) if str(has.get(key)).isdecimal() else 0
        return list(hosts.values())

    def totals(self, site: Site, job_id: str) -> dict[str, float]:
        used = self._records(site, [job_id]).get(job_id, {}).get("resources_used")
        if not used:
            return {}
        elapsed = seconds_of(used.get("walltime", "0"))
        return {
            "elapsed_seconds": elapsed,
            "allocated_cpu_seconds": elapsed * int(used.get("ncpus", 0)),
            "used_cpu_seconds": seconds_of(used.get("cput", "0")),
            "peak_memory_megabytes": bytes_in(used.get("mem", "0")) / 2**20,
        }
