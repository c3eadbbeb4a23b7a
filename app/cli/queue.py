"""The command `queue`, which lists who holds a machine and who waits for it."""

from dataclasses import asdict
from typing import Annotated

from app.cli.output import Output
from app.cli.parameters import Out, arg
from trainway.client.api import Client
from trainway.client.targets import HostQueue
from trainway.core.formatting import counted, duration


def queue(
    *,
    out: Out,
    target: Annotated[str, arg("A profile of kind ssh. Default: this machine.", "NAME")] = "local",
) -> None:
    hosts = Client().targets.queue(target)
    out.result([asdict(host) for host in hosts], lambda: _show_all(out, hosts))


def _show_all(out: Output, hosts: list[HostQueue]) -> None:
    for host in hosts:
        _show(out, host)


def _show(out: Output, host: HostQueue) -> None:
    if host.error:
        return out.line(f"{host.host}: {host.error}")
    gpus = f"{counted(host.gpus, 'GPU')}, " if host.gpus else ""
    out.line(f"{host.host}: {gpus}{counted(host.cores, 'core')}, {host.megabytes / 1024:.0f}G")
    rows = (
        [job.state, job.user, job.name, job.size, duration(job.seconds), job.run_id]
        for job in host.jobs
    )
    columns = ["State", "User", "Name", "Reserves", "For", "Your run"]
    out.table(columns, rows, "No job runs or waits.")
    for gpu, user in host.other_programs.items():
        out.line(f"Another program uses GPU {gpu} ({user}).")
