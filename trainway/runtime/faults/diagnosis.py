"""Working out why an attempt failed, from the files that its ranks left."""

from __future__ import annotations

import os
import re
import signal
from pathlib import Path

from trainway.core.files import read_json
from trainway.core.text import last_lines
from trainway.runtime import rank_files
from trainway.runtime.faults import causes
from trainway.runtime.job import STOPPED
from trainway.runtime.records import Diagnosis, RankHeartbeat, RankRecord

LOG_LINES = 25
TAIL_BYTES = 32_000
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.M)
# Another attempt may well go better after these kinds.
TRANSIENT_KINDS = (
    "killed",
    "node-lost",
    "gpu-fault",
    "preempted",
    "hang",
    "rendezvous",
    "transport",
    "storage",
)
OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
NEED_ANOTHER_ALLOCATION = ("wall-time", "node-lost", "gpu-fault")
_NODE_TROUBLE = re.compile(
    r"srun: error: .*(Node failure|Task launch .*failed|Communication connection failure"
    r"|Application launch failed).*|.*DUE TO NODE FAILURE.*"
)
_LOST_NODE = re.compile(r"Node failure on (\S+)|failed on node (\S+):")
# How torchrun, srun, Open MPI and MPICH say that a process of theirs was killed.
_TASK_KILLED = re.compile(
    r"SignalException|failed \(exitcode: -\d+\)|srun: error: .*tasks? \S+: (Killed|Terminated)"
    r"|exited on\s+signal (9|15)\b|EXIT STRING: (Killed|Terminated)|EXIT CODE: (9|15)\b"
)
CHECK_THE_NODE = (
    "If it happens again, check that machine and who else uses it. Then resume the run."
)
FIX_THE_CODE = (
    "Fix the error in the log. A run keeps its copy of the code, so then start a new one."
)


def all_succeeded(attempt: Path, ranks: int) -> bool:
    """Tell whether every rank has recorded the status 0. The launcher's exit status is no evidence."""
    return [ended["code"] for ended in _read_records(attempt, "exit")] == [0] * ranks


def was_told_to_stop(attempt: Path) -> bool:
    """Tell whether any rank was sent a stopping signal.

    A script may answer SIGTERM with the status 0, and has then not finished.
    """
    return any(ended.get("told_to_stop") for ended in _read_records(attempt, "exit"))


def failures(attempt: Path) -> list[RankRecord]:
    """Return the exit records of the ranks that failed, beginning with those that did so by themselves."""
    failed = [ended for ended in _read_records(attempt, "exit") if ended["code"]]
    return sorted(failed, key=lambda ended: (_is_victim(attempt, ended), ended["time"]))


def _is_victim(attempt: Path, ended: RankRecord) -> bool:
    """Tell whether a rank failed only because it was stopped, or because another rank had gone."""
    log = tail(_file(attempt, ended, "log"))
    obeyed = ended.get("told_to_stop") and (ended["code"] < 0 or not causes.last_exception(log))
    return bool(obeyed or causes.lost_a_peer(log))


def diagnose(attempt: Path, launcher_code: int, on_cluster: bool = False) -> Diagnosis:
    """Find the first cause of a failed attempt, in the ranks' records and logs or else in the launcher's log."""
    failed = failures(attempt)
    if any(ended["code"] == STOPPED for ended in failed) or (
        not failed and was_told_to_stop(attempt)
    ):
        return preempted()
    if failed and not _is_victim(attempt, failed[0]):
        return _diagnose_rank(attempt, failed[0])
    ended = _read_records(attempt, "exit")
    recorded = {record["rank"] for record in ended}
    vanished = [
        started for started in _read_records(attempt, "start") if started["rank"] not in recorded
    ]
    if on_cluster and vanished and ended:
        cause = "The rank vanished: its node was lost, or it was killed."
        nodes = sorted({started["node"] for started in vanished if "node" in started})
        return _rank_diagnosis(attempt, vanished[0], "node-lost", cause, CHECK_THE_NODE) | {
            "nodes": nodes
        }
    if len(vanished) > 1 and not ended and launcher_code >= 0:  # mpiexec kills all with the first
        return _diagnosis("killed", "The ranks were killed.", CHECK_THE_NODE)
    if vanished and launcher_code >= 0:
        cause = "The rank vanished: it was killed, or its node was lost."
        return _rank_diagnosis(attempt, vanished[0], "killed", cause, CHECK_THE_NODE)
    if any(record.get("told_to_stop") and not record["code"] for record in ended):
        return preempted()
    if failed and (early := [record for record in ended if not record["code"]]):
        cause = "The program ended while the other ranks still waited for it."
        return _rank_diagnosis(
            attempt, early[0], "exception", cause, "Have all ranks take the same steps."
        )
    if failed and launcher_code >= 0:
        if failed[0].get("told_to_stop"):
            return preempted()
        cause = "The ranks lost their connection to each other."
        return _rank_diagnosis(attempt, failed[0], "transport", cause, CHECK_THE_NODE)
    return _diagnose_launcher(attempt, launcher_code)


