"""Comparing new inputs with a registered model's reference."""

from __future__ import annotations

import json
import random
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from trainway.core.errors import BadInput, suggest
from trainway.core.files import write_atomically, write_json
from trainway.core.home import Home, starting_folder
from trainway.core.progress import Progress, silent
from trainway.environments import snapshots
from trainway.evaluation import drift_reference, figures
from trainway.evaluation.drift import MIN_SHIFT, Shift, ShiftJson, compare
from trainway.evaluation.drift_reference import DriftReference, Observation
from trainway.execution.subprocesses import call_subprocess
from trainway.models.predictions import Item
from trainway.production import training_data
from trainway.production.model_runs import RegisteredVersion
from trainway.production.predict import parts
from trainway.tracking.mlflow_store import explain_errors
from trainway.tracking.tag_names import WEIGHTS_SHA256_TAG

MAX_ROWS, MAX_OTHER_INPUTS = 10_000, 2000  # of more, a random sample is compared
MIN_INPUTS, ENOUGH_INPUTS = 2, 100
GIVE_A_REFERENCE = "Give --reference some usual inputs that the model did not train on."


class DriftJson(TypedDict):
    """A `Drift` as `--json` prints it."""

    drifted: bool
    details: list[ShiftJson]
    model: str
    inputs: int
    reference: int
    warnings: list[str]
    figure: str


@dataclass(frozen=True)
class Drift:
    """How far new inputs have shifted from a model's reference."""

    model: str
    details: list[Shift]  # the drifted ones first, and then by their shift
    inputs: int  # that were compared
    reference: int  # its samples
    warnings: list[str]
    figure: Path

    @property
    def drifted(self) -> bool:
        """Whether any measure has drifted."""
        return any(shift.drifted for shift in self.details)

    def to_dict(self) -> DriftJson:
        """Return the comparison as `--json` prints it."""
        return {
            "drifted": self.drifted,
            "details": [shift.to_dict() for shift in self.details],
            "model": self.model,
            "inputs": self.inputs,
            "reference": self.reference,
            "warnings": self.warnings,
            "figure": str(self.figure),
        }


def drift(
    home: Home,
    model: str,
    inputs: Sequence[str],
    reference: Sequence[str] = (),
    ignore: Sequence[str] = (),
    min_shift: float = MIN_SHIFT,
    figure: Path | None = None,
    overrides: Sequence[str] = (),
    progress: Progress = silent,
) -> Drift:
    """Test inputs for drift from the model's stored reference or the given one, and draw the shifts."""
    if not 0 <= min_shift <= 1:
        raise BadInput(
            f"The least shift is {min_shift}.",
            "Give a number from 0 to 1.",
            code="drift.bad_min_shift",
        )
    if figure and figure.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInput(
            f"The figure cannot be written as {figure.name}.",
            "Use .png, .svg or .pdf.",
            code="drift.unknown_figure_format",
        )
    registered = RegisteredVersion.find(home, model)
    observer = Observer(registered, overrides, progress)
    usual = drift_reference.summarise(observer.of(reference)) if reference else observer.reference()
    known = {name.casefold(): name for name in usual["measures"]}
    if unknown := [name for name in ignore if name.casefold() not in known]:
        raise BadInput(
            f"There is no {unknown[0]} to ignore.",
            suggest(unknown[0], known.values()),
            code="drift.unknown_column",
        )
    new = observer.of(inputs)
    # New rows are later than the old ones in any case.
    time = (registered.trained_with().get("data") or {}).get("time") or ""
    ignored = {known.get(name.casefold(), name) for name in (*ignore, time)}
    formats = parts.reader_for(observer.config).value_formats(observer.config)
    if not (details := compare(usual, new, min_shift, ignored, formats)):
        raise BadInput(
            "These inputs have nothing to compare: they are no images, texts or rows.",
            code="drift.nothing_to_compare",
        )
    for what, count in (("There are", len(new)), ("The reference has", usual["samples"])):
        if count < ENOUGH_INPUTS:
            observer.warnings.append(f"{what} only {count} inputs, so only a large shift shows.")
    default_figure = home / "drift" / f"{registered.reference.replace('/', '-')}.png"
    figure = starting_folder() / figure.expanduser() if figure else default_figure
    figure.parent.mkdir(parents=True, exist_ok=True)
    figures.draw_drift(details, figure)
    return Drift(
        registered.reference, details, len(new), usual["samples"], observer.warnings, figure
    )


