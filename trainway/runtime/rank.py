"""What a launcher starts for each rank.

It runs the job's program with torchrun's variables, keeps its output apart from the other ranks',
passes on signals, and records how and when it ended. So a program sees the same under every
launcher, and a failure is traced to its rank in the same way.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, TYPE_CHECKING

from trainway.core.errors import TrainwayError
from trainway.core.files import read_json, write_json
from trainway.runtime import (
    checkpoint_files,
    forks,
    placement,
    processes,
    rank_files,
    references,
    script_checkpoints,
    staging,
    usage,
)
from trainway.runtime.capture.recorder import Recorder
from trainway.runtime.faults import node_checks, node_heartbeat
from trainway.runtime.faults.activity import ActivityWatch
from trainway.runtime.job import ALL_ENDED, ATTEMPT_VARIABLE, SAVING_SECONDS, STOPPING_SIGNALS, Job
from trainway.runtime.launch import network, rendezvous
from trainway.runtime.rank_files import signals_in
from trainway.runtime.records import RankRecord

if TYPE_CHECKING:
    Program = subprocess.Popen[bytes] | forks.Fork

FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
STOPPING = (*FORWARDED[:3], signal.SIGKILL)
NOT_FOUND = 127
UNASKED_GRACE_SECONDS = 30
MAX_NODES_WATCHED = 16  # for their use and their binding; the driver polls those files


class Rank:
    """The wrapper around one rank's program."""

    def __init__(self, attempt: Path) -> None:
        self.attempt = attempt
        self.job = Job.of_attempt(attempt)
        self.place = placement.detect(self._launcher_variables(), self.job.topology.ranks)
        self.report: RankRecord = {"rank": self.place.rank, "host": socket.gethostname()}
        self.node = self.place.rank // self.job.topology.processes_per_node
        is_alone = self.job.is_on_own_disks
        self.folder = attempt if is_alone else rank_files.node_folder(attempt, self.node)
        if "SLURMD_NODENAME" in os.environ:
            self.report["node"] = os.environ["SLURMD_NODENAME"]
        self.pending: list[int] = []
        if self.place.size != self.job.topology.ranks:
            raise placement.alone_error(
                self.job.topology.ranks, f"it was told of {self.place.size}"
            )

    def _launcher_variables(self) -> dict[str, str]:
        """Return the variables to read the placement from.

        A launcher that starts one process sets nothing, and an outer one's must not count.
        """
        return {} if self.job.topology.ranks == 1 else dict(os.environ)

    def file(self, kind: str) -> Path:
        """Return the path of this rank's file of a kind, such as `log`."""
        return self.folder / f"rank-{self.place.rank}.{kind}"

    def environment(self) -> dict[str, str]:
        """Build the program's environment variables.

        This may wait for the rendezvous, and stage the data.
        """
        if self.job.topology.nodes > 1:
            os.environ.update(network.variables_for_node(os.environ | self.job.program_env))
        env = {**os.environ, **self.place.variables(), **self.job.program_env}
        env |= references.variables(self.job, env)
        env[rank_files.VARIABLE] = str(self.folder)
        if self.job.scheduler == "pbs" and self.node and node_checks.VISIBLE not in self.job.env:
            node_checks.restore_node_gpus(env, read_json(self.attempt / "start.json").get("gpus"))
        self._prepare_for_nested_ranks(env)
        if self.job.python_path:
            env["PYTHONPATH"] = os.pathsep.join(
                [*self.job.python_path, *filter(None, [env.get("PYTHONPATH")])]
            )
        if "MASTER_PORT" not in env:
            address = None
            if self.place.rank == 0:
                address = rendezvous.advertised_host(self.place), rendezvous.unused_port()
            host, port = rendezvous.exchange_address(self.attempt / "rendezvous.json", address)
            env.update(MASTER_ADDR=host, MASTER_PORT=str(port))
        # Azure sets its own.
        if self.job.options.get("tf_config") and not self.job.is_on_own_disks:
            env["TF_CONFIG"] = rendezvous.tf_config(self.attempt, self.place)
        if self.job.data and (disk := self.job.options.get("local_disk")):
            env[staging.VARIABLE] = staging.stage_data(self.job.data, disk)
        options = self.job.options
        if self.place.size == 1 and not (
            options.get("rank_variables", True) or "starts_ranks" in options
        ):
            # Many scripts take any of these to mean that they are one of several.
            for name in {*placement.OF_TORCHRUN} - {*self.job.env, *options.get("later_env", ())}:
                env.pop(name, None)
        return env

    def _prepare_for_nested_ranks(self, env: dict[str, str]) -> None:
        """Adjust the variables for a program that starts ranks itself, which must not take this
        launcher for theirs.
        """
        node = self.place.rank // self.place.local_size
        env.setdefault("GROUP_RANK", str(node))  # as torchrun does, for Lightning
        if self.place.size == 1:
            # Told of torchrun's store, a rank 0 would wait for it on a port of its own choice.
            for name in [name for name in env if name.startswith("TORCHELASTIC_")]:
                del env[name]
                env.pop("MASTER_PORT", None)
        if count := self.job.options.get("starts_ranks"):
            placement.hand_over(env)
            env.update(NNODES=str(self.place.size), NODE_RANK=str(node), NPROC_PER_NODE=str(count))

    def _script_checkpoint(self) -> str | None:
        """Return the script's checkpoint that the runner has chosen to resume from.

        Where the runner's record is on another node's disk, this rank chooses alike.
        """
        if "own_checkpoints" not in self.job.options:
            return None
        if (self.attempt / "start.json").exists():
            return read_json(self.attempt / "start.json").get("checkpoint")
        found = script_checkpoints.newest(self.job)
        return found.path if found else None

    def _create_recorder(self, checkpoint: str | None) -> Recorder | None:
        if self.place.rank or "capture" not in self.job.options:
            return None
        resumes = bool(checkpoint or checkpoint_files.step_reached(self.attempt.parents[1]))
        recorder = Recorder(self.job, self.attempt, resumes)
        if checkpoint:
            text = f"The script resumes from {checkpoint.partition('/')[2]}."
            recorder.events.write("message", text=text)
        return recorder

    def _argv(self, env: dict[str, str]) -> list[str]:
        data, copy = self.job.data, env.get(staging.VARIABLE)
        names = self.job.options.get("references", ())
        words = [references.expand_references(word, env, names) for word in self.job.program]
        return [word.replace(data, copy) if data and copy else word for word in words]

    def run(self) -> int:
        """Run the program, write its exit record, and return the status for this process to exit with."""
        has_begun = self.job.launcher in ("torchrun", "accelerate") and not self.job.has_agents
        if not (self.place.local_rank or has_begun):
            node_heartbeat.start(self.job, self.attempt, self.node)
        env = self.environment()
        for number in FORWARDED:
            signal.signal(number, lambda number, frame: self.pending.append(number))
        write_json(self.file("start.json"), self.report, durable=False)
        processes.adopt_orphans()
        on_nodes = self.job.scheduler or self.job.has_agents
        if self.node < MAX_NODES_WATCHED and not self.place.local_rank:
            if on_nodes and self.job.name == "train":
                has_gpus = self.job.topology.device == "cuda"
                usage.start(self.attempt, self.node, has_gpus, self.job.created)
            # On this machine, the driver has warned already of cores that are shared.
            is_launched = on_nodes or self.job.launcher == "mpiexec"
            if is_launched and (text := node_checks.binding_warning(self.job.topology.threads)):
                write_json(self.attempt / "warning-cores.json", {"text": text}, durable=False)
        kills = processes.out_of_memory_kills()
        with self.file("log").open("ab", buffering=0) as log:
            code = self._run_program(env, log)
        if code == -signal.SIGKILL and not self.report.get("told_to_stop"):
            self.report["out_of_memory"] = processes.out_of_memory_kills() > kills
        if not code and self.file("finished").exists():
            self.report["told_to_stop"] = False  # It was, but then reached its end.
        write_json(self.file("exit.json"), {**self.report, "code": code}, durable=False)
        rank_files.mark_ended(self.attempt, self.folder, self.place.rank, code)
        if not code and self.job.launcher == "torchrun" and not self.job.is_on_own_disks:
            self._wait_for_other_nodes()
        return code if code >= 0 else 128 - code

    def _wait_for_other_nodes(self) -> None:
        """Keep this node's torchrun alive until all ranks have ended.

        Five minutes after its own ranks, a node's torchrun gives up on the others. It may take the
        rendezvous with it, and so end a rank that is still saving or evaluating.
        """
        if self.job.topology.nodes == 1 or self.place.local_rank:
            return
        launcher = os.getppid()
        while not set(self.pending) & set(STOPPING) and os.getppid() == launcher:
            if ALL_ENDED in signals_in(self.attempt):
                return
            time.sleep(self.job.poll_seconds)

    def _start(self, env: dict[str, str], log: IO[bytes], checkpoint: str | None) -> Program:
        argv = [*self._argv(env), *script_checkpoints.resume_arguments(self.job, checkpoint)]
        if self.job.launcher == forks.LAUNCHER:
            return forks.start(argv, env, self.job.cwd, log.fileno())
        return subprocess.Popen(
            argv,
            stdout=None if self.job.attached else log,
            stderr=subprocess.PIPE if self.job.attached else log,
            cwd=self.job.cwd,
            env=env,
            close_fds=False,  # MPICH reaches its launcher through an inherited one
            start_new_session=True,  # so that a signal to our group arrives once, through us
            preexec_fn=processes.dies_with_parent(),
        )

    def _run_program(self, env: dict[str, str], log: IO[bytes]) -> int:
        checkpoint = self._script_checkpoint()
        recorder = self._create_recorder(checkpoint)
        try:
            program = self._start(env, log, checkpoint)
        except OSError as error:
            message = f"Cannot run {self.job.program[0]}: {error.strerror}"
            log.write(message.encode())
            print(message, file=sys.stderr)
            self.report["time"] = time.time()
            return NOT_FOUND
        copier = threading.Thread(target=_copy, args=(program.stderr, log), daemon=True)
        copier.start()
        if recorder:
            recorder.start(program.pid)
        code = self._wait(program)
        self.report["time"] = time.time()
        processes.send(-program.pid, signal.SIGKILL)
        processes.kill_descendants()
        copier.join(5)
        if recorder:
            recorder.stop(code == 0 and not self.report.get("told_to_stop"))
        return code

    def _wait(self, program: Program) -> int:
        """Wait for the program's exit status, and pass on the signals that the runner or the launcher sends."""
        launcher = os.getppid()
        delivered = 0
        deadline = float("inf")
        activity = ActivityWatch(self.job, self.folder, self.place.rank)
        while True:
            activity.report()
            try:
                return program.wait(timeout=max(0.1, self.job.poll_seconds))
            except subprocess.TimeoutExpired:
                asked = signals_in(self.attempt)[delivered:]
                delivered += len(asked)
            if signal.SIGTERM in self.pending and not delivered:  # the runner may have died
                saves = self.file("saver.json").exists()
                grace = SAVING_SECONDS if saves else UNASKED_GRACE_SECONDS
                deadline = min(deadline, time.monotonic() + grace)
            abandoned = os.getppid() != launcher or time.monotonic() > deadline
            self.pending += [signal.SIGKILL] if abandoned else asked
            while self.pending:
                number = self.pending.pop(0)
                # A launcher repeats the stop that the runner has asked for; once is enough.
                if number != signal.SIGTERM or not self.report.get("told_to_stop"):
                    processes.send(self._signal_target(program, number), number)
                if number in STOPPING:
                    self.report["told_to_stop"] = True

    def _signal_target(self, program: Program, number: int) -> int:
        """Choose whom to signal: the program's whole group, or only a process that saves on this signal.

        That one needs its workers until it has saved.
        """
        saver = self.file("saver.json")
        if number in STOPPING_SIGNALS and saver.exists():
            pid = read_json(saver)
            if pid in processes.descendants():
                return pid
        return -program.pid


def _copy(errors: IO[bytes] | None, log: IO[bytes]) -> None:
    while errors and (block := os.read(errors.fileno(), 1 << 16)):
        log.write(block)
        os.write(sys.stderr.fileno(), block)


if __name__ == "__main__":
    try:
        sys.exit(Rank(Path(os.environ[ATTEMPT_VARIABLE])).run())
    except TrainwayError as error:
        sys.exit(f"TrainwayError: {error}")