def _diagnose_rank(attempt: Path, ended: RankRecord) -> Diagnosis:
    log = tail(_file(attempt, ended, "log"))
    code = ended["code"]
    if (file := _file(attempt, ended, "error.json")).exists():
        reported = read_json(file)
        known = causes.recognise(reported["cause"])
        kind = known[0].kind if known else "exception"
        found = _rank_diagnosis(attempt, ended, kind, reported["cause"], reported["advice"])
        if "." in reported.get("code", ""):  # A general code says less than the kind.
            found["error_code"] = reported["code"]
        if reported.get("will_differ"):
            found["will_differ"] = True
        return found
    if ended.get("out_of_memory"):
        log = "The kernel's oom-killer ended the program."
    elif -code in OUTSIDE_SIGNALS or code - 128 in OUTSIDE_SIGNALS:  # a shell adds 128
        return _rank_diagnosis(
            attempt, ended, "killed", f"The program {_describe_exit(code)}.", CHECK_THE_NODE
        )
    if known := causes.recognise(log):
        cause, line = known
        found = _rank_diagnosis(attempt, ended, cause.kind, f"{cause.title}: {line}", cause.advice)
        if cause.kind == "gpu-fault" and "node" in ended:
            found["nodes"] = [ended["node"]]  # which an elastic job then leaves out
        return found
    if code < 0:
        advice = "A native library has crashed. With env.PYTHONFAULTHANDLER=1, the log shows where."
        return _rank_diagnosis(
            attempt, ended, "killed", f"The program {_describe_exit(code)}.", advice
        )
    text = causes.last_exception(log) or f"The program {_describe_exit(code)}."
    return _rank_diagnosis(attempt, ended, "exception", text, FIX_THE_CODE)


def blame_lost_node(attempt: Path, error: Diagnosis) -> Diagnosis:
    """Replace a vague diagnosis if Slurm has said that a node was lost, which explains it."""
    log = _launcher_log(attempt)
    is_vague = error["kind"] in (*TRANSIENT_KINDS, "launcher") and error["kind"] != "gpu-fault"
    if not (is_vague and (trouble := _NODE_TROUBLE.search(log))):
        return error
    nodes = sorted({first or second for first, second in _LOST_NODE.findall(log)})
    cause = f"The job has lost {', '.join(nodes) or 'a node'}: {trouble[0].strip('* ')}."
    nodes = nodes or error.get("nodes", [])
    return _diagnosis("node-lost", cause, CHECK_THE_NODE, log) | {"nodes": nodes}


def _launcher_log(attempt: Path) -> str:
    start = read_json(attempt / "start.json").get("log_offset", 0)
    return tail(attempt.parents[1] / "runner.log", start=start)


def _diagnose_launcher(attempt: Path, code: int) -> Diagnosis:
    log = _launcher_log(attempt)
    # torchrun's own last word is only that a child failed.
    output = re.split(r"(?m)^.*ChildFailedError", log)[0]
    if code == STOPPED:  # an agent's, which was told to stop before its ranks had started
        return preempted()
    if code < 0:
        return _diagnosis("killed", f"The launcher {_describe_exit(code)}.", CHECK_THE_NODE, log)
    # srun ends the other tasks after one has failed, so only the first that it names counts.
    until_failure = re.split(r"srun: error: .*Exited with exit code", output)[0]
    if code - 128 == signal.SIGKILL or _TASK_KILLED.search(until_failure):
        return _diagnosis("killed", "The ranks were killed at the start.", CHECK_THE_NODE, log)
    if known := causes.recognise(output):
        cause, line = known
        return _diagnosis(cause.kind, f"{cause.title}: {line}", cause.advice, log)
    text = causes.last_exception(output) or f"it {_describe_exit(code)}."
    return _diagnosis("launcher", f"The launcher failed: {text}", "Its output has more.", log)


