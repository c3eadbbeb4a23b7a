"""The process that looks after a job from the inside: `python -m trainway.runtime.runner FOLDER`.

It starts the launcher, watches the ranks, starts them again after a transient fault, and
writes an exit record for each attempt. So a job needs no flow attached.
"""

from __future__ import annotations

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.core.files import (
    build_folder,
    free_reserve,
    hold_reserve,
    is_disk_full,
    read_json_or,
    write_atomically,
    write_json,
)
from trainway.runtime import (
    checkpoint_files,
    forks,
    placement,
    processes,
    rank_files,
    script_checkpoints,
)
from trainway.runtime.faults import diagnosis, fencing, node_checks
from trainway.runtime.faults.lease import Lease
from trainway.runtime.faults.node_heartbeat import NodeWatch
from trainway.runtime.faults.requeue import holds_allocation, requeue, wait_for_cleanup
from trainway.runtime.faults.watchdog import Watchdog
from trainway.runtime.hooks import loopback
from trainway.runtime.job import (
    ALL_ENDED,
    ATTEMPT_VARIABLE,
    DUMP_STACK,
    ELEMENT_VARIABLE,
    FORMAT,
    JOB_FILE,
    SAVING_SECONDS,
    Job,
    JobOptions,
    JobState,
    attempt_name,
    is_cancelled,
    seconds_spent_since,
)
from trainway.runtime.launch import elastic, launchers, network, rendezvous
from trainway.runtime.rank_files import signal_ranks, signals_in
from trainway.runtime.records import AttemptExit, AttemptStart, Diagnosis, Outcome
from trainway.runtime.reservations import jobs as reservations
from trainway.runtime.reservations.reservation import Reservation
from trainway.runtime.shared_files import is_listed, wait_until

if TYPE_CHECKING:
    from typing import TypeAlias

# How long ranks get to end by themselves: after a cancellation, under `trainway launch`, and
# once one of them has failed.
CANCEL_SECONDS, ATTACHED_SECONDS, FAILING_SECONDS = 5, 30, 0.5
ENDING_SECONDS = 60  # before a time limit, for ranks that have no checkpoint to save
BY_THE_FLOW = "The run's flow submits it instead; without one, use `trainway resume`."
MAX_POLL_SECONDS = 0.5
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 3, 30  # on a cluster, after attempts without progress
STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Left over from the shell or an outer launcher, these would pass for this launcher's.
STALE = (*placement.LAUNCHERS[0][1:], "MASTER_ADDR", "MASTER_PORT")

Launcher: TypeAlias = "subprocess.Popen[bytes] | forks.Fork"


