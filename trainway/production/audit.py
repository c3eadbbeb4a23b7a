"""Ranking the samples that are most likely to be mislabelled."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypedDict, cast

import numpy as np

from trainway.core.errors import BadInput
from trainway.core.files import read_json_or, write_atomically
from trainway.core.home import Home
from trainway.core.progress import Progress, silent
from trainway.core.tables import flat_cells, to_csv
from trainway.data.labels.tags import tags_of
from trainway.data.sources.download import hub_settings
from trainway.data.store.manifest import SPLITS, Manifest
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store, Version
from trainway.environments import snapshots
from trainway.evaluation.rows import Row
from trainway.execution.subprocesses import call_subprocess
from trainway.production import training_data
from trainway.production.model_runs import RegisteredVersion
from trainway.recipes.common.replies import AuditReply
from trainway.recipes.data_kinds import register
from trainway.spec.fields import to_name
from trainway.tracking.tag_names import DATASET_DIGEST_TAG, DATASET_TAG


class SuspectJson(TypedDict):
    """A `Suspect` as `--json` prints it."""

    input: str
    label: str | list[str]
    suggested: str | list[str]
    score: float


@dataclass(frozen=True)
class Suspect:
    """A sample that may be mislabelled.

    Its `score` runs from 0.5 to 1, the more the `suggested` label is favoured over the given one.
    """

    input: str
    label: str | list[str]
    suggested: str | list[str]
    score: float


class AuditJson(TypedDict):
    """An `Audit` as `--json` prints it."""

    suspects: list[SuspectJson]
    samples: int
    method: str
    folder: str
    dataset: str


@dataclass(frozen=True)
class Audit:
    """The result of a label audit: the suspect samples, and how they were found."""

    suspects: list[Suspect]  # most suspect first
    samples: int
    method: str
    folder: Path  # with suspects.csv, probabilities.csv, and for images contact-sheet.png
    dataset: str = ""  # the version that was audited

    def to_dict(self) -> AuditJson:
        """Return the audit as `--json` prints it."""
        return cast(AuditJson, asdict(self) | {"folder": str(self.folder)})


def audit(home: Home, model: str, source: str | None, progress: Progress = silent) -> Audit:
    """Rank a dataset's samples by how likely a wrong label is, and write the lists into the home.

    The probabilities come from models that did not train on the sample.
    """
    registered, store = RegisteredVersion.find(home, model), Store(home)
    kind = registered.recipe.data_kind
    if (
        not registered.recipe.is_auditable
        or not read_json_or(registered.package / "model.json", {"classes": []})["classes"]
    ):
        raise BadInput(
            f"{model} is not a classifier of a recipe that can be audited.",
            code="audit.not_a_classifier",
        )
    version = _find_or_register_dataset(home, registered, source, progress)
    if not store.has_bytes_of(version.digest):
        raise BadInput(
            f"The files of {version.name} are not here, but at {version.source}.",
            code="audit.missing_files",
        )
    if not version.classes:
        raise BadInput(
            f"{version.name}:{version.version} has no classes.",
            "Check its labels.",
            code="audit.no_classes",
        )
    manifest = store.manifest(version.digest)
    packed = training_data.pack(home, version, SPLITS, progress)
    ids, table, method = _compute_probabilities(home, registered, manifest, packed, progress)
    by_id = {sample.id: sample for sample in manifest.samples}
    judged = (
        _judge_label(by_id[name], row, manifest) for name, row in zip(ids, table, strict=True)
    )
    suspects = sorted(
        (one for one in judged if one.suggested != one.label), key=lambda one: -one.score
    )
    name = (
        f"{registered.version.name}-{registered.version.version}-{version.name}-{version.version}"
    )
    audited = f"{version.name}:{version.version}"
    found = Audit(suspects, len(ids), method, home / "audits" / name, audited)
    rows = [
        {"input": one} | dict(zip(manifest.classes, row, strict=True))
        for one, row in zip(ids, table.tolist(), strict=True)
    ]
    write_atomically(found.folder / "probabilities.csv", to_csv(rows))
    listed = [flat_cells(asdict(one)) for one in suspects]
    write_atomically(found.folder / "suspects.csv", to_csv(listed, Suspect.__annotations__))
    if kind.has_pictures:
        _draw(
            found,
            dict(zip(ids, table.max(1), strict=True)),
            lambda some: kind.thumbnails(packed, some),
        )
    return found


def _find_or_register_dataset(
    home: Home, registered: RegisteredVersion, source: str | None, progress: Progress
) -> Version:
    if not source:
        version = Store(home).find(registered.tag(DATASET_TAG))
        if version.digest != registered.tag(DATASET_DIGEST_TAG):
            raise BadInput(
                "The model's own dataset was registered in another home.",
                "Name a dataset.",
                code="audit.missing_dataset",
            )
        return version
    data = registered.spec_for(None, [f"data.source={source}"]).data
    assert data
    name = to_name(f"{registered.version.name[:80]}-audit")
    return register(home, name, data, registered.recipe.data_kind.name, progress, held_out=True)


def _is_new_to(registered: RegisteredVersion, manifest: Manifest, store: Store) -> bool:
    """Tell whether the model is known to have trained on none of these samples."""
    try:
        trained = store.manifest(registered.tag(DATASET_DIGEST_TAG))
    except BadInput:  # It was trained in another home.
        return False
    seen = {trained.content_of(sample) for sample in trained.samples if sample.split == "train"}
    return not any(manifest.content_of(sample) in seen for sample in manifest.samples)


def _compute_probabilities(
    home: Home, registered: RegisteredVersion, manifest: Manifest, packed: Path, progress: Progress
) -> tuple[list[str], np.ndarray, str]:
    snapshot = snapshots.take_snapshot(home, snapshots.library_files())
    env = {"PYTHONPATH": str(snapshot)} | hub_settings()
    python = registered.interpreter
    with tempfile.TemporaryDirectory() as scratch:
        request = {
            "settings": registered.trained_with(),
            "package": str(registered.package),
            "data": str(packed),
            "classes": manifest.classes,
            "into": f"{scratch}/probabilities.npy",
            "is_new": _is_new_to(registered, manifest, Store(home)),
        }
        reply: AuditReply = call_subprocess(
            "training.programs.audit", request, "Judging each sample", progress, python, env
        )
        return reply["ids"], np.load(f"{scratch}/probabilities.npy").astype(float), reply["method"]


def _judge_label(sample: Sample, probabilities: np.ndarray, manifest: Manifest) -> Suspect:
    classes = manifest.classes
    if manifest.is_multi_label:
        given = np.isin(classes, tags_of(sample.label))
        suggested = sorted(name for name, p in zip(classes, probabilities, strict=True) if p >= 0.5)
        return Suspect(
            sample.id, tags_of(sample.label), suggested, float(abs(probabilities - given).max())
        )
    of_label, best = probabilities[classes.index(sample.label)], int(probabilities.argmax())
    margin = float(probabilities[best] - of_label)
    return Suspect(
        sample.id, sample.label, classes[best] if margin else sample.label, (1 + margin) / 2
    )


def _draw(
    found: Audit, confidence: dict[str, float], thumbnails: Callable[[list[str]], list[str]]
) -> None:
    from trainway.evaluation import figures  # noqa: PLC0415 (start-up time)

    rows: list[Row] = []
    for one in found.suspects:
        cells = flat_cells({"label": one.label, "prediction": one.suggested})
        rows.append(
            {
                "id": one.input,
                "label": cells["label"],
                "prediction": cells["prediction"],
                "probability": confidence[one.input],
                "loss": one.score,
            }
        )
    title = f"Suspects: {len(rows):,} of {found.samples:,}"
    figures.draw_worst_mistakes(rows, thumbnails, found.folder / "contact-sheet.png", title)