def diagnose_hang(attempt: Path, status: RankHeartbeat, seconds: float) -> Diagnosis:
    """Diagnose a hung rank, with its stack as the log."""
    if not status["stack"]:  # The heartbeat is its wrapper's, and its stack is in its log.
        cause = (
            f"The script hangs: for {seconds:g} seconds it has printed nothing, written no file "
            "and left the processor idle."
        )
        advice = "If it waits that long on purpose, raise compute.hang_timeout, or set it to null."
        return _rank_diagnosis(attempt, status, "hang", cause, advice)
    file = _file(attempt, status, "stack.txt")
    if not tail(file):  # it did not answer the signal, so its last heartbeat must do
        lines = (
            f'  File "{name}", line {line} in {inside}\n' for name, line, inside in status["stack"]
        )
        file.write_text("At its last heartbeat (most recent call first):\n" + "".join(lines))
    cause = f"The rank hangs: no progress for {seconds:g} seconds after step {status['step'] or 0}."
    advice = (
        f"Its stack is in {file}. If it was only slow, raise compute.hang_timeout, "
        "or put that part in `with trainway.busy():`."
    )
    main_thread = tail(file).rpartition("\n\n")[2].splitlines()
    return _rank_diagnosis(attempt, status, "hang", cause, advice) | {
        "log": main_thread[:LOG_LINES]
    }


def silent_nodes(names: list[str], seconds: int) -> Diagnosis:
    cause = f"The job has lost {', '.join(names)}: no sign of life for at least {seconds} seconds."
    return _diagnosis("node-lost", cause, CHECK_THE_NODE) | {"nodes": names}


def no_launcher(name: str) -> Diagnosis:
    advice = "Load your site's module for it. For an MPI on this machine: pip install mpich"
    return _diagnosis("launcher", f"The launcher {name} is not on PATH.", advice)


def out_of_time(seconds: int | None, margin: float = 0) -> Diagnosis:
    ending = f"was stopped {margin:g} seconds before" if margin else "reached"
    cause = f"The job {ending} its time limit of {seconds} seconds."
    advice = (
        "Resume with a higher compute.time_limit. A script keeps its progress with "
        "trainway.Checkpoint, or with script.checkpoints and script.resume."
    )
    return _diagnosis("wall-time", cause, advice)


def out_of_money() -> Diagnosis:
    return _diagnosis(
        "cost", "The run has reached compute.max_cost.", "Resume it with a higher one."
    )


def preempted() -> Diagnosis:
    return _diagnosis("preempted", "The job was told to stop from outside.", "Resume the run.")


def disk_full(folder: Path) -> Diagnosis:
    return _diagnosis(
        "disk-full", f"The disk that holds {folder} is full.", causes.DISK_FULL.advice
    )


def _rank_diagnosis(
    attempt: Path, who: RankRecord | RankHeartbeat, kind: str, cause: str, advice: str
) -> Diagnosis:
    """Build a diagnosis that names a rank, with the end of its log."""
    log = tail(_file(attempt, who, "log"))
    return _diagnosis(kind, cause, advice, log) | {"rank": who["rank"], "host": who["host"]}


def _diagnosis(kind: str, cause: str, advice: str, log: str = "") -> Diagnosis:
    lines = [line[:1000] for line in log.splitlines()[-LOG_LINES:]]
    return {"rank": None, "kind": kind, "cause": cause, "advice": advice, "log": lines}


def _read_records(attempt: Path, kind: str) -> list[RankRecord]:
    """Read the ranks' `start` or `exit` records, each with the `folder` that has its rank's other files."""
    paths = rank_files.by_rank(attempt, f"{kind}.json").values()
    return [read_json(path) | {"folder": path.parent} for path in paths]


def _file(attempt: Path, who: RankRecord | RankHeartbeat, kind: str) -> Path:
    return who.get("folder", attempt) / f"rank-{who['rank']}.{kind}"


def _describe_exit(code: int) -> str:
    return (
        f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    )


def tail(path: Path, count: int = TAIL_BYTES, start: int = 0) -> str:
    """Read up to `count` last lines of a log from the offset `start`, without secrets and rank prefixes."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(start, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        return _RANK_PREFIX.sub("", last_lines(file.read(), count))