class Observer:
    """Runs the model, in its own environment, on what is to be compared."""

    def __init__(
        self, registered: RegisteredVersion, overrides: Sequence[str], progress: Progress
    ) -> None:
        self.registered, self.home, self.progress = registered, registered.registry.home, progress
        self.config, self.data = registered.config(), registered.spec_for(None, overrides).data
        self.warnings: list[str] = []

    def reference(self) -> DriftReference:
        """Return the model's drift reference.

        If none is stored, make one from its dataset and store that.
        """
        registered = self.registered
        if stored := registered.stored_drift_reference():
            return stored
        if not registered.recipe.keeps_drift_reference:
            cause = f"{registered.reference} has no reference, since its recipe keeps none."
            raise BadInput(cause, GIVE_A_REFERENCE, code="drift.no_reference")
        advice = f"This model has no reference for drift without it. {GIVE_A_REFERENCE}"
        dataset = training_data.dataset_of(registered, advice)
        held_out = training_data.pack(self.home, dataset, [dataset.reported_split], self.progress)
        made = drift_reference.summarise(
            self._run_observer("Making a reference", held_out=held_out)
        )
        with tempfile.TemporaryDirectory() as scratch, explain_errors(registered.registry.uri):
            file = Path(scratch, drift_reference.artifact_name(registered.tag(WEIGHTS_SHA256_TAG)))
            write_json(file, made, durable=False)
            registered.registry.client.log_artifact(registered.version.run_id or "", str(file))
        return made

    def of(self, inputs: Sequence[str]) -> list[Observation]:
        """Observe a random sample of the inputs, leaving out those that cannot be read."""
        assert self.data
        (self.home / "scratch").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="drift-", dir=self.home / "scratch") as name:
            reader = parts.reader_for(self.config)(
                self.home, self.config, self.data, starting_folder(), Path(name), self.progress
            )
            items = (item for one in inputs for item in parts.items_of(reader, one))
            chosen = _reservoir_sample(items, MAX_ROWS if reader.reads_rows else MAX_OTHER_INPUTS)
            lines = (json.dumps(item) + "\n" for item in chosen if "error" not in item)
            write_atomically(file := Path(name, "items.jsonl"), lines, durable=False)
            found = self._run_observer("Looking at the inputs", items=file)
        errors = [one["error"] for one in (*chosen, *found) if "error" in one]
        unread = f"{len(errors):,} of {len(chosen):,} inputs could not be read"
        if errors:
            self.warnings.append(f"{unread}, the first because {errors[0]}. They were left out.")
        if len(chosen) - len(errors) < MIN_INPUTS:
            cause = f"{unread}: {errors[0]}." if errors else "One input cannot show drift."
            raise BadInput(cause, f"Give {ENOUGH_INPUTS} or more.", code="drift.too_few_inputs")
        return [one for one in found if "error" not in one]

    def _run_observer(self, label: str, **source: Path) -> list[Observation]:
        env = {"PYTHONPATH": str(snapshots.take_snapshot(self.home, snapshots.library_files()))}
        with tempfile.TemporaryDirectory() as scratch:
            paths = source | {"package": self.registered.predictor, "into": Path(scratch, "out")}
            request, python = {k: str(v) for k, v in paths.items()}, self.registered.interpreter
            call_subprocess("training.programs.observe", request, label, self.progress, python, env)
            return list(map(json.loads, paths["into"].read_bytes().splitlines()))


def _reservoir_sample(items: Iterable[Item], count: int) -> list[Item]:
    """Choose `count` items by reservoir sampling, so that the inputs need not fit in memory."""
    chosen: list[Item] = []
    draws = random.Random(0)
    for number, item in enumerate(items):
        if number < count:
            chosen.append(item)
        elif (place := draws.randrange(number + 1)) < count:
            chosen[place] = item
    return chosen
