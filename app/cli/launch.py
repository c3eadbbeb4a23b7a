"""The command `launch`, which runs a program on several ranks in the foreground."""

import os
import shlex
from dataclasses import asdict
from typing import Annotated, Literal

from app.cli.parameters import Out, Program, arg, count
from trainway.client.commands import LaunchResult
from trainway.core.errors import BadInput
from trainway.runtime.launch.launchers import command_for
from trainway.targets import foreground_jobs


def launch(
    *,
    out: Out,
    program: Program,
    processes: Annotated[
        int | None, count("Processes in all. Default: one for each device.", "-n")
    ] = None,
    ppn: Annotated[int | None, count("Processes on each node.")] = None,
    launcher: Annotated[
        Literal["torchrun", "accelerate", "mpiexec", "srun"] | None,
        arg("Default: by where this runs."),
    ] = None,
    dry_run: Annotated[bool, arg("Print the commands.")] = False,
) -> int:
    # This process becomes the ranks' runner, which is why `Client.launch` starts this command.
    if not program:
        raise BadInput(
            "There is no command to launch.",
            "As in: trainway launch -n 2 -- python train.py",
            code="cli.missing_command",
        )
    job = foreground_jobs.plan(program, processes, ppn, launcher)
    if dry_run:
        argv = command_for(job).argv
        plan = {"compute": asdict(job.topology), "launcher": argv, "program": job.program}
        out.result(plan, lambda: out.line(f"{shlex.join(argv)}\n{shlex.join(job.program)}"))
        return 0
    if out.as_json:  # the ranks' own output must not spoil the one JSON value
        out.stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
    outcome = foreground_jobs.launch(job)
    if error := outcome["error"]:
        who = (
            ""
            if error["rank"] is None
            else f"Rank {error['rank']} on {error['host']} failed first: "
        )
        out.news(who + error["cause"] + ("" if who else f" {error['advice']}"))
    status = outcome["code"] if outcome["code"] >= 0 else 128 - outcome["code"]
    out.result(LaunchResult(exit_status=status, error=error))
    return status
