"""What the recipes that use Trainway's own loop have in common."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from trainway import packages
from trainway.ask import ask
from trainway.data.download import hub_settings
from trainway.errors import TrainwayError
from trainway.files import building, digest_of
from trainway.home import Home
from trainway.metrics import Row
from trainway.runs.jobs import carry_out, folder_of, new_job
from trainway.runs.record import Record
from trainway.runs.run import Run
from trainway.runtime import brisk
from trainway.runtime.job import Job
from trainway.targets.base import Target


def training_job(home: Home, record: Record, target: Target) -> Job:
    assert record.environment and record.batch
    spec = record.spec | {"train": record.spec["train"] | record.batch}
    inputs = {name: target.put(home / folder) for name, folder in record.inputs.items()}
    program = brisk.command(record.environment["python"], "training.train")
    settings = {"spec": spec, "inputs": inputs}
    return new_job(home, record, target, "train", program=program, settings=settings)


def ask_in_environment(run: Run, module: str, request: dict[str, Any], label: str) -> Any:
    record = run.read()
    assert record.environment
    env = run.spec.env | {"PYTHONPATH": str(run.home / "code" / record.library)}
    env |= hub_settings() if run.spec.model.pretrained else {}
    return ask(module, request, label, run.progress, record.environment["python"], env)


def trained_package(run: Run) -> str:
    return f"{folder_of(run.target, run.id, 'train')}/output/model"


def score(run: Run, data: Path, ids: list[str], champion: Path | None) -> dict[str, list[Row]]:
    """A row for each of `ids`, in order, from the `challenger` and from any `champion`."""
    record, target = run.read(), run.target
    assert record.environment
    models = {"challenger": trained_package(run)}
    if champion:
        models["champion"] = target.put(packages.package_in(champion))
    job = new_job(
        run.home,
        record,
        target,
        f"evaluate-{digest_of([models, record.step])[:8]}",
        program=brisk.command(record.environment["python"], "training.evaluate"),
        settings={"recipe": run.spec.recipe, "models": models, "data": target.put(data)},
    )
    carry_out(run, job, lambda *_: run.progress("Evaluating", 0, None))
    scored = {}
    for role in models:
        parts = (f"{job.folder}/output/{role}-{rank}.jsonl" for rank in range(job.topology.ranks))
        rows = [json.loads(line) for part in parts for line in target.read(part).splitlines()]
        if Counter(row["id"] for row in rows) != Counter(ids):
            raise TrainwayError(
                f"Evaluation returned {len(rows)} results, not one for each of {len(ids)} samples."
            )
        by_id = {row["id"]: row for row in rows}
        scored[role] = [by_id[sample] for sample in ids]
    return scored


def export(
    run: Run,
    into: Path,
    inputs: packages.Columns,
    outputs: packages.Columns,
    lineage: dict[str, Any],
) -> str:
    package = into.parent / "fetched" / "model"
    with building(package) as scratch:
        run.target.fetch(trained_package(run), scratch)
    packages.save_for_mlflow(package, into, inputs, outputs, lineage)
    return packages.weights_sha256(*package.glob("*.safetensors"))
