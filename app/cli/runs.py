"""The commands `runs`, `annotate`, `status`, `spec`, `logs` and `cancel`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from app.cli.output import Output
from app.cli.parameters import Note, Out, RunName, Tags, Title, arg, count, tags_in
from trainway.client.api import Client
from trainway.client.runs import RunHandle
from trainway.core.errors import BadInput
from trainway.core.formatting import duration, settings_text, tags_text
from trainway.runs.record import UNFINISHED, Record
from trainway.runs.result_tables import (
    conclusions,
    size_table,
    steps_saved,
    trial_table,
    worth_showing,
)
from trainway.runs.results import Scaling, StepTime, scored_on

ATTEMPTS_SHOWN = LOG_LINES_SHOWN = 10
SECONDS_WORTH_ADVICE = 60
EVERYONES_SHOWN = 100
# How the lines of a run's log begin whose news `show_run` has too.
IN_THE_SUMMARY = ("MLflow: ", "A step took ", "Scores", "Baseline: ", "Registered ", "The weights ")


def runs(
    text: Annotated[
        list[str] | None, arg("Words of its name, id, tags, note, dataset or model.", "WORD...")
    ] = None,
    /,
    *,
    out: Out,
    status: Annotated[tuple[str, ...], arg("Only those in this state.", "STATUS")] = (),
    tags: Annotated[tuple[str, ...], arg("Only those with this tag.", "KEY[=VALUE]", "--tag")] = (),
    where: Annotated[
        tuple[str, ...],
        arg("A condition on a metric, tag or setting, like 'accuracy>0.9'.", "TEST"),
    ] = (),
    sort: Annotated[
        str,
        arg(
            "A column, metric, tag or setting. With - before it, the largest come first.",
            "COLUMN",
            allow_leading_hyphen=True,
        ),
    ] = "-started",
    limit: Annotated[int | None, count("Only the first few. With --everyone, 100.")] = None,
    everyone: Annotated[
        bool, arg("Also those that MLflow has of colleagues and other tools.")
    ] = False,
) -> None:
    client = Client()
    tests = [*where, *(f"tags.{tag}" for tag in tags if "=" in tag)]
    most, present = (
        limit or (EVERYONES_SHOWN if everyone else None),
        {tag for tag in tags if "=" not in tag},
    )
    found = client.runs.search(
        " ".join(text or ()),
        status=status,
        where=tests,
        sort=sort,
        everyone=everyone,
        limit=most + 1 if most and not present else None,
    )
    found = [row for row in found if present <= set(row["tags"])]
    if most and len(found) > most and not limit:
        out.news(f"These are the first {most} runs. --limit shows more.")
    found = found[:most]
    by_id = {
        **client.runs.shared_records(),
        **{one.run_id: one for one in client.runs.records(out.news)},
    }
    records = [by_id[row.id] for row in found if row.id in by_id]
    empty = "No run matches." if by_id or everyone else "No runs yet. Try `trainway train digits`."
    column = client.runs.column(sort.removeprefix("-")) if records else "started"
    extra = {column: {row.id: row[column] for row in found}} if "." in column else {}
    out.result(
        [one.summary() for one in records],
        lambda: out.table(*_run_table(records, extra, everyone), empty),
    )


def _run_table(
    records: list[Record], extra: dict[str, dict[str, object]], with_users: bool
) -> tuple[list[str], list[list[object]]]:
    """Tabulate runs, leaving out the columns in which none has a value."""
    columns: dict[str, list[object]] = {
        "Run": [one.run_id for one in records],
        "User": [one.user if with_users else "" for one in records],
        "Flow": [_short(one.flow) for one in records],
        "Name": [_short(one.title or one.name, 250) for one in records],
        "Status": [one.status for one in records],
        "Score": [_short(_score(one), 250) for one in records],
        "Model": [_short(one.model_reference, 250) for one in records],
        **{name: [_short(by_id[one.run_id]) for one in records] for name, by_id in extra.items()},
        "Tags": [_short(tags_text(one.all_tags), 250) for one in records],
        "Note": [_short(one.note) for one in records],
        "Cause": [_short(one.error and one.error.cause, 160) for one in records],
    }
    kept = {
        name: cells for name, cells in columns.items() if any(cells) or name in ("Score", "Model")
    }
    return list(kept), [list(row) for row in zip(*kept.values(), strict=True)]


def _short(value: object, most: int = 60) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def annotate(
    run: RunName,
    /,
    *,
    out: Out,
    name: Title = None,
    tags: Tags = (),
    untag: Annotated[tuple[str, ...], arg("Remove this tag.", "KEY")] = (),
    note: Note = None,
) -> None:
    if name is None and note is None and not (tags or untag):
        raise BadInput(
            "There is nothing to change.",
            "Give --name, --tag, --untag or --note.",
            code="cli.nothing_to_change",
        )
    show_run(Client().runs.get(run).annotate(name, dict.fromkeys(untag) | tags_in(tags), note), out)


def status(run: RunName, /, *, out: Out) -> None:
    show_run(Client().runs.get(run), out, is_later=True)


def spec(run: RunName, /, *, out: Out) -> None:
    found = Client().specs.from_run(run)
    if found.withheld:
        out.news(
            f"Not taken over: {', '.join(found.withheld)}. The spec's comments have their values."
        )
    out.result(asdict(found), lambda: out.line(found.text.rstrip()))


def cancel(run: RunName, /, *, out: Out) -> None:
    found = Client().runs.get(run)
    if found.status not in UNFINISHED and not found.is_read_only:
        out.news(f"The run had already ended as {found.status}.")
    show_run(found.cancel(), out)


def logs(
    run: RunName,
    /,
    *,
    out: Out,
    follow: Annotated[bool, arg("Go on until the run ends.", None, "-f", "--follow")] = False,
    rank: Annotated[int | None, arg("Only this rank's.", "N")] = None,
) -> None:
    lines = Client().runs.get(run).log_lines(rank, follow)
    if out.as_json:
        out.result([line._asdict() for line in lines])
        return
    for line in lines:
        out.line(str(line))


def show_run(run: RunHandle, out: Output, is_later: bool = False) -> Record:
    """Print a run's status, results and errors, and return its record.

    If it `is_later` than the run's end, the verdict on its model may no longer hold.
    """
    record = run.record

    def show() -> None:
        if record.scale:
            show_study(record.scale, out)
        elif record.trials:
            out.table(*trial_table(record))
        if record.trials:
            out.line("")
        folder = None if run.is_read_only else run.folder
        fields = _progress(record) | _results(record, folder) | _problems(record)
        if is_later and record.model:
            fields["Model"] = f"{record.model}. When it was registered: {record.model.reason}"
        out.fields(fields | (_of_read_only(record) if run.is_read_only else {}))

    out.result(record.summary(), show)
    return record


def _of_read_only(record: Record) -> dict[str, object]:
    fields: dict[str, object] = {"User": f"{record.user}; read-only in this home"}
    fields["Parameters"] = (
        settings_text(record.spec.get("params", {})) if not record.is_from_trainway else None
    )
    if record.status == "interrupted":
        fields["Advice"] = f"It has stopped reporting, and only {record.user} can take it up."
    return fields


def show_study(report: Scaling, out: Output) -> None:
    out.table(*size_table(report))
    out.line("")
    out.fields(conclusions(report) | {"Plot": report.plot})


def _progress(record: Record) -> dict[str, object]:
    stages = (
        f"{name} {duration(stage.seconds or 0) if stage.state == 'succeeded' else stage.state}"
        for name, stage in record.stages.items()
        if stage.state != "pending"
    )
    attempts = [
        f"{number}. From step {attempt.resumed_from_step:,}: {attempt.cause or attempt.state}"
        for number, attempt in enumerate(record.attempts, 1)
    ]
    now = record.activity.label if record.activity else ""
    if record.activity and record.activity.total:
        now += f", {record.activity.done:,} of {record.activity.total:,}"
    return {
        "Run": record.run_id,
        "Name": record.title or record.name,
        "User": record.user,
        "Tags": tags_text(record.all_tags),
        "Note": record.note,
        "Status": record.status,
        "Now": now,
        "Stages": ", ".join(stages),
        "Dataset": record.dataset,
        "Parents": None if record.uses else ", ".join(record.parents),
        "Step": record.step or None,
        "Attempts": "\n".join(attempts[-ATTEMPTS_SHOWN:]) if len(attempts) > 1 else None,
        "Step time": _step_time(record),
        "Trial of": record.parent,
        "Pruned": steps_saved(record),
    }


def _step_time(record: Record) -> StepTime | None:
    """Return the step time, without its advice for a run that trains for only seconds."""
    if record.step_time and record.seconds["training"] < SECONDS_WORTH_ADVICE:
        return record.step_time.model_copy(update={"advice": None})
    return record.step_time


def _results(record: Record, folder: Path | None) -> dict[str, object]:
    fields: dict[str, object] = {}
    if record.sweep and (best := record.sweep.best):
        fields = {
            "Best": f"{best.run_id}: {settings_text(best.params)}",
            "Its spec": record.sweep.spec,
        }
    if score := _score(record):
        fields["Score"] = score + scored_on(record.metrics or {})
    others = worth_showing(record.metrics or {})
    others.pop(record.gate.metric if score and record.gate else "", None)
    fields["Also"] = ", ".join(f"{name} {value:.4f}" for name, value in others.items())
    if again := record.reproduction:
        fields["Verdict"] = "\n".join([str(again), *again.differences])
    if record.gate and record.gate.baseline:
        fields["Baseline"] = record.gate.baseline
    return fields | {
        "Model": f"{record.model}. {record.model.reason}" if record.model else None,
        "Skipped": record.skipped,
        "With": record.uses.model if record.uses else None,
        "Output": record.predictions.output if record.predictions else record.output_dataset,
        "Report": folder / "report" if folder and record.metrics else None,
        "Git": record.git,
        "MLflow": record.mlflow.url if record.mlflow else None,
        "Time": duration(record.seconds["total"]) if record.seconds["total"] else None,
        "Cost": _cost(record),
        "Job": record.job_page,
    }


def _problems(record: Record) -> dict[str, object]:
    fields: dict[str, object] = {"Warnings": "\n".join(record.warnings)}
    if error := record.error:
        if error.rank is not None:
            fields["Failed on"] = f"rank {error.rank}, host {error.host}"
        fields |= {
            "Cause": error.cause,
            "Log": "\n".join(error.log[-LOG_LINES_SHOWN:]),
            "Advice": error.advice,
        }
    if record.status == "interrupted":
        fields["Advice"] = (
            f"Nothing is driving it. Run `trainway resume {record.parent or record.run_id}`."
        )
    return fields


def _score(record: Record) -> str:
    gate = record.gate
    return f"{gate.metric} {gate.score:.4f}" if gate and gate.score is not None else ""


def _cost(record: Record) -> str | None:
    if not (cost := record.cost):
        return None
    if cost.projected and record.status in UNFINISHED:
        return f"{cost.so_far:.2f} so far, and about {cost.projected:.2f} in all"
    return f"{cost.so_far:.2f}"
