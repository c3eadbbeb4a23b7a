"""Registered models as JSON: what `client.models.get` returns, and what their tags hold."""

from typing import TypedDict

from trainway.spec.migrations import Tree


class Lineage(TypedDict, total=False):
    """What a model was made from. Each key but `spec` is also a tag of its version."""

    run_id: str
    recipe: str
    environment_digest: str
    code_digest: str
    library_digest: str
    network: str  # the fingerprint of its architecture
    started_from: str  # the version that gave it its first weights
    parents: str  # that one and the versions that it used, with spaces between them
    dataset: str
    dataset_digest: str
    used_datasets: str  # those of `script.uses`, likewise
    used_dataset_digests: str
    spec: Tree


class GateEvidence(TypedDict, total=False):
    """A run's `GateResult`, as its version keeps it."""

    metric: str
    min: float | None
    score: float | None
    passed: bool
    better: str
    baseline: dict[str, object] | None
    missed: list[str]
    best_case: float | None
    datasets: list[dict[str, object]]


class ChampionEvidence(TypedDict, total=False):
    """A run's `Comparison` with the champion, as its version keeps it."""

    version: int
    score: float | None
    own_score: float | None
    left_out: int
    is_unscored: bool
    samples_unknown: bool
    may_have_seen: bool
    known_classes: dict[str, object] | None
    test: dict[str, object] | None
    falls: dict[str, float]
    classes_added: list[str]
    classes_removed: list[str]


class Evidence(TypedDict, total=False):
    """The verdict on a version when it was registered, with the scores that it rests on."""

    gate: GateEvidence
    champion: ChampionEvidence | None
    promoted: bool
    reason: str
    awaits_approval: bool


class ExportFacts(TypedDict):
    """An export's size, and how it does on the held-out split."""

    bytes: int
    metrics: dict[str, float]
    agreement: float


class StoredExport(ExportFacts):
    """An export that is stored with its version, under `artifact` in the MLflow run."""

    artifact: str
    files_sha256: str


class VersionInfo(TypedDict):
    """One version of a model. One that another tool has registered has no run and no lineage."""

    version: int
    champion: bool
    created: float
    run_id: str | None
    user: str | None  # None for one of a release up to 0.2, or of another tool
    dataset: str | None
    verdict: str | None
    metrics: dict[str, float]
    lineage: dict[str, str | None]
    parents: list[str]  # the versions that it started from or used
    children: list[str]  # those that started from it or used it
    evidence: Evidence | None
    exports: dict[str, StoredExport]  # by format
    promotions: list[tuple[float, str]]  # when and why; each pair is a list, as in JSON
    awaits_approval: bool


class ModelInfo(TypedDict):
    """A model with its versions, oldest first. `previous` is what a rollback would restore."""

    name: str
    champion: int | None
    previous: int | None
    versions: list[VersionInfo]