class Runner:
    """Runs a job's attempts, one after another. An agent overrides how the launcher is started."""

    def __init__(self, folder: Path, seconds_gone: float = 0) -> None:
        self.folder = folder
        self.job = Job.read(folder)
        self.job_id = self.job.options.get("job_id") or str(os.getpid())
        if self.job.scheduler:
            self.job_id = os.environ.get(ELEMENT_VARIABLE) or os.environ["TRAINWAY_JOB_ID"]
        self.began = time.monotonic() - seconds_gone
        self.began_with = self.progress()
        self.signals: list[int] = []
        self.told_to_stop = False
        self.full_size = self.job.topology.nodes
        self.lost_nodes: set[str] = set()
        self.lease = Lease(folder, self.wait_for_cleanup)
        self.address = network.LOOPBACK  # at which the other nodes reach this one
        self.reservation: Reservation | None = None
        self.waits_for = ""

    def run(self) -> Outcome:
        """Run attempts until one needs no restart here, and return the last one's outcome."""
        for number in (*STOPPING, signal.SIGUSR1, signal.SIGUSR2):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda number, frame: self.signals.append(number))
        processes.adopt_orphans()
        newest = fencing.newest_attempt(self.folder)
        if newest and self.has_succeeded_in(self.folder / attempt_name(newest)):
            return {"state": JobState.SUCCEEDED.value, "restarts": False}
        if newest and not self.holds_allocation():
            return {"state": JobState.PREEMPTED.value, "restarts": False}
        if "reservation" not in self.job.options:
            return self.run_attempts(newest + 1)
        self.reservation, hands_over = reservations.join_queue(self.job, self.folder), False
        try:
            if not self.wait_for_turn(self.reservation):
                state = JobState.CANCELLED if is_cancelled(self.folder) else JobState.PREEMPTED
                return {"state": state.value, "restarts": False, "code": 1, "error": None}
            self.move_in(self.reservation.ticket.gpu_ids)
            outcome = self.run_attempts(newest + 1)
            hands_over = outcome["state"] == JobState.SUCCEEDED
            return outcome
        finally:
            self.reservation.close(hands_over and self.job.options["reservation"]["hands_over"])

    def wait_for_turn(self, reservation: Reservation) -> bool:
        """Wait until the job has its part of the machine, and return False if it is stopped first."""
        return reservation.wait(self.report_waiting, self.should_stop)

    def report_waiting(self, reason: str) -> None:
        if reason and reason != self.waits_for:
            self.waits_for = reason
            print(f"Queued: {reason}", file=sys.stderr, flush=True)
            write_atomically(self.folder / reservations.WAITING_FILE, reason, durable=False)

    def move_in(self, gpu_ids: list[str]) -> None:
        """Fit the job to the GPUs that it has been given, and start its clock."""
        if (fitted := reservations.move_in(self.job, gpu_ids)) != self.job:
            self.job = fitted
            write_atomically(self.folder / JOB_FILE, fitted.to_json())
        (self.folder / reservations.WAITING_FILE).unlink(missing_ok=True)
        self.began = time.monotonic()

    def run_attempts(self, first: int) -> Outcome:
        self.prepare_folders()
        self.fit_to_nodes()
        if self.job.topology.nodes > 1 and not self.job.has_agents:
            self.address = network.head_address()
        with self.lease.renewed():
            outcome = self.attempt(first)
            while outcome["restarts"] and self.prepare_restart(outcome):
                outcome = self.attempt(self.lease.attempt + 1)
        return outcome

    def has_succeeded_in(self, attempt: Path) -> bool:
        """Tell whether this submission has succeeded already.

        A scheduler starts a job again if it loses a node before it has heard of the end.
        """
        if not (self.job.submitted and is_listed(attempt / "exit.json")):
            return False
        start = read_json_or(attempt / "start.json", AttemptStart())
        ended: dict[str, object] = read_json_or(attempt / "exit.json", {})
        return (start.get("submitted"), ended.get("state")) == (self.job.submitted, "succeeded")

    def should_stop(self) -> bool:
        """Tell whether the scheduler or the driver has told the job to stop."""
        return self.was_signalled() or is_cancelled(self.folder)

    def was_signalled(self) -> bool:
        self.told_to_stop |= any(number in STOPPING for number in self.signals)
        return self.told_to_stop

    def wait_for_cleanup(self) -> None:
        if self.job.scheduler == "slurm":
            wait_for_cleanup(self.job_id, self.was_signalled)

    def holds_allocation(self) -> bool:
        scheduler = self.job.scheduler
        return not scheduler or holds_allocation(scheduler, self.job_id, self.should_stop)

    def prepare_restart(self, outcome: Outcome) -> bool:
        """Arrange the attempt after a failed one, and return whether this runner is to run it."""
        error = outcome["error"]
        assert error  # Only a failure leads to a restart.
        print(f"{error['cause']} Starting the ranks again.", flush=True)
        if not self.job.scheduler:  # locally, the time limit is each attempt's
            self.began = time.monotonic()
            self.began_with = self.progress()
            return True
        if not self.holds_allocation():
            return False
        if not self.needs_another_allocation(error):
            if not (stalled := self.stalled_attempts()):
                return True
            # A node that has just come back may kill every new step for a while.
            pause = min(FIRST_PAUSE_SECONDS * 3 ** (stalled - 1), MAX_PAUSE_SECONDS)
            return not wait_until(self.should_stop, pause) and self.holds_allocation()
        self.lease.renew()
        if refusal := requeue(self.job.scheduler, self.job_id, self.folder, self.should_stop):
            text = f"The job could not queue its successor: {refusal} {BY_THE_FLOW}"
            self.warn("successor", text)
        return False

    def needs_another_allocation(self, error: Diagnosis) -> bool:
        """Tell whether the restart needs a new allocation from the scheduler.

        An elastic job goes on with the nodes that it has left, while those are enough.
        """
        if error["kind"] == "wall-time" or not self.job.options.get("min_nodes"):
            return error["kind"] in diagnosis.NEED_ANOTHER_ALLOCATION
        self.lost_nodes.update(error.get("nodes", ()))
        return not self.fit_to_nodes()

    def fit_to_nodes(self) -> bool:
        """Give an elastic job the size of what it can use, and return whether that is enough."""
        if not (least := self.job.options.get("min_nodes")):
            return True
        if (names := elastic.usable_nodes(self.job_id, self.lost_nodes)) is None:
            allocated = int(os.environ.get("SLURM_JOB_NUM_NODES", self.full_size))
            self.job = self.job.on_nodes(min(allocated, self.job.topology.nodes))
            return not self.lost_nodes
        # The first node holds the rendezvous, at this one's address.
        if len(names) < least or names[0] != os.environ.get("SLURMD_NODENAME", names[0]):
            return False
        options = self.job.options | {"node_names": names}
        self.job = replace(self.job, options=options).on_nodes(len(names))
        return True

    def warn(self, name: str, text: str) -> None:
        """Print a warning, and store it with the newest attempt, where the driver finds it."""
        print(text, flush=True)
        write_json(
            self.folder / attempt_name(self.lease.attempt) / f"warning-{name}.json", {"text": text}
        )

    def progress(self) -> tuple[int, float]:
        """Return the step of Trainway's newest checkpoint, and the time of the script's newest."""
        checkpoint = script_checkpoints.newest(self.job)
        return checkpoint_files.step_reached(self.folder), checkpoint.time if checkpoint else 0

    def prepare_folders(self) -> None:
        (self.folder / "output").mkdir(exist_ok=True)
        if self.job.code and self.job.cwd and not os.path.exists(self.job.cwd):
            with build_folder(
                Path(self.job.cwd)
            ) as scratch:  # a copy, which the program may write in
                shutil.copytree(self.job.code, scratch, dirs_exist_ok=True)

    def attempt(self, number: int) -> Outcome:
        """Run the ranks once, and write the attempt's `start.json` and `exit.json`."""
        attempt, log = self.folder / attempt_name(number), self.folder / "runner.log"
        self.lease.claim(number)
        start: AttemptStart = {
            "format": FORMAT,
            "job_id": self.job_id,
            "host": socket.gethostname(),
            "step": checkpoint_files.step_reached(self.folder),
            "time": time.time(),
            "nodes": self.job.topology.nodes,
            "submitted": self.job.submitted,
            "log_offset": log.stat().st_size if log.exists() else 0,
        }
        if checkpoint := script_checkpoints.newest(self.job):
            start |= {
                "checkpoint": checkpoint.path,
                "saved_at": checkpoint.time,
                "own_step": checkpoint.step,
            }
        if self.job.scheduler == "pbs":
            start["gpus"] = os.environ.get(node_checks.VISIBLE)
        if self.reservation:
            start["reserved_gpus"] = reservations.gpus_per_node(self.job)
        write_json(attempt / "start.json", start)
        if self.reservation and self.reservation.problem:
            self.warn("queue", self.reservation.problem)
        rank_files.prepare(attempt, 1 if self.job.is_on_own_disks else start["nodes"])
        if start["nodes"] < self.full_size:
            size = f"{start['nodes']} of its {self.full_size} nodes"
            self.warn("nodes", f"The job trains on {size}, with the same global batch.")
        hold_reserve(self.folder)
        place: JobOptions = {"host": self.address, "port": rendezvous.unused_port()}
        command = launchers.command_for(
            replace(self.job, attempt=number, options=self.job.options | place)
        )
        error: Diagnosis | None
        try:
            state, code, error = self.launch(command, attempt)
        except FileNotFoundError:
            state, code, error = JobState.FAILED, 127, diagnosis.no_launcher(command.argv[0])
        self.lease.renew()  # A superseded runner leaves here, and reports nothing.
        if state is not JobState.SUCCEEDED and is_cancelled(self.folder):
            state, error = JobState.CANCELLED, None  # The scheduler's signal may have come first.
        elif state is JobState.FAILED and is_disk_full(self.folder):
            error = diagnosis.disk_full(self.folder)
        free_reserve(self.folder)
        restarts = error is not None and self.may_restart(error)
        if error and restarts and not self.restarts_in_place(error):
            state, restarts = JobState.PREEMPTED, False
        elif error and self.told_to_stop and error["kind"] in diagnosis.TRANSIENT_KINDS:
            state = JobState.PREEMPTED  # The scheduler has stopped the job for the same fault.
        outcome: Outcome = {
            "state": state.value,
            "code": code,
            "error": error,
            "restarts": restarts,
        }
        sizes = {file.name: file.stat().st_size for file in attempt.glob("*-*.jsonl")}
        record: AttemptExit = {"format": FORMAT, **outcome, "time": time.time(), "sizes": sizes}
        write_json(attempt / "exit.json", record)
        return outcome

    def may_restart(self, error: Diagnosis) -> bool:
        """Tell whether a failure is worth another attempt.

        If too many have made no progress, add that to its cause.
        """
        if self.should_stop() or not self.job.max_restarts:
            return False
        # The next attempt has other settings, or runs on a pod that replaces an evicted one.
        if error.get("will_differ"):
            return True
        progress, stalled_attempts = self.progress(), self.stalled_attempts()
        if error["kind"] == "wall-time":
            return progress > self.began_with
        if error["kind"] not in diagnosis.TRANSIENT_KINDS:
            # Running out of memory is worth a restart only if each attempt gets further.
            return error["kind"] == "host-memory" and not stalled_attempts
        if stalled_attempts > self.job.max_restarts:
            error["cause"] += f" {stalled_attempts} attempts in a row have made no progress."
        return stalled_attempts <= self.job.max_restarts

    def stalled_attempts(self) -> int:
        """Count this job's attempts that have begun at the newest checkpoint, and so got no further."""
        progress, paths = self.progress(), self.folder.glob("attempts/*/start.json")
        starts = [read_json_or(path, AttemptStart()) for path in paths]
        return sum(
            (start.get("step", -1), start.get("saved_at", 0)) >= progress
            for start in starts
            if start.get("job_id") == self.job_id
        )

    def restarts_in_place(self, error: Diagnosis) -> bool:
        """Tell whether this runner can start the ranks again. If not, the flow submits another job."""
        return True

    def start_launcher(self, command: launchers.Command, attempt: Path) -> Launcher:
        inherited = {name: value for name, value in os.environ.items() if name not in STALE}
        inherited.pop(loopback.VARIABLE, None)
        if self.job.topology.nodes == 1:
            inherited[loopback.VARIABLE] = "1"
        elif not self.job.has_agents:
            inherited[network.HEAD_VARIABLE] = self.address
        env = {**command.env, **inherited, ATTEMPT_VARIABLE: str(attempt)}
        if self.job.launcher == forks.LAUNCHER:
            return forks.start(command.argv, env, self.folder, orphaned=signal.SIGTERM)
        return subprocess.Popen(
            command.argv,
            cwd=self.folder,
            env=env,
            start_new_session=True,
            close_fds=False,  # a local job's lock stays held until the ranks have gone too
            preexec_fn=processes.dies_with_parent(signal.SIGTERM),
        )

    def launch(
        self, command: launchers.Command, attempt: Path
    ) -> tuple[JobState, int, Diagnosis | None]:
        """Run the launcher to its end, and return the state, the exit status and any diagnosis."""
        launcher = self.start_launcher(command, attempt)
        try:
            state, error = self.watch(launcher, attempt)
            code = launcher.poll() or 0
        finally:
            processes.kill_descendants()
        ranks = self.job.topology.ranks
        ended = ranks if launcher.returncode == 0 else len(rank_files.exit_codes(attempt))
        late = self.job.late_seconds if self.job.topology.nodes > 1 else 0
        wait_until(lambda: len(rank_files.by_rank(attempt, "exit.json")) >= ended, late)
        has_succeeded = diagnosis.all_succeeded(attempt, ranks)
        if has_succeeded and state is not JobState.CANCELLED:
            # Its ranks may have reached their end just as the job was being stopped.
            ended_alone = state is JobState.FAILED and not error
            if (self.job.attached and ended_alone) or not diagnosis.was_told_to_stop(attempt):
                return JobState.SUCCEEDED, 0, None
        if state is JobState.FAILED and not error:
            error = diagnosis.diagnose(attempt, code, bool(self.job.scheduler))
            if error["kind"] == "preempted":
                state = JobState.PREEMPTED
                error = None if self.job.attached else error
        elif has_succeeded:
            code = 0
        elif not code:
            code = -signal.SIGTERM
        if error and self.job.scheduler:
            error = diagnosis.blame_lost_node(attempt, error)
        return state, next((rank["code"] for rank in diagnosis.failures(attempt)), code), error

    def watch(self, launcher: Launcher, attempt: Path) -> tuple[JobState, Diagnosis | None]:
        """Watch the ranks until they end or must be stopped.

        FAILED without a diagnosis means that their exit records decide.
        """
        job, limit = self.job, self.job.hang_seconds
        deadline = self.began + (job.seconds or float("inf"))
        budget_ends = float("inf")
        if job.budget_seconds is not None:
            spent = seconds_spent_since(self.folder, job.submitted)
            budget_ends = time.monotonic() + job.budget_seconds - spent
        watchdog = Watchdog(attempt, job.topology.ranks, limit) if limit else None
        nodes = NodeWatch(job, attempt)
        while launcher.poll() is None:
            while self.signals:
                if (number := self.signals.pop(0)) not in STOPPING:
                    signal_ranks(attempt, number)
                    continue
                self.told_to_stop = True
                self.stop(launcher, attempt, number, SAVING_SECONDS)
                return JobState.PREEMPTED, None if job.attached else diagnosis.preempted()
            if is_cancelled(self.folder):
                self.stop(launcher, attempt, signal.SIGTERM, CANCEL_SECONDS)
                return JobState.CANCELLED, None
            left = deadline - time.monotonic()
            if left < SAVING_SECONDS and left < (margin := self.margin(attempt)):
                ends = time.monotonic() + (0.8 * margin or SAVING_SECONDS)
                script_checkpoints.wait_for_save(job, 0.6 * margin or ENDING_SECONDS)
                self.stop(launcher, attempt, signal.SIGTERM, ends - time.monotonic())
                return JobState.TIMEOUT, diagnosis.out_of_time(job.seconds, margin)
            if time.monotonic() > budget_ends:
                self.stop(launcher, attempt, signal.SIGTERM, SAVING_SECONDS)
                return JobState.FAILED, diagnosis.out_of_money()
            if watchdog and (status := watchdog.hung()):
                signal_ranks(attempt, DUMP_STACK)
                self.stop(launcher, attempt, signal.SIGCONT, FAILING_SECONDS)
                return JobState.FAILED, diagnosis.diagnose_hang(attempt, status, watchdog.limit)
            if silent := nodes.silent_nodes():
                self.stop(launcher, attempt, signal.SIGTERM, FAILING_SECONDS)
                return JobState.FAILED, diagnosis.silent_nodes(silent, nodes.seconds)
            # Ranks that have saved together exit together, so it does no harm to count them too.
            if any(codes := rank_files.exit_codes(attempt)):  # MPICH would leave the others waiting
                self.stop(launcher, attempt, signal.SIGTERM, FAILING_SECONDS)
                break
            if len(codes) == job.topology.ranks and ALL_ENDED not in signals_in(attempt):
                signal_ranks(attempt, ALL_ENDED)
            time.sleep(min(job.poll_seconds, MAX_POLL_SECONDS))
        return JobState.FAILED, None

    def margin(self, attempt: Path) -> float:
        """Return how long before the time limit the ranks are stopped, since a scheduler kills at it."""
        seconds = (self.job.seconds or 0) if self.job.scheduler else 0
        if any(attempt.glob("rank-*.saver.json")):
            return min(seconds / 4, SAVING_SECONDS)
        return min(seconds / 10, ENDING_SECONDS)

    def stop(self, launcher: Launcher, attempt: Path, number: int, grace: float) -> None:
        """Signal the ranks, and end them after `grace` seconds. A second Ctrl-C ends them at once."""
        with suppress(OSError):  # on a full disk
            signal_ranks(attempt, number)
            grace = ATTACHED_SECONDS if self.job.attached else grace + 2 * self.job.poll_seconds
            deadline = time.monotonic() + (grace if any(attempt.glob("rank-*.start.json")) else 0)
            while launcher.poll() is None and time.monotonic() < deadline:
                if signal.SIGINT in self.signals:
                    break
                if len(rank_files.exit_codes(attempt)) == self.job.topology.ranks:
                    signal_ranks(attempt, ALL_ENDED)
                    with suppress(subprocess.TimeoutExpired):
                        launcher.wait(max(0, deadline - time.monotonic()))
                    break
                if is_cancelled(self.folder):
                    deadline = min(deadline, time.monotonic() + CANCEL_SECONDS)
                time.sleep(min(self.job.poll_seconds, MAX_POLL_SECONDS))
            signal_ranks(attempt, signal.SIGKILL)
        if launcher.poll() is None:
            launcher.terminate()  # srun and mpiexec then end the ranks on other nodes
            with suppress(subprocess.TimeoutExpired):
                launcher.wait(0.3 if not self.job.scheduler else 2 + self.job.poll_seconds)
            launcher.returncode = 1  # its ending is this process's doing, and explains nothing


if __name__ == "__main__":
    runner = Runner(Path(sys.argv[1]).absolute(), *map(float, sys.argv[2:]))
    state = runner.run()["state"]
    runner.wait_for_cleanup()
    sys.exit(state != JobState.SUCCEEDED)
