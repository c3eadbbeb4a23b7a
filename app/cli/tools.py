"""The commands `submit`, `convert`, `doctor`, `schema` and `completion`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import yaml

from app.cli.clients import client_with_home_prefect
from app.cli.commands import build_app
from app.cli.parameters import Out, Program, Text, arg, count
from trainway.client.api import Client
from trainway.core.errors import BadInput


def submit(
    script: Annotated[Text, arg("A job script. Or give what each rank runs after --.")] = None,
    /,
    *,
    out: Out,
    program: Program,
    account: Annotated[
        Text, arg("What the job is charged to.", "ACCOUNT", "-A", "--account")
    ] = None,
    nodes: Annotated[int | None, count("How many machines.", "-N", "--nodes")] = None,
    queue: Annotated[Text, arg("On Slurm, the partition.", "QUEUE", "-q", "--queue")] = None,
    time: Annotated[
        Text, arg("The limit, as HH:MM:SS or like 90m.", "TIME", "-t", "--time")
    ] = None,
    ppn: Annotated[int | None, count("Processes on each node.")] = None,
    cpus: Annotated[int | None, count("For each process.")] = None,
    gpus: Annotated[int | None, count("On each node.")] = None,
    array: Annotated[Text, arg("These indices, two at a time.", "0-9%2")] = None,
    name: Annotated[Text, arg("The job's name.", "NAME")] = None,
    env: Annotated[Text, arg("A script to source first.", "FILE")] = None,
    scheduler: Annotated[Literal["slurm", "pbs"] | None, arg("Default: the one here.")] = None,
    dry_run: Annotated[bool, arg("Print the script.")] = False,
) -> None:
    job = Client.submit(
        program,
        script=script,
        nodes=nodes,
        ppn=ppn,
        cpus=cpus,
        gpus=gpus,
        time=time,
        queue=queue,
        account=account,
        array=array,
        name=name,
        env=env,
        scheduler=scheduler,
        dry_run=dry_run,
    )
    out.result(job, lambda: out.line(job["job_id"] or job["script"].rstrip("\n")))


def convert(
    job: Annotated[str, arg("A command job's YAML file.")],
    /,
    *,
    out: Out,
    output: Annotated[Path | None, arg("Default: print it.", "FILE")] = None,
) -> None:
    if output and output.exists():
        raise BadInput(
            f"{output} exists already.", "Choose another name.", code="cli.output_exists"
        )
    done = Client.convert(job, output.parent if output else ".")
    text = yaml.safe_dump(done.spec, sort_keys=False, allow_unicode=True, width=200)
    text = re.sub(r": '([\d.]+)'$", r": \1", text, flags=re.M)  # a spec reads both alike
    if output:
        output.write_text(text, encoding="utf-8")
    for note in done.notes:
        out.news(f"Note: {note}")
    out.result(
        {"spec": done.spec, "notes": done.notes},
        lambda: out.line(f"Wrote {output}." if output else text.rstrip()),
    )


def doctor(
    *,
    out: Out,
    target: Annotated[
        Text, arg("A target, which a small job proves where it can.", "NAME|FILE")
    ] = None,
    report: Annotated[
        list[str] | None,
        arg(
            "Also write all that others need to help, redacted. Default: trainway-report.md.",
            "FILE",
            consume_multiple=True,
        ),
    ] = None,
) -> int:
    checks, client, findings = [], client_with_home_prefect(), {}
    for name, finding in client.doctor(target):
        findings[name] = finding
        checks.append({"name": name, **asdict(finding)})
        if not out.as_json:
            remedy = f"\n{'':20}{finding.remedy}" if finding.remedy else ""
            out.line(f"{finding.status:8}{name:12}{finding.detail}{remedy}")
    is_healthy = all(check["status"] != "failed" for check in checks)
    result: dict[str, object] = {"ok": is_healthy, "checks": checks}
    if report is not None:
        file = client.doctor_report(
            findings, report[-1] if report else "trainway-report.md", target
        )
        result["report"] = str(file)
        out.news(f"Wrote {file}. Read it through before you send it.")
    out.result(result)
    return 0 if is_healthy else 1


def schema(
    *, out: Out, profile: Annotated[bool, arg("Of a target profile, not a spec.")] = False
) -> None:
    found = Client.schema(profile)
    out.result(found, lambda: out.line(json.dumps(found, indent=1)))


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], arg("The shell that will read it.")],
    /,
    *,
    out: Out,
) -> None:
    script = build_app().generate_completion(shell=shell)
    out.result(script, lambda: print(script))
