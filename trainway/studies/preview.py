"""The trials that a sweep or a scaling study would start, without starting any."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TypedDict, cast

from trainway.core.errors import BadInput
from trainway.core.home import Home
from trainway.pipeline import scale_sizes, sweep_space
from trainway.pipeline.stages.compute import default_python
from trainway.pipeline.start import draft
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec
from trainway.studies import slots
from trainway.targets.kinds import open_target, stored_profile


class StudyPreviewJson(TypedDict):
    """A `StudyPreview` as `--json` prints it."""

    spec: Tree
    trials: list[Tree]
    count: int
    at_once: int


@dataclass(frozen=True)
class StudyPreview:
    """The trials of a sweep or a scaling study.

    Attributes:
        trials: Each one's settings. With `tpe`, which learns from their scores, only the first's.
        count: How many there will be at most.
        at_once: How many of them run side by side.
    """

    spec: Tree
    trials: list[Tree]
    count: int
    at_once: int

    def to_dict(self) -> StudyPreviewJson:
        """Return what `trainway sweep --dry-run --json` prints."""
        return cast(StudyPreviewJson, asdict(self))


def preview_study(
    home: Home, flow: str, spec: str, target: str | None, overrides: Sequence[str]
) -> StudyPreview:
    """Check a spec for the flow `sweep` or `scale`, and list the trials that it would start."""
    from trainway.studies.search import Search  # noqa: PLC0415 (Optuna is slow to import)

    if flow not in ("sweep", "scale"):
        raise BadInput(
            f"The flow {flow} has no trials.",
            "Give sweep or scale.",
            code="sweep.flow_without_trials",
        )
    record = draft(home, spec, target, overrides, "RUN", flow)
    checked = Spec.model_validate(record.spec)
    if not checked.sweep:
        trials = scale_sizes.params_of(checked)
        return StudyPreview(record.spec, trials, len(trials), 1)
    search, place = (
        Search(checked.sweep, False),
        open_target(stored_profile(record.profile), home, True),
    )
    trials = search.planned() if search.is_known_in_advance else [search.next([]) or {}]
    node = (
        place.describe_node(checked.compute, default_python(place))
        if place.is_this_machine
        else None
    )
    count = len(trials) if search.is_known_in_advance else sweep_space.trial_count(checked.sweep)
    return StudyPreview(record.spec, trials, count, slots.divide(checked, node).count)
