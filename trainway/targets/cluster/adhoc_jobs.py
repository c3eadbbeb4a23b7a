"""Queueing a command or a job script, without a spec."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from trainway.core.errors import BadInput, suggest
from trainway.core.text import decode_text
from trainway.spec.fields import check_name, check_word, seconds_in, to_name
from trainway.targets.cluster.batch_system import Request
from trainway.targets.cluster.scheduler import BATCH_SYSTEMS
from trainway.targets.remote.site import Site

MAX_SCRIPT_BYTES = 4 * 2**20  # Slurm's own limit


class Submission(TypedDict):
    """What `trainway submit` has queued. A dry run has no `job_id`."""

    scheduler: str
    job_id: str | None
    script: str


def detect(script: str = "") -> str:
    """Detect this machine's scheduler, preferring the one that the script has directives for.

    Slurm may bring a `qsub` of its own, so it is looked for first.
    """
    present = [kind for kind, known in BATCH_SYSTEMS.items() if shutil.which(known.submit[0])]
    written = [
        kind for kind, known in BATCH_SYSTEMS.items() if f"\n{known.prefix} " in f"\n{script}"
    ]
    if not present:
        raise BadInput(
            "Neither sbatch nor qsub is on PATH.",
            "Run this on a login node, or give --scheduler.",
            code="cluster.no_scheduler",
        )
    if written and not set(written) & set(present):
        raise BadInput(
            f"The script has directives for {written[0]}, but this is {present[0]}.",
            code="cluster.scheduler_mismatch",
        )
    return next((kind for kind in present if kind in written), present[0])


def _sourcing(env: str | None) -> list[str]:
    if env and not os.path.isfile(env):
        raise BadInput(f"--env names {env}, which is not a file.", code="file.not_found")
    return (
        ["# shellcheck source=/dev/null", f". {shlex.quote(os.path.abspath(env))}"] if env else []
    )


def for_command(kind: str, request: Request, command: Sequence[str], env: str | None) -> str:
    """Render a batch script in which `trainway launch` runs the command on each rank of the allocation."""
    program = next((word for word in command if word.endswith(".py")), command[0])
    per_node = ["--ppn", str(request.tasks_per_node)] if request.tasks_per_node else []
    request = replace(
        request,
        name=request.name or to_name(Path(program).stem),
        nodes=request.nodes or 1,
        tasks_per_node=request.tasks_per_node or request.gpus_per_node or 1,
    )
    executable = Path(sys.executable).with_name("trainway")
    launch = [
        str(executable) if executable.exists() else "trainway",
        "launch",
        *per_node,
        "--",
        *command,
    ]
    scheduler = BATCH_SYSTEMS[kind]
    # Slurm passes on the environment, and PBS none.
    shebang = "#!/bin/bash -l" if kind == "pbs" else "#!/bin/bash"
    lines = [
        shebang,
        *(f"{scheduler.prefix} {line}" for line in scheduler.directives(request)),
    ]
    lines += ["set -eo pipefail", "", f"cd {shlex.quote(os.getcwd())}"]
    if kind == "pbs":
        lines += ['export PATH="$PBS_O_PATH"']
    return "\n".join([*lines, *_sourcing(env), f"exec {shlex.join(launch)}\n"])


def read_script(path: str) -> str:
    if not os.path.isfile(path):
        raise BadInput(
            f"{path} is not a file.",
            "Put -- before a command: trainway submit -- python train.py",
            code="file.not_found",
        )
    if os.path.getsize(path) > MAX_SCRIPT_BYTES:
        raise BadInput(
            f"{path} is over the limit of {MAX_SCRIPT_BYTES >> 20} MiB for a script.",
            code="cluster.script_too_large",
        )
    return decode_text(Path(path).read_bytes()).replace("\r\n", "\n")


def for_script(kind: str, request: Request, script: str, name: str, env: str | None) -> str:
    """Return a user's script with the request's options in place of those that it sets."""
    scheduler, lines = BATCH_SYSTEMS[kind], script.splitlines()
    shebang = lines.pop(0) if lines and lines[0].startswith("#!") else "#!/bin/bash"
    # Directives count only until the first command.
    head = next(
        (n for n, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), len(lines)
    )
    is_directive = re.compile(rf"{scheduler.prefix}\s").match
    try:
        script_options = [
            w
            for line in filter(is_directive, lines[:head])
            for w in shlex.split(line.split(None, 1)[-1], True)
        ]
    except ValueError as error:
        raise BadInput(
            f"A directive of {name} cannot be read: {str(error).lower()}.",
            code="cluster.unreadable_directive",
        ) from None
    naming = ("-J", "--job-name") if kind == "slurm" else ("-N",)
    if env and not re.search(r"\b(ba|z|k|da)?sh\b", shebang):
        raise BadInput(
            f"--env needs a shell script, and {name} starts with {shebang}.",
            code="cluster.not_a_shell_script",
        )
    options = list(filter(is_directive, lines[:head]))
    if request != Request():
        options = [
            f"{scheduler.prefix} {line}" for line in scheduler.overridden(script_options, request)
        ]
    if not request.name and not any(word.startswith(naming) for word in script_options):
        (naming_it,) = scheduler.directives(Request(to_name(Path(name).name)))
        options.insert(0, f"{scheduler.prefix} {naming_it}")
    comments = [line for line in lines[:head] if not is_directive(line)]
    return "\n".join([shebang, *options, *comments, *_sourcing(env), *lines[head:]]) + "\n"


def submit_script_or_command(
    script: str | None,
    command: Sequence[str],
    request: Request,
    env: str | None = None,
    kind: str | None = None,
    dry_run: bool = False,
) -> Submission:
    """Queue a job script or a command, and return the `scheduler`, the `job_id` and the `script`."""
    if bool(script) == bool(command):
        advice = "As in: trainway submit -N 2 -- python train.py"
        raise BadInput(
            "Give a job script, or a command after --.", advice, code="cluster.script_or_command"
        )
    source = read_script(script) if script else ""
    kind = kind or detect(source)
    if kind not in BATCH_SYSTEMS:
        raise BadInput(
            f"{kind} is not a scheduler.",
            suggest(kind, BATCH_SYSTEMS),
            code="cluster.unknown_scheduler",
        )
    text = (
        for_script(kind, request, source, script, env)
        if script
        else for_command(kind, request, command, env)
    )
    if command and not dry_run:
        BATCH_SYSTEMS[kind].check(Site(), request)
    return {"scheduler": kind, "job_id": None if dry_run else submit(kind, text), "script": text}


def request_from(
    name: str | None,
    account: str | None,
    queue: str | None,
    time: str | None,
    array: str | None,
    **sizes: int | None,
) -> Request:
    """Build a request from the user's flags, and check that each is safe in a directive."""
    return Request(
        name=_check_flag("--name", name, check_name),
        account=_check_flag("-A", account, check_word),
        queue=_check_flag("-q", queue, check_word),
        seconds=_check_flag("-t", time, seconds_in),
        array=_check_flag("--array", array, _check_array),
        **sizes,  # type: ignore[arg-type]
    )


def _check_flag(flag: str, text: str | None, check: Callable[[str], Any]) -> Any:
    try:
        return None if text is None else check(text)
    except ValueError as error:
        raise BadInput(f"{flag} is {text!r}: {error}.", code="cluster.bad_option") from None


def _check_array(text: str) -> str:
    match = re.fullmatch(r"(\d+)-(\d+)(:[1-9]\d*)?(%[1-9]\d*)?", text)
    if not match or int(match[1]) > int(match[2]):
        raise ValueError("write it as FIRST-LAST, like 0-9; or 0-9%2, for two at a time")
    return text


def submit(kind: str, script: str) -> str:
    """Submit a script's text from the current folder, and return the job's id."""
    scheduler = BATCH_SYSTEMS[kind]
    with tempfile.NamedTemporaryFile("w", suffix=".sh") as file:  # the scheduler keeps a copy
        file.write(script)
        file.flush()
        done = Site().run_once([*scheduler.submit_command(script), file.name], os.getcwd())
    if done.code or not (job_id := scheduler.job_id(done.out)):
        raise BadInput(
            f"{scheduler.submit[0]} refused the job: {done.error_text}.",
            "--dry-run prints its script.",
            code="cluster.job_refused",
        )
    return job_id
